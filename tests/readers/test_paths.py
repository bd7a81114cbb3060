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
