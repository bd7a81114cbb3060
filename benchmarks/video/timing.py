"""Times our random clips, in this process or in a new one."""

import functools
import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from benchmarks.trial import REPEATS, default_device
from benchmarks.video import peers
from torch_rocal import DataLoader, readers
from torch_rocal._cli.pipeline import training_transform
from torch_rocal._cli.timing import endless_images, images_per_second
from torch_rocal._threads import usable_cores
from torch_rocal._video.nvdec import SWITCH


def median(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(REPEATS))


def rate_of(batches: Iterator[torch.Tensor], seconds: float, multiple_of: int) -> float:
    with closing(batches):
        window = functools.partial(images_per_second, batches, default_device(), multiple_of=multiple_of)
        window(0)
        return median(lambda: window(seconds))


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, whose threads and libraries are its own. It cannot find a function of `__main__`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def random_reader(folder: Path) -> readers.Video:
    return readers.Video(folder, peers.CLIP_LENGTH, transform=training_transform(torch.float32), random_clip=True)


def our_clips(folder: Path, batch_size: int, seconds: float) -> float:
    reader = random_reader(folder)
    loader = DataLoader(reader, batch_size, sampler=peers.endless(reader), device=default_device(), seed=0)
    with closing(loader):
        rate = rate_of(endless_images(loader), seconds, 2 * usable_cores())
        print(*(f"  {line}" for line in loader.explain().splitlines() if line.startswith("Clips")), flush=True)
    return rate


def our_clips_with(cores: int, uses_nvdec: bool, folder: Path, batch_size: int, seconds: float) -> float:
    """For a new process."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    os.environ[SWITCH] = str(int(uses_nvdec))
    return our_clips(folder, batch_size, seconds)
