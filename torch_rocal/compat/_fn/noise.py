"""Noise that depends on the pixels, and spatter. Each sample has its own."""

import math

import torch

from torch_rocal.compat._fn.canvas import Canvas, painted
from torch_rocal.compat._fn.steps import Param, image_function
from torch_rocal.compat._graph import ImageNode, Step

_MANY_PHOTONS = 5  # From this mean on, RPP takes their count to be normal.
_MOST_PHOTONS = 20  # Below that mean, more come once in ten million.
_BLOT_SIGMA, _BLOT_REACH = 3, 9  # Of the blur that makes blots of noise, in pixels.
_BLOT_EDGE, _BLOT_STEEPNESS = 1.3, 3  # A blot starts that many deviations up, and is opaque a third of one higher.


@image_function
def gaussian_noise(
    node: ImageNode, *, mean: Param = 0.0, stddev: Param = 0.1, seed: int = 0, conditional_execution: Param = 1
) -> Step:
    """Computes `x + sqrt(x) * noise`, with white as 1.

    Args:
        mean, stddev: Those of the noise.
        conditional_execution: A sample for which this is 0 stays as it is.
    """
    parameter, stream = node.graph.streams.parameter, node.graph.streams.new(seed)
    arguments = parameter(mean, "mean"), parameter(stddev, "stddev", low=0)
    condition = parameter(conditional_execution, "conditional_execution")

    def formula(canvas: Canvas) -> torch.Tensor:
        pixels, (middle, spread, chosen) = canvas.pixels, canvas.drawn(*arguments, condition)
        noisy = pixels + (255 * pixels.clamp(min=0)).sqrt() * (middle + spread * canvas.noise(stream))
        return torch.where(chosen != 0, noisy.clamp(0, 255), pixels)

    return painted(formula)


@image_function
def shot_noise(node: ImageNode, *, noise_factor: Param = 0.1, seed: int = 0) -> Step:
    """Adds the noise of counting photons, so that a level `x` gets the variance `x * noise_factor`.

    Args:
        noise_factor: The levels that one photon is worth.
    """
    factor, stream = node.graph.streams.parameter(noise_factor, "noise_factor", low=0), node.graph.streams.new(seed)

    def formula(canvas: Canvas) -> torch.Tensor:
        [photon], normal = canvas.drawn(factor), canvas.noise(stream)
        means = canvas.pixels.clamp(min=0) / photon
        counts = torch.where(means < _MANY_PHOTONS, _poisson(means, normal), means + means.sqrt() * normal)
        return torch.where(photon > 0, (counts * photon).clamp(0, 255), canvas.pixels)

    return painted(formula)


@image_function
def spatter(node: ImageNode, *, red: Param = 65, green: Param = 50, blue: Param = 23) -> Step:
    """Covers about 7% of an image with blots. All frames of a clip get the same blots.

    Args:
        red, green, blue: The levels of their colour. A grey image gets the mean of the three.
    """
    given, stream = {"red": red, "green": green, "blue": blue}, node.graph.streams.new()
    levels = [node.graph.streams.parameter(value, name, low=0, high=255) for name, value in given.items()]

    def formula(canvas: Canvas) -> torch.Tensor:
        color, (count, *_, height, width) = torch.cat(list(canvas.drawn(*levels)), 2), canvas.pixels.shape
        shape = (count, 1, 1, height + 2 * _BLOT_REACH, width + 2 * _BLOT_REACH)
        noise = canvas.noise(stream, shape, (2 * _BLOT_REACH + 1, _BLOT_SIGMA))
        inner, deviation = slice(_BLOT_REACH, -_BLOT_REACH), 1 / (2 * _BLOT_SIGMA * math.sqrt(math.pi))
        cover = ((noise[..., inner, inner] / deviation - _BLOT_EDGE) * _BLOT_STEEPNESS).clamp(0, 1)
        return canvas.pixels.lerp(color if node.channels == 3 else color.mean(2, keepdim=True), cover)

    return painted(formula)


def _poisson(means: torch.Tensor, normal: torch.Tensor) -> torch.Tensor:
    """The counts that lie as far up their distributions as the normal values do."""
    chance, counts = (-means).exp(), torch.zeros_like(means)
    left = (1 + (normal * math.sqrt(0.5)).erf()) / 2
    for count in range(1, _MOST_PHOTONS + 1):
        left -= chance
        counts += left > 1e-6  # What rounding leaves over must not count.
        chance *= means / count
    return counts
