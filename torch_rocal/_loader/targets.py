"""Boxes, masks and keypoints on their way from a dataset's samples into a batch."""

import functools
from typing import Any

import torch

from torch_rocal._engine.groups import Followed, Result
from torch_rocal._lazy.collation import leaves_of, stacked_if_alike
from torch_rocal._lazy.encoded import Call, EncodedImage
from torch_rocal._lazy.masks import EncodedMask
from torch_rocal._lazy.placeholder import Placeholder, is_target, record
from torch_rocal._loader.work import Objects, map_leaves
from torch_rocal._targets.transfer import is_packable, move_together
from torch_rocal._targets.values import unwrap, wrap_like
from torch_rocal.transforms._values import Identity

_IDENTITY = Identity()


def with_size_check(sample: Any) -> Any:
    """Ties the targets to an image that no transform was called on, so that their sizes are still compared."""
    leaves = list(leaves_of(sample))
    images, targets = [leaf for leaf in leaves if isinstance(leaf, EncodedImage)], list(filter(is_target, leaves))
    if len(images) != 1 or images[0]._calls or not targets or any(type(each) is Placeholder for each in targets):
        has_files = any(isinstance(each, EncodedMask) for each in targets)
        return map_leaves(_alone_if_file, sample) if has_files else sample
    passed = record(targets, (), alone=False)
    image = images[0]._then(Call(_IDENTITY, 0, None, passed))
    new = {id(each): Placeholder(image, Result(passed, number)) for number, each in enumerate(targets)}
    return map_leaves(lambda leaf: image if leaf is images[0] else new.get(id(leaf), leaf), sample)


def _alone_if_file(leaf: Any) -> Any:
    return leaf._alone() if isinstance(leaf, EncodedMask) else leaf


def deliver(items: list[Any], followed: Followed, device: torch.device, *, stack: bool = False) -> Any:
    """Takes something for each place in the batch. Its results are filled in, and its tensors go to the device."""
    tensors: list[torch.Tensor] = []
    if followed.objects:
        is_ready = followed.are_delivered and all(item is Objects for item in items)
        items = [_with_objects(item, followed.objects.get(place)) for place, item in enumerate(items)]
        if is_ready:
            return stacked_if_alike(items) if stack else items

    def resolve(place: int, leaf: Any) -> Any:
        leaf = followed.get(place, leaf).tensor() if isinstance(leaf, Result) else leaf
        if is_packable(leaf):
            tensors.append(unwrap(leaf))
        return leaf

    items = [map_leaves(functools.partial(resolve, place), item) for place, item in enumerate(items)]
    # On the CPU too, a batch shares no memory with its dataset, nor a replacement with the sample that it repeats.
    moved = iter(move_together(tensors, device, copy=device.type == "cpu"))

    def place_on_device(leaf: Any) -> Any:
        if is_packable(leaf):
            return wrap_like(next(moved), leaf)
        return leaf.to(device) if isinstance(leaf, torch.Tensor) else leaf

    items = map_leaves(place_on_device, items)
    return stacked_if_alike(items) if stack else items


def _with_objects(item: Any, objects: Any) -> Any:
    return objects if item is Objects else map_leaves(lambda leaf: objects if leaf is Objects else leaf, item)
