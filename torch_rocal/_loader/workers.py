"""Runs a dataset's own code in a stock DataLoader, with its workers."""

import collections
import dataclasses
import functools
import gc
import os
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info  # A program may put ours in its place later.

from torch_rocal._codecs.inputs import Inputs
from torch_rocal._codecs.raw import RawInputs
from torch_rocal._lazy import shipping
from torch_rocal._loader.order import warn_of_padding
from torch_rocal._loader.sampled import Batches, Packer
from torch_rocal._loader.selections import Batching, Selection, Selections, take
from torch_rocal._loader.sources import Fetched, Source
from torch_rocal._loader.work import Work
from torch_rocal.readers._base import is_our_stream

WORKER_OPTIONS = ("num_workers", "worker_init_fn", "multiprocessing_context", "prefetch_factor", "persistent_workers")


@dataclasses.dataclass
class _Share(IterableDataset[Any]):
    """One rank's batches of a reader that is a stream."""

    dataset: Any
    rank: int
    world_size: int
    batch_size: int
    drop_last: bool
    even_shards: bool | None

    def __iter__(self) -> Iterator[list[Any]]:
        size, world_size = self.batch_size, self.world_size
        step = size * world_size
        # A batch waits until the stream has shown that it need not give a sample up to a last step.
        may_share = self.even_shards is None and not self.drop_last and world_size > 1
        mine: list[Any] = []
        left, make = 0, None
        for make in self.dataset._stream():
            if left % world_size == self.rank:
                mine.append(make())
            left += 1
            if left == step + world_size * may_share:
                yield mine[:size]
                mine, left = mine[size:], left - step
        if self.drop_last:
            yield from [mine] if self.even_shards is False and len(mine) == size else []
            return
        if may_share and size > 1 and left > step:
            yield from (mine[: size - 1], mine[size - 1 :])
            return
        lacks_a_step = len(mine) % size == 0 and self.even_shards is None
        if make is not None and len(mine) * world_size < left and (self.even_shards or lacks_a_step):
            if not self.even_shards:
                warn_of_padding(-left % world_size)
            mine.append(make())
        yield from (mine[start : start + size] for start in range(0, len(mine), size))


@dataclasses.dataclass
class _Packed(IterableDataset[Work]):
    """A user's stream, as its batches. It records while it makes each."""

    dataset: Any
    packer: Packer
    batch_size: int
    drop_last: bool

    def __iter__(self) -> Iterator[Work]:
        samples, size, has_ended = iter(self.dataset), self.batch_size, False

        def following() -> Work | None:
            nonlocal has_ended
            with self.packer.recording():
                taken = [] if has_ended else take(samples, size)
                has_ended = len(taken) < size
                return self.packer(taken) if taken and not (has_ended and self.drop_last) else None

        return iter(following, None)  # Unlike a generator, it goes on after an error, as the stock loader does.


class _Requests(Iterator[tuple[Any, Any]]):
    """The stock loader's sampler. It asks ahead, and answers in order."""

    def __init__(self) -> None:
        self.selections: Iterator[Selection] = iter(())
        self.asked: collections.deque[Selection] = collections.deque()
        self.is_held = False  # Then the stock loader hears that there is nothing more to ask for.

    def __next__(self) -> tuple[Any, Any]:
        if self.is_held:
            raise StopIteration
        self.asked.append(selection := next(self.selections))
        return selection.indices, selection.keys


class Workers:
    """`options` are the stock loader's arguments for its workers. A stream may have none."""

    def __init__(self, dataset: Any, options: dict[str, Any], **batching: Any) -> None:
        self.parent = os.getpid()
        start = functools.partial(_start_worker, options["worker_init_fn"])
        options = options | {"worker_init_fn": start}
        self.loader = DataLoader(dataset, **batching, **options)

    @classmethod
    def of_batches(cls, batches: Batches, options: dict[str, Any]) -> "Workers":
        return cls(batches, options, batch_size=None, sampler=_Requests(), collate_fn=_unchanged)

    @classmethod
    def of_stream(
        cls, dataset: Any, packer: Packer, batching: Batching, rank: tuple[int, int], options: dict[str, Any]
    ) -> "Workers":
        if is_our_stream(dataset):
            share = _Share(dataset, *rank, batching.size, batching.drop_last, batching.even_shards)
            return cls(share, options, batch_size=None, collate_fn=packer)
        if packer.session is not None:
            packed = _Packed(dataset, packer, batching.size, batching.drop_last)
            return cls(packed, options, batch_size=None, collate_fn=_unchanged)
        return cls(dataset, options, batch_size=batching.size, drop_last=batching.drop_last, collate_fn=packer)

    def start(self, generator: torch.Generator | None) -> Iterator[Work]:
        persistent = getattr(self.loader._iterator, "_workers", ())
        if not all(worker.is_alive() for worker in persistent):
            self.loader._iterator = None
        self.loader.generator = generator
        return iter(self.loader)


class FromWorkers(Source):
    """A batch is taken from the workers early, so that the device can work on it during the step before.

    Each batch that is taken makes the stock loader ask the sampler for another. Where the program could tell that
    this came early, the request waits until that batch is due.
    """

    def __init__(
        self, workers: Workers, generator: torch.Generator | None, seen: Callable[[Work], Work], selections: Selections
    ) -> None:
        self._requests = cast(_Requests, workers.loader.sampler)
        self._requests.selections, self._requests.asked = selections.actual, collections.deque()
        self._seen, self._batches, self._worker_count = seen, workers.start(generator), workers.loader.num_workers
        self._dataset = cast(Batches, workers.loader.dataset)
        self._is_fixed = selections.foresee() is not None
        self._taken = 0  # Of the batches that are still to be handed over.
        self._owed = 0

    def confirm(self) -> bool:
        if self._owed and self._owed == self._taken:
            self._owed -= 1
            self._batches._try_put_index()  # type: ignore[attr-defined]
        return True

    def fetch(self, *, is_needed: bool, most: int = 1) -> Fetched | None:
        asked, holds = self._requests.asked, not (is_needed or self._is_fixed)
        if holds and len(asked) <= self._worker_count:  # Some worker would have nothing to do meanwhile.
            return None
        self._requests.is_held = holds
        try:
            work = next(self._batches, None)
        except Exception as error:
            if asked and not _is_timeout(error):
                asked.popleft()
                self._owed += holds
            self._taken += 1
            raise
        finally:
            self._requests.is_held = False
        if work is None:
            return None
        self._taken, self._owed = self._taken + 1, self._owed + holds
        return asked.popleft(), self._seen(_unpacked(work))

    def advance(self) -> None:
        self._taken -= 1

    def reload(self, selection: Selection) -> Work:
        """In this process, since the workers have gone on."""
        return self._seen(self._dataset.load(selection))


class FromStream(Source):
    def __init__(
        self, workers: Workers, generator: torch.Generator | None, seen: Callable[[Work], Work], first_key: int
    ) -> None:
        self._may_run_early = workers.loader.num_workers > 0 or isinstance(workers.loader.dataset, _Share)
        self._seen, self._batches, self._first_key, self._position = seen, workers.start(generator), first_key, 0

    def fetch(self, *, is_needed: bool, most: int = 1) -> Fetched | None:
        work = next(self._batches, None) if is_needed or self._may_run_early else None
        if work is None:
            return None
        start, self._position = self._position, self._position + work.count
        for group in work.groups:
            if isinstance(group.inputs, Inputs | RawInputs) and group.inputs.names is not None:
                found = zip(group.inputs.names, group.owners.tolist(), strict=True)
                names = [name or f"sample {start + owner} of the stream" for name, owner in found]
                group.inputs = dataclasses.replace(group.inputs, names=names)
        keys = self._first_key + np.arange(start, self._position)
        return Selection((), keys, self._position), self._seen(_unpacked(work))


def _start_worker(user_function: Callable[[int], None] | None, worker: int) -> None:
    gc.freeze()  # A batch's recordings would set off collections, each of which walks all that the imports have left.
    info = get_worker_info()
    if info is not None and isinstance(info.dataset, Batches | _Share | _Packed):
        object.__setattr__(info, "dataset", info.dataset.dataset)  # Users' code expects its own.
    if user_function is not None:
        user_function(worker)


def _unchanged(work: Any) -> Any:
    return work


def _is_timeout(error: BaseException) -> bool:
    """After one, the same batch is still to come. The stock loader tells it by its words alone."""
    return isinstance(error, RuntimeError) and str(error).startswith("DataLoader timed out")


def _unpacked(work: Work) -> Work:
    unpack = functools.cache(shipping.unpack)  # Views share their transform.
    for column in (column for group in work.groups for column in group.columns):
        for turn, step in enumerate(column.steps):
            if isinstance(step.transform, bytes):
                column.steps[turn] = step._replace(transform=unpack(step.transform))
    return work
