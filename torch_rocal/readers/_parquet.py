"""Images in Parquet files, as Hugging Face's datasets hold them."""

import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torch_rocal._decode.inputs import Inputs, Names
from torch_rocal.readers._base import Reading, Stored
from torch_rocal.readers._blocks import Blocks, Indices, windowed_order
from torch_rocal.readers._cache import cached
from torch_rocal.readers._columns import NO_LABEL, Columns
from torch_rocal.readers._paths import PathLike, find_files
from torch_rocal.readers._row_groups import RowGroup, Store, choose_columns, class_names, index_row_groups, open_file


class Parquet(Stored):
    """A column of encoded images, and its targets.

    A row group can only be read whole. So shuffling takes the groups in a random order, and shuffles the rows within
    each window of them.

    Args:
        path: A file, a folder of .parquet files, a pattern with braces or wildcards, or a list of those.
        transform: Applied to each batch of images.
        image: The column, of bytes or of Hugging Face's `Image`. By default the only such one.
        target: The target's column. Several give a dict, and None gives the label -1. "label" also finds "labels".
            Numbers become tensors, and anything else a list, which no transform changes.
        window_bytes: How much is shuffled together. Up to twice that is held in memory, by each process.

    Attributes:
        classes: The names of the classes; empty unless the files have them.
        class_to_idx: The label of each name.
    """

    _has_own_order = True

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        image: str | None = None,
        target: str | Sequence[str] | None = "label",
        window_bytes: int = 512 << 20,
    ) -> None:
        if operator.index(window_bytes) < 1:
            raise ValueError(f"window_bytes must be positive, not {window_bytes}")
        self.path, self.transform, self._window_bytes = path, transform, int(window_bytes)
        files = find_files(path, r".*\.(parquet|parq|pq)", ".parquet files")
        schema = open_file(files[0]).schema_arrow
        layout = choose_columns(files[0], schema, image, target)
        index = cached("parquet", files, layout.columns, lambda scan: index_row_groups(files, layout, schema, scan))
        if not len(index["rows"]):
            raise ValueError(f"{path} has no rows")
        self.classes = class_names(schema, layout.targets[0]) if layout.targets and not layout.as_dict else []
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self._starts, self._sizes = np.concatenate([[0], index["rows"].cumsum()]), index["bytes"]
        self._store = Store(files, index, layout)
        self._own_blocks: tuple[int, Blocks[RowGroup]] | None = None  # Those of a process that reads by sample.

    def __repr__(self) -> str:
        return f"Parquet({self.path!r}: {len(self)} images in {len(self._sizes)} row groups)"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own_blocks": None}

    def _count(self) -> int:
        return int(self._starts[-1])

    def _shuffled(self, seed: int | None, epoch: int, step: int) -> Indices:
        return windowed_order(self._starts, self._sizes, self._window_bytes, seed, epoch)

    def _identity(self, index: int) -> str:
        return f"{os.path.basename(self._name(index))}, windows of {self._window_bytes}"

    def _name(self, index: int) -> str:
        group = int(self._starts.searchsorted(index, "right")) - 1
        return (
            f"{self._store.file_of(group)}, row {self._store.index['first_row'][group] + index - self._starts[group]}"
        )

    def _blocks(self) -> Blocks[RowGroup]:
        return Blocks(self._starts, self._sizes, 2 * self._window_bytes, self._store.load, repr(self))

    def _start_reading(self) -> Reading:
        blocks = self._blocks()
        return Reading(functools.partial(self._gather, blocks), blocks.expect)

    def _read(self, indices: Indices) -> tuple[Inputs, Columns]:
        if self._own_blocks is None or self._own_blocks[0] != os.getpid():
            self._own_blocks = os.getpid(), self._blocks()
        return self._gather(self._own_blocks[1], indices)

    def _gather(self, blocks: Blocks[RowGroup], indices: Indices) -> tuple[Inputs, Columns]:
        layout, count = self._store.layout, len(indices)
        found, spans = blocks.get(indices), np.zeros((count, 2), np.int64)
        faults: dict[int, str] = {}
        targets: list[Any] = [[None] * count if kind is None else np.zeros(count, kind) for kind in layout.kinds]
        for group, places, rows in found:
            spans[places] = group.spans[rows]
            for column, values in zip(targets, group.targets, strict=False):
                if isinstance(column, np.ndarray):
                    column[places] = values[rows]
                else:
                    for place, row in zip(places.tolist(), rows.tolist(), strict=True):
                        column[place] = values[row].as_py()
            if group.faults:
                pairs = zip(places.tolist(), rows.tolist(), strict=True)
                faults |= {place: group.faults[row] for place, row in pairs if row in group.faults}
        inputs = Inputs(spans[:, 0], spans[:, 1], found, Names(indices, self._name), faults=faults)
        if layout.as_dict:
            return inputs, dict(zip(layout.targets, targets, strict=True))
        return inputs, targets[0] if targets else np.full(count, NO_LABEL, np.int64)
