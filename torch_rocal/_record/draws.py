"""Draws single numbers from torch's generator, with the kernels that torchvision calls but without its new tensors."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_DRAWING = (torch.rand, torch.randint, torch.randperm, torch.Tensor.uniform_, torch.Tensor.random_)


class _Cells(threading.local):
    """Tensors of one number, each with a view from which Python reads it fast."""

    def __init__(self) -> None:
        real, whole = np.zeros(1, np.float32), np.zeros(1, np.int64)
        with torch.inference_mode(False):
            self.real, self.whole = (torch.from_numpy(real), real.data), (torch.from_numpy(whole), whole.data)


_cells: Any = _Cells()


def are_plain() -> bool:
    """Whether `torch.empty(1)` is a float32 on the CPU, and no mode watches the calls."""
    return not torch._C._len_torch_function_stack() and torch.get_default_dtype() is torch.float32


def uniform(low: float, high: float) -> float:
    tensor, view = _cells.real
    tensor.uniform_(low, high)
    return view[0]


def log_uniform(low: float, high: float) -> float:
    """Takes logarithms."""
    tensor, view = _cells.real
    tensor.uniform_(low, high).exp_()
    return view[0]


def below(end: int) -> int:
    tensor, view = _cells.whole
    tensor.random_(0, end)
    return view[0]


def excess_over(probability: float) -> float:
    """Has the sign of `torch.rand(1) - probability`, which torch compares in single precision."""
    tensor, view = _cells.real
    tensor.uniform_()
    drawn, view[0] = view[0], probability
    return drawn - view[0]


@functools.lru_cache(maxsize=64, typed=True)
def logarithms(*values: float) -> list[float]:
    return torch.log(torch.tensor(values)).tolist()


class _OwnGenerator(TorchFunctionMode):
    def __init__(self) -> None:
        self.generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        own = {"generator": self.generator} if function in _DRAWING else {}
        return function(*arguments, **(options or {}) | own)


def draw_alike(first: Callable[[], object], second: Callable[[], object]) -> bool:
    """Whether both give the same, and leave a generator in the same state. Torch's own stays as it is."""
    before, outcomes = torch.get_rng_state(), []
    for call in (first, second):
        with _OwnGenerator() as mode:
            outcomes.append((call(), mode.generator.get_state().numpy().tobytes()))
    if not torch.equal(torch.get_rng_state(), before):  # It draws in a way that is not known here.
        torch.set_rng_state(before)
        return False
    return outcomes[0] == outcomes[1]
