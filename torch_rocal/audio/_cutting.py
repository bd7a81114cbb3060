"""Takes a part of each sound."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from torch_rocal._plan.random import Draws
from torch_rocal.audio._base import WAVEFORMS, AudioTransform, draw
from torch_rocal.audio._batch import AudioBatch, Counts, for_each, whole_numbers
from torch_rocal.audio._limits import MAX_VALUES, checked_width
from torch_rocal.audio._padding import by_sound, upload
from torch_rocal.transforms import _arguments as arguments


def cut(sounds: AudioBatch, starts: NDArray[np.int64], lengths: NDArray[np.int64], *, pad: bool) -> AudioBatch:
    """What lies outside a sound is zeros with `pad`, and otherwise left out."""
    own_lengths, data = sounds.lengths.numpy(), sounds.data
    ends = np.minimum(starts + lengths, own_lengths)
    if not pad:
        starts = starts.clip(0, own_lengths)
        lengths = (ends - starts).clip(min=0)
    width = checked_width(lengths, sounds.channels.numpy() * math.prod(data.shape[2:-1]))
    shape = (*data.shape[:-1], width)
    if not data.shape[-1]:
        return sounds._with(data.new_zeros(shape), lengths=lengths)
    times = torch.arange(width, device=data.device) + by_sound(starts, sounds)
    inside = (times >= 0) & (times < by_sound(ends, sounds))
    taken = data.gather(-1, times.clamp_(0, data.shape[-1] - 1).expand(shape))
    return sounds._with(torch.where(inside, taken, 0), lengths=lengths)


def loud_region(
    sounds: AudioBatch, top_db: float, window: int, reference: float | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The start and length of the span that holds each sound's loud windows. It waits for the device."""
    lengths, width = sounds.lengths.numpy(), sounds.data.shape[-1]
    if not sounds.data.numel():
        return np.zeros_like(lengths), lengths
    # Of the window that ends at each place. In floats, a long sound's running sum would drown the quiet windows.
    sums = sounds.data.detach().square().sum(1).cumsum(-1, dtype=torch.float64)
    energies = sums - F.pad(sums, (min(window, width), 0))[:, :width]
    inside = torch.arange(width, device=sounds.device) < upload(lengths[:, None], sounds.device)
    if reference is None:
        peaks = energies.amax(-1, keepdim=True)  # A window that ends in the padding has no more than the last one.
    else:
        peaks = upload(sounds.channels.numpy()[:, None] * float(window) * reference, sounds.device)
    loud = (~(energies < peaks * 10 ** (-top_db / 10)) & inside).to(torch.uint8)  # A NaN counts as loud.
    found, first, from_end = torch.stack([*loud.max(-1), loud.flip(-1).argmax(-1)]).cpu().numpy()
    starts = (first - (window - 1)).clip(min=0)
    return starts * found, (width - from_end - starts) * found


class Slice(AudioTransform):
    """Takes a part of each sound. Positions count samples in a waveform, and frames in a spectrogram.

    Args:
        start: Where the part starts: one position, or one for each sound. A negative one lies before the sound, and
            does not count from its end.
        length: The part's length: one, or one for each sound. By default the part reaches to the sound's end.
        pad: Whether to fill what lies outside a sound with zeros, which then count toward its length. Otherwise the
            part is shorter.
    """

    def __init__(self, start: Counts = 0, length: Counts | None = None, *, pad: bool = False) -> None:
        super().__init__()
        self.start = whole_numbers(start, "start", -MAX_VALUES, MAX_VALUES)
        self.length = None if length is None else whole_numbers(length, "length", 0, MAX_VALUES)
        self.pad = bool(pad)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        starts = for_each(self.start, "start", len(sounds))
        if self.length is None:
            return cut(sounds, starts, (sounds.lengths.numpy() - starts).clip(min=0), pad=self.pad)
        return cut(sounds, starts, for_each(self.length, "length", len(sounds)), pad=self.pad)


class RandomSlice(AudioTransform):
    """Takes a part of each sound, from a random position.

    Args:
        length: The part's length, in samples of a waveform or frames of a spectrogram.
        pad: Whether to append zeros to a shorter sound, which then count toward its length. Otherwise it stays as it
            is.
    """

    def __init__(self, length: int, *, pad: bool = False) -> None:
        super().__init__()
        self.length = arguments.integer(length, "length", 1, MAX_VALUES)
        self.pad = bool(pad)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        choices = (sounds.lengths.numpy() - self.length).clip(min=0) + 1
        starts = (draw(random, 1)[:, 0] * choices).astype(np.int64)
        return cut(sounds, starts, np.full_like(starts, self.length), pad=self.pad)


class TrimSilence(AudioTransform):
    """Cuts off the silence at both ends of each waveform, as rocAL does.

    It keeps everything from the first loud window to the last. A sound without a loud window becomes empty.

    The new lengths depend on the samples, so this is the only audio transform that waits for the device. It does so
    once for each batch, and in a loader that wait is inside `next()`.

    Args:
        top_db: A window is loud if its mean power over all channels is at most this many decibels below `reference`.
        window_length: The window's length in samples. It slides by one sample at a time.
        reference: The power to compare with, above 0. By default it is that of the sound's loudest window.
    """

    _takes = WAVEFORMS

    def __init__(self, top_db: float = 60.0, *, window_length: int = 2048, reference: float | None = None) -> None:
        super().__init__()
        self.top_db = arguments.number(top_db, "top_db", 0)
        self.window_length = arguments.integer(window_length, "window_length", 1, MAX_VALUES)
        self.reference = None if reference is None else arguments.number(reference, "reference", arguments.POSITIVE)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        return cut(sounds, *loud_region(sounds, self.top_db, self.window_length, self.reference), pad=False)
