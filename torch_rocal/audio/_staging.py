"""A batch of sound files on its way through the loader."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from torch_rocal._codecs.codec import Codec, Limits, Numbers, Parts, Report, host_bytes
from torch_rocal._codecs.inputs import Inputs, Options
from torch_rocal._plan.random import Draws
from torch_rocal._threads import pillow_threads, reading_threads
from torch_rocal.audio import _base as transforms
from torch_rocal.audio import _batch as batches
from torch_rocal.audio._decoding import CHANNELS, LENGTH, Decoded, decode
from torch_rocal.audio._limits import SoundError

_BYTES_A_VALUE = 4


@dataclasses.dataclass
class Sizes:
    """What a reader's batches tell the next, whose size is not known until its files are open."""

    sound_bytes: int = 1 << 20


@dataclasses.dataclass
class SoundFiles:
    files: Inputs
    steps: list[transforms.Step]
    sizes: Sizes

    def __len__(self) -> int:
        return len(self.files)

    @property
    def whole_files(self) -> Inputs:
        return self.files

    def name(self, index: int) -> str:
        return self.files.name(index)

    def file(self, index: int) -> str:
        return self.name(index)

    def stage(self, options: Options, limits: Limits) -> "SoundCodec":
        if options.mode != "RGB" or options.apply_exif_orientation:
            raise ValueError("mode and apply_exif_orientation are for images, and this dataset has sounds")
        return SoundCodec(self, options, limits)

    def decode(self, allocate: Callable[[int], torch.Tensor], spread: Callable[..., Iterable[Any]] = map) -> Decoded:
        return decode(self.files.local(as_files=True), allocate, spread)

    def load(self) -> batches.AudioBatch:
        """Decodes and transforms them now, on the CPU, with draws from torch's generator."""
        decoded = self.decode(lambda size: host_bytes(size, None))
        if decoded.errors:
            raise decoded.errors.pop(min(decoded.errors))
        return self.transformed(decoded, np.arange(len(self)), None)

    def transformed(self, decoded: Decoded, rows: Numbers, keys: Numbers | None) -> batches.AudioBatch:
        draws = Draws(len(rows), None if keys is None else torch.from_numpy(keys))
        try:
            with torch.no_grad():
                return transforms.run(self.steps, decoded.unpack(rows), draws)
        except SoundError as error:
            raise error.named(self.name(rows[error.number])) from None


class SoundCodec(Codec):
    """One Python thread sees the batch through, and spends nearly all its time in two native calls."""

    samples: SoundFiles

    def __init__(self, sounds: SoundFiles, options: Options, limits: Limits) -> None:
        super().__init__(sounds, options, limits)
        self.staged_bytes = len(sounds) * sounds.sizes.sound_bytes
        self._tasks = [reading_threads().submit(self._decode)]

    def upload(self, rows: Numbers) -> list[torch.Tensor]:
        buffer = self.decoded.buffer.to(self.limits.device, non_blocking=True)
        self._rows, self._uploaded = rows, dataclasses.replace(self.decoded, buffer=buffer)
        return [buffer]

    def finish(self, keys: Numbers) -> batches.AudioBatch:
        """Sounds of like lengths take their steps together if, padded to the longest, all would not fit."""
        sounds, rows, table = self.samples, self._rows, self._uploaded.table[self._rows]
        sizes = _BYTES_A_VALUE * table[:, LENGTH] * table[:, CHANNELS].max()
        if len(rows) * sizes.max() <= self.limits.held or not all(map(transforms._is_plain, sounds.steps)):
            return sounds.transformed(self._uploaded, rows, keys)
        waiting, parts = (-sizes).argsort(kind="stable"), []
        while len(waiting):
            places, waiting = np.split(waiting, [max(self.limits.held // max(sizes[waiting[0]], 1), 1)])
            parts.append((places, sounds.transformed(self._uploaded, rows[places], keys[places])))
        return self.join(parts, torch.contiguous_format)

    def join(self, parts: Parts, memory_format: torch.memory_format) -> Any:
        if memory_format != torch.contiguous_format:
            raise ValueError("memory_format is for images, and this dataset has sounds")
        order = np.concatenate([places for places, _ in parts]).argsort()
        is_in_order = len(parts) == 1 and np.array_equal(order, np.arange(len(order)))
        return parts[0][1] if is_in_order else batches.join([sounds for _, sounds in parts], order)

    def split(self, column: Any) -> Sequence[Any]:
        return batches.split(column)

    def _decode(self) -> Report:
        self.decoded = self.samples.decode(self._allocate, pillow_threads().map)
        return self.decoded.errors, self.decoded.seconds

    def _allocate(self, size: int) -> torch.Tensor:
        buffer = self._host_buffer(size)
        self.samples.sizes.sound_bytes = self.staged_bytes // len(self.samples) + 1
        return buffer
