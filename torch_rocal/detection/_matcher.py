"""The matching of anchors that RetinaNet and region proposal networks use."""

import torch

from torch_rocal.detection._arguments import Anchors, flag, fraction
from torch_rocal.detection._base import Anchored
from torch_rocal.detection._targets import Targets, join_boxes


class AnchorMatcher(Anchored):
    """Finds for each anchor the box with which it has the greatest intersection over union (IoU).

    It is rocAL's `box_iou_matcher`. Its results equal those of torchvision's `Matcher` over `box_iou`, ties included.

    Args:
        anchors: The A anchors, as (A, 4) or as a flat list. Each must be finite and have an area.
        high_threshold: The IoU, from 0 to 1, at or above which an anchor is matched with its box.
        low_threshold: The IoU below which an anchor is background. It must not exceed `high_threshold`.
        allow_low_quality_matches: Whether the anchors that have some box's greatest IoU are matched whatever the
            thresholds say. As in torchvision, a box that overlaps no anchor ties them all at 0 and so has them all
            matched. Drop empty boxes first.
    """

    def __init__(
        self,
        anchors: Anchors,
        high_threshold: float = 0.5,
        low_threshold: float = 0.4,
        allow_low_quality_matches: bool = True,
    ) -> None:
        super().__init__(anchors)
        self.high_threshold = fraction(high_threshold, "high_threshold")
        self.low_threshold = fraction(low_threshold, "low_threshold")
        if self.low_threshold > self.high_threshold:
            raise ValueError(f"low_threshold, {low_threshold}, must not exceed high_threshold, {high_threshold}")
        self.allow_low_quality_matches = flag(allow_low_quality_matches, "allow_low_quality_matches")

    def forward(self, targets: Targets) -> torch.Tensor:
        """Matches the anchors with the boxes of each sample.

        Args:
            targets: For each of the N samples, an (n, 4) tensor of boxes, or a dict that has one as "boxes".

        Returns:
            An int64 tensor of (N, A). For a matched anchor it has the index of the box in its sample, and of equal
            boxes the first. It has -2 for an IoU from `low_threshold` to under `high_threshold`, and -1 for a lower one
            or a sample without boxes.
        """
        boxes, counts = join_boxes(targets, self.anchors.device)
        rule = "ties" if self.allow_low_quality_matches else "thresholds"
        return self._match(boxes, counts, self.low_threshold, self.high_threshold, rule)[0]

    def extra_repr(self) -> str:
        return (
            f"{len(self.anchors)} anchors, high_threshold={self.high_threshold}, low_threshold={self.low_threshold}, "
            f"allow_low_quality_matches={self.allow_low_quality_matches}"
        )
