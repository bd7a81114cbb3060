"""Runs a list of passes on tensors, ragged batches and encoded images."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import ImageBatch, Images, as_clips, as_frames, parts_of
from torch_rocal._plan.passes import Pass


class Encoded(Protocol):
    """8-bit images whose pixels are made on demand."""

    device: torch.device
    channels: int
    sizes: torch.Tensor
    frames: int  # Of each sample, if those are clips. `decode` then counts in frames, and gives whole clips.

    def decode(
        self, regions: torch.Tensor, reserved_bytes: int, extra_bytes: NDArray[np.int64] | None = None
    ) -> Iterator[tuple[slice, ImageBatch]]:
        """Gives some of the images at a time, each part valid until the next is asked for.

        The caller takes `reserved_bytes` of the memory budget throughout, and `extra_bytes` for each image of a part.
        """


def run_passes(passes: Sequence[Pass], images: Images, memory_format: torch.memory_format, frames: int = 1) -> Images:
    for number, each in enumerate(passes):
        images = each.run(images, memory_format if number == len(passes) - 1 else torch.contiguous_format, frames)
    return images


def run_on_tensor(passes: Sequence[Pass], source: torch.Tensor, memory_format: torch.memory_format | None) -> Images:
    """By default a batch keeps its memory format."""
    if source.dim() == 4:
        channels_last = not source.is_contiguous() and source.is_contiguous(memory_format=torch.channels_last)
        own_format = torch.channels_last if channels_last else torch.contiguous_format
        return run_passes(passes, source, memory_format or own_format)
    if source.dim() == 3:
        return run_passes(passes, source[None], torch.contiguous_format)[0]
    length = source.shape[1]
    frames = run_passes(_for_frames(passes, length), source.flatten(0, 1), torch.contiguous_format, max(length, 1))
    return frames.unflatten(0, source.shape[:2]) if isinstance(frames, torch.Tensor) else as_clips(frames, length)


def run_on_ragged(passes: Sequence[Pass], source: ImageBatch, memory_format: torch.memory_format) -> Images:
    if not (length := source._frames):
        return run_passes(passes, source, memory_format)
    return as_clips(run_passes(_for_frames(passes, length), as_frames(source), torch.contiguous_format, length), length)


def _for_frames(passes: Sequence[Pass], length: int) -> list[Pass]:
    return [each.select(lambda rows: _repeat_rows(rows, length)) for each in passes]


def _repeat_rows(rows: torch.Tensor, times: int) -> torch.Tensor:
    return rows.unsqueeze(1).expand(-1, times, *rows.shape[1:]).flatten(0, 1).contiguous()


def run_on_encoded(
    chains: Sequence[Sequence[Pass]], source: Encoded, memory_format: torch.memory_format
) -> list[Images]:
    """Decodes once for all chains of passes, none of which may be empty.

    All of them run on one part before the next is decoded, so that large intermediates stay within the budget.
    """
    regions, length = _regions(chains, source), source.frames
    if length:
        regions, chains = _repeat_rows(regions, length), [_for_frames(chain, length) for chain in chains]
    outputs = [chain[-1].allocate(source.device, memory_format, chain[-1].dtype) for chain in chains]
    reserved_bytes = sum(parts_of(output)[0].nbytes for output in outputs)
    for rows, part in source.decode(regions, reserved_bytes, _extra_bytes(chains)):
        for passes, target in zip(chains, outputs, strict=True):
            if rows.stop - rows.start != len(regions):
                passes = [each.select(lambda table, rows=rows: table[rows]) for each in passes]  # type: ignore[misc]
                target = (
                    ImageBatch(target._data, target._layout[rows]) if isinstance(target, ImageBatch) else target[rows]
                )
            passes[-1].write(run_passes(passes[:-1], part, torch.contiguous_format, length or 1), target, length or 1)
    return [as_clips(output, length) for output in outputs]


def _regions(chains: Sequence[Sequence[Pass]], source: Encoded) -> torch.Tensor:
    """The box of each image that holds all that the chains read."""
    footprints = [each for chain in chains if (each := chain[0].footprints()) is not None]
    if len(footprints) < len(chains):
        return torch.nn.functional.pad(source.sizes, (2, 0))
    if len(footprints) == 1:
        return footprints[0]
    boxes = np.stack([each.numpy() for each in footprints])
    starts, ends = boxes[..., :2].min(0), (boxes[..., :2] + boxes[..., 2:]).max(0)
    return torch.from_numpy(np.concatenate([starts, ends - starts], axis=1))


def _extra_bytes(chains: Sequence[Sequence[Pass]]) -> NDArray[np.int64] | None:
    """For each image, the most that any pass needs beside the decoded image and the outputs."""
    most = None
    for passes in chains:
        held = 0  # The pass's source.
        for each in passes:
            result_bytes = 0 if each is passes[-1] else (each.channels + 1) * each.dtype.itemsize
            if result_bytes or each.working_bytes or each is not passes[0]:
                areas = each.sizes.numpy().prod(1)
                needed, held = held + areas * (result_bytes + each.working_bytes), areas * result_bytes
                most = needed if most is None else np.maximum(most, needed)
    return most
