"""rocAL's colour changes and effects."""

from math import inf

from torch_rocal._batch import Images
from torch_rocal._plan.random import Random
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Size
from torch_rocal.transforms.functional._parameters import Integers, Numbers, bounded_integers, numbers, one_step, start


def brightness(inpt: Images, factor: Numbers, offset: Numbers = 0) -> Images:
    """Computes `image * factor + offset`, clamped between black and white, as `Brightness` does.

    Args:
        inpt: The images.
        factor: The factor on all values, at least 0. Per image.
        offset: The levels to add, on a scale where white is 255 whatever the dtype. Per image.
    """
    images = start(inpt)
    steps.linear(images, numbers(images, factor, "factor", 0), numbers(images, offset, "offset"))
    return images.finish()


def contrast(inpt: Images, factor: Numbers, center: Numbers) -> Images:
    """Computes `(image - center) * factor + center`, clamped between black and white, as `Contrast` does.

    Args:
        inpt: The images.
        factor: The factor on each value's distance from `center`, at least 0. Per image.
        center: The level that stays as it is, on a scale where white is 255 whatever the dtype. Per image.
    """
    images = start(inpt)
    factors = numbers(images, factor, "factor", 0)
    steps.linear(images, factors, numbers(images, center, "center") * (1 - factors))
    return images.finish()


def exposure(inpt: Images, stops: Numbers) -> Images:
    """Computes `image * 2 ** stops`, clamped between black and white, as `Exposure` does.

    Args:
        inpt: The images.
        stops: How often the brightness doubles, from -32 to 32. Per image.
    """
    images = start(inpt)
    steps.expose(images, numbers(images, stops, "stops", -steps.MOST_STOPS, steps.MOST_STOPS))
    return images.finish()


def color_twist(
    inpt: Images, brightness: Numbers = 1, offset: Numbers = 0, hue: Numbers = 0, saturation: Numbers = 1
) -> Images:
    """Changes hue and saturation in HSV, and then computes `image * brightness + offset`, as `ColorTwist` does.

    Args:
        inpt: The images.
        brightness: The factor on all values, at least 0. Per image.
        offset: The levels to add, on a scale where white is 255 whatever the dtype. Per image.
        hue: The angle to add to the hue, in degrees. Per image.
        saturation: The factor on the saturation, at least 0. Per image.
    """
    return one_step(
        inpt,
        "twist",
        hue=(hue, -inf, inf),
        saturation=(saturation, 0, inf),
        brightness=(brightness, 0, inf),
        offset=(offset, -inf, inf),
    )


def color_temperature(inpt: Images, warmth: Numbers) -> Images:
    """Adds to red and subtracts from blue, as `ColorTemperature` does. Images with one channel stay as they are.

    Args:
        inpt: The images.
        warmth: The levels to add and subtract, on a scale where white is 255 whatever the dtype. Per image.
    """
    images = start(inpt)
    steps.warm(images, numbers(images, warmth, "warmth"))
    return images.finish()


def blend(first: Images, second: Images, ratio: Numbers) -> Images:
    """Computes `ratio * first + (1 - ratio) * second` for each pair of images.

    Args:
        first: The first batch of images.
        second: As many images, with the same sizes, channels, dtype and number of frames.
        ratio: The weight of `first`, from 0 to 1. Per image.
    """
    images = start(first)
    steps.blend(images, first, second, numbers(images, ratio, "ratio", 0, 1))
    return images.finish()


def box_blur(inpt: Images, kernel_size: Size = 3) -> Images:
    """Replaces each pixel with the mean of a box around it. Beyond the edge, the outermost pixels are repeated.

    Args:
        inpt: The images.
        kernel_size: The box's (width, height) in pixels, or one number for both. They must be odd, and at most 4095.
    """
    images, (width, height) = start(inpt), arguments.kernel_sides(kernel_size)
    images.add("box_blur", height, width)
    return images.finish()


def vignette(inpt: Images, strength: Numbers) -> Images:
    """Darkens images toward their corners, as `Vignette` does.

    Args:
        inpt: The images.
        strength: At least 0. Each pixel is multiplied by `exp(-strength * d ** 2)`, where `d` is its distance from the
            middle divided by the image's longer side. Per image.
    """
    return one_step(inpt, "vignette", strength=(strength, 0, inf))


def pixelate(inpt: Images, percent: Numbers) -> Images:
    """Shrinks images bilinearly, and enlarges them again in blocks.

    Args:
        inpt: The images.
        percent: How much of each side the shrinking takes away, from 0 to 100. Per image.
    """
    return one_step(inpt, "pixelate", percent=(percent, 0, 100))


def jitter(inpt: Images, kernel_size: Integers) -> Images:
    """Replaces each pixel with a random one from a square around it.

    Args:
        inpt: The images.
        kernel_size: The square's side in pixels, from 1 to 4095. Per image.
    """
    images = start(inpt)
    sides = bounded_integers(images, kernel_size, "kernel_size", 1, arguments.LONGEST_KERNEL)
    images.add("jitter", Random().share(), sides)
    return images.finish()


def salt_and_pepper(
    inpt: Images, amount: Numbers, salt_share: Numbers = 0.5, salt: Numbers = 1, pepper: Numbers = 0
) -> Images:
    """Replaces random pixels with a bright or a dark value.

    Args:
        inpt: The images.
        amount: The fraction of the pixels that are replaced, from 0 to 1. Per image.
        salt_share: The fraction of those that get `salt`. The others get `pepper`. Per image.
        salt: The bright value, as a fraction of white. Per image.
        pepper: The dark value, as a fraction of white. Per image.
    """
    shares = {"amount": amount, "salt_share": salt_share, "salt": salt, "pepper": pepper}
    return one_step(inpt, "salt_and_pepper", seeded=True, **{name: (value, 0, 1) for name, value in shares.items()})


def snow(inpt: Images, amount: Numbers) -> Images:
    """Adds white flakes, five pixels across, at random places.

    Args:
        inpt: The images.
        amount: The number of flakes for each 100 pixels, from 0 to 6.25. Per image.
    """
    return one_step(inpt, "snow", seeded=True, amount=(amount, 0, steps.MOST_SNOW))


def rain(
    inpt: Images, amount: Numbers, width: int = 1, height: int = 12, opacity: Numbers = 0.25, slant: Numbers = 0
) -> Images:
    """Blends images with a black layer that has bright streaks at random places.

    Args:
        inpt: The images.
        amount: The number of streaks for each 250 pixels, from 0 to `250 / (width * height)`. Per image.
        width: A streak's width in pixels, from 1 to 4095.
        height: A streak's height in pixels, from 1 to 4095.
        opacity: The weight of the layer, from 0 to 1. Per image.
        slant: The streaks' angle from the vertical in degrees, from -80 to 80. Per image.
    """
    width = arguments.integer(width, "width", 1, arguments.LONGEST_KERNEL)
    height = arguments.integer(height, "height", 1, arguments.LONGEST_KERNEL)
    return one_step(
        inpt,
        "rain",
        seeded=True,
        amount=(amount, 0, steps.most_rain(width, height)),
        height=(height, 1, inf),
        width=(width, 1, inf),
        slant=(slant, -steps.MOST_SLANT, steps.MOST_SLANT),
        opacity=(opacity, 0, 1),
    )


def fog(inpt: Images, intensity: Numbers, gray: Numbers = 0.5) -> Images:
    """Blends images with light grey in smooth random patches, and reduces their colour.

    Args:
        inpt: The images.
        intensity: The mean weight of the fog, from 0 to 1. From place to place, the weight differs from that by up to
            0.25. Per image.
        gray: The fraction of the colour that is then removed, from 0 to 1. Per image.
    """
    return one_step(inpt, "fog", seeded=True, intensity=(intensity, 0, 1), gray=(gray, 0, 1))
