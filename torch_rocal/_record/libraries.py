"""Records the functions of torchvision and other libraries that take an image through NumPy, or that are slow."""

import functools
import operator
import sys
from collections.abc import Sequence
from math import inf
from typing import Any

import torch
from PIL import Image

from torch_rocal._plan.pending import PILLOWS_MANNER
from torch_rocal._plan.recipes import Recipe
from torch_rocal._record.checks import verdicts
from torch_rocal._record.cores import NO_STEPS, Change, Core, image_of
from torch_rocal._record.functions.deriving import derive
from torch_rocal._record.functions.geometry import filter_for, looks_last, require_planes
from torch_rocal._record.images import core_of, recorded
from torch_rocal._record.pictures import Picture
from torch_rocal._record.pillow import after, padded, records
from torch_rocal._record.recorder import Recorder, Unknown, recording
from torch_rocal._record.tape import Value, evaluate, shown
from torch_rocal._record.tensors import Function, RecordedTensor, is_waiting, pictures_in, tensor_of
from torch_rocal._record.views import planes_in

_V1, _V1_PIL, _V1_TENSOR = (
    f"torchvision.transforms.{name}" for name in ("functional", "_functional_pil", "_functional_tensor")
)
_V2 = "torchvision.transforms.v2.functional"
_SMOOTH = ("bilinear", "bicubic", "lanczos", "box", "hamming")
_UNIT_RANGE = NO_STEPS.then("float32", (1,)).then("normalize", (0, 0, 0, 255, 255, 255))
_LEAST_DEVIATION = 1e-4  # A smaller one may be zero in half precision.


def as_tensor(image: Any, kind: str, change: Change, call: Function, *, is_interleaved: bool) -> RecordedTensor:
    """The (C, H, W) tensor that `call` makes of a plain image."""
    core = core_of(image)
    core.origin.make_regular()
    Recorder.has_recorded = True

    def make() -> torch.Tensor:
        plain = image_of(core.pixels())
        with recording(None):
            return call(plain)

    core.check(kind, change, make)
    picture = change(core.picture)
    layout, whole = planes_in(picture[2:5], is_interleaved)
    return tensor_of(Value(make, (), {}, whole, picture.dtype, layout, [picture]))


@records(_V1, "pil_to_tensor")
def _pil_to_tensor(original: Function, pic: Any) -> RecordedTensor:
    return as_tensor(pic, "pil_to_tensor", lambda picture: picture, original, is_interleaved=True)


@records(_V1, "to_tensor")
def _to_tensor(original: Function, pic: Any) -> RecordedTensor:
    if torch.get_default_dtype() != torch.float32:
        raise Unknown
    return as_tensor(pic, "to_tensor", _to_unit_range, original, is_interleaved=False)


def _to_unit_range(picture: Picture) -> Picture:
    return picture.followed_by(_UNIT_RANGE, torch.float32)


def normalized_tensor(image: Any, mean: Any, std: Any, transform: Function) -> RecordedTensor:
    """What `transform` makes of it, which is to be `to_tensor` and then `normalize`."""
    core, functional = core_of(image), sys.modules[_V1]
    means, deviations = _for_channels(mean, core.bands), _for_channels(std, core.bands)
    steps = _normalizing(*means, *deviations)

    def change(picture: Picture) -> Picture:
        return picture.followed_by(steps, torch.float32)

    def call(plain: Image.Image) -> torch.Tensor:
        return functional.normalize(functional.to_tensor(plain), means[: core.bands], deviations[: core.bands])

    if not verdicts.get(kind := "to_tensor and normalize"):
        core.check(kind, change, lambda: transform(image_of(core.pixels())))
    return as_tensor(image, kind, change, call, is_interleaved=False)


@functools.lru_cache(maxsize=16)
def _normalizing(*means_and_deviations: float) -> Recipe:
    if min(map(abs, means_and_deviations[3:])) < _LEAST_DEVIATION:
        raise Unknown
    return _UNIT_RANGE.then("normalize", means_and_deviations)


@records("transformers.image_processing_backends", "TorchvisionBackend.process_image")
def _process_image(original: Function, self: Any, image: Any, **options: Any) -> RecordedTensor:
    converts, core = bool(options.get("do_convert_rgb")), core_of(image)
    if (
        core.mode not in ("RGB", "L")
        or "transparency" in image.info
        or torch.device(options.get("device") or "cpu").type != "cpu"
    ):
        raise Unknown
    image = image.convert("RGB") if converts else image
    return as_tensor(
        image,
        "process_image",
        lambda picture: picture,
        lambda plain: original(self, plain, **options),
        is_interleaved=False,
    )


@records(_V1, "to_pil_image")
def _to_pil_image(original: Function, pic: Any, mode: str | None = None) -> Image.Image:
    require_planes(pic, 3)
    [picture], value, view = pictures_in(pic), pic._memory.value, pic._view
    own = "L" if picture.channels == 1 else "RGB"
    if picture.dtype != torch.uint8 or mode not in (None, own):
        raise Unknown
    return recorded(Core(picture, own, lambda: original(shown(evaluate(value), view), mode).im, 1))


@records(_V1, "resized_crop")
def _resized_crop(
    original: Function,
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any,
    antialias: Any = True,
) -> Image.Image:
    (down, across), name = size, interpolation.value
    is_whole = type(top) is type(left) is type(height) is type(width) is type(down) is type(across) is int
    is_usual = name in _SMOOTH and isinstance(interpolation, sys.modules[_V1].InterpolationMode) and antialias
    if not (
        is_whole and is_usual and type(size) in (tuple, list) and height * width <= (Image.MAX_IMAGE_PIXELS or inf)
    ):
        raise Unknown

    def change(picture: Picture) -> Picture:
        part = picture.crop((top, left, height, width))
        return part if (height, width) == (down, across) else part.resize(down, across, name, PILLOWS_MANNER)

    def call(plain: Image.Image) -> Image.Image:
        return original(plain, top, left, height, width, (down, across), interpolation)

    return after(img, f"resized_crop {name}", change, call, keeps_info=True)


@records(_V1, "hflip")
def _hflip(original: Function, img: Any) -> Image.Image:
    return after(img, "hflip", lambda picture: picture.flip(horizontal=True), original, keeps_info=True)


def _enhance(step: str, original: Function, img: Any, factor: float) -> Image.Image:
    if type(factor) is not float or min(core_of(img).size) < 3:
        raise Unknown
    keeps_info, change = step == "pillow_saturation", operator.methodcaller("step", step, factor)
    return after(img, f"adjust {step}", change, lambda plain: original(plain, factor), keeps_info=keeps_info)


records(_V1, "adjust_brightness")(functools.partial(_enhance, "brightness"))
records(_V1, "adjust_contrast")(functools.partial(_enhance, "pillow_contrast"))
records(_V1, "adjust_saturation")(functools.partial(_enhance, "pillow_saturation"))


@records(_V1, "adjust_hue")
@records(_V1_PIL, "adjust_hue")
def _adjust_hue(original: Function, img: Any, hue_factor: float) -> Image.Image:
    if core_of(img).mode != "RGB" or not -0.5 <= hue_factor <= 0.5:
        raise Unknown
    change = operator.methodcaller("step", "pillow_hsv", 1, int(hue_factor * 255), 1)
    return after(img, "adjust_hue", change, lambda plain: original(plain, hue_factor), keeps_info=False)


@records(_V1_PIL, "to_grayscale")
def _to_grayscale(original: Function, img: Any, num_output_channels: int) -> Image.Image:
    if num_output_channels != 3:
        raise Unknown
    return after(
        img, "to_grayscale", lambda each: each.gray(3), lambda plain: original(plain, 3), keeps_info=False, mode="RGB"
    )


@records(_V1_PIL, "pad")
def _pad(original: Function, img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Image.Image:
    """Its way through `ImageOps.expand` is recorded anyway, but for a palette image."""
    if not isinstance(fill, int | float | tuple | list | None) or not isinstance(padding, int | tuple | list):
        raise Unknown
    level: Any = 0 if fill is None or padding_mode != "constant" else fill
    if padding_mode == "constant" and not (core_of(img).mode == "P" and level in range(256)):
        raise Unknown
    given = (padding,) if isinstance(padding, int) else tuple(map(operator.index, padding))
    if len(given) not in (1, 2, 4):
        raise Unknown
    change = operator.methodcaller("pad", (given * 4)[:4], (int(level),) * 3, padding_mode)
    return padded(img, f"pad {padding_mode}", change, lambda plain: original(plain, given, level, padding_mode))


def _for_channels(values: Any, channels: int) -> list[float]:
    values = values if isinstance(values, list | tuple) else values.tolist()
    if len(values) not in (1, channels):
        raise Unknown
    return [*map(float, values * 3)][:3]


def _normalize(original: Function, tensor: Any, mean: Any, std: Any, inplace: bool = False) -> RecordedTensor:
    """One step in the place of three calls. In place it takes those."""
    require_planes(tensor, 3, 4, 5)
    means, deviations = (_for_channels(values, tensor._memory.value.layout.channels) for values in (mean, std))
    if inplace or type(tensor) is not RecordedTensor or not tensor._dtype.is_floating_point:
        raise Unknown
    if min(map(abs, deviations)) < _LEAST_DEVIATION:
        raise Unknown
    return derive(
        (original, (tensor, mean, std), {}), "normalize", lambda each: each.step("normalize", *means, *deviations)
    )


records(_V1_TENSOR, "normalize")(_normalize)
records(f"{_V2}._misc", "normalize_image")(_normalize)


@records(_V1_TENSOR, "resize")
def _resize(original: Function, img: Any, size: Any, interpolation: str = "bilinear", antialias: Any = True) -> Any:
    """Version 1 resizes levels as floats, and rounds them."""
    require_planes(img, 3, 4)
    if img._dtype != torch.uint8:
        raise Unknown
    name, (height, width) = filter_for(interpolation, bool(antialias) and "nearest" not in interpolation), size

    def change(picture: Picture) -> Picture:
        resized = picture.cast(torch.float32).resize(height, width, name, "torch")
        return resized.step("round_to_levels")._replace(dtype=torch.uint8)

    inexact = None if "nearest" in name else f"a {interpolation} resize of a tensor"
    return derive(
        (original, (img, size, interpolation, antialias), {}),
        f"resize {name} in floats",
        change,
        is_interleaved=looks_last(img),
        inexact=inexact,
    )


def _blur(original: Function, image: Any, kernel_size: Sequence[int], sigma: Sequence[float]) -> RecordedTensor:
    require_planes(image, 3, 4)
    (width, height), (across, down) = map(operator.index, kernel_size), map(float, sigma)
    fits = 0 < height < min(2 * image.shape[-2], 512) and 0 < width < min(2 * image.shape[-1], 512)
    if not (fits and width % 2 and height % 2 and min(across, down) > 0) or image._dtype not in (
        torch.uint8,
        torch.float32,
    ):
        raise Unknown
    change = operator.methodcaller("step", "gaussian_blur", height, width, down, across)
    return derive(
        (original, (image, kernel_size, sigma), {}),
        "blur",
        change,
        is_interleaved=looks_last(image),
        inexact="torchvision's Gaussian blur",
    )


records(_V1_TENSOR, "gaussian_blur")(_blur)
records(f"{_V2}._misc", "gaussian_blur_image")(_blur)


@records("torch.overrides", "_get_overloaded_args")
def _overloaded(original: Function, relevant_args: Any, get_type_fn: Any = None) -> list[Any]:
    """It takes one argument of each type, and to it a stand-in's type is that of a real tensor."""
    arguments = sorted(relevant_args, key=lambda each: not isinstance(each, RecordedTensor))
    return original(arguments, get_type_fn)


@records("torch.utils.data._utils.collate", "collate_tensor_fn")
def _collate_tensors(_: Function, batch: Any, *, collate_fn_map: Any = None) -> torch.Tensor:
    """In a worker it would allocate shared memory for the result."""
    if not any(map(is_waiting, batch)):
        raise Unknown
    return torch.stack(batch)
