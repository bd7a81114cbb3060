"""Where a batch's encoded images are, in a form that native threads can read."""

import ctypes
import dataclasses
import io
import os
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

IS_PATH = -1
MODES = ("RGB", "BGR", "GRAY")

ImageLike = bytes | bytearray | memoryview | str | os.PathLike[str] | torch.Tensor


@dataclasses.dataclass(frozen=True)
class Options:
    mode: str
    apply_exif_orientation: bool

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(map(repr, MODES))}, not {self.mode!r}")

    @property
    def channels(self) -> int:
        return 1 if self.mode == "GRAY" else 3

    @property
    def pixel_bytes(self) -> int:
        """Of a decoded pixel. A colour one takes a whole word."""
        return 1 if self.mode == "GRAY" else 4


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Each image is `length` bytes at its address; or, where that is `IS_PATH`, a file whose path is there."""

    addresses: NDArray[np.int64]
    lengths: NDArray[np.int64]
    owner: object  # Keeps that memory alive.

    def __len__(self) -> int:
        return len(self.addresses)

    def name(self, index: int) -> str:
        if self.lengths[index] == IS_PATH:
            return os.fsdecode(ctypes.string_at(int(self.addresses[index])))
        return f"image {index} of the batch"

    def open(self, index: int) -> str | io.BytesIO:
        if self.lengths[index] == IS_PATH:
            return self.name(index)
        return io.BytesIO(ctypes.string_at(int(self.addresses[index]), int(self.lengths[index])))


def gather(images: Sequence[ImageLike]) -> Inputs:
    arrays, lengths = [], []
    for index, image in enumerate(images):
        if isinstance(image, str | os.PathLike):
            path = os.fsencode(image)
            if b"\0" in path:
                raise ValueError(f"the path {image!r} contains a null character")
            arrays.append(np.frombuffer(path + b"\0", np.uint8))
            lengths.append(IS_PATH)
        else:
            arrays.append(_as_array(image, index))
            lengths.append(len(arrays[-1]))
    addresses = [array.ctypes.data for array in arrays]
    return Inputs(np.array(addresses, np.int64), np.array(lengths, np.int64), arrays)


def _as_array(image: object, index: int) -> NDArray[np.uint8]:
    if isinstance(image, bytes | bytearray | memoryview):
        return np.frombuffer(image, np.uint8)
    if isinstance(image, torch.Tensor) and image.dtype == torch.uint8 and image.dim() == 1:
        return image.cpu().contiguous().numpy()
    kind = f"a {image.dim()}-D {image.dtype} tensor" if isinstance(image, torch.Tensor) else type(image).__name__
    raise TypeError(f"image {index} of the batch must be bytes, a path or a 1-D uint8 tensor, not {kind}")
