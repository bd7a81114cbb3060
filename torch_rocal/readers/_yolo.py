"""Images with boxes, masks and keypoints in YOLO's text files."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torch_rocal._io.urls import shown_all
from torch_rocal.readers._class_names import checked_classes
from torch_rocal.readers._coco import Coco
from torch_rocal.readers._coco_masks import pycocotools
from torch_rocal.readers._coco_sides import FlipPairs
from torch_rocal.readers._extras import require
from torch_rocal.readers._paths import PathLike, Texts, absolute
from torch_rocal.readers._yolo_index import open_index
from torch_rocal.readers._yolo_layout import checked_shape, describe


class Yolo(Coco):
    """Gives `(image, target)` in the order of the images' paths, with the targets of `Coco`.

    Photos are turned by their EXIF orientation. An image without a label file has no objects.

    Args:
        path: Ultralytics' YAML file, Darknet's .data file, a list of images, or a folder.
        split: Such as "train" or "val", if `path` has several.
        labels: The folder of label files, if it is not where Ultralytics or Darknet would look.
        classes: Their names, in place of the dataset's.
        masks: Adds "masks", which are drawn from polygons.
        keypoints: Adds "keypoints" and their "visibility".
        keypoint_shape: The count of keypoints, and 2 or 3 numbers for each, in place of the YAML file's "kpt_shape".
        transform: Called with the image and its target.
        remap_labels: Counts the classes from 1, as torchvision's detectors need. The files count from 0.
        keep_empty: Whether images that have no objects stay.
        group_by_aspect_ratio: Has `torch_rocal.DataLoader` keep tall images and the others in separate batches.
        flip_pairs: As for `Coco`. By default they come from the YAML file's "flip_idx", or else its "kpt_names".

    Attributes:
        categories: For each label, its class's "id" in the files and its "name".
    """

    _works_by_sample = "Yolo makes each sample's targets by itself"

    def __init__(
        self,
        path: PathLike,
        split: str | None = None,
        *,
        labels: PathLike | None = None,
        classes: Sequence[str] | None = None,
        masks: bool = False,
        keypoints: bool = False,
        keypoint_shape: Sequence[int] | None = None,
        transform: Callable[..., Any] | None = None,
        remap_labels: bool = False,
        keep_empty: bool = True,
        group_by_aspect_ratio: bool = False,
        flip_pairs: FlipPairs | None = None,
    ) -> None:
        if split is not None and not isinstance(split, str):
            raise TypeError(f"split must be a name, not {split!r}; a transform goes in transform=")
        if flip_pairs is not None and not keypoints:
            raise ValueError("flip_pairs needs keypoints=True")
        self.root, self.annotations, self.transform = path, labels or path, transform
        self._has_masks, self._has_keypoints = bool(masks), bool(keypoints)
        require("torchvision", "coco")
        if masks:
            pycocotools()
        path = absolute(path)
        layout = describe(path, split, None if labels is None else absolute(labels))
        if classes is not None:
            layout.names = list(checked_classes(classes) or ())
        if keypoint_shape is not None:
            layout.point_shape = checked_shape(keypoint_shape, "keypoint_shape")
        if keypoints and not layout.point_shape:
            raise ValueError(f'{path} has no "kpt_shape"; for keypoints, pass keypoint_shape, such as (17, 3)')
        self._index = index = open_index(layout, self._has_masks, self._has_keypoints)
        if masks and len(index["labels"]) and not index["has_polygons"]:
            raise ValueError(f"no label file of {path} has a polygon; choose another dataset, or pass masks=False")
        if keypoints and len(index["labels"]) and not len(index["points"]):
            raise ValueError(f"no label file of {path} has keypoints; choose another dataset, or pass keypoints=False")
        self._folder = Texts(index["folder"])[0]
        names = layout.names or map(str, range(int(np.max(index["labels"], initial=-1)) + 1))
        records: list[dict[str, Any]] = [{"id": number, "name": name} for number, name in enumerate(names)]
        for record in records:
            record |= {"keypoints": points} if (points := layout.point_names.get(record["id"])) else {}
        pairs = layout.flip_pairs if flip_pairs is None else flip_pairs
        self._arrange(records, remap_labels, True, keep_empty, group_by_aspect_ratio, pairs)

    def __repr__(self) -> str:
        return f"Yolo({shown_all(self.root)!r}: {len(self)} images with {len(self._members)} objects)"
