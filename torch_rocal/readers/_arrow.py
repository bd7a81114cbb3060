"""Reads alike the many ways in which Arrow can hold the same values."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_rocal.readers._extras import require


class Leaf(NamedTuple):
    """A field of a column that has no fields itself, or is a struct of a file's "bytes" and "path"."""

    kind: Any
    depth: int  # Of the lists around it.


@functools.cache  # Each row group asks dozens of times.
def arrow() -> Any:
    return require("pyarrow", "parquet")


@functools.cache
def compute() -> Any:
    return require("pyarrow.compute", "parquet")


@functools.cache
def parquet() -> Any:
    return require("pyarrow.parquet", "parquet")


def is_list(kind: Any) -> bool:
    names = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")
    return kind.num_fields == 1 and any(getattr(arrow().types, f"is_{name}")(kind) for name in names)


def plain(kind: Any) -> Any:
    """One type for all that have the same values: with no dictionaries or views, and with offsets of 64 bits."""
    pa, types = arrow(), arrow().types
    if isinstance(kind, pa.BaseExtensionType):
        return plain(kind.storage_type)
    if types.is_dictionary(kind):
        return plain(kind.value_type)
    if is_list(kind):
        return pa.large_list(plain(kind.value_type))
    if types.is_struct(kind):
        return pa.struct([(field.name, plain(field.type)) for field in kind])
    if types.is_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return pa.large_binary()
    return pa.large_string() if types.is_string(kind) or types.is_string_view(kind) else kind


def is_text(kind: Any) -> bool:
    return plain(kind) == arrow().large_string()


def is_bytes(kind: Any) -> bool:
    return plain(kind) == arrow().large_binary()


def is_file(kind: Any) -> bool:
    """Whether it is a struct as Hugging Face's `Image` is stored."""
    fields = {field.name: field.type for field in kind} if arrow().types.is_struct(kind) else {}
    if "bytes" in fields and is_bytes(fields["bytes"]):
        return True
    has_no_bytes = "bytes" not in fields or arrow().types.is_null(fields["bytes"])
    return has_no_bytes and fields.keys() - {"bytes"} == {"path"} and is_text(fields["path"])


def number_type(kind: Any) -> str | None:
    types = arrow().types
    if types.is_floating(kind):
        return "float64" if types.is_float64(kind) else "float32"
    return "int64" if types.is_integer(kind) else "bool" if types.is_boolean(kind) else None


def leaves(name: str, kind: Any, depth: int = 0) -> dict[str, Leaf]:
    """Of a plain type, by dotted names such as `objects.bbox`."""
    if is_list(kind):
        return leaves(name, kind.value_type, depth + 1)
    if not arrow().types.is_struct(kind) or is_file(kind):
        return {name: Leaf(kind, depth)}
    return {key: leaf for each in kind for key, leaf in leaves(f"{name}.{each.name}", each.type, depth).items()}


def list_lengths(array: Any) -> NDArray[np.int64]:
    """A null counts as empty."""
    return compute().list_value_length(array).fill_null(0).to_numpy().astype(np.int64)


def select(array: Any, fields: Sequence[str]) -> Any:
    """A field of a struct, or of each struct in a list."""
    if not fields or arrow().types.is_null(array.type):
        return array
    if arrow().types.is_struct(array.type) and not array.null_count and array.type.get_field_index(fields[0]) >= 0:
        return select(array.field(fields[0]), fields[1:])  # A compute function would have to take the GIL back.
    if not is_list(array.type):
        return select(compute().struct_field(array, fields[0]), fields[1:])
    offsets = np.append(0, list_lengths(array).cumsum())
    return arrow().LargeListArray.from_arrays(offsets, select(array.flatten(), fields), mask=array.is_null())


def null_rows(array: Any) -> list[int]:
    return np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False)).tolist() if array.null_count else []


def features(schema: Any) -> dict[str, dict[str, Any]]:
    """What Hugging Face's `datasets` has noted of each leaf, such as its "_type" and the "names" of its classes."""
    try:
        noted = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}
    return dict(each for name, feature in noted for each in _features(name, feature))


def _features(name: str, feature: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    match feature:
        case [inner] | {"_type": "List" | "LargeList" | "Sequence", "feature": inner}:
            yield from _features(name, inner)
        case {"_type": str()}:
            yield name, feature
        case dict():
            for field, inner in feature.items():
                yield from _features(f"{name}.{field}", inner)
