"""Transforms of sounds, for a whole padded batch on its device. Padding never changes a sound's result."""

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
