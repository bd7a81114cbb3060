"""The frames of many videos, in a few arrays. Frames are numbered through all of them."""

import collections
import errno
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._io import files as storage
from torch_rocal._io.outages import sounds_passing
from torch_rocal._io.urls import is_url
from torch_rocal._threads import reading_threads, thread_count
from torch_rocal._video.cursor import Track, version_of
from torch_rocal._video.ffmpeg import ffmpeg, new_stop_flag
from torch_rocal._video.formats import TRANSPOSE, picture
from torch_rocal._video.survey import BadVideoError, Survey, complete, has_gaps, survey
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._extras import require
from torch_rocal.readers._paths import Texts, pack
from torch_rocal.readers._runs import Runs, to_runs

Numbers = NDArray[np.int64]
Surveyor = Callable[[str, int, Any], Survey]  # Takes what `survey` does.

# The columns of a video's row. A good one has its pixel format for a note. A bad one has its fault, and a single frame
# unless its frames could be counted. The last column tells whether version 1 of the loader's state counted it as bad.
_FRAMES, _KEYFRAMES, _IS_BAD, _IS_NUMBERED, _IS_REGULAR, _HEIGHT, _WIDTH, _TURN, _WAS_BAD = range(9)
_PASSING = (errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ESTALE, errno.ETIMEDOUT)
_MOST_FPS = 1_000_000
_SLACK_SECONDS = 1e-3  # Matroska rounds times to this.


class VideoIndex:
    def __init__(self, files: list[str]) -> None:
        require("av", "video")
        ffmpeg()
        files = storage.found(files)
        self._versions = np.array([version_of(file) for file in files], np.int64)
        index = cached("video", files, (), functools.partial(_index, files), functools.partial(_upgrade, files))
        self._videos, self._ticks, self._keyframes = index["tracks"], index["ticks"], index["keyframes"]
        self._files, self._notes = files, Texts(index["notes"])
        self._times, self._packets = Runs(index["times"]), Runs(index["packets"])
        self.firsts, self._first_keys = (np.append(0, self._videos[:, each].cumsum()) for each in (_FRAMES, _KEYFRAMES))
        lasts, counts = self.firsts[1:] - 1, self._videos[:, _FRAMES]
        self._mean_ticks = (self._times[lasts] - self._times[self.firsts[:-1]]) / np.maximum(counts - 1, 1)
        self.slacks = slack_of(self._mean_ticks * self._ticks)
        self.is_bad, self.was_bad = self._videos[:, _IS_BAD] != 0, self._videos[:, _WAS_BAD] != 0
        self._has_gaps = np.full(len(files), -1, np.int8)  # It is found out when a video is first read.
        stored = self._videos[:, [_HEIGHT, _WIDTH]] * ~self.is_bad[:, None]
        self.sizes = np.where(self._videos[:, [_TURN]] & TRANSPOSE, stored[:, ::-1], stored)  # Upright.

    def fault(self, video: int) -> str:
        return quoted(self._notes[video])

    def track(self, video: int) -> Track:
        row = self._videos[video].tolist()
        keyframes = self._keyframes[self._first_keys[video] : self._first_keys[video + 1]]
        form = picture(self._notes[video], *row[_HEIGHT : _TURN + 1])
        size, time = self._versions[video].tolist()
        if self._has_gaps[video] < 0:
            self._has_gaps[video] = has_gaps(self._times[np.arange(*self.firsts[video : video + 2])])
        traits = bool(row[_IS_NUMBERED]), bool(row[_IS_REGULAR]), bool(self._has_gaps[video])
        return Track(self._files[video], form, *traits, keyframes, (size, time))

    # In these, `videos` broadcasts to the shape of the frames.

    def stamps(self, videos: Numbers, frames: Numbers) -> Numbers:
        is_numbered = self._videos[videos, _IS_NUMBERED]
        times = self._times[frames]
        return np.where(is_numbered, self._packets[frames], times) if is_numbered.any() else times

    def seconds(self, videos: Numbers, frames: Numbers) -> NDArray[np.float64]:
        """When each starts. The last frame of a video, which `frames` may go one beyond, lasts as long as the mean."""
        last = self.firsts[videos + 1] - 1
        return (self._times[np.minimum(frames, last)] + (frames > last) * self._mean_ticks[videos]) * self._ticks[
            videos
        ]

    def shown_at(self, videos: Numbers, seconds: NDArray[np.float64]) -> Numbers:
        limits = (seconds + self.slacks[videos]) / self._ticks[videos]
        return self._times.last_up_to(limits, self.firsts[videos], self.firsts[videos + 1])

    def between(self, videos: Numbers, starts: NDArray[np.float64], ends: NDArray[np.float64]) -> tuple[Numbers, ...]:
        """The first and the end of the frames that lie whole within those seconds from their videos' first."""
        zero, beyond = self.seconds(videos, self.firsts[videos]), self.firsts[videos + 1]
        before = zero + starts - self.slacks[videos]
        first = self.shown_at(videos, before - self.slacks[videos])
        first = first + ((starts > 0) & (self.seconds(videos, first) < before))
        is_whole = self.seconds(videos, beyond) <= zero + ends + self.slacks[videos]
        return first, np.where(is_whole, beyond, self.shown_at(videos, zero + ends))


def slack_of(frame_seconds: Any) -> Any:
    """Within which times are equal."""
    return np.minimum(frame_seconds / 4, _SLACK_SECONDS)


def checked_fps(fps: object) -> float | None:
    if fps is not None and not (isinstance(fps, Real) and 0 < float(fps) <= _MOST_FPS):
        raise ValueError(f"fps must be a positive number up to {_MOST_FPS:,}, not {fps!r}")
    return None if fps is None else float(fps)


def quoted(fault: str) -> str:
    """In quotes if it could pass for an outage."""
    return f'"{fault}"' if sounds_passing(fault) else fault


def _index(files: list[str], scan: Scan) -> Arrays:
    for file in files:
        scan.watch(file)
    return _gather(files, (survey for _ in files), scan)


def _upgrade(files: list[str], index: Arrays, scan: Scan) -> Arrays | None:
    """An index whose table is "videos" has the frames of its good videos, so only their headers are read."""
    return None if "tracks" in index else _gather(files, _completions(index), scan)


def _completions(index: Arrays) -> Iterator[Surveyor]:
    times, packets, notes = Runs(index["times"]), Runs(index["packets"]), Texts(index["notes"])
    first = first_key = 0
    for number, row in enumerate(index["videos"].tolist()):
        count, keys, is_bad, is_numbered, is_regular, height, width, _, _, turn = row
        frames, keyframes = np.arange(first, first + count), index["keyframes"][first_key : first_key + keys]
        numbers, tick = packets[frames] if is_numbered else None, float(index["ticks"][number])
        found = Survey(notes[number], (height, width, turn), bool(is_regular), tick, times[frames], numbers, keyframes)
        yield survey if is_bad else functools.partial(complete, found)
        first, first_key = first + count, first_key + keys


def _gather(files: list[str], surveyors: Iterable[Surveyor], scan: Scan) -> Arrays:
    videos, ticks, notes = np.zeros((len(files), _WAS_BAD + 1), np.int64), np.ones(len(files)), []
    tables: dict[str, bytearray] = {"times": bytearray(), "packets": bytearray(), "keyframes": bytearray()}
    first, zero = 0, np.zeros(1, np.int64)
    for number, found in enumerate(_surveys(files, surveyors)):
        times = packets = zero
        if isinstance(found, str):
            videos[number, [_FRAMES, _IS_BAD, _WAS_BAD]] = 1
            notes.append(found)
        else:
            times, packets = found.times, zero if found.packets is None else found.packets
            traits = bool(found.fault), found.packets is not None, found.is_regular
            videos[number] = len(times), len(found.keyframes), *traits, *found.form, found.changes_form
            ticks[number] = found.tick
            notes.append(found.fault or found.format)
            tables["keyframes"] += found.keyframes.tobytes()
        tables["times"] += to_runs(times, first).tobytes()
        tables["packets"] += to_runs(packets, first).tobytes()
        first += len(times)
        scan.advance(1)
    columns = {"times": 3, "packets": 3, "keyframes": 5}
    arrays = {name: np.frombuffer(table, np.int64).reshape(-1, columns[name]) for name, table in tables.items()}
    return {"tracks": videos, "ticks": ticks, "notes": pack(notes), **arrays}


def _surveys(files: list[str], surveyors: Iterable[Surveyor]) -> Iterator[Survey | str]:
    """In order, each one or its fault. Only a few wait at a time, since each has a number for every frame."""
    stop, threads = new_stop_flag(), thread_count()
    waiting: collections.deque[Future[Survey | str]] = collections.deque()

    try:
        for file, surveyor in zip(files, surveyors, strict=True):
            waiting.append(reading_threads().submit(look, surveyor, file, max(threads // len(files), 1), stop))
            if len(waiting) > 8 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        stop[0] = 1
        for future in waiting:
            future.cancel()


def look(surveyor: Surveyor, file: str, threads: int, stop: Any) -> Survey | str:
    """Raises for a failure of the system's, which would else be kept for good and give ranks different lengths."""
    try:
        copy = storage.copy_of(file) if is_url(file) else None
    except FileNotFoundError as error:
        return str(error.strerror)
    path = file if copy is None else copy.path
    for is_sure in (False, True):
        try:
            return surveyor(path, threads, stop)
        except BadVideoError as error:
            cause = str(error)
        if is_sure or not any(os.strerror(code) in cause for code in _PASSING):
            break
        try:
            with open(path, "rb") as stream:  # FFmpeg says the same of some damaged files.
                while stream.read(1 << 20) and not stop[0]:
                    pass
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}, while indexing", file) from None
    return cause
