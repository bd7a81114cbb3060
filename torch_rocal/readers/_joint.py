"""A user's function that transforms an image together with its target."""

from collections.abc import Callable
from typing import Any

from torch_rocal.transforms._base import Transform


class Joint(Transform):
    """It is called for each sample, as a dataset's own code would be."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.transforms = [function]

    def forward(self, *inputs: Any) -> Any:
        return self.transforms[0](*inputs)
