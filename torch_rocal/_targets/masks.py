"""Masks, whose planes go through the images' kernels as one ragged batch.

Nearest-neighbour steps only move values. So each byte of a value travels by itself, and every dtype stays exact.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torch_rocal._batch import ImageBatch
from torch_rocal._plan.geometry import Choose, Fills
from torch_rocal._plan.pending import Pending
from torch_rocal._targets.family import Entry, Family, Flags
from torch_rocal._targets.transfer import concatenate
from torch_rocal._targets.values import Target

# Applies a step to the planes. It is given what turns a table by sample into one by plane, and the planes' fill.
Apply = Callable[[Pending, Choose, Fills], None]


class _Step(NamedTuple):
    apply: Apply
    where: torch.Tensor | None
    fill: torch.Tensor


class Masks(Family):
    """Steps wait until their result is needed, by when some planes may have been dropped."""

    element_dims = 2

    def __init__(self, entries: Sequence[Entry], device: torch.device) -> None:
        super().__init__(entries)
        self._device = device
        self._planes: ImageBatch | None = None
        self._steps: list[_Step] = []

    def add(self, apply: Apply, where: torch.Tensor | None, fills: Fills | None = None) -> None:
        self._steps.append(_Step(apply, where, self._checked_fill(fills.masks if fills else None)))

    def cast(self, dtype: torch.dtype, alive: Flags) -> None:
        if dtype != self.dtype:
            planes = self._run(alive)
            self._planes, self.dtype = ImageBatch(planes._data.to(dtype), planes._layout), dtype

    def results(self, alive: Flags, counts: list[int], sizes: list[tuple[int, int]]) -> Iterator[Target]:
        flat = self._run(alive)._data.to(self.dtype).flatten()
        parts = self._split(flat, counts, [sizes[entry.owner] for entry in self.entries])
        return (entry.target.holding(data) for entry, data in zip(self.entries, parts, strict=True))

    def _checked_fill(self, values: tuple[float, ...] | None) -> torch.Tensor:
        if values is not None and len(values) != 1:
            raise ValueError(f"masks take one fill value, not {values}; give fill as a dict with an entry for Mask")
        value = values[0] if values else 0
        if not self.dtype.is_floating_point and self.dtype != torch.bool:
            limits = torch.iinfo(self.dtype)
            if not limits.min <= value <= limits.max:
                raise ValueError(f"a mask of {self.dtype} cannot be filled with {value:g}")
        return torch.tensor([value], dtype=torch.float64, device="cpu").to(self.dtype)

    def _gather(self) -> ImageBatch:
        masks = [entry.target.data for entry in self.entries]
        is_wide_integer = self.dtype.itemsize > 1 and not self.dtype.is_floating_point
        if is_wide_integer and all(map(_fits_a_byte, masks + [step.fill for step in self._steps])):
            masks = [mask.to(torch.uint8) for mask in masks]
        heights, widths = np.array([mask.shape[-2:] for mask in masks])[self.members].T
        areas = heights * widths
        layout = np.stack([areas.cumsum() - areas, heights, widths, widths, np.ones_like(widths)], axis=1)
        return ImageBatch(concatenate(masks, self._device).unsqueeze(1), torch.from_numpy(layout))

    def _run(self, alive: Flags) -> ImageBatch:
        """The planes that are alive, one after the other. They may be uint8 in place of a wider type."""
        planes, kept = self._gather() if self._planes is None else self._planes, alive[self.rows]
        if self._steps or not kept.all():
            self.members, self.owners, self.rows = self.members[kept], self.owners[kept], self.rows[kept]
            layout, dtype = planes._layout[torch.from_numpy(kept)], planes.dtype
            if not len(layout):
                planes = ImageBatch(planes._data.new_empty((0, 1)), layout)
            else:
                lanes = planes._data.flatten().view(torch.uint8).view(-1, dtype.itemsize).split(1, dim=1)
                moved = [self._move(ImageBatch(lane, layout), number, dtype) for number, lane in enumerate(lanes)]
                data = torch.cat([each._data for each in moved], dim=1) if len(moved) > 1 else moved[0]._data
                planes = ImageBatch(data.flatten().view(dtype).unsqueeze(1), moved[0]._layout)
        self._planes, self._steps = planes, []
        return planes

    def _move(self, source: ImageBatch, byte: int, dtype: torch.dtype) -> ImageBatch:
        planes, owners = Pending(source), torch.from_numpy(self.owners)
        if not self._steps:  # A copy closes the gaps that dropped planes left.
            planes.crop(torch.nn.functional.pad(planes.sizes, (2, 0)), None)
        for apply, where, fill in self._steps:
            planes.where = None if where is None else where[owners]
            apply(planes, lambda table: table[owners], Fills((float(fill.to(dtype).view(torch.uint8)[byte]),)))
        result = planes.finish()
        assert isinstance(result, ImageBatch)
        return result


def _fits_a_byte(integers: torch.Tensor) -> bool:
    """False if finding out would wait for a GPU."""
    return integers.is_cpu and 0 <= integers.numpy().min(initial=0) <= integers.numpy().max(initial=0) <= 255
