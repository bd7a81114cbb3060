"""Tells whether a user's step leaves each pixel in its place, from the operators that it calls.

Targets cannot follow such a step. So an operator that is given pixels counts as moving them unless it is known not to.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from torch_rocal._batch import ImageBatch, Images, parts_of
from torch_rocal._plan.running import count_of, sizes_of
from torch_rocal.transforms._inputs import checked

# These keep the order of the values, but torch does not tag them as pointwise. `detach` is not here, since it is all
# that shows of a conversion to NumPy.
_IN_ORDER = {
    *("_to_copy", "copy", "alias", "view", "_unsafe_view", "unsqueeze", "squeeze", "expand"),
    *("floor_divide", "masked_fill", "fill", "zero", "normal", "uniform", "bernoulli", "poisson"),
}
# These pick or join images and channels, if they take and give whole planes.
_PICKS = {"select", "unbind"}
_OF_PLANES = {*_PICKS, "cat", "stack", "repeat"}
_CUTS = {"slice", "split", "split_with_sizes"}  # A part of the batch could be mixed with another.
_GEOMETRIC_OPS = {"crop", "pad", "flip", "resize", "warp", "project", "paste"}  # Of a `Pending`.
_ALL, _SEVERAL = -1, -2
_MIXES = "it may give one image the pixels of another"


def refusing_moves(step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A result of another type or size is left to the caller, which can say more about that."""

    def call(images: Images) -> Any:
        with _Stillness(images) as stillness:
            result = step(images)
        is_alike = isinstance(result, Images) and sizes_of(checked(result)).equal(sizes_of(images))
        if is_alike and (doubt := stillness.doubt_about(result)):
            raise TypeError(
                f"{step!r} may move pixels, since {doubt}, and their boxes, masks and keypoints cannot follow it. "
                "Use one of our transforms, or a function of the image and the target as the whole transform; "
                "or, if it moves none, put it in transforms.ImageOnly"
            )
        return result

    return call


class _Stillness(TorchDispatchMode):
    """Notes whose pixels each tensor has: the number of one image, or `_ALL` for the whole batch in its order."""

    def __init__(self, batch: Images) -> None:
        super().__init__()
        self._sizes, self._count = set(map(tuple, sizes_of(batch).tolist())), count_of(batch)
        self._of_storages = weakref.WeakKeyDictionary({parts_of(batch)[0].untyped_storage(): _ALL})
        self._of_tensors = WeakIdKeyDictionary()  # A view may show one image of its storage.
        images = batch if isinstance(batch, ImageBatch) else ()
        self._at_addresses = {image.data_ptr(): number for number, image in enumerate(images)}
        self._doubt = ""

    def doubt_about(self, result: Images) -> str:
        """Why its pixels may have moved, or nothing."""
        if not (owners := self._owners_of(parts_of(result)[0])):
            return self._doubt or "torch does not compute its result from its argument"
        return self._doubt or ("" if owners == [_ALL] else _MIXES)

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        options, name = options or {}, operator.overloadpacket.__name__.removesuffix("_")
        if self._doubt or name.startswith("new_") or not (given := self._owners_of((arguments, options))):
            return operator(*arguments, **options)
        if torch.is_inference_mode_enabled():  # Only there do operators such as `reshape` come undivided.
            with self:
                if (result := operator.decompose(*arguments, **options)) is not NotImplemented:
                    return result
        result = operator(*arguments, **options)
        if operator.name() == "torch_rocal::transform":  # It takes its ops' names first, and writes its output.
            self._note(name, arguments, given, [arguments[-2]])
            if not _GEOMETRIC_OPS.isdisjoint(arguments[0].split()):
                self._doubt = "it calls a geometric transform"
        elif torch.Tag.reduction not in operator.tags or self._are_planes(result):
            self._note(name, arguments, given, _tensors(result))
            if not self._is_still(name, operator.tags, arguments, result):
                self._doubt = "it calls detach or converts to NumPy" if name == "detach" else f"it calls {name}"
        return result

    def _note(self, name: str, arguments: Any, given: list[int], made: list[torch.Tensor]) -> None:
        if name in _PICKS and self._is_batch_axis(*arguments[:2]):
            owners = [arguments[2] % self._count] if name == "select" else list(range(self._count))
        elif name == "as_strided" and self._count > 1:
            owners = [self._at_addresses.get(made[0].data_ptr(), _SEVERAL)]
        elif name in ("stack", "cat") and given == list(range(self._count)) and _is_first_axis(made[0], *arguments[1:]):
            owners = [_ALL]
        else:
            owners = [given[0] if len(set(given)) == 1 else _SEVERAL] * len(made)
        for tensor, owner in zip(made, owners, strict=True):
            self._of_storages.setdefault(tensor.untyped_storage(), owner)
            self._of_tensors[tensor] = owner
        if _SEVERAL in owners:
            self._doubt = _MIXES

    def _is_still(self, name: str, tags: list[torch.Tag], arguments: Any, result: Any) -> bool:
        if name in _CUTS:
            whole = arguments[0].shape
            return all((each.shape[:-3], each.shape[-2:]) == (whole[:-3], whole[-2:]) for each in _tensors(result))
        if name in _PICKS and not self._may_pick(*arguments[:2]):
            return False
        if name in _OF_PLANES:
            return self._are_planes((arguments, result))
        if name == "as_strided":  # As an `ImageBatch` gives its images.
            return self._are_planes(result)
        if name == "index" and not self._owners_of(arguments[0]):  # A table of levels.
            return True
        if name in ("flip", "index"):
            return self._are_planes((arguments[0], result)) and _is_of_channels(name, *arguments)
        is_tagged = torch.Tag.pointwise in tags or torch.Tag.reduction in tags
        return is_tagged or name in _IN_ORDER or name.endswith("_like")

    def _may_pick(self, images: torch.Tensor, axis: int = 0) -> bool:
        """Images or channels, but not a clip's frames, whose order is not followed."""
        return self._is_batch_axis(images, axis) or axis % images.dim() == images.dim() - 3 or images.shape[axis] == 1

    def _is_batch_axis(self, images: torch.Tensor, axis: int = 0) -> bool:
        return self._count > 1 and _is_first_axis(images, axis) and self._owners_of(images) == [_ALL]

    def _are_planes(self, values: Any) -> bool:
        return all(each.shape[-2:] in self._sizes for each in _tensors(values))

    def _owners_of(self, values: Any) -> list[int]:
        """Of the tensors among them that have pixels."""
        dense = [each for each in _tensors(values) if each.layout == torch.strided]
        found = (self._of_tensors.get(each, self._of_storages.get(each.untyped_storage())) for each in dense)
        return [owner for owner in found if owner is not None]


def _is_first_axis(images: torch.Tensor, axis: int = 0) -> bool:
    return axis % images.dim() == 0


def _tensors(values: Any) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]


def _is_of_channels(name: str, images: torch.Tensor, how: list[Any]) -> bool:
    dimensions = how if name == "flip" else [place for place, index in enumerate(how) if index is not None]
    return [each % images.dim() for each in dimensions] == [images.dim() - 3]
