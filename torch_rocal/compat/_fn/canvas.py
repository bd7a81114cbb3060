"""Runs a step that has no kernel as torch operations, on the batch's device and without waiting for it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from torch_rocal._batch import ImageBatch, Images, as_clips, as_frames, as_ragged, frames_in, take
from torch_rocal._plan.geometry import Size
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.running import sizes_of
from torch_rocal.audio._padding import upload
from torch_rocal.compat._graph import Scale, Step
from torch_rocal.compat._parameters import Argument, Stream

# These bound the memory that a formula's terms take. On the CPU, the terms are to stay in its caches.
_PIXELS_AT_ONCE, _ON_THE_CPU = 1 << 23, 1 << 18


class Canvas:
    """Some samples of a batch as levels in float32, padded to one size.

    Every tensor broadcasts with (samples, frames, channels, rows, columns). An image is one frame.
    """

    def __init__(self, images: Images, keys: torch.Tensor, rows: slice, size: Size | None) -> None:
        """`x` and `y` count the pixels of the result, which has that `size` or else the images'."""
        self._keys, self._rows = keys[rows], rows
        padded = images[rows] if isinstance(images, torch.Tensor) else _padded(images, rows)
        self.pixels = (padded if padded.dim() == 5 else padded[:, None]).float()
        self.has_whole_levels = images.dtype == torch.uint8
        self.height, self.width = self.columns(sizes_of(images).numpy())
        self.x, self.y = self.places(*size or self.pixels.shape[-2:])

    def places(self, height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The x and the y of that many pixels."""
        x, y = (torch.arange(each, dtype=torch.float32, device=self.pixels.device) for each in (width, height))
        return x.view(1, 1, 1, 1, -1), y.view(1, 1, 1, -1, 1)

    def middle(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The x and the y of the pixel that RPP takes for each image's centre."""
        return (self.width / 2).floor(), (self.height / 2).floor()

    def own(self, table: Any) -> Any:
        """Takes one row for all samples, or one for each of the whole batch."""
        return table if len(table) == 1 else table[self._rows]

    def by_channel(self, table: NDArray[Any]) -> torch.Tensor:
        """Of a table as `own` takes it."""
        return upload(self.own(table).astype(np.float32), self.pixels.device)[:, None, :, None, None]

    def columns(self, table: NDArray[Any]) -> Sequence[torch.Tensor]:
        return self.by_channel(table).split(1, 2)

    def drawn(self, *arguments: Argument) -> Sequence[torch.Tensor]:
        values = np.stack([argument.each(self._keys) for argument in arguments]).astype(np.float32)
        return upload(values[..., None, None, None, None], self.pixels.device).unbind()

    def noise(self, stream: Stream, shape: Sequence[int] | None = None, blur: Sequence[float] = ()) -> torch.Tensor:
        """Standard normal values, which depend only on each sample's key and on their places.

        `blur` has the side and the deviation of a Gaussian filter to smooth them with.
        """
        made = Pending(self.pixels.new_zeros(shape or self.pixels.shape), keys=self._keys[:, None])
        made.add("gaussian_noise", stream().share(), 0, 1, 0)
        if blur:
            made.add("gaussian_blur", blur[0], blur[0], blur[1], blur[1])
        values = made.finish()
        assert isinstance(values, torch.Tensor)
        return values

    def holds(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)

    def at(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """The pixels at whole places. Each image's edge goes on beyond it."""
        x, y = _held(x, self.width - 1).long(), _held(y, self.height - 1).long()
        index = y * self.pixels.shape[-1] + x
        found = self.pixels.flatten(3).gather(3, index.flatten(3).expand(*self.pixels.shape[:3], -1))
        return found.unflatten(3, index.shape[3:])

    def show(self, x: torch.Tensor, y: torch.Tensor, interpolation: str, fill: float = 0) -> torch.Tensor:
        """The pixels at any places, as RPP's warps find them. An image ends sharply, and `fill` lies beyond it."""
        if interpolation == "nearest":
            x, y = x.round(), y.round()
            return torch.where(self.holds(x, y), self.at(x, y), fill)
        # RPP's bilinear filter stops one pixel short of the last row and column.
        places = zip((x, y), (self.width, self.height), self.pixels.shape[:2:-1], strict=True)
        shares = [(2 * _held(place, own - 2) + 1) / padded - 1 for place, own, padded in places]
        grid = torch.stack(torch.broadcast_tensors(*shares), -1)[:, 0, 0]
        found = functional.grid_sample(self.pixels.flatten(1, 2), grid, padding_mode="border", align_corners=False)
        return torch.where(self.holds(x, y), found.unflatten(1, self.pixels.shape[1:3]), fill)


Formula = Callable[..., torch.Tensor]


def paint(images: Pending, formula: Formula, *others: Images, size: Size | None = None, cost: int = 1) -> None:
    """`formula` takes a `Canvas` of the images and of each of the `others`, and gives the new pixels.

    The images keep their sizes, unless `size` is given. `cost` is for a formula that holds many values for each pixel.
    """
    source = images.settle()
    assert images.keys is not None
    keys, sizes, frames = images.keys[:, 0], sizes_of(source), frames_in(source)
    height, width = size or sizes.amax(0).tolist()
    dtype = torch.uint8 if images.dtype == torch.uint8 else torch.float32
    result = torch.empty((len(keys), frames or 1, images.channels, height, width), dtype=dtype, device=source.device)
    largest = max(height * width, int(sizes.amax(0).prod()))
    count = max((_PIXELS_AT_ONCE if result.is_cuda else _ON_THE_CPU) // (cost * largest * (frames or 1)), 1)
    for rows in (slice(start, start + count) for start in range(0, len(keys), count)):
        made = formula(*(Canvas(each, keys, rows, size) for each in (source, *others)))
        made = made.round().clamp(0, 255) if dtype == torch.uint8 else made
        result[rows, ..., : made.shape[-2], : made.shape[-1]] = made
    result = result if frames else result[:, 0]
    images.restart(result if size else with_sizes(result, sizes))


def painted(formula: Formula, cost: int = 1) -> Step:
    """A step that only paints."""
    return Step(lambda images, *others: paint(images, formula, *others, cost=cost), Scale.USED, is_late=True)


def with_sizes(padded: torch.Tensor, sizes: torch.Tensor) -> Images:
    """Each sample's top left corner, of that height and width."""
    if bool((sizes == sizes.new_tensor(padded.shape[-2:])).all()):
        return padded
    length, frames = frames_in(padded), as_frames(padded)
    assert isinstance(frames, torch.Tensor)
    ragged = as_ragged(frames)
    ragged._layout[:, 1:3] = sizes.repeat_interleave(length or 1, 0)
    return as_clips(ragged, length)


def _padded(images: ImageBatch, rows: slice) -> torch.Tensor:
    own = take(images, torch.arange(len(images), device="cpu")[rows])
    assert isinstance(own, ImageBatch)
    return own.to_padded()


def _held(places: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
    return places.nan_to_num().minimum(last).clamp(min=0)
