"""Steps on waveforms, of (samples, channels), and on spectrograms."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from torch_rocal import audio
from torch_rocal.audio import _mel as mel
from torch_rocal.audio._cutting import cut, loud_region
from torch_rocal.audio._limits import MAX_VALUES
from torch_rocal.compat._checks import member, some_floats, without_effect
from torch_rocal.compat._enums import Border, DataType, Layout, MelScale
from torch_rocal.compat._fn.tensors import FLOAT, array_node, dtype_of, is_scalar, masked, moved
from torch_rocal.compat._graph import ArrayNode, Context, Node, Padded, Shape, only_inputs
from torch_rocal.compat._sounds import as_sounds, from_sounds, resampler, transformed
from torch_rocal.transforms._arguments import POSITIVE, integer, number

_SPECTRA = (Layout.NFT, Layout.NTF)


def preemphasis_filter(
    *inputs: Node, border: Border = Border.CLAMP, preemph_coeff: float = 0.97, output_dtype: DataType = FLOAT
) -> ArrayNode:
    """Computes `x[t] - preemph_coeff * x[t - 1]`.

    Args:
        border: What lies before the start: 0 for `ZERO`, `x[0]` for `CLAMP`, or `x[1]` for `REFLECT`.
        preemph_coeff: The weight of the previous value.
    """
    node = _waveforms(inputs, "preemphasis_filter")
    emphasis = audio.PreEmphasis(preemph_coeff, border=member(border, "border", Border).value)

    def compute(context: Context, value: Padded) -> Padded:
        return from_sounds(transformed(emphasis, as_sounds(value), context), node.rank)

    return array_node([node], compute, dtype_of(output_dtype, "output_dtype"))


def resample(
    *inputs: Node,
    resample_rate: Node | float | None = None,
    output_datatype: DataType = FLOAT,
    resample_hint: float = -1,
    quality: float = 50.0,
) -> ArrayNode:
    """Brings each sound to another sample rate.

    Args:
        resample_rate: The rate, which is rounded to whole hertz: a number, or a tensor with one for each sample.
        resample_hint: The length of the longest result. Only an output's `dimensions` need it.
        quality: From 0 to 100. A higher one takes a longer filter.
    """
    nodes = [_waveforms(inputs, "resample")]
    if isinstance(resample_rate, Node) and is_scalar(resample_rate):
        nodes = list(only_inputs([*nodes, resample_rate], 2, "resample"))
    rate = round(number(resample_rate, "resample_rate", 1)) if len(nodes) == 1 else 1
    resampler(rate, quality)  # Checks those.

    def compute(context: Context, value: Padded, rates: Padded | None = None) -> Padded:
        if value.rates is None:
            raise ValueError("resample takes only the sounds of decoders.audio, whose rates are known")
        wanted = rate if rates is None else rates.data[:, 0].round().long()
        return from_sounds(transformed(resampler(wanted, quality), as_sounds(value), context), nodes[0].rank)

    def find_shape() -> Shape:
        if resample_hint <= 0:
            raise ValueError(
                "this output's dimensions depend on resample's resample_hint, the longest result; give that"
            )
        return (math.ceil(resample_hint), *nodes[0].shape[1:])

    return array_node(nodes, compute, dtype_of(output_datatype, "output_datatype"), find_shape)


def nonsilent_region(
    *inputs: Node,
    cutoff_db: float = -60,
    reference_power: float = 0.0,
    reset_interval: int = 8192,
    window_length: int = 2048,
) -> tuple[ArrayNode, ArrayNode]:
    """Returns the start and the length of the span that holds each sound's loud windows, for `slice`.

    Args:
        cutoff_db: A window is loud if its mean power is above this, relative to `reference_power`.
        reference_power: With 0, it is the power of the sound's loudest window.
        reset_interval: It has no effect, since the running sums are in double precision.
        window_length: The length of a window.
    """
    without_effect("the running sums are in double precision", reset_interval=(reset_interval, 8192))
    node, window = _waveforms(inputs, "nonsilent_region"), integer(window_length, "window_length", 1, MAX_VALUES)
    cutoff, reference = number(cutoff_db, "cutoff_db"), number(reference_power, "reference_power", 0) or None

    def compute(context: Context, value: Padded) -> Padded:
        return Padded(torch.from_numpy(np.stack(loud_region(as_sounds(value), -cutoff, window, reference), axis=1)))

    def column(number: int) -> ArrayNode:
        return array_node([both], lambda _, value: Padded(value.data[:, number, None]), torch.int32, lambda: (1,))

    both = array_node([node], compute, torch.int32, lambda: (2,), Layout.NONE, 1)
    return column(0), column(1)


def spectrogram(
    *inputs: Node,
    bytes_per_sample_hint: Sequence[int] = (0,),
    center_windows: bool = True,
    layout: Layout = Layout.NFT,
    nfft: int | None = None,
    power: float = 2,
    reflect_padding: bool = True,
    seed: int = -1,
    window_fn: Sequence[float] = (),
    window_length: int = 512,
    window_step: int = 256,
    output_dtype: DataType = FLOAT,
) -> ArrayNode:
    """Computes `abs(STFT) ** power` of sounds with one channel.

    Args:
        bytes_per_sample_hint, seed: They have no effect.
        center_windows: Whether each window is centred on its frame's time, for which the sound is padded.
        layout: `NFT` for frequency before time, or `NTF`.
        nfft: The length of the transform, which is by default that of the window.
        power: 1 gives magnitudes, and 2 gives power.
        reflect_padding: Whether the padding mirrors the sound. Otherwise it is zeros.
        window_fn: The window's weights. The default is rocAL's Hann window, which lies half a sample off torch's.
        window_length, window_step: The length of a window, and the distance from one to the next.
    """
    _check_hints(bytes_per_sample_hint, seed)
    node, is_by_time = _waveforms(inputs, "spectrogram"), member(layout, "layout", Layout, _SPECTRA) is Layout.NTF
    length, hop = integer(window_length, "window_length", 2), integer(window_step, "window_step", 1)
    size = integer(length if nfft is None else nfft, "nfft", length)
    window = np.array(some_floats(window_fn, "window_fn") or np.sin((np.arange(length) + 0.5) * np.pi / length) ** 2)
    if len(window) != length:
        raise ValueError(f"window_fn has {len(window)} weights, but window_length is {length}")
    if not center_windows:
        without_effect("nothing is padded without center_windows", reflect_padding=(reflect_padding, True))
    before = size // 2 - length // 2 if center_windows else 0
    weights = torch.from_numpy(np.pad(window, (before, size - length - before)))
    padding = "reflect" if reflect_padding or not center_windows else "constant"
    transform = audio.Spectrogram(size, None, hop, window=weights, power=power, center=center_windows, pad_mode=padding)

    def compute(context: Context, value: Padded) -> Padded:
        sounds = as_sounds(value)
        if sounds.data.shape[1] > 1:
            place = int(sounds.channels.argmax())
            raise ValueError(f"{context.name(place)} has several channels; pass downmix=True to decoders.audio")
        if not center_windows and size > length:  # Only the window has to fit in the sound, not the whole frame.
            lengths = sounds.lengths.numpy()
            sounds = cut(sounds, np.zeros_like(lengths), lengths + size - length, pad=True)
        spectra = transformed(transform, sounds, context)
        shapes = np.stack([np.full(len(spectra), size // 2 + 1), spectra.lengths.numpy()], axis=1)
        return _oriented(Padded(spectra.data[:, 0], shapes), is_by_time)

    def find_shape() -> Shape:
        frames = max((node.shape[0] - (size % 2 if center_windows else length)) // hop + 1, 0)
        return (size // 2 + 1, frames)[:: -1 if is_by_time else 1]

    return array_node([node], compute, dtype_of(output_dtype, "output_dtype"), find_shape, layout, 2)


def mel_filter_bank(
    *inputs: Node,
    bytes_per_sample_hint: Sequence[int] = (0,),
    freq_high: float = 0.0,
    freq_low: float = 0.0,
    mel_formula: MelScale = MelScale.MELSCALE_SLANEY,
    nfilter: int = 128,
    normalize: bool = True,
    sample_rate: float = 44100.0,
    seed: int = -1,
    output_datatype: DataType = FLOAT,
) -> ArrayNode:
    """Sums a spectrogram's bins with triangular filters.

    Args:
        bytes_per_sample_hint, seed: They have no effect.
        freq_low, freq_high: The range of the filters, in hertz. A `freq_high` of 0 means half of `sample_rate`.
        mel_formula: `MELSCALE_SLANEY` or `MELSCALE_HTK`.
        nfilter: The number of filters.
        normalize: Whether all filters have the same area.
        sample_rate: That of the sounds.
    """
    _check_hints(bytes_per_sample_hint, seed)
    [node], rate = only_inputs(inputs, 1, "mel_filter_bank"), round(number(sample_rate, "sample_rate", 1))
    if node.rank != 2 or node.layout not in (*_SPECTRA, Layout.NONE):
        raise TypeError("mel_filter_bank takes spectrograms; put fn.spectrogram before it")
    count, is_by_time = integer(nfilter, "nfilter", 1), node.layout is Layout.NTF
    high = number(freq_high, "freq_high", 0, rate / 2) or rate / 2
    band, scale = (number(freq_low, "freq_low", 0, high - 1), high), member(mel_formula, "mel_formula", MelScale).value

    def compute(context: Context, value: Padded) -> Padded:
        value = _oriented(value, is_by_time)
        bank = moved(mel.filters(rate, value.data.shape[1], count, *band, scale, bool(normalize)), value.data)
        shapes = np.stack([np.full(len(value.data), count), value.shapes[:, 1]], axis=1)
        with torch.autocast(bank.device.type, enabled=False):
            return _oriented(Padded(bank @ value.data.float(), shapes), is_by_time)

    def find_shape() -> Shape:
        return (node.shape[0], count) if is_by_time else (count, node.shape[1])

    return array_node([node], compute, dtype_of(output_datatype, "output_datatype"), find_shape)


def to_decibels(
    *inputs: Node,
    bytes_per_sample_hint: Sequence[int] = (0,),
    cutoff_db: float = -200.0,
    multiplier: float = 10.0,
    reference: float = 0.0,
    seed: int = -1,
    output_dtype: DataType = FLOAT,
) -> ArrayNode:
    """Computes `max(cutoff_db, multiplier * log10(x / reference))`.

    Args:
        bytes_per_sample_hint, seed: They have no effect.
        cutoff_db: The least result.
        multiplier: 10 for power, or 20 for magnitudes.
        reference: The value that becomes 0 dB. With 0, it is each sample's maximum.
    """
    _check_hints(bytes_per_sample_hint, seed)
    nodes, factor = only_inputs(inputs, 1, "to_decibels"), number(multiplier, "multiplier", POSITIVE)
    cutoff, unit = number(cutoff_db, "cutoff_db"), number(reference, "reference", 0)

    def compute(context: Context, value: Padded) -> Padded:
        data = value.data.float().clamp(min=0)
        if unit or not data.numel():
            ratios = data / (unit or 1)
        else:
            peaks = data.amax(list(range(1, data.dim())), keepdim=True)
            ratios = data / torch.where(peaks > 0, peaks, 1)
        return masked((ratios.log10() * factor).clamp(min=cutoff), value.own_shapes)

    return array_node(nodes, compute, dtype_of(output_dtype, "output_dtype"))


def _waveforms(inputs: Sequence[Node], function: str) -> Node:
    [node] = only_inputs(inputs, 1, function)
    if node.rank > 2 or node.layout in _SPECTRA:
        raise TypeError(f"{function} takes waveforms, of (samples, channels), not {node!r}")
    return node


def _oriented(value: Padded, is_by_time: bool) -> Padded:
    return Padded(value.data.transpose(1, 2), value.shapes[:, ::-1].copy()) if is_by_time else value


def _check_hints(bytes_per_sample_hint: Sequence[int], seed: int) -> None:
    hint = max(np.atleast_1d(bytes_per_sample_hint).tolist(), default=0)
    without_effect("this step needs no hint and draws nothing", bytes_per_sample_hint=(hint, 0), seed=(seed, -1))
