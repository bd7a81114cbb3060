"""Loads a Dataset of your own: here, the images that a CSV file lists with the columns `path` and `age`."""

import argparse
import csv
from pathlib import Path
from typing import Any

import torch

import torch_rocal
from torch_rocal import transforms as T


class Portraits(torch.utils.data.Dataset[dict[str, Any]]):
    def __init__(self, table: Path, transform: torch.nn.Module) -> None:
        with table.open(newline="") as file:
            self.rows = list(csv.DictReader(file))
        self.root = table.parent
        self.transform = transform

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self.rows[index]
        image = torch_rocal.read_image(self.root / row["path"])  # In place of Image.open. It stays encoded.
        # The transform is only recorded here. The loader runs it, on the whole batch at once.
        return {"image": self.transform(image), "age": int(row["age"]), "path": row["path"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the CSV file; its paths are relative to its folder")
    parser.add_argument("--size", type=int, default=224, help="side of the crops")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--workers", type=int, default=4, help="processes that run __getitem__")
    args = parser.parse_args()

    transform = T.Compose(
        [T.RandomResizedCrop(args.size), T.RandomHorizontalFlip(), T.ToDtype(torch.float32, scale=True)]
    )
    loader = torch_rocal.DataLoader(
        Portraits(args.table, transform), args.batch_size, shuffle=True, num_workers=args.workers, on_error="skip"
    )
    for batch in loader:  # It has a sample's structure. Tensors are on the device, and strings are in lists.
        images, ages = batch["image"], batch["age"]
        print(f"images {tuple(images.shape)} on {images.device}; {batch['path'][0]} has age {ages[0]}")
    for error in loader.errors:
        print(f"skipped {error}")
    print(loader.explain())


if __name__ == "__main__":
    main()
