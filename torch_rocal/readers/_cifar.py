"""The binary release of CIFAR-10."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import Names
from torch_rocal._codecs.raw import Form, RawInputs
from torch_rocal._io import files as storage
from torch_rocal._io.urls import shown_all
from torch_rocal.readers._base import COPY_ARRAYS, Stored
from torch_rocal.readers._paths import PathLike, as_list, find_files

_SHAPE = (3, 32, 32)
_RECORD_BYTES = 1 + 3 * 32 * 32  # The label, then the planes.
_FORM = Form(np.dtype(np.uint8), _SHAPE[1:])
_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_FOLDER = "cifar-10-batches-bin"
_TRAIN, _TEST = [f"data_batch_{number}.bin" for number in range(1, 6)], ["test_batch.bin"]
_ADVICE = "this reader takes what unpacks from cifar-10-binary.tar.gz, and not the Python release"


class Cifar10(Stored):
    """The images and labels of CIFAR-10's binary release, which it holds in memory.

    They need no decoder, and take the same transforms as other images. A batch is a tensor. It is uploaded whole,
    whatever `memory_limit` says, and the loader's `mode` applies to it. A file that is cut short, or that ends in a
    record of zeros, is refused.

    Args:
        path: The folder `cifar-10-batches-bin`, the one above it, or some of its files.
        transform: Applied to each batch of images.
        train: Whether to take a folder's five training files, which is the default, or its test file.

    Attributes:
        classes: The names of the classes.
        class_to_idx: The label of each name.
        targets: The label of each sample, as an array.
    """

    _way = COPY_ARRAYS

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        train: bool | None = None,
    ) -> None:
        self.path = path
        self.transform = transform
        self._files = [file for each in as_list(path, "path") for file in _files(each, train)]
        self._starts = np.cumsum([0, *map(_count_records, self._files)])
        self._records = np.empty((self._starts[-1], _RECORD_BYTES), np.uint8)
        for file, part in zip(self._files, np.split(self._records, self._starts[1:-1]), strict=True):
            with storage.open(file, "rb") as opened:
                if opened.readinto(part.data) != part.size:
                    raise ValueError(f"{file} became shorter while it was read")
            if not part[-1].any():  # It would pass for a black aeroplane.
                raise ValueError(f"{file}: its last record is all zeros, as after an unfinished download or copy")
        self.classes = list(_CLASSES)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.targets = self._records[:, 0].astype(np.int64)

    def _count(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        return f"Cifar10({shown_all(self.path)!r}: {len(self)} images)"

    def _read(self, indices: NDArray[np.int64]) -> tuple[RawInputs, NDArray[np.int64]]:
        records = self._records[indices]
        faults = {
            row: f"its label is {records[row, 0]}, and CIFAR-10 has only 0 to 9"
            for row in np.flatnonzero(records[:, 0] >= len(_CLASSES)).tolist()
        }
        images, names = records[:, 1:].reshape(-1, *_SHAPE), Names(indices, self._name)
        return RawInputs(images, [_SHAPE] * len(indices), _FORM, names, faults), np.asarray(self.targets)[indices]

    def _name(self, index: int) -> str:
        file = int(self._starts.searchsorted(index, "right")) - 1
        return f"{self._files[file]}, record {index - self._starts[file]}"


def _files(path: str, train: bool | None) -> list[str]:
    if not storage.is_folder(path):
        if train is not None:
            raise ValueError(f"train chooses among the files of a folder, and {path} is no folder")
        return find_files(path, r".*\.bin", ".bin files")
    folder = os.path.join(path, _FOLDER) if storage.is_folder(os.path.join(path, _FOLDER)) else path
    files = [os.path.join(folder, name) for name in (_TRAIN if train is None or train else _TEST)]
    for file in files:
        if not storage.is_file(file):
            raise FileNotFoundError(f"{folder} has no {os.path.basename(file)}; {_ADVICE}")
    return files


def _count_records(file: str) -> int:
    count, rest = divmod(storage.size_of(file), _RECORD_BYTES)
    if rest or not count:
        raise ValueError(
            f"{file}: record {count}, at byte {count * _RECORD_BYTES}, has {rest} of {_RECORD_BYTES} bytes, so the "
            f"file is cut short or of another format; {_ADVICE}"
        )
    return count
