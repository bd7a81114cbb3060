"""The host decoder. It takes whatever our own decoder leaves, and its verdict on a file is final."""

import io
import os
import stat

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from torch_rocal._decode.errors import decode_error
from torch_rocal._decode.inputs import Inputs, Options

MAX_PIXELS = 178_956_970
_RAW_MODES = {"RGB": "RGBX", "BGR": "BGRX", "GRAY": "L"}


def pixel_limit() -> int:
    """Ours, or Pillow's if the user has set that lower."""
    return min(MAX_PIXELS, int(2 * Image.MAX_IMAGE_PIXELS)) if Image.MAX_IMAGE_PIXELS is not None else MAX_PIXELS


def decode_on_host(inputs: Inputs, index: int, options: Options) -> NDArray[np.uint8]:
    """Returns (H, W, `options.pixel_bytes`), or raises `DecodeError`."""
    try:
        return _decode(inputs.open(index), options)
    except MemoryError:
        raise  # No fault of the file's.
    except Exception as error:  # Pillow's plug-ins raise all kinds.
        cause = _describe(error)
    # Raised out here, since the frames of the first error hold its pixels.
    raise decode_error(inputs.name(index), cause)


def _decode(file: str | io.BytesIO, options: Options) -> NDArray[np.uint8]:
    if isinstance(file, str):
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise ValueError("not a regular file")
    if (status.st_size if isinstance(file, str) else file.getbuffer().nbytes) == 0:
        raise ValueError("the file is empty")
    with Image.open(file) as opened:
        if opened.height * opened.width > MAX_PIXELS:
            raise ValueError(f"{opened.height} x {opened.width} pixels are over the limit of {MAX_PIXELS}")
        if options.apply_exif_orientation:
            ImageOps.exif_transpose(opened, in_place=True)
        image = _to_eight_bits(opened)
        wanted = "L" if options.mode == "GRAY" else "RGB"
        image = image if image.mode == wanted else image.convert(wanted)
        data = image.tobytes("raw", _RAW_MODES[options.mode])
    return np.frombuffer(data, np.uint8).reshape(image.height, image.width, options.pixel_bytes)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Keeps the high byte of 16-bit grey, as Pillow does for 16-bit colour. Its `convert` would clip instead."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def _describe(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not an image that Pillow can open: an unknown or unsupported format, or a damaged header"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or type(error).__name__
