"""Trains a ResNet-18 from scratch through torch_rocal's loader and through the stock one, and compares the results."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.utils.data import DataLoader, Subset
from torchvision.transforms import v2

import torch_rocal
from benchmarks.trial import Result, default_device
from torch_rocal._cli.arguments import existing_folder, positive_int
from torch_rocal._cli.pipeline import MEAN, STD
from torch_rocal._cli.timing import read_clock, usable_cores

HELD_OUT_ONE_IN = 4
MAX_WORKERS = 12
LOADERS: dict[str, Callable[..., DataLoader]] = {
    "torch_rocal": partial(torch_rocal.DataLoader, require_fast_path=True),
    "stock": DataLoader,
}
FIGURES = {"train_loss": "train loss", "accuracy": "held-out accuracy"}

Batch = tuple[torch.Tensor, torch.Tensor]


class Photos(torchvision.datasets.ImageFolder):
    def __init__(self, root: Path, leave_out: Collection[str], *steps: v2.Transform) -> None:
        self.leave_out = leave_out
        to_floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
        super().__init__(root, v2.Compose([*steps, *to_floats]))

    def find_classes(self, directory: str | Path) -> tuple[list[str], dict[str, int]]:
        classes = [name for name in super().find_classes(directory)[0] if name not in self.leave_out]
        return classes, {name: label for label, name in enumerate(classes)}


def split(arguments: argparse.Namespace) -> tuple[Subset, Subset]:
    """An epoch has each training photo several times, so that the stock loader's workers all have work."""
    size, photos = arguments.size, partial(Photos, arguments.photos, arguments.leave_out)
    training = photos(v2.RandomResizedCrop(size, scale=(0.25, 1)), v2.RandomHorizontalFlip())
    held_out = photos(v2.Resize(size * 8 // 7), v2.CenterCrop(size))
    kept = [index for index in range(len(training)) if index % HELD_OUT_ONE_IN]
    return Subset(training, kept * arguments.repeats), Subset(held_out, range(0, len(held_out), HELD_OUT_ONE_IN))


def train(loader: DataLoader, held_out: list[Batch], *, classes: int, epochs: int, seed: int) -> Result:
    """The seed sets the first weights. The loader goes on to new epochs, so each run has its own order and crops."""
    device = default_device()
    torch.manual_seed(seed)
    model = torchvision.models.resnet18(num_classes=classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-3, total_steps=epochs * len(loader))
    start, losses = read_clock(device), []
    for _ in range(epochs):
        total = torch.zeros((), device=device)
        for images, labels in loader:
            images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            total += loss.detach()
        losses.append(total.item() / len(loader))
    seconds = read_clock(device) - start
    model.eval()
    with torch.inference_mode():
        hits = torch.cat([model(images.to(device)).argmax(1) == labels.to(device) for images, labels in held_out])
    return {"train_loss": losses[-1], "accuracy": hits.float().mean().item(), "losses": losses, "seconds": seconds}


def run_seeds(name: str, training: Subset, held_out: Subset, arguments: argparse.Namespace) -> Result:
    torch.manual_seed(0)
    make_loader = partial(LOADERS[name], batch_size=arguments.batch_size, pin_memory=torch.cuda.is_available())
    workers = min(usable_cores(), MAX_WORKERS)
    loader = make_loader(training, shuffle=True, drop_last=True, num_workers=workers, persistent_workers=True)
    batches, classes = list(make_loader(held_out)), len(training.dataset.classes)
    runs = []
    for seed in range(arguments.seeds):
        runs.append(train(loader, batches, classes=classes, epochs=arguments.epochs, seed=seed))
        figures = ", ".join(f"{title} {runs[-1][key]:.3f}" for key, title in FIGURES.items())
        print(f"{name}, seed {seed}: {figures} ({runs[-1]['seconds']:.1f} s)", flush=True)
    return {key: summarise([run[key] for run in runs]) for key in FIGURES} | {"runs": runs}


def summarise(values: list[float]) -> dict[str, float]:
    return {"mean": statistics.mean(values), "deviation": statistics.stdev(values)}


def format_table(loaders: dict[str, Result]) -> str:
    lines = [["mean +- deviation", *FIGURES.values()]]
    for name, result in loaders.items():
        lines.append([name, *("{mean:.3f} +- {deviation:.3f}".format(**result[key]) for key in FIGURES)])
    return "\n".join("".join(f"{cell:20}" for cell in line).rstrip() for line in lines)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("photos", type=existing_folder, help="one subfolder a class")
    add("--leave-out", nargs="*", default=["other"], metavar="CLASS", help="subfolders to ignore (default: other)")
    add("--seeds", type=positive_int, default=4, help="runs for each loader (default: %(default)s)")
    add("--epochs", type=positive_int, default=5, help="in a run (default: %(default)s)")
    add("--repeats", type=positive_int, default=8, help="of each photo in an epoch (default: %(default)s)")
    add("--size", type=positive_int, default=128, help="side of the crops (default: %(default)s)")
    add("--batch-size", type=positive_int, default=32, help="(default: %(default)s)")
    add("--json", type=Path, help="write the results here")
    return parser


def main(command_line: list[str] | None = None) -> None:
    start, parser = time.perf_counter(), make_parser()
    arguments = parser.parse_args(command_line)
    if arguments.seeds < 2:
        parser.error("argument --seeds: a deviation takes at least 2")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"argument --json: {arguments.json.parent} is not a folder")
    try:
        training, held_out = split(arguments)
    except FileNotFoundError as error:
        parser.error(str(error))
    if len(training) < arguments.batch_size:
        parser.error(f"an epoch of {len(training)} samples does not fill a batch; raise --repeats")

    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU",
        "classes": training.dataset.classes,
        "photos": {"training": len(training) // arguments.repeats, "held_out": len(held_out)},
        "settings": {key: getattr(arguments, key) for key in ("seeds", "epochs", "repeats", "size", "batch_size")},
    }
    print("{photos[training]} photos to train on and {photos[held_out]} held out, on {device}".format(**results))
    results["loaders"] = {name: run_seeds(name, training, held_out, arguments) for name in LOADERS}
    results["seconds"] = time.perf_counter() - start
    print(f"\n{format_table(results['loaders'])}")
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
