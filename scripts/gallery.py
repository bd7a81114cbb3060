"""Draws docs/gallery.webp: one photo through each augmentation. The photos come with scikit-image."""

import argparse
import textwrap
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from torch_rocal import transforms as T

SIDE = 224
COLUMNS = 7
GAP = 10
LABEL_HEIGHT = 58
HEADING_HEIGHT = 40
LABEL_COLUMNS = 36
PAPER, INK, FAINT_INK, BACKDROP = "white", "#24292f", "#57606a", "#d8dee4"

# Each tile is a class's name, its arguments as they are shown, and the seed of its draws.
SECTIONS: dict[str, list[tuple[str, str, int]]] = {
    "Geometry": [
        ("Identity", "", 0),
        ("Resize", "(112, 180)", 0),
        ("RandomResizedCrop", "224", 8),
        ("CenterCrop", "140", 0),
        ("RandomCrop", "140", 0),
        ("FiveCrop", "100", 0),
        ("TenCrop", "100", 0),
        ("Pad", "48, padding_mode='reflect'", 0),
        ("RandomHorizontalFlip", "p=1", 0),
        ("RandomVerticalFlip", "p=1", 0),
        ("RandomRotation", "45, 'bilinear'", 0),
        ("RandomAffine", "20, (0.1, 0.1), (0.7, 0.9), 20, 'bilinear'", 0),
        ("RandomPerspective", "0.6, p=1", 0),
        ("ElasticTransform", "alpha=100.0", 0),
        ("ScaleJitter", "(224, 224), (0.3, 0.9)", 5),
        ("RandomShortestSize", "[96, 128, 160]", 0),
        ("RandomResize", "96, 200", 0),
        ("RandomZoomOut", "side_range=(1.5, 2), p=1", 0),
        ("WarpAffine", "(1, 0.4, 0, 0, 1.2, 0)", 0),
        ("FishEye", "'bilinear'", 0),
        ("LensCorrection", "(224, 112, 224, 112), (0.8, 0, 0, 0, 0)", 0),
    ],
    "Colour and tone": [
        ("ColorJitter", "0.5, 0.5, 0.5, 0.2", 4),
        ("RandomPhotometricDistort", "p=1", 0),
        ("RandomChannelPermutation", "", 0),
        ("Grayscale", "", 0),
        ("RandomGrayscale", "p=1", 0),
        ("RandomInvert", "p=1", 0),
        ("RandomPosterize", "2, p=1", 0),
        ("RandomSolarize", "160, p=1", 0),
        ("RandomAutocontrast", "p=1", 0),
        ("RandomEqualize", "p=1", 0),
        ("Brightness", "1.3, 25", 0),
        ("Contrast", "1.8, 128", 0),
        ("Exposure", "-1", 0),
        ("Gamma", "0.5", 0),
        ("Hue", "120", 0),
        ("Saturation", "2", 0),
        ("ColorTwist", "1.1, 10, -60, 0.7", 0),
        ("ColorTemperature", "30", 0),
        ("Vignette", "5", 0),
    ],
    "Detail, noise and weather": [
        ("RandomAdjustSharpness", "5, p=1", 0),
        ("GaussianBlur", "13, 2", 0),
        ("BoxBlur", "7", 0),
        ("Pixelate", "87.5", 0),
        ("JPEG", "5", 0),
        ("Jitter", "5", 0),
        ("GaussianNoise", "sigma=0.15", 0),
        ("SaltAndPepper", "", 0),
        ("RandomErasing", "p=1", 4),
        ("Snow", "", 0),
        ("Rain", "", 0),
        ("Rain", "2, opacity=0.4, slant=20", 0),
        ("Fog", "", 0),
    ],
    "Policies and mixing": [
        ("AutoAugment", "", 1),
        ("RandAugment", "magnitude=15", 6),
        ("TrivialAugmentWide", "", 4),
        ("AugMix", "severity=8", 0),
        ("MixUp", "num_classes=2", 3),
        ("CutMix", "num_classes=2", 3),
        ("Blend", "0.5", 0),
    ],
}


def augment(name: str, arguments: str, seed: int, photos: torch.Tensor) -> list[torch.Tensor]:
    """The images made of the first of two photos. The second is for mixing."""
    transform = eval(f"{name}({arguments})", dict(vars(T)))  # So the label is the very call that was made.
    torch.manual_seed(seed)
    if isinstance(transform, T.Blend):
        return [transform(*photos)]
    if isinstance(transform, T.MixUp | T.CutMix):
        return [transform(photos, torch.arange(2))[0][0]]
    if isinstance(transform, T.RandomAutocontrast):  # It would leave a photo with the full range as it is.
        faded = photos[0] // 2 + 64
        return [faded, transform(faded)]
    result = transform(photos[0])
    return list(result) if isinstance(result, tuple) else [result]


def draw_tile(images: list[torch.Tensor]) -> Image.Image:
    """Several go in a grid. An image is shrunk only if it does not fit."""
    tile = Image.new("RGB", (SIDE, SIDE), BACKDROP)
    across = int(np.ceil(np.sqrt(len(images))))
    cell, down = SIDE // across, -(-len(images) // across)
    for number, image in enumerate(images):
        picture = Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).numpy())
        picture.thumbnail((cell - 2 * (across > 1),) * 2)
        row, column = divmod(number, across)
        top = (SIDE - down * cell) // 2 + row * cell
        tile.paste(picture, (column * cell + (cell - picture.width) // 2, top + (cell - picture.height) // 2))
    return tile


def draw_section(title: str, photos: torch.Tensor) -> Image.Image:
    tiles = SECTIONS[title]
    height = HEADING_HEIGHT + -(-len(tiles) // COLUMNS) * (SIDE + LABEL_HEIGHT)
    sheet = Image.new("RGB", (GAP + COLUMNS * (SIDE + GAP), height), PAPER)
    pen = ImageDraw.Draw(sheet)
    pen.text((GAP, 6), title, INK, ImageFont.load_default(24))
    for number, (name, arguments, seed) in enumerate(tiles):
        row, column = divmod(number, COLUMNS)
        left, top = GAP + column * (SIDE + GAP), HEADING_HEIGHT + row * (SIDE + LABEL_HEIGHT)
        sheet.paste(draw_tile(augment(name, arguments, seed, photos)), (left, top))
        pen.text((left, top + SIDE + 2), name, INK, ImageFont.load_default(17))
        lines = textwrap.fill(arguments, LABEL_COLUMNS)
        pen.text((left, top + SIDE + 23), lines, FAINT_INK, ImageFont.load_default(13), spacing=2)
    return sheet


def draw(photos: torch.Tensor) -> Image.Image:
    return Image.fromarray(np.concatenate([draw_section(title, photos) for title in SECTIONS]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, nargs="?", default=Path(__file__).parents[1] / "docs" / "gallery.webp")
    output = parser.parse_args().output
    try:
        from skimage import data
    except ImportError:
        parser.error("the photos come with scikit-image: pip install scikit-image")
    square = T.Compose([T.Resize(SIDE), T.CenterCrop(SIDE)])
    photos = [square(torch.from_numpy(photo).permute(2, 0, 1)) for photo in (data.astronaut(), data.coffee())]
    draw(torch.stack(photos)).save(output, quality=72, method=6)


if __name__ == "__main__":
    main()
