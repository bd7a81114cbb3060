"""Iterators that give JAX's arrays, through DLPack. JAX is imported when one is made."""

import concurrent.futures
import importlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from torch_rocal.compat import _iterator
from torch_rocal.compat._pipeline import Pipeline

__all__ = ["ROCALJaxIterator", "ROCALPeekableIterator"]


class _Shard(_iterator.Batches):
    """One pipeline's part of each batch."""

    _resets = False

    def __init__(self, pipeline: Pipeline, jax: Any) -> None:
        super().__init__(pipeline)
        if self._is_partial:
            raise ValueError("JAX needs batches of one size; choose LAST_BATCH_FILL or LAST_BATCH_DROP")
        self._jax, self._place = jax, self._place_for("JAX", None, 0, lambda: jax.default_backend() == "gpu")

    def _deliver(self, tensors: list[torch.Tensor], count: int) -> list[Any]:
        with torch.cuda.device(self._place.index if self._place.type == "cuda" else -1):  # Torch exports from no other.
            arrays = [self._jax.dlpack.from_dlpack(self._for_dlpack(each, self._place)) for each in tensors]
        if self.loader._reader == "labelReader":
            arrays.append(self._jax.device_put(self._host_labels(count), *arrays[0].devices()))
        return arrays


class ROCALJaxIterator(Iterator[list[Any]]):
    """Gives a list with an array for each output, and then the labels if the reader is `readers.file`.

    The batches of several pipelines are stacked along a new first axis. With a `sharding` they are joined along the
    existing one instead.

    Args:
        sharding: A JAX sharding that gives the first axis to one of this process's devices for each pipeline.
    """

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], sharding: Any = None) -> None:
        self._jax = importlib.import_module("jax")
        self.pipelines: list[Any] = list(pipelines) if isinstance(pipelines, list | tuple) else [pipelines]
        self._shards, self.sharding = [_Shard(each, self._jax) for each in self.pipelines], sharding
        if len(kinds := {(len(each), each.batch_size, len(each.loader._outputs)) for each in self._shards}) != 1:
            raise ValueError(f"the pipelines must agree on their steps, batch size and outputs, not {sorted(kinds)}")
        self.num_devices, self.batch_size = len(self._shards), self._shards[0].batch_size
        if sharding is not None and len(sharding.addressable_devices) != self.num_devices:
            count = len(sharding.addressable_devices)
            raise ValueError(f"the sharding has {count} devices here, but there are {self.num_devices} pipelines")

    def __len__(self) -> int:
        return len(self._shards[0])

    def __next__(self) -> list[Any]:
        batches = [next(shard, None) for shard in self._shards]
        if None in batches:
            self._next_epoch()
            raise StopIteration
        return [self._joined(parts) for parts in zip(*batches, strict=True)]

    def next(self) -> list[Any]:
        """Returns the next batch."""
        return self.__next__()

    def reset(self) -> None:
        """Goes on to the next epoch."""
        self._next_epoch()

    def _next_epoch(self) -> None:
        for shard in self._shards:
            shard.reset()

    def _joined(self, parts: Sequence[Any]) -> Any:
        jax, sharding = self._jax, self.sharding
        if len(shapes := {part.shape for part in parts}) > 1:
            raise ValueError(f"the pipelines' outputs must have the same dimensions, not {sorted(shapes)}")
        if sharding is None:
            devices = [device for part in parts for device in part.devices()]
            if len(parts) == 1:
                return parts[0]
            if len(set(devices)) < len(parts):
                return jax.numpy.stack([jax.device_put(part, devices[0]) for part in parts])
            mesh = jax.sharding.Mesh(devices, "shards")
            sharding, parts = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("shards")), [p[None] for p in parts]
        shape = (len(sharding.device_set) * len(parts[0]), *parts[0].shape[1:])
        if sharding.shard_shape(shape) != parts[0].shape:
            raise ValueError(f"the sharding must deal the first axis, and no other, to all its devices: {sharding}")
        regions = sharding.addressable_devices_indices_map(shape)
        devices = sorted(regions, key=lambda device: regions[device][0].start or 0)
        return jax.make_array_from_single_device_arrays(shape, sharding, list(map(jax.device_put, parts, devices)))


class ROCALPeekableIterator(ROCALJaxIterator):
    """A `ROCALJaxIterator` with the methods of CLU's `PeekableDatasetIterator`.

    Args:
        sharding: As for `ROCALJaxIterator`.
    """

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], sharding: Any = None) -> None:
        super().__init__(pipelines, sharding)
        self._lock = threading.RLock()
        self._peeked: list[Any] | None = None
        self._specs: list[Any] = []

    def __next__(self) -> list[Any]:
        with self._lock:
            batch, self._peeked = self.peek(), None
            return batch

    def peek(self) -> list[Any]:
        """Returns the next batch without taking it."""
        with self._lock:
            if self._peeked is None:
                self._peeked = super().__next__()
                self._specs = [self._jax.ShapeDtypeStruct(each.shape, each.dtype) for each in self._peeked]
            return self._peeked

    def peek_async(self) -> "concurrent.futures.Future[list[Any]]":
        """Returns `peek` as a future. That is done at once, since the loaders work ahead anyway."""
        future: concurrent.futures.Future[list[Any]] = concurrent.futures.Future()
        try:
            future.set_result(self.peek())
        except Exception as error:
            future.set_exception(error)
        return future

    @property
    def element_spec(self) -> list[Any]:
        """The `shape` and the `dtype` of each array in a batch."""
        if not self._specs:
            self.peek()
        return self._specs

    def reset(self) -> None:
        """Goes on to the next epoch, unless this one has only been peeked at."""
        with self._lock:
            # A look at an epoch's first batch does not begin the epoch.
            if self._peeked is None or self._shards[0].loader._built().step > 1:
                self._peeked = None
                self._next_epoch()
