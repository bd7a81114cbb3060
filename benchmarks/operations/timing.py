"""Times one call, within a small budget."""

import math
import statistics
from collections.abc import Callable

import torch

from benchmarks.trial import REPEATS, Result, median_of
from torch_rocal._cli.timing import read_clock

SLOW_SECONDS = 0.2
COPY_BYTES = 256 << 20  # Several times a GPU's cache.
COPY_SECONDS = 0.02

Call = Callable[[], object]


def window(call: Call, calls: int, device: torch.device) -> float:
    """Seconds a call, with Python and until the device is done."""
    start = read_clock(device)
    for _ in range(calls):
        call()
    return (read_clock(device) - start) / calls


def wall_time(call: Call, device: torch.device, seconds: float, *, least_calls: int = 1, scale: int = 1) -> Result:
    """The seconds that `scale` calls take: the median of windows of about `seconds`, or one window if it is slow.

    A window is a number of calls, since Python can queue far more than `seconds` of work in `seconds`.
    """
    calls, runs, timed = least_calls, [], 0
    warm_up = window(call, calls, device)
    while len(runs) < REPEATS:
        each = window(call, calls, device)
        if each * calls < seconds / 2:
            calls = math.ceil(seconds / each)
            continue
        runs.append(each * scale)
        timed += calls
        if min(warm_up, each) * least_calls > max(SLOW_SECONDS, seconds):
            break
    return median_of(runs, "s") | {"calls": timed}


class Copy:
    """A large copy within the device: the measure of its bandwidth, and a way to keep it busy."""

    def __init__(self, device: torch.device) -> None:
        self.target, self.source = torch.ones(2, COPY_BYTES // 4, device=device)
        self.seconds = wall_time(self, device, COPY_SECONDS)["value"]
        self.bytes_per_second = 2 * COPY_BYTES / self.seconds

    def __call__(self) -> None:
        self.target.copy_(self.source)


def gpu_time(call: Call, wall_seconds: float, copy: Copy) -> float | None:
    """Seconds that a call takes on the GPU, without waits for Python. None if it could not be told apart.

    The call is queued behind copies, which also empty the cache. A profiler would slow all later launches.
    """
    runs = []
    for _ in range(REPEATS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        for _ in range(2 + math.ceil(2 * wall_seconds / copy.seconds)):
            copy()
        start.record()
        call()
        end.record()
        queued_in_time = not start.query()
        end.synchronize()
        if queued_in_time:
            runs.append(start.elapsed_time(end) / 1000)
    return statistics.median(runs) if runs else None
