"""Asks the fetchers, which it starts as they are needed."""

import collections
import concurrent.futures.thread  # noqa: F401  Its call at exit is then registered before ours, and made after it.
import contextlib
import contextvars
import dataclasses
import importlib.util
import itertools
import os
import shlex
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from torch_rocal._io import processes
from torch_rocal._io.outages import StorageError, deadline_seconds, wait_for
from torch_rocal._threads import thread_count

REQUIREMENTS = ["obstore>=0.12", "boto3", "huggingface_hub>=1"]  # Of the extra `stores`.
COUNTS = ("fetched_bytes", "requests", "retries", "cache_hits")

_SETTINGS = (b"AWS_", b"GOOGLE_", b"AZURE_", b"HF_", b"TORCH_ROCAL_", b"XDG_CACHE_HOME", b"HOME")
_MODULES = {"s3": "boto3", "s3a": "boto3", "hf": "huggingface_hub"}  # Beside obstore.
_WARNING_SECONDS = 60
_CORES_A_FETCHER, _MOST_FETCHERS = 4, 4


@dataclasses.dataclass
class Account:
    """A loader's. It takes from the cache only objects that their store has confirmed `since` it was made."""

    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    since: float = dataclasses.field(default_factory=time.time)
    is_cached: bool = False  # Whether all that it has asked for last was.


account: contextvars.ContextVar[Account | None] = contextvars.ContextVar("account", default=None)


class Copy:
    """Bytes in a file, which stay for as long as this lives."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @property
    def path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self.descriptor}"

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.descriptor)

    def __reduce__(self) -> Any:
        raise TypeError("a fetched file cannot leave its process")


class _Call(NamedTuple):
    future: Future[Any]
    account: Account | None
    progress: Callable[[int], object] | None
    start: float

    def fail(self, error: Exception) -> None:
        if isinstance(error, StorageError):
            error._time = self.start
        self.future.set_exception(error)


class _Fetcher:
    def __init__(self, settings: dict[bytes, bytes]) -> None:
        self.settings, self.is_over = settings, False
        self.process, self._socket = processes.start("torch_rocal._io.fetcher")
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._numbers, self._sending, self._warned_at = itertools.count(), threading.Lock(), -float("inf")
        self._calls: dict[int, _Call] = {}
        threading.Thread(target=self._listen, name="torch_rocal-fetcher", daemon=True).start()

    @property
    def load(self) -> int:
        return len(self._calls)

    def call(self, message: tuple[Any, ...], progress: Callable[[int], object] | None) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._calls[number := next(self._numbers)] = _Call(future, account.get(), progress, time.monotonic())
        with contextlib.suppress(OSError), self._sending:
            self._connection.send((number, *message))
        if self.is_over:
            self._fail()
        return future

    def retire(self) -> None:
        """It ends once it has answered."""
        self.settings = {}
        if not self._calls:
            self.end()

    def end(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connection.close()
        self._socket.close()

    def _listen(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while self.settings or self._calls:
                    self._take(*self._connection.recv())
        finally:
            self.is_over = True
            self.end()
            self._fail()
            self.process.wait()
            with self._sending:
                self.close()

    def _take(self, number: int, kind: str, value: Any) -> None:
        own = self._calls[number]
        if kind == "progress":
            return own.progress and own.progress(value)  # type: ignore[return-value]
        if kind == "outage":
            return self._warn(value)
        result, counts = (self._received(), value) if kind == "descriptor" else value
        del self._calls[number]
        count(own.account, counts)
        own.fail(result) if isinstance(result, Exception) else own.future.set_result(result)

    def _received(self) -> Copy | StorageError:
        try:
            [descriptor] = reduction.recvfds(self._socket, 1)
        except RuntimeError:
            return StorageError("this process has too many open files to take a fetched one; raise `ulimit -n`")
        os.set_inheritable(descriptor, False)
        return Copy(descriptor)

    def _warn(self, fault: str) -> None:
        if time.monotonic() > self._warned_at + _WARNING_SECONDS:
            self._warned_at = time.monotonic()
            with contextlib.suppress(Warning):
                warnings.warn(f"{fault}; it is tried again for up to {deadline_seconds():g} s", stacklevel=1)

    def _fail(self) -> None:
        while self._calls:
            with contextlib.suppress(KeyError):
                self._calls.popitem()[1].fail(StorageError("the process that fetches objects has ended"))


_lock, _counting = threading.Lock(), threading.Lock()
_fetchers: list[_Fetcher] = []
_is_exiting = False


def count(own: Account | None, counts: Mapping[str, int]) -> None:
    if own is not None:
        with _counting:
            own.counts.update(counts)
        own.is_cached = not counts.get("requests")


def fetcher_count(url: str) -> int:
    """One process cannot fill a fast link, because of its GIL. So a loader that has the cores for it takes several.

    A loader's workers have one each. Hugging Face's hub would be asked for a file's commit by each.
    """
    data = sys.modules.get("torch.utils.data")
    if account.get() is None or url.startswith("hf://") or (data and data.get_worker_info()):
        return 1
    return min(max(thread_count() // _CORES_A_FETCHER, 1), _MOST_FETCHERS)


def ask(method: str, url: str, *arguments: Any, progress: Callable[[int], object] | None = None) -> Any:
    wait_for(future := call(method, url, *arguments, progress=progress))
    return future.result()


def call(method: str, url: str, *arguments: Any, progress: Callable[[int], object] | None = None) -> Future[Any]:
    """The methods are those of `Call` in fetcher.py. `url` is one of those that the arguments name."""
    _require("obstore")
    _require(_MODULES.get(url.partition("://")[0], "obstore"))
    # The libraries read their settings once, so other settings need another process.
    settings = {b"": b""} | {name: os.environb[name] for name in os.environb if name.startswith(_SETTINGS)}
    with _lock:
        if _is_exiting:
            raise StorageError("nothing is fetched while the program exits")
        _fetchers[:] = [each for each in _fetchers if not each.is_over]
        for each in _fetchers:
            if each.settings != settings:
                each.retire()
        most = fetcher_count(url)
        current = [each for each in _fetchers if each.settings][:most]
        if len(current) < most and all(each.load for each in current):
            deadline_seconds()
            current.append(_Fetcher(settings))
            _fetchers.append(current[-1])
        return min(current, key=lambda each: each.load).call((method, arguments, most), progress)


_found: set[str] = set()


def _require(module: str) -> None:
    if module not in _found and importlib.util.find_spec(module) is None:
        command = shlex.join(["pip", "install", *REQUIREMENTS])
        raise ModuleNotFoundError(f"URLs need the {module} package, of the [stores] extra: {command}", name=module)
    _found.add(module)


def _at_exit() -> None:
    """Before the threads that wait for answers are joined."""
    global _is_exiting
    with _lock:  # One may be starting.
        _is_exiting = True
    for fetcher in _fetchers:
        fetcher.end()


def _after_fork() -> None:
    """A fetcher ends when the last copy of its parent's socket is closed."""
    global _lock, _counting, _is_exiting
    _lock, _counting, _is_exiting = threading.Lock(), threading.Lock(), False
    while _fetchers:
        (fetcher := _fetchers.pop()).process.poll()  # It is no child of this process, and so counts as ended.
        fetcher.close()


threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_after_fork)
