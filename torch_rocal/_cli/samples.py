"""Goes through a dataset in its stored order, and gives its samples' inputs without any transform."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

from torch_rocal import readers
from torch_rocal._cli.errors import explain
from torch_rocal._codecs.codec import Samples
from torch_rocal._codecs.errors import DecodeError
from torch_rocal._lazy.collation import leaves_of
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._lazy.sources import samples_of, source_kind
from torch_rocal._loader.indexed import Index, NotIndexedError
from torch_rocal._targets.values import SPATIAL, Target, kind_of
from torch_rocal._threads import thread_count
from torch_rocal.readers._base import is_stream, unsharded
from torch_rocal.readers._clips import ClipReader
from torch_rocal.readers._columns import NO_LABEL
from torch_rocal.readers._joined import Joined
from torch_rocal.readers._relabelled import original

SAMPLES_A_TASK = 64  # Where the dataset's own code runs.
WORTH_WORKERS = 1024  # Samples.


@dataclasses.dataclass
class Batch:
    count: int
    # Each with the (height, width) that the targets of some of its rows have.
    inputs: list[tuple[Samples, dict[int, set[Any]]]] = dataclasses.field(default_factory=list)
    errors: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # Samples and causes.
    decoded: int = 0  # Samples that the dataset decoded itself.
    unlabelled: int = 0
    are_frames: bool = False  # Then the wanted sizes are those of their sequences.
    videos: list[str] = dataclasses.field(default_factory=list)  # For frames of videos: each one's file.
    starts: dict[int, float] = dataclasses.field(
        default_factory=dict
    )  # The rows where videos start, and their seconds.


def count_samples(dataset: Any) -> int | None:
    """None for a stream. Of clips, each video counts as a sample, and so does each frame that is a file."""
    if found := _clip_readers(dataset):
        return sum(len(each.files) if isinstance(each, readers.Video) else len(each._paths) for each in found)
    return None if is_stream(dataset) else len(unsharded(dataset))


def batches(dataset: Any, batch_size: Callable[[], int], *, turned: bool) -> Generator[Batch, None, None]:
    """`batch_size` is asked anew for each batch of an index. `turned` says that EXIF orientations are applied."""
    if found := _clip_readers(dataset):
        for reader in found:
            is_video = isinstance(reader, readers.Video)
            yield from _video_frames(reader, batch_size) if is_video else _still_frames(reader, batch_size, turned)
        return
    if is_stream(dataset):
        samples = enumerate(map(_images_of, dataset))
        while (batch := _take_apart(dict(itertools.islice(samples, SAMPLES_A_TASK)), [])).count:
            yield batch
        return
    dataset = unsharded(dataset)
    try:
        index = Index(dataset, collates=True, takes_pil=False)
    except NotIndexedError:
        workers = thread_count() if len(dataset) >= WORTH_WORKERS and thread_count() > 1 else 0
        yield from DataLoader(_Tasks(dataset), None, num_workers=workers, collate_fn=_unchanged)
        return
    if index.reads_ahead:
        index.expect(np.arange(len(dataset)))
    for indices in _runs(len(dataset), batch_size):
        work = index.work(indices, indices)
        labels = work.skeleton[1]
        are_labels = isinstance(labels, torch.Tensor) and labels.dtype == torch.int64 and labels.dim() == 1
        unlabelled = int((labels == NO_LABEL).sum()) if are_labels else 0
        yield Batch(work.count, [(group.inputs, {}) for group in work.groups], unlabelled=unlabelled)


def _runs(count: int, size: Callable[[], int]) -> Iterator[NDArray[np.int64]]:
    start = 0
    while start < count:
        yield (indices := np.arange(start, min(start + size(), count)))
        start += len(indices)


def _clip_readers(dataset: Any) -> list[Any]:
    """Those that it is, joins or is a subset of. Their clips may overlap or miss frames, so they are read whole."""
    if isinstance(dataset, Subset):
        return _clip_readers(dataset.dataset)
    if isinstance(dataset, Joined | ConcatDataset):
        return list(dict.fromkeys(reader for part in dataset.datasets for reader in _clip_readers(part)))
    return [reader] if isinstance(reader := original(dataset), ClipReader) else []


def _video_frames(given: readers.Video, batch_size: Callable[[], int]) -> Iterator[Batch]:
    reader = given._by_frame()
    read, index, videos = reader._new_reading(), reader._index, reader._videos
    seconds = index.seconds(videos, reader._last_frames + 1) - index.seconds(videos, reader._first_frames)
    for indices in _runs(reader._count(), batch_size):
        sequences, numbers = reader._locate(indices, None)
        starts = {row: float(seconds[sequences[row]]) for row in np.flatnonzero(numbers == 0).tolist()}
        files = [reader.files[sequence] for sequence in sequences.tolist()]
        unlabelled = int((reader._labels[sequences[numbers == 0]] == NO_LABEL).sum())
        yield Batch(len(starts), [(read(indices, indices)[0], {})], unlabelled=unlabelled, videos=files, starts=starts)


def _still_frames(reader: readers.FrameSequence, batch_size: Callable[[], int], turned: bool) -> Iterator[Batch]:
    for indices in _runs(len(reader._paths), batch_size):
        sizes = reader._sizes[reader._first_frames.searchsorted(indices, "right") - 1, int(turned)].tolist()
        wanted = {row: {tuple(size)} for row, size in enumerate(sizes)}
        yield Batch(len(indices), [(reader._paths.inputs(indices), wanted)], are_frames=True)


@dataclasses.dataclass
class _Tasks(Dataset[Batch]):
    dataset: Any

    def __len__(self) -> int:
        return -(-len(self.dataset) // SAMPLES_A_TASK)

    def __getitem__(self, task: int) -> Batch:
        samples, errors = {}, []
        for number in range(len(self.dataset))[task * SAMPLES_A_TASK :][:SAMPLES_A_TASK]:
            try:
                samples[number] = _images_of(self.dataset[number])
            except MemoryError:
                raise
            except Exception as error:
                if isinstance(error, DecodeError) and error.sample:
                    errors.append((error.sample, error.cause))
                else:
                    errors.append((f"sample {number}", explain(error)))
        return _take_apart(samples, errors)


def _unchanged(batch: Any) -> Any:
    return batch


def _take_apart(samples: dict[int, Any], errors: list[tuple[str, str]]) -> Batch:
    batch = Batch(len(samples) + len(errors), errors=errors)
    by_kind: dict[object, list[tuple[EncodedImage, str, set[Any]]]] = collections.defaultdict(list)
    for number, images in samples.items():
        batch.decoded += not images
        for image, sizes in images:
            by_kind[source_kind(image)].append((image, image.name or f"sample {number}", sizes))
    for found in by_kind.values():
        alike, names, all_sizes = zip(*found, strict=True)
        inputs = samples_of(alike, names)
        batch.inputs.append((inputs, {row: sizes for row, sizes in enumerate(all_sizes) if sizes}))
    return batch


def _images_of(sample: Any) -> list[tuple[EncodedImage, set[Any]]]:
    """Each, and the sizes that its targets have before any transform."""
    leaves = list(leaves_of(sample))
    images = {id(leaf._source): leaf for leaf in leaves if isinstance(leaf, EncodedImage)}.values()
    found = []
    for image in images:
        targets: Sequence[object] = ()
        if image._calls and image._calls[0].passed:
            targets = image._calls[0].passed.targets
        elif not image._calls and len(images) == 1:
            targets = [Target.of(leaf) for leaf in leaves if kind_of(leaf) in SPATIAL]
        found.append((image, {each.size for each in targets if isinstance(each, Target)} - {None}))
    return found
