"""Images of different sizes in one buffer."""

import operator
from collections.abc import Iterator

import torch
from torch.utils import _pytree as pytree

from torch_rocal._ops import ops


class ImageBatch:
    """Images of different sizes in one device buffer, as `decode` returns them.

    `batch[i]` is a (C, H, W) view of image `i`. Transforms take a whole batch at once.
    """

    def __init__(self, data: torch.Tensor, layout: torch.Tensor) -> None:
        self._data = data  # (pixels, C)
        self._layout = layout  # On the CPU. For each image, in pixels: offset, height, width, and both strides.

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
        native = ops(self.device)
        views = native.whole_views(sizes)
        views = native.crop_views(views, sizes.new_tensor([0, 0, height, width]).expand(len(self), 4), True)
        source = self._data if self.dtype == torch.uint8 else self._data.float()
        padded = source.new_empty((len(self), channels, height, width))
        native.resample(source, self._layout, views, "nearest", "constant", [0.0] * channels, None, padded, None)
        return padded.to(self.dtype)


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
