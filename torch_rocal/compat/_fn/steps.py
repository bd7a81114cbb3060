"""What rocAL's functions of images share: their inputs, `device`, `output_layout` and `output_dtype`."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._plan.geometry import Fills
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.values import Number, per_sample
from torch_rocal.compat._checks import finite, member
from torch_rocal.compat._enums import DataType, Layout
from torch_rocal.compat._graph import CHANNELS_LAST, IMAGE_LAYOUTS, ImageNode, Node, Step, as_images, only_inputs
from torch_rocal.compat._parameters import Handle, Variable

Param = float | Handle | None
Apply = Callable[[Pending], None]

_DTYPES = (DataType.UINT8, DataType.FLOAT, DataType.FLOAT16)


def image_function(make_step: Callable[..., Step], usual_layout: Layout = Layout.NHWC) -> Callable[..., ImageNode]:
    """`make_step` takes the nodes of its inputs, and the function's other arguments by keyword."""
    name, own = make_step.__name__, list(inspect.signature(make_step).parameters.values())
    keywords = [each for each in own if each.kind is each.KEYWORD_ONLY]
    places = own[: len(own) - len(keywords)]

    def record(
        *inputs: Node,
        device: str | None = None,
        output_layout: Layout = usual_layout,
        output_dtype: DataType = DataType.UINT8,
        **options: Any,
    ) -> ImageNode:
        given = sum(isinstance(each, Node) for each in inputs)
        count = sum(each.default is each.empty or place < given for place, each in enumerate(places))
        nodes = tuple(as_images(each, name) for each in only_inputs(inputs, count, name))
        nodes[0].graph.check_device(device)
        is_last = member(output_layout, "output_layout", Layout, IMAGE_LAYOUTS) in CHANNELS_LAST
        layouts = (Layout.NCHW, Layout.NHWC) if nodes[0].frames is None else (Layout.NFCHW, Layout.NFHWC)
        dtype, step = member(output_dtype, "output_dtype", DataType, _DTYPES).value, make_step(*nodes, **options)

        def apply(images: Pending, *others: Any) -> None:
            step.apply(images, *others)
            cast(images, dtype)

        is_late = step.is_late or len(nodes) > 1 or any(isinstance(value, Variable) for value in options.values())
        nodes = nodes[::-1] if step.changes_second else nodes
        return nodes[0].then(
            step._replace(apply=apply, is_late=is_late), inputs=nodes, layout=layouts[is_last], dtype=dtype
        )

    first, *shared, _ = inspect.signature(record).parameters.values()
    functools.update_wrapper(record, make_step, ("__module__", "__name__", "__qualname__", "__doc__"))
    vars(record)["__signature__"] = inspect.Signature([first, *keywords, *shared], return_annotation=ImageNode)
    return record


def cast(images: Pending, dtype: torch.dtype) -> None:
    """Levels count to 255 in every type."""
    if images.dtype == dtype:
        return
    if dtype == torch.uint8:
        images.round_to_levels()
    else:
        images.cast(dtype)


def on_levels(apply: Apply) -> Apply:
    """For the native steps to which a floating-point white is 1."""

    def scaled(images: Pending) -> None:
        if images.dtype == torch.uint8:
            return apply(images)
        cast(images, torch.float32)
        images.normalize((0.0,), (255.0,))
        apply(images)
        images.normalize((0.0,), (1 / 255,))

    return scaled


@contextlib.contextmanager
def margins(images: Pending, widths: Sequence[Number]) -> Iterator[None]:
    """Meanwhile the images' edges go on for that many pixels: above, to the left, below and to the right."""
    (top, left, bottom, right), (height, width), size = widths, images.sides, images.size
    follower, images.follower = images.follower, None
    images.pad((0 - top, 0 - left, height + top + bottom, width + left + right), None, "edge", Fills())
    yield
    images.crop((top, left, height, width), size)
    images.follower = follower


def table(
    node: Node,
    given: Any,
    name: str,
    width: int,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    whole: bool = False,
) -> NDArray[np.float64]:
    """Takes `width` numbers for all samples, or that many for each place in a batch, and gives them as rows."""
    values, count = finite(given, name, low, high), node.graph.batch_size
    if len(values) not in (width, width * count):
        raise ValueError(f"{name} must have {width} numbers, or {width} for each of {count} samples, not {len(values)}")
    if whole and (values % 1).any():
        raise ValueError(f"{name} must have whole numbers, not {values[values % 1 != 0][0]}")
    return values.reshape(-1, width)


def row_of(rows: NDArray[np.float64]) -> Sequence[Number]:
    """Each sample's, of a `table`. A step that takes one of several rows must be late."""
    return rows[0].tolist() if len(rows) == 1 else per_sample(torch.from_numpy(rows.copy()))


def check_alike(node: ImageNode, other: ImageNode, function: str) -> None:
    kinds = [(each.channels, each.frames, each.dtype) for each in (node, other)]
    if kinds[0] != kinds[1]:
        raise ValueError(f"{function} needs the same channels, frames and dtype in both, not {kinds[0]} and {kinds[1]}")


def check_colored(node: ImageNode, function: str) -> None:
    if node.channels != 3:
        raise ValueError(f"{function} takes images of three channels, not {node.channels}")


def refuse_boxes(node: Node, function: str) -> None:
    while node.inputs:
        node = node.inputs[0]
    if node.source is not None and node.source.store.has_boxes:
        raise ValueError(f"boxes cannot follow {function}; give it the images of a reader that has none")
