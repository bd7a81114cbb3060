"""The stores of the archive formats."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.inputs import Inputs, Names
from torch_rocal._codecs.raw import Form, RawInputs, Shape
from torch_rocal._io.cache import MOST_MEMORY_BYTES
from torch_rocal._io.files import is_folder
from torch_rocal._io.urls import is_url
from torch_rocal.compat._enums import MissingComponent
from torch_rocal.compat._objects import Objects, runs
from torch_rocal.compat._order import Indices
from torch_rocal.compat._source import Store, no_labels
from torch_rocal.readers import CaffeLMDB, TFRecord, WebDataset
from torch_rocal.readers._columns import NO_LABEL
from torch_rocal.readers._objects import in_folder
from torch_rocal.readers._paths import LITTER, check_whole_sets
from torch_rocal.readers._shards import Shards
from torch_rocal.readers._webdataset import IMAGES, _kind

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MOST_HELD = 256  # Blocks of archives, each of which takes a descriptor.


class Records(Store):
    """TFRecord."""

    def __init__(self, path: str, keys: Mapping[str, str], has_boxes: bool) -> None:
        roles = {"image": "image/encoded", "label": "image/class/label"}
        roles |= {side: f"image/object/bbox/{side}" for side in _CORNERS if has_boxes}
        if missing := [key for key in roles.values() if key not in keys]:
            raise ValueError(f"user_feature_key_map lacks {', '.join(map(repr, missing))}")
        features = {role: keys[key] or None for role, key in roles.items()}
        super().__init__(at_hand(TFRecord(_all_files(path), features=features, boxes=has_boxes)))
        self.has_boxes, self._name_key = has_boxes, keys.get("image/filename")

    def labels(self, indices: Indices) -> NDArray[Any]:
        if not self.has_boxes:
            return super().labels(indices)
        found = [self.reader._objects(index)[1] for index in indices]
        return np.array([each[0] if len(each) else NO_LABEL for each in found], np.int64)

    def names(self, indices: Indices) -> list[str]:
        if not self._name_key:
            return [str(index) for index in indices]
        reader = self.reader
        offsets, lengths = np.array([reader._scan(index, [self._name_key, ""])["ranges"] for index in indices]).T
        texts = reader._paths.ranges(reader._file_numbers(indices), offsets, lengths, Names(indices, reader._name))
        return [os.fsdecode(texts._contents(row)) for row in range(len(indices))]

    def objects(self, indices: Indices, sides: NDArray[np.int64]) -> Objects:
        shares, labels = zip(*map(self.reader._objects, indices), strict=True)
        owners = np.arange(len(indices)).repeat(list(map(len, shares)))
        return Objects(np.concatenate(shares) * np.tile(sides, 2)[owners], np.concatenate(labels), owners, sides)

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        return (self.reader._inputs(indices), no_labels(indices)) if self.has_boxes else super()._read(indices)


class RawRecords(Records):
    """TFRecord, with pixels in place of a file's bytes."""

    def __init__(self, path: str, keys: Mapping[str, str], has_boxes: bool, shape: Shape, is_planar: bool) -> None:
        super().__init__(path, keys, has_boxes)
        self._shape, self._form = shape, Form(np.dtype(np.uint8), shape[1:], is_interleaved=not is_planar)

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        inputs, labels = super()._read(indices)
        wanted = int(np.prod(self._shape))
        for row in np.flatnonzero(inputs.lengths != wanted)[:1]:
            raise ValueError(
                f"{inputs.name(row)} has {inputs.lengths[row]} bytes of pixels, but max_decoded_height, "
                f"max_decoded_width and output_type make {wanted}"
            )
        load = functools.partial(self._load, inputs)
        return RawInputs(load, [self._shape] * len(indices), self._form, inputs.names), labels

    def _load(self, inputs: Inputs, row: int) -> NDArray[Any]:
        try:
            return self._form.view(np.frombuffer(inputs._contents(row), np.uint8), self._shape)
        except DecodeError as error:
            raise OSError(error.cause) from None


def at_hand(reader: Shards) -> Shards:
    """With all its archives as plain files here. rocAL's order and the getters may ask for any sample at any time."""
    if (blocks := reader._blocks) is None:
        return reader
    advice = "copy them here and unpack them, or read them with torch_rocal.readers, which takes a few at a time"
    if (count := len(blocks.sizes)) > _MOST_HELD:
        raise ValueError(f"{reader!r} has {count} remote or compressed parts, and {_MOST_HELD} is the most; {advice}")
    held, in_memory = {}, 0
    for number in range(count):
        held[number] = block = blocks.load(number)
        if block.copy is None:
            raise ValueError(block.damage)
        in_memory += os.path.getsize(block.copy.path) * os.readlink(block.copy.path).startswith("/memfd:")
        if in_memory > MOST_MEMORY_BYTES:
            raise ValueError(f"the disk cache has no room for all archives of {reader!r}; {advice}")
    return reader._view_of(held)


def files_in(folder: str) -> list[str]:
    """Sorted."""
    if is_url(folder):
        return list(in_folder(folder))
    return [file for name in sorted(os.listdir(folder)) if os.path.isfile(file := os.path.join(folder, name))]


def _all_files(path: str) -> str | list[str]:
    """rocAL takes a folder's files whatever their names."""
    if not is_folder(path):
        return path
    files = [
        file for file in files_in(path) if not (os.path.basename(file).startswith(LITTER) or file.endswith(".idx"))
    ]
    check_whole_sets(dict.fromkeys(files, "*"))
    return files or path


class Database(Store):
    """Caffe's or Caffe2's LMDB."""

    def __init__(self, reader: Any, has_boxes: bool) -> None:
        super().__init__(reader)
        if has_boxes != (reader._boxes is not None):
            raise ValueError(f"{reader!r} has {'no ' * has_boxes}boxes; pass bbox={not has_boxes}")
        if len(np.unique(reader._shapes[reader._faults == 0, 0] > 0)) > 1:
            raise ValueError(f"{reader!r} has both raw and encoded images; only torch_rocal.readers can take those")
        self.has_boxes = has_boxes

    def names(self, indices: Indices) -> list[str]:
        return [self.reader._key(index) for index in indices]

    def objects(self, indices: Indices, sides: NDArray[np.int64]) -> Objects:
        reader = self.reader
        starts, ends = reader._label_starts[indices], reader._label_starts[indices + 1]
        rows, owners = runs(starts, ends)
        boxes = reader._boxes[rows + (reader._box_ends[indices] - ends)[owners], :4]
        boxes = boxes * np.tile(sides, 2)[owners] if isinstance(reader, CaffeLMDB) else boxes
        return Objects(boxes, reader._labels[rows], owners, sides)

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        if not self.has_boxes:
            return super()._read(indices)
        starts, labels = self.reader._label_starts, no_labels(indices)
        has_any = starts[indices + 1] > starts[indices]
        labels[has_any] = self.reader._labels[starts[indices[has_any]]]
        return self.reader._read(indices)[0], labels


class Tars(Store):
    """WebDataset."""

    def __init__(self, path: str, index: str, ext: Iterable[Any] | None, behavior: MissingComponent) -> None:
        groups = [[each] if isinstance(each, str) else sorted(each) for each in ext or [[*IMAGES, "cls"]]]
        extensions = list(dict.fromkeys(name.lower().lstrip(".") for group in groups for name in group))
        images = [name for name in extensions if _kind(name) in IMAGES]
        if not images:
            raise ValueError(f'ext must name the images too, as in [{{"jpg", "cls"}}], but is {ext!r}')
        self._parts = [name for name in extensions if name not in images]
        tars = WebDataset(
            path, image=images, target=self._parts or None, on_missing=behavior.value, index=index or None
        )
        super().__init__(at_hand(tars))

    def names(self, indices: Indices) -> list[str]:
        return [self.reader._keys[index] for index in indices]

    def parts(self, indices: Indices) -> list[list[bytes]]:
        labels, columns, number = iter(self.reader._index["labels"][indices].T.tolist()), [], 0
        for name in self._parts:
            if _kind(name) == "cls":  # The index has the number, and not where it is.
                columns.append([b"" if label == NO_LABEL else b"%d" % label for label in next(labels)])
                continue
            number += 1
            ranges = self.reader._inputs(indices, number)
            columns.append([ranges._contents(row) if ranges.offsets[row] >= 0 else b"" for row in range(len(ranges))])
        return columns

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        inputs, targets = self.reader._read(indices)
        name = next((name for name in self._parts if _kind(name) == "cls"), None)
        return inputs, no_labels(indices) if name is None else targets[name]


class Arrays(Store):
    """.npy files, which have no labels."""

    def shape(self) -> Shape:
        """The largest length along each axis."""
        reader = self.reader
        ranks = np.unique(np.delete(np.diff(reader._ends), list(reader._faults)))
        if len(ranks) > 1:
            raise ValueError(f"{reader!r} has arrays of {ranks[0]} and of {ranks[1]} axes, which cannot share a batch")
        return tuple(reader._sides.reshape(-1, ranks[0]).max(0).tolist()) if ranks[0] else ()

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        return self.reader._read(indices)[0], no_labels(indices)
