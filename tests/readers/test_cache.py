import fcntl
import multiprocessing
import os
import time

import numpy as np
import pytest

from torch_rocal._io.cache import FOLDER
from torch_rocal.readers import _cache


class Maker:
    def __init__(self, file, seconds=0):
        self.file, self.seconds, self.log = file, seconds, file.with_suffix(".log")
        file.write_bytes(b"abc")
        self.log.write_text("")

    def make(self, scan):
        scan.watch(str(self.file))
        with self.log.open("a") as log:
            log.write("x")
        time.sleep(self.seconds)
        scan.advance(7)
        return {"bytes": np.frombuffer(self.file.read_bytes(), np.uint8)}

    def index(self, *options):
        return _cache.cached("test", [str(self.file)], options, self.make)["bytes"].tobytes()

    @property
    def runs(self):
        return len(self.log.read_text())


def test_an_index_is_kept_until_its_data_or_options_change(keeps_indices, tmp_path):
    maker = Maker(tmp_path / "data")
    assert [maker.index(), maker.index(), maker.runs] == [b"abc", b"abc", 1]
    assert [maker.index(1), maker.runs] == [b"abc", 2]
    before = maker.file.stat()
    time.sleep(0.02)
    maker.file.write_bytes(b"xyz")
    os.utime(maker.file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [maker.index(), maker.index(), maker.runs] == [b"xyz", b"xyz", 3]
    assert {file.suffix for file in keeps_indices.iterdir()} == {".npz"}


def test_a_damaged_entry_never_gives_a_wrong_index(keeps_indices, tmp_path):
    maker = Maker(tmp_path / "data")
    maker.index()
    [file] = keeps_indices.iterdir()
    good = file.read_bytes()
    for at in range(0, len(good), 3):
        file.write_bytes(good[:at] + (bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] if at % 9 else b""))
        assert maker.index() == b"abc", at
    assert maker.runs > len(good) // 6


def test_data_that_has_just_changed_and_quick_indices_are_not_kept(keeps_indices, tmp_path, monkeypatch):
    maker = Maker(tmp_path / "data")
    for name in ("SETTLING_SECONDS", "WORTH_KEEPING_SECONDS"):
        with monkeypatch.context() as patch:
            patch.setattr(_cache, name, 1000)
            maker.index()
    assert maker.runs == 2 and not list(keeps_indices.iterdir())


def test_of_many_processes_one_makes_the_index(keeps_indices, tmp_path):
    maker = Maker(tmp_path / "data", 0.3)
    with multiprocessing.get_context("fork").Pool(6) as pool:
        assert pool.map(maker.index, [0] * 6, 1) == [b"abc"] * 6
    assert maker.runs == 1


def test_a_cache_that_cannot_be_written_only_warns(keeps_indices, tmp_path):
    keeps_indices.parent.write_text("a file where the folder should be")
    with pytest.warns(UserWarning, match=FOLDER):
        assert Maker(tmp_path / "data").index() == b"abc"


def test_only_slow_indexing_shows_progress(tmp_path, capsys, monkeypatch):
    Maker(tmp_path / "data").index()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(_cache, "QUIET_SECONDS", 0.01)
    Maker(tmp_path / "data", 0.15).index()
    assert "Indexing" in capsys.readouterr().err


def test_the_entries_that_were_used_longest_ago_make_room(keeps_indices, tmp_path, monkeypatch):
    maker = Maker(tmp_path / "data")
    for number in range(3):
        maker.index(number)
        os.utime(max(keeps_indices.iterdir(), key=os.path.getmtime), (number, number))
    limit = sum(map(os.path.getsize, keeps_indices.iterdir()))
    monkeypatch.setenv(_cache.LIMIT, str(limit))
    for number in (0, 3, 0, 2, 3):
        maker.index(number)
    assert maker.runs == 4 and sum(map(os.path.getsize, keeps_indices.iterdir())) == limit
    assert [maker.index(1), maker.runs] == [b"abc", 5]


def test_many_processes_keep_a_small_cache_within_its_limit(keeps_indices, tmp_path, monkeypatch):
    maker = Maker(tmp_path / "data")
    monkeypatch.setenv(_cache.LIMIT, "4000")
    with multiprocessing.get_context("fork").Pool(4) as pool:
        assert pool.map(maker.index, [number % 9 for number in range(90)], 1) == [b"abc"] * 90
    assert 0 < sum(map(os.path.getsize, keeps_indices.iterdir())) <= 4000


def test_what_killed_processes_left_is_deleted_and_nothing_else(keeps_indices, tmp_path):
    keeps_indices.mkdir(parents=True)
    stem = f"folder-{'0' * 32}"
    held, fresh, foreign = f"list-{'1' * 32}.lock", f"{stem}.02.draft", "notes.lock"
    for name in (f"{stem}.lock", f"{stem}.01.draft", held, foreign):
        (keeps_indices / name).touch()
        os.utime(keeps_indices / name, (0, 0))
    (keeps_indices / fresh).touch()
    with (keeps_indices / held).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        Maker(tmp_path / "data").index()
    assert {file.name for file in keeps_indices.iterdir() if file.suffix != ".npz"} == {held, fresh, foreign}


def test_an_index_over_the_limit_is_not_kept(keeps_indices, tmp_path, monkeypatch):
    maker = Maker(tmp_path / "data")
    monkeypatch.setenv(_cache.LIMIT, "0")
    assert maker.index() == b"abc"
    monkeypatch.setenv(_cache.LIMIT, "10")
    with pytest.warns(UserWarning, match=_cache.LIMIT):
        assert maker.index() == b"abc"
    assert not list(keeps_indices.iterdir())
    monkeypatch.setenv(_cache.LIMIT, "2G")
    with pytest.raises(ValueError, match="whole number of bytes"):
        maker.index()
