"""Gets a batch of arrays into one host buffer, in the wanted colour mode, and from there to the device."""

import math
import time
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import NATIVE_DTYPES, ImageBatch, Images, from_list, parts_of
from torch_rocal._codecs.codec import Codec, Limits, Numbers, Report, Tally, new_table
from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._codecs.inputs import Names, Options
from torch_rocal._codecs.raw import RawInputs, Shape
from torch_rocal._plan.running import Format
from torch_rocal._threads import pillow_threads, thread_count

_LUMA_WEIGHTS = (19595, 38470, 7471)  # ITU-R BT.601 in 16 bits, as Pillow has them.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}  # Torch can index these.
_BYTES_PER_TASK = 2 << 20  # With less, threads would mostly wait for each other.


class ArrayCodec(Codec):
    """Arrays that do not fit the limits together are read part by part, when the job asks for them."""

    samples: RawInputs

    def __init__(self, inputs: RawInputs, options: Options, limits: Limits, channels: int | None = None) -> None:
        """`channels` is given for a part."""
        super().__init__(inputs, options, limits)
        self.errors = {row: decode_error(inputs.name(row), cause) for row, cause in inputs.faults.items()}
        form, count = inputs.form, len(inputs)
        good = [row for row in range(count) if row not in self.errors] if self.errors else range(count)
        self._channels = channels or self._count_channels(good[:1] if isinstance(inputs.arrays, np.ndarray) else good)
        if form.size is not None:
            self._sizes: list[Shape] = [form.size] * count
            areas = np.full(count, math.prod(form.size))
        else:
            self._sizes = [(0, 0)] * count
            for row in good:
                self._sizes[row] = inputs.shapes[row][1:] if form.is_image else inputs.shapes[row]
            areas = np.array([math.prod(size) for size in self._sizes])
        self._starts = np.concatenate([[0], areas.cumsum()])

        dtype, pixel_bytes = torch.from_numpy(np.empty(0, form.dtype)).dtype, self._channels * form.dtype.itemsize
        self._is_deferred = False
        if form.is_image and dtype in NATIVE_DTYPES:
            self.format = Format(self._channels, dtype, form.size)  # type: ignore[arg-type]
            self.table = new_table(np.array(self._sizes).reshape(-1, 2), areas * pixel_bytes)
            self._is_deferred = channels is None and self._starts[-1] * pixel_bytes > limits.held
        if self._is_deferred:
            return
        self._buffer = self._host_buffer(int(self._starts[-1]) * pixel_bytes).view(dtype)
        if not isinstance(inputs.arrays, np.ndarray):
            tasks = min(thread_count(), len(good), self.staged_bytes // _BYTES_PER_TASK + 1)
            self._tasks = [pillow_threads().submit(self._fill, good[task::tasks]) for task in range(tasks)]
        elif good:
            start = time.perf_counter()
            self._copy(inputs.arrays, self._dense(self._buffer).numpy())
            self.read_seconds = time.perf_counter() - start

    def load(self, images: Numbers, regions: Numbers) -> Any:
        if not self._is_deferred:
            return self._to_device(images)
        inputs, rows = self.samples, images.tolist()
        arrays = (
            inputs.arrays[images]
            if isinstance(inputs.arrays, np.ndarray)
            else lambda row: inputs.source(rows[row]).array
        )
        shapes, names = [inputs.shapes[row] for row in rows], Names(rows, inputs.name)
        part = ArrayCodec(RawInputs(arrays, shapes, inputs.form, names), self.options, self.limits, self._channels)
        self._tasks = part._tasks
        known, errors, self.errors = len(self.errors), self.errors, {}
        self.measure()
        self.errors = errors | {rows[row]: error for row, error in self.errors.items()}
        return part._to_device(np.arange(len(rows))) if len(self.errors) == known else None

    def upload(self, rows: Numbers) -> list[torch.Tensor]:
        self._uploaded = found = self._to_device(rows)
        return found[:1] if isinstance(found, list) else [parts_of(found)[0]]  # A list has views of one buffer.

    def finish(self, keys: Numbers) -> Images | list[torch.Tensor]:
        return self._uploaded

    def tally(self) -> Tally:
        return Tally(raw=len(self.samples) - len(self.errors), read_seconds=self.read_seconds)

    def _to_device(self, rows: Numbers) -> Images | list[torch.Tensor]:
        """Those samples, in memory of their own. A list is of ragged plain arrays."""
        device = self.limits.device
        form, data = self.samples.form, self._buffer.to(device, non_blocking=True, copy=self.format is None)
        is_whole = np.array_equal(rows, np.arange(len(self.samples)))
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
        return self.samples.form.is_image and self.samples.form.dtype == np.uint8 and channels in (1, 3)

    def _count_channels(self, rows: list[int] | range) -> int:
        """Of the buffer. Plain arrays count as one."""
        inputs, mode = self.samples, self.options.mode
        stored = {inputs.shapes[row][0] if inputs.form.is_image else 1: row for row in rows}
        made = {}
        for channels, row in stored.items():
            if mode not in ("RGB", "UNCHANGED") and not self._is_picture(channels):
                kind = f"has {channels} channels of {inputs.form.dtype}" if inputs.form.is_image else "is a plain array"
                raise ValueError(
                    f"mode={mode!r} is for uint8 images of one or three channels, but {inputs.name(row)} {kind}"
                )
            made[self.options.form.channels if self._is_picture(channels) and mode != "UNCHANGED" else channels] = row
        if len(made) > 1:
            first, second, *_ = (f"{inputs.name(row)} has {channels}" for channels, row in made.items())
            raise ValueError(f"the images of a batch must have equally many channels, but {first} and {second}")
        return next(iter(made), 1)

    def _pixels(self, data: torch.Tensor) -> torch.Tensor:
        """A ragged batch's buffer as (pixels, C)."""
        if self.samples.form.is_interleaved:
            return data.view(-1, self._channels)
        return data.view(self._channels, -1).t()

    def _dense(self, data: torch.Tensor) -> torch.Tensor:
        form, count = self.samples.form, len(self.samples)
        assert form.size is not None
        if form.is_interleaved:
            return data.view(count, *form.size, self._channels).permute(0, 3, 1, 2)
        return data.view(count, self._channels, *form.size) if form.is_image else data.view(count, *form.size)

    def _fill(self, rows: list[int] | range) -> Report:
        start, form, errors = time.perf_counter(), self.samples.form, {}
        whole = (self._pixels(self._buffer).t() if form.size is None else self._dense(self._buffer)).numpy()
        for row in rows:
            try:
                array = self.samples.source(row).array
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
