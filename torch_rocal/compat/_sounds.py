"""Sounds between the native `AudioBatch` and rocAL's layout, which has time before the channels."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._io.urls import is_url
from torch_rocal._plan.random import Draws
from torch_rocal.audio import AudioBatch, Downmix, Resample, Slice
from torch_rocal.audio._base import AudioTransform, run
from torch_rocal.audio._batch import unchecked
from torch_rocal.audio._limits import SoundError
from torch_rocal.compat._graph import Context, Padded, Shape
from torch_rocal.compat._source import Store
from torch_rocal.transforms._arguments import number


def as_sounds(value: Padded) -> AudioBatch:
    """Takes (N, T) or (N, T, C)."""
    data, shapes = value.data.float(), value.shapes
    channels = shapes[:, 1] if data.dim() == 3 else np.ones(len(data), np.int64)
    rates = np.zeros(len(data), np.int64) if value.rates is None else value.rates
    columns = [torch.from_numpy(np.ascontiguousarray(each)) for each in (shapes[:, 0], rates, channels)]
    return unchecked([data.transpose(1, 2) if data.dim() == 3 else data[:, None], *columns])


def from_sounds(sounds: AudioBatch, rank: int = 2) -> Padded:
    shapes = np.stack([sounds.lengths.numpy(), sounds.channels.numpy()], axis=1)[:, :rank]
    return Padded(sounds.data.transpose(1, 2) if rank == 2 else sounds.data[:, 0], shapes, sounds.sample_rates.numpy())


def transformed(transform: AudioTransform, sounds: AudioBatch, context: Context) -> AudioBatch:
    try:
        return run([transform], sounds, Draws(len(sounds), context.keys))
    except SoundError as error:
        raise error.named(context.name(error.number)) from None


def resampler(rates: Any, quality: float) -> Resample:
    level = number(quality, "quality", 0, 100)
    return Resample(rates, lowpass_filter_width=round(0.007 * level**2 - 0.09 * level + 3), rolloff=1)


@dataclasses.dataclass
class Preparation:
    """What `decoders.audio` does to each sound. That runs inside the loader."""

    downmix: bool
    sample_rate: int  # Or 0.
    quality: float
    limits: Shape | None  # Of the values in a channel, and of the channels.

    def steps(self) -> Iterator[AudioTransform]:
        if self.downmix:
            yield Downmix()
        if self.sample_rate:
            yield resampler(self.sample_rate, self.quality)
        if self.limits is not None:
            yield Slice(0, self.limits[0])

    def deliver(self, context: Context, sounds: AudioBatch) -> Padded:
        if self.limits is not None and sounds.data.shape[1] > self.limits[1]:
            place = int(sounds.channels.argmax())
            raise ValueError(
                f"{context.name(place)} has {sounds.channels[place]} channels, but max_decoded_channels is "
                f"{self.limits[1]}; raise that, or pass downmix=True"
            )
        return from_sounds(sounds)

    def shape(self, store: Store) -> Shape:
        """Without limits it looks at each file."""
        if self.limits is not None:
            return self.limits[0], 1 if self.downmix else self.limits[1]
        found = [each for index in range(len(store)) if (each := _measure(store, index))]
        lengths = [-(-length * (self.sample_rate or rate) // rate) for length, _, rate in found]
        return max(lengths, default=0), 1 if self.downmix else max((each[1] for each in found), default=1)


def _measure(store: Store, index: int) -> tuple[int, int, int] | None:
    """The length, channels and rate, unless the file is bad. Only some formats' headers can be trusted with those."""
    import soundfile

    files = store._read(np.array([index]))[0]
    with contextlib.suppress(soundfile.SoundFileError):
        if not is_url(name := files.name(0)) and (info := soundfile.info(name)).format in ("WAV", "WAVEX", "FLAC"):
            return info.frames, info.channels, info.samplerate
    try:
        sound = dataclasses.replace(files, steps=[]).load()
    except DecodeError:
        return None
    return int(sound.lengths), int(sound.channels), int(sound.sample_rates)
