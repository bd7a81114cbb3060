"""Checks an annotation file in COCO's format, and turns it into arrays."""

import array
import json
import math
import mmap
import os
import re
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._io import files
from torch_rocal._plan.limits import MAX_PIXELS
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._coco_masks import bounds_of, box_around, compact, pack_mask
from torch_rocal.readers._coco_numbers import number, numbers, whole
from torch_rocal.readers._paths import pack

Record = dict[str, Any]
Size = tuple[int, int]

_NO_SIZE = (0, 0)
_CROWDS = {None: 0, 0: 0, 1: 1, "": 0, "0": 0, "1": 1, "false": 0, "true": 1}
# What an index without "outlined" did not take from its file.
_OVERLOOKED = re.compile(rb'"Label Studio"|"rotation"\s*:\s*"?-?[0.]*[1-9]')


def open_index(file: str, masks: bool, keypoints: bool) -> Arrays:
    """Images are in the order of their ids, and objects in the file's. `members` lists the objects image by image.

    A size that the file does not state is zero. `outlined` is empty, unless Label Studio wrote the file: then it says
    which objects are polygons.
    """

    def make(scan: Scan) -> Arrays:
        return _make(file, masks, keypoints, scan)

    def upgrade(index: Arrays, scan: Scan) -> Arrays | None:
        if "outlined" in index:
            return None
        with files.open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
            is_sound = json.detect_encoding(text[:4]).startswith("utf-8") and not _OVERLOOKED.search(text)
        has_empty_masks = (np.diff(index["mask_starts"]) == 1).any()
        return index | {"outlined": np.zeros(0, bool)} if is_sound and not has_empty_masks else make(scan)

    return cached("coco", [file], (masks, keypoints), make, upgrade)


def _make(file: str, masks: bool, keypoints: bool, scan: Scan) -> Arrays:
    scan.watch(file)
    contents = _load(file, masks)
    categories: dict[int, Record] = {}
    images: dict[int | str, tuple[str, int, int]] = {}
    _visit(file, contents, "categories", lambda record: _add_category(categories, record))
    _visit(file, contents, "images", lambda record: _add_image(images, record))
    if not images:
        raise ValueError(f'{file} has no "images"')
    ids = sorted(images, key=lambda each: (isinstance(each, str), each))
    sizes = [images[each][1:] for each in ids]
    objects = ObjectArrays(ids, sizes, categories, masks, keypoints)
    _visit(file, contents, "annotations", objects.add)
    scan.advance(len(ids))
    if keypoints and objects.owners and not objects.points:
        raise ValueError(f'no annotation in {file} has "keypoints"; choose another file, or pass keypoints=False')
    if masks and objects.owners and not any(objects.outlined):
        raise ValueError(f'no annotation in {file} has a "segmentation"; choose another file, or pass masks=False')
    is_label_studios = isinstance(info := contents.get("info"), dict) and info.get("contributor") == "Label Studio"
    return {
        "ids": pack(map(json.dumps, ids)),
        "names": pack(images[each][0] for each in ids),
        "sizes": np.array(sizes, np.int64),
        "categories": pack(json.dumps(categories[each]) for each in sorted(categories)),
        "outlined": np.array(objects.outlined if is_label_studios and not objects.has_runs else [], bool),
        **objects.arrays(),
    }


def _load(file: str, masks: bool) -> Record:
    def shrink(record: Record) -> Record:
        """Segmentations are most of a file, so they never stay as parsed."""
        if "segmentation" in record:
            found = record["segmentation"]
            is_needed = masks or not record.get("bbox")
            record["segmentation"] = compact(found) if is_needed else _form(found)
        return record

    try:
        with files.open(file, "rb") as stream:
            encoding = json.detect_encoding(stream.read(4))
        with files.open(file, encoding=encoding) as text:
            contents = json.load(text, object_hook=shrink)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"{file}, line {line}: not {encoding} text; unpack the file, or save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(contents, dict):
        raise ValueError(f'{file} must hold an object with "images", "annotations" and "categories"')
    # A test set has no annotations, but a misspelt key must not pass for one.
    for key in contents if "annotations" not in contents else ():
        if key.lower().strip().startswith("annot"):
            raise ValueError(f'{file} has "{key}" where it should have "annotations"')
    return contents


def _form(segmentation: Any) -> type | None:
    """All that is kept of one that is not needed: `dict` for run lengths, or `list` for polygons."""
    return type(segmentation) if segmentation and segmentation != [[]] else None


def _visit(file: str, contents: Record, key: str, add: Callable[[Record], None]) -> None:
    if (records := contents.pop(key, None)) is None:
        return
    if not isinstance(records, list):
        raise ValueError(f'{file}: "{key}" must be a list, not {reprlib.repr(records)}')
    for place, record in enumerate(records):
        try:
            if not isinstance(record, dict):
                raise ValueError(f"it must be an object, not {reprlib.repr(record)}")
            add(record)
        except ValueError as error:
            known = f" (id {reprlib.repr(record['id'])})" if isinstance(record, dict) and "id" in record else ""
            raise ValueError(f"{file}, {key}[{place}]{known}: {error}") from None
        records[place] = None  # Frees it as the arrays grow.


def _wrong(record: Record, key: str, wanted: str) -> ValueError:
    found = f"not {reprlib.repr(record[key])}" if key in record else "but is missing"
    return ValueError(f'"{key}" must be {wanted}, {found}')


def _whole(record: Record, key: str) -> int:
    if (value := whole(record.get(key))) is None:
        raise _wrong(record, key, "a whole number")
    return value


def _image_id(record: Record, key: str) -> int | str:
    return record[key] if type(record.get(key)) in (int, str) else _whole(record, key)


def _add_category(categories: dict[int, Record], record: Record) -> None:
    if (label := _whole(record, "id")) in categories:
        raise ValueError("an earlier category has the same id")
    if not isinstance(record.get("keypoints") or [], list):
        raise _wrong(record, "keypoints", "a list of names")
    categories[label] = {key: value for key, value in record.items() if key != "segmentation"} | {"id": label}


def _add_image(images: dict[int | str, tuple[str, int, int]], record: Record) -> None:
    if (image := _image_id(record, "id")) in images:
        raise ValueError("an earlier image has the same id")
    name = record.get("file_name") or record.get("coco_url")
    if not isinstance(name, str) or not name or b"\0" in os.fsencode(name):
        raise _wrong(record, "file_name", "a path")
    height, width = (_whole(record, key) if record.get(key) else 0 for key in ("height", "width"))
    images[image] = name.replace("\\", "/"), *(_checked_size(height, width) if height and width else _NO_SIZE)


def _checked_size(height: int, width: int) -> Size:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"its size must be from 1 to {MAX_PIXELS:,} pixels, not {width} by {height}")
    return height, width


class ObjectArrays:
    def __init__(
        self, ids: list[int | str], sizes: list[Size], categories: dict[int, Record], masks: bool, keypoints: bool
    ) -> None:
        """A mask's own size fills a gap in `sizes`."""
        self._places = {each: place for place, each in enumerate(ids)}
        self._sizes, self._categories = sizes, categories
        self._has_masks, self._has_keypoints = masks, keypoints
        self.owners, self._labels, self._crowds = array.array("q"), array.array("q"), array.array("B")
        self._boxes, self._areas = array.array("f"), array.array("f")
        self._masks, self._mask_starts = bytearray(), array.array("q", [0])
        self.outlined, self.has_runs = array.array("B"), False
        self.points, self._point_starts = array.array("f"), array.array("q", [0])

    def add(self, record: Record) -> None:
        owner, segmentation = self._owner(record), record.get("segmentation")
        if (label := _whole(record, "category_id")) not in self._categories:
            raise _wrong(record, "category_id", 'the id of one of the "categories"')
        box = numbers(record.get("bbox") or self._find_box(record, owner, label))
        if box is None or len(box) != 4 or min(box[2:]) < 0:
            raise _wrong(record, "bbox", "[x, y, width, height], with no negative side")
        if (area := box[2] * box[3] if record.get("area") in (None, "") else number(record["area"])) is None:
            raise _wrong(record, "area", "a number")
        if isinstance(crowd := record.get("iscrowd"), list | dict) or crowd not in _CROWDS:
            raise _wrong(record, "iscrowd", "0 or 1")
        self.outlined.append(bool(segmentation))
        self.has_runs |= bool(segmentation) and (segmentation is dict or isinstance(segmentation, dict))
        if not segmentation and ((degrees := _rotation(record)) or self._has_masks):
            corners = _corners(box, degrees)
            segmentation, box = [array.array("d", corners.flat)], (degrees and box_around(corners)) or box
        self.owners.append(owner)
        self._labels.append(label)
        self._boxes.extend(box)
        self._areas.append(area)
        self._crowds.append(_CROWDS[crowd])
        if self._has_masks:
            self._masks += self._pack(segmentation, owner)
            self._mask_starts.append(len(self._masks))
        if self._has_keypoints:
            self.points.extend(_keypoints(record, self._categories[label]))
            self._point_starts.append(len(self.points) // 3)

    def _owner(self, record: Record) -> int:
        """An id may be in quotes here and not in its image, or the other way round."""
        image = _image_id(record, "image_id")
        other = image if image in self._places else whole(image) if isinstance(image, str) else str(image)
        if other is None or other not in self._places:
            raise _wrong(record, "image_id", 'the id of one of the "images"')
        return self._places[other]

    def _pack(self, segmentation: Any, owner: int) -> bytes:
        if self._sizes[owner] == _NO_SIZE and isinstance(segmentation, dict):
            if (size := numbers(segmentation.get("size"))) is None or len(size) != 2:
                raise _wrong(segmentation, "size", "[height, width]")
            self._sizes[owner] = _checked_size(int(size[0]), int(size[1]))
        return pack_mask(segmentation, *self._sizes[owner])

    def _find_box(self, record: Record, owner: int, label: int) -> list[float] | None:
        """For an object that has only a segmentation or keypoints."""
        if segmentation := record.get("segmentation"):
            return bounds_of(self._pack(segmentation, owner), *self._sizes[owner])
        points = np.array(_keypoints(record, self._categories[label]), np.float64).reshape(-1, 3)
        return box_around(points[points[:, 2] > 0, :2])

    def arrays(self) -> Arrays:
        owners, boxes = np.asarray(self.owners), np.asarray(self._boxes).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        return {
            "members": owners.argsort(kind="stable"),
            "counts": np.bincount(owners, minlength=len(self._sizes)),
            "boxes": boxes,
            "labels": np.asarray(self._labels),
            "areas": np.asarray(self._areas),
            "crowds": np.asarray(self._crowds),
            "masks": np.asarray(self._masks),
            "mask_starts": np.asarray(self._mask_starts),
            "points": np.asarray(self.points).reshape(-1, 3),
            "point_starts": np.asarray(self._point_starts),
        }


def _rotation(record: Record) -> float:
    """CVAT gives a turned rectangle as it lay before, and how many degrees it was turned clockwise about its middle."""
    attributes = record.get("attributes")
    return (number(attributes.get("rotation")) or 0) if isinstance(attributes, dict) else 0


def _corners(box: list[float], degrees: float) -> NDArray[np.float64]:
    cosine, sine, halves = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), np.array(box[2:]) / 2
    return (
        box[:2] + halves + halves * [[-1, -1], [1, -1], [1, 1], [-1, 1]] @ np.array([[cosine, sine], [-sine, cosine]])
    )


def _keypoints(record: Record, category: Record) -> list[float]:
    if record.get("keypoints") in (None, []):
        return []
    points, names = numbers(record["keypoints"]), category.get("keypoints")
    if points is None or len(points) % 3:
        raise _wrong(record, "keypoints", "[x, y, visibility, x, y, visibility, ...]")
    if names and len(points) != 3 * len(names):
        raise ValueError(f"it has {len(points) // 3} keypoints, but its category names {len(names)}")
    if others := set(points[2::3]) - {0, 1, 2}:
        raise ValueError(f"a keypoint's visibility must be 0, 1 or 2, not {min(others)}")
    return points
