"""Reads ahead in a store whose samples can only be had a block at a time."""

import collections
import itertools
import math
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from torch_rocal._io.outages import StorageError, wait_for
from torch_rocal._keys import derive_key, shuffled
from torch_rocal._threads import fetching_threads, reading_threads

Block = TypeVar("Block")
Indices = NDArray[np.int64]

_REREADS_WORTH_A_WARNING = 64


def windows_of(blocks: Indices, sizes: Indices, window_bytes: int) -> list[list[int]]:
    """Cuts them into runs of at most `window_bytes`, or of one block."""
    windows: list[list[int]] = []
    held = 0
    for block in blocks.tolist():
        if not windows or held + sizes[block] > window_bytes:
            windows.append([])
            held = 0
        windows[-1].append(block)
        held += sizes[block]
    return windows


def windowed_order(starts: Indices, sizes: Indices, window_bytes: int, seed: int | None, epoch: int) -> Indices:
    """Shuffles the blocks, and then the samples of each window of them.

    `starts` has each block's first sample, and then the count. Saved states depend on every detail here.
    """
    windows = windows_of(shuffled(len(sizes), seed, epoch), sizes, window_bytes)
    runs = [np.concatenate([np.arange(starts[block], starts[block + 1]) for block in window]) for window in windows]
    return np.concatenate([run[shuffled(len(run), derive_key("window", seed, n), epoch)] for n, run in enumerate(runs)])


def dealt_in_runs(runs: Indices, wanted: Indices, world_size: int) -> Indices:
    """An order whose positions, dealt in turn, give each rank one stretch of `runs`, in the order of `wanted`."""
    by_rank = (np.arange(len(runs)) % world_size).argsort(kind="stable")
    owners, order = np.empty(len(runs), np.min_scalar_type(world_size)), np.empty_like(runs)
    owners[runs] = by_rank % world_size
    order[by_rank] = wanted[owners[wanted].argsort(kind="stable")]
    return order


def _bounds_of_runs(values: Indices) -> Indices:
    """Where each run of equal ones starts, and then the end. `np.unique` would take several times as long."""
    are_bounds = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=are_bounds[1:-1])
    return are_bounds.nonzero()[0]


class Blocks(Generic[Block]):
    """Holds up to `limit` bytes of blocks, or those of the latest request, and drops the least recently used.

    One that `fetches` does not count the blocks whose last samples are being taken. A batch that ends one window
    waits for most of the next, and the link would fall idle if the window after that could not start until then.
    """

    def __init__(
        self, starts: Indices, sizes: Indices, limit: int, load: Callable[[int], Block], name: str, *, fetches: bool
    ) -> None:
        self._threads = fetching_threads if fetches else reading_threads
        self._starts, self._sizes, self._limit, self._load, self._name = starts, sizes.tolist(), limit, load, name
        self._held: collections.OrderedDict[int, Future[Block]] = collections.OrderedDict()
        self._ready: dict[int, Block] = {}  # A batch asks for dozens, and asking a future takes locks.
        self._held_bytes, self._most_leaving = 0, limit // 2 if fetches else 0
        self._resumed_at = -math.inf  # When it was asked again after an outage; infinite until it is.
        self._coming: collections.deque[int] = collections.deque()  # In the order of their first use.
        self._wanted = np.full(len(sizes), -1)  # How many samples are still to come from each, if that is known.
        self._loaded: set[int] = set()
        self._loads = self._samples_loaded = self._samples_given = 0

    def __del__(self) -> None:
        for future in self._held.values():
            future.cancel()

    def expect(self, indices: Indices) -> None:
        blocks, firsts, counts = np.unique(self._blocks_of(indices), return_index=True, return_counts=True)
        self._wanted[blocks] = counts
        self.foresee(blocks[firsts.argsort()].tolist())

    def foresee(self, numbers: list[int]) -> None:
        self._coming = collections.deque(numbers)

    def whole(self, numbers: list[int]) -> list[Block]:
        """For blocks whose samples are not yet counted. `want` then says which of those will be asked for."""
        futures = [self._hold(number) for number in numbers]
        self._read_ahead(self._leaving([number for number in self._held if self._wanted[number] > 0]))
        return self._results(numbers, futures)

    def want(self, numbers: list[int], indices: Indices) -> None:
        self._wanted[numbers] = np.bincount(self._blocks_of(indices), minlength=len(self._wanted))[numbers]
        self._drop_used(np.array(numbers))

    def __contains__(self, number: int) -> bool:
        return number in self._held

    def get(self, indices: Indices) -> list[tuple[Block, Indices, Indices]]:
        """Each block that has some of those samples, with their places among `indices` and their rows in it."""
        self._samples_given += len(indices)
        blocks = self._blocks_of(indices)
        order = blocks.argsort(kind="stable")
        bounds = _bounds_of_runs(ordered := blocks[order])
        numbers, counts = ordered[bounds[:-1]], bounds[1:] - bounds[:-1]
        futures = [self._hold(number) for number in numbers.tolist()]
        leaving = self._leaving(numbers[self._wanted[numbers] == counts].tolist())
        while self._held_bytes - leaving > self._limit and len(self._held) > len(futures):
            self._drop(next(iter(self._held)))
        self._read_ahead(leaving)
        found = self._results(numbers.tolist(), futures)
        self._wanted[numbers] -= counts
        self._drop_used(numbers)
        rows = (indices - self._starts[blocks])[order]
        spans = itertools.starmap(slice, itertools.pairwise(bounds.tolist()))
        return [(block, order[span], rows[span]) for block, span in zip(found, spans, strict=True)]

    def _leaving(self, numbers: list[int]) -> int:
        return min(sum(self._sizes[number] for number in numbers), self._most_leaving)

    def _results(self, numbers: list[int], futures: list[Future[Block]]) -> list[Block]:
        self._resumed_at = time.monotonic() if self._resumed_at == math.inf else self._resumed_at
        return list(map(self._result, numbers, futures))

    def _result(self, number: int, future: Future[Block]) -> Block:
        """After a failure, all that failed with it are loaded again when they are next asked for."""
        if number in self._ready:
            return self._ready[number]
        wait_for(future)
        if (error := future.exception()) is None:
            return self._ready.setdefault(number, future.result())
        for other in [each for each, own in self._held.items() if own.done() and own.exception()]:
            self._drop(other)
        if isinstance(error, StorageError):
            if error._time < self._resumed_at:  # It belongs to the outage that has been raised already.
                return self._result(number, self._hold(number))
            self._resumed_at = math.inf
        raise error

    def _drop_used(self, numbers: Indices) -> None:
        for number in numbers[self._wanted[numbers] == 0].tolist():
            self._drop(number)
        self._read_ahead()

    def _blocks_of(self, indices: Indices) -> Indices:
        return self._starts.searchsorted(indices, "right") - 1

    def _read_ahead(self, leaving: int = 0) -> None:
        while self._coming and (self._coming[0] in self._loaded or self._has_room_for(self._coming[0], leaving)):
            if (number := self._coming.popleft()) not in self._loaded:
                self._hold(number)

    def _has_room_for(self, number: int, leaving: int) -> bool:
        return self._held_bytes - leaving + self._sizes[number] <= self._limit

    def _hold(self, number: int) -> Future[Block]:
        if number not in self._held:
            self._held[number] = self._threads().submit(self._load, number)
            self._held_bytes += self._sizes[number]
            self._loaded.add(number)
            self._loads += 1
            self._samples_loaded += int(self._starts[number + 1] - self._starts[number])
            is_wasteful = self._samples_loaded > 2 * self._samples_given  # Each new epoch reads them again too.
            if is_wasteful and self._loads > 4 * len(self._loaded) + _REREADS_WORTH_A_WARNING:
                self._loads = -(2**62)
                warnings.warn(
                    f"{self._name} is read in an order that jumps between its blocks, so they are read again and "
                    "again; use shuffle=True in place of a sampler, sort a Subset's indices, or raise window_bytes",
                    stacklevel=2,
                )
        self._held.move_to_end(number)
        return self._held[number]

    def _drop(self, number: int) -> None:
        del self._held[number]
        self._ready.pop(number, None)
        self._held_bytes -= self._sizes[number]
