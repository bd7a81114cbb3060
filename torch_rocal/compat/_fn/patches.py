"""Functions that cover parts of an image. A region is its x, y, width and height, in pixels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import Images, take
from torch_rocal._errors import SampleError
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.running import sizes_of
from torch_rocal.compat._checks import finite, warn
from torch_rocal.compat._fn.canvas import Canvas, paint, painted
from torch_rocal.compat._fn.steps import check_alike, image_function, refuse_boxes, row_of, table
from torch_rocal.compat._graph import ImageNode, Scale, Step
from torch_rocal.transforms._arguments import integer, number

Numbers = Sequence[float]


@image_function
def grid_mask(
    node: ImageNode,
    *,
    tile_width: int = 16,
    grid_ratio: float = 0.5,
    grid_angle: float = 0.0,
    translate_x: int = 0,
    translate_y: int = 0,
) -> Step:
    """Blacks out a square in each tile of a grid.

    Args:
        tile_width: The side of a tile, in pixels.
        grid_ratio: The side of the square, as a share of the tile's.
        grid_angle: The grid's rotation, in radians.
        translate_x, translate_y: The grid's shift, in pixels.
    """
    tile, ratio = integer(tile_width, "tile_width", 1), number(grid_ratio, "grid_ratio", 0, 1)
    cosine, sine = math.cos(number(grid_angle, "grid_angle")), math.sin(grid_angle)
    left, top = integer(translate_x, "translate_x"), integer(translate_y, "translate_y")

    def formula(canvas: Canvas) -> torch.Tensor:
        x, y = canvas.x.double(), canvas.y.double()
        across, down = (x * cosine - y * sine - left) % tile, (x * sine + y * cosine - top) % tile
        return torch.where(across.maximum(down) < ratio * tile, 0, canvas.pixels)

    return painted(formula)


@image_function
def erase(node: ImageNode, *, anchor: Numbers, shape: Numbers, num_boxes: Sequence[int], fill_value: Numbers) -> Step:
    """Fills boxes with a colour. Where boxes overlap, the first shows.

    Args:
        anchor: An x and a y for each box: for one sample's boxes, or for all in the batch.
        shape: A width and a height for each of those boxes.
        num_boxes: One count for all samples, or one for each.
        fill_value: One level, or one for each channel or each sample, or a colour for each box or each sample.
    """
    counts = table(node, num_boxes, "num_boxes", 1, low=0, whole=True)[:, 0].astype(np.int64)
    used = np.arange(counts.max()) < np.broadcast_to(counts, node.graph.batch_size)[:, None]
    boxes = np.zeros((*used.shape, 7))
    for first, name, given, low in ((0, "anchor", anchor, -math.inf), (2, "shape", shape, 0)):
        values = finite(given, name, low)
        if len(values) not in (2 * counts.sum(), 2 * used.sum()):
            raise ValueError(f"{name} must have two numbers for each of {counts.sum()} boxes, not {len(values)} in all")
        boxes[used, first : first + 2] = np.resize(np.trunc(values), (used.sum(), 2))[:, ::-1]
    boxes[used, 4:] = _colors(finite(fill_value, "fill_value"), counts, used, node.channels)
    boxes = boxes[:1] if (boxes == boxes[0]).all() else boxes

    def apply(images: Pending) -> None:
        for box in boxes.transpose(1, 0, 2)[::-1]:
            colors = box[:, 4:].round().clip(0, 255) if images.dtype == torch.uint8 else box[:, 4:]
            images.add("erase", *row_of(np.hstack([box[:, :4], colors])))

    return Step(apply, Scale.USED, is_late=len(boxes) > 1)


def _colors(
    levels: NDArray[np.float64], counts: NDArray[np.int64], used: NDArray[np.bool_], channels: int
) -> NDArray[np.float64]:
    """A row for each box in the batch. Where two readings of the levels fit, rocAL takes the first of these."""
    samples, boxes = len(used), int(used.sum())
    if len(levels) in (1, channels) or (len(counts) == 1 and len(levels) == counts[0] * channels):
        return np.resize(levels, (boxes, channels))
    if len(levels) != samples and len(levels) == boxes * channels:
        return levels.reshape(boxes, channels)
    if len(levels) in (samples, samples * channels):
        return levels.reshape(samples, -1).repeat(used.sum(1), 0)
    raise ValueError(f"fill_value has {len(levels)} levels, which fit no count of channels, boxes or samples")


@image_function
def crop_and_patch(
    node: ImageNode,
    other: ImageNode,
    *,
    crop_roi: Sequence[int] = (0, 0, 0, 0),
    patch_roi: Sequence[int] = (0, 0, 0, 0),
) -> Step:
    """Pastes a region of the first image onto the second.

    Args:
        crop_roi: The region's x, y, width and height: once for all samples, or for each.
        patch_roi: Where it goes, in the same form. Only its x and y count.
    """
    check_alike(node, other, "crop_and_patch")
    crops, patches = (
        table(node, *each, 4, low=0, whole=True) for each in ((crop_roi, "crop_roi"), (patch_roi, "patch_roi"))
    )
    if (patches[:, 2:].any(1) & (patches[:, 2:] != crops[:, 2:]).any(1)).any():
        warn("the size in patch_roi has no effect: a patch has the size of crop_roi")

    def apply(images: Pending, first: Images) -> None:
        _check_inside(crops, first, np.arange(len(images)), "crop_roi")
        paint(images, lambda under, over: _pasted(under, under.pixels, over, crops, patches), first)

    return Step(apply, Scale.USED, changes_second=True)


@image_function
def ricap(node: ImageNode, *, permutation: Sequence[int] = (), crop_rois: Sequence[int] = ()) -> Step:
    """Joins regions of four images of the batch: top left, top right, bottom left and bottom right.

    Labels are not mixed.

    Args:
        permutation: The places of those four images in the batch: once for all samples, or for each.
        crop_rois: The x, y, width and height of the four regions: once for all samples, or for each.
    """
    refuse_boxes(node, "ricap")
    count = node.graph.batch_size
    partners = table(node, permutation, "permutation", 4, low=0, high=count - 1, whole=True).astype(np.int64)
    partners = np.broadcast_to(partners, (count, 4)).T.copy()
    crops = table(node, crop_rois, "crop_rois", 16, low=0, whole=True).reshape(-1, 4, 4).transpose(1, 0, 2)
    (widths, heights), corners = crops.transpose(2, 0, 1)[2:], np.zeros_like(crops)
    corners[1, :, 0], corners[3, :, 0], corners[2:, :, 1] = widths[0], widths[2], heights[0]
    if (heights[::2] != heights[1::2]).any() or (widths[0] + widths[1] != widths[2] + widths[3]).any():
        raise ValueError("crop_rois must fit together: regions side by side equally high, and both rows equally wide")
    joined = np.broadcast_to(np.column_stack([heights[0] + heights[2], widths[0] + widths[1]]), (count, 2))

    def formula(canvas: Canvas, *parts: Canvas) -> torch.Tensor:
        pixels = canvas.pixels
        for part, crop, corner in zip(parts, crops, corners, strict=True):
            pixels = _pasted(canvas, pixels, part, crop, corner)
        return pixels

    def apply(images: Pending) -> None:
        source = images.settle()
        for place in np.flatnonzero((sizes_of(source).numpy() > joined).any(1))[:1]:
            raise SampleError(
                place, f"is larger than the {joined[place, 0]:g} x {joined[place, 1]:g} pixels of crop_rois"
            )
        for crop, places in zip(crops, partners, strict=True):
            _check_inside(crop, source, places, "crop_rois")
        paint(images, formula, *(take(source, torch.from_numpy(places)) for places in partners), cost=2)

    return Step(apply, Scale.USED, is_late=True)


def _check_inside(regions: NDArray[np.float64], images: Images, places: NDArray[np.int64], name: str) -> None:
    sides, regions = sizes_of(images).numpy()[places, ::-1], np.broadcast_to(regions, (len(places), 4))
    for row in np.flatnonzero((regions[:, :2] + regions[:, 2:] > sides).any(1))[:1]:
        region, (width, height) = regions[row].astype(int).tolist(), sides[row]
        raise SampleError(
            places[row], f"is {width} pixels wide and {height} high, so {region} of {name} does not lie inside it"
        )


def _pasted(
    canvas: Canvas, pixels: torch.Tensor, over: Canvas, crops: NDArray[np.float64], corners: NDArray[np.float64]
) -> torch.Tensor:
    (left, top, width, height), corner = canvas.columns(crops), canvas.columns(corners)
    x, y = canvas.x - corner[0], canvas.y - corner[1]
    return torch.where((x >= 0) & (x < width) & (y >= 0) & (y < height), over.at(x + left, y + top), pixels)
