"""A loader's settings as one epoch sees them, and what the loader carries from epoch to epoch."""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_rocal._codecs.inputs import Options
from torch_rocal._engine.job import Job
from torch_rocal._engine.lanes import Reusable, lane_count
from torch_rocal._io.client import Account
from torch_rocal._loader.policy import ErrorLog
from torch_rocal._loader.work import Work
from torch_rocal._record.checks import verdicts
from torch_rocal._record.recorder import Report

START_DEPTH = 2


@dataclasses.dataclass(frozen=True)
class Settings:
    device: torch.device
    options: Options
    memory_format: torch.memory_format
    memory_limit: int
    policy: str
    timeout: float
    collate_fn: Callable[[list[Any]], Any] | None  # The user's.
    batch_transform: Callable[[Any], Any] | None
    keeps_steps: bool  # Other ranks count on each of this one's steps.

    @functools.cached_property
    def share(self) -> int:
        """Of the limit, for one lane. The rest is for the tables of weights, and for the labels."""
        return self.memory_limit * 63 // 64 // lane_count(self.device)


@dataclasses.dataclass
class Stats:
    batches: int = 0
    decoded_on_device: int = 0
    decoded_on_host: int = 0
    raw_samples: int = 0
    dataset_seconds: float = 0.0
    read_seconds: float = 0.0
    host_wait_seconds: float = 0.0
    launch_seconds: float = 0.0
    device_wait_seconds: float = 0.0


@dataclasses.dataclass
class History:
    stats: Stats = dataclasses.field(default_factory=Stats)
    account: Account = dataclasses.field(default_factory=Account)
    log: ErrorLog = dataclasses.field(default_factory=ErrorLog)
    host_reasons: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    clip_decoders: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    reusable: dict[torch.device, Reusable] = dataclasses.field(default_factory=dict)
    lasting: dict[Any, Any] = dataclasses.field(default_factory=dict)  # As in `Limits`.
    record_bytes: int | None = None  # A guess at what an image's record takes.
    pillow_bytes: int | None = None  # As in `Limits`.
    # Of the device, for a batch of late: its outputs, and what a lane needs beside those.
    batch_bytes: tuple[int, int] | None = None
    reserved_bytes: int = 0  # As in `Codec`.
    # Batches on the device at once. It grows only while the consumer has to wait, so a slow one pays for few.
    depth: int = START_DEPTH
    recorded: Report = dataclasses.field(default_factory=Report)
    has_recordings: bool = False
    inexact: set[str] = dataclasses.field(default_factory=set)  # Among the steps that encoded images were given to.

    def note_recording(self, work: Work) -> None:
        self.has_recordings |= work.recording is not None
        if work.report is not None:
            self.recorded.add(work.report)
            verdicts.update({kind: agrees and verdicts.get(kind, True) for kind, agrees in work.report.checks.items()})
        for transform in (step.transform for group in work.groups for each in group.columns for step in each.steps):
            self.inexact.update(transform._inexact_steps())

    def note(self, job: Job) -> None:
        """Takes one that is done. Sizes follow the largest batches of late, so that one outlier is forgotten."""
        stats, report = self.stats, job.report
        assert report is not None
        outputs, working = self.batch_bytes or (0, 0)
        outputs = max(report.output_bytes + job.uploaded_bytes, outputs * 15 // 16)
        self.batch_bytes = outputs, max(report.working_bytes, working * 15 // 16)
        self.pillow_bytes = None
        for codec in job.codecs:
            on_device, on_host, raw, seconds = codec.tally()
            stats.decoded_on_device += on_device
            stats.decoded_on_host += on_host
            stats.raw_samples += raw
            stats.read_seconds += seconds
            self.reserved_bytes = max(self.reserved_bytes, codec.reserved_bytes)
            if decoders := codec.decoders_of_clips():
                self.clip_decoders.update(decoders)
            if codec.host_reasons:
                self.host_reasons.update(codec.host_reasons.values())
                self.pillow_bytes = max(codec.pillow_bytes // len(codec.table), self.pillow_bytes or 0)
            if codec.staging is not None:
                self.record_bytes = max(codec.record_bytes // len(codec.table) + 1, (self.record_bytes or 0) * 63 // 64)

    def note_wait(self, seconds: float, job: Job) -> None:
        """Shares a wait for the job out as the job's lane spent its time."""
        report = job.report
        assert report is not None
        on_host = (
            seconds * report.host_seconds / (report.host_seconds + report.launch_seconds + report.device_seconds or 1)
        )
        self.stats.host_wait_seconds += on_host
        self.stats.device_wait_seconds += seconds - on_host
