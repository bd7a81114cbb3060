import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from torch_rocal import _threads


@pytest.mark.parametrize(
    ("allowed", "files", "ranks", "expected"),
    [
        (64, {}, "", 64),
        (4, {}, "", 4),
        (64, {}, "8", 8),
        (8, {}, "8", 8),
        (64, {"cpu.max": "max 100000"}, "", 64),
        (64, {"cpu.max": "1200000 100000"}, "4", 3),
        (64, {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 1),
        (64, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 64),
    ],
)
def test_threads_follow_affinity_container_and_ranks(monkeypatch, tmp_path, allowed, files, ranks, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_threads, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    monkeypatch.delenv(_threads.THREADS, raising=False)
    assert _threads.thread_count() == expected


def test_the_variable_overrides_them(monkeypatch):
    monkeypatch.setenv(_threads.THREADS, "37")
    assert _threads.thread_count() == 37
    monkeypatch.setenv(_threads.THREADS, "0")
    with pytest.raises(ValueError, match="positive integer"):
        _threads.thread_count()


def test_ranked_tasks_run_in_order_of_rank_and_report_errors():
    go, order = threading.Event(), []
    with ThreadPoolExecutor(1) as executor:
        executor.submit(go.wait, 60)
        ranked = _threads.Ranked(executor)
        tasks = [ranked.submit(int(name[0]), functools.partial(order.append, name)) for name in ("2", "1b", "3", "1a")]
        failing = ranked.submit(0, lambda: 1 / 0)
        assert tasks[2].cancel()
        go.set()
    assert order == ["1b", "1a", "2"] and isinstance(failing.exception(), ZeroDivisionError)


def test_ranked_tasks_are_cancelled_with_their_executor():
    go, executor = threading.Event(), ThreadPoolExecutor(1)
    executor.submit(go.wait, 60)
    task = _threads.Ranked(executor).submit(0, list)
    executor.shutdown(wait=False, cancel_futures=True)
    go.set()
    assert task.cancelled()
