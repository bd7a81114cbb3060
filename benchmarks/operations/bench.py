"""Holds the resident batch, and times an operation on it in each of the three libraries."""

import importlib.metadata
import itertools
from functools import partial

import numpy as np
import torch
from torch.utils import _pytree as pytree

from benchmarks.operations.catalogue import CLASSES, Case, Operation
from benchmarks.operations.timing import Call, Copy, gpu_time, wall_time, window
from benchmarks.run import describe_machine
from benchmarks.trial import Result, default_device
from torch_rocal import ImageBatch, transforms
from torch_rocal._cli.photos import paint
from torch_rocal._ops import ops

PAINTINGS = 16
UNEVEN_CALLS = 8  # The least in a window.
PEER_WINDOW = 4  # As a multiple of ours, since their calls are longer.


class Bench:
    def __init__(self, batch: int, size: int, seconds: float) -> None:
        self.size, self.seconds, self.device = size, seconds, default_device()
        ops(self.device)  # Compiles, if it has to.
        torch.manual_seed(0)
        random = np.random.default_rng(0)
        paintings = torch.from_numpy(np.stack([paint(size, size, random) for _ in range(min(batch, PAINTINGS))]))
        pixels = paintings.to(self.device)[torch.arange(batch) % PAINTINGS].permute(0, 3, 1, 2).contiguous()
        self.images = {"uint8": pixels, "float32": pixels / 255}
        self.labels = torch.randint(CLASSES, (batch,)).to(self.device)
        self.copy = Copy(self.device)

    def describe(self) -> Result:
        peers = {name: _version(name) for name in ("torchvision", "kornia")}
        return describe_machine() | peers | {"copy_bytes_per_second": self.copy.bytes_per_second}

    def ours(self, operation: Operation, dtype: str) -> Result:
        inputs = self._inputs(operation, dtype)
        call = partial(operation.ours(transforms, Case(self.size, inputs[0].dtype)), *inputs)
        moved = round(operation.reads * _bytes(inputs)) + _bytes(call())
        result = wall_time(call, self.device, self.seconds)
        on_gpu = gpu_time(call, result["value"], self.copy) if self.device.type == "cuda" else None
        share = moved / (on_gpu or result["value"]) / self.copy.bytes_per_second
        return result | {"gpu_seconds": on_gpu, "bytes": moved, "bandwidth_share": share}

    def torchvision(self, operation: Operation, dtype: str) -> Result:
        """One call a sample. It times as many samples as fit in the windows, and does not stack the results."""
        from torchvision.transforms import v2

        images, *others = self._inputs(operation, dtype)
        transform = operation.torchvision(v2, Case(self.size, images.dtype))
        if operation.torchvision_in_pairs:
            pairs = itertools.cycle(zip(images.split(2), others[0].split(2), strict=True))
            return self._peer(lambda: transform(*next(pairs)), operation, scale=-(-len(images) // 2))
        if operation.inputs == "labelled":
            return self._peer(partial(transform, images, *others), operation)
        samples = itertools.cycle((images.cpu() if operation.torchvision_on_host else images).unbind())
        return self._peer(lambda: transform(next(samples)), operation, scale=len(images))

    def kornia(self, operation: Operation, dtype: str) -> Result:
        """Kornia draws on the host unless it is moved. That suits a few numbers but not noise, so both are tried."""
        from kornia import augmentation

        inputs, least_calls = self._inputs(operation, dtype), _least_calls(operation)
        calls, tried, errors = {}, {}, {}
        for place in dict.fromkeys(["cpu", self.device.type]):
            try:
                transform = operation.kornia(augmentation, Case(self.size, inputs[0].dtype))
                calls[place] = partial(transform if place == "cpu" else transform.to(self.device), *inputs)
                tried[place] = min(window(calls[place], least_calls, self.device) for _ in range(2))
            except Exception as error:
                errors[place] = f"{type(error).__name__}: {error}"
        for place in sorted(tried, key=tried.__getitem__):
            try:
                return self._peer(calls[place], operation) | {"draws_on": place, "sweep": tried | errors}
            except Exception as error:  # A policy may fail on a draw that the trial did not make.
                errors[place] = f"{type(error).__name__}: {error}"
        return {"error": errors["cpu"], "sweep": errors}

    def _peer(self, call: Call, operation: Operation, scale: int = 1) -> Result:
        seconds = PEER_WINDOW * self.seconds
        return wall_time(call, self.device, seconds, least_calls=_least_calls(operation), scale=scale)

    def _inputs(self, operation: Operation, dtype: str) -> tuple[torch.Tensor, ...]:
        images = self.images[dtype]
        if operation.inputs == "grey":
            return (images[:, :1].contiguous(),)
        if operation.inputs == "pair":
            return images, images.roll(1, 0)
        return (images, self.labels) if operation.inputs == "labelled" else (images,)


def _least_calls(operation: Operation) -> int:
    return UNEVEN_CALLS if operation.uneven else 1


def _bytes(nest: object) -> int:
    """Without any padding in a ragged batch."""
    leaves = pytree.tree_leaves(nest, lambda leaf: isinstance(leaf, ImageBatch))
    return sum(
        int(leaf.sizes.prod(1).sum()) * len(leaf[0]) * leaf.dtype.itemsize
        if isinstance(leaf, ImageBatch)
        else leaf.nbytes
        for leaf in leaves
    )


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
