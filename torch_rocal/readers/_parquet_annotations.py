"""Makes torchvision's targets of a table's boxes and masks, so that they follow the transforms."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ImageOps

from torch_rocal._codecs.pillow import open_image
from torch_rocal._targets.columns import Areas, PerObject
from torch_rocal.readers._arrow import Leaf, is_text, number_type
from torch_rocal.readers._extras import require
from torch_rocal.readers._parquet_boxes import FORMATS, UNITS, Boxes, find_boxes, is_named_as_boxes
from torch_rocal.readers._parquet_images import source_of
from torch_rocal.readers._parquet_layout import MASKS
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._annotations import SanitizeBoundingBoxes, _OnTargets, _Sanitize
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._foreign import Lambda
from torch_rocal.transforms._geometry import CenterCrop, Pad, RandomCrop, Resizing, _RandomFlip
from torch_rocal.transforms._iou_crop import RandomIoUCrop
from torch_rocal.transforms._scales import RandomZoomOut
from torch_rocal.transforms._views import FiveCrop, TenCrop
from torch_rocal.transforms._warps import Warping

_CROPS = (CenterCrop, RandomCrop, RandomIoUCrop, FiveCrop, TenCrop)
_NEED_TARGETS = (*_CROPS, Resizing, Pad, RandomZoomOut, _RandomFlip, Warping, Lambda, _OnTargets, _Sanitize)
_POINTS = re.compile(r"(.*_)?(segmentations?|polygons?|key_?points?|landmarks?|points)", re.IGNORECASE)
_PLACES_AS_TEXT = re.compile(r"(.*_)?(bbox|b?boxes|segmentations?|polygons?|key_?points)", re.IGNORECASE)

Size = tuple[int, int]  # The width and the height.


def needs_targets(transform: Transform | None) -> bool:
    """Whether a step moves pixels or works on targets. One of the user's own may."""
    steps = transform._steps() if transform is not None else []
    return any(
        isinstance(step, _NEED_TARGETS) or not type(step).__module__.startswith("torch_rocal.") for step in steps
    )


class Annotations:
    """What the targets say about places in their image. It is false if that is nothing."""

    def __init__(
        self,
        targets: Mapping[str, Mapping[str, Leaf]],
        masks: Collection[str],
        label: str | None,
        box_format: str | None,
        box_units: str | None,
    ) -> None:
        """`targets` has the leaves of each. `masks` are those with images, and `label` is that of the classes."""
        self._leaves = {name: leaf for own in targets.values() for name, leaf in own.items()}
        self._masks, self._label = list(masks), label
        self._units = arguments.one_of(box_units, "box_units", (None, *UNITS))
        self._boxes = _with_format(find_boxes(self._leaves, are_expected=box_format is not None), box_format)
        if not self._boxes and (box_format or box_units):
            raise ValueError(
                f"box_format and box_units are for boxes, and none are among the targets {list(self._leaves)}"
            )
        followed = [*self._masks, *(name for boxes in self._boxes for name in boxes.leaves)]
        others = {name: leaf for name, leaf in self._leaves.items() if name not in followed}
        self._stuck = [name for name, leaf in others.items() if _has_places(name, leaf, has_boxes=bool(self._boxes))]
        self._is_spatial = bool(followed or self._stuck)
        # Where each value lies in a row's targets. Only a struct with boxes or masks is taken apart.
        self._places = {
            name: (target, name.split(".")[target.count(".") + 1 :])
            for target, own in targets.items()
            for name in (own if own.keys() & followed else [target])
        }
        self._of_objects = [name for name in self._places if name not in followed and self._is_of_objects(name)]
        self._beside_boxes = [name for name in self._places if name in self._masks or name not in followed]
        self._keys = self._name_keys(self._beside_boxes)

    def __bool__(self) -> bool:
        return self._is_spatial

    def check(self, transform: Transform | None) -> None:
        """Raises if any target would be left behind."""
        for boxes in self._boxes:
            if boxes.format is None:
                raise ValueError(
                    f"the boxes in {boxes.name!r} can follow a transform only if their format is known, and the file "
                    f"does not tell it; pass box_format=, with one of {', '.join(map(repr, FORMATS))}"
                )
        if self._stuck and needs_targets(transform):
            hint = ", or put a step of your own that moves none in transforms.ImageOnly"
            self._refuse(self._stuck, "cannot follow a transform that may move pixels, as boxes and images can", hint)
        others = [name for name in self._of_objects if not number_type(self._leaves[name].kind)]
        if others and transform and any(isinstance(step, SanitizeBoundingBoxes) for step in transform._steps()):
            hint = "; classes= numbers the names of classes" if self._label in others else ""
            self._refuse(others, "cannot lose the objects that SanitizeBoundingBoxes drops, as numbers can", hint)
        require("torchvision", "coco")

    def masks(self, row: Mapping[str, Any], folder: str, sample: str, *, upright: bool) -> dict[str, Any]:
        """For each leaf of images its pixels, or a list of those. Raises `ValueError` for one that is missing."""

        def decode(name: str, value: Any) -> Any:
            if isinstance(value, list) or (value is None and self._leaves[name].depth):
                return [decode(name, each) for each in value or []]
            try:
                source = source_of(value, folder)
            except ValueError as error:
                raise ValueError(f"its {name!r} {error}") from None
            with open_image(source, f"{sample}, {name!r}") as image:
                pixels = np.array(ImageOps.exif_transpose(image) if upright else image)
            pixels = pixels.astype(np.int32) if pixels.dtype.kind == "u" and pixels.itemsize == 2 else pixels
            if pixels.ndim == 3 and self._boxes and not self._leaves[name].depth:
                raise ValueError(f"its {name!r} has channels, which beside boxes would be taken for their masks")
            return np.moveaxis(pixels, 2, 0) if pixels.ndim == 3 else pixels

        return {name: decode(name, self._value(name, row)) for name in self._masks}

    def target(
        self, row: Mapping[str, Any], masks: Mapping[str, Any], size: Size, stated: Size | None
    ) -> dict[str, Any]:
        """For an image of `size`, which its row says is `stated`. Raises `ValueError` for what does not fit it."""
        from torchvision import tv_tensors

        values = {name: self._value(name, row) for name in self._places}
        target: dict[str, Any] = {}
        for boxes in self._boxes:
            corners = self._in_pixels(boxes, boxes.corners(values), size, stated).astype(np.float32)
            target[self._keys[boxes.name]] = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size[::-1])
        for name in self._of_objects:
            values[name] = self._for_each_object(name, values[name], len(target[self._keys[self._boxes[0].name]]))
        values |= {name: tv_tensors.Mask(_fitting(name, pixels, size)) for name, pixels in masks.items()}
        return target | {self._keys[name]: values[name] for name in self._beside_boxes}

    def _value(self, name: str, row: Mapping[str, Any]) -> Any:
        target, fields = self._places[name]
        return _field(row[target], fields)

    def _is_of_objects(self, name: str) -> bool:
        if not self._boxes or name not in self._leaves or name in self._stuck:
            return False
        boxes, (parent, _, field) = self._boxes[0], name.rpartition(".")
        if not (f"{parent}.".startswith(f"{boxes.parent}.") or parent == boxes.name):
            return False
        if boxes.is_single:
            return not self._leaves[name].depth and (name == self._label or field == "area")
        return self._leaves[name].depth > 0

    def _name_keys(self, names: list[str]) -> dict[str, str]:
        """Torchvision's names where they apply, or else a field's own. Those that would clash stay whole."""
        keys = {name: name.rpartition(".")[2] for name in (*(boxes.name for boxes in self._boxes), *names)}
        if len(self._boxes) == 1:
            keys[self._boxes[0].name] = "boxes"
        if self._label in self._of_objects:
            keys[self._label] = "labels"
        taken = list(keys.values())
        return {name: key if taken.count(key) == 1 else name for name, key in keys.items()}

    def _in_pixels(self, boxes: Boxes, corners: NDArray[np.float64], size: Size, stated: Size | None) -> NDArray[Any]:
        if self._units is None and corners.any() and corners.max() < 1.5:  # Rounding takes some a little past 1.
            raise ValueError(
                f'its {boxes.name!r} lies within a pixel; say what it counts: box_units="fractions" or "pixels"'
            )
        if self._units is None and len(corners) and stated not in (None, size):
            raise ValueError(
                f"it states a width and height of {stated}, but its image has {size}; "
                f'pass box_units="pixels" if {boxes.name!r} is in those of the image'
            )
        return corners * (size * 2) if self._units == "fractions" else corners

    def _for_each_object(self, name: str, value: Any, count: int) -> Any:
        items = [value] * count if self._boxes[0].is_single else value or []
        if len(items) != count:
            raise ValueError(f"it has {count} boxes, but {len(items)} items in its {name!r}")
        if (dtype := number_type(self._leaves[name].kind)) is None:
            return items
        try:
            numbers = np.array(items, np.float32 if self._keys[name] == "area" else dtype)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"its {name!r} has a null, or does not have equally many numbers for each box") from None
        kind = {"labels": torch.Tensor, "area": Areas}.get(self._keys[name], PerObject)
        return torch.from_numpy(numbers).as_subclass(kind)

    def _refuse(self, names: list[str], cause: str, hint: str = "") -> None:
        rest = [name for name in self._leaves if name not in names]
        raise ValueError(f"{', '.join(map(repr, names))} {cause}; leave that out, as with target={rest or None}{hint}")


def _with_format(found: list[Boxes], given: str | None) -> list[Boxes]:
    if given is None:
        return found
    name = arguments.one_of(str(getattr(given, "name", given)).upper(), "box_format", tuple(FORMATS))
    for boxes in found:
        if boxes.format not in (None, name):
            raise ValueError(f"by their names the boxes in {boxes.name!r} are {boxes.format}, but box_format is {name}")
    return [dataclasses.replace(boxes, format=name) for boxes in found]


def _has_places(name: str, leaf: Leaf, *, has_boxes: bool) -> bool:
    """By its name, or that of a struct around it."""
    *structs, field = name.split(".")
    if is_text(leaf.kind) and _PLACES_AS_TEXT.fullmatch(field):
        return True
    if not number_type(leaf.kind):
        return False
    if any(_POINTS.fullmatch(each) or (is_named_as_boxes(each) and not has_boxes) for each in structs):
        return True
    if MASKS.fullmatch(field) and leaf.depth > 1:  # A flat one is of tokens.
        return True
    return leaf.depth > 0 and bool(_POINTS.fullmatch(field) or is_named_as_boxes(field))


def _field(value: Any, fields: list[str]) -> Any:
    if not fields or value is None:
        return value
    if isinstance(value, list):
        return [_field(each, fields) for each in value]
    return _field(value.get(fields[0]), fields[1:])


def _fitting(name: str, pixels: Any, size: Size) -> NDArray[Any]:
    for each in pixels if isinstance(pixels, list) else [pixels]:
        if each.shape[:-3:-1] != size:
            raise ValueError(f"its image has a width and height of {size}, but its {name!r} has {each.shape[:-3:-1]}")
    if not isinstance(pixels, list):
        return np.ascontiguousarray(pixels)
    return np.stack(pixels) if pixels else np.zeros((0, *size[::-1]), np.uint8)
