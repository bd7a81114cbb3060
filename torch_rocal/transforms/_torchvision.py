"""Translates torchvision's transforms into ours, without importing torchvision."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from torch_rocal.transforms import _geometry as geometry
from torch_rocal.transforms import _values as values
from torch_rocal.transforms._arguments import interpolation_mode
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._containers import Compose

# Those whose attributes are their constructor's arguments.
_NAMESAKES: dict[str, tuple[Callable[..., Transform], str]] = {
    "CenterCrop": (geometry.CenterCrop, "size"),
    "Normalize": (values.Normalize, "mean std inplace"),
    "Pad": (geometry.Pad, "padding fill padding_mode"),
    "PILToTensor": (values.PILToTensor, ""),
    "RandomCrop": (geometry.RandomCrop, "size padding pad_if_needed fill padding_mode"),
    "RandomHorizontalFlip": (geometry.RandomHorizontalFlip, "p"),
    "RandomResizedCrop": (geometry.RandomResizedCrop, "size scale ratio interpolation antialias"),
    "RandomVerticalFlip": (geometry.RandomVerticalFlip, "p"),
    "Resize": (geometry.Resize, "size interpolation max_size antialias"),
    "ToDtype": (values.ToDtype, "dtype scale"),
    "ToImage": (values.ToImage, ""),
    "ToTensor": (values.ToTensor, ""),
}
# The types that torchvision would have at a step, by package and name.
_PIL, _TENSOR, _IMAGE = ("PIL", "Image"), ("torch", "Tensor"), ("torchvision", "Image")
_CONVERSIONS = {"PILToTensor": _TENSOR, "ToImage": _IMAGE, "ToTensor": _TENSOR}


class Translation:
    """A pipeline that starts from PIL images, as a dataset's does. Raises TypeError if a step has no translation."""

    def __init__(self, transform: object) -> None:
        self.inexact: list[str] = []  # The steps whose results may differ a little from torchvision's.
        self.gives_tensors = False
        self._type = _PIL  # Our own steps leave it as it is.
        self._steps: list[Transform] = []
        self._add(transform)
        self.transform = Compose(self._steps or [values.ToImage()])

    def _add(self, step: Any) -> None:
        name = type(step).__name__
        if isinstance(step, Transform):
            self._steps.append(step)
            self.gives_tensors = True
        elif (
            "forward" in getattr(step, "__dict__", ())
            or getattr(step, "_forward_hooks", None)
            or getattr(step, "_forward_pre_hooks", None)
        ):
            raise TypeError(f"the {name} has hooks or a forward of its own")
        elif type(step) is torch.nn.Sequential:
            self._add_all(step)
        elif type(step) is torch.nn.Identity:
            pass
        elif not is_torchvisions(step):
            raise TypeError(f"{getattr(step, '__qualname__', name)} is not one of torchvision's own transforms")
        elif name == "Compose":
            self._add_all(step.transforms)
        elif name == "ImageClassification":
            self._add_preset(step)
        elif _is_v2(step) and self._passes_through(name, step):
            pass
        elif name == "ConvertImageDtype":
            # Version 1 divides, as ToTensor does, and version 2 multiplies.
            divides = step.dtype == torch.float32 and not _is_v2(step)
            self._steps += [values.ToTensor()] * divides + [values.ToDtype(step.dtype, scale=True)]
        elif name in _NAMESAKES:
            self._add_namesake(name, step)
        elif name == "ToPureTensor":
            self._type = _TENSOR if self._type == _IMAGE else self._type
        elif name != "Identity":
            raise TypeError(f"torch_rocal has no {name}")

    def _passes_through(self, name: str, step: Any) -> bool:
        """Version 2 leaves alone what a step is not meant for."""
        if name == "ToDtype":
            return not self.gives_tensors or self._entry(step.dtype, "dtype") is None
        return (name == "ConvertImageDtype" and not self.gives_tensors) or (
            name in ("ToTensor", "PILToTensor") and self._type != _PIL
        )

    def _entry(self, value: Any, name: str) -> Any:
        """`value`, or its entry for the present type if it maps types to values."""
        if not isinstance(value, Mapping):
            return value
        for key, entry in value.items():
            if isinstance(key, type) and (key.__module__.split(".")[0], key.__name__) == self._type:
                return entry
        if "others" not in value:
            raise TypeError(f"{name} has no entry for a {'.'.join(self._type)}")
        return value["others"]

    def _add_all(self, steps: Any) -> None:
        for step in steps:
            self._add(step)

    def _add_namesake(self, name: str, step: Any) -> None:
        make, names = _NAMESAKES[name]
        arguments = {key: self._entry(getattr(step, key), key) for key in names.split()}
        if name == "RandomCrop" and _is_v2(step) and step.padding is not None:
            left, right, top, bottom = step.padding
            arguments["padding"] = (left, top, right, bottom)
        elif name == "RandomCrop" and step.padding is not None and step.pad_if_needed:
            # Version 1 pads twice, so that its second reflection sees the first.
            self._steps.append(geometry.Pad(arguments.pop("padding"), step.fill, step.padding_mode))
        if "antialias" in arguments:  # Pillow always antialiases. On a tensor, None means not to.
            arguments["antialias"] = not self.gives_tensors or bool(step.antialias)
        try:
            ours = make(**arguments)
        except ValueError as error:
            raise TypeError(f"{name}: {error}") from error
        if isinstance(ours, geometry.Resizing) and self.gives_tensors:
            ours._tensor_rules = True
            if not interpolation_mode(ours.interpolation).value.startswith("nearest"):
                ours._in_float = not _is_v2(step)
                self.inexact.append(f"{name}, which comes after the conversion to a tensor")
        self._steps.append(ours)
        self._type = _CONVERSIONS.get(name, self._type)
        self.gives_tensors |= self._type != _PIL

    def _add_preset(self, preset: Any) -> None:
        if self.gives_tensors:
            raise TypeError("a model's preset is translated only where it is given PIL images")
        self._steps += [
            geometry.Resize(preset.resize_size, preset.interpolation),
            geometry.CenterCrop(preset.crop_size),
            values.ToTensor(),
            values.Normalize(preset.mean, preset.std),
        ]
        self.gives_tensors, self._type = True, _TENSOR


def is_torchvisions(step: object) -> bool:
    """False for a user's subclass, which may do anything."""
    return type(step).__module__.startswith("torchvision.transforms.")


def _is_v2(step: object) -> bool:
    return type(step).__module__.startswith("torchvision.transforms.v2.")


def from_torchvision(transform: object) -> Compose:
    """Translates a v1 or v2 transform, or `weights.transforms()`, as it would act on a PIL image.

    Raises:
        TypeError: For a step that torch_rocal does not have, or that is a subclass of torchvision's.
    """
    return Translation(transform).transform
