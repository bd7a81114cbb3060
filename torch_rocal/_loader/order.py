"""Our own order: which samples a rank gets, and with which keys for their random draws."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import RandomSampler, Sampler, SequentialSampler, Subset

from torch_rocal._keys import derive_key, shuffled
from torch_rocal._loader.schedule import Progress, Schedule
from torch_rocal.readers._base import Reader

Expect = Callable[[NDArray[np.int64]], None]


@dataclasses.dataclass
class Selection:
    """The samples of one batch."""

    indices: NDArray[np.int64] | Sequence[Any]
    keys: NDArray[np.int64]
    # What `Progress` becomes when the batch is handed over.
    end: int
    is_last: bool = False
    sampler: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Batching:
    size: int
    drop_last: bool
    fill_last: bool
    even_shards: bool


def current_rank(given: tuple[int, int] | None) -> tuple[int, int]:
    """Asked at each epoch, since a launcher may set up the process group after the loader is made."""
    if given is None and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return given or (0, 1)


def is_sharded_by_us(dataset: object) -> bool:
    return is_sharded_by_us(dataset.dataset) if isinstance(dataset, Subset) else isinstance(dataset, Reader)


def sample_count(dataset: Any) -> int:
    return dataset._count() if isinstance(dataset, Reader) else len(dataset)


def order_depends_on_step(dataset: Any) -> bool:
    if isinstance(dataset, Subset) and order_depends_on_step(dataset.dataset):
        raise ValueError("a reader that groups its batches cannot do that inside a Subset")
    return isinstance(dataset, Reader) and dataset._order_depends_on_step


def _has_own_order(dataset: Any) -> bool:
    return _has_own_order(dataset.dataset) if isinstance(dataset, Subset) else getattr(dataset, "_has_own_order", False)


def _shuffled(dataset: Any, seed: int, epoch: int, step: int) -> NDArray[np.int64]:
    if isinstance(dataset, Reader):
        return dataset._shuffled(seed, epoch, step)
    if not _has_own_order(dataset):
        return shuffled(len(dataset), seed, epoch)
    places = _shuffled(
        dataset.dataset, seed, epoch, step
    ).argsort()  # A Subset's samples come as they would in the whole.
    return places[np.asarray(dataset.indices, np.int64)].argsort(kind="stable")


class Order(Sampler[int]):
    """An epoch has one order for all ranks, whose positions are dealt to them in turn.

    A sample's key depends on the seed, the epoch and its position in that order, and on nothing else.
    """

    def __init__(self, dataset: Any, schedule: Schedule, batching: Batching, rank: tuple[int, int] | None) -> None:
        self.data_source = dataset
        self._schedule, self._batching, self._rank = schedule, batching, rank
        self._warned = False

    def set_epoch(self, epoch: int) -> None:
        self._schedule.set_epoch(int(epoch))

    def __len__(self) -> int:
        return len(self._positions(0))

    def __iter__(self) -> Iterator[int]:
        """This rank's samples in the epoch that starts next."""
        batches = self._selections(self._schedule.next_epoch, self._positions(0), self._order_seed(), 0)
        return (int(index) for selection in batches for index in selection.indices)

    def steps(self, position: int = 0) -> int:
        return -(-len(self._positions(position)) // self._batching.size)

    @property
    def step(self) -> int:
        """The positions that all ranks together take in one."""
        return self._batching.size * self._shard()[1]

    def selections(self, progress: Progress, expect: Expect | None = None) -> Iterator[Selection]:
        """`expect` is told all of this rank's samples before the first batch."""
        schedule, (rank, world_size) = self._schedule, current_rank(self._rank)
        seed = schedule.latest_order_seed = self._order_seed()
        # Ranks that are not dealt different positions must still get different draws.
        own_rank = rank if world_size > self._shard()[1] else None
        first_key = derive_key("draws", schedule.draw_seed, progress.epoch, own_rank)
        self._warn_of_padding()
        positions = range(0) if progress.finished else self._positions(progress.position)
        return self._selections(progress.epoch, positions, seed, first_key, expect)

    def _selections(
        self, epoch: int, mine: range, seed: int, first_key: int, expect: Expect | None = None
    ) -> Iterator[Selection]:
        count, size = sample_count(self.data_source), self._batching.size
        order = _shuffled(self.data_source, seed, epoch, self.step) if isinstance(self, ShuffledOrder) else None
        rank = self._shard()[0]
        if expect is not None and mine:
            everything = np.arange(mine.start, mine.stop, mine.step) % count
            expect(everything if order is None else order[everything])
        for start in range(0, len(mine), size):
            part = mine[start : start + size]
            positions = np.arange(part.start, part.stop, part.step)
            wrapped = positions % count  # Padding starts over.
            end = min(part.start - rank + size * part.step, count)
            yield Selection(
                wrapped if order is None else order[wrapped], first_key + positions, end, start + size >= len(mine)
            )

    def _order_seed(self) -> int:
        if self._schedule.order_seed is not None:
            return self._schedule.order_seed
        return 0 if self._shard()[1] > 1 else self._schedule.draw_seed

    def _shard(self) -> tuple[int, int]:
        return current_rank(self._rank) if is_sharded_by_us(self.data_source) else (0, 1)

    def _positions(self, start: int) -> range:
        batching, (rank, world_size) = self._batching, self._shard()
        left = max(sample_count(self.data_source) - start, 0)
        if batching.fill_last:
            left += -left % (world_size * batching.size)
        elif batching.even_shards:
            left += -(left % (world_size * batching.size)) if batching.drop_last else -left % world_size
        mine = range(start + rank, start + left, world_size)
        return mine[: len(mine) - len(mine) % batching.size] if batching.drop_last else mine

    def _warn_of_padding(self) -> None:
        batching, world_size = self._batching, self._shard()[1]
        padding = -sample_count(self.data_source) % world_size
        asked_for = batching.drop_last or batching.fill_last or not batching.even_shards
        if padding and not (asked_for or self._warned or isinstance(self, ShuffledOrder)):
            self._warned = True
            warnings.warn(
                f"{padding} samples are delivered twice so that all {world_size} ranks get equally many, which biases "
                "metrics; pass even_shards=False to deliver each once",
                stacklevel=4,
            )


# Lightning tells by these base classes that a sampler is a loader's default, which it may swap for a distributed one.
class ShuffledOrder(Order, RandomSampler):
    replacement, generator, _num_samples = False, None, None


class StoredOrder(Order, SequentialSampler):
    pass
