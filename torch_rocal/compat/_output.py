"""rocAL's output tensor."""

import time
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal.compat._checks import member
from torch_rocal.compat._enums import MemoryType
from torch_rocal.compat._graph import CHANNELS_LAST, ImageNode, Node, Padded, Shape
from torch_rocal.compat._memory import copy_to, fill, on_host
from torch_rocal.transforms._arguments import integer


class Output:
    """One of a pipeline's outputs, with the values of its latest batch.

    Its dimensions never change. A smaller sample lies at the start of each axis, with zeros after it.
    """

    def __init__(self, node: Node, memory_type: MemoryType, gpu: int) -> None:
        self._node, self._memory_type, self._gpu = node, memory_type, gpu
        self._value: Padded | None = None
        self._copy_seconds = 0.0

    def dimensions(self) -> list[int]:
        """The shape of a batch, padding included."""
        return [self.batch_size(), *self._node.shape]

    def batch_size(self) -> int:
        """The samples in a batch."""
        return self._node.graph.batch_size

    def dtype(self) -> str:
        """The name of its type, which both NumPy and torch know."""
        return str(self._node.dtype).removeprefix("torch.")

    def layout(self) -> str:
        """The name of its layout, such as "NHWC"."""
        return self._node.layout.name

    def max_shape(self) -> list[int]:
        """An image's width and height, or an array's shape."""
        return list(self._node.sides[::-1] if isinstance(self._node, ImageNode) else self._node.shape)

    def roi_dims_size(self) -> int:
        """How many sizes `copy_roi` gives for each sample."""
        return 2 if isinstance(self._node, ImageNode) else len(self._node.shape)

    def copy_roi(self, array: NDArray[Any]) -> None:
        """Fills in, for each sample, zeros for where it starts and then its own size, in the order of `max_shape`."""
        extents = self._extents()
        fill(array, np.hstack([np.zeros_like(extents), extents]), "the regions")

    def copy_data(self, target: Any, *options: Any) -> None:
        """Copies the batch to an array, a tensor or a pointer, which a memory type may follow.

        `copy_data(target, x, y, columns, rows)` copies that window of each two-dimensional sample instead.
        """
        start, memory_type = time.perf_counter(), self._memory_type
        if len(options) == 4:
            data = self._window(*(integer(each, "each number of a window", 0) for each in options))
        elif len(options) <= 1:
            data, memory_type = (
                self._tensor(),
                member(options[0] if options else memory_type, "the memory type", MemoryType),
            )
        else:
            raise TypeError("copy_data takes a target, and then a memory type or (x, y, columns, rows)")
        copy_to(target, data, memory_type, self._gpu)
        self._copy_seconds += time.perf_counter() - start

    def at(self, index: int) -> NDArray[Any]:
        """A copy of one sample, without its padding."""
        value = self._current()
        return value.data[index][tuple(map(slice, value.shapes[index]))].to("cpu", copy=True).numpy()

    def __dlpack__(self, device_id: int | None = None, /, **options: Any) -> Any:
        """In the pipeline's `output_memory_type`."""
        data = self._tensor()
        if self._memory_type is not MemoryType.DEVICE_MEMORY:
            data = on_host(data, self._memory_type)
        elif device_id is not None and data.is_cuda:
            data = data.to(torch.device("cuda", device_id))
        if data.is_cuda and options.get("stream") is None:  # The consumer names no stream to order the work on.
            torch.cuda.current_stream(data.device).synchronize()
        return data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        data = self._current().data
        return (
            data if self._memory_type is MemoryType.DEVICE_MEMORY else torch.empty(0, device="cpu")
        ).__dlpack_device__()

    def __repr__(self) -> str:
        return f"<an output: {self.layout()}, {self.dtype()}>"

    def _current(self) -> Padded:
        if self._value is None:
            raise RuntimeError("there is no batch yet; call the pipeline's rocal_run first")
        return self._value

    def _tensor(self, count: int | None = None, *, tight: bool = False) -> torch.Tensor:
        """Of the first `count` samples. If `tight`, only as large as those need."""
        value = self._current()
        data = value.data if count in (None, len(value.data)) else value.data[:count]
        if tight:
            return data[tuple(map(slice, [count, *value.shapes[:count].max(0)]))].contiguous()
        return padded_to(data, self._node.shape).contiguous()

    def _extents(self) -> NDArray[np.int64]:
        shapes = self._current().shapes
        if not isinstance(self._node, ImageNode):
            return shapes
        return shapes[:, [-2, -3] if self._node.layout in CHANNELS_LAST else [-1, -2]]

    def _window(self, x: int, y: int, columns: int, rows: int) -> torch.Tensor:
        data = self._current().data
        if data.dim() != 3:
            raise ValueError(f"a window needs samples of two axes, but these have {data.dim() - 1}")
        return padded_to(data[:, y : y + rows, x : x + columns], (rows, columns))


def padded_to(data: torch.Tensor, shape: Shape) -> torch.Tensor:
    if data.shape[1:] == shape:
        return data
    if any(length > most for length, most in zip(data.shape[1:], shape, strict=True)):
        raise ValueError(f"this batch has samples of up to {tuple(data.shape[1:])}, but the output holds only {shape}")
    whole = data.new_zeros((len(data), *shape))
    whole[tuple(map(slice, data.shape))] = data
    return whole
