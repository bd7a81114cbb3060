"""Small CPU tensors with a row of parameters for each image."""

import functools
from collections.abc import Callable
from typing import ParamSpec

import torch

Arguments = ParamSpec("Arguments")
# One number for all images; or a tensor with one, or with a row, for each.
Parameter = float | torch.Tensor


def cached_when_eager(function: Callable[Arguments, torch.Tensor]) -> Callable[Arguments, torch.Tensor]:
    """The results are shared, and must not be changed."""
    cached = functools.lru_cache(maxsize=256)(function)

    def choose(*arguments: Arguments.args, **options: Arguments.kwargs) -> torch.Tensor:
        is_traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0
        return (function if is_traced else cached)(*arguments, **options)  # type: ignore[arg-type]

    return choose


@cached_when_eager
def repeat_row(row: tuple[float, ...], count: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.tensor(row, dtype=dtype, device="cpu").repeat(count, 1)


def table(count: int, *columns: Parameter) -> torch.Tensor:
    """The parameters side by side, in float64. The result may be shared, and must not be changed."""
    pieces: list[torch.Tensor] = []
    constants: list[float] = []
    for column in columns:
        if not isinstance(column, torch.Tensor):
            constants.append(column)
            continue
        if constants:
            pieces.append(repeat_row(tuple(constants), count, torch.float64))
            constants = []
        pieces.append((column.unsqueeze(1) if column.dim() == 1 else column).double())
    if constants:
        pieces.append(repeat_row(tuple(constants), count, torch.float64))
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=1)
