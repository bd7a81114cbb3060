"""Colour and tone. Levels count to 255, and results are clamped."""

import functools
from collections.abc import Sequence

import numpy as np
import torch

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.values import floor, trunc
from torch_rocal.compat._checks import without_effect
from torch_rocal.compat._enums import Layout
from torch_rocal.compat._fn.canvas import Canvas, painted
from torch_rocal.compat._fn.steps import Param, cast, check_colored, image_function, on_levels, row_of, table
from torch_rocal.compat._graph import ImageNode, Step
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import integer

_LUMA, _NATIVE_RED = (0.299, 0.587, 0.114), 0.2989
# A turn of the hue in YIQ is the luma, plus its cosine times the first of these, plus its sine times the second.
_IN_PHASE = (0.701, -0.587, -0.114), (-0.299, 0.413, -0.114), (-0.3, -0.588, 0.886)
_IN_QUADRATURE = (0.168, 0.33, -0.497), (-0.328, 0.035, 0.292), (1.25, -1.05, -0.203)


@image_function
def brightness(node: ImageNode, *, brightness: Param = None, brightness_shift: Param = None) -> Step:
    """Computes `x * brightness + brightness_shift`.

    Args:
        brightness: The factor, by default random from 0.1 to 1.95.
        brightness_shift: The levels to add, by default random from 0 to 25.
    """
    return _brighten(node, brightness, brightness_shift)


@image_function
def brightness_fixed(node: ImageNode, *, brightness: float = 1.0, brightness_shift: float = 0.0) -> Step:
    """Computes `x * brightness + brightness_shift`.

    Args:
        brightness: The factor.
        brightness_shift: The levels to add.
    """
    return _brighten(node, brightness, brightness_shift)


def _brighten(node: ImageNode, brightness: Param, brightness_shift: Param) -> Step:
    factor = node.graph.streams.parameter(brightness, "brightness", (0.1, 1.95))
    shift = node.graph.streams.parameter(brightness_shift, "brightness_shift", (0, 25))
    return Step(on_levels(lambda images: steps.linear(images, factor(), shift())))


@image_function
def contrast(node: ImageNode, *, contrast: Param = None, contrast_center: Param = None) -> Step:
    """Computes `(x - contrast_center) * contrast + contrast_center`.

    Args:
        contrast: The factor, by default random from 0.1 to 1.95.
        contrast_center: The level that does not change, by default random from 60 to 90.
    """
    factor = node.graph.streams.parameter(contrast, "contrast", (0.1, 1.95))
    center = node.graph.streams.parameter(contrast_center, "contrast_center", (60, 90))

    def apply(images: Pending) -> None:
        factors = factor()
        steps.linear(images, factors, center() * (1 - factors))

    return Step(on_levels(apply))


@image_function
def exposure(node: ImageNode, *, exposure: Param = 0.5) -> Step:
    """Computes `x * 2 ** exposure`.

    Args:
        exposure: The change, in stops.
    """
    stops = node.graph.streams.parameter(exposure, "exposure", low=-steps.MOST_STOPS, high=steps.MOST_STOPS)
    return Step(on_levels(lambda images: steps.expose(images, stops())))


@image_function
def gamma_correction(node: ImageNode, *, gamma: Param = 0.5) -> Step:
    """Computes `255 * (x / 255) ** gamma`.

    Args:
        gamma: The power. One below 1 brightens.
    """
    power = node.graph.streams.parameter(gamma, "gamma", low=0)
    return Step(on_levels(lambda images: images.add("gamma", power(), 1)))


@image_function
def hue(node: ImageNode, *, hue: Param = None, seed: int = 0) -> Step:
    """Turns the hue of HSV.

    Args:
        hue: The degrees to add, by default random from -359 to 359.
    """
    degrees = node.graph.streams.parameter(hue, "hue", (-359, 359), seed=seed)
    return Step(on_levels(lambda images: images.add("twist", degrees(), 1, 1, 0)))


@image_function
def saturation(node: ImageNode, *, saturation: Param = 1.0) -> Step:
    """Multiplies the saturation of HSV.

    Args:
        saturation: The factor, where 0 gives grey.
    """
    factor = node.graph.streams.parameter(saturation, "saturation", low=0)
    return Step(on_levels(lambda images: images.add("twist", 0, factor(), 1, 0)))


@image_function
def color_twist(
    node: ImageNode, *, brightness: Param = 1.0, contrast: Param = 1.0, hue: Param = 0.0, saturation: Param = 1.0
) -> Step:
    """Changes the hue and the saturation, and then computes `x * brightness + contrast`.

    Args:
        brightness: The factor.
        contrast: The levels to add, as in rocAL. So the default brightens by one level.
        hue: The whole degrees to add to the hue.
        saturation: The factor for the saturation.
    """
    parameter = node.graph.streams.parameter
    factor, offset = parameter(brightness, "brightness"), parameter(contrast, "contrast")
    degrees, depth = parameter(hue, "hue"), parameter(saturation, "saturation", low=0)

    def apply(images: Pending) -> None:
        images.add("twist", trunc(degrees()), depth(), factor(), offset())

    return Step(on_levels(apply))


@image_function
def color_temp(node: ImageNode, *, adjustment_value: Param = 50) -> Step:
    """Adds levels to red, and takes them from blue.

    Args:
        adjustment_value: How many levels.
    """
    levels = node.graph.streams.parameter(adjustment_value, "adjustment_value")
    return Step(on_levels(lambda images: steps.warm(images, levels())))


@image_function
def color_cast(node: ImageNode, *, alpha: Param = 1.0, rgb: Sequence[float] = (0.0, 0.0, 0.0)) -> Step:
    """Computes `alpha * x + (1 - alpha) * colour`.

    Args:
        alpha: The image's share, so 1 changes nothing.
        rgb: One colour for all samples, or one for each. As in rocAL, its last level goes to the first channel.
    """
    check_colored(node, "color_cast")
    share, colors = node.graph.streams.parameter(alpha, "alpha"), table(node, rgb, "rgb", 3, low=0, high=255)

    def apply(images: Pending) -> None:
        shares = share()
        images.add("linear", shares, *[(1 - shares) * level for level in row_of(np.trunc(colors[:, ::-1]))])

    return Step(on_levels(apply), is_late=len(colors) > 1)


@image_function
def color_jitter(
    node: ImageNode, *, brightness: Param = 1.0, contrast: Param = 1.0, hue: Param = 0.0, saturation: Param = 1.0
) -> Step:
    """Multiplies by `1 + contrast`, and by a matrix for the hue and the saturation.

    As in rocAL, that matrix is the transpose of YIQ's.

    Args:
        brightness: It has no effect, as in rocAL.
        contrast: What is added to a factor of 1. So the default doubles every level.
        hue: The turn of the hue, in degrees.
        saturation: The factor for the saturation.
    """
    check_colored(node, "color_jitter")
    without_effect("as in rocAL, color_jitter has no use for it; fn.brightness has", brightness=(brightness, 1))
    given = {"contrast": contrast, "hue": hue, "saturation": saturation}
    arguments = [node.graph.streams.parameter(value, name) for name, value in given.items()]

    def formula(canvas: Canvas) -> torch.Tensor:
        (gain, degrees, depth), result = canvas.drawn(*arguments), torch.zeros_like(canvas.pixels)
        cosine, sine = depth * degrees.deg2rad().cos(), depth * degrees.deg2rad().sin()
        for plane, *rows in zip(canvas.pixels.split(1, 2), _IN_PHASE, _IN_QUADRATURE, strict=True):
            luma, first, second = (canvas.by_channel(np.array([row])) for row in (_LUMA, *rows))
            result += plane * ((1 + gain) * (luma + cosine * first + sine * second))
        return result.clamp(0, 255)

    return painted(formula)


@image_function
def channel_permute(node: ImageNode, *, permutation: Sequence[int]) -> Step:
    """Puts the channels in another order.

    Args:
        permutation: Channel `i` of the result is channel `permutation[i]`. Give one order for all samples, or one for
            each.
    """
    check_colored(node, "channel_permute")
    orders = table(node, permutation, "permutation", 3, low=0, high=2, whole=True)
    return Step(lambda images: images.add("permute", *row_of(orders)), is_late=len(orders) > 1)


@functools.partial(image_function, usual_layout=Layout.NCHW)
def color_to_greyscale(node: ImageNode, *, subpixel_layout: int = 0) -> Step:
    """Gives one channel, `0.299 R + 0.587 G + 0.114 B`. Its layout is by default `NCHW`.

    Args:
        subpixel_layout: 0 if the images are RGB, or 1 if they are BGR.
    """
    check_colored(node, "color_to_greyscale")
    is_bgr = integer(subpixel_layout, "subpixel_layout", 0, 1)

    def apply(images: Pending) -> None:
        dtype = images.dtype
        if is_bgr:
            images.add("permute", 2, 1, 0)
        cast(images, torch.float32)  # On whole levels the native step would round down.
        images.add("scale", _LUMA[0] / _NATIVE_RED, 1, 1)
        images.to_gray(1)
        cast(images, dtype)

    return Step(apply, channels=1)


@image_function
def lut(node: ImageNode) -> Step:
    """Computes `255 - x`, which is the one table that rocAL has."""
    return Step(on_levels(lambda images: images.add("invert")))


@image_function
def posterize(node: ImageNode, *, num_bits: Param = 4) -> Step:
    """Keeps only the highest of each level's eight bits.

    Args:
        num_bits: How many to keep.
    """
    bits = node.graph.streams.parameter(num_bits, "num_bits", low=0, high=8)

    def apply(images: Pending) -> None:
        cast(images, torch.uint8)
        images.add("posterize", trunc(bits()))

    return Step(apply)


@image_function
def solarize(node: ImageNode, *, threshold: Param = 0.5) -> Step:
    """Inverts the bright levels.

    Args:
        threshold: The least level to invert, as a share of white.
    """
    share = node.graph.streams.parameter(threshold, "threshold", low=0, high=1)

    def apply(images: Pending) -> None:
        images.add("solarize", floor(share() * 255 + 0.5) if images.dtype == torch.uint8 else share())

    return Step(on_levels(apply))


@image_function
def threshold(node: ImageNode, *, min: Sequence[float], max: Sequence[float]) -> Step:
    """Gives white where every channel lies within a range, and black elsewhere.

    Args:
        min, max: The range, with a level for each channel: once for all samples, or for each.
    """
    least, most = table(node, min, "min", node.channels), table(node, max, "max", node.channels)

    def formula(canvas: Canvas) -> torch.Tensor:
        is_within = (canvas.pixels >= canvas.by_channel(least)) & (canvas.pixels <= canvas.by_channel(most))
        return is_within.all(2, keepdim=True) * 255.0

    return painted(formula)
