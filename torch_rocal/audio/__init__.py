"""Transforms of sounds, which run on a whole padded batch on its device.

Where torchaudio has the same transform, the defaults are torchaudio's. The rules below hold for all of them.

**Inputs.** Each transform is a `torch.nn.Module` that takes an `AudioBatch`, or one sound as a plain tensor of (T), (C,
T) or (C, F, T). Where the rate matters, call it as `transform(tensor, sample_rate)`. Wrap a tensor that holds a whole
batch as `AudioBatch(tensor, sample_rates=rate)`.

**Padding** never changes a sound's result, beyond the rounding of sums. Reflections happen at a sound's own ends, and
statistics and masks cover its own length.

**Random draws** are made for each sound. In a loader they, and the noise itself, depend only on the seed, the epoch and
the sample's position. Elsewhere they come from torch's generator.

**Precision.** The transforms compute in float32, also under autocast, and run eagerly under `torch.compile`. Gradients
pass through all of them but `Resample` and `RandomSpeed`.

**Limits.** A transform raises a `ValueError` if one sound would get more than 178,956,970 values, or its padded batch
more than `2 ** 32`.
"""

from torch_rocal.audio._base import Compose
from torch_rocal.audio._batch import AudioBatch
from torch_rocal.audio._cutting import RandomSlice, Slice, TrimSilence
from torch_rocal.audio._levels import Normalize, ToDecibels
from torch_rocal.audio._masking import SpecAugment
from torch_rocal.audio._resampling import RandomSpeed, Resample
from torch_rocal.audio._spectra import MelFilterBank, Spectrogram
from torch_rocal.audio._waves import Downmix, GaussianNoise, PreEmphasis

__all__ = [
    "AudioBatch",
    "Compose",
    "Downmix",
    "GaussianNoise",
    "MelFilterBank",
    "Normalize",
    "PreEmphasis",
    "RandomSlice",
    "RandomSpeed",
    "Resample",
    "Slice",
    "SpecAugment",
    "Spectrogram",
    "ToDecibels",
    "TrimSilence",
]
