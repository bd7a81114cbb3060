"""An array in each .npy file."""

import array
import functools
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import Names
from torch_rocal._codecs.pillow import describe
from torch_rocal._codecs.raw import Form, RawInputs, Shape, image_fault
from torch_rocal._io import files as storage
from torch_rocal._io.urls import is_url, shown_all
from torch_rocal.readers._base import COPY_ARRAYS, Stored
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._npy import NpyError, read_data, read_header
from torch_rocal.readers._paths import PathLike, Texts, find_files, pack

_LAYOUTS = ("HWC", "CHW", "HW")


class Numpy(Stored):
    """The array in each .npy file, with the file's number in `files` as its target. All must have one dtype.

    If all have one shape, a batch is a tensor. Otherwise it is a list of tensors or, for images, an `ImageBatch`. A
    batch is uploaded whole, whatever `memory_limit` says. The loader's `mode` converts uint8 images of one or three
    channels, unless it is "UNCHANGED".

    Pickles are never loaded. A file whose shape or dtype has changed since the reader was made is a bad sample.

    Args:
        path: A folder, a file, a pattern with braces or wildcards, or a list of those.
        transform: Applied to each batch of images. It needs a `layout`.
        layout: "HWC", "CHW" or "HW" says that the arrays are images, which are delivered as (C, H, W). By default they
            are delivered as they are.

    Attributes:
        files: The path of each sample.
    """

    _way = COPY_ARRAYS

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        layout: str | None = None,
    ) -> None:
        if layout not in (None, *_LAYOUTS):
            raise ValueError(f"layout must be None or one of {', '.join(map(repr, _LAYOUTS))}, not {layout!r}")
        self.path = path
        self.transform = transform
        self._layout = layout
        self._check_transform()
        files = find_files(path, r".*\.npy", ".npy files", are_shards=False)
        index = cached("npy", files, (layout,), lambda scan: _index(files, layout, scan))
        paths, causes = files if any(map(is_url, files)) else Texts(pack(files)), Texts(index["causes"])
        self.files: Sequence[str] = Names(range(len(files)), paths.__getitem__)
        self._sides, self._ends = index["sides"], index["ends"]
        self._faults = {row: causes[number] for number, row in enumerate(index["faults"].tolist())}
        first = next(row for row in range(len(files)) if row not in self._faults)
        size = self._shape(first)[1 if layout else 0 :] if index["is_dense"] else None
        self._form = Form(np.dtype(index["dtype"].item()), size, layout is not None, layout == "HWC")

    def _count(self) -> int:
        return len(self._ends) - 1

    def __repr__(self) -> str:
        return (
            f"Numpy({shown_all(self.path)!r}: {len(self)} {self._form.dtype} {'images' if self._layout else 'arrays'})"
        )

    def _read(self, indices: NDArray[np.int64]) -> tuple[RawInputs, NDArray[np.int64]]:
        self._check_transform()
        numbers = indices.tolist()
        names, shapes = Names(numbers, self.files.__getitem__), [self._shape(number) for number in numbers]
        faults = {row: self._faults[number] for row, number in enumerate(numbers) if number in self._faults}
        load = functools.partial(self._load, names, shapes)
        return RawInputs(load, shapes, self._form, names, faults), np.array(numbers, np.int64)

    def _check_transform(self) -> None:
        if self.transform is not None and self._layout is None:
            raise ValueError('transforms take images; say that the arrays are images with a layout, such as "HWC"')

    def _shape(self, number: int) -> Shape:
        return tuple(self._sides[self._ends[number] : self._ends[number + 1]].tolist())

    def _load(self, paths: Sequence[str], shapes: list[Shape], row: int) -> NDArray[Any]:
        with storage.open(paths[row], "rb") as file:
            header = read_header(file)
            if header.dtype.name != self._form.dtype.name or _delivered(header.shape, self._layout) != shapes[row]:
                raise NpyError("the file has changed since it was indexed")
            data = read_data(file, header)
        return data.transpose(2, 0, 1) if self._layout == "HWC" else data[None] if self._layout == "HW" else data


def _delivered(shape: Shape, layout: str | None) -> Shape:
    if layout is None:
        return shape
    if len(shape) != len(layout):
        raise NpyError(f"an array of shape {shape} is not laid out as {layout}")
    sides = dict(zip(layout, shape, strict=True))
    shape = (sides.get("C", 1), sides["H"], sides["W"])
    if fault := image_fault(shape):
        raise NpyError(fault)
    return shape


def _index(files: list[str], layout: str | None, scan: Scan) -> Arrays:
    """The shapes in which the arrays are delivered, one after the other, and why some files are bad."""
    sides, ends, faults = array.array("q"), array.array("q", [0]), {}
    dtypes: dict[str, str] = {}
    sizes: set[Shape] = set()

    def opened(path: str) -> IO[bytes]:
        scan.watch(path)
        return storage.open(path, "rb")

    for number, (path, file) in enumerate(zip(files, storage.in_turn(opened, files), strict=True)):
        try:
            with file:
                header = read_header(file)
            shape = _delivered(header.shape, layout)
        except NpyError as error:  # Other errors may pass, so they must not be cached as faults.
            faults[number] = describe(error)
        else:
            sides.extend(shape)
            dtypes.setdefault(header.dtype.name, path)
            if len(sizes) < 2:
                sizes.add(shape[1:] if layout else shape)
        if len(dtypes) > 1:
            first, second = (f"{path} holds {dtype}" for dtype, path in dtypes.items())
            raise ValueError(f"the arrays of one reader must have one dtype, but {first} and {second}")
        ends.append(len(sides))
        scan.advance(1)
    if not dtypes:
        raise ValueError(f"{files[0]}: {faults[0]}" + ("; and no other file can be read" if len(files) > 1 else ""))
    return {
        "sides": np.array(sides, np.int64),
        "ends": np.array(ends, np.int64),
        "faults": np.array(list(faults), np.int64),
        "causes": pack(faults.values()),
        "dtype": np.array(next(iter(dtypes))),
        "is_dense": np.array(len(sizes) == 1),
    }
