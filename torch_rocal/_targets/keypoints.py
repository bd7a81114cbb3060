"""Keypoints, which no step clamps unless it is asked to."""

import numpy as np

from torch_rocal._plan.geometry import Warp
from torch_rocal._targets.family import Coordinates, Flags, Integers
from torch_rocal._targets.warps import move_points


class KeyPoints(Coordinates):
    def crop(self, corners: Integers, sides: Integers, chosen: Flags) -> None:
        at = chosen[self.owners]
        self._store(at, self.values[at] - corners[self.owners[at]])

    def flip(self, axis: int, sides: Integers, chosen: Flags) -> None:
        at = chosen[self.owners]
        values = self.values[at]
        values[:, axis] = sides[self.owners[at], axis] - 1 - values[:, axis]
        self._store(at, values)

    def warp(self, warp: Warp, before: Integers, after: Integers, chosen: Flags) -> None:
        at = chosen[self.owners]
        self._store(at, move_points(warp, self.values[at, None], self.owners[at], before)[:, 0])

    def clamp(self, sides: Integers, chosen: Flags) -> None:
        at = chosen[self.owners]
        self._store(at, np.clip(self.values[at], 0, sides[self.owners[at]] - 1))

    def are_inside(self, sides: Integers) -> Flags:
        return ((self.values >= 0) & (self.values < sides[self.owners])).all(1)
