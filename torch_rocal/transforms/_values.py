"""Transforms that change each value by itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_rocal._plan import pointwise
from torch_rocal._plan.pending import Pending
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._random import Random


class ToDtype(Transform):
    """Casts to `dtype`. With `scale`, 255 in uint8 corresponds to 1 in floating point."""

    _changes_format = True

    def __init__(self, dtype: torch.dtype | Mapping[Any, torch.dtype | None], scale: bool = False) -> None:
        super().__init__()
        self.dtype = arguments.for_images(dtype, "dtype")
        self.scale = scale
        if self.dtype is not None or not isinstance(dtype, Mapping):
            arguments.check_dtype(self.dtype, scale)

    def _apply_to(self, images: Pending, random: Random) -> None:
        if self.dtype is not None:
            images.map(pointwise.cast, self.dtype, self.scale)


class ConvertImageDtype(ToDtype):
    """`ToDtype` with `scale`."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(dtype, scale=True)


class Normalize(Transform):
    """Computes `(image - mean) / std` for each channel, in the images' own floating-point type.

    The input is never changed: `inplace` is only a permission, which the fused pass has no use for.
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean = arguments.floats(mean, "mean")
        self.std = arguments.deviations(std)
        self.inplace = inplace

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.map(pointwise.standardize, tuple(self.mean), tuple(self.std))


class ToTensor(Transform):
    """Scales uint8 images to float32 in [0, 1]."""

    _changes_format = True

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.map(pointwise.to_unit_range)


class ToImage(Transform):
    """Changes nothing, since images are tensors from the start. It lets torchvision's pipelines carry over."""

    def _apply_to(self, images: Pending, random: Random) -> None:
        pass


class PILToTensor(Transform):
    """Changes nothing, like `ToImage`."""

    def _apply_to(self, images: Pending, random: Random) -> None:
        pass


class Identity(Transform):
    """Changes nothing."""

    def _apply_to(self, images: Pending, random: Random) -> None:
        pass
