"""Draws the samples, each with its objects over it and a caption below."""

import colorsys
import math
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from torch_rocal._preview.samples import Sample
from torch_rocal.readers._columns import NO_LABEL

SMALLEST_SIZE = 32
MOST_PIXELS = 178_956_970  # Pillow would not open a larger sheet.
GAP, CAPTION_HEIGHT, TAG_HEIGHT, FONT_SIZE = 6, 18, 16, 12
BACKGROUND, TEXT = (32, 32, 32), (235, 235, 235)
MASK_OPACITY = 0.45
UNPAINTED = (0, 255)  # In a map of labels: the background, and pixels to ignore.
POINT_RADIUS = 2.5
_LABEL_KEYS = ("", "label", "labels", "target", "class", "cls", "y")

Names = dict[int, str]


def draw(samples: list[Sample], pictures: list[list[Image.Image]], names: Names, size: int) -> Image.Image:
    if (count := sum(map(len, pictures))) * size**2 > MOST_PIXELS:
        raise ValueError(f"{count} pictures of size {size} could take over {MOST_PIXELS:,} pixels; lower count or size")
    font = ImageFont.load_default(FONT_SIZE)
    rows = [
        [_tile(image, sample, names, size, font) for image in own]
        for sample, own in zip(samples, pictures, strict=True)
    ]
    width, height = (max(tile.size[axis] for row in rows for tile in row) for axis in (0, 1))
    across = max(map(len, rows))
    columns = math.ceil(math.sqrt(len(rows))) if across == 1 else max(1, 4 // across)
    columns = min(columns, len(rows))
    step = across * (width + GAP), height + CAPTION_HEIGHT + GAP
    sheet = Image.new("RGB", (GAP + columns * step[0], GAP + math.ceil(len(rows) / columns) * step[1]), BACKGROUND)
    pen = ImageDraw.Draw(sheet)
    for number, (sample, row) in enumerate(zip(samples, rows, strict=True)):
        left, top = GAP + number % columns * step[0], GAP + number // columns * step[1]
        for place, tile in enumerate(row):
            sheet.paste(tile, (left + place * (width + GAP) + (width - tile.width) // 2, top + height - tile.height))
        indent = (width - row[0].width) // 2
        text = _fitted(caption(sample, names), font, step[0] - GAP - indent)
        pen.text((left + indent, top + height + 2), text, TEXT, font)
    return sheet


def color_of(number: int) -> tuple[int, ...]:
    """Neighbouring numbers get hues that are far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.85, 1))


def caption(sample: Sample, names: Names) -> str:
    parts = []
    for key, value in sample.values:
        if text := _describe(value, names if key.lower() in _LABEL_KEYS else None):
            parts.append(text if key.lower() in _LABEL_KEYS or isinstance(value, str) else f"{key} {text}")
    if sample.masks is not None and sample.masks.dim() == 2 and names:
        parts += [names.get(label, str(label)) for label in _painted(sample.masks.long().numpy())]
    if sample.corners is None:  # Their labels have no box to stand on.
        parts += dict.fromkeys(_describe(label, names) for label in sample.labels)
    return ", ".join(parts)


def _describe(value: Any, names: Names | None) -> str:
    """It is a label if there are `names`, be they empty."""
    if isinstance(value, torch.Tensor):
        if names is not None and value.dim() == 1 and len(value) > 1 and _is_mixture(value):
            weights, labels = (each.tolist() for each in value.float().topk(min(int((value > 0).sum()), 2)))
            return " + ".join(f"{w:.0%} {names.get(label, label)}" for w, label in zip(weights, labels, strict=True))
        if value.numel() > 8:
            return ""
        return " ".join(_describe(each, names) for each in value.flatten().tolist())
    if isinstance(value, int) and names is not None:
        return "" if value == NO_LABEL else str(names.get(value, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return " ".join(str(value).split()) if isinstance(value, str | int) else ""


def _is_mixture(value: torch.Tensor) -> bool:
    return value.is_floating_point() and bool((value >= 0).all()) and abs(float(value.float().sum()) - 1) < 0.01


def _fitted(text: str, font: Any, width: int) -> str:
    if font.getlength(text[:width]) <= width:
        return text[:width]
    text = text[:width]
    while text and font.getlength(f"{text}...") > width:
        text = text[:-1]
    return f"{text}..."


def _painted(labels: np.ndarray) -> list[int]:
    found = np.unique(labels).tolist()
    return [label for label in found if label not in UNPAINTED or (label and found == list(UNPAINTED))]


def _tile(image: Image.Image, sample: Sample, names: Names, size: int, font: Any) -> Image.Image:
    """Small pictures keep their pixels sharp."""
    zoom = size / max(image.size)
    shape = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
    tile = image.resize(shape, Image.Resampling.NEAREST if zoom >= 2 else Image.Resampling.BILINEAR)
    if sample.masks is not None:
        if sample.masks.shape[-2:] != (image.height, image.width):
            found = tuple(sample.masks.shape[-2:])
            raise ValueError(f"a mask of {found} pixels is not for its image of {(image.height, image.width)}")
        tile = _with_masks(tile, sample.masks)
    pen, scale = ImageDraw.Draw(tile), torch.tensor([tile.width / image.width, tile.height / image.height])
    tags = []
    for number, corners in enumerate(() if sample.corners is None else sample.corners * scale):
        low, high = corners.amin(0), corners.amax(0)
        if bool(corners.isfinite().all() and (high > low).all() and (high > 0).all() and low[0] < tile.width):
            points = [tuple(point) for point in corners.clamp(-4 * size, 4 * size).round().tolist()]
            pen.line([*points, *points[:2]], color_of(number), 2, "curve")
            tags.append((number, *low.tolist()))
    for number, own in enumerate(() if sample.keypoints is None else sample.keypoints * scale):
        for x, y in own[(own.abs() < 4 * size).all(1)].tolist():
            box = (x - POINT_RADIUS, y - POINT_RADIUS, x + POINT_RADIUS, y + POINT_RADIUS)
            pen.ellipse(box, color_of(number), "black")
    taken: list[tuple[float, ...]] = []
    for number, left, top in tags if sample.labels else ():
        if text := _fitted(_describe(sample.labels[number], names), font, tile.width - 4):
            taken.append(_free_place(left, top, font.getlength(text) + 4, taken, tile))
            pen.rectangle(taken[-1], color_of(number))
            pen.text((taken[-1][0] + 2, taken[-1][1]), text, "black", font)
    return tile


def _free_place(
    left: float, top: float, width: float, taken: list[tuple[float, ...]], tile: Image.Image
) -> tuple[float, ...]:
    """For a tag above that corner, or a little lower if others are in its way."""
    left, top = max(0, min(left, tile.width - width)), max(0, top - TAG_HEIGHT)
    places = [(left, y, left + width, y + TAG_HEIGHT - 1) for y in (top + step * TAG_HEIGHT for step in range(4))]
    for place in places:
        meets = (all(place[n] <= other[n + 2] and other[n] <= place[n + 2] for n in (0, 1)) for other in taken)
        if place[3] < tile.height and not any(meets):
            return place
    return places[0]


def _with_masks(tile: Image.Image, masks: torch.Tensor) -> Image.Image:
    rows, columns = (
        ((torch.arange(side) + 0.5) * (full / side)).long()
        for side, full in zip(tile.size[::-1], masks.shape[-2:], strict=True)
    )
    small = masks[..., rows[:, None], columns].double().round().long().numpy()
    if small.ndim == 2:
        layers = [(label, small == label) for label in _painted(small)]
    else:
        layers = list(enumerate(small.reshape(-1, *small.shape[-2:]) != 0))
    pixels = np.array(tile, np.float32)
    for number, where in layers:
        pixels[where] += MASK_OPACITY * (np.array(color_of(number)) - pixels[where])
    return Image.fromarray(pixels.round().astype(np.uint8))
