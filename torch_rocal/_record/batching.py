"""Records what collating does: stacking, filling a blank batch, and arithmetic between whole tensors."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torch_rocal._batch import NATIVE_DTYPES
from torch_rocal._record.functions.copying import target_of
from torch_rocal._record.functions.deriving import handles, named
from torch_rocal._record.functions.indexing import shares_memory, view
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown, state
from torch_rocal._record.tape import Read, Value, map_arguments, reads_in
from torch_rocal._record.tensors import Function, RecordedTensor, frozen, is_waiting, pictures_in, tensor_of, window
from torch_rocal._record.views import NO_ROLE, PICTURES, Layout, View, contiguous, interleaves, view_of

_BLANKS: dict[Function, int] = {
    torch.zeros: 0,
    torch.empty: 0,
    torch.ones: 1,
    Tensor.new: 0,
    Tensor.new_zeros: 0,
    Tensor.new_empty: 0,
    Tensor.new_ones: 1,
}


@handles(torch.stack, torch.cat, torch.concat)
def _join(function: Function, tensors: Sequence[Any], dim: int = 0, *, out: None = None) -> RecordedTensor:
    first, stacks = tensors[0], function is torch.stack
    shape, roles = first._view.shape, window(first).roles
    if dim != 0 or out is not None or not (stacks or roles[0] in (PICTURES, NO_ROLE)):
        raise Unknown
    pictures, reads, skipped = [], [], 0 if stacks else 1
    alike = shape[skipped:], roles[skipped:], first._dtype
    model = first._memory.value
    is_whole = window(first)[1:] == ((0,), (0, 0, *model.layout[1:3]))
    for tensor in tensors:
        if not is_waiting(tensor):
            raise Unknown
        value = tensor._memory.value
        is_alike = tensor._view is first._view and value.layout is model.layout and value.dtype is model.dtype
        if is_whole and is_alike and type(value.pictures[0]) is Picture:
            pictures.append(value.pictures[0])
        elif (tensor._view.shape[skipped:], window(tensor).roles[skipped:], tensor._dtype) == alike:
            pictures += pictures_in(tensor)
        else:
            raise Unknown
        reads.append(Read(value, tensor._view))
    count = len(tensors) if stacks else sum(tensor._view.shape[0] for tensor in tensors)
    roles = (PICTURES if count > 1 else NO_ROLE) + roles[skipped:]
    layout = Layout(*pictures[0][2:5], interleaves(roles))
    whole = view_of((count, *shape[skipped:]), roles, layout)
    return tensor_of(Value(function, (reads,), {}, whole, first._dtype, layout, pictures))


@handles(torch.stack)
def _stack_any(function: Function, tensors: Sequence[Any], dim: int = 0, *, out: None = None) -> RecordedTensor:
    """Some samples of a batch may have needed their pixels, or be no JPEGs."""
    if out is not None or len({(tensor.shape, tensor.dtype) for tensor in tensors}) != 1:
        raise Unknown
    places = [place for place, tensor in enumerate(tensors) if is_waiting(tensor)]
    others = [place for place, tensor in enumerate(tensors) if not is_waiting(tensor)]
    shape, dtype = tensors[places[0]].shape, tensors[0].dtype
    if not 0 <= dim <= (0 if others else len(shape)):
        raise Unknown
    whole = contiguous((*shape[:dim], len(tensors), *shape[dim:]))
    if not others:
        return tensor_of(Value(function, (frozen(list(tensors)), dim), {}, whole, dtype))
    parts = [torch.stack([tensors[place] for place in own]) for own in (places, others)]
    order = torch.tensor(places + others, device="cpu").argsort()
    return tensor_of(Value(_merge, frozen((parts, order)), {}, whole, dtype))


def by_codec(value: Value) -> Value | None:
    """None if one codec's job can make it. Where it takes several, their results are merged."""
    if value.layout is None or not all(isinstance(each, Picture) for each in value.pictures):
        return value
    places: dict[object, list[int]] = {}
    for place, picture in enumerate(value.pictures):
        places.setdefault(picture.origin.kind, []).append(place)  # type: ignore[union-attr]
    if len(places) == 1:
        return None
    parts, area = [], value.layout.area
    for own in places.values():
        rows, pictures = contiguous((len(own), area)), [value.pictures[place] for place in own]
        parts.append(Read(Value(_merge, (), {}, rows, value.dtype, value.layout, pictures), rows))
    order = torch.tensor([place for own in places.values() for place in own], device="cpu").argsort()
    return Value(_merge, (parts, order), {}, contiguous((len(order), area)), value.dtype)


def _merge(parts: list[Tensor], order: Tensor) -> Tensor:
    return torch.cat(parts).index_select(0, order)


@handles(*(function for function in _BLANKS if function.__name__.startswith("new")), Tensor.new_full)
def _blank(function: Function, *arguments: Any, dtype: Any = None, device: Any = None) -> RecordedTensor:
    """A batch of pictures that each have one value so far."""
    like = arguments[0] if function.__name__.startswith("new") else None
    if like is not None:
        dtype, device, arguments = dtype or arguments[0].dtype, device or arguments[0].device, arguments[1:]
    if function is Tensor.new and len(arguments) == 1 and not isinstance(arguments[0], torch.Size):
        raise Unknown  # Those are values.
    if function in _BLANKS:
        arguments = (arguments[0] if len(arguments) == 1 else arguments), _BLANKS[function]
    elif dtype is None and not isinstance(arguments[1], float):
        raise Unknown
    shape, dtype = tuple(map(operator.index, arguments[0])), dtype or torch.get_default_dtype()
    # Masks may have no dimension for their channel, and be of int64.
    planes = (shape[0], 1, *shape[1:]) if like is not None and (like.ndim, len(shape)) == (2, 3) else shape
    is_known = (dtype in NATIVE_DTYPES and dtype != torch.uint16) or (like is not None and dtype == torch.int64)
    is_batch = len(planes) > 3 and planes[-3] in (1, 3) and min(planes) > 0 and is_known
    if not (_is_collating() and is_batch and torch.device(device or torch.get_default_device()).type == "cpu"):
        raise Unknown
    fill, options = torch.full((), arguments[1], dtype=dtype, device="cpu").item(), {"dtype": dtype, "device": "cpu"}
    pictures, layout = [fill] * math.prod(planes[:-3]), Layout(planes[-3], planes[-2], planes[-1], False)
    return tensor_of(
        Value(torch.full, (shape, fill), options, contiguous(shape), dtype, layout, pictures, has_pixels=False)
    )


@handles(Tensor.fill_, Tensor.zero_)
def _fill_blank(_: Function, tensor: RecordedTensor, value: float = 0) -> RecordedTensor:
    old = tensor._memory.value
    if old.has_pixels or old.writes or tensor._view != old.view:
        raise Unknown
    tensor._memory.value = _blank(torch.full, tensor.shape, value, dtype=tensor.dtype, device="cpu")._memory.value
    return tensor


class BlankBatches(TorchFunctionMode):
    """A real tensor could not wait for what is copied into it, so new ones that look like a batch are recorded too."""

    def __torch_function__(self, function: Function, _: Any, arguments: Any = (), options: Any = None) -> Any:
        if function in (torch.zeros, torch.empty, torch.ones, torch.full):
            try:
                return _blank(function, *arguments, **options or {})
            except Exception:
                pass
        return function(*arguments, **options or {})


def _is_collating() -> bool:
    return state.recorder is not None and state.recorder.is_collating


# What follows is left to torch on the device. None of it fails for some values and not for others.

_WRITERS = named("add_ sub_ mul_ div_ lerp_ clamp_ round_ copy_ fill_ zero_ __iadd__ __isub__ __imul__ __itruediv__")


@handles(*named("add sub mul div neg lerp clamp round roll flip clone contiguous cat stack reshape"), *_WRITERS)
@handles(*named("__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ __neg__"), torch.nn.functional.pad)
def _on_the_device(function: Function, *arguments: Any, **options: Any) -> Any:
    if not _is_collating():
        raise Unknown
    if (out := options.pop("out", None)) is not None:
        result = _on_the_device(function, *arguments, **options)
        if (result.shape, result.dtype) != (out.shape, out.dtype):
            raise Unknown
        return _on_the_device(Tensor.copy_, out, result)
    writes = function in _WRITERS or function is Tensor.__setitem__
    given, named_ones = frozen(arguments), frozen(options)
    has_pixels = any(read.value.has_pixels for read in reads_in((given, named_ones)))
    if not (is_waiting(arguments[0]) if writes else has_pixels):
        raise Unknown
    # It checks the call too, and says what becomes of shapes and types.
    empty, empty_options = map_arguments(_without_memory, (given, named_ones))
    result = function(*empty, **empty_options)
    if writes:
        old = arguments[0]._memory.value
        value = Value(function, given, named_ones, old.view, old.dtype, writes=True, has_pixels=has_pixels)
        arguments[0]._memory.value = value
        return arguments[0]
    is_new = not any(shares_memory(result, each) for each in empty if isinstance(each, Tensor))
    if not is_new or not result.numel():
        raise Unknown
    return tensor_of(Value(function, given, named_ones, View(tuple(result.shape), result.stride()), result.dtype))


def _without_memory(argument: Any) -> Any:
    if isinstance(argument, Read):
        return torch.empty_strided(
            argument.view.shape, argument.view.strides, dtype=argument.value.dtype, device="meta"
        )
    return argument.to("meta") if isinstance(argument, Tensor) and argument.dim() else argument


@handles(Tensor.to, Tensor.type, Tensor.byte, Tensor.half, Tensor.bfloat16, Tensor.float, Tensor.long)
def _cast(function: Function, tensor: RecordedTensor, *arguments: Any, **options: Any) -> Any:
    dtype, memory_format = target_of(function, tensor, arguments, options)
    return _on_the_device(Tensor.to, tensor, dtype, memory_format=memory_format or torch.preserve_format)


@handles(Tensor.__setitem__)
def _set(function: Function, tensor: RecordedTensor, index: Any, values: Any) -> None:
    _on_the_device(function, view(Tensor.__getitem__, tensor, index), ..., values)


@handles(Tensor.__getitem__)
def _select(_: Function, tensor: RecordedTensor, index: Any) -> Any:
    """The samples that a list of numbers names, as in `images[torch.randperm(len(images))]`."""
    rows, *rest = index if isinstance(index, tuple) else (index,)
    rows = torch.as_tensor(rows, device="cpu")
    if rows.dtype != torch.int64 or rows.dim() != 1 or not 0 <= rows.min() <= rows.max() < len(tensor):
        raise Unknown
    if not all(isinstance(each, slice) or each is ... for each in rest):
        raise Unknown
    return _on_the_device(Tensor.__getitem__, view(Tensor.__getitem__, tensor, (slice(None), *rest)), rows)
