import os

import pytest

from torch_rocal.readers._paths import find_files


@pytest.fixture
def find(tmp_path):
    for name in ("a-08.tar", "a-09.tar", "a-10.TAR", "b-09.tar", "._a-08.tar", "notes.txt", "odd[1]{2,3}.bin"):
        (tmp_path / name).touch()
    (tmp_path / "folder.tar").mkdir()
    return lambda *paths: [
        os.path.basename(path) for path in find_files([tmp_path / path for path in paths], r".*\.tar", "tars")
    ]


def test_files_folders_braces_and_wildcards(find):
    assert find("") == ["a-08.tar", "a-09.tar", "a-10.TAR", "b-09.tar"]
    assert find("a-{08..10}.*") == ["a-08.tar", "a-09.tar", "a-10.TAR"]
    assert find("{b,a}-{09..09}.tar", "notes.txt") == ["b-09.tar", "a-09.tar", "notes.txt"]
    assert find("odd[1]{2,3}.bin") == ["odd[1]{2,3}.bin"]


def test_nothing_is_left_out_in_silence(find, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in [("a-{08..11}.*", "a-11"), ("c*", "matches no file"), ("folder.tar", "has no tars")]:
        with pytest.raises(FileNotFoundError, match=message):
            find(path)
    for path, message in [("a-{9..8}.tar", "count upward"), ("{0..99999999999}", "at most"), ("pipe", "regular")]:
        with pytest.raises(ValueError, match=message):
            find(path)


def test_two_stars_go_to_any_depth_once(find, tmp_path):
    for name in ("top/1.tar", "top/a/2.tar", "top/a/b/3.tar", "top/a/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "top/a/loop").symlink_to(tmp_path / "top")
    assert find("top/**/*.tar") == find("top/**") == ["1.tar", "2.tar", "3.tar"]
    (tmp_path / "top/a/b/b.tar").touch()
    assert find("top/**/b*") == ["b.tar"]
    (tmp_path / "top/1.tar").unlink()
    with pytest.raises(FileNotFoundError, match=r"subfolders.*top/\*\*"):
        find("top")


@pytest.mark.parametrize(
    "names", [("train-0.tar", "test-0.tar"), ("x_train.tar", "x_val.tar"), ("train/0.tar", "validation/0.tar")]
)
def test_splits_are_mixed_only_on_request(find, tmp_path, names):
    for name in names:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).touch()
    with pytest.raises(ValueError, match="several splits"):
        find("data/**" if "/" in names[0] else "data")
    assert len(find("data/**/*.tar")) == 2 and len(find("data/*train*")) == 1


@pytest.mark.parametrize(("address", "message"), [("ftp://a/b.tar", "no store"), ("pipe:cat a.tar", "run no commands")])
def test_an_address_is_no_path(address, message):
    with pytest.raises(ValueError, match=message):
        find_files(address, ".*", "files")


def write_set(folder, form, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / form.format(number)).touch()


@pytest.mark.parametrize(
    ("form", "first"), [("train-{:05}-of-00004.tar", 0), ("p1-{0:05}-of-00004-{0}f3a.tar", 0), ("{}_of_4.tar", 1)]
)
@pytest.mark.parametrize("path", ["set", "set/*", "set/*of*.tar", "se*", "set/**"])
@pytest.mark.parametrize("lost", [0, 2, 3])
def test_a_numbered_set_must_be_whole(find, tmp_path, form, first, path, lost):
    write_set(tmp_path / "set", form, range(first, first + 4))
    assert len(find(path)) == 4
    (tmp_path / "set" / form.format(first + lost)).unlink()
    with pytest.raises(FileNotFoundError, match="set lacks 1 of the 4 shards"):
        find(path)


@pytest.mark.parametrize("first", [0, 1])
def test_some_shards_of_a_set_can_be_named(find, tmp_path, first):
    write_set(tmp_path / "set", "x-{:02}-of-12.tar", {*range(first, first + 12)} - {10})
    assert len(find("set/x-01-of-12.tar", "set/x-11-of-12.tar")) == 2
    assert len(find("set/x-{01..03}-of-*")) == len(find("set/x-0[123]-*")) == 3
    assert len(find("set/x-0*")) == 10 - first
    with pytest.raises(FileNotFoundError, match="the first being number 10"):
        find("set/x-1*")


def test_a_set_may_be_spread_over_folders_but_not_borrow_from_another(find, tmp_path):
    for folder, numbers in {"one": [0, 1], "two": [2], "whole": [0, 1, 2]}.items():
        write_set(tmp_path / folder, "x-{}-of-3.tar", numbers)
    assert len(find("one", "two")) == 3
    with pytest.raises(FileNotFoundError, match="one lacks 1 of the 3 shards"):
        find("whole", "one")
