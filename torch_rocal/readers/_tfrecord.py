"""TensorFlow's files of `tf.train.Example`s."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import CHECKED, Inputs
from torch_rocal._io.files import listing_once
from torch_rocal._io.urls import is_url
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._ops import host_library
from torch_rocal.readers._cache import Arrays
from torch_rocal.readers._class_names import checked_classes, class_name
from torch_rocal.readers._columns import NO_LABEL
from torch_rocal.readers._index_files import check_records, pair, record_starts
from torch_rocal.readers._paths import PathLike, Texts, find_files, pack
from torch_rocal.readers._scanner import TFRECORD, Scanner
from torch_rocal.readers._shard_blocks import Counts
from torch_rocal.readers._shard_counts import beside
from torch_rocal.readers._shards import COMPRESSED, Shards

_NAMES = rf".*(\.(tfrecords?|tfrec|records?)(-\d+)?|-\d+-of-\d+){COMPRESSED}"
_CLASSIFICATION = {"image": "image/encoded", "label": "image/class/label"}
_DETECTION = {
    "image": "image/encoded",
    "label": "image/object/class/label",
    **{side: f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")},
}
_COLUMNS = {"starts": np.int64, "ranges": np.int64, "labels": np.int64, "boxes": np.float32, "names": np.uint8}
_FRAME_BYTES, _CHECKSUM_BYTES = 12, 4  # Before a payload, and after it.
_BACKGROUND = "__background__"


class TFRecord(Shards):
    """The encoded images in TFRecord files of `tf.train.Example`s. It needs no TensorFlow.

    Numbers are as stored, so the labels of the usual ImageNet files start at 1. Where records have only the names of
    their classes, in `image/class/text` or `image/object/class/text`, those are numbered in sorted order. The labels of
    boxes then count from 1, and 0 is "__background__". A record whose checksum is wrong is a bad sample.

    Args:
        path: A file, a folder of them, a pattern such as `train-*-of-01024`, or a list of those. Each may be a URL,
            and a file may be compressed with gzip, bzip2 or xz.
        transform: Applied to each batch of images, and with `boxes` to their targets too.
        features: Other names for any of "image" (`image/encoded`) and "label" (`image/class/label`, or with `boxes`
            `image/object/class/label`), and with `boxes` for "xmin", "ymin", "xmax" and "ymax" (`image/object/bbox/`
            and that word; from 0 to 1). With None for "label", every label is -1.
        boxes: Whether a target is a dict of "boxes" (XYXY, in pixels) and "labels", from the keys of TensorFlow's
            Object Detection API. This needs torchvision.
        classes: The names in the order of their labels. Labels then come from the records' names, even if they have
            numbers too. A validation set may lack a class, so give it the training set's `classes`.
        check_crc: Whether to compare all records with their checksums while indexing, to find damage before training.
            Each is compared when it is read in any case.
        index: DALI's index files, one for each file, which must then agree with them. Nothing else can reveal a file
            that was cut between two records. In a store, those that lie beside the files are taken.
        counts: How many samples each remote or compressed shard holds, as a list or by file name; or "scan", to read
            all once. By default remote counts are looked for beside the shards, and few small shards are scanned.
            Without any, the reader has no length.
        window_bytes: How much of remote or compressed shards is shuffled together; by default 1 GiB. Given for others,
            it has them read in that way too.

    Attributes:
        classes: The names of the classes; empty unless the labels are names.
        class_to_idx: The label of each name.
    """

    @listing_once()
    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        features: Mapping[str, str | None] | None = None,
        boxes: bool = False,
        classes: Sequence[str] | None = None,
        check_crc: bool = False,
        index: PathLike | Sequence[PathLike] | None = None,
        counts: Counts = None,
        window_bytes: int | None = None,
    ) -> None:
        self.transform = transform
        given = None if classes is None else checked_classes(classes)
        defaults = _DETECTION if boxes else _CLASSIFICATION
        if given:
            defaults = defaults | {"label": _text_feature(defaults)}
        self._features = _feature_names(defaults, features or {})
        if boxes:
            _tv_tensors()
            self._works_by_sample, self._has_spatial_targets = "its targets are boxes", True
        files = find_files(path, _NAMES, "files named like *.tfrecord or *-00000-of-00001; give a pattern for others")
        index_files = pair(index, files)
        if index is None and all(map(is_url, files)):
            index_files[:] = beside(files, (".idx", ".index")) or index_files
        # The sides of boxes are checked now, but read with their sample.
        self._scanner = Scanner(TFRECORD, ["crc" if check_crc else "", *self._features], _COLUMNS | {"boxes": None})
        self._has_boxes, self._checked_names = boxes, set[bytes]()
        self._set_classes(given or [])
        self._open(files, index_files, counts, window_bytes)

    def _finish(self, columns: Arrays, file: str, index_file: str | None) -> Arrays:
        if index_file is not None:
            check_records(index_file, file, columns["starts"], has_keys=False)
        names, labels = self._number_names(columns, file, self._checked_names)
        kept = {"starts": columns["starts"], "ranges": columns["ranges"].reshape(-1, 1, 2)}
        kept |= {"names": pack(map(os.fsdecode, names)), "name_counts": np.array([len(names)])}
        return kept | ({"objects": np.array([len(labels)])} if self._has_boxes else {"labels": labels})

    def _prepare(self) -> None:
        is_view = self._offsets is not None
        if self._has_boxes and not is_view and not self._index["objects"].any():
            raise ValueError(f"no record in {self!r} has boxes in {self._features[2]}; `features` can name others")
        if is_view and not self.classes and len(self._index["names"]):
            raise ValueError(
                f"the labels in {self._paths[int(self._index['name_counts'].argmax())]} are names, which can be "
                'numbered only once all are known; pass classes=, or counts="scan"'
            )
        self._name_classes(self.classes, self._has_boxes)

    def _sample_starts(self, index_file: str) -> NDArray[np.int64]:
        return record_starts(index_file, has_keys=False)

    def _is_whole(self, path: str) -> bool:
        """Its scanner cannot leave the features out, so this compares each record with its checksums."""
        is_right = host_library().torch_rocal_ends_in_its_checksum
        with open(path, "rb") as file:
            while frame := file.read(_FRAME_BYTES):
                length = int.from_bytes(frame[:8], "little") + _CHECKSUM_BYTES
                is_cut = file.tell() + length > os.fstat(file.fileno()).st_size
                if is_cut or not is_right(frame, len(frame)) or not is_right(file.read(length), length):
                    return False
        return True

    def _blank_targets(self, count: int) -> NDArray[np.int64]:
        return np.full(count, NO_LABEL, np.int64)

    def _set_classes(self, names: Sequence[str]) -> None:
        self.classes = list(names)
        self.class_to_idx = {name: label for label, name in enumerate(names)}

    def _number_names(self, columns: Arrays, file: str, checked: set[bytes]) -> tuple[list[bytes], NDArray[np.int64]]:
        """A file's names of classes, if its labels are names, and its labels, which then count among those."""
        names, labels = columns["names"].tobytes().split(b"\0")[:-1], columns["labels"]
        if not names:
            return [], labels
        if len(names) != len(labels):
            raise ValueError(f"{file} has integers as labels in some records, and only names in others")
        records = dict(zip(names, labels.tolist(), strict=True))
        for name in records.keys() - checked:  # A damaged name would be a class, and move the labels of the others.
            Scanner(TFRECORD, ["crc", *self._features], {}).step(file, records[name], 1)
            checked.add(name)
        numbers = {name: number for number, name in enumerate(records)}
        return list(numbers), np.fromiter(map(numbers.__getitem__, names), np.int64, len(names))

    def _name_classes(self, given: Sequence[str] | None, has_boxes: bool) -> None:
        index, counts = self._index, self._index["name_counts"]
        names = list(map(class_name, Texts(index["names"])))
        numbered = np.flatnonzero((counts == 0) & (index["objects" if has_boxes else "counts"] > 0))
        if len(numbered) and (names or given):
            demand = "`classes` is given" if given else f"{self._paths[int(counts.argmax())]} has only names"
            raise ValueError(f"the labels in {self._paths[numbered[0]]} are not names, but {demand}")
        first = [_BACKGROUND] if names and has_boxes else []
        self._set_classes(given or [*first, *sorted({*names} - {*first})])
        for number, name in enumerate(names):
            if name not in self.class_to_idx:
                file = self._paths[int(counts.cumsum().searchsorted(number, "right"))]
                raise ValueError(f"{file} has the class {name!r}, which is not among the {len(self.classes)} given")
        if names and not has_boxes:
            labels = np.array([self.class_to_idx[name] for name in names], np.int64)
            index["labels"] = labels[index["labels"] + (counts.cumsum() - counts).repeat(index["counts"])]

    def _upgrade(self, index: Arrays, make_again: Callable[[], Arrays]) -> Arrays | None:
        """Its labels were all numbers."""
        return None if "names" in index else index | {"names": pack([]), "name_counts": np.zeros_like(index["counts"])}

    def _inputs(self, indices: NDArray[np.int64], part: int = 0) -> Inputs:
        """An image is read with its whole record, so that the checksum vouches for its target too."""
        inputs, files, starts = super()._inputs(indices, part), self._file_numbers(indices), self._index["starts"]
        is_last = indices + 1 == self._firsts[files + 1]
        payloads = starts[indices] + _FRAME_BYTES
        ends = np.where(is_last, self._paths.sizes[files], starts.take(indices + 1, mode="clip"))
        assert inputs.guards is not None
        inputs.guards[:, CHECKED] = np.column_stack([payloads, ends - payloads])
        return inputs

    def _read_here(self, indices: NDArray[np.int64]) -> tuple[Inputs, NDArray[np.int64]]:
        labels = self._index["labels"][indices] if self._features[1] else np.full(len(indices), NO_LABEL, np.int64)
        return self._inputs(indices), labels

    def _scan(self, index: int, features: Sequence[str]) -> Arrays:
        """The scanner's columns for one record."""
        file, start = int(self._file_numbers(np.array([index]))[0]), int(self._index["starts"][index])
        try:
            return Scanner(TFRECORD, ["", *features], _COLUMNS).step(self._paths.local[file], start, 1)[0]
        finally:
            self._paths.check(file)

    def _objects(self, index: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The corners of a record's boxes, from 0 to 1, and their labels."""
        record = self._scan(index, self._features)
        labels = record["labels"] if self._features[1] else np.full_like(record["labels"], NO_LABEL)
        if self.classes:
            labels = np.array([self.class_to_idx[class_name(name)] for name in Texts(record["names"])], np.int64)
        return record["boxes"].reshape(-1, 4), labels

    def _sample(self, index: int) -> Any:
        if not self._works_by_sample:
            return super()._sample(index)
        view, own = self._at_hand(np.array([index]))
        inputs = view._inputs(own)
        image = EncodedImage(inputs.source(0), inputs.name(0))
        shares, labels = view._objects(int(own[0]))
        width, height = image.size
        corners = torch.tensor(shares) * torch.tensor([width, height, width, height])
        boxes = _tv_tensors().BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
        target, transform = {"boxes": boxes, "labels": torch.tensor(labels)}, self._own_transform()
        return (image, target) if transform is None else transform(image, target)


def _text_feature(features: Mapping[str, str]) -> str:
    return features["label"].removesuffix("label") + "text"


def _feature_names(defaults: Mapping[str, str], given: Mapping[str, str | None]) -> list[str]:
    for role, name in given.items():
        if role not in defaults:
            hint = ", since boxes=False" if role in _DETECTION else ""
            raise ValueError(f"features takes the keys {', '.join(map(repr, defaults))}, not {role!r}{hint}")
        if not (isinstance(name, str) and name and "\0" not in name) and (role, name) != ("label", None):
            raise ValueError(f"features[{role!r}] must be the name of a feature, not {name!r}")
    return [given.get(role, name) or "" for role, name in defaults.items()]


def _tv_tensors() -> Any:
    try:
        from torchvision import tv_tensors
    except ImportError as error:
        raise ImportError("TFRecord needs torchvision for boxes: pip install torchvision") from error
    return tv_tensors
