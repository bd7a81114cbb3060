"""Decodes chosen frames of one video on a thread, and can go on later from where it stopped."""

import ctypes
import dataclasses
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Sequence
from concurrent import futures
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.codec import Report
from torch_rocal._codecs.errors import decode_error
from torch_rocal._io.cache import memory_file, write_all
from torch_rocal._io.client import Copy
from torch_rocal._io.files import copy_of
from torch_rocal._io.outages import fault_in_reading, is_passing, sounds_passing
from torch_rocal._io.urls import is_url
from torch_rocal._threads import reading_threads, thread_count
from torch_rocal._video.decoders import Decoders, shared_decoders
from torch_rocal._video.ffmpeg import ffmpeg
from torch_rocal._video.formats import Picture

FRAME, CLIP, DESTINATION = 0, 2, 3  # Columns of `Want` in csrc/host/video/cursor.h.
_MOST_DECODER_THREADS = 16  # FFmpeg's own limit.
_CHANGED = "the file was changed, replaced or removed after it was indexed; make the reader, or read the video, again"


@dataclasses.dataclass(frozen=True)
class Track:
    """What the index knows of a video. See csrc/host/video/cursor.h."""

    path: str
    picture: Picture
    is_numbered: bool
    is_regular: bool
    has_gaps: bool  # In its times.
    keyframes: NDArray[np.int64]
    version: tuple[int, int]  # Of the file that was indexed.
    contents: NDArray[np.uint8] | None = None  # If it is in memory. `path` is then only its name.


def version_of(path: str) -> tuple[int, int]:
    """Its size and the time when it was written. The other marks also change with links, modes and mounts."""
    if is_url(path):  # The fetcher compares an object's.
        return 0, 0
    try:
        status = os.stat(path)
    except OSError as error:
        if is_passing(error):
            raise
        return -1, -1
    return status.st_size, status.st_mtime_ns


def in_memory(contents: NDArray[np.uint8]) -> Copy:
    """A file for FFmpeg to open."""
    copy = Copy(memory_file())
    write_all(copy.descriptor, contents.data, 0)
    return copy


def threads_for_each(videos: int) -> int:
    """With few videos on their way at a time, each decoder needs threads of its own to keep the cores busy."""
    return min(max(thread_count() // videos, 1), _MOST_DECODER_THREADS)


class Cursor:
    def __init__(self, track: Track, threads: int) -> None:
        self.track, self._native, self._threads = track, ffmpeg(), threads
        self._handle = 0
        self._decoders = shared_decoders()
        self._copy: Copy | None = None
        self._lock, self._turns = threading.RLock(), itertools.count()
        self._has_turn: threading.Event | None = None  # Of the latest task. It is also set if that never runs.
        self._latest: futures.Future[Report] | None = None

    @property
    def is_new(self) -> bool:
        return self._latest is None

    def local_path(self) -> str:
        """The first call fetches a video that lies in a store."""
        track = self.track
        with self._lock:
            if self._copy is None and (track.contents is not None or is_url(track.path)):
                self._copy = copy_of(track.path) if track.contents is None else in_memory(track.contents)
        return track.path if self._copy is None else self._copy.path

    def has_changed(self) -> bool:
        """Since the file was indexed. It is asked after reading."""
        return self._copy is None and version_of(self.track.path) != self.track.version

    def _open(self) -> None:
        track, picture, threads = self.track, self.track.picture, self._threads
        traits = np.array([track.is_numbered, track.is_regular], np.int64)
        keyframes, planes = np.ascontiguousarray(track.keyframes), np.array(picture.planes, np.int64)
        self._handle = self._native.torch_rocal_video_open(
            os.fsencode(self.local_path()),
            traits.ctypes.data,
            keyframes.ctypes.data,
            len(keyframes),
            planes.ctypes.data,
            picture.planar_format.encode(),
            self._decoders.handle,
            threads,
        )
        if not self._handle:
            raise MemoryError(f"no memory to read {track.path}")
        free = weakref.finalize(self, _free, self._native, self._handle, os.getpid(), self._decoders)
        free.atexit = False  # A thread may be in it.

    def submit(
        self, wants: NDArray[np.int64], goes_on: bool, stop: Any, buffer: object, names: Sequence[str]
    ) -> futures.Future[Report]:
        """`wants` point into `buffer`, and number their clips as `names` does."""
        before, own = self._has_turn, threading.Event()
        self._latest = reading_threads().submit(self._read, before, own, wants, goes_on, stop, buffer, names)
        self._latest.add_done_callback(lambda _: own.set())
        self._has_turn = own
        return self._latest

    def read(self, wants: NDArray[np.int64], stop: Any, names: Sequence[str]) -> Report:
        """On this thread, as all that is ever asked of it."""
        return self._read(None, threading.Event(), wants, False, stop, None, names)

    def close(self) -> None:
        """Gives up the file and the decoder, after the work that was submitted."""
        if self._latest is not None:
            self._latest.add_done_callback(functools.partial(_close, weakref.ref(self)))

    @property
    def packets_decoded(self) -> int:
        return self._native.torch_rocal_video_packets_decoded(self._handle) if self._handle else 0

    @property
    def decoders_made(self) -> int:
        return self._native.torch_rocal_video_decoders_made(self._handle) if self._handle else 0

    def _read(
        self,
        before: threading.Event | None,
        own: threading.Event,
        wants: NDArray[np.int64],
        goes_on: bool,
        stop: Any,
        _buffer: object,
        names: Sequence[str],
    ) -> Report:
        if before is not None:  # The executor has started it, since it takes its tasks in order.
            before.wait()
        seconds = ctypes.c_double()
        arguments = wants.ctypes.data, len(wants), goes_on, stop, ctypes.byref(seconds)
        with self._lock:
            if not self._handle:
                self._open()
            turn = next(self._turns)
        own.set()
        faults = self._native.torch_rocal_video_read(self._handle, turn, *arguments)
        if faults is None:
            raise MemoryError(f"no memory to read {self.track.path}")
        lines = [line.split(" ", 1) for line in faults.decode(errors="replace").splitlines()]
        causes = {int(clip): cause for clip, cause in lines}
        if any(map(sounds_passing, causes.values())):
            fault = fault_in_reading(self.local_path())
            causes = {
                clip: fault or f'"{cause}"' for clip, cause in causes.items()
            }  # Only an outage ends in its words.
        if self.has_changed():
            causes = dict.fromkeys(wants[wants[:, CLIP] >= 0, CLIP].tolist(), _CHANGED)
        return {clip: decode_error(names[clip], cause) for clip, cause in causes.items()}, seconds.value


def _close(reference: "weakref.ref[Cursor]", _done: object) -> None:
    if (cursor := reference()) is not None and cursor._handle:
        cursor._native.torch_rocal_video_close(cursor._handle)


def _free(native: Any, handle: int, process: int, _decoders: Decoders) -> None:
    if os.getpid() == process:  # A forked child would wait for the decoder's threads, which it does not have.
        native.torch_rocal_video_free(handle)
