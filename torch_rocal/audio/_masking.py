"""SpecAugment's masks (Park et al., 2019)."""

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._plan.random import Draws
from torch_rocal.audio._base import SPECTROGRAMS, AudioTransform, draw
from torch_rocal.audio._batch import AudioBatch
from torch_rocal.audio._limits import MAX_VALUES
from torch_rocal.audio._padding import own_mean, own_places, upload
from torch_rocal.transforms import _arguments as arguments

_MOST_MASKS = 1000


class SpecAugment(AudioTransform):
    """Masks random ranges of bands and of frames in each spectrogram. It does not warp time.

    A mask's width is drawn from 0 to its greatest width, and its position from all at which it fits within the sound.

    Args:
        freq_masks: The number of masks across bands, from 0 to 1000.
        freq_width: The greatest number of bands in one mask.
        time_masks: The number of masks across frames, from 0 to 1000.
        time_width: The greatest number of frames in one mask.
        time_share: The greatest fraction of a sound's frames in one mask, from 0 to 1.
        fill: The value to write, or "mean" for each sound's own mean.
        p: The probability that a sound is masked.
    """

    _takes = SPECTROGRAMS

    def __init__(
        self,
        *,
        freq_masks: int = 2,
        freq_width: int = 27,
        time_masks: int = 2,
        time_width: int = 100,
        time_share: float = 1.0,
        fill: float | str = 0.0,
        p: float = 1.0,
    ) -> None:
        super().__init__()
        self.freq_masks = arguments.integer(freq_masks, "freq_masks", 0, _MOST_MASKS)
        self.freq_width = arguments.integer(freq_width, "freq_width", 0, MAX_VALUES)
        self.time_masks = arguments.integer(time_masks, "time_masks", 0, _MOST_MASKS)
        self.time_width = arguments.integer(time_width, "time_width", 0, MAX_VALUES)
        self.time_share = arguments.number(time_share, "time_share", 0, 1)
        if isinstance(fill, str) and fill != "mean":
            raise ValueError(f"fill must be a number or 'mean', not {fill!r}")
        self.fill = fill if isinstance(fill, str) else arguments.number(fill, "fill")
        self.p = arguments.probability(p)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        data, lengths = sounds.data, sounds.lengths.numpy()[:, None]
        chosen, bands = draw(random, 1) < self.p, np.full_like(lengths, data.shape[2])
        most_frames = np.minimum(self.time_width, (lengths * self.time_share).astype(np.int64))
        rows = _runs(random, self.freq_masks, np.minimum(self.freq_width, bands) * chosen, bands, data.shape[2])
        columns = _runs(random, self.time_masks, most_frames * chosen, lengths, data.shape[3])
        blank = upload(rows, data.device)[:, None, :, None] | upload(columns, data.device)[:, None, None]
        own = own_places(sounds)
        fill = own_mean(data, own) if isinstance(self.fill, str) else self.fill
        return sounds._with(torch.where(blank & own, fill, data))


def _runs(
    random: Draws, count: int, most: NDArray[np.int64], sizes: NDArray[np.int64], width: int
) -> NDArray[np.bool_]:
    """(N, width): whether each place is in any of its sound's runs."""
    widths = (draw(random, count) * (most + 1)).astype(np.int64)
    starts = (draw(random, count) * (sizes - widths + 1)).astype(np.int64)
    places, covered = np.arange(width), np.zeros((len(sizes), width), bool)
    for start, end in zip(starts.T, (starts + widths).T, strict=True):
        covered |= (places >= start[:, None]) & (places < end[:, None])
    return covered
