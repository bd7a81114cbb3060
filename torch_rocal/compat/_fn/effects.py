"""Blurring, noise and weather."""

import math

import torch

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.values import floor, maximum
from torch_rocal.compat._checks import without_effect
from torch_rocal.compat._fn.canvas import Canvas, painted
from torch_rocal.compat._fn.steps import Param, image_function, margins, on_levels
from torch_rocal.compat._graph import ImageNode, Scale, Step
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import LONGEST_KERNEL, number

_STREAK = (1, 12)  # The width and height of `transforms.Rain`'s.
_DARK, _MOST_LIFT = 100 / 255, 1.5  # Dark mode lifts a lightness below the first, by up to that many times itself.
_SKY_HUES, _LEAST_SKY = (0.514, 0.63), 0.196  # In turns; and the least saturation and lightness of a sky.


@image_function
def blur(node: ImageNode, *, window_size: Param = None, sigma: float = 0.0) -> Step:
    """Replaces each pixel with the mean of a square around it.

    Args:
        window_size: The square's odd side. By default it is 3, or with a `sigma` it reaches three deviations each way.
        sigma: If it is not 0, the weights are Gaussian, with this deviation.
    """
    usual = 2 * math.ceil(3 * number(sigma, "sigma", 0, LONGEST_KERNEL // 6 - 1)) + 1 if sigma else 3
    side = node.graph.streams.parameter(window_size or usual, "window_size", low=1, high=LONGEST_KERNEL)
    if isinstance(window_size, int | float) and window_size and window_size % 2 != 1:
        raise ValueError(f"window_size must be odd, not {window_size}")

    def apply(images: Pending) -> None:
        sides = side()
        if sigma:
            images.add("gaussian_blur", sides, sides, sigma, sigma)
        else:
            images.add("box_blur", sides, sides)

    return Step(apply, Scale.USED)


@image_function
def vignette(node: ImageNode, *, vignette: Param = 0.5) -> Step:
    """Multiplies by `exp(-vignette * d ** 2)`, where `d` is the distance from the middle over the longer side.

    As in RPP, the middle is the pixel (width // 2, height // 2), and that side is rounded down to an even length.

    Args:
        vignette: The strength, where 0 changes nothing.
    """
    strength = node.graph.streams.parameter(vignette, "vignette", low=0)

    def apply(images: Pending) -> None:
        height, width = (2 * floor(side / 2) for side in images.sides)
        longer = maximum(maximum(height, width), 1)
        # With one pixel more than those even sides, the native step has the same middle.
        with margins(images, (0, 0, height + 1 - images.sides[0], width + 1 - images.sides[1])):
            images.add("vignette", strength() * (longer + 1) * (longer + 1) / (longer * longer))

    return Step(on_levels(apply))


@image_function
def pixelate(node: ImageNode, *, pixelate_percent: Param = 50.0) -> Step:
    """Shrinks the image, and enlarges it again in blocks.

    Args:
        pixelate_percent: By how many percent each side shrinks.
    """
    percent = node.graph.streams.parameter(pixelate_percent, "pixelate_percent", low=0, high=100)
    return Step(lambda images: images.add("pixelate", percent()), Scale.USED)


@image_function
def jitter(node: ImageNode, *, kernel_size: Param = None, seed: int = 0, fill_value: float = 0.0) -> Step:
    """Replaces each pixel with a random one from the square around it.

    Args:
        kernel_size: The square's side, by default random from 2 to 5.
        fill_value: It has no effect, since only pixels of the image are taken.
    """
    without_effect("jitter takes only pixels of the image", fill_value=(fill_value, 0))
    streams = node.graph.streams
    side = streams.parameter(kernel_size, "kernel_size", (2, 6), low=1, high=LONGEST_KERNEL)
    noise = streams.new(seed)

    def apply(images: Pending) -> None:
        images.add("jitter", noise().share(), floor(side()))

    return Step(apply, Scale.USED)


@image_function
def snp_noise(
    node: ImageNode,
    *,
    p_noise: Param = 0.0,
    p_salt: Param = 0.0,
    noise_val: Param = 0.0,
    salt_val: Param = 0.0,
    seed: int = 0,
) -> Step:
    """Adds salt-and-pepper noise.

    Args:
        p_noise: The share of the pixels that are replaced.
        p_salt: The share of those that become salt.
        noise_val: The level of the salt, as a share of white. The name is rocAL's.
        salt_val: The level of the pepper, as a share of white. The name is rocAL's.
    """
    given = {"p_noise": p_noise, "p_salt": p_salt, "noise_val": noise_val, "salt_val": salt_val}
    shares = [node.graph.streams.parameter(value, name, low=0, high=1) for name, value in given.items()]
    noise = node.graph.streams.new(seed)

    def apply(images: Pending) -> None:
        images.add("salt_and_pepper", noise().share(), *[share() for share in shares])

    return Step(on_levels(apply), Scale.USED)


@image_function
def snow(node: ImageNode, *, snow: Param = 0.5, brightness_coefficient: Param = None, dark_mode: Param = None) -> Step:
    """Adds white flakes, five pixels across, as rocAL 2.3 does.

    With `brightness_coefficient` or `dark_mode` it does what later versions do instead: it brightens the pixels whose
    lightness is at most `1 / 3 + snow / 2`, except in a blue sky.

    Args:
        snow: The flakes for each hundred pixels, or else what sets that limit of lightness.
        brightness_coefficient: The factor for the lightness, from 1 to 4. With only `dark_mode` given, it is 2.
        dark_mode: Whether to lift the shadows first.
    """
    parameter = node.graph.streams.parameter
    if brightness_coefficient is None and dark_mode is None:
        amount, noise = parameter(snow, "snow", low=0, high=steps.MOST_SNOW), node.graph.streams.new()
        return Step(on_levels(lambda images: images.add("snow", noise().share(), amount())), Scale.USED)
    gain = 2 if brightness_coefficient is None else brightness_coefficient
    arguments = (
        parameter(snow, "snow", low=0, high=1),
        parameter(gain, "brightness_coefficient", low=1, high=4),
        parameter(dark_mode or 0, "dark_mode", low=0, high=1),
    )
    return painted(lambda canvas: _snowed(canvas, *canvas.drawn(*arguments)))


def _snowed(canvas: Canvas, amount: torch.Tensor, gain: torch.Tensor, dark_mode: torch.Tensor) -> torch.Tensor:
    """Changes the lightness of HSL alone."""
    pixels = canvas.pixels.clamp(0, 255) / 255
    least, most = pixels.amin(2, keepdim=True), pixels.amax(2, keepdim=True)
    old, chroma = (most + least) / 2, most - least
    room = (1 - (2 * old - 1).abs()).clamp(min=1e-6)  # The chroma at full saturation.
    new = torch.where((dark_mode == 1) & (old <= _DARK), old * (1 + _MOST_LIFT * (1 - old / _DARK)), old)
    is_snowy = new <= 1 / 3 + amount / 2
    if pixels.shape[2] == 3:
        red, green, blue = pixels.split(1, 2)
        hue = (4 + (red - green) / chroma) / 6  # Where blue is the strongest.
        is_blue = (blue == most) & (hue >= _SKY_HUES[0]) & (hue <= _SKY_HUES[1])
        is_snowy &= ~(is_blue & (chroma / room >= _LEAST_SKY) & (new >= _LEAST_SKY))
    new = torch.where(is_snowy, new * gain, new)
    return 255 * (new + (pixels - old) * (1 - (2 * new - 1).abs()) / room).clamp(0, 1)


@image_function
def rain(
    node: ImageNode,
    *,
    rain: Param = None,
    rain_width: Param = 0,
    rain_height: Param = 0,
    rain_transparency: Param = None,
    rain_slant_angle: Param = 0.0,
) -> Step:
    """Blends the image with a black layer that has bright streaks.

    Args:
        rain: The streaks for each 250 pixels, by default 0.5.
        rain_width, rain_height: The size of a streak, by default 1 x 12 pixels.
        rain_transparency: The layer's share of the result, by default random from 0.2 to 0.3.
        rain_slant_angle: The slant of the streaks, in degrees.
    """
    parameter, noise = node.graph.streams.parameter, node.graph.streams.new()
    width = parameter(rain_width or _STREAK[0], "rain_width", low=1, high=LONGEST_KERNEL)
    height = parameter(rain_height or _STREAK[1], "rain_height", low=1, high=LONGEST_KERNEL)
    most = steps.most_rain(int(width.handle.span[1]), int(height.handle.span[1]))
    amount = parameter(0.5 if rain is None else rain, "rain", low=0, high=most)
    opacity = parameter(rain_transparency, "rain_transparency", (0.2, 0.3), low=0, high=1)
    slant = parameter(rain_slant_angle, "rain_slant_angle", low=-steps.MOST_SLANT, high=steps.MOST_SLANT)

    def apply(images: Pending) -> None:
        images.add("rain", noise().share(), *[each() for each in (amount, height, width, slant, opacity)])

    return Step(on_levels(apply), Scale.USED)


@image_function
def fog(node: ImageNode, *, intensity_factor: Param = 0.5, gray_factor: Param = 0.5) -> Step:
    """Blends the image with light grey, in smooth patches.

    Args:
        intensity_factor: The density of the fog, from 0 to 1.
        gray_factor: The share of the colour that is drained, from 0 to 1.
    """
    streams = node.graph.streams
    intensity = streams.parameter(intensity_factor, "intensity_factor", low=0, high=1)
    gray, noise = streams.parameter(gray_factor, "gray_factor", low=0, high=1), streams.new()
    return Step(on_levels(lambda images: images.add("fog", noise().share(), intensity(), gray())))
