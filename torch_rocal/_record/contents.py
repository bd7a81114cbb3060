"""Finds the tensors and images in a batch of any shape, and exchanges them."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from types import MemberDescriptorType
from typing import Any

import torch
from PIL import Image

Exchange = Callable[[Any], Any]

SCALARS = frozenset((int, float, str, bytes, bool, type(None)))
_CONTAINERS = (list, tuple, collections.deque, Mapping)


def has_only_scalars(items: list[Any] | tuple[Any, ...]) -> bool:
    """As a list of tokens has. Going through that in Python would take longer than collating it."""
    return SCALARS.issuperset(map(type, items))


def map_contents(exchange: Exchange, batch: Any, in_others: Exchange | None = None) -> Any:
    """Goes through all that a loader moves to its device. What holds nothing that has changed stays the very object.

    `in_others` is for the attributes of any other object.
    """
    return _map(exchange, batch, in_others, set())


def _map(exchange: Exchange, value: Any, in_others: Exchange | None, above: set[int]) -> Any:
    if type(value) in SCALARS or (type(value) in (list, tuple) and has_only_scalars(value)):
        return value
    if isinstance(value, torch.Tensor | Image.Image | type | torch.nn.Module):
        return exchange(value)
    if id(value) in above:
        return value
    if (exchanged := exchange(value)) is not value:
        return exchanged
    is_container = isinstance(value, _CONTAINERS)
    if not (is_container or dataclasses.is_dataclass(value) or callable(getattr(type(value), "to", None))):
        if in_others is None or callable(value):
            return value
        exchange, in_others = in_others, None

    def changes(pairs: Any) -> dict[Any, Any]:
        return {key: new for key, old in pairs if (new := _map(exchange, old, in_others, above)) is not old}

    above.add(id(value))
    items = changes(value.items() if isinstance(value, Mapping) else enumerate(value)) if is_container else {}
    # Any other mapping has its items among its attributes.
    has_own = type(value) not in _CONTAINERS and (isinstance(value, dict) or not isinstance(value, Mapping))
    attributes = changes(_attributes(value).items()) if has_own and type(value) is not dict else {}
    above.remove(id(value))
    if not (items or attributes):
        return value
    twin = with_items(value, items) if items else copy.copy(value)
    for name, attribute in attributes.items():
        object.__setattr__(twin, name, attribute)
    return twin


def _attributes(value: Any) -> dict[str, Any]:
    """It goes around `__getattr__`, which in a mapping may raise any error."""
    kinds = [vars(kind) for kind in type(value).__mro__ if "__slots__" in vars(kind)]
    slots = [name for own in kinds for name, each in own.items() if isinstance(each, MemberDescriptorType)]
    found = dict(vars(value)) if type(value).__dictoffset__ else {}
    for name in slots:
        with contextlib.suppress(AttributeError):
            found[name] = object.__getattribute__(value, name)
    return {name: each for name, each in found.items() if isinstance(name, str)}


def with_items(container: Any, changed: dict[Any, Any]) -> Any:
    """A copy with other items at those keys or places. A subclass's constructor may take anything, so it is avoided."""
    kind = type(container)
    if isinstance(container, tuple):
        items = [changed.get(place, item) for place, item in enumerate(container)]
        try:
            twin = tuple.__new__(kind, items)
        except TypeError:  # Its class is written in C.
            return kind(items)
        if kind.__dictoffset__:
            vars(twin).update(vars(container))
        return twin
    if isinstance(container, Mapping) and not isinstance(container, MutableMapping):
        try:
            return kind({**container, **changed}) if changed else container
        except TypeError:  # As `default_collate` has it.
            return {**container, **changed}
    try:
        copied = copy.copy(container)
    except KeyError:  # From its `__getattr__`, which is asked for `__setstate__`.
        copied = kind(container)
    for key, item in changed.items():
        copied[key] = item
    return copied
