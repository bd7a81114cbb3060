"""Takes a batch of any nesting apart, into each sample's pictures, objects and other values."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from torch_rocal._batch import ImageBatch
from torch_rocal._preview.sources import Listed
from torch_rocal._targets.values import BOXES, KEYPOINTS, MASK, SPATIAL, kind_of, unwrap

MOST_FRAMES = 8
MOST_CHANNELS = 4
# Plain tensors are known by the keys of torchvision's models.
_KEYS = {"boxes": BOXES, "masks": MASK, "mask": MASK, "keypoints": KEYPOINTS}
_PER_OBJECT = ("area", "iscrowd", "difficult", "visibility")


@dataclasses.dataclass
class Sample:
    """All is on the CPU."""

    pictures: list[torch.Tensor] = dataclasses.field(default_factory=list)  # Views or frames, each (C, H, W).
    corners: torch.Tensor | None = None  # (n, 4, 2)
    masks: torch.Tensor | None = None  # (n, H, W) for objects, or (H, W) of labels.
    keypoints: torch.Tensor | None = None  # (n, K, 2), with NaN for those that are not labelled.
    labels: list[Any] = dataclasses.field(default_factory=list)  # Of the objects.
    values: list[tuple[str, Any]] = dataclasses.field(default_factory=list)  # The rest, with their keys if any.


def split_batch(batch: Any, most: int) -> list[Sample]:
    if isinstance(batch, Listed):
        return [_sample(list(_leaves(sample, ""))) for sample in batch[:most]]
    columns = list(_columns(batch, ""))
    count = next((len(column) for _, column in columns if _holds_pictures(column)), None)
    if count is None:
        raise TypeError(
            "the batch has no decoded images: (N, C, H, W) or (N, T, C, H, W) tensors with up to "
            f"{MOST_CHANNELS} channels, an ImageBatch, or a list of (C, H, W) tensors"
        )
    if not count:
        raise ValueError("the batch is empty")
    for key, column in columns:
        if len(column) != count:
            raise ValueError(f"the batch has {count} images, but {key or 'another part of it'} has {len(column)} rows")
    return [
        _sample([leaf for key, column in columns for leaf in _leaves(_row(column, number), key)])
        for number in range(min(count, most))
    ]


def _is_picture(value: Any, dimensions: tuple[int, ...]) -> bool:
    if not isinstance(value, torch.Tensor) or kind_of(value) in SPATIAL or value.dtype in (torch.int64, torch.bool):
        return False
    return value.dim() in dimensions and 1 <= value.shape[-3] <= MOST_CHANNELS


def _holds_pictures(column: Any) -> bool:
    if isinstance(column, list | tuple):
        return any(_is_picture(leaf, (3, 4)) for _, leaf in _leaves(column[0], ""))
    return isinstance(column, ImageBatch) or _is_picture(column, (4, 5))


def _columns(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """The parts that have a row for each sample."""
    value = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else value
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _columns(item, str(name))
    elif isinstance(value, list | tuple) and not _is_column(value):
        for name, item in zip(getattr(value, "_fields", [key] * len(value)), value, strict=True):
            yield from _columns(item, name)
    elif isinstance(value, list | tuple | ImageBatch) or (isinstance(value, torch.Tensor) and value.dim()):
        yield key, value


def _is_column(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether it has an item for each sample, rather than parts of the batch."""
    if not items or hasattr(items, "_fields") or any(isinstance(item, ImageBatch | list | tuple) for item in items):
        return False
    if any(isinstance(item, Mapping) for item in items):
        return all(isinstance(item, Mapping) for item in items)
    return not any(_is_picture(item, (4, 5)) for item in items)


def _row(column: Any, number: int) -> Any:
    row = column[number]
    return row.as_subclass(type(column)) if kind_of(column) == MASK else row


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(item, str(name))
    elif isinstance(value, list | tuple):
        for name, item in zip(getattr(value, "_fields", [key] * len(value)), value, strict=True):
            yield from _leaves(item, name)
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        yield key, torch.from_numpy(np.array(value))
    else:
        yield key, value


def _sample(leaves: list[tuple[str, Any]]) -> Sample:
    sample, visibility = Sample(), None
    for key, leaf in leaves:
        if not isinstance(leaf, torch.Tensor):
            sample.values.append((key, leaf))
            continue
        kind, data = kind_of(leaf) if kind_of(leaf) in SPATIAL else _KEYS.get(key), unwrap(leaf).detach().cpu()
        if kind == BOXES:
            sample.corners = _corners(leaf, data.float())
        elif kind == KEYPOINTS:
            points = data.float() if data.dim() == 3 else data.float().reshape(1, -1, data.shape[-1])
            sample.keypoints, visibility = (
                points[..., :2].clone(),
                points[..., 2] if points.shape[2] > 2 else visibility,
            )
        elif kind == MASK:
            sample.masks = data
        elif key == "visibility":
            visibility = data
        elif _is_picture(data, (3,)):
            sample.pictures.append(data)
        elif _is_picture(data, (4,)):
            sample.pictures += data[torch.linspace(0, len(data) - 1, min(len(data), MOST_FRAMES)).round().long()]
        elif data.dim() == 2 and sample.pictures and data.shape == sample.pictures[0].shape[1:]:
            sample.masks = data
        elif key not in _PER_OBJECT:
            sample.values.append((key, data))
    if not sample.pictures:
        found = ", ".join(str(tuple(getattr(leaf, "shape", ())) or type(leaf).__name__) for _, leaf in leaves)
        raise TypeError(f"a sample has no (C, H, W) image with up to {MOST_CHANNELS} channels, only {found}")
    if sample.keypoints is not None and visibility is not None and visibility.shape == sample.keypoints.shape[:2]:
        sample.keypoints[visibility == 0] = torch.nan
    _take_labels(sample)
    return sample


def _take_labels(sample: Sample) -> None:
    """Those of the objects leave the other values."""
    masks = sample.masks if sample.masks is not None and sample.masks.dim() == 3 else None
    objects = next((each for each in (sample.corners, masks, sample.keypoints) if each is not None), None)
    for number, (key, value) in enumerate(sample.values if objects is not None else ()):
        is_named = key in ("", "labels", "label", "classes")
        if is_named and isinstance(value, torch.Tensor) and objects is not None and value.shape == objects.shape[:1]:
            sample.labels = sample.values.pop(number)[1].tolist()
            break
    if masks is not None and sample.corners is None and not sample.labels and len(masks) == 1:
        sample.masks = masks[0]  # A map of labels, with a channel.


def _corners(boxes: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    if kind_of(boxes) == BOXES:
        from torchvision.transforms.v2.functional import convert_bounding_box_format

        is_rotated = data.shape[-1] != 4
        data = convert_bounding_box_format(data, vars(boxes)["format"], "XYXYXYXY" if is_rotated else "XYXY")
        if is_rotated:
            return data.view(-1, 4, 2)
    if data.numel() and data.shape[-1] != 4:
        raise ValueError(f"plain boxes must be (n, 4), as left, top, right and bottom, not {tuple(data.shape)}")
    return data.reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2)
