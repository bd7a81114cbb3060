"""The matching of anchors that RetinaNet and region proposal networks use."""

import torch

from torch_rocal.detection._arguments import Anchors, flag, fraction
from torch_rocal.detection._base import Anchored
from torch_rocal.detection._targets import Targets, join_boxes


class AnchorMatcher(Anchored):
    """Finds the box that each anchor overlaps most, as torchvision's `Matcher` does over `box_iou`.

    Anchors and boxes are left, top, right, bottom. With `allow_low_quality_matches`, the anchors that overlap some box
    more than any others do keep their match whatever the thresholds say.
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
        """Takes an (n, 4) tensor, or a dict with "boxes", for each sample.

        Returns an int64 tensor of (N, A): the box's index in its sample, -1 if the overlap is under `low_threshold`, or
        -2 if it is under `high_threshold` alone.
        """
        boxes, counts = join_boxes(targets, self.anchors.device)
        rule = "ties" if self.allow_low_quality_matches else "thresholds"
        return self._match(boxes, counts, self.low_threshold, self.high_threshold, rule)[0]

    def extra_repr(self) -> str:
        return (
            f"{len(self.anchors)} anchors, high_threshold={self.high_threshold}, low_threshold={self.low_threshold}, "
            f"allow_low_quality_matches={self.allow_low_quality_matches}"
        )
