"""Deals clips to the cores or to the GPU's decoders, whichever is free first.

The first clips of each form of video go to both. Only if their bytes are the same may the hardware take more of that
form, and their colour tags, which only FFmpeg reads in full, then stand for those too.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.codec import Report
from torch_rocal._video.colours import Tags
from torch_rocal._video.cursor import CLIP, DESTINATION, Cursor
from torch_rocal._video.formats import Picture
from torch_rocal._video.nvdec import NO_ROOM, Declined, Pool, Session

_UNUSED_BITS = {"yuv420p": 0, "yuvj420p": 0, "yuv420p10le": 6, "yuv420p12le": 4}  # The low ones of NVDEC's samples.
_TRIAL = "NVDEC was being compared with it"


def objection_to(cursor: Cursor, goes_on: bool) -> str:
    """Why the hardware is not asked, as far as that is known without opening the file."""
    track = cursor.track
    if goes_on or not cursor.is_new:
        return "it may go on to the next clip of the video"
    if track.picture.format not in _UNUSED_BITS:
        return "it is not progressive 4:2:0"
    return "" if track.is_regular and not track.is_numbered else "its packets do not tell its frames"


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
        self._give_to_a_core(None)
        self._ticket = pool.driver.threads.submit(self._try_hardware)

    def stop(self) -> None:
        self._ticket.cancel()
        self._task.cancel()

    def _give_to_a_core(self, judge: Callable[[], None] | None) -> None:
        self._task = self.work.on_a_core()
        self._task.add_done_callback(functools.partial(_pass_on, self.result, [judge]))

    def _try_hardware(self) -> None:
        if self._task.running() or self._task.done():
            return
        try:
            with self._pool.session() as session:
                self._take(session)
        except Declined as declined:
            self.reason = str(declined)
        except BaseException as error:
            if self._task.cancelled():  # Otherwise the core that reads the file will meet what is wrong with it.
                self.result.set_exception(error.with_traceback(None))

    def _take(self, session: Session) -> None:
        work, verdicts, start = self.work, self._pool.driver.verdicts, time.perf_counter()
        form = session.open(work.cursor.local_path(), work.cursor.track)
        if isinstance(tags := verdicts.get(form), str):
            raise Declined(tags)
        frames = self._pool.frames(len(work.wants), work.frame_bytes)
        if not self._task.cancel():
            return
        try:
            session.read(work.cursor.track, work.wants_in(frames), work.stop)
            if work.cursor.has_changed():
                raise Declined("the file has changed")
        except Declined as declined:
            self.reason = reason = str(declined)
            is_telling = tags is None and reason != NO_ROOM
            return self._give_to_a_core(functools.partial(verdicts.__setitem__, form, reason) if is_telling else None)
        if tags is None:
            self.reason = _TRIAL
            return self._give_to_a_core(functools.partial(_compare, work, frames.cpu(), verdicts, form))
        work.tags[work.rows], self.frames = tags, frames
        self.result.set_result(({}, time.perf_counter() - start))


def _pass_on(result: Future[Report], judges: list[Callable[[], None] | None], task: Future[Report]) -> None:
    """The judge speaks only if the core has found no fault. It is popped, since a task keeps its callbacks."""
    judge = judges.pop()
    if task.cancelled():
        return
    try:
        if not (report := task.result())[0] and judge is not None:
            judge()
    except BaseException as error:
        result.set_exception(error.with_traceback(None))
    else:
        result.set_result(report)


def _compare(work: Work, frames: torch.Tensor, verdicts: dict[bytes, int | str], form: bytes) -> None:
    picture, planes = work.cursor.track.picture, torch.empty_like(frames)
    separate(frames, picture, planes)
    tags, *others = np.unique(work.tags[work.rows]).tolist()
    if others or Tags.unpack(tags).is_interlaced:
        verdicts[form] = "it is not progressive 4:2:0 with one set of colour tags"
    elif not planes[:, : picture.bytes].equal(work.staged()[:, : picture.bytes]):
        verdicts[form] = "NVDEC has given other pixels for such a video"
    else:
        verdicts.setdefault(form, tags)
