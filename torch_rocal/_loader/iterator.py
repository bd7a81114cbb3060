"""One epoch: keeps batches on their way through reading and the device, and hands them over in order."""

import collections
import contextlib
import copy
import dataclasses
import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from torch_rocal._codecs.codec import Limits
from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._engine.job import Job
from torch_rocal._engine.lanes import Lanes, Reusable, lane_count
from torch_rocal._io.client import account
from torch_rocal._io.outages import Patience, StorageError, TimedOut, check_time_limit, time_limit
from torch_rocal._loader.batch import Batch, Delivered
from torch_rocal._loader.bundles import Bundle, Bundler, can_split
from torch_rocal._loader.policy import OUTAGE, Streak, with_advice
from torch_rocal._loader.schedule import Progress
from torch_rocal._loader.selections import Selection
from torch_rocal._loader.settings import History, Settings
from torch_rocal._loader.sources import Fetched, Source
from torch_rocal._loader.work import Work

READ_AHEAD = 3  # Batches being read, beyond those on the device.
FETCHED_AHEAD = 2048  # Samples being fetched, beyond those.
_POLL_SECONDS = 0.1  # So that Ctrl-C is seen during a wait.

_NOTHING: Any = object()
_INTERRUPTED = (
    "this iterator was interrupted in the middle of a batch. Start another with iter(loader); after "
    "loader.load_state_dict(loader.state_dict()), that has the batches that were still to come"
)


class Epoch(Iterator[Any]):
    """An error is raised when its batch is due. After one it goes on with the next, as the stock iterator does.

    Nothing here keeps an error that it raises: with its traceback that would be a cycle, which holds the epoch's
    memory and workers until the garbage collector runs.
    """

    def __init__(
        self,
        settings: Settings,
        history: History,
        start: Callable[[], tuple[Progress, Source]],
        steps: Callable[[], int],
    ) -> None:
        """`start` is called by the first `next`."""
        self._settings, self._history, self._steps = settings, history, steps
        self._start: Callable[[], tuple[Progress, Source]] | None = start
        self._source: Source | None = None
        self._is_busy = False  # Stays set if Ctrl-C cuts a call short.
        self._first_skipped: DecodeError | None = None
        self._progress = Progress(0)
        self._process = os.getpid()
        self._lanes: Lanes | None = None  # A dataset that does all the work itself needs none.
        self._kept: dict[Any, Any] = {}  # As in `Limits`.
        self._fetching: collections.deque[Fetched | Exception] = collections.deque()
        self._resumed_at = -math.inf  # When the caller went on after an outage; infinite until it does.
        self._reading: collections.deque[Batch | Exception] = collections.deque()
        self._running: collections.deque[Batch] = collections.deque()
        self._bundler = Bundler(settings, history)
        self._bundle: Bundle | None = None  # What the first of those has made, if that is several batches.
        self._has_images = False  # Without any, there is nothing to gain by asking the dataset early.
        self._ahead = READ_AHEAD
        self._has_delivered = False
        self._streak = Streak()
        self._last_good: Work | Selection | None = None  # The latter for one of a bundle.
        self._latest: Delivered | None = None  # Of the batch that was handed over last, for `compat`.

    def __len__(self) -> int:
        return self._steps()

    def __next__(self) -> Any:
        if os.getpid() != self._process:
            raise RuntimeError(
                "this iterator belongs to the process that forked this one; call iter(loader) again here"
            )
        if self._is_busy:
            raise RuntimeError(_INTERRUPTED)
        self._is_busy, token = True, account.set(self._history.account)
        if self._resumed_at == math.inf:
            self._resumed_at = time.monotonic()
        try:
            while (batch := self._step()) is _NOTHING:
                pass
        except Exception as error:
            self._is_busy = False
            if isinstance(error, StorageError) and not isinstance(error, TimedOut):
                self._resumed_at = math.inf
            raise
        finally:
            account.reset(token)
        self._is_busy = False
        return batch

    def _step(self) -> Any:
        if self._start is not None:
            start, self._start = self._start, None
            self._progress, self._source = start()
        if (source := self._source) is None:
            raise StopIteration
        with time_limit(self._settings.timeout):
            if not source.confirm():
                self._discard()
            self._advance()
            if self._running and self._bundle is None:
                self._wait_for_the_due(source)  # After a timeout or an outage the batch is still to come.
        if self._bundler.is_in_use and self._bundle is None and not self._can_go_on():
            self._bundler.turn_off()
            self._discard()
            source.rewind()
            return _NOTHING
        if not self._running:
            if self._reading:
                source.advance()
                raise cast(Exception, self._reading.popleft())
            self._progress.finished = True
            self.close()
            if not self._has_delivered and (error := self._first_skipped) is not None:
                raise _without_good_samples(error)
            raise StopIteration

        try:
            selection, batch = self._take_alone() if self._bundle is None else self._take_from(self._bundle)
        finally:
            source.advance()
        progress = self._progress
        progress.position, progress.finished = selection.end, selection.is_last
        progress.sampler = selection.sampler or progress.sampler
        if batch is _NOTHING:
            return batch
        self._history.stats.batches += 1
        self._has_delivered = True
        if self._has_images and not self._reading and not self._running:
            # Two batches did not fit in memory together, but the next can be read during the caller's step.
            with time_limit(self._settings.timeout):
                self._read_one(self._settings.memory_limit, is_needed=False)
        return batch

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # A forked child has none of the threads to wait for.
        self._start = self._source = self._last_good = None
        self._progress = Progress(0)  # What was not handed over is still to come.
        self._discard()
        self._kept.clear()
        if self._lanes is not None:
            self._lanes.close()
            self._lanes = None

    def _discard(self) -> None:
        """Drops all that is on its way."""
        for batch in self._batches():
            self._release(batch)
        self._fetching.clear()
        self._reading.clear()
        self._running.clear()
        self._bundle = None
        self._bundler.restart()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # By then the lanes have ended, and a module's names may be gone.
            self.close()

    def _batches(self) -> list[Batch]:
        return [*self._running, *[batch for batch in self._reading if isinstance(batch, Batch)]]

    def _advance(self) -> None:
        """Reads ahead, and gives the lanes as many batches as may be on the device."""
        self._read_ahead()
        while self._reading and isinstance(batch := self._reading[0], Batch) and self._has_room():
            self._running.append(batch)
            self._reading.popleft()
            self._submit(batch)
            self._read_ahead()

    def _has_room(self) -> bool:
        """Each batch holds its outputs until it is taken, and more while a lane has it."""
        count, history, settings = len(self._running) + 1, self._history, self._settings
        if count == 1 or count > history.depth or history.batch_bytes is None:
            return count == 1
        outputs, working = history.batch_bytes
        needed = count * outputs + min(count, lane_count(settings.device)) * working
        return needed + history.reserved_bytes <= settings.memory_limit

    def _read_ahead(self) -> None:
        while len(self._reading) < self._ahead and not (self._reading and isinstance(self._reading[-1], Exception)):
            held = [0 if batch.job is None else batch.job.staged_bytes for batch in self._batches()]
            if held and (not self._has_images or sum(held) + max(held) > self._settings.memory_limit):
                break
            if not self._read_one(self._settings.memory_limit - sum(held), is_needed=not held):
                break

    def _read_one(self, pinnable: int, *, is_needed: bool) -> bool:
        start, stats = time.perf_counter(), self._history.stats
        try:
            with contextlib.nullcontext() if (source := self._source) and source.may_time_out else time_limit(0):
                fetched = self._fetch(source, is_needed=is_needed) if source else None
            stats.dataset_seconds += (found := time.perf_counter()) - start
            if fetched is None:
                return False
            self._reading.append(batch := Batch(*fetched, self._settings, self._limits(pinnable)))
            self._has_images = batch.job is not None
            if batch.job is not None:
                self._ahead = max(READ_AHEAD, *[codec.batches_ahead for codec in batch.job.codecs])
            stats.launch_seconds += time.perf_counter() - found
        except Exception as error:
            self._reading.append(error)
        return True

    def _fetch(self, source: Source, *, is_needed: bool) -> Fetched | None:
        """Batches whose files lie in a store wait in a queue of their own, which is long enough to fill the link."""
        queue = self._fetching
        if not queue:
            most = self._bundler.choose() if source.gives_bundles else 1
            if (fetched := source.fetch(is_needed=is_needed, most=most)) is None or not fetched[1].fetchings():
                return fetched
            queue.append(fetched)
        while not isinstance(last := queue[-1], Exception) and last[1].fetchings():
            if len(queue) >= max(FETCHED_AHEAD // last[1].count, READ_AHEAD):
                break
            try:
                if (fetched := source.fetch(is_needed=False)) is None:
                    break
                queue.append(fetched)
            except Exception as error:
                queue.append(error)
        if isinstance(queue[0], Exception):
            raise queue.popleft()  # type: ignore[misc]
        return queue.popleft() if is_needed or all(each.is_done() for each in queue[0][1].fetchings()) else None  # type: ignore[return-value]

    def _limits(self, pinnable: int) -> Limits:
        settings, history = self._settings, self._history
        sizes = pinnable, settings.share // 2, history.record_bytes, history.pillow_bytes, settings.memory_limit
        return Limits(settings.device, *sizes, self._kept, history.lasting, object())

    def _submit(self, batch: Batch) -> None:
        if batch.job is not None:
            device = self._settings.device
            self._lanes = self._lanes or Lanes(device, self._history.reusable.setdefault(device, Reusable()))
            self._lanes.submit(batch.job)

    def _release(self, batch: Batch) -> None:
        if batch.job is not None:
            batch.job.stop() if self._lanes is None else self._lanes.release(batch.job)

    def _wait_for_the_due(self, source: Source) -> None:
        """Makes it again for as long as storage fails."""
        patience = None
        while True:
            if (due := self._running[0]).job is not None:
                self._wait(due.job)
            if (outage := due.outage) is None:
                return
            if not isinstance(outage, StorageError):
                patience = patience or Patience()
                patience.wait(str(outage))
                self._history.account.counts["retries"] += 1
            elif isinstance(outage, TimedOut):
                check_time_limit()
            elif outage._time > self._resumed_at:  # The fetcher has waited. Of an earlier fetch, the caller knows.
                raise StorageError(*outage.args)
            work = due.work  # It keeps a user's draws, and the fetches that a timeout has left on their way.
            if (work.indices is not None and not isinstance(outage, TimedOut)) or work.outage or work.errors:
                work = source.reload(due.selection) or work
            self._running[0] = again = Batch(due.selection, work, self._settings, self._limits(0))
            self._release(due)
            self._submit(again)

    def _wait(self, job: Job) -> None:
        history, timeout = self._history, self._settings.timeout
        if not job.wait(0):
            # The wait for an epoch's first batch says nothing about the consumer.
            if self._has_delivered and len(self._running) >= history.depth:
                history.depth = min(history.depth + 1, _most_depth(self._settings))
            start = time.perf_counter()
            while not job.wait(min(timeout or _POLL_SECONDS, _POLL_SECONDS)):
                if timeout and time.perf_counter() - start > timeout:
                    raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
            history.note_wait(time.perf_counter() - start, job)

    def _can_go_on(self) -> bool:
        """Whether what is due has no error to raise or to log. If that is a bundle, this opens it."""
        if not self._running:
            return not self._reading
        due = self._running[0]
        if due.job is None or due.job.raised is not None or due.errors:
            return False
        if due.selection.parts:
            if not can_split(due):
                return False
            start = time.perf_counter()
            try:
                self._bundle = Bundle(due, self._settings.device)
            except Exception:  # It is raised again with the batch that it belongs to.
                return False
            self._history.stats.launch_seconds += time.perf_counter() - start
            self._history.note(due.job)
            self._bundler.note(due)
            self._streak = Streak()
        return True

    def _take_from(self, bundle: Bundle) -> tuple[Selection, Any]:
        start, selection = time.perf_counter(), bundle.waiting[0]
        self._last_good = selection
        try:
            self._latest, batch = bundle.take()
            return selection, batch
        finally:
            self._history.stats.launch_seconds += time.perf_counter() - start
            if not bundle.waiting:
                self._bundle = None
                self._release(self._running.popleft())

    def _take_alone(self) -> tuple[Selection, Any]:
        due = self._running.popleft()
        try:
            return due.selection, self._collect(due)
        finally:
            self._release(due)

    def _collect(self, batch: Batch) -> Any:
        if batch.job is not None:
            batch.job.check()
            self._history.note(batch.job)
        policy, errors = self._settings.policy, batch.errors
        if errors:
            self._bundler.turn_off()  # A batch without a good sample borrows from the next.
        self._bundler.note(batch)
        if errors and policy == "raise":
            raise with_advice(errors[min(errors)])
        for place in sorted(errors):
            self._history.log.add(errors[place], policy)
        self._streak.follow(batch.selection, errors, batch.files)
        if len(batch.choice.keys):
            if policy != "raise":
                self._last_good = batch.work.for_reuse(self._settings.device)
            return self._finish(batch)
        if not errors:
            raise ValueError("the batch sampler gave an empty batch")
        if policy == "skip" and not self._settings.keeps_steps:
            self._first_skipped = self._first_skipped or errors[min(errors)]
            return _NOTHING
        return self._refill(batch)

    def _finish(self, batch: Batch) -> Any:
        start, self._latest = time.perf_counter(), batch.delivered
        try:
            return batch.finish()
        finally:
            self._history.stats.launch_seconds += time.perf_counter() - start

    def _refill(self, empty: Batch) -> Any:
        """Borrows from the next batch, the latest good one or any later one, so that no step is missing."""
        streak, settings, keys = copy.deepcopy(self._streak), self._settings, empty.selection.keys
        for selection, work in self._neighbours(OUTAGE // len(keys) + 1):
            batch = Batch(selection, work.for_reuse(settings.device), settings, self._limits(0), keys)
            try:
                self._submit(batch)
                if batch.job is not None:
                    self._wait(batch.job)
                    batch.job.check()
                if batch.outage is not None:
                    continue
                if len(batch.choice.keys):
                    self._last_good = self._last_good or work.for_reuse(settings.device)
                    return self._finish(batch)
            finally:
                self._release(batch)
            streak.follow(selection, batch.errors, batch.files if len(selection.indices) else {})
        raise _without_good_samples(empty.errors[min(empty.errors)])

    def _neighbours(self, ahead: int) -> Iterator[tuple[Selection, Work]]:
        later = self._later_batches()
        yield from itertools.islice(later, ahead)  # No further, since one bad file may have any number of samples.
        if isinstance(self._last_good, Selection) and self._source is not None:
            self._last_good = self._source.reload(self._last_good)
        if isinstance(self._last_good, Work):
            work = dataclasses.replace(self._last_good, errors={}, places=None)
            yield Selection((), np.arange(work.count), 0), work
        yield from later

    def _later_batches(self) -> Iterator[tuple[Selection, Work]]:
        for number in itertools.count():
            if number == len(self._batches()):
                self._read_one(0, is_needed=True)
            if number == len(self._batches()):
                break
            batch = self._batches()[number]
            yield batch.selection, batch.work


def _most_depth(settings: Settings) -> int:
    """Batches are taken in order, so a GPU's lanes need more than one each to stay busy."""
    return lane_count(settings.device) * (2 if settings.device.type == "cuda" else 1)


def _without_good_samples(error: DecodeError) -> DecodeError:
    return decode_error(error.sample, f"{error.cause}; and this epoch has no good sample")
