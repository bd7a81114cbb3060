"""Where a batch's encoded images are, in a form that native threads can read."""

import ctypes
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._codecs.levels import UINT8, Form
from torch_rocal._codecs.stamps import read_unchanged
from torch_rocal._io.urls import checked, is_url, shown, whole
from torch_rocal._ops import host_library

if TYPE_CHECKING:
    from torch_rocal._codecs.codec import Codec, Limits
    from torch_rocal._codecs.fetching import Fetching
    from torch_rocal._codecs.helper import Place

IS_PATH = -1
NO_OFFSET = -1
# A row of `Guard` in csrc/host/stager.cpp: a file's stamp, then any range that must end in its checksum.
STAMP, CHECKED, GUARD_COLUMNS = slice(0, 4), slice(4, 6), 6
PUBLIC_MODES = ("RGB", "BGR", "GRAY", "UNCHANGED")
# As `Colors` in csrc/common/form.h. The last is for masks: the low and the high byte of the number that a pixel stores.
MODES = (*PUBLIC_MODES, "STORED")

# A path, or the contents of a file.
Source = str | NDArray[np.uint8]


@dataclasses.dataclass(frozen=True)
class Options:
    mode: str
    apply_exif_orientation: bool | None  # None leaves it to each image's reader.
    clips_16_bits: bool = False  # As Pillow's `convert` does to grey, in place of keeping the high byte.

    @property
    def form(self) -> Form:
        """Of a decoded image, unless the mode leaves that to the files."""
        return Form({"GRAY": 1, "STORED": 2}.get(self.mode, 3), UINT8)


def checked_mode(mode: str) -> str:
    if mode not in PUBLIC_MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, PUBLIC_MODES))}, not {mode!r}")
    return mode


class Names(Sequence[str]):
    """Made only when one is asked for, which is rare."""

    def __init__(self, keys: Sequence[Any] | NDArray[Any], name: Callable[[Any], str]) -> None:
        self._keys, self._name = keys, name

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return self._name(self._keys[index])


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Each image is `length` bytes at its address; or, where that is `IS_PATH`, a file whose path is there.

    With an offset, it is `length` bytes from there on in such a file, and has a row in `guards`.
    """

    addresses: NDArray[np.int64]
    lengths: NDArray[np.int64]
    owner: object  # Keeps that memory alive.
    names: Sequence[str] | None = None  # For messages about images that are not whole files.
    offsets: NDArray[np.int64] | None = None
    faults: Mapping[int, str] = dataclasses.field(default_factory=dict)  # Why some samples are known to be bad.
    upright: NDArray[np.bool_] | None = None  # Those whose EXIF orientation their format says to follow.
    guards: NDArray[np.int64] | None = None
    # The heights and widths that annotations state. An image is not turned sideways if only its stored size is that.
    stated_sizes: NDArray[np.int64] | None = None
    has_urls: bool = False  # Whether some of the paths may be.

    def __len__(self) -> int:
        return len(self.addresses)

    @functools.cached_property
    def fetching(self) -> "Fetching":
        """It starts when it is first asked for."""
        from torch_rocal._codecs.fetching import Fetching

        return Fetching(self)

    def local(self, *, as_files: bool = False) -> "Inputs":
        """With its objects fetched, into files or else into memory."""
        return self.fetching.result(self, as_files=as_files) if self.has_urls else self

    def path(self, index: int) -> str:
        """Of a whole file. Unlike its name, it has any query of a URL."""
        return os.fsdecode(self._contents(index))

    def paths(self, indices: NDArray[np.int64]) -> list[str]:
        """As `path`, with no Python for each."""
        texts: Any = (ctypes.c_char_p * len(indices)).from_buffer(self.addresses[indices].data)[:]
        return os.fsdecode(b"\0".join([*texts, b""])).split("\0")[:-1]

    def name(self, index: int) -> str:
        if self.lengths[index] == IS_PATH:
            return shown(self.path(index))
        return f"image {index} of the batch" if self.names is None else self.names[index]

    def file(self, index: int) -> str:
        """What the sample shares with all others that one fault makes bad."""
        return self.name(index)

    def stage(self, options: Options, limits: "Limits") -> "Codec":
        from torch_rocal._codecs.images import ImageCodec

        return ImageCodec(self, self, options, limits)

    def to_turn(self, options: Options) -> NDArray[np.bool_]:
        """The images to turn by their EXIF orientation."""
        if options.apply_exif_orientation is None and self.upright is not None:
            return self.upright
        return np.full(len(self), bool(options.apply_exif_orientation))

    def source(self, index: int) -> Source:
        """Raises `DecodeError` for a fault, or for a part of a file that cannot be read."""
        if index in self.faults:
            raise decode_error(self.name(index), self.faults[index])
        return self.path(index) if self.lengths[index] == IS_PATH else np.frombuffer(self._contents(index), np.uint8)

    def places(self, indices: NDArray[np.int64]) -> "list[Place | None]":
        """Where another process finds each, unless `source` would raise."""
        if not self.faults and (self.lengths[indices] == IS_PATH).all():
            return [*self.paths(indices)]
        return [None if index in self.faults else self._place(index) for index in indices.tolist()]

    def _place(self, index: int) -> "Place | None":
        if self.lengths[index] == IS_PATH:
            return self.path(index)
        offset = NO_OFFSET if self.offsets is None else int(self.offsets[index])
        if offset != NO_OFFSET and self.guards is not None and not self.guards[index, CHECKED][1]:
            path = os.fsdecode(ctypes.string_at(int(self.addresses[index])))
            return path, self.guards[index, STAMP].tolist(), offset, int(self.lengths[index])
        try:
            return self._contents(index)
        except (DecodeError, RuntimeError):
            return None

    def prefix(self, index: int, count: int) -> bytes:
        """Its first bytes, unchecked."""
        address, length = int(self.addresses[index]), int(self.lengths[index])
        offset = NO_OFFSET if self.offsets is None else int(self.offsets[index])
        if length != IS_PATH and offset == NO_OFFSET:
            return ctypes.string_at(address, min(length, count))
        file = os.open(ctypes.string_at(address), os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(file, count, 0) if length == IS_PATH else os.pread(file, min(length, count), offset)
        finally:
            os.close(file)

    def _contents(self, index: int) -> bytes:
        address, length = int(self.addresses[index]), int(self.lengths[index])
        if self.offsets is None or self.offsets[index] == NO_OFFSET:
            return ctypes.string_at(address, length)
        assert self.guards is not None
        path, offset, guard = os.fsdecode(ctypes.string_at(address)), int(self.offsets[index]), self.guards[index]
        start, checked = guard[CHECKED].tolist()
        try:
            if not checked:
                return read_unchanged(path, guard[STAMP].tolist(), offset, length)
            record = read_unchanged(path, guard[STAMP].tolist(), start, checked)
        except OSError as error:
            raise decode_error(self.name(index), error.strerror or str(error)) from None
        if not host_library().torch_rocal_ends_in_its_checksum(record, checked):
            raise decode_error(self.name(index), "the record's checksum is wrong")
        return record[offset - start : offset - start + length]

    def __reduce__(self) -> tuple[Any, ...]:
        """Images go between processes as one tensor, which travels in shared memory."""
        if (self.lengths == IS_PATH).all():
            return gather, (self.paths(np.arange(len(self))), None, self.upright)
        parts = [self._contents(index) + b"\0" for index in range(len(self))]
        starts = np.cumsum([0, *map(len, parts[:-1])])
        return _from_tensor, (
            torch.frombuffer(bytearray().join(parts), dtype=torch.uint8),
            starts,
            self.lengths,
            self.names,
            self.upright,
            self.has_urls,
        )


def _from_tensor(
    data: torch.Tensor,
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
    names: list[str],
    upright: NDArray[np.bool_] | None,
    has_urls: bool,
) -> Inputs:
    return Inputs(starts + data.data_ptr(), lengths, data, names, upright=upright, has_urls=has_urls)


def from_paths(paths: Sequence[str]) -> Inputs:
    joined = "\0".join(["", *paths, ""])
    if has_urls := "://" in joined:
        joined = "\0".join(["", *map(whole, paths), ""])
    text = np.frombuffer(os.fsencode(joined), np.uint8)
    starts = np.flatnonzero(text == 0)[:-1] + 1
    if len(starts) != len(paths):
        raise ValueError(f"the path {next(path for path in paths if chr(0) in path)!r} contains a null character")
    return Inputs(starts + text.ctypes.data, np.full(len(paths), IS_PATH), text, has_urls=has_urls)


def gather(
    sources: Sequence[Source], names: Sequence[str] | None = None, upright: NDArray[np.bool_] | None = None
) -> Inputs:
    is_path = np.array([isinstance(source, str) for source in sources], bool)
    paths = from_paths([source for source in sources if isinstance(source, str)])
    if is_path.all():
        return dataclasses.replace(paths, upright=upright)
    arrays = [source for source in sources if not isinstance(source, str)]
    addresses, lengths = np.empty(len(sources), np.int64), np.full(len(sources), IS_PATH)
    addresses[is_path] = paths.addresses
    addresses[~is_path], lengths[~is_path] = [array.ctypes.data for array in arrays], [len(array) for array in arrays]
    return Inputs(addresses, lengths, (paths, arrays), names, upright=upright, has_urls=paths.has_urls)


def concatenate(parts: Sequence[Inputs]) -> Inputs:
    if len(parts) == 1:
        return parts[0]
    places = [(part, index) for part in parts for index in range(len(part))]
    offsets = [np.full(len(part), NO_OFFSET) if part.offsets is None else part.offsets for part in parts]
    guards = [np.zeros((len(part), GUARD_COLUMNS), np.int64) if part.guards is None else part.guards for part in parts]
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    return Inputs(
        np.concatenate([part.addresses for part in parts]),
        np.concatenate([part.lengths for part in parts]),
        parts,
        Names(places, lambda place: place[0].name(place[1])),
        np.concatenate(offsets),
        {start + row: cause for part, start in zip(parts, starts, strict=False) for row, cause in part.faults.items()},
        np.concatenate([np.zeros(len(part), bool) if part.upright is None else part.upright for part in parts]),
        np.concatenate(guards),
        has_urls=any(part.has_urls for part in parts),
    )


def as_source(image: object, name: str) -> Source:
    if isinstance(image, str | os.PathLike):
        return checked(path) if is_url(path := os.fsdecode(image)) else path
    if isinstance(image, bytes | bytearray | memoryview):
        return np.frombuffer(image, np.uint8)
    if isinstance(image, torch.Tensor) and image.dtype == torch.uint8 and image.dim() == 1:
        return image.cpu().contiguous().numpy()
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim == 1:
        return np.ascontiguousarray(image)
    kind = f"a {image.dim()}-D {image.dtype} tensor" if isinstance(image, torch.Tensor) else type(image).__name__
    raise TypeError(f"{name} must be bytes, a path or a 1-D uint8 tensor, not {kind}")
