"""A GPU's video decoders, csrc/host/nvdec: the driver, a pool of sessions, and the memory that they may take."""

import ctypes
import dataclasses
import functools
import hashlib
import os
import threading
import weakref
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


@dataclasses.dataclass
class Verdict:
    """On one form of video."""

    tags: int | None = None  # Of its frames, once the hardware has given the CPU's bytes.
    refusal: str = ""
    failures: int = 0  # Of the hardware, on clips in which the CPU found no fault.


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
        self.verdicts: dict[bytes, Verdict] = {}
        # Torch caches freed memory for each stream, so all frames are allocated on one.
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None

    def allocate(self, *shape: int) -> torch.Tensor:
        """Bytes that any stream may write at once. Only for its own `threads`, whose current stream this sets."""
        if self._stream is None:
            return torch.empty(shape, dtype=torch.uint8)
        torch.cuda.set_device(self.device)
        torch.cuda.set_stream(self._stream)
        memory = torch.empty(shape, dtype=torch.uint8, device=self.device)
        self._stream.synchronize()  # Torch hands the same stream out again after 32 others.
        return memory


def is_wanted_on(device: torch.device) -> bool:
    switch = os.environ.get(SWITCH, "")
    if switch not in ("", "0", "1"):
        raise ValueError(f"{SWITCH} must be 0 or 1, not {switch!r}")
    return switch != "0" and is_nvidias(device)


def is_nvidias(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip


@functools.cache
def driver_for(device: torch.device, _process: int) -> Driver | str:
    """Or else why there is none."""
    try:
        return Driver(device)
    except (OSError, Declined) as error:
        return f"NVDEC cannot be used: {error}"


class Memory:
    """Counts bytes of the device."""

    def __init__(self, limit: int) -> None:
        self.held, self.limit = 0, limit
        self._lock = threading.RLock()  # The garbage collector may free frames within `add`.

    def add(self, size: int) -> bool:
        """Unless that is over the limit. A negative size gives bytes back."""
        with self._lock:
            fits = self.held + size <= self.limit
            self.held += size * fits
            return fits


class Session:
    """A decoder for each codec and depth, and the video that is open."""

    is_new = True  # It has yet to make a decoder, which takes far longer than a clip.

    def __init__(self, driver: Driver, surfaces: Memory) -> None:
        denials: list[int] = []  # The callback must not hold the session.

        def allow(size: int) -> bool:
            if not (fits := surfaces.add(size)):
                denials.append(size)
            return fits

        self._native, self.denials, allows = ffmpeg(), denials, _Allows(allow)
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
        cause = self._native.torch_rocal_nvdec_read(self._handle, *tables, stop)
        self.is_new = False
        if self.denials:
            raise Declined(NO_ROOM)
        _check(cause)

    def close(self) -> None:
        self._native.torch_rocal_nvdec_close(self._handle)


def _free(native: Any, handle: int, process: int, _allows: object) -> None:
    if os.getpid() == process:
        native.torch_rocal_nvdec_free(handle)


class Pool:
    """A loader's sessions. They last from epoch to epoch, since making them all takes about a second."""

    def __init__(self, driver: Driver, most_bytes: int) -> None:
        self.driver, self.surfaces = driver, Memory(most_bytes)
        self._idle: list[Session] = []
        self.busy, self.most_sessions, self._denied = 0, driver.sessions, 0
        self._lock = threading.Lock()

    def take_session(self) -> Session | None:
        with self._lock:
            if self.busy >= self.most_sessions:
                return None
            session = self._idle.pop() if self._idle else Session(self.driver, self.surfaces)
            self.busy += 1
            return session

    def give_back(self, session: Session) -> None:
        """One that has found no room for its surfaces is one too many, until there is such room."""
        with self._lock:
            self.busy -= 1
            if not session.denials:
                self._idle.append(session)
                is_held_back = self.busy + len(self._idle) == self.most_sessions < self.driver.sessions
                self.most_sessions += is_held_back and self.surfaces.held + self._denied <= self.surfaces.limit
            elif session.denials[0] <= self.surfaces.limit:
                self.most_sessions, self._denied = max(self.busy + len(self._idle), 1), session.denials[0]


@dataclasses.dataclass(eq=False)
class Room:
    """Bytes that count for as long as it lives."""

    batch: object


class Rooms(Memory):
    """For the frames of an epoch's batches."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._lent: weakref.WeakSet[Room] = weakref.WeakSet()

    def take(self, size: int, batch: object) -> Room | None:
        if not self.add(size):
            return None
        weakref.finalize(room := Room(batch), self.add, -size)
        self._lent.add(room)
        return room

    def has_lent_to_others(self, batch: object) -> bool:
        return any(room.batch is not batch for room in self._lent)
