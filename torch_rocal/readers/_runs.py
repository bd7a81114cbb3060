"""A number for each frame of many videos, held as runs of equal steps. A constant frame rate is one run."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


def to_runs(values: Numbers, first: int) -> Numbers:
    """Rows of a run's first frame, its value there, and its step. The `values` start at frame `first`."""
    steps = np.diff(values)
    steps = np.append(steps, steps[-1:] if len(steps) else 0)
    starts = np.concatenate([[0], np.flatnonzero(np.diff(steps)) + 1])
    return np.column_stack([starts + first, values[starts], steps[starts]])


class Runs:
    def __init__(self, rows: Numbers) -> None:
        self._firsts, self._values, self._steps = np.ascontiguousarray(rows.T)

    def __getitem__(self, frames: Numbers) -> Numbers:
        run = self._firsts.searchsorted(frames, "right") - 1
        return self._values[run] + self._steps[run] * (frames - self._firsts[run])

    def last_up_to(self, limits: NDArray[np.float64], first: Numbers, end: Numbers) -> Numbers:
        """The last frame in [`first`, `end`) whose value is at most its limit, or else `first`. They must rise."""
        low, high = np.broadcast_to(first, limits.shape), np.broadcast_to(end, limits.shape)
        for _ in range(int((end - first).max(initial=1)).bit_length()):
            middle = (low + high) // 2
            is_within = self[middle] <= limits
            low, high = np.where(is_within, middle, low), np.where(is_within, high, middle)
        return low
