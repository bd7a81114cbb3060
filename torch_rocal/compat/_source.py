"""Where a pipeline's samples come from: a native reader, with what rocAL's getters ask of it."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal.compat._masks import LabelMap, PixelRule
from torch_rocal.compat._objects import Objects
from torch_rocal.compat._order import Indices, Sharding
from torch_rocal.readers._base import Stored
from torch_rocal.readers._columns import NO_LABEL
from torch_rocal.transforms._base import Transform


class Store(Stored):
    """Gives a label with each sample and keeps all else for the getters, so that any reader takes the fast path."""

    has_boxes = False
    groups: NDArray[np.bool_] | None = None  # Two kinds of samples that are not to share a batch.
    box_format = (True, False)  # Whether getters give corners, and shares of the image's sides.
    pixel_rule: PixelRule | None = None  # If it has `label_maps`.

    def __init__(self, reader: Any, numbers: Indices | None = None) -> None:
        """With `numbers` it has just those of the reader's samples."""
        self.reader, self._numbers = reader, numbers
        self.transform = None
        self._kind, self._way = getattr(reader, "_kind", self._kind), getattr(reader, "_way", self._way)

    def use(self, transform: Transform | None) -> None:
        self.transform = transform

    def start_epoch(self) -> None:
        pass

    def release(self, step: int, delivered: Indices) -> None:
        """The epoch has come to that batch, which has those samples."""

    def length(self) -> int:
        """Of an epoch on all shards. Any samples after those only fill its last batch."""
        return self._count()

    def labels(self, indices: Indices) -> NDArray[Any]:
        return self._read(indices)[1]

    def paths(self, indices: Indices) -> list[str]:
        """What messages call the samples."""
        inputs = self._read(indices)[0]
        return [inputs.name(row) for row in range(len(indices))]

    def names(self, indices: Indices) -> list[str]:
        return [os.path.basename(path) for path in self.paths(indices)]

    def ids(self, indices: Indices) -> list[Any]:
        return [name.partition(".")[0] for name in self.names(indices)]

    def sides(self, indices: Indices) -> NDArray[np.int64]:
        """The width and height of each as it is stored, from its header. Zeros for a bad sample."""
        inputs, sides = self._read(indices)[0], np.zeros((len(indices), 2), np.int64)
        for row in range(len(indices)):
            try:
                sides[row] = EncodedImage(inputs.source(row), inputs.name(row)).size
            except DecodeError:
                continue  # The loader reports it.
        return sides

    def objects(self, indices: Indices, sides: NDArray[np.int64]) -> Objects:
        """`sides` are the decoded images'."""
        raise NotImplementedError

    def label_maps(self, indices: Indices) -> list[LabelMap]:
        """Each pixel's label, or 0. Where objects overlap, the greater label shows."""
        raise NotImplementedError

    def parts(self, indices: Indices) -> list[list[bytes]]:
        raise RuntimeError("only readers.webdataset gives the other parts of a sample")

    def _count(self) -> int:
        return self.reader._count() if self._numbers is None else len(self._numbers)

    def _translate(self) -> Any:
        return self.transform

    def _own(self, indices: Indices) -> Indices:
        return indices if self._numbers is None else self._numbers[indices]

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        inputs, labels = self.reader._read(self._own(indices))
        if not isinstance(labels, np.ndarray):
            raise ValueError(f"the samples of {self.reader!r} differ in their count of labels")
        return inputs, labels


def no_labels(samples: Sequence[Any] | Indices) -> NDArray[np.int64]:
    return np.full(len(samples), NO_LABEL, np.int64)


@dataclasses.dataclass(eq=False)
class Source:
    store: Store
    sharding: Sharding
    mode: str = "RGB"
