"""Puts a batch together: chooses its samples, starts its job, and fills the job's results into its structure."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from torch_rocal._batch_context import making_batch
from torch_rocal._codecs.codec import Limits, Numbers, Parts
from torch_rocal._codecs.errors import DecodeError
from torch_rocal._engine.groups import Followed
from torch_rocal._engine.job import Choice, Job
from torch_rocal._io.outages import StorageError, is_outage
from torch_rocal._loader.policy import survivors
from torch_rocal._loader.selections import Selection
from torch_rocal._loader.settings import Settings
from torch_rocal._loader.targets import deliver
from torch_rocal._loader.work import Rows, Slot, Work, is_text_column, map_leaves, select_samples, to_device

_NONE = np.zeros(0, np.int64)


class Delivered(NamedTuple):
    """What a batch was made of, after any skipping or replacing."""

    indices: Numbers | None  # Only the fast path knows them.
    keys: Numbers


@dataclasses.dataclass
class _Policy:
    name: str
    keys: Numbers
    stands_in_for: Numbers | None  # The keys of a batch that has no good sample itself.

    def __call__(self, bad: dict[int, DecodeError]) -> Choice:
        if bad and (self.name == "raise" or len(bad) == len(self.keys)):
            return Choice(_NONE, _NONE)
        if self.stands_in_for is not None:
            good = np.delete(np.arange(len(self.keys)), list(bad))
            return Choice(np.resize(good, len(self.stands_in_for)), self.stands_in_for)
        if not bad:
            return Choice(None, self.keys)
        kept, samples = survivors(self.name, self.keys, bad)
        return Choice(samples, self.keys[kept])


class Batch:
    """It starts reading when it is made. One whose dataset has done all the work has no job."""

    def __init__(
        self, selection: Selection, work: Work, settings: Settings, limits: Limits, stands_in_for: Numbers | None = None
    ) -> None:
        self.selection, self.work, self._settings = selection, work, settings
        keys = selection.keys if work.places is None else selection.keys[work.places]
        self._policy = _Policy(settings.policy, keys, stands_in_for if len(keys) and not work.opaque else None)
        self._uploads: list[torch.Tensor] = []
        self.job: Job | None = None
        self._outage = work.outage
        try:
            self._start(limits)
        except StorageError as error:
            self._outage = error.with_traceback(None)

    def _start(self, limits: Limits) -> None:
        work, settings = self.work, self._settings
        if work.groups and not (work.errors and settings.policy == "raise"):
            if work.collated and settings.device.type != "cpu":
                map_leaves(self._note_upload, work.skeleton, is_text_column)
            self.job = Job(
                work.groups,
                work.count,
                self._policy,
                settings.options,
                limits,
                settings.memory_format,
                settings.share,
                self._uploads,
            )
        elif work.recording is not None and not (work.errors and settings.policy == "raise"):
            self.job = work.recording.start(limits, settings.share)

    @property
    def outage(self) -> BaseException | None:
        """What says that storage has failed, rather than a sample. The job must be done."""
        job = self.job
        if job is None or not (job.errors or job.raised or self.work.errors):
            return self._outage or next(filter(is_outage, self.work.errors.values()), None)
        return next(filter(is_outage, filter(None, [job.raised, *self.errors.values()])), None)

    @property
    def _job_of_samples(self) -> Job | None:
        """A recording's job counts images, which need not be one for each sample."""
        return self.job if self.work.recording is None else None

    @property
    def choice(self) -> Choice:
        return self._policy({}) if (job := self._job_of_samples) is None else job.choice

    @property
    def delivered(self) -> Delivered:
        indices, (samples, keys) = self.work.indices, self.choice
        return Delivered(indices if indices is None or samples is None else indices[samples], keys)

    @property
    def errors(self) -> dict[int, DecodeError]:
        """By place in the batch as it was selected."""
        found, places = {} if (job := self._job_of_samples) is None else job.errors, self.work.places
        return {sample if places is None else int(places[sample]): found[sample] for sample in found} | self.work.errors

    @property
    def files(self) -> dict[int, str]:
        """Of the bad samples that share theirs with others. Samples that merely have the same name share no fault."""
        job = self._job_of_samples
        pairs = zip(job.groups, job.codecs, strict=True) if job is not None and job.errors else ()
        return {
            int(group.owners[row]): file
            for group, codec in pairs
            for row in codec.errors
            if (file := group.inputs.file(row)) != group.inputs.name(row)
        }

    def finish(self) -> Any:
        """On the caller's stream, once the job is done."""
        return self.conclude(self.assemble(), self.choice.keys)

    def assemble(self) -> Any:
        """The skeleton with the job's results in it."""
        work, job, followed, samples = self.work, self.job, Followed(), self.choice.samples
        if work.recording is not None and job is not None:
            work, job = dataclasses.replace(work, skeleton=work.recording.finish(job, work.skeleton)), None
        columns, uploads = ({}, []) if job is None else job.finish(followed)
        batch = work.skeleton if samples is None else select_samples(work, samples)
        if not work.collated:
            return self._fill_samples(
                deliver(batch, followed, self._settings.device) if work.has_targets else batch, columns
            )
        if work.groups or work.has_targets:
            return self._fill_batch(batch, columns, followed, dict(zip(map(id, self._uploads), uploads, strict=True)))
        return batch

    def conclude(self, batch: Any, keys: Numbers) -> Any:
        """Runs what the user has given for whole batches."""
        work, job = self.work, self._job_of_samples
        is_whole = work.late is None and work.collated and work.groups and not work.is_one_sample
        if is_whole and self._settings.batch_transform is None:
            return batch
        is_bgr = job is not None and all(codec.options.mode in ("BGR", "STORED") for codec in job.codecs)
        with making_batch(is_bgr=is_bgr, keys=keys):
            return self._call_user(batch if work.late is None else self._with_targets(batch, self.choice.samples))

    def _note_upload(self, leaf: Any) -> None:
        is_plain = type(leaf) is torch.Tensor and leaf.layout == torch.strided and leaf.is_cpu
        if is_plain and leaf.is_contiguous() and not (leaf.requires_grad or leaf.is_quantized):
            self._uploads.append(leaf)

    def _fill_batch(self, batch: Any, columns: dict[int, Any], followed: Followed, uploaded: dict[int, Any]) -> Any:
        def fill(leaf: Any) -> Any:
            if isinstance(leaf, Slot):
                return self._joined(columns[leaf.position])
            if isinstance(leaf, Rows):
                return deliver(leaf.items, followed, self._settings.device, stack=leaf.are_masks)
            return uploaded[id(leaf)] if id(leaf) in uploaded else self._uploaded(leaf)

        return map_leaves(fill, batch, is_text_column)

    def _fill_samples(self, samples: list[Any], columns: dict[int, Any]) -> list[Any]:
        found: dict[tuple[int, int], torch.Tensor] = {}
        for position, parts in columns.items():
            for places, part in parts:
                assert self.job is not None
                own = self.job.codecs[0].split(self._joined([(places, part)]))
                found |= {(place, position): image for place, image in zip(places.tolist(), own, strict=True)}

        def fill(place: int, sample: Any) -> Any:
            return map_leaves(lambda leaf: found[place, leaf.position] if isinstance(leaf, Slot) else leaf, sample)

        return [fill(place, sample) for place, sample in enumerate(samples)]

    def _joined(self, parts: Parts) -> Any:
        assert self.job is not None
        return self.job.codecs[0].join(parts, self._settings.memory_format)

    def _with_targets(self, batch: Any, samples: Numbers | None) -> Any:
        late: Any = self.work.late
        targets = [late[sample]() for sample in (range(len(late)) if samples is None else samples)]
        if not self.work.collated:
            return [(*sample, target) for sample, target in zip(batch, targets, strict=True)]
        return [*batch, map_leaves(self._uploaded, default_collate(targets), is_text_column)]

    def _uploaded(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        # A copy from pageable memory may wait for all that is queued on the stream.
        pin = self._settings.device.type == "cuda" and leaf.is_cpu and leaf.layout == torch.strided
        return (leaf.pin_memory() if pin else leaf).to(self._settings.device, non_blocking=pin)

    def _call_user(self, batch: Any) -> Any:
        settings = self._settings
        if not self.work.collated or self.work.is_one_sample:
            assert settings.collate_fn is not None
            batch = [batch] if self.work.is_one_sample else batch
            batch = to_device(settings.collate_fn(to_device(batch, settings.device)), settings.device)
        elif not self.work.groups:
            batch = to_device(batch, settings.device)
            if settings.memory_format != torch.contiguous_format:  # By default, the dataset's own layout stays.
                batch = map_leaves(self._in_memory_format, batch, lambda value: hasattr(value, "to"))
        return settings.batch_transform(batch) if settings.batch_transform else batch

    def _in_memory_format(self, value: Any) -> Any:
        applies = isinstance(value, torch.Tensor) and value.dim() == 4 and value.layout == torch.strided
        return value.contiguous(memory_format=self._settings.memory_format) if applies else value
