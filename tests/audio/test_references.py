"""Each transform beside torchaudio's, or its definition, at the tolerances that docs/exactness.md states."""

import math

import numpy as np
import pytest
import torch
from sounds import assert_sounds, batch_of, read_with_soundfile, wave
from torchaudio import functional as reference
from torchaudio import transforms as theirs

from torch_rocal import audio

SOUNDS = [wave(2500, 2), wave(901, 1, 1), wave(1600, 3, 2)]


def spectrograms():
    return [theirs.Spectrogram(256)(sound) for sound in SOUNDS]


def assert_near_peak(batch, expected, share):
    assert_sounds(batch, expected, atol=share * min(float(each.abs().max()) for each in expected))


@pytest.mark.parametrize("options", [{}, {"lowpass_filter_width": 16, "rolloff": 1.0}])
def test_resampling_takes_each_sound_from_its_own_rate(device, options):
    rates = [44100, 8000, 16000, 48000, 22050, 11025]
    sounds = [wave(700 + 131 * number, 1 + number % 2, number) for number in range(len(rates))]
    result = audio.Resample(16000, **options)(batch_of(sounds, rates, device))
    pairs = zip(sounds, rates, strict=True)
    assert_sounds(result, [reference.resample(each.double(), rate, 16000, **options) for each, rate in pairs], 2e-6)
    assert result.sample_rates.tolist() == [16000] * 6 and result[2].cpu().equal(sounds[2])


def test_each_sound_may_go_to_another_rate_and_be_shorter_than_the_filter(device):
    sounds, rates = [wave(1), wave(3), wave(40), wave(500), wave(2)], [8000, 48000, 100, 17000, 1]
    result = audio.Resample(rates)(batch_of(sounds, 16000, device))
    expected = [reference.resample(each.double(), 16000, rate) for each, rate in zip(sounds, rates, strict=True)]
    assert_sounds(result, expected, 2e-6)


def test_a_long_tone_keeps_its_phase_through_an_awkward_ratio(device):
    def tone(length, rate):
        return torch.sin(torch.arange(length, dtype=torch.float64) * (2 * math.pi * 1000 / rate)).float()

    result = audio.Resample(15991)(tone(150_000, 16007).to(device), 16007).cpu()
    assert len(result) == math.ceil(150_000 * 15991 / 16007)
    assert (result - tone(len(result), 15991))[10:-10].abs().max() < 1e-3


def test_a_change_of_speed_is_torchaudios(device):
    result = audio.RandomSpeed(1.1)(batch_of(SOUNDS, 16000, device))
    assert_sounds(result, [reference.speed(each.double(), 16000, 1.1)[0] for each in SOUNDS], 2e-6)
    assert result.sample_rates.tolist() == [16000] * 3


def test_a_downmix_counts_only_a_sounds_own_channels(device):
    result = audio.Downmix()(batch_of(SOUNDS, device=device))
    assert_sounds(result, [each.mean(0, keepdim=True) for each in SOUNDS], 1e-6)


def test_pre_emphasis_has_three_borders(device):
    assert_sounds(audio.PreEmphasis()(batch_of(SOUNDS, device=device)), list(map(reference.preemphasis, SOUNDS)), 1e-6)
    sounds = batch_of([torch.tensor([[2.0, 4, 8]]), torch.tensor([[6.0]])], device=device)
    assert_sounds(audio.PreEmphasis(0.5, border="clamp")(sounds), [[[1, 3, 6]], [[3]]])
    assert_sounds(audio.PreEmphasis(0.5, border="reflect")(sounds), [[[0, 3, 6]], [[3]]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_fft": 512, "win_length": 321, "hop_length": 160},
        {"n_fft": 255, "hop_length": 17, "power": 1.0},
        {"n_fft": 64, "hop_length": 100, "power": 1.5, "pad_mode": "constant"},
        {"n_fft": 256, "win_length": 200, "center": False},
    ],
)
def test_spectrograms_are_torchaudios(device, options):
    result = audio.Spectrogram(**options)(batch_of(SOUNDS, device=device))
    assert_near_peak(result, list(map(theirs.Spectrogram(**options), SOUNDS)), 1e-5)


def test_a_spectrogram_takes_any_window(device):
    result = audio.Spectrogram(128, window=torch.hamming_window(100))(batch_of(SOUNDS, device=device))
    assert_near_peak(result, list(map(theirs.Spectrogram(128, 100, window_fn=torch.hamming_window), SOUNDS)), 1e-5)


def test_a_sound_shorter_than_a_frame_is_mirrored_as_numpy_does_or_has_no_frames(device):
    sounds = [wave(length) + 1 for length in (1, 2, 7, 32, 300)]
    mirrored = [torch.from_numpy(np.pad(each, ((0, 0), (32, 32)), "reflect")) for each in sounds]
    expected = list(map(theirs.Spectrogram(64, center=False), mirrored))
    assert_near_peak(audio.Spectrogram(64)(batch_of(sounds, device=device)), expected, 1e-5)
    assert audio.Spectrogram(64, center=False)(batch_of(sounds, device=device)).lengths.tolist() == [0, 0, 0, 0, 8]


@pytest.mark.parametrize("scale", ["htk", "slaney"])
@pytest.mark.parametrize("options", [{}, {"norm": "slaney", "f_min": 60.0, "f_max": 3800.0}])
def test_mel_bands_follow_each_sounds_rate(device, scale, options):
    rates, inputs = [16000, 8000, 22050], spectrograms()
    result = audio.MelFilterBank(20, mel_scale=scale, **options)(batch_of(inputs, rates, device))
    banks = [theirs.MelScale(20, rate, n_stft=129, mel_scale=scale, **options) for rate in rates]
    assert_near_peak(result, [bank(each) for bank, each in zip(banks, inputs, strict=True)], 2e-5)


@pytest.mark.parametrize("level", [1.0, 250.0, "max"])
@pytest.mark.parametrize(("multiplier", "top_db"), [(10.0, None), (20.0, 50.0)])
def test_decibels_go_by_each_sounds_own_greatest(device, level, multiplier, top_db):
    inputs = [each * 10.0**-number for number, each in enumerate(spectrograms())]
    result = audio.ToDecibels(multiplier, reference=level, amin=1e-5, top_db=top_db)(batch_of(inputs, device=device))
    offsets = [math.log10(each.max() if level == "max" else level) for each in inputs]
    pairs = zip(inputs, offsets, strict=True)
    assert_sounds(result, [reference.amplitude_to_DB(x, multiplier, 1e-5, at, top_db) for x, at in pairs], 1e-4)


@pytest.mark.parametrize("dims", [None, 1, (1, 2), (0, 1, 2), (-3, -1)])
def test_statistics_are_of_a_sounds_own_values(device, dims):
    inputs, over = [each.log() for each in spectrograms()], -1 if dims is None else dims
    expected = [(x - x.mean(over, keepdim=True)) / x.std(over, correction=0, keepdim=True) for x in inputs]
    assert_sounds(audio.Normalize(dims=dims)(batch_of(inputs, device=device)), expected, 1e-5)


def test_given_statistics_serve_each_band_and_a_constant_becomes_zero(device):
    inputs, mean, std = spectrograms(), torch.rand(129, 1), torch.rand(129, 1) + 1
    sounds = batch_of(inputs, device=device)
    assert_sounds(audio.Normalize(mean[:, 0], std[:, 0])(sounds), [(x - mean) / std for x in inputs], 1e-6, 1e-6)
    assert_sounds(audio.Normalize(0.0)(sounds), [x / x.square().mean(-1, keepdim=True).sqrt() for x in inputs], 1e-5)
    constants = [torch.full((1, 2, length), -23.0259) for length in (997, 1)]
    assert_sounds(audio.Normalize()(batch_of(constants, device=device)), [each * 0 for each in constants])


def test_slices_stop_at_a_sounds_ends_or_are_padded(device):
    sounds = batch_of([torch.tensor([[1.0, 2, 3, 4]]), torch.tensor([[5.0, 6]])], device=device)
    assert_sounds(audio.Slice(1, 2)(sounds), [[[2, 3]], [[6]]])
    assert_sounds(audio.Slice(3)(sounds), [[[4]], [[]]])
    assert_sounds(audio.Slice([-1, 1], [3, 9])(sounds), [[[1, 2]], [[6]]])
    assert_sounds(audio.Slice([-1, 1], 3, pad=True)(sounds), [[[0, 1, 2]], [[6, 0, 0]]])
    assert_sounds(audio.Slice(0, 2, pad=True)(audio.Slice(9)(sounds)), [[[0, 0]]] * 2)
    inputs = spectrograms()
    assert_sounds(audio.Slice(2, 9)(batch_of(inputs, device=device)), [each[..., 2:11] for each in inputs])


@pytest.mark.parametrize("level", [None, 0.01])
def test_trimming_keeps_every_loud_window(device, level):
    def trimmed(sound):
        powers = np.convolve(sound.double().square().mean(0), np.full(64, 1 / 64))[: sound.shape[1]]
        loud = np.flatnonzero(powers >= (level or powers.max()) * 1e-3)
        return sound[:, max(loud[0] - 63, 0) : loud[-1] + 1] if len(loud) else sound[:, :0]

    swell = torch.exp(-torch.linspace(-4, 4, 3000).square())
    sounds = [wave(3000, 2) * swell, wave(1500) * swell[:1500], wave(3000) * swell / 1e4, wave(20), wave(90) * 0]
    result = audio.TrimSilence(30, window_length=64, reference=level)(batch_of(sounds, device=device))
    assert_sounds(result, list(map(trimmed, sounds)))
    assert 1000 < result.lengths[0] < 2000 and (result.lengths[2] == 0) == (level is not None)


def test_the_log_mels_of_real_speech_are_torchaudios(device, data):
    files = [data / "audio/librispeech/237-134500-0001.flac", data / "audio/media3/bbb_2ch_44kHz.wav"]
    arrays, rates = zip(*map(read_with_soundfile, files), strict=True)
    sounds = list(map(torch.from_numpy, arrays))
    steps = [audio.Downmix(), audio.Resample(16000), audio.Spectrogram(400, hop_length=160), audio.MelFilterBank(80)]
    result = audio.Compose([*steps, audio.ToDecibels(top_db=80)])(batch_of(sounds, rates, device))
    peer = torch.nn.Sequential(theirs.MelSpectrogram(hop_length=160, n_mels=80), theirs.AmplitudeToDB(top_db=80))
    waves = [theirs.Resample(rate, 16000)(each.mean(0, keepdim=True)) for each, rate in zip(sounds, rates, strict=True)]
    assert_sounds(result, list(map(peer, waves)), 0.01)
