"""Changes of rate, by a ratio for each sound."""

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._ops import ops
from torch_rocal._plan.random import Draws
from torch_rocal.audio._base import WAVEFORMS, AudioTransform, draw, known_rates
from torch_rocal.audio._batch import MAX_RATE, AudioBatch, Counts, for_each, whole_numbers
from torch_rocal.audio._limits import checked_width
from torch_rocal.transforms import _arguments as arguments

_SPEED_UNITS = 10_000


def resample(
    sounds: AudioBatch, old: NDArray[np.int64], new: NDArray[np.int64], lobes: int, rolloff: float
) -> AudioBatch:
    """Makes `new` values of each `old` ones. The sample rates stay as they are."""
    if (old == new).all():
        return sounds
    if sounds.data.requires_grad and torch.is_grad_enabled():
        raise RuntimeError("resampling has no gradient; detach the sounds first")
    lengths, channels = sounds.lengths.numpy(), sounds.channels.numpy()
    new_lengths = -(-lengths * new // old)
    rows = torch.from_numpy(np.stack([lengths, channels, old, new], axis=1))
    width = checked_width(new_lengths, channels)
    data = ops(sounds.device).resample_sounds(sounds.data, rows, width, lobes, rolloff)
    return sounds._with(data, lengths=new_lengths)


class _Filtering(AudioTransform):
    _takes = WAVEFORMS

    def __init__(self, lowpass_filter_width: int, rolloff: float) -> None:
        super().__init__()
        self.lowpass_filter_width = arguments.integer(lowpass_filter_width, "lowpass_filter_width", 1, 1024)
        self.rolloff = arguments.number(rolloff, "rolloff", 0.01, 1)


class Resample(_Filtering):
    """Resamples each waveform from its own rate, with the Hann-windowed sinc filter that torchaudio uses.

    Unlike torchaudio's, it takes only the new rate, so the sounds of a batch may differ in theirs. It has no gradient,
    and raises a `RuntimeError` if it has to resample sounds that require grad.

    Args:
        sample_rate: The new rate in Hz: one, or one for each sound. A sound that already has it is not changed.
        lowpass_filter_width: The filter's zero crossings on either side, from 1 to 1024. More give a sharper cut-off,
            and take longer.
        rolloff: The cut-off frequency as a fraction of the lower of the two Nyquist frequencies, from 0.01 to 1.
    """

    def __init__(self, sample_rate: Counts, *, lowpass_filter_width: int = 6, rolloff: float = 0.99) -> None:
        super().__init__(lowpass_filter_width, rolloff)
        self.sample_rate = whole_numbers(sample_rate, "sample_rate", 1, MAX_RATE)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        rates = for_each(self.sample_rate, "sample_rate", len(sounds))
        result = resample(sounds, known_rates(sounds, self), rates, self.lowpass_filter_width, self.rolloff)
        return result._with(result.data, sample_rates=rates)


class RandomSpeed(_Filtering):
    """Plays each waveform faster or slower by a random factor, which shifts its pitch too. Its sample rate stays.

    Like `Resample`, it has no gradient.

    Args:
        factor: The speed, from 0.01 to 100: one number, or a (min, max) pair to draw from. Above 1 the sound gets
            shorter. The draw is rounded to four decimals.
        steps: The number of evenly spaced factors to draw from, at least 2. With the default `factor`, 3 gives 0.9, 1
            or 1.1, as in Kaldi. None allows any factor.
        lowpass_filter_width: The filter's zero crossings on either side, as in `Resample`.
        rolloff: The filter's cut-off, as in `Resample`.
    """

    def __init__(
        self,
        factor: arguments.Varied = (0.9, 1.1),
        *,
        steps: int | None = None,
        lowpass_filter_width: int = 6,
        rolloff: float = 0.99,
    ) -> None:
        super().__init__(lowpass_filter_width, rolloff)
        self.factor = arguments.span(factor, "factor", 0.01, 100)
        self.steps = None if steps is None else arguments.integer(steps, "steps", 2)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        (low, high), shares = self.factor, draw(random, 1)[:, 0]
        if self.steps is not None:
            shares = np.floor(shares * self.steps) / (self.steps - 1)
        old = np.rint((low + shares * (high - low)) * _SPEED_UNITS).astype(np.int64)
        return resample(sounds, old, np.full_like(old, _SPEED_UNITS), self.lowpass_filter_width, self.rolloff)
