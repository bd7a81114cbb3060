"""What the readers of archives share: one index over many files, each sample a range of bytes in one of them."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from torch_rocal._decode.inputs import Inputs, Names
from torch_rocal.readers._base import Stored
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._paths import Paths, pack
from torch_rocal.readers._scanner import Scanner

COMPRESSED = r"(\.(gz|bz2|xz|zst))?"  # Such files are found too, to be refused rather than overlooked.
STEP_SAMPLES = 4096
_THREADS = 16  # They mostly wait for the disk.

# Takes a file's columns, its path and its index file, and gives the columns to keep. "ranges" has a row a sample.
Finish = Callable[[Arrays, str, str | None], Arrays]


class Shards(Stored):
    """A reader of archives."""

    def _open(
        self, files: list[str], index_files: list[str | None], scanner: Scanner, finish: Finish, *options: object
    ) -> None:
        """`options` are those that change what `finish` gives."""
        kind, key = type(self).__name__, (index_files, scanner.options, *options)
        name = f"archive{scanner.format}"
        self._index = cached(name, files, key, lambda scan: _index(files, index_files, scanner, finish, scan))
        self._paths = Paths(pack(files))
        self._firsts = np.concatenate([[0], self._index["counts"].cumsum()])
        empty = [files[number] for number in np.flatnonzero(self._index["counts"] == 0)]
        if len(empty) == len(files):
            others = f", nor in the {len(files) - 1} other files" if len(files) > 1 else ""
            raise ValueError(f"{kind} finds no samples in {files[0]}{others}")
        if empty:
            warnings.warn(f"{len(empty)} of {len(files)} files have no samples, such as {empty[0]}", stacklevel=3)

    def _count(self) -> int:
        return int(self._firsts[-1])

    def __repr__(self) -> str:
        more = f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else ""
        return f"{type(self).__name__}({self._paths[0]!r}{more}: {len(self)} samples)"

    def _inputs(self, indices: NDArray[np.int64], part: int = 0) -> Inputs:
        """Part 0 is the image."""
        offsets, lengths = self._index["ranges"][indices, part].T
        return self._paths.ranges(self._file_numbers(indices), offsets, lengths, Names(indices, self._name))

    def _file_numbers(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._firsts.searchsorted(indices, "right") - 1

    def _file(self, index: int) -> str:
        return self._paths[self._file_numbers(np.array([index]))[0]]

    def _name(self, index: int) -> str:
        return f"{self._file(index)} (record at byte {self._index['starts'][index]})"

    def _identity(self, index: int) -> str:
        offset, length = self._index["ranges"][index, 0]
        return f"{os.path.basename(self._file(index))} {offset} {length}"


def _index(files: list[str], index_files: list[str | None], scanner: Scanner, finish: Finish, scan: Scan) -> Arrays:
    for path in [*files, *filter(None, index_files)]:
        scan.watch(path)
    is_over, lock = threading.Event(), threading.Lock()

    def steps(path: str) -> Iterator[Arrays]:
        start: int | None = 0
        while start is not None:
            if is_over.is_set():
                raise CancelledError
            columns, count, start = scanner.step(path, start, STEP_SAMPLES)
            with lock:
                scan.advance(count)
            yield columns

    def index_one(path: str, index_file: str | None) -> Arrays:
        columns = finish(_joined(steps(path)), path, index_file)
        return columns | {"counts": np.array([len(columns["ranges"])], np.int64)}

    if len(files) == 1:
        return index_one(files[0], index_files[0])
    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            return _joined(pool.map(index_one, files, index_files))
        finally:
            is_over.set()


def _joined(parts: Iterable[Arrays]) -> Arrays:
    """Grows each column in place, where `np.concatenate` would hold it twice."""
    buffers: dict[str, bytearray] = {}
    counts: dict[str, int] = {}
    for part in parts:
        for name, array in part.items():
            buffers.setdefault(name, bytearray()).extend(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            counts[name] = counts.get(name, 0) + len(array)
    return {
        name: np.frombuffer(buffers[name], last.dtype).reshape(counts[name], *last.shape[1:])
        for name, last in part.items()
    }
