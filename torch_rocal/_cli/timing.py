"""Measures how fast batches arrive."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized

import torch


def endless_images(loader: Iterable[tuple[torch.Tensor, object]]) -> Generator[torch.Tensor, None, None]:
    """The images of each of `loader`'s batches, epoch after epoch."""
    while True:
        for images, _ in loader:
            yield images


def read_clock(device: torch.device) -> float:
    """The time at which all the work queued on `device` is done."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def images_per_second(
    batches: Iterator[Sized],
    device: torch.device,
    seconds: float,
    *,
    multiple_of: int = 1,
    progress: Callable[[float], object] | None = None,
) -> float:
    """Takes batches for at least `seconds`, telling `progress` the time gone after each, and returns their rate.

    The number taken is a positive multiple of `multiple_of`. Pass the epoch's length to time whole epochs, or the
    stock DataLoader's worker count: its workers deliver at nearly the same moment, and cutting such a round in two
    would give any rate at all. With `seconds=0` this is a warm-up of `multiple_of` batches.
    """
    images = 0
    start = read_clock(device)
    while not images or time.perf_counter() - start < seconds:
        for _ in range(multiple_of):
            images += len(next(batches))
            if progress:
                progress(time.perf_counter() - start)
    return images / (read_clock(device) - start)
