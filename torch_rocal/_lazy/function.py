"""Decodes whole images, outside a loader."""

import collections
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from torch_rocal._batch import ImageBatch, Images, merge
from torch_rocal._codecs.inputs import Options, as_source, checked_mode
from torch_rocal._device import DeviceLike, resolve_device
from torch_rocal._engine.groups import Column, Followed, Group, Result, Step
from torch_rocal._engine.job import run_now
from torch_rocal._lazy.encoded import EncodedImage, ImageLike, assumed_mode, channels_changed, recipes_of
from torch_rocal._lazy.sources import samples_of, source_kind


def decode(
    images: Iterable[ImageLike | EncodedImage],
    *,
    device: DeviceLike | None = None,
    mode: str = "RGB",
    apply_exif_orientation: bool | None = None,
) -> Any:
    """Decodes a list of images, in any formats that Pillow opens. JPEG and PNG are decoded on the device.

    The pixels are those of Pillow's `convert("RGB")`, or for "GRAY" of `convert("L")`. The exception is 16-bit grey,
    which keeps its high byte where Pillow would clip it.

    Args:
        images: A list, or what `collate` made. Each item is the contents of a file (bytes or a 1-D uint8 tensor), its
            path, or an `EncodedImage`.
        device: By default the current GPU, or the CPU if there is none.
        mode: "RGB", "BGR", "GRAY", or "UNCHANGED" for the channels and the depth that the files have. It applies to the
            images that were not given a mode by `read_image` or `EncodedImage.convert`.
        apply_exif_orientation: Whether to turn each image upright, as `PIL.ImageOps.exif_transpose` does. By default
            only the images of a reader whose format asks for it are turned.

    Returns:
        An `ImageBatch`. If transforms were called on the encoded images, they are run, and the result is theirs.

    Raises:
        DecodeError: For an image that Pillow refuses, or a file that cannot be read.
        ValueError: For images whose channels or depths differ.
    """
    if isinstance(images, bytes | bytearray | memoryview | str | os.PathLike | torch.Tensor | EncodedImage):
        raise TypeError("decode takes a list of images; for one, write decode([image])[0]")
    checked_mode(mode)
    target = resolve_device(device)
    groups: dict[tuple[Any, ...], dict[int, EncodedImage]] = collections.defaultdict(dict)
    for index, image in enumerate(images):
        if not isinstance(image, EncodedImage):
            image = EncodedImage(as_source(image, f"image {index} of the batch"), None)
        image = image._settled()
        steps = [(id(call.transform), call.view, call.passed is None) for call in image._calls]
        groups[(image._wanted or mode, source_kind(image), channels_changed(image), *steps)][index] = image
    if not groups:
        nothing = torch.empty((0, 1 if mode == "GRAY" else 3), dtype=torch.uint8, device=target)
        return ImageBatch(nothing, torch.empty((0, 5), dtype=torch.int64, device="cpu"))
    parts = [
        (np.array(list(group)), _decode_alike(group, Options(own_mode, apply_exif_orientation), target)[0])
        for (own_mode, *_), group in groups.items()
    ]
    batch = merge(parts)
    if isinstance(batch, ImageBatch):
        batch._is_bgr = {key[0] for key in groups} == {"BGR"}
    return batch


def decode_target(image: EncodedImage, result: Result, device: DeviceLike) -> torch.Tensor:
    place = resolve_device(device)
    target = _decode_alike({0: image}, Options(image._wanted or "RGB", None), place)[1].get(0, result)
    return target.holding(target.data.to(place, copy=True)).tensor()


def _decode_alike(group: dict[int, EncodedImage], options: Options, device: torch.device) -> tuple[Images, Followed]:
    images = list(group.values())
    names = [image.name or f"image {index} of the batch" for index, image in group.items()]
    inputs = samples_of(images, names)
    calls = images[0]._calls
    column = Column(
        0,
        [Step(call.transform, 0, call.view, turn) for turn, call in enumerate(calls)],
        {turn: [each._calls[turn].passed for each in images] for turn, call in enumerate(calls) if call.passed},  # type: ignore[misc]
        **recipes_of(images),
    )
    keys = np.array([[call.key for call in image._calls] for image in images], np.int64)
    alike = Group(np.arange(len(images)), inputs, [column], is_whole=True, assumed_mode=assumed_mode(images))
    [batch], followed = run_now(alike, keys, options, device)
    return batch, followed
