"""Tells datasets apart cheaply, so that a state is not loaded into the wrong one. Saved states depend on this."""

import bisect
import hashlib
import os
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from torch_rocal._loader.selections import sample_count
from torch_rocal.readers._base import Stored, is_stream
from torch_rocal.readers._joined import Joined
from torch_rocal.readers._shards import Shards

_SAMPLES_LOOKED_AT = 256


def fingerprint(dataset: Any) -> str:
    """From the count, and the names and labels of some samples. The data may move, and its transform change."""
    if is_stream(dataset) or not hasattr(dataset, "__len__"):
        return type(dataset).__name__
    if isinstance(dataset, Shards) and dataset._is_uncounted and dataset._blocks is not None:
        return f"{len(dataset._blocks.sizes)} uncounted shards ({dataset._blocks.digest()[:16]})"
    count = sample_count(dataset)
    looked_at = min(count, _SAMPLES_LOOKED_AT)
    text = "\n".join(_identify(dataset, number * count // looked_at) for number in range(looked_at))
    return f"{count} samples ({hashlib.sha256(os.fsencode(text)).hexdigest()[:16]})"


def _identify(dataset: Any, index: int) -> str:
    if isinstance(dataset, Subset):
        return _identify(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset | Joined):
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        return _identify(dataset.datasets[part], index - (int(dataset.cumulative_sizes[part - 1]) if part else 0))
    if isinstance(dataset, Stored):
        return dataset._identity(range(dataset._count())[index])
    samples = getattr(dataset, "samples", None)  # Torchvision's folders, and the many datasets modelled on them.
    match samples[index] if isinstance(samples, list) and index < len(samples) else None:
        case (str() | os.PathLike() as path, int() as label):
            return f"{os.path.basename(path)} {label}"
    return f"{type(dataset).__name__} {index}"
