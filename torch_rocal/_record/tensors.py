"""Tensors that have no values until something asks for them."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torch_rocal._record.aliases import SHOWN_CLASS, Alias
from torch_rocal._record.keeping import lock
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown, state
from torch_rocal._record.tape import Read, Value, evaluate, map_arguments, shown
from torch_rocal._record.views import View, Window, window_of
from torch_rocal._targets.values import unwrap

Function = Callable[..., Any]

_CPU = torch.device("cpu")
_CONSTANTS = (int, float, bool, str, type(None))
# The ways to record each of torch's functions. One that raises leaves the call to the next, and at last to torch.
HANDLERS: dict[Function, list[Function]] = {}
# These need no values.
_FACTS = {
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "ndimension", "numel", "nelement", "stride", "__len__")),
    *(getattr(torch.Tensor, name) for name in ("is_contiguous", "is_floating_point", "is_complex", "element_size")),
    *(getattr(torch.Tensor, name).__get__ for name in ("layout", "requires_grad", "is_nested", "is_quantized")),
    *(getattr(torch.Tensor, name).__get__ for name in ("is_cpu", "is_cuda", "is_meta", "is_sparse", "grad_fn")),
    *(torch.is_floating_point, torch.numel),
}


class Memory:
    """What a tensor shares with its views."""

    __slots__ = ("real", "value")

    def __init__(self, value: Value | None, real: torch.Tensor | None = None) -> None:
        self.value: Any = value  # None once it is real.
        self.real: Any = real


class _TensorAlias(Alias, torch._C._TensorMeta):
    pass


class RecordedTensor(torch.Tensor, metaclass=_TensorAlias):
    """Once its memory is real, it passes all calls on to a plain tensor."""

    __slots__ = ("_dtype", "_memory", "_real", "_view")
    __class__ = SHOWN_CLASS
    _stands_for: Any = torch.Tensor
    _dtype: torch.dtype
    _memory: Memory
    _real: Any
    _view: View

    @classmethod
    def _of(cls, memory: Memory, view: View, dtype: torch.dtype) -> "RecordedTensor":
        tensor: Any = torch.Tensor._make_wrapper_subclass(cls, *view, dtype=dtype, device=_CPU)
        torch._C._set_throw_on_mutable_data_ptr(tensor)  # An extension that goes around torch would crash.
        tensor._memory, tensor._view, tensor._dtype, tensor._real = memory, view, dtype, None
        return tensor

    def __getattr__(self, name: str) -> Any:
        """A real tensor gets this class from `real.as_subclass(type(recorded))`."""
        if name not in RecordedTensor.__slots__:
            raise AttributeError(f"{self._stands_for.__name__!r} object has no attribute {name!r}")
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self._real = torch.Tensor.as_subclass(self, self._stands_for)
        self._memory, self._view, self._dtype = Memory(None, self._real), View((), ()), self._real.dtype
        return getattr(self, name)

    # These are asked often, and `__torch_function__` takes microseconds.

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return torch.Size(self._view.shape) if self._real is None else self._real.shape

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self._view.shape) if self._real is None else self._real.ndim

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self._dtype if self._real is None else self._real.dtype

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return _CPU if self._real is None else self._real.device

    def as_subclass(self, cls: Any) -> Any:
        cls = vars(cls).get("_stands_for", cls)
        if self._real is None and (kind := _kind_for(cls)) is not None:
            return kind._of(self._memory, self._view, self._dtype)
        return self._forced().as_subclass(cls)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._forced().__reduce_ex__(protocol)

    def __repr__(self, **options: Any) -> str:  # type: ignore[override]
        return self._forced().__repr__(**options)

    @classmethod
    def __torch_function__(cls, function: Function, _: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if function in _FACTS and arguments and arguments[0]._real is None:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        for handler in HANDLERS.get(function, ()) if state.recorder is not None else ():
            try:
                result = handler(function, *arguments, **options)
            except Exception:
                continue
            return (
                result if cls is RecordedTensor else _as_torchvision_would(cls._stands_for, function, arguments, result)
            )
        return _in_torch(function, arguments, options)

    @classmethod
    def __torch_dispatch__(cls, function: Function, _: Any, arguments: Any = (), options: Any = None) -> Any:  # type: ignore[override]
        for handler in HANDLERS.get(function, ()) if state.recorder is not None else ():
            with contextlib.suppress(Exception), torch._C._EnableTorchFunction():
                return handler(function, *arguments, **options or {})
        return _in_torch(function, arguments, options or {})

    def _forced(self) -> torch.Tensor:
        if self._real is None:
            with lock:
                memory = self._memory
                if memory.real is None:
                    with torch._C.DisableTorchFunction():
                        memory.real, memory.value = evaluate(memory.value), None
                if self._real is None:
                    real = shown(memory.real, self._view)
                    self._real = real if self._stands_for is torch.Tensor else real.as_subclass(self._stands_for)
        return self._real


def _in_torch(function: Function, arguments: Any, options: Any) -> Any:
    found: list[object] = []

    def real(argument: Any) -> Any:
        if not isinstance(argument, RecordedTensor):
            return argument
        found.append(argument)
        return argument._forced()

    arguments, options = map_arguments(real, (tuple(arguments), options))
    if found:
        return function(*arguments, **options)
    with torch._C.DisableTorchFunctionSubclass():  # They are in another container, which the dispatcher opens.
        return function(*arguments, **options)


def _kind_for(cls: type) -> type[RecordedTensor] | None:
    if cls is torch.Tensor:
        return RecordedTensor
    tv_tensors = sys.modules.get("torchvision.tv_tensors")
    return _recorded_kind(cls) if tv_tensors is not None and cls in (tv_tensors.Image, tv_tensors.Mask) else None


@functools.cache
def _recorded_kind(cls: type) -> Any:
    own = {"_stands_for": cls, "wrap": staticmethod(lambda tensor, like, **_: tensor.as_subclass(cls))}
    return _TensorAlias(f"RecordedTv{cls.__name__}", (RecordedTensor, cls), own)


def _as_torchvision_would(image: type, function: Function, arguments: Any, result: Any) -> Any:
    """What is made of a `tv_tensors.Image` or `Mask` is a plain tensor, but for a few functions or on request."""
    helpers = sys.modules["torchvision.tv_tensors._torch_function_helpers"]
    keeps = helpers._must_return_subclass() or (
        function in helpers._FORCE_TORCHFUNCTION_SUBCLASS and isinstance(arguments[0], image)
    )

    def convert(each: Any) -> Any:
        is_wrong = isinstance(each, RecordedTensor) and isinstance(each, image) != keeps
        return each.as_subclass(image if keeps else torch.Tensor) if is_wrong else each

    return map_arguments(convert, result)


def tensor_of(value: Value) -> RecordedTensor:
    return RecordedTensor._of(Memory(value), value.view, value.dtype)


def is_waiting(value: object) -> bool:
    """One that the dataset keeps and uses in batch after batch gets its values now."""
    if not isinstance(value, RecordedTensor) or (held := value._memory.value) is None:
        return False
    if held.pictures and type(first := held.pictures[0]) is Picture and first.origin.is_kept:
        value._forced()
        return False
    return True


def frozen(arguments: Any) -> Any:
    """A call's arguments as they are now, since the program may change them before the call is made."""
    return map_arguments(_frozen, arguments)


def _frozen(argument: Any) -> Any:
    if type(argument) in _CONSTANTS:
        return argument
    if isinstance(argument, RecordedTensor) and argument._memory.real is None:
        return Read(argument._memory.value, argument._view)
    if isinstance(argument, torch.Tensor):
        if argument.requires_grad or not argument.is_cpu or argument.layout != torch.strided:
            raise Unknown
        plain = argument._forced() if isinstance(argument, RecordedTensor) else argument
        return unwrap(plain).clone()
    return argument.copy() if isinstance(argument, np.ndarray) else argument


def window(tensor: Any) -> Window:
    if not is_waiting(tensor) or (layout := tensor._memory.value.layout) is None:
        raise Unknown
    return window_of(tensor._view, layout)


def pictures_in(tensor: Any) -> list[Picture]:
    """Raises for a blank one."""
    (_, numbers, box), pictures = window(tensor), tensor._memory.value.pictures
    return [pictures[number].crop(box) for number in numbers]
