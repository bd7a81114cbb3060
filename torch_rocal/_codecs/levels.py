"""Gets from Pillow what a file stores, for the modes that convert nothing. Helpers run it too.

An image is held as *planes*: either one of Pillow's images, or two that have the low and the high byte of each value.
"""

import array
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from PIL import Image, ImageChops

UINT8, UINT16, FLOAT32 = 1, 2, 4  # A type is known by its bytes.
_WIDE_COLORS = ("RGB", "RGBA", "RGBa", "RGBX", "CMYK")
_OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B"}  # This machine is little-endian.
_PLANAR_CONFIGURATION, _BITS_PER_SAMPLE, _SAMPLE_FORMAT = 284, 258, 339  # TIFF 6.0, appendix A.
_EXACT_IN_FLOAT32 = 1 << 24
_NO_CLASSES = "a mask must store class numbers, but this file has {}; convert it to palette indices or grey"

Planes = list[Image.Image]


class Form(NamedTuple):
    channels: int
    type: int

    @property
    def pixel_bytes(self) -> int:
        """Three bytes take a whole word."""
        return 4 if self == (3, UINT8) else self.channels * self.type

    def __str__(self) -> str:
        name = {UINT8: "uint8", UINT16: "uint16", FLOAT32: "float32"}[self.type]
        return f"{self.channels} channel{'s' * (self.channels > 1)} of {name}"


def form_of(opened: Image.Image) -> Form:
    """From the header of an image that has not been loaded."""
    raw = _raw_mode(opened)
    if opened.format == "GIF":  # As in torchvision.
        return Form(3, UINT8)
    if raw == "LA;16B":
        return Form(2, UINT16)
    if opened.mode.startswith("I;16") or (opened.mode == "I" and opened.format in ("PNG", "PPM")):
        return Form(1, UINT16)
    if opened.mode in ("I", "F"):
        return Form(1, FLOAT32)
    tags = getattr(opened, "tag_v2", {}) if opened.format == "TIFF" else {}
    if tags.get(_PLANAR_CONFIGURATION) == 2 and 16 in tags.get(_BITS_PER_SAMPLE, ()):
        raise ValueError("Pillow cannot give the levels of a 16-bit TIFF with separate planes; save it interleaved")
    colors, _, depth = raw.partition(";")
    is_wide = colors in _WIDE_COLORS and depth in _OTHER_BYTE
    return Form(3 if opened.mode == "RGBX" else len(opened.getbands()), UINT16 if is_wide else UINT8)


class Levels:
    """It must be made before the image is loaded, which forgets how that is stored."""

    def __init__(self, opened: Image.Image, reopen: Callable[[], AbstractContextManager[Image.Image]]) -> None:
        self.form, self._raw = form_of(opened), _raw_mode(opened)
        self._opened, self._reopen = opened, reopen
        self._is_split = self.form.type == UINT16 and self.form.channels > 1
        if self._is_split:  # Pillow would drop the low bytes of grey with alpha, and divide colours by alpha.
            _set_raw_mode(opened, "RGBA" if self.form.channels == 2 else self._raw.replace("RGBa", "RGBA"))
        elif opened.format == "PPM" and opened.mode in ("L", "I"):
            _keep_pgm_unscaled(opened)

    def unchanged(self) -> Planes:
        """As `torchvision.io.decode_image` gives them."""
        if self._is_split:
            return self._split()
        image = self._opened
        if image.format == "GIF" or image.mode == "RGBX":
            return [image.convert("RGB")]
        if image.mode == "CMYK" and image.format in ("JPEG", "MPO"):  # Pillow has inverted what the file stores.
            return [ImageChops.invert(image)]
        if image.mode == "I" and self.form.type == FLOAT32:
            least, most = self._range()
            if max(-least, most) > _EXACT_IN_FLOAT32:
                raise ValueError(f"its values from {least} to {most} do not all fit float32; save it as floats")
            return [image.convert("F")]
        return [image.convert({"1": "L", "I": "I;16"}[image.mode]) if image.mode in ("1", "I") else image]

    def stored(self) -> Planes:
        """The low and the high byte of the one number that each pixel stores."""
        image = self._opened
        if image.mode in ("F", "CMYK", "LAB", "HSV", "YCbCr"):
            raise ValueError(_NO_CLASSES.format("floating-point values" if image.mode == "F" else "colours"))
        if self._is_split:
            return [_one_band(plane) for plane in self._split()]
        if image.mode == "I":
            least, most = self._range()
            if least < 0 or most > 0xFFFF:
                raise ValueError(f"a mask must store numbers from 0 to 65535, but this file has {least} to {most}")
            image = image.convert("I;16")
        if image.mode.startswith("I;16"):
            data = to_bytes([image])
            return [Image.frombytes("L", image.size, data, "raw", raw) for raw in ("L;16B", "L;16")]
        bits = 1 if image.mode == "1" else int(self._raw[2]) if self._raw[:3] in ("L;2", "L;4") else 8
        image = _one_band(image.convert("L") if image.mode == "1" else image)
        if bits < 8:  # Pillow has stretched them to 255.
            image = image.point([level // (255 // ((1 << bits) - 1)) for level in range(256)])
        return [image, Image.new("L", image.size)]

    def _split(self) -> Planes:
        """Pillow keeps one byte of each value, so it decodes the file again for the other."""
        if self.form.channels == 2:
            bands = self._opened.split()
            return [Image.merge("LA", bands[1::2]), Image.merge("LA", bands[::2])]
        colors, _, depth = self._raw.replace("RGBa", "RGBA").partition(";")
        with self._reopen() as again:
            _set_raw_mode(again, f"{colors};{_OTHER_BYTE[depth]}")
            return [again.copy(), self._opened]

    def _range(self) -> tuple[int, int]:
        extremes: Any = self._opened.getextrema()
        tags = getattr(self._opened, "tag_v2", None)
        if extremes[0] < 0 and tags is not None and tags.get(_SAMPLE_FORMAT, (1,))[0] == 1:
            raise ValueError("it has unsigned values of 32 bits, which Pillow takes for negative ones")
        return extremes


def to_bytes(planes: Planes) -> Any:
    """Pixel by pixel, with the low byte of a value first."""
    parts = [plane.tobytes() for plane in planes]
    if len(parts) == 2:
        joined = bytearray(2 * len(parts[0]))
        joined[::2], joined[1::2] = parts
        return joined
    if planes[0].mode == "I;16B":
        (values := array.array("H", parts[0])).byteswap()
        return values.tobytes()
    return parts[0]


def _one_band(image: Image.Image) -> Image.Image:
    """Alpha is dropped, and colours must all be grey."""
    if image.mode == "L":
        return image
    first, *others = image.split()[: 3 if image.mode.startswith("RGB") else 1]
    data = first.tobytes()
    if any(other.tobytes() != data for other in others):
        raise ValueError(_NO_CLASSES.format("colours"))
    return Image.frombytes("L", image.size, data)


def _raw_mode(opened: Any) -> str:
    arguments = opened.tile[0][3] if opened.tile and opened.format in ("PNG", "TIFF") else ""
    return arguments if isinstance(arguments, str) else arguments[0]


def _set_raw_mode(opened: Any, raw: str) -> None:
    opened.tile = [
        tile._replace(args=raw if isinstance(tile.args, str) else (raw, *tile.args[1:])) for tile in opened.tile
    ]


def _keep_pgm_unscaled(opened: Any) -> None:
    """Pillow would stretch the levels from the file's stated maximum to that of their type."""
    [tile], is_wide = opened.tile, opened.mode == "I"
    if tile.codec_name == "ppm":
        opened.tile = [tile._replace(codec_name="raw", args="I;16B" if is_wide else "L")]
    elif tile.codec_name == "ppm_plain":
        opened.tile = [tile._replace(args=(tile.args[0], 0xFFFF if is_wide else 0xFF))]
