"""The samples of each batch of an epoch, as an order or a sampler gives them."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import BatchSampler

from torch_rocal.readers._base import Reader


@dataclasses.dataclass
class Selection:
    """The samples of one batch."""

    indices: NDArray[np.int64] | Sequence[Any]
    keys: NDArray[np.int64]
    # What `Progress` becomes when the batch is handed over.
    end: int
    is_last: bool = False
    sampler: dict[str, Any] | None = None
    parts: Sequence["Selection"] = ()  # Of a bundle, its batches.


def bundle_of(parts: Sequence[Selection]) -> Selection:
    indices = np.concatenate([as_indices(part.indices) for part in parts])
    return Selection(indices, np.concatenate([part.keys for part in parts]), parts[-1].end, parts=parts)


class Selections(NamedTuple):
    actual: Iterator[Selection]
    # Gives what `actual` is expected to give from here on, without a sampler noticing; or None, if that is not known.
    foresee: Callable[[], Iterator[Selection] | None]


def take(items: Iterator[Any], count: int) -> list[Any]:
    """Unlike `islice` it does not call `iter`, at which a user's iterator may start again, as Lightning's do."""
    return list(map(next, itertools.repeat(items, count)))


def fixed(selections: Iterator[Selection]) -> Selections:
    """For those that nothing can change, and that nobody sees being asked for."""
    [actual] = itertools.tee(selections, 1)
    return Selections(actual, lambda: itertools.tee(actual)[1])


@dataclasses.dataclass(frozen=True)
class Batching:
    """Looks at the batch sampler each time, since a program may change that."""

    sampler: BatchSampler | None
    fill_last: bool
    even_shards: bool | None

    @property
    def size(self) -> int:
        return 1 if self.sampler is None else self.sampler.batch_size

    @property
    def drop_last(self) -> bool:
        return self.sampler is not None and self.sampler.drop_last


def sample_count(dataset: Any) -> int:
    """Of all ranks."""
    return dataset._count() if isinstance(dataset, Reader) else len(dataset)


def are_same(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except (ValueError, RuntimeError):  # They hold arrays, and not the very same.
        return False


def as_indices(values: Any) -> NDArray[np.int64]:
    """Takes whatever indexes a list, such as the rows of `Tensor.nonzero()`."""
    if isinstance(values, torch.Tensor):
        values = values.numpy(force=True)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iub" and values.size == len(values):
        return values.astype(np.int64, copy=False).reshape(-1)
    return np.fromiter(map(operator.index, values), np.int64, len(values))
