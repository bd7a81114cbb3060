"""A batch of sound files on its way through the loader."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._decode.decoding import Memory
from torch_rocal._decode.inputs import Inputs, Options
from torch_rocal._decode.media import Media, MediaStaging, Report
from torch_rocal._threads import pillow_threads, reading_threads
from torch_rocal.audio import _base as transforms
from torch_rocal.audio import _batch as batches
from torch_rocal.audio._decoding import Decoded, decode
from torch_rocal.audio._limits import SoundError
from torch_rocal.transforms._random import Random


@dataclasses.dataclass
class Sizes:
    """What a reader's batches tell the next, whose size is not known until its files are open."""

    sound_bytes: int = 1 << 20


@dataclasses.dataclass
class SoundFiles(Media):
    files: Inputs
    steps: list[transforms.Step]
    sizes: Sizes

    def __len__(self) -> int:
        return len(self.files)

    def name(self, index: int) -> str:
        return self.files.name(index)

    def stage(self, options: Options, pin_limit: int) -> "SoundStaging":
        if options.mode != "RGB" or options.apply_exif_orientation:
            raise ValueError("mode and apply_exif_orientation are for images, and this dataset has sounds")
        return SoundStaging(self, pin_limit)

    def load(self) -> batches.AudioBatch:
        """Decodes and transforms them now, on the CPU, with draws from torch's generator."""
        decoded = decode(self.files, lambda size: torch.empty(size, dtype=torch.uint8, device="cpu"))
        if decoded.errors:
            raise decoded.errors.pop(min(decoded.errors))
        return self.finish(decoded, np.arange(len(self)), None, torch.device("cpu"))[0]

    def finish(
        self, decoded: Decoded, rows: NDArray[np.int64], keys: torch.Tensor | None, device: torch.device
    ) -> tuple[batches.AudioBatch, int]:
        """Those sounds after their steps, and about the most bytes that those held."""
        with self._naming(rows), torch.no_grad():
            return transforms.run(self.steps, decoded.unpack(rows, device), Random(len(rows), keys))

    @contextlib.contextmanager
    def _naming(self, rows: NDArray[np.int64]) -> Iterator[None]:
        try:
            yield
        except SoundError as error:
            raise error.named(self.name(rows[error.number])) from None


class SoundStaging(MediaStaging):
    """One Python thread sees the batch through, and spends nearly all its time in two native calls."""

    inputs: SoundFiles

    def __init__(self, inputs: SoundFiles, pin_limit: int) -> None:
        super().__init__()
        self.inputs, self._pin_limit = inputs, pin_limit
        self.staged_bytes = len(inputs) * inputs.sizes.sound_bytes
        self._gpu = torch.cuda.current_device() if pin_limit > 0 else -1
        self._futures = [reading_threads().submit(self._decode)]

    def run(self, rows: NDArray[np.int64], keys: torch.Tensor, memory: Memory) -> list[Any]:
        sounds, peak_bytes = self.inputs.finish(self._decoded, rows, keys, memory.device)
        memory.budget(self.staged_bytes + peak_bytes, 0, 0)  # So that the lanes know how many such batches fit.
        return [sounds]

    @staticmethod
    def join(parts: Sequence[tuple[NDArray[np.int64], Any]], memory_format: torch.memory_format) -> Any:
        if memory_format != torch.contiguous_format:
            raise ValueError("memory_format is for images, and this dataset has sounds")
        if len(parts) == 1:
            return parts[0][1]
        return batches.join([sounds for _, sounds in parts], np.concatenate([places for places, _ in parts]).argsort())

    @staticmethod
    def split(column: Any) -> Sequence[Any]:
        return batches.split(column)

    def _decode(self) -> Report:
        self._decoded = decode(self.inputs.files, self._allocate, pillow_threads().map)
        return self._decoded.errors, self._decoded.seconds

    def _allocate(self, size: int) -> torch.Tensor:
        pin = self._reserve(size, self._pin_limit)
        self.inputs.sizes.sound_bytes = self.staged_bytes // len(self.inputs) + 1
        with torch.cuda.device(self._gpu) if pin else contextlib.nullcontext():  # A new thread starts on GPU 0.
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pin)
