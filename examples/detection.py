"""Trains torchvision's SSDlite for an epoch, on images with annotations in COCO's format."""

import argparse
from pathlib import Path

import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder of images")
    parser.add_argument("annotations", type=Path, help="the JSON file")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=4, help="processes that make the targets")
    args = parser.parse_args()

    transform = T.Compose(
        [
            T.RandomPhotometricDistort(),
            T.RandomZoomOut(fill=(123, 117, 104)),
            T.RandomIoUCrop(),
            T.RandomHorizontalFlip(),
            T.Resize((320, 320)),
            T.ToDtype(torch.float32, scale=True),
            T.SanitizeBoundingBoxes(),
        ]
    )
    dataset = readers.Coco(args.root, args.annotations, transform=transform, remap_labels=True, keep_crowds=False)
    loader = torch_rocal.DataLoader(dataset, args.batch_size, shuffle=True, num_workers=args.workers, drop_last=True)
    class_count = 1 + len(dataset.categories)  # Label 0 is the background.
    model = ssdlite320_mobilenet_v3_large(num_classes=class_count, weights_backbone=None).to(loader.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step, (images, targets) in enumerate(loader):  # The targets are a list of dicts, on the device.
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: {sum(len(target['boxes']) for target in targets)} boxes, loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
