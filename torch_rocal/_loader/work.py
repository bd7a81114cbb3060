"""A batch before its images are decoded, and how it is put together afterwards."""

import copy
import dataclasses
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.fetching import Fetching
from torch_rocal._engine.groups import Group
from torch_rocal._io.outages import StorageError, is_outage
from torch_rocal._plan.objects import MaskColumn
from torch_rocal._record.contents import has_only_scalars, map_contents, with_items
from torch_rocal._record.recorder import Report
from torch_rocal._record.recordings import Recording
from torch_rocal._targets.transfer import Together, pickled_inline


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for a sample's image number `position`, or for that image of all samples."""

    position: int


class Objects:
    """Stands for a sample's targets, which came in a `Columnar`."""


@dataclasses.dataclass(frozen=True)
class Rows:
    """A column of a collated batch that stays a list, with each sample's targets. Those may hold `Result`s."""

    items: list[Any]
    are_masks: bool  # Then it is stacked after all, if their sizes agree.


@dataclasses.dataclass
class Work:
    # The collated batch with a `Slot` for each column of images; or, if not `collated`, the list of samples.
    skeleton: Any
    count: int
    groups: list[Group]
    collated: bool = True
    opaque: bool = False  # A user's `collate_fn` has made the skeleton, so that its samples cannot be told apart.
    # If the dataset itself failed on some samples: the errors by place in the batch, and each remaining sample's place.
    errors: dict[int, DecodeError] = dataclasses.field(default_factory=dict)
    places: NDArray[np.int64] | None = None
    has_targets: bool = False  # Boxes, masks or keypoints.
    indices: NDArray[np.int64] | None = None  # In the dataset, if an index made the batch.
    # Each tells whether something that the batch was made from is still as it was.
    checks: list[Callable[[], bool]] = dataclasses.field(default_factory=list)
    # Makes each sample's target, which the skeleton lacks. That is the user's code, so it waits until the batch is due.
    late: list[Callable[[], Any]] | None = None
    is_one_sample: bool = False  # Whether the dataset has collated it, so that the `collate_fn` takes it whole.
    recording: Recording | None = None  # Of the tensors that the skeleton awaits. There are no `groups` then.
    report: Report | None = None
    outage: Exception | None = None  # What has kept it from being made. It then has nothing else.

    def __reduce__(self) -> tuple[Any, ...]:
        fields = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return _rebuild, (pickled_inline(Together(fields) if self.has_targets else fields),)

    def fetchings(self) -> list[Fetching]:
        """Those of its files that are objects in a store. They start with the first call."""
        found: list[Any] = [getattr(group.inputs, "whole_files", group.inputs) for group in self.groups]
        passed = (each for group in self.groups for column in group.columns for each in column.passed.values())
        found += [each.files for each in passed if isinstance(each, MaskColumn)]
        return [each.fetching for each in found if getattr(each, "has_urls", False)]

    def for_reuse(self, device: torch.device) -> "Work":
        """On the CPU a batch shares the skeleton's tensors, and its user may change them."""
        if device.type != "cpu":
            return self
        skeleton = map_leaves(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, self.skeleton)
        return dataclasses.replace(self, skeleton=skeleton)

    def pin_memory(self) -> "Work":
        """Called by the stock DataLoader's thread for this."""
        if self.recording is not None:
            self.skeleton = map_contents(_pinned, self.skeleton)
            self.recording.program.change_constants(_pinned)
        elif not self.groups:
            self.skeleton = map_contents(_pinned_by_itself, self.skeleton)
        return self


def or_outage(load: Callable[..., Work], *arguments: Any) -> Work:
    try:
        return load(*arguments)
    except (StorageError, OSError) as error:
        if not is_outage(error):
            raise
        return Work([], 0, [], outage=error.with_traceback(None))


def _pinned(leaf: Any) -> Any:
    return leaf.pin_memory() if type(leaf) is torch.Tensor and leaf.is_cpu and leaf.layout == torch.strided else leaf


def _pinned_by_itself(value: Any) -> Any:
    """Torch's own function would also rebuild containers, which the stock loader by default leaves as they are."""
    if isinstance(value, torch.Tensor) and not (value.is_cpu and value.layout == torch.strided):
        return value
    return value.pin_memory() if hasattr(type(value), "pin_memory") else value


def _rebuild(fields: bytes) -> Work:
    return Work(*pickle.loads(fields))


def map_leaves(function: Callable[[Any], Any], value: Any, is_leaf: Callable[[Any], bool] = lambda _: False) -> Any:
    """Goes through the containers that `default_collate` knows, but not through those of scalars alone."""
    if type(value) in (Slot, torch.Tensor) or is_leaf(value):  # The usual leaves need none of the slow checks.
        return function(value)
    if type(value) in (list, tuple):
        return (
            value[:]
            if has_only_scalars(value)
            else type(value)([map_leaves(function, item, is_leaf) for item in value])
        )
    if type(value) is dict:
        return {key: map_leaves(function, item, is_leaf) for key, item in value.items()}
    if not isinstance(value, list | tuple | Mapping):
        return function(value)
    pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
    return with_items(value, {key: new for key, old in pairs if (new := map_leaves(function, old, is_leaf)) is not old})


def is_text_column(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], str | bytes)


def select_samples(work: Work, samples: NDArray[np.int64]) -> Any:
    """The skeleton of a batch of just those samples."""

    def select(column: Any) -> Any:
        if isinstance(column, torch.Tensor):
            return column[torch.from_numpy(samples)]
        if isinstance(column, np.ndarray):
            return column[samples]
        if isinstance(column, list | tuple):
            return type(column)(column[sample] for sample in samples)
        if isinstance(column, Rows):
            return Rows(select(column.items), column.are_masks)
        if not isinstance(column, Slot):
            raise TypeError(f"cannot take a bad sample out of a collated {type(column).__name__}; pass a collate_fn")
        return column

    return map_leaves(select, work.skeleton, is_text_column) if work.collated else select(work.skeleton)


def to_device(batch: Any, device: torch.device) -> Any:
    """Moves tensors, and whatever else has a `to` method, on the current stream."""

    def is_movable(value: Any) -> bool:
        return callable(getattr(type(value), "to", None))

    def move(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(device, non_blocking=device.type == "cuda")
        if dataclasses.is_dataclass(value) and not is_movable(value) and not isinstance(value, type):
            value = copy.copy(value)
            for field in dataclasses.fields(value):
                if hasattr(value, field.name):
                    object.__setattr__(value, field.name, to_device(getattr(value, field.name), device))
        try:
            moved = value.to(device) if is_movable(value) else None
        except TypeError:  # That method is not about devices, as that of a quantity with a unit.
            moved = None
        return value if moved is None else moved  # Some move in place.

    return map_leaves(move, batch, is_movable)
