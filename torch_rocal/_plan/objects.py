"""The targets of a whole batch as a few arrays, from a reader that has them so. No sample needs tensors of its own."""

import dataclasses
from typing import Any

import numpy as np
import torch

from torch_rocal._plan import targets as columns
from torch_rocal._plan.geometry import Integers
from torch_rocal._plan.targets import TargetTable, extra_of, form_of
from torch_rocal._targets.columns import MIRRORS, Mirror
from torch_rocal._targets.values import KEYPOINTS, LABELS, MASK, SPATIAL, VISIBILITY, Sample, Target


class Columnar:
    def table(self, getters: int) -> TargetTable:
        """`getters` counts the transform's `labels_getter`s."""
        raise NotImplementedError

    def target_of(self, row: int, targets: list[Target]) -> Any:
        """What that sample has beside its image, given what has become of its targets."""
        raise NotImplementedError


@dataclasses.dataclass
class MaskColumn(Columnar):
    """Each sample has one mask, which is a file."""

    files: Any
    form: Target

    def table(self, getters: int) -> TargetTable:
        sample, count = Sample([self.form], ((),) * getters), len(self.files)
        rows = TargetTable.of([sample]).rows.repeat(count, 0)
        rows[:, columns.OWNER] = np.arange(count)
        return TargetTable([sample] * count, rows, None)

    def target_of(self, row: int, targets: list[Target]) -> torch.Tensor:
        return targets[0].tensor()


@dataclasses.dataclass
class ObjectColumns(Columnar):
    """Each target has a row for each object, sample after sample. The labels are those that a sanitizing step drops."""

    targets: dict[str, Target]
    counts: Integers  # Of each sample's objects.
    sizes: Integers  # Each image's height and width.
    others: list[dict[str, Any]]  # What else each sample's dict has.
    # A mask's data has where each object's packed segmentation starts and ends in these bytes.
    segmentations: Any = None
    mirrors: list[Mirror] | None = None  # For each object's keypoints.

    def table(self, getters: int) -> TargetTable:
        kept = list(self.targets.values())
        forms = [
            each.holding(torch.empty((len(each.data), 0, 0), dtype=torch.uint8, device="cpu"))
            if each.kind == MASK
            else each
            for each in kept
        ]
        whole = Sample(forms, (tuple(n for n, each in enumerate(forms) if each.kind == LABELS),) * getters)
        starts = self.counts.cumsum() - self.counts
        rows = np.zeros((len(starts), len(forms), columns.STORAGE + 1), np.int64)
        rows[..., columns.OWNER], rows[..., columns.ROWS] = np.arange(len(starts))[:, None], self.counts[:, None]
        for number, target in enumerate(kept):
            own, data = rows[:, number], target.data
            own[:, columns.ADDRESS] = data.data_ptr() + starts * (data.shape[1:].numel() * data.itemsize)
            own[:, columns.KIND : columns.STORAGE] = form_of(whole, number, 0)
            if target.kind in SPATIAL:
                own[:, columns.HEIGHT : columns.WIDTH + 1] = self.sizes
            if target.kind == MASK:
                own[:, columns.EXTRA], own[:, columns.STORAGE] = self.segmentations.ctypes.data, columns.SEGMENTATIONS
        samples, orders = [whole] * len(starts), []
        for owner, (start, count) in enumerate(zip(starts.tolist(), self.counts.tolist(), strict=True)):
            if self.mirrors is None:
                break
            points = [number for number, each in enumerate(forms) if each.kind in (KEYPOINTS, VISIBILITY)]
            samples[owner] = sample = Sample(forms[:], whole.labels)
            for number in points:
                part = slice(start, start + count)
                sample.targets[number] = forms[number].holding(
                    forms[number].data[part], **{MIRRORS: tuple(self.mirrors[part])}
                )
            if (order := extra_of(sample, points[0])) is not None:
                orders.append(order)
                rows[owner, points, columns.EXTRA] = order.ctypes.data
        return TargetTable(samples, rows.reshape(-1, rows.shape[2]), (self, orders))

    def target_of(self, row: int, targets: list[Target]) -> dict[str, Any]:
        return self.others[row] | {key: target.tensor() for key, target in zip(self.targets, targets, strict=True)}
