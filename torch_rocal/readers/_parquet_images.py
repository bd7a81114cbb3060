"""Finds the images in a column: their bytes, or the files that it names."""

import os
import re
import urllib.parse
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import IS_PATH, Source, from_paths
from torch_rocal._io.urls import is_url, resolve, shown
from torch_rocal.readers._arrow import arrow, is_bytes, is_list, is_text, list_lengths, null_rows, select

_URL = re.compile(r"[A-Za-z][\w+.-]+://")
_LOCAL_URL = re.compile(r"file:(//(localhost)?)?(?=/(?!/))")
_NO_IMAGE = "has neither bytes nor a path"


class Located(NamedTuple):
    spans: NDArray[np.int64]  # Each image's address and length, as `Inputs` has them.
    faults: dict[int, str]  # What is wrong with the column's value, by row.
    owner: object  # Keeps that memory alive.


def locate(column: Any, folder: str) -> Located:
    """Of a chunked array. Bytes stay where they are, and relative paths start at `folder`."""
    parts = [_locate(chunk, folder) for chunk in column.chunks if len(chunk)]
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.spans) for part in parts)]).tolist()
    faults = {start + row: why for part, start in zip(parts, starts, strict=False) for row, why in part.faults.items()}
    return Located(np.concatenate([part.spans for part in parts]), faults, parts)


def source_of(value: bytes | str | dict[str, Any] | None, folder: str) -> Source:
    """Of one image, as Python holds a column's value. Raises `ValueError` with what is wrong."""
    parts: Any = value if isinstance(value, dict) else {"path" if isinstance(value, str) else "bytes": value}
    data, path = parts.get("bytes"), parts.get("path")
    return np.frombuffer(data, np.uint8) if data else _local_path(path, folder)


def _locate(array: Any, folder: str) -> Located:
    if is_list(array.type):
        return _locate_in_lists(array, folder)
    data = _part(array, "bytes", is_bytes)
    data = data if arrow().types.is_binary(data.type) else data.cast(arrow().large_binary())
    spans, faults = _spans(data), dict[int, str]()
    if spans[:, 1].all():
        return Located(spans, faults, data)
    paths, found = _part(array, "path", is_text), dict[int, str]()
    for row in np.flatnonzero(spans[:, 1] == 0).tolist():
        try:
            found[row] = _local_path(paths[row].as_py(), folder)
        except ValueError as error:
            faults[row] = str(error)
    files = from_paths(list(found.values())) if found else None
    if files is not None:
        spans[list(found), 0], spans[list(found), 1] = files.addresses, IS_PATH
    return Located(spans, faults, (data, files))


def _locate_in_lists(array: Any, folder: str) -> Located:
    counts, inner = list_lengths(array), _locate(array.flatten(), folder)
    rows = np.flatnonzero(counts == 1)
    places = counts.cumsum()[rows] - 1
    spans = np.zeros((len(array), 2), np.int64)
    spans[rows] = inner.spans[places]
    faults = {int(row): f"has {counts[row]} images, but a sample has one" for row in np.flatnonzero(counts != 1)}
    if inner.faults:
        pairs = zip(rows.tolist(), places.tolist(), strict=True)
        faults |= {row: inner.faults[place] for row, place in pairs if place in inner.faults}
    return Located(spans, faults, inner.owner)


def _part(array: Any, field: str, has_type: Any) -> Any:
    """The bytes or the paths, which are all null if the array has none."""
    if arrow().types.is_struct(array.type) and array.type.get_field_index(field) >= 0:
        array = select(array, [field])
    if not has_type(array.type):
        return arrow().nulls(len(array))
    return array.dictionary_decode() if arrow().types.is_dictionary(array.type) else array


def _spans(data: Any) -> NDArray[np.int64]:
    if not len(data):
        return np.zeros((0, 2), np.int64)
    _, offsets, contents = data.buffers()
    bounds: Any = np.frombuffer(offsets, np.int32 if arrow().types.is_binary(data.type) else np.int64)
    bounds, spans = bounds[data.offset : data.offset + len(data) + 1], np.empty((len(data), 2), np.int64)
    spans[:, 0], spans[:, 1] = bounds[:-1], bounds[1:] - bounds[:-1]
    spans[:, 0] += 0 if contents is None else contents.address
    if data.null_count:
        spans[null_rows(data), 1] = 0
    return spans


def _local_path(path: str | None, folder: str) -> str:
    if not path:
        raise ValueError(_NO_IMAGE)
    if "\0" in path:
        raise ValueError(f"has a null character in its path, {shown(path)!r}")
    if is_url(folder):
        try:
            return resolve(folder, path.replace("\\", "/"))
        except ValueError as error:
            raise ValueError(f"has no bytes, and {error}") from None
    if local := _LOCAL_URL.match(path):
        path = urllib.parse.unquote(path[local.end() :])
    elif _URL.match(path):
        raise ValueError(f"has no bytes, only the URL {shown(path)}, which is fetched only if root= is in its store")
    return os.path.join(folder, path.replace("\\", "/"))
