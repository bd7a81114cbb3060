"""Images with boxes, masks and keypoints in COCO's format."""

import json
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._decode.encoded import EncodedImage
from torch_rocal._targets.values import Objects
from torch_rocal.readers._base import Stored
from torch_rocal.readers._cache import cached
from torch_rocal.readers._coco_index import make_index
from torch_rocal.readers._coco_masks import draw_mask, pycocotools
from torch_rocal.readers._extras import require
from torch_rocal.readers._paths import PathLike, Texts, absolute
from torch_rocal.transforms._geometry import RandomHorizontalFlip, RandomVerticalFlip


class Coco(Stored):
    """Gives `(image, target)` in the order of the images' ids, as torchvision's detectors take them.

    A target has "image_id", and a row for each object in "boxes" (XYXY), "labels", "area" and "iscrowd".

    Args:
        root: The folder of images.
        annotations: The JSON file.
        masks: Adds "masks", of (n, H, W).
        keypoints: Adds "keypoints", of (n, K, 2), and their "visibility", of (n, K).
        transform: Called with the image and its target.
        remap_labels: Numbers the categories from 1 in the order of their ids. Otherwise the ids are the labels.
        keep_crowds: Whether objects that are flagged as crowds stay.
        keep_empty: Whether images that have no objects, or none left, stay.
        group_by_aspect_ratio: Has `torch_rocal.DataLoader` keep tall images and the others in separate batches.

    Attributes:
        categories: The file's record of each label's category, with its "id" and "name".
    """

    _works_by_sample = "Coco makes each sample's targets by itself"

    def __init__(
        self,
        root: PathLike,
        annotations: PathLike,
        masks: bool = False,
        keypoints: bool = False,
        *,
        transform: Callable[..., Any] | None = None,
        remap_labels: bool = False,
        keep_crowds: bool = True,
        keep_empty: bool = True,
        group_by_aspect_ratio: bool = False,
    ) -> None:
        for name, value in (("masks", masks), ("keypoints", keypoints)):
            if value not in (True, False):  # Torchvision's class has its transforms in these places.
                raise TypeError(f"{name} must be True or False, not {value!r}; a transform goes in transform=")
        self.root, self.annotations, self.transform = root, annotations, transform
        self._folder, file = absolute(root), absolute(annotations)
        self._has_masks, self._has_keypoints = options = bool(masks), bool(keypoints)
        if not os.path.isdir(self._folder):
            raise FileNotFoundError(f"the root {self._folder} is not a folder")
        if not os.path.isfile(file):
            raise FileNotFoundError(f"the annotations {file} are not a file")
        require("torchvision", "coco")
        if masks:
            pycocotools()
        self._index = index = cached("coco", [file], options, lambda scan: make_index(file, *options, scan))
        self._ids, self._names, texts = Texts(index["ids"]), Texts(index["names"]), Texts(index["categories"])
        records = [json.loads(texts[number]) for number in range(len(texts))]
        ids = [record["id"] for record in records]
        self.categories = dict(zip(range(1, len(ids) + 1) if remap_labels else ids, records, strict=True))
        self._labels = np.searchsorted(ids, index["labels"]) + 1 if remap_labels else index["labels"]

        kept = np.ones(len(self._labels), bool) if keep_crowds else index["crowds"][index["members"]] == 0
        self._members = index["members"][kept]
        self._starts = np.append(0, kept.cumsum())[np.append(0, index["counts"].cumsum())]
        self._images = np.flatnonzero((np.diff(self._starts) > 0) | bool(keep_empty))
        if not len(self._images):
            raise ValueError(f"no image in {file} has objects, so keep_empty=False leaves nothing")
        self._order_depends_on_step = bool(group_by_aspect_ratio)
        if group_by_aspect_ratio:  # For epochs that are not shuffled.
            self._images = self._images[self._are_tall().argsort(kind="stable")]
        names = [record.get("keypoints") or [] for record in records]
        self._point_count = max([int(np.diff(index["point_starts"]).max(initial=0)), *map(len, names)])
        if keypoints and any("left" in str(each).lower() for each in names):
            self._warn_of_flips()

    def __repr__(self) -> str:
        return f"Coco({self.annotations!r}: {len(self)} images with {len(self._members)} objects)"

    def _count(self) -> int:
        return len(self._images)

    def _identity(self, index: int) -> str:
        number = self._images[index]
        return f"{os.path.basename(self._names[number])} {self._ids[number]}"

    def _sample(self, index: int) -> Any:
        number, transform = self._images[index], self._own_transform()
        path = os.path.join(self._folder, self._names[number])
        image, target = EncodedImage(path, path), self._target(number)
        if transform is None:
            return image, target
        image, target = transform(image, Objects(target))
        return image, dict(target)

    def _target(self, number: int) -> dict[str, Any]:
        from torchvision import tv_tensors

        index, rows = self._index, self._members[self._starts[number] : self._starts[number + 1]]
        height, width = size = tuple(index["sizes"][number].tolist())
        target = {
            "image_id": json.loads(self._ids[number]),
            "boxes": tv_tensors.BoundingBoxes(index["boxes"][rows], format="XYXY", canvas_size=size),
            "labels": torch.from_numpy(self._labels[rows]),
            "area": torch.from_numpy(index["areas"][rows]),
            "iscrowd": torch.from_numpy(index["crowds"][rows].astype(np.int64)),
        }
        if self._has_masks:
            masks, starts = np.empty((len(rows), height, width), np.uint8), index["mask_starts"]
            for mask, row in zip(masks, rows, strict=True):
                mask[:] = draw_mask(index["masks"][starts[row] : starts[row + 1]].tobytes(), height, width)
            target["masks"] = tv_tensors.Mask(masks)
        if self._has_keypoints:
            points, starts = np.zeros((len(rows), self._point_count, 3), np.float32), index["point_starts"]
            for own, row in zip(points, rows, strict=True):
                own[: starts[row + 1] - starts[row]] = index["points"][starts[row] : starts[row + 1]]
            target["keypoints"] = tv_tensors.KeyPoints(points[..., :2].copy(), canvas_size=size)
            target["visibility"] = torch.from_numpy(points[..., 2].astype(np.int64))
        return target

    def _are_tall(self) -> NDArray[np.bool_]:
        heights, widths = self._index["sizes"][self._images].T
        return heights > widths

    def _shuffled(self, seed: int | None, epoch: int, step: int) -> NDArray[np.int64]:
        order = super()._shuffled(seed, epoch, step)
        return _grouped(order, self._are_tall()[order], step) if self._order_depends_on_step else order

    def _warn_of_flips(self) -> None:
        transform = self._own_transform()
        for step in transform._steps() if transform else ():
            if isinstance(step, RandomHorizontalFlip | RandomVerticalFlip) and step.p > 0:
                warnings.warn(
                    f"{type(step).__name__} mirrors keypoints but keeps their order, so in a flipped image those named "
                    "left lie on the body's right; leave it out, or flip in the training step and exchange the pairs",
                    stacklevel=3,
                )
                return


def _grouped(order: NDArray[np.int64], kinds: NDArray[np.bool_], step: int) -> NDArray[np.int64]:
    """Fills steps with one kind each, in the order in which they start. Saved states depend on this.

    What is left of both kinds comes last, so that one step at most is mixed. The very last are of the first step's
    kind, since padding repeats that step.
    """
    places = [np.flatnonzero(kinds == kind) for kind in (False, True)]
    whole = [len(own) - len(own) % step for own in places]
    steps = np.concatenate([own[:count] for own, count in zip(places, whole, strict=True)]).reshape(-1, step)
    full = steps[steps[:, 0].argsort()].ravel()
    left = [own[count:] for own, count in zip(places, whole, strict=True)]
    return order[np.concatenate([full, *(left if kinds[full[:1]].any() else left[::-1])])]
