"""Iterators that give NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal.compat import _iterator, types
from torch_rocal.compat._enums import DataType, Layout
from torch_rocal.compat._pipeline import Pipeline

__all__ = ["ROCALClassificationIterator", "ROCALGenericIterator", "ROCALNumpyIterator", "draw_patches"]


class ROCALNumpyIterator(_iterator.Arrays):
    """Gives a list with an array for each output."""


class ROCALGenericIterator(_iterator.Arrays):
    """Gives `(outputs, labels)`, with an array for each output. `display` saves each batch's images as PNG files."""

    def __init__(
        self,
        pipeline: Pipeline,
        tensor_layout: Layout = types.NCHW,
        reverse_channels: bool = False,
        multiplier: Sequence[float] = (1.0, 1.0, 1.0),
        offset: Sequence[float] = (0.0, 0.0, 0.0),
        tensor_dtype: DataType = types.FLOAT,
        display: bool = False,
        device: str = "cpu",
        device_id: int = 0,
    ) -> None:
        super().__init__(pipeline)
        self._take_conversion(tensor_layout, reverse_channels, multiplier, offset, tensor_dtype)
        self._take_device(device, device_id)
        self.display = display

    def _deliver(self, tensors: list[torch.Tensor], count: int) -> Any:
        if self.display:
            self._display(tensors[0], "GENERIC")
        labels = self._host_labels(count)
        is_plain = labels.dtype == np.int32 and not self.loader._one_hot_encoding
        return super()._deliver(tensors, count), labels.astype(np.int64) if is_plain else labels


class ROCALClassificationIterator(ROCALGenericIterator):
    """A `ROCALGenericIterator` with the arguments of `plugin.pytorch.ROCALClassificationIterator`."""

    def __init__(
        self,
        pipelines: Pipeline,
        size: int = 0,
        auto_reset: bool | None = None,
        fill_last_batch: bool = True,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
        display: bool = False,
        device: str = "cpu",
        device_id: int = 0,
    ) -> None:
        super().__init__(pipelines, display=display, device=device, device_id=device_id)
        self._take_epoch_options(size, auto_reset, fill_last_batch, dynamic_shape, last_batch_padded)


def draw_patches(img: NDArray[Any], idx: int) -> None:
    """Saves an image as OUTPUT_IMAGES_PYTHON/GENERIC/`idx`_train.png.

    Args:
        img: Levels from 0 to 255, with one or three channels first or last.
        idx: The number in the file's name.
    """
    _iterator.save_picture(img, "GENERIC", idx, None)
