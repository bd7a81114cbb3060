"""Copies and casts."""

import operator
from typing import Any

import torch
from torch import Tensor

from torch_rocal._record.functions.deriving import derive, handles, named
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown
from torch_rocal._record.tensors import (
    Function,
    RecordedTensor,
    is_waiting,
    window,
)
from torch_rocal._record.views import (
    interleaves,
)

_CASTS = {
    Tensor.byte: torch.uint8,
    Tensor.half: torch.float16,
    Tensor.bfloat16: torch.bfloat16,
    Tensor.float: torch.float32,
    Tensor.long: torch.int64,
}


def _unchanged(picture: Picture) -> Picture:
    return picture


def _interleaves(tensor: RecordedTensor, memory_format: torch.memory_format | None) -> bool | None:
    if memory_format in (None, torch.preserve_format):
        return None
    roles = window(tensor).roles
    if memory_format == torch.contiguous_format:
        return interleaves(roles)
    if memory_format != torch.channels_last or len(roles) != 4:
        raise Unknown
    return interleaves(roles[0] + roles[2:] + roles[1])


@handles(*named("clone"))
def _clone(function: Function, tensor: RecordedTensor, *, memory_format: Any = None) -> RecordedTensor:
    return derive((function, (tensor,), {}), None, _unchanged, is_interleaved=_interleaves(tensor, memory_format))


@handles(Tensor.contiguous)
def _contiguous(_: Function, tensor: RecordedTensor, memory_format: Any = torch.contiguous_format) -> RecordedTensor:
    if is_waiting(tensor) and tensor.is_contiguous(memory_format=memory_format):
        return tensor
    return _clone(Tensor.clone, tensor, memory_format=memory_format)


@handles(Tensor.to, Tensor.cpu, Tensor.type, *_CASTS)
def _to(function: Function, tensor: RecordedTensor, *arguments: Any, **options: Any) -> RecordedTensor:
    dtype, memory_format = target_of(function, tensor, arguments, options)
    if dtype == tensor._dtype and (memory_format is None or tensor.is_contiguous(memory_format=memory_format)):
        return tensor
    if dtype == tensor._dtype:  # Torch may copy it or not.
        raise Unknown
    cast, is_interleaved = operator.methodcaller("cast", dtype), _interleaves(tensor, memory_format)
    return derive((Tensor.to, (tensor, dtype), {}), f"cast to {dtype}", cast, is_interleaved=is_interleaved)


@handles(torch.ops.aten._to_copy.default)
def _to_copy(
    _: Function, tensor: RecordedTensor, dtype: torch.dtype, layout: Any = None, device: Any = "cpu"
) -> RecordedTensor:
    """`torch.as_tensor` casts with this, behind the back of `__torch_function__`."""
    if dtype == tensor._dtype or layout not in (None, torch.strided):
        raise Unknown
    return _to(Tensor.to, tensor, device, dtype)


def target_of(function: Function, tensor: RecordedTensor, arguments: Any, options: Any) -> tuple[torch.dtype, Any]:
    """The dtype and the memory format that a cast asks for. The tensor must stay on the CPU."""
    if not is_waiting(tensor):
        raise Unknown
    if function is not Tensor.to:
        if function is Tensor.type and arguments in ((torch.FloatTensor,), (torch.ByteTensor,)):
            arguments = (arguments[0].dtype,)
        arguments = (_CASTS.get(function, tensor._dtype), *arguments)[function is Tensor.type :]
        if not isinstance(arguments[0], torch.dtype):
            raise Unknown
    device, dtype, _, memory_format = torch._C._nn._parse_to(*arguments, **options)
    if device is not None and device.type != "cpu":
        raise Unknown
    return dtype or tensor._dtype, None if memory_format == torch.preserve_format else memory_format
