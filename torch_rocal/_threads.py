"""How many threads to use, and the Python threads that work in the background."""

import functools
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

THREADS = "TORCH_ROCAL_THREADS"
CGROUP = Path("/sys/fs/cgroup")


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
    return _executor("torch_rocal-pillow", thread_count())


@functools.cache
def reading_threads() -> ThreadPoolExecutor:
    """For the formats that a library reads."""
    return _executor("torch_rocal-reading", thread_count())


def is_exiting() -> bool:
    """Whether the interpreter is waiting for these threads, to end."""
    return threading._SHUTTING_DOWN  # type: ignore[attr-defined]


def _executor(name: str, threads: int) -> ThreadPoolExecutor:
    executor = ThreadPoolExecutor(threads, thread_name_prefix=name)
    # At exit an executor works through its whole queue, before any `atexit` function could stop it.
    threading._register_atexit(executor.shutdown, wait=False, cancel_futures=True)  # type: ignore[attr-defined]
    return executor


os.register_at_fork(after_in_child=pillow_threads.cache_clear)
os.register_at_fork(after_in_child=reading_threads.cache_clear)
