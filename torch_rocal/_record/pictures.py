"""An image as the kernels would make it: where it starts from, and its recipe."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.raw import Form, Raw
from torch_rocal._ops import host_library
from torch_rocal._ops.toolchain import BuildError
from torch_rocal._plan.limits import MAX_PIXELS
from torch_rocal._plan.pending import CASTS, FILTERS, MANNERS, PADDINGS
from torch_rocal._plan.recipes import Recipe
from torch_rocal._record.recorder import Unknown

Box = Sequence[int]  # The top, left, height and width.
_LONGEST_SIDE = 1 << 15
_MOST_SENDINGS = 2  # The views that a stream makes of one file may well fall into two batches.
_new = tuple.__new__  # It takes half the time of a named tuple's constructor.


class Origin:
    """The file or the array that pictures start from. It is decoded once for all of them."""

    __slots__ = (
        "__weakref__",
        "contents",
        "is_blamed",
        "is_regular",
        "is_reusable",
        "may_be_damaged",
        "mode",
        "name",
        "sendings",
        "upright",
    )

    def __init__(
        self,
        contents: Any,
        name: str | None,
        mode: str = "RGB",
        *,
        is_regular: bool = True,
        is_reusable: bool = False,
        upright: bool = False,
        may_be_damaged: bool = False,
    ) -> None:
        """`contents` are a path, a file's bytes or a `Raw`.

        A regular one cannot turn out to be bad, unless it `may_be_damaged` where only decoding all of it shows. One
        that `is_reusable` is meant to be decoded at each use, as what `read_image` gives is.
        """
        self.contents, self.name, self.mode, self.is_regular, self.upright = contents, name, mode, is_regular, upright
        self.may_be_damaged, self.is_reusable = may_be_damaged, is_reusable
        self.sendings = 0  # The batches that have had it.
        self.is_blamed = False

    @property
    def is_kept(self) -> bool:
        """Whether the dataset uses it again and again. Pillow decodes that once, but a job each time."""
        return self.sendings >= _MOST_SENDINGS and not self.is_reusable

    @property
    def kind(self) -> tuple[str, bool]:
        """What those share that one codec takes together."""
        return self.mode, isinstance(self.contents, Raw)

    def make_regular(self) -> None:
        if not self.is_regular and not isinstance(self.contents, Raw):
            data = Path(self.contents).read_bytes() if isinstance(self.contents, str) else self.contents.tobytes()
            if not outline_of(data, len(data))[2]:
                raise Unknown
            self.contents, self.is_regular = data, True


def outline_of(address: Any, length: int) -> tuple[int, int, int, int]:
    """A JPEG's width, its height, its count of components and whether it may have EXIF or XMP data.

    All are 0 for an irregular file, and for one with several pictures.
    """
    outline = 0 if (library := _library()) is None else library.torch_rocal_outline_jpeg(address, length)
    return outline & 0xFFFF, outline >> 16 & 0xFFFF, outline >> 32 & 0xFFFF, outline >> 48


def objection_to(address: Any, length: int) -> str | None:
    """Why that file is left to Pillow, if it is."""
    if (library := _library()) is None:
        return "the host library cannot be built"
    objection = library.torch_rocal_objection(address, length)
    return objection and objection.decode()


def has_kernels() -> bool:
    return _library() is not None


@functools.cache
def _library() -> Any:
    try:
        return host_library()
    except BuildError:
        return None


class Picture(NamedTuple):
    """Its methods raise `Unknown` or `ValueError` for what the kernels would refuse."""

    origin: Origin
    recipe: Recipe
    channels: int
    height: int
    width: int
    dtype: torch.dtype = torch.uint8

    @staticmethod
    def of(pixels: NDArray[Any]) -> "Picture":
        """Takes (H, W) or (H, W, C), which must not change afterwards."""
        array = np.atleast_3d(pixels).transpose(2, 0, 1)
        mode = "GRAY" if len(array) == 1 and array.dtype == np.uint8 else "RGB"
        origin = Origin(Raw(array, Form(array.dtype, None, is_interleaved=True)), None, mode)
        channels, height, width = array.shape
        return Picture(origin, Recipe(), channels, height, width, getattr(torch, array.dtype.name))

    def step(self, name: str, *arguments: float, data: NDArray[np.float32] | None = None) -> "Picture":
        origin, recipe, channels, height, width, dtype = self
        return _new(Picture, (origin, recipe.then(name, arguments, data), channels, height, width, dtype))

    def followed_by(self, steps: Recipe, dtype: torch.dtype) -> "Picture":
        """Those keep its size and its channels, and give that type."""
        origin, recipe, channels, height, width, _ = self
        return _new(Picture, (origin, recipe.followed_by(steps), channels, height, width, dtype))

    def move(self, name: str, height: int, width: int, *arguments: float) -> "Picture":
        if not (0 < height < _LONGEST_SIDE and 0 < width < _LONGEST_SIDE and height * width <= MAX_PIXELS):
            raise Unknown
        return _new(Picture, (self.origin, self.recipe.then(name, arguments), self.channels, height, width, self.dtype))

    def crop(self, box: Box, fill: Sequence[float] = (0, 0, 0), padding: str = "constant") -> "Picture":
        """The box may reach beyond the image, but not miss it."""
        top, left, height, width = box
        if top >= 0 and left >= 0 and top + height <= self.height and left + width <= self.width:
            return self if (height, width) == (self.height, self.width) else self.move("crop", height, width, *box)
        if self.dtype == torch.int64 and not all(level in range(256) for level in fill):
            raise Unknown
        if not (-height < top < self.height and -width < left < self.width):
            raise Unknown
        return self.move("pad", height, width, *box, PADDINGS.index(padding), 0, *fill)

    def pad(self, margins: Sequence[int], fill: Sequence[float] = (0, 0, 0), padding: str = "constant") -> "Picture":
        """The margins are the left, top, right and bottom one."""
        left, top, right, bottom = margins
        fits = max(left, right) < self.width and max(top, bottom) < self.height
        if padding != "constant" and (min(margins) < 0 or not fits):
            raise Unknown
        return self.crop((-top, -left, self.height + top + bottom, self.width + left + right), fill, padding)

    def flip(self, *, horizontal: bool) -> "Picture":
        return self.step("flip", horizontal)

    def resize(self, height: int, width: int, name: str, manner: str, part: Sequence[float] = ()) -> "Picture":
        """`part` is the top, left, bottom and right of what to show, unless that is all."""
        return self.move("resize", height, width, height, width, FILTERS.index(name), 0, MANNERS.index(manner), *part)

    def reshape(self, height: int, width: int) -> "Picture":
        """The next step gives that size."""
        return self.move("reshape", height, width, height, width)

    def gray(self, channels: int) -> "Picture":
        origin, recipe, _, height, width, dtype = self
        return _new(Picture, (origin, recipe.then("pillow_gray", (channels,)), channels, height, width, dtype))

    def cast(self, dtype: torch.dtype) -> "Picture":
        """To the kernels an int64 picture is still one of uint8. Its column is cast when they are done."""
        origin, recipe, channels, height, width, own = self
        if dtype == own or {dtype, own} == {torch.uint8, torch.int64}:
            return self._replace(dtype=dtype)
        return Picture(origin, recipe.then(CASTS[dtype], (1,)), channels, height, width, dtype)

    def look_up(self, table: NDArray[Any]) -> "Picture":
        """The table has 256 values for each channel, as uint8 or float32."""
        dtype = torch.uint8 if table.dtype == np.uint8 else torch.float32
        is_finite = dtype == torch.uint8 or math.isfinite(table.sum())
        if self.dtype != torch.uint8 or table.size != 256 * self.channels or not is_finite:
            raise Unknown
        return self.cast(dtype).step("by_table", data=table.astype(np.float32).reshape(-1))
