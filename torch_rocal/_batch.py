"""Images of different sizes in one buffer."""

import operator
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import _pytree as pytree

from torch_rocal._ops import ops

NATIVE_DTYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32)


class ImageBatch:
    """Images of different sizes in one device buffer, as `decode` returns them.

    `batch[i]` is a (C, H, W) view of image `i`. Transforms take a whole batch at once.
    """

    def __init__(self, data: torch.Tensor, layout: torch.Tensor) -> None:
        self._data = data  # (pixels, C)
        self._layout = layout  # On the CPU. For each image, in pixels: offset, height, width, and both strides.
        if isinstance(data, torch.Tensor) and not torch.compiler.is_compiling():
            # What `torch._dynamo.maybe_mark_dynamic` does, without importing the compiler.
            vars(data).update(_dynamo_weak_dynamic_indices={0}, _has_dynamo_dim_marking=True)

    @property
    def sizes(self) -> torch.Tensor:
        """The (height, width) of each image, as an int64 tensor on the CPU."""
        return self._layout[:, 1:3].clone()

    @property
    def device(self) -> torch.device:
        return self._data.device

    @property
    def dtype(self) -> torch.dtype:
        return self._data.dtype

    def __len__(self) -> int:
        return self._layout.shape[0]

    def __getitem__(self, index: int) -> torch.Tensor:
        offset, height, width, down, across = self._layout[operator.index(index)].tolist()
        pixel, channel = self._data.stride()
        start = self._data.storage_offset() + offset * pixel
        return self._data.as_strided(
            (self._data.shape[1], height, width), (channel, down * pixel, across * pixel), start
        )

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"ImageBatch({len(self)} images, {self._data.shape[1]} channels, {self.dtype}, {self.device})"

    def to_padded(self) -> torch.Tensor:
        """An (N, C, H, W) tensor of the largest height and width, with zeros below and to the right of each image."""
        sizes, channels = self.sizes, self._data.shape[1]
        height, width = sizes.amax(0).tolist() if len(self) else (0, 0)
        if self.dtype not in NATIVE_DTYPES:
            padded = self._data.new_zeros((len(self), channels, height, width))
            for target, image in zip(padded, self, strict=True):
                target[:, : image.shape[1], : image.shape[2]] = image
            return padded
        native = ops(self.device)
        views = native.whole_views(sizes)
        views = native.crop_views(views, sizes.new_tensor([0, 0, height, width]).expand(len(self), 4), True)
        source = self._data if self.dtype == torch.uint8 else self._data.float()
        padded = source.new_empty((len(self), channels, height, width))
        native.resample(source, self._layout, views, "nearest", "constant", [0.0] * channels, None, padded, None)
        return padded.to(self.dtype)


Images = torch.Tensor | ImageBatch


def parts_of(images: Images) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The pixels and the layout, as operators take them."""
    return (images._data, images._layout) if isinstance(images, ImageBatch) else (images, None)


def from_list(images: Sequence[torch.Tensor]) -> ImageBatch:
    """Takes at least one (C, H, W) tensor."""
    if any(image.dim() != 3 for image in images):
        raise ValueError("clips must all come out at one size")
    _check_alike([f"{image.shape[0]}-channel {image.dtype}" for image in images])
    rows, start = [], 0
    for _, height, width in (image.shape for image in images):
        rows.append([start, height, width, width, 1])
        start += height * width
    return ImageBatch(torch.cat([image.flatten(1).t() for image in images]), torch.tensor(rows, device="cpu"))


def merge(parts: Sequence[tuple[NDArray[np.int64], Images]]) -> Images:
    """Joins batches into one. Each comes with the places, in rising order, that its images take there."""
    if len(parts) == 1:
        return parts[0][1]
    order = torch.from_numpy(np.concatenate([places for places, _ in parts]).argsort())
    dense = [images for _, images in parts if isinstance(images, torch.Tensor)]
    if len(dense) == len(parts):
        _check_alike([f"{tuple(images.shape[1:])} {images.dtype}" for images in dense])
        return torch.cat(dense)[order.to(dense[0].device, non_blocking=True)]
    ragged = [images if isinstance(images, ImageBatch) else as_ragged(images) for _, images in parts]
    _check_alike([f"{batch._data.shape[1]}-channel {batch.dtype}" for batch in ragged])
    layouts, start = [batch._layout.clone() for batch in ragged], 0
    for layout, batch in zip(layouts, ragged, strict=True):
        layout[:, 0] += start
        start += len(batch._data)
    return ImageBatch(torch.cat([batch._data for batch in ragged]), torch.cat(layouts)[order])


def _check_alike(kinds: list[str]) -> None:
    if len(set(kinds)) > 1:
        raise ValueError(f"one batch cannot hold {' and '.join(sorted(set(kinds)))} images")


def as_ragged(images: torch.Tensor) -> ImageBatch:
    count, channels, height, width = images.shape
    layout = torch.tensor([0, height, width, width, 1], device="cpu").repeat(count, 1)
    layout[:, 0] = torch.arange(count, device="cpu") * (height * width)
    return ImageBatch(images.permute(0, 2, 3, 1).reshape(-1, channels), layout)


pytree.register_pytree_node(
    ImageBatch,
    lambda batch: ([batch._data, batch._layout], None),
    lambda tensors, _: ImageBatch(*tensors),
    serialized_type_name="torch_rocal.ImageBatch",
    flatten_with_keys_fn=lambda batch: (
        [(pytree.GetAttrKey("_data"), batch._data), (pytree.GetAttrKey("_layout"), batch._layout)],
        None,
    ),
)
