"""Views of a recorded tensor, and its channels in another order."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from torch_rocal._record.functions.deriving import derive, handles, named
from torch_rocal._record.recorder import Unknown
from torch_rocal._record.tape import map_arguments, shown
from torch_rocal._record.tensors import (
    Function,
    RecordedTensor,
    is_waiting,
    window,
)
from torch_rocal._record.views import (
    CHANNELS,
    View,
    interleaves,
    sliced,
)


def view(function: Function, tensor: RecordedTensor, *arguments: Any, **options: Any) -> Any:
    """Torch works it out, on a tensor that has no memory."""
    if not is_waiting(tensor):
        raise Unknown
    if function is Tensor.__getitem__ and (part := sliced(tensor._view, arguments[0])) is not None:
        return RecordedTensor._of(tensor._memory, part, tensor._dtype)
    map_arguments(_refuse_tensors, (arguments, options))
    memory = torch.empty(math.prod(tensor._memory.value.view.shape), dtype=tensor._dtype, device="meta")
    given = shown(memory, tensor._view)

    def wrap(result: Tensor) -> RecordedTensor:
        if result is given:
            return tensor
        if result.dtype != memory.dtype or not shares_memory(result, memory):
            raise Unknown
        own = View(tuple(result.shape), result.stride(), int(result.storage_offset()))
        return RecordedTensor._of(tensor._memory, own, tensor._dtype)

    return map_arguments(wrap, function(given, *arguments, **options))


def shares_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage()


def _refuse_tensors(argument: object) -> None:
    if isinstance(argument, Tensor):
        raise Unknown


handles(*named("__getitem__ select narrow permute transpose swapaxes movedim moveaxis squeeze unsqueeze"))(view)
handles(*named("view reshape flatten unflatten as_strided expand unbind split chunk detach"))(view)


@handles(Tensor.requires_grad_)
def _requires_grad(_: Function, tensor: RecordedTensor, requires_grad: bool = True) -> RecordedTensor:
    if requires_grad or not is_waiting(tensor):
        raise Unknown
    return tensor


@handles(Tensor.__getitem__)
def _permute_channels(function: Function, tensor: RecordedTensor, index: Any) -> RecordedTensor:
    parts = list(index) if isinstance(index, tuple) else [index]
    [place] = [place for place, part in enumerate(parts) if not isinstance(part, slice) or part != slice(None)]
    order = parts[place] if isinstance(parts[place], list) else parts[place].tolist()
    is_channels = place == tensor.ndim - 3 if order == [0] else window(tensor).roles[place] == CHANNELS
    is_order = sorted(order) == list(range(tensor.shape[place])) and all(type(each) is int for each in order)
    if not (is_channels and is_order) or len(parts) > tensor.ndim:
        raise Unknown
    change = operator.methodcaller("step", "permute", *(order * 3)[:3])
    return derive((function, (tensor, index), {}), "permute", change, is_interleaved=interleaves(window(tensor).roles))
