"""Reads the row groups of Parquet files, with pyarrow."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.stamps import Stamp, check_unchanged, stamp_of
from torch_rocal._io.outages import is_passing
from torch_rocal._io.urls import signed_like
from torch_rocal._threads import reading_threads
from torch_rocal.readers._arrow import arrow, compute, null_rows, number_type, plain, select
from torch_rocal.readers._parquet_classes import Labels, no_class
from torch_rocal.readers._parquet_files import Keys, RemoteFile, open_file, table_folder
from torch_rocal.readers._parquet_images import locate
from torch_rocal.readers._parquet_index import Index
from torch_rocal.readers._parquet_layout import Layout, column_and_fields

_SIZE = ("width", "height")
_MOST_WASTE = 1.05


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """One of the files."""

    path: str
    stamp: Stamp | None  # From before it was indexed. An object has its version in its URL.
    keys: Keys
    labels: Labels
    root: str | None

    @functools.cached_property
    def folder(self) -> str:
        """Where relative paths start."""
        return self.root or signed_like(self.path, table_folder(self.path))


@dataclasses.dataclass
class RowGroup:
    table: Table
    spans: NDArray[np.int64]  # Each image's address and length.
    faults: dict[int, str]
    targets: dict[str, Any] = dataclasses.field(default_factory=dict)  # Arrays of NumPy's for numbers, or of Arrow's.
    sizes: list[tuple[Any, Any]] | None = None  # The width and height that each row states, if they are wanted.
    owner: object = None  # Of the images' memory.
    unreadable: str | None = None  # Its name, if it cannot be read at all.


@dataclasses.dataclass
class Store:
    tables: Sequence[Table]
    index: Index
    layout: Layout
    dtypes: dict[str, str | None]  # Each target's NumPy type, if it has a number for each row.
    reads_sizes: bool

    def table_of(self, group: int) -> Table:
        return self.tables[self.index.groups["shard"][group]]

    def load(self, group: int) -> RowGroup:
        """What cannot be read is a fault of all its rows."""
        table = self.table_of(group)
        count, number, offset = (int(self.index.groups[name][group]) for name in ("rows", "number", "offset"))
        try:
            rows = self._read(table, number)
            if rows.num_rows != count or any(len(column) != count for column in rows.columns):
                raise ValueError(f"it should have {count} rows")
            rows.validate(full=True)
            return self._unpack(table, rows)
        except MemoryError:
            raise  # No fault of the file's.
        except (OSError, ValueError, LookupError, NotImplementedError, arrow().ArrowException) as error:
            if is_passing(error):
                raise
            faults = dict.fromkeys(range(count), f"row group {number}, at byte {offset}, cannot be read: {error}")
            return RowGroup(table, np.zeros((count, 2), np.int64), faults, unreadable=f"{table.path}, group {number}")

    def _read(self, table: Table, number: int) -> Any:
        remote = RemoteFile(table.path) if table.stamp is None else None
        with arrow().OSFile(table.path) if remote is None else remote as source:
            try:
                file = open_file(table.path, source, _local_footer(table) if remote is None else None)
                stored = file.schema_arrow.names
                wanted = [*self.layout.columns, *(_SIZE if self.reads_sizes else ())]
                names = dict.fromkeys(column_and_fields(name, [*stored, *table.keys])[0] for name in wanted)
                columns = [name for name in names if name in stored]
                if remote is not None and (span := _span_of(file.metadata.row_group(number), names)):
                    remote.hold(*span)  # Many more threads wait for the store than there are cores to unpack with.
                    rows = reading_threads().submit(file.read_row_group, number, columns, use_threads=False).result()
                else:
                    rows = file.read_row_group(number, columns, use_threads=False)
            finally:  # Afterwards, since it may be written to meanwhile. That also explains any other error.
                if table.stamp is not None:
                    check_unchanged(table.path, table.stamp, stamp_of(source.fileno()))
        for key in names.keys() & table.keys.keys() - set(stored):
            rows = rows.append_column(key, arrow().repeat(table.keys[key], rows.num_rows))
        return rows

    def _unpack(self, table: Table, rows: Any) -> RowGroup:
        spans, faults, owner = locate(rows[self.layout.image], table.folder)
        faults = {row: f"its {self.layout.image!r} {fault}" for row, fault in faults.items()}
        group = RowGroup(table, spans, faults, owner=owner)
        for name, dtype in self.dtypes.items():
            column, fields = column_and_fields(name, rows.column_names)
            values = rows[column]
            values = arrow().chunked_array([select(chunk, fields) for chunk in values.chunks]) if fields else values
            group.targets[name] = values if dtype is None else _numbers(name, values, dtype, group)
        if self.reads_sizes and all(name in rows.column_names and number_type(rows[name].type) for name in _SIZE):
            group.sizes = list(zip(*(rows[name].to_pylist() for name in _SIZE), strict=True))
        return group


@functools.lru_cache(128)
def _local_footer(table: Table) -> Any:
    """It grows with the count of row groups, so it must not be parsed for each.

    `open_file` keeps an object's by its ETag. A file's times may be too coarse for that, so each reader has its own.
    """
    assert table.stamp is not None
    with arrow().OSFile(table.path) as source:
        footer = open_file(table.path, source).metadata
        check_unchanged(table.path, table.stamp, stamp_of(source.fileno()))
    return footer


def _span_of(group: Any, names: Collection[str]) -> tuple[int, int] | None:
    """The range that holds those columns of a row group, unless much else lies between them."""
    starts = tuple(f"{name}." for name in names)
    chunks = [
        (chunk.dictionary_page_offset or chunk.data_page_offset, chunk.total_compressed_size)
        for chunk in map(group.column, range(group.num_columns))
        if f"{chunk.path_in_schema}.".startswith(starts)
    ]
    start, end = min(start for start, _ in chunks), max(start + size for start, size in chunks)
    return (start, end) if end - start <= _MOST_WASTE * sum(size for _, size in chunks) else None


def _numbers(name: str, values: Any, dtype: str, group: RowGroup) -> NDArray[Any]:
    """Adds to the group's faults the rows that have none."""
    kind = arrow().from_numpy_dtype(dtype)
    if values.type == kind and not values.null_count and not group.table.labels.get(name):
        return values.to_numpy()  # Each further call would have to take the GIL back from dozens of threads.
    values = values.cast(plain(values.type))
    nulls = null_rows(values)
    if labels := group.table.labels.get(name):
        stored, known = values, arrow().array(list(labels))
        places = compute().index_in(stored.cast(plain(known.type)), known.cast(plain(known.type)))
        values = arrow().array(list(labels.values())).take(places)
        group.faults |= {row: no_class(name, stored[row].as_py()) for row in null_rows(values)}
    group.faults |= dict.fromkeys(nulls, f"its {name!r} is null")
    values = values.cast(kind)
    return (values.fill_null(arrow().scalar(0).cast(kind)) if values.null_count else values).to_numpy()
