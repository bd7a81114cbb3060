"""A GPU's video decoders, csrc/host/nvdec: the driver, a pool of sessions, and the memory that they may take."""

import collections
import contextlib
import ctypes
import functools
import hashlib
import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._threads import new_executor
from torch_rocal._video.cursor import Track
from torch_rocal._video.ffmpeg import ffmpeg

SWITCH = "TORCH_ROCAL_NVDEC"
LIBRARIES = ("libcuda.so.1", "libnvcuvid.so.1")
NO_ROOM = "memory_limit has no room for more on the GPU"
_SESSIONS_AN_ENGINE = 2  # One feeds it while the other opens a file.
_Allows = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int64)


class Declined(Exception):
    """The hardware leaves some frames to the CPU. Its argument is the reason."""


def _check(cause: bytes | None) -> None:
    if cause is not None:
        raise Declined(cause.decode(errors="replace"))


class Driver:
    """What a process keeps of one GPU."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.handle, engines = device, ctypes.c_void_p(), ctypes.c_int()
        cuda, cuvid = (ctypes.CDLL(name)._handle for name in LIBRARIES)
        _check(
            ffmpeg().torch_rocal_nvdec_gpu(cuda, cuvid, device.index or 0, *map(ctypes.byref, (self.handle, engines)))
        )
        self.sessions = _SESSIONS_AN_ENGINE * engines.value
        self.threads = new_executor("torch_rocal-nvdec", self.sessions)
        # By the forms of videos: their frames' tags once the hardware has given the CPU's bytes, or why it has not.
        self.verdicts: dict[bytes, int | str] = {}
        # Torch caches freed memory for each stream, so all frames are allocated on one.
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._pool: weakref.ref[Pool] | None = None

    def pool(self) -> "Pool":
        """It lasts as long as some clip is on its way."""
        if (pool := None if self._pool is None else self._pool()) is None:
            self._pool = weakref.ref(pool := Pool(self))
        return pool

    def allocate(self, *shape: int) -> torch.Tensor:
        """Bytes that any stream may write at once."""
        if self._stream is None:
            return torch.empty(shape, dtype=torch.uint8)
        torch.cuda.set_device(self.device)
        with torch.cuda.stream(self._stream):
            memory = torch.empty(shape, dtype=torch.uint8, device=self.device)
        self._stream.synchronize()  # Torch hands the same stream out again after 32 others.
        return memory


def driver_for(device: torch.device) -> Driver | None:
    """None unless the GPU's decoders are asked for and can be used."""
    switch = os.environ.get(SWITCH, "")
    if switch not in ("", "0", "1"):
        raise ValueError(f"{SWITCH} must be 0 or 1, not {switch!r}")
    return _driver(device, os.getpid()) if switch == "1" and is_gpu(device) else None


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


@functools.cache
def _driver(device: torch.device, _process: int) -> Driver | None:
    try:
        if torch.version.hip:
            raise Declined("NVDEC is only on NVIDIA's GPUs")
        return Driver(device)
    except (OSError, Declined) as error:
        warnings.warn(f"{SWITCH} is set, but videos are decoded on the CPU: {error}", stacklevel=2)
        return None


class Memory:
    """Counts the bytes of the device that decoders and their frames hold."""

    def __init__(self) -> None:
        self.held, self.limit, self._lock = 0, 0, threading.RLock()  # The garbage collector may free frames in `add`.

    def add(self, size: int) -> bool:
        """Unless that is over the limit. A negative size gives bytes back."""
        with self._lock:
            fits = size <= 0 or self.held + size <= self.limit
            self.held += size * fits
            return fits


class _Surfaces:
    """One decoder's share of the memory."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._held, self.was_denied = memory, 0, False

    def resize(self, size: int) -> bool:
        self.was_denied = not self._memory.add(size - self._held)
        self._held = self._held if self.was_denied else size
        return not self.was_denied


class Session:
    """A decoder, and the video that it is at."""

    def __init__(self, driver: Driver, memory: Memory) -> None:
        self._native, self._surfaces = ffmpeg(), _Surfaces(memory)
        allows = _Allows(self._surfaces.resize)
        self._handle = self._native.torch_rocal_nvdec_new(driver.handle, allows)
        if not self._handle:
            raise MemoryError("no memory to decode videos")
        weakref.finalize(self, _free, self._native, self._handle, os.getpid(), allows).atexit = False

    def open(self, path: str, track: Track) -> bytes:
        """Returns a digest of all that bears on how its frames are decoded."""
        form, size = ctypes.c_void_p(), ctypes.c_int64()
        _check(self._native.torch_rocal_nvdec_open(self._handle, os.fsencode(path), *map(ctypes.byref, (form, size))))
        return hashlib.sha256(ctypes.string_at(form, size.value) + repr(track.picture.planes).encode()).digest()

    def read(self, track: Track, wants: NDArray[np.int64], stop: Any) -> None:
        """`wants` point into the device's memory. No write is under way when it returns or raises."""
        keyframes, planes = np.ascontiguousarray(track.keyframes), np.array(track.picture.planes, np.int64)
        tables = keyframes.ctypes.data, len(keyframes), planes.ctypes.data, wants.ctypes.data, len(wants)
        self._surfaces.was_denied = False
        cause = self._native.torch_rocal_nvdec_read(self._handle, *tables, stop)
        if self._surfaces.was_denied:
            raise Declined(NO_ROOM)
        _check(cause)

    def close(self) -> None:
        self._native.torch_rocal_nvdec_close(self._handle)


def _free(native: Any, handle: int, process: int, _allows: object) -> None:
    if os.getpid() == process:
        native.torch_rocal_nvdec_free(handle)


class Pool:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.memory = driver, Memory()
        self._idle: collections.deque[Session] = collections.deque()

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        try:
            session = self._idle.pop()
        except IndexError:
            session = Session(self.driver, self.memory)
        try:
            yield session
        finally:
            session.close()
            self._idle.append(session)

    def frames(self, count: int, frame_bytes: int) -> torch.Tensor:
        """They count toward the limit until they are freed."""
        size = count * frame_bytes
        if not self.memory.add(size):
            raise Declined(NO_ROOM)
        try:
            frames = self.driver.allocate(count, frame_bytes)
        except torch.OutOfMemoryError:
            self.memory.add(-size)
            raise Declined(NO_ROOM) from None
        weakref.finalize(frames, self.memory.add, -size)
        return frames
