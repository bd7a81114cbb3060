"""The operations behind both the classes and the functions. Their arguments have been checked."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from torch_rocal._passes import repeat_row
from torch_rocal._pending import Pending
from torch_rocal.transforms._arguments import InterpolationMode, check_dtype

Length = TypeVar("Length", int, torch.Tensor)
Choice = Callable[[Any, Any], Any]


def crop(images: Pending, boxes: torch.Tensor, size: tuple[int, int] | None) -> None:
    """Where a box reaches beyond its image, the result is zero."""
    corners = boxes[:, :2]
    if not torch.compiler.is_compiling() and (corners >= 0).all() and (corners + boxes[:, 2:] <= images.sizes).all():
        images.crop(boxes, size)  # Unlike a padding, this leaves room for a resize in the same pass.
    else:
        images.pad(boxes, size, "constant", (0.0,))


def center_crop(images: Pending, size: tuple[int, int]) -> None:
    sizes = repeat_row(size, len(images))
    # Torchvision rounds half of a crop's margin to even, and half of a padding toward zero.
    margins = images.sizes - sizes
    corners = (margins + ((margins < 0) | ((margins & 2) != 0))) >> 1
    crop(images, torch.cat([corners, sizes], dim=1), size)


def pad(images: Pending, margins: tuple[int, int, int, int], fill: tuple[float, ...], mode: str) -> None:
    left, top, right, bottom = margins
    growth = (top + bottom, left + right)
    boxes = torch.cat([repeat_row((-top, -left), len(images)), images.sizes + repeat_row(growth, 1)], dim=1)
    size = None if images.size is None else (images.size[0] + growth[0], images.size[1] + growth[1])
    images.pad(boxes, size, mode, fill)


def resize_to(images: Pending, size: tuple[int, int], filter_name: str) -> None:
    images.resize(repeat_row(size, len(images)), size, filter_name)


def resize(images: Pending, target: tuple[int, ...] | None, max_size: int | None, filter_name: str) -> None:
    """`target` is the height and width, the shorter side, or None for a longer side of `max_size`."""
    if target is not None and len(target) == 2:
        return resize_to(images, (target[0], target[1]), filter_name)
    shorter = None if target is None else target[0]
    if images.size is not None:
        size = _keep_aspect(*images.size, shorter, max_size, torch.sym_min, torch.sym_max)
        return resize_to(images, size, filter_name)
    # Not `amin` and `amax`: they wake torch's thread pool, which then spins on the cores that the readers need.
    heights, widths = _keep_aspect(
        images.sizes[:, 0], images.sizes[:, 1], shorter, max_size, torch.minimum, torch.maximum
    )
    images.resize(torch.stack([heights, widths], dim=1), None, filter_name)


def _keep_aspect(
    height: Length, width: Length, shorter: int | None, max_size: int | None, least: Choice, most: Choice
) -> tuple[Length, Length]:
    if shorter is not None:
        side = least(height, width)
        height, width = height * shorter // side, width * shorter // side
    if max_size is not None:
        side = most(height, width)
        longer = max_size if shorter is None else least(side, side * 0 + max_size)
        height, width = height * longer // side, width * longer // side
    return height, width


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


def cast(images: torch.Tensor, dtype: torch.dtype, scale: bool) -> torch.Tensor:
    if scale:
        check_dtype(images.dtype, scale)
    if not scale or images.is_floating_point() == dtype.is_floating_point:
        return images.to(dtype)
    if dtype.is_floating_point:
        return images.to(dtype) * (1 / 255)
    # Just under 256, so that each level gets an equal share of [0, 1]. Half precision would round that up.
    return (images.to(torch.promote_types(images.dtype, torch.float32)) * (256 - 1e-3)).to(dtype)


def round_to_levels(images: torch.Tensor) -> torch.Tensor:
    return images.clamp(0, 255).round().to(torch.uint8)


def to_unit_range(images: torch.Tensor) -> torch.Tensor:
    """It divides where `cast` multiplies, as torchvision's two transforms do; the last bits differ."""
    return images.float() / 255 if images.dtype == torch.uint8 else images


def standardize(images: torch.Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> torch.Tensor:
    if not images.is_floating_point():
        raise TypeError(f"Normalize takes floating-point images, not {images.dtype}; put ToDtype before it")
    return (images - _by_channel(mean, "mean", images)) / _by_channel(std, "std", images)


def _by_channel(values: tuple[float, ...], name: str, images: torch.Tensor) -> torch.Tensor:
    if len(values) not in (1, images.shape[-3]):
        raise ValueError(f"{name} has {len(values)} values, but the images have {images.shape[-3]} channels")
    return torch.tensor(values, dtype=images.dtype, device="cpu").view(-1, 1, 1).to(images.device, non_blocking=True)
