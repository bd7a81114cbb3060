"""Iterators for TensorFlow. It is imported when one is made that gives its tensors."""

import importlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from torch_rocal.compat import _iterator, types
from torch_rocal.compat._enums import DataType, Layout
from torch_rocal.compat._pipeline import Pipeline

__all__ = ["ROCALGenericImageIterator", "ROCALGenericIteratorDetection", "ROCALIterator", "ROCAL_iterator"]

_BOX_ROWS = 100


class ROCALGenericImageIterator(_iterator.Arrays):
    """Gives a list with a NumPy array for each output, as rocAL's does."""


class ROCAL_iterator(ROCALGenericImageIterator):
    """A `ROCALGenericImageIterator` with the arguments of `plugin.pytorch.ROCALClassificationIterator`."""

    def __init__(
        self,
        pipelines: Pipeline,
        size: int = 0,
        auto_reset: bool | None = None,
        fill_last_batch: bool = True,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
    ) -> None:
        super().__init__(pipelines)
        self._take_epoch_options(size, auto_reset, fill_last_batch, dynamic_shape, last_batch_padded)


class ROCALGenericIteratorDetection(_iterator.Batches):
    """Gives `(outputs, labels)`, or `(outputs, boxes, labels, counts)` if the reader has boxes.

    The outputs are TensorFlow's tensors, on `device` or else in the pipeline's `output_memory_type`. The others are
    NumPy arrays. Boxes and their labels are filled up with zeros to 100 rows, or to more if an image has more.
    As in rocAL, its length counts samples.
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
        self.device, self.device_id, self._tf = device, device_id, importlib.import_module("tensorflow")
        self._place = self._place_for(
            "TensorFlow", device, device_id, lambda: bool(self._tf.config.get_visible_devices("GPU"))
        )
        self._check_device_id(device_id, self._place)

    def __len__(self) -> int:
        return self._steps * self.batch_size

    def _deliver(self, tensors: list[torch.Tensor], count: int) -> Any:
        tf, sources = self._tf, [self._for_dlpack(each, self._place) for each in tensors]
        outputs = [tf.experimental.dlpack.from_dlpack(to_dlpack(each)) for each in sources]
        if self._place.type == "cuda":  # TensorFlow gives memory back while its kernels may yet read it.
            with tf.device(outputs[0].device):
                outputs = [tf.raw_ops.DeepCopy(x=each) for each in outputs]
            tf.test.experimental.sync_devices()
        if self.loader._store().has_boxes:
            return outputs, *self._padded_objects(count, _BOX_ROWS)
        return outputs, self._host_labels(count)


class ROCALIterator(ROCALGenericIteratorDetection):
    """A `ROCALGenericIteratorDetection` with the arguments of `plugin.pytorch.ROCALClassificationIterator`."""

    def __init__(
        self,
        pipelines: Pipeline,
        size: int = 0,
        auto_reset: bool | None = None,
        fill_last_batch: bool = True,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
        device: str = "cpu",
        device_id: int = 0,
    ) -> None:
        super().__init__(pipelines, device=device, device_id=device_id)
        self._take_epoch_options(size, auto_reset, fill_last_batch, dynamic_shape, last_batch_padded)
