"""Describes a batch's targets to the native planner, and makes tensors of what that gives back."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_rocal._errors import SampleError
from torch_rocal._plan.geometry import Integers
from torch_rocal._targets.columns import MIRRORS
from torch_rocal._targets.transfer import move_together
from torch_rocal._targets.values import (
    AREAS,
    BOXES,
    COLUMNS,
    KEYPOINTS,
    LABELS,
    MASK,
    SPATIAL,
    VISIBILITY,
    Sample,
    Target,
)

# These follow the enums and `Stored` in csrc/host/plan/target.h.
KINDS = (*SPATIAL, *COLUMNS, LABELS)
DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
DTYPES += (torch.float16, torch.bfloat16, torch.float32, torch.float64)  # type: ignore[assignment]
UPRIGHT_FORMATS, ROTATED_FORMATS = ("XYXY", "XYWH", "CXCYWH"), ("XYWHR", "CXCYWHR", "XYXYXYXY")
CLAMPING_MODES = (None, "soft", "hard")
OWNER, ADDRESS, ROWS, HEIGHT, WIDTH, EXTRA, KIND = range(7)
STORAGE = 15
ON_HOST, ON_DEVICE, SEGMENTATIONS, IN_FILE = range(4)
SANE = "_sane"  # The attribute of rotated boxes that says which rows the next sanitizing step keeps.

_NUMBERS = {dtype: number for number, dtype in enumerate(DTYPES)} | {torch.uint16: 3, torch.uint32: 4, torch.uint64: 5}
_NO_ROWS = _NO_PARTNER = _LEFT_OUT = -1
_PIXELS_COUNTED_AT_ONCE = 4 << 20  # Torch takes nine bytes for each.
_CPU = torch.device("cpu")


def is_rotated(target: Target) -> bool:
    return target.kind == BOXES and target.attributes["format"].name in ROTATED_FORMATS


class Traits(NamedTuple):
    """All that a transform's ops depend on of its targets."""

    kinds: frozenset[str]
    mask_dtypes: frozenset[torch.dtype]
    box_formats: frozenset[str]

    @staticmethod
    def of(targets: Sequence[Target]) -> "Traits":
        return Traits(
            frozenset(target.kind for target in targets),
            frozenset(target.data.dtype for target in targets if target.kind == MASK),
            frozenset(target.attributes["format"].name for target in targets if target.kind == BOXES),
        )

    @property
    def has_rotated_boxes(self) -> bool:
        return not self.box_formats.isdisjoint(ROTATED_FORMATS)


class TargetTable:
    """`rows` has a `Stored` for each target. `samples` has the targets, of which `results` needs only the forms."""

    def __init__(self, samples: Sequence[Sample], rows: Integers, owners: object) -> None:
        """`owners` keeps alive what the rows point to."""
        self.samples, self.rows, self._owners = samples, rows, owners

    @staticmethod
    def of(samples: Sequence[Sample], device: torch.device = _CPU) -> "TargetTable":
        """Masks that are on `device` stay there."""
        given = [target for sample in samples for target in sample.targets]
        stays = [target.kind == MASK and target.data.device == device for target in given]
        moved = iter(move_together([each.data for each, stay in zip(given, stays, strict=True) if not stay], _CPU))
        owners: list[Any] = [
            (each.data if stay else next(moved)).contiguous() for each, stay in zip(given, stays, strict=True)
        ]
        rows, tensors = [], iter(owners[:])
        for owner, sample in enumerate(samples):
            for number, target in enumerate(sample.targets):
                data, extra = next(tensors), extra_of(sample, number)
                owners.append(extra)
                size = target.size or (0, 0)
                place = (owner, data.data_ptr(), data.shape[0] if target.has_rows else _NO_ROWS, *size)
                storage = IN_FILE if target.file else ON_HOST if data.is_cpu else ON_DEVICE
                rows.append(
                    (*place, 0 if extra is None else extra.ctypes.data, *form_of(sample, number, owner), storage)
                )
        return TargetTable(samples, np.array(rows, np.int64).reshape(-1, STORAGE + 1), owners)

    def results(self, made: Sequence[torch.Tensor], owners: Sequence[int]) -> list[Sample]:
        """`made` is what `write_targets` in csrc/ops/targets.h gave for those samples."""
        reader, firsts = _Results(*made), self.rows[:, OWNER].searchsorted(owners).tolist()
        given_rows = self.rows[:, ROWS].tolist()
        return [
            reader.sample(self.samples[owner], given_rows[first : first + len(self.samples[owner].targets)], place)
            for place, (owner, first) in enumerate(zip(owners, firsts, strict=True))
        ]


class _Outcome(NamedTuple):
    """As in csrc/ops/targets.cpp."""

    offset: int
    rows: int
    height: int
    width: int
    number: int
    format: int
    clamping: int
    is_mirrored: int
    first_flag: int
    estimates: int


class _Results:
    """Makes each target a view of the native buffers, sample after sample."""

    def __init__(self, table: torch.Tensor, flags: torch.Tensor, values: torch.Tensor, masks: torch.Tensor) -> None:
        self._outcomes, self._flags, self._buffers = map(_Outcome._make, table.tolist()), flags, (values, masks)
        self._typed: dict[tuple[bool, torch.dtype], torch.Tensor] = {}

    def sample(self, given: Sample, given_rows: list[int], place: int) -> Sample:
        outcomes = list(itertools.islice(self._outcomes, len(given.targets)))
        targets = []
        for number, (target, outcome) in enumerate(zip(given.targets, outcomes, strict=True)):
            attributes = _attributes_after(target, outcome)
            if target.kind in (KEYPOINTS, VISIBILITY) and (mirrors := _mirrors(given, number)):
                if outcome.is_mirrored and (fault := _fault_of(mirrors, target)):
                    raise SampleError(place, f"is mirrored, but {fault}")
                if len(mirrors) == given_rows[number]:
                    alive = self._flags[outcome.first_flag : outcome.first_flag + len(mirrors)].tolist()
                    attributes = attributes | {MIRRORS: tuple(itertools.compress(mirrors, alive))}
            targets.append(Target(target.kind, self._data(target, outcome), target.cls, attributes, target.is_pure))
        for number, outcome in enumerate(outcomes):
            if outcome.estimates != _LEFT_OUT and (masks := _beside(given, number, MASK, 3)) is not None:
                targets[number] = _measured(targets[number], targets[masks].data, self._buffers[0][outcome.estimates :])
        return Sample(targets, given.labels)

    def _data(self, target: Target, outcome: _Outcome) -> torch.Tensor:
        if outcome.offset == _LEFT_OUT:
            return target.data
        is_mask, dtype, shape = target.kind == MASK, target.data.dtype, [*target.data.shape]
        if (target.kind in (BOXES, KEYPOINTS) or target.file) and outcome.number != _NUMBERS[dtype]:
            dtype = DTYPES[outcome.number]
        if (is_mask, dtype) not in self._typed:
            self._typed[is_mask, dtype] = self._buffers[is_mask].view(dtype)
        if is_mask:
            shape[-2:] = outcome.height, outcome.width
        if target.has_rows:
            shape[0] = outcome.rows
        return self._typed[is_mask, dtype].as_strided(shape, _strides(shape), outcome.offset // dtype.itemsize)


def _attributes_after(target: Target, outcome: _Outcome) -> dict[str, Any]:
    if target.kind not in (BOXES, KEYPOINTS):
        return target.attributes
    attributes: dict[str, Any] = target.attributes | {"canvas_size": (outcome.height, outcome.width)}
    if target.kind == BOXES:
        attributes.pop(SANE, None)
        attributes["clamping_mode"] = CLAMPING_MODES[outcome.clamping]
        if outcome.format < len(UPRIGHT_FORMATS):
            attributes["format"] = type(attributes["format"])[UPRIGHT_FORMATS[outcome.format]]
    return attributes


def form_of(sample: Sample, number: int, owner: int) -> tuple[int, ...]:
    """The columns of a target's row from `KIND` up to `STORAGE`."""
    target = sample.targets[number]
    kind, data, form, clamping = target.kind, target.data, 0, 0
    if data.dtype not in _NUMBERS and kind not in (LABELS, COLUMNS[-1]):
        raise SampleError(owner, f"has {kind} of {data.dtype}, which cannot follow a transform")
    if kind == BOXES:
        name, clamping = target.attributes["format"].name, CLAMPING_MODES.index(target.attributes["clamping_mode"])
        width = 8 if name == "XYXYXYXY" else 5 if name in ROTATED_FORMATS else 4
        if data.shape[1:] != (width,):
            raise SampleError(owner, f"has {name} boxes of shape {tuple(data.shape)}, not (n, {width})")
        form = (*UPRIGHT_FORMATS, name).index(name)
    partner = _partner(sample, number)
    is_skeleton = kind != AREAS and (partner is not None or (kind == KEYPOINTS and MIRRORS in target.attributes))
    named = sum(1 << getter for getter, numbers in enumerate(sample.labels) if number in numbers)
    row_values = math.prod(data.shape[1 : -2 if kind == MASK else None])
    numbers = KINDS.index(kind), _NUMBERS.get(data.dtype, 0), row_values, data.dtype.itemsize, form, clamping, named
    return *numbers, _NO_PARTNER if partner is None else partner, is_skeleton


def extra_of(sample: Sample, number: int) -> Any:
    target = sample.targets[number]
    if target.kind == BOXES:
        return target.attributes.get(SANE)
    mirrors = _mirrors(sample, number) if target.kind in (KEYPOINTS, VISIBILITY) else None
    return np.array(mirrors, np.int32) if mirrors and _fault_of(mirrors, target) is None else None


def _beside(sample: Sample, number: int, kind: str, dimensions: int) -> int | None:
    """The number of the sample's first target of that kind which describes the same objects, or points."""
    shape = sample.targets[number].data.shape[:2]
    for found, other in enumerate(sample.targets):
        if other.kind == kind and other.data.dim() == dimensions and other.data.shape[: len(shape)] == shape:
            return found
    return None


def _partner(sample: Sample, number: int) -> int | None:
    target = sample.targets[number]
    if target.kind == AREAS:
        boxes = _beside(sample, number, BOXES, 2) if target.data.dim() == 1 else None
        return None if boxes is None or is_rotated(sample.targets[boxes]) else boxes
    sought = {(KEYPOINTS, 3): (VISIBILITY, 2), (VISIBILITY, 2): (KEYPOINTS, 3)}.get((target.kind, target.data.dim()))
    return _beside(sample, number, *sought) if sought else None


def _mirrors(sample: Sample, number: int) -> Any:
    """Those of the keypoints, or else of their visibility."""
    target, partner = sample.targets[number], _partner(sample, number)
    if partner is None:
        return target.attributes.get(MIRRORS) if target.kind == KEYPOINTS else None
    first, second = (target, sample.targets[partner])[:: 1 if target.kind == KEYPOINTS else -1]
    return (second.attributes | first.attributes).get(MIRRORS)


def _fault_of(mirrors: Any, target: Target) -> str | None:
    for reason in (mirror for mirror in mirrors if isinstance(mirror, str)):
        return reason
    known, found = (len(mirrors), len(mirrors[0]), 2), (*target.data.shape, *(2,) * (target.kind == VISIBILITY))
    if known == found:
        return None
    return (
        f"the left and right of its keypoints are known for a shape of {known}, not {found}; "
        "select keypoints after the transform"
    )


def _strides(shape: list[int]) -> list[int]:
    strides = [1] * len(shape)
    for dimension in range(len(shape) - 1, 0, -1):
        strides[dimension - 1] = strides[dimension] * (shape[dimension] or 1)
    return strides


def _measured(areas: Target, planes: torch.Tensor, flags: torch.Tensor) -> Target:
    """Puts the count of a mask's pixels in place of each estimate, on the masks' device, without waiting for that."""
    if len(planes) != len(areas.data):
        return areas
    chosen, values = move_together([flags[: len(planes)].view(torch.bool), areas.data], planes.device)
    parts = planes.flatten(1).split(max(_PIXELS_COUNTED_AT_ONCE // planes[0].numel(), 1))
    counts = torch.cat([part.count_nonzero(1) for part in parts])
    return areas.holding(torch.where(chosen, counts.to(values.dtype), values))
