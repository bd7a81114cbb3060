"""Trains torchvision's SSDlite for an epoch, on images with annotations in COCO's format."""

import argparse
import collections
import json
from pathlib import Path
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

import torch_rocal
from torch_rocal import transforms as T


class Objects(torch.utils.data.Dataset[Any]):
    def __init__(self, root: Path, annotations: Path, transform: torch.nn.Module) -> None:
        contents = json.loads(annotations.read_text())
        self.root, self.images, self.transform = root, contents["images"], transform
        self.class_count = 1 + max(category["id"] for category in contents["categories"])
        self.objects = collections.defaultdict(list)
        for each in contents["annotations"]:
            if not each.get("iscrowd"):
                self.objects[each["image_id"]].append(each)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Any:
        image = self.images[index]
        objects, size = self.objects[image["id"]], (image["height"], image["width"])
        boxes = torch.tensor([each["bbox"] for each in objects], dtype=torch.float32).view(-1, 4)
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=size),
            "labels": torch.tensor([each["category_id"] for each in objects], dtype=torch.int64),
        }
        # Both come back as placeholders. The loader transforms them, with the rest of their batch.
        return self.transform(torch_rocal.read_image(self.root / image["file_name"]), target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder of images")
    parser.add_argument("annotations", type=Path, help="the JSON file")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=4, help="processes that run __getitem__")
    args = parser.parse_args()

    transform = T.Compose(
        [
            T.RandomPhotometricDistort(),
            T.RandomZoomOut(fill=(123, 117, 104)),
            T.RandomIoUCrop(),
            T.RandomHorizontalFlip(),
            T.Resize((320, 320)),
            T.ToDtype(torch.float32, scale=True),
            T.ConvertBoundingBoxFormat("XYXY"),
            T.SanitizeBoundingBoxes(),
        ]
    )
    dataset = Objects(args.root, args.annotations, transform)
    loader = torch_rocal.DataLoader(dataset, args.batch_size, shuffle=True, num_workers=args.workers, drop_last=True)
    model = ssdlite320_mobilenet_v3_large(num_classes=dataset.class_count, weights_backbone=None).to(loader.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step, (images, targets) in enumerate(loader):  # The targets are a list of dicts, on the device.
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: {sum(len(target['boxes']) for target in targets)} boxes, loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
