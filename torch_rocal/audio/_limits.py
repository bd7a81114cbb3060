"""Refuses what would be too large, before it is allocated."""

import numpy as np
from numpy.typing import NDArray

MAX_VALUES = 178_956_970  # Of one sound, in all its channels and bands: the limit of an image's pixels.
MAX_BATCH_VALUES = 1 << 32  # With the padding.


class SoundError(ValueError):
    """Transforms know a sound by its number in their batch. The loader puts its name there instead."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(number, cause)
        self.number, self.cause = number, cause

    def __str__(self) -> str:
        return f"sound {self.number} of the batch {self.cause}"

    def named(self, name: str) -> ValueError:
        return ValueError(f"{name} {self.cause}")


def checked_width(lengths: NDArray[np.int64], rows: NDArray[np.int64]) -> int:
    """The width of a batch whose sounds have those lengths, and so many rows in all their channels."""
    if not len(lengths):
        return 0
    sizes = lengths * rows.astype(np.float64)
    if sizes.max() > MAX_VALUES:
        raise SoundError(int(sizes.argmax()), f"would have {sizes.max():,.0f} values, over the limit of {MAX_VALUES:,}")
    width = int(lengths.max())
    if (total := len(lengths) * int(rows.max()) * width) > MAX_BATCH_VALUES:
        cause = f"would pad its batch to {total:,} values, over the limit of {MAX_BATCH_VALUES:,}; use smaller batches"
        raise SoundError(int(sizes.argmax()), cause)
    return width
