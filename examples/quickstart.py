"""Turns a folder of JPEGs into training batches, on the GPU if there is one."""

import argparse
import tempfile
from pathlib import Path

import torch

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T


def run_one_epoch(folder: Path) -> None:
    train = T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.ToDtype(torch.float16, scale=True),
            T.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ]
    )
    loader = torch_rocal.DataLoader(readers.ImageFolder(folder, transform=train), batch_size=256, shuffle=True)
    for images, labels in loader:
        print(f"images {tuple(images.shape)} {images.dtype} on {images.device}, labels {labels[:8].tolist()} ...")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="one subfolder a class (default: generated photos)")
    if folder := parser.parse_args().folder:
        run_one_epoch(folder)
    else:
        from torch_rocal._cli.photos import write_photos

        print("No folder given: using generated photos.")
        with tempfile.TemporaryDirectory() as generated:
            write_photos(Path(generated))
            run_one_epoch(Path(generated))
