"""Trains a torchvision model on DATA/train and validates it on DATA/val, which have one subfolder a class.

    python train_imagenet.py DATA
    torchrun --nproc-per-node=8 train_imagenet.py DATA

Run it again to go on from the last checkpoint, even from the middle of an epoch.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torchvision
from tqdm import tqdm

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T


def make_loaders(args: argparse.Namespace) -> tuple[torch_rocal.DataLoader, torch_rocal.DataLoader]:
    """Each rank gets its own share of a reader, so there is no DistributedSampler. Nor are there workers."""
    to_floats = [T.ToDtype(torch.float32, scale=True), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    train = T.Compose([T.RandomResizedCrop(args.size), T.RandomHorizontalFlip(), *to_floats])
    val = T.Compose([T.Resize(args.size * 8 // 7), T.CenterCrop(args.size), *to_floats])
    options = {"batch_size": args.batch_size, "memory_format": torch.channels_last, "seed": 0}
    return (
        torch_rocal.DataLoader(
            readers.ImageFolder(args.data / "train", train), shuffle=True, drop_last=True, **options
        ),
        # No padding: each image counts once, though some ranks may then take a step fewer.
        torch_rocal.DataLoader(readers.ImageFolder(args.data / "val", val), even_shards=False, **options),
    )


@torch.no_grad()
def validate(model: torch.nn.Module, loader: torch_rocal.DataLoader) -> tuple[int, int]:
    """Counts the correct answers and the images, over all ranks. Takes the bare model, as DDP needs equal steps."""
    model.eval()
    if dist.is_initialized():
        for buffer in model.buffers():  # The batch statistics in the checkpoint are rank 0's.
            dist.broadcast(buffer, 0)
    counts = torch.zeros(2, dtype=torch.int64, device=loader.device)
    for images, labels in loader:
        with torch.autocast(images.device.type, enabled=images.is_cuda):
            counts[0] += (model(images).argmax(1) == labels).sum()
        counts[1] += len(labels)
    if dist.is_initialized():
        dist.all_reduce(counts)
    return int(counts[0]), int(counts[1])


def train(args: argparse.Namespace) -> None:
    is_main = not dist.is_initialized() or dist.get_rank() == 0
    train_loader, val_loader = make_loaders(args)
    device = train_loader.device  # The current GPU, or else the CPU.
    torch.manual_seed(0)
    model = torchvision.models.get_model(args.model, num_classes=len(train_loader.dataset.classes))
    model.to(device, memory_format=torch.channels_last)
    parallel = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)
    scaler = torch.amp.GradScaler(enabled=device.type == "cuda")

    # The loader is saved like the rest. Rank 0's state serves all ranks, even if their number changes.
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler, "loader": train_loader}
    path = args.output / "checkpoint.pt"
    if path.exists():
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])

    def save() -> None:
        if is_main:
            args.output.mkdir(parents=True, exist_ok=True)
            torch.save({name: part.state_dict() for name, part in parts.items()}, path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)  # A kill while writing leaves the last one whole.

    for epoch in range(scheduler.last_epoch, args.epochs):
        model.train()
        train_loader.set_epoch(epoch)
        batches = iter(train_loader)  # After a resume, only those that are still to come.
        done = len(train_loader) - len(batches)
        bar = tqdm(batches, f"epoch {epoch}", total=len(train_loader), initial=done, disable=not is_main)
        for step, (images, labels) in enumerate(bar, done + 1):  # Both are on the device already.
            with torch.autocast(device.type, enabled=images.is_cuda):
                loss = torch.nn.functional.cross_entropy(parallel(images), labels)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            if step % 20 == 1:
                bar.set_postfix(loss=loss.item())
            if step % args.save_every == 0:
                save()
        scheduler.step()
        correct, count = validate(model, val_loader)
        if is_main:
            print(f"epoch {epoch}: accuracy {correct / count:.2%} on {count} images")
        save()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path, default=Path("runs/imagenet"), help="the checkpoint's folder")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--size", type=int, default=224, help="side of the crops")
    parser.add_argument("--batch-size", type=int, default=256, help="for each rank")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--save-every", type=int, default=500, help="steps between checkpoints")
    args = parser.parse_args()

    if "LOCAL_RANK" in os.environ:  # Set by torchrun.
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    train(args)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
