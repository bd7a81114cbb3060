"""Changes to a waveform's values that keep its length."""

import numpy as np
import torch

from torch_rocal._ops import ops
from torch_rocal._plan.random import Draws
from torch_rocal.audio._base import WAVEFORMS, AudioTransform, draw
from torch_rocal.audio._batch import AudioBatch
from torch_rocal.audio._padding import by_sound, cleared, own_mean, own_places
from torch_rocal.transforms import _arguments as arguments

_BORDERS = ("zero", "clamp", "reflect")
_MOST_DECIBELS = 300


class Downmix(AudioTransform):
    """Averages the channels of each sound into one. Channels that are only padding do not count."""

    def __init__(self) -> None:
        super().__init__()

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        if sounds.data.shape[1] == 1:
            return sounds
        channels = sounds.channels.numpy()
        data = sounds.data.sum(1, keepdim=True).div_(by_sound(channels.astype(np.float32), sounds))
        return sounds._with(data, channels=np.ones_like(channels))


class PreEmphasis(AudioTransform):
    """Boosts the high frequencies of each waveform, as `y[t] = x[t] - coefficient * x[t - 1]`.

    Args:
        coefficient: The weight of the previous sample, from 0 to 1.
        border: What stands before the first sample: "zero" as in torchaudio, "clamp" for `x[0]`, or "reflect" for
            `x[1]`.
    """

    _takes = WAVEFORMS

    def __init__(self, coefficient: float = 0.97, *, border: str = "zero") -> None:
        super().__init__()
        self.coefficient = arguments.number(coefficient, "coefficient", 0, 1)
        self.border = arguments.one_of(border, "border", _BORDERS)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        data = sounds.data
        before = torch.zeros_like(data[..., :1]) if self.border == "zero" else data[..., :1]
        if self.border == "reflect" and data.shape[-1] > 1:
            before = torch.where(by_sound(sounds.lengths.numpy() > 1, sounds), data[..., 1:2], before)
        return cleared(sounds._with(data.sub(torch.cat([before, data[..., :-1]], -1), alpha=self.coefficient)))


class GaussianNoise(AudioTransform):
    """Adds white noise to some of the sounds. Give exactly one of `std` and `snr`.

    Args:
        std: The noise's standard deviation, at least 0: one number, or a (min, max) pair to draw from.
        snr: The ratio of the sound's mean power to the noise's, from -300 to 300 decibels: one number, or a (min, max)
            pair to draw from.
        p: The probability that a sound gets noise.
    """

    def __init__(
        self, std: arguments.Varied | None = None, *, snr: arguments.Varied | None = None, p: float = 1.0
    ) -> None:
        super().__init__()
        if (std is None) == (snr is None):
            raise ValueError("give exactly one of std and snr")
        self.std = None if std is None else arguments.span(std, "std", 0)
        self.snr = None if snr is None else arguments.span(snr, "snr", -_MOST_DECIBELS, _MOST_DECIBELS)
        self.p = arguments.probability(p)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        chances, shares, seeds = draw(random, 3).T
        low, high = self.std or self.snr or (0, 0)
        levels = low + shares * (high - low)
        factors = (levels if self.snr is None else 10 ** (-levels / 20)) * (chances < self.p)
        scales = by_sound(factors.astype(np.float32), sounds)
        if self.snr is not None:
            scales = scales * own_mean(sounds.data.detach().square(), own_places(sounds)).sqrt()
        lines = sounds.data.detach().flatten(1, -2)
        own_lines = sounds.channels.numpy() * (lines.shape[1] // sounds.data.shape[1])
        rows = np.stack([sounds.lengths.numpy(), own_lines, (seeds * 2**32).astype(np.int64)], axis=1)
        noise = ops(sounds.device).noise_for_sounds(lines, torch.from_numpy(rows))
        return sounds._with(torch.addcmul(sounds.data, noise.view(sounds.data.shape), scales))
