"""The random crops that look at an image's boxes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torch_rocal._plan.geometry import Flags, Floats, Integers
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.values import per_sample
from torch_rocal.compat._checks import without_effect
from torch_rocal.compat._fn import windows
from torch_rocal.compat._fn.steps import Param, image_function
from torch_rocal.compat._graph import ImageNode, Node, Placeholder, Scale, Step, current_graph
from torch_rocal.compat._objects import Objects
from torch_rocal.compat._parameters import Argument, Stream
from torch_rocal.transforms import _arguments as arguments

_THRESHOLDS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
_SIDES, _RATIOS = (0.3, 1.0), (0.5, 2.0)
_NO_CROP = np.inf  # As a threshold.
_TRIES_AT_ONCE, _MOST_TRIES = 64, 4096


@dataclasses.dataclass
class Search:
    """Draws a threshold, tries some crops against it, and so on. Boxes whose centres are cut off are dropped."""

    stream: Stream
    # Takes the keys, the images' sizes and a count of tries. Gives each try's height and width.
    draw_sizes: Callable[[torch.Tensor, Integers, int], Integers]
    ratios: tuple[float, float] | None  # That a crop must lie between.
    thresholds: Sequence[float] | Argument
    attempts: int  # For each threshold.
    most_attempts: int
    needs_all: bool
    allows_no_crop: bool
    uses_iou: bool = True  # Or else the share of a box that the crop covers.
    places: Sequence[Argument] = ()  # Shares of the margins, y first.
    scale: Scale = Scale.IGNORED

    def step(self, node: ImageNode, function: str) -> Step:
        root: Node = node
        while root.inputs:
            root = root.inputs[0]
        if root.source is None or not root.source.store.has_boxes:
            raise ValueError(f"{function} needs a reader that gives boxes")
        return Step(self._apply, self.scale)

    def _apply(self, images: Pending) -> None:
        objects, own = images.follower, images.evaluate(*images.sides).long().numpy()
        assert isinstance(objects, Objects) and images.keys is not None
        keys = images.keys[:, 0]
        crops = np.hstack([np.zeros_like(own), own[:, ::-1]])  # Left, top, right and bottom.
        is_open, is_cut = objects.counts > 0, np.zeros(len(own), bool)
        count = self.attempts * max(_TRIES_AT_ONCE // self.attempts, 1)
        for done in range(0, self.most_attempts, count):
            if not is_open.any():
                break
            rows, members = np.flatnonzero(is_open), is_open[objects.owners]
            turn_keys = keys[torch.from_numpy(rows)] ^ (done << 40)
            tries, least, is_good = self._propose(turn_keys, own[rows], count)
            owners = np.searchsorted(rows, objects.owners[members])
            is_good &= self._judge(tries, least, objects.boxes[members], owners)
            is_good = (is_good | (least == _NO_CROP)) & (done + np.arange(count) < self.most_attempts)
            first, found = (np.arange(len(rows)), is_good.argmax(1)), is_good.any(1)
            cuts = found & (least[first] != _NO_CROP)
            crops[rows[cuts]], is_cut[rows[cuts]], is_open[rows[found]] = tries[first][cuts], True, False
        objects.keep(~is_cut[objects.owners] | _has_centre(crops[objects.owners], objects.boxes))
        left, top, right, bottom = per_sample(torch.from_numpy(crops))
        images.crop((top, left, bottom - top, right - left), None)

    def _propose(self, keys: torch.Tensor, own: Integers, count: int) -> tuple[Integers, Floats, Flags]:
        """For each sample and try: a crop, its threshold, and whether its shape is allowed."""
        random, sizes = self.stream.now(keys), self.draw_sizes(keys, own, count)
        is_allowed = windows.fitting(sizes, own)
        if self.ratios is not None:
            ratios = sizes[..., 1] / np.maximum(sizes[..., 0], 1)
            is_allowed &= (ratios >= self.ratios[0]) & (ratios <= self.ratios[1])
        margins = own[:, None] - sizes
        if self.places:
            corners = margins * np.stack([place.tries(keys, count) for place in self.places], axis=2)
        else:
            corners = (margins + 1) * random.uniform(2 * count).numpy().reshape(-1, count, 2)
        starts, rounds = corners.astype(np.int64)[..., ::-1], count // self.attempts
        if isinstance(self.thresholds, Argument):
            least = self.thresholds.tries(keys, rounds)
        else:
            options = np.array([*self.thresholds, *[_NO_CROP] * self.allows_no_crop])
            least = options[(random.uniform(rounds).numpy() * len(options)).astype(np.int64)]
        return np.concatenate([starts, starts + sizes[..., ::-1]], axis=2), least.repeat(self.attempts, 1), is_allowed

    def _judge(self, tries: Integers, least: Floats, boxes: Floats, owners: Integers) -> Flags:
        crops, each = tries[owners], boxes[:, None]
        shared = (np.minimum(crops[..., 2:], each[..., 2:]) - np.maximum(crops[..., :2], each[..., :2])).clip(0).prod(2)
        areas, own = ((corners[..., 2:] - corners[..., :2]).prod(2) for corners in (crops, each))
        overlaps = shared / (np.maximum(areas + own - shared, 1) if self.uses_iou else np.maximum(own, 1e-9))
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        enough = (np.minimum if self.needs_all else np.maximum).reduceat(overlaps, starts) >= least
        return enough & np.logical_or.reduceat(_has_centre(crops, each), starts)


def _has_centre(crops: Integers, boxes: Floats) -> Flags:
    x, y = (boxes[..., 0] + boxes[..., 2]) / 2, (boxes[..., 1] + boxes[..., 3]) / 2
    return (crops[..., 0] < x) & (x < crops[..., 2]) & (crops[..., 1] < y) & (y < crops[..., 3])


def _by_sides(sides: Argument) -> Callable[[torch.Tensor, Integers, int], Integers]:
    return lambda keys, own, count: (own[:, None] * sides.tries(keys, 2 * count).reshape(-1, count, 2)).astype(np.int64)


def random_bbox_crop(
    *inputs: Any,
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    aspect_ratio: Sequence[float] | None = None,
    bbox_layout: str = "",
    threshold_type: str = "iou",
    thresholds: Sequence[float] | None = None,
    crop_shape: Sequence[int] | None = None,
    num_attempts: int = 1,
    scaling: Sequence[float] | None = None,
    seed: int = 1,
    shape_layout: str = "",
    input_shape: Any = None,
    total_num_attempts: int = 0,
    device: str | None = None,
    ltrb: bool = True,
    labels: Any = None,
) -> tuple[Placeholder, Placeholder, Placeholder, Placeholder]:
    """Makes `decoders.image_slice` take SSD's crop.

    The four results only stand for the crop's place, size, boxes and labels. The defaults are rocAL's fixed values.

    Args:
        all_boxes_above_threshold: Whether all of an image's boxes must meet the threshold, and not just one.
        allow_no_crop: Whether leaving the image whole is one of the random choices.
        aspect_ratio: The range of the crop's aspect ratio, by default 0.5 to 2.
        threshold_type: "iou", or "overlap" for the share of a box that lies in the crop.
        thresholds: Those to choose from at random, by default 0 and 0.1 to 0.9.
        crop_shape: A fixed size in pixels, in the place of `scaling` and `aspect_ratio`.
        num_attempts: How many crops are tried before another threshold is chosen.
        scaling: The range of the crop's sides as shares of the image's, by default 0.3 to 1.
        shape_layout: The order of `crop_shape`: "WH", which is the default, or "HW".
        total_num_attempts: After this many crops the image stays whole.
        bbox_layout, input_shape, ltrb, labels: They have no effect, since the reader supplies the boxes, the labels and
            the images' sizes.
    """
    graph = current_graph()
    graph.check_device(device)
    if threshold_type not in ("iou", "overlap") or shape_layout not in ("", "WH", "HW"):
        raise ValueError('threshold_type must be "iou" or "overlap", and shape_layout "WH" or "HW"')
    without_effect(
        "the boxes' form, the labels and the images' sizes are the reader's",
        labels=(None if isinstance(labels, Placeholder) else labels, None),
        bbox_layout=(bbox_layout or "xyXY", "xyXY"),
        ltrb=(ltrb, True),
        input_shape=(input_shape or None, None),
    )
    if crop_shape and (scaling or aspect_ratio):
        raise ValueError("give either crop_shape, or scaling and aspect_ratio")
    sides = graph.streams.parameter(windows.ranged(scaling or _SIDES, "scaling"), "scaling", low=0, high=1, seed=seed)
    graph.window = search = Search(
        graph.streams.new(seed),
        _by_sides(sides),
        arguments.positive_range(aspect_ratio or _RATIOS, "aspect_ratio"),
        [arguments.number(each, "each of thresholds", high=1) for each in thresholds or _THRESHOLDS],
        arguments.integer(num_attempts, "num_attempts", 1, _MOST_TRIES),
        arguments.integer(total_num_attempts, "total_num_attempts", 0) or _MOST_TRIES,
        all_boxes_above_threshold,
        allow_no_crop,
        threshold_type == "iou",
    )
    if crop_shape:
        size = arguments.height_and_width(crop_shape, "crop_shape")[:: 1 if shape_layout == "HW" else -1]
        search.draw_sizes = lambda keys, own, count: np.minimum(own, size)[:, None].repeat(count, 1)
        search.ratios, search.scale = None, Scale.USED
    graph.loose_ends["decoders.image_slice after it"] = "random_bbox_crop"
    return Placeholder(), Placeholder(), Placeholder(), Placeholder()


@image_function
def ssd_random_crop(
    node: ImageNode,
    *,
    p_threshold: Param = None,
    crop_area_factor: Param = None,
    crop_aspect_ratio: Param = None,
    crop_pos_x: Param = None,
    crop_pos_y: Param = None,
    num_attempts: int = 20,
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    ltrb: bool = True,
) -> Step:
    """Takes SSD's crop, as a step. By default it draws as `random_bbox_crop` does.

    Args:
        p_threshold: One IoU threshold in the place of a random one. An image then stays whole only if no crop meets it.
        crop_area_factor, crop_aspect_ratio: The crop's share of the area and its aspect ratio, each a value or a range.
        crop_pos_x, crop_pos_y: The crop's position, from 0 at the left or top to 1 at the other edge. By default it is
            random.
        num_attempts, all_boxes_above_threshold, allow_no_crop: As for `random_bbox_crop`.
        ltrb: It has no effect, since the reader decides the boxes' form.
    """
    without_effect("the boxes' form is the reader's", ltrb=(ltrb, True))
    parameter = node.graph.streams.parameter
    search = Search(
        node.graph.streams.new(),
        _by_sides(parameter(None, "sides", _SIDES)),
        _RATIOS,
        _THRESHOLDS if p_threshold is None else parameter(p_threshold, "p_threshold", low=0, high=1),
        arguments.integer(num_attempts, "num_attempts", 1, _MOST_TRIES),
        _MOST_TRIES,
        all_boxes_above_threshold,
        allow_no_crop,
    )
    if crop_area_factor is not None or crop_aspect_ratio is not None:
        areas, ratios = windows.shape_arguments(node, crop_area_factor, crop_aspect_ratio, (_SIDES[0] ** 2, 1), _RATIOS)
        search.draw_sizes = lambda keys, own, n: windows.drawn_sizes(own, areas.tries(keys, n), ratios.tries(keys, n))
        search.ratios = None
    if crop_pos_x is not None or crop_pos_y is not None:
        given = {"crop_pos_y": crop_pos_y, "crop_pos_x": crop_pos_x}
        search.places = [parameter(value, name, (0, 1), low=0, high=1) for name, value in given.items()]
    return search.step(node, "ssd_random_crop")
