"""Boxes whose sides follow the axes. They stay in their own format, since integers would not survive a conversion."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_rocal._plan.geometry import Warp
from torch_rocal._targets.family import Coordinates, Entry, Flags, Floats, Integers
from torch_rocal._targets.warps import move_boxes

UPRIGHT_FORMATS = ("XYXY", "XYWH", "CXCYWH")
ROTATED_FORMATS = ("XYWHR", "CXCYWHR", "XYXYXYXY")


class Boxes(Coordinates):
    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__(entries)
        self.format = entries[0].target.attributes["format"]
        self._modes = np.array([entry.target.attributes["clamping_mode"] for entry in entries], object)

    def crop(self, corners: Integers, sides: Integers, chosen: Flags) -> None:
        at = chosen[self.owners]
        shifts = np.concatenate([corners, corners * (self.format.name == "XYXY")], axis=1)
        self._store(at, self.values[at] - shifts[self.owners[at]])
        self.clamp(sides, chosen)

    def flip(self, axis: int, sides: Integers, chosen: Flags) -> None:
        at = chosen[self.owners]
        values, lengths = self.values[at], sides[self.owners[at], axis]
        if self.format.name == "XYXY":
            values[:, [axis, axis + 2]] = lengths[:, None] - values[:, [axis + 2, axis]]
        else:
            values[:, axis] = lengths - (values[:, axis] + values[:, axis + 2] * (self.format.name == "XYWH"))
        self._store(at, values)

    def warp(self, warp: Warp, before: Integers, after: Integers, chosen: Flags) -> None:
        at = chosen[self.owners]
        moved = move_boxes(warp, self._to_corners(self.values[at]), self.owners[at], before)
        clamped = np.clip(moved, 0, np.tile(after, 2)[self.owners[at]])
        self._store(at, self._from_corners(np.where(self._are_clamped()[at, None], clamped, moved)))

    def clamp(self, sides: Integers, chosen: Flags, mode: str = "auto") -> None:
        at = chosen[self.owners] & (self._are_clamped() | (mode != "auto"))
        limits = np.tile(sides, 2)[self.owners[at]].astype(self.values.dtype)
        self._store(at, self._from_corners(np.clip(self._to_corners(self.values[at]), 0, limits)))

    def set_clamping_mode(self, mode: str | None, chosen: Flags) -> None:
        self._modes[chosen[self.entry_owners]] = mode

    def convert(self, name: str) -> None:
        if (name in ROTATED_FORMATS) != (self.format.name in ROTATED_FORMATS):
            raise ValueError(f"{self.format.name} boxes cannot become {name}: only one of the formats is rotated")
        if name != self.format.name:
            self._convert(type(self.format)[name])

    def corners(self) -> Floats:
        """Left, top, right and bottom."""
        corners = self._to_corners(self.values)
        return corners if self.dtype.is_floating_point else np.trunc(corners)

    def are_sane(self, sides: Integers, min_size: float, min_area: float) -> Flags:
        corners = self.corners()
        lengths = corners[:, 2:] - corners[:, :2]
        are_inside = ((corners >= 0) & (corners <= np.tile(sides, 2)[self.owners])).all(1)
        return are_inside & (lengths >= min_size).all(1) & (lengths.prod(1) >= min_area)

    def _convert(self, format: Any) -> None:
        corners, self.format = self.corners(), format
        values = self._from_corners(corners)
        self._store(np.ones(len(values), bool), values if self.dtype.is_floating_point else np.floor(values))

    def _attributes(self, member: int) -> dict[str, Any]:
        return {"format": self.format, "clamping_mode": self._modes[member]}

    def _are_clamped(self) -> Flags:
        return self._modes.astype(bool)[self.members]

    def _to_corners(self, values: Floats) -> Floats:
        if self.format.name == "XYXY":
            return values
        starts = values[:, :2] if self.format.name == "XYWH" else values[:, :2] - values[:, 2:] / 2
        return np.concatenate([starts, starts + values[:, 2:]], axis=1)

    def _from_corners(self, corners: Floats) -> Floats:
        if self.format.name == "XYXY":
            return corners
        lengths = corners[:, 2:] - corners[:, :2]
        places = corners[:, :2] if self.format.name == "XYWH" else corners[:, :2] + lengths / 2
        return np.concatenate([places, lengths], axis=1)
