"""What the readers of archives share: one index over many files, each sample a range of bytes in one of them."""

import contextlib
import copy
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from torch_rocal._codecs.errors import decode_error
from torch_rocal._codecs.inputs import Inputs, Names
from torch_rocal._io import unpacking
from torch_rocal._io.files import copy_of
from torch_rocal._io.urls import is_url
from torch_rocal._keys import derive_key, shuffled
from torch_rocal.readers._base import Numbering, Reading, Stored
from torch_rocal.readers._blocks import windowed_order, windows_of
from torch_rocal.readers._cache import Arrays, Scan, cached, joined
from torch_rocal.readers._columns import Columns
from torch_rocal.readers._paths import Archives
from torch_rocal.readers._scanner import Scanner
from torch_rocal.readers._shard_blocks import SLOTS, WINDOW_BYTES, Counts, Format, Held, ShardBlocks

Self = TypeVar("Self", bound="Shards")

COMPRESSED = r"(\.(gz|bz2|xz|zst))?"  # The last is found too, to be refused rather than overlooked.
STEP_SAMPLES = 4096
_THREADS = 16  # They mostly wait for the disk.
_BLOCKS_WAY = "Threads fetch or unpack the shards a block at a time, and {threads} native threads read those"

Indices = NDArray[np.int64]


class Shards(Stored):
    """A reader of archives.

    If it has `_blocks`, it holds no index of its own. It then reads through a *view*: a copy of itself whose archives
    are the blocks that are at hand.
    """

    _scanner: Scanner
    _blocks: ShardBlocks | None = None
    _offsets: Sequence[int] | None = None  # Of a view's archives, in their files.
    _own_views: tuple[int, "_Views"] | None = None  # Those of a process that reads by sample.

    def _open(
        self,
        files: list[str],
        index_files: list[str | None],
        counts: Counts,
        window_bytes: int | None,
        *options: object,
        may_skip: bool = False,
    ) -> None:
        """`options` are those that change what `_finish` gives. It `may_skip` samples that others would count."""
        kind, self._files = f"archive{self._scanner.format}", files
        if counts is None and window_bytes is None and not self._needs_blocks(files):

            def make(scan: Scan) -> Arrays:
                return self._index_all(files, index_files, scan)

            self._paths, key = Archives(files), (index_files, self._scanner.options, *options)
            self._use(cached(kind, files, key, make, lambda old, scan: self._upgrade(old, lambda: make(scan))))
            return self._prepare()
        key = (self._scanner.options, *options)
        own = Format(kind, key, self._index_block, self._sample_starts, self._is_plain, self._is_whole, may_skip)
        blocks = ShardBlocks(files, index_files, own, WINDOW_BYTES if window_bytes is None else window_bytes)
        if blocks.count(counts) or (blocks.counts is None and self._works_by_sample):
            self._paths = files  # type: ignore[assignment]
            self._use(blocks.scan())
            self._prepare()
            blocks.counts = self._index["counts"]
            del self._paths, self._index
        self._blocks, self._has_own_order, self._way = blocks, True, _BLOCKS_WAY
        self._is_uncounted, self._firsts = blocks.counts is None, blocks.starts

    def _finish(self, columns: Arrays, file: str, index_file: str | None) -> Arrays:
        """Takes the scanner's columns for a file, and gives those to keep. "ranges" has a row a sample."""
        raise NotImplementedError

    def _prepare(self) -> None:
        """Derives what it needs from its index. A view must keep to what its reader has settled."""
        raise NotImplementedError

    def _sample_starts(self, index_file: str) -> Indices:
        raise NotImplementedError

    def _read_here(self, indices: Indices) -> tuple[Inputs, Columns]:
        """As `_read`, with an index at hand."""
        raise NotImplementedError

    def _blank_targets(self, count: int) -> Columns:
        """For bad samples, in the form that others have."""
        raise NotImplementedError

    def _upgrade(self, index: Arrays, make_again: Callable[[], Arrays]) -> Arrays | None:
        """Completes a cached index that an earlier release stored. None if it lacks nothing."""
        raise NotImplementedError

    def _use(self, index: Arrays) -> None:
        self._index = index
        self._firsts = np.concatenate([[0], index["counts"].cumsum()])
        kind, files = type(self).__name__, len(self._paths)
        if not self._count():
            others = f", nor in the {files - 1} other files" if files > 1 else ""
            raise ValueError(f"{kind} finds no samples in {self._paths[0]}{others}")
        if len(empty := np.flatnonzero(index["counts"] + index.get("skipped", 0) == 0)):
            raise ValueError(
                f"{kind} finds no samples in {self._paths[empty[0]]}; {len(empty)} of its {files} files are empty, as "
                "after an unfinished download or conversion, so write them again or leave them out"
            )

    def _count(self) -> int:
        if self._is_uncounted:
            raise TypeError(
                f"{self!r} has no length and cannot be indexed, since nothing beside its shards says how many samples "
                'they hold; pass counts=, or counts="scan" to read them all once'
            )
        return int(self._firsts[-1])

    def __repr__(self) -> str:
        more = f" and {len(self._files) - 1} more" if len(self._files) > 1 else ""
        count = "uncounted" if self._is_uncounted else f"{len(self)} samples"
        return f"{type(self).__name__}({self._files[0]!r}{more}: {count})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own_views": None}

    def _needs_blocks(self, files: list[str]) -> bool:
        if any(is_url(file) or file.lower().endswith(unpacking.ENDINGS) for file in files):
            return True
        return unpacking.opener_of(copy_of(files[0])) is not None and not self._is_plain(files[0])

    def _is_plain(self, path: str) -> bool:
        """The length of a first record may spell the start of a compressed file."""
        with contextlib.suppress(ValueError):
            return self._scanner.step(path, 0, 1)[1] > 0
        return False

    def _is_whole(self, path: str) -> bool:
        """Of an archive that it has refused: whether its structure is sound, so that the fault is in the arguments."""
        try:
            scan_from(self._structure_scanner(), path, 0)
        except ValueError:
            return False
        return True

    def _structure_scanner(self) -> Scanner:
        return self._scanner

    def _shuffled(self, seed: int | None, epoch: int, step: int, windows: int = 1) -> Indices:
        if self._blocks is None:
            return super()._shuffled(seed, epoch, step)
        self._count()
        return windowed_order(self._firsts, self._blocks.sizes, windows * self._blocks.window_bytes, seed, epoch)

    def _share(self, rank: int, world_size: int) -> Iterator[Any]:
        """Uncounted shards are dealt whole, to the ranks and then to their workers."""
        assert self._blocks is not None
        sizes, worker, epoch = self._blocks.sizes, get_worker_info(), self._epoch
        order = np.arange(len(sizes)) if epoch is None else shuffled(len(sizes), self._seed, int(epoch))
        mine = order[rank::world_size][slice(None) if worker is None else slice(worker.id, None, worker.num_workers)]
        blocks = self._views().blocks
        blocks.foresee(mine.tolist())
        for window in windows_of(mine, sizes, self._blocks.window_bytes):
            held = blocks.whole(window)
            samples = np.concatenate([each.number * SLOTS + np.arange(each.arrays["counts"][0]) for each in held])
            blocks.want(window, samples)
            if epoch is not None:
                samples = samples[shuffled(len(samples), derive_key("window", self._seed, window[0]), int(epoch))]
            yield from map(self._sample, samples.tolist())

    def _start_reading(self) -> Reading:
        if self._blocks is None:
            return Reading(self._read_here)
        views = _Views(self)
        return Reading(views.read, views.blocks.expect, blocks=views.blocks)

    def _views(self) -> "_Views":
        if self._own_views is None or self._own_views[0] != os.getpid():
            self._own_views = os.getpid(), _Views(self)
        return self._own_views[1]

    def _view_of(self: Self, held: dict[int, Held]) -> Self:
        """It keeps those blocks for as long as it lives."""
        views = _Views(self)
        views._show(held)
        return views._view  # type: ignore[return-value]

    def _at_hand(self: Self, indices: Indices) -> tuple[Self, Indices]:
        """Itself or a view, and those samples' numbers in that. It raises `DecodeError` for a damaged block."""
        return (self, indices) if self._blocks is None else self._views().locate(indices)  # type: ignore[return-value]

    def _read(self, indices: Indices) -> tuple[Inputs, Columns]:
        return self._read_here(indices) if self._blocks is None else self._views().read(indices)

    def _index_block(self, path: str, index_file: str | None) -> Arrays:
        return self._index_file(scan_from(self._scanner, path, 0), path, index_file)

    def _index_file(self, columns: Arrays, path: str, index_file: str | None) -> Arrays:
        columns = self._finish(columns, path, index_file)
        return columns | {"counts": np.array([len(columns["ranges"])], np.int64)}

    def _index_all(self, files: list[str], index_files: list[str | None], scan: Scan) -> Arrays:
        for path in [*files, *filter(None, index_files)]:
            scan.watch(path)
        is_over, lock = threading.Event(), threading.Lock()

        def steps(path: str) -> Iterator[Arrays]:
            for columns, count in self._scanner.steps(path, 0, STEP_SAMPLES):
                if is_over.is_set():
                    raise CancelledError
                with lock:
                    scan.advance(count)
                yield columns

        def index_one(path: str, index_file: str | None) -> Arrays:
            return self._index_file(joined(steps(path)), path, index_file)

        if len(files) == 1:
            return index_one(files[0], index_files[0])
        with ThreadPoolExecutor(_THREADS) as pool:
            try:
                return joined(pool.map(index_one, files, index_files))
            finally:
                is_over.set()

    def _inputs(self, indices: NDArray[np.int64], part: int = 0) -> Inputs:
        """Part 0 is the image."""
        offsets, lengths = self._index["ranges"][indices, part].T
        return self._paths.ranges(self._file_numbers(indices), offsets, lengths, Names(indices, self._name))

    def _file_numbers(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._firsts.searchsorted(indices, "right") - 1

    def _file(self, index: int) -> str:
        return self._paths[self._file_numbers(np.array([index]))[0]]

    def _name(self, index: int) -> str:
        [file] = self._file_numbers(np.array([index]))
        start = self._index["starts"][index] + (self._offsets[file] if self._offsets else 0)
        return f"{self._paths[file]} (record at byte {start})"

    def _identity(self, index: int) -> str:
        if self._blocks is not None:
            [block] = self._file_numbers(np.array([index]))
            return f"{self._blocks.identity(block)}, {index - self._firsts[block]}"
        return _identity(self._file(index), *self._index["ranges"][index, 0])

    def _images_in(self, file: int) -> NDArray[np.int64]:
        """The offset and the length of each."""
        return self._index["ranges"][self._firsts[file] : self._firsts[file + 1], 0]

    def _numbering(self, earlier: Mapping[int, NDArray[np.int64]]) -> Numbering | None:
        """`earlier` is what `_images_in` gave in version 1 of the state, for the files where that differs."""
        if not earlier:
            return None
        images = [earlier.get(file, self._images_in(file)) for file in range(len(self._paths))]
        numbers = []
        for file, old in enumerate(images):
            own = np.arange(self._firsts[file], self._firsts[file + 1])
            if file in earlier:
                offsets = self._images_in(file)[:, 0]
                order = offsets.argsort()
                found = order.take(offsets.searchsorted(old[:, 0], sorter=order), mode="clip")
                own = np.where((offsets[found] == old[:, 0]) & (old[:, 0] >= 0), own[found], -1)
            numbers.append(own)
        firsts = np.cumsum([0, *map(len, images)])

        def identity(index: int) -> str:
            file = int(firsts.searchsorted(index, "right")) - 1
            return _identity(self._paths[file], *images[file][index - firsts[file]])

        return Numbering(
            np.concatenate(numbers), identity, lambda seed, epoch, _: shuffled(int(firsts[-1]), seed, epoch)
        )


def _identity(file: str, offset: int, length: int) -> str:
    return f"{os.path.basename(file)} {offset} {length}"


def scan_from(scanner: Scanner, path: str, start: int) -> Arrays:
    return joined(columns for columns, _ in scanner.steps(path, start, STEP_SAMPLES))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _WithDamage(Inputs):
    blocks: Mapping[int, str]  # The title of each damaged sample's.

    def file(self, index: int) -> str:
        return self.blocks.get(index) or self.name(index)


class _Views:
    """Keeps a view of the blocks that are held, for as long as it has all that is asked for."""

    def __init__(self, reader: Shards) -> None:
        assert reader._blocks is not None
        self._shards, self.blocks = reader._blocks, reader._blocks.reader(repr(reader))
        self._view = copy.copy(reader)  # Without a cycle.
        self._view._blocks, self._view._own_views, self._view._is_uncounted = None, None, False
        self._held: dict[int, Held] = {}
        self._firsts: dict[int, int] = {}

    def locate(self, indices: Indices) -> tuple[Shards, Indices]:
        found = self.blocks.get(indices)
        for held, _, rows in found:
            if held.damage is not None:
                raise decode_error(self._damaged_name(held, rows[0]), held.damage)
        return self._locate(found, len(indices))

    def read(self, indices: Indices) -> tuple[Inputs, Columns]:
        found, count = self.blocks.get(indices), len(indices)
        if sound := [each for each in found if each[0].damage is None]:
            view, own = self._locate(sound, count)
            inputs, targets = view._read_here(own)
        else:
            nothing = np.zeros(count, np.int64)
            inputs, targets = Inputs(nothing, nothing, None), self._view._blank_targets(count)
        if len(sound) == len(found):
            return inputs, targets
        faults, names, titles = dict(inputs.faults), list(map(inputs.name, range(count))), {}
        for held, places, rows in found:
            for place, row in zip(places.tolist(), rows.tolist(), strict=True):
                if held.damage is not None:
                    faults[place], names[place] = held.damage, self._damaged_name(held, row)
                    titles[place] = self._shards.title(held.number)
        fields: dict[str, Any] = vars(inputs) | {"faults": faults, "names": names}
        return _WithDamage(**fields, blocks=titles), targets

    def _damaged_name(self, held: Held, row: int) -> str:
        return f"{self._shards.title(held.number)} (sample number {row})"

    def _locate(self, found: list[tuple[Held, Indices, Indices]], count: int) -> tuple[Shards, Indices]:
        """The places that `found` leaves out get the view's first sample."""
        if any(held.number not in self._held for held, _, _ in found):
            kept = {number: held for number, held in self._held.items() if number in self.blocks}
            self._show(kept | {held.number: held for held, _, _ in found})
        own = np.zeros(count, np.int64)
        for held, places, rows in found:
            own[places] = rows + self._firsts[held.number]
        return self._view, own

    def _show(self, held: dict[int, Held]) -> None:
        view = copy.copy(self._view)  # Batches on their way name their samples through the last one.
        view._paths = Archives(list(map(self._shards.name, held)), [each.copy for each in held.values() if each.copy])
        view._offsets = list(map(self._shards.offset, held))
        view._use(joined(each.arrays for each in held.values()))
        view._prepare()
        self._view, self._held, self._firsts = view, held, dict(zip(held, view._firsts.tolist(), strict=False))
