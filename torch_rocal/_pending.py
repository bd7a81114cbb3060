"""Steps on a batch that have been asked for but not yet run, so that as many as possible share one pass.

A pass takes crops and flips, a resize, more crops and flips, a padding, and then any steps that change each value by
itself. A step that does not fit runs the pass so far and starts another.
"""

import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, Protocol

import torch

from torch_rocal._batch import ImageBatch, Images
from torch_rocal._ops import ops

# Some of a batch's images, with their pixels and layout as the `resample` operator takes them.
Part = tuple[slice, torch.Tensor, torch.Tensor]

# A function of (..., C, H, W) that changes each value by itself, and its other arguments, which are hashable.
Pointwise = tuple[Callable[..., torch.Tensor], tuple[object, ...]]

RESAMPLED_DTYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32)

Arguments = ParamSpec("Arguments")


def _cached_when_eager(function: Callable[Arguments, torch.Tensor]) -> Callable[Arguments, torch.Tensor]:
    cached = functools.lru_cache(maxsize=256)(function)

    def choose(*arguments: Arguments.args, **options: Arguments.kwargs) -> torch.Tensor:
        return (function if torch.compiler.is_compiling() else cached)(*arguments, **options)  # type: ignore[arg-type]

    return choose


class Encoded(Protocol):
    """8-bit images whose pixels are made on demand."""

    device: torch.device
    channels: int
    sizes: torch.Tensor

    def decode(self, regions: torch.Tensor, reserved_bytes: int) -> Iterator[Part]:
        """Each part is valid until the next is asked for. `reserved_bytes` of the memory budget are taken."""


class Pending:
    def __init__(self, source: Images | Encoded, memory_format: torch.memory_format | None = None) -> None:
        self._memory_format = memory_format  # Of the result, if that is (N, C, H, W); by default, the source's.
        self.restart(source)

    def restart(self, source: Images | Encoded) -> None:
        self._source = source
        self._views: torch.Tensor | None = None
        self._filter: str | None = None
        self._padding: str | None = None
        self._fill: tuple[float, ...] = (0.0,)
        self._steps: tuple[Pointwise, ...] = ()
        self.size: tuple[int, int] | None = None  # If the steps fix it for all images.
        if isinstance(source, torch.Tensor):
            count = source.shape[0] if source.dim() > 3 else 1
            self.size = (source.shape[-2], source.shape[-1])
            self.sizes = repeat_row(self.size, count)
            self.channels, self._dtype = source.shape[-3], source.dtype
        elif isinstance(source, ImageBatch):
            self.sizes, self.channels, self._dtype = source.sizes, source._data.shape[1], source.dtype
        else:
            self.sizes, self.channels, self._dtype = source.sizes, source.channels, torch.uint8

    def __len__(self) -> int:
        return self.sizes.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        return self._levels().dtype if self._steps else self._dtype

    def crop(self, boxes: torch.Tensor, size: tuple[int, int] | None) -> None:
        """Each box, (top, left, height, width), must lie inside its image."""
        self._views = ops().crop_views(self._current_views(), boxes, False)
        self.sizes, self.size = boxes[:, 2:], size

    def pad(self, boxes: torch.Tensor, size: tuple[int, int] | None, padding: str, fill: tuple[float, ...]) -> None:
        """A crop whose boxes may reach beyond the images."""
        if len(fill) not in (1, self.channels):
            raise ValueError(f"fill has {len(fill)} values, but the images have {self.channels} channels")
        if self._padding or self._steps:
            self._run()
        self._views = ops().crop_views(self._current_views(), boxes, True)
        self.sizes, self.size, self._padding, self._fill = boxes[:, 2:], size, padding, fill

    def flip(self, where: torch.Tensor, *, horizontal: bool) -> None:
        self._views = ops().flip_views(self._current_views(), where, horizontal)

    def resize(self, sizes: torch.Tensor, size: tuple[int, int] | None, filter_name: str) -> None:
        if self._filter or self._padding or self._steps:
            self._run()
        self._views = ops().resize_views(self._current_views(), sizes)
        self.sizes, self.size, self._filter = sizes, size, filter_name

    def map(self, function: Callable[..., torch.Tensor], *arguments: object) -> None:
        step: Pointwise = (function, arguments)
        # On 8-bit images any number of steps are one table, which the pass looks its results up in.
        if self._dtype == torch.uint8 and _levels((*self._steps, step), self.channels).dtype in RESAMPLED_DTYPES:
            self._steps += (step,)
            return
        images = self.finish()
        if isinstance(images, ImageBatch):
            self.restart(ImageBatch(function(images._data.t()[:, None], *arguments)[:, 0].t(), images._layout))
        else:
            self.restart(function(images, *arguments))

    def finish(self) -> Images:
        """The images after all steps: a tensor if their size is fixed."""
        if self._views is not None or self._steps or not isinstance(self._source, torch.Tensor | ImageBatch):
            self._run()
        assert isinstance(self._source, torch.Tensor | ImageBatch)
        return self._source

    def _current_views(self) -> torch.Tensor:
        return ops().whole_views(self.sizes) if self._views is None else self._views

    def _levels(self) -> torch.Tensor:
        return _levels(self._steps, self.channels)

    def _run(self) -> None:
        if self._dtype not in RESAMPLED_DTYPES:
            raise TypeError(f"geometric transforms take uint8, float16, bfloat16 or float32 images, not {self._dtype}")
        source, views, dtype = self._source, self._current_views(), self.dtype
        leading = tuple(source.shape[:-3]) if isinstance(source, torch.Tensor) else (len(self),)
        if isinstance(source, torch.Tensor) and source.dim() > 4:
            views = views.repeat_interleave(source.shape[1], dim=0)  # The frames of a clip share a view.
        output, output_layout = self._allocate(views.shape[0], dtype if self._dtype == torch.uint8 else torch.float32)

        options = (self._filter or "nearest", self._padding or "constant")
        fill = list(self._fill * (self.channels // len(self._fill)))
        levels = self._levels() if self._steps else None
        resample = ops(source.device).resample
        if isinstance(source, ImageBatch):
            resample(_resamplable(source._data), source._layout, views, *options, fill, levels, output, output_layout)
        elif isinstance(source, torch.Tensor):
            pixels = _resamplable(source).reshape(views.shape[0], *source.shape[-3:])
            resample(pixels, None, views, *options, fill, levels, output, output_layout)
        else:
            for rows, pixels, layout in source.decode(ops().view_footprints(views, *options), output.nbytes):
                if rows.stop - rows.start == len(self):
                    resample(pixels, layout, views, *options, fill, levels, output, output_layout)
                elif output_layout is None:
                    resample(pixels, layout, views[rows], *options, fill, levels, output[rows], None)
                else:
                    resample(pixels, layout, views[rows], *options, fill, levels, output, output_layout[rows])

        output = output if output.dtype == dtype else output.to(dtype)
        if output_layout is not None:
            self.restart(ImageBatch(output, output_layout))
        else:
            self.restart(output if len(leading) == 1 else output.view(*leading, *output.shape[1:]))

    def _allocate(self, count: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor | None]:
        source = self._source
        if self.size is not None:
            shape = (count, self.channels, *self.size)
            memory_format = self._memory_format or _memory_format_of(source)
            return torch.empty(shape, dtype=dtype, device=source.device, memory_format=memory_format), None
        heights, widths = self.sizes.unbind(1)
        areas = heights * widths
        layout = torch.stack([areas.cumsum(0) - areas, heights, widths, widths, torch.ones_like(widths)], dim=1)
        lanes = 4 if (dtype, self.channels) == (torch.uint8, 3) else self.channels  # The next pass reads whole words.
        data = torch.empty((int(areas.sum().item()), lanes), dtype=dtype, device=source.device)
        return data[:, : self.channels], layout


@_cached_when_eager
def repeat_row(row: tuple[int, ...], count: int) -> torch.Tensor:
    """The result is shared, and must not be changed."""
    return torch.tensor(row, dtype=torch.int64, device="cpu").repeat(count, 1)


def _resamplable(pixels: torch.Tensor) -> torch.Tensor:
    return pixels if pixels.dtype == torch.uint8 else pixels.float()


def _memory_format_of(source: Images | Encoded) -> torch.memory_format:
    dense = isinstance(source, torch.Tensor) and source.dim() == 4
    if dense and not source.is_contiguous() and source.is_contiguous(memory_format=torch.channels_last):  # type: ignore[union-attr]
        return torch.channels_last
    return torch.contiguous_format


@_cached_when_eager
def _levels(steps: tuple[Pointwise, ...], channels: int) -> torch.Tensor:
    """What `steps` make of each 8-bit level, as (C, 256)."""
    values = torch.arange(256, dtype=torch.uint8, device="cpu").repeat(channels, 1, 1)
    for function, arguments in steps:
        values = function(values, *arguments)
    return values[:, 0].contiguous()
