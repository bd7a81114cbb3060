import os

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
