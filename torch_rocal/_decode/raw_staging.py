"""Gets a batch of arrays into one host buffer, in the wanted colour mode, and from there to the device."""

import math
import time
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import ImageBatch, Images, from_list
from torch_rocal._decode.errors import DecodeError, decode_error
from torch_rocal._decode.inputs import Options
from torch_rocal._decode.media import Report, Tasks
from torch_rocal._decode.raw import RawInputs, Shape
from torch_rocal._threads import pillow_threads, thread_count

_LUMA_WEIGHTS = (19595, 38470, 7471)  # ITU-R BT.601 in 16 bits, as Pillow has them.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}  # Torch can index these.
_BYTES_PER_TASK = 2 << 20  # With less, threads would mostly wait for each other.


class RawStaging(Tasks):
    """Starts when it is made."""

    def __init__(self, inputs: RawInputs, options: Options, *, pin_limit: int) -> None:
        """The buffer is pinned if it takes at most `pin_limit` bytes."""
        super().__init__()
        self.inputs, self.options = inputs, options
        self.errors = {row: decode_error(inputs.name(row), cause) for row, cause in inputs.faults.items()}
        form, count = inputs.form, len(inputs)
        good = [row for row in range(count) if row not in self.errors] if self.errors else range(count)
        self._channels = self._count_channels(good[:1] if isinstance(inputs.arrays, np.ndarray) else good)
        if form.size is not None:
            self._sizes: list[Shape] = [form.size] * count
            areas = np.full(count, math.prod(form.size))
        else:
            self._sizes = [(0, 0)] * count
            for row in good:
                self._sizes[row] = inputs.shapes[row][1:] if form.is_image else inputs.shapes[row]
            areas = np.array([math.prod(size) for size in self._sizes])
        self._starts = np.concatenate([[0], areas.cumsum()])

        total = int(self._starts[-1])
        self.staged_bytes = total * self._channels * form.dtype.itemsize
        dtype, pin = torch.from_numpy(np.empty(0, form.dtype)).dtype, 0 < self.staged_bytes <= pin_limit
        self._buffer = torch.empty(total * self._channels, dtype=dtype, device="cpu", pin_memory=pin)
        if not isinstance(inputs.arrays, np.ndarray):
            tasks = min(thread_count(), len(good), self.staged_bytes // _BYTES_PER_TASK + 1)
            self._futures = [pillow_threads().submit(self._fill, good[task::tasks]) for task in range(tasks)]
        elif good:
            start = time.perf_counter()
            self._copy(inputs.arrays, self._dense(self._buffer).numpy())
            self.read_seconds = time.perf_counter() - start

    def upload(self, rows: NDArray[np.int64], device: torch.device) -> Images | list[torch.Tensor]:
        """Those samples, in memory of their own, by a copy on the current stream. A list is of ragged plain arrays."""
        form, data = self.inputs.form, self._buffer.to(device, non_blocking=True, copy=True)
        is_whole = np.array_equal(rows, np.arange(len(self.inputs)))
        if form.size is not None:
            if is_whole:
                return self._dense(data)
            dense = self._dense(data.view(_SIGNED.get(data.dtype, data.dtype)))
            return dense[torch.from_numpy(rows).to(device, non_blocking=True)].view(data.dtype)
        if not form.is_image:
            spans, starts = [data[self._starts[row] : self._starts[row + 1]] for row in rows.tolist()], self._starts
            spans = spans if is_whole else list(torch.cat(spans).split((starts[rows + 1] - starts[rows]).tolist()))
            return [span.view(self._sizes[row]) for span, row in zip(spans, rows.tolist(), strict=True)]
        heights, widths = np.array(self._sizes)[rows].T
        layout = np.stack([self._starts[rows], heights, widths, widths, np.ones_like(widths)], axis=1)
        batch = ImageBatch(self._pixels(data), torch.from_numpy(layout))
        return batch if is_whole else from_list(list(batch))

    def _is_picture(self, channels: int) -> bool:
        return self.inputs.form.is_image and self.inputs.form.dtype == np.uint8 and channels in (1, 3)

    def _count_channels(self, rows: list[int] | range) -> int:
        """Of the buffer. Plain arrays count as one."""
        inputs, mode = self.inputs, self.options.mode
        stored = {inputs.shapes[row][0] if inputs.form.is_image else 1: row for row in rows}
        made = {}
        for channels, row in stored.items():
            if mode != "RGB" and not self._is_picture(channels):
                kind = f"has {channels} channels of {inputs.form.dtype}" if inputs.form.is_image else "is a plain array"
                raise ValueError(
                    f"mode={mode!r} is for uint8 images of one or three channels, but {inputs.name(row)} {kind}"
                )
            made[self.options.channels if self._is_picture(channels) else channels] = row
        if len(made) > 1:
            first, second, *_ = (f"{inputs.name(row)} has {channels}" for channels, row in made.items())
            raise ValueError(f"the images of a batch must have equally many channels, but {first} and {second}")
        return next(iter(made), 1)

    def _pixels(self, data: torch.Tensor) -> torch.Tensor:
        """A ragged batch's buffer as (pixels, C)."""
        if self.inputs.form.is_interleaved:
            return data.view(-1, self._channels)
        return data.view(self._channels, -1).t()

    def _dense(self, data: torch.Tensor) -> torch.Tensor:
        form, count = self.inputs.form, len(self.inputs)
        assert form.size is not None
        if form.is_interleaved:
            return data.view(count, *form.size, self._channels).permute(0, 3, 1, 2)
        return data.view(count, self._channels, *form.size) if form.is_image else data.view(count, *form.size)

    def _fill(self, rows: list[int] | range) -> Report:
        start, form, errors = time.perf_counter(), self.inputs.form, {}
        whole = (self._pixels(self._buffer).t() if form.size is None else self._dense(self._buffer)).numpy()
        for row in rows:
            try:
                array = self.inputs.source(row).array
            except DecodeError as error:
                errors[row] = decode_error(error.sample, error.cause)  # A new one, without the frames of the first.
                continue
            if form.size is None:
                shape = (self._channels, *self._sizes[row]) if form.is_image else self._sizes[row]
                self._copy(array, whole[:, self._starts[row] : self._starts[row + 1]].reshape(shape))
            else:
                self._copy(array, whole[row, ...])
        return errors, time.perf_counter() - start

    def _copy(self, source: NDArray[Any], target: NDArray[Any]) -> None:
        """Takes one sample, or many. Grey becomes colour by broadcasting."""
        if self.options.mode == "BGR":
            source = source[..., ::-1, :, :]
        elif self.options.mode == "GRAY" and source.shape[-3] == 3:
            luma = np.full(target.shape, 1 << 15, np.uint32)
            for channel, weight in enumerate(_LUMA_WEIGHTS):
                luma += np.multiply(source[..., channel : channel + 1, :, :], weight, dtype=np.uint32)
            source = (luma >> 16).astype(np.uint8)
        np.copyto(target, source)
