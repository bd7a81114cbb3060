"""The encoding of boxes that SSD trains on."""

from collections.abc import Sequence

import torch

from torch_rocal.detection._arguments import Anchors, flag, four_numbers, fraction, positive
from torch_rocal.detection._base import Anchored
from torch_rocal.detection._targets import Targets, join_boxes, join_labels

_ZEROS, _ONES = (0.0,) * 4, (1.0,) * 4


class BoxEncoder(Anchored):
    """Gives each anchor the box it overlaps most, if by more than `criteria`. Each box also claims its best anchor.

    Anchors and boxes are left, top, right, bottom, and `scale` multiplies both. A box comes out as centre x, centre y,
    width and height. With `offset` it comes out relative to its anchor, less `means` and divided by `stds`.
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
        """Takes a dict with "boxes" and "labels" for each sample, or a list of (n, 4) boxes and one of (n,) labels.

        Returns float32 boxes of (N, A, 4) and int64 labels of (N, A). An anchor without a box has the label 0, and
        gives itself, or zeros with `offset`.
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
