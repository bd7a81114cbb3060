"""Seeded JPEGs that cost a decoder what ImageNet's photos do: about 0.2 megapixels and 4 to 5 bits a pixel."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

PHOTO_COUNT = 300
CLASS_COUNT = 10

# A value is repeated to make it likelier.
SIZES = [(500, 375)] * 4 + [(500, 333)] * 2 + [(375, 500), (333, 500), (500, 500), (320, 240), (640, 480), (800, 600)]
QUALITIES = [96, 96, 96, 92, 85]
SUBSAMPLINGS = ["4:4:4"] * 4 + ["4:2:0"]


def write_photos(
    root: Path, count: int = PHOTO_COUNT, *, seed: int = 0, progress: Callable[[], object] | None = None
) -> list[Path]:
    """Writes `count` JPEGs into class folders under `root`, calling `progress` after each, and returns their paths."""

    def write(index: int) -> Path:
        random = np.random.default_rng([seed, index])
        path = root / f"class{index % CLASS_COUNT}" / f"{index:05}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        width, height = random.choice(SIZES).tolist()
        photo = paint(width, height, random)
        photo.save(path, quality=int(random.choice(QUALITIES)), subsampling=str(random.choice(SUBSAMPLINGS)))
        return path

    paths = []
    with ThreadPoolExecutor() as pool:
        for path in pool.map(write, range(count)):
            paths.append(path)
            if progress:
                progress()
    return paths


def paint(width: int, height: int, random: np.random.Generator) -> Image.Image:
    """Sharp-edged shapes on a smooth background, under a texture that is strong in places and absent in others."""
    scene = Image.fromarray(random.integers(30, 226, (4, 4, 3), dtype=np.uint8))
    scene = scene.resize((width, height), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(scene, "RGBA")
    for _ in range(40):
        x, y = random.uniform((0, 0), (width, height))
        rx, ry = random.uniform(0.01, 0.15, 2) * (width, height)
        draw.ellipse((x - rx, y - ry, x + rx, y + ry), fill=tuple(random.integers(0, 256, 4).tolist()))

    def noise(cell: int) -> np.ndarray:
        coarse = random.standard_normal((height // cell + 1, width // cell + 1), dtype=np.float32)
        return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))

    texture = 14 * noise(12) + 12 * noise(4) + 9 * noise(2) + 5 * noise(1)
    strength = np.clip(random.uniform(0.4, 1.4) + noise(120), 0.05, 2.0)
    tint = np.stack([noise(3), noise(3), noise(3)], axis=-1)
    pixels = np.asarray(scene) + (texture[..., None] + 5 * tint) * strength[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
