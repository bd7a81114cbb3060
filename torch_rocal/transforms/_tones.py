"""rocAL's changes of colour and tone.

A parameter is a number, or a (min, max) pair to draw from for each image. Levels count to 255 whatever the dtype, and
results are clamped.
"""

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Varied
from torch_rocal.transforms._base import Transform


class Brightness(Transform):
    """Computes `image * factor + offset`, clamped between black and white. It is one of rocAL's effects.

    Each argument is one number, or a (min, max) pair to draw from.

    Args:
        factor: The factor on all values, at least 0.
        offset: The levels to add, on a scale where white is 255 whatever the dtype.
    """

    def __init__(self, factor: Varied = (0.1, 1.95), offset: Varied = (0, 25)) -> None:
        super().__init__()
        self.factor = arguments.span(factor, "factor", 0)
        self.offset = arguments.span(offset, "offset")

    def _apply_to(self, images: Pending, random: Random) -> None:
        steps.linear(images, random.between(self.factor), random.between(self.offset))


class Contrast(Transform):
    """Computes `(image - center) * factor + center`, clamped between black and white. It is one of rocAL's effects.

    Unlike `ColorJitter`, it does not use the image's mean. Each argument is one number, or a (min, max) pair to draw
    from.

    Args:
        factor: The factor on each value's distance from `center`, at least 0.
        center: The level that stays as it is, on a scale where white is 255 whatever the dtype.
    """

    def __init__(self, factor: Varied = (0.1, 1.95), center: Varied = (60, 90)) -> None:
        super().__init__()
        self.factor = arguments.span(factor, "factor", 0)
        self.center = arguments.span(center, "center")

    def _apply_to(self, images: Pending, random: Random) -> None:
        factor = random.between(self.factor)
        steps.linear(images, factor, random.between(self.center) * (1 - factor))


class Exposure(Transform):
    """Computes `image * 2 ** stops`, clamped between black and white. It is one of rocAL's effects.

    Args:
        stops: How often the brightness doubles, from -32 to 32: one number, or a (min, max) pair to draw from.
    """

    def __init__(self, stops: Varied = 0.5) -> None:
        super().__init__()
        self.stops = arguments.span(stops, "stops", -steps.MOST_STOPS, steps.MOST_STOPS)

    def _apply_to(self, images: Pending, random: Random) -> None:
        steps.expose(images, random.between(self.stops))


class Gamma(Transform):
    """Computes `white * (image / white) ** gamma`. It is one of rocAL's effects.

    Args:
        gamma: The exponent, at least 0: one number, or a (min, max) pair to draw from. Below 1 it brightens the image,
            and above 1 it darkens it.
    """

    def __init__(self, gamma: Varied = 0.5) -> None:
        super().__init__()
        self.gamma = arguments.span(gamma, "gamma", 0)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("gamma", random.between(self.gamma), 1)


class Hue(Transform):
    """Shifts the hue of each image in HSV. It is one of rocAL's effects.

    Args:
        degrees: The angle to add to the hue: one number, or a (min, max) pair to draw from.
    """

    def __init__(self, degrees: Varied = (-359, 359)) -> None:
        super().__init__()
        self.degrees = arguments.span(degrees, "degrees")

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("twist", random.between(self.degrees), 1, 1, 0)


class Saturation(Transform):
    """Multiplies the saturation of each image in HSV. It is one of rocAL's effects.

    `ColorJitter` blends with grey instead, so its results differ.

    Args:
        factor: The factor, at least 0: one number, or a (min, max) pair to draw from.
    """

    def __init__(self, factor: Varied = 1.0) -> None:
        super().__init__()
        self.factor = arguments.span(factor, "factor", 0)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("twist", 0, random.between(self.factor), 1, 0)


class ColorTwist(Transform):
    """Applies `Hue`, `Saturation` and then `Brightness`, and rounds only once. It is one of rocAL's effects.

    Each argument is one number, or a (min, max) pair to draw from. The results are clamped between black and white.

    Args:
        brightness: The factor on all values, at least 0.
        offset: The levels to add after that factor, on a scale where white is 255 whatever the dtype.
        hue: The angle to add to the hue in HSV, in degrees.
        saturation: The factor on the saturation in HSV, at least 0.
    """

    def __init__(
        self, brightness: Varied = 1.0, offset: Varied = 0.0, hue: Varied = 0.0, saturation: Varied = 1.0
    ) -> None:
        super().__init__()
        self.brightness = arguments.span(brightness, "brightness", 0)
        self.offset = arguments.span(offset, "offset")
        self.hue = arguments.span(hue, "hue")
        self.saturation = arguments.span(saturation, "saturation", 0)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add(
            "twist", *[random.between(span) for span in (self.hue, self.saturation, self.brightness, self.offset)]
        )


class ColorTemperature(Transform):
    """Makes each image warmer or cooler. It is one of rocAL's effects.

    The results are clamped between black and white. Images with one channel stay as they are.

    Args:
        warmth: The levels to add to red and to subtract from blue, on a scale where white is 255 whatever the dtype:
            one number, or a (min, max) pair to draw from.
    """

    def __init__(self, warmth: Varied = 50) -> None:
        super().__init__()
        self.warmth = arguments.span(warmth, "warmth")

    def _apply_to(self, images: Pending, random: Random) -> None:
        steps.warm(images, random.between(self.warmth))
