"""Torchvision's transforms of colour and tone."""

import math
import numbers
from collections.abc import Sequence

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random, Span
from torch_rocal._plan.values import equal
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._base import Sometimes, Transform

_Jitter = float | Sequence[float] | None


def _jitter_span(value: _Jitter, name: str) -> Span | None:
    """None if it changes nothing."""
    neutral, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    if isinstance(value, numbers.Real):
        spread = arguments.number(value, name, 0, high)
        value = (max(neutral - spread, low), neutral + spread)
    span = None if value is None else arguments.ordered_pair(value, name, low, high)
    return None if span == (neutral, neutral) else span


class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue, by amounts and in an order that are drawn for each image.

    Each argument is a (min, max) pair to draw from, one number `x`, or None for no change. For the three factors, `x`
    stands for `(max(1 - x, 0), 1 + x)`. For the hue it stands for `(-x, x)`.

    Args:
        brightness: The factor on all values, at least 0.
        contrast: The factor on each value's distance from the image's mean grey, at least 0.
        saturation: The factor on each pixel's distance from its own grey, at least 0.
        hue: The shift of the hue as a fraction of the colour circle, from -0.5 to 0.5.
    """

    def __init__(
        self, brightness: _Jitter = None, contrast: _Jitter = None, saturation: _Jitter = None, hue: _Jitter = None
    ) -> None:
        super().__init__()
        self.brightness = _jitter_span(brightness, "brightness")
        self.contrast = _jitter_span(contrast, "contrast")
        self.saturation = _jitter_span(saturation, "saturation")
        self.hue = _jitter_span(hue, "hue")

    def _apply_to(self, images: Pending, random: Random) -> None:
        spans = {
            "brightness": self.brightness,
            "contrast": self.contrast,
            "saturation": self.saturation,
            "hue": self.hue,
        }
        amounts = {name: random.between(span) for name, span in spans.items() if span is not None}
        if amounts:
            for turn in random.permutation(len(amounts)):
                for number, (name, amount) in enumerate(amounts.items()):
                    images.add(name, amount, among=equal(turn, number))


class RandomPhotometricDistort(Transform):
    """Changes brightness, contrast, saturation, hue and the order of the channels, as in the training of SSD.

    The contrast changes before the saturation in half of the images, and after the hue in the others.

    Args:
        brightness: The (min, max) of the brightness factor, as in `ColorJitter`.
        contrast: The (min, max) of the contrast factor.
        saturation: The (min, max) of the saturation factor.
        hue: The (min, max) of the hue's shift as a fraction of the colour circle, from -0.5 to 0.5.
        p: The probability of each of the five changes, which are drawn independently.
    """

    def __init__(
        self,
        brightness: Sequence[float] = (0.875, 1.125),
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: Sequence[float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__()
        self.brightness = arguments.ordered_pair(brightness, "brightness", 0)
        self.contrast = arguments.ordered_pair(contrast, "contrast", 0)
        self.saturation = arguments.ordered_pair(saturation, "saturation", 0)
        self.hue = arguments.ordered_pair(hue, "hue", -0.5, 0.5)
        self.p = arguments.probability(p)

    def _apply_to(self, images: Pending, random: Random) -> None:
        contrast, has_contrast, early = random.between(self.contrast), random.bernoulli(self.p), random.bernoulli(0.5)
        images.add("brightness", random.between(self.brightness), among=random.where(self.p))
        images.add("contrast", contrast, among=has_contrast * early)
        images.add("saturation", random.between(self.saturation), among=random.where(self.p))
        images.add("hue", random.between(self.hue), among=random.where(self.p))
        images.add("contrast", contrast, among=has_contrast * (1 - early))
        images.add("permute", *random.permutation(3), among=random.where(self.p))


class RandomChannelPermutation(Transform):
    """Puts the channels of each image in a random order."""

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("permute", *random.permutation(3))


class Grayscale(Transform):
    """Converts images to grey, as a weighted sum of red, green and blue.

    Args:
        num_output_channels: 1, or 3 for three equal channels. With 1 it cannot be inside a random container.
    """

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = arguments.gray_channels(num_output_channels)
        self._changes_format = num_output_channels == 1

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.to_gray(self.num_output_channels)


class RGB(Transform):
    """Repeats the channel of grey images three times. Images in colour stay as they are."""

    def _apply_to(self, images: Pending, random: Random) -> None:
        if images.channels < 3:
            images.to_gray(3)


class RandomGrayscale(Sometimes):
    """Converts some of the images to grey. They keep their number of channels.

    Args:
        p: The probability that an image is changed.
    """

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.to_gray(images.channels, random.where(self.p))


class RandomInvert(Sometimes):
    """Subtracts each value from white, in some of the images.

    Args:
        p: The probability that an image is changed.
    """

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("invert", among=random.where(self.p))


class RandomAutocontrast(Sometimes):
    """Stretches each channel so that it reaches from black to white, in some of the images.

    Args:
        p: The probability that an image is changed.
    """

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("autocontrast", among=random.where(self.p))


class RandomEqualize(Sometimes):
    """Equalizes the histogram of each channel, in some of the images. The histogram has 256 bins in every dtype.

    Args:
        p: The probability that an image is changed.
    """

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("equalize", among=random.where(self.p))


class RandomPosterize(Sometimes):
    """Keeps only the highest bits of each value, in some of the images.

    Args:
        bits: How many bits to keep, from 0 to 8. In every dtype, `2 ** bits` levels remain.
        p: The probability that an image is changed.
    """

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = arguments.integer(bits, "bits", 0, 8)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("posterize", self.bits, among=random.where(self.p))


class RandomSolarize(Sometimes):
    """Inverts the values at or above a threshold, in some of the images.

    Args:
        threshold: The lowest value to invert, on the images' own scale. It must not exceed white.
        p: The probability that an image is changed.
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = arguments.number(threshold, "threshold")

    def _apply_to(self, images: Pending, random: Random) -> None:
        threshold = arguments.number(self.threshold, f"for {images.dtype}, threshold", high=steps.white(images))
        images.add("solarize", threshold, among=random.where(self.p))


class RandomAdjustSharpness(Sometimes):
    """Sharpens or blurs some of the images.

    Args:
        sharpness_factor: The factor on the image's difference from a slightly blurred copy, at least 0. So 0 blurs, 1
            changes nothing, and more sharpens.
        p: The probability that an image is changed.
    """

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = arguments.number(sharpness_factor, "sharpness_factor", 0)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("sharpness", self.sharpness_factor, among=random.where(self.p))
