"""Transforms that torch or the user's own code carries out."""

from collections.abc import Callable
from typing import Any

import torch

from torch_rocal._batch import Images, from_list
from torch_rocal._decode.shipping import make_known
from torch_rocal._plan.pending import Pending
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._base import Transform, call_with_batch
from torch_rocal.transforms._random import Random


class Lambda(Transform):
    """Calls `lambd` with each image by itself, as a tensor on its device. It must not change its argument.

    `types`, if given, must include one that images have: `torch.Tensor`, or torchvision's `Image` or `Video`.
    """

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"lambd must be callable, not {lambd!r}")
        if types and not any(kind.__name__ in ("object", "Tensor", "Image", "Video") for kind in types):
            raise ValueError(f"Lambda is called with images alone, so it cannot be limited to {types}")
        make_known(lambd)
        self.lambd, self.types = lambd, types or (object,)

    def _apply_to(self, images: Pending, random: Random) -> None:
        call_with_batch(self._call_with_each, images, self)

    def _call_with_each(self, batch: Images) -> Images:
        if isinstance(batch, torch.Tensor) and batch.dim() == 3:
            return self.lambd(batch)
        results = [self.lambd(image) for image in batch]
        for result in results:
            if not isinstance(result, torch.Tensor) or result.dim() not in (3, 4):
                found = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
                raise TypeError(f"a Lambda must return an image of (C, H, W), not {found}")
        if not results:
            return batch
        is_dense = isinstance(batch, torch.Tensor) and all(each.shape == results[0].shape for each in results)
        return torch.stack(results) if is_dense else from_list(results)


class LinearTransformation(Transform):
    """Flattens each image, subtracts `mean_vector`, and multiplies by `transformation_matrix`, as whitening does."""

    transformation_matrix: torch.Tensor
    mean_vector: torch.Tensor

    def __init__(self, transformation_matrix: torch.Tensor, mean_vector: torch.Tensor) -> None:
        super().__init__()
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
    """Takes `num_samples` evenly spaced frames of each clip."""

    _changes_format = True

    def __init__(self, num_samples: int) -> None:
        super().__init__()
        self.num_samples = arguments.integer(num_samples, "num_samples", 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        call_with_batch(self._subsample, images, self)

    def _subsample(self, clips: Images) -> Images:
        if not isinstance(clips, torch.Tensor) or clips.dim() != 5:
            raise ValueError("UniformTemporalSubsample takes clips of (N, T, C, H, W)")
        return clips.index_select(
            1, torch.linspace(0, clips.shape[1] - 1, self.num_samples, device=clips.device).long()
        )
