"""Checks of arguments that many of rocAL's functions share."""

import enum
import math
import numbers
import reprlib
import sys
import warnings
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from torch_rocal.transforms._arguments import floats, number

Member = TypeVar("Member", bound=enum.Enum)

_PACKAGE = __name__.rpartition(".")[0] + "."
_GPU_NAMES = ("gpu", "cuda", "mixed")


def warn(message: str) -> None:
    """At the script's own line, however deep the call."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def without_effect(reason: str, **arguments: tuple[Any, Any]) -> None:
    """Warns of those that were given. Each is a pair of its value and its default."""
    if given := [f"{name}={value!r}" for name, (value, default) in arguments.items() if value != default]:
        warn(f"{', '.join(given)} {'has' if len(given) == 1 else 'have'} no effect: {reason}")


def check_is_on(reason: str, **arguments: bool | None) -> None:
    """Warns of the switches that were turned off. None stands for one that was not given."""
    without_effect(reason, **{name: (value, None) for name, value in arguments.items() if not value})


def member(value: object, name: str, kind: type[Member], allowed: Collection[Member] | None = None) -> Member:
    choices = list(kind if allowed is None else allowed)
    if not isinstance(value, kind) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def means_gpu(device: object) -> bool:
    """A number is a GPU's."""
    if isinstance(device, numbers.Integral) and not isinstance(device, bool) and int(device) >= 0:
        return True
    if (kind := str(device).partition(":")[0]) != "cpu" and kind not in _GPU_NAMES:
        raise ValueError(f'device must be "cpu", "gpu", "cuda" or a GPU\'s number, not {device!r}')
    return kind != "cpu"


def gpu_number(device: object, usual: int) -> int:
    """That which `device` names, as 1 and "cuda:1" do."""
    return int(digits) if (digits := str(device).rpartition(":")[2]).isdecimal() else usual


def finite(given: Any, name: str, low: float = -math.inf, high: float = math.inf) -> NDArray[np.float64]:
    """The numbers of a list or an array of any shape, in order."""
    try:
        values = np.array(given, np.float64).reshape(-1)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be a list of finite numbers, not {reprlib.repr(given)}")
    for value in values[(values < low) | (values > high)][:1]:
        number(float(value), f"each of {name}", low, high)
    return values


def some_floats(value: Any, name: str) -> tuple[float, ...]:
    """None and an empty list give none."""
    return () if value is None or (isinstance(value, list | tuple) and not value) else floats(value, name)
