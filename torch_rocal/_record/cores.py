"""Stands in for the C object that holds a PIL image's pixels. Pillow's own Python calls it with tidy arguments."""

import contextlib
import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from torch_rocal._plan.pending import AS_PILLOW, PILLOWS_MANNER
from torch_rocal._plan.recipes import Recipe
from torch_rocal._record.checks import check, verdicts
from torch_rocal._record.keeping import kept
from torch_rocal._record.pictures import Origin, Picture
from torch_rocal._record.recorder import Unknown, recording, state

Change = Callable[[Picture], Picture]
Pixels = Any  # A real core.

_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming", 6: "magic 2013", 7: "magic 2021"}
_INTERPOLATIONS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_WARPS = {2: "pillow_perspective", 3: "pillow_quadrilateral"}
_DEEPEST = 64  # Of the steps that wait. Making their pixels takes recursion.
_WIDEST_BLUR, _LARGEST_CELL = 64, 2048  # Beyond that radius, Pillow's running sums are faster.
_OF_LEVELS = ("RGB", "L", "HSV")
MODES = (*_OF_LEVELS, "P")  # In which the kernels have an image's own values. Any other waits only to be converted.
_MOVES = ("crop", "transpose", "resize 0", "transform", "pad")  # The kinds of step that palette indices can take.
NO_STEPS = Recipe()
_FOUR_FLOATS = struct.Struct("4f")


def _or_in_pillow(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: "Core", *arguments: Any) -> Any:
        try:
            return method(self, *arguments)
        except (Unknown, TypeError, ValueError, LookupError, OverflowError):
            pass  # Pillow has its own words for what is wrong.
        return getattr(self.pixels(), method.__name__)(*arguments)

    return call


class Core:
    """It never changes. A call that it cannot record gives a real core."""

    __slots__ = ("__weakref__", "_depth", "_make", "mode", "origin", "picture", "size")
    readonly = 0

    def __init__(self, picture: Picture, mode: str, make: Callable[[], Pixels], depth: int = 0) -> None:
        self.origin, _, _, height, width, _ = self.picture = picture
        self.mode, self.size = mode, (width, height)
        self._make, self._depth = make, depth

    @property
    def bands(self) -> int:
        return 3 if self.mode == "RGB" else Image.getmodebands(self.mode)

    def pixels(self) -> Pixels:
        """As Pillow makes them. They are shared, so nothing may change them."""
        if (recorder := state.recorder) is not None and not self.origin.is_blamed:
            self.origin.is_blamed = True
            recorder.blame()
        if (pixels := kept.get(self)) is None:
            with recording(None):
                pixels = self._make()
            kept.put(self, pixels, 4 * self.size[0] * self.size[1])
        return pixels

    def then(self, kind: str, change: Change, make: Callable[[Pixels], Pixels], mode: str | None = None) -> "Core":
        """`change` is to a picture what `make` is to real pixels."""
        if self._depth > _DEEPEST or not (self.mode in _OF_LEVELS or (self.mode == "P" and kind.startswith(_MOVES))):
            raise Unknown
        core = Core(change(self.picture), mode or self.mode, lambda: make(self.pixels()), self._depth + 1)
        if not verdicts.get(kind):
            self.check(kind, change, lambda: planes_of(core.pixels()))
        return core

    def check(self, kind: str, change: Change, expected: Callable[[], torch.Tensor]) -> None:
        """That `change` makes of its pixels what the library does, unless that kind is known to."""
        if not verdicts.get(kind):
            check(kind, lambda: (change(Picture.of(np.asarray(image_of(self.pixels())))), expected()))

    def _as(self, kind: str, change: Change, name: str, *arguments: Any, mode: str | None = None) -> "Core":
        return self.then(kind, change, operator.methodcaller(name, *arguments), mode)

    def __getattr__(self, name: str) -> Any:
        """For what another version of Pillow may ask of it."""
        return getattr(self.pixels().copy(), name)

    def copy(self) -> "Core":
        return self

    @_or_in_pillow
    def convert(self, mode: str, dither: int = 0) -> "Core":
        change = _CONVERSIONS[self.mode, mode]
        return self._as(f"convert from {self.mode} to {mode}", change, "convert", mode, dither, mode=mode)

    @_or_in_pillow
    def crop(self, box: tuple[int, int, int, int]) -> "Core":
        left, top, right, bottom = box
        return self._as("crop", lambda picture: picture.crop((top, left, bottom - top, right - left)), "crop", box)

    @_or_in_pillow
    def transpose(self, method: int) -> "Core":
        method = operator.index(method)
        return self._as(f"transpose {method}", lambda picture: _transposed(picture, method), "transpose", method)

    @_or_in_pillow
    def resize(self, size: Sequence[int], resample: int, box: Sequence[float]) -> "Core":
        (width, height), resample = map(operator.index, size), operator.index(resample)
        left, top, right, bottom = box = _as_floats(*box)
        if not (0 <= left < right <= self.size[0] and 0 <= top < bottom <= self.size[1] and width > 0 and height > 0):
            raise Unknown
        across, down, _, _ = _as_floats(right - left, bottom - top, 0, 0)

        def change(picture: Picture) -> Picture:
            if (across, down) == (width, height) and left.is_integer() and top.is_integer():
                return picture.crop((int(top), int(left), height, width))
            if resample == Image.Resampling.NEAREST:
                return _projected(picture, height, width, (across / width, 0, left, 0, down / height, top))
            return picture.resize(height, width, _FILTERS[resample], PILLOWS_MANNER, (top, left, bottom, right))

        return self._as(f"resize {resample}", change, "resize", (width, height), resample, box)

    @_or_in_pillow
    def reduce(self, factors: Sequence[int], box: Sequence[int]) -> "Core":
        across, down = factors = tuple(map(operator.index, factors))
        left, top, right, bottom = box = tuple(map(operator.index, box))
        is_inside = 0 <= left < right <= self.size[0] and 0 <= top < bottom <= self.size[1]
        if not is_inside or min(factors) < 1 or max(factors) > _LARGEST_CELL:
            raise Unknown

        def change(picture: Picture) -> Picture:
            part = picture.crop((top, left, bottom - top, right - left))
            return part.reshape(-(-part.height // down), -(-part.width // across)).step("pillow_reduce", down, across)

        return self._as("reduce", change, "reduce", factors, box)

    @_or_in_pillow
    def point(self, levels: list[int], mode: str | None) -> "Core":
        if mode not in (None, self.mode):
            raise Unknown
        return self.looked_up(bytes(levels))

    def looked_up(self, levels: bytes) -> "Core":
        table = np.frombuffer(levels, np.uint8)
        return self.then("point", lambda picture: picture.look_up(table), lambda own: own.point([*levels], None))

    @_or_in_pillow
    def filter(self, size: Sequence[int], divisor: float, offset: float, kernel: Sequence[float]) -> "Core":
        size, kernel, side = tuple(size), tuple(kernel), operator.index(size[0])
        if size not in ((3, 3), (5, 5)) or len(kernel) != side * side or min(self.size) < side or not divisor:
            raise Unknown
        weights = np.array(kernel, np.float32) / np.float32(divisor)
        if not np.isfinite(weights).all():
            raise Unknown

        def change(picture: Picture) -> Picture:
            return picture.step("pillow_kernel", offset, data=weights)

        return self._as(f"kernel {side}", change, "filter", size, divisor, offset, kernel)

    @_or_in_pillow
    def gaussian_blur(self, radii: Sequence[float]) -> "Core":
        return self._blurred("gaussian_blur", "pillow_gaussian_pass", radii, 3)

    @_or_in_pillow
    def box_blur(self, radii: Sequence[float]) -> "Core":
        return self._blurred("box_blur", "pillow_box_pass", radii, 1)

    def _blurred(self, name: str, step: str, radii: Sequence[float], passes: int) -> "Core":
        across, down = radii
        if not (0 <= across <= _WIDEST_BLUR and 0 <= down <= _WIDEST_BLUR):
            raise Unknown

        rows, columns = NO_STEPS.then(step, (1, across)), NO_STEPS.then(step, (0, down))
        steps = Recipe(rows.numbers * passes + columns.numbers * passes)
        return self._as(name, lambda picture: picture.followed_by(steps, torch.uint8), name, (across, down))

    def warped(self, size: tuple[int, int], fill: Any, method: int, data: Sequence[float], resample: int) -> "Core":
        """What Pillow's `transform` makes of a new image of that size and colour."""
        (width, height), data, mode = size, tuple(data), self.mode
        levels, interpolation = levels_of(0 if fill is None else fill, mode), _INTERPOLATIONS[resample]
        if len(data) != (6 if method == Image.Transform.AFFINE else 8) or max(map(abs, data)) > 1e9:
            raise Unknown

        def change(picture: Picture) -> Picture:
            if method == Image.Transform.AFFINE:
                return _projected(picture, height, width, data, interpolation, levels)
            return picture.reshape(height, width).step(_WARPS[method], AS_PILLOW[interpolation], 0, *levels, 0, *data)

        def make(pixels: Pixels) -> Pixels:
            result = Image.new(mode, size, levels[: pixels.bands]).im
            result.transform((0, 0, width, height), pixels, method, data, resample, fill is None)
            return result

        return self.then(f"transform {method:d} {interpolation}", change, make)


class FileCore(Core):
    """Of a file that is not RGB. Most datasets ask for RGB next, which its decoder gives."""

    __slots__ = ("_file",)

    def __init__(self, picture: Picture, mode: str, make: Callable[[], Pixels], file: Origin) -> None:
        super().__init__(picture, mode, make)
        self._file = file

    def convert(self, mode: str, dither: int = 0) -> Any:
        if mode not in ("RGB", "L"):
            return super().convert(mode, dither)
        colors = start_of(self._file, self.size, 3)
        return Core(colors if mode == "RGB" else colors.gray(1), mode, lambda: self.pixels().convert(mode, dither), 1)


def start_of(origin: Origin, size: tuple[int, int], channels: int) -> Picture:
    return tuple.__new__(Picture, (origin, NO_STEPS, channels, size[1], size[0], torch.uint8))


def image_of(pixels: Pixels) -> Image.Image:
    return Image.Image()._new(pixels)


def planes_of(pixels: Pixels) -> torch.Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image_of(pixels)))).permute(2, 0, 1)


def levels_of(color: Any, mode: str) -> tuple[int, ...]:
    """Three, for a colour in any form that Pillow takes."""
    if type(color) is tuple and len(color) == 3 and mode == "RGB":
        with contextlib.suppress(TypeError, ValueError):
            return tuple(bytes(color))
    levels: Any = Image.new(mode, (1, 1), color).getpixel((0, 0))
    return levels if isinstance(levels, tuple) else (levels,) * 3


def _as_floats(*values: float) -> tuple[float, ...]:
    """Rounds four as C does."""
    try:
        return _FOUR_FLOATS.unpack(_FOUR_FLOATS.pack(*values))
    except struct.error:
        raise Unknown from None


def _projected(
    picture: Picture,
    height: int,
    width: int,
    matrix: Sequence[float],
    interpolation: str = "nearest",
    fill: Sequence[int] = (0, 0, 0),
) -> Picture:
    return picture.reshape(height, width).step("project", AS_PILLOW[interpolation], 0, *fill, 0, *matrix, 0, 0, 1)


def _transposed(picture: Picture, method: int) -> Picture:
    swaps, across, down = _TRANSPOSITIONS[method]
    picture = picture.flip(horizontal=True) if across else picture
    picture = picture.flip(horizontal=False) if down else picture
    return _projected(picture, picture.width, picture.height, (0, 1, 0, 1, 0, 0)) if swaps else picture


# Whether it swaps the axes, after which flips.
_TRANSPOSITIONS: dict[int, tuple[bool, bool, bool]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: (False, True, False),
    Image.Transpose.FLIP_TOP_BOTTOM: (False, False, True),
    Image.Transpose.ROTATE_90: (True, True, False),
    Image.Transpose.ROTATE_180: (False, True, True),
    Image.Transpose.ROTATE_270: (True, False, True),
    Image.Transpose.TRANSPOSE: (True, False, False),
    Image.Transpose.TRANSVERSE: (True, True, True),
}
_CONVERSIONS: dict[tuple[str, str], Change] = {
    ("RGB", "L"): lambda picture: picture.gray(1),
    ("L", "RGB"): lambda picture: picture.gray(3),
    ("RGB", "HSV"): lambda picture: picture.step("pillow_hsv", 1, 0, 0),
    ("HSV", "RGB"): lambda picture: picture.step("pillow_hsv", 0, 0, 1),
}
