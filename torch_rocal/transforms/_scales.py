"""Torchvision's random changes of scale, as detectors are trained with."""

from collections.abc import Sequence

from torch_rocal._plan.pending import Pending, Sides
from torch_rocal._plan.random import Random, Span
from torch_rocal._plan.values import Number, maximum, minimum, pick, single, trunc, where
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Fill, Interpolation, Size
from torch_rocal.transforms._base import Sometimes
from torch_rocal.transforms._geometry import Resizing


class ScaleJitter(Resizing):
    """Resizes each image to fit a target size times a random factor, and keeps its aspect ratio.

    Args:
        target_size: The (width, height) in pixels that the image fits at a factor of 1. This order is what torchvision
            computes with.
        scale_range: The (min, max) of the factor, above 0.
        interpolation: The filter: any `InterpolationMode`.
        antialias: Whether shrinking smooths the image first, as in `Resize`.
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
        fit = minimum(self.target_size[1] / images.sides[0], self.target_size[0] / images.sides[1])
        self._resize_each(images, _scaled(images, single(single(fit) * _draw(random, self.scale_range))), None)


class RandomShortestSize(Resizing):
    """Resizes each image so that its shorter side has one of several lengths, and keeps its aspect ratio.

    Args:
        min_size: The lengths in pixels to choose from, or one length.
        max_size: The limit of the longer side in pixels. An image that would exceed it is made smaller.
        interpolation: The filter: any `InterpolationMode`.
        antialias: Whether shrinking smooths the image first, as in `Resize`.
    """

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
        height, width = images.sides
        factor = pick(self.min_size, random.index(len(self.min_size))) / minimum(height, width)
        if self.max_size is not None:
            factor = minimum(factor, self.max_size / maximum(height, width))
        self._resize_each(images, (trunc(height * factor), trunc(width * factor)), None)


class RandomResize(Resizing):
    """Resizes each image so that its shorter side has a random length, and keeps its aspect ratio.

    Args:
        min_size: The least length of the shorter side, in pixels.
        max_size: The upper bound of the shorter side, which is itself never drawn.
        interpolation: The filter: any `InterpolationMode`.
        antialias: Whether shrinking smooths the image first, as in `Resize`.
    """

    def __init__(
        self, min_size: int, max_size: int, interpolation: Interpolation = "bilinear", antialias: bool | None = True
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size = arguments.integer(min_size, "min_size", 1)
        self.max_size = arguments.integer(max_size, "max_size", self.min_size + 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        shorter = random.index(self.max_size - self.min_size) + self.min_size
        self._resize_each(images, steps.scaled(images.sides, shorter, minimum(*images.sides)), None)


class RandomZoomOut(Sometimes):
    """Puts some of the images at a random place on a larger canvas, as in the training of SSD.

    Args:
        fill: The canvas's value: one number, or one for each channel.
        side_range: The (min, max) of the factor by which the canvas's sides exceed the image's, at least 1.
        p: The probability that an image is changed.
    """

    def __init__(self, fill: Fill = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__(p)
        self.fill = arguments.fills(fill)
        self.side_range = arguments.ordered_pair(side_range, "side_range", 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        factor = _draw(random, self.side_range)
        height, width = _scaled(images, where(random.bernoulli(self.p), factor, 1))
        top, left = random.below(height - images.sides[0], width - images.sides[1])
        images.pad((0 - top, 0 - left, height, width), None, "constant", self.fill)


def _draw(random: Random, span: Span) -> Number:
    """In single precision, as in torchvision: that decides whether a product which should be whole falls short."""
    return single(random.between(span))


def _scaled(images: Pending, factor: Number) -> Sides:
    return trunc(single(images.sides[0] * factor)), trunc(single(images.sides[1] * factor))
