"""Draws a pixel or an object from a map of labels. Each function takes its uniform draws in [0, 1)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_rocal._plan.geometry import Flags, Integers
from torch_rocal.compat._objects import runs

LabelMap = NDArray[np.int32]


class PixelRule(NamedTuple):
    """Which pixels `get_random_mask_pixel` draws from."""

    is_foreground: bool = False
    value: int = 0
    is_threshold: bool = True

    def draw(self, labels: LabelMap, share: float) -> tuple[int, int]:
        """A row and a column. Where no pixel meets the rule, all count."""
        wanted = labels > self.value if self.is_threshold else labels == self.value
        places = np.flatnonzero(wanted) if self.is_foreground and wanted.any() else range(labels.size)
        return divmod(int(places[int(share * len(places))]), labels.shape[1])


def draw_object(labels: LabelMap, largest: int, for_label: float, for_region: float) -> Integers | None:
    """The box of one of a label's regions, of which only that many of the `largest` count if that is positive."""
    if not len(present := np.unique(labels[labels != 0])):
        return None
    boxes = _regions(labels == present[int(for_label * len(present))])
    if largest > 0:
        boxes = boxes[(-(boxes[:, 2:] - boxes[:, :2]).prod(1)).argsort(kind="stable")[:largest]]
    return boxes[int(for_region * len(boxes))]


def _regions(mask: Flags) -> Integers:
    """The top, left, bottom and right of each set of pixels that hang together by their sides."""
    pitch = mask.shape[1] + 1
    starts, ends = np.flatnonzero(np.diff(mask, axis=1, prepend=False, append=False)).reshape(-1, 2).T
    uppers, lowers = runs(np.searchsorted(ends, starts - pitch, "right"), np.searchsorted(starts, ends - pitch))
    parents = list(range(len(starts)))  # Of the runs of pixels, in a tree for each region.

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    for upper, lower in zip(uppers.tolist(), lowers.tolist(), strict=True):
        parents[root(lower)] = root(upper)
    roots = np.array([root(run) for run in range(len(starts))])
    order = roots.argsort(kind="stable")
    firsts, rows = np.unique(roots[order], return_index=True)[1], starts // pitch
    least, most = (np.column_stack(each)[order] for each in ((rows, starts % pitch), (rows + 1, ends % pitch)))
    return np.hstack([np.minimum.reduceat(least, firsts), np.maximum.reduceat(most, firsts)])
