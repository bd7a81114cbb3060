"""Finds the images in a transform's input, and starts and finishes their steps."""

from typing import Any

import torch
from PIL import Image

from torch_rocal._batch import ImageBatch, Images
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._lazy.placeholder import is_per_object, is_target
from torch_rocal._plan.pending import Pending
from torch_rocal._targets.transfer import move_together
from torch_rocal._targets.values import PICTURES, Sample, Target, kind_of


def start(images: Images) -> Pending:
    return Pending(checked(images))


def is_clip(image: Any) -> bool:
    return kind_of(image) == "Video" and image.ndim == 4


def is_single(image: Any) -> bool:
    return isinstance(image, torch.Tensor) and (image.ndim == 3 or is_clip(image))


def start_input(image: Any, keys: torch.Tensor | None = None) -> Pending:
    source = checked(image[None] if is_clip(image) else image)
    images = Pending(source, keys=keys)
    # A single clip has one size whatever was drawn.
    images.is_dense_if_alike = isinstance(source, torch.Tensor) and source.dim() == 5 and source.shape[0] == 1
    return images


def stand_in(samples: list[Sample]) -> Pending:
    """Images without pixels, for targets that came by themselves."""
    sizes = [next((each.size for each in sample.targets if each.size), (1, 1)) for sample in samples]
    layout = torch.tensor([[0, *size, 0, 0] for size in sizes], device="cpu")
    return Pending(ImageBatch(torch.zeros((1, 1), dtype=torch.uint8, device="cpu"), layout))


def moved_back(targets: list[Target], devices: list[torch.device]) -> list[torch.Tensor]:
    data = [target.data for target in targets]
    for device in set(devices):
        places = [place for place, own in enumerate(devices) if own == device]
        for place, moved in zip(places, move_together([data[place] for place in places], device), strict=True):
            data[place] = moved
    return [target.holding(each).tensor() for target, each in zip(targets, data, strict=True)]


def checked(images: Images) -> Images:
    if isinstance(images, ImageBatch):
        return images
    if not isinstance(images, torch.Tensor):
        raise TypeError(f"images must be a tensor or an ImageBatch, not {type(images).__name__}")
    if not 3 <= images.dim() <= 5:
        raise ValueError(f"images must be (C, H, W), (N, C, H, W) or (N, T, C, H, W), not {tuple(images.shape)}")
    if images.requires_grad and torch.is_grad_enabled():
        raise ValueError("transforms are not differentiable, but the images require grad; detach them first")
    return images if type(images) is torch.Tensor else images.as_subclass(torch.Tensor)


def cannot_be_image(leaf: object) -> bool:
    """Beside targets, labels may come before the image."""
    return is_target(leaf) or is_per_object(leaf) or (type(leaf) is torch.Tensor and leaf.dim() < 3)


def find_images(leaves: list[Any], *, required: bool = True) -> list[int]:
    """As in torchvision, a plain tensor is the image only if it is the first and nothing is marked as one."""
    marked, plain = [], []
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, ImageBatch | EncodedImage) or kind_of(leaf) in PICTURES:
            marked.append(position)
        elif isinstance(leaf, torch.Tensor):
            plain.append(position)
        elif isinstance(leaf, Image.Image):
            raise TypeError("transforms do not take PIL images; open the file with torch_rocal.read_image instead")
    if required and not marked and not plain:
        raise TypeError("the input has no tensor, ImageBatch or EncodedImage to transform; a mask needs its image")
    return marked or plain[:1]
