"""COCO's segmentations: checked and packed once, and drawn by pycocotools, which trusts what it is given.

A packed one is a letter for its form, and then the compressed run lengths, or each polygon's length and coordinates
as doubles.
"""

import array
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    try:
        is_nested = isinstance(segmentation, list) and all(isinstance(each, list) for each in segmentation)
        return [array.array("d", polygon) for polygon in segmentation] if is_nested else segmentation
    except (TypeError, OverflowError):
        return segmentation


def pack_mask(segmentation: Any, height: int, width: int) -> bytes:
    """Takes what `compact` gave. Raises `ValueError` with the cause."""
    if not segmentation:
        raise ValueError('"segmentation" is missing or empty; add it, or pass masks=False')
    if isinstance(segmentation, dict):
        return _RUNS + _checked_runs(segmentation, height, width)
    if not isinstance(segmentation, list) or not all(isinstance(polygon, array.array) for polygon in segmentation):
        raise ValueError('"segmentation" must be run lengths, or polygons as [[x, y, x, y, ...], ...]')
    packed = array.array("d")
    for polygon in segmentation:
        if len(polygon) % 2:
            raise ValueError(f"a polygon has {len(polygon)} coordinates, which are not pairs")
        if len(polygon) >= 6:  # Fewer enclose nothing, and pycocotools would take four for a box.
            if not np.abs(np.frombuffer(polygon)).max() <= _REACH * max(height, width):
                raise ValueError(f"a polygon lies far outside its image of {width} by {height} pixels")
            packed.append(len(polygon))
            packed += polygon
    return _POLYGONS + packed.tobytes()


def draw_mask(packed: bytes, height: int, width: int) -> NDArray[np.uint8]:
    coco = pycocotools()
    if packed[:1] == _RUNS:
        return coco.decode({"size": [height, width], "counts": packed[1:]})
    polygons = [polygon.tolist() for polygon in polygons_of(packed)]
    if not polygons:
        return np.zeros((height, width), np.uint8)
    return coco.decode(coco.merge(coco.frPyObjects(polygons, height, width)))


def polygons_of(packed: bytes) -> list[NDArray[np.float64]]:
    numbers, polygons = np.frombuffer(packed[1:]), []
    while len(numbers):
        end = 1 + int(numbers[0])
        polygons.append(numbers[1:end])
        numbers = numbers[end:]
    return polygons


def _checked_runs(segmentation: dict[str, Any], height: int, width: int) -> bytes:
    size, counts = segmentation.get("size"), segmentation.get("counts")
    if size != [height, width]:
        raise ValueError(f'the mask has a "size" of {size!r:.60}, but its image has [{height}, {width}]')
    runs = _decompressed(counts) if isinstance(counts, str) else counts
    if not isinstance(runs, list) or not all(type(run) in (int, float) and run >= 0 and run % 1 == 0 for run in runs):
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
