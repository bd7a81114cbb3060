"""The index files of DALI, rocAL and MXNet. They vouch that an archive still has all that it was written with."""

import array
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from torch_rocal._io import files as storage
from torch_rocal.readers._paths import PathLike, find_files

_NUMBER = rb"(\d{1,18})"
_KEY_AND_OFFSET = re.compile(rb"\S+\s+" + _NUMBER)
_OFFSET_AND_SIZE = re.compile(_NUMBER + rb"\s+\d+")
_TAR_HEADER = re.compile(rb"v1\.\d+\s+" + _NUMBER)
_TAR_PART = re.compile(rb"(?:^|\s)(\S+) " + _NUMBER + b" " + _NUMBER + rb"(?!\S)")  # A name may follow, with spaces.
_TAR_BLOCK_BYTES = 512
_MOST_LINE_BYTES = 1 << 20
_ADVICE = "one of them is damaged or out of date, or they do not belong together"


def pair(index: bool | PathLike | Sequence[PathLike] | None, files: list[str]) -> list[str | None]:
    """An index file for each archive, in order."""
    if index is None or index is False:
        return [None] * len(files)
    if index is True:
        raise TypeError("this format's index files have no fixed place; pass index= their folder, a pattern or a list")
    found = find_files(index, r".*\.(idx|index)", ".idx files")
    if len(found) != len(files):
        raise ValueError(f"there are {len(files)} archives but {len(found)} index files, the first being {found[0]}")
    return list(found)


def record_starts(index_file: str, *, has_keys: bool) -> NDArray[np.int64]:
    """Sorted. Each line is `key offset` or else `offset size`, in any order."""
    pattern, form = (_KEY_AND_OFFSET, "key offset") if has_keys else (_OFFSET_AND_SIZE, "offset size")
    offsets = array.array("q")
    for number, line in _lines(index_file):
        if not (found := pattern.fullmatch(line)):
            raise ValueError(f"{index_file}, line {number}: expected `{form}`, not {line[:60]!r}")
        offsets.append(int(found[1]))
    return np.sort(np.frombuffer(offsets, np.int64))


def check_records(index_file: str, path: str, starts: NDArray[np.int64], *, has_keys: bool) -> None:
    listed = record_starts(index_file, has_keys=has_keys)
    if len(lost := listed[~_among(listed, starts)]):
        raise ValueError(f"{path}, at byte {lost.min()}: no record starts here, as {index_file} says; {_ADVICE}")
    if len(extra := starts[~_among(starts, listed)]):
        raise ValueError(f"{path}, at byte {extra[0]}: this record is not in {index_file}; {_ADVICE}")


def sample_starts(index_file: str) -> NDArray[np.int64]:
    """In a tar. Each sample's headers start where the one before it ends."""
    ends = array.array("q", [0])
    for _, line in itertools.islice(_lines(index_file), 1, None):
        end = max((int(offset) + int(size) for _, offset, size in _TAR_PART.findall(line)), default=0)
        ends.append(max(end + -end % _TAR_BLOCK_BYTES, ends[-1]))
    return np.frombuffer(ends, np.int64)[:-1]


def check_members(index_file: str, path: str, ranges: NDArray[np.int64], images: Collection[str]) -> None:
    """After `v1.<n> <samples>`, each line is a sample: `extension offset size [name]` for each part.

    `ranges` has the offset and size of each sample's parts, the image first. `images` are the extensions of images.
    """
    lines = _lines(index_file)
    if not (header := _TAR_HEADER.fullmatch(next(lines, (1, b""))[1])):
        raise ValueError(f"{index_file}, line 1: expected a version and a count, such as `v1.2 1000`")
    extensions = {each.encode() for each in images}
    pictured = ranges[ranges[:, 0, 0] >= 0] if (ranges[:, 0, 0] < 0).any() else ranges
    count = matched = 0
    for count, (number, line) in enumerate(lines, 1):  # noqa: B007
        parts = _TAR_PART.findall(line)
        if not parts:
            raise ValueError(f"{index_file}, line {number}: expected `extension offset size`, not {line[:60]!r}")
        if not any(extension.lower() in extensions for extension, _, _ in parts):
            continue
        listed = [[int(offset), int(size)] for _, offset, size in parts]
        if matched == len(pictured) or any(part[0] >= 0 and part not in listed for part in pictured[matched].tolist()):
            place = f"{path}, at byte {listed[0][0]}"
            raise ValueError(f"{place}: the sample on line {number} of {index_file} is not here; {_ADVICE}")
        matched += 1
    if count != int(header[1]):
        raise ValueError(f"{index_file}, line 1: it announces {int(header[1])} samples, but {count} follow")
    if matched < len(pictured):
        raise ValueError(f"{path}, at byte {pictured[matched, 0, 0]}: this image is not in {index_file}; {_ADVICE}")


def _among(values: NDArray[np.int64], ordered: NDArray[np.int64]) -> NDArray[np.bool_]:
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def _lines(index_file: str) -> Iterator[tuple[int, bytes]]:
    with storage.open(index_file, "rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MOST_LINE_BYTES), b""), 1):
            if stripped := line.strip():
                yield number, stripped
