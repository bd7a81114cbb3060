"""Checks an annotation file in COCO's format, and turns it into arrays."""

import array
import json
import os
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from torch_rocal._decode.pillow import MAX_PIXELS
from torch_rocal.readers._cache import Arrays, Scan
from torch_rocal.readers._coco_masks import compact, pack_mask
from torch_rocal.readers._paths import pack

Record = dict[str, Any]

_LARGEST = 1e18  # Fits an int64, and its square a float32.


def make_index(file: str, masks: bool, keypoints: bool, scan: Scan) -> Arrays:
    """Images are in the order of their ids, and objects in the file's. `members` lists the objects image by image."""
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
    objects = _Objects({each: place for place, each in enumerate(ids)}, sizes, categories, masks, keypoints)
    _visit(file, contents, "annotations", objects.add)
    scan.advance(len(ids))
    if keypoints and objects.owners and not objects.points:
        raise ValueError(f'no annotation in {file} has "keypoints"; choose another file, or pass keypoints=False')
    return {
        "ids": pack(map(json.dumps, ids)),
        "names": pack(images[each][0] for each in ids),
        "sizes": np.array(sizes, np.int64),
        "categories": pack(json.dumps(categories[each]) for each in sorted(categories)),
        **objects.arrays(),
    }


def _load(file: str, masks: bool) -> Record:
    def shrink(record: Record) -> Record:
        """Segmentations are most of a file, so they never stay as parsed."""
        if "segmentation" in record:
            record["segmentation"] = compact(record["segmentation"]) if masks else None
        return record

    try:
        with open(file, "rb") as stream:
            encoding = json.detect_encoding(stream.read(4))
        with open(file, encoding=encoding) as text:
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


def _visit(file: str, contents: Record, key: str, add: Callable[[Record], None]) -> None:
    records = contents.pop(key, [])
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


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and -_LARGEST < value < _LARGEST


def _whole(record: Record, key: str) -> int:
    if not _is_number(value := record.get(key)) or value % 1:  # type: ignore[operator]
        raise _wrong(record, key, "a whole number")
    return int(record[key])


def _image_id(record: Record, key: str) -> int | str:
    return record[key] if type(record.get(key)) in (int, str) else _whole(record, key)


def _add_category(categories: dict[int, Record], record: Record) -> None:
    if (number := _whole(record, "id")) in categories:
        raise ValueError("an earlier category has the same id")
    if not isinstance(record.get("keypoints") or [], list):
        raise _wrong(record, "keypoints", "a list of names")
    categories[number] = {key: value for key, value in record.items() if key != "segmentation"} | {"id": number}


def _add_image(images: dict[int | str, tuple[str, int, int]], record: Record) -> None:
    if (number := _image_id(record, "id")) in images:
        raise ValueError("an earlier image has the same id")
    name, height, width = record.get("file_name"), _whole(record, "height"), _whole(record, "width")
    if not isinstance(name, str) or not name or b"\0" in os.fsencode(name):
        raise _wrong(record, "file_name", "a path")
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"its size must be from 1 to {MAX_PIXELS:,} pixels, not {width} by {height}")
    images[number] = name.replace("\\", "/"), height, width


class _Objects:
    def __init__(
        self,
        places: dict[int | str, int],
        sizes: list[tuple[int, int]],
        categories: dict[int, Record],
        masks: bool,
        keypoints: bool,
    ) -> None:
        self._places, self._sizes, self._categories = places, sizes, categories
        self._has_masks, self._has_keypoints = masks, keypoints
        self.owners, self._labels, self._crowds = array.array("q"), array.array("q"), array.array("B")
        self._boxes, self._areas = array.array("f"), array.array("f")
        self._masks, self._mask_starts = bytearray(), array.array("q", [0])
        self.points, self._point_starts = array.array("f"), array.array("q", [0])

    def add(self, record: Record) -> None:
        if (owner := self._places.get(_image_id(record, "image_id"))) is None:
            raise _wrong(record, "image_id", 'the id of one of the "images"')
        if (label := _whole(record, "category_id")) not in self._categories:
            raise _wrong(record, "category_id", 'the id of one of the "categories"')
        box, area, crowd = record.get("bbox"), record.get("area"), record.get("iscrowd")
        if not isinstance(box, list) or len(box) != 4 or not all(map(_is_number, box)) or min(box[2:]) < 0:
            raise _wrong(record, "bbox", "[x, y, width, height], with no negative side")
        if area is not None and not _is_number(area):
            raise _wrong(record, "area", "a number")
        if crowd not in (None, 0, 1):
            raise _wrong(record, "iscrowd", "0 or 1")
        self.owners.append(owner)
        self._labels.append(label)
        self._boxes.extend(box)
        self._areas.append(box[2] * box[3] if area is None else area)
        self._crowds.append(bool(crowd))
        if self._has_masks:
            self._masks += pack_mask(record.get("segmentation"), *self._sizes[owner])
            self._mask_starts.append(len(self._masks))
        if self._has_keypoints:
            self.points.extend(_keypoints(record, self._categories[label]))
            self._point_starts.append(len(self.points) // 3)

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


def _keypoints(record: Record, category: Record) -> list[float]:
    points, names = record.get("keypoints"), category.get("keypoints")
    if points is None or points == []:
        return []
    if not isinstance(points, list) or len(points) % 3 or not all(map(_is_number, points)):
        raise _wrong(record, "keypoints", "[x, y, visibility, x, y, visibility, ...]")
    if names and len(points) != 3 * len(names):
        raise ValueError(f"it has {len(points) // 3} keypoints, but its category names {len(names)}")
    if others := set(points[2::3]) - {0, 1, 2}:
        raise ValueError(f"a keypoint's visibility must be 0, 1 or 2, not {min(others)}")
    return points
