"""Many paths in two arrays, where a list would be an object for each."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from torch_rocal._decode.inputs import IS_PATH, Inputs

_WINDOW_BYTES = 64 << 10  # Searching all the text at once would take a mask of its size.


class Paths:
    def __init__(self, groups: Sequence[bytes]) -> None:
        """Takes what `pack` has made, in order."""
        self._text = np.frombuffer(b"".join([b"\0", *groups]), np.uint8)
        windows = range(0, len(self._text), _WINDOW_BYTES)
        starts = [np.flatnonzero(self._text[at : at + _WINDOW_BYTES] == 0) + at + 1 for at in windows]
        self._starts = np.concatenate(starts)[:-1]

    @staticmethod
    def pack(folder: str, names: Sequence[str]) -> bytes:
        prefix = os.path.join(folder, "")
        return os.fsencode(prefix + f"\0{prefix}".join(names) + "\0") if names else b""

    def __len__(self) -> int:
        return len(self._starts)

    def inputs(self, indices: NDArray[np.int64]) -> Inputs:
        return Inputs(self._starts[indices] + self._text.ctypes.data, np.full(len(indices), IS_PATH), self._text)
