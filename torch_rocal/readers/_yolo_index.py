"""Checks YOLO's label files, and turns them into the arrays of a COCO index."""

import array
import json
import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._io.files import in_turn, is_file
from torch_rocal._io.urls import is_url
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._coco_images import read_header
from torch_rocal.readers._coco_index import ObjectArrays, Record, Size
from torch_rocal.readers._nearby import signed_near
from torch_rocal.readers._paths import Texts, absolute, pack
from torch_rocal.readers._yolo_layout import Layout, name_below, read_text, shared_folder

_MOST_CLASSES = 100_000  # Of a dataset that does not name them.
_REACH = 0.5  # How far beyond its image a place may lie, as a share of the side. Any further, it is in pixels.
_UNREADABLE = (1, 1)  # The size of an image that the loader will report as a bad sample.


def open_index(layout: Layout, masks: bool, keypoints: bool) -> Arrays:
    """It has no "categories", and its "names" count from its "folder"."""
    here = None if all(map(os.path.isdir, layout.sources)) else absolute("")  # A list's paths may count from it.
    options = (layout.labels, len(layout.names), layout.point_shape, masks, keypoints, here)
    index = cached("yolo", layout.sources, options, lambda scan: _make(layout, masks, keypoints, scan))
    if 2 * len(missing := Texts(index["missing"])) > len(index["counts"]):
        message = f"{len(missing)} of {len(index['counts'])} images have no label file, such as {missing[0]}"
        warnings.warn(f"{message}, so they have no objects", stacklevel=3)
    return index


def folder_of_images(layout: Layout, index: Arrays) -> str:
    """With any signature, which no index holds."""
    return signed_near(layout.origin, Texts(index["folder"])[0])


def _make(layout: Layout, masks: bool, keypoints: bool, scan: Scan) -> Arrays:
    images = layout.images(scan)
    scan.may_be_kept &= not any(map(is_url, [*images, layout.labels]))
    files = list(in_turn(lambda image: _label_file(images[image], scan), list(images)))
    missing = [places[0] for places, file in zip(images.values(), files, strict=True) if file is None]
    if len(missing) == len(images):
        raise FileNotFoundError(f"no image has a label file, such as {missing[0]}; name their folder with labels=")
    sizes: list[Size] = []
    categories: dict[int, Record] = {}
    objects = ObjectArrays(list(range(len(images))), sizes, categories, masks, keypoints)
    texts = in_turn(lambda file: file and read_text(file), [file or "" for file in files])
    found = in_turn(lambda image: _upright_size(image, scan), list(images))
    for number, (file, size, text) in enumerate(zip(files, found, texts, strict=True)):
        sizes.append(size)
        for place, line in enumerate(text.splitlines(), 1):
            try:
                if values := _numbers(line):
                    record = _record(values, size, layout)
                    categories.setdefault(record["category_id"], {})
                    objects.add(record | {"image_id": number})
            except ValueError as error:
                raise ValueError(f"{file}, line {place}: {error}") from None
        scan.advance(1)
    folder = shared_folder(list(images))
    names = [name_below(folder, image) for image in images]
    return {
        "folder": pack([folder]),
        "names": pack(names),
        "ids": pack(map(json.dumps, _ids(names))),
        "sizes": np.array(sizes, np.int64),
        "missing": pack(map(str, missing)),
        "has_polygons": np.array(any(objects.outlined)),
        "outlined": np.zeros(0, bool),
        **objects.arrays(),
    }


def _label_file(places: list[str], scan: Scan) -> str | None:
    for place in places:
        scan.watch(place)
        if is_file(place):
            return place
    return None


def _upright_size(image: str, scan: Scan) -> Size:
    scan.watch(image)
    try:
        stored, is_sideways = read_header(image)
    except DecodeError:
        return _UNREADABLE
    return stored[::-1] if is_sideways else stored


def _ids(names: list[str]) -> list[Any]:
    """Each file's name without its ending, as a number if it is one. Whole names, if those would not be unique."""
    stems = [os.path.splitext(os.path.basename(name))[0] for name in names]
    ids = [int(stem) if stem.isdecimal() else stem for stem in stems]
    return ids if len(set(ids)) == len(ids) else names


def _numbers(line: str) -> list[float]:
    """Commas part the numbers if those have points, and else are their decimal signs."""
    text = line.partition("#")[0].replace(";", " ").replace('"', " ")
    words = text.replace(",", " " if "." in text or len(text.split()) == 1 else ".").split()
    try:
        return list(map(float, words))
    except ValueError:
        raise ValueError(f"it must have a class's number and then coordinates, not {line.strip()!r:.80}") from None


def _record(values: list[float], size: Size, layout: Layout) -> Record:
    """As an annotation of COCO's."""
    label, rest, (height, width) = values[0], values[1:], size
    count = len(layout.names) or _MOST_CLASSES
    if not (0 <= label < count and label.is_integer()):
        raise ValueError(f"its class must be a whole number from 0 to {count - 1}, not {label:g}")
    record: Record = {"category_id": int(label)}
    if len(rest) != 4 and layout.point_shape:
        if len(rest) != 4 + layout.point_shape[0] * layout.point_shape[1]:
            raise ValueError(f"{len(values)} numbers are not a class, a box, and keypoints of {layout.point_shape}")
        record["keypoints"], rest = _keypoints(np.reshape(rest[4:], layout.point_shape), size), rest[:4]
    if len(rest) == 4:
        x, y, across, down = _checked(rest)
        if min(across, down) < 0:
            raise ValueError("its box has a negative side")
        left, right = (min(max(edge, 0), 1) * width for edge in (x - across / 2, x + across / 2))
        top, bottom = (min(max(edge, 0), 1) * height for edge in (y - down / 2, y + down / 2))
        return record | {"bbox": [left, top, right - left, bottom - top]}
    if len(rest) < 6 or len(rest) % 2:
        advice = "remove any confidence or track's number" if len(rest) in (5, 6) else "keypoints need keypoint_shape"
        raise ValueError(
            f"{len(values)} numbers are not a class with a box or a polygon" + f"; {advice}" * (len(rest) > 4)
        )
    points = np.reshape(_checked(rest), (-1, 2)).clip(0, 1) * (width, height)
    (xs, ys), bounds = points.T, [*points.min(0).tolist(), *np.ptp(points, 0).tolist()]
    area = abs(xs[:-1] @ ys[1:] - ys[:-1] @ xs[1:] + xs[-1] * ys[0] - ys[-1] * xs[0]) / 2
    return record | {"bbox": bounds, "area": float(area), "segmentation": [array.array("d", points.tobytes())]}


def _keypoints(points: NDArray[np.float64], size: Size) -> list[float]:
    """Without a visibility, a point is unlabelled if it is negative or at (0, 0)."""
    places = points[:, :2]
    visibility = points[:, 2] if points.shape[1] == 3 else np.where(~(places < 0).any(1) & places.any(1), 2, 0)
    places = np.where(visibility[:, None] > 0, places, 0)
    _checked(places.ravel().tolist())
    return np.column_stack([places * size[::-1], visibility]).ravel().tolist()


def _checked(shares: list[float]) -> list[float]:
    for share in shares:
        if not -_REACH <= share <= 1 + _REACH:
            raise ValueError(f"its coordinates must be shares of the image's sides, from 0 to 1, not {share:g}")
    return shares
