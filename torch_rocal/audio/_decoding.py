"""Decodes a batch of sound files into one host buffer.

Native threads do WAV, FLAC, Ogg and MP3 files, so no Python runs for those. The rest go to FFmpeg.
"""

import ctypes
import dataclasses
import functools
import struct
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._codecs.inputs import Inputs
from torch_rocal._ops import host_library, ops
from torch_rocal.audio import _ffmpeg as ffmpeg
from torch_rocal.audio._batch import AudioBatch, unchecked
from torch_rocal.audio._limits import checked_width

# As in csrc/host/audio: the columns of a `Row`, the values of `Status`, and the members of `Library`.
OFFSET, LENGTH, CHANNELS, VALUE_BYTES, RATE, PATH, STATUS, NANOSECONDS, PARTS, PART_COUNT = range(10)
GOOD, FOR_FFMPEG = 0, 1
_CAUSES = {2: ffmpeg.CUT_SHORT, 3: ffmpeg.DAMAGED, 4: ffmpeg.TOO_LONG, 5: ffmpeg.CHANGES, 6: ffmpeg.NOT_FINITE}
_FUNCTIONS = ("sf_open_virtual", "sf_seek", "sf_readf_short", "sf_readf_float", "sf_error", "sf_close")
_BYTES = "PN"  # A `Bytes`: its address and size.

_ALIGNMENT = 64


@dataclasses.dataclass
class Decoded:
    buffer: torch.Tensor  # 16-bit sounds stay so in it, which halves the upload.
    table: NDArray[np.int64]
    errors: dict[int, DecodeError]

    @property
    def seconds(self) -> float:
        return int(self.table[:, NANOSECONDS].sum()) / 1e9

    def unpack(self, rows: NDArray[np.int64]) -> AudioBatch:
        """Those sounds, in memory of their own, by one launch on the buffer's device."""
        lengths, channels, rates = (self.table[rows, column] for column in (LENGTH, CHANNELS, RATE))
        width, places = checked_width(lengths, channels), torch.from_numpy(self.table[rows, :RATE])
        data = ops(self.buffer.device).unpack_sounds(self.buffer, places, int(channels.max()), width)
        return unchecked([data, *map(torch.from_numpy, (lengths, rates, channels))])


def decode(
    files: Inputs, allocate: Callable[[int], torch.Tensor], spread: Callable[..., Iterable[Any]] = map
) -> Decoded:
    """`allocate` gives a host buffer of so many bytes. `spread` is the `map` for FFmpeg's files."""
    native, table = host_library(), np.zeros((len(files), PART_COUNT + 1), np.int64)
    table[:, PATH] = files.addresses
    handle = native.torch_rocal_open_sounds(_libsndfile().ctypes.data, table.ctypes.data, len(files))
    if not handle:
        raise MemoryError("no memory to read a batch")
    try:
        others = np.flatnonzero(table[:, STATUS] == FOR_FFMPEG).tolist()
        arrays, errors = {}, {}
        results = spread(_timed, map(files.path, others), [_parts(table[row]) for row in others])
        for row, (result, nanoseconds) in zip(others, results, strict=True):
            table[row, NANOSECONDS] += nanoseconds
            if isinstance(result, DecodeError):
                errors[row] = decode_error(files.name(row), files.faults.get(row, result.cause))
            else:
                arrays[row], rate = result
                table[row, LENGTH : RATE + 1] = *arrays[row].shape, arrays[row].itemsize, rate
        sizes = -(-table[:, LENGTH : VALUE_BYTES + 1].prod(1) // _ALIGNMENT) * _ALIGNMENT
        table[:, OFFSET] = sizes.cumsum() - sizes
        buffer = allocate(int(sizes.sum()))
        for row, array in arrays.items():
            buffer.numpy()[table[row, OFFSET] :][: array.nbytes] = array.reshape(-1).view(np.uint8)
        if not native.torch_rocal_decode_sounds(handle, buffer.data_ptr()):
            raise MemoryError("no memory to decode a batch")
    finally:
        native.torch_rocal_close_sounds(handle)
    for row in np.flatnonzero(table[:, STATUS] > FOR_FFMPEG).tolist():
        errors[row] = decode_error(files.name(row), _CAUSES[int(table[row, STATUS])])
    return Decoded(buffer, table, errors)


def _parts(row: NDArray[np.int64]) -> list[bytes]:
    """Copies of the files that the native threads have found in one, and mended."""
    fields = ctypes.string_at(int(row[PARTS]), int(row[PART_COUNT]) * struct.calcsize(_BYTES))
    return [ctypes.string_at(*part) for part in struct.iter_unpack(_BYTES, fields)]


def _timed(path: str, parts: list[bytes]) -> tuple[tuple[NDArray[np.float32], int] | DecodeError, int]:
    start = time.perf_counter_ns()
    return ffmpeg.decode(path, parts), time.perf_counter_ns() - start


@functools.cache
def _libsndfile() -> NDArray[np.uintp]:
    """The addresses of its functions, in the copy that soundfile has loaded."""
    from soundfile import _ffi, _snd

    return np.array([int(_ffi.cast("uintptr_t", _ffi.addressof(_snd, name))) for name in _FUNCTIONS], np.uintp)
