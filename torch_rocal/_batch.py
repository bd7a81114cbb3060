"""Images of different sizes in one buffer."""

import operator
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import _pytree as pytree

from torch_rocal._ops import ops

NATIVE_DTYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.uint16)
WHITES = {torch.uint8: 255, torch.uint16: 65535}  # Of the types that have levels.


class ImageBatch:
    """Images of different sizes, in one buffer on a device.

    `decode` returns one, and so does the loader if a batch's images differ in size. You do not make one yourself. Our
    transforms take a whole batch at once, and return a tensor once all images have one size.

    `len(batch)` counts the images, `batch[i]` is a (C, H, W) view of one, and iterating gives each view in turn. A
    batch may hold clips of different sizes instead, and `batch[i]` is then (T, C, H, W).
    """

    _is_bgr = False  # So that colour steps know. A tensor cannot say.

    def __init__(self, data: torch.Tensor, layout: torch.Tensor, frames: int = 0) -> None:
        self._data = data  # (pixels, C)
        self._frames = frames  # Of each clip, if it holds clips. A clip's frames lie evenly spaced.
        self._layout = layout  # On the CPU. For each image, in pixels: offset, height, width, and both strides.
        if isinstance(data, torch.Tensor) and not torch.compiler.is_compiling():
            # What `torch._dynamo.maybe_mark_dynamic` does, without importing the compiler.
            vars(data).update(_dynamo_weak_dynamic_indices={0}, _has_dynamo_dim_marking=True)

    @property
    def sizes(self) -> torch.Tensor:
        """The height and the width of each image, as an (N, 2) int64 tensor on the CPU."""
        return self._layout[:: self._frames or 1, 1:3].clone()

    @property
    def device(self) -> torch.device:
        """The device that holds the pixels."""
        return self._data.device

    @property
    def dtype(self) -> torch.dtype:
        """The type of the pixels."""
        return self._data.dtype

    def __len__(self) -> int:
        return self._layout.shape[0] // (self._frames or 1)

    def __getitem__(self, index: int) -> torch.Tensor:
        row = operator.index(index) * (self._frames or 1)
        offset, height, width, down, across = self._layout[row].tolist()
        pixel, channel = self._data.stride()
        start = self._data.storage_offset() + offset * pixel
        shape, strides = (self._data.shape[1], height, width), (channel, down * pixel, across * pixel)
        if not self._frames:
            return self._data.as_strided(shape, strides, start)
        spacing = int(self._layout[row + 1, 0]) - offset if self._frames > 1 else 0
        return self._data.as_strided((self._frames, *shape), (spacing * pixel, *strides), start)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        kind = f"clips of {self._frames} frames" if self._frames else "images"
        return f"ImageBatch({len(self)} {kind}, {self._data.shape[1]} channels, {self.dtype}, {self.device})"

    def to_padded(self) -> torch.Tensor:
        """Returns an (N, C, H, W) tensor of the largest height and width, or for clips (N, T, C, H, W).

        Each image lies in the top left corner, with zeros below it and to its right.
        """
        if self._frames:
            return ImageBatch(self._data, self._layout).to_padded().unflatten(0, (len(self), self._frames))
        sizes, channels = self.sizes, self._data.shape[1]
        height, width = sizes.amax(0).tolist() if len(self) else (0, 0)
        if self.dtype not in NATIVE_DTYPES:
            padded = self._data.new_zeros((len(self), channels, height, width))
            for target, image in zip(padded, self, strict=True):
                target[:, : image.shape[1], : image.shape[2]] = image
            return padded
        padded = self._data.new_empty((len(self), channels, height, width))
        pad = "pad", [0, 10, -1, -2, -2, -3, -4, -2, -2, -2, -2, -2], [1.0, 0.0, height, width]  # As `Pending.pad`.
        ops(self.device).transform(*pad, [], None, None, [], self._data, self._layout, 1, padded, None)
        return padded


Images = torch.Tensor | ImageBatch


def parts_of(images: Images) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The pixels and the layout, as operators take them."""
    return (images._data, images._layout) if isinstance(images, ImageBatch) else (images, None)


def frames_in(images: Images) -> int:
    """The length of its clips, or zero if it has none."""
    if isinstance(images, ImageBatch):
        return images._frames
    return images.shape[1] if images.dim() == 5 else 0


def as_frames(images: Images) -> Images:
    """Clips become one batch of all their frames."""
    if isinstance(images, ImageBatch):
        return ImageBatch(images._data, images._layout) if images._frames else images
    return images.flatten(0, 1) if images.dim() == 5 else images


def as_clips(frames: Images, length: int) -> Images:
    """Undoes `as_frames`."""
    if not length:
        return frames
    if isinstance(frames, ImageBatch):
        return ImageBatch(frames._data, frames._layout, length)
    return frames.unflatten(0, (frames.shape[0] // length, length))


def take(images: Images, rows: torch.Tensor) -> Images:
    """Those samples. `rows` is on the CPU."""
    if isinstance(images, ImageBatch):
        layout = images._layout.unflatten(0, (len(images), images._frames or 1))[rows].flatten(0, 1)
        return ImageBatch(images._data, layout, images._frames)
    if images.dtype == torch.uint16:  # Torch cannot index those.
        return take(images.view(torch.int16), rows).view(torch.uint16)  # type: ignore[union-attr]
    return images.index_select(0, rows.to(images.device, non_blocking=True))


def from_list(images: Sequence[torch.Tensor]) -> ImageBatch:
    """Takes at least one (C, H, W) or (T, C, H, W) tensor."""
    _check_alike([_length_of(image.shape[0] if image.dim() == 4 else 0) for image in images])
    if images[0].dim() == 4:
        frames = from_list([frame for clip in images for frame in clip])
        return ImageBatch(frames._data, frames._layout, len(images[0]))
    _check_alike([f"{image.shape[0]}-channel {image.dtype}" for image in images])
    rows, start = [], 0
    for _, height, width in (image.shape for image in images):
        rows.append([start, height, width, width, 1])
        start += height * width
    return ImageBatch(torch.cat([image.flatten(1).t() for image in images]), torch.tensor(rows, device="cpu"))


def merge(parts: Sequence[tuple[NDArray[np.int64], Images]]) -> Images:
    """Joins batches into one. Each comes with the places, in rising order, that its images take there."""
    if len(parts) == 1:
        return parts[0][1]
    order = torch.from_numpy(np.concatenate([places for places, _ in parts]).argsort())
    dense = [images for _, images in parts if isinstance(images, torch.Tensor)]
    if len(dense) == len(parts):
        _check_alike([f"{tuple(images.shape[1:])} {images.dtype}" for images in dense], parts)
        if dense[0].dtype == torch.uint16:
            return take(torch.cat(dense), order)
        return torch.cat(dense)[order.to(dense[0].device, non_blocking=True)]
    ragged = [images if isinstance(images, ImageBatch) else as_ragged(images) for _, images in parts]
    _check_alike([f"{batch._data.shape[1]}-channel {batch.dtype}" for batch in ragged], parts)
    _check_alike([_length_of(batch._frames) for batch in ragged], parts)
    layouts, start = [batch._layout.clone() for batch in ragged], 0
    for layout, batch in zip(layouts, ragged, strict=True):
        layout[:, 0] += start
        start += len(batch._data)
    return take(ImageBatch(torch.cat([batch._data for batch in ragged]), torch.cat(layouts), ragged[0]._frames), order)


def _length_of(frames: int) -> str:
    return f"{frames}-frame" if frames else "still"


def _check_alike(kinds: list[str], parts: Sequence[tuple[NDArray[np.int64], Images]] = ()) -> None:
    if len(set(kinds)) > 1:
        message = f"one batch cannot hold {' and '.join(sorted(set(kinds)))} images"
        firsts = {kind: int(places[0]) for kind, (places, _) in zip(kinds, parts, strict=False) if len(places)}
        if len(firsts) > 1:
            samples = " and ".join(map(str, sorted(firsts.values())))
            message += f"; make samples {samples} of this one alike, by their mode or their transforms"
        raise ValueError(message)


def as_ragged(images: torch.Tensor) -> ImageBatch:
    frames, images = frames_in(images), images.flatten(0, -4)
    count, channels, height, width = images.shape
    layout = torch.tensor([0, height, width, width, 1], device="cpu").repeat(count, 1)
    layout[:, 0] = torch.arange(count, device="cpu") * (height * width)
    return ImageBatch(images.permute(0, 2, 3, 1).reshape(-1, channels), layout, frames)


pytree.register_pytree_node(
    ImageBatch,
    lambda batch: ([batch._data, batch._layout], batch._frames),
    lambda tensors, frames: ImageBatch(*tensors, frames),  # type: ignore[call-arg]
    serialized_type_name="torch_rocal.ImageBatch",
    flatten_with_keys_fn=lambda batch: (
        [(pytree.GetAttrKey("_data"), batch._data), (pytree.GetAttrKey("_layout"), batch._layout)],
        batch._frames,
    ),
)
