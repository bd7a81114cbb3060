"""TensorFlow's files of `tf.train.Example`s."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._decode.encoded import EncodedImage
from torch_rocal._decode.errors import decode_error
from torch_rocal._decode.inputs import Inputs
from torch_rocal.readers._cache import Arrays
from torch_rocal.readers._columns import NO_LABEL
from torch_rocal.readers._index_files import check_records, pair
from torch_rocal.readers._paths import PathLike, find_files
from torch_rocal.readers._scanner import TFRECORD, Scanner
from torch_rocal.readers._shards import COMPRESSED, Shards

_NAMES = rf".*(\.(tfrecords?|tfrec|records?)(-\d+)?|-\d+-of-\d+){COMPRESSED}"
_CLASSIFICATION = {"image": "image/encoded", "label": "image/class/label"}
_DETECTION = {
    "image": "image/encoded",
    "label": "image/object/class/label",
    **{side: f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")},
}
_COLUMNS = {"starts": np.int64, "ranges": np.int64, "labels": np.int64, "boxes": np.float32}


class TFRecord(Shards):
    """The encoded images in uncompressed TFRecord files, with their labels as stored.

    Args:
        path: A file, a folder of them, a pattern such as `train-*-of-01024`, or a list of those.
        transform: Applied to each batch of images, and with `boxes` to their targets too.
        features: Other names for any of "image" (`image/encoded`) and "label" (`image/class/label`, or with `boxes`
            `image/object/class/label`), and with `boxes` for "xmin", "ymin", "xmax" and "ymax" (`image/object/bbox/`
            and that word; from 0 to 1). With None for "label", every label is -1.
        boxes: Whether a target is a dict of "boxes" (XYXY, in pixels) and "labels". This needs torchvision.
        check_crc: Whether indexing reads all of each record, to compare it with its checksum.
        index: DALI's index files, one for each file, which must then agree with them. Nothing else can reveal a file
            that was cut between two records.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        features: Mapping[str, str | None] | None = None,
        boxes: bool = False,
        check_crc: bool = False,
        index: PathLike | Sequence[PathLike] | None = None,
    ) -> None:
        self.transform = transform
        self._features = _feature_names(_DETECTION if boxes else _CLASSIFICATION, features or {})
        if boxes:
            _tv_tensors()
            self._works_by_sample = "its targets are boxes"
        files = find_files(path, _NAMES, "files named like *.tfrecord or *-00000-of-00001; give a pattern for others")

        def finish(columns: Arrays, file: str, index_file: str | None) -> Arrays:
            if index_file is not None:
                check_records(index_file, file, columns["starts"], has_keys=False)
            kept = {"starts": columns["starts"], "ranges": columns["ranges"].reshape(-1, 1, 2)}
            return kept | ({"objects": np.array([len(columns["labels"])])} if boxes else {"labels": columns["labels"]})

        # The sides of boxes are checked now, but read with their sample.
        columns = {name: dtype for name, dtype in _COLUMNS.items() if name != "boxes"}
        scanner = Scanner(TFRECORD, ["crc" if check_crc else "", *self._features], columns)
        self._open(files, pair(index, files), scanner, finish)
        if boxes and not self._index["objects"].any():
            raise ValueError(f"no record in {self!r} has boxes in {self._features[2]}; `features` can name others")

    def _read(self, indices: NDArray[np.int64]) -> tuple[Inputs, NDArray[np.int64]]:
        return self._inputs(indices), self._labels(self._index["labels"][indices])

    def _labels(self, scanned: NDArray[np.int64]) -> NDArray[np.int64]:
        return scanned if self._features[1] else np.full_like(scanned, NO_LABEL)

    def _sample(self, index: int) -> Any:
        if not self._works_by_sample:
            return super()._sample(index)
        inputs, scanner = self._inputs(np.array([index])), Scanner(TFRECORD, ["", *self._features], _COLUMNS)
        image = EncodedImage(inputs.source(0), inputs.name(0))
        try:
            record = scanner.step(self._file(index), int(self._index["starts"][index]), 1)[0]
        except ValueError as error:
            raise decode_error(inputs.name(0), f"the file has changed since it was indexed: {error}") from None
        width, height = image.size
        corners = torch.tensor(record["boxes"]).reshape(-1, 4) * torch.tensor([width, height, width, height])
        boxes = _tv_tensors().BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
        target = {"boxes": boxes, "labels": torch.tensor(self._labels(record["labels"]))}
        transform = self._own_transform()
        return (image, target) if transform is None else transform(image, target)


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
