"""Failures of storage that say nothing about a sample."""

import contextlib
import errno
import math
import os
import random
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from typing import Any

DEADLINE = "TORCH_ROCAL_RETRY_SECONDS"

_DEFAULT_SECONDS = 300
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH)
_CAUSES = tuple(map(os.strerror, _PASSING))
_jitter = random.Random()  # The program's own generator must not move.


class StorageError(RuntimeError):
    """Storage is out of reach or refuses the login, or an object has changed since it was indexed.

    It is raised under every `on_error`. The batch stays due, so the iterator or a saved state can go on from it.
    """

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self._time = time.monotonic()  # Of a fetch that has failed, it is when that began.


class Refusal(StorageError):
    """Of a login."""


class TimedOut(StorageError):
    """A loader's `timeout` has passed. What it has waited for is still on its way."""


class _Limit(threading.local):
    seconds, end = 0.0, math.inf


_limit = _Limit()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """For this thread's waits for storage, all together. With 0 there is none."""
    earlier = _limit.seconds, _limit.end
    _limit.seconds, _limit.end = seconds, time.monotonic() + (seconds or math.inf)
    try:
        yield
    finally:
        _limit.seconds, _limit.end = earlier


def check_time_limit() -> None:
    if time.monotonic() >= _limit.end:
        raise TimedOut(f"DataLoader timed out after {_limit.seconds} seconds, while it waited for storage")


def wait_for(future: futures.Future[Any]) -> None:
    """Raises only if the time limit comes first."""
    while not future.done():
        check_time_limit()
        with contextlib.suppress(futures.TimeoutError):
            future.exception(min(_limit.end - time.monotonic(), threading.TIMEOUT_MAX))


def is_passing(error: BaseException) -> bool:
    """Whether it is how a network file system reports an outage. A `DecodeError` says so in its cause."""
    if not isinstance(error, OSError):
        return False
    return error.errno in _PASSING or getattr(error, "cause", "").endswith(_CAUSES)


def is_outage(error: BaseException) -> bool:
    return isinstance(error, StorageError) or is_passing(error)


def sounds_passing(text: str) -> bool:
    """For FFmpeg's messages, which are the same for some damaged files."""
    return any(cause in text for cause in _CAUSES)


def fault_in_reading(path: str) -> str | None:
    """What the file system says when all of the file is read."""
    try:
        with open(path, "rb") as file:
            while file.read(1 << 20):
                pass
    except OSError as error:
        return error.strerror
    return None


def deadline_seconds() -> float:
    try:
        seconds = float(given := os.environ.get(DEADLINE) or _DEFAULT_SECONDS)
    except ValueError:
        seconds = -1
    if not seconds >= 0:
        raise ValueError(f"{DEADLINE} must be a number of seconds, not {given!r}")
    return seconds


class Patience:
    """The pauses between the tries of one read."""

    def __init__(self) -> None:
        self._start, self._pause = time.monotonic(), _FIRST_PAUSE

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def wait(self, fault: str) -> None:
        """Raises once the deadline has passed."""
        deadline = deadline_seconds()
        if (left := deadline - self.seconds) <= 0:
            raise StorageError(f"{fault}, and it stayed so for {deadline:g} s; {DEADLINE} sets how long to try")
        check_time_limit()
        time.sleep(max(min(self._pause * _jitter.uniform(0.5, 1), left, _limit.end - time.monotonic()), 0))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
