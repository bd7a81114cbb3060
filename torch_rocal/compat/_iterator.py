"""What the plugins' iterators share."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from torch_rocal.compat._checks import check_is_on, gpu_number, means_gpu, some_floats, warn, without_effect
from torch_rocal.compat._enums import DataType, LastBatch, Layout, MemoryType, Status
from torch_rocal.compat._graph import CHANNELS_LAST, ImageNode
from torch_rocal.compat._pipeline import Pipeline
from torch_rocal.transforms._arguments import integer

PICTURES = "OUTPUT_IMAGES_PYTHON"
_ALIGNMENT = 64
_NO_CONVERSION = "as in rocAL, an iterator converts nothing; use fn.crop_mirror_normalize"


class Batches(Iterator[Any]):
    """Each batch is the caller's own, and is never overwritten."""

    _resets = True  # At the end of an epoch.
    _is_tight = False  # Whether a batch is only as large as its largest sample.

    def __init__(self, pipeline: Pipeline) -> None:
        if isinstance(pipeline, list | tuple) and len(pipeline) == 1:
            [pipeline] = pipeline
        if not isinstance(pipeline, Pipeline):
            raise TypeError(f"an iterator takes one Pipeline, not {pipeline!r}")
        self.loader = pipeline.build()
        self.batch_size = pipeline._batch_size
        self._steps = pipeline._built().steps
        self._size: int | None = None  # If the script cuts the epoch short.
        self._is_partial = pipeline._last_batch_policy is LastBatch.LAST_BATCH_PARTIAL
        if not pipeline._graph.normalizes:
            _check_no_conversion(pipeline._multiplier, pipeline._offset, "the Pipeline's mean and std")
        without_effect(_NO_CONVERSION, reverse_channels=(bool(pipeline._reverse_channels), False))
        _check_form(pipeline)

    def __len__(self) -> int:
        return self._steps

    def __next__(self) -> Any:
        running, count = self.loader._built(), self.batch_size
        if running.step >= self._steps or self.loader.rocal_run() != Status.OK:
            if self._resets:
                self.reset()
            raise StopIteration
        if self._is_partial and running.step == self._steps:
            total = running.steps * count - running.padding
            count = min(total, self._size or total) - (self._steps - 1) * count
        return self._deliver([output._tensor(count, tight=self._is_tight) for output in self.loader._outputs], count)

    def next(self) -> Any:
        return self.__next__()

    def reset(self) -> None:
        self.loader.rocal_reset_loaders()

    def _deliver(self, tensors: list[torch.Tensor], count: int) -> Any:
        """The batch is the first `count` samples, which `tensors` are cut to."""
        raise NotImplementedError

    def _limit(self, size: Any) -> None:
        if isinstance(size, str):  # rocAL ignores `size`, so scripts get away with a device in its place.
            warn(f"size={size!r} has no effect: it counts samples, and the device goes by keyword")
        elif size is not None and integer(size, "size") > 0:
            if size > (most := self._steps * self.batch_size):
                warn(f"size={size} has no effect: an epoch has only {most} samples")
            self._size, self._steps = size, min(self._steps, -(-size // self.batch_size))

    def _take_epoch_options(
        self, size: int, auto_reset: bool | None, fill_last_batch: bool, dynamic_shape: bool, last_batch_padded: bool
    ) -> None:
        self._limit(size)
        check_is_on("the end of an epoch always starts the next", auto_reset=auto_reset)
        self._is_partial |= not fill_last_batch
        self._is_tight = dynamic_shape
        if not self.loader._built().plan.source.sharding.pad_last_batch:
            without_effect("the decoder's pad_last_batch decides that", last_batch_padded=(last_batch_padded, False))

    def _take_conversion(
        self,
        tensor_layout: Layout,
        reverse_channels: bool,
        multiplier: Sequence[float] | None,
        offset: Sequence[float] | None,
        tensor_dtype: DataType,
    ) -> None:
        """Scripts repeat here what their graph does. Only what it does not do is worth a warning."""
        pipeline, node = self.loader, self.loader._graph.outputs[0]
        factors, shifts = list(some_floats(multiplier, "multiplier")), list(some_floats(offset, "offset"))
        if (factors, shifts) != (pipeline._multiplier, pipeline._offset):
            _check_no_conversion(factors, shifts, "multiplier and offset")
        without_effect(
            _NO_CONVERSION,
            reverse_channels=(bool(reverse_channels), False),
            tensor_layout=(tensor_layout, tensor_layout if tensor_layout is Layout.NCHW else node.layout),
            tensor_dtype=(tensor_dtype, tensor_dtype if tensor_dtype.value in (torch.float32, node.dtype) else None),
        )

    def _check_device_id(self, device_id: int, place: torch.device) -> None:
        """Scripts repeat their pipeline's, also for batches on the host."""
        if device_id not in (-1, 0, place.index if place.type == "cuda" else self.loader._device_id):
            warn(f"device_id={device_id} has no effect: the batches are delivered on {place}")

    def _place_for(self, library: str, device: object, device_id: int, sees_gpu: Callable[[], bool]) -> torch.device:
        """Where another library is to find the outputs. With no `device`, that is in the `output_memory_type`."""
        pipeline = self.loader
        is_usual = pipeline._device.type == "cuda" and pipeline._output_memory_type is MemoryType.DEVICE_MEMORY
        if not (is_usual if device is None else means_gpu(device)):
            return torch.device("cpu")
        if not torch.cuda.is_available() or not sees_gpu():
            warn(f"{library if torch.cuda.is_available() else 'torch'} sees no GPU, so the batches are on the host")
            return torch.device("cpu")
        return pipeline._device if device is None else torch.device("cuda", gpu_number(device, device_id))

    def _for_dlpack(self, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        """Complete on any stream, and aligned as XLA and Eigen need it."""
        tensor = tensor.to(device, copy=bool(tensor.data_ptr() % _ALIGNMENT))
        if tensor.is_cuda:
            torch.cuda.current_stream(tensor.device).synchronize()
        return tensor

    def _host_labels(self, count: int) -> NDArray[Any]:
        """One-hot ones are (1, count, classes), as in rocAL."""
        if self.loader._one_hot_encoding:
            return self.loader._one_hot().numpy()[None, :count]
        return self.loader.get_image_labels()[:count]

    def _parts(self, count: int) -> list[list[NDArray[np.uint8]]]:
        return [column[:count] for column in self.loader.get_ascii_datas()]

    def _padded_objects(
        self, count: int, least: int = 0
    ) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.int64]]:
        """Boxes of (count, n, 4) and labels of (count, n, 1), filled up with zeros, and each sample's own n."""
        found = list(zip(self.loader.get_bounding_box_cords(), self.loader.get_bounding_box_labels(), strict=True))[
            :count
        ]
        counts = np.array([len(labels) for _, labels in found], np.int64)
        rows = max(least, counts.max())
        boxes, labels = np.zeros((count, rows, 4), np.float32), np.zeros((count, rows, 1), np.int64)
        for place, (own_boxes, own_labels) in enumerate(found):
            boxes[place, : counts[place]], labels[place, : counts[place], 0] = own_boxes.reshape(-1, 4), own_labels
        return boxes, labels, counts

    def _display(self, images: torch.Tensor, plugin: str) -> None:
        has_boxes = self.loader._store().has_boxes
        boxes = self.loader._objects().by_sample(self.loader._objects().boxes) if has_boxes else [()] * len(images)
        for place, image in enumerate(images):
            save_picture(image, plugin, place, boxes[place])


class Arrays(Batches):
    def _deliver(self, tensors: list[torch.Tensor], count: int) -> Any:
        return [each.cpu().numpy() for each in tensors]

    def _take_device(self, device: str, device_id: int) -> None:
        self.device, self.device_id = device, device_id
        if means_gpu(device):
            warn(f"device={device!r} has no effect: NumPy's arrays are on the host; outputs also have DLPack")
        else:
            self._check_device_id(device_id, torch.device("cpu"))


def _check_form(pipeline: Pipeline) -> None:
    """Warns if no output of images has a layout or a dtype that the `Pipeline` was given."""
    images = [node for node in pipeline._graph.outputs if isinstance(node, ImageNode)]
    layout, dtype = pipeline._tensor_layout, pipeline._tensor_dtype
    if images and all((node.layout in CHANNELS_LAST) != (layout in CHANNELS_LAST) for node in images):
        without_effect(_NO_CONVERSION, tensor_layout=(layout, Layout.NCHW))
    if images and all(node.dtype != dtype.value for node in images):
        without_effect(_NO_CONVERSION, tensor_dtype=(dtype, DataType.FLOAT))


def _check_no_conversion(multiplier: Sequence[float], offset: Sequence[float], names: str) -> None:
    if any(each != 1 for each in multiplier) or any(offset):
        warn(f"{names} have no effect: {_NO_CONVERSION}")


def save_picture(image: Any, plugin: str, number: object, boxes: Any) -> None:
    """Takes levels from 0 to 255, with the channels first or last."""
    pixels = torch.as_tensor(image).detach().cpu().float()
    if pixels.dim() != 3 or not {1, 3} & {pixels.shape[0], pixels.shape[2]}:
        raise ValueError(f"only an image of one or three channels can be drawn, not an array of {tuple(pixels.shape)}")
    pixels = pixels if pixels.shape[2] in (1, 3) else pixels.movedim(0, -1)
    picture = Image.fromarray(pixels.round().clamp(0, 255).byte().expand(-1, -1, 3).contiguous().numpy())
    for box in np.reshape([] if boxes is None else boxes, (-1, 4)):
        ImageDraw.Draw(picture).rectangle(box.tolist(), outline="red", width=2)
    os.makedirs(folder := os.path.join(PICTURES, plugin), exist_ok=True)
    picture.save(os.path.join(folder, f"{number}_train.png"))
