"""Casts and normalisation in torch, for the types that the kernels lack."""

import torch

from torch_rocal._batch import WHITES


def scale_factor(before: torch.dtype, after: torch.dtype) -> float:
    """Torchvision's. From floats it is just under the count of levels, so that each gets an equal share of [0, 1]."""
    if before.is_floating_point:
        return 1 if after.is_floating_point else WHITES[after] + 1 - 1e-3
    return 1 / WHITES[before] if after.is_floating_point else (WHITES[after] + 1) / (WHITES[before] + 1)


def cast(images: torch.Tensor, dtype: torch.dtype, scale: bool) -> torch.Tensor:
    if not scale or images.is_floating_point() == dtype.is_floating_point:
        return images.to(dtype)
    factor = scale_factor(images.dtype, dtype)
    return images.to(dtype) * factor if dtype.is_floating_point else (images * factor).to(dtype)


def round_to_levels(images: torch.Tensor) -> torch.Tensor:
    return images.clamp(0, 255).round().to(torch.uint8)


def normalize(images: torch.Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> torch.Tensor:
    means, stds = (
        torch.tensor(values, dtype=images.dtype, device="cpu").view(-1, 1, 1).to(images.device, non_blocking=True)
        for values in (mean, std)
    )
    return (images - means) / stds
