"""What a pipeline tells of its latest batch, beside the outputs."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._keys import derive_key
from torch_rocal.compat._checks import member, warn, without_effect
from torch_rocal.compat._enums import BoxFormat, MemoryType
from torch_rocal.compat._graph import Anchors, Graph, ImageNode
from torch_rocal.compat._masks import LabelMap, draw_object
from torch_rocal.compat._memory import copy_to, fill
from torch_rocal.compat._objects import Objects, Polygons
from torch_rocal.compat._output import Output
from torch_rocal.compat._parameters import Stream
from torch_rocal.compat._plan import Batch
from torch_rocal.compat._running import Running
from torch_rocal.compat._source import Store
from torch_rocal.transforms._arguments import integer, number


class Getters:
    """Results are the caller's own. Where rocAL fills an array that it is given, so do these."""

    _graph: Graph
    _device: torch.device
    _device_id: int
    _outputs: list[Output]
    _running: Running | None

    def get_image_labels(self) -> NDArray[Any]:
        """The label of each sample, or -1 if it has none. For an image with boxes, it is its first object's."""
        labels = self._store().labels(self._batch().indices)
        return labels.astype(np.int32) if labels.dtype.kind in "iu" else labels.copy()

    def get_one_hot_encoded_labels(self, array_ptr: Any, dest_device_type: MemoryType = MemoryType.HOST_MEMORY) -> None:
        """Writes (batch size, classes) int32 values to an array or a pointer."""
        copy_to(array_ptr, self._one_hot(), member(dest_device_type, "dest_device_type", MemoryType), self._device_id)

    def get_image_name_length(self, idx: NDArray[Any]) -> int:
        """Fills in the length of each name, in bytes, and returns their sum."""
        lengths = [len(name) for name in self._names()]
        fill(idx, lengths, "the names' lengths")
        return sum(lengths)

    def get_image_name(self, array_len: int) -> bytes:
        """The names of all samples, with nothing between them."""
        names = b"".join(self._names())
        if array_len < len(names):
            raise ValueError(f"the names take {len(names)} bytes, not {array_len}; get_image_name_length tells that")
        return names

    def get_image_id(self, array: NDArray[Any]) -> None:
        """Fills in COCO's ids, or else the number that each file is named."""
        ids = self._store().ids(self._batch().indices)
        for name in [each for each in ids if isinstance(each, str) and not each.isdecimal()][:1]:
            raise ValueError(f"the image {name!r} has no number as its id; use get_image_name")
        fill(array, list(map(int, ids)), "the ids")

    def get_img_sizes(self, array: NDArray[Any]) -> None:
        """Fills in the width and height of each image as it is stored."""
        fill(array, self._store().sides(self._batch().indices), "the sizes")

    def get_roi_img_sizes(self, array: NDArray[Any]) -> None:
        """Fills in the width and height of each image in the first output."""
        if not isinstance(self._built().plan.outputs[0], ImageNode):
            raise RuntimeError("the first output is not of images; use its copy_roi")
        fill(array, self._outputs[0]._extents(), "the sizes")

    def get_ascii_datas(self) -> list[list[NDArray[np.uint8]]]:
        """For each of a WebDataset's other extensions, the bytes of each sample."""
        columns = self._store().parts(self._batch().indices)
        return [[np.frombuffer(part, np.uint8).copy() for part in column] for column in columns]

    def get_bounding_box_count(self) -> int:
        """The number of boxes in the whole batch."""
        return len(self._objects().boxes)

    def get_bounding_box_labels(self) -> list[NDArray[np.int32]]:
        """An array for each sample, with the label of each box."""
        objects = self._objects()
        return objects.by_sample(objects.labels.astype(np.int32))

    def get_bounding_box_cords(self) -> list[NDArray[np.float32]]:
        """A flat array for each sample, with four numbers for each box, in the first output's pixels."""
        objects, (as_corners, as_shares) = self._objects(), self._store().box_format
        boxes = (objects.shares() if as_shares else objects.boxes).astype(np.float32)
        if not as_corners:
            boxes[:, 2:] -= boxes[:, :2]
        return [own.reshape(-1) for own in objects.by_sample(boxes)]

    def get_mask_count(self, array: NDArray[Any]) -> int:
        """Fills in how many polygons each of the batch's objects has, and returns their sum."""
        polygons = self._polygons()
        fill(array, np.bincount(polygons.objects, minlength=self.get_bounding_box_count()), "the counts of polygons")
        return len(polygons.objects)

    def get_mask_coordinates(self, array_count: NDArray[Any], array: NDArray[Any]) -> list[list[list[list[float]]]]:
        """By sample, object and polygon: x, y, x, y, ... `array_count` gets the length of each of those lists."""
        objects, polygons = self._objects(), self._polygons()
        fill(array_count, 2 * polygons.lengths, "the lengths of polygons")
        self.get_mask_count(array)
        by_object: list[list[list[float]]] = [[] for _ in objects.boxes]
        for place, points in zip(polygons.objects, np.split(polygons.points, polygons.lengths.cumsum()), strict=False):
            by_object[place].append(points.reshape(-1).tolist())
        return [[by_object[place] for place in own] for own in objects.by_sample(np.arange(len(by_object)))]

    def get_select_mask(self, mask_ids: Sequence[int]) -> list[dict[int, list[list[float]]]]:
        """For each sample, the polygons of its objects of those numbers. A number that it lacks is left out."""
        wanted, count = [integer(each, "each of mask_ids", 0) for each in mask_ids], len(self._polygons().lengths)
        found = self.get_mask_coordinates(np.empty(count, np.int32), np.empty(self.get_bounding_box_count(), np.int32))
        return [{place: own[place] for place in wanted if place < len(own)} for own in found]

    def get_pixelwise_labels(self) -> list[LabelMap]:
        """For each image as it is stored, the label at each pixel, or 0."""
        return [each.copy() for each in self._label_maps()]

    def get_random_mask_pixel(self) -> list[tuple[int, int]]:
        """A row and a column in each of `get_pixelwise_labels`, by the rule that `readers.coco` was given."""
        maps, rule = self._label_maps(), self._store().pixel_rule
        assert rule is not None
        return [rule.draw(labels, *shares) for labels, shares in zip(maps, self._draws("pixel", 1), strict=True)]

    def get_random_object_bbox(
        self, format: BoxFormat, k_largest: int = -1, foreground_prob: float = 1.0, cache_objects: bool = False
    ) -> list[NDArray[np.int32]]:
        """In each of `get_pixelwise_labels`, draws a label, and then one of its regions or of its `k_largest` boxes.

        A box is its top, left, bottom and right, or for `OUT_ANCHORSHAPE` ends in its height and width. It is the whole
        image if that has no label, or with the probability `1 - foreground_prob`.
        """
        without_effect("regions are found anew each time", cache_objects=(cache_objects, False))
        largest, chance = integer(k_largest, "k_largest"), number(foreground_prob, "foreground_prob", 0, 1)
        has_sides, boxes = member(format, "format", BoxFormat) is BoxFormat.OUT_ANCHORSHAPE, []
        for labels, (share, *shares) in zip(self._label_maps(), self._draws("object", 3), strict=True):
            box = draw_object(labels, largest, *shares) if share < chance else None
            boxes.append(np.array([0, 0, *labels.shape] if box is None else box, np.int32))
            boxes[-1][2:] -= boxes[-1][:2] * has_sides
        return boxes

    def get_matched_indices(self) -> NDArray[np.int32]:
        """The result of `fn.box_iou_matcher`: a flat array with an index for each anchor of each sample."""
        matcher, boxes, _ = self._for_anchors(self._graph.matcher, "box_iou_matcher")
        return matcher(boxes).int().cpu().numpy().reshape(-1)

    def get_encoded_boxes_and_lables(
        self, batch_size: int, num_anchors: int
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The result of `fn.box_encoder`: the labels as (batch size, anchors), and then the boxes, flat."""
        boxes, labels = self._encoded()
        if (batch_size, num_anchors) != labels.shape:
            raise ValueError(
                f"there are {len(labels)} samples of {labels.shape[1]} anchors, not {batch_size} of {num_anchors}"
            )
        return labels.cpu().numpy(), boxes.cpu().numpy().reshape(-1)

    def copy_encoded_boxes_and_lables(self, bbox_array: Any, label_array: Any) -> None:
        """Copies the result of `fn.box_encoder` into float32 and int32 arrays, or into tensors on any device."""
        for target, data in zip((bbox_array, label_array), self._encoded(), strict=True):
            copy_to(target, data, MemoryType.HOST_MEMORY, self._device_id)

    def _built(self) -> Running:
        if self._running is None:
            raise RuntimeError("the pipeline is not built yet; call its build first")
        return self._running

    def _batch(self) -> Batch:
        if (batch := self._built().batch) is None:
            raise RuntimeError("there is no batch yet; call the pipeline's rocal_run first")
        return batch

    def _store(self) -> Store:
        return self._built().plan.source.store

    def _names(self) -> list[bytes]:
        return list(map(os.fsencode, self._store().names(self._batch().indices)))

    def _one_hot(self) -> torch.Tensor:
        if (count := self._graph.class_count) is None:
            raise RuntimeError("the pipeline has no fn.one_hot, which says how many classes there are")
        labels = self.get_image_labels()
        if labels.ndim != 1 or labels.dtype != np.int32:
            raise ValueError("fn.one_hot needs one whole number as each sample's label")
        for place in np.flatnonzero((labels < 0) | (labels > count))[:1]:
            name = self._store().paths(self._batch().indices)[place]
            raise ValueError(f"{name} has the label {labels[place]}, but fn.one_hot takes only 0 to {count}")
        return torch.from_numpy(((labels[:, None] - 1) % count == np.arange(count)).astype(np.int32))

    def _objects(self) -> Objects:
        if (objects := self._batch().objects) is None:
            raise RuntimeError(f"this pipeline's reader, {self._graph.reader}, gives no boxes")
        return objects

    def _polygons(self) -> Polygons:
        if (polygons := self._objects().polygons) is None:
            raise RuntimeError("there are no polygons; pass masks=True to readers.coco")
        return polygons

    def _label_maps(self) -> list[LabelMap]:
        if self._store().pixel_rule is None:
            raise RuntimeError("there are no pixelwise labels; pass pixelwise_masks=True to readers.coco")
        if self._objects().have_moved:
            warn("as in rocAL, pixelwise labels are those of the stored images: no step moves them")
        batch = self._batch()
        batch.label_maps = batch.label_maps or self._store().label_maps(batch.indices)
        return batch.label_maps

    def _draws(self, purpose: str, count: int) -> list[list[float]]:
        return Stream(0, derive_key(f"rocAL mask {purpose}")).now(self._batch().keys).uniform(count).tolist()

    def _encoded(self) -> tuple[torch.Tensor, torch.Tensor]:
        encoder, *targets = self._for_anchors(self._graph.encoder, "box_encoder")
        boxes, labels = encoder(*targets)
        return boxes, labels.int()

    def _for_anchors(self, anchors: Anchors | None, function: str) -> tuple[Any, Any, Any]:
        """The module, each sample's boxes in the unit of its anchors, and each sample's labels, all on the device."""
        if anchors is None:
            raise RuntimeError(f"the pipeline has no fn.{function}")
        objects, module = self._objects(), anchors.module.to(self._device)
        boxes = (objects.shares() if anchors.are_shares else objects.boxes).astype(np.float32)
        moved = [torch.from_numpy(each).to(self._device) for each in (boxes, objects.labels)]
        return module, moved[0].split(objects.counts.tolist()), moved[1].split(objects.counts.tolist())
