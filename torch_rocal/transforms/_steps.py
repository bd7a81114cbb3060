"""The operations behind both the classes and the functions. Their arguments have been checked."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_rocal._batch import WHITES, Images, frames_in
from torch_rocal._plan.geometry import Fills, Size
from torch_rocal._plan.ops import Operand
from torch_rocal._plan.pending import Pending, Sides
from torch_rocal._plan.random import Random
from torch_rocal._plan.values import Number, compute, floor, less, maximum, minimum, nearest, trunc, where
from torch_rocal.transforms import _matrices as matrices
from torch_rocal.transforms._arguments import InterpolationMode
from torch_rocal.transforms._inputs import start

MOST_STOPS = 32
MOST_SNOW = 6.25  # A flake in each of the kernel's cells.
MOST_SLANT = 80


def crop(images: Pending, box: Sequence[Number], size: Size | None) -> None:
    """Where the box reaches beyond its image, the result is zero."""
    images.pad(box, size, "constant", Fills())


def center_crop(images: Pending, size: Size) -> None:
    crop(images, (_centred(images.sides[0] - size[0]), _centred(images.sides[1] - size[1]), *size), size)


def _centred(margin: Number) -> Number:
    """Torchvision rounds half of a crop's margin to even, and half of a padding toward zero."""
    return where(less(margin, 0), trunc(margin / 2), nearest(margin / 2))


def pad(images: Pending, margins: tuple[int, int, int, int], fill: Fills, mode: str) -> None:
    left, top, right, bottom = margins
    (height, width), down, across = images.sides, top + bottom, left + right
    size = None if images.size is None else (images.size[0] + down, images.size[1] + across)
    images.pad((-top, -left, height + down, width + across), size, mode, fill)


def resized(images: Pending, target: tuple[int, ...] | None, max_size: int | None) -> tuple[Sides, Size | None]:
    """The sides, and the one size if there is one.

    `target` is the height and width, the shorter side, or None for a longer side of `max_size`.
    """
    if target is not None and len(target) == 2:
        return (target[0], target[1]), (target[0], target[1])
    sides, size = images.sides, images.size
    if target is not None:
        sides = scaled(sides, target[0], minimum(*sides))
        size = size and _scaled_size(size, target[0], torch.sym_min(*size))
    if max_size is not None:
        sides = scaled(sides, max_size if target is None else minimum(maximum(*sides), max_size), maximum(*sides))
        if size is not None:
            longer = torch.sym_max(*size)
            size = _scaled_size(size, max_size if target is None else torch.sym_min(longer, max_size), longer)
    return sides, size


def scaled(sides: Sides, new: Number, old: Number) -> Sides:
    return floor(sides[0] * new / old), floor(sides[1] * new / old)


def _scaled_size(size: Size, new: Any, old: Any) -> Size:
    return size[0] * new // old, size[1] * new // old


def choose_filter(
    images: Pending, interpolation: InterpolationMode, antialias: bool | None, tensor_rules: bool = False
) -> str:
    """Pillow's filter, or torch's "plain" one where torchvision has no use for Pillow's."""
    name = interpolation.value
    if name.startswith("nearest"):
        return "nearest" if images.dtype == torch.uint8 and not tensor_rules else f"plain {name}"
    if antialias is None:  # Torchvision then antialiases PIL images, but not tensors.
        antialias = images.dtype == torch.uint8 or name not in ("bilinear", "bicubic")
    return name if antialias else f"plain {name}"


def white(images: Pending) -> float:
    return WHITES.get(images.dtype, 1)


def one_of_five_crops(images: Pending, size: Size, number: int) -> None:
    down, across = images.sides[0] - size[0], images.sides[1] - size[1]
    corner = (_centred(down), _centred(across)) if number == 4 else (down * (number // 2), across * (number % 2))
    images.crop((*corner, *size), size)


def erase(
    images: Pending, box: Sequence[Number], value: tuple[float, ...] | str, random: Random, among: Number | None
) -> None:
    if isinstance(value, str):
        return images.add("erase_with_noise", *box, random.share(), among=among)
    if len(value) not in (1, images.channels):
        raise ValueError(f"there are {len(value)} values to erase with, but the images have {images.channels} channels")
    images.check_levels(value, "the values to erase with")
    images.add("erase", *box, *images.by_channel(tuple(value), "value"), among=among)


def linear(images: Pending, factor: Number, offset: Number) -> None:
    images.add("linear", factor, offset, offset, offset)


def expose(images: Pending, stops: Number) -> None:
    linear(images, compute("power", 2, stops), 0)


def warm(images: Pending, levels: Number) -> None:
    if images.channels != 1:
        images.add("linear", 1, *((0 - levels, 0, levels) if images.is_bgr else (levels, 0, 0 - levels)))


def most_rain(width: int, height: int) -> float:
    """The amount at which streaks leave no room for more."""
    return 250 / (width * height)


def as_operand(images: Images) -> Operand:
    return Operand(images[None] if isinstance(images, torch.Tensor) and images.dim() == 3 else images)


def blend(images: Pending, first: Images, second: Images, ratio: Number) -> None:
    other = start(second)
    kinds = [(len(each), each.channels, each.dtype) for each in (images, other)]
    if kinds[0] != kinds[1] or frames_in(first) != frames_in(second):
        raise ValueError(
            f"both batches must have the same count, channels, dtype and frames, not {kinds[0]} and {kinds[1]}"
        )
    images.add("blend", ratio, 1 - ratio, other=as_operand(other.finish()))


def warp_affine(
    images: Pending, entries: Sequence[Number], size: Size | None, interpolation: str, fills: Fills
) -> None:
    a, b, c, d, e, f = entries
    x, y = middle = matrices.middle(images.sides)
    warp = matrices.affine((a, b, d, e), (x + c, y + f), middle if size is None else matrices.middle(size))
    images.warp(warp, interpolation, fills, sides=size, size=size)
