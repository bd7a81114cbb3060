"""Records the way from `np.asarray(image)`, through transposing and scaling, to a tensor."""

import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils import _device

from torch_rocal._record.escapes import ENDS, Way, way_from
from torch_rocal._record.images import RecordedImage, core_of, on_export
from torch_rocal._record.libraries import as_tensor
from torch_rocal._record.pillow import hooks
from torch_rocal._record.recorder import Unknown, state
from torch_rocal._record.tensors import Function
from torch_rocal._record.views import ACROSS, CHANNELS, DOWN

Array = NDArray[Any]

_ROLES = {8: DOWN, 32: ACROSS, 3: CHANNELS}  # By their lengths in a ramp.
_FROM_NUMPY = torch.from_numpy


def _arithmetic(function: Function, *, is_reflected: bool = False) -> Any:
    def method(self: "RecordedArray", other: Any) -> Any:
        is_plain = isinstance(other, int | float | list | tuple | np.generic) or type(other) is np.ndarray
        if not (is_plain and set(np.shape(other)) <= {1, 3}):
            return function(other, self.real()) if is_reflected else function(self.real(), other)
        held = other if np.isscalar(other) else np.array(other)
        return self.then(lambda array: function(held, array) if is_reflected else function(array, held))

    return method


class RecordedArray:
    """Its steps change each level by itself, so NumPy makes their table from a ramp of all levels."""

    __array_ufunc__ = None  # So that an array on the left leaves its arithmetic to this.

    def __init__(self, image: Image.Image, way: Way, ramp: Array, make: Callable[[Any], Array]) -> None:
        """`make` takes the image, or the ramp."""
        self.image, self.way, self.ramp, self.make = image, way, ramp, make
        self.dtype, self.ndim = ramp.dtype, ramp.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        sides = {DOWN: self.image.height, ACROSS: self.image.width, CHANNELS: 3}
        return tuple(sides[_ROLES[length]] for length in self.ramp.shape)

    def real(self) -> Array:
        return self.make(self.image)

    def then(self, step: Callable[[Array], Array]) -> Any:
        try:
            with np.errstate(all="raise"):
                ramp = step(self.ramp.copy("K") if self.ramp.flags.writeable else self.ramp)
            if sorted(ramp.shape) == sorted(self.ramp.shape):
                return RecordedArray(self.image, self.way, ramp, lambda image: step(self.make(image)))
        except Exception:
            pass  # The real array tells what is wrong.
        return step(self.real())

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return self.then(operator.methodcaller("astype", *arguments, **options))

    def transpose(self, *arguments: Any) -> Any:
        return self.then(operator.methodcaller("transpose", *arguments))

    def copy(self, *arguments: Any, **options: Any) -> Any:
        return self.then(operator.methodcaller("copy", *arguments, **options))

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        return np.asarray(self.real(), dtype)

    def __array_function__(self, function: Function, _: object, arguments: Any, options: Any) -> Any:
        return self.then(lambda array: function(array, *arguments[1:], **options))

    __add__, __sub__, __mul__, __truediv__ = map(
        _arithmetic, (operator.add, operator.sub, operator.mul, operator.truediv)
    )
    __iadd__, __isub__, __imul__, __itruediv__ = map(
        _arithmetic, (operator.iadd, operator.isub, operator.imul, operator.itruediv)
    )
    __radd__, __rsub__, __rmul__, __rtruediv__ = (
        _arithmetic(function, is_reflected=True)
        for function in (operator.add, operator.sub, operator.mul, operator.truediv)
    )

    def tensor(self) -> torch.Tensor:
        ramp = self.ramp
        if ramp.dtype == np.float64 and self.way.ends_as_float:
            ramp = ramp.astype(np.float32)
        roles = "".join(_ROLES[length] for length in ramp.shape)
        in_memory = "".join(role for _, role in sorted(zip(ramp.strides, roles, strict=True), reverse=True))
        is_wide = ramp.dtype == np.int64 and 0 <= ramp.min() <= ramp.max() <= 255  # As masks are.
        ramp = ramp.astype(np.uint8) if is_wide else ramp
        if ramp.dtype not in (np.uint8, np.float32) or in_memory.strip(CHANNELS) != DOWN + ACROSS:
            raise Unknown
        order = [roles.index(role) for role in CHANNELS + DOWN + ACROSS if role in roles]
        table, dtype = ramp.transpose(order).reshape(-1, 256), ramp.dtype
        is_plain = dtype == np.uint8 and (table == np.arange(256)).all()

        def make(image: Image.Image) -> torch.Tensor:
            array = self.make(image).astype(dtype).transpose(order)
            return _FROM_NUMPY(array if array.ndim == 3 else array[None])

        planes: torch.Tensor = as_tensor(
            self.image,
            f"NumPy to {dtype}",
            lambda picture: picture if is_plain else picture.look_up(table),
            make,
            is_interleaved=in_memory.endswith(CHANNELS),
        )
        planes = planes.long() if is_wide else planes
        return (planes if len(order) == 3 else planes[0]).permute([order.index(dim) for dim in range(len(order))])


@functools.cache
def _ramp(mode: str) -> Array:
    levels = np.arange(256, dtype=np.uint8).reshape(8, 32)
    ramp = levels if mode in ("L", "P") else np.dstack([levels] * 3)
    ramp.flags.writeable = False  # As Pillow's arrays are not.
    return ramp


def _as_caller() -> Function:
    """It passes a wrapper's call on from where that came, so that a warning names that line and its filters apply."""
    caller = sys._getframe(1)
    caller = caller.f_back or caller
    return types.FunctionType(_passing_on(caller.f_code.co_filename, caller.f_lineno or 1), caller.f_globals)


@functools.lru_cache(maxsize=1024)
def _passing_on(file: str, line: int) -> types.CodeType:
    code = (lambda function, arguments, options: function(*arguments, **options)).__code__
    return code.replace(co_filename=file, co_firstlineno=line)


def _to_array(original: Function, /, *arguments: Any, **options: Any) -> Any:
    image = arguments[0] if arguments else None
    if isinstance(image, RecordedImage) and state.recorder is not None and (way := way_from(sys._getframe(1))):
        try:
            own = image._with(core_of(image))  # The image itself may yet be drawn on.
        except Unknown:
            return original(*arguments, **options)
        start = RecordedArray(own, way, _ramp(own.mode), np.asarray)
        return start.then(lambda array: original(array, *arguments[1:], **options))
    return _as_caller()(original, arguments, options)


def _contiguous(original: Function, /, *arguments: Any, **options: Any) -> Any:
    if arguments and isinstance(arguments[0], RecordedArray):
        return arguments[0].then(lambda array: original(array, *arguments[1:], **options))
    return _as_caller()(original, arguments, options)


def _to_tensor(original: Function, /, *arguments: Any, **options: Any) -> torch.Tensor:
    if not (arguments and isinstance(array := arguments[0], RecordedArray)):
        return _as_caller()(original, arguments, options)
    is_usual = original is _FROM_NUMPY or not torch._C._len_torch_function_stack()  # A mode may choose the device.
    if is_usual and (not options or (original is not _FROM_NUMPY and options.keys() == {"dtype"})):
        with contextlib.suppress(Exception):
            return array.tensor().to(options.get("dtype"))
    return original(array.real(), **options)


def _watch(caller: Any) -> None:
    """These functions are written in C, and only their names can be taken over. So that waits for a dataset that
    gains by it, and is not done under Numba, which knows them by their identity."""
    if "numba" not in sys.modules and way_from(caller):
        _device._device_constructors()  # It keeps the functions that it finds first.
        for module, name, replacement in (
            (np, "array", _to_array),
            (np, "asarray", _to_array),
            (np, "ascontiguousarray", _contiguous),
            *((torch, name, _to_tensor) for name in ENDS),
        ):
            hooks.rebind(module, name, replacement)


on_export(_watch)
