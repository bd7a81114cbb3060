"""How steps describe their geometry, to the kernels and to whatever has to move with the images."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

from torch_rocal._batch import Images

# Takes a table with a row for each image, and gives the rows of another batch.
Choose = Callable[[torch.Tensor], torch.Tensor]


class Fills(NamedTuple):
    """What shows beyond an image: one value, or one for each channel. None is zero, which a warp does not fade into."""

    images: tuple[float, ...] | None = None
    masks: tuple[float, ...] | None = None

    def __repr__(self) -> str:
        return repr(self.images) if self.images == self.masks else f"{{images: {self.images}, masks: {self.masks}}}"


class Operand(Protocol):
    """A second batch that a step reads, made only when it is needed."""

    @property
    def working_bytes(self) -> int:
        """What making it takes, for each pixel."""

    def select(self, choose: Choose) -> "Operand": ...

    def run(self, source: Images) -> Images:
        """`source` is what the step's pass starts from. The result is on its device."""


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
    parameters: torch.Tensor  # Float64, on the CPU, with a row for each image.
    field: Operand | None = None

    def select(self, choose: Choose) -> "Warp":
        return Warp(self.kind, choose(self.parameters), None if self.field is None else self.field.select(choose))


class Follower(Protocol):
    """Is told of each geometric step on a batch. `where` is None, or says which images the step applies to.

    Tables are on the CPU and have a row for every image. Sizes are (height, width), and boxes start with (top, left).
    """

    def crop(self, boxes: torch.Tensor, where: torch.Tensor | None) -> None: ...

    def pad(self, boxes: torch.Tensor, padding: str, fills: Fills, where: torch.Tensor | None) -> None:
        """A crop whose boxes may reach beyond the images."""

    def flip(self, where: torch.Tensor, horizontal: bool) -> None: ...

    def resize(self, sizes: torch.Tensor, nearest_exact: bool, where: torch.Tensor | None) -> None: ...

    def warp(self, warp: Warp, sizes: torch.Tensor, fills: Fills, where: torch.Tensor | None) -> None:
        """`sizes` are the results'."""
