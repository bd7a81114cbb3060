"""Transforms that mix each sample of a batch with the one before it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from torch_rocal._plan.ops import Operand
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.values import Number, where
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._base import Transform

LabelsGetter = Callable[[Any], Any] | str | None


def default_labels(inputs: Any) -> Any:
    """The second item, or the entry whose key is or else contains "label", as in torchvision."""
    found = inputs[1] if isinstance(inputs, tuple | list) and len(inputs) > 1 else inputs
    if isinstance(found, Mapping):
        keys = [key for key in found if isinstance(key, str) and "label" in key.lower()]
        if keys:
            return found[([key for key in keys if key.lower() == "labels"] or keys)[0]]
    elif found is not inputs:
        return found
    raise ValueError('found no labels: pass (images, labels) or a dict with a "labels" key, or give a labels_getter')


def labels_finder(labels_getter: LabelsGetter) -> Callable[[Any], Any]:
    if labels_getter != "default" and not callable(labels_getter):
        raise ValueError(f'labels_getter must be "default" or a callable, not {labels_getter!r}')
    return labels_getter if callable(labels_getter) else default_labels


class _Mix(Transform):
    def __init__(
        self, *, alpha: float = 1.0, num_classes: int | None = None, labels_getter: LabelsGetter = "default"
    ) -> None:
        super().__init__()
        self.alpha = arguments.number(alpha, "alpha", arguments.POSITIVE)
        self.num_classes = None if num_classes is None else arguments.integer(num_classes, "num_classes", 1)
        self._find_labels = labels_finder(labels_getter)

    def _apply_to(self, images: Pending, random: Random) -> None:
        mixing = images.mixing
        if mixing is None or images.targets is not None:
            raise TypeError(
                f"{type(self).__name__} takes a whole batch with its labels, and no boxes, masks or keypoints; "
                "give it to a loader as its batch_transform"
            )
        mixing.choose_partners(images)
        if mixing.is_stale:
            raise ValueError(
                f"in a random container {type(self).__name__} must come before any other kind of step, which an "
                "image's partner may not take; move that step out of the container"
            )
        own = self._mix(images, random, mixing.partners)
        labels = self._as_probabilities(mixing.labels)
        others = labels if mixing.partner_labels is mixing.labels else self._as_probabilities(mixing.partner_labels)
        shares = images.evaluate(where(images.chosen(), own, 1))
        # A copy from pageable memory may wait for all that is queued on the stream.
        pin = labels.is_cuda and not torch.compiler.is_compiling()
        shares = torch.empty(shares.shape, dtype=labels.dtype, device="cpu", pin_memory=pin).copy_(shares)
        mixing.labels = torch.lerp(others.roll(1, 0), labels, shares.to(labels.device, non_blocking=pin))

    def _mix(self, images: Pending, random: Random, partners: Operand) -> Number:
        """Returns how much of each image is still its own."""
        raise NotImplementedError

    def _as_probabilities(self, labels: torch.Tensor) -> torch.Tensor:
        if labels.dim() == 1:
            if self.num_classes is None or labels.is_floating_point():
                raise ValueError("labels must be (N, classes); or integers, for which num_classes must be given")
            classes = labels.new_zeros((labels.shape[0], self.num_classes), dtype=torch.float32)
            return classes.scatter_(1, labels.long().unsqueeze(1), 1.0)
        if self.num_classes not in (None, labels.shape[1]):
            raise ValueError(f"num_classes is {self.num_classes}, but the labels have {labels.shape[1]} columns")
        return labels if labels.is_floating_point() else labels.float()


class MixUp(_Mix):
    """Blends each image and its label with the one before it in the batch. The first is blended with the last.

    The weight is drawn for each image, where torchvision draws one for the batch. Give it to a loader as its
    `batch_transform`, or call it with images of one size and their labels. The labels are (N,) class indices or (N,
    classes) probabilities, and come back as probabilities.

    It takes no boxes, masks or keypoints. Inside a random container it must come before any other kind of step. It may
    come before or after `Views`, but not inside, since the views share their labels.

    Args:
        alpha: The parameter of the Beta(`alpha`, `alpha`) distribution of the weight, above 0.
        num_classes: The number of classes. It is needed if the labels are class indices.
        labels_getter: A function that is given the input, and returns its tensor of labels. "default" takes the second
            item, or in a dict the entry whose key is "labels" or else contains "label".
    """

    def _mix(self, images: Pending, random: Random, partners: Operand) -> Number:
        shares = random.shares(2, self.alpha)
        images.add("blend", *shares, other=partners, shift=1)
        return shares[0]


class CutMix(_Mix):
    """Pastes into each image a box of the one before it in the batch, and mixes their labels by area.

    The box is drawn for each image, where torchvision draws one for the batch. Its inputs and limits are those of
    `MixUp`.

    Args:
        alpha: The parameter of the Beta(`alpha`, `alpha`) distribution of the box's share of the area, above 0. The
            image's edges may then cut the box.
        num_classes: The number of classes. It is needed if the labels are class indices.
        labels_getter: A function that is given the input, and returns its tensor of labels, or "default" as in `MixUp`.
    """

    def _mix(self, images: Pending, random: Random, partners: Operand) -> Number:
        box = random.pasted_box(images.sides, self.alpha)
        images.add("paste", *box, other=partners, shift=1)
        return 1 - box[2] * box[3] / (images.sides[0] * images.sides[1])
