"""Arithmetic with a number, or with a value for each channel."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torch_rocal._batch import NATIVE_DTYPES
from torch_rocal._record.functions.deriving import derive, handles, named, write
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown
from torch_rocal._record.tensors import (
    Function,
    RecordedTensor,
    is_waiting,
    window,
)
from torch_rocal._record.views import (
    CHANNELS,
)


def by_channel(tensor: RecordedTensor, operand: Any) -> Sequence[float]:
    """Three values, of a number or of a tensor that varies with the channel alone."""
    if isinstance(operand, int | float):
        return (operand,) * 3
    if is_waiting(operand) or operand.dim() > tensor.ndim or (operand.dim() and operand.dtype != torch.float32):
        raise Unknown
    for role, length in zip(window(tensor).roles[::-1], operand.shape[::-1], strict=False):
        if length != 1 and (role, length) != (CHANNELS, 3):
            raise Unknown
    return (operand.reshape(-1).tolist() * 3)[:3]


def _arithmetic(name: str, function: Function, tensor: RecordedTensor, operand: Any) -> RecordedTensor:
    if not isinstance(tensor, RecordedTensor):
        if name not in ("add", "mul") or function.__name__.endswith("_"):
            raise Unknown
        tensor, operand = operand, tensor
    operand = operand.item() if isinstance(operand, np.floating) else operand
    values, dtype = by_channel(tensor, operand), tensor._dtype
    is_float = isinstance(operand, float) or getattr(operand, "dtype", None) == torch.float32
    if dtype == torch.uint8 and (is_float or (name == "div" and isinstance(operand, int))):
        dtype = torch.get_default_dtype()
    is_known = dtype == torch.float32 or (dtype.is_floating_point and name == "mul" and isinstance(operand, float))
    if not is_known or dtype not in NATIVE_DTYPES or dtype == torch.uint16 or (name == "div" and not all(values)):
        raise Unknown

    def change(picture: Picture) -> Picture:
        picture = picture.cast(dtype)
        if name in ("mul", "rsub"):
            picture = picture.step("scale", *(values if name == "mul" else (-1, -1, -1)))
        if name == "div":
            return picture.step("normalize", 0, 0, 0, *values)
        means = values if name == "sub" else [-value for value in values]
        return picture if name == "mul" else picture.step("normalize", *means, 1, 1, 1)

    is_in_place = function.__name__ in (f"{name}_", f"__i{name}__", "__itruediv__", "__idiv__")
    return (write if is_in_place else derive)((function, (tensor, operand), {}), name, change)


for _name, _functions in {
    "add": "add add_ __add__ __radd__ __iadd__",
    "sub": "sub sub_ __sub__ __isub__",
    "rsub": "__rsub__",
    "mul": "mul mul_ __mul__ __rmul__ __imul__",
    "div": "div div_ true_divide __truediv__ __itruediv__",
}.items():
    handles(*named(_functions))(functools.partial(_arithmetic, _name))
