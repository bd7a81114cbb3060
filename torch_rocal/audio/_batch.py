"""Sounds of different lengths in one padded tensor."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import _pytree as pytree
from torch.utils.data._utils.collate import default_collate_fn_map

from torch_rocal.transforms._nesting import HoldsNoImages

Counts = int | Sequence[int] | NDArray[np.integer] | torch.Tensor

MAX_RATE = 2**31 - 1
_FIELDS = ("data", "lengths", "sample_rates", "channels")


class AudioBatch(HoldsNoImages):
    """Waveforms or spectrograms in one tensor, padded to the longest sound and to the most channels.

    `batch[i]` is a view of sound `i` without its padding. Loaders and transforms give float32 batches whose padding is
    zero, and decoded waveforms have a full scale of 1. A batch is a pytree node, and torch's `default_collate` pads
    several batches into one.

    `lengths`, `sample_rates` and `channels` each take one number, or one for each sound. As attributes they are (N,)
    int64 tensors, which stay on the CPU.

    Args:
        data: A floating-point tensor of (N, C, T) for waveforms, or (N, C, F, T) for spectrograms.
        lengths: How many of the T samples or frames belong to each sound. By default all do.
        sample_rates: The rate of each waveform in Hz, or 0 if it is unknown. A spectrogram keeps its waveform's.
        channels: How many of the C channels belong to each sound. By default all do.
    """

    def __init__(
        self,
        data: torch.Tensor,
        lengths: Counts | None = None,
        sample_rates: Counts = 0,
        channels: Counts | None = None,
    ) -> None:
        if not isinstance(data, torch.Tensor) or not data.is_floating_point():
            kind = data.dtype if isinstance(data, torch.Tensor) else type(data).__name__
            raise TypeError(f"sounds must be a tensor of floats, not {kind}")
        if data.dim() not in (3, 4):
            raise ValueError(f"data must be (N, C, T) or (N, C, F, T), not {tuple(data.shape)}")
        count, most_channels, width = len(data), data.shape[1], data.shape[-1]
        self.data = data
        self.lengths = _column(width if lengths is None else lengths, "lengths", count, 0, width)
        self.sample_rates = _column(sample_rates, "sample_rates", count, 0, MAX_RATE)
        self.channels = _column(most_channels if channels is None else channels, "channels", count, 1, most_channels)

    @property
    def device(self) -> torch.device:
        """The device of `data`."""
        return self.data.device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of `data`."""
        return self.data.dtype

    def __len__(self) -> int:
        return self.data.shape[0]

    def __getitem__(self, index: int) -> torch.Tensor:
        index = operator.index(index)
        return self.data[index, : int(self.channels[index]), ..., : int(self.lengths[index])]

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"AudioBatch({tuple(self.data.shape)}, {self.dtype}, {self.device})"

    def to(self, *args: Any, **kwargs: Any) -> "AudioBatch":
        """Returns a batch whose `data` is moved or converted. The other attributes stay on the CPU.

        Args:
            *args: Passed to `torch.Tensor.to`.
            **kwargs: Passed to `torch.Tensor.to`.
        """
        return self._with(self.data.to(*args, **kwargs))

    def pin_memory(self) -> "AudioBatch":
        """Returns a batch whose `data` is in pinned memory."""
        return self._with(self.data.pin_memory())

    def _with(self, data: torch.Tensor, **columns: NDArray[np.int64]) -> "AudioBatch":
        """Another batch of the same sounds. Nothing is checked."""
        twin = unchecked([data, self.lengths, self.sample_rates, self.channels])
        vars(twin).update({name: torch.from_numpy(column) for name, column in columns.items()})
        return twin


def unchecked(fields: Any, _: object = None) -> AudioBatch:
    """Takes the constructor's four arguments, as tensors."""
    batch = AudioBatch.__new__(AudioBatch)
    vars(batch).update(zip(_FIELDS, fields, strict=True))
    return batch


def _column(value: Counts, name: str, count: int, low: int, high: int) -> torch.Tensor:
    return torch.from_numpy(for_each(whole_numbers(value, name, low, high), name, count))


def whole_numbers(value: Counts, name: str, low: int, high: int) -> int | tuple[int, ...]:
    """One, or one for each sound."""
    given = value.tolist() if isinstance(value, torch.Tensor | np.ndarray | np.integer) else value
    items = given if isinstance(given, Sequence) else [given]
    for item in items:
        if not isinstance(item, int | np.integer) or isinstance(item, bool) or not low <= item <= high:
            raise ValueError(f"{name} must be whole numbers from {low} to {high}, not {item!r}")
    return tuple(map(int, items)) if isinstance(given, Sequence) else int(given)


def for_each(value: int | tuple[int, ...], name: str, count: int) -> NDArray[np.int64]:
    if isinstance(value, tuple) and len(value) != count:
        raise ValueError(f"{name} has {len(value)} values, but there are {count} sounds")
    return np.full(count, value, np.int64)


def split(sounds: AudioBatch) -> list[AudioBatch]:
    """A batch of one for each sound, with no padding."""
    columns = [getattr(sounds, name)[:, None].clone() for name in _FIELDS[1:]]
    return [unchecked([sound[None], *own]) for sound, *own in zip(sounds, *columns, strict=True)]


def join(parts: Sequence[AudioBatch], order: NDArray[np.int64] | None = None) -> AudioBatch:
    """The sounds of all parts, taken in that order."""
    if not all(isinstance(part, AudioBatch) for part in parts):
        raise TypeError("some samples have an AudioBatch where others have something else")
    kinds = {
        f"{part.dtype} {f'spectrograms of {part.data.shape[2]} bands' if part.data.dim() == 4 else 'waveforms'}"
        for part in parts
    }
    if len(kinds) > 1:
        raise ValueError(f"one batch cannot hold {' and '.join(sorted(kinds))}")
    shape = np.max([part.data.shape[1:] for part in parts], axis=0).tolist()
    data, start = parts[0].data.new_zeros((sum(map(len, parts)), *shape)), 0
    for part in parts:
        data[start : start + len(part), : part.data.shape[1], ..., : part.data.shape[-1]] = part.data
        start += len(part)
    fields = [data, *(torch.cat([getattr(part, name) for part in parts]) for name in _FIELDS[1:])]
    if order is not None:
        fields = [field[torch.from_numpy(order).to(field.device, non_blocking=True)] for field in fields]
    return unchecked(fields)


default_collate_fn_map[AudioBatch] = lambda samples, **_: join(samples)  # Torch's way to extend `default_collate`.

pytree.register_pytree_node(
    AudioBatch,
    lambda batch: ([getattr(batch, name) for name in _FIELDS], None),
    unchecked,
    serialized_type_name="torch_rocal.audio.AudioBatch",
    flatten_with_keys_fn=lambda batch: ([(pytree.GetAttrKey(name), getattr(batch, name)) for name in _FIELDS], None),
)
