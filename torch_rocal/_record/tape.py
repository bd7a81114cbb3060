"""Calls of torch that wait to be made: on the host if pixels are needed early, or else on the device."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from torch_rocal._record.keeping import kept
from torch_rocal._record.pictures import Picture
from torch_rocal._record.views import Layout, View

_CPU = torch.device("cpu")


class Value:
    """What some memory holds at one time. It never changes: a call that writes to the memory gives a new one."""

    __slots__ = (
        "__weakref__",
        "arguments",
        "dtype",
        "function",
        "has_pixels",
        "layout",
        "options",
        "pictures",
        "view",
        "was_made",
        "writes",
    )

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        options: dict[str, Any],
        view: View,
        dtype: torch.dtype,
        layout: Layout | None = None,
        pictures: Sequence[Picture | float] = (),
        *,
        writes: bool = False,
        has_pixels: bool = True,
    ) -> None:
        """`view` shows all the memory, as `function` returns it. One that `writes` changes its first argument instead.

        With a `layout` the kernels can make it too. A number among its `pictures` stands for one of that value.
        """
        self.function, self.arguments, self.options, self.view, self.dtype = function, arguments, options, view, dtype
        self.layout, self.pictures, self.writes, self.has_pixels = layout, pictures, writes, has_pixels
        self.was_made = False  # On the host.


class Read(NamedTuple):
    """A tensor among a call's arguments. In a `Program` its value is a number."""

    value: Any
    view: View


def map_arguments(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)([map_arguments(function, item) for item in value])
    if type(value) is dict:
        return {key: map_arguments(function, item) for key, item in value.items()}
    return function(value)


def reads_in(arguments: Any) -> list[Read]:
    found: list[object] = []
    map_arguments(found.append, arguments)
    return [argument for argument in found if isinstance(argument, Read)]


def shown(memory: torch.Tensor, view: View) -> torch.Tensor:
    return memory.as_strided(view.shape, view.strides, memory.storage_offset() + view.offset)


class _Call(NamedTuple):
    result: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    view: View
    writes: bool


class Program:
    """The calls that make some values, of others that are given. It can be sent to another process."""

    def __init__(self, wanted: Sequence[Value], revise: Callable[[Value], Value | None] = lambda same: same) -> None:
        """`revise` gives another way to a value, or None if its pictures will be given."""
        numbers: dict[Value, int] = {}
        ways: dict[Value, Value | None] = {}
        self._given: dict[int, Value] = {}
        self.calls: list[_Call] = []
        waiting = list(wanted)
        while waiting:
            if (value := waiting[-1]) in numbers:
                waiting.pop()
                continue
            if (way := ways[value] if value in ways else ways.setdefault(value, revise(value))) is None:
                self._given[numbers.setdefault(value, len(numbers))] = value
            elif missing := [
                read.value for read in reads_in((way.arguments, way.options)) if read.value not in numbers
            ]:
                waiting += missing
            else:
                arguments, options = map_arguments(
                    lambda each: Read(numbers[each.value], each.view) if isinstance(each, Read) else each,
                    (way.arguments, way.options),
                )
                number = numbers.setdefault(value, len(numbers))
                self.calls.append(_Call(number, way.function, arguments, options, way.view, way.writes))
        self._wanted = [numbers[value] for value in wanted]

    def take_given(self) -> dict[int, Value]:
        """What `run` must be given, by its number. It does not keep them, since pictures cannot be sent."""
        given, self._given = self._given, {}
        return given

    def change_constants(self, change: Callable[[Any], Any]) -> None:
        self.calls = [call._replace(arguments=map_arguments(change, call.arguments)) for call in self.calls]

    def run(
        self, given: dict[int, torch.Tensor], device: torch.device, *, keeps_given: bool = False
    ) -> list[torch.Tensor]:
        """Gives the memory of each value that was wanted."""
        if not self.calls:
            return [given[number] for number in self._wanted]
        memories, reads = dict(given), [reads_in((call.arguments, call.options)) for call in self.calls]
        uses = collections.Counter([*self._wanted, *(read.value for own in reads for read in own)])
        uses.update(list(given) if keeps_given else [])

        def real(argument: Any) -> Any:
            if isinstance(argument, Read):
                return shown(memories[argument.value], argument.view)
            is_moved = isinstance(argument, torch.Tensor) and argument.dim() > 0
            return argument.to(device, non_blocking=True) if is_moved else argument

        for call, own in zip(self.calls, reads, strict=True):
            arguments, options = map_arguments(real, (call.arguments, call.options))
            if call.writes:
                memory = memories[own[0].value]
                memory = memory if uses[own[0].value] == 1 else memory.clone()
                call.function(shown(memory, own[0].view), *arguments[1:], **options)
            else:
                options |= {"device": device} if "device" in options else {}
                memory = _as_memory(call.function(*arguments, **options), call.view)
            memories[call.result] = memory
            for read in own:
                uses[read.value] -= 1
                if not uses[read.value]:
                    del memories[read.value]
        return [memories[number] for number in self._wanted]


def _as_memory(result: torch.Tensor, view: View) -> torch.Tensor:
    """It is flat, and has the tensor's values where `view` expects them."""
    sides = zip(view.shape, view.strides, result.stride(), strict=True)
    if result.storage_offset() or any(length > 1 and expected != actual for length, expected, actual in sides):
        result = result.new_empty_strided(view.shape, view.strides).copy_(result)
    return result.as_strided((math.prod(view.shape),), (1,))


def evaluate(value: Value) -> torch.Tensor:
    """Its memory, made on the host by the very calls that were recorded."""

    def unless_shared(each: Value) -> Value | None:
        is_shared, each.was_made = each.was_made and each is not value, True
        return None if is_shared else each

    program = Program([value], unless_shared)
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):  # As when the calls were recorded.
        given = {number: _shared(each) for number, each in program.take_given().items()}
        return program.run(given, _CPU, keeps_given=True)[0]


def _shared(value: Value) -> torch.Tensor:
    """The memory of one that is needed again, as a whole image is for each of its patches."""
    if (memory := kept.get(value)) is None:
        memory = Program([value]).run({}, _CPU)[0]
        kept.put(value, memory, memory.nbytes)
    return memory
