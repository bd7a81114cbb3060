"""What all transforms share: finding the images in their input, and running in one pass."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_rocal._batch import ImageBatch, Images
from torch_rocal._decode.encoded import Call, EncodedImage, draw_key
from torch_rocal._decode.shipping import make_known
from torch_rocal._pending import Pending
from torch_rocal.transforms._random import Random

_SNAPSHOT = "_snapshot"


class Transform(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        if not type(self).__module__.startswith("torch_rocal."):
            make_known(self)

    def forward(self, *inputs: Any) -> Any:
        """Takes images, alone or nested with other things, which are returned as they are.

        Given an `EncodedImage`, it only notes that it was called, for the loader to run it on a whole batch.
        """
        if len(inputs) == 1 and isinstance(inputs[0], EncodedImage):
            return inputs[0]._then(Call(self._as_it_is_now(), draw_key()))
        leaves, structure = pytree.tree_flatten(inputs[0] if len(inputs) == 1 else inputs, _is_image)
        positions = _find_images(leaves)
        if any(isinstance(leaves[position], EncodedImage) for position in positions):
            if not all(isinstance(leaves[position], EncodedImage) for position in positions):
                raise TypeError("encoded and decoded images cannot share their draws; call .decode() on the former")
            call = Call(self._as_it_is_now(), draw_key())
            leaves = [leaf._then(call) if isinstance(leaf, EncodedImage) else leaf for leaf in leaves]
            return pytree.tree_unflatten(leaves, structure)
        keys = None  # Several images in one sample get the same draws.
        for position in positions:
            pending = start(leaves[position])
            if keys is not None and len(keys) != len(pending):
                raise ValueError("the batches in one input must have the same number of images")
            random = Random(len(pending), keys)
            self._apply_to(pending, random)
            leaves[position], keys = pending.finish(), random._keys
        return pytree.tree_unflatten(leaves, structure)

    def _apply_to(self, images: Pending, random: Random) -> None:
        raise NotImplementedError

    def _apply_deferred(self, images: Pending, keys: torch.Tensor, call: int) -> None:
        """Users' steps see the same modes, whichever thread or part of the training loop this is called from."""
        modes = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
        with contextlib.ExitStack() as stack, torch.no_grad():
            for kind in modes:
                stack.enter_context(torch.autocast(kind, enabled=False))
            self._apply_to(images, Random(len(images), keys, call))

    def _as_it_is_now(self) -> "Transform":
        """For a deferred call, since a dataset may change a transform from one sample to the next."""
        if not type(self).__module__.startswith("torch_rocal."):
            return self  # A user's class may hold anything, so it is not copied.
        if _SNAPSHOT not in vars(self):
            vars(self)[_SNAPSHOT] = copy.copy(self)
        return vars(self)[_SNAPSHOT]

    def __setattr__(self, name: str, value: Any) -> None:
        if not torch.compiler.is_compiling():
            vars(self).pop(_SNAPSHOT, None)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != _SNAPSHOT}

    def extra_repr(self) -> str:
        shown = {name: value for name, value in vars(self).items() if not name.startswith("_") and name != "training"}
        return ", ".join(f"{name}={value}" for name, value in shown.items())


def apply(transform: Callable[[Any], Any], images: Pending, random: Random) -> None:
    """One of our transforms joins the pass. Anything else is called with the whole batch."""
    if isinstance(transform, Transform) and _is_plain(transform):
        transform._apply_to(images, random)
        return
    result = transform(images.finish())
    if not isinstance(result, torch.Tensor | ImageBatch):
        raise TypeError(f"{transform!r} must return a tensor or an ImageBatch, not {type(result).__name__}")
    count = len(images)
    images.restart(_checked(result))
    if len(images) != count:
        raise ValueError(f"{transform!r} turned {count} images into {len(images)}")


def start(images: Images) -> Pending:
    return Pending(_checked(images))


def _checked(images: Images) -> Images:
    if isinstance(images, ImageBatch):
        return images
    if not isinstance(images, torch.Tensor):
        raise TypeError(f"images must be a tensor or an ImageBatch, not {type(images).__name__}")
    if not 3 <= images.dim() <= 5:
        raise ValueError(f"images must be (C, H, W), (N, C, H, W) or (N, T, C, H, W), not {tuple(images.shape)}")
    if images.requires_grad and torch.is_grad_enabled():
        raise ValueError("transforms are not differentiable, but the images require grad; detach them first")
    return images if type(images) is torch.Tensor else images.as_subclass(torch.Tensor)


def _is_plain(transform: Transform) -> bool:
    """Whether calling it would do no more than `_apply_to`."""
    hooked = transform._forward_hooks or transform._forward_pre_hooks
    return type(transform).forward is Transform.forward and not hooked


def _is_image(value: object) -> bool:
    return isinstance(value, ImageBatch | EncodedImage)


def _find_images(leaves: list[Any]) -> list[int]:
    """As in torchvision, a plain tensor is the image only if it is the first and nothing is marked as one."""
    marked, plain = [], []
    for position, leaf in enumerate(leaves):
        kind = type(leaf)
        if isinstance(leaf, torch.Tensor) and kind.__module__.startswith("torchvision."):
            if kind.__name__ not in ("Image", "Video"):
                raise TypeError(f"transforms take images alone, and would leave this {kind.__name__} behind")
            marked.append(position)
        elif _is_image(leaf):
            marked.append(position)
        elif isinstance(leaf, torch.Tensor):
            plain.append(position)
        elif kind.__module__.startswith("PIL."):
            raise TypeError("transforms do not take PIL images; open the file with torch_rocal.read_image instead")
    if not marked and not plain:
        raise TypeError("the input has no tensor, ImageBatch or EncodedImage to transform")
    return marked or plain[:1]
