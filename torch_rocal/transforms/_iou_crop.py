"""The random crop that SSD is trained with."""

from collections.abc import Sequence

import numpy as np
import torch

from torch_rocal._plan.pending import Pending
from torch_rocal._targets.family import Flags, Floats, Integers
from torch_rocal._targets.follower import targets_of
from torch_rocal._targets.values import BOXES
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._random import Random

_OPTIONS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
_ROUNDS = 100  # With those options, fewer than one sample in a million needs more.


class RandomIoUCrop(Transform):
    """Crops so that some box, with its centre in the crop, overlaps it by an IoU drawn from `sampler_options`.

    An option of 1 or more leaves the image whole. Any other gets `trials` crops to meet it before the next is drawn,
    and after a hundred options the image stays whole. The boxes whose centres are cut off become zeros, for a later
    `SanitizeBoundingBoxes` to drop.
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        super().__init__()
        self.min_scale = arguments.number(min_scale, "min_scale", 0, 1)
        self.max_scale = arguments.number(max_scale, "max_scale", max(min_scale, arguments.POSITIVE), 1)
        self.min_aspect_ratio = arguments.number(min_aspect_ratio, "min_aspect_ratio", 0)
        self.max_aspect_ratio = arguments.number(max_aspect_ratio, "max_aspect_ratio", min_aspect_ratio)
        self.options = arguments.floats(_OPTIONS if sampler_options is None else sampler_options, "sampler_options")
        self.trials = arguments.integer(trials, "trials", 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        # However many rounds a batch takes, the steps after this one get the same draws.
        keys, targets = (random.seeds() * 2**53).long(), targets_of(images)
        if targets is None:
            if len(images):
                raise TypeError(f"RandomIoUCrop needs {BOXES} beside the image")
            return
        chosen, sides = targets.chosen(images.where), targets.sides
        targets.the_only(BOXES, chosen, "RandomIoUCrop")
        crops, is_cropped = np.concatenate([np.zeros_like(sides), sides], axis=1), np.zeros(len(sides), bool)
        for boxes in targets.boxes():
            corners = boxes.corners()
            counts = targets.alive[boxes.rows] & chosen[boxes.owners]
            self._search(corners[counts], boxes.owners[counts], sides, keys, crops, is_cropped)
        are_lost = [
            is_cropped[each.owners] & ~_has_centre(crops[each.owners], each.corners()) for each in targets.boxes()
        ]

        outer, images.where = images.where, torch.from_numpy(is_cropped)
        images.crop(torch.from_numpy(np.hstack([crops[:, 1::-1], crops[:, :1:-1] - crops[:, 1::-1]])), None)
        images.where = outer
        for boxes, is_lost in zip(targets.boxes(), are_lost, strict=True):
            boxes.values[is_lost] = 0

    def _search(
        self, boxes: Floats, owners: Integers, sides: Integers, keys: torch.Tensor, crops: Integers, is_cropped: Flags
    ) -> None:
        """Fills in `crops` and `is_cropped` for the `owners`, which are in order. All trials of a round run at once."""
        for turn in range(_ROUNDS):
            if not len(owners):
                return
            samples, starts, members = np.unique(owners, return_index=True, return_inverse=True)
            random = Random(len(samples), keys[torch.from_numpy(samples)], call=turn)
            least = np.array(self.options)[random.index(len(self.options)).numpy()]
            tries, are_fit = self._draw_crops(sides[samples, None], random)
            own, each = tries[members], boxes[:, None]
            overlaps = np.maximum.reduceat(np.where(_has_centre(own, each), _iou(own, each), -np.inf), starts)
            are_good = are_fit & (overlaps >= least[:, None]) & (least[:, None] < 1)
            found = are_good.any(1)
            crops[samples[found]], is_cropped[samples[found]] = tries[found, are_good[found].argmax(1)], True
            goes_on = (~found & (least < 1))[members]
            boxes, owners = boxes[goes_on], owners[goes_on]

    def _draw_crops(self, sides: Integers, random: Random) -> tuple[Integers, Flags]:
        """For each sample and trial: left, top, right and bottom, and whether that shape is allowed."""
        draws = random.uniform(4 * self.trials).numpy().reshape(len(sides), self.trials, 4)
        lengths = (sides * (self.min_scale + (self.max_scale - self.min_scale) * draws[..., :2])).astype(np.int64)
        starts = ((sides - lengths) * draws[..., 2:]).astype(np.int64)
        ratios = lengths[..., 0] / np.maximum(lengths[..., 1], 1)
        are_fit = (lengths > 0).all(2) & (ratios >= self.min_aspect_ratio) & (ratios <= self.max_aspect_ratio)
        return np.concatenate([starts, starts + lengths], axis=2), are_fit


def _has_centre(crops: Integers, boxes: Floats) -> Flags:
    x, y = (boxes[..., 0] + boxes[..., 2]) / 2, (boxes[..., 1] + boxes[..., 3]) / 2
    return (crops[..., 0] < x) & (x < crops[..., 2]) & (crops[..., 1] < y) & (y < crops[..., 3])


def _iou(crops: Integers, boxes: Floats) -> Floats:
    shared = np.maximum(np.minimum(crops[..., 2:], boxes[..., 2:]) - np.maximum(crops[..., :2], boxes[..., :2]), 0)
    own, other = crops[..., 2:] - crops[..., :2], boxes[..., 2:] - boxes[..., :2]
    both, first, second = (lengths[..., 0] * lengths[..., 1] for lengths in (shared, own, other))
    return both / np.maximum(first + second - both, 1)  # A crop that is allowed has at least a pixel.
