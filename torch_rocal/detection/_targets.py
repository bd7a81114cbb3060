"""Checks the boxes and labels of a batch, and joins those of all samples into one tensor."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_rocal.detection._arguments import check_corners

Targets = Sequence[torch.Tensor] | Sequence[Mapping[str, Any]]


def join_boxes(targets: Targets, device: torch.device) -> tuple[torch.Tensor, list[int]]:
    """A float32 tensor of (boxes, 4), and how many of them each sample has."""
    if not isinstance(targets, Sequence):
        raise TypeError(
            f"targets must be a list with a tensor or a dict for each sample, not a {type(targets).__name__}"
        )
    parts = []
    for sample, target in enumerate(targets):
        name = f"the boxes of sample {sample}"
        boxes = _entry(target, "boxes", sample) if isinstance(target, Mapping) else target
        check_corners(boxes, name)
        boxes = _plain_tensor(boxes, name, device)
        if boxes.ndim == 1 and boxes.shape[0] == 0:  # What `torch.tensor([])` gives.
            boxes = boxes.reshape(0, 4)
        if boxes.ndim != 2 or boxes.shape[1] != 4:
            raise ValueError(f"{name} must have the shape (n, 4), not {tuple(boxes.shape)}")
        parts.append(boxes)
    joined = torch.cat(parts) if parts else torch.empty(0, 4, device=device)
    return joined.float(), [part.shape[0] for part in parts]


def join_labels(
    targets: Targets, labels: Sequence[torch.Tensor] | None, counts: list[int], device: torch.device
) -> torch.Tensor:
    """An int64 tensor with the label of each box, from `labels` or else from the dicts."""
    if labels is None:
        labels = [_entry(target, "labels", sample) for sample, target in enumerate(targets)]
    elif len(labels) != len(targets):
        raise ValueError(f"there are labels for {len(labels)} samples, but boxes for {len(targets)}")
    parts = []
    for sample, count in enumerate(counts):
        name = f"the labels of sample {sample}"
        part = _plain_tensor(labels[sample], name, device)
        if torch.compiler.is_compiling() and part.ndim == 1:
            torch._check(part.shape[0] == count)  # Counts may be unknown until the graph runs.
        elif part.shape != (count,):
            raise ValueError(f"{name} must have the shape ({count},), one for each box, not {tuple(part.shape)}")
        if not part.is_floating_point():
            parts.append(part)
        elif count != 0:
            raise TypeError(f"{name} must be integers, not {part.dtype}")
    return torch.cat(parts).long() if parts else torch.empty(0, dtype=torch.int64, device=device)


def _entry(target: Any, key: str, sample: int) -> Any:
    if not isinstance(target, Mapping) or key not in target:
        raise ValueError(
            f'sample {sample} has no {key}: give a dict that holds "{key}", or pass them as a list of tensors'
        )
    return target[key]


def _plain_tensor(value: Any, name: str, device: torch.device) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not a {type(value).__name__}")
    if type(value) is not torch.Tensor:
        value = value.as_subclass(torch.Tensor)
    if value.device != device:
        raise ValueError(f"{name} are on {value.device}, but the anchors are on {device}; move one of them with .to()")
    return value
