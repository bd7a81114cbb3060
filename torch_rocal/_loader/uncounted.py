"""An epoch of remote shards whose samples are counted only as they are read.

Each rank takes whole shards, a window at a time. Ranks tell each other the counts that they find, through the store of
the default process group. So a rank whose shards have run out knows whether to go on with repeated samples, and a state
that any rank saves lets all skip the shards that they have been through.
"""

import time
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch

from torch_rocal._io.outages import TimedOut
from torch_rocal._keys import derive_key, shuffled
from torch_rocal._loader.schedule import Progress
from torch_rocal._loader.selections import Batching, Selection, Selections
from torch_rocal.readers._blocks import Blocks, Indices, windows_of
from torch_rocal.readers._shard_blocks import SLOTS, Held, ShardBlocks

_UNKNOWN = -1
_POLL_SECONDS = 0.01
_ADVICE = 'give the reader counts=, or counts="scan" to count all shards first'


class _Exchange:
    def __init__(self, name: str, counts: Indices) -> None:
        self._store = cast(Any, torch.distributed.distributed_c10d._get_default_store())
        self._key, self._counts, self._read = f"torch_rocal/{name}", counts, 0
        self.seconds = self._store.timeout.total_seconds()

    def tell(self, shards: list[int]) -> None:
        """It also learns what the others have told."""
        self._store.append(self._key, "".join(f"{shard} {self._counts[shard]} " for shard in shards) or " ")
        self.listen()

    def listen(self) -> None:
        text = self._store.get(self._key)
        told, self._read = np.array(text[self._read :].split(), np.int64).reshape(-1, 2), len(text)
        self._counts[told[:, 0]] = told[:, 1]


class Uncounted(Iterator[Selection]):
    """After an error it goes on with the same batch."""

    def __init__(
        self,
        shards: ShardBlocks,
        blocks: Blocks[Held],
        progress: Progress,
        seed: int | None,
        first_key: int,
        batching: Batching,
        rank: tuple[int, int],
    ) -> None:
        """Without a `seed` it is not shuffled."""
        (self._rank, self._world_size), total = rank, len(shards.sizes)
        self._blocks, self._seed, self._epoch, self._first_key = blocks, seed, progress.epoch, first_key
        self._size, self._batching = batching.size, batching
        self._counts = np.array(progress.sampler.get("counts") or [_UNKNOWN] * total, np.int64)
        self._check(progress, total)
        dealt = np.arange(total) if seed is None else shuffled(total, seed, progress.dealt)
        self._owners = np.empty(total, np.int64)
        self._owners[dealt] = np.arange(total) % self._world_size
        order = dealt if seed is None else shuffled(total, seed, progress.epoch)
        self._windows = windows_of(order[self._owners[order] == self._rank], shards.sizes, shards.window_bytes)
        self._exchange = None
        if self._world_size > 1 and torch.distributed.is_available() and torch.distributed.is_initialized():
            self._exchange = _Exchange(shards.digest(), self._counts)
            self._exchange.tell(np.flatnonzero((self._counts != _UNKNOWN) & (self._owners == self._rank)).tolist())
        self._is_even = self._world_size > 1 and batching.even_shards is not False
        if self._is_even and self._exchange is None:
            raise ValueError(
                f"without a process group, ranks cannot take equal steps through uncounted shards; {_ADVICE}"
            )
        if self._is_even and seed is None and batching.even_shards is None:
            raise ValueError(
                f"ranks cannot both take equal steps through uncounted shards and give each sample once; {_ADVICE}, "
                "or pass even_shards=False for unequal steps, or True for repeated samples"
            )

        self._due = self._start = progress.position // self._world_size  # Counting this rank's samples.
        self._is_over, self._taken, self._end = progress.finished, 0, 0  # The windows so far, and their samples.
        while self._taken < len(self._windows) - 1:
            counts = self._counts[self._windows[self._taken]]
            if _UNKNOWN in counts or self._end + counts.sum() > self._start:
                break
            self._taken, self._end = self._taken + 1, self._end + int(counts.sum())
        if not self._is_over:
            blocks.foresee([shard for window in self._windows[self._taken :] for shard in window])
        self._samples = self._latest = np.zeros(0, np.int64)  # The former end at `_end`.
        self._made: dict[int, Selection | None] = {}
        self._error: Exception | None = None
        self._saved = {"counts": self._counts.tolist()}

    def _check(self, progress: Progress, total: int) -> None:
        if total < self._world_size:
            raise ValueError(f"{total} uncounted shards cannot be dealt to {self._world_size} ranks; {_ADVICE}")
        if progress.is_under_way and progress.dealt_to != self._world_size:
            raise ValueError(
                f"this state is from the middle of an epoch on {progress.dealt_to} ranks, which took whole shards, so "
                f"{self._world_size} cannot finish it; resume from an epoch's end, or on as many ranks"
            )

    def selections(self) -> Selections:
        return Selections(self, self._foresee)

    def __next__(self) -> Selection:
        if self._error is not None and self._due not in self._made:
            try:
                raise self._error
            finally:
                self._error = None
        selection = self._made.pop(self._due) if self._due in self._made else self._make(self._due, may_wait=True)
        if selection is None:
            raise StopIteration
        self._due += len(selection.keys)
        return selection

    def _foresee(self) -> Iterator[Selection]:
        """It never waits for another rank, which may be waiting for this one's step."""
        start = self._due
        while self._error is None:
            try:
                selection = self._made.get(start) or self._make(start, may_wait=False)
            except TimedOut:  # It gets a whole timeout when it is due.
                return
            except Exception as error:
                self._error = error.with_traceback(None)
                return
            if selection is None:
                return
            self._made[start] = selection
            start += len(selection.keys)
            yield selection

    def _make(self, start: int, *, may_wait: bool) -> Selection | None:
        stop = start + self._size
        if self._is_over:
            return None
        while self._end < stop and self._taken < len(self._windows):
            self._take_window(start)
        longest = self._end if self._end >= stop or not self._is_even else self._longest(stop, may_wait)
        if longest is None or longest <= start or (longest < stop and self._batching.drop_last):
            return None
        stop = stop if self._batching.fill_last else min(stop, longest)
        own = self._samples[len(self._samples) - max(self._end - start, 0) :][: stop - start]
        repeated = self._latest.take(np.arange(start + len(own), stop), mode="wrap")
        keys = self._first_key + np.arange(start, stop) * self._world_size + self._rank
        return Selection(np.concatenate([own, repeated]), keys, stop * self._world_size, sampler=self._saved)

    def _take_window(self, start: int) -> None:
        window = self._windows[self._taken]
        self._counts[window] = [int(held.arrays["counts"][0]) for held in self._blocks.whole(window)]
        samples = np.concatenate([shard * SLOTS + np.arange(self._counts[shard]) for shard in window])
        if self._seed is not None:
            key = derive_key("window", self._seed, self._rank, self._taken)
            samples = samples[shuffled(len(samples), key, self._epoch)]
        if self._exchange is not None:
            self._exchange.tell(window)
        self._blocks.want(window, samples[max(self._start - self._end, 0) :])
        self._samples = np.concatenate([self._samples[len(self._samples) - max(self._end - start, 0) :], samples])
        self._latest = samples if len(samples) else self._latest
        self._taken, self._end = self._taken + 1, self._end + len(samples)
        self._saved = {"counts": self._counts.tolist()}

    def _longest(self, enough: int, may_wait: bool) -> int | None:
        """The samples of the rank that has most, or at least `enough` of them. None if that is not known yet."""
        assert self._exchange is not None
        deadline = time.monotonic() + self._exchange.seconds
        while True:
            longest = int(np.bincount(self._owners, self._counts.clip(0)).max())
            if longest >= enough or _UNKNOWN not in self._counts:
                return longest
            if not may_wait:
                return None
            if time.monotonic() > deadline:
                raise RuntimeError(f"the other ranks do not read their uncounted shards, as this one has; {_ADVICE}")
            time.sleep(_POLL_SECONDS)
            self._exchange.listen()
