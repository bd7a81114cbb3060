"""How many threads to use, and the Python threads that work in the background."""

import collections
import contextvars
import functools
import gc
import itertools
import math
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

THREADS = "TORCH_ROCAL_THREADS"
CGROUP = Path("/sys/fs/cgroup")
_FETCHING_THREADS = 64


def thread_count() -> int:
    """This process's share of the cores: what its affinity and its container allow, split among a node's ranks."""
    if text := os.environ.get(THREADS):
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"{THREADS} must be a positive integer, not {text!r}")
        return int(text)
    allowed, everything = len(os.sched_getaffinity(0)), os.cpu_count() or 1
    # A launcher that gives each rank its own cores has done the splitting already.
    share = min(everything, _container_cores(CGROUP)) / int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    return max(1, min(allowed, math.ceil(share)))


def usable_cores() -> int:
    """All that its affinity and its container allow, whatever other ranks there are."""
    return math.ceil(min(len(os.sched_getaffinity(0)), _container_cores(CGROUP)))


@functools.cache  # Readers ask for each batch.
def _container_cores(cgroup: Path) -> float:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
        except (OSError, ValueError):
            continue
        return int(quota) / int(period) if quota.isdecimal() else math.inf
    return math.inf


@functools.cache
def pillow_threads() -> ThreadPoolExecutor:
    return new_executor("torch_rocal-pillow", thread_count())


@functools.cache
def reading_threads() -> ThreadPoolExecutor:
    """For the formats that a library reads."""
    return new_executor("torch_rocal-reading", thread_count())


@functools.cache
def fetching_threads() -> ThreadPoolExecutor:
    """They mostly wait for a store."""
    return new_executor("torch_rocal-fetching", _FETCHING_THREADS)


class Ranked:
    """Has an executor take the waiting task of the lowest rank first."""

    def __init__(self, executor: ThreadPoolExecutor) -> None:
        self._executor, self._numbers = executor, itertools.count()
        self._waiting: queue.PriorityQueue[tuple[int, int, Future[Any], Callable[[], Any]]] = queue.PriorityQueue()

    def submit(self, rank: int, function: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._waiting.put((rank, next(self._numbers), future, function))
        self._executor.submit(self._run_first).add_done_callback(self._follow_cancelling)
        return future

    def _run_first(self) -> None:
        *_, future, function = self._waiting.get_nowait()
        if not future.set_running_or_notify_cancel():
            return
        try:
            result = function()
        except BaseException as error:
            future.set_exception(error)
            del future  # With the error's traceback it would be a cycle.
        else:
            future.set_result(result)

    def _follow_cancelling(self, turn: Future[None]) -> None:
        if turn.cancelled():
            self._waiting.get_nowait()[2].cancel()


@functools.cache
def ranked_pillow_threads() -> Ranked:
    return Ranked(pillow_threads())


# The garbage collector calls `move_to_end` with its phase, so the last is the latest. No Python runs for that.
_AT_REST = collections.OrderedDict.fromkeys(["start", "stop"])
_phases = _AT_REST.copy()


def may_wait_for_threads() -> bool:
    """Not on one of ours, nor in the garbage collector, which may have struck while a lock that they need is held."""
    return _phases == _AT_REST and not threading.current_thread().name.startswith("torch_rocal")


def is_exiting() -> bool:
    """Whether the interpreter is waiting for these threads, to end."""
    return threading._SHUTTING_DOWN  # type: ignore[attr-defined]


class _Executor(ThreadPoolExecutor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        """What it fetches counts for the loader that has asked."""
        return super().submit(contextvars.copy_context().run, function, *arguments, **options)


def new_executor(name: str, threads: int) -> ThreadPoolExecutor:
    executor = _Executor(threads, thread_name_prefix=name)
    # At exit an executor works through its whole queue, before any `atexit` function could stop it.
    threading._register_atexit(executor.shutdown, wait=False, cancel_futures=True)  # type: ignore[attr-defined]
    return executor


gc.callbacks.append(_phases.move_to_end)  # type: ignore[arg-type]
os.register_at_fork(after_in_child=pillow_threads.cache_clear)
os.register_at_fork(after_in_child=ranked_pillow_threads.cache_clear)
os.register_at_fork(after_in_child=reading_threads.cache_clear)
os.register_at_fork(after_in_child=fetching_threads.cache_clear)
