"""The pass that takes each image through steps of its own: warps, filters, colours, composites and effects.

csrc/host/augment/lowering.cpp has the steps' names and arguments.
"""

import torch

from torch_rocal._batch import ImageBatch, Images, as_frames, frames_in, parts_of
from torch_rocal._ops import ops
from torch_rocal._plan.geometry import Choose, Operand
from torch_rocal._plan.passes import Pass
from torch_rocal._plan.tables import table

# The steps that read more of an image than one pixel, so that those before them must be written out.
_WARPS = ("project", "displace", "fisheye", "lens", "pixelate", "jitter")
_NOT_LOCAL = frozenset((*_WARPS, "gaussian_blur", "box_blur", "sharpness", "contrast", "autocontrast", "equalize"))


class Program(Pass):
    def __init__(self, sizes: torch.Tensor, size: tuple[int, int] | None, channels: int, dtype: torch.dtype) -> None:
        super().__init__(sizes, size, channels, dtype)
        self._names: list[tuple[str, ...]] = []
        self._tables: list[torch.Tensor] = []
        self._pixel_bytes: list[int] = []  # Of the images before each step.
        self.views: torch.Tensor | None = None  # Crops and flips of the source, which cost nothing.
        self.other: Operand | None = None
        self.shift = 0  # Sample i reads sample i - shift of `other`.

    def add(self, names: tuple[str, ...], rows: torch.Tensor) -> None:
        """Each image's row is its choice of `names`, counted from one with zero for none, and then the arguments."""
        self._names.append(names)
        self._tables.append(rows)
        self._pixel_bytes.append(self.channels * self.dtype.itemsize)

    @property
    def working_bytes(self) -> int:
        steps = zip(self._names[1:], self._pixel_bytes[1:], strict=True)
        between = [size for names, size in steps if not _NOT_LOCAL.isdisjoint(names)]
        other = 0 if self.other is None else self.other.working_bytes
        return min(len(between), 2) * max(between, default=0) + other

    def footprints(self) -> torch.Tensor | None:
        return None if self.views is None else ops().view_footprints(self.views, "nearest", "constant")

    def select(self, choose: Choose) -> "Program":
        twin = Program(choose(self.sizes), self.size, self.channels, self.dtype)
        twin._names, twin._pixel_bytes = self._names, self._pixel_bytes
        twin.views = None if self.views is None else choose(self.views)
        twin._tables = [choose(rows) for rows in self._tables]
        twin.other, twin.shift = None if self.other is None else self.other.select(choose), self.shift
        return twin

    def write(self, source: Images, output: Images, frames: int) -> None:
        other = (None, None) if self.other is None else parts_of(self.other.run(source))
        steps = "\n".join([" ".join(names) for names in self._names])
        native = ops(source.device)
        native.augment(
            *parts_of(source), self.views, steps, self._tables, *other, self.shift, frames, *parts_of(output)
        )


class Given:
    """An operand that exists already. One image serves all samples."""

    working_bytes = 0

    def __init__(self, images: Images, count: int) -> None:
        is_single = isinstance(images, torch.Tensor) and images.dim() == 3
        self._images = images.expand(count, -1, -1, -1) if is_single else images  # type: ignore[union-attr]

    def select(self, choose: Choose) -> "Given":
        images = self._images
        if frames_in(images):  # Clips are only ever asked for all of their frames.
            return Given(as_frames(images), 0)
        if isinstance(images, ImageBatch):
            return Given(ImageBatch(images._data, choose(images._layout)), 0)
        return Given(choose(images), 0)

    def run(self, source: Images) -> Images:
        return self._images


class Branch:
    """An operand that another program makes of the same source. Without one it is the source itself."""

    def __init__(self, program: Program | None) -> None:
        self._program = program

    @property
    def working_bytes(self) -> int:
        program = self._program
        return 0 if program is None else max(program.working_bytes, 2 * program.channels * program.dtype.itemsize)

    def select(self, choose: Choose) -> "Branch":
        return Branch(None if self._program is None else self._program.select(choose))

    def run(self, source: Images) -> Images:
        return source if self._program is None else self._program.run(source)


class SmoothField:
    """An operand of two float32 channels, each of them uniform noise that was blurred."""

    working_bytes = 12

    def __init__(self, sizes: torch.Tensor, size: tuple[int, int] | None, channels: list[torch.Tensor]) -> None:
        """Each channel has rows of a seed, the largest magnitude, and the arguments of "gaussian_blur"."""
        self._sizes, self._size, self._channels = sizes, size, channels

    def select(self, choose: Choose) -> "SmoothField":
        return SmoothField(choose(self._sizes), self._size, [choose(rows) for rows in self._channels])

    def run(self, source: Images) -> Images:
        count = self._sizes.shape[0]
        field = Pass(self._sizes, self._size, 2, torch.float32).allocate(
            source.device, torch.contiguous_format, torch.float32
        )
        pixels, layout = parts_of(field)
        # All of its pixels are the one in its buffer.
        blank = ImageBatch(pixels.new_zeros((1, 1)), torch.nn.functional.pad(self._sizes, (1, 2)))
        for channel, rows in enumerate(self._channels):
            program = Program(self._sizes, self._size, 1, torch.float32)
            program.add(("uniform_noise",), table(count, 1, rows[:, :2]))
            program.add(("gaussian_blur",), table(count, 1, rows[:, 2:]))
            plane = pixels[:, channel : channel + 1]
            program.write(blank, plane if layout is None else ImageBatch(plane, layout), 1)
        return field
