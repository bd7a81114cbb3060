"""The mel scales, and triangular filters on them."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

SCALES = ("htk", "slaney")

# Slaney's scale is linear up to a knee, and from there has 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


def _to_mels(hertz: float, scale: str) -> float:
    if scale == "htk":
        return 2595 * math.log10(1 + hertz / 700)
    if hertz < _KNEE_HERTZ:
        return hertz * _KNEE_MELS / _KNEE_HERTZ
    return _KNEE_MELS + math.log(hertz / _KNEE_HERTZ) / _LOG_STEP


def _to_hertz(mels: NDArray[np.float64], scale: str) -> NDArray[np.float64]:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    above = _KNEE_HERTZ * np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    return np.where(mels < _KNEE_MELS, mels * _KNEE_HERTZ / _KNEE_MELS, above)


@functools.lru_cache(maxsize=32)
def filters(
    rate: int, bins: int, count: int, low: float, high: float, scale: str, unit_area: bool
) -> NDArray[np.float32]:
    """(count, bins), for bins from 0 Hz to half the rate. Each filter reaches to the peaks of its neighbours."""
    corners = _to_hertz(np.linspace(_to_mels(low, scale), _to_mels(high, scale), count + 2), scale)[:, None]
    left, peak, right, hertz = corners[:-2], corners[1:-1], corners[2:], np.linspace(0, rate / 2, bins)
    weights = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clip(min=0)
    return (weights * 2 / (right - left) if unit_area else weights).astype(np.float32)
