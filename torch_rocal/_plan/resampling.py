"""The pass that takes crops and flips, a resize, more crops and flips, a padding, and pointwise steps on 8 bits."""

from typing import Any

import torch

from torch_rocal._batch import ImageBatch, Images, parts_of
from torch_rocal._ops import ops
from torch_rocal._plan.geometry import Choose
from torch_rocal._plan.passes import Pass, copy
from torch_rocal._plan.pointwise import Pointwise
from torch_rocal._plan.tables import cached_when_eager, repeat_row


@cached_when_eager
def levels_after(steps: tuple[Pointwise, ...], channels: int, dtype: torch.dtype) -> torch.Tensor:
    """What `steps` make of the numbers below 256, as (C, 256)."""
    values = torch.arange(256, device="cpu").to(dtype).repeat(channels, 1, 1)
    for function, arguments in steps:
        values = function(values, *arguments)
    return values[:, 0].contiguous()


@cached_when_eager
def _whole_views(size: Any, count: int) -> torch.Tensor:
    return ops().whole_views(repeat_row(size, count))


class Resampling(Pass):
    def __init__(self, sizes: torch.Tensor, size: tuple[int, int] | None, channels: int, dtype: torch.dtype) -> None:
        """Starts as a pass that changes nothing."""
        super().__init__(sizes, size, channels, dtype)
        self.source_dtype = dtype
        self.views: torch.Tensor | None = None
        self.filter: str | None = None
        self.padding: str | None = None
        self.fill: tuple[float, ...] = (0.0,)
        self.steps: tuple[Pointwise, ...] = ()  # They are one table, which the kernel looks its results up in.

    @property
    def is_idle(self) -> bool:
        return self.views is None and not self.steps

    @property
    def only_cuts(self) -> bool:
        """Whether a program can take over its geometry."""
        return self.filter is None and self.padding is None and self.channels in (1, 3)

    @property
    def working_bytes(self) -> int:
        return 0 if self.source_dtype in (torch.uint8, torch.float32) else 8 * self.channels

    def current_views(self) -> torch.Tensor:
        if self.views is not None:
            return self.views
        is_dense = self.size is not None and not torch.compiler.is_compiling()
        return _whole_views(self.size, self.sizes.shape[0]) if is_dense else ops().whole_views(self.sizes)

    def footprints(self) -> torch.Tensor:
        return ops().view_footprints(self.current_views(), self.filter or "nearest", self.padding or "constant")

    def select(self, choose: Choose) -> "Resampling":
        other = Resampling(choose(self.sizes), self.size, self.channels, self.source_dtype)
        other.views = None if self.views is None else choose(self.views)
        other.filter, other.padding, other.fill = self.filter, self.padding, self.fill
        other.steps, other.dtype = self.steps, self.dtype
        return other

    def write(self, source: Images, output: Images, frames: int) -> None:
        if self.source_dtype in (torch.uint8, torch.float32):
            self._resample(source, output)
            return
        result = self.allocate(source.device, torch.contiguous_format, torch.float32)
        wide = ImageBatch(source._data.float(), source._layout) if isinstance(source, ImageBatch) else source.float()
        self._resample(wide, result)
        copy(result, output)

    def _resample(self, source: Images, output: Images) -> None:
        options = (self.filter or "nearest", self.padding or "constant")
        fill = list(self.fill * (self.channels // len(self.fill)))
        levels = levels_after(self.steps, self.channels, torch.uint8) if self.steps else None
        ops(source.device).resample(*parts_of(source), self.current_views(), *options, fill, levels, *parts_of(output))
