"""Gathers the masks of a job that are still files. They are its last group, which the others' targets point into."""

import numpy as np

from torch_rocal._codecs.codec import Numbers
from torch_rocal._codecs.inputs import Inputs, concatenate, gather
from torch_rocal._engine.groups import Column, Group
from torch_rocal._plan.objects import Columnar, MaskColumn
from torch_rocal._plan.targets import ADDRESS, IN_FILE, STORAGE, TargetTable
from torch_rocal._targets.values import Target


class MaskFiles:
    def __init__(self) -> None:
        self._parts: list[Inputs] = []
        self._owners: list[Numbers] = []

    def add(self, group: Group, column: Column, table: TargetTable | None) -> None:
        """`table` is that of the column's first step with targets, if a lane takes it.

        The masks of later steps are added too, so that a bad one makes a bad sample.
        """
        if table is not None:
            rows = np.flatnonzero(table.rows[:, STORAGE] == IN_FILE)
            table.rows[rows, ADDRESS] = sum(map(len, self._parts)) + np.arange(len(rows))
        for _, passed in sorted(column.passed.items()):
            if isinstance(passed, MaskColumn):
                self._parts.append(passed.files)
                self._owners.append(group.owners)
            elif not isinstance(passed, Columnar):
                found = [
                    (row, target.file)
                    for row, each in enumerate(passed)
                    for target in each.targets
                    if isinstance(target, Target) and target.file is not None
                ]
                if found:
                    names = [file.name or f"the mask of {group.inputs.name(row)}" for row, file in found]
                    self._parts.append(gather([file.source for _, file in found], names))
                    self._owners.append(group.owners[[row for row, _ in found]])

    def groups(self) -> list[Group]:
        return [Group(np.concatenate(self._owners), concatenate(self._parts), [], "STORED")] if self._parts else []
