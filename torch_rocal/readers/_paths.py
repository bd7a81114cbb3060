"""Finding the files that a reader is given, and holding many paths in two arrays rather than an object each."""

import glob
import os
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from torch_rocal._decode.inputs import IS_PATH, Inputs

PathLike = str | os.PathLike[str]

LITTER = ("._", ".DS_Store", "__MACOSX", ".ipynb_checkpoints")  # How the names start that are never data.
_WINDOW_BYTES = 64 << 10  # Searching all the text at once would take a mask of its size.
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_EXPANDED = 10_000_000


def absolute(path: PathLike) -> str:
    """So that a later change of directory does no harm."""
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def as_list(paths: PathLike | Sequence[PathLike], name: str) -> list[str]:
    found = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not found:
        raise ValueError(f"{name} is an empty list")
    return [absolute(path) for path in found]


def find_files(paths: PathLike | Sequence[PathLike], names: str, kind: str) -> list[str]:
    """Each path is a file, a pattern with braces or wildcards, or a folder.

    Of a folder it takes, in order, the files whose whole names match the regular expression `names` in any case.
    """
    files = []
    for given in as_list(paths, "the path"):
        for pattern in [given] if os.path.exists(given) else _expand(given):
            is_literal = os.path.exists(pattern) or not glob.has_magic(pattern)
            matches = [pattern] if is_literal else [each for each in sorted(glob.glob(pattern)) if not _is_litter(each)]
            if not matches or not os.path.exists(matches[0]):
                raise FileNotFoundError(f"{pattern} does not exist, and matches no file")
            for path in matches:
                files += _in_folder(path, names, kind) if os.path.isdir(path) else [path]
    for file in files:
        if not os.path.isfile(file):  # A pipe would wait for ever.
            raise ValueError(f"{file} is not a regular file")
    return files


def _is_litter(path: str) -> bool:
    return os.path.basename(path).startswith(LITTER)


def _in_folder(folder: str, names: str, kind: str) -> list[str]:
    matching = [name for name in sorted(os.listdir(folder)) if re.fullmatch(names, name, re.IGNORECASE | re.DOTALL)]
    paths = [os.path.join(folder, name) for name in matching]
    found = [path for path in paths if not _is_litter(path) and not os.path.isdir(path)]
    if not found:
        raise FileNotFoundError(f"{folder} has no {kind}")
    return found


def _expand(pattern: str) -> list[str]:
    """As a shell does `{000..127}` and `{train,val}`."""
    braces = _BRACES.search(pattern)
    if not braces:
        return [pattern]
    first, last, words = braces.groups()
    ends = _expand(pattern[braces.end() :])
    if words is None and not 0 < (int(last) - int(first) + 1) * len(ends) <= _MOST_EXPANDED:
        raise ValueError(f"{braces[0]} in {pattern} must count upward, to at most {_MOST_EXPANDED:,} files")
    numbers = () if words is not None else range(int(first), int(last) + 1)
    middles = words.split(",") if words is not None else [str(number).zfill(len(first)) for number in numbers]
    return [pattern[: braces.start()] + middle + end for middle in middles for end in ends]


def pack(texts: Iterable[str]) -> NDArray[np.uint8]:
    """Each ends in a null byte."""
    return np.frombuffer(b"".join([os.fsencode(text) + b"\0" for text in texts]), np.uint8)


class Texts:
    def __init__(self, packed: NDArray[np.uint8]) -> None:
        self._text = packed
        windows = range(0, len(packed), _WINDOW_BYTES)
        ends = [np.flatnonzero(packed[at : at + _WINDOW_BYTES] == 0) + at + 1 for at in windows]
        self._starts = np.concatenate([np.zeros(1, np.int64), *ends])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> str:
        index = range(len(self))[index]
        return os.fsdecode(self._text[self._starts[index] : self._starts[index + 1] - 1].tobytes())


class Paths(Texts):
    def inputs(self, indices: NDArray[np.int64]) -> Inputs:
        """Those files."""
        return Inputs(self._starts[:-1][indices] + self._text.ctypes.data, np.full(len(indices), IS_PATH), self._text)

    def ranges(
        self,
        indices: NDArray[np.integer],
        offsets: NDArray[np.integer],
        lengths: NDArray[np.integer],
        names: Sequence[str],
    ) -> Inputs:
        """Parts of those files. No file stays open between reads."""
        addresses = self._starts[:-1][indices] + self._text.ctypes.data
        return Inputs(addresses, lengths.astype(np.int64), self._text, names, offsets.astype(np.int64))
