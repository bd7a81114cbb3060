"""Calls code that is not ours with a batch, in the middle of a pipeline."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from torch_rocal._batch import NATIVE_DTYPES, ImageBatch, Images, as_ragged, merge, take
from torch_rocal._errors import SampleError
from torch_rocal._plan.geometry import Size
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.running import count_of, sizes_of
from torch_rocal.transforms._inputs import checked

_NAMES_OF_TARGETS = ("target", "mask", "seg", "label", "box", "bbox", "ann", "gt")


def takes_a_target(function: Callable[..., Any]) -> bool:
    """Otherwise it is a step for whole batches of images, and any further parameter is an option."""
    try:
        parameters = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:
        return False
    for place, each in enumerate(parameters.parameters.values()):
        if each.kind is each.VAR_POSITIONAL:
            return True
        if place == 1:
            is_positional = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            return is_positional and (each.default is each.empty or each.name.lower().startswith(_NAMES_OF_TARGETS))
    return False


def call_with_batch(function: Callable[[Any], Any], images: Pending, culprit: object) -> None:
    """Runs the steps so far, and goes on from what `function` makes of the images that steps apply to."""
    batch = images.settle()
    result = _call_with_batch(function, images, batch, culprit)
    if images.targets is not None and not torch.equal(before := sizes_of(batch), after := sizes_of(result)):
        number = int((before != after).any(1).nonzero()[0])
        raise SampleError(
            number,
            f"went from {tuple(before[number].tolist())} to {tuple(after[number].tolist())} "
            f"in {culprit!r}, which its boxes, masks and keypoints cannot follow",
        )


def _call_with_batch(function: Callable[[Any], Any], images: Pending, batch: Images, culprit: object) -> Images:
    def call(batch: Images) -> Images:
        result = function(batch)
        if not isinstance(result, torch.Tensor | ImageBatch):
            raise TypeError(f"{culprit!r} must return a tensor or an ImageBatch, not {type(result).__name__}")
        if count_of(checked(result)) != count_of(batch):
            raise ValueError(f"{culprit!r} turned {count_of(batch)} images into {count_of(result)}")
        return checked(result)

    where = None if images.where is None else images.evaluate(images.where)[:, 0] != 0
    if where is None or (isinstance(batch, torch.Tensor) and batch.dim() == 3):
        images.restart(result := call(batch) if where is None or where else batch)
        return result
    chosen, others = where.nonzero()[:, 0], (~where).nonzero()[:, 0]
    # The kind of result must not depend on the draws, so the step is taken to keep the size unless it is seen not to.
    parts = [(others.numpy(), take(batch, others))]
    size = images.size if batch.dtype in NATIVE_DTYPES else None
    if len(chosen):
        result = call(_at_size(take(batch, chosen), size))
        parts.append((chosen.numpy(), result))
        if not isinstance(result, torch.Tensor) or tuple(result.shape[-2:]) != size:
            size = None
    if len({part.shape[1:] if isinstance(part, torch.Tensor) else None for _, part in parts}) > 1:
        parts = [(places, as_ragged(part) if isinstance(part, torch.Tensor) else part) for places, part in parts]
    images.restart(result := merge(parts))
    images.size = images.size or size
    return result


def _at_size(batch: Images, size: Size | None) -> Images:
    """A tensor if the steps fix `size` for these images, though the rest of their batch may differ."""
    if size is None or isinstance(batch, torch.Tensor):
        return batch
    images = Pending(batch)
    images.set_size(size)
    return images.finish()
