"""Statistics of each image, or of each frame of a clip: of red, green, blue and all three, or one of a grey image."""

import math
from collections.abc import Callable, Sequence

import torch

from torch_rocal.compat._checks import member, without_effect
from torch_rocal.compat._enums import DataType, Layout
from torch_rocal.compat._fn.tensors import array_node, dtype_of, inside
from torch_rocal.compat._graph import CHANNELS_LAST, ArrayNode, Context, Node, Padded, as_images, only_inputs

_NHWC, _FLOAT, _UINT8 = Layout.NHWC, DataType.FLOAT, DataType.UINT8
_SIDES = (-2, -1)


def tensor_sum(
    *inputs: Node, device: str | None = None, output_layout: Layout = _NHWC, output_dtype: DataType = _FLOAT
) -> ArrayNode:
    """The sum of each channel, and then of all."""
    return _statistic("tensor_sum", inputs, device, output_layout, output_dtype, lambda pixels, _: _sums(pixels))


def tensor_mean(
    *inputs: Node, device: str | None = None, output_layout: Layout = _NHWC, output_dtype: DataType = _FLOAT
) -> ArrayNode:
    """The mean of each channel, and then of all."""

    def measure(pixels: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        return _sums(pixels) / _sums(own)

    return _statistic("tensor_mean", inputs, device, output_layout, output_dtype, measure)


def tensor_min(
    *inputs: Node, device: str | None = None, output_layout: Layout = _NHWC, output_dtype: DataType = _UINT8
) -> ArrayNode:
    """The least value of each channel, and then of all."""

    def measure(pixels: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        return _and_all(torch.where(own, pixels, math.inf).amin(_SIDES).float(), torch.amin)

    return _statistic("tensor_min", inputs, device, output_layout, output_dtype, measure)


def tensor_max(
    *inputs: Node, device: str | None = None, output_layout: Layout = _NHWC, output_dtype: DataType = _UINT8
) -> ArrayNode:
    """The greatest value of each channel, and then of all."""

    def measure(pixels: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        return _and_all(torch.where(own, pixels, -math.inf).amax(_SIDES).float(), torch.amax)

    return _statistic("tensor_max", inputs, device, output_layout, output_dtype, measure)


def tensor_stddev(
    *inputs: Node,
    mean_tensor: Node,
    device: str | None = None,
    output_layout: Layout = _NHWC,
    output_dtype: DataType = _FLOAT,
) -> ArrayNode:
    """The standard deviation of each channel, and then of all.

    Args:
        mean_tensor: The means to measure from, as `tensor_mean` gives them.
    """

    def measure(pixels: torch.Tensor, own: torch.Tensor, means: torch.Tensor) -> torch.Tensor:
        counts, means = _sums(own), means.double()
        squares = _sums(pixels.double().square()) - 2 * means * _sums(pixels) + counts * means.square()
        return (squares / counts).clamp(min=0).sqrt()

    return _statistic("tensor_stddev", inputs, device, output_layout, output_dtype, measure, mean_tensor)


def _statistic(
    function: str,
    inputs: Sequence[Node],
    device: str | None,
    layout: Layout,
    dtype: DataType,
    measure: Callable[..., torch.Tensor],
    *means: Node,
) -> ArrayNode:
    """`measure` takes the pixels with their channels first, which of those are a sample's own, and any `means`."""
    nodes = only_inputs([*inputs, *means], 1 + len(means), function)
    images = as_images(nodes[0], function)
    images.graph.check_device(device)
    if member(layout, "output_layout", Layout) not in (Layout.NONE, images.layout):
        without_effect("statistics have no layout", output_layout=(layout, _NHWC))
    shape = (*([images.frames] if images.frames else []), images.channels + (images.channels > 1))
    if means and means[0].shape != shape:
        raise ValueError(f"mean_tensor must have {shape} values for each sample, not {means[0].shape}")

    def compute(context: Context, value: Padded, *others: Padded) -> Padded:
        both = value.data, inside(value.data, value.shapes).expand_as(value.data)
        pixels, own = (each.movedim(-1, -3) if images.layout in CHANNELS_LAST else each for each in both)
        return Padded(measure(pixels, own, *(each.data for each in others)))

    return array_node(nodes, compute, dtype_of(dtype, "output_dtype"), lambda: shape, Layout.NONE, len(shape))


def _sums(pixels: torch.Tensor) -> torch.Tensor:
    return _and_all(pixels.sum(_SIDES, dtype=torch.float64), torch.sum)


def _and_all(by_channel: torch.Tensor, combine: Callable[..., torch.Tensor]) -> torch.Tensor:
    return by_channel if by_channel.shape[-1] == 1 else torch.cat([by_channel, combine(by_channel, -1, True)], -1)
