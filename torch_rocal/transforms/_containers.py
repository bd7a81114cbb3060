"""Transforms made of others."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_rocal._decode.shipping import make_known
from torch_rocal._pending import Pending
from torch_rocal.transforms._base import _SNAPSHOT, Transform, apply
from torch_rocal.transforms._random import Random


class Compose(Transform):
    """Applies `transforms` in turn, in as few passes over the pixels as give the same result.

    A step that is not one of torch_rocal's is called with the whole batch: a tensor, or an `ImageBatch` while the
    sizes may differ.
    """

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        super().__init__()
        if not isinstance(transforms, Sequence) or not all(callable(step) for step in transforms):
            raise TypeError(f"transforms must be a sequence of callables, not {transforms!r}")
        if not transforms:
            raise ValueError("transforms must not be empty")
        for number, step in enumerate(transforms):
            reject_torchvision(step)
            if isinstance(step, type):
                raise TypeError(f"{step.__name__} is a class; write {step.__name__}() to make a transform")
            if not isinstance(step, Transform):
                make_known(step)
            if isinstance(step, torch.nn.Module):
                self.add_module(str(number), step)  # So that `to` and `eval` reach it.
        self.transforms = list(transforms)

    def _apply_to(self, images: Pending, random: Random) -> None:
        for step in self.transforms:
            apply(step, images, random)

    def _as_it_is_now(self) -> Transform:
        steps = [step._as_it_is_now() if isinstance(step, Transform) else step for step in self.transforms]
        snapshot: Any = super()._as_it_is_now()
        if snapshot is not self and (snapshot.transforms is self.transforms or snapshot.transforms != steps):
            del vars(self)[_SNAPSHOT]
            snapshot = super()._as_it_is_now()
            vars(snapshot).update(transforms=steps, _modules={})
        return snapshot

    def __repr__(self) -> str:
        return "Compose([\n" + "".join(f"    {step!r},\n" for step in self.transforms) + "])"


def reject_torchvision(step: object) -> None:
    if type(step).__module__.startswith("torchvision."):
        raise TypeError(
            f"torchvision's {type(step).__name__} would make one draw for the whole batch; "
            "use its namesake in torch_rocal.transforms, or from_torchvision"
        )
