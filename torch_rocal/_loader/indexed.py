"""The fast path: datasets whose samples can be found without running their `__getitem__`."""

import dataclasses
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset, default_collate

from torch_rocal._codecs.codec import Samples
from torch_rocal._codecs.inputs import Inputs, concatenate, from_paths
from torch_rocal._engine.groups import Column, Group
from torch_rocal._loader.selections import are_same, as_indices, sample_count
from torch_rocal._loader.watch import Watch
from torch_rocal._loader.work import Objects, Rows, Slot, Work
from torch_rocal._plan.objects import Columnar, MaskColumn
from torch_rocal.readers._base import READ_FILES, Reader, Reading, Stored, out_of_range
from torch_rocal.readers._columns import Columns, join, map_columns, row
from torch_rocal.readers._joined import Joined
from torch_rocal.readers._joint import Joint
from torch_rocal.transforms._base import Transform, columns_of
from torch_rocal.transforms._torchvision import Translation
from torch_rocal.transforms._values import Identity

Indices = NDArray[np.int64]

_IDENTITY = Identity()


class NotIndexedError(Exception):
    """Says why the dataset's own code has to run."""


@dataclasses.dataclass
class Piece:
    """The samples of a batch that come from one store."""

    places: Indices
    inputs: Samples
    targets: Columns
    transform: Transform | None
    is_torchvisions: bool = False  # Then `targets` is a list that is yet to be collated.
    target_transform: Callable[[Any], Any] | None = None  # Which that has yet to take.
    objects: Columnar | None = None  # Which `targets` then stand for.

    @property
    def views(self) -> int:
        return self.transform._views if isinstance(self.transform, Transform) else 0


# Takes the indices of some samples, their places in the batch, and the keys of the whole batch.
Finder = Callable[[Indices, Indices, Indices], Iterator[Piece]]


class Index:
    """A dataset as it is now. Raises `NotIndexedError` for one whose samples this could get wrong."""

    def __init__(
        self,
        dataset: Any,
        *,
        collates: bool,
        takes_pil: bool,
        takes_objects: bool = False,
        earlier: "Index | None" = None,
    ) -> None:
        """Unless it `collates`, it gives single samples. With `takes_pil`, their taker may want PIL images.

        With `takes_objects`, their taker can follow a `Columnar`. Its readers go on from where those of an
        `earlier` one are.
        """
        self.watch = Watch()
        self._checks: list[Callable[[], bool]] = []  # Of the batch that is being found.
        self._collates, self._takes_pil, self._takes_objects = collates, takes_pil, takes_objects
        self._columns: dict[int, list[Column]] = {}  # Of the transforms whose ops serve every batch.
        self.transforms: dict[int, Transform | None] = {}
        self.ways: set[str] = set()  # How the samples of the stores are got.
        self.takes_bundles = True  # Whether its readers may be asked for several batches at once, and again.
        self._dataset = dataset
        self._readings: dict[int, Reading] = {} if earlier is None else earlier._readings
        self._kinds: set[str] = set()
        self._common_sizes: set[object] = set()
        self._find = self._resolve(dataset)
        if len(self._kinds) > 1:
            raise ValueError(f"one dataset cannot hold {' and '.join(sorted(self._kinds))}")

    @property
    def reads_ahead(self) -> bool:
        return any(reading.expect for reading in self._readings.values())

    @property
    def blocks(self) -> Any:
        """Those of a dataset that is one uncounted reader."""
        return self._readings[id(self._dataset)].blocks

    def expect(self, indices: Indices, dataset: Any = None) -> None:
        """Tells the readers which samples will be asked for, in order."""
        dataset = self._dataset if dataset is None else dataset
        if isinstance(dataset, Subset):
            self.expect(as_indices(dataset.indices)[indices] % sample_count(dataset.dataset), dataset.dataset)
        elif isinstance(dataset, Joined | ConcatDataset):
            for part, (start, end) in zip(
                dataset.datasets, itertools.pairwise([0, *dataset.cumulative_sizes]), strict=True
            ):
                self.expect(indices[(indices >= start) & (indices < end)] - start, part)
        elif (reading := self._readings.get(id(dataset))) and reading.expect:
            reading.expect(indices)

    def work(self, indices: Indices | Sequence[Any], keys: Indices) -> Work:
        """`keys` are those of the samples' draws, which a reader of random clips needs."""
        found, self._checks = as_indices(indices), []
        work = self._work(found, keys)
        work.indices, work.checks = found, self._checks
        return work

    def _work(self, indices: Indices, keys: Indices) -> Work:
        count = len(indices)
        pieces = list(self._find(indices, np.arange(count), keys))
        groups = self._groups(pieces)
        views = {piece.views for piece in pieces} or {0}
        if len(views) > 1:
            raise ValueError("the parts of the dataset must all make the same number of views of an image")
        slots = tuple(map(Slot, range(views.pop())))
        images, columns = slots or Slot(0), list(slots) or Slot(0)
        if self._collates and pieces and not any(piece.is_torchvisions for piece in pieces):
            found = pieces[0].targets
            if len(pieces) > 1:
                found = join([piece.targets for piece in pieces], np.concatenate([p.places for p in pieces]).argsort())
            in_batch = functools.partial(_in_batch, are_masks=isinstance(pieces[0].objects, MaskColumn))
            return Work([columns, map_columns(in_batch, found)], count, groups)
        targets = [None] * count
        for piece in pieces:
            for number, place in enumerate(piece.places.tolist()):
                targets[place] = piece.targets[number] if piece.is_torchvisions else row(piece.targets, number)  # type: ignore[index]
        if any(piece.target_transform for piece in pieces):
            calls = {place: piece.target_transform or _same for piece in pieces for place in piece.places.tolist()}
            late: list[Any] = [functools.partial(calls[place], target) for place, target in enumerate(targets)]
            return Work([columns] if self._collates else [(images,)] * count, count, groups, self._collates, late=late)
        if self._collates:
            return Work([columns, default_collate(targets)], count, groups)
        has_targets = any(piece.objects for piece in pieces)
        return Work([(images, target) for target in targets], count, groups, collated=False, has_targets=has_targets)

    def _groups(self, pieces: list[Piece]) -> list[Group]:
        """Files that take the same transform are decoded together, whichever store they are from."""
        alike: dict[object, list[Piece]] = {}
        for piece in pieces:
            joins = isinstance(piece.inputs, Inputs) and piece.objects is None
            alike.setdefault((piece.transform, piece.is_torchvisions) if joins else id(piece), []).append(piece)
        groups = []
        for first, *others in alike.values():
            places, inputs, columns = first.places, first.inputs, self._columns.get(id(first.transform))
            if others:
                places = np.concatenate([each.places for each in (first, *others)])
                inputs = concatenate([each.inputs for each in (first, *others)])  # type: ignore[misc]
            if columns is None:
                columns = columns_of(first.transform)
                if not isinstance(first.transform, Transform) or first.transform._is_ours():
                    self._columns[id(first.transform)] = columns
            if first.objects is not None:
                columns = [dataclasses.replace(columns[0], passed={0: first.objects})]
            groups.append(
                Group(
                    places, inputs, columns, None, first.is_torchvisions, len(pieces) == 1, len(self._common_sizes) > 1
                )
            )
        return groups

    def _resolve(self, dataset: Any) -> Finder:
        folder = sys.modules.get("torchvision.datasets.folder")  # Not loaded means that this is none of its datasets.
        if isinstance(dataset, Reader):
            _check_not_overridden(dataset, Reader, "__iter__")
            return self._concatenation(dataset) if isinstance(dataset, Joined) else self._reader(dataset)
        if isinstance(dataset, Subset):
            _check_not_overridden(dataset, Subset)
            if getattr(dataset.dataset, "_shard", None) is not None:
                raise TypeError("a Subset cannot index a sharded reader; the loader shards the Subset by itself")
            return self._subset(dataset)
        if isinstance(dataset, ConcatDataset):
            _check_not_overridden(dataset, ConcatDataset)
            return self._concatenation(dataset)
        if folder and isinstance(dataset, folder.DatasetFolder):
            _check_not_overridden(dataset, folder.DatasetFolder)
            is_default = (
                dataset.loader is folder.default_loader and sys.modules["torchvision"].get_image_backend() == "PIL"
            )
            if not is_default and dataset.loader is not folder.pil_loader:
                raise NotIndexedError(f"{type(dataset).__name__} has a custom loader")
            return self._folder(dataset)
        raise NotIndexedError(f"{type(dataset).__name__} has a __getitem__ or __iter__ of its own")

    def _reader(self, reader: Any) -> Finder:
        assert isinstance(reader, Stored)
        takes_objects = self._takes_objects and not (reader._works_by_sample and type(reader._own_transform()) is Joint)
        read_objects = reader._object_reading() if takes_objects else None
        if reader._works_by_sample and read_objects is None:
            raise NotIndexedError(reader._works_by_sample)
        self.ways.add(reader._way)
        self._kinds.add(reader._kind)
        self._common_sizes.add(reader._common_size)
        if id(reader.transform) not in self.transforms:
            self.transforms[id(reader.transform)] = reader._translate()
        transform = self.transforms[id(reader.transform)]
        self.watch.transform(reader)
        if id(reader) not in self._readings:
            self._readings[id(reader)] = reader._start_reading()
        read, expect, takes_keys, _ = self._readings[id(reader)]
        self.takes_bundles &= expect is None and not reader._counts_steps
        count = sys.maxsize if reader._is_uncounted else reader._count()

        def find(indices: Indices, places: Indices, keys: Indices) -> Iterator[Piece]:
            if (outside := (indices < -count) | (indices >= count)).any():
                raise out_of_range(indices[outside][0], count)
            if read_objects is not None:
                inputs, objects = read_objects(indices % count)
                yield Piece(places, inputs, [Objects] * len(places), transform or _IDENTITY, objects=objects)
            else:
                found = read(indices % count, keys[places]) if takes_keys else read(indices % count)
                yield Piece(places, *found, transform)

        return find

    def _folder(self, dataset: Any) -> Finder:
        self.ways.add(READ_FILES)
        self._kinds.add(Stored._kind)
        if id(dataset.transform) not in self.transforms:
            self.transforms[id(dataset.transform)] = self._translate(dataset.transform)
        transform, samples = self.transforms[id(dataset.transform)], dataset.samples
        target_transform = dataset.target_transform
        self.watch.transform(dataset)
        self.watch.attributes(dataset, "samples", "loader", "target_transform")

        def find(indices: Indices, places: Indices, keys: Indices) -> Iterator[Piece]:
            paths, targets = zip(*self._look_up(samples, indices), strict=True)
            inputs = from_paths(list(map(os.fsdecode, paths)))
            yield Piece(places, inputs, list(targets), transform, True, target_transform)

        return find

    def _subset(self, subset: Subset[Any]) -> Finder:
        inner, chosen = self._resolve(subset.dataset), subset.indices
        self.watch.attributes(subset, "dataset", "indices")
        if isinstance(chosen, list):
            return lambda indices, places, keys: inner(as_indices(self._look_up(chosen, indices)), places, keys)
        array = as_indices(chosen)

        def find(indices: Indices, places: Indices, keys: Indices) -> Iterator[Piece]:
            found = array[indices]
            self._checks.append(lambda: np.array_equal(array[indices], found))
            return inner(found, places, keys)

        return find

    def _look_up(self, items: Sequence[Any], indices: Indices) -> list[Any]:
        """The program may change them in place before their batch is due."""
        numbers = indices.tolist()
        found = list(map(items.__getitem__, numbers))
        self._checks.append(
            lambda: max(numbers, default=-1) < len(items) and are_same(list(map(items.__getitem__, numbers)), found)
        )
        return found

    def _translate(self, transform: object) -> Transform:
        try:
            translation = Translation(torch.nn.Identity() if transform is None else transform)
        except TypeError as error:
            raise NotIndexedError(f"its transform cannot be translated: {error}") from error
        if not translation.gives_tensors and self._takes_pil:
            raise NotIndexedError("its collate_fn is given PIL images")
        return translation.transform._as_it_is_now()

    def _concatenation(self, dataset: Any) -> Finder:
        finders, starts = [self._resolve(part) for part in dataset.datasets], np.array([0, *dataset.cumulative_sizes])
        self.watch.attributes(dataset, "datasets")

        def find(indices: Indices, places: Indices, keys: Indices) -> Iterator[Piece]:
            indices = np.where(indices < 0, indices + starts[-1], indices)
            parts = starts.searchsorted(indices, "right") - 1
            if ((parts < 0) | (parts >= len(finders))).any():
                raise IndexError(f"an index is out of range for a dataset of {starts[-1]} samples")
            for part in np.unique(parts).tolist():
                yield from finders[part](indices[parts == part] - starts[part], places[parts == part], keys)

        return find


def _same(target: Any) -> Any:
    return target


def _in_batch(column: NDArray[Any] | list[Any], *, are_masks: bool) -> Any:
    return Rows(column, are_masks) if isinstance(column, list) else torch.from_numpy(column)


def _check_not_overridden(dataset: object, base: type, *more: str) -> None:
    for name in ("__getitem__", "__getitems__", *more):
        if getattr(type(dataset), name, None) is not getattr(base, name, None):
            raise NotIndexedError(f"{type(dataset).__name__} overrides {name}")
