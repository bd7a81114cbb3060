"""What an `EncodedClip` is made from."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.codec import Samples
from torch_rocal._plan.geometry import Size


@dataclasses.dataclass(frozen=True, eq=False)
class Frames:
    """Some of one video's. A subclass knows how to get them."""

    frames: NDArray[np.int64]
    seconds: NDArray[np.float64]
    length: int  # Zero for a frame by itself, which is an image.
    size: Size

    @staticmethod
    def gather(sources: Sequence[Any], names: Sequence[str]) -> Samples:
        """Takes at least one, and all of one length."""
        raise NotImplementedError
