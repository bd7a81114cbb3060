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

    Args:
        num_classes: The number of classes. A label below 0 or above it raises.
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
    """Runs a `torch_rocal.detection.BoxEncoder`, whose results `Pipeline.get_encoded_boxes_and_lables` gives.

    Args:
        anchors: Their corners, either in the first output's pixels or as shares of its sides.
        criteria: The IoU that an anchor must exceed to match a box.
        offset: Whether to give each box as offsets from its anchor.
        scale, means, stds: How those offsets are scaled and normalised, as for `BoxEncoder`.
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
    """Runs a `torch_rocal.detection.AnchorMatcher`, whose results `Pipeline.get_matched_indices` gives.

    Args:
        anchors: As for `box_encoder`.
        high_threshold, low_threshold: An anchor matches a box from the higher IoU on, and is background below the lower
            one.
        allow_low_quality_matches: Whether the best anchors of each box match whatever their IoU.
    """
    graph = current_graph()
    graph.check_device(device)
    graph.matcher = _anchors(AnchorMatcher(anchors, high_threshold, low_threshold, allow_low_quality_matches))
    graph.loose_ends.pop("fn.box_iou_matcher", None)
    return Placeholder(), Placeholder()


def _anchors(module: AnchorMatcher | BoxEncoder) -> Anchors:
    return Anchors(module, bool(module.anchors.max() <= _LARGEST_SHARE))
