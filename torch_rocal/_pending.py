"""Steps on a batch that have been asked for but not yet run, folded into as few passes as give the same result."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import ImageBatch, Images
from torch_rocal._ops import ops
from torch_rocal._passes import Pass, parts_of, repeat_row

# What a value between two passes may take at once: itself, its float32 copy, and the result of a step on it.
_INTERMEDIATE_BYTES = 12


class Encoded(Protocol):
    """8-bit images whose pixels are made on demand."""

    device: torch.device
    channels: int
    sizes: torch.Tensor

    def decode(
        self, regions: torch.Tensor, reserved_bytes: int, extra_bytes: NDArray[np.int64] | None = None
    ) -> Iterator[tuple[slice, ImageBatch]]:
        """Gives some of the images at a time, each part valid until the next is asked for.

        The caller takes `reserved_bytes` of the memory budget throughout, and `extra_bytes` for each image of a part.
        """


class Pending:
    def __init__(self, source: Images | Encoded, memory_format: torch.memory_format | None = None) -> None:
        self._wanted_format = memory_format  # Of the result, if that is (N, C, H, W); by default, the source's.
        self.restart(source)

    def restart(self, source: Images | Encoded) -> None:
        self._source = source
        if isinstance(source, torch.Tensor):
            size = (source.shape[-2], source.shape[-1])
            first = Pass(
                repeat_row(size, source.shape[0] if source.dim() > 3 else 1), size, source.shape[-3], source.dtype
            )
        elif isinstance(source, ImageBatch):
            first = Pass(source.sizes, None, source._data.shape[1], source.dtype)
        else:
            first = Pass(source.sizes, None, source.channels, torch.uint8)
        self._passes = [first]

    def __len__(self) -> int:
        return self.sizes.shape[0]

    @property
    def sizes(self) -> torch.Tensor:
        return self._passes[-1].sizes

    @property
    def size(self) -> tuple[int, int] | None:
        """If the steps fix it for all images."""
        return self._passes[-1].size

    @property
    def dtype(self) -> torch.dtype:
        return self._passes[-1].dtype

    def crop(self, boxes: torch.Tensor, size: tuple[int, int] | None) -> None:
        """Each box, (top, left, height, width), must lie inside its image."""
        last = self._passes[-1]
        last.views, last.sizes, last.size = ops().crop_views(last.current_views(), boxes, False), boxes[:, 2:], size

    def pad(self, boxes: torch.Tensor, size: tuple[int, int] | None, padding: str, fill: tuple[float, ...]) -> None:
        """A crop whose boxes may reach beyond the images."""
        last = self._passes[-1]
        if len(fill) not in (1, last.channels):
            raise ValueError(f"fill has {len(fill)} values, but the images have {last.channels} channels")
        last = self._another_pass() if last.padding or last.steps else last
        last.views, last.sizes, last.size = ops().crop_views(last.current_views(), boxes, True), boxes[:, 2:], size
        last.padding, last.fill = padding, fill

    def flip(self, where: torch.Tensor, *, horizontal: bool) -> None:
        last = self._passes[-1]
        last.views = ops().flip_views(last.current_views(), where, horizontal)

    def resize(self, sizes: torch.Tensor, size: tuple[int, int] | None, filter_name: str) -> None:
        last = self._passes[-1]
        last = self._another_pass() if last.filter or last.padding or last.steps else last
        last.views, last.sizes, last.size = ops().resize_views(last.current_views(), sizes), sizes, size
        last.filter = filter_name

    def map(self, function: Callable[..., torch.Tensor], *arguments: object) -> None:
        self._passes[-1].add_step((function, arguments))

    def finish(self) -> Images:
        """The images after all steps: a tensor if their size is fixed."""
        source = self._source
        if isinstance(source, torch.Tensor):
            return self._finish_dense(source)
        memory_format = self._wanted_format or torch.contiguous_format
        if isinstance(source, ImageBatch):
            return _run_all(self._passes, source, memory_format)
        return self._finish_encoded(source, memory_format)

    def _another_pass(self) -> Pass:
        last = self._passes[-1]
        self._passes.append(Pass(last.sizes, last.size, last.channels, last.dtype))
        return self._passes[-1]

    def _finish_dense(self, source: torch.Tensor) -> Images:
        if source.dim() == 4:
            channels_last = not source.is_contiguous() and source.is_contiguous(memory_format=torch.channels_last)
            own_format = torch.channels_last if channels_last else torch.contiguous_format
            return _run_all(self._passes, source, self._wanted_format or own_format)
        if source.dim() == 3:
            result = _run_all(self._passes, source[None], torch.contiguous_format)
            return result[0]
        if self.size is None:
            raise ValueError("clips must all come out at one size")
        # The frames of a clip share a view.
        passes = [each.select(lambda rows: rows.repeat_interleave(source.shape[1], dim=0)) for each in self._passes]
        frames = _run_all(passes, source.flatten(0, 1), torch.contiguous_format)
        assert isinstance(frames, torch.Tensor)
        return frames.unflatten(0, source.shape[:2])

    def _finish_encoded(self, source: Encoded, memory_format: torch.memory_format) -> Images:
        """All passes run on one part before the next is decoded, so that large intermediates stay within the budget."""
        first, last = self._passes[0], self._passes[-1]
        is_direct = first is last and first.is_one_kernel
        extra_bytes = None
        if not is_direct:
            areas = np.sum([each.sizes.numpy().prod(1) for each in self._passes], axis=0)
            extra_bytes = areas * first.channels * _INTERMEDIATE_BYTES
        output = last.allocate(source.device, memory_format, last.dtype)
        for rows, part in source.decode(first.footprints(), parts_of(output)[0].nbytes, extra_bytes):
            if is_direct and rows.stop - rows.start == len(self):
                first.resample(part, output)
                continue
            passes = [each.select(lambda table, rows=rows: table[rows]) for each in self._passes]  # type: ignore[misc]
            target = ImageBatch(output._data, output._layout[rows]) if isinstance(output, ImageBatch) else output[rows]
            if is_direct:
                passes[0].resample(part, target)
            else:
                _copy(_run_all(passes[1:], passes[0].run(part, memory_format, always_copy=True), memory_format), target)
        return output


def _run_all(passes: list[Pass], images: Images, memory_format: torch.memory_format) -> Images:
    for each in passes:
        images = each.run(images, memory_format)
    return images


def _copy(images: Images, target: Images) -> None:
    """Ragged images lie one after the other in both."""
    pixels, (buffer, layout) = parts_of(images)[0], parts_of(target)
    start = 0 if layout is None or not len(layout) else int(layout[0, 0])
    buffer[start : start + len(pixels)].copy_(pixels)
