"""The index of Parquet files, from their footers and, in img2dataset's, the status of each download."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._io.files import in_turn
from torch_rocal.readers._arrow import arrow, compute, is_text, leaves, plain
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._parquet_files import Keys, open_file, table_folder
from torch_rocal.readers._parquet_images import locate
from torch_rocal.readers._parquet_layout import Header, Layout

_MOST_ROWS_A_BYTE = 1000  # Equal values take next to no room.
_OF_GROUPS = ("shard", "number", "first_row", "rows", "bytes", "offset")
_STATUS, _FAILURES = "status", ("failed_to_download", "failed_to_resize")

ClassNames = dict[str, list[str]]  # By leaf.


class Index:
    """Rows are counted through all files, whether or not they are samples.

    Attributes:
        groups: Arrays with an entry for each row group that is not empty.
        starts: Each group's first row, and then the count.
        failed: The rows that stand for failed downloads, in order.
        kinds: For each target, a plain type that holds its values in all files.
        class_names: Those of each file.
    """

    def __init__(self, files: list[str], keys: list[Keys], layout: Layout) -> None:
        def make(scan: Scan) -> Arrays:
            return _make(files, keys, layout, scan)

        def upgrade(stored: Arrays, scan: Scan) -> Arrays | None:
            return None if "failed" in stored else make(scan)

        arrays = cached("parquet", files, layout.columns, make, upgrade)
        self.groups, self.failed = {name: arrays[name] for name in _OF_GROUPS}, arrays["failed"]
        self.starts = np.append(0, arrays["rows"].cumsum())
        self.kinds = {field.name: field.type for field in arrow().ipc.read_schema(arrow().py_buffer(arrays["targets"]))}
        namings: list[ClassNames] = json.loads(arrays["namings"].tobytes())
        self.class_names = [namings[number] for number in arrays["naming"].tolist()]
        self._samples_before = self.failed - np.arange(len(self.failed))

    def __len__(self) -> int:
        """The count of samples."""
        return int(self.starts[-1]) - len(self.failed)

    def rows_of(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        return samples + self._samples_before.searchsorted(samples, "right")

    def samples_of_rows(self) -> NDArray[np.int64]:
        """Each row's number as a sample, or -1."""
        return np.insert(np.arange(len(self)), self._samples_before, -1)


def _make(files: list[str], keys: list[Keys], layout: Layout, scan: Scan) -> Arrays:
    groups: list[tuple[int, ...]] = []
    failed, naming, start = [np.zeros(0, np.int64)], [], 0
    namings: dict[str, int] = {}  # Most sets of files have one.
    targets = arrow().schema([])

    def opened_file(file: str) -> Any:
        scan.watch(file)
        return open_file(file)

    for shard, (file, found) in enumerate(zip(files, in_turn(opened_file, files, 64), strict=True)):
        with found as opened:
            own = _row_groups(file, opened.metadata)
            header = Header(file, opened.schema_arrow, keys[shard])
            if not header.image_leaf(layout.image) and not arrow().types.is_null(header.kind(layout.image)):
                raise ValueError(
                    f"the column {layout.image!r} of {file} has no images, but {header.kind(layout.image)}"
                )
            targets = _unified(targets, header, layout.targets)
            naming.append(namings.setdefault(json.dumps(_class_names(header, layout.targets)), len(namings)))
            if _has_status(opened.schema_arrow):
                failed += [start + first + _failed(file, opened, number, layout.image) for number, first, *_ in own]
            groups += [(shard, *group) for group in own]
            start += opened.metadata.num_rows
            scan.advance(opened.metadata.num_rows)
    return dict(zip(_OF_GROUPS, map(np.ascontiguousarray, np.array(groups, np.int64).T), strict=True)) | {
        "failed": np.concatenate(failed),
        "targets": np.frombuffer(targets.serialize(), np.uint8),
        "namings": np.frombuffer(f"[{','.join(namings)}]".encode(), np.uint8),
        "naming": np.array(naming, np.int64),
    }


def _row_groups(file: str, metadata: Any) -> list[tuple[int, ...]]:
    groups: list[tuple[int, ...]] = []
    first_row = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if not 0 <= group.num_rows <= max(group.total_byte_size, 0) * _MOST_ROWS_A_BYTE:
            raise ValueError(f"{file}: row group {number} claims {group.num_rows} rows, which it cannot hold")
        if group.num_rows:
            offset = group.column(0).dictionary_page_offset or group.column(0).data_page_offset
            groups.append((number, first_row, group.num_rows, group.total_byte_size, offset))
        first_row += group.num_rows
    if first_row != metadata.num_rows:
        raise ValueError(f"{file} claims {metadata.num_rows} rows, but its row groups have {first_row}")
    if not groups:
        raise ValueError(f"{file} has no rows; write it again, or delete it if it is meant to be empty")
    return groups


def _unified(earlier: Any, header: Header, targets: Sequence[str]) -> Any:
    own = arrow().schema([(name, header.kind(name)) for name in targets])
    try:
        return arrow().unify_schemas([earlier, own], promote_options="permissive")
    except arrow().ArrowException as error:
        raise ValueError(
            f"the targets have other types in {header.file} than in the files before it: {error}"
        ) from None


def _class_names(header: Header, targets: Sequence[str]) -> ClassNames:
    wanted = [name for target in targets for name in leaves(target, header.kind(target))]
    return {name: names for name in wanted if (names := header.features.get(name, {}).get("names"))}


def _has_status(schema: Any) -> bool:
    return schema.names.count(_STATUS) == 1 and is_text(schema.field(_STATUS).type)


def _failed(file: str, opened: Any, number: int, image: str) -> NDArray[np.int64]:
    """The rows of a group that have no image, and whose status says why. Any other without one is a bad sample."""
    group = opened.metadata.row_group(number)
    try:
        status = opened.read_row_group(number, [_STATUS], use_threads=False)[_STATUS]
        marked = compute().is_in(status.cast(plain(status.type)), arrow().array(_FAILURES, plain(status.type)))
        rows = np.flatnonzero(marked.to_numpy())
        if not len(rows) or len(rows) == _null_count(group, image):  # The footer spares reading the images.
            return rows
        spans = locate(opened.read_row_group(number, [image], use_threads=False)[image], table_folder(file)).spans
    except MemoryError:
        raise
    except (OSError, ValueError, arrow().ArrowException) as error:
        raise ValueError(f"{file}: row group {number} cannot be read, to find its failed downloads: {error}") from None
    return rows[spans[rows, 1] == 0]


def _null_count(group: Any, name: str) -> int | None:
    """Of a column that is not nested, if the footer gives it."""
    for column in map(group.column, range(group.num_columns)):
        if column.path_in_schema == name and column.is_stats_set and column.statistics.has_null_count:
            return column.statistics.null_count
    return None
