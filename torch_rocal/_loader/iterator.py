"""One epoch: keeps batches on their way through reading and the device, and hands them over in order."""

import collections
import dataclasses
import functools
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._decode.decoding import Decoding
from torch_rocal._decode.inputs import Options
from torch_rocal._decode.staging import TYPICAL_FILE_BYTES, Staging
from torch_rocal._loader.lanes import Lane, Lanes
from torch_rocal._loader.order import Selection
from torch_rocal._loader.stats import Stats
from torch_rocal._pending import Pending
from torch_rocal.readers._base import Reader
from torch_rocal.transforms._base import apply
from torch_rocal.transforms._random import Random

READ_AHEAD = 3  # Batches being read, beyond those on the device.
START_DEPTH = 2

Outcome = tuple[Decoding, Any]


@dataclasses.dataclass
class Engine:
    """A loader's settings, and what it has learnt, from epoch to epoch."""

    device: torch.device
    options: Options
    memory_format: torch.memory_format
    memory_limit: int
    batch_transform: Callable[[Any], Any] | None
    stats: Stats = dataclasses.field(default_factory=Stats)
    streams: list[torch.cuda.Stream] = dataclasses.field(default_factory=list)
    record_bytes: int | None = None  # A guess at a batch's.
    # Batches on the device at once. It grows only while the consumer has to wait, so a slow one pays for few.
    depth: int = START_DEPTH


@dataclasses.dataclass
class Job:
    staging: Staging
    keys: NDArray[np.int64]
    labels: NDArray[np.int64]


class Epoch(Iterator[Any]):
    """After an error it goes on with the next batch, as the stock loader's iterator does."""

    def __init__(self, engine: Engine, reader: Reader, selections: Iterator[Selection], steps: int) -> None:
        self._engine, self._reader, self._selections, self._steps = engine, reader, selections, steps
        self._transform = reader.transform
        self._lanes: Lanes[Outcome] = Lanes(engine.device, engine.memory_limit, engine.streams)
        self._reading: collections.deque[Job] = collections.deque()
        self._running: collections.deque[tuple[Job, Lane[Outcome]]] = collections.deque()
        self._read_ahead()

    def __len__(self) -> int:
        return self._steps

    def __next__(self) -> Any:
        self._read_ahead()
        while self._reading and self._lanes.has_room(self._engine.depth):
            if self._running and not self._reading[0].staging.poll():
                break
            self._launch_next()
        if not self._running:
            self.close()
            raise StopIteration
        job, lane = self._running.popleft()
        try:
            batch = self._collect(job, lane)
        except BaseException:
            job.staging.cancel()
            raise
        finally:
            self._lanes.give_back(lane)
        self._count(job.staging)
        return self._engine.batch_transform(batch) if self._engine.batch_transform else batch

    def close(self) -> None:
        self._selections = iter(())
        self._lanes.close()
        for job in (*self._reading, *(job for job, _ in self._running)):
            job.staging.cancel()
        self._reading.clear()
        self._running.clear()

    def __del__(self) -> None:
        self.close()

    def _read_ahead(self) -> None:
        engine = self._engine
        while len(self._reading) < READ_AHEAD:
            jobs = (*self._reading, *(job for job, _ in self._running))
            held = [job.staging.records.numel() for job in jobs]
            if held and sum(held) + max(held) > engine.memory_limit:
                break
            selection = next(self._selections, None)
            if selection is None:
                break
            inputs, labels = self._reader._read(selection.indices)
            capacity = min(engine.record_bytes or len(inputs) * TYPICAL_FILE_BYTES, engine.memory_limit // 2)
            pin_limit = engine.memory_limit - sum(held) if engine.device.type == "cuda" else 0
            staging = Staging(inputs, engine.options, capacity=capacity, pin_limit=pin_limit)
            self._reading.append(Job(staging, selection.keys, labels))
        if len(self._reading) > 1:
            self._reading[1].staging.poll()  # Sets Pillow going a batch early.

    def _launch_next(self) -> None:
        engine, job = self._engine, self._reading[0]
        start = time.perf_counter()
        job.staging.settle()
        engine.stats.host_wait_seconds += time.perf_counter() - start
        engine.record_bytes = max(engine.record_bytes or 0, job.staging.record_bytes)
        lane = self._lanes.acquire()
        self._running.append((self._reading.popleft(), lane))
        self._start(job, lane)
        self._read_ahead()

    def _start(self, job: Job, lane: Lane[Outcome]) -> None:
        start = time.perf_counter()
        lane.start(functools.partial(_process, self._engine, self._transform, job, lane))
        self._engine.stats.launch_seconds += time.perf_counter() - start

    def _collect(self, job: Job, lane: Lane[Outcome]) -> Any:
        engine = self._engine
        while True:  # Each further turn has fewer images for our decoder, and the same draws.
            start = time.perf_counter()
            if not lane.done() and len(self._running) + 1 >= engine.depth:
                engine.depth += 1
            decoding, batch = lane.result()
            engine.stats.device_wait_seconds += time.perf_counter() - start
            if not decoding.leave_damage_to_pillow():
                lane.hand_over(batch)
                return batch
            self._start(job, lane)

    def _count(self, staging: Staging) -> None:
        stats = self._engine.stats
        stats.batches += 1
        stats.decoded_on_host += len(staging.host_pixels)
        stats.decoded_on_device += len(staging.inputs) - len(staging.host_pixels)
        stats.read_seconds += staging.read_seconds
        if staging.host_reasons:
            stats.host_reasons.update(staging.host_reasons.values())


def _process(engine: Engine, transform: Callable[[Any], Any] | None, job: Job, lane: Lane[Outcome]) -> Outcome:
    job.staging.wait()
    decoding = Decoding(job.staging, lane)
    pending = Pending(decoding, engine.memory_format)
    try:
        if transform is not None:
            apply(transform, pending, Random(len(pending), torch.from_numpy(job.keys)))
        images = pending.finish()
    except ValueError as error:
        if culprit := re.match(r"image (\d+) of the batch ", str(error)):
            raise ValueError(f"{job.staging.inputs.name(int(culprit[1]))} {str(error)[culprit.end() :]}") from None
        raise
    if isinstance(images, torch.Tensor) and images.dim() == 4:
        images = images.contiguous(memory_format=engine.memory_format)
    labels = torch.from_numpy(job.labels)
    if engine.device.type == "cuda":
        labels = labels.pin_memory().to(engine.device, non_blocking=True)
    return decoding, (images, labels)
