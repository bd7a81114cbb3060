"""The boxes and polygons of a batch, which follow its images' steps as whole arrays."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._plan.geometry import Flags, Floats, Integers, Move


@dataclasses.dataclass
class Polygons:
    points: Floats  # As (x, y), polygon after polygon.
    lengths: Integers  # In points.
    objects: Integers  # The box of each, in rising order.

    def select(self, kept: Flags) -> "Polygons":
        """Those of the boxes that are kept."""
        stays = kept[self.objects]
        return Polygons(
            self.points[stays.repeat(self.lengths)], self.lengths[stays], (kept.cumsum() - 1)[self.objects[stays]]
        )


@dataclasses.dataclass
class Objects:
    """It is told of each `Move`. It never writes to an array, so copies may share theirs."""

    boxes: Floats  # Left, top, right and bottom, in pixels.
    labels: Integers
    owners: Integers  # The sample of each, in rising order.
    sides: Integers  # Each image's width and height.
    polygons: Polygons | None = None
    have_moved: bool = False

    @property
    def counts(self) -> Integers:
        return np.bincount(self.owners, minlength=len(self.sides))

    def by_sample(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(rows, self.counts.cumsum()[:-1])

    def shares(self) -> Floats:
        """The boxes, with each image's sides as 1."""
        return self.boxes / np.tile(self.sides, 2)[self.owners]

    def keep(self, kept: Flags) -> None:
        self.boxes, self.labels, self.owners = self.boxes[kept], self.labels[kept], self.owners[kept]
        self.polygons = self.polygons and self.polygons.select(kept)

    def __call__(self, move: Move) -> None:
        self.have_moved |= bool(move.chosen.any())
        if move.kind == "flip":
            flipped = move.chosen[:, None] & (move.parameters == [0, 1])
            return self._move(1 - 2 * flipped, self.sides * flipped)
        after = np.where(move.chosen[:, None], move.after, move.before)
        if move.kind == "resize":
            self._move(after / self.sides, np.zeros_like(after))
            self.sides = after
            return None
        if move.kind == "crop":
            self._move(np.ones_like(after), -move.parameters)
        else:
            self.boxes = move.warped(self.boxes, self.owners)
            if polygons := self.polygons:
                self.polygons = dataclasses.replace(
                    polygons, points=move.warped(polygons.points, self._point_owners(polygons))
                )
        return self._clip(after)

    def _move(self, factors: NDArray[Any], shifts: NDArray[Any]) -> None:
        corners = self.boxes.reshape(-1, 2, 2) * factors[self.owners, None] + shifts[self.owners, None]
        self.boxes = np.concatenate([corners.min(1), corners.max(1)], axis=1)
        if polygons := self.polygons:
            owners = self._point_owners(polygons)
            self.polygons = dataclasses.replace(polygons, points=polygons.points * factors[owners] + shifts[owners])

    def _clip(self, sides: Integers) -> None:
        """Drops the boxes of which nothing is left."""
        self.sides, self.boxes = sides, np.clip(self.boxes, 0, np.tile(sides, 2)[self.owners])
        self.keep((self.boxes[:, 2:] - self.boxes[:, :2]).min(1) > 0)

    def _point_owners(self, polygons: Polygons) -> Integers:
        return self.owners[polygons.objects].repeat(polygons.lengths)


def runs(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """The numbers in all of those ranges, and the range that each is from."""
    counts = ends - starts
    owners = np.arange(len(counts)).repeat(counts)
    return np.arange(len(owners)) + (ends - counts.cumsum())[owners], owners
