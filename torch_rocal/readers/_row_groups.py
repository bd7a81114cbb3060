"""Finds and reads the row groups of Parquet files, with pyarrow."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal.readers._cache import Arrays, Scan
from torch_rocal.readers._extras import require

_MOST_ROWS_A_BYTE = 1000  # Equal values take next to no room.


@dataclasses.dataclass(frozen=True)
class Layout:
    image: str
    is_struct: bool
    targets: tuple[str, ...]
    kinds: tuple[str | None, ...]  # Each one's NumPy type, if it has numbers.
    as_dict: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return self.image, *self.targets


@dataclasses.dataclass
class RowGroup:
    spans: NDArray[np.int64]  # Each image's address and length.
    targets: list[Any]
    faults: dict[int, str]
    table: object = None  # Owns the images' memory.


@dataclasses.dataclass
class Store:
    files: list[str]
    index: Arrays
    layout: Layout

    def file_of(self, group: int) -> str:
        return self.files[self.index["shard"][group]]

    def load(self, group: int) -> RowGroup:
        """What cannot be read is a fault of all its rows."""
        count, number = int(self.index["rows"][group]), int(self.index["number"][group])
        try:
            with open_file(self.file_of(group)) as file:
                table = file.read_row_group(number, list(self.layout.columns), use_threads=False)
            if table.num_rows != count or any(len(column) != count for column in table.columns):
                raise ValueError(f"it should have {count} rows")
            return self._unpack(table)
        except (OSError, ValueError, LookupError, NotImplementedError, _arrow().ArrowException) as error:
            cause = f"row group {number}, at byte {self.index['offset'][group]}, cannot be read: {error}"
            return RowGroup(np.zeros((count, 2), np.int64), [], dict.fromkeys(range(count), cause))

    def _unpack(self, table: Any) -> RowGroup:
        layout, arrow = self.layout, _arrow()
        table.validate(full=True)
        images = table[layout.image]
        if layout.is_struct:
            images = images.flatten()[images.type.get_field_index("bytes")]
        images = images if arrow.types.is_binary(images.type) else images.cast(arrow.large_binary())
        spans = np.concatenate([_spans(chunk) for chunk in images.chunks if len(chunk)])
        faults = dict.fromkeys(_nulls(images), f"its {layout.image!r} has no bytes; files that it names are not read")
        targets = []
        for name, kind in zip(layout.targets, layout.kinds, strict=True):
            column = table[name]
            if kind is not None:
                faults |= dict.fromkeys(_nulls(column), f"its {name!r} is null")
                column = column.cast(arrow.from_numpy_dtype(kind))
                column = (
                    column.fill_null(arrow.scalar(0).cast(column.type)) if column.null_count else column
                ).to_numpy()
            targets.append(column)
        return RowGroup(spans, targets, faults, images)


def _spans(chunk: Any) -> NDArray[np.int64]:
    _, offsets, data = chunk.buffers()
    bounds = np.frombuffer(offsets, np.int32 if _arrow().types.is_binary(chunk.type) else np.int64)
    bounds = bounds[chunk.offset : chunk.offset + len(chunk) + 1].astype(np.int64)
    return np.stack([bounds[:-1] + (0 if data is None else data.address), np.diff(bounds)], axis=1)


def _nulls(column: Any) -> list[int]:
    return np.flatnonzero(column.is_null().to_numpy()).tolist() if column.null_count else []


def _arrow() -> Any:
    return require("pyarrow", "parquet")


def open_file(file: str) -> Any:
    try:
        # A file object, since pyarrow takes some paths for the addresses of other machines.
        return require("pyarrow.parquet", "parquet").ParquetFile(_arrow().OSFile(file), page_checksum_verification=True)
    except (OSError, ValueError, _arrow().ArrowException) as error:
        with open(file, "rb") as opened:
            is_gzipped, size = opened.read(2) == b"\x1f\x8b", opened.seek(0, os.SEEK_END)
        if is_gzipped:
            raise ValueError(f"{file} is compressed as a whole; unpack it with `gunzip`") from None
        raise ValueError(
            f"{file} is not a whole Parquet file: its footer, before byte {size}, is bad: {error}"
        ) from None


def _holds_images(kind: Any) -> bool:
    types = _arrow().types
    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _holds_images(kind.field("bytes").type)
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def _number_type(kind: Any) -> str | None:
    types = _arrow().types
    if types.is_floating(kind):
        return "float64" if types.is_float64(kind) else "float32"
    return "int64" if types.is_integer(kind) else "bool" if types.is_boolean(kind) else None


def choose_columns(file: str, schema: Any, image: str | None, target: str | Sequence[str] | None) -> Layout:
    images = [field.name for field in schema if _holds_images(field.type)]
    if not images:
        columns = ", ".join(f"{field.name} ({field.type})" for field in schema)
        raise ValueError(f"{file} has no column of encoded images, only {columns}; FileList and External take paths")
    if (len(images) != 1) if image is None else (image not in images):
        raise ValueError(f"{file} has images in the columns {images}; image must name one of those, not {image!r}")
    if isinstance(target, str) and target == "label" and target not in schema.names:
        if "labels" not in schema.names:
            raise ValueError(f"{file} has no column of labels; pass target=, with one of {schema.names} or None")
        target = "labels"
    targets = () if target is None else (target,) if isinstance(target, str) else tuple(target)
    if target is not None and not targets:
        raise ValueError(f"target must be a column, several, or None, not {target!r}")
    image = images[0] if image is None else image
    for name in (image, *targets):
        if schema.names.count(name) != 1 or (image, *targets).count(name) != 1:
            raise ValueError(f"{name!r} must be named once, and be just one of the columns of {file}: {schema.names}")
    kinds = tuple(_number_type(schema.field(name).type) for name in targets)
    is_struct = _arrow().types.is_struct(schema.field(image).type)
    return Layout(image, is_struct, targets, kinds, as_dict=bool(targets) and not isinstance(target, str))


def class_names(schema: Any, column: str) -> list[str]:
    try:
        return list(json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"])
    except (KeyError, TypeError, ValueError):
        return []


def index_row_groups(files: list[str], layout: Layout, first_schema: Any, scan: Scan) -> Arrays:
    """A row for each row group that is not empty."""
    groups = []
    for file_number, file in enumerate(files):
        scan.watch(file)
        with open_file(file) as opened:
            own = choose_columns(file, opened.schema_arrow, layout.image, layout.targets or None)
            if (own.is_struct, own.kinds) != (layout.is_struct, layout.kinds):
                raise ValueError(f"the columns {list(layout.columns)} have other types in {file} than in {files[0]}")
            if any(
                class_names(opened.schema_arrow, name) != class_names(first_schema, name) for name in layout.targets
            ):
                raise ValueError(f"{file} numbers its classes otherwise than {files[0]}")
            metadata, first_row = opened.metadata, 0
            for number in range(metadata.num_row_groups):
                group = metadata.row_group(number)
                if not 0 <= group.num_rows <= max(group.total_byte_size, 0) * _MOST_ROWS_A_BYTE:
                    raise ValueError(f"{file}: row group {number} claims {group.num_rows} rows, which it cannot hold")
                if group.num_rows:
                    offset = group.column(0).dictionary_page_offset or group.column(0).data_page_offset
                    groups.append((file_number, number, first_row, group.num_rows, group.total_byte_size, offset))
                first_row += group.num_rows
            if first_row != metadata.num_rows:
                raise ValueError(f"{file} claims {metadata.num_rows} rows, but its row groups have {first_row}")
        scan.advance(first_row)
    columns = np.array(groups, np.int64).reshape(-1, 6).T
    return dict(
        zip(
            ("shard", "number", "first_row", "rows", "bytes", "offset"), map(np.ascontiguousarray, columns), strict=True
        )
    )
