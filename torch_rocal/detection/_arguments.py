"""Checks the constructors' arguments, and brings each to one form."""

import math
import numbers
from collections.abc import Sequence

import torch

Anchors = torch.Tensor | Sequence[Sequence[float]] | Sequence[float]


def anchor_table(anchors: Anchors) -> torch.Tensor:
    """A float32 copy of (A, 4)."""
    if isinstance(anchors, torch.Tensor) and anchors.requires_grad:
        raise ValueError("anchors must not require grad")
    check_corners(anchors, "anchors")
    table = torch.as_tensor(anchors, dtype=torch.float32).as_subclass(torch.Tensor)
    if table.numel() == 0 or not (table.shape[1:] == (4,) or (table.ndim == 1 and len(table) % 4 == 0)):
        raise ValueError(f"anchors must be (A, 4) or a flat list of 4 * A numbers, not of shape {tuple(table.shape)}")
    table = table.reshape(-1, 4).clone(memory_format=torch.contiguous_format)
    sound = table.isfinite().all(1) & (table[:, 2:] > table[:, :2]).all(1)
    if not sound.all():
        index = int(sound.int().argmin())
        raise ValueError(
            f"anchor {index} is {table[index].tolist()}, but must be a finite left, top, right and bottom with an area"
        )
    return table


def check_corners(boxes: object, name: str) -> None:
    """Refuses torchvision's `BoundingBoxes` in a format other than left, top, right, bottom."""
    if isinstance(boxes, torch.Tensor) and hasattr(boxes, "format") and boxes.format.name != "XYXY":
        raise ValueError(
            f"{name} are in the format {boxes.format.name}; convert them to XYXY, as ConvertBoundingBoxFormat does"
        )


def fraction(value: float, name: str) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def positive(value: float, name: str) -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return float(value)


def four_numbers(values: Sequence[float], name: str) -> tuple[float, ...]:
    items = values.tolist() if hasattr(values, "tolist") else values
    if not (
        isinstance(items, Sequence)
        and len(items) == 4
        and all(isinstance(item, numbers.Real) and math.isfinite(item) for item in items)
    ):
        raise ValueError(f"{name} must be four finite numbers, for x, y, width and height, not {values!r}")
    return tuple(float(item) for item in items)


def flag(value: bool, name: str) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return value
