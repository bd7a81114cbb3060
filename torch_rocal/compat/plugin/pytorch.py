"""Iterators that give tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_rocal._device import resolve_device
from torch_rocal.compat import _iterator, types
from torch_rocal.compat._checks import gpu_number, means_gpu, member, warn
from torch_rocal.compat._enums import DataType, Layout
from torch_rocal.compat._memory import on_host
from torch_rocal.compat._pipeline import Pipeline

__all__ = [
    "ROCALAudioIterator",
    "ROCALClassificationIterator",
    "ROCALGenericIterator",
    "ROCALNumpyIterator",
    "draw_patches",
]


class _Tensors(_iterator.Batches):
    def __init__(self, pipeline: Pipeline, device: str = "cpu", device_id: int = 0) -> None:
        super().__init__(pipeline)
        self.device, self.device_id = device, device_id
        is_gpu = means_gpu(device)
        if is_gpu and not self.loader._rocal_cpu and self.loader._device.type == "cpu":
            warn(f"device={device!r} has no effect: torch sees no GPU")
            is_gpu = False
        self._device = resolve_device(f"cuda:{gpu_number(device, device_id)}" if is_gpu else "cpu")
        self._check_device_id(device_id, self._device)

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._device.type == "cpu":
            return on_host(tensor, self.loader._output_memory_type)
        return tensor if tensor.device == self._device else tensor.to(self._device)

    def _labels(self, count: int) -> torch.Tensor:
        """Those that the loader has delivered, if they will do."""
        labels = self.loader._batch().labels
        if self.loader._one_hot_encoding:
            return self._moved(torch.from_numpy(self._host_labels(count)))
        if labels.device != self._device or self.loader._store().has_boxes:
            labels = torch.from_numpy(self._host_labels(count))
        labels = labels if len(labels) == count else labels[:count]
        return self._moved(labels if labels.is_floating_point() else labels.long())


class ROCALNumpyIterator(_Tensors):
    """Gives a list with a tensor for each output."""

    def _deliver(self, tensors: list[torch.Tensor], count: int) -> list[torch.Tensor]:
        return [self._moved(each) for each in tensors]


class ROCALGenericIterator(_Tensors):
    """Gives `(outputs, labels)`, with a tensor for each output. It starts the next epoch by itself.

    For WebDataset the labels are `Pipeline.get_ascii_datas()`. For the boxes of Caffe and Caffe2 it gives
    `(outputs, boxes, labels)`, filled up with zeros. `display` saves each batch's images as PNG files.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        tensor_layout: Layout = types.NCHW,
        reverse_channels: bool = False,
        multiplier: Sequence[float] = (1.0, 1.0, 1.0),
        offset: Sequence[float] = (0.0, 0.0, 0.0),
        tensor_dtype: DataType = types.FLOAT,
        device: str = "cpu",
        device_id: int = 0,
        display: bool = False,
    ) -> None:
        super().__init__(pipeline, device, device_id)
        self._take_conversion(tensor_layout, reverse_channels, multiplier, offset, tensor_dtype)
        self.display = display

    def _deliver(self, tensors: list[torch.Tensor], count: int) -> tuple[Any, ...]:
        if self.display:
            self._display(tensors[0], "PYTORCH")
        outputs, reader = [self._moved(each) for each in tensors], self.loader._reader
        if reader in ("CaffeReaderDetection", "Caffe2ReaderDetection"):
            return outputs, *map(torch.from_numpy, self._padded_objects(count)[:2])
        if reader == "WebDataset" and not self.loader._one_hot_encoding:
            return outputs, self._parts(count)
        return outputs, self._labels(count)


class ROCALClassificationIterator(ROCALGenericIterator):
    """A `ROCALGenericIterator` that always starts the next epoch by itself, so `auto_reset=False` warns.

    `size` ends an epoch after that many samples. Without `fill_last_batch`, the last batch has only its real samples.
    With `dynamic_shape`, a batch is only as large as its largest sample.
    """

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
        super().__init__(pipelines, device=device, device_id=device_id, display=display)
        self._take_epoch_options(size, auto_reset, fill_last_batch, dynamic_shape, last_batch_padded)


class ROCALAudioIterator(_Tensors):
    """Gives `(outputs, labels, sizes)`.

    Each output is as large as its largest sample, and `sizes` has the shape of each sample in the last output. As in
    rocAL, the iterator's length counts samples.

    Args:
        tensor_dtype: `FLOAT` or `FLOAT16`, to which float32 outputs are converted.
    """

    _is_tight = True

    def __init__(
        self,
        pipeline: Pipeline,
        tensor_dtype: DataType = types.FLOAT,
        size: int = -1,
        auto_reset: bool = False,
        device: str = "cpu",
        device_id: int = 0,
    ) -> None:
        super().__init__(pipeline, device, device_id)
        self._dtype = member(tensor_dtype, "tensor_dtype", DataType, (types.FLOAT, types.FLOAT16)).value
        self._resets = auto_reset
        self._limit(size)

    def __len__(self) -> int:
        return self._steps * self.batch_size

    def _deliver(self, tensors: list[torch.Tensor], count: int) -> tuple[Any, ...]:
        outputs = [self._moved(each.to(self._dtype) if each.dtype == torch.float32 else each) for each in tensors]
        return outputs, self._labels(count), torch.from_numpy(self.loader._outputs[-1]._extents()[:count]).int()


def draw_patches(img: torch.Tensor, idx: int, bboxes: Any = None) -> None:
    """Saves an image, with any boxes, as OUTPUT_IMAGES_PYTHON/PYTORCH/`idx`_train.png.

    Args:
        img: Levels from 0 to 255, with one or three channels first or last.
        idx: The number in the file's name.
        bboxes: The corners of the boxes to draw, in pixels.
    """
    _iterator.save_picture(img, "PYTORCH", idx, bboxes)
