"""The LMDB databases of Caffe and Caffe2."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import Inputs, Names
from torch_rocal._codecs.raw import Form, RawInputs, Shape
from torch_rocal._io.urls import shown_all
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._targets.values import Objects
from torch_rocal.readers._base import COPY_ARRAYS, READ_FILES, Stored
from torch_rocal.readers._cache import cached
from torch_rocal.readers._caffe_records import BOXES, FLOATS, parse_caffe, parse_caffe2
from torch_rocal.readers._columns import Columns
from torch_rocal.readers._extras import require
from torch_rocal.readers._lmdb_index import Parse, make_index
from torch_rocal.readers._paths import Archives, PathLike, Texts, find_files


class _Database(Stored):
    """The library is used only to make the index. Images are read as ranges of the file."""

    _is_interleaved: bool  # Of raw pixels.

    def _open(self, path: PathLike | Sequence[PathLike], kind: str, parse: Parse, what: str) -> None:
        require("lmdb", "lmdb")
        self.path = path
        files = find_files(path, r"data\.mdb", "data.mdb")
        self._files = Archives(files)
        index = cached(kind, files, (), lambda scan: make_index(self._files, parse, what, scan))
        self._file_ends = index["counts"].cumsum()
        self._places, self._shapes = index["places"], index["shapes"]
        self._faults, self._causes = index["faults"], Texts(index["causes"])
        self._labels = index["labels"].astype(np.float32 if index["kind"] == FLOATS else np.int64)
        counts, good = index["label_counts"], self._faults == 0
        self._label_starts = np.concatenate([[0], counts.cumsum(dtype=np.int64)])
        self._label_count = _common(counts, good) or None
        self._boxes = index["boxes"] if index["kind"] == BOXES else None
        if self._boxes is not None:
            require("torchvision", "coco")
            self._box_ends = (counts * index["has_boxes"]).cumsum(dtype=np.int64)
            self._works_by_sample, self._has_spatial_targets = "its targets are boxes", True

        is_raw = _common(self._shapes[:, 0] > 0, good)
        if is_raw is None:
            self._works_by_sample = self._works_by_sample or "it has both raw and encoded images"
        self._is_raw = bool(is_raw)
        self._way = COPY_ARRAYS if is_raw else READ_FILES
        height, width = _common(self._shapes[:, 1], good), _common(self._shapes[:, 2], good)
        size = (height, width) if height and width else None
        self._form = Form(np.dtype(np.uint8), size, is_interleaved=self._is_interleaved)

    def _count(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({shown_all(self.path)!r}: {len(self)} images)"

    def _read(self, indices: NDArray[np.int64]) -> tuple[Inputs | RawInputs, Columns]:
        """A database with both raw and encoded images is asked for one at a time."""
        places, codes = self._places[indices], self._faults[indices]
        files, names = self._file_ends.searchsorted(indices, "right"), Names(indices, self._name)
        faults = {
            row: f"{self._causes[codes[row]]} (near byte {places[row, 2]})" for row in np.flatnonzero(codes).tolist()
        }
        inputs: Inputs | RawInputs = self._files.ranges(files, places[:, 2], places[:, 3], names)
        if self._is_raw or (self._works_by_sample and self._shapes[indices[0], 0]):
            shapes = list(map(tuple, self._shapes[indices].tolist()))
            inputs = RawInputs(functools.partial(self._load, files, places, shapes), shapes, self._form, names)
        return dataclasses.replace(inputs, faults=faults) if faults else inputs, self._targets(indices)

    def _targets(self, indices: NDArray[np.int64]) -> Columns:
        starts, count = self._label_starts[indices], self._label_count
        if count is None:
            spans = zip(starts.tolist(), self._label_starts[indices + 1].tolist(), strict=True)
            return [torch.tensor(self._labels[start:end]) for start, end in spans]
        return self._labels.take(starts if count == 1 else starts[:, None] + np.arange(count), mode="clip")

    def _sample(self, index: int) -> Any:
        if self._boxes is None:
            return super()._sample(index)
        from torchvision import tv_tensors

        inputs = self._read(np.array([index]))[0]
        image = EncodedImage(inputs.source(0), inputs.name(0))
        labels = torch.tensor(self._labels[self._label_starts[index] : self._label_starts[index + 1]])
        rows = torch.tensor(self._boxes[self._box_ends[index] - len(labels) : self._box_ends[index]])
        width, height = image.size
        corners, others = self._objects(rows, height, width)
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
        target, transform = {"boxes": boxes, "labels": labels, **others}, self._own_transform()
        if transform is None:
            return image, target
        image, target = transform(image, Objects(target))
        return image, dict(target)

    def _objects(self, rows: torch.Tensor, height: int, width: int) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """The corners in pixels, and what else the format knows of each box."""
        return rows[:, :4].contiguous(), {}

    def _identity(self, index: int) -> str:
        labels = self._labels[self._label_starts[index] : self._label_starts[index + 1]]
        return " ".join([self._key(index), *map(str, labels.tolist())])

    def _file(self, index: int) -> str:
        return self._files[int(self._file_ends.searchsorted(index, "right"))]

    def _key(self, index: int) -> str:
        """From the file, since all keys together would be most of the index."""
        file = int(self._file_ends.searchsorted(index, "right"))
        return self._files.read(file, *self._places[index, :2].tolist()).decode(errors="backslashreplace")

    def _name(self, index: int) -> str:
        try:
            return f"{self._file(index)}, key {self._key(index)!r}"
        except OSError:
            return f"{self._file(index)}, key at byte {self._places[index, 0]}"

    def _load(self, files: NDArray[np.intp], places: NDArray[np.int64], shapes: list[Shape], row: int) -> NDArray[Any]:
        data = self._files.read(files[row], *places[row, 2:].tolist())
        pixels = self._form.view(np.frombuffer(data, np.uint8), shapes[row])
        return pixels[::-1] if len(pixels) == 3 else pixels  # Both frameworks store BGR.


class CaffeLMDB(_Database):
    """The records of a Caffe database, in key order: each a `Datum`, or each an `AnnotatedDatum` of Caffe-SSD.

    The target of a `Datum` is its label. That of an `AnnotatedDatum` is a dict of "boxes", as corners in pixels,
    "labels" and "difficult". Images are encoded, or raw pixels, whose BGR is delivered in the loader's mode. A
    `Datum` with `float_data` is a bad sample. The database's lock is not taken, so a read-only folder works.

    Args:
        path: A folder with a `data.mdb`, a database in a single file, a pattern, or a list of those.
        transform: Applied to each batch of images, and to any boxes.
    """

    _is_interleaved = False

    def __init__(self, path: PathLike | Sequence[PathLike], transform: Callable[[Any], Any] | None = None) -> None:
        self.transform = transform
        self._open(path, "caffe", parse_caffe, "images in Caffe's Datum or AnnotatedDatum (Caffe2LMDB reads Caffe2's)")

    def _objects(self, rows: torch.Tensor, height: int, width: int) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        return rows[:, :4] * rows.new_tensor([width, height, width, height]), {"difficult": rows[:, 4] != 0}


class Caffe2LMDB(_Database):
    """The `TensorProtos` of a Caffe2 database, in key order. The first tensor is the image, and the second its labels.

    The target is a label, or a tensor if records have several. If a third tensor has boxes in its `dims`, as rocAL
    stores them, the target is a dict of "boxes", as corners in pixels, and "labels". Images are encoded, or raw pixels
    in (H, W, C), whose BGR is delivered in the loader's mode. The database's lock is not taken, so a read-only folder
    works.

    Args:
        path: A folder with a `data.mdb`, a database in a single file, a pattern, or a list of those.
        transform: Applied to each batch of images, and to any boxes.
    """

    _is_interleaved = True

    def __init__(self, path: PathLike | Sequence[PathLike], transform: Callable[[Any], Any] | None = None) -> None:
        self.transform = transform
        self._open(path, "caffe2", parse_caffe2, "images in Caffe2's TensorProtos (CaffeLMDB reads Caffe's)")


def _common(values: NDArray[Any], good: NDArray[np.bool_]) -> int | None:
    """The value of all good records, if they have one."""
    first = values[good.argmax()]
    return None if ((values != first) & good).any() else int(first)
