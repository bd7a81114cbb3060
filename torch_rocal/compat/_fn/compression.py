"""RPP's imitation of JPEG. Unlike libjpeg, it rounds only the coefficients and, downward, the result.

It does not smooth the chroma.
"""

import functools
import io
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from torch_rocal.audio._padding import upload
from torch_rocal.compat._fn.canvas import Canvas, painted
from torch_rocal.compat._fn.steps import Param, image_function
from torch_rocal.compat._graph import ImageNode, Step

_BLOCK, _MCU = 8, 16
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])  # T.871, 7.
_DCT = np.cos(np.outer(np.arange(_BLOCK), np.arange(_BLOCK) + 0.5) * np.pi / _BLOCK) / 2  # T.81, A.3.3.
_DCT[0] /= np.sqrt(2)


@image_function
def jpeg_compression_distortion(node: ImageNode, *, quality: Param = 75) -> Step:
    """Adds the artefacts of a JPEG file whose chroma has half the resolution.

    Args:
        quality: From 1 to 100.
    """
    qualities = node.graph.streams.parameter(quality, "quality", low=1, high=100)

    def formula(canvas: Canvas) -> torch.Tensor:
        (height, width), level = canvas.pixels.shape[-2:], canvas.drawn(qualities)[0].double().floor()
        luma_steps, chroma_steps = (
            (upload(table, level.device) * torch.where(level < 50, 50 / level, 2 - level / 50)).clamp(1, 255)
            for table in _tables()
        )
        # In doubles, neither autocast nor TF32 can coarsen the products.
        pixels = canvas.at(*canvas.places(height + -height % _MCU, width + -width % _MCU)).double() - 128
        if node.channels == 1:
            pixels = _quantized(pixels, luma_steps)
        else:
            luma, chroma = _mixed(_TO_YCBCR, pixels).split([1, 2], 2)
            halved = _quantized(_blocks(chroma, 2).mean((-2, -1)), chroma_steps)
            chroma = halved.repeat_interleave(2, -1).repeat_interleave(2, -2)
            pixels = _mixed(np.linalg.inv(_TO_YCBCR), torch.cat([_quantized(luma, luma_steps), chroma], 2))
        pixels = (pixels[..., :height, :width] + 128).clamp(0, 255)
        return (pixels + 1e-6).floor() if canvas.has_whole_levels else pixels  # A level that is exact must stay.

    return painted(formula, 2)


@functools.cache
def _tables() -> list[NDArray[np.float64]]:
    """Those of T.81, annex K, for luma and chroma. At a quality of 50, libjpeg writes them as they are."""
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "JPEG", quality=50)
    written: Any = Image.open(file)
    return [np.array(written.quantization[number], float).reshape(_BLOCK, _BLOCK) for number in (0, 1)]


def _mixed(matrix: NDArray[Any], pixels: torch.Tensor) -> torch.Tensor:
    return torch.einsum("dc,nfchw->nfdhw", upload(matrix, pixels.device), pixels)


def _blocks(planes: torch.Tensor, side: int) -> torch.Tensor:
    return planes.unfold(3, side, side).unfold(4, side, side)


def _quantized(planes: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
    dct, steps = upload(_DCT, planes.device), steps[:, :, :, None, None]
    coefficients = (dct @ _blocks(planes, _BLOCK) @ dct.T / steps).round() * steps
    return (dct.T @ coefficients @ dct).transpose(4, 5).reshape(planes.shape)
