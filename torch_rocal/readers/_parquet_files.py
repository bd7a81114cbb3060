"""Finds and opens Parquet files, also in the `key=value` folders of a partitioned table."""

import functools
import itertools
import os
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import Any

from torch_rocal._io.files import Ranges, children, info_of, is_folder
from torch_rocal._io.outages import is_passing
from torch_rocal._io.urls import Info, Url, is_url, whole
from torch_rocal.readers._arrow import arrow, parquet
from torch_rocal.readers._paths import LITTER, PathLike, as_list, find_files

NAMES = r".*\.(parquet|parq|pq)"
_PARTITION = re.compile(r"[^=._][^=]*=.*", re.DOTALL)  # Writers start the names of their own folders with . or _.
_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_SPLIT_KEY = re.compile(r"(.*_)?(split|subset)(_name)?|is_?(train|val|valid|test)", re.IGNORECASE)
_SPLIT = re.compile(r"(train|val|test|dev|eval)(ing|id|idation)?[0-9]*", re.IGNORECASE)

Keys = dict[str, int | str | None]


class RemoteFile(Ranges):
    def read_buffer(self, count: int) -> Any:
        """Pyarrow calls it in place of `read`. Its own memory is used again, but Python's is faulted in anew."""
        copy, offset, length = self.take(count)
        buffer = arrow().allocate_buffer(length)
        with memoryview(buffer) as view:
            filled = 0
            while filled < length and (more := os.preadv(copy.descriptor, [view[filled:]], offset + filled)):
                filled += more
        return buffer[:filled]


def find_tables(paths: PathLike | Sequence[PathLike]) -> list[str]:
    """As `find_files`, but a folder stands for its partitions too."""
    files = []
    for given in as_list(paths, "the path"):
        found = find_files(list(_partitions(given)) if is_folder(given) else given, NAMES, ".parquet files")
        _check_one_split(given, found)
        files += found
    return files


def partition_keys(files: Sequence[str]) -> list[Keys]:
    """Each file's value of every key. A key's values are numbers if all can be."""
    texts = [dict(map(_key_and_value, _partition_names(file))) for file in files]
    keys: list[Keys] = [{} for _ in files]
    for key in dict.fromkeys(key for own in texts for key in own):
        values = [own.get(key) for own in texts]
        are_numbers = all(value is None or _WHOLE_NUMBER.fullmatch(value) for value in values)
        for own, value in zip(keys, values, strict=True):
            own[key] = int(value) if are_numbers and value is not None else value
    return keys


def table_folder(file: str) -> str:
    """The file's folder, or the one that holds its partitions."""
    for _ in range(len(_partition_names(file)) + 1):
        file = os.path.dirname(file)
    return file


def open_file(file: str, opened: Any = None, footer: Any = None) -> Any:
    """`opened` is that file as pyarrow's `OSFile` or as a `RemoteFile`, and `footer` its metadata, if known."""
    try:
        # A file object, since pyarrow takes some paths for the addresses of other machines.
        source = opened or (RemoteFile(file) if is_url(file) else arrow().OSFile(file))
        footer = _footer_of(whole(file), info_of(file)) if is_url(file) else footer
        return parquet().ParquetFile(source, metadata=footer, page_checksum_verification=True, pre_buffer=False)
    except (OSError, ValueError, arrow().ArrowException) as error:
        if is_passing(error):
            raise
        with Ranges(file) if is_url(file) else open(file, "rb") as raw:
            is_gzipped, size = raw.read(2) == b"\x1f\x8b", raw.seek(0, os.SEEK_END)
        if is_gzipped:
            raise ValueError(f"{file} is compressed as a whole; unpack it with `gunzip`") from None
        raise ValueError(
            f"{file} is not a whole Parquet file: its footer, before byte {size}, is bad: {error}"
        ) from None


@functools.lru_cache(128)
def _footer_of(url: str, info: Info) -> Any:
    return parquet().ParquetFile(RemoteFile(Url(url, info))).metadata


def _is_table(name: str) -> bool:
    return bool(re.fullmatch(NAMES, name, re.IGNORECASE | re.DOTALL)) and not name.startswith(LITTER)


def _partitions(folder: str) -> Iterator[str]:
    """The folders that should hold the table's files. A link that leads nowhere is among them, to be reported."""
    if is_url(folder):
        are_files = {os.path.basename(url): url.info is not None for url in children(folder)}
    else:
        with os.scandir(folder) as entries:
            are_files = {entry.name: entry.is_file() for entry in entries}
    inner = sorted(name for name, is_file in are_files.items() if not is_file and _PARTITION.fullmatch(name))
    if not inner or any(is_file and _is_table(name) for name, is_file in are_files.items()):
        yield folder
    for path in (os.path.join(folder, name) for name in inner):
        yield from _partitions(path) if is_url(path) or os.path.isdir(path) else [path]


def _partition_names(file: str) -> list[str]:
    folders = os.path.normpath(file).split(os.sep)[:-1]
    return list(itertools.takewhile(_PARTITION.fullmatch, reversed(folders)))[::-1]


def _key_and_value(name: str) -> tuple[str, str | None]:
    key, value = map(urllib.parse.unquote, name.split("=", 1))
    return key, None if value == _NULL else value


def _check_one_split(given: str, files: list[str]) -> None:
    """A path that spells out the key, as `split=*` does, has chosen."""
    keys = partition_keys(files)
    for key in keys[0]:
        values = sorted({str(own[key]) for own in keys})
        splits = values if _SPLIT_KEY.fullmatch(key) else list(filter(_SPLIT.fullmatch, values))
        if len(splits) > 1 and f"{os.sep}{key}=" not in given:
            chosen = next((value for value in splits if value.startswith("train")), splits[0])
            names = [f"{key}={chosen}" if each == key else "*" for each in keys[0]]
            raise ValueError(
                f"{given} has partitions of several splits, such as {key}={splits[0]} and {key}={splits[1]}; "
                f"choose with a path such as {os.path.join(table_folder(files[0]), *names)}"
            )
