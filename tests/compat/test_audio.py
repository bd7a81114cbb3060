"""The audio decoder and functions, against rocAL's formulas in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from rocal import assert_near, build, samples

from torch_rocal.compat import fn, types
from torch_rocal.compat.plugin.pytorch import ROCALAudioIterator


def heard(speech, **options):
    files, _ = fn.readers.file(file_root=speech[0], file_list=speech[0] / "list.txt")
    return fn.decoders.audio(files, file_root=speech[0], file_list_path=speech[0] / "list.txt", **options)


def after(
    speech,
    step,
):
    return samples(build(lambda: step(heard(speech, downmix=True)), 3).run()[0])


@pytest.fixture(scope="module")
def mono(speech):
    return [sound.mean(1) for sound in speech[1]]


def test_the_decoder_gives_samples_by_channels(speech, device):
    pipe = build(lambda: heard(speech, last_batch_policy=types.LAST_BATCH_PARTIAL), 2, device)
    assert pipe.get_output_tensors()[0].dimensions() == [2, 3000, 2]
    iterator = ROCALAudioIterator(pipe, device=device.type, device_id=device.index or 0)
    ([first], labels, sizes), ([second], _, _) = iterator
    assert (len(iterator), labels.tolist(), sizes.tolist(), first.device) == (4, [7, 8], [[3000, 1], [2400, 2]], device)
    wanted = [np.pad(speech[1][0], [(0, 0), (0, 1)]), np.pad(speech[1][1], [(0, 600), (0, 0)]), speech[1][2]]
    assert_near([*first.cpu(), *second.cpu()], wanted)
    assert not list(iterator)
    iterator.reset()
    assert len(list(iterator)) == 2


def test_the_decoders_options(speech, mono):
    limits = {"decode_size_policy": types.USER_GIVEN_SIZE, "max_decoded_samples": 2000}
    [output] = build(lambda: heard(speech, downmix=True, dtype=types.FLOAT16, **limits), 3).run()
    assert (output.dimensions(), output.dtype()) == ([3, 2000, 1], "float16")
    assert_near(samples(output), [sound[:2000, None] for sound in mono], 5e-4)
    with pytest.raises(ValueError, match=r"1\.wav has 2 channels, but max_decoded_channels is 1"):
        build(lambda: heard(speech, **limits), 3).run()
    [output] = build(lambda: fn.decoders.audio(file_root=speech[0], sample_rate=8000, downmix=True), 3).run()
    assert (output.dimensions(), [len(each) for each in samples(output)]) == ([3, 1500, 1], [1500, 1200, 1001])


@pytest.mark.parametrize(
    ("border", "before"), [(types.ZERO, lambda x: 0), (types.CLAMP, lambda x: x[0]), (types.REFLECT, lambda x: x[1])]
)
def test_preemphasis_filter(border, before, speech, mono):
    wanted = [(x - 0.97 * np.append(before(x), x[:-1]))[:, None] for x in mono]
    assert_near(after(speech, lambda x: fn.preemphasis_filter(x, border=border)), wanted, 1e-6)


def test_resample_interpolates_with_a_hann_windowed_sinc_at_each_samples_rate(speech, mono, device):
    def define():
        sounds = heard(speech, downmix=True)
        rates = fn.random.uniform(sounds, range=[1.0, 1.15]) * 16000
        return fn.resample(sounds, resample_rate=rates, resample_hint=4003), rates

    output, rates = build(define, 3, device).run()
    assert output.dimensions() == [3, 4003, 1]
    for result, [rate], sound, own_rate in zip(
        samples(output), samples(rates), mono, (16000, 16000, 8000), strict=True
    ):
        assert len(result) == np.ceil(len(sound) * round(rate) / own_rate)
        distances = np.arange(0, len(result), 7)[:, None] * own_rate / round(rate) - np.arange(len(sound))
        weights = np.sinc(distances) * np.cos(distances.clip(-16, 16) * np.pi / 32) ** 2
        assert_near([result[::7, 0]], [weights @ sound], 1e-5)


def test_nonsilent_region_and_slice_trim_the_silence(speech, mono, device):
    def define():
        sounds = heard(speech, downmix=True)
        start, length = fn.nonsilent_region(sounds, cutoff_db=-30, window_length=64)
        return start, length, fn.slice(sounds, anchor=[start], shape=[length])

    starts, lengths, trimmed = map(samples, build(define, 3, device).run())
    for [start], [length], result, sound in zip(starts, lengths, trimmed, mono, strict=True):
        powers = np.convolve(sound**2, np.ones(64) / 64)[: len(sound)]
        loud = np.flatnonzero(powers >= powers.max() * 1e-3)
        assert (start, start + length) == (loud[0] - 63, loud[-1] + 1)
        assert 0 < start < length < len(sound)
        assert_near([result[:, 0]], [sound[start : start + length]], 1e-7)


def stft(sound, nfft, window, step, padding, power=2):
    padded = sound if padding is None else np.pad(sound, (len(window) // 2, len(window) - len(window) // 2), padding)
    return abs(np.fft.rfft(sliding_window_view(padded, len(window))[::step] * window, nfft)).T ** power


def hann(length):
    return 0.5 * (1 - np.cos(2 * np.pi * (np.arange(length) + 0.5) / length))


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({}, lambda x: stft(x, 512, hann(512), 256, "reflect")),
        (
            {"nfft": 512, "window_length": 321, "window_step": 160, "reflect_padding": False},
            lambda x: stft(x, 512, hann(321), 160, "constant"),
        ),
        (
            {
                "nfft": 256,
                "window_length": 100,
                "window_step": 100,
                "window_fn": [1.0] * 100,
                "center_windows": False,
                "power": 1,
                "layout": types.NTF,
            },
            lambda x: stft(x, 256, np.ones(100), 100, None, 1).T,
        ),
    ],
)
def test_spectrogram(options, formula, speech, mono, device):
    [output], wanted = (
        build(lambda: fn.spectrogram(heard(speech, downmix=True), **options), 3, device).run(),
        list(map(formula, mono)),
    )
    assert_near(samples(output), wanted, 1e-5 * wanted[0].max())
    assert output.dimensions() == [3, *wanted[0].shape]


def slaney(mels):
    return np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))


@pytest.mark.parametrize(
    ("options", "corners"),
    [
        ({}, slaney(np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 22))),
        (
            {"mel_formula": types.MELSCALE_HTK, "normalize": False, "freq_low": 100, "freq_high": 5000},
            np.geomspace(800, 5700, 22) - 700,
        ),
    ],
)
def test_mel_filter_bank(options, corners, speech, mono):
    triangles = np.array(
        [np.interp(np.linspace(0, 8000, 257), each, [0, 1, 0]) for each in sliding_window_view(corners, 3)]
    )
    bank = triangles if options else triangles * 2 / (corners[2:] - corners[:-2])[:, None]
    layout, wanted = types.NTF if options else types.NFT, [bank @ stft(x, 512, hann(512), 256, "reflect") for x in mono]
    results = after(
        speech, lambda x: fn.mel_filter_bank(fn.spectrogram(x, layout=layout), nfilter=20, sample_rate=16000, **options)
    )
    assert_near([each.T if options else each for each in results], wanted, 2e-5 * wanted[0].max())


@pytest.mark.parametrize("reference", [0.0, 0.5])
def test_to_decibels(reference, speech, mono):
    results = after(speech, lambda x: fn.to_decibels(x, multiplier=20, cutoff_db=-40, reference=reference))
    assert_near(results, [20 * np.log10(np.maximum(0.01, x / (reference or x.max())))[:, None] for x in mono], 1e-4)


def test_mistakes_are_named(speech):
    with pytest.raises(ValueError, match=r"1\.wav has several channels; pass downmix=True"):
        build(lambda: fn.spectrogram(heard(speech)), 3).run()
    with pytest.raises(ValueError, match="resample_hint"):
        build(lambda: fn.resample(heard(speech), resample_rate=8000)).get_output_tensors()[0].dimensions()
    with pytest.raises(TypeError, match="takes spectrograms"):
        build(lambda: fn.mel_filter_bank(heard(speech)))
