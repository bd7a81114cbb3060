"""The host decoder. It takes whatever our own decoder leaves, and its verdict on a file is final.

Helpers run it too, so it imports neither torch nor NumPy.
"""

import contextlib
import io
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image, UnidentifiedImageError

from torch_rocal._codecs.errors import decode_error
from torch_rocal._codecs.levels import UINT8, Form, Levels, Planes, to_bytes
from torch_rocal._io.outages import StorageError
from torch_rocal._io.urls import is_url
from torch_rocal._plan.limits import MAX_PIXELS

if TYPE_CHECKING:
    from torch_rocal._codecs.inputs import Source

# `ImageOps.exif_transpose` also writes the EXIF data anew, and so refuses files for faults in unrelated tags.
_ORIENTATION = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]
_LARGE_BLOCK = 1 << 20


class File(NamedTuple):
    """The arguments of `open_image`."""

    source: "Source | bytes"
    name: str
    formats: list[str] | None = None


class Style(NamedTuple):
    """What is wanted of all images of a group."""

    mode: str
    clips_16_bits: bool
    form: Form


class Wish(NamedTuple):
    """What is wanted of one."""

    turns: bool  # By its EXIF orientation.
    stated_size: Sequence[int] | None  # It is not turned sideways if only its stored height and width are these.
    region: Sequence[int] | None  # Its top, left, height and width. Without one, it is made whole if there is room.


def pixel_limit() -> int:
    """Ours, or Pillow's if the user has set that lower."""
    return int(min(MAX_PIXELS, 2 * Image.MAX_IMAGE_PIXELS)) if Image.MAX_IMAGE_PIXELS is not None else MAX_PIXELS


def decode(
    file: File, wish: Wish, style: Style, room: int, allocate: Callable[[int], memoryview]
) -> tuple[int, int, int, int]:
    """Returns the image's height and width, and its own form if the mode converts nothing.

    Any pixels go row by row into the bytes that it has asked for. An image whose form is not the one wanted gives none.
    """
    with open_image(*file) as opened:
        _read_in_large_blocks(opened)
        levels = None
        if style.mode in ("UNCHANGED", "STORED"):
            levels = Levels(opened, lambda: Image.open(_as_file(file.source), formats=file.formats))
        form, turn = style.form if levels is None else levels.form, _turn_of(opened, wish)
        fits = wish.region is not None or opened.height * opened.width * style.form.pixel_bytes <= room
        if not fits or (style.mode == "UNCHANGED" and form != style.form):
            return *(opened.size if turn in _SIDEWAYS else (opened.height, opened.width)), *form
        opened.load()
        if levels is None:
            planes = [opened if style.clips_16_bits else _to_eight_bits(opened)]
        else:
            planes = levels.stored() if style.mode == "STORED" else levels.unchanged()
        planes = planes if turn is None else [plane.transpose(turn) for plane in planes]
        size = planes[0].height, planes[0].width
        if wish.region is not None and tuple(wish.region) != (0, 0, *size):
            top, left, height, width = wish.region
            planes = [plane.crop((left, top, left + width, top + height)) for plane in planes]
        _write(planes, style, allocate(planes[0].height * planes[0].width * style.form.pixel_bytes))
    return *size, *form


def _read_in_large_blocks(opened: Any) -> None:
    """For pixels that Pillow only copies, which it would do 64 KB at a time."""
    if opened.format in ("WEBP", "AVIF", "BMP", "TIFF") and [tile[0] for tile in opened.tile] in ([], ["raw"]):
        opened.decodermaxblock = _LARGE_BLOCK


def _write(planes: Planes, style: Style, target: memoryview) -> None:
    image, wanted = planes[0], "L" if style.mode == "GRAY" else "RGB"
    if style.mode in ("UNCHANGED", "STORED"):
        if style.form == (3, UINT8):
            _copy(image, "RGBX", target)
        else:
            target[:] = to_bytes(planes)
        return
    image = image if image.mode == wanted else image.convert(wanted)
    if style.mode == "BGR":
        target[:] = image.tobytes("raw", "BGRX")
    else:
        _copy(image, "L" if wanted == "L" else "RGBX", target)


def _copy(image: Image.Image, mode: str, target: memoryview) -> None:
    """The pixels as Pillow holds them, in one copy where `tobytes` takes three. `Image.paste` spares a buffer."""
    if len(target):
        mapped = Image.frombuffer(mode, image.size, target, "raw", mode, 0, 1)  # type: ignore[arg-type]
        mapped.im.paste(image.im, (0, 0, *image.size))


def _turn_of(image: Image.Image, wish: Wish) -> Image.Transpose | None:
    if not wish.turns:
        return None
    image.load()  # Some formats keep their EXIF data after the pixels.
    turn = _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    is_stated = wish.stated_size is not None and tuple(wish.stated_size) == (image.height, image.width)
    return None if is_stated and turn in _SIDEWAYS and image.height != image.width else turn


@contextlib.contextmanager
def open_image(source: "Source | bytes", name: str, formats: list[str] | None = None) -> Iterator[Image.Image]:
    """Whatever goes wrong, also in the caller's block, becomes a `DecodeError`."""
    try:
        if is_url(source):
            from torch_rocal._io import files  # Helpers start faster without it.

            source = files.read(source)  # type: ignore[arg-type]
        status = os.stat(source) if isinstance(source, str) else None
        if status is not None and not stat.S_ISREG(status.st_mode):  # A pipe would wait for ever.
            raise ValueError("not a regular file")
        if (len(source) if status is None else status.st_size) == 0:
            raise ValueError("the file is empty")
        with Image.open(_as_file(source), formats=formats) as image:
            if image.height * image.width > MAX_PIXELS:
                raise ValueError(f"{image.height} x {image.width} pixels are over the limit of {MAX_PIXELS}")
            yield image
    except (MemoryError, StorageError):
        raise  # No fault of the file's.
    except Exception as error:  # Pillow's plug-ins raise all kinds.
        raise decode_error(name, describe(error)) from None


def _as_file(source: "Source | bytes") -> str | io.BytesIO:
    return source if isinstance(source, str) else io.BytesIO(source if isinstance(source, bytes) else source.data)


def is_turned_sideways(image: Image.Image) -> bool:
    """Whether its EXIF orientation swaps its height and width."""
    return image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Keeps the high byte of 16-bit grey, as Pillow does for 16-bit colour. Its `convert` would clip instead."""
    if image.mode.startswith("I;16"):
        return Image.frombytes("L", image.size, image.tobytes(), "raw", "L;16B" if image.mode == "I;16B" else "L;16")
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        return Image.frombytes("L", image.size, image.tobytes("raw", "I;16B"), "raw", "L;16B")
    return image


def describe(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not an image that Pillow can open: an unknown or unsupported format, or a damaged header"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or type(error).__name__
