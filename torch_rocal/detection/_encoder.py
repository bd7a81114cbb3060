"""The encoding of boxes that SSD trains on."""

from collections.abc import Sequence

import torch

from torch_rocal.detection._arguments import Anchors, flag, four_numbers, fraction, positive
from torch_rocal.detection._base import Anchored
from torch_rocal.detection._targets import Targets, join_boxes, join_labels

_ZEROS, _ONES = (0.0,) * 4, (1.0,) * 4


class BoxEncoder(Anchored):
    """Gives each anchor a box and a label to train on, as SSD does. It is rocAL's `box_encoder`.

    An anchor takes the box with which it has the greatest intersection over union (IoU), if that exceeds `criteria`.
    Each box also claims its best anchor, or the first of several that tie. If two boxes claim one anchor, the later box
    wins. A box that overlaps no anchor claims none.

    Args:
        anchors: The A anchors, as (A, 4) or as a flat list. Each must be finite and have an area.
        criteria: The IoU that a match must exceed, from 0 to 1.
        offset: Whether to encode each box relative to its anchor, as
            `((x - xa) / wa, (y - ya) / ha, log(w / wa), log(h / ha))`. Otherwise a box comes out as its centre's x and
            y, its width and its height.
        scale: A factor on both boxes and anchors, above 0, so it cancels out of offsets. Without `offset` it scales the
            result, which it does not in rocAL.
        means: Four numbers to subtract from the offsets. They need `offset=True`.
        stds: Four numbers above 0 to divide the offsets by after that. They need `offset=True`.
    """

    def __init__(
        self,
        anchors: Anchors,
        criteria: float = 0.5,
        offset: bool = False,
        scale: float = 1.0,
        means: Sequence[float] = _ZEROS,
        stds: Sequence[float] = _ONES,
    ) -> None:
        super().__init__(anchors)
        self.criteria = fraction(criteria, "criteria")
        self.offset = flag(offset, "offset")
        self.scale = positive(scale, "scale")
        self.means = four_numbers(means, "means")
        self.stds = tuple(positive(value, "each of stds") for value in four_numbers(stds, "stds"))
        if not offset and (self.means, self.stds) != (_ZEROS, _ONES):
            raise ValueError("means and stds apply to offsets, so they need offset=True")

    def forward(
        self, targets: Targets, labels: Sequence[torch.Tensor] | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Encodes the boxes of each sample.

        Args:
            targets: For each of the N samples, a dict with "boxes" and "labels", or an (n, 4) tensor of boxes.
            labels: For each sample, an (n,) tensor of integers. It is needed if `targets` does not have them.

        Returns:
            The float32 boxes of (N, A, 4), and the int64 labels of (N, A). An anchor without a box has the label 0. Its
            box is the anchor itself as centre and size, or zeros with `offset`.
        """
        boxes, counts = join_boxes(targets, self.anchors.device)
        classes = join_labels(targets, labels, counts, self.anchors.device)
        matches, starts = self._match(boxes, counts, self.criteria, self.criteria, "ssd")
        matched = matches >= 0
        # Anchors without a box take an added last row, so that there is a row even in a batch without boxes.
        rows = torch.where(matched, matches + starts[:, None], -1)
        chosen = torch.cat([self._centred(boxes), boxes.new_ones(1, 4)])[rows]
        chosen_labels = torch.cat([classes, classes.new_zeros(1)])[rows]
        anchors = self._centred(self.anchors)
        if not self.offset:
            return torch.where(matched[..., None], chosen, anchors), chosen_labels
        return torch.where(matched[..., None], self._offsets(chosen, anchors), 0), chosen_labels

    def _centred(self, boxes: torch.Tensor) -> torch.Tensor:
        return torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1) * self.scale

    def _offsets(self, boxes: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
        shifts = (boxes[..., :2] - anchors[:, :2]) / anchors[:, 2:]
        growths = (boxes[..., 2:] / anchors[:, 2:]).log()
        columns = zip((*shifts.unbind(-1), *growths.unbind(-1)), self.means, self.stds, strict=True)
        return torch.stack([(column - mean) / std for column, mean, std in columns], -1)

    def extra_repr(self) -> str:
        return (
            f"{len(self.anchors)} anchors, criteria={self.criteria}, offset={self.offset}, scale={self.scale}, "
            f"means={self.means}, stds={self.stds}"
        )
