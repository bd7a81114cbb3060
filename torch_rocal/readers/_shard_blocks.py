"""Archives that cannot be read a sample at a time, since they lie in a store or are compressed.

A *block* is such an archive, or a run of its samples if an index file tells where those start. It is fetched or
unpacked whole, and is then read as a local archive would be.
"""

import dataclasses
import itertools
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.stamps import check_unchanged, stamp_of
from torch_rocal._io import files, unpacking
from torch_rocal._io.cache import Cache, digest
from torch_rocal._io.client import Copy
from torch_rocal._io.urls import identity, is_url
from torch_rocal.readers._blocks import Blocks
from torch_rocal.readers._cache import Arrays, Scan, cached, joined
from torch_rocal.readers._shard_counts import given_counts, listed_counts

Counts = Mapping[str, int] | Sequence[int] | str | None
# Takes a local archive, and its index file. "counts" has how many samples it holds.
Indexer = Callable[[str, str | None], Arrays]

WINDOW_BYTES = 1 << 30
BLOCK_BYTES = 32 << 20
SLOTS = 1 << 32  # That a block has among the samples' numbers, while their count is not known.
SCANNED_BYTES, SCANNED_FILES = 256 << 20, 256  # So little is read whole to be counted.
_MOST_BLOCKS_A_WINDOW = 128  # Each holds a descriptor.
_MOST_INDEX_FILES = 1024  # That are read though the counts are known.


class Held(NamedTuple):
    number: int
    copy: Copy | None
    arrays: Arrays  # Its index.
    damage: str | None = None  # Then it has no copy, its index has only a count, and all its samples are bad.


@dataclasses.dataclass
class Format:
    """What a reader tells of its archives."""

    name: str
    options: tuple[object, ...]  # All that changes an index.
    indexer: Indexer
    starts: Callable[[str], NDArray[np.int64]]  # Of the samples that an index file lists.
    is_plain: Callable[[str], bool]  # Whether a file that starts as a compressed one does is an archive after all.
    is_whole: Callable[[str], bool]  # Whether its structure is sound, whatever its samples hold.
    may_skip: bool = False  # Some samples, so that no count made by others holds.


class ShardBlocks:
    """The blocks of one reader.

    Attributes:
        counts: Of each block's samples; None if those are known only as the blocks are read.
        indices: Those of the blocks that have been read, by number.
    """

    def __init__(self, paths: list[str], index_files: list[str | None], kind: Format, window_bytes: int) -> None:
        if operator.index(window_bytes) < 1:
            raise ValueError(f"window_bytes must be positive, not {window_bytes}")
        self.paths, self.window_bytes, self._index_files, self._kind = paths, int(window_bytes), index_files, kind
        self._versions: list[Any] = [files.info_of(path) if is_url(path) else stamp_of(path) for path in paths]
        self.counts: NDArray[np.int64] | None = None
        self.indices: dict[int, Arrays] = {}
        self._is_scanned = False
        self._cut(np.array([(file, 0, version[0]) for file, version in enumerate(self._versions)], np.int64))

    def count(self, counts: Counts) -> bool:
        """By what is given or lies beside the archives. Returns whether they should be scanned instead."""
        if isinstance(counts, str):
            if counts != "scan":
                raise ValueError(f'counts must be "scan", a list or a dict, not {counts!r}')
            return True
        is_remote = all(map(is_url, self.paths))
        if counts is not None:
            self.counts = np.array(given_counts(self.paths, counts))
        elif is_remote and not self._kind.may_skip and (listed := listed_counts(self.paths)):
            self.counts = np.array(listed)
        is_packed = any(path.lower().endswith(unpacking.ENDINGS) for path in self.paths)
        is_wanted = self.counts is None or len(self.paths) <= _MOST_INDEX_FILES
        if is_remote and all(self._index_files) and is_wanted and not (is_packed or self._kind.may_skip):
            paths = [*self.paths, *filter(None, self._index_files)]
            table = cached("blocks", paths, (self._kind.name, BLOCK_BYTES), self._by_index_files)["blocks"]
            self._cut(table[:, :3])
            self.counts = table[:, 3]
        is_small = len(self.paths) <= SCANNED_FILES and self._table[:, 2].sum() <= SCANNED_BYTES
        return self.counts is None and (is_small or not is_remote)

    def scan(self) -> Arrays:
        """The index of all, for which each is read once."""

        def make(scan: Scan) -> Arrays:
            for path in self.paths:
                scan.watch(path)
            numbers = np.arange(len(self.paths))
            blocks = Blocks(
                np.append(numbers, len(numbers)), self.sizes, self.window_bytes, self._load, "", fetches=True
            )
            blocks.expect(numbers)

            def index_of(number: int) -> Arrays:
                [(held, _, _)] = blocks.get(np.array([number]))
                scan.advance(int(held.arrays["counts"][0]))
                return held.arrays

            return joined(map(index_of, numbers.tolist()))

        self._is_scanned = True
        key = (self._index_files, *self._kind.options)
        return cached(f"{self._kind.name}-in-blocks", self.paths, key, make)

    @property
    def starts(self) -> NDArray[np.int64]:
        """Each block's first sample, and then the end."""
        return np.append(0, self.counts.cumsum()) if self.counts is not None else np.arange(len(self.sizes) + 1) * SLOTS

    def name(self, number: int) -> str:
        return self.paths[self._table[number, 0]]

    def offset(self, number: int) -> int:
        return int(self._table[number, 1])

    def identity(self, number: int) -> str:
        """Saved states depend on this."""
        _, start, end = self._table[number].tolist()
        return f"{os.path.basename(self.name(number))} {start} {end}, windows of {self.window_bytes}"

    def digest(self) -> str:
        return digest(*map(self.identity, range(len(self.sizes))))

    def reader(self, title: str) -> Blocks[Held]:
        return Blocks(self.starts, self.sizes, 2 * self.window_bytes, self.load, title, fetches=True)

    def load(self, number: int) -> Held:
        """A damaged one that has no listed count stands for one sample."""
        try:
            held = self._load(number)
        except unpacking.Damaged as error:
            count = 1 if self.counts is None else self.counts[number]
            return Held(number, None, {"counts": np.array([count], np.int64)}, str(error))
        self.indices[number], found = held.arrays, int(held.arrays["counts"][0])
        if self.counts is not None and not self._is_scanned and found != self.counts[number]:
            raise ValueError(
                f"{self.title(number)} has {found} samples, but {self.counts[number]} are listed for it; correct the "
                'list, or pass counts="scan" to count all shards first'
            )
        return held

    def _cut(self, table: NDArray[np.int64]) -> None:
        """It has each block's file, start and end."""
        self._table = table
        self.sizes = np.maximum(table[:, 2] - table[:, 1], self.window_bytes // _MOST_BLOCKS_A_WINDOW)

    def _by_index_files(self, scan: Scan) -> Arrays:
        rows = []
        for file, starts in enumerate(files.in_turn(self._kind.starts, self._index_files)):  # type: ignore[arg-type]
            size, count = self._versions[file][0], len(starts)
            if not count or starts[-1] >= size:
                raise ValueError(f"{self._index_files[file]} is not the index of {self.paths[file]}, which is shorter")
            parts = min(math.ceil(size / BLOCK_BYTES), count)
            firsts = [count * part // parts for part in range(parts + 1)]
            bounds = itertools.pairwise([0, *starts[firsts[1:-1]].tolist(), size])
            rows += [(file, *each, samples) for each, samples in zip(bounds, np.diff(firsts).tolist(), strict=True)]
            scan.advance(count)
        return {"blocks": np.array(rows, np.int64)}

    def title(self, number: int) -> str:
        return self.name(number) + (f" (from byte {self.offset(number)} on)" if self.offset(number) else "")

    def _load(self, number: int) -> Held:
        file, start, end = self._table[number].tolist()
        path, is_part = self.paths[file], end - start != self._versions[file][0]
        copy = self._archive(file) if not is_part else files.copy_of(path, start, end)
        if (index := self.indices.get(number)) is not None:
            return Held(number, copy, index)
        try:
            return Held(number, copy, self._kind.indexer(copy.path, None if is_part else self._index_files[file]))
        except ValueError as error:
            kind = ValueError if self._kind.is_whole(copy.path) else unpacking.Damaged
            raise kind(str(error).replace(copy.path, self.title(number))) from None

    def _archive(self, file: int) -> Copy:
        path, version = self.paths[file], self._versions[file]
        name = digest("unpacked", identity(path) if is_url(path) else path, *version[:3])
        if (descriptor := Cache().open(name)) is not None:
            return Copy(descriptor)
        copy = files.copy_of(path, is_kept=not path.lower().endswith(unpacking.ENDINGS))
        if not is_url(path):
            check_unchanged(path, version, stamp_of(copy.descriptor))
        if unpacking.opener_of(copy) is None or self._kind.is_plain(copy.path):
            return copy
        return unpacking.unpacked(copy, name, path)
