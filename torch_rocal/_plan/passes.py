"""One pass over a batch's pixels: what all kinds share, and the two smallest."""

from typing import Any

import torch

from torch_rocal._batch import ImageBatch, Images, parts_of
from torch_rocal._ops import ops
from torch_rocal._plan.geometry import Choose
from torch_rocal._plan.pointwise import Pointwise


class Pass:
    def __init__(self, sizes: torch.Tensor, size: tuple[int, int] | None, channels: int, dtype: torch.dtype) -> None:
        """All of the result. `size` is given if the steps fix it for all images."""
        self.sizes, self.size, self.channels, self.dtype = sizes, size, channels, dtype

    @property
    def working_bytes(self) -> int:
        """What it holds beside its source and its result while it runs, for each pixel of the latter."""
        return 0

    def footprints(self) -> torch.Tensor | None:
        """The box of each source image that the pass reads, unless that is all of it."""
        return None

    def select(self, choose: Choose) -> Any:
        """The same pass for the rows that `choose` takes of a table with one for each image."""
        raise NotImplementedError

    def write(self, source: Images, output: Images, frames: int) -> None:
        """`frames` images in a row are one sample."""
        raise NotImplementedError

    def run(
        self, source: Images, memory_format: torch.memory_format = torch.contiguous_format, frames: int = 1
    ) -> Images:
        output = self.allocate(source.device, memory_format, self.dtype)
        self.write(source, output, frames)
        return output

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


class Mapping(Pass):
    """A pointwise step that torch runs, for a type or a count of channels that the kernels lack."""

    step: Pointwise

    @property
    def working_bytes(self) -> int:
        return 2 * self.channels * self.dtype.itemsize

    def select(self, choose: Choose) -> "Mapping":
        other = Mapping(choose(self.sizes), self.size, self.channels, self.dtype)
        other.step = self.step
        return other

    def write(self, source: Images, output: Images, frames: int) -> None:
        copy(self.run(source), output)

    def run(
        self, source: Images, memory_format: torch.memory_format = torch.contiguous_format, frames: int = 1
    ) -> Images:
        function, arguments = self.step
        if isinstance(source, ImageBatch):
            return ImageBatch(function(source._data.t()[:, None], *arguments)[:, 0].t(), source._layout)
        return function(source, *arguments).contiguous(memory_format=memory_format)


class Compression(Pass):
    """To a JPEG and back."""

    qualities: torch.Tensor  # Zero leaves an image as it is.

    @property
    def working_bytes(self) -> int:
        return self.channels

    def select(self, choose: Choose) -> "Compression":
        other = Compression(choose(self.sizes), self.size, self.channels, self.dtype)
        other.qualities = choose(self.qualities)
        return other

    def write(self, source: Images, output: Images, frames: int) -> None:
        ops(source.device).compress_jpeg(*parts_of(source), self.qualities, *parts_of(output))


def copy(images: Images, target: Images) -> None:
    """Ragged images lie one after the other in both."""
    pixels, (buffer, layout) = parts_of(images)[0], parts_of(target)
    if layout is not None and len(layout) and len(pixels) != len(buffer):
        buffer = buffer[int(layout[0, 0]) :][: len(pixels)]
    buffer.copy_(pixels)
