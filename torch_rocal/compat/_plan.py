"""Lowers a graph to the native loader, once, and finishes each batch that this delivers.

The steps that lead from a decoder to an output run inside the loader, as one view of each image. Those that cannot run
early are *late*, and run on the caller's stream when their batch is due: steps on arrays, on boxes, on two inputs, in
torch, or with a parameter that the script may change.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_rocal._batch import Images
from torch_rocal._errors import naming_samples
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.running import sizes_of
from torch_rocal.compat._enums import Layout
from torch_rocal.compat._fn.canvas import with_sizes
from torch_rocal.compat._graph import CHANNELS_LAST, ArrayNode, Context, ImageNode, Node, Padded, Scale, run_steps
from torch_rocal.compat._masks import LabelMap
from torch_rocal.compat._objects import Objects
from torch_rocal.compat._order import Indices
from torch_rocal.compat._source import Source
from torch_rocal.transforms._base import Transform

Chain = list[ImageNode]


class Chains(Transform):
    """A view for each chain of steps."""

    def __init__(self, chains: list[Chain]) -> None:
        super().__init__()
        self._chains, self._views = chains, len(chains)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.is_bgr = False  # rocAL's colour steps take the first channel for red.
        run_steps(self._chains[random.view or 0], images)


class Route(NamedTuple):
    root: ImageNode  # It has no step.
    view: int | None  # Of the loader, unless the root is made of an array.
    late: Chain


class Plan:
    def __init__(self, outputs: list[Node]) -> None:
        self.outputs = outputs
        self.views: dict[Source, list[Chain]] = {}  # The first source is the first output's.
        self.routes: dict[ImageNode, Route] = {}
        self._planar: set[Source] = set()  # Those with a view that is not a result with its channels last.
        self._seen: set[Node] = set()
        self._chains: dict[ImageNode, tuple[ImageNode, Chain]] = {}
        for output in outputs:
            self._visit(output)
        fits = {node for _, chain in self._chains.values() for node in _needed_fits(chain)}
        for node, (root, chain) in self._chains.items():
            self._route(node, root, [each for each in chain if each in fits or not (each.step and each.step.is_fit)])
        if not self.views:
            raise ValueError("no output of the pipeline comes from a reader")
        self.source = next(iter(self.views))

    def memory_format(self, source: Source) -> torch.memory_format:
        return torch.contiguous_format if source in self._planar or not self.views[source] else torch.channels_last

    def _visit(self, node: Node) -> None:
        if node in self._seen:
            return
        self._seen.add(node)
        root, chain = node, list[ImageNode]()
        while isinstance(root, ImageNode) and root.step is not None:
            chain.insert(0, root)
            root = root.inputs[0]
        if root.source is not None:
            self.views.setdefault(root.source, [])
        if isinstance(node, ImageNode) and isinstance(root, ImageNode):
            self._chains[node] = root, chain
        for needed in [*root.inputs, *(other for each in chain for other in each.inputs[1:])]:
            self._visit(needed)

    def _route(self, node: ImageNode, root: ImageNode, chain: Chain) -> None:
        if root.source is None:
            self.routes[node] = Route(root, None, chain)
            return
        has_boxes, views = root.source.store.has_boxes, self.views[root.source]
        early = next(
            (number for number, each in enumerate(chain) if has_boxes or (each.step and each.step.is_late)), len(chain)
        )
        if chain[:early] not in views:
            views.append(chain[:early])
        if early < len(chain) or node.layout not in CHANNELS_LAST:
            self._planar.add(root.source)
        self.routes[node] = Route(root, views.index(chain[:early]), chain[early:])


def _needed_fits(chain: Chain) -> Chain:
    """Shrinking a large image is a waste, and a loss, if it is about to be resized anyway."""
    needed, next_scale = [], Scale.USED
    for node in reversed(chain):
        assert node.step is not None
        if node.step.is_fit and next_scale is not Scale.SET:
            needed.append(node)
        next_scale = next_scale if node.step.scale is Scale.IGNORED else node.step.scale
    return needed


class Batch:
    """The values of a graph for one batch."""

    def __init__(
        self, plan: Plan, columns: dict[Source, Any], labels: torch.Tensor, indices: Indices, keys: torch.Tensor
    ) -> None:
        """`labels` are on the device. They and `indices` are the first source's."""
        self.labels, self.indices, self.keys = labels, indices, keys
        self.label_maps: list[LabelMap] | None = None  # Once a getter has asked for them.
        self._plan, self._columns = plan, columns
        self._images: dict[Node, Images] = {}
        self._values: dict[Node, Padded] = {}
        self._objects: dict[Node, Objects] = {}
        self._first_objects: Objects | None = None
        self._context = Context(keys, _namer(plan.source, indices))
        with naming_samples(self._context.name):
            self.outputs = [self._value(node) for node in plan.outputs]
        self.objects = self._objects_of(plan.outputs[0])
        self._columns, self._images, self._values = {}, {}, {}

    def _value(self, node: Node) -> Padded:
        if node not in self._values:
            if isinstance(node, ImageNode):
                self._values[node] = _laid_out(self._images_of(node), node.layout)
            else:
                assert isinstance(node, ArrayNode)
                inputs = [self._columns[node.source]] if node.source else map(self._value, node.inputs)
                self._values[node] = node.compute(self._context, *inputs)
        return self._values[node]

    def _images_of(self, node: Node) -> Images:
        assert isinstance(node, ImageNode)
        if node in self._images:
            return self._images[node]
        root, view, late = self._plan.routes[node]
        source = root.source
        images = self._columns[source][view] if source else _as_images(self._value(root.inputs[0]), root.layout)
        objects = self._start_objects(root, images)
        if late or objects:
            pending = Pending(
                images,
                torch.channels_last if node.layout is Layout.NHWC else torch.contiguous_format,
                self.keys.unsqueeze(1),
            )
            if objects:
                pending.follower = self._objects[node] = dataclasses.replace(objects)
            run_steps(late, pending, self._images_of)
            images = pending.finish()
        self._images[node] = images
        return images

    def _start_objects(self, root: ImageNode, images: Images) -> Objects | None:
        """Images that are made of an array take over its boxes, if their sizes are still the same."""
        if root.source is None:
            objects = self._objects_of(root.inputs[0])
            return objects if objects and (objects.sides == _sides_of(images)).all() else None
        if root.source.store.has_boxes and self._first_objects is None:
            self._first_objects = root.source.store.objects(self.indices, _sides_of(images))
        return self._first_objects

    def _objects_of(self, node: Node) -> Objects | None:
        """Those of the nearest images that it is made of."""
        while node not in self._objects and node.inputs:
            node = node.inputs[0]
        return self._objects.get(node)


def _sides_of(images: Images) -> Indices:
    return sizes_of(images).numpy()[:, ::-1]


def _namer(source: Source, indices: Indices) -> Callable[[int], str]:
    return lambda place: source.store.paths(indices)[place]


def _laid_out(images: Images, layout: Layout) -> Padded:
    is_last = layout in CHANNELS_LAST
    if isinstance(images, torch.Tensor):
        return Padded(images.movedim(-3, -1) if is_last else images)
    data, sizes = images.to_padded(), images.sizes.numpy()
    shapes = np.insert(sizes, 2 if is_last else 0, data.shape[-3], axis=1)
    shapes = np.insert(shapes, 0, data.shape[1], axis=1) if data.dim() == 5 else shapes
    return Padded(data.movedim(-3, -1) if is_last else data, shapes)


def _as_images(arrays: Padded, layout: Layout) -> Images:
    is_last = layout in CHANNELS_LAST
    images = arrays.data.movedim(-1, -3) if is_last else arrays.data
    if arrays.own_shapes is None or (arrays.own_shapes == arrays.data.shape[1:]).all():
        return images
    sizes = arrays.own_shapes[:, -3:-1] if is_last else arrays.own_shapes[:, -2:]
    others = np.delete(arrays.own_shapes, [-3, -2] if is_last else [-2, -1], axis=1)
    if (others != images.shape[1:-2]).any():
        raise ValueError("image steps need arrays with equally many channels, and equally many frames")
    return with_sizes(images, torch.from_numpy(sizes.copy()))
