"""Cuts a window of its own from each array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal.compat._checks import member, without_effect
from torch_rocal.compat._enums import Bounds, DataType
from torch_rocal.compat._fn.tensors import array_node, dtype_of, masked, moved
from torch_rocal.compat._graph import ArrayNode, Context, Node, Padded, Shape, only_inputs
from torch_rocal.transforms._arguments import floats, integer


def slice(
    *inputs: Node,
    anchor: Sequence[Node | int] = (),
    shape: Sequence[Node | int] = (),
    fill_values: Sequence[float] = (0.0,),
    out_of_bounds_policy: Bounds = Bounds.ERROR,
    rocal_tensor_output_type: DataType = DataType.FLOAT,
) -> ArrayNode:
    """Cuts a window out of each sample, along its first axes.

    Args:
        anchor, shape: Where the window starts, and its lengths. Each is a list of numbers or tensors.
        fill_values: What a window is padded with: one value, or one for each sample of the batch.
        out_of_bounds_policy: What to do if a window reaches beyond its sample: `ERROR`, `TRIMTOSHAPE` or `PAD`.
        rocal_tensor_output_type: The type of the result.
    """
    [node], given = only_inputs(inputs, 1, "slice"), [_as_list(anchor, "anchor"), _as_list(shape, "shape")]
    tensors = [each for part in given for each in part if isinstance(each, Node)]
    nodes = only_inputs([node, *tensors], 1 + len(tensors), "slice")
    widths = [sum(int(np.prod(each.shape)) if isinstance(each, Node) else 1 for each in part) for part in given]
    if not 1 <= widths[0] == widths[1] <= node.rank:
        raise ValueError(f"anchor and shape must have equally many values, from 1 to {node.rank}, not {widths}")
    policy, fills = member(out_of_bounds_policy, "out_of_bounds_policy", Bounds), floats(fill_values, "fill_values")
    if len(fills) not in (1, node.graph.batch_size):
        raise ValueError(f"fill_values must have one value, or one for each sample, not {len(fills)}")
    if policy is not Bounds.PAD and any(fills):
        without_effect(f"nothing is padded with {policy!r}", fill_values=(list(fills), None))

    def compute(context: Context, value: Padded, *others: Padded) -> Padded:
        found = dict(zip(tensors, others, strict=True))
        starts, lengths = (_table(part, found, len(value.data)) for part in given)
        own = value.shapes[:, : widths[0]]
        is_bad = (lengths < 0) | (((starts < 0) | (starts + lengths > own)) & (policy is Bounds.ERROR))
        for place in np.flatnonzero(is_bad.any(1))[:1]:
            raise ValueError(
                f"{context.name(place)} has the shape {value.shapes[place].tolist()}, so no window of "
                f"{lengths[place].tolist()} starts at {starts[place].tolist()}; see out_of_bounds_policy"
            )
        if policy is Bounds.TRIMTOSHAPE:
            starts, lengths = starts.clip(0, own), (starts + lengths).clip(0, own) - starts.clip(0, own)
        data = value.data.float()
        filling = moved(np.array(fills, np.float32), data).view(-1, *[1] * node.rank)
        for axis in range(widths[0]):
            data = _cut(data, axis + 1, starts[:, axis], int(lengths[:, axis].max()), own[:, axis], filling)
        return masked(data, np.hstack([lengths, value.shapes[:, widths[0] :]]))

    def find_shape() -> Shape:
        fixed = [] if any(isinstance(each, Node) for each in given[1]) else given[1]
        return (*fixed, *node.shape[len(fixed) :])

    return array_node(nodes, compute, dtype_of(rocal_tensor_output_type, "rocal_tensor_output_type"), find_shape)


def _as_list(given: Any, name: str) -> list[Any]:
    items = given if isinstance(given, list | tuple) else [given]
    return [each if isinstance(each, Node) else integer(each, f"each of {name}") for each in items]


def _table(items: list[Any], found: dict[Node, Padded], count: int) -> NDArray[np.int64]:
    columns = [
        found[each].data.flatten(1).cpu().numpy() if isinstance(each, Node) else np.full((count, 1), each)
        for each in items
    ]
    return np.hstack(columns).astype(np.int64)


def _cut(
    data: torch.Tensor, dim: int, starts: NDArray[np.int64], length: int, own: NDArray[np.int64], filling: torch.Tensor
) -> torch.Tensor:
    sides = [len(data) if each == 0 else length if each == dim else 1 for each in range(data.dim())]
    places = moved(starts[:, None], data) + torch.arange(length, device=data.device)
    is_inside = ((places >= 0) & (places < moved(own[:, None], data))).view(sides)
    shape = [*data.shape[:dim], length, *data.shape[dim + 1 :]]
    if not data.shape[dim]:
        return filling.expand(shape)
    return torch.where(
        is_inside, data.gather(dim, places.clamp(0, data.shape[dim] - 1).view(sides).expand(shape)), filling
    )
