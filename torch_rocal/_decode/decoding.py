"""Decodes regions of a staged batch on a device, in as many parts as the memory allows."""

import sys
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import ImageBatch
from torch_rocal._decode.staging import Staging
from torch_rocal._ops import ops

DAMAGED = "damaged data"
_ALIGNMENT = 128


class Memory:
    """Where the decoder's buffers come from. This one has no limit, and allocates afresh."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def budget(self, reserved_bytes: int, decoding_bytes: int, extra_bytes: int) -> int:
        """The bytes that one part should stay within, given what the whole batch needs."""
        return sys.maxsize

    def take(self, workspace_bytes: int, pixel_bytes: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Two flat buffers, valid until the next call."""
        workspace = torch.empty(workspace_bytes, dtype=torch.uint8, device=self.device)
        return workspace, workspace.new_empty(pixel_bytes)


class Decoding:
    """One try at decoding. If it finds damage, the staging must go to Pillow with that, and another try be made."""

    def __init__(self, staging: Staging, rows: NDArray[np.int64], memory: Memory, frames: int = 0) -> None:
        """`rows` says which of the staged images to decode. It may repeat one. Each `frames` in a row are a clip."""
        self.device = memory.device
        self.channels = staging.options.channels
        self.frames = frames
        self._image_sizes = staging.sizes(rows)
        self.sizes = self._image_sizes[::frames] if frames else self._image_sizes
        self._staging, self._rows, self._memory = staging, rows, memory
        self._damaged: list[torch.Tensor] = []  # The flags of each time that it was decoded.

    def decode(
        self, regions: torch.Tensor, reserved_bytes: int, extra_bytes: NDArray[np.int64] | None = None
    ) -> Iterator[tuple[slice, ImageBatch]]:
        staging, native = self._staging, ops(self.device)
        options, offsets = staging.options, staging.offsets(self._rows)
        costs = native.measure_jpeg(staging.records, offsets, regions, options.mode).numpy()
        crops = self._crop_host_pixels(regions)
        for index, crop in crops.items():
            costs[index, 1] = _aligned(crop.size)
        damaged = torch.zeros(len(offsets), dtype=torch.int32, device=self.device)

        for rows, sizes in parts_within(self._memory, costs, reserved_bytes, extra_bytes, self.frames or 1):
            workspace, pixels = self._memory.take(*sizes)
            whole = rows.stop - rows.start == len(costs)
            places, boxes, flags = (each if whole else each[rows] for each in (offsets, regions, damaged))
            layout = native.decode_jpeg(staging.records, places, boxes, options.mode, workspace, pixels, flags)
            if own := {index - rows.start: crop for index, crop in crops.items() if rows.start <= index < rows.stop}:
                self._upload(own, boxes.numpy(), self._image_sizes[rows].numpy(), pixels, layout.numpy(), pin=whole)
            step = options.pixel_bytes
            yield rows, ImageBatch(pixels.as_strided((pixels.numel() // step, self.channels), (step, 1)), layout)
        self._damaged.append(damaged.to("cpu", non_blocking=True))

    def leave_damage_to_pillow(self) -> bool:
        """Returns whether there was any. The work queued on the device must be done."""
        damaged = {row for flags in self._damaged for row in self._rows[flags.numpy() != 0].tolist()}
        for index in damaged:
            self._staging.leave_to_pillow(index, DAMAGED)
        return bool(damaged)

    def _crop_host_pixels(self, regions: torch.Tensor) -> dict[int, NDArray[np.uint8]]:
        crops, host_pixels = {}, self._staging.host_pixels
        for index, row in enumerate(self._rows.tolist() if host_pixels else ()):
            if row in host_pixels:
                top, left, height, width = regions.numpy()[index]
                crops[index] = host_pixels[row][top : top + height, left : left + width]
        return crops

    def _upload(
        self,
        crops: dict[int, NDArray[np.uint8]],
        regions: NDArray[np.int64],
        sizes: NDArray[np.int64],
        pixels: torch.Tensor,
        layout: NDArray[np.int64],
        pin: bool,
    ) -> None:
        """Puts Pillow's pixels at the end of `pixels`, after our decoder's, and into the layout.

        Without `pin` the copy waits, which keeps the parts of a large batch from all being pinned at once.
        """
        total = sum(_aligned(crop.size) for crop in crops.values())
        start, on_gpu = pixels.numel() - total, self.device.type != "cpu"
        gathered = torch.empty(total, dtype=torch.uint8, device="cpu", pin_memory=pin) if on_gpu else pixels[start:]
        at = 0
        for row, crop in crops.items():
            np.copyto(gathered.numpy()[at : at + crop.size].reshape(crop.shape), crop)
            top, left, _, width = regions[row]
            layout[row] = ((start + at) // crop.shape[2] - top * width - left, *sizes[row], width, 1)
            at += _aligned(crop.size)
        if on_gpu:
            pixels[start:].copy_(gathered, non_blocking=True)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def parts_within(
    memory: Memory, costs: NDArray[np.int64], reserved_bytes: int, extra: NDArray[np.int64] | None, frames: int
) -> Iterator[tuple[slice, list[int]]]:
    """Runs of images that fit the budget, or are a single sample, each with the sizes of its two buffers.

    `costs` has those sizes for each image. A sample is `frames` images.
    """
    totals, extra_total = costs.sum(0).tolist(), 0 if extra is None else int(extra.sum())
    budget = memory.budget(reserved_bytes, sum(totals), extra_total)
    if sum(totals) + extra_total <= budget:
        yield slice(0, len(costs)), totals
        return
    start, ends = 0, (costs.sum(1) + (0 if extra is None else extra)).cumsum()[frames - 1 :: frames]
    while start < len(ends):
        done = int(ends[start - 1]) if start else 0
        stop = max(start + 1, int(np.searchsorted(ends, done + budget, side="right")))
        rows = slice(start * frames, stop * frames)
        yield rows, costs[rows].sum(0).tolist()
        start = stop
