"""Datasets whose own code runs for each sample."""

import collections
import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import Dataset, Subset, default_collate

from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._codecs.pillow import describe
from torch_rocal._engine.groups import Column, Group, Step
from torch_rocal._lazy import shipping
from torch_rocal._lazy.collation import Stacked, can_stack, collate_with, holds_targets, leaves_of
from torch_rocal._lazy.encoded import EncodedImage, assumed_mode, channels_changed, recipes_of
from torch_rocal._lazy.placeholder import Placeholder
from torch_rocal._lazy.sources import samples_of, source_kind
from torch_rocal._loader.policy import survivors
from torch_rocal._loader.selections import Selection
from torch_rocal._loader.targets import with_size_check
from torch_rocal._loader.watch import Watch
from torch_rocal._loader.work import Rows, Slot, Work, is_text_column, map_leaves, or_outage
from torch_rocal._record.parcels import Parcel
from torch_rocal._record.recorder import Recorder, recording, state
from torch_rocal._record.recordings import forced, take_recording
from torch_rocal._record.session import Session
from torch_rocal.readers._base import Stored
from torch_rocal.readers._joined import Joined

# What Pillow and the file system raise for a bad file. Anything else is a fault in the dataset's code.
_BAD_SAMPLE = (OSError, SyntaxError, Image.DecompressionBombError)

Collate = Callable[[list[Any]], Any]


@dataclasses.dataclass
class Packer:
    """Turns samples into `Work`, in the process that made them."""

    collate_fn: Collate | None  # The user's.
    session: Session | None = None  # Unless nothing is to be recorded.
    is_batching: bool = True  # Otherwise it is given one sample at a time.
    collates_as_stock: bool = False  # Where no image is encoded, and it can. It stacks boxes, and drops their type.
    receiver: int = dataclasses.field(default_factory=os.getpid)

    def recording(self) -> contextlib.AbstractContextManager[None]:
        """For the dataset's code, and then for the call of this."""
        return recording(None) if self.session is None else self.session.batch()

    def __call__(self, samples: list[Any], names: Sequence[object] | None = None) -> Work:
        """A stream's samples have no `names` until they arrive."""
        if isinstance(samples, Sequence) or names is None:
            work = (None if self.is_batching or names else self._as_one_batch(samples[0])) or self._pack(samples, names)
        else:  # What `__getitems__` gives is between it and the `collate_fn`.
            work = self._collated(samples, len(names))
        if self.session is None:
            return work
        if Recorder.has_recorded and work.groups:
            work.skeleton = forced(work.skeleton)
        elif Recorder.has_recorded:
            parcel = Parcel(self.session.post) if state.recorder is None else state.recorder.parcel
            work.skeleton, work.recording = take_recording(work.skeleton, parcel, self.session.abilities.repeats)
        if state.recorder is not None:
            work.report = dataclasses.replace(state.recorder.report, samples=work.count)
        self.session.note(work.count, has_gained=bool(work.groups or work.recording))
        return work

    def _as_one_batch(self, sample: Any) -> Work | None:
        """If a stream has stacked its encoded images itself."""
        columns: list[Stacked] = []

        def take(leaf: Any) -> Any:
            if not isinstance(leaf, Stacked):
                return leaf
            columns.append(leaf)
            return Slot(len(columns) - 1)

        skeleton = map_leaves(take, sample, lambda value: isinstance(value, Stacked) or is_text_column(value))
        if len(set(map(len, columns))) != 1 or any(
            isinstance(leaf, EncodedImage | Placeholder) for leaf in leaves_of(skeleton)
        ):
            return None
        images = [list(own) for own in zip(*columns, strict=True)]
        return Work(skeleton, len(images), self._group(images, [[] for _ in images], None), is_one_sample=True)

    def _pack(self, samples: list[Any], names: Sequence[object] | None) -> Work:
        if self.collate_fn is not None and not EncodedImage._is_in_use:
            return self._collated(samples, len(samples))
        images: list[list[EncodedImage]] = [[] for _ in samples]
        waiting: list[list[Placeholder]] = [[] for _ in samples]
        if has_targets := holds_targets(samples):
            is_encoded = any(isinstance(leaf, EncodedImage | Placeholder) for leaf in leaves_of(samples))
            if self.collates_as_stock and not is_encoded and can_stack(samples):
                return Work(default_collate(samples), len(samples), [])
            samples = [with_size_check(sample) for sample in samples]

        def take_column(column: Sequence[EncodedImage]) -> Slot:
            for own, image in zip(images, column, strict=True):
                own.append(image._settled())
            return Slot(len(images[0]) - 1)

        def take(owner: int, leaf: Any) -> Any:
            if isinstance(leaf, Placeholder):
                waiting[owner].append(leaf)
                return leaf._result
            if not isinstance(leaf, EncodedImage):
                return leaf
            images[owner].append(leaf._settled())
            return Slot(len(images[owner]) - 1)

        def strip(column: list[Any]) -> list[Any]:
            return [map_leaves(functools.partial(take, owner), item) for owner, item in enumerate(column)]

        collates = self.collate_fn is None
        if collates:
            skeleton = collate_with(samples, take_column, lambda column, are_masks: Rows(strip(column), are_masks))
        else:
            skeleton = strip(samples)
        if self.collate_fn is not None and not any(images) and not any(waiting):
            return self._collated(samples, len(samples))
        groups = self._group(images, waiting, names)
        return Work(skeleton, len(samples), groups, collated=collates, has_targets=has_targets)

    def _collated(self, samples: Any, count: int) -> Work:
        collate_fn = self.collate_fn or default_collate
        batch = collate_fn(samples) if self.session is None else self.session.collate(collate_fn, samples)
        return Work(batch, count, [], opaque=True)

    def _group(
        self, images: list[list[EncodedImage]], waiting: list[list[Placeholder]], names: Sequence[object] | None
    ) -> list[Group]:
        packed: dict[int, bytes] = {}
        originals: dict[bytes, Any] = {}
        members: dict[tuple[Any, ...], list[tuple[int, list[EncodedImage]]]] = collections.defaultdict(list)
        for owner, own in enumerate(images):
            numbers: dict[int, int] = {}  # The sample's calls, in order of appearance.
            by_source: dict[tuple[int, str | None], list[tuple[Any, ...]]] = {}
            wanted = len(own)
            for placeholder in waiting[owner]:  # Its calls must run, even if no image that is returned has them all.
                if not any(call.passed is placeholder._result.passed for image in own for call in image._calls):
                    own.append(placeholder._image)
            for position, image in enumerate(own):
                calls = []
                for transform, key, view, passed in image._calls:
                    if id(transform) not in packed:
                        packed[id(transform)] = shipping.pack(transform, self.receiver)
                        originals[packed[id(transform)]] = transform
                    calls.append(
                        (packed[id(transform)], numbers.setdefault(key, len(numbers)), view, passed is not None)
                    )
                by_source.setdefault((id(image._source), image._wanted), []).append(
                    (position, position < wanted, tuple(calls), channels_changed(image))
                )
            for (_, mode), columns in by_source.items():
                alike = [own[each[0]] for each in columns]
                members[mode, source_kind(alike[0]), tuple(columns)].append((owner, alike))

        def name(owner: int, image: EncodedImage) -> str:
            return image.name or (f"sample {names[owner]}" if names is not None else "")

        def column(
            rows: list[Any], position: int, is_wanted: bool, calls: Sequence[tuple[Any, ...]], _: bool
        ) -> Column:
            travels = os.getpid() != self.receiver
            return Column(
                position if is_wanted else None,
                [Step(each if travels else originals[each], number, view) for each, number, view, _ in calls],
                {turn: [image._calls[turn].passed for image in rows] for turn, call in enumerate(calls) if call[3]},
                **recipes_of(rows),
            )

        return [
            Group(
                np.array([owner for owner, _ in found]),
                samples_of([own[0] for _, own in found], [name(owner, own[0]) for owner, own in found]),
                [column([own[number] for _, own in found], *each) for number, each in enumerate(columns)],
                mode,
                assumed_mode=assumed_mode(image for _, own in found for image in own),
            )
            for (mode, _, columns), found in members.items()
        ]


@dataclasses.dataclass
class Batches(Dataset[Work]):
    """A map-style dataset, indexed by whole batches."""

    dataset: Any
    packer: Packer
    policy: str

    def load(self, selection: Selection) -> Work:
        return self[selection.indices, selection.keys]

    def __getitem__(self, request: tuple[Any, NDArray[np.int64]]) -> Work:
        with self.packer.recording():
            indices = request[0].tolist() if isinstance(request[0], np.ndarray) else list(request[0])
            return or_outage(self._work, indices, request[1])

    def _work(self, indices: list[Any], keys: NDArray[np.int64]) -> Work:
        samples, errors = self._fetch(indices)
        if not errors:
            return self.packer(samples, indices)
        places, chosen = survivors(self.policy, keys, errors)
        work = (
            self.packer([samples[i] for i in chosen], [indices[i] for i in chosen]) if len(chosen) else Work([], 0, [])
        )
        return dataclasses.replace(work, errors=errors, places=places)

    def _fetch(self, indices: Sequence[Any]) -> tuple[list[Any], dict[int, DecodeError]]:
        caught = (DecodeError,) if self.policy == "raise" else _BAD_SAMPLE
        fetch_many = getattr(self.dataset, "__getitems__", None)
        if fetch_many:
            try:
                return fetch_many(indices), {}
            except caught:
                pass  # One at a time will tell which.
        samples, errors = [], {}
        for place, index in enumerate(indices):
            try:
                samples.append(fetch_many([index])[0] if fetch_many else self.dataset[index])
            except caught as error:
                samples.append(None)
                if isinstance(error, DecodeError) and error.sample:
                    errors[place] = decode_error(error.sample, error.cause)
                else:
                    errors[place] = decode_error(
                        str(getattr(error, "filename", None) or f"sample {index}"), describe(error)
                    )
        return samples, errors


def reader_watch(dataset: Any) -> Watch:
    """Over the transforms of the readers that it is made of."""
    watch, waiting = Watch(), [dataset]
    while waiting:
        part = waiting.pop()
        waiting += [part.dataset] if isinstance(part, Subset) else part.datasets if isinstance(part, Joined) else []
        if isinstance(part, Stored):
            watch.transform(part)
    return watch
