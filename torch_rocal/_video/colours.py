"""How the samples of a frame become colours."""

import functools
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
_UNSPECIFIED, _HDR_TRANSFERS = 2, (16, 18)  # PQ and HLG, in table 3.
# The x and y of red, green and blue, by table 2: BT.709, BT.2020 and Display P3. HDR has BT.2020's unless it says so.
_PRIMARIES = {
    1: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
_D65 = (0.3127, 0.3290)
_FROM_GBR = [[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]]


class Tags(NamedTuple):
    """As in csrc/host/video/planes.h."""

    matrix: int
    transfer: int
    primaries: int
    is_full: int
    is_interlaced: int
    siting: int
    chroma_shifts: int
    bits: int

    @classmethod
    def unpack(cls, packed: int) -> "Tags":
        return cls(*packed.to_bytes(8, sys.byteorder, signed=True))


def fault_of_matrix(matrix: int) -> str:
    """Nothing, if it can be converted."""
    if matrix in _WEIGHTS:
        return ""
    return f"its colour matrix (number {matrix} of H.273) is not BT.601, BT.709 or BT.2020"


@functools.lru_cache(maxsize=256)
def colours_of(tags: Tags, is_bgr: bool = False) -> NDArray[np.float32]:
    """The `Colours` of csrc/common/yuv/job.h."""
    is_hdr = tags.transfer in _HDR_TRANSFERS
    weights = _BT2020 if is_hdr and tags.matrix == _UNSPECIFIED else _WEIGHTS[tags.matrix]
    matrix = _matrix(*weights, tags.bits, bool(tags.is_full)) if tags.bits else np.array(_FROM_GBR, float)
    factors = 2 ** np.array(divmod(tags.chroma_shifts, 16))
    origins = (np.array(divmod(tags.siting, 16)) * (factors - 1) + 1) / (2 * factors)
    to_xyz = _to_xyz(tags.primaries if tags.primaries in _PRIMARIES else 9)
    gamut = np.linalg.solve(_to_xyz(1), to_xyz)
    if is_bgr:
        matrix, gamut = (matrix, gamut[::-1]) if is_hdr else (matrix[::-1], gamut)
    parts = matrix.ravel(), origins, [tags.is_interlaced, tags.transfer], gamut.ravel(), to_xyz[1]
    return np.concatenate(parts).astype(np.float32)


def _matrix(red: float, blue: float, bits: int, is_full: bool) -> NDArray[np.float64]:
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
    return np.column_stack([scaled, -scaled @ zeros])


def _to_xyz(primaries: int) -> NDArray[np.float64]:
    """From linear RGB, such that white has a luminance of one."""
    points = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*_PRIMARIES[primaries], _D65)]).T
    return points[:, :3] * np.linalg.solve(points[:, :3], points[:, 3])
