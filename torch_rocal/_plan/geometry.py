"""How steps describe their geometry, to the planner and to whatever has to move with the images in Python."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import ImageBatch
from torch_rocal._errors import SampleError
from torch_rocal._ops import host_library
from torch_rocal._plan.limits import MAX_PIXELS
from torch_rocal._plan.ops import Operand
from torch_rocal._plan.values import Number

Size = tuple[int, int]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]

WARPS = ("project", "displace", "fisheye", "lens")


def is_possible(size: Size) -> bool:
    return min(size) >= 1 and size[0] * size[1] <= MAX_PIXELS


class Fills(NamedTuple):
    """What shows beyond an image: one value, or one for each channel. None is zero, which a warp does not fade into."""

    images: tuple[float, ...] | None = None
    masks: tuple[float, ...] | None = None

    def __repr__(self) -> str:
        return repr(self.images) if self.images == self.masks else f"{{images: {self.images}, masks: {self.masks}}}"


class Warp(NamedTuple):
    """For each output pixel, the place in the source that it shows.

    Places are (x, y) from the top left corner, so that the first pixel's middle is (0.5, 0.5).

    | `kind` | `parameters` |
    |---|---|
    | "project" | a 3 x 3 matrix, row by row, from (x, y, 1) in the output to the source |
    | "displace" | none: `field` has two channels, which times half the width and height are added to x and y |
    | "fisheye" | none: with the image scaled to [-1, 1], radius r <= 1 shows (r + 1 - sqrt(1 - r * r)) / 2 |
    | "lens" | OpenCV's fx, cx, fy, cy, k1, k2, p1, p2 and k3, for which the first pixel's middle is (0, 0) |
    """

    kind: str
    parameters: Sequence[Number] = (0,) * 9
    field: Number | Operand = 0


class Move(NamedTuple):
    """A geometric step with its numbers filled in. Each array has a row for each sample."""

    kind: str  # "crop", which may pad, "flip", "resize", or a warp's.
    chosen: Flags
    before: Integers  # The width and the height.
    after: Integers
    parameters: Floats  # A crop's left and top, whether a flip is vertical, or a warp's.
    field: Number | Operand = 0

    def warped(self, rows: Floats, owners: Integers) -> Floats:
        """Where a warp takes rows of (x, y), or the bounds of rows of (left, top, right, bottom)."""
        moved, owners = np.array(rows, np.float64, order="C"), np.ascontiguousarray(owners, np.int64)
        maps, sizes = np.ascontiguousarray(self.parameters), np.ascontiguousarray(self.before[:, ::-1])
        fields = _fields(self.field.batches[-1]) if isinstance(self.field, Operand) else None
        addresses = [None if each is None else each.ctypes.data for each in (maps, sizes, fields, owners, moved)]
        if (sample := host_library().torch_rocal_unwarp(WARPS.index(self.kind), *addresses, *moved.shape)) >= 0:
            cause = "is warped by a matrix that has no inverse, so its boxes and keypoints have no place"
            raise SampleError(sample, cause)
        return moved


def _fields(field: ImageBatch | torch.Tensor) -> Integers:
    """Rows of `Field` in csrc/host/plan/warps.h."""
    return np.array([(each.data_ptr(), 0, *each.stride()[1:], each.stride(0)) for each in field], np.int64)
