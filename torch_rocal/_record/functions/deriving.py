"""Makes the value that a call gives or leaves, and tries its kind against torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_rocal._record.checks import check, verdicts
from torch_rocal._record.cores import Change
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown, state
from torch_rocal._record.tape import Value, evaluate, shown
from torch_rocal._record.tensors import (
    HANDLERS,
    Function,
    RecordedTensor,
    frozen,
    pictures_in,
    tensor_of,
    window,
)
from torch_rocal._record.views import (
    Layout,
    planes_in,
    view_of,
)

Call = tuple[Function, tuple[Any, ...], dict[str, Any]]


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
    if torch.is_autocast_enabled("cpu"):  # Then the call may work in another type.
        raise Unknown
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
        return change(start.cast(before.dtype)), expected

    if not verdicts.get(kind):  # A trial on a whole batch would decode all of it.
        check(kind, trial if len(before.pictures) == 1 else None, is_exact=inexact is None)
    if inexact is not None and state.recorder is not None:
        state.recorder.report.inexact.add(inexact)


def _only_picture(value: Value) -> Tensor:
    layout = value.layout
    assert layout is not None
    return shown(evaluate(value), planes_in(layout[:3], layout.is_interleaved)[1])
