"""Decodes whole images, outside a loader."""

import os
import sys
from collections.abc import Sequence

import torch

from torch_rocal._batch import ImageBatch
from torch_rocal._decode.decoding import Decoding, Memory
from torch_rocal._decode.inputs import IS_PATH, ImageLike, Options, gather
from torch_rocal._decode.staging import TYPICAL_FILE_BYTES, Staging
from torch_rocal._device import DeviceLike, resolve_device
from torch_rocal._pending import Pending

_RECORD_OVERHEAD = 4096


def decode(
    images: Sequence[ImageLike],
    *,
    device: DeviceLike | None = None,
    mode: str = "RGB",
    apply_exif_orientation: bool = False,
) -> ImageBatch:
    """Decodes images of any format that Pillow opens, to Pillow's pixels. JPEGs are decoded on the device.

    Args:
        images: Each is the contents of a file, as bytes or a 1-D uint8 tensor, or its path.
        device: By default the current GPU, or the CPU if there is none.
        mode: "RGB", "BGR" or "GRAY".
        apply_exif_orientation: Turn each image as `PIL.ImageOps.exif_transpose` does.

    Raises:
        DecodeError: For an image that Pillow refuses, or a file that cannot be read.
    """
    if isinstance(images, bytes | bytearray | memoryview | str | os.PathLike | torch.Tensor):
        raise TypeError("decode takes a list of images; for one, write decode([image])[0]")
    options, inputs, target = Options(mode, apply_exif_orientation), gather(images), resolve_device(device)
    capacity = sum(
        TYPICAL_FILE_BYTES if size == IS_PATH else size + _RECORD_OVERHEAD for size in inputs.lengths.tolist()
    )
    staging = Staging(inputs, options, capacity=capacity, pin_limit=sys.maxsize if target.type == "cuda" else 0)
    try:
        while True:  # Each further turn has fewer images for our decoder.
            staging.wait()
            decoding = Decoding(staging, Memory(target))
            batch = _decode_whole(decoding, turned=apply_exif_orientation)
            if target.type == "cuda":
                torch.cuda.current_stream(target).synchronize()
            if not decoding.leave_damage_to_pillow():
                return batch
    finally:
        staging.cancel()


def _decode_whole(decoding: Decoding, *, turned: bool) -> ImageBatch:
    if turned:  # The decoder turns an image by giving it negative strides, which a tensor cannot have.
        batch = Pending(decoding).finish()
        assert isinstance(batch, ImageBatch)
        return batch
    [(_, pixels, layout)] = decoding.decode(torch.nn.functional.pad(decoding.sizes, (2, 0)), 0)
    assert layout is not None
    return ImageBatch(pixels, layout)
