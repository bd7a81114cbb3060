"""What every measurement is given, and how it reports."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import torch

from benchmarks.workloads import Workload
from torch_rocal._cli.timing import images_per_second

REPEATS = 3
BATCH_SIZE = 256
RATE = "images/s"
SWEEP_SHARE = 0.3  # Of a timed window, for trying one of a peer's settings.
MIB = 2**20

# "value" and "unit", or "error"; an optional one-line "note" for the table; anything else for the JSON.
Result = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Trial:
    workload: Workload
    seconds: float  # The least length of a timed window.


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def require_gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise RuntimeError("this measurement needs a GPU, and torch sees none")
    return torch.device("cuda")


def median_of(runs: Sequence[float], unit: str = RATE) -> Result:
    return {"value": statistics.median(runs), "unit": unit, "runs": list(runs)}


def median_rate(batches: Iterator[Sized], device: torch.device, seconds: float, *, multiple_of: int) -> Result:
    """Warms up on `multiple_of` batches, then times windows that each take a multiple of that many."""
    images_per_second(batches, device, 0, multiple_of=multiple_of)
    return median_of([images_per_second(batches, device, seconds, multiple_of=multiple_of) for _ in range(REPEATS)])


def in_turns(
    streams: Sequence[Iterator[Sized]], device: torch.device, seconds: float, multiple_of: int
) -> list[Result]:
    """As `median_rate` for each. They take turns, a window each, so that all meet the same load on the machine."""
    windows = [
        [images_per_second(stream, device, length, multiple_of=multiple_of) for stream in streams]
        for length in (0, *[seconds] * REPEATS)
    ]
    return [median_of(runs) for runs in zip(*windows[1:], strict=True)]
