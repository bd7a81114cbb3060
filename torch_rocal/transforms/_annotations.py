"""Transforms that change boxes, masks and keypoints, and leave the pixels as they are."""

import enum
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_rocal._lazy.placeholder import Placeholder, is_per_object
from torch_rocal._lazy.shipping import make_known
from torch_rocal._plan.following import Following
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.targets import CLAMPING_MODES, DTYPES, KINDS, ROTATED_FORMATS, UPRIGHT_FORMATS, is_rotated
from torch_rocal._targets.values import BOXES, KEYPOINTS, MASK, Objects, Target
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._mixing import LabelsGetter, default_labels
from torch_rocal.transforms._nesting import is_leaf


def _change_rotated(images: Pending, function: Callable[[Any, Target], Target]) -> None:
    """`function` takes the module `rotated` and each target of such boxes that steps apply to."""
    if images.targets is not None and images.targets.traits.has_rotated_boxes:
        from torch_rocal._plan import rotated

        images.settle()
        chosen = images.evaluate(images.chosen())[:, 0].tolist()
        images.targets.change(lambda each, n: function(rotated, each) if chosen[n] and is_rotated(each) else each)


def cast_targets(images: Pending, kind: str, dtype: torch.dtype) -> None:
    targets = images.targets
    assert targets is not None
    if kind == MASK:
        if targets.mask_dtype not in (None, dtype):
            images.settle()
        targets.mask_dtype = dtype
    elif dtype in DTYPES:
        if kind == BOXES:
            _change_rotated(images, lambda _, boxes: boxes.holding(boxes.data.to(dtype)))
        images.do("cast_coordinates", 1, KINDS.index(kind), DTYPES.index(dtype))
    else:
        images.settle()
        targets.change(lambda each, _: each.holding(each.data.to(dtype)) if each.kind == kind else each)


class _OnTargets(Transform):
    _needs_image = False

    def _apply_to(self, images: Pending, random: Random) -> None:
        if targets := images.targets:
            self._change(images, targets)

    def _change(self, images: Pending, targets: Following) -> None:
        raise NotImplementedError


class ConvertBoundingBoxFormat(_OnTargets):
    """Converts boxes to another format. It cannot be inside a random container.

    Args:
        format: A member of `tv_tensors.BoundingBoxFormat`, or its name, such as "XYXY" or "CXCYWH". It must be a
            rotated format if the boxes are rotated, and not otherwise.
    """

    _changes_format = True

    def __init__(self, format: str | enum.Enum) -> None:
        super().__init__()
        name = format.name if isinstance(format, enum.Enum) else format.upper() if isinstance(format, str) else format
        self.format = arguments.one_of(name, "format", UPRIGHT_FORMATS + ROTATED_FORMATS)

    def _change(self, images: Pending, targets: Following) -> None:
        for name in sorted(targets.traits.box_formats):
            if (name in ROTATED_FORMATS) != (self.format in ROTATED_FORMATS):
                raise ValueError(f"{name} boxes cannot become {self.format}: only one of the formats is rotated")
        if self.format in UPRIGHT_FORMATS:
            images.do("convert_boxes", 1, UPRIGHT_FORMATS.index(self.format))
        _change_rotated(images, lambda rotated, boxes: rotated.converted(boxes, self.format))


class ClampBoundingBoxes(_OnTargets):
    """Clamps boxes to the bounds of their image.

    Args:
        clamping_mode: "soft", "hard", None for no clamping, or "auto" for the boxes' own `clamping_mode`. "soft" and
            "hard" differ only for rotated boxes.
    """

    def __init__(self, clamping_mode: str | None = "auto") -> None:
        super().__init__()
        self.clamping_mode = arguments.one_of(clamping_mode, "clamping_mode", ("auto", "soft", "hard", None))

    def _change(self, images: Pending, targets: Following) -> None:
        if self.clamping_mode:
            _change_rotated(images, lambda rotated, boxes: rotated.clamped(boxes, self.clamping_mode))
            images.do("clamp_boxes", images.chosen(), self.clamping_mode != "auto")


class SetClampingMode(_OnTargets):
    """Sets the boxes' `clamping_mode`, which decides how later steps clamp them to their image.

    Args:
        clamping_mode: "soft", "hard", or None for no clamping. "soft" and "hard" differ only for rotated boxes.
    """

    def __init__(self, clamping_mode: str | None) -> None:
        super().__init__()
        self.clamping_mode = arguments.one_of(clamping_mode, "clamping_mode", ("soft", "hard", None))

    def _change(self, images: Pending, targets: Following) -> None:
        images.do("set_clamping", images.chosen(), CLAMPING_MODES.index(self.clamping_mode))


class ClampKeyPoints(_OnTargets):
    """Moves each keypoint that lies outside its image to the nearest pixel inside."""

    def _change(self, images: Pending, targets: Following) -> None:
        images.do("clamp_points", images.chosen())


class ToPureTensor(_OnTargets):
    """Makes the pipeline return plain tensors in place of `tv_tensors`.

    Unlike in torchvision, the targets still follow any later steps of the pipeline. It cannot be inside a random
    container.
    """

    _changes_format = True
    _keeps_types = False

    def _change(self, images: Pending, targets: Following) -> None:
        targets.is_pure = True


def _default_rows(sample: Any) -> Any:
    if isinstance(sample, tuple) and isinstance(sample[-1], Objects):
        return [value for value in sample[-1].values() if isinstance(value, torch.Tensor)]
    return _labels_of_objects(sample) if _has_columns(sample) else default_labels(sample)


def _labels_of_objects(sample: Any) -> Any:
    """Beside `PerObject` columns, the labels if there are any. They are a plain tensor, since models take them."""
    try:
        labels = default_labels(sample) if _has_columns(sample) else None
    except ValueError:
        return None
    return labels if isinstance(labels, torch.Tensor | Placeholder) else None


def _has_columns(sample: Any) -> bool:
    return any(map(is_per_object, pytree.tree_leaves(sample, is_leaf)))


class _Sanitize(Transform):
    _needs_image = False
    _kind: str

    def __init__(self, labels_getter: LabelsGetter) -> None:
        super().__init__()
        if labels_getter not in (None, "default") and not callable(labels_getter):
            raise ValueError(f'labels_getter must be "default", a callable or None, not {labels_getter!r}')
        make_known(labels_getter)
        self.labels_getter = labels_getter

    def _own_getter(self) -> Callable[[Any], Any] | None:
        return _default_rows if isinstance(self.labels_getter, str) else self.labels_getter or _labels_of_objects

    def _apply_to(self, images: Pending, random: Random) -> None:
        if images.targets is not None:
            getter, getters = self._own_getter(), images.targets.getters
            self._drop(images, next((n for n, each in enumerate(getters) if each is getter), len(getters)))
        elif not images.is_empty:
            raise TypeError(f"{type(self).__name__} needs {self._kind} beside the image")

    def _drop(self, images: Pending, getter: int) -> None:
        raise NotImplementedError


class SanitizeBoundingBoxes(_Sanitize):
    """Drops the boxes that are too small or reach beyond their image, together with their labels and masks.

    Each sample needs one `BoundingBoxes`. A target that a reader made loses the object from every key. Unlike in
    torchvision, a mask of (H, W) never loses rows, and keypoints that are given as labels keep their type.

    Args:
        min_size: The least width and height of a box that stays, in pixels. It must be at least 1.
        min_area: The least area of a box that stays, in pixels. It must be at least 1.
        labels_getter: A function that is given one sample, and returns a tensor, or several, with a row for each box.
            "default" takes the entry called "labels", and None means that there are no labels.
    """

    _kind = BOXES

    def __init__(self, min_size: float = 1.0, min_area: float = 1.0, labels_getter: LabelsGetter = "default") -> None:
        super().__init__(labels_getter)
        self.min_size = arguments.number(min_size, "min_size", 1)
        self.min_area = arguments.number(min_area, "min_area", 1)

    def _drop(self, images: Pending, getter: int) -> None:
        _change_rotated(images, lambda rotated, boxes: rotated.judged(boxes, self.min_size, self.min_area))
        images.do("sanitize_boxes", images.chosen(), getter, self.min_size, self.min_area)


class SanitizeKeyPoints(_Sanitize):
    """Drops each object that has a keypoint outside its image, together with its labels.

    Each sample needs one `KeyPoints`, with a row for each object. A target that a reader made loses the object from
    every key, and its unlabelled points do not count as outside.

    Args:
        labels_getter: A function that is given one sample, and returns a tensor, or several, with a row for each
            object. "default" takes the entry called "labels", and None means that there are no labels.
    """

    _kind = KEYPOINTS

    def __init__(self, labels_getter: LabelsGetter = None) -> None:
        super().__init__(labels_getter)

    def _drop(self, images: Pending, getter: int) -> None:
        images.do("sanitize_points", images.chosen(), getter)
