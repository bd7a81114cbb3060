"""One pass over a batch's pixels.

It takes crops and flips, a resize, more crops and flips, a padding, and then any steps that change each value by
itself.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec

import torch

from torch_rocal._batch import RESAMPLED_DTYPES, ImageBatch, Images
from torch_rocal._ops import ops

# A function of (..., C, H, W) that changes each value by itself, and its other arguments, which are hashable.
Pointwise = tuple[Callable[..., torch.Tensor], tuple[object, ...]]

Arguments = ParamSpec("Arguments")


def _cached_when_eager(function: Callable[Arguments, torch.Tensor]) -> Callable[Arguments, torch.Tensor]:
    cached = functools.lru_cache(maxsize=256)(function)

    def choose(*arguments: Arguments.args, **options: Arguments.kwargs) -> torch.Tensor:
        is_traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0
        return (function if is_traced else cached)(*arguments, **options)  # type: ignore[arg-type]

    return choose


@_cached_when_eager
def repeat_row(row: tuple[int, ...], count: int) -> torch.Tensor:
    """The result is shared, and must not be changed."""
    return torch.tensor(row, dtype=torch.int64, device="cpu").repeat(count, 1)


@_cached_when_eager
def _levels(steps: tuple[Pointwise, ...], channels: int, dtype: torch.dtype) -> torch.Tensor:
    """What `steps` make of the numbers below 256, as (C, 256)."""
    values = torch.arange(256, device="cpu").to(dtype).repeat(channels, 1, 1)
    for function, arguments in steps:
        values = function(values, *arguments)
    return values[:, 0].contiguous()


class Pass:
    def __init__(self, sizes: torch.Tensor, size: tuple[int, int] | None, channels: int, dtype: torch.dtype) -> None:
        """Starts as a pass that changes nothing."""
        self.sizes, self.size = sizes, size  # Of the result. `size` is given if the steps fix it for all images.
        self.channels, self.source_dtype, self.dtype = channels, dtype, dtype
        self.views: torch.Tensor | None = None
        self.filter: str | None = None
        self.padding: str | None = None
        self.fill: tuple[float, ...] = (0.0,)
        self.steps: tuple[Pointwise, ...] = ()
        self._table: torch.Tensor | None = None

    def add_step(self, step: Pointwise) -> None:
        self.steps += (step,)
        levels = _levels(self.steps, self.channels, self.source_dtype)
        self.dtype = levels.dtype
        # On 8-bit images any number of steps are one table, which the kernel looks its results up in.
        self._table = levels if self.source_dtype == torch.uint8 and self.dtype in RESAMPLED_DTYPES else None

    @property
    def is_one_kernel(self) -> bool:
        return self.source_dtype == torch.uint8 and (self._table is not None or not self.steps)

    def current_views(self) -> torch.Tensor:
        return ops().whole_views(self.sizes) if self.views is None else self.views

    def footprints(self) -> torch.Tensor:
        """The box of each source image that the pass reads."""
        return ops().view_footprints(self.current_views(), self.filter or "nearest", self.padding or "constant")

    def select(self, choose: Callable[[torch.Tensor], torch.Tensor]) -> "Pass":
        """The same pass for the rows that `choose` takes of a table with one for each image."""
        other = Pass(choose(self.sizes), self.size, self.channels, self.source_dtype)
        other.views = None if self.views is None else choose(self.views)
        other.filter, other.padding, other.fill = self.filter, self.padding, self.fill
        other.steps, other.dtype, other._table = self.steps, self.dtype, self._table
        return other

    def allocate(self, device: torch.device, memory_format: torch.memory_format, dtype: torch.dtype) -> Images:
        if self.size is not None:
            shape = (self.sizes.shape[0], self.channels, *self.size)
            return torch.empty(shape, dtype=dtype, device=device, memory_format=memory_format)
        heights, widths = self.sizes.unbind(1)
        areas = heights * widths
        layout = torch.stack([areas.cumsum(0) - areas, heights, widths, widths, torch.ones_like(widths)], dim=1)
        lanes = 4 if (dtype, self.channels) == (torch.uint8, 3) else self.channels  # The next pass reads whole words.
        data = torch.empty((int(areas.sum().item()), lanes), dtype=dtype, device=device)
        return ImageBatch(data[:, : self.channels], layout)

    def resample(self, source: Images, output: Images) -> None:
        pixels, layout = parts_of(source)
        options = (self.filter or "nearest", self.padding or "constant")
        fill = list(self.fill * (self.channels // len(self.fill)))
        pixels = pixels if pixels.dtype == torch.uint8 else pixels.float()
        ops(pixels.device).resample(
            pixels, layout, self.current_views(), *options, fill, self._table, *parts_of(output)
        )

    def run(self, images: Images, memory_format: torch.memory_format, *, always_copy: bool = False) -> Images:
        if self.views is not None or self._table is not None or always_copy:
            if self.source_dtype not in RESAMPLED_DTYPES:
                raise TypeError(
                    f"geometric transforms take uint8, float16, bfloat16 or float32, not {self.source_dtype}"
                )
            dtype = self.dtype if self._table is not None else self.source_dtype
            output = self.allocate(
                images.device, memory_format, dtype if self.source_dtype == torch.uint8 else torch.float32
            )
            self.resample(images, output)
            images = output if output.dtype == dtype else _map(output, torch.Tensor.to, (dtype,))
        for step in () if self._table is not None else self.steps:
            images = _map(images, *step)
        return images


def parts_of(images: Images) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The pixels and the layout, as the `resample` operator takes them."""
    return (images._data, images._layout) if isinstance(images, ImageBatch) else (images, None)


def _map(images: Images, function: Callable[..., torch.Tensor], arguments: tuple[object, ...]) -> Images:
    if isinstance(images, ImageBatch):
        return ImageBatch(function(images._data.t()[:, None], *arguments)[:, 0].t(), images._layout)
    return function(images, *arguments)
