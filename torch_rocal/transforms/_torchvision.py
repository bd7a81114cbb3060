"""Translates torchvision's transforms into ours, without importing torchvision."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from torch_rocal._batch import as_ragged
from torch_rocal._plan.geometry import Fills
from torch_rocal.transforms import _containers as containers
from torch_rocal.transforms import _geometry as geometry
from torch_rocal.transforms import _values as values
from torch_rocal.transforms._arguments import fills, interpolation_mode
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._containers import Compose
from torch_rocal.transforms._foreign import Lambda
from torch_rocal.transforms._namesakes import (
    FOR_TENSORS,
    NAMESAKES,
    NEEDS,
    Match,
    arguments_of,
    is_torchvisions,
    is_v2,
)

# The types that torchvision may have at a step, by package and name.
_Type = tuple[str, str]
_Types = frozenset[_Type]
_PIL, _TENSOR = frozenset({("PIL", "Image")}), frozenset({("torch", "Tensor")})
_IMAGE = frozenset({("torchvision", "Image")})
_ANY_TENSOR = _TENSOR | _IMAGE
_MASK = ("torchvision", "Mask")
_CONVERSIONS = {"PILToTensor": _TENSOR, "ToImage": _IMAGE, "ToTensor": _TENSOR}
# The types of image that are instances of a class.
_INSTANCES: dict[_Type | None, _Types] = {
    ("builtins", "object"): _PIL | _ANY_TENSOR,
    ("PIL", "Image"): _PIL,
    ("torch", "Tensor"): _ANY_TENSOR,
    ("torchvision", "Image"): _IMAGE,
}
_RANDOM_CONTAINERS = ("RandomApply", "RandomChoice", "RandomOrder")
# They refuse several images, or treat each in a way of its own.
_FOR_ONE_VIEW = ("AugMix", "AutoAugment", "GaussianNoise", "RandAugment", "TrivialAugmentWide")


class _NotForPILError(TypeError):
    pass


class Translation:
    """A pipeline that starts from PIL images, as a dataset's does. Raises TypeError if a step has no translation.

    Unless the user `asked` for it, it replaces the pipeline in a dataset, so it also refuses whatever might not work
    there. If they did, a pipeline that cannot start from PIL images starts from tensors.
    """

    def __init__(self, transform: object, *, asked: bool = False) -> None:
        self._asked = asked
        try:
            self._translate(transform, _PIL)
        except _NotForPILError:
            if not asked:
                raise
            self._translate(transform, _ANY_TENSOR)

    def _translate(self, transform: object, types: _Types) -> None:
        self.gives_tensors = types != _PIL
        self._types = types  # Our own steps leave them as they are.
        self._has_views = self._has_own_steps = False
        steps = self._steps(transform)
        try:
            self.transform = Compose(steps or [values.ToImage()])
            if not self._asked and not self._has_own_steps:
                # Finds the dtypes, channels and sizes that a step refuses. No images take no draws.
                self.transform(as_ragged(torch.empty((0, 3, 1, 1), dtype=torch.uint8, device="cpu")))
        except ValueError as error:
            raise TypeError(str(error)) from error

    def _steps(self, step: Any) -> list[Transform]:
        name = type(step).__name__
        if isinstance(step, Transform):
            self.gives_tensors = self._has_own_steps = True
            return [step]
        _check_unchanged(step)
        if type(step) is torch.nn.Sequential:
            return self._in_turn(step)
        if type(step) is torch.nn.Identity:
            return []
        if not is_torchvisions(step):
            raise TypeError(f"{getattr(step, '__qualname__', name)} is not one of torchvision's own transforms")
        try:
            if name == "Compose":
                return self._in_turn(step.transforms)
            return self._container(name, step) if name in _RANDOM_CONTAINERS else self._leaf(name, step)
        except ValueError as error:
            raise TypeError(f"{name}: {error}") from error

    def _in_turn(self, steps: Iterable[Any]) -> list[Transform]:
        return [ours for step in steps for ours in self._steps(step)]

    def _container(self, name: str, step: Any) -> list[Transform]:
        before, branches = self._types, []
        for steps in [step.transforms] if name == "RandomApply" else [[each] for each in step.transforms]:
            branches.append(self._in_turn(steps) or [values.Identity()])
            if (self._types == _PIL) != (before == _PIL):
                raise TypeError(f"the conversion to a tensor must come before or after a {name}, not inside it")
            self._types |= before
        if name == "RandomApply":
            return [containers.RandomApply(branches[0], step.p)]
        choices = [branch[0] if len(branch) == 1 else Compose(branch) for branch in branches]
        return [containers.RandomChoice(choices, step.p) if name == "RandomChoice" else containers.RandomOrder(choices)]

    def _leaf(self, name: str, step: Any) -> list[Transform]:
        if name == "Identity":
            return []
        if name in NEEDS and not self._asked:
            raise TypeError(f"{name} needs {NEEDS[name]}, but is given one image")
        if not self.gives_tensors and (name in FOR_TENSORS or (name == "RandomErasing" and not is_v2(step))):
            raise _NotForPILError(f"{name} takes no PIL images")
        # Of several plain tensors, version 2 takes the first for the image and leaves the others alone.
        if self._has_views and (not is_v2(step) or self._types & _TENSOR or name in _FOR_ONE_VIEW):
            raise TypeError(f"torchvision's {name} would not treat all crops of a FiveCrop or TenCrop alike")
        if name == "ImageClassification":
            return self._preset(step)
        if name == "VideoClassification" and self._asked:
            return self._video_preset(step)
        if name == "Lambda":
            return self._lambda(step)
        if name == "ConvertImageDtype":
            if is_v2(step) and not self.gives_tensors:
                return []
            # Version 1 divides, as ToTensor does, and version 2 multiplies.
            divides = step.dtype == torch.float32 and not is_v2(step)
            return [*[values.ToTensor()] * divides, values.ToDtype(step.dtype, scale=True)]
        if name == "ToPureTensor":
            self._types = _PIL if self._types == _PIL else _TENSOR
        if name in ("ToTensor", "PILToTensor") and is_v2(step) and self._types != _PIL:
            return []
        if name not in NAMESAKES:
            raise TypeError(f"torch_rocal has no {name}")
        return self._namesake(name, step)

    def _namesake(self, name: str, step: Any) -> list[Transform]:
        (make, match), arguments, steps = NAMESAKES[name], arguments_of(step), list[Transform]()
        if "fill" in arguments:
            arguments["fill"] = self._fills(arguments["fill"])
        if name == "ToDtype":
            arguments["dtype"] = self._dtypes(step.dtype)
            if arguments["dtype"] is None:
                return []
        if name == "RandomCrop" and not is_v2(step) and step.padding is not None and step.pad_if_needed:
            # Version 1 pads twice, so that its second reflection sees the first.
            steps.append(geometry.Pad(arguments.pop("padding"), step.fill, step.padding_mode))
        if "antialias" in arguments:  # Pillow always antialiases. On a tensor, None means not to.
            arguments["antialias"] = not self.gives_tensors or bool(step.antialias)
        ours = make(**arguments)
        if isinstance(ours, geometry.Resizing) and self.gives_tensors:
            ours._tensor_rules = True
            if not interpolation_mode(ours.interpolation).value.startswith("nearest"):
                ours._in_float = not is_v2(step)
                ours._inexact = f"{name}, which comes after the conversion to a tensor"
        if match == Match.NEAR_ON_TENSORS:
            match = Match.NEAR if self.gives_tensors else Match.EXACT
        if match != Match.EXACT:
            ours._inexact = f"{name}, {match.value}"
        if name == "ElasticTransform" and interpolation_mode(step.interpolation).value == "bicubic":
            if not self._asked:
                raise TypeError("a bicubic ElasticTransform has a filter of its own in torchvision")
            ours._inexact = f"{name}, which takes Pillow's bicubic filter and not that of grid_sample"
        ours._as_pillow = not self.gives_tensors and match == Match.EXACT
        self._has_views |= bool(ours._views)
        self._types = _CONVERSIONS.get(name, self._types)
        self.gives_tensors |= self._types != _PIL
        return [*steps, ours]

    def _for_images(self, entries: Mapping[Any, Any], name: str) -> Any:
        first, *others = [_entry(entries, kind) for kind in self._types]
        if any(other != first for other in others):
            raise TypeError(f"{name} depends on whether the image is a plain tensor, which is not known there")
        return first

    def _fills(self, fill: Any) -> Fills:
        if not isinstance(fill, Mapping):
            return fills(fill)
        return Fills(fills(self._for_images(fill, "fill")).images, fills(_entry(fill, _MASK)).images)

    def _dtypes(self, dtype: Any) -> Any:
        """None if nothing is cast. Version 2 leaves a PIL image as it is."""
        if not isinstance(dtype, Mapping):
            return dtype if self.gives_tensors else None
        if self.gives_tensors and "others" not in dtype and not self._types <= set(map(_type_of, dtype)):
            raise TypeError("dtype has no entry for the image")
        others = {key: entry for key, entry in dtype.items() if _type_of(key) not in _PIL | _ANY_TENSOR}
        entries = others | {"Image": self._for_images(dtype, "dtype") if self.gives_tensors else None}
        return entries if any(entries.values()) else None

    def _lambda(self, step: Any) -> list[Transform]:
        if not self._asked:
            raise TypeError("a Lambda's code may expect PIL images, or tensors on the CPU")
        reaches = [_INSTANCES.get(_type_of(kind)) for kind in getattr(step, "types", [object])]
        taken = self._types & frozenset().union(*filter(None, reaches))
        if None in reaches or taken not in (self._types, frozenset()):
            raise TypeError(f"a Lambda is called with every image and nothing else, not only with {step.types}")
        if not taken:
            return []
        if not self.gives_tensors:
            raise TypeError("a Lambda is translated only where it is given tensors, after ToImage or ToTensor")
        self._types = _ANY_TENSOR
        ours = Lambda(step.lambd, *getattr(step, "types", ()))
        ours._is_version_1 = not is_v2(step)
        return [ours]

    def _preset(self, preset: Any) -> list[Transform]:
        if self.gives_tensors:
            raise TypeError("a model's preset is translated only where it is given PIL images")
        self.gives_tensors, self._types = True, _TENSOR
        resize = geometry.Resize(preset.resize_size, preset.interpolation)
        resize._as_pillow = True
        crop = geometry.CenterCrop(preset.crop_size)
        return [resize, crop, values.ToTensor(), values.Normalize(preset.mean, preset.std)]

    def _video_preset(self, preset: Any) -> list[Transform]:
        self.gives_tensors, self._types = True, _TENSOR
        return [
            geometry.Resize(preset.resize_size, preset.interpolation, antialias=False),
            geometry.CenterCrop(preset.crop_size),
            values.ToTensor(),
            values.Normalize(preset.mean, preset.std),
            Compose([_channels_first]),
        ]


def _channels_first(clips: torch.Tensor) -> torch.Tensor:
    """As (N, C, T, H, W), which torchvision's video models take."""
    return clips.transpose(-4, -3)


def _check_unchanged(step: object) -> None:
    kind = type(step)
    if getattr(step, "_forward_hooks", None) or getattr(step, "_forward_pre_hooks", None):
        raise TypeError(f"the {kind.__name__} has hooks")
    for name in getattr(step, "__dict__", ()) if isinstance(step, torch.nn.Module) or is_torchvisions(step) else ():
        if callable(getattr(kind, name, None)) or name.endswith("AUGMENTATION_SPACE"):
            raise TypeError(f"the {kind.__name__} has a {name} of its own")


def _type_of(key: object) -> _Type | None:
    return (key.__module__.split(".")[0], key.__name__) if isinstance(key, type) else None


def _entry(entries: Mapping[Any, Any], kind: _Type) -> Any:
    return next((entry for key, entry in entries.items() if _type_of(key) == kind), entries.get("others"))


def from_torchvision(transform: object) -> Compose:
    """Translates a torchvision transform into torch_rocal's, which take whole batches and draw for each image.

    The pipeline is translated as it would act on a PIL image. If it cannot act on one, as when it has a `Normalize` but
    no `ToImage`, it is translated as it would act on a tensor.

    Args:
        transform: A transform or container of torchvision v1 or v2, or a model's `weights.transforms()`.

    Returns:
        A `Compose` of the translated steps.

    Raises:
        TypeError: If a step has no translation, such as a function, a subclass of a torchvision transform, or a step
            with hooks.
    """
    return Translation(transform, asked=True).transform
