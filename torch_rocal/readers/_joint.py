"""A user's function that transforms an image together with its target."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from torch_rocal.transforms._base import Transform

_NAMES_OF_TARGETS = ("target", "mask", "seg", "label", "box", "bbox", "ann", "gt")


class Joint(Transform):
    """It is called for each sample, as a dataset's own code would be."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.transforms = [function]

    def forward(self, *inputs: Any) -> Any:
        return self.transforms[0](*inputs)


def takes_a_target(function: Callable[..., Any]) -> bool:
    """Otherwise it is a step for whole batches of images, and any further parameter is an option."""
    try:
        parameters = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:
        return False
    for place, each in enumerate(parameters.parameters.values()):
        if each.kind is each.VAR_POSITIONAL:
            return True
        if place == 1:
            is_positional = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            return is_positional and (each.default is each.empty or each.name.lower().startswith(_NAMES_OF_TARGETS))
    return False
