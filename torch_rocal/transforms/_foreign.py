"""Transforms that torch or the user's own code carries out."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_rocal._batch import Images, frames_in, from_list
from torch_rocal._lazy.shipping import make_known
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._targets.values import PICTURES, SPATIAL, Target, kind_of
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._batch_calls import call_with_batch
from torch_rocal.transforms._stillness import refusing_moves

_IMAGE_TYPES = {"object", "Tensor", "TVTensor", *PICTURES}


def _names(kind: type) -> set[str]:
    """Its own, and that of the type in `tv_tensors` which it derives from."""
    if not isinstance(kind, type):
        raise TypeError(f"types must be classes, not {kind!r}")
    return {kind.__name__} | ({base.__name__ for base in kind.__mro__} & {*SPATIAL, *PICTURES})


class Lambda(Transform):
    """Calls a function with each image by itself, as a tensor of (C, H, W), or (T, C, H, W) for a clip, on its device.

    That costs kernel launches for every image. A function that can take a whole batch is faster as a plain step of a
    `Compose`, whose rules for a step of your own hold here too, but for those about targets.

    Args:
        lambd: The function. It must return a tensor, and must not change its argument.
        *types: The types to call it with. By default it is called with each sample's boxes, masks and keypoints too, as
            in torchvision, so a random function draws anew for each. `tv_tensors.Image` or `tv_tensors.Video` limits it
            to the images, whatever type those have.
    """

    _is_version_1 = False  # Torchvision's first knows no targets, so it is checked like a plain step.

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"lambd must be callable, not {lambd!r}")
        if types and not any(_names(kind) & {*_IMAGE_TYPES, *SPATIAL} for kind in types):
            raise ValueError(
                f"Lambda is called with images and their targets alone, so it cannot be limited to {types}"
            )
        make_known(lambd)
        self.lambd, self.types = lambd, types or (object,)

    def _apply_to(self, images: Pending, random: Random) -> None:
        if self._is_version_1 and images.targets:
            return call_with_batch(functools.partial(_call_with_each, refusing_moves(self.lambd)), images, self)
        if any(_names(kind) & _IMAGE_TYPES for kind in self.types):
            call_with_batch(functools.partial(_call_with_each, self.lambd), images, self)
        if (targets := images.targets) and any(
            _names(kind) & {"object", "Tensor", "TVTensor", *SPATIAL} for kind in self.types
        ):
            images.settle()
            chosen = images.evaluate(images.chosen())[:, 0].tolist()
            targets.change(lambda each, n: self._call_with_target(each) if chosen[n] and self._takes(each) else each)

    def _takes(self, target: Target) -> bool:
        return target.kind in SPATIAL and issubclass(target.cls, self.types)

    def _call_with_target(self, target: Target) -> Target:
        """A plain tensor, which is what most operations on `tv_tensors` give, takes the type that it was made from."""
        result = self.lambd(dataclasses.replace(target, is_pure=False).tensor())
        if not isinstance(result, torch.Tensor) or kind_of(result) not in (None, target.kind):
            raise TypeError(f"a Lambda that is given {target.kind} must return that, not {type(result).__name__}")
        changed = Target.of(result)
        return target.holding(changed.data, **(changed.attributes if kind_of(result) else {}))


def _call_with_each(function: Callable[[Any], Any], batch: Images) -> Images:
    if isinstance(batch, torch.Tensor) and batch.dim() == 3:
        return function(batch)
    results = [function(image) for image in batch]
    for result in results:
        if not isinstance(result, torch.Tensor) or result.dim() not in (3, 4):
            found = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
            raise TypeError(f"a Lambda must return an image of (C, H, W), not {found}")
    if not results:
        return batch
    is_dense = isinstance(batch, torch.Tensor) and all(each.shape == results[0].shape for each in results)
    return torch.stack(results) if is_dense else from_list(results)


class LinearTransformation(Transform):
    """Flattens each image, subtracts a vector, multiplies by a matrix and restores the shape, as whitening does.

    All images must have the same size, with D = C x H x W values.

    Args:
        transformation_matrix: A (D, D) tensor, which multiplies the flattened image from the right.
        mean_vector: The (D,) tensor to subtract first.
    """

    transformation_matrix: torch.Tensor
    mean_vector: torch.Tensor

    def __init__(self, transformation_matrix: torch.Tensor, mean_vector: torch.Tensor) -> None:
        super().__init__()
        if not isinstance(transformation_matrix, torch.Tensor) or not isinstance(mean_vector, torch.Tensor):
            raise TypeError("transformation_matrix and mean_vector must be tensors")
        if mean_vector.dim() != 1 or transformation_matrix.shape != (len(mean_vector),) * 2:
            shapes = f"{tuple(transformation_matrix.shape)} and {tuple(mean_vector.shape)}"
            raise ValueError(f"transformation_matrix must be square and mean_vector as long as its side, not {shapes}")
        self.register_buffer("transformation_matrix", transformation_matrix)
        self.register_buffer("mean_vector", mean_vector)
        make_known(self)

    def _as_it_is_now(self) -> Transform:
        return self  # A worker then sends its name, not its matrix.

    def _apply_to(self, images: Pending, random: Random) -> None:
        call_with_batch(self._multiply, images, self)

    def _multiply(self, batch: Images) -> Images:
        if not isinstance(batch, torch.Tensor) or batch.shape[-3:].numel() != len(self.mean_vector):
            found = tuple(batch.shape[-3:]) if isinstance(batch, torch.Tensor) else "several sizes"
            raise ValueError(f"LinearTransformation takes images of {len(self.mean_vector)} values, not of {found}")
        centred = batch.flatten(-3) - self.mean_vector.to(batch.device)
        return (centred @ self.transformation_matrix.to(centred)).reshape(batch.shape)


class UniformTemporalSubsample(Transform):
    """Takes evenly spaced frames of each clip, from its first frame to its last.

    It takes clips of (N, T, C, H, W) or a `tv_tensors.Video`, and cannot be inside a random container.

    Args:
        num_samples: The number of frames in the result. If a clip has fewer, some are repeated.
    """

    _changes_format = True

    def __init__(self, num_samples: int) -> None:
        super().__init__()
        self.num_samples = arguments.integer(num_samples, "num_samples", 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        call_with_batch(self._subsample, images, self)

    def _subsample(self, clips: Images) -> Images:
        if not frames_in(clips):
            raise ValueError("UniformTemporalSubsample takes clips of (N, T, C, H, W), or a tv_tensors.Video")
        chosen = torch.linspace(0, frames_in(clips) - 1, self.num_samples, device=clips.device).long()
        if isinstance(clips, torch.Tensor):
            return clips.index_select(1, chosen)
        return from_list([clip.index_select(0, chosen) for clip in clips])
