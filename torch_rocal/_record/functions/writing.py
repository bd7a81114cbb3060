"""Assignments to a box, or to whole pictures."""

import operator
from typing import Any

import torch
from torch import Tensor

from torch_rocal._record.functions.deriving import Call, handles, write
from torch_rocal._record.functions.indexing import view
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown
from torch_rocal._record.tape import Value
from torch_rocal._record.tensors import (
    Function,
    RecordedTensor,
    frozen,
    is_waiting,
    pictures_in,
    window,
)
from torch_rocal._record.views import (
    ACROSS,
    CHANNELS,
    DOWN,
    NO_ROLE,
    PICTURES,
)


@handles(Tensor.__setitem__)
def _set(function: Function, tensor: RecordedTensor, index: Any, values: Any) -> None:
    part = view(Tensor.__getitem__, tensor, index)
    if not (is_waiting(values) and (values._memory, values._view) == (part._memory, part._view)):  # As after `+=`.
        (_place if is_waiting(values) else _fill)((function, (part, ..., values), {}))


@handles(Tensor.copy_, Tensor.fill_)
def _copy(function: Function, tensor: RecordedTensor, values: Any, non_blocking: bool = False) -> RecordedTensor:
    return (_place if is_waiting(values) else _fill)((function, (tensor, values), {}))


def _fill(call: Call) -> RecordedTensor:
    function, (tensor, *rest), _ = call
    (roles, numbers, box), given = window(tensor), rest[-1]
    if tensor._dtype == torch.int64 or (isinstance(given, Tensor) and (given.dim() > len(roles) or len(numbers) > 1)):
        raise Unknown
    is_patch = type(given) is Tensor and (given.shape, given.dtype) == (tensor.shape, torch.float32)
    if is_patch and roles == CHANNELS + DOWN + ACROSS and tensor._dtype == torch.float32:  # As random erasing has it.
        kept = frozen(call[1])
        change = operator.methodcaller("step", "patch", *box, data=kept[-1].numpy().reshape(-1))
        return write(call, "patch", change, is_partial=True, kept=kept)
    lengths = (1,) * len(roles) + tuple(getattr(given, "shape", ()))
    is_flat = all(length == 1 or role == CHANNELS for role, length in zip(roles[::-1], lengths[::-1], strict=False))
    shape = [length if role == CHANNELS or not is_flat else 1 for role, length in zip(roles, tensor.shape, strict=True)]
    function(values := torch.empty(shape, dtype=tensor._dtype, device="cpu"), *rest)
    order = sorted(range(len(roles)), key=lambda dim: (NO_ROLE + PICTURES + CHANNELS + DOWN + ACROSS).index(roles[dim]))
    data = values.permute(order).float().reshape(-1)
    if is_flat:
        return write(
            call, "erase", operator.methodcaller("step", "erase", *box, *(data.tolist() * 3)[:3]), is_partial=True
        )
    return write(call, "patch", operator.methodcaller("step", "patch", *box, data=data.numpy()), is_partial=True)


def _place(call: Call) -> RecordedTensor:
    """Copies pictures over others, or on to a part of blank ones."""
    function, arguments, _ = call
    tensor, given = arguments[0], arguments[-1]
    (roles, numbers, (top, left, *_)), old = window(tensor), tensor._memory.value
    if (window(given).roles, given.shape) != (roles, tensor.shape) or given._memory is tensor._memory:
        raise Unknown
    pictures, (_, height, width, _) = list(old.pictures), old.layout
    for number, picture in zip(numbers, pictures_in(given), strict=True):
        fill = pictures[number]
        if isinstance(fill, Picture) and picture[3:5] != (height, width):
            raise Unknown
        pictures[number] = picture.cast(old.dtype).crop((-top, -left, height, width), (fill,) * 3)
    tensor._memory.value = Value(
        function, frozen(arguments), {}, old.view, old.dtype, old.layout, pictures, writes=True
    )
    return tensor
