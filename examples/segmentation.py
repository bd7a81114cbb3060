"""Trains torchvision's LR-ASPP on a folder of images and a folder of masks, and prints each epoch's loss."""

import argparse
from pathlib import Path

import torch
from torchvision import tv_tensors
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T

IGNORED = 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the folder of images, such as VOC's JPEGImages")
    parser.add_argument("masks", type=Path, help="the folder of masks, such as VOC's SegmentationClass")
    parser.add_argument("--names", type=Path, help="a list of the samples to take, such as VOC's train.txt")
    parser.add_argument("--mask-suffix", help="how the masks' names end, if an image has several")
    parser.add_argument("--classes", type=int, default=21)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    transform = T.Compose(
        [
            T.RandomShortestSize(list(range(args.size // 2, 2 * args.size))),
            T.RandomCrop(args.size, pad_if_needed=True, fill={tv_tensors.Mask: IGNORED, "others": 0}),
            T.RandomHorizontalFlip(),
            T.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, scale=True),
            T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    dataset = readers.Segmentation(args.images, args.masks, transform, mask_suffix=args.mask_suffix, names=args.names)
    loader = torch_rocal.DataLoader(dataset, args.batch_size, shuffle=True, drop_last=True)
    if not len(loader):
        parser.error(f"{len(dataset)} pairs do not fill a batch; lower --batch-size")
    model = lraspp_mobilenet_v3_large(num_classes=args.classes, weights_backbone=None).to(loader.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    for epoch in range(args.epochs):
        losses = []
        for images, masks in loader:  # (N, 3, H, W) and (N, H, W), on the device.
            loss = torch.nn.functional.cross_entropy(model(images)["out"], masks, ignore_index=IGNORED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean().item():.3f}")


if __name__ == "__main__":
    main()
