"""Recipes: ops that are written for one image, with constants for all their arguments."""

import dataclasses
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOVES = ("crop", "pad", "flip", "resize", "reshape")
_STEPS = (
    *("uint8", "float16", "bfloat16", "float32", "round_to_levels", "scale", "normalize", "by_table"),
    *("brightness", "equalize", "permute", "erase", "patch", "gaussian_blur", "project"),
    *("pillow_contrast", "pillow_saturation", "pillow_gray", "pillow_hsv", "pillow_autocontrast"),
    *("pillow_kernel", "pillow_sharpness", "pillow_box_pass", "pillow_gaussian_pass", "pillow_reduce"),
    *("pillow_perspective", "pillow_quadrilateral"),
)
_NAMES = np.frombuffer(" ".join(_MOVES + _STEPS).encode() + b"\0", np.uint8)
# An op's kind, and its first arguments: that the image takes it and, for a step, that there is no second image.
_STARTS: dict[str, tuple[int, tuple[int, ...]]] = {
    name: (kind, (1,) if name in _MOVES else (1, 0, 0)) for kind, name in enumerate(_MOVES + _STEPS)
}
_LINEAR = ("uint8", "float16", "bfloat16", "float32", "scale", "normalize")
_CHEAP = {_STARTS[name][0] for name in (*_LINEAR, "pad", "flip", "reshape")}
_CROP, _RESIZE = _STARTS["crop"][0], _STARTS["resize"][0]
_LARGEST = 1e30  # Of an argument, as in csrc/host/augment/planner.cpp.
_LONGEST = 4096  # Of a recipe's numbers, whose writing takes quadratic time.


class Recipe(NamedTuple):
    numbers: tuple[float, ...] = ()
    data: tuple[NDArray[np.float32], ...] = ()  # The flat tables and patches of the steps that take some.

    def then(self, name: str, arguments: tuple[float, ...], data: NDArray[np.float32] | None = None) -> "Recipe":
        """The ops' arguments are listed in csrc/host/plan/ops.cpp and csrc/host/augment."""
        if not math.hypot(*arguments) <= _LARGEST or len(self.numbers) > _LONGEST:
            raise ValueError("the kernels cannot take this step")
        kind, start = _STARTS[name]
        if data is not None:
            start = (*start, len(data))
        numbers = self.numbers + (kind, len(start) + len(arguments)) + start + arguments  # noqa: RUF005
        return tuple.__new__(Recipe, (numbers, self.data if data is None else (*self.data, data)))  # It is faster.

    def followed_by(self, other: "Recipe") -> "Recipe":
        if len(self.numbers) > _LONGEST:
            raise ValueError("the kernels cannot take so many steps")
        return tuple.__new__(Recipe, (self.numbers + other.numbers, self.data + other.data))

    def costly_start(self) -> tuple[float, ...]:
        """Its numbers as far as the first op that takes time even where a later crop drops its pixels, if any does."""
        numbers, at, resized = self.numbers, 0, 0
        while at < len(numbers):
            kind, at = numbers[at], at + 2 + int(numbers[at + 1])
            if kind == _CROP:
                resized = 0
            elif kind == _RESIZE and not resized:
                resized = at
            elif kind not in _CHEAP:
                return numbers[: resized or at]
        return numbers[:resized]


@dataclasses.dataclass
class Recipes:
    """Those of a column. The arrays are as `Recipes` in csrc/host/plan/ops.h has them."""

    entries: NDArray[np.int64]
    numbers: NDArray[np.float64]
    data: NDArray[np.float32]

    @staticmethod
    def of(rows: Sequence[int], recipes: Sequence[Recipe]) -> "Recipes":
        """`rows` are the samples of the group that they start from."""
        entries: list[int] = []
        numbers: list[float] = []
        data, filled = [np.zeros(0, np.float32)], 0
        for row, (own, tables) in zip(rows, recipes, strict=True):
            entries += row, len(numbers), len(numbers) + len(own), filled
            numbers += own
            if tables:
                data += tables
                filled += sum(map(len, tables))
        packed = bytearray(struct.pack(f"{len(numbers)}d", *numbers))  # NumPy takes several times as long.
        return Recipes(np.array(entries, np.int64), np.frombuffer(packed, np.float64), np.concatenate(data))

    def described(self) -> NDArray[np.int64]:
        """The struct, which points into this."""
        numbers, data, entries = self.numbers, self.data, self.entries
        fields = numbers.ctypes.data, len(numbers), data.ctypes.data, len(data), entries.ctypes.data, len(entries) // 4
        return np.array([_NAMES.ctypes.data, *fields], np.int64)
