"""Torchvision's random changes of scale, as detectors are trained with."""

from collections.abc import Sequence

import torch

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.tables import repeat_row, table
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._arguments import Fill, Interpolation, Size
from torch_rocal.transforms._base import Sometimes
from torch_rocal.transforms._geometry import Resizing
from torch_rocal.transforms._random import Random, Span


class ScaleJitter(Resizing):
    """Fits each image into `target_size`, and scales that by a factor drawn from `scale_range`.

    As in torchvision, `target_size` is (width, height).
    """

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.target_size = arguments.height_and_width(target_size, "target_size")
        self.scale_range = arguments.positive_range(scale_range, "scale_range")

    def _apply_to(self, images: Pending, random: Random) -> None:
        heights, widths = images.sizes.double().unbind(1)
        fit = torch.minimum(_ratio(self.target_size[1], heights), _ratio(self.target_size[0], widths))
        self._resize_each(images, _scaled(images, fit.float() * _draw(images, random, self.scale_range)), None)


class RandomShortestSize(Resizing):
    """Makes the shorter side one of `min_size`, or less if the longer would exceed `max_size`."""

    def __init__(
        self,
        min_size: Size,
        max_size: int | None = None,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        choices = min_size if isinstance(min_size, Sequence) else [min_size]
        self.min_size = [arguments.integer(side, "min_size", 1) for side in choices]
        if not self.min_size:
            raise ValueError("min_size must not be empty")
        self.max_size = None if max_size is None else arguments.integer(max_size, "max_size", 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        heights, widths = images.sizes.double().unbind(1)
        sides = repeat_row(tuple(self.min_size), 1)[0].index_select(0, random.index(len(self.min_size)))
        factors = sides / torch.minimum(heights, widths)
        if self.max_size is not None:
            factors = torch.minimum(factors, _ratio(self.max_size, torch.maximum(heights, widths)))
        self._resize_each(images, _scaled(images, factors), None)


class RandomResize(Resizing):
    """Makes the shorter side at least `min_size` and less than `max_size`."""

    def __init__(
        self, min_size: int, max_size: int, interpolation: Interpolation = "bilinear", antialias: bool | None = True
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size = arguments.integer(min_size, "min_size", 1)
        self.max_size = arguments.integer(max_size, "max_size", self.min_size + 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        sides, shorter = (
            random.index(self.max_size - self.min_size) + self.min_size,
            torch.minimum(*images.sizes.unbind(1)),
        )
        self._resize_each(images, images.sizes * sides.unsqueeze(1) // shorter.unsqueeze(1), None)


class RandomZoomOut(Sometimes):
    """Puts each image, with probability `p`, somewhere on a canvas that is larger by a factor from `side_range`."""

    def __init__(self, fill: Fill = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__(p)
        self.fill = arguments.fills(fill)
        self.side_range = arguments.ordered_pair(side_range, "side_range", 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        factors = _draw(images, random, self.side_range)
        canvases = _scaled(images, torch.where(random.bernoulli(self.p), factors, 1))
        images.pad(torch.cat([-random.below(canvases - images.sizes), canvases], dim=1), None, "constant", self.fill)


def _draw(images: Pending, random: Random, span: Span) -> torch.Tensor:
    """In single precision, as in torchvision: that decides whether a product which should be whole falls short."""
    return table(len(images), random.between(span))[:, 0].float()


def _ratio(length: int, lengths: torch.Tensor) -> torch.Tensor:
    """Torch would multiply by a reciprocal, whose last bit can change a side by a pixel."""
    return torch.full_like(lengths, length) / lengths


def _scaled(images: Pending, factors: torch.Tensor) -> torch.Tensor:
    return (images.sizes * factors.unsqueeze(1)).long()
