"""Flips, padding and resizes."""

import functools
import operator
from typing import Any

import torch

from torch_rocal._record.functions.deriving import derive, handles, named
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown
from torch_rocal._record.tensors import (
    Function,
    RecordedTensor,
    window,
)
from torch_rocal._record.views import (
    ACROSS,
    CHANNELS,
    DOWN,
)

_PADDINGS = {"constant": "constant", "replicate": "edge", "reflect": "reflect"}


@handles(*named("flip"))
def _flip(function: Function, tensor: RecordedTensor, *arguments: Any, dims: Any = None) -> RecordedTensor:
    dims = dims or (arguments if isinstance(arguments[0], int) else arguments[0])
    roles = [window(tensor).roles[dim] for dim in dims]
    if sorted(roles) not in ([ACROSS], [DOWN], [ACROSS, DOWN]):
        raise Unknown

    def change(picture: Picture) -> Picture:
        return functools.reduce(lambda each, role: each.flip(horizontal=role == ACROSS), roles, picture)

    return derive((function, (tensor, list(dims)), {}), "flip", change)


def require_planes(tensor: RecordedTensor, *dimensions: int) -> None:
    """That it ends in (C, H, W), and has one of those counts of dimensions."""
    roles = window(tensor).roles
    if not roles.endswith(DOWN + ACROSS) or len(roles) not in dimensions or CHANNELS in roles[:-3]:
        raise Unknown


def looks_last(tensor: RecordedTensor) -> bool:
    """Whether torch takes it for channels-last, and so makes that of it."""
    shape, strides, _ = tensor._view
    return len(shape) == 4 and strides[1] < strides[3] < strides[2] <= strides[0] // shape[2]


@handles(torch.nn.functional.pad)
def _pad(function: Function, tensor: Any, pad: Any, mode: str = "constant", value: Any = None) -> RecordedTensor:
    require_planes(tensor, 2, 3, 4)
    (left, right, top, bottom, *others), fill = map(operator.index, pad), value or 0
    is_level = fill in range(256) or tensor._dtype == torch.float32 or not fill
    if (
        any(others)
        or not is_level
        or (mode != "constant" and (others or value))
        or len(pad) % 2
        or len(pad) > 2 * tensor.ndim
    ):
        raise Unknown
    change = operator.methodcaller("pad", (left, top, right, bottom), (fill,) * 3, _PADDINGS[mode])
    return derive((function, (tensor, pad, mode, value), {}), f"pad {mode}", change, is_interleaved=looks_last(tensor))


def filter_for(mode: str, antialias: bool) -> str:
    if mode not in ("nearest", "nearest-exact", "bilinear", "bicubic") or (antialias and mode.startswith("nearest")):
        raise Unknown
    return mode if antialias else f"plain {mode}"


@handles(torch.nn.functional.interpolate)
def _interpolate(function: Function, tensor: RecordedTensor, **options: Any) -> RecordedTensor:
    require_planes(tensor, 4)
    size, name = options["size"], filter_for(options["mode"], options["antialias"])
    height, width = (size, size) if isinstance(size, int) else map(operator.index, size)
    picks = "nearest" in name
    is_plain = options["scale_factor"] is None and not options["recompute_scale_factor"]
    if not is_plain or options["align_corners"] not in ((None,) if picks else (None, False)):
        raise Unknown
    if tensor._dtype not in (torch.uint8, torch.float32):
        raise Unknown
    change = operator.methodcaller("resize", height, width, name, "torch")
    inexact = None if picks else f"a {options['mode']} resize of a tensor"
    return derive(
        (function, (tensor,), options), f"resize {name}", change, is_interleaved=looks_last(tensor), inexact=inexact
    )
