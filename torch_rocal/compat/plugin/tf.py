"""Iterators for TensorFlow. They give NumPy arrays, which it accepts as tensors, and never import it."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_rocal.compat import _iterator, types
from torch_rocal.compat._enums import DataType, Layout
from torch_rocal.compat._pipeline import Pipeline

__all__ = ["ROCALGenericImageIterator", "ROCALGenericIteratorDetection", "ROCALIterator", "ROCAL_iterator"]

_BOX_ROWS = 100


class ROCALGenericImageIterator(_iterator.Arrays):
    """Gives a list with an array for each output."""


class ROCAL_iterator(ROCALGenericImageIterator):
    """A `ROCALGenericImageIterator` with the arguments of `plugin.pytorch.ROCALClassificationIterator`."""

    def __init__(
        self,
        pipelines: Pipeline,
        size: int = 0,
        auto_reset: bool = False,
        fill_last_batch: bool = True,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
    ) -> None:
        super().__init__(pipelines)
        self._take_epoch_options(size, fill_last_batch, dynamic_shape, last_batch_padded)


class ROCALGenericIteratorDetection(_iterator.Arrays):
    """Gives `(outputs, labels)`, or `(outputs, boxes, labels, counts)` if the reader has boxes.

    Those are filled up with zeros to 100 rows, or to more if an image has more.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        tensor_layout: Layout = types.NCHW,
        reverse_channels: bool = False,
        multiplier: Sequence[float] | None = None,
        offset: Sequence[float] | None = None,
        tensor_dtype: DataType = types.FLOAT,
        device: str | None = None,
        device_id: int = 0,
    ) -> None:
        super().__init__(pipeline)
        self._take_conversion(tensor_layout, reverse_channels, multiplier, offset, tensor_dtype)
        self._take_device(device or "cpu", device_id)

    def _deliver(self, tensors: list[torch.Tensor], count: int) -> Any:
        outputs = super()._deliver(tensors, count)
        if self.loader._store().has_boxes:
            return outputs, *self._padded_objects(count, _BOX_ROWS)
        return outputs, self._host_labels(count)


class ROCALIterator(ROCALGenericIteratorDetection):
    """A `ROCALGenericIteratorDetection` with the arguments of `plugin.pytorch.ROCALClassificationIterator`."""

    def __init__(
        self,
        pipelines: Pipeline,
        size: int = 0,
        auto_reset: bool = False,
        fill_last_batch: bool = True,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
        device: str = "cpu",
        device_id: int = 0,
    ) -> None:
        super().__init__(pipelines, device=device, device_id=device_id)
        self._take_epoch_options(size, fill_last_batch, dynamic_shape, last_batch_padded)
