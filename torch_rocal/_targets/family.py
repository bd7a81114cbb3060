"""Targets of one kind and type from all samples of a batch, in one array."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._plan.geometry import Warp
from torch_rocal._targets.transfer import concatenate
from torch_rocal._targets.values import Target

Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]

CPU = torch.device("cpu")


class Entry(NamedTuple):
    target: Target
    number: int  # Among all targets of the batch.
    owner: int  # Its sample.
    first_row: int  # The rows of all targets are numbered in one run.


class Family:
    """Its elements are single boxes, points or planes. Those of a row that was dropped stay until the end."""

    element_dims = 0

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.dtype = entries[0].target.data.dtype
        shapes = [entry.target.data.shape[: entry.target.data.dim() - self.element_dims] for entry in entries]
        self._row_shapes = [shape[1:] if shape else None for shape in shapes]
        counts, widths = np.array([[math.prod(shape), math.prod(shape[1:])] for shape in shapes]).T
        self.entry_owners, first_rows = np.array([[entry.owner, entry.first_row] for entry in entries]).T
        # For each element: its entry, its sample and its row.
        self.members = np.repeat(np.arange(len(entries)), counts)
        self.owners = self.entry_owners[self.members]
        ranks = np.arange(len(self.members)) - (counts.cumsum() - counts)[self.members]
        self.rows = first_rows[self.members] + ranks // widths[self.members]

    def cast(self, dtype: torch.dtype, alive: Flags) -> None:
        raise NotImplementedError

    def results(self, alive: Flags, counts: list[int], sizes: list[tuple[int, int]]) -> Iterator[Target]:
        """One for each entry. `alive` is by row, `counts` has each target's rows that are, and `sizes` is by sample."""
        raise NotImplementedError

    def _split(self, flat: torch.Tensor, counts: list[int], tails: Sequence[tuple[int, ...]]) -> list[torch.Tensor]:
        """`tails` has the shape of each entry's elements."""
        shapes = [
            tail if row is None else (counts[entry.number], *row, *tail)
            for entry, row, tail in zip(self.entries, self._row_shapes, tails, strict=True)
        ]
        parts = flat.split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


class Labels(Family):
    def results(self, alive: Flags, counts: list[int], sizes: list[tuple[int, int]]) -> Iterator[Target]:
        flat = concatenate([entry.target.data for entry in self.entries], CPU)[torch.from_numpy(alive[self.rows])]
        for entry, data in zip(self.entries, self._split(flat, counts, [()] * len(self.entries)), strict=True):
            yield entry.target.holding(data)


class Coordinates(Family):
    """Boxes or points, on the CPU. As in torchvision, each step rounds them to their own dtype.

    Steps take tables with a row for each sample. `sides` are (width, height), and `chosen` says who takes the step.
    """

    element_dims = 1

    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__(entries)
        width = entries[0].target.data.shape[-1]
        self._load(concatenate([entry.target.data for entry in entries], CPU).view(-1, width))

    def crop(self, corners: Integers, sides: Integers, chosen: Flags) -> None:
        """`corners` are (left, top), and `sides` are the new ones."""
        raise NotImplementedError

    def flip(self, axis: int, sides: Integers, chosen: Flags) -> None:
        raise NotImplementedError

    def resize(self, before: Integers, after: Integers, chosen: Flags) -> None:
        at = chosen[self.owners]
        factors = np.tile((after / before).astype(self.values.dtype), self.values.shape[1] // 2)
        self._store(at, self.values[at] * factors[self.owners[at]])

    def warp(self, warp: Warp, before: Integers, after: Integers, chosen: Flags) -> None:
        raise NotImplementedError

    def cast(self, dtype: torch.dtype, alive: Flags) -> None:
        self._load(torch.from_numpy(self.values).to(dtype))

    def results(self, alive: Flags, counts: list[int], sizes: list[tuple[int, int]]) -> Iterator[Target]:
        flat = torch.from_numpy(self.values[alive[self.rows]]).to(self.dtype).flatten()
        parts = self._split(flat, counts, [self.values.shape[1:]] * len(self.entries))
        for member, (entry, data) in enumerate(zip(self.entries, parts, strict=True)):
            yield entry.target.holding(data, canvas_size=sizes[entry.owner], **self._attributes(member))

    def _attributes(self, member: int) -> dict[str, Any]:
        return {}

    def _load(self, values: torch.Tensor) -> None:
        self.dtype = values.dtype
        self.values: Floats = (values if self.dtype == torch.float64 else values.float()).numpy()

    def _store(self, at: Flags, values: Floats) -> None:
        values = values.astype(self.values.dtype)
        if self.dtype not in (torch.float32, torch.float64):
            values = torch.from_numpy(values).to(self.dtype).float().numpy()
        self.values[at] = values
