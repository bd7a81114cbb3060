"""Starts, lends and ends the helpers.

Pillow lets go of the GIL dozens of times an image, so on threads it mostly waits, and holds up the training thread.
"""

import contextlib
import functools
import mmap
import os
import signal
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.arena import HEADER
from torch_rocal._codecs.helper import Reply, Request
from torch_rocal._io.cache import memory_file
from torch_rocal._io.processes import start

# Malloc would otherwise give each image's memory back to the system, and fault it in again for the next.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
_START_SECONDS = 60


class HelperDied(Exception):
    """Its argument is the exit status, which is minus the signal if there was one."""


class Lease:
    """While it lives, those pixels in a helper's arena stay as they are, even if the helper does not."""

    def __init__(self, arena: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        self._arena, self._flags, self._process = arena, offsets - HEADER, os.getpid()
        self.address: int = arena.ctypes.data

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if getpid() == self._process:
            self._arena[self._flags] = False


class Helper:
    def __init__(self) -> None:
        # It inherits the mask. Ctrl-C is for this process, which may well go on afterwards.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        self._memory, self._arena = memory_file(), np.zeros(0, np.uint8)
        self._close_memory = weakref.finalize(self, os.close, self._memory)
        pillows = (str(Path(sys.modules["PIL"].__path__[0]).parent),)
        self.process, ours = start(
            "torch_rocal._codecs.helper", self._memory, folders=pillows, defaults=_MALLOC, cwd="/"
        )
        self._connection = Connection(ours.detach())

    def has_started(self) -> bool:
        with contextlib.suppress(EOFError, OSError):
            return self._connection.poll(_START_SECONDS) and self._connection.recv() is None
        return False

    def ask(self, request: Request) -> Reply:
        try:
            self._connection.send(request)
            reply: Reply = self._connection.recv()
        except (EOFError, OSError):
            raise HelperDied(self.end()) from None
        if reply.arena_bytes > len(self._arena):
            self._arena = np.frombuffer(mmap.mmap(self._memory, reply.arena_bytes), np.uint8)
        return reply

    def lease(self, offsets: NDArray[np.int64]) -> Lease:
        return Lease(self._arena, offsets)

    def end(self) -> int:
        """Returns its exit status."""
        self.process.kill()
        return self.process.wait()

    def close(self) -> None:
        self._connection.close()
        self._close_memory()


class Pool:
    """Each of Pillow's threads borrows one helper at a time, so there are at most as many as cores."""

    def __init__(self) -> None:
        self._all: set[Helper] = set()
        self._idle: list[Helper] = []
        self._is_closed, self._can_start = False, bool(sys.executable) and not getattr(sys, "frozen", False)
        threading._register_atexit(self._close)  # type: ignore[attr-defined]

    def borrow(self, *, is_new: bool = False) -> Helper | None:
        """None if none can be started."""
        if not is_new:
            with contextlib.suppress(IndexError):
                return self._idle.pop()
        if not self._can_start:
            return None
        try:
            with _starting:
                if self._is_closed:
                    raise CancelledError
                self._all.add(helper := Helper())
            if helper.has_started():
                return helper
            cause = f"{sys.executable} ended with status {self.drop(helper)}"
        except OSError as error:
            cause = str(error)
        if self._can_start and not self._is_closed:
            self._can_start = False
            message = f"Pillow decodes on threads, which is slower, since no further helper process starts: {cause}"
            warnings.warn(message, stacklevel=1)
        return None

    def give_back(self, helper: Helper) -> None:
        self._idle.append(helper)

    def drop(self, helper: Helper) -> int:
        status = helper.end()
        with _starting:
            self._all.discard(helper)
            helper.close()
        return status

    def forget(self) -> None:
        """In a forked child. A helper ends when the last copy of its parent's socket is closed."""
        for helper in self._all:
            helper.process.poll()  # It is no child of this process, and so counts as ended.
            helper.close()
        self._all, self._idle = set(), []

    def _close(self) -> None:
        with _starting:
            self._is_closed, helpers = True, list(self._all)
        for helper in helpers:
            helper.process.kill()
        for helper in helpers:
            helper.process.wait()


# A fork waits for it, since a copy of a helper's end of a socket would hide that helper's death.
_starting = threading.RLock()


@functools.cache
def _pool() -> Pool:
    return Pool()


def pool() -> Pool:
    with _starting:
        return _pool()


def _after_fork() -> None:
    global _starting
    _starting = threading.RLock()
    if _pool.cache_info().currsize:
        _pool().forget()
        _pool.cache_clear()


os.register_at_fork(
    before=lambda: _starting.acquire(), after_in_parent=lambda: _starting.release(), after_in_child=_after_fork
)
