"""From waveforms to spectrograms, and from those to mel bands."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from torch_rocal._plan.random import Draws
from torch_rocal.audio import _mel as mel
from torch_rocal.audio._base import SPECTROGRAMS, WAVEFORMS, AudioTransform, known_rates
from torch_rocal.audio._batch import AudioBatch
from torch_rocal.audio._limits import MAX_VALUES, SoundError, checked_width
from torch_rocal.audio._padding import cleared, upload
from torch_rocal.transforms import _arguments as arguments

_PAD_MODES = ("reflect", "constant")
_MOST_BANDS = 1 << 20
_FRAME_COUNT_BITS = 4


class Spectrogram(AudioTransform):
    """Computes `abs(STFT) ** power`, so that a waveform of (C, T) becomes (C, n_fft // 2 + 1, frames).

    A sound that is too short for torchaudio to reflect is mirrored repeatedly, as `numpy.pad` does.

    Args:
        n_fft: The number of samples in a frame, at least 2.
        win_length: The window's length in samples, at most `n_fft`. The window lies in the middle of the frame. The
            default is the length of `window`, or else `n_fft`.
        hop_length: The samples from one frame to the next. The default is half the window's length.
        window: The window's weights, where torchaudio takes a function. The default is a periodic Hann window.
        power: The exponent, above 0. It is 2 for powers, and 1 for magnitudes.
        center: Whether frame `i` is centred on sample `i * hop_length`. Otherwise it starts there, and only frames that
            fit in the sound are made.
        pad_mode: How centred frames continue beyond a sound's own ends: "reflect", or "constant" for zeros.
    """

    _takes = WAVEFORMS

    def __init__(
        self,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        *,
        window: torch.Tensor | None = None,
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
    ) -> None:
        super().__init__()
        self.n_fft = arguments.integer(n_fft, "n_fft", 2, _MOST_BANDS)
        self.win_length = None if win_length is None else arguments.integer(win_length, "win_length", 2, n_fft)
        self.hop_length = None if hop_length is None else arguments.integer(hop_length, "hop_length", 1, MAX_VALUES)
        self.window = None if window is None else torch.tensor(arguments.floats(window, "window"), device="cpu").float()
        if self.window is not None and (len(self.window) > n_fft or win_length not in (None, len(self.window))):
            raise ValueError(f"window must have win_length weights, and at most n_fft, not {len(self.window)}")
        self.power = arguments.number(power, "power", arguments.POSITIVE)
        self.center = bool(center)
        self.pad_mode = arguments.one_of(pad_mode, "pad_mode", _PAD_MODES)
        if not center and pad_mode != "reflect":
            raise ValueError("frames that are not centred stay inside the sound, so there is no pad_mode to choose")

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        data, lengths, size, window = sounds.data, sounds.lengths.numpy(), self.n_fft, self._window()
        hop, margin = self.hop_length or max(len(window) // 2, 1), size // 2 if self.center else 0
        counts = ((lengths + 2 * margin - size) // hop + 1).clip(min=0) * (lengths > 0)
        width = checked_width(counts, sounds.channels.numpy() * (size // 2 + 1))
        if not width:
            return sounds._with(data.new_zeros((*data.shape[:2], size // 2 + 1, 0)), lengths=counts)
        # A GPU's FFT makes and keeps a plan for each count of frames, so the counts are kept few.
        unit = 1 << max(width.bit_length() - _FRAME_COUNT_BITS, 0)
        frames = -(-width // unit) * unit
        padded = F.pad(data, (margin, max((frames - 1) * hop + size - margin - data.shape[-1], margin)))
        if margin and self.pad_mode == "reflect":
            places = upload(_reflections(lengths, margin), data.device)
            targets, sources = places[:, :, None].expand(-1, -1, data.shape[1], -1)
            padded.scatter_(-1, targets, data.gather(-1, sources))
        before = (size - len(window)) // 2
        weights = upload(np.pad(window, (before, size - len(window) - before)), data.device)
        parts = padded.split(1) if data.is_cpu else [padded]  # One sound's frames fit in a CPU's cache.
        values = [self._powers(part.unfold(-1, size, hop)[:, :, :frames] * weights, width) for part in parts]
        return cleared(sounds._with(torch.cat(values) if len(values) > 1 else values[0], lengths=counts))

    def _powers(self, frames: torch.Tensor, width: int) -> torch.Tensor:
        spectra = torch.fft.rfft(frames)[:, :, :width].transpose(2, 3)
        if self.power == 2:
            return spectra.real.square().addcmul_(spectra.imag, spectra.imag)
        return spectra.abs() if self.power == 1 else spectra.abs().pow(self.power)

    def _window(self) -> NDArray[np.float32]:
        if self.window is not None:
            return self.window.numpy()
        length = self.win_length or self.n_fft
        return (np.sin(np.arange(length) * (np.pi / length)) ** 2).astype(np.float32)


def _reflections(lengths: NDArray[np.int64], margin: int) -> NDArray[np.int64]:
    """(2, N, 2 * margin): the margins' places in the padded sounds, and the places in the sounds that they mirror."""
    steps, ends = np.arange(margin), lengths[:, None]
    times = np.hstack([np.broadcast_to(steps - margin, (len(ends), margin)), ends + steps])
    period = np.maximum(2 * ends - 2, 1)  # A sound that is shorter than the margin is mirrored again and again.
    turned = times % period
    return np.stack([times + margin, np.minimum(turned, period - turned)])


class MelFilterBank(AudioTransform):
    """Sums the bins of a spectrogram into mel bands, as torchaudio's `MelScale` does, but at each sound's own rate.

    For librosa's mel spectrogram, pass `mel_scale="slaney"` and `norm="slaney"`, after a `Spectrogram` with an even
    `n_fft` and `pad_mode="constant"`.

    A band is all zero, with no warning, if it lies above half of a sound's rate or between two bins. That is so for 4
    of the default 128 bands at 16 kHz with `n_fft=400`. The step is a matrix product, so it loses precision if you
    allow TF32.

    Args:
        n_mels: The number of bands, each of which is a triangular filter.
        f_min: The frequency at which the lowest filter starts, in Hz. It must be below half of each sound's rate.
        f_max: The frequency at which the highest filter ends, in Hz. The default is exactly half of the sound's rate.
            At an odd rate, such as 11,025 Hz, torchaudio rounds that down, and so differs by about 1e-3 of the greatest
            value.
        mel_scale: The formula of the mel scale: "htk" or "slaney".
        norm: None for filters that peak at 1, or "slaney" for filters with an area of 1.
    """

    _takes = SPECTROGRAMS

    def __init__(
        self,
        n_mels: int = 128,
        *,
        f_min: float = 0.0,
        f_max: float | None = None,
        mel_scale: str = "htk",
        norm: str | None = None,
    ) -> None:
        super().__init__()
        self.n_mels = arguments.integer(n_mels, "n_mels", 1, _MOST_BANDS)
        self.f_min = arguments.number(f_min, "f_min", 0)
        self.f_max = None if f_max is None else arguments.number(f_max, "f_max", 0)
        if self.f_max is not None and self.f_max <= self.f_min:
            raise ValueError(f"f_max must be above f_min, which is {f_min!r}, not {f_max!r}")
        self.mel_scale = arguments.one_of(mel_scale, "mel_scale", mel.SCALES)
        if norm not in (None, "slaney"):
            raise ValueError(f"norm must be None or 'slaney', not {norm!r}")
        self.norm = norm

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        data, rates = sounds.data, known_rates(sounds, self)
        if not len(rates):
            return sounds._with(data.new_zeros((0, data.shape[1], self.n_mels, data.shape[3])))
        if rates.min() <= 2 * self.f_min:
            raise SoundError(int(rates.argmin()), f"has a rate of {rates.min()} Hz, and so nothing above f_min")
        checked_width(sounds.lengths.numpy(), sounds.channels.numpy() * self.n_mels)
        distinct, numbers = np.unique(rates, return_inverse=True)
        banks = upload(np.stack([self._filters(rate, data.shape[2]) for rate in distinct.tolist()]), data.device)
        if len(distinct) > 1:
            banks = banks[upload(numbers, data.device)]
        return sounds._with(banks[:, None] @ data)

    def _filters(self, rate: int, bins: int) -> NDArray[np.float32]:
        return mel.filters(rate, bins, self.n_mels, self.f_min, self.f_max or rate / 2, self.mel_scale, bool(self.norm))
