"""How a video's pictures are stored, and how they become colours."""

import dataclasses
import functools
import re

import numpy as np
from numpy.typing import NDArray

TRANSPOSE, FLIP_ACROSS, FLIP_DOWN = 1, 2, 4  # As in csrc/host/yuv/convert.h.

_PLANAR = re.compile(r"yuv([aj]?)(44[04]|42[02]|41[01])p(?:(\d+)le)?")
_OTHER_YUV = re.compile(r"[ayuv]{3}|nv\d|[py][024]\d\d|x?v3\d|xv48")  # Packed, semi-planar or big-endian.
_SUBSAMPLING = {
    "444": (1, 1),
    "440": (2, 1),
    "422": (1, 2),
    "420": (2, 2),
    "411": (1, 4),
    "410": (4, 4),
}  # Down, across.
_SAMPLED_ALIKE = {"420": r"420|nv12|nv21|p01", "422": r"422|nv16|nv20|[py]21"}
_FULL_RANGE = 2
_BT601, _BT2020 = (0.299, 0.114), (0.2627, 0.0593)
# The shares of red and blue in luma, by the codes of ITU-T H.273, table 4. Untagged video counts as BT.601.
_WEIGHTS = {
    **dict.fromkeys((0, 2, 3, 5, 6), _BT601),
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: _BT2020,
    10: _BT2020,
}
_FROM_GBR = [[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]]


@dataclasses.dataclass(frozen=True, eq=False)
class Picture:
    """What all frames of a video share."""

    format: str  # FFmpeg's name.
    planar_format: str  # What FFmpeg first turns that into, unless it is the same.
    planes: tuple[int, int, int, int, int]  # Bytes a sample; and the height and width of luma and of chroma.
    turn: int
    matrix: NDArray[np.float32]

    @property
    def size(self) -> tuple[int, int]:
        """As it is shown."""
        _, height, width, _, _ = self.planes
        return (width, height) if self.turn & TRANSPOSE else (height, width)

    @property
    def bytes(self) -> int:
        sample, height, width, chroma_height, chroma_width = self.planes
        return sample * (height * width + 2 * chroma_height * chroma_width)


@functools.lru_cache(maxsize=4096)
def picture(format: str, height: int, width: int, colorspace: int, color_range: int, turn: int) -> Picture:
    """Raises `ValueError` for colours that it cannot convert."""
    planar = _PLANAR.fullmatch(format)
    if not planar and not _OTHER_YUV.match(format):
        return Picture(format, "gbrp", (1, height, width, height, width), turn, np.array(_FROM_GBR, np.float32))
    if not planar:
        sampling = next((name for name, others in _SAMPLED_ALIKE.items() if re.search(others, format)), "444")
        planar = _PLANAR.fullmatch(f"yuv{sampling}p" + "16le" * format.endswith(("le", "be")))
        assert planar is not None
    if colorspace not in _WEIGHTS:
        raise ValueError(f"its colour matrix (number {colorspace} of H.273) is not BT.601, BT.709 or BT.2020")
    bits, (down, across) = int(planar[3] or 8), _SUBSAMPLING[planar[2]]
    matrix = _matrix(*_WEIGHTS[colorspace], bits, planar[1] == "j" or color_range == _FULL_RANGE)
    planes = (-(-bits // 8), height, width, -(-height // down), -(-width // across))
    return Picture(format, planar[0], planes, turn, matrix)


def _matrix(red: float, blue: float, bits: int, is_full: bool) -> NDArray[np.float32]:
    green, unit = 1 - red - blue, 2 ** (bits - 8)
    colours = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    )
    spans = np.full(3, 2**bits - 1) if is_full else np.array([219, 224, 224]) * unit
    scaled = 255 * colours / spans
    zeros = np.array([0 if is_full else 16, 128, 128]) * unit
    return np.column_stack([scaled, -scaled @ zeros]).astype(np.float32)


def turn_of(a: int, b: int, c: int, d: int) -> int:
    """By a display matrix, which shows the stored (x, y) at (ax + cy, bx + dy); to the nearest quarter turn."""
    if abs(b) + abs(c) > abs(a) + abs(d):
        return TRANSPOSE | FLIP_ACROSS * (c < 0) | FLIP_DOWN * (b < 0)
    return FLIP_ACROSS * (a < 0) | FLIP_DOWN * (d < 0)
