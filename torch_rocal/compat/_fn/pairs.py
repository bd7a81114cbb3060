"""Functions of two images. The results have the first's sizes.

If both have the same `dimensions`, the second is cut or padded to those sizes. Otherwise its own must be the same.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from torch_rocal._batch import Images
from torch_rocal._errors import SampleError
from torch_rocal._plan.geometry import Fills
from torch_rocal._plan.ops import Operand
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.running import sizes_of
from torch_rocal._plan.values import per_sample
from torch_rocal.compat._checks import member, warn
from torch_rocal.compat._enums import Bitwise
from torch_rocal.compat._fn.canvas import Canvas, paint
from torch_rocal.compat._fn.steps import Param, cast, check_alike, image_function
from torch_rocal.compat._graph import ImageNode, Scale, Step
from torch_rocal.transforms._arguments import POSITIVE

_LEVELS_A_RADIAN = 255 / round(math.pi / 2, 6)  # RPP's right angle, which is small enough to reach white.
_BITWISE = {
    Bitwise.BITWISE_AND: torch.bitwise_and,
    Bitwise.BITWISE_OR: torch.bitwise_or,
    Bitwise.BITWISE_XOR: torch.bitwise_xor,
}


@image_function
def blend(node: ImageNode, other: ImageNode, *, ratio: Param = None) -> Step:
    """Computes `ratio * first + (1 - ratio) * second`.

    Args:
        ratio: The first image's share, by default random from 0.1 to 0.9.
    """
    share = node.graph.streams.parameter(ratio, "ratio", (0.1, 0.9), low=0, high=1)

    def apply(images: Pending, second: Images) -> None:
        shares = share()
        images.add("blend", shares, 1 - shares, other=Operand(second))

    return _of_two(node, other, "blend", apply)


@image_function
def non_linear_blend(node: ImageNode, other: ImageNode, *, stddev: Param = None) -> Step:
    """Shows the first image in the middle, and fades to the second along a Gaussian.

    Args:
        stddev: Its deviation, in pixels. As in rocAL, it is by default random from only 0.05 to 0.5.
    """
    sigma = node.graph.streams.parameter(stddev, "stddev", (0.05, 0.5), low=POSITIVE)

    def formula(first: Canvas, second: Canvas) -> torch.Tensor:
        (x, y), [spread] = first.middle(), first.drawn(sigma)
        distances = (first.x - x).hypot(first.y - y) / spread
        return second.pixels.lerp(first.pixels, (-distances.square() / 2).exp())

    return _of_two(node, other, "non_linear_blend", lambda images, second: paint(images, formula, second))


@image_function
def magnitude(node: ImageNode, other: ImageNode) -> Step:
    """Computes `sqrt(first ** 2 + second ** 2)`."""

    def formula(first: Canvas, second: Canvas) -> torch.Tensor:
        return first.pixels.hypot(second.pixels).clamp(max=255)

    return _of_two(node, other, "magnitude", lambda images, second: paint(images, formula, second))


@image_function
def phase(node: ImageNode, other: ImageNode) -> Step:
    """Computes `atan2(first, second)`, with a right angle as white. Whole levels are rounded down."""

    def formula(first: Canvas, second: Canvas) -> torch.Tensor:
        levels = (first.pixels.atan2(second.pixels) * _LEVELS_A_RADIAN).clamp(0, 255)
        return levels.floor() if first.has_whole_levels else levels

    return _of_two(node, other, "phase", lambda images, second: paint(images, formula, second))


@image_function
def bitwise_ops(node: ImageNode, other: ImageNode | None = None, *, op: Bitwise | None = None) -> Step:
    """Combines the bits of two images' levels, or inverts those of one.

    Args:
        op: `BITWISE_AND`, `BITWISE_OR`, `BITWISE_XOR` or `BITWISE_NOT`.
    """

    def invert(images: Pending, *_: Images) -> None:
        cast(images, torch.uint8)
        images.add("invert")

    def formula(*both: Canvas) -> torch.Tensor:
        return _BITWISE[kind](*(each.pixels.round().clamp(0, 255).byte() for each in both)).float()

    if (kind := member(op, "op", Bitwise)) is Bitwise.BITWISE_NOT:
        if other not in (None, node):
            warn(f"the second input has no effect with {kind!r}")
        return Step(invert)
    if other is None:
        raise TypeError(f"bitwise_ops takes two tensors for {kind!r}")
    return _of_two(node, other, "bitwise_ops", lambda images, second: paint(images, formula, second))


def _of_two(node: ImageNode, other: ImageNode, function: str, combine: Callable[[Pending, Images], None]) -> Step:
    check_alike(node, other, function)

    def apply(images: Pending, second: Images) -> None:
        sizes, others = images.evaluate(*images.sides).long(), sizes_of(second)
        for place in np.flatnonzero((sizes != others).any(1).numpy())[:1]:
            if node.sides != other.sides:
                own, its = (" x ".join(map(str, each[place].tolist())) for each in (sizes, others))
                raise SampleError(place, f"has {own} pixels, but the one to combine it with has {its}")
            under = Pending(second, torch.contiguous_format)
            under.pad((0, 0, *per_sample(sizes)), images.size, "constant", Fills())
            second = under.finish()
        combine(images, second)

    return Step(apply, Scale.USED)
