"""COCO's segmentations: checked and packed once, and drawn by pycocotools, which trusts what it is given.

A packed one is a letter for its form, and then the compressed run lengths, or each polygon's length and coordinates
as doubles.
"""

import array
import math
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._plan.limits import MAX_PIXELS
from torch_rocal.readers._coco_numbers import numbers
from torch_rocal.readers._extras import require

_RUNS, _POLYGONS = b"R", b"P"
# Drawing takes memory for a polygon's whole outline, so that must stay within this many times the image's longer side.
_REACH = 10
# Compressed runs have a character for each five bits, the lowest first. A run's last has the sign in its highest.
_FIRST_CHARACTER, _BITS, _GOES_ON, _SIGN = ord("0"), 5, 0x20, 0x10
_MOST_CHARACTERS = 6


def pycocotools() -> ModuleType:
    return require("pycocotools.mask", "coco")


def compact(segmentation: Any) -> Any:
    """Polygons in a quarter of the memory that lists take. Anything else stays, for `pack_mask` to judge."""
    if not isinstance(segmentation, list):
        return segmentation
    is_flat = len(segmentation) >= 6 and not isinstance(segmentation[0], list)
    is_one = is_flat or (len(segmentation) >= 3 and _are_points(segmentation))
    polygons = [_polygon(each) for each in ([segmentation] if is_one else segmentation)]
    return segmentation if None in polygons else list(filter(None, polygons))


def _are_points(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(each, list) and len(each) == 2 for each in values)


def _polygon(values: Any) -> "array.array[float] | None":
    """Takes [x, y, x, y, ...] or [[x, y], [x, y], ...]."""
    if not isinstance(values, list):
        return None
    try:
        return array.array("d", values)
    except (TypeError, OverflowError):
        found = numbers([each for point in values for each in point] if _are_points(values) else values)
        return None if found is None else array.array("d", found)


def pack_mask(segmentation: Any, height: int, width: int) -> bytes:
    """Takes what `compact` gave, and a size of zero if that is unknown. Raises `ValueError` with the cause."""
    if isinstance(segmentation, dict):
        return _RUNS + _checked_runs(segmentation, height, width)
    if not isinstance(segmentation, list) or not all(isinstance(polygon, array.array) for polygon in segmentation):
        raise ValueError('"segmentation" must be run lengths, or polygons as [[x, y, x, y, ...], ...]')
    packed = array.array("d")
    for polygon in segmentation:
        if len(polygon) % 2:
            raise ValueError(f"a polygon has {len(polygon)} coordinates, which are not pairs")
        if len(polygon) >= 6:  # Fewer enclose nothing, and pycocotools would take four for a box.
            if not np.abs(np.frombuffer(polygon)).max() <= _REACH * (max(height, width) or math.isqrt(MAX_PIXELS)):
                raise ValueError(
                    "a polygon lies far outside its image" + f" of {width} by {height} pixels" * bool(width)
                )
            packed.append(len(polygon))
            packed += polygon
    return _POLYGONS + packed.tobytes()


def draw_mask(packed: bytes, height: int, width: int, stretch: NDArray[np.float64]) -> NDArray[np.uint8]:
    """`stretch` multiplies the x and the y of polygons."""
    coco = pycocotools()
    if packed[:1] == _RUNS:
        return coco.decode({"size": [height, width], "counts": packed[1:]})
    polygons = [(polygon.reshape(-1, 2) * stretch).ravel().tolist() for polygon in polygons_of(packed)]
    if not polygons:
        return np.zeros((height, width), np.uint8)
    return coco.decode(coco.merge(coco.frPyObjects(polygons, height, width)))


def polygons_of(packed: bytes) -> list[NDArray[np.float64]]:
    rest, polygons = np.frombuffer(packed[1:]), []
    while len(rest):
        end = 1 + int(rest[0])
        polygons.append(rest[1:end])
        rest = rest[end:]
    return polygons


def bounds_of(packed: bytes, height: int, width: int) -> list[float] | None:
    """As x, y, width and height, unless it has no polygon to give them."""
    if packed[:1] == _RUNS:
        return pycocotools().toBbox({"size": [height, width], "counts": packed[1:]}).tolist()
    return box_around(np.concatenate([np.zeros(0), *polygons_of(packed)]).reshape(-1, 2))


def box_around(points: NDArray[np.float64]) -> list[float] | None:
    return [*points.min(0).tolist(), *np.ptp(points, 0).tolist()] if len(points) else None


def _checked_runs(segmentation: dict[str, Any], height: int, width: int) -> bytes:
    size, counts = segmentation.get("size"), segmentation.get("counts")
    if numbers(size) != [height, width]:
        raise ValueError(f'the mask has a "size" of {size!r:.60}, but its image has [{height}, {width}]')
    runs = _decompressed(counts) if isinstance(counts, str) else numbers(counts)
    if runs is None or not all(run >= 0 and run % 1 == 0 for run in runs):
        raise ValueError('the mask\'s "counts" are not run lengths, in a list or compressed')
    if (total := sum(map(int, runs))) != height * width:
        raise ValueError(f'the mask\'s "counts" cover {total} pixels, but its image has {height * width}')
    if isinstance(counts, str):
        return counts.encode()
    return pycocotools().frPyObjects({"size": [height, width], "counts": runs}, height, width)["counts"]


def _decompressed(text: str) -> list[int] | None:
    codes = np.frombuffer(text.encode(errors="replace"), np.uint8).astype(np.int64) - _FIRST_CHARACTER
    if not text or not text.isascii() or codes.min() < 0 or codes.max() >= 2 * _GOES_ON or codes[-1] & _GOES_ON:
        return None
    ends = np.flatnonzero(codes < _GOES_ON) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.max() > _MOST_CHARACTERS:
        return None
    places = np.arange(len(codes)) - (ends - lengths).repeat(lengths)
    runs = np.add.reduceat((codes % _GOES_ON) << (_BITS * places), ends - lengths)
    runs -= np.where(codes[ends - 1] & _SIGN, 1 << (_BITS * lengths), 0)
    for start in (1, 2):  # From the fourth on, each is stored as its difference from the last but one.
        runs[start::2] = runs[start::2].cumsum()
    return runs.tolist()
