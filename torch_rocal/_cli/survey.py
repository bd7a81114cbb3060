"""Decodes all of a dataset, and notes what it finds."""

import collections
import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torch_rocal._cli.samples import Batch, batches
from torch_rocal._codecs.codec import HEIGHT, WIDTH, Limits
from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.images import DAMAGED, ImageCodec
from torch_rocal._codecs.inputs import Inputs, Options
from torch_rocal._codecs.pillow import open_image
from torch_rocal._codecs.raw import RawInputs
from torch_rocal._engine.groups import Followed, Group
from torch_rocal._engine.job import Choice, Job
from torch_rocal._threads import reading_threads
from torch_rocal._video.staging import VideoCodec
from torch_rocal.audio._decoding import CHANNELS, FOR_FFMPEG, LENGTH, RATE, STATUS
from torch_rocal.audio._staging import SoundCodec
from torch_rocal.transforms import CenterCrop
from torch_rocal.transforms._base import columns_of

# Batches start small, and grow while their images prove to be small too.
FIRST_BATCH, LARGEST_BATCH = 16, 512
BATCH_PIXELS = 128 << 20
DEVICE_BYTES = 1 << 30
READ_AHEAD = 1


@dataclasses.dataclass
class Findings:
    samples: int = 0
    unlabelled: int = 0
    bad: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # Samples and causes.
    damaged: list[str] = dataclasses.field(default_factory=list)  # Those that Pillow takes all the same.
    formats: Counter[str] = dataclasses.field(default_factory=Counter)
    sizes: Counter[tuple[int, ...]] = dataclasses.field(default_factory=Counter)  # Heights and widths.
    seconds: Counter[float] = dataclasses.field(default_factory=Counter)  # How long sounds and videos last.
    decoded_on_device: int = 0
    host_reasons: Counter[str] = dataclasses.field(default_factory=Counter)


class Survey:
    def __init__(self, device: torch.device, options: Options) -> None:
        self.found = Findings()
        self._device, self._options = device, options
        self._batch_size = FIRST_BATCH
        self._bad_videos: set[str] = set()

    def run(self, dataset: Any, progress: Callable[[int], object]) -> None:
        """The next batch is read while one is decoded."""
        waiting: collections.deque[tuple[Batch, list[Any]]] = collections.deque()
        turned = bool(self._options.apply_exif_orientation)
        try:
            with contextlib.closing(batches(dataset, lambda: self._batch_size, turned=turned)) as source:
                for batch in source:
                    waiting.append((batch, [self._start(inputs) for inputs, _ in batch.inputs]))
                    if len(waiting) > READ_AHEAD:
                        progress(self._finish(*waiting[0]))
                        waiting.popleft()
            while waiting:
                progress(self._finish(*waiting[0]))
                waiting.popleft()
        finally:
            for job in (job for _, jobs in waiting for job in jobs if job):
                job.stop()

    def _start(self, inputs: Any) -> Job | None:
        """Images are decoded whole, for one pixel of each. Clips and sounds stay on the host."""
        if isinstance(inputs, RawInputs):
            return None
        everything, is_still = np.arange(len(inputs)), isinstance(inputs, Inputs)
        group = Group(
            everything, inputs, columns_of(CenterCrop(1)) if is_still else [], is_whole=True, decodes_all=True
        )
        limits = Limits(self._device if is_still else torch.device("cpu"), DEVICE_BYTES, DEVICE_BYTES)
        limits = limits._replace(total=DEVICE_BYTES)

        def choose(bad: dict[int, DecodeError]) -> Choice:
            good = np.delete(everything, list(bad))
            return Choice(good, good)

        return Job([group], len(inputs), choose, self._options, limits, budget=DEVICE_BYTES)

    def _finish(self, batch: Batch, jobs: list[Job | None]) -> int:
        found, pixels = self.found, 1
        found.bad += batch.errors
        for (inputs, wanted), job in zip(batch.inputs, jobs, strict=True):
            if job is not None and not isinstance(inputs, Inputs):
                [codec] = job.codecs
                codec.measure()
                if isinstance(codec, VideoCodec):
                    self._note_videos(codec, batch)
                elif isinstance(codec, SoundCodec):
                    self._note_sounds(codec)
                pixels += codec.staged_bytes // 4
                continue
            sizes, errors = self._read_arrays(inputs) if job is None else self._decode(job)  # type: ignore[arg-type]
            causes = {row: error.cause for row, error in errors.items()}
            for row in wanted.keys() & sizes.keys():
                if others := wanted[row] - {sizes[row]}:
                    causes[row] = _mismatch(sizes[row], others.pop(), batch.are_frames)
            found.bad += [(inputs.name(row), causes[row]) for row in sorted(causes)]
            found.sizes.update(sizes.values())
            pixels += sum(height * width for height, width in sizes.values())
        if batch.decoded:
            found.formats["decoded by the dataset's own code"] += batch.decoded
        found.samples += batch.count
        found.unlabelled += batch.unlabelled
        fitting = BATCH_PIXELS * (len(batch.videos) or batch.count) // pixels
        self._batch_size = max(1, min(LARGEST_BATCH, 2 * self._batch_size, fitting))
        return batch.count

    def _decode(self, job: Job) -> tuple[dict[int, Any], dict[int, DecodeError]]:
        """The sizes of the good images, and the errors of the others."""
        job.run()
        job.finish(Followed())
        [codec], found = job.codecs, self.found
        assert isinstance(codec, ImageCodec)
        found.decoded_on_device += codec.tally().on_device
        found.formats.update(codec.codings())
        for row, reason in sorted(codec.host_reasons.items()):
            found.formats[_format_of(codec.images, row)] += 1
            found.host_reasons[reason] += 1
            if reason == DAMAGED:
                found.damaged.append(codec.images.name(row))
        sizes = enumerate(codec.table[:, HEIGHT : WIDTH + 1].tolist())
        return {row: tuple(size) for row, size in sizes if row not in codec.errors}, codec.errors

    def _note_videos(self, codec: VideoCodec, batch: Batch) -> None:
        """A video is listed once, with its first bad frame."""
        found = self.found
        for row, error in sorted(codec.errors.items()):
            if (file := batch.videos[row] if batch.videos else codec.samples.file(row)) not in self._bad_videos:
                self._bad_videos.add(file)
                is_placed = row in codec.samples.faults or error.cause.startswith("frame ")
                place = "" if is_placed else f"at frame {codec.samples.frames[row, 0]}: "
                found.bad.append((file, place + error.cause))
        for row in batch.starts.keys() - codec.errors.keys():
            picture = codec.pictures[row]
            found.formats[f"{_ending(batch.videos[row])}, {picture.format}"] += 1
            found.host_reasons["video"] += 1
            found.sizes[picture.size] += 1
            found.seconds[round(batch.starts[row], 3)] += 1

    def _note_sounds(self, codec: SoundCodec) -> None:
        table = codec.decoded.table[:, [LENGTH, CHANNELS, RATE, STATUS]]
        for row, (length, channels, rate, status) in enumerate(table.tolist()):
            if row not in codec.errors:
                self.found.formats[f"{_ending(codec.samples.name(row))}, {rate} Hz, {channels}-channel"] += 1
                self.found.host_reasons["sound, by FFmpeg, which is slower" if status == FOR_FFMPEG else "sound"] += 1
                self.found.seconds[round(length / rate, 3)] += 1
        self.found.bad += [(error.sample, error.cause) for _, error in sorted(codec.errors.items())]

    def _read_arrays(self, inputs: RawInputs) -> tuple[dict[int, Any], dict[int, DecodeError]]:
        def read(row: int) -> tuple[int, ...] | DecodeError:
            try:
                return inputs.source(row).array.shape
            except DecodeError as error:
                return error

        sizes, errors, form = {}, {}, inputs.form
        each = map if isinstance(inputs.arrays, np.ndarray) else reading_threads().map
        for row, result in enumerate(each(read, range(len(inputs)))):
            if isinstance(result, DecodeError):
                errors[row] = result
            elif form.is_image:
                self.found.formats[f"raw pixels, {result[0]}-channel {form.dtype}"] += 1
                sizes[row] = result[1:]
            else:
                self.found.formats[f"{len(result)}-D array of {form.dtype}"] += 1
        return sizes, errors


def _format_of(inputs: Inputs, row: int) -> str:
    try:
        with open_image(inputs.source(row), inputs.name(row)) as image:
            progressive = "progressive " if image.info.get("progressive") else ""
            return f"{progressive}{image.format}, {'grey' if image.mode == 'L' else image.mode}"
    except DecodeError:
        return "changed since it was decoded"


def _ending(path: str) -> str:
    return os.path.splitext(path)[1].lower() or "no ending"


def _mismatch(size: tuple[int, ...], wanted: tuple[int, ...], is_frame: bool) -> str:
    if is_frame:
        return f"it has a (height, width) of {size}, but its sequence starts with {wanted}"
    hint = "; they may follow its EXIF rotation" if wanted == size[::-1] else ""
    return f"it has a (height, width) of {size}, but its annotations are for {wanted}{hint}"
