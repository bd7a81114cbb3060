"""Where a batch's encoded images are, in a form that native threads can read."""

import ctypes
import dataclasses
import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

IS_PATH = -1
MODES = ("RGB", "BGR", "GRAY")

# A path, or the contents of a file.
Source = str | NDArray[np.uint8]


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
    names: Sequence[str] | None = None  # For messages about images that are not paths.

    def __len__(self) -> int:
        return len(self.addresses)

    def name(self, index: int) -> str:
        if self.lengths[index] == IS_PATH:
            return os.fsdecode(self._contents(index))
        return f"image {index} of the batch" if self.names is None else self.names[index]

    def source(self, index: int) -> Source:
        return self.name(index) if self.lengths[index] == IS_PATH else np.frombuffer(self._contents(index), np.uint8)

    def _contents(self, index: int) -> bytes:
        return ctypes.string_at(int(self.addresses[index]), int(self.lengths[index]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Images go between processes as one tensor, which travels in shared memory."""
        if (self.lengths == IS_PATH).all():
            return from_paths, ([self.name(index) for index in range(len(self))],)
        parts = [self._contents(index) + b"\0" for index in range(len(self))]
        starts = np.cumsum([0, *map(len, parts[:-1])])
        return _from_tensor, (
            torch.frombuffer(bytearray().join(parts), dtype=torch.uint8),
            starts,
            self.lengths,
            self.names,
        )


def _from_tensor(data: torch.Tensor, starts: NDArray[np.int64], lengths: NDArray[np.int64], names: list[str]) -> Inputs:
    return Inputs(starts + data.data_ptr(), lengths, data, names)


def from_paths(paths: Sequence[str]) -> Inputs:
    text = np.frombuffer(os.fsencode("\0".join(["", *paths, ""])), np.uint8)
    starts = np.flatnonzero(text == 0)[:-1] + 1
    if len(starts) != len(paths):
        raise ValueError(f"the path {next(path for path in paths if chr(0) in path)!r} contains a null character")
    return Inputs(starts + text.ctypes.data, np.full(len(paths), IS_PATH), text)


def gather(sources: Sequence[Source], names: Sequence[str] | None = None) -> Inputs:
    is_path = np.array([isinstance(source, str) for source in sources], bool)
    paths = from_paths([source for source in sources if isinstance(source, str)])
    if is_path.all():
        return paths
    arrays = [source for source in sources if not isinstance(source, str)]
    addresses, lengths = np.empty(len(sources), np.int64), np.full(len(sources), IS_PATH)
    addresses[is_path] = paths.addresses
    addresses[~is_path], lengths[~is_path] = [array.ctypes.data for array in arrays], [len(array) for array in arrays]
    return Inputs(addresses, lengths, (paths, arrays), names)


def concatenate(parts: Sequence[Inputs]) -> Inputs:
    if len(parts) == 1:
        return parts[0]
    names = [part.name(index) for part in parts for index in range(len(part))] if any(p.names for p in parts) else None
    return Inputs(
        np.concatenate([p.addresses for p in parts]), np.concatenate([p.lengths for p in parts]), parts, names
    )


def as_source(image: object, name: str) -> Source:
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return np.frombuffer(image, np.uint8)
    if isinstance(image, torch.Tensor) and image.dtype == torch.uint8 and image.dim() == 1:
        return image.cpu().contiguous().numpy()
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim == 1:
        return np.ascontiguousarray(image)
    kind = f"a {image.dim()}-D {image.dtype} tensor" if isinstance(image, torch.Tensor) else type(image).__name__
    raise TypeError(f"{name} must be bytes, a path or a 1-D uint8 tensor, not {kind}")


def as_file(source: Source) -> str | io.BytesIO:
    return source if isinstance(source, str) else io.BytesIO(source.data)
