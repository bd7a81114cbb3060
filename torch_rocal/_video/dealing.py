"""Deals clips to the GPU's decoders and to the cores.

The hardware takes them in order. Together its engines may be dozens of times as fast as one core, so a core that did
the same would hold up each batch that it had a clip of. A core takes the first clip that it can finish before the
hardware would. So the cores stay free for as long as the hardware keeps up.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future, InvalidStateError, wait
from functools import partial

import torch

from torch_rocal._codecs.codec import Limits, Report
from torch_rocal._threads import reading_threads, thread_count
from torch_rocal._video.ffmpeg import new_stop_flag
from torch_rocal._video.hardware import Work, compare
from torch_rocal._video.nvdec import NO_ROOM, Declined, Pool, Room, Rooms, Session, Verdict, driver_for

# That feeding them takes. If the cores were all busy, a session would wait out a time slice for each frame.
_SESSIONS_A_CORE = 4
_DISCOURAGING = 32  # After it has declined so many clips, it is asked for only one of so many, since asking costs too.
_POLL_SECONDS = 0.005
_MOST_SECONDS_FOR_ROOM = 1  # A program may hold on to the batch that has it.


class Offer:
    def __init__(self, work: Work, batch: object) -> None:
        self.work, self.batch, self.cost = work, batch, work.cost()
        self.result: Future[Report] = Future()
        self.is_waiting = True
        self.reason = "NVDEC was busy"
        self.room: Room | None = None
        self.frames: torch.Tensor | None = None  # If the hardware has decoded them.

    def finish(self, outcome: Report | Exception) -> None:
        with contextlib.suppress(InvalidStateError):  # Its batch was dropped.
            if isinstance(outcome, Exception):  # Its traceback would keep the dealer's sessions in a cycle.
                self.result.set_exception(outcome.with_traceback(None))
            else:
                self.result.set_result(outcome)


class Pace:
    """Of one core or one session, over its latest clips."""

    def __init__(self) -> None:
        self._cost = self._seconds = 0.0

    def note(self, cost: int, seconds: float) -> None:
        self._cost, self._seconds = self._cost * 0.95 + cost, self._seconds * 0.95 + seconds

    def over(self, other: "Pace") -> float:
        """How many times as fast it is. Zero until both are known."""
        return self._cost * other._seconds / (self._seconds * other._cost) if self._seconds and other._cost else 0


def first_for_a_core(costs: Iterable[int], lead: float) -> int | None:
    """`lead` is how many times as fast as one core all the hardware is."""
    queued = 0
    for place, cost in enumerate(costs):
        queued += cost
        if queued >= lead * cost:
            return place
    return None


class Dealer:
    """An epoch's. It deals whenever clips are added or done, on the thread that has brought that about."""

    def __init__(self, pool: Pool, of_a_core: Pace, of_a_session: Pace, frame_bytes: int) -> None:
        self.pool, self._of_a_core, self._of_a_session = pool, of_a_core, of_a_session
        self._rooms, self._cores = Rooms(frame_bytes), thread_count()
        self.most_bytes = pool.surfaces.limit + frame_bytes
        self._waiting: list[Offer] = []
        self._busy_cores, self._lacks_room = 0, False
        self._added = self._declined = 0  # The latter in a row.
        self._lock = threading.Lock()

    def add(self, offers: Sequence[Offer]) -> None:
        with self._lock:
            for offer in offers:
                self._added += 1
                if self._declined >= _DISCOURAGING and self._added % _DISCOURAGING:
                    self._give_to_a_core(offer, "NVDEC has declined all of the latest clips")
                else:
                    self._waiting.append(offer)
            self._deal()

    def see_begun(self, offers: Sequence[Offer]) -> None:
        """For a batch that is due. Its clips wait for room only while other batches have some to give back."""
        deadline = time.monotonic() + _MOST_SECONDS_FOR_ROOM
        while waiting := [offer for offer in offers if offer.is_waiting and not offer.work.stop[0]]:
            with self._lock:
                self._deal()
                may_wait = time.monotonic() < deadline and self._rooms.has_lent_to_others(waiting[0].batch)
                if self._lacks_room and not may_wait:
                    for offer in [offer for offer in self._waiting if offer in waiting]:
                        self._waiting.remove(offer)
                        self._give_to_a_core(offer, NO_ROOM)
            wait([waiting[-1].result], _POLL_SECONDS)

    def _deal(self) -> None:
        pool, waiting, self._lacks_room = self.pool, self._waiting, False
        while waiting and pool.busy < pool.most_sessions and not self._lacks_room:
            if waiting[0].work.stop[0]:
                waiting.pop(0)
            elif waiting[0].work.bytes > self._rooms.limit:
                self._give_to_a_core(waiting.pop(0), NO_ROOM)
            elif (room := self._rooms.take(waiting[0].work.bytes, waiting[0].batch)) is None:
                self._lacks_room = True
            elif (session := pool.take_session()) is not None:  # Another epoch may have been quicker.
                offer = waiting.pop(0)
                offer.room = room
                _begin(offer, pool.driver.threads, partial(self._on_the_hardware, offer, session))
        lead = pool.most_sessions * self._of_a_session.over(self._of_a_core)
        while self._busy_cores + pool.busy / _SESSIONS_A_CORE <= self._cores - 1:
            if (place := first_for_a_core((offer.cost for offer in waiting), lead)) is None:
                break
            self._give_to_a_core(waiting.pop(place), NO_ROOM if self._lacks_room else "")

    def _give_to_a_core(self, offer: Offer, reason: str) -> None:
        offer.reason, self._busy_cores = reason or offer.reason, self._busy_cores + 1
        _begin(offer, reading_threads(), partial(self._on_a_core, offer))

    def _on_a_core(self, offer: Offer) -> None:
        start, is_whole = time.perf_counter(), False
        try:
            if not offer.work.stop[0]:
                offer.finish(report := offer.work.read_on_a_core())
                is_whole = not (report[0] or offer.work.stop[0])
        except Exception as error:
            offer.finish(error)
        with self._lock:
            self._busy_cores -= 1
            if is_whole:
                self._of_a_core.note(offer.cost, time.perf_counter() - start)
            self._deal()

    def _on_the_hardware(self, offer: Offer, session: Session) -> None:
        start, failure = time.perf_counter(), ""
        try:
            self._read(offer, session)
        except Exception as error:  # The core will meet whatever is wrong with the file itself.
            failure = str(error) if isinstance(error, Declined) else f"NVDEC met {type(error).__name__}"
        session.close()
        with self._lock:
            self.pool.give_back(session)
            if offer.frames is None:
                offer.room = None
            else:
                self._of_a_session.note(offer.cost, time.perf_counter() - start)
            self._declined = self._declined + 1 if failure else 0
            if failure:
                self._give_to_a_core(offer, failure)
            self._deal()

    def _read(self, offer: Offer, session: Session) -> None:
        """Raises unless the clips are done, or with a core."""
        work, driver, start = offer.work, self.pool.driver, time.perf_counter()
        verdict = driver.verdicts.setdefault(session.open(work.cursor.local_path(), work.cursor.track), Verdict())
        if verdict.refusal:
            raise Declined(verdict.refusal)
        frames = driver.allocate(len(work.wants), work.frame_bytes)
        if verdict.tags is None or session.is_new:
            return self._read_beside_a_core(offer, session, frames, verdict)
        session.read(work.cursor.track, work.wants_in(frames), work.stop)
        if work.cursor.has_changed():
            raise Declined("the file has changed")
        work.tags[work.rows], offer.frames = verdict.tags, frames
        offer.finish(({}, time.perf_counter() - start))

    def _read_beside_a_core(self, offer: Offer, session: Session, frames: torch.Tensor, verdict: Verdict) -> None:
        """The core's result is the one that is delivered, so no batch waits for a decoder to be made."""
        work, result, failure = offer.work, offer.result, ""
        with self._lock:
            self._give_to_a_core(offer, "NVDEC was being compared with it")
        try:
            session.read(work.cursor.track, work.wants_in(frames), new_stop_flag())  # The batch may be gone by then.
        except Declined as declined:
            failure = offer.reason = str(declined)
        while failure != NO_ROOM and not result.done():
            wait([result], _POLL_SECONDS)
        if not (failure == NO_ROOM or result.cancelled() or result.exception() or result.result()[0]):
            with contextlib.suppress(RuntimeError, MemoryError):  # The next clip is then compared in its place.
                compare(work, frames, failure, verdict)


def _begin(offer: Offer, threads: Executor, task: Callable[[], None]) -> None:
    """The threads take no more once the interpreter is ending."""
    offer.is_waiting, result = False, offer.result
    try:
        threads.submit(task).add_done_callback(lambda own: own.cancelled() and result.cancel())
    except RuntimeError as error:
        offer.finish(error)


def dealer_for(limits: Limits) -> Dealer | str:
    """Or else why there is none."""
    kept, lasting, total = limits.kept, limits.lasting, limits.total
    assert kept is not None and lasting is not None and total is not None
    if isinstance(driver := driver_for(limits.device, os.getpid()), str):
        return driver
    if Dealer not in kept:
        pool = lasting[Pool][0] if Pool in lasting else None
        if pool is None or (pool.driver, pool.surfaces.limit) != (driver, total // 6):
            lasting[Pool] = Pool(driver, total // 6), Pace(), Pace()
        pool, of_a_core, of_a_session = lasting[Pool]
        kept[Dealer] = Dealer(pool, of_a_core, of_a_session, total // 3)
    return kept[Dealer]
