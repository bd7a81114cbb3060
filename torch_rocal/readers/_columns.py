"""The targets of several samples, as a batch has them.

An array has a row for each sample and becomes a tensor. A list has an item for each and stays a list. Tuples and dicts
hold further columns.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Columns = NDArray[Any] | list[Any] | tuple[Any, ...] | dict[str, Any]

NO_LABEL = -1  # Of any reader's sample that has none. A loss refuses it, where 0 would pass for a class.


def map_columns(function: Callable[..., Any], first: Columns, *others: Columns) -> Any:
    """`function` gets the same column of each."""
    for other in others:
        if type(other) is not type(first) or _shape(other) != _shape(first):
            raise ValueError("the parts of the dataset have targets of different kinds")
    if isinstance(first, dict):
        return {key: map_columns(function, *(each[key] for each in (first, *others))) for key in first}  # type: ignore[call-overload]
    if isinstance(first, tuple):
        return tuple(map_columns(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def _shape(columns: Columns) -> object:
    if isinstance(columns, np.ndarray):
        return columns.shape[1:]
    return columns.keys() if isinstance(columns, dict) else len(columns) if isinstance(columns, tuple) else None


def row(columns: Columns, number: int) -> Any:
    """One sample's target, which `default_collate` makes the same tensors of."""

    def take(column: NDArray[Any] | list[Any]) -> Any:
        if isinstance(column, list):
            return column[number]
        return int(column[number]) if column.dtype == np.int64 and column.ndim == 1 else torch.tensor(column[number])

    return map_columns(take, columns)


def join(parts: Sequence[Columns], order: NDArray[np.int64]) -> Columns:
    """The rows of all parts, taken in that order."""

    def join_one(*columns: Any) -> Any:
        if isinstance(columns[0], np.ndarray):
            return np.concatenate(columns)[order]
        items = [item for column in columns for item in column]
        return [items[number] for number in order.tolist()]

    return map_columns(join_one, *parts)
