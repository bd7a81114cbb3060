"""Records torch's functions as steps of the pictures that a tensor holds."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_rocal._batch import NATIVE_DTYPES
from torch_rocal._record.checks import check, verdicts
from torch_rocal._record.cores import Change
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown, state
from torch_rocal._record.tape import Value, evaluate, map_arguments, shown
from torch_rocal._record.tensors import (
    HANDLERS,
    Function,
    RecordedTensor,
    frozen,
    is_waiting,
    pictures_in,
    tensor_of,
    window,
)
from torch_rocal._record.views import (
    ACROSS,
    CHANNELS,
    DOWN,
    NO_ROLE,
    PICTURES,
    Layout,
    View,
    interleaves,
    planes_in,
    sliced,
    view_of,
)

Call = tuple[Function, tuple[Any, ...], dict[str, Any]]

_CASTS = {
    Tensor.byte: torch.uint8,
    Tensor.half: torch.float16,
    Tensor.bfloat16: torch.bfloat16,
    Tensor.float: torch.float32,
    Tensor.long: torch.int64,
}
_PADDINGS = {"constant": "constant", "replicate": "edge", "reflect": "reflect"}


def named(names: str) -> list[Function]:
    """Torch's functions and methods of those names."""
    found = [getattr(owner, name, None) for name in names.split() for owner in (torch, Tensor)]
    return [function for function in found if callable(function)]


def handles(*functions: Function) -> Callable[[Function], Function]:
    def add(handler: Function) -> Function:
        for function in functions:
            HANDLERS.setdefault(function, []).append(handler)
        return handler

    return add


def derive(
    call: Call, kind: str | None, change: Change, *, is_interleaved: bool | None = None, inexact: str | None = None
) -> RecordedTensor:
    """The result of a call that takes each picture of its first argument through `change`."""
    function, arguments, options = call
    tensor = arguments[0]
    pictures, source = [change(picture) for picture in pictures_in(tensor)], tensor._memory.value
    _, _, channels, height, width, dtype = pictures[0]
    layout = Layout(channels, height, width, source.layout.is_interleaved if is_interleaved is None else is_interleaved)
    view = view_of(tensor._view.shape, window(tensor).roles, layout)
    value = Value(function, frozen(arguments), options and frozen(options), view, dtype, layout, pictures)
    if kind is not None:
        _check(f"{kind} of {source.dtype}", source, lambda each: change(each.crop(window(tensor).box)), value, inexact)
    return tensor_of(value)


def write(call: Call, kind: str, change: Change, *, is_partial: bool = False, kept: Any = None) -> RecordedTensor:
    """Records a call that changes its first argument. Unless it `is_partial`, that must show whole pictures.

    `kept` are its arguments, if those are frozen already.
    """
    function, arguments, options = call
    tensor = arguments[0]
    (_, numbers, box), old = window(tensor), tensor._memory.value
    if not is_partial and box[2:] != old.layout[1:3]:
        raise Unknown
    pictures = list(old.pictures)
    for number in numbers:
        pictures[number] = change(pictures[number])
        if pictures[number].dtype != old.dtype:
            raise Unknown
    value = Value(
        function, kept or frozen(arguments), frozen(options), old.view, old.dtype, old.layout, pictures, writes=True
    )
    _check(f"{kind} of {old.dtype}", old, change, value, None)
    tensor._memory.value = value
    return tensor


def _check(kind: str, before: Value, change: Change, after: Value, inexact: str | None) -> None:
    def trial() -> tuple[Picture, Tensor]:
        pixels = _only_picture(before).permute(1, 2, 0)
        start = Picture.of((pixels.float() if pixels.is_floating_point() else pixels.byte()).numpy())
        expected = _only_picture(after)
        before.pictures[0].origin.pixels.clear()  # type: ignore[union-attr]
        return change(start.cast(before.dtype)), expected

    if not verdicts.get(kind):  # A trial on a whole batch would decode all of it.
        check(kind, trial if len(before.pictures) == 1 else None, is_exact=inexact is None)
    if inexact is not None and state.recorder is not None:
        state.recorder.report.inexact.add(inexact)


def _only_picture(value: Value) -> Tensor:
    layout = value.layout
    assert layout is not None
    return shown(evaluate(value), planes_in(layout[:3], layout.is_interleaved)[1])


def _unchanged(picture: Picture) -> Picture:
    return picture


# Views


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


# Copies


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


# Arithmetic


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
    if not is_known or dtype not in NATIVE_DTYPES or (name == "div" and not all(values)):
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


# Geometry


@handles(*named("flip"))
def _flip(function: Function, tensor: RecordedTensor, *arguments: Any, dims: Any = None) -> RecordedTensor:
    dims = dims or (arguments if isinstance(arguments[0], int) else arguments[0])
    roles = [window(tensor).roles[dim] for dim in dims]
    if sorted(roles) not in ([ACROSS], [DOWN], [ACROSS, DOWN]):
        raise Unknown

    def change(picture: Picture) -> Picture:
        return functools.reduce(lambda each, role: each.flip(horizontal=role == ACROSS), roles, picture)

    return derive((function, (tensor, list(dims)), {}), "flip", change)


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


# Writing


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
