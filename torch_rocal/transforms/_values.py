"""Transforms that change each value by itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._targets.values import SPATIAL
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._annotations import cast_targets
from torch_rocal.transforms._base import Transform


class ToDtype(Transform):
    """Converts images, and optionally their targets, to another dtype. It cannot be inside a random container.

    Args:
        dtype: The images' new dtype. To convert targets too, give a dict from the types of `tv_tensors` to a dtype, or
            to None for no change. Its key "others" stands for all types that it does not name.
        scale: Whether to scale the images' values so that white stays white: 255 in uint8, 65535 in uint16 and 1 in
            floating point. It takes no other integer dtype. Targets are never scaled.
    """

    _changes_format = True

    def __init__(self, dtype: torch.dtype | Mapping[Any, torch.dtype | None], scale: bool = False) -> None:
        super().__init__()
        self.dtype: Any = dtype
        self._target_dtypes: dict[str, torch.dtype | None] = dict.fromkeys(SPATIAL)
        if isinstance(dtype, Mapping):
            by_name = {getattr(key, "__name__", key): entry for key, entry in dtype.items()}
            for entry in by_name.values():
                if entry is not None:
                    arguments.check_dtype(entry, False)
            self.dtype = arguments.for_images(by_name, "dtype")
            self._target_dtypes = dict.fromkeys(SPATIAL, by_name["others"]) if "others" in by_name else {}
            self._target_dtypes |= {kind: by_name[kind] for kind in SPATIAL if kind in by_name}
        self.scale = scale
        if self.dtype is not None or not isinstance(dtype, Mapping):
            arguments.check_dtype(self.dtype, scale)

    def _apply_to(self, images: Pending, random: Random) -> None:
        if self.dtype is not None:
            images.cast(self.dtype, self.scale)
        for kind in [kind for kind in SPATIAL if images.targets and kind in images.targets.traits.kinds]:
            if kind not in self._target_dtypes:
                raise ValueError(f'dtype has no entry for tv_tensors.{kind}; add one, or "others": None')
            if (dtype := self._target_dtypes[kind]) is not None:
                cast_targets(images, kind, dtype)


class ConvertImageDtype(ToDtype):
    """Converts images to another dtype and scales their values, as `ToDtype(dtype, scale=True)` does.

    Args:
        dtype: The new dtype: uint8, uint16 or a floating-point one.
    """

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(dtype, scale=True)


class Normalize(Transform):
    """Computes `(image - mean) / std` for each channel, in the images' own dtype.

    The images must be in floating point, so put `ToDtype` or `ToTensor` before it.

    Args:
        mean: The value to subtract from each channel, or one value for all.
        std: The value to divide each channel by, or one value for all. It must not be 0.
        inplace: Accepted as in torchvision, and ignored. The input is never changed.
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean = arguments.by_channel(mean, "mean")
        self.std = arguments.deviations(std)
        self.inplace = inplace

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.normalize(tuple(self.mean), tuple(self.std))


class ToTensor(Transform):
    """Converts uint8 and uint16 images to float32 from 0 to 1. Images of other dtypes stay as they are.

    Unlike torchvision's, it acts on tensors. It cannot be inside a random container.
    """

    _changes_format = True

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.to_unit_range()


class ToImage(Transform):
    """Changes nothing, since images are tensors from the start. It lets a torchvision pipeline keep its steps."""

    _keeps_types = True

    def _apply_to(self, images: Pending, random: Random) -> None:
        pass


class PILToTensor(Transform):
    """Changes nothing, since images are tensors from the start. It lets a torchvision pipeline keep its steps."""

    def _apply_to(self, images: Pending, random: Random) -> None:
        pass


class Identity(Transform):
    """Changes nothing. In a `RandomChoice` it is the choice of leaving an image as it is."""

    def _apply_to(self, images: Pending, random: Random) -> None:
        pass
