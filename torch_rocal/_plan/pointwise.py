"""Steps that change each value by itself, alike in all images.

Written with torch, they make the table that the resampler looks 8-bit values up in, and serve the types and channel
counts that the kernels lack. `as_program` gives the same step for a program.
"""

from collections.abc import Callable
from typing import Any

import torch

# A function of (..., C, H, W), and its other arguments, which are hashable.
Pointwise = tuple[Callable[..., torch.Tensor], tuple[Any, ...]]

_TO_LEVELS = 256 - 1e-3  # Just under 256, so that each level gets an equal share of [0, 1].
_CASTS = {torch.uint8: "uint8", torch.float16: "float16", torch.bfloat16: "bfloat16", torch.float32: "float32"}


def cast(images: torch.Tensor, dtype: torch.dtype, scale: bool) -> torch.Tensor:
    if scale and images.dtype != torch.uint8 and not images.is_floating_point():
        raise TypeError(f"scale=True converts between uint8 and floating-point types, not {images.dtype}")
    if not scale or images.is_floating_point() == dtype.is_floating_point:
        return images.to(dtype)
    if dtype.is_floating_point:
        return images.to(dtype) * (1 / 255)
    # Half precision would round the factor up.
    return (images.to(torch.promote_types(images.dtype, torch.float32)) * _TO_LEVELS).to(dtype)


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


def as_program(step: Pointwise, before: torch.dtype, after: torch.dtype) -> list[tuple[str, tuple[float, ...]]]:
    """The names and arguments of the program's steps."""
    function, arguments = step
    if function is standardize:
        return [("normalize", (*three(arguments[0]), *three(arguments[1])))]
    if before == after:
        return []
    if function is round_to_levels:
        return [("round_to_levels", ())]
    if function is to_unit_range:
        return [("float32", (1,)), ("normalize", (0, 0, 0, 255, 255, 255))]
    scales = arguments[1] and before.is_floating_point != after.is_floating_point
    return [(_CASTS[after], (1 if not scales else 1 / 255 if after.is_floating_point else _TO_LEVELS,))]


def three(values: tuple[float, ...]) -> tuple[float, ...]:
    """A value for each of the kernels' channels."""
    return values * 3 if len(values) == 1 else values
