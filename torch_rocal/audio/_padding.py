"""Tells a batch's own values from its padding, without waiting for the device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal.audio._batch import AudioBatch


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Through pinned memory, since a copy from any other may wait for all that is queued on the stream."""
    dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
    staged = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")
    staged.numpy()[...] = array  # Torch's own copy would wake its thread pool, which spins on the decoders' cores.
    return staged.to(device, non_blocking=True)


def by_sound(values: NDArray[Any], sounds: AudioBatch) -> torch.Tensor:
    """A value for each sound, on the device, in a shape that broadcasts with the data."""
    return upload(values.reshape(-1, *[1] * (sounds.data.dim() - 1)), sounds.device)


def own_places(sounds: AudioBatch) -> torch.Tensor:
    """Booleans of the data's shape, but with one band."""
    data = sounds.data
    ends = sounds.lengths.numpy()[:, None] * (np.arange(data.shape[1]) < sounds.channels.numpy()[:, None])
    ends = ends.reshape(*ends.shape, *[1] * (data.dim() - 2))
    return torch.arange(data.shape[-1], device=data.device) < upload(ends, data.device)


def cleared(sounds: AudioBatch) -> AudioBatch:
    """With zeros for padding."""
    shape = sounds.data.shape
    if (sounds.lengths.numpy() == shape[-1]).all() and (sounds.channels.numpy() == shape[1]).all():
        return sounds
    return sounds._with(torch.where(own_places(sounds), sounds.data, 0))


def own_mean(values: torch.Tensor, own: torch.Tensor, dims: Sequence[int] | None = None) -> torch.Tensor:
    """Of values whose padding is zero; by default one for each sound. In doubles, the sum's order does not show."""
    dims = list(range(1, values.dim()) if dims is None else dims)
    counts = own.sum(dims, keepdim=True) * math.prod(values.shape[dim] for dim in dims if own.shape[dim] == 1)
    return (values.sum(dims, keepdim=True, dtype=torch.float64) / counts.clamp(min=1)).float()
