"""What all transforms share: taking any input, and running now or leaving that to the loader."""

import copy
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._compile import _disable_dynamo

from torch_rocal._batch import ImageBatch, Images
from torch_rocal._engine.groups import Column, Result, Step
from torch_rocal._lazy.encoded import Call, EncodedImage, draw_key
from torch_rocal._lazy.placeholder import Placeholder, is_target, record, with_history_of
from torch_rocal._lazy.shipping import make_known
from torch_rocal._plan.following import Following
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._targets.values import MASK, Sample, Target, kind_of, wrap_like
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._batch_calls import call_with_batch, takes_a_target
from torch_rocal.transforms._inputs import (
    cannot_be_image,
    find_images,
    is_clip,
    is_single,
    moved_back,
    stand_in,
    start_input,
)
from torch_rocal.transforms._labels import Mixing
from torch_rocal.transforms._nesting import Nesting, flatten
from torch_rocal.transforms._stillness import refusing_moves

_SNAPSHOT = "_snapshot"


class Transform(torch.nn.Module):
    _views = 0  # How many it makes of an image, if it gives a tuple.
    _changes_format = False  # Whether it may change what all images of a batch must share: dtype, channels or frames.
    _find_labels: Callable[[Any], Any] | None = None  # In its input, if it mixes samples.
    _needs_image = True  # Otherwise it changes targets only, and takes those by themselves too.
    _keeps_types: bool | None = None  # Whether an image that came as a `tv_tensor` is one after it, if it has a say.
    _as_pillow = False  # Whether it stands for one of torchvision's that was given PIL images.
    _inexact: str | None = None  # How it differs from the one of torchvision's that it stands for.

    def __init__(self) -> None:
        super().__init__()
        if not type(self).__module__.startswith("torch_rocal."):
            make_known(self)

    def forward(self, *inputs: Any) -> Any:
        """Transforms images. Boxes, masks and keypoints among the inputs follow the images.

        Args:
            *inputs: Images, alone or nested with other things. For an `EncodedImage` the call is only noted, and the
                loader later runs it on a whole batch.

        Returns:
            The inputs in the same nesting, with the images and their targets transformed.
        """
        if len(inputs) == 1 and isinstance(inputs[0], EncodedImage):
            return self._defer(inputs[0], draw_key())
        sample = inputs[0] if len(inputs) == 1 else inputs
        if type(sample) in (torch.Tensor, ImageBatch) and not self._views and self._find_labels is None:
            pending = start_input(sample)  # The usual case, which needs none of the searching below.
            self._apply_to(pending, Random())
            return pending.finish()
        leaves, rebuild = flatten(sample)
        if any(is_target(leaf) for leaf in leaves):
            return self._forward_with_targets(sample, leaves)
        labels = None if self._find_labels is None else self._find_labels(sample)
        positions = find_images([None if leaf is labels else leaf for leaf in leaves])
        if any(isinstance(leaves[position], EncodedImage) for position in positions):
            if not all(isinstance(leaves[position], EncodedImage) for position in positions):
                raise TypeError("encoded and decoded images cannot share their draws; call .decode() on the former")
            key = draw_key()
            leaves = [self._defer(leaf, key) if isinstance(leaf, EncodedImage) else leaf for leaf in leaves]
            return rebuild(leaves)
        keys, mixing = None, None  # Several images in one sample get the same draws.
        for position in positions:
            views = []
            for view in self._view_numbers():
                pending = start_input(leaves[position], keys)
                if keys is not None and len(keys) != len(pending):
                    raise ValueError("the batches in one input must have the same number of images")
                if self._find_labels is not None:
                    pending.mixing = mixing = Mixing(labels, len(pending))
                self._apply_to(pending, Random(view=view))
                views.append(self._like_input(pending.finish(), leaves[position]))
                keys = pending.keys
            leaves[position] = tuple(views) if self._views else views[0]
        if mixing is not None:
            if not any(leaf is labels for leaf in leaves):
                raise ValueError("labels_getter must return one of the input's own tensors")
            leaves = [mixing.labels if leaf is labels else leaf for leaf in leaves]
        return rebuild(leaves)

    def _apply_to(self, images: Pending, random: Random) -> None:
        raise NotImplementedError

    @_disable_dynamo  # Unlike `torch.compiler.disable`, it does not import the compiler now.
    def _forward_with_targets(self, sample: Any, leaves: list[Any]) -> Any:
        if self._views:
            raise TypeError("Views, FiveCrop and TenCrop take no boxes, masks or keypoints")
        candidates = [None if cannot_be_image(leaf) else leaf for leaf in leaves]
        needs_image = any(not isinstance(step, Transform) or step._needs_image for step in self._steps())
        images = [leaves[position] for position in find_images(candidates, required=needs_image)]
        if not any(isinstance(leaf, EncodedImage | Placeholder) for leaf in leaves):
            return self._run_with_targets(sample, images)
        if not all(isinstance(image, EncodedImage) for image in images):
            raise TypeError("a decoded image cannot share its draws with what is still encoded; call .decode() on that")
        return self._defer_with_targets(Nesting(sample, images, None, self._label_getters()), images)

    def _run_with_targets(self, sample: Any, images: list[Any]) -> Any:
        batches, getters = [start_input(image) for image in images], self._label_getters()
        if len({len(batch) for batch in batches}) > 1:
            raise ValueError("the batches in one input must have the same number of images")
        if images:
            count = None if is_single(images[0]) else len(batches[0])
        else:
            is_batch = isinstance(sample, list | tuple) and all(isinstance(each, dict) for each in sample)
            count = len(sample) if is_batch else None
        nesting = Nesting(sample, images, count, getters)
        samples = [
            Sample([Target.of(each) for each in targets], labels)
            for targets, labels in zip(nesting.targets, nesting.labels, strict=True)
        ]
        given = [target for each in samples for target in each.targets]
        device = (images[0] if images else given[0].data).device
        keys, followers, results = None, [], []
        for batch in batches or [stand_in(samples)]:  # Each takes the targets, since the draws may depend on the boxes.
            batch.keys = keys
            followers.append(Following.of(samples, getters))
            batch.follow(followers[-1])
            self._apply_to(batch, Random())
            results.append(batch.finish())
            keys = batch.keys
        results = [self._like_input(result, image) for result, image in zip(results, images, strict=False)]
        targets = [target for own in followers[0].results() for target in own]
        moved = iter(moved_back(targets, [device if each.kind == MASK else each.data.device for each in given]))
        return nesting.rebuild(results, [list(itertools.islice(moved, len(own))) for own in nesting.targets])

    def _defer_with_targets(self, nesting: Nesting, images: list[EncodedImage]) -> Any:
        [targets], [labels] = nesting.targets, nesting.labels
        waiting = [each._image for each in targets if isinstance(each, Placeholder)]
        if not images and not waiting:
            raise TypeError(
                "these labels wait for an EncodedImage that the other targets do not; call .decode() on them"
            )
        passed = record(targets, labels, alone=not images)
        call = Call(self._as_it_is_now(), draw_key(), None, passed)
        starts = images or [max(waiting, key=lambda image: len(image._calls))]
        results = [with_history_of(image, targets)._then(call) for image in starts]
        placeholders = [Placeholder(results[0], Result(passed, number)) for number in range(len(targets))]
        return nesting.rebuild(results[: len(images)], [placeholders])

    def _steps(self) -> list[Any]:
        """Itself, or all that it contains."""
        if not isinstance(steps := vars(self).get("transforms"), list):
            return [self]
        return [each for step in steps for each in (step._steps() if isinstance(step, Transform) else [step])]

    def _inexact_steps(self) -> list[str]:
        return list(
            dict.fromkeys(step._inexact for step in self._steps() if isinstance(step, Transform) and step._inexact)
        )

    def _own_getter(self) -> Callable[[Any], Any] | None:
        """Finds the labels in a sample, if it drops some of those."""
        return None

    def _label_getters(self) -> list[Callable[[Any], Any]]:
        return [getter for step in self._steps() if isinstance(step, Transform) and (getter := step._own_getter())]

    def _like_input(self, result: Images, image: Any) -> Images:
        if kind_of(image) is None or not isinstance(result, torch.Tensor):
            return result
        says = [step._keeps_types for step in self._steps() if getattr(step, "_keeps_types", None) is not None]
        result = result[0] if is_clip(image) else result
        return result if says and not says[-1] else wrap_like(result, image)

    def _view_numbers(self) -> Sequence[int | None]:
        return range(self._views) if self._views else (None,)

    def _defer(self, image: EncodedImage, key: int) -> EncodedImage | tuple[EncodedImage, ...]:
        now = self._as_it_is_now()
        if self._views:
            return tuple(image._then(Call(now, key, view)) for view in range(self._views))
        return image._then(Call(now, key))

    def _is_ours(self) -> bool:
        """Whether no step is of a user's class, whose state `_as_it_is_now` cannot hold fast."""
        return all(type(step).__module__.startswith("torch_rocal.") for step in (self, *self._steps()))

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
            value = self._as_argument(name, value) if name in vars(self) else value
        super().__setattr__(name, value)

    def _as_argument(self, name: str, value: Any) -> Any:
        """An attribute that is assigned later is checked, and brought to one form, as the constructor would."""
        if not type(self).__module__.startswith("torch_rocal.") or "transforms" in vars(self):
            return value
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        if name not in names or not all(each in vars(self) for each in names):
            return value
        return getattr(type(self)(**{each: value if each == name else vars(self)[each] for each in names}), name)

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


def columns_of(transform: object) -> list[Column]:
    """Those that a reader's transform makes of its samples. A sound's steps are left to its codec."""
    if not isinstance(transform, Transform):
        return [Column(0, [])]
    return [Column(view or 0, [Step(transform, 0, view)]) for view in transform._view_numbers()]


def apply(transform: Callable[[Any], Any], images: Pending, random: Random) -> None:
    """One of our transforms joins the pass. Anything else is called with the whole batch."""
    if isinstance(transform, Transform) and _is_plain(transform):
        images.as_pillow = transform._as_pillow
        transform._apply_to(images, random)
        images.as_pillow = False
    elif isinstance(transform, Transform) and images.targets is not None:
        raise TypeError(
            f"this {type(transform).__name__} has hooks or a forward of its own, so in a container it would be "
            "called with the images alone and leave their boxes, masks and keypoints behind"
        )
    elif images.targets is not None and takes_a_target(transform):
        raise TypeError(
            f"{transform!r} takes a target, but in a container it would be called with the images alone. Call it from "
            "a function that is the whole transform; or, if it moves no pixels, put it in transforms.ImageOnly"
        )
    else:
        call_with_batch(transform if images.targets is None else refusing_moves(transform), images, transform)
    if images.mixing is not None and getattr(transform, "_find_labels", None) is None:
        images.mixing.is_stale = True


def _is_plain(transform: Transform) -> bool:
    """Whether calling it would do no more than `_apply_to`."""
    hooked = transform._forward_hooks or transform._forward_pre_hooks
    return type(transform).forward is Transform.forward and not hooked
