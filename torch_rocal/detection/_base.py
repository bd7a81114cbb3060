"""What the modules share: the anchors, and the operator that matches them."""

from collections.abc import Callable
from typing import Any

import torch

from torch_rocal._ops import ops
from torch_rocal.detection._arguments import Anchors, anchor_table


class Anchored(torch.nn.Module):
    anchors: torch.Tensor

    def __init__(self, anchors: Anchors) -> None:
        super().__init__()
        self.register_buffer("anchors", anchor_table(anchors), persistent=False)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """The anchors follow a model to another device but not to another dtype, since rounding would move them."""
        anchors = self.anchors
        super()._apply(fn, recurse)
        if self.anchors.dtype != anchors.dtype:
            self.anchors = anchors.to(self.anchors.device)
        return self

    def _match(
        self, boxes: torch.Tensor, counts: list[int], low: float, high: float, rule: str
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The (N, A) matches, and the row of `boxes` at which each sample starts."""
        table = torch.tensor(counts, dtype=torch.int64, device="cpu")
        matches, starts = ops(boxes.device).match_anchors(self.anchors, boxes.detach(), table, low, high, rule)
        return matches, starts[:-1]
