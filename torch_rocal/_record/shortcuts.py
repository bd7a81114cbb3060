"""Does what torchvision's usual transforms do, in a fraction of their time, most of which goes into tiny tensors.

Each shortcut is first tried against the installed transform, whose results and draws it must give exactly.
"""

import functools
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.modules import module as modules

from torch_rocal._record import draws
from torch_rocal._record.checks import SHORTCUT, judge, verdicts
from torch_rocal._record.images import RecordedImage
from torch_rocal._record.libraries import normalized_tensor
from torch_rocal._record.pillow import hooks
from torch_rocal._record.recorder import recording, state
from torch_rocal._record.tensors import Function

_TRANSFORMS, _FUNCTIONAL = "torchvision.transforms.transforms", "torchvision.transforms.functional"
_NUMBERS = (float, int)
_TRIALS = 4  # Of each example on each image.
_TO_TENSOR = ((_TRANSFORMS, "ToTensor.__call__"), ("timm.data.transforms", "MaybeToTensor.__call__"))
_NORMALIZING = [(_TRANSFORMS, "Normalize.forward"), (_FUNCTIONAL, "to_tensor"), (_FUNCTIONAL, "normalize")]
_ADJUSTMENTS = ("adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue")

# Takes the module of transforms and an image. Gives the arguments of some calls.
Examples = Callable[[Any, Image.Image], Iterable[tuple[Any, ...]]]


def _shortens(name: str, examples: Examples) -> Callable[[Function], Function]:
    """The decorated function takes the module of transforms, and that function's arguments. Before it has drawn, it
    may return `NotImplemented`."""
    kind = f"{SHORTCUT}{name}"

    def add(shortcut: Function) -> Function:
        @hooks.on(_TRANSFORMS, name)
        def call(original: Function, /, *arguments: Any, **options: Any) -> Any:
            if state.recorder is not None and not options and len(arguments) == count and draws.are_plain():
                library = sys.modules[_TRANSFORMS]
                if kind not in verdicts:
                    judge(kind, _agree(original, functools.partial(shortcut, library), examples))
                if verdicts[kind] and (result := shortcut(library, *arguments)) is not NotImplemented:
                    return result
            return original(*arguments, **options)

        count = shortcut.__code__.co_argcount - 1
        return shortcut

    return add


def _agree(original: Function, shortcut: Function, examples: Examples) -> bool:
    def results(function: Function) -> list[Any]:
        made = [function(*arguments) for arguments in calls * _TRIALS]
        return [repr(each) if isinstance(each, tuple) else each for each in made]

    levels = np.arange(24 * 24 * 3).astype(np.uint8) * np.uint8(37)
    try:
        with recording(None):
            images = [Image.fromarray(levels.reshape(height, -1, 3)) for height in (4, 24, 144)]
            calls = [arguments for image in images for arguments in examples(sys.modules[_TRANSFORMS], image)]
            return draws.draw_alike(lambda: results(original), lambda: results(shortcut))
    except Exception:
        return False


@_shortens("RandomResizedCrop.get_params", lambda _, image: [(image, (0.08, 1), (3 / 4, 4 / 3))])
def _crop_box(library: Any, img: Any, scale: Any, ratio: Any) -> Any:
    if not isinstance(img, Image.Image) or type(ratio) not in (tuple, list):
        return NotImplemented
    (width, height), logarithms = img.size, draws.logarithms(*ratio)
    for _ in range(10):
        area = height * width * draws.uniform(scale[0], scale[1])
        aspect = draws.log_uniform(logarithms[0], logarithms[1])
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            return draws.below(height - down + 1), draws.below(width - across + 1), down, across
    across, down = width, height
    if width / height < min(ratio):
        down = round(width / min(ratio))
    elif width / height > max(ratio):
        across = round(height * max(ratio))
    return (height - down) // 2, (width - across) // 2, down, across


@_shortens("RandomHorizontalFlip.forward", lambda library, image: [(library.RandomHorizontalFlip(0.4), image)])
def _flip(library: Any, self: Any, img: Any) -> Any:
    if type(self.p) not in _NUMBERS:
        return NotImplemented
    return library.F.hflip(img) if draws.excess_over(self.p) < 0 else img


@_shortens("RandomGrayscale.forward", lambda library, image: [(library.RandomGrayscale(0.4), image)])
def _gray(library: Any, self: Any, img: Any) -> Any:
    if type(self.p) not in _NUMBERS or not isinstance(img, Image.Image):
        return NotImplemented
    if draws.excess_over(self.p) < 0:
        return library.F.rgb_to_grayscale(img, num_output_channels=len(img.getbands()))
    return img


@_shortens("ColorJitter.get_params", lambda *_: [((0.5, 1.5), None, (0.2, 1), (-0.1, 0.1))])
def _factors(_: Any, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> Any:
    order, ranges = torch.randperm(4), (brightness, contrast, saturation, hue)
    return order, *[None if each is None else draws.uniform(each[0], each[1]) for each in ranges]


@_shortens("ColorJitter.forward", lambda library, image: [(library.ColorJitter(0.4, 0.3, 0.2, 0.1), image)])
def _jitter(library: Any, self: Any, img: Any) -> Any:
    if self.get_params is not library.ColorJitter.get_params:
        return NotImplemented
    order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
    for number in order.tolist() if isinstance(order, torch.Tensor) else order:
        if factors[number] is not None:
            img = getattr(library.F, _ADJUSTMENTS[number])(img, factors[number])
    return img


def _steps(library: Any) -> list[Any]:
    return [library.CenterCrop(3), library.RandomVerticalFlip(), Image.Image.tobytes]


@_shortens("RandomApply.forward", lambda library, image: [(library.RandomApply(_steps(library), 0.6), image)])
def _apply(library: Any, self: Any, img: Any) -> Any:
    if type(self.p) not in _NUMBERS or type(self.transforms) is not list:
        return NotImplemented
    return img if draws.excess_over(self.p) > 0 else _compose(library, self, img)


@_shortens("Compose.__call__", lambda library, image: [(library.Compose(_steps(library)), image)])
def _compose(library: Any, self: Any, img: Any) -> Any:
    if type(steps := self.transforms) is not list:
        return NotImplemented
    is_done = False
    for number, step in enumerate(steps, 1):
        if is_done:
            is_done = False
        elif _is_bare(step):
            img = step.forward(img)
        elif number < len(steps) and (tensor := _normalized(library, step, steps[number], img)) is not None:
            img, is_done = tensor, True
        else:
            img = step(img)
    return img


def _is_bare(step: Any) -> bool:
    """Whether it is one of torchvision's modules, and calling it only calls its `forward`."""
    if type(step).__module__ != _TRANSFORMS or type(step).__call__ is not torch.nn.Module._wrapped_call_impl:
        return False
    has_hooks = step._forward_hooks or step._forward_pre_hooks or step._backward_hooks or step._backward_pre_hooks
    return not (has_hooks or step._compiled_call_impl or modules._has_any_global_hook())


def _normalized(library: Any, first: Any, second: Any, image: Any) -> torch.Tensor | None:
    """If the steps are `ToTensor` and `Normalize`, which need no tensor between them."""
    if type(second) is not library.Normalize or not isinstance(image, RecordedImage) or "forward" in vars(second):
        return None
    functions = type(first).__call__, type(second).forward, library.F.to_tensor, library.F.normalize
    try:
        if not (_is_bare(second) and _are_the_librarys(*functions)):
            return None
        return normalized_tensor(image, second.mean, second.std, lambda plain: second(first(plain)))
    except Exception:
        return None


@functools.lru_cache(maxsize=16)
def _are_the_librarys(*functions: Any) -> bool:
    """A program may have put its own in their places."""
    first, *others = [(getattr(each, "__globals__", {}).get("__name__"), each.__qualname__) for each in functions]
    return first in _TO_TENSOR and others == _NORMALIZING
