"""Our own order: which samples a rank gets, and with which keys for their random draws."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import RandomSampler, Sampler, SequentialSampler, Subset

from torch_rocal._keys import derive_key, shuffled
from torch_rocal._loader.migration import former_order
from torch_rocal._loader.schedule import Progress, Schedule
from torch_rocal._loader.selections import Batching, Selection, Selections, as_indices, fixed, sample_count
from torch_rocal._loader.uncounted import Uncounted
from torch_rocal.readers._base import Reader
from torch_rocal.readers._blocks import dealt_in_runs

Indices = NDArray[np.int64]
Expect = Callable[[Indices], None]


def current_rank(given: tuple[int, int] | None) -> tuple[int, int]:
    """Asked at each epoch, since a launcher may set up the process group after the loader is made."""
    if given is None and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return given or (0, 1)


def is_reader(dataset: object) -> bool:
    """Whether it is one, or a subset of one. The loader shards those itself."""
    return is_reader(dataset.dataset) if isinstance(dataset, Subset) else isinstance(dataset, Reader)


def order_depends_on_step(dataset: Any) -> bool:
    if isinstance(dataset, Subset) and order_depends_on_step(dataset.dataset):
        raise ValueError("a reader that groups its batches cannot do that inside a Subset")
    return isinstance(dataset, Reader) and dataset._order_depends_on_step


def _has_own_order(dataset: Any) -> bool:
    return _has_own_order(dataset.dataset) if isinstance(dataset, Subset) else getattr(dataset, "_has_own_order", False)


def _shuffled(dataset: Any, seed: int, epoch: int, step: int, windows: int = 1) -> Indices:
    if isinstance(dataset, Reader):
        return dataset._shuffled(seed, epoch, step, windows)
    if not _has_own_order(dataset):
        return shuffled(len(dataset), seed, epoch)
    # A Subset's samples come as they would in the whole.
    places = _shuffled(dataset.dataset, seed, epoch, step, windows).argsort()
    return places[as_indices(dataset.indices)].argsort(kind="stable")


def _within_shares(dataset: Any, dealt: Indices, wanted: Indices, world_size: int) -> Indices:
    """Gives each rank its samples of the order `dealt`, in the order that they have in `wanted`."""
    owners = np.empty(len(dealt), np.min_scalar_type(2 * world_size))
    owners[dealt] = np.arange(len(dealt)) % world_size
    if order_depends_on_step(dataset):
        owners[dataset._are_tall[dataset._images]] += world_size
    order = np.empty_like(dealt)
    order[owners[dealt].argsort(kind="stable")] = wanted[owners[wanted].argsort(kind="stable")]
    return order


class Order(Sampler[int]):
    """An epoch has one order for all ranks, whose positions are dealt to them in turn.

    A sample's key depends on the seed, the epoch and its position in that order, and on nothing else. Without a seed
    it is the stock loader's sampler, which `SamplerOrder` follows like any other.
    """

    def __init__(self, dataset: Any, schedule: Schedule, batching: Batching, rank: tuple[int, int] | None) -> None:
        self.data_source = dataset
        self.schedule, self.batching, self._rank = schedule, batching, rank

    @property
    def is_keyed(self) -> bool:
        return self.schedule.draw_seed is not None

    def set_epoch(self, epoch: int) -> None:
        self.schedule.set_epoch(int(epoch))

    def __len__(self) -> int:
        count = sample_count(self.data_source)
        return len(self._positions(0, count, self._lacks_a_step(count))) if self.is_keyed else count

    def __iter__(self) -> Iterator[int]:
        """For others, who batch it themselves: this rank's samples in the epoch that is next, and then in the next."""
        schedule, count = self.schedule, sample_count(self.data_source)
        if not self.is_keyed:
            yield from RandomSampler.__iter__(self) if isinstance(self, ShuffledOrder) and count else range(count)
            return
        schedule.passes += 1
        order = self._order(Progress(schedule.next_epoch + schedule.passes - 1, schedule.dealt), self._order_seed())
        yield from _take(order, self._positions(0, count, self._lacks_a_step(count)), count, count).tolist()

    def steps(self, progress: Progress | None = None) -> int:
        """Of a whole epoch, or of what is left of one."""
        start, count = 0 if progress is None else progress.position, sample_count(self.data_source)
        if progress is not None and progress.is_renumbered:
            count = len(self._order(progress, self._order_seed()))  # type: ignore[arg-type]
        return -(-len(self._positions(start, count, self._lacks_a_step(count - start))) // self.batching.size)

    @property
    def step(self) -> int:
        """The positions that all ranks together take in one."""
        return self.batching.size * self._shard()[1]

    def selections(self, progress: Progress, expect: Expect | None = None) -> Selections:
        """`expect` is told all of this rank's samples before the first batch."""
        seed, first_key = self._begin(progress)
        order = self._order(progress, seed)
        count = sample_count(self.data_source) if order is None else len(order)
        start = count if progress.finished else progress.position
        lacks_a_step, (rank, world_size) = self._lacks_a_step(count - start), self._shard()
        can_share = self.batching.size > 1 and count - start > world_size
        mine = self._positions(start, count, lacks_a_step and not can_share)
        if lacks_a_step and not can_share:
            warn_of_padding(-(count - start) % world_size)
        starts = list(range(0, len(self._positions(start, count, lacks_a_step)), self.batching.size))
        if lacks_a_step and can_share:
            starts[-1] -= 1  # Each rank keeps a sample back for the last step.
        back = self.step if self._deals_blocks(progress) and count >= self.step else count
        if expect is not None and mine:
            expect(_take(order, mine, count, back))

        def batches() -> Iterator[Selection]:
            for first, stop in itertools.pairwise([*starts, None]):
                part = mine[first:stop]
                end = min(part.start - rank + len(part) * world_size, count)
                keys = first_key + np.arange(part.start, part.stop, part.step)
                is_last = stop is None
                yield Selection(_take(order, part, count, back), keys, count if is_last else end, is_last)

        return fixed(batches())

    def uncounted(self, progress: Progress, blocks: Any) -> Selections:
        (seed, first_key), reader = self._begin(progress), cast(Any, self.data_source)
        own_seed = seed if isinstance(self, ShuffledOrder) else None
        return Uncounted(
            reader._blocks, blocks, progress, own_seed, first_key, self.batching, self._shard()
        ).selections()

    def _begin(self, progress: Progress) -> tuple[int, int]:
        """Gives the seed of the order, and the key of its first position."""
        schedule, (rank, world_size) = self.schedule, current_rank(self._rank)
        schedule.latest_order_seed = self._order_seed()
        if not progress.position:
            progress.dealt_to = self._shard()[1]
        # Ranks that are not dealt different positions must still get different draws.
        own_rank = rank if world_size > self._shard()[1] else None
        return schedule.latest_order_seed, derive_key("draws", schedule.draw_seed, progress.epoch, own_rank)

    def _order(self, progress: Progress, seed: int) -> Indices | None:
        """None for the stored one."""
        dataset, is_shuffled = self.data_source, isinstance(self, ShuffledOrder)
        if progress.is_renumbered:
            order = former_order(dataset, seed if is_shuffled else None, progress.epoch)
            return order[order >= 0]
        if self._deals_blocks(progress):
            return self._in_runs(progress, seed if is_shuffled else None)
        if not is_shuffled:
            return None
        order, world_size = _shuffled(dataset, seed, progress.epoch, self.step), progress.dealt_to or self._shard()[1]
        if world_size == 1 or progress.dealt == progress.epoch:
            return order
        return _within_shares(dataset, _shuffled(dataset, seed, progress.dealt, self.step), order, world_size)

    def _deals_blocks(self, progress: Progress) -> bool:
        """An epoch that version 1 of the state began, which says of no ranks, dealt its samples in turn."""
        world_size = progress.dealt_to or (1 if progress.position else self._shard()[1])
        return world_size > 1 and _has_own_order(self.data_source) and not progress.is_renumbered

    def _in_runs(self, progress: Progress, seed: int | None) -> Indices:
        """Each rank gets a run of the blocks, so that it reads no others."""
        dataset, world_size = self.data_source, progress.dealt_to or self._shard()[1]
        if seed is None:
            return dealt_in_runs(stored := np.arange(sample_count(dataset)), stored, world_size)
        # In a later epoch of one deal, a rank's blocks are spread over all windows.
        wanted = _shuffled(
            dataset, seed, progress.epoch, self.step, 1 if progress.dealt == progress.epoch else world_size
        )
        return dealt_in_runs(_shuffled(dataset, seed, progress.dealt, self.step, 0), wanted, world_size)

    def _order_seed(self) -> int:
        if self.schedule.order_seed is not None:
            return self.schedule.order_seed
        return 0 if self._shard()[1] > 1 else self.schedule.draw_seed or 0

    def _shard(self) -> tuple[int, int]:
        return current_rank(self._rank) if is_reader(self.data_source) else (0, 1)

    def _lacks_a_step(self, left: int) -> bool:
        """Whether full batches of the samples that are left, each taken once, would make some ranks end early."""
        batching = self.batching
        takes_each_once = batching.even_shards is None and not isinstance(self, ShuffledOrder)
        return (
            takes_each_once
            and not (batching.drop_last or batching.fill_last)
            and 0 < left % self.step < self._shard()[1]
        )

    def _positions(self, start: int, count: int, must_pad: bool) -> range:
        batching, (rank, world_size) = self.batching, self._shard()
        left = max(count - start, 0)
        if batching.fill_last:
            left += -left % self.step
        elif batching.drop_last and batching.even_shards is not False:
            left -= left % self.step
        elif must_pad or (isinstance(self, ShuffledOrder) if batching.even_shards is None else batching.even_shards):
            left += -left % world_size
        mine = range(start + rank, start + left, world_size)
        return mine[: len(mine) - len(mine) % batching.size] if batching.drop_last else mine


def warn_of_padding(padding: int) -> None:
    warnings.warn(
        f"{padding} samples are delivered twice, which biases metrics, since some ranks would otherwise have "
        "no sample for the last step; pass even_shards=False to let those end early",
        stacklevel=2,
    )


def _take(order: Indices | None, positions: range, count: int, back: int) -> Indices:
    """Padding repeats what came `back` positions before: the epoch's start, or a rank's own last blocks."""
    wrapped = np.arange(positions.start, positions.stop, positions.step)
    if positions and positions[-1] >= count:
        wrapped = np.where(wrapped < count, wrapped, wrapped - back) % max(count, 1)
    return wrapped if order is None else order[wrapped]


# Lightning tells by these base classes that a sampler is a loader's default, which it may swap for a distributed one.
class ShuffledOrder(Order, RandomSampler):
    replacement, generator, _num_samples = False, None, None


class StoredOrder(Order, SequentialSampler):
    pass
