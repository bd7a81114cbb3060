"""Takes torchvision's `tv_tensors` apart and puts them together again, without importing torchvision."""

import dataclasses
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from torch_rocal._targets.columns import Areas, PerObject, Visibility

BOXES, KEYPOINTS, MASK = "BoundingBoxes", "KeyPoints", "Mask"
LABELS = "labels"  # Any other tensor that loses rows when its boxes or keypoints do.
SPATIAL = (BOXES, KEYPOINTS, MASK)
AREAS, VISIBILITY, PER_OBJECT = COLUMNS = Areas.__name__, Visibility.__name__, PerObject.__name__
PICTURES = ("Image", "Video")


def kind_of(value: object) -> str | None:
    """The name of the type in `tv_tensors` that it has."""
    if type(value) is not torch.Tensor and isinstance(value, torch.Tensor):
        for base in type(value).__mro__:
            if base.__module__.startswith("torchvision.") and base.__name__ in (*SPATIAL, *PICTURES):
                return base.__name__
    return None


def unwrap(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor)


def wrap(data: torch.Tensor, cls: type[torch.Tensor], attributes: dict[str, Any]) -> torch.Tensor:
    if cls is torch.Tensor:
        return data
    tensor = data.as_subclass(cls)
    vars(tensor).update(attributes)
    return tensor


def wrap_like(data: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return wrap(data, type(like), vars(like))


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    kind: str
    data: torch.Tensor
    cls: type[torch.Tensor]
    attributes: dict[str, Any]  # Such as `canvas_size`.
    is_pure: bool = False  # Whether it is handed back as a plain tensor.
    # Of a mask that is not decoded yet, whose `data` is then empty. It has a `source`, a `name` and `decoded()`.
    file: Any = None

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Target":
        kind, data = kind_of(tensor), unwrap(tensor)
        if data.requires_grad and torch.is_grad_enabled():
            raise ValueError("transforms are not differentiable, but a target requires grad; detach it first")
        if kind not in SPATIAL:
            kind = type(tensor).__name__ if isinstance(tensor, PerObject) else LABELS
        return cls(kind, data, type(tensor), dict(vars(tensor)))

    @property
    def size(self) -> tuple[int, ...] | None:
        """That of the image which it describes."""
        if self.kind not in SPATIAL:
            return None
        return tuple(self.data.shape[-2:] if self.kind == MASK else self.attributes["canvas_size"])

    @property
    def has_rows(self) -> bool:
        """Whether its first dimension counts objects."""
        return self.data.dim() > (2 if self.kind == MASK else 0)

    def holding(self, data: torch.Tensor, **attributes: Any) -> "Target":
        return Target(self.kind, data, self.cls, self.attributes | attributes, self.is_pure)

    def tensor(self) -> torch.Tensor:
        return self.data if self.is_pure else wrap(self.data, self.cls, self.attributes)


class Objects(dict[str, Any]):
    """A target in which every tensor is known to have a row for each object."""


pytree.register_pytree_node(
    Objects,
    lambda objects: (list(objects.values()), list(objects)),
    lambda values, keys: Objects(zip(keys, values, strict=True)),
)


class Sample(NamedTuple):
    """The targets of one image."""

    targets: list[Target]
    labels: tuple[tuple[int, ...], ...]  # For each `labels_getter` of the transform, which of those it named.
