"""What becomes of labels and boxes. These only tell the pipeline; its getters and iterators give the results."""

from collections.abc import Sequence
from typing import Any

from torch_rocal.compat._graph import Anchors, Placeholder, current_graph
from torch_rocal.detection import AnchorMatcher, BoxEncoder
from torch_rocal.transforms._arguments import integer

_LARGEST_SHARE = 2  # Anchors may reach beyond an image, but those in pixels do not all end before this.


def one_hot(*inputs: Any, num_classes: int = 0, device: str | None = None) -> Placeholder:
    """Has the iterators give labels of (1, batch size, `num_classes`).

    As in rocAL, labels count from 1: label `k` sets place `k - 1`, and label 0 the last.
    """
    graph = current_graph()
    graph.check_device(device)
    graph.class_count = integer(num_classes, "num_classes", 1)
    return Placeholder()


def box_encoder(
    *inputs: Any,
    anchors: Any,
    criteria: float = 0.5,
    means: Sequence[float] | None = None,
    offset: bool = False,
    scale: float = 1.0,
    stds: Sequence[float] | None = None,
    device: str | None = None,
) -> tuple[Placeholder, Placeholder]:
    """`detection.BoxEncoder`, for `Pipeline.get_encoded_boxes_and_lables`.

    Anchors are corners, either in the first output's pixels or as shares of its sides.
    """
    graph = current_graph()
    graph.check_device(device)
    graph.encoder = _anchors(BoxEncoder(anchors, criteria, offset, scale, means or (0,) * 4, stds or (1,) * 4))
    graph.loose_ends.pop("fn.box_encoder", None)
    return Placeholder(), Placeholder()


def box_iou_matcher(
    *inputs: Any,
    anchors: Any,
    high_threshold: float = 0.5,
    low_threshold: float = 0.4,
    allow_low_quality_matches: bool = True,
    device: str | None = None,
) -> tuple[Placeholder, Placeholder]:
    """`detection.AnchorMatcher`, for `Pipeline.get_matched_indices`. Anchors are as for `box_encoder`."""
    graph = current_graph()
    graph.check_device(device)
    graph.matcher = _anchors(AnchorMatcher(anchors, high_threshold, low_threshold, allow_low_quality_matches))
    graph.loose_ends.pop("fn.box_iou_matcher", None)
    return Placeholder(), Placeholder()


def _anchors(module: AnchorMatcher | BoxEncoder) -> Anchors:
    return Anchors(module, bool(module.anchors.max() <= _LARGEST_SHARE))
