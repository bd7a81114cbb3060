"""Batches of encoded images, for the stock DataLoader."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as stock

from torch_rocal._decode import shipping
from torch_rocal._decode.encoded import Call, EncodedImage
from torch_rocal._decode.errors import decode_error
from torch_rocal._decode.pillow import describe


class EncodedBatch:
    """The bytes of several images in one tensor, which travels between processes in shared memory."""

    def __init__(self, images: Sequence[EncodedImage]) -> None:
        contents = [_read(image) for image in images]
        self._data = torch.from_numpy(np.concatenate(contents))
        self._ends = np.cumsum([len(each) for each in contents]).tolist()
        self._details: list[tuple[str | None, str | None, tuple[Call, ...]]] | bytes = [
            (image.name, image._mode, image._calls) for image in images
        ]
        # Here an error reaches the main process. In the queue's own thread it would leave that waiting for ever.
        if get_worker_info() is not None and (parent := multiprocessing.parent_process()) and parent.pid:
            self._details = shipping.pack(self._details, parent.pid)

    def __len__(self) -> int:
        return len(self._ends)

    def __iter__(self) -> Iterator[EncodedImage]:
        parts = np.split(self._data.numpy(), self._ends[:-1])
        details = shipping.unpack(self._details) if isinstance(self._details, bytes) else self._details
        return (EncodedImage(part, *own) for part, own in zip(parts, details, strict=True))


def _read(image: EncodedImage) -> Any:
    if not isinstance(image._source, str):
        return image._source
    try:
        return np.frombuffer(Path(image._source).read_bytes(), np.uint8)
    except OSError as error:
        raise decode_error(image._source, describe(error)) from None


def collate_with(samples: list[Any], collate_images: Callable[[Sequence[EncodedImage]], Any]) -> Any:
    """`default_collate`, which gives each column of encoded images to `collate_images`."""

    def checked(column: Sequence[Any], **_: object) -> Any:
        if not all(isinstance(image, EncodedImage) for image in column):
            raise TypeError("some samples have an EncodedImage where others have something else")
        return collate_images(column)

    return stock.collate(samples, collate_fn_map={**stock.default_collate_fn_map, EncodedImage: checked})


def collate(samples: list[Any]) -> Any:
    """A `collate_fn` for the stock DataLoader. It reads the images' bytes, for `decode` to take in the main process."""
    return collate_with(samples, EncodedBatch)
