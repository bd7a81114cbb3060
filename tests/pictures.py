"""Makes test images, and gives Pillow's answers."""

import io
import subprocess
import tempfile
import warnings
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps

from torch_rocal._codecs.images import ImageCodec


def picture(height, width, seed=0, mode="RGB"):
    """Smooth areas, edges, flat areas and noise, which together take every path through an entropy coder."""
    rng = np.random.default_rng([seed, height, width])
    coarse = Image.fromarray(rng.integers(0, 256, (height // 24 + 2, width // 24 + 2, 3), np.uint8))
    pixels = np.asarray(coarse.resize((width, height), Image.BICUBIC)).astype(np.float32)
    pixels += rng.normal(0, rng.choice([1, 6, 40]), pixels.shape)
    for _ in range(3):
        top, left = rng.integers(height), rng.integers(width)
        pixels[top : top + height // 3, left : left + width // 3] = rng.choice([0, 90, 255], 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert(mode)


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    # Pillow's buffer for a progressive or optimised JPEG is too small for noise.
    with mock.patch.object(ImageFile, "MAXBLOCK", 8 * image.height * image.width + 65536):
        image.save(file, format, **options)
    return file.getvalue()


def jpeg(height, width, seed=0, mode="RGB", **options):
    return encode(picture(height, width, seed, mode), **options)


def run_cjpeg(image, *flags, scans=None):
    """For the JPEGs that Pillow cannot write."""
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(scans or "")
        script.flush()
        command = ["cjpeg", *flags, *(["-scans", script.name] if scans else [])]
        return subprocess.run(command, input=encode(image, "PPM"), capture_output=True, check=True).stdout


def to_tensor(image):
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def pillow_image(file, mode="RGB", turned=False):
    """None if Pillow refuses the file."""
    try:
        with warnings.catch_warnings(), Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
            warnings.simplefilter("ignore")
            if image.mode == "I;16":
                image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
            return (ImageOps.exif_transpose(image) if turned else image).convert(mode)
    except Exception:
        return None


def pillow_pixels(file, mode="RGB", turned=False):
    pixels = to_tensor(pillow_image(file, "L" if mode == "GRAY" else "RGB", turned))
    return pixels.flip(0) if mode == "BGR" else pixels


def assert_same(images, expected, labels=None):
    assert len(images) == len(expected)
    for number, (image, wanted) in enumerate(zip(images, expected, strict=True)):
        label = number if labels is None else labels[number]
        assert (image.shape, image.dtype) == (wanted.shape, wanted.dtype), label
        assert torch.equal(image.cpu(), wanted), f"{label}: {(image.cpu() != wanted).sum()} values differ"


def watch_pillow(monkeypatch):
    """Returns a list that gets the reason for each image which is left to Pillow."""
    reasons, original = [], ImageCodec.leave_to_pillow

    def leave_to_pillow(self, found):
        reasons.extend(found.values())
        original(self, found)

    monkeypatch.setattr(ImageCodec, "leave_to_pillow", leave_to_pillow)
    return reasons


def write_folder(root, files):
    """Writes each file as a class of its own, so that a label tells which file a sample came from."""
    paths = [root / f"{number:04}" / "image.jpg" for number in range(len(files))]
    for path, contents in zip(paths, files, strict=True):
        path.parent.mkdir(parents=True)
        path.write_bytes(contents)
    return paths
