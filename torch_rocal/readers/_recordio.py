"""MXNet's .rec files of images."""

import contextlib
import dataclasses
import itertools
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.inputs import NO_OFFSET, Inputs
from torch_rocal._io.urls import is_url
from torch_rocal.readers._base import Numbering
from torch_rocal.readers._cache import Arrays
from torch_rocal.readers._columns import Columns
from torch_rocal.readers._index_files import check_records, pair, record_starts
from torch_rocal.readers._insightface import find_images
from torch_rocal.readers._paths import PathLike, find_files
from torch_rocal.readers._scanner import RECORDIO, Scanner
from torch_rocal.readers._shard_blocks import Counts
from torch_rocal.readers._shard_counts import beside
from torch_rocal.readers._shards import COMPRESSED, Shards

_COLUMNS = {"starts": np.int64, "ranges": np.int64, "labels": np.float32, "widths": np.int32, "continued": np.bool_}
_SCANNER = Scanner(RECORDIO, [], _COLUMNS)
_FRAME = struct.Struct("<4sI")
_MAGIC = struct.pack("<I", 0xCED7230A)
_LENGTH_MASK = (1 << 29) - 1
_HEADER_BYTES = 24


class RecordIO(Shards):
    """The images in RecordIO files, as MXNet's `im2rec` writes them.

    With one label a record, targets are int64 if all are whole numbers, and otherwise float32. With several, a target
    is a float32 vector, and a batch has a list of those unless all records have equally many. In InsightFace's files,
    the header and the identity records are not samples, and an image's target is its identity. Any other record
    without an image is a bad sample.

    Args:
        path: A .rec file, a folder of them, a pattern, or a list of those.
        transform: Applied to each batch of images.
        index: The .idx files, one for each file, which must then agree with them. True takes those that lie beside
            their files, and False takes none. Nothing else can reveal a file that was cut between two records.
        counts: How many samples each remote shard holds, as a list or by file name; or "scan", to read all once. By
            default they are looked for beside the shards.
        window_bytes: How much of remote or compressed shards is shuffled together; by default 1 GiB. Given for others,
            it has them read in that way too.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        index: bool | PathLike | Sequence[PathLike] = True,
        counts: Counts = None,
        window_bytes: int | None = None,
    ) -> None:
        self.transform = transform
        files = find_files(path, rf".*\.rec{COMPRESSED}", ".rec files")
        index_files = _beside(files) if index is True else pair(index, files)
        self._scanner, self._is_scanned = _SCANNER, False
        self._form: tuple[int, bool] | None = None  # The labels of each record, or 0 if that varies; and if whole.
        self._open(files, index_files, counts, window_bytes)
        if self._form is None:  # Its first sound block stands for all.
            *firsts, last = self._firsts[:-1, None]
            for first in firsts:
                with contextlib.suppress(DecodeError):
                    self._form = self._form or self._at_hand(first)[0]._form
            self._form, self._own_views = self._form or self._at_hand(last)[0]._form, None

    def _finish(self, columns: Arrays, file: str, index_file: str | None) -> Arrays:
        if index_file is not None:
            check_records(index_file, file, columns["starts"], has_keys=True)
        return columns | {"ranges": columns["ranges"].reshape(-1, 1, 2), "is_end_checked": np.array([True])}

    def _prepare(self) -> None:
        self._is_scanned |= self._offsets is None
        is_unforeseen = not (self._is_scanned or self._index["ranges"][:, 0, 1].all())
        self._left_out: dict[int, NDArray[np.int64]] = {}  # The ranges of each file's records that are no samples.
        self._leave_out_identities()
        labels, widths = self._index["labels"], self._index["widths"]
        are_whole = bool((np.abs(labels) < 2.0**63).all() and (labels == labels.round()).all())
        found = int(widths[0]) if (widths == widths[0]).all() else 0, are_whole
        width, is_whole = self._form = self._form or found
        if is_unforeseen or (width and found[0] != width) or (width == 1 and is_whole and not are_whole):
            raise ValueError(
                f"the records of {self._paths[0]} differ in their kinds of label, or some are no images, which is "
                'known only once all are read; pass index=False and counts="scan"'
            )
        self._label_ends = None if width else widths.cumsum(dtype=np.int64)
        self._labels = (
            labels.reshape(-1, width) if width > 1 else labels.astype(np.int64) if width and is_whole else labels
        )

    def _sample_starts(self, index_file: str) -> NDArray[np.int64]:
        return record_starts(index_file, has_keys=True)

    def _blank_targets(self, count: int) -> Columns:
        width, is_whole = self._form or (1, True)
        labels = np.zeros((count, width) if width > 1 else count, np.int64 if width == 1 and is_whole else np.float32)
        return labels if width else [torch.zeros(1)] * count

    def _leave_out_identities(self) -> None:
        index, lengths = self._index, self._index["ranges"][:, 0, 1]
        if lengths.all():
            return
        widths, label_starts = index["widths"].copy(), np.concatenate([[0], index["widths"].cumsum(dtype=np.int64)])
        is_sample, is_target = np.ones(len(widths), bool), np.ones(len(index["labels"]), bool)
        for file, (first, end) in enumerate(itertools.pairwise(self._firsts.tolist())):
            own = slice(label_starts[first], label_starts[end])
            if (images := find_images(lengths[first:end], widths[first:end], index["labels"][own])) is not None:
                self._left_out[file] = self._images_in(file)[~images]
                is_sample[first:end], widths[first:end], is_target[own] = images, 1, False
                is_target[label_starts[first:end][images]] = True
        kept = {name: index[name][is_sample] for name in ("starts", "ranges", "continued")}
        counts = np.add.reduceat(is_sample, self._firsts[:-1], dtype=np.int64)
        self._use(kept | {"widths": widths[is_sample], "labels": index["labels"][is_target], "counts": counts})

    def _upgrade(self, index: Arrays, make_again: Callable[[], Arrays]) -> Arrays | None:
        """The last image of each file was not checked for zeros."""
        if "is_end_checked" in index:
            return None
        for file in np.flatnonzero(index["counts"]).tolist():
            _SCANNER.step(self._paths[file], int(index["starts"][index["counts"][: file + 1].sum() - 1]), 1)
        return index | {"is_end_checked": np.ones(len(self._paths), bool)}

    def _in_state_1(self) -> Numbering | None:
        """Every record was a sample."""
        if self._blocks is not None:
            return None
        records = {file: np.concatenate([self._images_in(file), others]) for file, others in self._left_out.items()}
        return self._numbering({file: ranges[ranges[:, 0].argsort()] for file, ranges in records.items()})

    def _read_here(self, indices: NDArray[np.int64]) -> tuple[Inputs, Columns]:
        inputs, continued = self._inputs(indices), np.flatnonzero(self._index["continued"][indices])
        if len(continued):
            inputs = _with_joined(inputs, continued.tolist())
        if self._label_ends is None:
            return inputs, self._labels[indices]
        spans = zip(self._label_ends[indices].tolist(), self._index["widths"][indices].tolist(), strict=True)
        return inputs, [torch.tensor(self._labels[end - width : end]) for end, width in spans]


def _beside(files: list[str]) -> list[str | None]:
    if all(map(is_url, files)):
        return [*found] if (found := beside(files, [".idx"])) else [None] * len(files)
    index_files = [os.path.splitext(file)[0] + ".idx" for file in files]
    return [file if os.path.isfile(file) else None for file in index_files]


def _with_joined(inputs: Inputs, rows: list[int]) -> Inputs:
    """The image of a continued record is not one range of the file, so it is put together in memory."""
    assert inputs.offsets is not None
    images, faults = [], {}
    for row in rows:
        try:
            images.append(np.frombuffer(_image_of(inputs._contents(row)), np.uint8))
        except DecodeError as error:
            faults[row] = error.cause
            continue
        inputs.addresses[row], inputs.lengths[row] = images[-1].ctypes.data, len(images[-1])
        inputs.offsets[row] = NO_OFFSET
    return dataclasses.replace(inputs, owner=(inputs.owner, images), faults=faults)


def _image_of(stored: bytes) -> bytes:
    parts, at = [], 0
    while at + _FRAME.size <= len(stored):
        length = _FRAME.unpack_from(stored, at)[1] & _LENGTH_MASK
        at += _FRAME.size
        parts.append(stored[at : at + length])
        at += length + -length % 4
    record = _MAGIC.join(parts)
    return record[_HEADER_BYTES + 4 * int.from_bytes(record[:4], "little") :]
