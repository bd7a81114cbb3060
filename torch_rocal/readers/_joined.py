"""What `+` makes of two readers."""

import itertools
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from torch_rocal.readers._base import Reader, is_stream
from torch_rocal.readers._merging import merged
from torch_rocal.readers._relabelled import original

_NO_TRANSFORM = "joined readers keep their own transforms; set that of each in `datasets`"


class Joined(Reader):
    """Two readers, one after the other, each with its own transform. Their classes are merged by name.

    Attributes:
        datasets: The readers. One whose labels change is there as a view, which shares its transform.
        classes: The names of all classes. They are sorted if each reader's are, and else in the order they come up.
        class_to_idx: The label of each name.
        categories: In place of those two, if the readers are `Coco`s.
    """

    datasets: list[Reader]

    def __init__(self, first: Reader, second: Reader) -> None:
        if any(part._seed is not None or part._shard is not None for part in (first, second)):
            raise ValueError("join readers first, and then shuffle or shard the whole")
        if is_stream(first) or is_stream(second):
            raise TypeError("a stream, or a reader with an __iter__ of its own, cannot be joined; use ChainDataset")
        held = [each for part in (first, second) for each in (part.datasets if isinstance(part, Joined) else [part])]
        self.datasets, self.classes, categories = merged([original(part) for part in held])
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        if categories:
            self.categories = categories
        if any(part._order_depends_on_step for part in self.datasets):
            raise ValueError("a reader that groups its batches cannot be joined")
        self.cumulative_sizes = np.cumsum([len(part) for part in self.datasets])
        self._has_own_order = any(part._has_own_order for part in self.datasets)

    @property
    def targets(self) -> NDArray[np.int64]:
        """The label of each sample, if all the readers have an array of theirs."""
        parts: list[Any] = [getattr(part, "targets", None) for part in self.datasets]
        if not all(isinstance(part, np.ndarray | list) for part in parts):
            raise AttributeError("not all of the joined readers have their labels in an array of targets")
        return np.concatenate(parts)

    @property
    def transform(self) -> NoReturn:
        raise AttributeError(_NO_TRANSFORM)

    @transform.setter
    def transform(self, transform: object) -> None:
        raise AttributeError(_NO_TRANSFORM)

    def _shuffled(self, seed: int | None, epoch: int, step: int, windows: int = 1) -> NDArray[np.int64]:
        """A part with an order of its own keeps that, at the places which a plain shuffle gives it."""
        order = super()._shuffled(seed, epoch, step)
        for part, end in zip(self.datasets, self.cumulative_sizes.tolist(), strict=True):
            if part._has_own_order:
                start = end - len(part)
                order[(order >= start) & (order < end)] = start + part._shuffled(seed, epoch, step, windows)
        return order

    def _count(self) -> int:
        return int(self.cumulative_sizes[-1])

    def _samples(self, indices: NDArray[np.int64]) -> Iterator[Any]:
        """Each part is given its runs whole, since it may be faster at reading on."""
        parts = self.cumulative_sizes.searchsorted(indices, "right")
        ends = np.append(np.flatnonzero(np.diff(parts)) + 1, len(parts))
        for start, end in itertools.pairwise(np.append(0, ends) if len(parts) else ()):
            reader = self.datasets[parts[start]]
            yield from reader._samples(indices[start:end] - (self.cumulative_sizes[parts[start]] - len(reader)))

    def _sample(self, index: int) -> Any:
        part = int(self.cumulative_sizes.searchsorted(index, "right"))
        return self.datasets[part][index - self.cumulative_sizes[part]]
