"""Parts of sound files, as a manifest names them.

A part of a file that stores its samples losslessly is found by seeking. Any other file is decoded whole, once for all
its parts in the batch, since a seek in it is not exact and would pass over damage that shifts the sound.
"""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.codec import host_bytes
from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._codecs.inputs import from_paths
from torch_rocal.audio._decoding import CHANNELS, LENGTH, NANOSECONDS, OFFSET, RATE, VALUE_BYTES, Decoded, decode
from torch_rocal.audio._limits import MAX_VALUES
from torch_rocal.audio._staging import SoundFiles

Part = tuple[NDArray[Any], int] | DecodeError  # The (T, C) values, and their rate.

_SEEKABLE = {"PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"}  # Also in FLAC.
_ALIGNMENT = 64


@dataclasses.dataclass
class SoundSegments(SoundFiles):
    spans: NDArray[np.float64]  # Starts and ends, in seconds. An end of 0 is the file's own.

    def name(self, index: int) -> str:
        start = self.spans[index, 0]
        return self.file(index) + (f" (from {start:g} s)" if start else "")

    def file(self, index: int) -> str:
        return self.files.name(index)

    def decode(self, allocate: Callable[[int], torch.Tensor], spread: Callable[..., Iterable[Any]] = map) -> Decoded:
        files = self.files.local(as_files=True)
        if self.spans[:, 0].any():
            return dataclasses.replace(self, files=files)._decode_parts(allocate, spread)
        decoded = decode(files, allocate, spread)  # Most manifests only state each file's duration.
        lengths, wanted = decoded.table[:, LENGTH], np.rint(self.spans[:, 1] * decoded.table[:, RATE]).clip(min=1)
        lengths[:] = np.where(self.spans[:, 1], np.minimum(lengths, wanted), lengths)
        return decoded

    def _decode_parts(self, allocate: Callable[[int], torch.Tensor], spread: Callable[..., Iterable[Any]]) -> Decoded:
        by_file: dict[str, list[int]] = {}
        for row in range(len(self)):
            by_file.setdefault(self.file(row), []).append(row)
        table, arrays, errors = np.zeros((len(self), NANOSECONDS + 1), np.int64), {}, {}
        for rows, (parts, nanoseconds) in zip(by_file.values(), spread(self._parts, by_file.values()), strict=True):
            table[rows[0], NANOSECONDS] = nanoseconds
            for row, part in zip(rows, parts, strict=True):
                if isinstance(part, DecodeError):
                    errors[row] = part
                else:
                    arrays[row], rate = part
                    table[row, LENGTH : RATE + 1] = *arrays[row].shape, arrays[row].itemsize, rate
        sizes = -(-table[:, LENGTH : VALUE_BYTES + 1].prod(1) // _ALIGNMENT) * _ALIGNMENT
        table[:, OFFSET] = sizes.cumsum() - sizes
        buffer = allocate(int(sizes.sum()))
        for row, array in arrays.items():
            buffer.numpy()[table[row, OFFSET] :][: array.nbytes] = array.reshape(-1).view(np.uint8)
        return Decoded(buffer, table, errors)

    def _parts(self, rows: list[int]) -> tuple[list[Part], int]:
        """Of one file, and the nanoseconds that they took."""
        start, path = time.perf_counter_ns(), self.files.path(rows[0])
        if fault := self.files.faults.get(rows[0]):
            return [decode_error(self.file(rows[0]), fault)] * len(rows), 0
        parts = _by_seeking(path, self.spans[rows].tolist())
        if parts is None:
            if isinstance(whole := _whole(path), DecodeError):
                whole = decode_error(self.file(rows[0]), whole.cause)
            parts = [whole if isinstance(whole, DecodeError) else self._cut(row, *whole) for row in rows]
        return parts, time.perf_counter_ns() - start

    def _cut(self, row: int, values: NDArray[Any], rate: int) -> Part:
        first, count = _frames(self.spans[row].tolist(), rate, len(values))
        if first >= len(values):
            return decode_error(self.name(row), f"the file ends at {len(values) / rate:g} s")
        return values[first : first + count].copy(), rate


def _frames(span: list[float], rate: int, length: int) -> tuple[int, int]:
    """The first, and their count."""
    start, end = span
    return round(start * rate), max(round((end - start) * rate), 1) if end else length


def _by_seeking(path: str, spans: list[list[float]]) -> list[Part] | None:
    """None where decoding the whole must tell, as whether a part that passes the file's end finds it cut short."""
    import soundfile

    if not os.path.isfile(path):
        return None
    with contextlib.suppress(soundfile.SoundFileError), soundfile.SoundFile(os.fsencode(path)) as file:
        parts: list[Part] = []
        for span in spans:
            first, count = _frames(span, file.samplerate, file.frames)
            if file.subtype not in _SEEKABLE or first + count > file.frames or count * file.channels > MAX_VALUES:
                return None
            file.seek(first)
            values = file.read(count, "int16" if file.subtype == "PCM_16" else "float32", always_2d=True)
            if len(values) < count or not np.isfinite(values).all():
                return None
            parts.append((values, file.samplerate))
        return parts
    return None


def _whole(path: str) -> Part:
    decoded = decode(from_paths([path]), lambda size: host_bytes(size, None))
    if decoded.errors:
        return decoded.errors[0]
    row = decoded.table[0].tolist()
    values = decoded.buffer.numpy()[row[OFFSET] :].view(np.int16 if row[VALUE_BYTES] == 2 else np.float32)
    return values[: row[LENGTH] * row[CHANNELS]].reshape(-1, row[CHANNELS]), row[RATE]
