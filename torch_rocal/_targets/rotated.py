"""Rotated boxes, which go through torchvision's own functions one sample at a time. Importing this imports those."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional

from torch_rocal._plan.geometry import Warp
from torch_rocal._targets.boxes import Boxes
from torch_rocal._targets.family import Flags, Floats, Integers
from torch_rocal._targets.values import unwrap
from torch_rocal._targets.warps import move_points


class RotatedBoxes(Boxes):
    def crop(self, corners: Integers, sides: Integers, chosen: Flags) -> None:
        self._change(
            lambda boxes, owner: functional.crop(boxes, *_down_first(corners[owner]), *_down_first(sides[owner])),
            sides,
            chosen,
        )

    def flip(self, axis: int, sides: Integers, chosen: Flags) -> None:
        flip = functional.vertical_flip if axis else functional.horizontal_flip
        self._change(lambda boxes, _: flip(boxes), sides, chosen)

    def resize(self, before: Integers, after: Integers, chosen: Flags) -> None:
        self._change(lambda boxes, owner: functional.resize(boxes, _down_first(after[owner])), before, chosen)

    def warp(self, warp: Warp, before: Integers, after: Integers, chosen: Flags) -> None:
        if warp.kind not in ("project", "displace"):
            raise TypeError(f"rotated boxes cannot follow a {warp.kind} warp, which bends their sides")

        def move(points: torch.Tensor, owner: int) -> torch.Tensor:
            return torch.from_numpy(move_points(warp, points.numpy().reshape(1, -1, 2), np.array([owner]), before))

        def project(boxes: Any, owner: int) -> Any:
            corners = _in_format(boxes, "XYXYXYXY")
            corners.copy_(move(unwrap(corners), owner).view(-1, 8))
            # A crop makes rectangles of them again, and clamps those.
            return _in_format(functional.crop(corners, 0, 0, *boxes.canvas_size), self.format)

        def displace(boxes: Any, owner: int) -> Any:
            centred = _in_format(boxes, "CXCYWHR")
            centred[:, :2] = move(centred[:, :2].ceil(), owner)[0]
            return _in_format(functional.clamp_bounding_boxes(centred), self.format)

        self._change(project if warp.kind == "project" else displace, after, chosen)

    def clamp(self, sides: Integers, chosen: Flags, mode: str = "auto") -> None:
        self._change(lambda boxes, _: functional.clamp_bounding_boxes(boxes, clamping_mode=mode), sides, chosen)

    def corners(self) -> Floats:
        raise TypeError(f"this transform takes no rotated boxes, but these are {self.format.name}")

    def are_sane(self, sides: Integers, min_size: float, min_area: float) -> Flags:
        sane = np.ones(len(self.values), bool)
        for at, boxes, _ in self._each(sides, np.ones(len(sides), bool)):
            sane[at] = functional.sanitize_bounding_boxes(boxes, min_size=min_size, min_area=min_area)[1].numpy()
        return sane

    def _convert(self, format: Any) -> None:
        values = functional.convert_bounding_box_format(torch.from_numpy(self.values), self.format, format)
        self._load(values.to(self.dtype))
        self.format = format

    def _each(self, sides: Integers, chosen: Flags) -> Iterator[tuple[Flags, Any, int]]:
        for member, entry in enumerate(self.entries):
            if chosen[entry.owner] and (at := self.members == member).any():
                size = tuple(_down_first(sides[entry.owner]))
                values = torch.from_numpy(self.values[at])
                yield at, tv_tensors.BoundingBoxes(values, canvas_size=size, **self._attributes(member)), entry.owner

    def _change(self, function: Callable[[Any, int], Any], sides: Integers, chosen: Flags) -> None:
        for at, boxes, owner in self._each(sides, chosen):
            self._store(at, unwrap(function(boxes, owner)).numpy())


def _down_first(pair: Integers) -> list[int]:
    return pair[::-1].tolist()


def _in_format(boxes: Any, format: Any) -> Any:
    return functional.convert_bounding_box_format(boxes, new_format=format)
