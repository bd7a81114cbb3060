"""What a script records: nodes, each with the largest shape that a sample can have there."""

import dataclasses
import enum
import functools
import numbers
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import Images
from torch_rocal._plan.geometry import Size
from torch_rocal._plan.pending import Pending
from torch_rocal.compat._checks import gpu_number, means_gpu, warn
from torch_rocal.compat._enums import DataType, Layout
from torch_rocal.compat._parameters import Streams
from torch_rocal.compat._source import Source

Shape = tuple[int, ...]

CHANNELS_LAST = (Layout.NHWC, Layout.NFHWC)
CLIP_LAYOUTS = (Layout.NFHWC, Layout.NFCHW)
IMAGE_LAYOUTS = (Layout.NHWC, Layout.NCHW, *CLIP_LAYOUTS)

_recording = threading.local()


class Anchors(NamedTuple):
    module: torch.nn.Module
    are_shares: bool  # Of an image's sides. Otherwise they are in pixels.


class Graph:
    def __init__(self, batch_size: int, gpu: int | None, layout: Layout, dtype: DataType) -> None:
        """`gpu` is the number of the one that the script asks for. The last two are the `Pipeline`'s defaults."""
        self.batch_size, self.gpu, self.layout, self.dtype = batch_size, gpu, layout, dtype
        self.streams = Streams()
        self.is_built = False
        self.outputs: list[Node] = []
        self.reader: str | None = None  # rocAL's name for the latest.
        self.catalog: Any = None  # What that reader leaves for a decoder to open.
        self.window: Any = None  # What `random_bbox_crop` leaves for `image_slice`.
        self.loose_ends: dict[str, str] = {}  # Warnings for `build`, by the function whose call would settle each.
        self.normalizes = False
        self.class_count: int | None = None  # If labels are one-hot.
        self.encoder: Anchors | None = None
        self.matcher: Anchors | None = None

    def make_current(self) -> None:
        """Until another is: rocAL's scripts may go on recording after their `with`."""
        _recording.graph = weakref.ref(self)

    def check_open(self) -> None:
        if self.is_built:
            raise RuntimeError("this pipeline is built, so its graph cannot change; record in another, with `with`")

    def check_device(self, device: object) -> None:
        if device is not None and (gpu_number(device, self.gpu or 0) if means_gpu(device) else None) != self.gpu:
            warn(f"device={device!r} has no effect: all steps run where the Pipeline's rocal_cpu and device_id say")


def current_graph() -> Graph:
    graph = _recording.graph() if hasattr(_recording, "graph") else None
    if graph is None:
        raise RuntimeError("there is no current pipeline; call this inside `with pipeline:` or a @pipeline_def")
    graph.check_open()
    return graph


class Placeholder(list[Any]):
    """Labels and boxes are no edges of the graph. Functions give an empty list in their place."""


class Padded(NamedTuple):
    """A batch of arrays."""

    data: torch.Tensor  # Zero beyond each sample's own shape.
    own_shapes: NDArray[np.int64] | None = None  # None if all fill it.
    rates: NDArray[np.int64] | None = None  # Of sounds, in hertz.

    @property
    def shapes(self) -> NDArray[np.int64]:
        if self.own_shapes is not None:
            return self.own_shapes
        return np.tile(np.array(self.data.shape[1:], np.int64), (len(self.data), 1))


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """A tensor of the graph. Its values come from a pipeline that has it as an output."""

    graph: Graph
    inputs: tuple["Node", ...]
    layout: Layout
    dtype: torch.dtype
    source: Source | None  # If it has no inputs.

    @property
    def rank(self) -> int:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        """Of a sample, at the most. Finding it may take a look at each file."""
        raise NotImplementedError

    def __add__(self, other: "Node") -> "Node":
        from torch_rocal.compat._fn.tensors import tensor_add_tensor_float

        return tensor_add_tensor_float(self, other) if isinstance(other, Node) else NotImplemented

    def __mul__(self, scalar: float) -> "Node":
        from torch_rocal.compat._fn.tensors import tensor_mul_scalar_float

        return tensor_mul_scalar_float(self, scalar=scalar) if isinstance(scalar, numbers.Real) else NotImplemented

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"<a tensor of the graph: {self.layout.name}, {self.dtype}>"


class Scale(enum.Enum):
    """What a step makes of the size of its images."""

    IGNORED = enum.auto()  # It would do the same to a smaller copy.
    USED = enum.auto()  # It counts pixels.
    SET = enum.auto()  # Its result's size is the same for a smaller copy.


class Step(NamedTuple):
    # Takes the images, and those of the node's other inputs.
    apply: Callable[..., None]
    scale: Scale = Scale.IGNORED
    sides: Callable[[], Size] | None = None  # The result's, at the most, unless those are the input's.
    is_fit: bool = False  # It only holds a decoder's images to their largest size.
    is_late: bool = False  # It cannot be planned before its batch is due.
    channels: int | None = None  # The result's, unless those are the input's.
    changes_second: bool = False  # It has two inputs, and takes the second's images first.


@dataclasses.dataclass(eq=False, repr=False)
class ImageNode(Node):
    """Images or clips. Without a step they come from a source, or else from an array."""

    channels: int
    frames: int | None
    find_sides: Callable[[], Size]
    step: Step | None = None

    @functools.cached_property
    def sides(self) -> Size:
        return self.find_sides()

    @property
    def rank(self) -> int:
        return 3 if self.frames is None else 4

    @property
    def shape(self) -> Shape:
        image = (*self.sides, self.channels) if self.layout in CHANNELS_LAST else (self.channels, *self.sides)
        return image if self.frames is None else (self.frames, *image)

    def then(self, step: Step, **changes: Any) -> "ImageNode":
        changes = {"inputs": (self,), "find_sides": step.sides or (lambda: self.sides), **changes}
        changes["channels"] = step.channels or self.channels
        return dataclasses.replace(self, source=None, step=step, **changes)


@dataclasses.dataclass(eq=False, repr=False)
class ArrayNode(Node):
    axes: int
    find_shape: Callable[[], Shape]
    # Takes a `Context`, and the inputs as `Padded`; or, for a source, what the loader delivered.
    compute: Callable[..., Padded]

    @property
    def rank(self) -> int:
        return self.axes

    @functools.cached_property
    def shape(self) -> Shape:
        return self.find_shape()


class Context(NamedTuple):
    """The batch that an array is computed for."""

    keys: torch.Tensor
    name: Callable[[int], str]  # Of a sample, by its place.


def only_inputs(inputs: Sequence[object], count: int, function: str) -> tuple[Node, ...]:
    """Placeholders may follow them."""
    given = [each for each in inputs if not isinstance(each, Placeholder)]
    nodes = tuple(each for each in given if isinstance(each, Node))
    if len(given) != count or len(nodes) != count:
        found = ", ".join(type(each).__name__ for each in inputs) or "nothing"
        raise TypeError(
            f"{function} takes {count} of the tensors that decoders and other steps return, not {found}; "
            "its other arguments go by keyword"
        )
    if any(node.graph is not nodes[0].graph for node in nodes):
        raise ValueError(f"the inputs of {function} belong to different pipelines")
    nodes[0].graph.check_open()
    return nodes


def as_images(node: Node, function: str) -> ImageNode:
    if isinstance(node, ImageNode):
        return node
    is_clip = node.layout in CLIP_LAYOUTS
    if node.layout not in IMAGE_LAYOUTS or len(node.shape) != 3 + is_clip:
        raise TypeError(f"{function} takes images or clips, not arrays of {node.shape} laid out as {node.layout!r}")
    *_, first, second, third = node.shape
    channels, sides = (third, (first, second)) if node.layout in CHANNELS_LAST else (first, (second, third))
    frames = node.shape[0] if is_clip else None
    return ImageNode(node.graph, (node,), node.layout, node.dtype, None, channels, frames, lambda: sides)


def run_steps(nodes: Sequence[ImageNode], images: Pending, find: Callable[[Node], Images] | None = None) -> None:
    """`find` gives the images of their other inputs, if any has some."""
    images.is_dense_if_alike = True
    for node in nodes:
        assert node.step is not None
        node.step.apply(images, *(map(find, node.inputs[1:]) if find else ()))
