"""Transforms made of others."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import torch

from torch_rocal._lazy.shipping import make_known
from torch_rocal._plan.geometry import Size
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.values import Number, at_most, equal
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._base import _SNAPSHOT, Transform, apply
from torch_rocal.transforms._batch_calls import call_with_batch

Step = Callable[[Any], Any]


class Container(Transform):
    def __init__(self, transforms: Sequence[Step] | torch.nn.ModuleList) -> None:
        super().__init__()
        self.transforms: list[Step] = transforms  # type: ignore[assignment]
        if not self.transforms:
            raise ValueError("transforms must not be empty")
        for number, step in enumerate(self.transforms):
            if isinstance(step, torch.nn.Module):
                self.add_module(str(number), step)  # So that `to` and `eval` reach it.
        ours = [step for step in self.transforms if isinstance(step, Transform)]
        self._changes_format = any(step._changes_format for step in ours)
        self._find_labels = next((step._find_labels for step in ours if step._find_labels), None)
        views = [step._views for step in ours if step._views]
        if len(views) > 1 or (views and not isinstance(self, Compose)):
            raise ValueError("a pipeline can split into views only once, and only in a Compose")
        self._views = sum(views)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _adopt(value) if name == "transforms" else value)

    def _apply_to(self, images: Pending, random: Random) -> None:
        self._check()  # The list of steps is public, so it may have changed.
        self._apply_steps(images, random)

    def _check(self) -> None:
        for step in self.transforms:
            if not isinstance(step, Transform):
                _check_foreign(step)

    def _apply_steps(self, images: Pending, random: Random) -> None:
        raise NotImplementedError

    def _as_it_is_now(self) -> Transform:
        steps = [step._as_it_is_now() if isinstance(step, Transform) else step for step in self.transforms]
        snapshot: Any = super()._as_it_is_now()
        if snapshot is not self and (snapshot.transforms is self.transforms or snapshot.transforms != steps):
            del vars(self)[_SNAPSHOT]
            snapshot = super()._as_it_is_now()
            vars(snapshot).update(transforms=steps, _modules={})
        return snapshot

    def __repr__(self) -> str:
        steps = "".join("    " + repr(step).replace("\n", "\n    ") + ",\n" for step in self.transforms)
        return f"{type(self).__name__}([\n{steps}]{f', p={self.p}' if hasattr(self, 'p') else ''})"


class Compose(Container):
    """Applies transforms in turn, in as few passes over the pixels as give the same result.

    One pass takes crops and flips, a resize, more crops and flips, and a padding. Another takes a warp or a filter and
    any number of steps on single pixels. Contrast, autocontrast and equalize read the image once more. So a pipeline is
    fastest with its cropping and resizing first.

    A step of your own, here or in any other container, is called with the whole batch. That is a tensor, or an
    `ImageBatch` while the sizes may differ. These rules hold for such a step:

    - It must return as many images as it was given, and leave its argument unchanged. Inside a random container it is
      given only the images that it applies to.
    - It ends the fused pass, so the whole batch exists before it, outside the loader's `memory_limit`.
    - In a loader, it and all later steps run in `next()`, on your stream, without grad or autocast. If it comes before
      `Views`, it is called once for each view.
    - The loader's `seed` and `state_dict` do not cover its random draws.
    - Boxes, masks and keypoints cannot follow it. So beside those, each call is watched, and raises unless it is seen
      to move no pixels. Arithmetic, casts, means, slices of channels and our functions that are not geometric pass,
      also in a loop that keeps the images apart and in order. `torch.compile` cannot compile a step that is watched. A
      step that could take targets, such as `f(image, mask=None)` or `f(*sample)`, raises too. One in `ImageOnly` is not
      watched.

    Args:
        transforms: The steps, at least one. A `torch.nn.Sequential` that holds transforms counts as a `Compose`.

    Raises:
        TypeError: If a step is one of torchvision's, which would draw once for the whole batch. Translate it with
            `from_torchvision`.
    """

    def _apply_steps(self, images: Pending, random: Random) -> None:
        for step in self.transforms:
            apply(step, images, random)


class ImageOnly(Transform):
    """Calls a step of your own with the whole batch, and leaves the boxes, masks and keypoints where they are.

    Use it for a step that moves no pixels though it reads or writes parts of an image, such as a blur, a cutout or a
    colour matrix. The other rules of `Compose` for a step of your own hold here too.

    Args:
        step: A function or a module that takes the batch. It must keep the size of an image that has targets.
    """

    def __init__(self, step: Step) -> None:
        super().__init__()
        if not callable(step):
            raise TypeError(f"step must be callable, not {step!r}")
        [self.step] = _adopt([step])
        if isinstance(self.step, Transform):
            raise TypeError("ImageOnly is for a step of your own; our transforms take care of the targets themselves")

    def _apply_to(self, images: Pending, random: Random) -> None:
        call_with_batch(self.step, images, self.step)


class _Conditional(Container):
    """Its steps apply to some images only. All of them are planned for the whole batch, and skip the others."""

    def __init__(self, transforms: Sequence[Step] | torch.nn.ModuleList) -> None:
        super().__init__(transforms)
        _Conditional._check(self)

    def _check(self) -> None:
        super()._check()
        if any(isinstance(step, Transform) and step._changes_format for step in self._steps()):
            raise ValueError(
                f"a batch has one dtype and one count of channels, so the steps that change those "
                f"must come before or after a {type(self).__name__}, not inside it"
            )

    def _apply_steps(self, images: Pending, random: Random) -> None:
        if self._find_labels and images.mixing is not None:
            images.mixing.choose_partners(images)
        sizes = self._branch(images, random)
        images.set_size(sizes[0] if all(size == sizes[0] for size in sizes) else None)

    def _branch(self, images: Pending, random: Random) -> list[Size | None]:
        """Applies the steps, and returns each size that an image may have then."""
        raise NotImplementedError


def _apply_where(steps: Sequence[Step], images: Pending, random: Random, among: Number) -> Size | None:
    """Returns the size of those images, and leaves `images.size` as that of the others."""
    outer, size = images.where, images.size
    images.where = images.chosen(among)
    for step in steps:
        apply(step, images, random)
    result = images.size
    images.where, images.size = outer, size
    return result


class RandomApply(_Conditional):
    """Applies a list of transforms to some of the images.

    A batch has one dtype and one number of channels, so a step that changes either cannot be inside it.

    Args:
        transforms: The steps. An image takes all of them in turn, or none.
        p: The probability that an image takes them.
    """

    def __init__(self, transforms: Sequence[Step] | torch.nn.ModuleList, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = arguments.probability(p)

    def _branch(self, images: Pending, random: Random) -> list[Size | None]:
        size = _apply_where(self.transforms, images, random, random.bernoulli(self.p))
        return [size] if self.p == 1 else [images.size] if self.p == 0 else [size, images.size]


class RandomChoice(_Conditional):
    """Applies one transform, chosen at random, to each image.

    Args:
        transforms: The steps to choose from. None of them may change the dtype or the number of channels.
        p: The weight of each step. The weights need not add up to 1, and are equal by default.
    """

    def __init__(self, transforms: Sequence[Step], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        self.p = [1.0] * len(transforms) if p is None else list(arguments.floats(p, "p"))
        self._check()
        self.p = [weight / sum(self.p) for weight in self.p]

    def _check(self) -> None:
        super()._check()
        if len(self.p) != len(self.transforms) or min(self.p) < 0 or sum(self.p) == 0:
            raise ValueError(f"p must have a weight for each of the {len(self.transforms)} transforms, not {self.p!r}")

    def _branch(self, images: Pending, random: Random) -> list[Size | None]:
        ends = tuple(itertools.accumulate(self.p))
        place = random.share() * ends[-1]
        choice: Number = 0
        for end in ends[:-1]:
            choice = choice + at_most(end, place)
        mixing, sizes, stale = images.mixing, [], []
        was_stale = mixing is not None and mixing.is_stale
        for number, step in enumerate(self.transforms):
            sizes.append(_apply_where([step], images, random, equal(choice, number)))
            if mixing is not None:  # No image takes two branches.
                stale.append(mixing.is_stale)
                mixing.is_stale = any(stale) if len(stale) == len(self.transforms) else was_stale
        return sizes


class RandomOrder(_Conditional):
    """Applies all of the transforms to each image, in an order that is drawn for that image.

    Args:
        transforms: The steps. None of them may change the dtype or the number of channels.
    """

    def _branch(self, images: Pending, random: Random) -> list[Size | None]:
        order, first_size = random.permutation(len(self.transforms)), images.size
        sizes = []  # After each step that may change them.
        for turn in range(len(self.transforms)):
            for number, step in enumerate(self.transforms):
                before = images.sides
                size = _apply_where([step], images, random, equal(order[turn], number))
                if images.sides is not before:
                    sizes.append(size)
            if any(size != first_size for size in sizes):
                images.size = None
        return sizes or [first_size]


def _adopt(transforms: object) -> list[Step]:
    if not isinstance(transforms, Sequence | torch.nn.ModuleList) or not all(map(callable, transforms)):
        raise TypeError(f"transforms must be a sequence of callables, not {transforms!r}")
    steps: list[Step] = [Compose(list(step)) if _is_pipeline(step) else step for step in transforms]
    for step in steps:
        if not isinstance(step, Transform):
            _check_foreign(step)
            make_known(step)
    return steps


def _is_pipeline(step: object) -> TypeGuard[torch.nn.Sequential]:
    """Whether it is a `Sequential` of transforms. As a user's step, that would leave seeds and targets behind."""
    if type(step) is not torch.nn.Sequential or step._forward_hooks or step._forward_pre_hooks:
        return False
    return any(
        isinstance(each, Transform) or type(each).__module__.startswith("torchvision.transforms.") or _is_pipeline(each)
        for each in step
    )


def _check_foreign(step: object) -> None:
    reject_torchvision(step)
    if isinstance(step, type):
        raise TypeError(f"{step.__name__} is a class; write {step.__name__}() to make a transform")


def reject_torchvision(step: object) -> None:
    if type(step).__module__.startswith("torchvision."):
        raise TypeError(
            f"torchvision's {type(step).__name__} would make one draw for the whole batch; "
            "use its namesake in torch_rocal.transforms, or from_torchvision"
        )
