"""The boxes that rocAL's crops cut."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torch_rocal._plan.pending import Pending, Size
from torch_rocal._targets.family import Flags
from torch_rocal.compat._fn.sizes import Sizes, common_size
from torch_rocal.compat._fn.steps import Apply, Param
from torch_rocal.compat._graph import ImageNode
from torch_rocal.compat._parameters import Argument, Uniform
from torch_rocal.transforms._arguments import POSITIVE, integer, ordered_pair
from torch_rocal.transforms._random import Span

DRIFT = (0.01, 0.99)
_RATIOS = (3 / 4, 4 / 3)


def cut(images: Pending, corners: Sizes, sizes: Sizes) -> None:
    images.crop(torch.from_numpy(np.hstack([corners, sizes]).astype(np.int64)), common_size(sizes))


def crop_size(crop: Sequence[int], height: int, width: int) -> Size:
    """Of three numbers the first is a depth, which images lack. A side of 0 stays whole."""
    if np.ndim(crop) == 1 and len(crop) not in (2, 3) and not any(crop):
        crop = ()  # Any other length is rocAL's way to ask for `height` and `width`.
    elif np.ndim(crop) != 1 or len(crop) not in (2, 3):
        raise ValueError(f"crop must be (height, width) or (depth, height, width), not {crop!r}")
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
    most = np.array([side or np.iinfo(np.int64).max for side in size])

    def apply(images: Pending, keys: torch.Tensor) -> None:
        if images.size != size and any(size):
            own = images.sizes.numpy()
            sizes = np.minimum(own, most)
            cut(images, np.rint((own - sizes) * np.hstack([down.tries(keys, 1), across.tries(keys, 1)])), sizes)

    return apply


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

    def apply(images: Pending, keys: torch.Tensor) -> None:
        own = images.sizes.numpy()
        tried = drawn_sizes(own, areas.tries(keys, tries), ratios.tries(keys, tries))
        fits = fitting(tried, own)
        found = fits.any(1, keepdims=True)
        widest = np.minimum(own, own[:, ::-1] * [1 / _RATIOS[0], _RATIOS[1]]).astype(np.int64)
        sizes = np.where(found, tried[np.arange(len(own)), fits.argmax(1)], widest)
        shares = np.where(found, np.hstack([place.tries(keys, 1) for place in places]), 0.5)
        cut(images, ((own - sizes) * shares).astype(np.int64), sizes)

    return apply
