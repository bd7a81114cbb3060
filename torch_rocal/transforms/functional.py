"""The transforms as functions, with explicit parameters. A box or a choice is one value, or one for each sample."""

import numbers as _numbers
from collections.abc import Sequence

import torch

from torch_rocal._batch import Images
from torch_rocal._pending import Pending
from torch_rocal.transforms import _arguments, _base, _steps
from torch_rocal.transforms._arguments import Fill, Interpolation, Size

__all__ = [
    "center_crop",
    "crop",
    "horizontal_flip",
    "normalize",
    "pad",
    "resize",
    "resized_crop",
    "to_dtype",
    "vertical_flip",
]

_Integers = int | Sequence[int] | torch.Tensor
_Choices = bool | Sequence[bool] | torch.Tensor


def crop(inpt: Images, top: _Integers, left: _Integers, height: _Integers, width: _Integers) -> Images:
    """Zeros stand for what lies outside an image. The result is a tensor if `height` and `width` are integers."""
    images = _base.start(inpt)
    _crop(images, top, left, height, width)
    return images.finish()


def center_crop(inpt: Images, output_size: Size) -> Images:
    images = _base.start(inpt)
    _steps.center_crop(images, _arguments.height_and_width(output_size))
    return images.finish()


def resize(
    inpt: Images,
    size: Size | None,
    interpolation: Interpolation = "bilinear",
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Images:
    images = _base.start(inpt)
    _resize(images, size, interpolation, max_size, antialias)
    return images.finish()


def resized_crop(
    inpt: Images,
    top: _Integers,
    left: _Integers,
    height: _Integers,
    width: _Integers,
    size: Size,
    interpolation: Interpolation = "bilinear",
    antialias: bool | None = True,
) -> Images:
    images = _base.start(inpt)
    _crop(images, top, left, height, width)
    _resize(images, size, interpolation, None, antialias)
    return images.finish()


def pad(inpt: Images, padding: Size, fill: Fill = None, padding_mode: str = "constant") -> Images:
    images = _base.start(inpt)
    _steps.pad(images, _arguments.margins(padding), _arguments.fill_values(fill), _arguments.padding_mode(padding_mode))
    return images.finish()


def horizontal_flip(inpt: Images, where: _Choices = True) -> Images:
    images = _base.start(inpt)
    images.flip(_for_each(images, where, "where", torch.bool), horizontal=True)
    return images.finish()


def vertical_flip(inpt: Images, where: _Choices = True) -> Images:
    images = _base.start(inpt)
    images.flip(_for_each(images, where, "where", torch.bool), horizontal=False)
    return images.finish()


def to_dtype(inpt: Images, dtype: torch.dtype = torch.float32, scale: bool = False) -> Images:
    images = _base.start(inpt)
    _arguments.check_dtype(dtype, scale)
    images.map(_steps.cast, dtype, scale)
    return images.finish()


def normalize(inpt: Images, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Images:
    """The input is never changed, whatever `inplace` permits."""
    images = _base.start(inpt)
    images.map(_steps.standardize, _arguments.floats(mean, "mean"), _arguments.deviations(std))
    return images.finish()


def _for_each(images: Pending, values: _Integers | _Choices, name: str, dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.as_tensor(values, device="cpu")
    if tensor.shape not in ((), (len(images),)) or (tensor.is_floating_point() and tensor.numel()):
        kind = "bool" if dtype == torch.bool else "integer"
        raise ValueError(f"{name} must be one {kind}, or one for each of the {len(images)} images, not {values!r}")
    return tensor.to(dtype).expand(len(images))


def _crop(images: Pending, top: _Integers, left: _Integers, height: _Integers, width: _Integers) -> None:
    named = {"top": top, "left": left, "height": height, "width": width}
    boxes = torch.stack([_for_each(images, values, name, torch.int64) for name, values in named.items()], dim=1)
    fixed = isinstance(height, _numbers.Integral) and isinstance(width, _numbers.Integral)
    _steps.crop(images, boxes, (int(height), int(width)) if fixed else None)  # type: ignore[arg-type]


def _resize(
    images: Pending, size: Size | None, interpolation: Interpolation, max_size: int | None, antialias: bool | None
) -> None:
    mode = _arguments.interpolation_mode(interpolation)
    target = _arguments.resize_target(size, max_size)
    _steps.resize(images, target, max_size, _steps.choose_filter(images, mode, _arguments.antialiased(antialias, mode)))
