"""Changes of scale, by statistics of each sound's own values."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from torch_rocal._plan.random import Draws
from torch_rocal.audio._base import SPECTROGRAMS, AudioTransform
from torch_rocal.audio._batch import AudioBatch
from torch_rocal.audio._padding import cleared, own_mean, own_places, upload
from torch_rocal.transforms import _arguments as arguments

_TINY = torch.finfo(torch.float32).tiny


class ToDecibels(AudioTransform):
    """Converts powers or magnitudes to decibels, as `multiplier * log10(max(x, amin) / max(reference, amin))`.

    Args:
        multiplier: 10 for powers, 20 for magnitudes, or `math.log(10)` for natural logarithms.
        reference: The value that becomes 0 dB, above 0, or "max" for each sound's greatest value.
        amin: The floor that smaller values are raised to before the logarithm, above 0.
        top_db: The dynamic range to keep, in decibels. Results that lie further below their sound's greatest are raised
            to that level. None keeps all.
    """

    def __init__(
        self,
        multiplier: float = 10.0,
        *,
        reference: float | str = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
    ) -> None:
        super().__init__()
        self.multiplier = arguments.number(multiplier, "multiplier", arguments.POSITIVE)
        if isinstance(reference, str) and reference != "max":
            raise ValueError(f"reference must be a number or 'max', not {reference!r}")
        self.reference = "max" if reference == "max" else arguments.number(reference, "reference", arguments.POSITIVE)
        self.amin = arguments.number(amin, "amin", _TINY)
        self.top_db = None if top_db is None else arguments.number(top_db, "top_db", 0)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        if not sounds.data.numel():
            return sounds
        levels = sounds.data.clamp(min=self.amin).log10().mul_(self.multiplier)
        if self.top_db is not None or self.reference == "max":
            peaks = levels.amax(list(range(1, levels.dim())), keepdim=True)  # The padding has the lowest level.
        if self.top_db is not None:
            levels = levels.maximum(peaks - self.top_db)
        if isinstance(self.reference, str):
            levels = levels - peaks
        elif offset := self.multiplier * math.log10(max(self.reference, self.amin)):
            levels = levels - offset
        return cleared(sounds._with(levels))


def standardize(
    sounds: AudioBatch, dims: Sequence[int], mean: torch.Tensor | None, std: torch.Tensor | None
) -> AudioBatch:
    """`dims` are the batch's. What is given must broadcast with the data; what is not is measured over those."""
    own = own_places(sounds)
    centred = torch.where(own, sounds.data - (own_mean(sounds.data, own, dims) if mean is None else mean), 0)
    if std is not None:
        return sounds._with(centred / std)
    return sounds._with(centred * own_mean(centred.square(), own, dims).clamp(min=_TINY).rsqrt())


class Normalize(AudioTransform):
    """Computes `(x - mean) / std`, by default with the statistics of each band of each sound over time.

    Whichever of the two is not given is measured on the sound's own values. If both are measured, a constant becomes 0.

    Args:
        mean: One number, or one for each band of a spectrogram.
        std: One number above 0, or one for each band. If it is measured, it is the root of the mean of
            `(x - mean) ** 2`.
        dims: The dimensions of one sound, which is (C, T) or (C, F, T), to measure over. The default is time alone. It
            is refused if both `mean` and `std` are given.
    """

    def __init__(
        self,
        mean: arguments.Varied | None = None,
        std: arguments.Varied | None = None,
        *,
        dims: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.mean = None if mean is None else arguments.floats(mean, "mean")
        self.std = None if std is None else arguments.floats(std, "std")
        if self.std is not None and min(self.std) <= 0:
            raise ValueError(f"std must be positive, not {std!r}")
        if dims is not None and mean is not None and std is not None:
            raise ValueError("with both mean and std given, there is nothing to measure over dims")
        self.dims = None if dims is None else arguments.integers(dims, "dims", (1, 2, 3))
        for dim in self.dims or ():
            arguments.integer(dim, "each of dims", -3, 2)

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        given, rank = self.dims or (-1,), sounds.data.dim() - 1
        dims = {dim % rank + 1 for dim in given if -rank <= dim < rank}
        if len(dims) < len(given):
            raise ValueError(f"dims must be different ones of a sound's {rank} dimensions, not {given}")
        return standardize(sounds, sorted(dims), _by_band(self.mean, "mean", sounds), _by_band(self.std, "std", sounds))


def _by_band(values: tuple[float, ...] | None, name: str, sounds: AudioBatch) -> torch.Tensor | None:
    if values is None:
        return None
    bands = sounds.data.shape[2] if sounds.data.dim() == SPECTROGRAMS else 1
    if len(values) not in (1, bands):
        raise ValueError(f"{name} has {len(values)} values, but the sounds have {bands} band(s)")
    return upload(np.array(values, np.float32)[:, None], sounds.device)
