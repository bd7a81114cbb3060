"""A store that a script feeds with whole batches."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import as_source, gather
from torch_rocal._codecs.raw import Form, Raw, gather_raw
from torch_rocal.compat._enums import ExternalMode
from torch_rocal.compat._order import Indices
from torch_rocal.compat._source import Store, no_labels
from torch_rocal.transforms._arguments import integer

_FORM = Form(np.dtype(np.uint8), None, is_interleaved=True)


class Feed(Store):
    """Its indices are places in the epoch, and the loader asks for them in order."""

    _counts_steps = True

    def __init__(self, source: Iterable[Any], mode: ExternalMode, batch_size: int, max_size: tuple[int, int]) -> None:
        super().__init__(None)
        self._source, self._mode, self._batch_size, self._max_size = source, mode, batch_size, max_size
        self._batches: Iterator[Any] = iter(source)  # Sources often set their `n` in `__iter__`.
        count = getattr(self._batches, "n", getattr(source, "n", None))
        if count is None:
            raise TypeError(f"the source must tell its count of samples in an attribute n; {source!r} has none")
        self._length = integer(count, "the source's n", 1)
        self._recent: dict[int, tuple[Any, NDArray[Any]]] = {}  # By step. Getters read a batch again.

    def start_epoch(self) -> None:
        if self._recent:
            self._batches, self._recent = iter(self._source), {}

    def release(self, step: int, delivered: Indices) -> None:
        first = min(step, int(delivered[0]) // self._batch_size)  # A batch of bad files borrows from another.
        for old in [each for each in self._recent if each < first]:
            del self._recent[old]

    def length(self) -> int:
        return self._length

    def _count(self) -> int:
        return self._length + -self._length % self._batch_size

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        step = int(indices[0]) // self._batch_size
        if step not in self._recent:
            self._recent[step] = self._take(step)
        (sources, names), labels = self._recent[step]
        rows = np.minimum(indices % self._batch_size, len(labels) - 1).tolist()
        join = gather_raw if self._mode is ExternalMode.EXTSOURCE_RAW_UNCOMPRESSED else gather
        return join([sources[row] for row in rows], [names[row] for row in rows]), labels[rows]

    def _take(self, step: int) -> tuple[Any, NDArray[Any]]:
        batch, first = next(self._batches, None), step * self._batch_size
        if batch is None:
            raise ValueError(f"the source ended after {step} batches, though its n is {self._length}")
        if not isinstance(batch, tuple | list) or not batch or isinstance(batch[0], str | bytes | os.PathLike):
            raise TypeError(f"batch {step} of the source must be a tuple that starts with a list of images")
        fields: list[Any] = [*batch, *[None] * 5]
        images, labels, heights, widths, most_height, most_width = fields[:6]
        labels = no_labels(images) if labels is None else np.asarray(labels).copy()
        if not min(self._batch_size, self._length - first) <= len(images) == len(labels) <= self._batch_size:
            raise ValueError(
                f"batch {step} of the source has {len(images)} images and {len(labels)} labels, "
                f"but batch_size is {self._batch_size}"
            )
        names = [f"sample {first + row} of the source" for row in range(len(images))]
        if self._mode is ExternalMode.EXTSOURCE_RAW_UNCOMPRESSED:
            buffer = (most_height, most_width) if most_width else self._max_size
            sizes = zip(heights, widths, strict=True) if widths is not None else [(None, None)] * len(images)
            sources: list[Any] = [_pixels(*each, buffer) for each in zip(images, names, sizes, strict=True)]
        else:
            sources = [self._file(image, name) for image, name in zip(images, names, strict=True)]
        return (sources, names), labels

    def _file(self, image: object, name: str) -> Any:
        """A copy, since the source may fill the same buffer again."""
        source = as_source(image, name)
        if isinstance(source, str) != (self._mode is ExternalMode.EXTSOURCE_FNAME):
            raise TypeError(
                f"{name} is {'a path' if isinstance(source, str) else 'a buffer'}, but mode is {self._mode}"
            )
        return source if isinstance(source, str) else source.copy()


def _pixels(image: Any, name: str, size: tuple[Any, Any], buffer: tuple[int, int]) -> Raw:
    """The top left corner of an (H, W, 3) array, or of a flat one that has the `buffer`'s size."""
    pixels = np.asarray(image)
    pixels = pixels.reshape(*buffer, 3) if pixels.shape == (buffer[0] * buffer[1] * 3,) else pixels
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise TypeError(f"{name} must be a uint8 array of (height, width, 3), not {pixels.dtype} of {pixels.shape}")
    if size[0] is not None and not (0 < size[0] <= pixels.shape[0] and 0 < size[1] <= pixels.shape[1]):
        raise ValueError(f"{name} is said to have {size[0]} x {size[1]} pixels, but its array is {pixels.shape}")
    return Raw(pixels[: size[0], : size[1]].copy().transpose(2, 0, 1), _FORM)
