"""What all transforms share: finding the images in their input, and running in one pass."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_rocal._batch import ImageBatch, Images, as_ragged, merge
from torch_rocal._decode.encoded import Call, EncodedImage, draw_key
from torch_rocal._decode.shipping import make_known
from torch_rocal._plan.pending import Pending
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._labels import Mixing
from torch_rocal.transforms._random import Random

_SNAPSHOT = "_snapshot"


class Transform(torch.nn.Module):
    _views = 0  # How many it makes of an image, if it gives a tuple.
    _changes_format = False  # Whether it may change what all images of a batch must share: dtype, channels or frames.
    _find_labels: Callable[[Any], Any] | None = None  # In its input, if it mixes samples.

    def __init__(self) -> None:
        super().__init__()
        if not type(self).__module__.startswith("torch_rocal."):
            make_known(self)

    def forward(self, *inputs: Any) -> Any:
        """Takes images, alone or nested with other things, which are returned as they are.

        Given an `EncodedImage`, it only notes that it was called, for the loader to run it on a whole batch.
        """
        if len(inputs) == 1 and isinstance(inputs[0], EncodedImage):
            return self._defer(inputs[0], draw_key())
        sample = inputs[0] if len(inputs) == 1 else inputs
        leaves, structure = pytree.tree_flatten(sample, _is_image)
        labels = None if self._find_labels is None else self._find_labels(sample)
        positions = _find_images([None if leaf is labels else leaf for leaf in leaves])
        if any(isinstance(leaves[position], EncodedImage) for position in positions):
            if not all(isinstance(leaves[position], EncodedImage) for position in positions):
                raise TypeError("encoded and decoded images cannot share their draws; call .decode() on the former")
            key = draw_key()
            leaves = [self._defer(leaf, key) if isinstance(leaf, EncodedImage) else leaf for leaf in leaves]
            return pytree.tree_unflatten(leaves, structure)
        keys, mixing = None, None  # Several images in one sample get the same draws.
        for position in positions:
            views = []
            for view in self._view_numbers():
                pending = start(leaves[position])
                if keys is not None and len(keys) != len(pending):
                    raise ValueError("the batches in one input must have the same number of images")
                if self._find_labels is not None:
                    pending.mixing = mixing = Mixing(labels, len(pending))
                random = Random(len(pending), keys, view=view)
                self._apply_to(pending, random)
                views.append(pending.finish())
                keys = random._keys
            leaves[position] = tuple(views) if self._views else views[0]
        if mixing is not None:
            if not any(leaf is labels for leaf in leaves):
                raise ValueError("labels_getter must return one of the input's own tensors")
            leaves = [mixing.labels if leaf is labels else leaf for leaf in leaves]
        return pytree.tree_unflatten(leaves, structure)

    def _apply_to(self, images: Pending, random: Random) -> None:
        raise NotImplementedError

    def _view_numbers(self) -> Sequence[int | None]:
        return range(self._views) if self._views else (None,)

    def _defer(self, image: EncodedImage, key: int) -> EncodedImage | tuple[EncodedImage, ...]:
        now = self._as_it_is_now()
        if self._views:
            return tuple(image._then(Call(now, key, view)) for view in range(self._views))
        return image._then(Call(now, key))

    def _apply_deferred(self, images: Pending, keys: torch.Tensor, call: int, view: int | None) -> None:
        """Users' steps see the same modes, whichever thread or part of the training loop this is called from."""
        modes = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
        with contextlib.ExitStack() as stack, torch.no_grad():
            for kind in modes:
                stack.enter_context(torch.autocast(kind, enabled=False))
            self._apply_to(images, Random(len(images), keys, call, view))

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
        order = [*inspect.signature(type(self).__init__).parameters, *shown]
        return ", ".join(f"{name}={shown[name]}" for name in sorted(shown, key=order.index))


class Sometimes(Transform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = arguments.probability(p)


def apply(transform: Callable[[Any], Any], images: Pending, random: Random) -> None:
    """One of our transforms joins the pass. Anything else is called with the whole batch."""
    if isinstance(transform, Transform) and _is_plain(transform):
        transform._apply_to(images, random)
    else:
        call_with_batch(transform, images, transform)


def call_with_batch(function: Callable[[Any], Any], images: Pending, culprit: object) -> None:
    """Runs the steps so far, and goes on from what `function` makes of the images that steps apply to."""

    def call(batch: Images) -> Images:
        result = function(batch)
        if not isinstance(result, torch.Tensor | ImageBatch):
            raise TypeError(f"{culprit!r} must return a tensor or an ImageBatch, not {type(result).__name__}")
        if _count(_checked(result)) != _count(batch):
            raise ValueError(f"{culprit!r} turned {_count(batch)} images into {_count(result)}")
        return _checked(result)

    batch, where = images.finish(), images.where
    if where is None:
        return images.restart(call(batch))
    if isinstance(batch, torch.Tensor) and batch.dim() == 3:
        return images.restart(call(batch) if where else batch)
    chosen, others = where.nonzero()[:, 0], (~where).nonzero()[:, 0]
    # The kind of result must not depend on the draws, so the step is taken to keep the size unless it is seen not to.
    parts = [(others.numpy(), _select(batch, others))]
    if len(chosen):
        parts.append((chosen.numpy(), call(_select(batch, chosen))))
    if len({part.shape[1:] if isinstance(part, torch.Tensor) else None for _, part in parts}) > 1:
        parts = [(places, as_ragged(part) if isinstance(part, torch.Tensor) else part) for places, part in parts]
    images.restart(merge(parts))


def _count(images: Images) -> int:
    return 1 if isinstance(images, torch.Tensor) and images.dim() == 3 else len(images)


def _select(images: Images, rows: torch.Tensor) -> Images:
    if isinstance(images, ImageBatch):
        return ImageBatch(images._data, images._layout[rows])
    return images.index_select(0, rows.to(images.device, non_blocking=True))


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
