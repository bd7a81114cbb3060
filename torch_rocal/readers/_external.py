"""Samples from any Python source."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from torch_rocal._codecs.raw import DTYPES, Form, Raw
from torch_rocal._lazy.collation import holds_targets
from torch_rocal._lazy.encoded import EncodedImage, read_image
from torch_rocal.readers._base import Stored

_ITEMS = "a path, a file's bytes, an EncodedImage, an (H, W, C) array or a (C, H, W) tensor"


class External(Stored):
    """The items of a Python source. Each is an image or a pair `(image, target)`; the default target is its number.

    An image is a path, the bytes of a file, an `EncodedImage`, or pixels: as in torchvision, a NumPy array is (H, W, C)
    and a tensor (C, H, W), and either may be (H, W). Boxes, masks and keypoints in a target follow the transform.

    A source with a length and indexing is shuffled, sharded and resumed like any reader. Any other is a stream, which
    has no length and cannot be shuffled or resumed in mid-epoch. One process of each rank reads it, and the ranks take
    its items in turn, so it must give all of them the same items in the same order.

    Args:
        source: A sequence, a map-style dataset, an iterable, or a function that returns an iterable for each epoch.
            An iterator lasts for only one epoch, so pass such a function for several.
        transform: Applied to each batch of images.
    """

    _works_by_sample = "External takes its samples from Python code"

    def __init__(self, source: Any, transform: Callable[[Any], Any] | None = None) -> None:
        getter = getattr(type(source), "__getitem__", None)
        is_indexed = isinstance(source, Sized) and getter not in (None, Dataset.__getitem__)
        is_image = isinstance(source, str | bytes | bytearray | memoryview | os.PathLike | EncodedImage)
        if is_image or not (is_indexed or isinstance(source, Iterable) or callable(source)):
            kinds = "a sequence of samples, an iterable, or a function that returns one"
            raise TypeError(f"source must be {kinds}, not {type(source).__name__}")
        if isinstance(source, set | frozenset):
            raise TypeError("a set has another order in each process; pass sorted(source)")
        self.source = source
        self.transform = transform
        self._is_stream = not is_indexed
        self._is_spent: torch.Tensor | None = None
        if self._is_stream and isinstance(source, Iterator):  # Shared, since a worker may be the one to spend it.
            self._is_spent = torch.zeros((), dtype=torch.bool, device="cpu").share_memory_()

    def shuffle(self, seed: int = 0) -> "External":
        """Returns a copy that is read in a random order. A stream cannot be shuffled, and raises `TypeError`."""
        self._count()
        return super().shuffle(seed)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order in the stock DataLoader. A stream with a `set_epoch` of its own is told too."""
        super().set_epoch(epoch)
        if self._is_stream and hasattr(self.source, "set_epoch"):
            self.source.set_epoch(epoch)

    def __repr__(self) -> str:
        return f"External({type(self.source).__name__}: {'a stream' if self._is_stream else f'{len(self)} samples'})"

    def _count(self) -> int:
        if self._is_stream:
            raise TypeError(
                f"{type(self.source).__name__} is a stream, which has no length and cannot be indexed or shuffled; "
                "for those, give External a source with __len__ and __getitem__"
            )
        return len(self.source)

    def _sample(self, index: int) -> Any:
        return self._convert(self.source[index], index)

    def _identity(self, index: int) -> str:
        """Runs none of the user's code."""
        item = self.source[index] if type(self.source) in (list, tuple) else None
        image, label = item if _is_pair(item) else (item, None)  # type: ignore[misc]
        name = os.path.basename(image) if isinstance(image, str | os.PathLike) else f"item {index}"
        return name + (f" {label}" if isinstance(label, int) else "")

    def _stream(self) -> Iterator[Callable[[], Any]]:
        worker = get_worker_info()
        if worker is not None and worker.num_workers > 1 and isinstance(self.source, IterableDataset):
            raise ValueError(
                f"External reads a stream in one worker, but {type(self.source).__name__} may split itself among all "
                "of them; pass num_workers=1, or use torch_rocal.DataLoader"
            )
        if worker is not None and worker.id > 0:  # It could only read the same items again, or else different ones.
            return
        for number, item in enumerate(self._items()):
            yield functools.partial(self._convert, item, number)

    def _items(self) -> Iterable[Any]:
        if self._is_spent is not None:
            if self._is_spent:
                raise RuntimeError(
                    f"this {type(self.source).__name__} can be read only once; for more epochs, give External a "
                    "function that returns a new one"
                )
            self._is_spent.fill_(True)
        return self.source if isinstance(self.source, Iterable) else self.source()

    def _convert(self, item: Any, number: int) -> Any:
        given, target = item if _is_pair(item) else (item, number)
        target = target if isinstance(target, int) else pytree.tree_map(_copy, target)
        image, transform = self._image(given, f"item {number} of the source"), self._own_transform()
        if transform is None:
            return image, target
        return transform(image, target) if holds_targets(target) else (transform(image), target)

    def _image(self, given: Any, name: str) -> EncodedImage:
        if isinstance(given, EncodedImage):
            return given
        if isinstance(given, str | os.PathLike):
            return read_image(given)
        is_array = isinstance(given, np.ndarray | torch.Tensor)
        if is_array and given.ndim in (2, 3):
            is_dense = isinstance(self.source, np.ndarray | torch.Tensor) and self.source.ndim > 2
            return EncodedImage(_raw(given, name, is_dense=is_dense), name)
        if isinstance(given, bytes | bytearray | memoryview) or (
            is_array and given.ndim == 1 and _type(given) == "uint8"
        ):
            return read_image(given, name=name)
        kind = f"{_type(given)} of shape {tuple(given.shape)}" if is_array else type(given).__name__
        raise TypeError(f"{name} must be {_ITEMS}, or a pair of that and a target, not {kind}")


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _copy(value: Any) -> Any:
    """The source may fill the same buffer with its next target."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _type(pixels: Any) -> str:
    return pixels.dtype.name if isinstance(pixels, np.ndarray) else str(pixels.dtype).removeprefix("torch.")


def _raw(pixels: Any, name: str, *, is_dense: bool) -> Raw:
    """A copy, since the source may fill the same buffer with its next item."""
    if _type(pixels) not in [dtype.name for dtype in DTYPES]:
        raise TypeError(f"{name} holds {_type(pixels)}; pixels must have a type that both NumPy and torch have")
    is_interleaved = isinstance(pixels, np.ndarray) and pixels.ndim == 3
    array = np.asarray(pixels) if isinstance(pixels, np.ndarray) else pixels.numpy(force=True)
    array = array.transpose(2, 0, 1) if is_interleaved else array if array.ndim == 3 else array[None]
    form = Form(np.dtype(array.dtype.name), array.shape[1:] if is_dense else None, is_interleaved=is_interleaved)
    return Raw(array.astype(form.dtype), form)
