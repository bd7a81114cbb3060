"""COCO's and YOLO's annotations by rocAL's rules, straight from the native readers' indices."""

import dataclasses
import json
import mmap
import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import from_paths
from torch_rocal._io import files
from torch_rocal._io.urls import is_url
from torch_rocal._plan.geometry import Flags
from torch_rocal.compat._masks import LabelMap, PixelRule
from torch_rocal.compat._objects import Objects, Polygons, runs
from torch_rocal.compat._order import Indices
from torch_rocal.compat._source import Store, no_labels
from torch_rocal.readers import _coco_index, _yolo_index
from torch_rocal.readers._cache import Arrays
from torch_rocal.readers._coco_images import locate, read_header
from torch_rocal.readers._coco_masks import _POLYGONS, draw_mask, polygons_of, pycocotools
from torch_rocal.readers._coco_numbers import whole
from torch_rocal.readers._paths import Texts, absolute
from torch_rocal.readers._yolo_layout import describe


class Annotations(Store):
    """Images in the order of their names."""

    has_boxes = True
    _last_pixel = 0  # What to take from the far corner of a box with a polygon.

    def __init__(self, root: str, index: Arrays, labels: Indices, kept: Flags, has_polygons: bool) -> None:
        """`labels` and `kept` have a value for each object of the index."""
        super().__init__(None)
        self._root, self._index, self._labels, self._has_polygons = root, index, labels, has_polygons
        self._ids, self._files, kept = Texts(index["ids"]), Texts(index["names"]), kept[index["members"]]
        self._members = index["members"][kept]
        self._starts = np.append(0, kept.cumsum())[np.append(0, index["counts"].cumsum())]
        self._numbers: Indices = np.array(sorted(range(len(self._files)), key=self._files.__getitem__), np.int64)

    def ids(self, indices: Indices) -> list[Any]:
        return [json.loads(self._ids[number]) for number in self._own(indices)]

    def sides(self, indices: Indices) -> NDArray[np.int64]:
        return self._index["sizes"][self._own(indices), ::-1]

    def objects(self, indices: Indices, sides: NDArray[np.int64]) -> Objects:
        numbers, stated = self._own(indices), self.sides(indices)
        for row in np.flatnonzero((stated != sides).any(1))[:1]:
            raise ValueError(
                f"{self.paths(indices)[row]} has a width and height of {sides[row].tolist()}, "
                f"but its annotations say {stated[row].tolist()}"
            )
        places, owners = runs(self._starts[numbers], self._starts[numbers + 1])
        rows = self._members[places]
        objects = Objects(self._index["boxes"][rows], self._labels[rows], owners, sides)
        if self._has_polygons:
            objects.boxes[:, 2:] = np.maximum(objects.boxes[:, 2:] - self._last_pixel, objects.boxes[:, :2])
            objects.polygons = self._polygons(rows)
        return objects

    def label_maps(self, indices: Indices) -> list[LabelMap]:
        maps = []
        for number in self._own(indices):
            height, width = self._index["sizes"][number].tolist()
            maps.append(np.zeros((height, width), np.int32))
            for row in sorted(self._members[self._starts[number] : self._starts[number + 1]], key=self._labels.item):
                maps[-1][draw_mask(self._packed(row), height, width, np.ones(2)) != 0] = self._labels[row]
        return maps

    def _packed(self, row: int) -> bytes:
        return self._index["masks"][slice(*self._index["mask_starts"][row : row + 2])].tobytes()

    def _polygons(self, rows: Indices) -> Polygons:
        found = [polygons_of(self._packed(row)) for row in rows]
        flat = [polygon for own in found for polygon in own]
        return Polygons(
            np.concatenate([np.zeros(0), *flat]).reshape(-1, 2),
            np.array([len(polygon) // 2 for polygon in flat], np.int64),
            np.arange(len(rows)).repeat([len(own) for own in found]),
        )

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        numbers, labels = self._own(indices), no_labels(indices)
        has_any = self._starts[numbers + 1] > self._starts[numbers]
        labels[has_any] = self._labels[self._members[self._starts[numbers[has_any]]]]
        return from_paths([locate(self._root, self._files[number]) for number in numbers]), labels


class CocoAnnotations(Annotations):
    """Only the images that have objects."""

    _last_pixel = 1

    def __init__(self, root: str, file: str, *, polygons: bool, pixel_rule: PixelRule | None, remaps: bool) -> None:
        root, file = absolute(root), absolute(file)
        if is_url(file) and not is_url(root):
            raise ValueError(f"{file} lies in a store, so it may not name local files; download it to use this root")
        if not is_url(root) and not os.path.isdir(root):
            raise FileNotFoundError(f"file_root, {root}, is not a folder")
        if pixel_rule:
            pycocotools()
        index = _coco_index.open_index(file, polygons or bool(pixel_rule), False)
        labels, kept = index["labels"], np.ones(len(index["labels"]), bool)
        if remaps:
            ids = [json.loads(text)["id"] for text in Texts(index["categories"])]
            labels = (np.argsort(_in_file_order(file, ids)) + 1)[np.searchsorted(ids, labels)]
        if polygons:
            kept = (index["crowds"] == 0) & (index["masks"][index["mask_starts"][:-1]] == ord(_POLYGONS))
        super().__init__(root, index, labels, kept, polygons)
        self.pixel_rule, self._numbers = pixel_rule, self._numbers[np.diff(self._starts)[self._numbers] > 0]
        if not len(self._numbers):
            raise ValueError(f"no image in {file} has objects{' with polygons' * polygons}")
        for number in self._numbers[index["sizes"][self._numbers, 0] == 0].tolist():
            index["sizes"][number] = read_header(locate(root, self._files[number]))[0]

    def group_by_aspect_ratio(self) -> None:
        self.groups = np.greater(*self._index["sizes"][self._numbers].T)


class YoloAnnotations(Annotations):
    """All images, turned upright."""

    def __init__(self, root: str, folder: str, *, polygons: bool, remaps: bool) -> None:
        layout = describe(absolute(root), None, absolute(folder))
        index = _yolo_index.open_index(layout, polygons, False)
        labels = np.unique(index["labels"], return_inverse=True)[1] + 1 if remaps else index["labels"]
        super().__init__(
            _yolo_index.folder_of_images(layout, index), index, labels, np.ones(len(labels), bool), polygons
        )
        self._are_numbered = all(text.isdecimal() for text in self._ids)

    def ids(self, indices: Indices) -> list[Any]:
        return super().ids(indices) if self._are_numbered else indices.tolist()

    def _read(self, indices: Indices) -> tuple[Any, NDArray[Any]]:
        inputs, labels = super()._read(indices)
        return dataclasses.replace(inputs, upright=np.ones(len(indices), bool)), labels


def _in_file_order(file: str, ids: list[int]) -> list[int]:
    """The index has the categories sorted. Finding their list again is much faster than parsing the whole file."""
    with files.open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        for key in re.finditer(rb'"categories"\s*:\s*(?=\[)', contents):
            records = json.JSONDecoder().raw_decode(contents[key.end() :].decode(errors="replace"))[0]
            found: list[Any] = [whole(record.get("id")) for record in records if isinstance(record, dict)]
            if len(found) == len(ids) and all(each in found for each in ids):
                return found
        found = [whole(record["id"]) for record in json.loads(contents[:])["categories"]]
        return found
