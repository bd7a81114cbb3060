"""Filters over a square of pixels. Each image's edge goes on beyond it."""

import torch
from torch.nn import functional

from torch_rocal._plan.pending import Pending
from torch_rocal.compat._checks import member
from torch_rocal.compat._enums import ImageBorder
from torch_rocal.compat._fn.canvas import Canvas, painted
from torch_rocal.compat._fn.steps import Param, image_function, margins
from torch_rocal.compat._graph import ImageNode, Scale, Step
from torch_rocal.transforms._arguments import LONGEST_KERNEL, POSITIVE, integer

_LONGEST_MEDIAN = 15  # Each pixel's whole square is held and sorted.


@image_function
def gaussian_filter(
    node: ImageNode, *, stddev: Param = None, kernel_size: int = 3, border_type: ImageBorder = ImageBorder.REPLICATE
) -> Step:
    """Takes the mean of a square, with Gaussian weights.

    Args:
        stddev: Their deviation, by default random from 0.01 to 64.
        kernel_size: The square's odd side.
        border_type: Only `REPLICATE`, which repeats the edge.
    """
    member(border_type, "border_type", ImageBorder)
    sigma, side = node.graph.streams.parameter(stddev, "stddev", (0.01, 64), low=POSITIVE), _odd(kernel_size)

    def apply(images: Pending) -> None:
        with margins(images, (side // 2,) * 4):
            images.add("gaussian_blur", side, side, *[sigma()] * 2)

    return Step(apply, Scale.USED)


@image_function
def median_filter(node: ImageNode, *, kernel_size: int = 3, border_type: ImageBorder = ImageBorder.REPLICATE) -> Step:
    """Takes the median of a square, in each channel.

    Args:
        kernel_size: The square's odd side.
        border_type: Only `REPLICATE`, which repeats the edge.
    """
    member(border_type, "border_type", ImageBorder)
    side = _odd(kernel_size, _LONGEST_MEDIAN)

    def formula(canvas: Canvas) -> torch.Tensor:
        squares = _widened(canvas, side).unfold(3, side, 1).unfold(4, side, 1).flatten(5)
        return squares.sort().values[..., side * side // 2]  # Torch's deterministic mode refuses a median on a GPU.

    return painted(formula, side * side)


@image_function
def dilate(node: ImageNode, *, kernel_size: int = 3) -> Step:
    """Takes the greatest value of a square, in each channel.

    Args:
        kernel_size: The square's odd side.
    """
    side = _odd(kernel_size)
    return painted(lambda canvas: _greatest(_widened(canvas, side), side))


@image_function
def erode(node: ImageNode, *, kernel_size: int = 3) -> Step:
    """Takes the least value of a square, in each channel.

    Args:
        kernel_size: The square's odd side.
    """
    side = _odd(kernel_size)
    return painted(lambda canvas: -_greatest(-_widened(canvas, side), side))


def _odd(size: int, longest: int = LONGEST_KERNEL) -> int:
    if not integer(size, "kernel_size", 1, longest) % 2:
        raise ValueError(f"kernel_size must be odd, not {size}")
    return int(size)


def _widened(canvas: Canvas, side: int) -> torch.Tensor:
    x, y = canvas.places(*(length + side - 1 for length in canvas.pixels.shape[-2:]))
    return canvas.at(x - side // 2, y - side // 2)


def _greatest(pixels: torch.Tensor, side: int) -> torch.Tensor:
    across = functional.max_pool2d(pixels.flatten(1, 2), (1, side), 1)
    return functional.max_pool2d(across, (side, 1), 1).unflatten(1, pixels.shape[1:3])
