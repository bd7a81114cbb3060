"""What a loader needs of a reader."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import IterableDataset

from torch_rocal._decode.inputs import Inputs


class Reader(IterableDataset[Any]):
    """An index in arrays. No Python runs for each sample when a loader reads from it."""

    transform: Callable[[Any], Any] | None

    def __len__(self) -> int:
        raise NotImplementedError

    def _read(self, indices: NDArray[np.int64]) -> tuple[Inputs, NDArray[np.int64]]:
        """Where those samples' encoded images are, and their labels."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(f"{type(self).__name__} is read in batches: pass it to torch_rocal.DataLoader")
