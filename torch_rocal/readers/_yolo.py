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
from torch_rocal.readers._paths import PathLike, absolute
from torch_rocal.readers._yolo_index import folder_of_images, open_index
from torch_rocal.readers._yolo_layout import checked_shape, describe


class Yolo(Coco):
    """Reads images with the label files of Ultralytics or Darknet. It needs the `coco` extra.

    Samples are `(image, target)` in the order of the images' paths. The targets are those of `Coco`, and follow
    transforms in the same way. "image_id" is the file's name without its extension, as a number if it is one. If those
    names are not unique, it is the path below the folder that all images share.

    Indexing reads every label file and the header of every image, and is cached until one of them changes. An error
    names the file and the line.

    Args:
        path: A YAML file of Ultralytics, a .data file of Darknet, any other file as a list of images, or a folder. A
            folder stands for its `data.yaml`, `dataset.yaml`, `data.yml` or `obj.data`. Without one, it stands for all
            images in it, or with `split="val"` for those of `images/val`, `val/images`, `val` or `val.txt`.
        split: The split to read, such as "train". A dataset with several needs it, since splits are never mixed. "val",
            "valid" and "validation" are the same.
        labels: The folder of label files. By default an image's label file has its name with `.txt`, in a `labels`
            folder in place of the last `images` or `JPEGImages` of its path, or else beside it.
        classes: The names of the classes. By default they come from the YAML or .data file, or from a `classes.txt`,
            `obj.names`, `_darknet.labels` or `data.yaml` among the labels or up to two folders above the images.
            Without any of those, the classes are named by their numbers. In a file of names, a line that starts with
            "# " is a note. An empty line before the last name counts as a class, with a warning.
        masks: Whether to add "masks", which are drawn from the polygons. At least one object must have a polygon.
        keypoints: Whether to add "keypoints" and "visibility".
        keypoint_shape: The number of keypoints, and then 2 or 3 for the numbers that each has, such as (17, 3). It
            takes the place of the YAML file's `kpt_shape`.
        transform: A transform that is called with each image and its target.
        remap_labels: Whether to add 1 to each class. The files count from 0, which torchvision's detectors take for the
            background.
        keep_empty: Whether to keep the images that have no objects.
        group_by_aspect_ratio: Whether each step has only tall images or only others, as in `Coco`.
        flip_pairs: The keypoints that a mirror exchanges, as in `Coco`. By default they come from the YAML file's
            `flip_idx`, or else from its `kpt_names`.

    Attributes:
        categories: For each label, its class's "id" in the files and its "name".

    **Descriptions.** Of a YAML file it reads `path`, the splits, `names`, `nc`, `kpt_shape`, `flip_idx` and
    `kpt_names`, and downloads nothing. Of a .data file it reads `train`, `valid`, `names` and `classes`. Paths in these
    files and in lists may start from the file's folder, the one above it, or the working directory. If a dataset has
    moved, their first folders are left out, as Roboflow's `../train/images` and CVAT's `data/obj_train_data` need.

    **On a web server**, which has no folders, each split must be a list of images. A signature for many objects in
    `path` reaches the files in the same top folder, and any query of `labels` reaches the label files. The paths in a
    list or a description may have no queries of their own.

    **Label files.** An image without one has no objects. The reader warns if that is so for most images, and raises an
    error if it is so for all. Each line has a class, and then one of these:

    - Four numbers are a box: its centre's x and y, its width and its height. With `masks=True` that rectangle is its
      mask.
    - Three or more points are a polygon or a rotated box. The object's box is their bounds, and its "area" is the
      polygon's own.
    - A box and keypoints are read as such if `kpt_shape` or `keypoint_shape` says how many there are. Without that,
      points that have no visibility would pass for a polygon. Such a point counts as unlabelled if it is negative or at
      (0, 0).

    **Numbers** are fractions of the photo's width and height, after it is turned upright by its EXIF orientation. Boxes
    and polygons are clipped to the photo. A number below -0.5 or above 1.5 raises an error, since it is probably in
    pixels. Spaces, tabs, commas or semicolons may separate the numbers, and decimal commas are read too.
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
        self._folder = folder_of_images(layout, index)
        names = layout.names or map(str, range(int(np.max(index["labels"], initial=-1)) + 1))
        records: list[dict[str, Any]] = [{"id": number, "name": name} for number, name in enumerate(names)]
        for record in records:
            record |= {"keypoints": points} if (points := layout.point_names.get(record["id"])) else {}
        pairs = layout.flip_pairs if flip_pairs is None else flip_pairs
        self._arrange(records, remap_labels, True, keep_empty, group_by_aspect_ratio, pairs)

    def __repr__(self) -> str:
        return f"Yolo({shown_all(self.root)!r}: {len(self)} images with {len(self._members)} objects)"
