"""Checks of arguments that many of rocAL's functions share."""

import enum
import sys
import warnings
from collections.abc import Collection
from typing import Any, TypeVar

from torch_rocal.transforms._arguments import floats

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


def member(value: object, name: str, kind: type[Member], allowed: Collection[Member] | None = None) -> Member:
    choices = list(kind if allowed is None else allowed)
    if not isinstance(value, kind) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def means_gpu(device: object) -> bool:
    if (kind := str(device).partition(":")[0]) != "cpu" and kind not in _GPU_NAMES:
        raise ValueError(f'device must be "cpu", "gpu" or "cuda", not {device!r}')
    return kind != "cpu"


def some_floats(value: Any, name: str) -> tuple[float, ...]:
    """None and an empty list give none."""
    return () if value is None or (isinstance(value, list | tuple) and not value) else floats(value, name)
