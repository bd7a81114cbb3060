"""Random parameters, for each sample by itself."""

import torch

from torch_rocal._ops import ops


class Random:
    """A sample's draws depend only on its key and on how many draws came before."""

    def __init__(self, count: int, keys: torch.Tensor | None = None, call: int = 0) -> None:
        """`call` tells apart the transforms that were called, one after another, on the same samples."""
        self._count = count
        self._keys = keys
        self._draws = call << 32

    @property
    def keys(self) -> torch.Tensor:
        if self._keys is None:  # Not before it is needed: a fixed pipeline leaves torch's generator alone.
            self._keys = torch.randint(2**62, (self._count,), device="cpu")
        return self._keys

    def uniform(self, columns: int) -> torch.Tensor:
        return ops().draw(self.keys, self._next(), columns)

    def bernoulli(self, p: float) -> torch.Tensor:
        return ops().draw_choices(self.keys, self._next(), p)

    def below(self, bounds: torch.Tensor) -> torch.Tensor:
        """An integer in [0, bound) for each of `bounds`, which has a row for each sample."""
        return (self.uniform(bounds.shape[1]) * bounds).long()

    def crop_boxes(self, sizes: torch.Tensor, scale: tuple[float, float], ratio: tuple[float, float]) -> torch.Tensor:
        return ops().draw_crop_boxes(self.keys, self._next(), sizes, *scale, *ratio)

    def _next(self) -> int:
        self._draws += 1
        return self._draws
