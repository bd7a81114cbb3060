"""The boxes that rocAL's crops cut."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torch_rocal._plan.geometry import Flags, Size
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Span
from torch_rocal._plan.values import Number, at_most, compute, minimum, nearest, trunc, where
from torch_rocal.compat._checks import warn, without_effect
from torch_rocal.compat._fn.sizes import Sizes
from torch_rocal.compat._fn.steps import Apply, Param
from torch_rocal.compat._graph import ImageNode
from torch_rocal.compat._parameters import Argument, Uniform
from torch_rocal.transforms._arguments import POSITIVE, integer, ordered_pair, positive_range

DRIFT = (0.01, 0.99)
_RATIOS = (3 / 4, 4 / 3)


def cut(images: Pending, size: Size, place: Callable[[int, Number], Number]) -> None:
    """A side of 0 stays whole, and a smaller image as small. `place` takes an axis and the margin along it."""
    sides = [minimum(own, side) if side else own for own, side in zip(images.sides, size, strict=True)]
    images.crop([*(place(axis, images.sides[axis] - sides[axis]) for axis in (0, 1)), *sides], None)


def crop_size(crop: Sequence[int], height: int, width: int) -> Size:
    """Of three numbers the first is a depth, which images lack. A side of 0 stays whole."""
    if np.ndim(crop) == 1 and len(crop) not in (2, 3) and not any(crop):
        crop = ()  # Any other length is rocAL's way to ask for `height` and `width`.
    elif np.ndim(crop) != 1 or len(crop) not in (2, 3):
        raise ValueError(f"crop must be (height, width) or (depth, height, width), not {crop!r}")
    if len(crop) == 3 and crop[0] not in (0, 1):
        warn(f"the first number of crop={crop!r} has no effect: images have no depth")
    if any(crop[-2:]) and (height or width) and tuple(crop[-2:]) != (height, width):
        raise ValueError("give either crop, or crop_h and crop_w")
    height, width = crop[-2:] if any(crop[-2:]) else (height, width)
    return integer(height, "the crop's height", 0), integer(width, "the crop's width", 0)


def cropped_sides(node: ImageNode, size: Size) -> Size:
    return size if all(size) else (size[0] or node.sides[0], size[1] or node.sides[1])


def placed_crop(node: ImageNode, size: Size, x: Param, y: Param, prefix: str) -> Apply:
    """`x` and `y` are shares of the margins. A smaller image stays as small."""
    down, across = (
        node.graph.streams.parameter(*each, low=0, high=1) for each in ((y, f"{prefix}y"), (x, f"{prefix}x"))
    )

    def apply(images: Pending) -> None:
        if images.size != size and any(size):
            cut(images, size, lambda axis, margin: nearest(margin * (down, across)[axis]()))

    return apply


def pixel_crop(node: ImageNode, size: Size, position: dict[str, Param], usual: Param = None) -> Apply:
    """`position` has the corner in whole pixels, y first. A window that would reach beyond an image moves into it."""
    corner = [node.graph.streams.parameter(value, name, low=0) for name, value in position.items()]
    shares = {each.name: (position[each.name], usual) for each in corner if 0 < each.handle.span[1] < 1}
    without_effect("as in rocAL, this function's positions are whole pixels", **shares)
    return lambda images: cut(images, size, lambda axis, margin: trunc(minimum(corner[axis](), margin)))


def random_box(node: ImageNode, ranges: dict[str, Sequence[float]], tries: int) -> Apply:
    """`ranges` has those of the area and of the aspect ratio."""
    (area_name, area), (ratio_name, ratio) = ranges.items()
    areas, ratios = positive_range(area, area_name, may_start_at_zero=True), positive_range(ratio, ratio_name)
    stream = node.graph.streams.new()
    return lambda images: images.crop(stream().crop_box(images.sides, areas, ratios, tries), None)


def ranged(value: Any, name: str) -> Param:
    """A (min, max) pair is drawn from."""
    return Uniform(*ordered_pair(value, name)) if isinstance(value, list | tuple) else value


def shape_arguments(node: ImageNode, area: Any, ratio: Any, areas: Span, ratios: Span) -> tuple[Argument, Argument]:
    parameter = node.graph.streams.parameter
    return (
        parameter(ranged(area, "crop_area_factor"), "crop_area_factor", areas, low=0, high=1),
        parameter(ranged(ratio, "crop_aspect_ratio"), "crop_aspect_ratio", ratios, low=POSITIVE),
    )


def drawn_sizes(own: Sizes, areas: Any, ratios: Any) -> Sizes:
    """For each image and try, a height and a width."""
    pixels = areas * own.prod(1, keepdims=True)
    return np.sqrt(np.stack([pixels / ratios, pixels * ratios], axis=2)).astype(np.int64)


def fitting(tried: Sizes, own: Sizes) -> Flags:
    return np.minimum(tried - 1, own[:, None] - tried).min(2) >= 0


def random_window(node: ImageNode, area: Any, ratio: Any, drifts: dict[str, Param], tries: int) -> Apply:
    """The first try that fits the image, or else its middle. `drifts` has the shares of the margins, y first."""
    areas, ratios = shape_arguments(node, area, ratio, (0.08, 0.99), _RATIOS)
    places = [node.graph.streams.parameter(value, name, DRIFT, low=0, high=1) for name, value in drifts.items()]

    def apply(images: Pending) -> None:
        height, width = own = images.sides
        tried: list[Sequence[Number]] = []  # Whether each fits, and its sides.
        for share, aspect in zip(areas.values(tries), ratios.values(tries), strict=True):
            pixels = share * (height * width)
            down, across = trunc(compute("sqrt", pixels / aspect)), trunc(compute("sqrt", pixels * aspect))
            tried.append(
                (at_most(1, minimum(down, across)) * at_most(down, height) * at_most(across, width), down, across)
            )
        found, *sides = _first_that_fits(tried)
        widest = trunc(minimum(height, width * (1 / _RATIOS[0]))), trunc(minimum(width, height * _RATIOS[1]))
        sides = [where(found, *pair) for pair in zip(sides, widest, strict=True)]
        images.crop([*(trunc((own[i] - sides[i]) * where(found, places[i](), 0.5)) for i in (0, 1)), *sides], None)

    return apply


def _first_that_fits(tried: list[Sequence[Number]]) -> Sequence[Number]:
    """By halves, which keeps the expression shallow."""
    if len(tried) == 1:
        return tried[0]
    early, late = _first_that_fits(tried[: len(tried) // 2]), _first_that_fits(tried[len(tried) // 2 :])
    return [where(early[0], *pair) for pair in zip(early, late, strict=True)]
