"""Times an ImageNet training pipeline (decode, RandomResizedCrop(224), flip, normalise)
on a folder of images, with torch_rocal and then with the stock DataLoader and Pillow.
"""

import argparse
import dataclasses
import json
import math
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from torch_rocal import DataLoader, readers
from torch_rocal._cli import formats
from torch_rocal._cli.arguments import available_device, existing_path, positive_float, positive_int
from torch_rocal._cli.errors import CommandError
from torch_rocal._cli.photos import PHOTO_COUNT, write_photos
from torch_rocal._cli.pipeline import output_dtype, training_transform
from torch_rocal._cli.stock import find_images, stock_batches
from torch_rocal._cli.timing import endless_images, images_per_second
from torch_rocal._codecs.inputs import Inputs
from torch_rocal._threads import usable_cores
from torch_rocal.readers import _yolo_layout
from torch_rocal.readers._base import Stored
from torch_rocal.readers._cache import Scan
from torch_rocal.readers._paths import Paths, absolute, pack

SUMMARY = "time the loader beside the stock DataLoader"

EXAMPLES = """\
examples:
  torch-rocal bench                              on generated photos
  torch-rocal bench ~/imagenet/train             on your own
  torch-rocal bench photos/ --device cpu --json  the CPU back end, for a script to read
"""

KINDS = "a folder of images, flat or in class folders, or a YOLO dataset"
GPU_BATCH_SIZE = 256
CPU_BATCH_SIZE = 64
MAX_DEFAULT_WORKERS = 32  # Each worker keeps two batches in shared memory.
WARM_UP_BATCHES = 8
# A small folder is listed several times over, so that the start of an epoch weighs as little as it does in training.
MIN_EPOCH_BATCHES = 200
MAX_REPEATS = 5000


@dataclasses.dataclass(frozen=True)
class Settings:
    device: torch.device
    batch_size: int
    workers: int
    seconds: float


class Listed(Stored):
    """Images that no class folders hold, read as `ImageFolder` reads its own."""

    def __init__(self, paths: list[str], transform: Any = None) -> None:
        self._paths, self.transform = Paths(pack(paths)), transform

    def _count(self) -> int:
        return len(self._paths)

    def _read(self, indices: NDArray[np.int64]) -> tuple[Inputs, NDArray[np.int64]]:
        return self._paths.inputs(indices), np.zeros_like(indices)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=existing_path, help=f"{KINDS} (default: generated photos)")
    add("--split", metavar="NAME", help="the split of a YOLO dataset that has several, such as train")
    add("--device", type=available_device, help="cpu, cuda or cuda:N (default: the GPU, if there is one)")
    add("--batch-size", type=positive_int, help=f"default: {GPU_BATCH_SIZE} on a GPU, {CPU_BATCH_SIZE} on the CPU")
    add("--workers", type=positive_int, help=f"for the stock loader (default: one a core, up to {MAX_DEFAULT_WORKERS})")
    add("--seconds", type=positive_float, default=5.0, help="how long to time each loader (default: %(default)s)")
    add("--json", action="store_true", help="print the result as JSON")


def run(arguments: argparse.Namespace) -> None:
    if arguments.folder:
        result = compare(arguments.folder, arguments)
    elif arguments.split is not None:
        raise CommandError("--split is for a YOLO dataset, and none is named")
    else:
        say(f"No folder given: generating {PHOTO_COUNT} photo-like JPEGs. Pass a folder to time your own images.")
        with tempfile.TemporaryDirectory(prefix="torch_rocal-") as folder:
            with tqdm(total=PHOTO_COUNT, unit="photo", leave=False, disable=None) as bar:
                write_photos(Path(folder), progress=bar.update)
            result = compare(Path(folder), arguments)
    print(json.dumps(result, indent=2) if arguments.json else describe(result))


def compare(root: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    is_yolo = arguments.split is not None or formats.is_yolo(str(root))
    if not is_yolo and not root.is_dir():
        raise CommandError(f"{root} is not {KINDS}")
    paths = yolo_images(root, arguments.split) if is_yolo else find_images(root)
    if not paths:
        raise CommandError(f"no images in {root}; pass a folder of JPEGs, or none to use generated photos")
    make, sources = (Listed, paths) if is_yolo else (readers.ImageFolder, [str(root)])
    with closing(DataLoader(make(sources), device=arguments.device)) as loader:
        device = loader.device
    settings = Settings(
        device=device,
        batch_size=arguments.batch_size or (CPU_BATCH_SIZE if device.type == "cpu" else GPU_BATCH_SIZE),
        workers=arguments.workers or min(usable_cores(), MAX_DEFAULT_WORKERS),
        seconds=arguments.seconds,
    )
    ours, stock = time_ours(make, sources, len(paths), settings), time_stock(paths, settings)
    return {
        "folder": str(root) if arguments.folder else None,
        "images": len(paths),
        "device": str(device),
        "device_name": "the CPU" if device.type == "cpu" else torch.cuda.get_device_name(device),
        "cores": usable_cores(),
        "batch_size": settings.batch_size,
        "dtype": str(output_dtype(device)).removeprefix("torch."),
        "torch_rocal": ours,
        "stock": stock,
        "speedup": ours["images_per_second"] / stock["images_per_second"],
    }


@formats.naming_split()
def yolo_images(root: Path, split: str | None) -> list[str]:
    scan = Scan(str(root))
    with scan.bar:
        return list(_yolo_layout.describe(absolute(root), split, None).images(scan))


def time_ours(make: Callable[..., Stored], sources: list[str], images: int, settings: Settings) -> dict[str, Any]:
    say("Timing torch_rocal...")
    repeats = min(math.ceil(MIN_EPOCH_BATCHES * settings.batch_size / images), MAX_REPEATS)
    reader = make(sources * repeats, transform=training_transform(output_dtype(settings.device)))
    loader = DataLoader(reader, batch_size=settings.batch_size, shuffle=True, device=settings.device)
    with closing(loader), closing(endless_images(loader)) as batches:
        rate = measure(batches, settings, warm_up=WARM_UP_BATCHES, multiple_of=1)
        return {"images_per_second": rate, "images_per_epoch": len(reader), "stats": loader.stats()}


def time_stock(paths: list[str], settings: Settings) -> dict[str, Any]:
    say("Timing the stock DataLoader...")
    batches = stock_batches(
        paths,
        batch_size=settings.batch_size,
        workers=settings.workers,
        device=settings.device,
        normalize_in_workers=settings.device.type == "cpu",  # A GPU is fed faster with uint8.
    )
    try:
        with closing(batches):
            rate = measure(batches, settings, warm_up=settings.workers, multiple_of=settings.workers)
    except (OSError, RuntimeError) as error:
        traceback.clear_frames(error.__traceback__)  # They hold the loader's iterator, and so keep its workers alive.
        cause = str(error).strip().splitlines()[-1]  # What comes before is the worker's traceback.
        raise CommandError(f"the stock DataLoader failed: {cause}") from error
    return {"images_per_second": rate, "workers": settings.workers}


def measure(batches: Iterator[torch.Tensor], settings: Settings, *, warm_up: int, multiple_of: int) -> float:
    images_per_second(batches, settings.device, 0, multiple_of=warm_up)
    with tqdm(total=100, bar_format="{percentage:3.0f}%|{bar}|", leave=False, disable=None) as bar:

        def show(elapsed: float) -> None:
            bar.update(min(100, int(100 * elapsed / settings.seconds)) - bar.n)

        return images_per_second(batches, settings.device, settings.seconds, multiple_of=multiple_of, progress=show)


def describe(result: dict[str, Any]) -> str:
    ours, stock = result["torch_rocal"], result["stock"]
    source = f"images in {result['folder']}" if result["folder"] else "generated photos"
    lines = [
        "",
        f"{result['images']:,} {source} -> RandomResizedCrop(224), flip, normalise -> {result['dtype']}",
        f"Batches of {result['batch_size']} on {result['device_name']}, with {result['cores']} cores",
        "",
        f"  torch_rocal       {ours['images_per_second']:>9,.0f} images/s   {result['speedup']:.1f} x",
        f"  stock DataLoader  {stock['images_per_second']:>9,.0f} images/s   Pillow, num_workers={stock['workers']}",
    ]
    on_device, on_host = ours["stats"]["decoded_on_device"], ours["stats"]["decoded_on_host"]
    if result["device"] != "cpu" and on_host:
        lines += ["", f"{on_host / (on_device + on_host):.1%} of the images were decoded on the host, not the GPU."]
    return "\n".join(lines)


def say(message: str) -> None:
    """Progress goes to stderr, which leaves stdout to the result."""
    print(message, file=sys.stderr)
