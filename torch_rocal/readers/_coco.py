"""Images with boxes, masks and keypoints in COCO's format."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.inputs import Inputs, from_paths
from torch_rocal._io.files import check_root, is_file
from torch_rocal._io.urls import is_url, shown_all
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._plan.objects import ObjectColumns
from torch_rocal._targets.columns import MIRRORS, Areas, Mirror, PerObject, Visibility
from torch_rocal._targets.values import MASK, Target
from torch_rocal.readers._base import Stored
from torch_rocal.readers._coco_images import locate, read_header
from torch_rocal.readers._coco_index import Size, open_index
from torch_rocal.readers._coco_masks import draw_mask, pycocotools
from torch_rocal.readers._coco_sides import FlipPairs, find_mirrors
from torch_rocal.readers._extras import require
from torch_rocal.readers._paths import PathLike, Texts, absolute


class Coco(Stored):
    """Reads images with boxes, masks and keypoints from a COCO annotation file. It needs the `coco` extra.

    Samples are `(image, target)` in the order of the images' ids. For n objects, a target is a dict with these keys:

    - "image_id": the number or string that the file gives.
    - "boxes": float32 `BoundingBoxes` of (n, 4), in XYXY.
    - "labels" and "iscrowd": int64 tensors of (n,).
    - "area": a float32 tensor of (n,), with the file's areas or else those of the boxes.
    - "masks", if asked for: a uint8 `Mask` of (n, H, W), as pycocotools draws it from polygons or either form of RLE.
      An object that is only a box gets that rectangle.
    - "keypoints" and "visibility", if asked for: `KeyPoints` of (n, K, 2), and an int64 tensor of (n, K) with 0 for
      unlabelled, 1 for hidden and 2 for visible. Unlabelled points are at (0, 0), and fill up an object that has fewer
      than K.

    The whole file is checked when it is indexed, and an error names the record, as in `annotations[17] (id 905)`.

    The loader's threads move the targets and draw the masks, so it needs no workers. Workers help only if the
    annotations lack the images' sizes or come from Label Studio, or if a sanitizing step has a `labels_getter` of your
    own. The loader's `explain()` says which is the case.

    Args:
        root: The folder of images.
        annotations: The JSON file.
        masks: Whether to add "masks".
        keypoints: Whether to add "keypoints" and "visibility".
        transform: A transform that is called with each image and its target.
        remap_labels: Whether to number the categories from 1, in the order of their ids. Otherwise the ids are the
            labels.
        keep_crowds: Whether to keep the objects that are marked as crowds. torchvision's detectors would train on those
            as single objects.
        keep_empty: Whether to keep the images that have no objects, or none left without the crowds. They have n = 0.
        group_by_aspect_ratio: Whether each step has only tall images or only others, on all ranks. What is left of both
            kinds shares one step at the end of a shuffled epoch. Without shuffling, the tall images come last. The
            groups survive the shuffling of `torch_rocal.DataLoader`, but not that of a sampler or the stock loader.
            Resuming in mid-epoch then needs the same product of batch size and world size, and the reader cannot be
            joined to another or put in a `Subset`.
        flip_pairs: The keypoints that a mirror exchanges, as pairs of names or of numbers from 0, such as
            `[("port", "starboard"), (3, 4)]`. A pair applies in each category that has both, and `[]` exchanges none. A
            dict gives such a list for some categories, by their ids or names. By default the pairs are found from the
            names.

    Attributes:
        categories: For each label, the file's record of its category, with its "id" and "name".

    **Every key follows torch_rocal's transforms,** whether the reader applies them, a dataset that wraps the reader, or
    the training loop. For that, "area", "iscrowd" and "visibility" are tensors of special types. They keep these types
    when they are moved or copied, or when rows are selected. Any other operation, and `ToPureTensor`, gives plain
    tensors.

    - A resize or a warp scales "area".
    - When a crop or a warp cuts an object, its "area" becomes the number of pixels in its mask. Without masks, the area
      shrinks as the box does.
    - A keypoint that leaves the image gets a visibility of 0. Unlabelled points stay at (0, 0).
    - A mirror, which is either flip or a warp that reverses the image, exchanges left and right keypoints together with
      their visibility. Two mirrors exchange none.
    - `SanitizeBoundingBoxes` and `SanitizeKeyPoints` drop an object from every key. The latter drops those that have a
      labelled point outside the image.

    **Left and right** are found in the keypoint names of each category, such as `left_eye`, `eye_left`, `LeftEye`,
    `l_eye`, `LEye`, `leye` and `F_L_Paw`. A keypoint whose name has no side, such as `nose`, keeps its place. A mirror
    raises an error that asks for `flip_pairs` if a name has a side but no twin, or if the keypoints have no names or
    are only numbered, as `kp_0` and `kp_1` are.

    **A photo with an EXIF orientation** is turned upright, as annotation tools show it. It stays as it is stored if the
    file states the stored size and not the upright one. Label Studio's exports always state the stored size, so their
    photos are turned regardless. The loader's `apply_exif_orientation=False` or `True` decides for all photos, and a
    photo whose size then differs from that of its annotations raises an error that names it.

    **The files of other tools** are read as follows:

    - Numbers may be in quotes.
    - A `width` or `height` that is null, zero or absent is taken from the image.
    - A `segmentation` that is empty, null or absent stands for the box. With `masks=True`, at least one object must
      have a real one.
    - A polygon may be one flat list, or a list of `[x, y]`.
    - Without a `bbox`, the box is the bounds of the segmentation, or else of the labelled keypoints.
    - CVAT's `"attributes": {"rotation": 30}` gives the rotated rectangle as the mask, and its bounds as the box.
    - LVIS has a `coco_url` and no `file_name`. The URL's last folder and name, such as `val2017/139.jpg`, are looked
      for in `root` and beside it, and then the name alone in `root`. Nothing is downloaded.
    - Objects365's `images/v2/patch16/a.jpg` is looked for under that path, and then as `patch16/a.jpg`.
    - Label Studio's `/data/upload/4/0f-a.jpg` is looked for under that path, and then by its name in `root` or in the
      `images` folder there.
    - A `file_name` that starts with the name of `root` itself is looked for under that path, and then without that
      first folder.
    """

    _has_spatial_targets = True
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
        flip_pairs: FlipPairs | None = None,
    ) -> None:
        for name, value in (("masks", masks), ("keypoints", keypoints)):
            if value not in (True, False):  # Torchvision's class has its transforms in these places.
                raise TypeError(f"{name} must be True or False, not {value!r}; a transform goes in transform=")
        if flip_pairs is not None and not keypoints:
            raise ValueError("flip_pairs needs keypoints=True")
        self.root, self.annotations, self.transform = root, annotations, transform
        self._folder, file = absolute(root), absolute(annotations)
        self._has_masks, self._has_keypoints = options = bool(masks), bool(keypoints)
        check_root(self._folder)
        if is_url(file) and not is_url(self._folder):
            raise ValueError(f"{file} lies in a store, so it may not name local files; download it to use this root")
        if not is_file(file):
            raise FileNotFoundError(f"the annotations {file} are not a file")
        require("torchvision", "coco")
        if masks:
            pycocotools()
        self._index = open_index(file, *options)
        records = [json.loads(text) for text in Texts(self._index["categories"])]
        self._arrange(records, remap_labels, keep_crowds, keep_empty, group_by_aspect_ratio, flip_pairs)

    def _arrange(
        self,
        records: list[dict[str, Any]],
        remap_labels: bool,
        keep_crowds: bool,
        keep_empty: bool,
        group_by_aspect_ratio: bool,
        flip_pairs: FlipPairs | None,
    ) -> None:
        """Chooses the samples of the index. `records` are the categories', in the order of their ids."""
        index, ids = self._index, [record["id"] for record in records]
        self._ids, self._names = Texts(index["ids"]), Texts(index["names"])
        self.categories = dict(zip(range(1, len(ids) + 1) if remap_labels else ids, records, strict=True))
        self._labels = np.searchsorted(ids, index["labels"]) + 1 if remap_labels else index["labels"]

        kept = np.ones(len(self._labels), bool) if keep_crowds else index["crowds"][index["members"]] == 0
        self._members = index["members"][kept]
        self._starts = np.append(0, kept.cumsum())[np.append(0, index["counts"].cumsum())]
        self._images = np.flatnonzero((np.diff(self._starts) > 0) | bool(keep_empty))
        if not len(self._images):
            raise ValueError(
                f"no image in {shown_all(self.annotations)} has objects, so keep_empty=False leaves nothing"
            )
        self._order_depends_on_step = bool(group_by_aspect_ratio)
        if group_by_aspect_ratio:  # For epochs that are not shuffled.
            self._are_tall = self._find_tall()
            self._images = self._images[self._are_tall[self._images].argsort(kind="stable")]
        names = [record.get("keypoints") or [] for record in records]
        self._point_count = max([int(np.diff(index["point_starts"]).max(initial=0)), *map(len, names)])
        self._mirrors = find_mirrors(self.categories, self._point_count, flip_pairs) if self._has_keypoints else {}

    def __repr__(self) -> str:
        return f"Coco({shown_all(self.annotations)!r}: {len(self)} images with {len(self._members)} objects)"

    def _count(self) -> int:
        return len(self._images)

    def _identity(self, index: int) -> str:
        number = self._images[index]
        return f"{os.path.basename(self._names[number])} {self._ids[number]}"

    def _sample(self, index: int) -> Any:
        number, transform = self._images[index], self._own_transform()
        path = locate(self._folder, self._names[number])
        size, is_upright = self._frame(number, path)
        sample = EncodedImage(path, path, upright=is_upright), self._target(number, size)
        return sample if transform is None else transform(*sample)

    def _object_reading(self) -> Callable[[NDArray[np.int64]], tuple[Inputs, ObjectColumns]] | None:
        """It needs each size from the annotations, and the labels where the default `labels_getter` looks."""
        transform, index = self._own_transform(), self._index
        steps = transform._steps() if transform else []
        is_usual = not any(callable(getattr(step, "labels_getter", None)) for step in steps)
        is_usual &= not (transform and transform._views) and type(self)._sample is Coco._sample
        return self._read_objects if is_usual and not len(index["outlined"]) and index["sizes"].all() else None

    def _read_objects(self, indices: NDArray[np.int64]) -> tuple[Inputs, ObjectColumns]:
        numbers = self._images[indices]
        starts, sizes = self._starts[numbers], self._index["sizes"][numbers].astype(np.int64)
        counts = self._starts[numbers + 1] - starts
        rows = self._members[np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)]
        files = from_paths([locate(self._folder, self._names[number]) for number in numbers.tolist()])
        tensors, mirrors = self._objects(rows, (0, 0), self._index["boxes"][rows])
        targets = {key: Target.of(tensor) for key, tensor in tensors.items() if tensor is not None}
        if self._has_masks:
            ends = self._index["mask_starts"][np.column_stack([rows, rows + 1])].astype(np.int64)
            masks = Target(MASK, torch.from_numpy(ends), require("torchvision.tv_tensors", "coco").Mask, {})
            targets = {key: targets.get(key, masks) for key in tensors}
        others = [{"image_id": json.loads(self._ids[number])} for number in numbers.tolist()]
        objects = ObjectColumns(targets, counts, sizes, others, self._index["masks"], mirrors)
        return dataclasses.replace(files, upright=np.ones(len(numbers), bool), stated_sizes=sizes), objects

    def _frame(self, number: int, path: str) -> tuple[Size, bool]:
        """The height and width of the image that was annotated, and whether that followed the EXIF orientation."""
        height, width = self._index["sizes"][number].tolist()
        try:
            stored, is_sideways = read_header(path)
        except DecodeError:
            if not height:
                raise
            return (height, width), True  # The decoder will report it.
        upright = stored[::-1] if is_sideways else stored
        if not height or (height, width) == upright:
            return upright, True
        if (height, width) == stored and len(self._index["outlined"]):  # Label Studio shows one and states the other.
            return upright, True
        return (height, width), (height, width) != stored

    def _target(self, number: int, size: Size) -> dict[str, Any]:
        from torchvision import tv_tensors

        index, rows = self._index, self._members[self._starts[number] : self._starts[number + 1]]
        stretches = self._stretches(number, rows, size)
        objects, mirrors = self._objects(rows, size, index["boxes"][rows] * np.tile(stretches, 2))
        target = {"image_id": json.loads(self._ids[number]), **objects}
        if self._has_masks:
            masks, starts = np.empty((len(rows), *size), np.uint8), index["mask_starts"]
            for mask, row, stretch in zip(masks, rows, stretches, strict=True):
                mask[:] = draw_mask(index["masks"][starts[row] : starts[row + 1]].tobytes(), *size, stretch)
            target["masks"] = tv_tensors.Mask(masks)
        if mirrors is not None:
            for key in ("keypoints", "visibility"):
                setattr(target[key], MIRRORS, tuple(mirrors))
        return target

    def _objects(
        self, rows: NDArray[np.int64], size: Size, boxes: NDArray[Any]
    ) -> tuple[dict[str, Any], list[Mirror] | None]:
        """Their tensors, with None for any masks, and how a mirror orders each one's keypoints."""
        from torchvision import tv_tensors

        index = self._index
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes.astype(np.float32), format="XYXY", canvas_size=size),
            "labels": torch.from_numpy(self._labels[rows]),
            "area": torch.from_numpy(index["areas"][rows]).as_subclass(Areas),
            "iscrowd": torch.from_numpy(index["crowds"][rows].astype(np.int64)).as_subclass(PerObject),
        } | ({"masks": None} if self._has_masks else {})
        if not self._has_keypoints:
            return target, None
        points, starts = np.zeros((len(rows), self._point_count, 3), np.float32), index["point_starts"]
        for own, row in zip(points, rows, strict=True):
            own[: starts[row + 1] - starts[row]] = index["points"][starts[row] : starts[row + 1]]
        points[points[..., 2] == 0] = 0
        target["keypoints"] = tv_tensors.KeyPoints(points[..., :2].copy(), canvas_size=size)
        target["visibility"] = torch.from_numpy(points[..., 2].astype(np.int64)).as_subclass(Visibility)
        in_place = tuple(range(self._point_count))  # For an object without points, whose sides need not be known.
        pairs = zip(self._labels[rows].tolist(), np.count_nonzero(points[..., 2], axis=1), strict=True)
        return target, [self._mirrors[label] if has_points else in_place for label, has_points in pairs]

    def _stretches(self, number: int, rows: NDArray[np.int64], size: Size) -> NDArray[np.float64]:
        """For each object's x and y. Label Studio scales polygons, and nothing else, to the size that it states."""
        stretches, stated = np.ones((len(rows), 2)), self._index["sizes"][number]
        if len(self._index["outlined"]) and stated.all():
            stretches[self._index["outlined"][rows]] = (size / stated)[::-1]
        return stretches

    def _find_tall(self) -> NDArray[np.bool_]:
        """By the stated sizes, on which saved states depend, or else by the files'."""
        sizes = self._index["sizes"].copy()
        for number in self._images[sizes[self._images, 0] == 0].tolist():
            with contextlib.suppress(DecodeError):
                sizes[number] = self._frame(number, locate(self._folder, self._names[number]))[0]
        return sizes[:, 0] > sizes[:, 1]

    def _shuffled(self, seed: int | None, epoch: int, step: int, windows: int = 1) -> NDArray[np.int64]:
        order = super()._shuffled(seed, epoch, step)
        return _grouped(order, self._are_tall[self._images[order]], step) if self._order_depends_on_step else order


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
