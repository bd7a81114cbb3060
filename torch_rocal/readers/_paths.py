"""Finding the files that a reader is given, and holding many paths in two arrays rather than an object each."""

import fnmatch
import functools
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import GUARD_COLUMNS, IS_PATH, STAMP, Inputs
from torch_rocal._codecs.stamps import check_unchanged, read_unchanged, stamp_of
from torch_rocal._io.client import Copy
from torch_rocal._io.files import copy_of, is_file
from torch_rocal._io.urls import SCHEMES, Url, checked, is_url, shown, whole
from torch_rocal.readers import _objects as objects

PathLike = str | os.PathLike[str]

LITTER = ("._", ".DS_Store", "__MACOSX", ".ipynb_checkpoints")  # How the names start that are never data.
_WINDOW_BYTES = 64 << 10  # Searching all the text at once would take a mask of its size.
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_EXPANDED = 10_000_000
SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
_NUMBERED = re.compile(r"(?P<stem>.*?)(?<!\d)(?P<number>\d{1,6})[-_]of[-_](?P<total>\d{1,6})(?!\d).*", re.DOTALL)


def absolute(path: PathLike) -> str:
    """So that a later change of directory does no harm."""
    if is_url(path) and not os.path.exists(path):
        return checked(path)  # type: ignore[arg-type]
    if (scheme := os.fspath(path).partition(":/")[0]) in SCHEMES and not os.path.exists(f"{scheme}:"):
        raise ValueError(f"give a {scheme}:// URL as a string, since pathlib removes one of its two slashes")
    if os.fspath(path).startswith("pipe:") and not os.path.exists(path):
        raise ValueError("readers run no commands; in place of pipe:, give the URL that the command reads")
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def as_list(paths: PathLike | Sequence[PathLike], name: str) -> list[str]:
    found = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not found:
        raise ValueError(f"{name} is an empty list")
    return [absolute(path) for path in found]


def find_files(paths: PathLike | Sequence[PathLike], names: str, kind: str, *, are_shards: bool = True) -> list[str]:
    """Each path is a file, a pattern with braces or wildcards, or a folder.

    Of a folder it takes, in order, the files whose whole names match the regular expression `names` in any case.
    If they `are_shards`, their names may not be those of several splits, nor leave a gap in a numbered set. `**` stands
    for any depth of folders.
    """
    files: list[str] = []
    patterns: dict[str, str] = {}
    for is_remote, given in itertools.groupby(as_list(paths, "the path"), is_url):
        for path, pattern, found in (_find_objects if is_remote else _find_here)(list(given), names, kind, are_shards):
            if are_shards:
                _check_one_split(path, found)
                patterns |= dict.fromkeys(found, pattern)
            files += found
    check_whole_sets(patterns)
    return files


# These two give each file or folder that is named, the pattern of the names that were taken, and its files.
Found = Iterator[tuple[str, str, list[str]]]


def _find_here(paths: list[str], names: str, kind: str, are_shards: bool) -> Found:
    for pattern in (each for given in paths for each in ([given] if os.path.exists(given) else _expand(given))):
        is_literal = os.path.exists(pattern) or not glob.has_magic(pattern)
        matches = [pattern] if is_literal else _glob(pattern, names)
        if not matches or not os.path.exists(matches[0]):
            raise FileNotFoundError(f"{pattern} does not exist, and matches no file")
        if are_shards and os.path.basename(pattern.rstrip(os.sep)) == "**":
            _check_one_split(pattern.rstrip(f"*{os.sep}"), matches)
        for path in matches:
            found = _in_folder(path, names, kind) if os.path.isdir(path) else [path]
            for file in found:
                if not os.path.isfile(file):  # A pipe would wait for ever.
                    raise ValueError(f"{file} is not a regular file")
            yield path, "*" if os.path.isdir(path) else os.path.basename(pattern), found


def _find_objects(urls: list[str], names: str, kind: str, are_shards: bool) -> Found:
    def is_wanted(url: str) -> bool:
        return _is_named(os.path.basename(url), names) and not _is_litter(url)

    patterns = [url if each == url else Url(whole(url).replace(url, each, 1)) for url in urls for each in _expand(url)]
    literals = iter(objects.look_up([each for each in patterns if not objects.has_wildcards(each)]))
    for pattern in patterns:
        found: list[str]
        if objects.has_wildcards(pattern):
            found = [url for url in objects.matching(pattern, is_wanted) if not _is_litter(url)]
            name = os.path.basename(pattern.rstrip("/"))
            if are_shards and name == "**":
                _check_one_split(pattern.rstrip("*/"), found)
            yield from ((each, name, [each]) for each in found)
        elif (url := next(literals)).info is not None:
            found = [url]
            yield url, os.path.basename(url), found
        elif found := [url for url in objects.in_folder(pattern) if is_wanted(url)]:
            yield pattern, "*", list(found)
        if not found:
            raise FileNotFoundError(f"{pattern} does not exist, and matches no {kind}")


def check_whole_sets(patterns: Mapping[str, str]) -> None:
    """Raises if a shard such as `train-00002-of-00004` is missing, and would have been taken if it were there.

    `patterns` has each file, and the pattern that its name was found by.
    """
    sets: dict[tuple[str, int], dict[str, dict[int, str]]] = {}
    for file in patterns:
        folder, name = os.path.split(file)
        if parts := _NUMBERED.fullmatch(name):
            folders = sets.setdefault((parts["stem"], int(parts["total"])), {})
            folders.setdefault(folder, {})[int(parts["number"])] = file
    for (_, total), folders in sets.items():
        together = {number: file for shards in folders.values() for number, file in shards.items()}
        is_spread = len(together) == sum(map(len, folders.values()))  # One set, over several folders.
        for shards in [together] if is_spread else folders.values():
            _check_whole_set(shards, total, patterns)


def _check_whole_set(shards: dict[int, str], total: int, patterns: Mapping[str, str]) -> None:
    folder, name = os.path.split(shards[min(shards)])
    parts = _NUMBERED.fullmatch(name)
    assert parts is not None

    def sibling(number: int) -> str:
        return parts["stem"] + str(number).zfill(len(parts["number"])) + name[parts.end("number") :]

    first = int(0 not in shards and (total in shards or is_file(os.path.join(folder, sibling(total)))))
    wildcards = {patterns[file] for file in shards.values() if glob.has_magic(patterns[file])}
    absent = (number for number in range(first, first + total) if wildcards and number not in shards)
    if missing := [each for each in absent if any(fnmatch.fnmatchcase(sibling(each), one) for one in wildcards)]:
        raise FileNotFoundError(
            f"{folder} lacks {len(missing)} of the {total} shards of the set that {name} belongs to, the first being "
            f"number {missing[0]}; fetch what is missing, or to read only some, name them in a list or with braces"
        )


def _glob(pattern: str, names: str) -> list[str]:
    pattern = pattern.removesuffix(os.sep) if pattern.endswith(f"**{os.sep}") else pattern
    matches = [each for each in sorted(glob.glob(pattern, recursive=True)) if not _is_litter(each)]
    if "**" not in pattern.split(os.sep):
        return matches
    if os.path.basename(pattern) == "**":  # It matches folders, and all that is in them too.
        matches = [each for each in matches if _is_named(os.path.basename(each), names) and not os.path.isdir(each)]
    parents = {os.path.dirname(each) for each in matches if os.path.isfile(each)}
    matches = [each for each in matches if each not in parents]  # Or their files would come twice.
    real_folder = functools.cache(os.path.realpath)
    once: dict[tuple[str, str], str] = {}  # Links may lead to a folder by several ways.
    for each in sorted(matches, key=len):
        once.setdefault((real_folder(os.path.dirname(each)), os.path.basename(each)), each)
    return sorted(once.values())


def _check_one_split(folder: str, files: list[str]) -> None:
    """Datasets are published with all their splits in one folder, and a model must not train on them all."""
    splits: dict[str, str] = {}
    for name in (file.removeprefix(folder).lstrip(os.sep) for file in files):
        if words := SPLIT.findall(name.lower()):
            splits.setdefault(" ".join(words), name)
    if len(splits) > 1:
        first, second, *_ = splits.values()
        ending = os.path.splitext(first)[1]
        raise ValueError(
            f"{folder} has files of several splits, such as {first} and {second}; choose with a pattern, such as "
            f"{os.path.join(folder, '*train*' + (ending if ending[1:].isalpha() else ''))}"
        )


def _is_named(name: str, names: str) -> bool:
    return bool(re.fullmatch(names, name, re.IGNORECASE | re.DOTALL))


def _is_litter(path: str) -> bool:
    return os.path.basename(path).startswith(LITTER)


def _in_folder(folder: str, names: str, kind: str) -> list[str]:
    matching = [name for name in sorted(os.listdir(folder)) if _is_named(name, names)]
    paths = [os.path.join(folder, name) for name in matching]
    found = [path for path in paths if not _is_litter(path) and not os.path.isdir(path)]
    if not found:
        is_nested = any(os.path.isdir(os.path.join(folder, name)) for name in os.listdir(folder))
        hint = f"; name one of its subfolders, or take those in all of them with {os.path.join(folder, '**')}"
        raise FileNotFoundError(f"{folder} has no {kind}{hint if is_nested else ''}")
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
    return np.frombuffer(b"".join([os.fsencode(whole(text)) + b"\0" for text in texts]), np.uint8)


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

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


class Paths(Texts):
    def __init__(self, packed: NDArray[np.uint8]) -> None:
        super().__init__(packed)
        self._has_urls = bool((packed[self._starts[:-1]] != ord("/")).any())  # The others are absolute.

    def __getitem__(self, index: int) -> str:
        return shown(super().__getitem__(index))

    def inputs(self, indices: NDArray[np.int64]) -> Inputs:
        """Those files."""
        addresses = self._starts[indices] + self._text.ctypes.data
        return Inputs(addresses, np.full(len(indices), IS_PATH), self._text, has_urls=self._has_urls)


class Archives:
    """Files that are read in parts, for as long as they stay as they are now. Make it before their index.

    It gives their names. An object is fetched whole, unless it comes with a copy.
    """

    def __init__(self, files: Sequence[str], copies: Sequence[Copy] | None = None) -> None:
        self._names = list(files)
        self._copies = [copy_of(file) if is_url(file) else None for file in files] if copies is None else copies
        pairs = zip(files, self._copies, strict=True)
        self.local = Paths(pack(name if copy is None else copy.path for name, copy in pairs))
        self._stamps = np.array([stamp_of(file) for file in self.local], np.int64)
        self.sizes = self._stamps[:, 0]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (Archives, (self._names,)) if any(self._copies) else super().__reduce_ex__(protocol)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> str:
        return self._names[index]

    def check(self, index: int) -> None:
        check_unchanged(self[index], self._stamps[index].tolist(), stamp_of(self.local[index]))

    def read(self, index: int, offset: int, length: int) -> bytes:
        return read_unchanged(self.local[index], self._stamps[index].tolist(), offset, length)

    def ranges(
        self,
        indices: NDArray[np.integer],
        offsets: NDArray[np.integer],
        lengths: NDArray[np.integer],
        names: Sequence[str],
    ) -> Inputs:
        """Parts of those files. No file stays open between reads, but for the copies."""
        addresses = self.local.inputs(indices).addresses  # type: ignore[arg-type]
        guards = np.zeros((len(indices), GUARD_COLUMNS), np.int64)
        guards[:, STAMP] = self._stamps[indices]
        return Inputs(addresses, lengths.astype(np.int64), self, names, offsets.astype(np.int64), guards=guards)
