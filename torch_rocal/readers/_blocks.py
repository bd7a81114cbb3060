"""Reads ahead in a store whose samples can only be had a block at a time."""

import collections
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from torch_rocal._keys import derive_key, shuffled
from torch_rocal._threads import reading_threads

Block = TypeVar("Block")
Indices = NDArray[np.int64]

_REREADS_WORTH_A_WARNING = 64


def windowed_order(starts: Indices, sizes: Indices, window_bytes: int, seed: int | None, epoch: int) -> Indices:
    """Shuffles the blocks, cuts them into runs of at most `window_bytes` or one block, and shuffles each run's samples.

    `starts` has each block's first sample, and then the count. Saved states depend on every detail here.
    """
    windows: list[list[Indices]] = []
    held = window_bytes
    for block in shuffled(len(sizes), seed, epoch).tolist():
        if not windows or held + sizes[block] > window_bytes:
            windows.append([])
            held = 0
        windows[-1].append(np.arange(starts[block], starts[block + 1]))
        held += sizes[block]
    runs = [np.concatenate(window) for window in windows]
    return np.concatenate([run[shuffled(len(run), derive_key("window", seed, n), epoch)] for n, run in enumerate(runs)])


class Blocks(Generic[Block]):
    """Holds up to `limit` bytes of blocks, or those of the latest request, and drops the least recently used."""

    def __init__(self, starts: Indices, sizes: Indices, limit: int, load: Callable[[int], Block], name: str) -> None:
        self._starts, self._sizes, self._limit, self._load, self._name = starts, sizes.tolist(), limit, load, name
        self._held: collections.OrderedDict[int, Future[Block]] = collections.OrderedDict()
        self._held_bytes = 0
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
        self._coming = collections.deque(blocks[firsts.argsort()].tolist())

    def get(self, indices: Indices) -> list[tuple[Block, Indices, Indices]]:
        """Each block that has some of those samples, with their places among `indices` and their rows in it."""
        self._samples_given += len(indices)
        blocks = self._blocks_of(indices)
        order = blocks.argsort(kind="stable")
        numbers, firsts, counts = np.unique(blocks[order], return_index=True, return_counts=True)
        futures = [self._hold(number) for number in numbers.tolist()]
        while self._held_bytes > self._limit and len(self._held) > len(futures):
            self._drop(next(iter(self._held)))
        self._wanted[numbers] -= counts
        for number in numbers[self._wanted[numbers] == 0].tolist():
            self._drop(number)
        self._read_ahead()
        rows = (indices - self._starts[blocks])[order]
        spans = [slice(first, first + count) for first, count in zip(firsts.tolist(), counts.tolist(), strict=True)]
        return [(future.result(), order[span], rows[span]) for future, span in zip(futures, spans, strict=True)]

    def _blocks_of(self, indices: Indices) -> Indices:
        return self._starts.searchsorted(indices, "right") - 1

    def _read_ahead(self) -> None:
        while self._coming and (self._coming[0] in self._loaded or self._has_room_for(self._coming[0])):
            if (number := self._coming.popleft()) not in self._loaded:
                self._hold(number)

    def _has_room_for(self, number: int) -> bool:
        return self._held_bytes + self._sizes[number] <= self._limit

    def _hold(self, number: int) -> Future[Block]:
        if number not in self._held:
            self._held[number] = reading_threads().submit(self._load, number)
            self._held_bytes += self._sizes[number]
            self._loaded.add(number)
            self._loads += 1
            self._samples_loaded += int(self._starts[number + 1] - self._starts[number])
            is_wasteful = self._samples_loaded > 2 * self._samples_given  # Each new epoch reads them again too.
            if is_wasteful and self._loads > 4 * len(self._loaded) + _REREADS_WORTH_A_WARNING:
                self._loads = -(2**62)
                warnings.warn(
                    f"{self._name} is read in an order that jumps between its row groups, so they are read again and "
                    "again; use shuffle=True in place of a sampler, sort a Subset's indices, or raise window_bytes",
                    stacklevel=2,
                )
        self._held.move_to_end(number)
        return self._held[number]

    def _drop(self, number: int) -> None:
        del self._held[number]
        self._held_bytes -= self._sizes[number]
