"""Deals clips to the cores or to the GPU's decoders, whichever is free first.

The first clips of each form of video go to both. Only if their bytes are the same may the hardware take more of that
form, and their colour tags, which only FFmpeg reads in full, then stand for those too.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.codec import Report
from torch_rocal._video.colours import Tags
from torch_rocal._video.cursor import CLIP, DESTINATION, Cursor
from torch_rocal._video.ffmpeg import new_stop_flag
from torch_rocal._video.formats import Picture
from torch_rocal._video.nvdec import NO_ROOM, Declined, Pool, Session, Verdict

Taken = TypeVar("Taken")

_UNUSED_BITS = {"yuv420p": 0, "yuvj420p": 0, "yuv420p10le": 6, "yuv420p12le": 4}  # The low ones of NVDEC's samples.
_MOST_FAILURES = 16  # With a form that has never succeeded. One alone may be due to its clip, or to the moment.
_POLL_SECONDS = 0.005


def objection_to(cursor: Cursor, goes_on: bool) -> str:
    """Why the hardware is not asked, as far as that is known without opening the file."""
    track = cursor.track
    if goes_on or not cursor.is_new:
        return "it may go on to the next clip of the video"
    if track.picture.format not in _UNUSED_BITS:
        return "it is not progressive 4:2:0"
    if not track.is_regular or track.is_numbered:
        return "its packets do not tell its frames"
    return "its times have gaps, and each decoder makes up a lost frame in its own way" if track.has_gaps else ""


def separate(frames: torch.Tensor, picture: Picture, target: torch.Tensor) -> None:
    """Copies frames of NV12 or P010 into planes as FFmpeg has them. Both have a row of bytes for each frame."""
    sample_bytes, height, width, chroma_height, chroma_width = picture.planes
    luma, chroma, unused = height * width, chroma_height * chroma_width, _UNUSED_BITS[picture.format]
    if sample_bytes == 2:
        frames, target = frames.view(torch.int16), target.view(torch.int16)
    pairs = frames.narrow(1, luma, 2 * chroma).unflatten(1, (chroma, 2))
    target[:, :luma] = frames[:, :luma]
    target.narrow(1, luma, 2 * chroma).unflatten(1, (2, chroma)).copy_(pairs.transpose(1, 2))
    if unused:
        target.bitwise_right_shift_(unused).bitwise_and_((1 << 16 - unused) - 1)


@dataclasses.dataclass
class Work:
    """The frames of some clips of one video, and where a core would put them."""

    cursor: Cursor
    wants: NDArray[np.int64]
    rows: list[int]
    starts: NDArray[np.int64]  # Of each clip of the batch, in `buffer`.
    frame_bytes: int
    buffer: torch.Tensor
    tags: NDArray[np.int64]
    names: Sequence[str]
    stop: Any

    def on_a_core(self, goes_on: bool = False) -> Future[Report]:
        return self.cursor.submit(self.wants, goes_on, self.stop, (self.buffer, self.tags), self.names)

    def wants_in(self, frames: torch.Tensor) -> NDArray[np.int64]:
        """There the clips follow each other, in the order of `rows`."""
        shifts, wants = np.zeros(len(self.starts), np.int64), self.wants.copy()
        places = frames.data_ptr() + np.arange(len(self.rows)) * (frames.nbytes // len(self.rows))
        shifts[self.rows] = places - (self.buffer.data_ptr() + self.starts[self.rows])
        wants[:, DESTINATION] += shifts[wants[:, CLIP]]
        return wants

    def staged(self) -> torch.Tensor:
        """What a core has made, in the same order."""
        size = self.tags.shape[1] * self.frame_bytes
        clips = [self.buffer.narrow(0, int(self.starts[row]), size) for row in self.rows]
        return torch.cat(clips).view(-1, self.frame_bytes)


class Offer:
    """It waits in the cores' queue and in the hardware's. The hardware takes it by cancelling it in the former."""

    def __init__(self, work: Work, pool: Pool) -> None:
        self.work, self._pool = work, pool
        self.frames: torch.Tensor | None = None  # If the hardware has decoded them.
        self.reason = "a core was free first"
        self.result: Future[Report] = Future()
        self.result.set_running_or_notify_cancel()
        self._give_to_a_core()
        self._ticket = pool.driver.threads.submit(self._try_hardware)

    def stop(self) -> None:
        self._ticket.cancel()
        self._task.cancel()

    def _give_to_a_core(self) -> None:
        self._task = self.work.on_a_core()
        self._task.add_done_callback(functools.partial(_pass_on, self.result))

    def _try_hardware(self) -> None:
        try:
            if (session := self._before_a_core(self._pool.take_session)) is not None:
                try:
                    self._take(session)
                finally:
                    self._pool.give_back(session)
        except Exception as error:  # The core will meet whatever is wrong with the file itself.
            self.reason = str(error) if isinstance(error, Declined) else f"NVDEC met {type(error).__name__}"
            if self._task.cancelled() and not self.result.done():
                self._hand_back()

    def _hand_back(self) -> None:
        try:
            if not self.work.stop[0]:
                self._give_to_a_core()
        except RuntimeError as error:  # The interpreter is ending.
            self.result.set_exception(error.with_traceback(None))

    def _before_a_core(self, take: Callable[[], Taken | None]) -> Taken | None:
        """Tries until that gives something, or a core has begun."""
        while not (self._task.running() or self._task.done()):
            if (taken := take()) is not None:
                return taken
            self.reason = NO_ROOM
            self._pause()
        return None

    def _pause(self) -> None:
        wait([self._task], _POLL_SECONDS)

    def _take(self, session: Session) -> None:
        work, pool = self.work, self._pool
        verdict = pool.driver.verdicts.setdefault(session.open(work.cursor.local_path(), work.cursor.track), Verdict())
        if verdict.refusal:
            raise Declined(verdict.refusal)
        if (frames := self._before_a_core(lambda: pool.take_frames(len(work.wants), work.frame_bytes))) is None:
            return
        if verdict.tags is None:
            self._compare(session, frames, verdict)
        elif self._task.cancel():
            start = time.perf_counter()
            session.read(work.cursor.track, work.wants_in(frames), work.stop)
            if work.cursor.has_changed():
                raise Declined("the file has changed")
            work.tags[work.rows], self.frames = verdict.tags, frames
            self.result.set_result(({}, time.perf_counter() - start))

    def _compare(self, session: Session, frames: torch.Tensor, verdict: Verdict) -> None:
        """Decodes the clips beside a core, whose result is the one that is delivered."""
        work, failure, self.reason = self.work, "", "NVDEC was being compared with it"
        try:
            session.read(work.cursor.track, work.wants_in(frames), new_stop_flag())  # The batch may be gone by then.
        except Declined as declined:
            failure = self.reason = str(declined)
        while failure != NO_ROOM and not self._task.done():
            self._pause()
        if failure == NO_ROOM or self._task.cancelled() or self._task.exception() or self._task.result()[0]:
            return
        if failure:
            verdict.failures += 1
            if verdict.tags is None and verdict.failures >= _MOST_FAILURES:
                verdict.refusal = failure
            return
        picture, planes = work.cursor.track.picture, torch.empty(frames.shape, dtype=torch.uint8, device="cpu")
        separate(frames.cpu(), picture, planes)
        tags, *others = np.unique(work.tags[work.rows]).tolist()
        if others or Tags.unpack(tags).is_interlaced:
            verdict.refusal = "it is not progressive 4:2:0 with one set of colour tags"
        elif not planes[:, : picture.bytes].equal(work.staged()[:, : picture.bytes]):
            verdict.refusal = "NVDEC has given other pixels for such a video"
        else:
            verdict.tags = tags


def _pass_on(result: Future[Report], task: Future[Report]) -> None:
    if task.cancelled():
        return
    if (error := task.exception()) is None:
        result.set_result(task.result())
    else:
        result.set_exception(error)
