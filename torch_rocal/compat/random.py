"""Random values for each sample.

Args:
    *inputs: Any tensors of the pipeline. Their values are not used.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_rocal._plan.random import Draws
from torch_rocal.compat._enums import Layout
from torch_rocal.compat._graph import ArrayNode, Context, Node, Padded, current_graph
from torch_rocal.compat._parameters import Coin, Handle
from torch_rocal.transforms import _arguments as arguments

__all__ = ["coin_flip", "normal", "uniform"]


def coin_flip(*inputs: Any, probability: float = 0.5) -> Handle:
    """A parameter that is either 1 or 0 for each sample. All steps that are given it see the same value.

    Args:
        probability: That of a 1.
    """
    return Coin(arguments.number(probability, "probability", 0, 1))


def uniform(*inputs: Node, range: Sequence[float] = (-1.0, 1.0)) -> ArrayNode:
    """A tensor with one value for each sample. `fn.uniform` makes a parameter instead.

    Args:
        range: The least and the greatest value.
    """
    low, high = arguments.ordered_pair(range, "range")
    return _scalars(inputs, lambda random: random.uniform(1) * (high - low) + low)


def normal(*inputs: Node, mean: float = 0.0, stddev: float = 1.0) -> ArrayNode:
    """A tensor with one value for each sample, from a normal distribution.

    Args:
        mean, stddev: Those of the distribution.
    """
    middle, spread = arguments.number(mean, "mean"), arguments.number(stddev, "stddev", 0)

    def draw(random: Draws) -> torch.Tensor:
        radii = (-2 * (-random.uniform(1)).log1p()).sqrt()
        return radii * (2 * math.pi * random.uniform(1)).cos() * spread + middle

    return _scalars(inputs, draw)


def _scalars(inputs: Sequence[Node], draw: Callable[[Draws], torch.Tensor]) -> ArrayNode:
    """Its values stay on the host, where the steps that take them plan their work."""
    graph = inputs[0].graph if inputs and isinstance(inputs[0], Node) else current_graph()
    stream = graph.streams.new()

    def compute(context: Context, *_: Padded) -> Padded:
        return Padded(draw(stream.now(context.keys)).float())

    given = tuple(each for each in inputs if isinstance(each, Node))
    return ArrayNode(graph, given, Layout.NONE, torch.float32, None, 1, lambda: (1,), compute)
