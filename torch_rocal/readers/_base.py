"""What all readers share: serving the stock DataLoader."""

import copy
import itertools
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from torch_rocal._codecs.codec import Samples
from torch_rocal._codecs.inputs import Inputs
from torch_rocal._codecs.raw import Raw, RawInputs
from torch_rocal._keys import check_shard, shuffled
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._plan.objects import Columnar
from torch_rocal.readers._blocks import dealt_in_runs
from torch_rocal.readers._columns import Columns, row
from torch_rocal.readers._joint import Joint
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._batch_calls import takes_a_target
from torch_rocal.transforms._containers import Compose
from torch_rocal.transforms._namesakes import is_torchvisions
from torch_rocal.transforms._torchvision import Translation

Self = TypeVar("Self", bound="Reader")

READ_FILES = "{threads} native threads read the files"
COPY_ARRAYS = "Stored arrays are copied to the device, with no decoder"


class Reader(IterableDataset[Any]):
    """The base of all readers: an index of samples, each an image, a clip or a sound with its target.

    `len(reader)` counts the samples, and `reader[i]` gives one. An image comes as an `EncodedImage`, and a clip or a
    sound is decoded at once. `classes` and `class_to_idx` name the labels, where the data has names.

    `torch_rocal.DataLoader` reads it a batch at a time. In the stock DataLoader it splits itself among the workers, and
    `shuffle`, `shard` and `set_epoch` choose its order.
    """

    _seed: int | None = None
    _shard: tuple[int, int] | None = None
    _epoch: torch.Tensor | None = None
    _has_own_order = False  # Whether `_shuffled` keeps samples together that are stored together.
    _order_depends_on_step = False
    _is_uncounted = False  # Then it has no length, and the loader takes its shards as they come.
    _is_stream = False  # Then it has no index, and `_stream` gives its samples.

    def shuffle(self: Self, seed: int = 0) -> Self:
        """Returns a copy that is read in a random order, which depends on `seed` and on `set_epoch`."""
        twin = copy.copy(self)
        twin._seed = operator.index(seed)
        twin._epoch = torch.zeros((), dtype=torch.int64, device="cpu").share_memory_()  # Persistent workers see it.
        return twin

    def shard(self: Self, rank: int, world_size: int) -> Self:
        """Returns a copy that gives one `rank` of `world_size` its share of each epoch.

        The shares are disjoint, and may differ by a sample.
        """
        twin = copy.copy(self)
        twin._shard = check_shard(rank, world_size)
        return twin

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of a shuffled reader in the stock DataLoader. Ours counts its epochs itself."""
        if self._epoch is not None:
            self._epoch.fill_(epoch)

    def __len__(self) -> int:
        rank, world_size = self._shard or (0, 1)
        return len(range(rank, self._count(), world_size))

    def __iter__(self) -> Iterator[Any]:
        rank, world_size = self._shard or (0, 1)
        if self._is_stream:
            return (make() for make in itertools.islice(self._stream(), rank, None, world_size))
        if self._is_uncounted:
            return self._share(rank, world_size)
        count, worker = self._count(), get_worker_info()
        order = np.arange(count) if self._epoch is None else self._shuffled(self._seed, int(self._epoch), 1)
        if self._has_own_order and world_size > 1:
            runs = order if self._epoch is None else self._shuffled(self._seed, int(self._epoch), 1, 0)
            order = dealt_in_runs(runs, order, world_size)
        mine = order[rank::world_size]
        if worker is not None and self._has_own_order:  # Taking turns, each worker would read all of the store.
            mine = np.array_split(mine, worker.num_workers)[worker.id]
        elif worker is not None:
            mine = mine[worker.id :: worker.num_workers]
        return self._samples(mine)

    def __getitem__(self, index: int) -> Any:
        """Sample number `index` as stored, whatever the order."""
        if self._shard is not None:
            raise TypeError("a sharded reader cannot be indexed, since its share changes with the epoch")
        if isinstance(index, slice):
            raise TypeError("a reader cannot be sliced; use torch.utils.data.Subset")
        index, count = operator.index(index), self._count()
        if not -count <= index < count:
            raise out_of_range(index, count)
        return self._sample(index % count)

    def __add__(self, other: Any) -> Any:
        """`a + b` has the samples of both readers, each with its own transform.

        Images, clips and sounds cannot be mixed. Classes are merged by name, and the result has `classes`,
        `class_to_idx` and `targets` to match. `a` and `b` themselves keep their labels, and a transform that takes
        targets sees its own reader's. `torch.utils.data.ConcatDataset` joins readers without changing any label.

        - If the readers have the same classes, or one has the first few of another's, no label changes.
        - If their classes are in sorted order, as those of folders are, all names are numbered in sorted order. So cat
          and dog, plus dog and fox, get the labels 0, 1, 1 and 2.
        - If they are in another order, as from `classes=` or Parquet, the first reader's come first, and then the new
          names.
        - With COCO's `categories`, the first reader's labels stay. A new name keeps its id if all the new ids are free,
          and otherwise takes the next number. The result has `categories`.
        - Labels without names do not change. They are refused beside readers whose labels must change, or whose classes
          are named by other numbers.

        Names that differ only in case, spacing or a final full stop are refused, unless one reader has both.
        """
        from torch_rocal.readers._joined import Joined  # Which is a reader itself.

        return Joined(self, other) if isinstance(other, Reader) else NotImplemented

    def _count(self) -> int:
        """Of all shards."""
        raise NotImplementedError

    def _sample(self, index: int) -> Any:
        raise NotImplementedError

    def _samples(self, indices: NDArray[np.int64]) -> Iterator[Any]:
        return map(unsharded(self).__getitem__, map(int, indices))

    def _share(self, rank: int, world_size: int) -> Iterator[Any]:
        """Of one that is uncounted, for the stock loader."""
        raise NotImplementedError

    def _stream(self) -> Iterator[Callable[[], Any]]:
        """For each sample of all ranks, a function that makes it. That is valid until the next one is taken."""
        raise NotImplementedError

    def _shuffled(self, seed: int | None, epoch: int, step: int, windows: int = 1) -> NDArray[np.int64]:
        """An epoch's order, of which all ranks together take `step` samples at a time. Saved states depend on this.

        One that has its own order shuffles so many `windows` together. With 0, its blocks follow each other.
        """
        return shuffled(self._count(), seed, epoch)


class Reading(NamedTuple):
    read: Callable[..., tuple[Any, Columns]]
    # Is told what `read` will be asked for, if that is known.
    expect: Callable[[NDArray[np.int64]], None] | None = None
    takes_keys: bool = False  # Whether `read` draws, and so takes the samples' keys after their indices.
    blocks: Any = None  # Of a reader that is uncounted.


class Numbering(NamedTuple):
    """A reader's samples as version 1 of the loader's state counted them."""

    numbers: NDArray[np.int64]  # Each one's number today, or -1 if it is no sample.
    identity: Callable[[int], str]  # These two stand for the reader's own, and count as that version did.
    shuffled: Callable[[int | None, int, int], NDArray[np.int64]]


class Stored(Reader):
    """A reader of one store, whose index is held in arrays."""

    # Why the loader must call `_sample` for each, in workers if it has any, and not `_read`.
    _works_by_sample: str | None = None
    _has_spatial_targets = False  # Boxes, masks or keypoints, which go through its transform.
    _counts_steps = False  # Then `_read` takes exactly one batch at a time.
    _kind = "images"  # One batch has samples of one kind.
    _common_size: object = None  # Of all its clips, if they have one.
    _way = READ_FILES  # How the loader gets its samples, for `explain`. It may ask for the count of `{threads}`.
    _label_name = "labels"  # Where a dict target has what `classes` names, as in "objects.category". Or else "label".
    _other_classes: Mapping[str, list[str]] = {}  # The names of the labels in the target's other columns.
    _translated: tuple[object, Transform | None] = (None, None)

    @property
    def transform(self) -> Callable[..., Any] | None:
        return self._transform

    @transform.setter
    def transform(self, transform: Callable[..., Any] | None) -> None:
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be callable, not {transform!r}; a reader's options are keyword arguments")
        self._transform = transform

    def _read(self, indices: NDArray[np.int64]) -> tuple[Samples, Columns]:
        """Where those samples' images are, and their targets. No index is negative."""
        raise NotImplementedError

    def _sample(self, index: int) -> Any:
        inputs, targets = self._read(np.array([index]))
        assert isinstance(inputs, Inputs | RawInputs)  # The readers of clips and sounds decode a sample themselves.
        source = inputs.source(0)
        if isinstance(source, Raw) and not source.form.is_image:
            return torch.from_numpy(np.array(source.array, source.form.dtype, order="C")), row(targets, 0)
        upright = isinstance(inputs, Inputs) and inputs.upright is not None and bool(inputs.upright[0])
        image, transform = EncodedImage(source, inputs.name(0), upright=upright), self._own_transform()
        return image if transform is None else transform(image), row(targets, 0)

    def _object_reading(self) -> Callable[[NDArray[np.int64]], tuple[Inputs, Columnar]] | None:
        """For a reader that works by sample: what the loader may call in place of that, if anything."""
        return None

    def _start_reading(self) -> "Reading":
        """For one epoch of our loader."""
        return Reading(self._read)

    def _identity(self, index: int) -> str:
        """Tells a sample from others, wherever the store lies. Saved states depend on this."""
        inputs, targets = self._read(np.array([index]))
        label = row(targets, 0)
        return os.path.basename(inputs.name(0)) + (f" {label}" if isinstance(label, int) else "")

    def _in_state_1(self) -> Numbering | None:
        """None if its samples were the same."""
        return None

    def _translate(self) -> Any:
        """Its transform as the loader runs it."""
        return own_transform(self.transform, has_targets=self._has_spatial_targets)

    def _own_transform(self) -> Transform | None:
        if self._translated[0] is not self.transform:
            self._translated = (self.transform, self._translate())
        return self._translated[1]


def out_of_range(index: int, count: int) -> IndexError:
    return IndexError(f"index {index} is out of range for a reader of {count} samples")


def is_stream(dataset: object) -> bool:
    """Whether only its `__iter__` knows its samples."""
    if not isinstance(dataset, IterableDataset):
        return False
    return type(dataset).__iter__ is not Reader.__iter__ or is_our_stream(dataset)


def is_our_stream(dataset: object) -> bool:
    """Whether it is a stream that the loader deals to the ranks."""
    return isinstance(dataset, Reader) and dataset._is_stream and type(dataset).__iter__ is Reader.__iter__


def unsharded(dataset: Any) -> Any:
    """What to index for the samples of an order that is sharded already."""
    if not isinstance(dataset, Reader) or dataset._shard is None:
        return dataset
    twin = copy.copy(dataset)
    twin._shard = None
    return twin


def own_transform(transform: Callable[..., Any] | None, *, has_targets: bool) -> Transform | None:
    """A reader's transform as one of ours."""
    if transform is None:
        return None
    if is_torchvisions(transform) or (type(transform) is torch.nn.Sequential and any(map(is_torchvisions, transform))):
        return Translation(transform, asked=True).transform
    is_joint = (
        has_targets and getattr(type(transform), "forward", None) is not Transform.forward and takes_a_target(transform)
    )
    return Joint(transform) if is_joint else Compose([transform])
