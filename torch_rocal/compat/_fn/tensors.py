"""Arithmetic on arrays of any kind. Padding stays zero, and counts in no statistic."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal.audio._padding import upload
from torch_rocal.compat._checks import member, some_floats
from torch_rocal.compat._enums import DataType, Layout
from torch_rocal.compat._graph import ArrayNode, Context, ImageNode, Node, Padded, Shape, Step, only_inputs
from torch_rocal.compat._output import padded_to
from torch_rocal.transforms._arguments import integer, number

FLOAT = DataType.FLOAT
_LOG_OF_ZERO = math.log(2**-149)


def array_node(
    inputs: Sequence[Node],
    compute: Callable[..., Padded],
    dtype: torch.dtype,
    find_shape: Callable[[], Shape] | None = None,
    layout: Layout | None = None,
    rank: int | None = None,
) -> ArrayNode:
    """It has its first input's shape, layout and rank, unless others are given. Its values are cast to `dtype`."""
    first = inputs[0]

    def with_cast(context: Context, *values: Padded) -> Padded:
        data, shapes, rates = compute(context, *values)
        if data.is_floating_point() and not dtype.is_floating_point:
            data = data.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        return Padded(data.to(dtype), shapes, values[0].rates if rates is None else rates)

    find_shape = find_shape or (lambda: first.shape)
    return ArrayNode(
        first.graph, tuple(inputs), layout or first.layout, dtype, None, rank or first.rank, find_shape, with_cast
    )


def dtype_of(value: DataType, name: str) -> torch.dtype:
    return member(value, name, DataType).value


def moved(values: NDArray[Any], like: torch.Tensor) -> torch.Tensor:
    """To its device, without waiting for that."""
    return upload(values, like.device)


def inside(data: torch.Tensor, shapes: NDArray[np.int64]) -> torch.Tensor:
    """Which values are the samples' own."""
    mask = data.new_ones([1] * data.dim(), dtype=torch.bool)
    for axis in np.flatnonzero((shapes < data.shape[1:]).any(0)) + 1:
        sides = [data.shape[each] if each in (0, axis) else 1 for each in range(data.dim())]
        places = torch.arange(data.shape[axis], device=data.device)
        mask = mask & (places < moved(shapes[:, axis - 1, None], data)).view(sides)
    return mask


def masked(data: torch.Tensor, shapes: NDArray[np.int64] | None) -> Padded:
    return Padded(data if shapes is None else torch.where(inside(data, shapes), data, 0), shapes)


def nop(*inputs: Node, device: str | None = None) -> Node:
    """Changes nothing."""
    [node] = only_inputs(inputs, 1, "nop")
    node.graph.check_device(device)
    return node


def copy(*inputs: Node, device: str | None = None) -> Node:
    """The same values, in memory of their own."""
    [node] = only_inputs(inputs, 1, "copy")
    node.graph.check_device(device)
    if isinstance(node, ImageNode):
        return node.then(Step(lambda images: None))
    return array_node([node], lambda _, value: value._replace(data=value.data.clone()), node.dtype)


def transpose(
    *inputs: Node, perm: Sequence[int] = (), output_layout: Layout = Layout.NHWC, output_dtype: DataType | None = None
) -> ArrayNode:
    """Puts each sample's axes in another order. `output_layout` only names the result's layout.

    Args:
        perm: Axis `i` of the result is axis `perm[i]` of the sample.
    """
    [node], order = only_inputs(inputs, 1, "transpose"), list(perm)
    if sorted(order) != list(range(node.rank)):
        raise ValueError(f"perm must have each of a sample's {node.rank} axes once, counted from 0, not {perm!r}")

    def compute(context: Context, value: Padded) -> Padded:
        return Padded(value.data.permute(0, *[axis + 1 for axis in order]), value.shapes[:, order])

    dtype = node.dtype if output_dtype is None else dtype_of(output_dtype, "output_dtype")
    layout = member(output_layout, "output_layout", Layout)
    return array_node([node], compute, dtype, lambda: tuple(node.shape[axis] for axis in order), layout)


def python_function(
    *inputs: Node,
    function: Callable[[NDArray[Any]], Any],
    output_dims: Sequence[int] = (),
    dtype: DataType | None = None,
    layout: Layout | None = None,
) -> ArrayNode:
    """Calls a function of your own with each batch. A GPU's batch is copied to the host and back for that.

    Args:
        function: It takes a NumPy array of the input's `dimensions`, and returns one.
        output_dims: The shape of a sample in its result. By default that is the input's, and the samples then keep
            their own sizes.
        dtype, layout: Those of the result, by default the `Pipeline`'s. `layout` is only a name, and moves no axis.
    """
    [node], dims = (
        only_inputs(inputs, 1, "python_function"),
        [integer(each, "each of output_dims", 1) for each in output_dims],
    )
    if not callable(function):
        raise TypeError(f"function must be callable, not {function!r}")

    def compute(context: Context, value: Padded) -> Padded:
        batch = padded_to(value.data, node.shape).to("cpu", copy=True, memory_format=torch.contiguous_format)
        made, wanted = function(batch.numpy()), (len(batch), *result.shape)
        if not isinstance(made, np.ndarray) or made.shape != wanted:
            found = f"one of {made.shape}" if isinstance(made, np.ndarray) else type(made).__name__
            raise ValueError(
                f"for the batch that starts with {context.name(0)}, {function!r} must return an array of {wanted}, "
                f"not {found}; output_dims gives the shape of a sample"
            )
        if result.shape != node.shape:
            return Padded(moved(made, value.data))
        own = made[tuple(map(slice, value.data.shape))]
        return masked(moved(own, value.data), value.shapes)

    kind, order = dtype_of(dtype or node.graph.dtype, "dtype"), member(layout or node.graph.layout, "layout", Layout)
    result = array_node([node], compute, kind, lambda: tuple(dims) or node.shape, order, len(dims))
    return result


def log(*inputs: Node, output_datatype: DataType = FLOAT) -> ArrayNode:
    """Computes `log(abs(x))`. Zero gives that of the least float32 above it, about -103."""

    def compute(context: Context, value: Padded) -> Padded:
        data = value.data.float()
        return masked(torch.where(data == 0, _LOG_OF_ZERO, data.abs().log()), value.own_shapes)

    return array_node(only_inputs(inputs, 1, "log"), compute, dtype_of(output_datatype, "output_datatype"))


def log1p(*inputs: Node, output_datatype: DataType = FLOAT) -> ArrayNode:
    """Computes `log(1 + abs(x))`."""
    nodes, dtype = only_inputs(inputs, 1, "log1p"), dtype_of(output_datatype, "output_datatype")
    return array_node(nodes, lambda _, value: value._replace(data=value.data.float().abs().log1p()), dtype)


def tensor_mul_scalar_float(*inputs: Node, scalar: float = 1.0, output_datatype: DataType = FLOAT) -> ArrayNode:
    """Computes `x * scalar`, which may also be written so.

    Args:
        scalar: The factor.
    """
    nodes, factor = only_inputs(inputs, 1, "tensor_mul_scalar_float"), number(scalar, "scalar")
    dtype = dtype_of(output_datatype, "output_datatype")
    return array_node(nodes, lambda _, value: value._replace(data=value.data.float() * factor), dtype)


def tensor_add_tensor_float(*inputs: Node, output_datatype: DataType = FLOAT) -> ArrayNode:
    """Computes `a + b`, which may also be written so. Either may have one value for each sample."""
    first, second = only_inputs(inputs, 2, "tensor_add_tensor_float")
    first, second = (second, first) if is_scalar(first) else (first, second)

    def compute(context: Context, value: Padded, other: Padded) -> Padded:
        data, added = value.data.float(), other.data.float()
        added = added if added.device == data.device else moved(added.cpu().numpy(), data)
        if is_scalar(second):
            return masked(data + added.view(-1, *[1] * (data.dim() - 1)), value.own_shapes)
        for place in (
            [0] if value.data.dim() != other.data.dim() else np.flatnonzero((value.shapes != other.shapes).any(1))
        ):
            shapes = " and ".join(str(tuple(each.shapes[place].tolist())) for each in (value, other))
            raise ValueError(f"{context.name(int(place))} has the shapes {shapes} in the two tensors that are added")
        return value._replace(data=data + added)

    return array_node([first, second], compute, dtype_of(output_datatype, "output_datatype"))


def is_scalar(node: Node) -> bool:
    return node.rank == 1 and node.shape == (1,)


def normalize(
    *inputs: Node,
    axes: Sequence[int] = (),
    mean: Sequence[float] = (),
    stddev: Sequence[float] = (),
    scale: float = 1.0,
    shift: float = 0.0,
    output_datatype: DataType = FLOAT,
) -> ArrayNode:
    """Computes `scale * (x - mean) / stddev + shift`. Where nothing varies, the result is `shift`.

    Args:
        axes: Those over which `mean` and `stddev` are measured, by default all.
        mean, stddev: One value, or one for each place along the other axes. By default they are measured in each
            sample.
        scale, shift: The deviation and the mean that the result is to have.
    """
    [node], factor, offset = only_inputs(inputs, 1, "normalize"), number(scale, "scale"), number(shift, "shift")
    dims = sorted({integer(axis, "each of axes", -node.rank, node.rank - 1) % node.rank + 1 for axis in axes})
    dims = dims or list(range(1, node.rank + 1))
    means, deviations = (_statistic(node, dims, *each) for each in ((mean, "mean"), (stddev, "stddev")))
    node.graph.normalizes = True

    def compute(context: Context, value: Padded) -> Padded:
        data = value.data.float()
        counts = np.maximum(value.shapes[:, np.array(dims) - 1].prod(1), 1).astype(np.float32)
        count, own = moved(counts, data).view(-1, *[1] * node.rank), (slice(None), *map(slice, data.shape[1:]))
        middle = data.sum(dims, keepdim=True) / count if means is None else moved(means[own], data)
        centred = masked(data - middle, value.own_shapes).data
        spread = (
            (centred.square().sum(dims, keepdim=True) / count).sqrt()
            if deviations is None
            else moved(deviations[own], data)
        )
        return masked(centred * torch.where(spread != 0, factor / spread, 0) + offset, value.own_shapes)

    return array_node([node], compute, dtype_of(output_datatype, "output_datatype"))


def _statistic(node: Node, dims: list[int], given: Sequence[float], name: str) -> NDArray[np.float32] | None:
    values = np.array(some_floats(given, name), np.float32)
    if len(values) <= 1:
        return values.reshape([1] * (node.rank + 1)) if len(values) else None
    shape = [1 if axis in dims else length for axis, length in enumerate([1, *node.shape])]
    if len(values) != math.prod(shape):
        raise ValueError(f"{name} has {len(values)} values, but the axes that are not in axes have {math.prod(shape)}")
    return values.reshape(shape)
