"""Batches of encoded images, for the stock DataLoader."""

import copy
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as stock

from torch_rocal._codecs.errors import decode_error
from torch_rocal._codecs.pillow import describe
from torch_rocal._codecs.raw import Raw
from torch_rocal._io import files
from torch_rocal._lazy import shipping
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._lazy.frames import Frames
from torch_rocal._lazy.masks import EncodedMask
from torch_rocal._lazy.placeholder import Placeholder, is_target
from torch_rocal._record.contents import has_only_scalars
from torch_rocal._record.pillow import records
from torch_rocal._record.recorder import Unknown
from torch_rocal._targets.transfer import reduce_together
from torch_rocal._targets.values import MASK, PICTURES, kind_of, unwrap, wrap_like


class EncodedBatch:
    """The bytes of several images in one tensor, which travels between processes in shared memory."""

    def __init__(self, images: Sequence[EncodedImage]) -> None:
        images = [image._settled() for image in images]
        contents = [_read(image) for image in images]
        self._data = torch.from_numpy(np.concatenate(contents))
        self._ends = np.cumsum([len(each) for each in contents]).tolist()
        self._raw = {
            number: (image._source.array.shape, image._source.form)
            for number, image in enumerate(images)
            if isinstance(image._source, Raw)
        }
        self._chosen = {number: each._source for number, each in enumerate(images) if isinstance(each._source, Frames)}
        self._details: list[tuple[Any, ...]] | bytes = [
            (image.name, image._wanted, image._calls, image._upright, image._steps) for image in images
        ]
        # Here an error reaches the main process. In the queue's own thread it would leave that waiting for ever.
        if get_worker_info() is not None and (parent := multiprocessing.parent_process()) and parent.pid:
            self._details = shipping.pack(self._details, parent.pid)

    def __len__(self) -> int:
        return len(self._ends)

    def __iter__(self) -> Iterator[EncodedImage]:
        parts: list[Any] = np.split(self._data.numpy(), self._ends[:-1])
        for number, (shape, form) in self._raw.items():
            parts[number] = Raw.from_bytes(parts[number], shape, form)
        for number, chosen in self._chosen.items():
            parts[number] = chosen
        details = shipping.unpack(self._details) if isinstance(self._details, bytes) else self._details
        return (EncodedImage(part, *own) for part, own in zip(parts, details, strict=True))


def _read(image: EncodedImage) -> Any:
    if isinstance(image._source, Frames):  # Of a video, only what they need is read, when they are decoded.
        return np.zeros(0, np.uint8)
    if isinstance(image._source, Raw):
        return image._source.to_bytes()
    if not isinstance(image._source, str):
        return image._source
    try:
        return np.frombuffer(files.read(image._source), np.uint8)
    except OSError as error:
        raise decode_error(image._source, describe(error)) from None


def leaves_of(value: Any) -> Iterator[Any]:
    """Goes through the containers that `default_collate` knows, but not through those of scalars alone."""
    if type(value) in (list, tuple) and has_only_scalars(value):
        return
    if isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves_of(item)
    else:
        yield value


def holds_targets(value: Any) -> bool:
    if "torchvision.tv_tensors" not in sys.modules:
        return False
    return any(is_target(leaf) or isinstance(leaf, Placeholder) for leaf in leaves_of(value))


def can_stack(samples: list[Any]) -> bool:
    """Whether their tensors have the same shapes in each."""
    return (
        len({tuple(leaf.shape for leaf in leaves_of(each) if isinstance(leaf, torch.Tensor)) for each in samples}) == 1
    )


def stacked_if_alike(column: list[torch.Tensor]) -> Any:
    if len({tensor.shape for tensor in column}) != 1:
        return column
    return wrap_like(torch.stack([unwrap(tensor) for tensor in column]), column[0])


def collate_with(
    samples: list[Any],
    collate_images: Callable[[Sequence[EncodedImage]], Any],
    collate_targets: Callable[[list[Any], bool], Any],
) -> Any:
    """`default_collate`, which gives each column of encoded images to `collate_images`.

    `collate_targets` gets each column that is to stay a list, and whether it is of masks, to be stacked if alike.
    """

    def checked(column: Sequence[Any], **_: object) -> Any:
        if not all(isinstance(image, EncodedImage) for image in column):
            raise TypeError("some samples have an EncodedImage where others have something else")
        return collate_images(column)

    def by_default(column: list[Any]) -> Any:
        return stock.collate(column, collate_fn_map={**stock.default_collate_fn_map, EncodedImage: checked})

    def by_parts(column: list[Any]) -> Any:
        first = column[0]
        if any(len(each) != len(first) for each in column):
            raise RuntimeError("the samples of a batch must all have the same number of parts")
        keys = first if isinstance(first, Mapping) else range(len(first))
        parts = {key: [each[key] for each in column] for key in keys}
        has_objects = any(is_target(part[0]) and not _is_mask(part[0]) for part in parts.values())
        return _filled(first, {key: by_kind(part, has_objects) for key, part in parts.items()})

    def by_kind(column: list[Any], has_objects: bool) -> Any:
        """Beside boxes or keypoints, labels stay a list even when all samples have equally many."""
        first = column[0]
        if holds_targets(column):
            if any(isinstance(leaf, EncodedImage) or kind_of(leaf) in PICTURES for leaf in leaves_of(column)):
                return by_parts(column)
            return collate_targets(column, all(map(_is_mask, column)) and not has_objects)
        if all(isinstance(each, torch.Tensor) for each in column) and (
            (has_objects and first.ndim in (1, 2)) or any(each.shape != first.shape for each in column)
        ):
            return collate_targets(column, False)
        return by_default(column)

    if not holds_targets(samples):
        return by_default(samples)
    return by_parts(samples) if isinstance(samples[0], list | tuple | Mapping) else by_kind(samples, False)


def _is_mask(value: object) -> bool:
    return (value._result.kind if isinstance(value, Placeholder) else kind_of(value)) == MASK


def _filled(container: Any, parts: dict[Any, Any]) -> Any:
    """The container that `default_collate` makes for such a one."""
    if isinstance(container, MutableMapping):
        twin = copy.copy(container)
        twin.update(parts)
        return twin
    if isinstance(container, Mapping):
        return parts
    return type(container)(*parts.values()) if hasattr(container, "_fields") else list(parts.values())


class _Travelling(list[Any]):
    """Leaves a worker in a few pieces, and arrives as a plain list."""

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_together(list(self))


def _collate_targets(column: list[Any], are_masks: bool) -> Any:
    if any(isinstance(leaf, EncodedMask) for leaf in leaves_of(column)):
        column = pytree.tree_map_only(
            EncodedMask, EncodedMask.decode, column, lambda leaf: isinstance(leaf, Placeholder)
        )
    if any(isinstance(leaf, Placeholder) for leaf in leaves_of(column)):
        raise TypeError(
            "only torch_rocal.DataLoader resolves targets that were transformed with an EncodedImage; with the stock "
            "one, return them untransformed and call transform(torch_rocal.decode(images), targets) on each batch"
        )
    result = stacked_if_alike(column) if are_masks else column
    return _Travelling(column) if result is column and get_worker_info() is not None else result


def collate(samples: list[Any]) -> Any:
    """A `collate_fn` that lets the stock DataLoader take samples with encoded images.

    It reads the images' bytes in the worker, and you pass them to `decode` in the main process. The boxes, masks and
    keypoints of a batch stay lists of `tv_tensors`, except that masks of one size are stacked.

    Args:
        samples: The samples of one batch, in any nesting.

    Returns:
        The batch, in the same nesting.
    """
    return collate_with(samples, EncodedBatch, _collate_targets)


class Stacked(list[EncodedImage]):
    """The images of a batch that a dataset has collated itself. The loader makes one tensor of them."""


@records("webdataset.filters", "combine_values")
def _combine(_: object, b: list[Any], combine_tensors: bool = True, combine_scalars: bool = True) -> Stacked:
    if not (combine_tensors and all(isinstance(image, EncodedImage) and image._calls for image in b)):
        raise Unknown
    return Stacked(b)


def _refuse(samples: Sequence[EncodedImage], **_: object) -> NoReturn:
    raise TypeError(
        "default_collate cannot take an EncodedImage; use torch_rocal.DataLoader, or give the stock one "
        "collate_fn=torch_rocal.collate and call torch_rocal.decode on each batch"
    )


stock.default_collate_fn_map[EncodedImage] = _refuse  # Torch's own error would name no remedy.
