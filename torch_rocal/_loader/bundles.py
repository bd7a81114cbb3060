"""Has one job make several small batches, which then share the time that the training thread spends on a job.

A sample's pixels depend only on its key, so the batches are the same either way. If anything goes wrong with a bundle,
the epoch makes its batches again one by one, so that each error is met in its own batch.
"""

import collections
import time
from typing import Any

import torch

from torch_rocal._loader.batch import Batch, Delivered
from torch_rocal._loader.settings import History, Settings
from torch_rocal._loader.work import Slot, is_text_column, map_leaves

MOST_IMAGES = 256  # A job of so many fills a GPU.
MOST_SECONDS = 0.1  # Of the loop's steps. A slower loop would gain under 1%, and may need the memory.
TAKEN_FOR_EACH = 4  # Bundles grow with the batches taken, so that little is wasted if the loop ends early.
# A batch is copied out of its bundle. For a larger one that would take longer than a job of its own.
_MOST_COPIED = {"cpu": 2 << 20, "cuda": 64 << 20}


class Bundler:
    """Chooses how many batches the next job makes, by those that the epoch has handed over."""

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings, self._history = settings, history
        self._bytes = 0, 0  # As `History.batch_bytes`, but for one batch.
        self._is_off = bool(settings.timeout)  # That is meant for one batch.
        self.restart()

    def restart(self) -> None:
        """Once all that was on its way has been dropped."""
        self.is_in_use = False  # Whether a bundle may be on its way.
        self._most, self._taken = 1, 0
        self._latest = 0.0, 0  # When the latest job was taken, and how many batches it had made.
        self._step_rate = 0.0  # Just before that. A mean would not forget a compilation or a pause.

    def turn_off(self) -> None:
        self._is_off = True

    def choose(self) -> int:
        if self._is_off or self._most == 1:
            return 1
        in_time = int(MOST_SECONDS * self._step_rate)
        most = max(min(self._most, self._taken // TAKEN_FOR_EACH, in_time), 1)
        size = 1 << most.bit_length() - 1  # So that the allocators see few sizes.
        if size > 1:
            self.is_in_use, (outputs, working) = True, self._history.batch_bytes or (0, 0)
            self._history.batch_bytes = max(outputs, size * self._bytes[0]), max(working, size * self._bytes[1])
        return size

    def note(self, batch: Batch) -> None:
        """Takes each one that is done."""
        job, count = batch.job, len(batch.selection.parts) or 1
        (then, steps), now = self._latest, time.perf_counter()
        self._latest, self._step_rate = (now, count), steps / (now - then)
        self._taken, self._most = self._taken + count, 1
        if self._is_off or 2 * batch.work.count > MOST_IMAGES * count:
            return
        if job is None or job.report is None or not can_split(batch):
            return
        [codec], outputs = job.codecs, job.report.output_bytes + job.uploaded_bytes
        if outputs > count * _MOST_COPIED[self._settings.device.type] or codec.reserved_bytes:
            return
        self._bytes = outputs // count, job.report.working_bytes // count
        fitting = self._settings.share // max(sum(self._bytes), job.staged_bytes // count, 1)
        self._most = max(min(MOST_IMAGES * count // (batch.work.count * (codec.frames or 1)), fitting), 1)


def can_split(batch: Batch) -> bool:
    """Whether any run of its samples is what a job for just those would give. The job must be done."""
    job, work, leaves = batch.job, batch.work, list[Any]()
    if job is None or len(job.groups) > 1 or not job.makes_whole_tensors or not work.collated or work.late:
        return False
    if work.fetchings() or not all(len(part.keys) for part in batch.selection.parts):
        return False
    map_leaves(leaves.append, work.skeleton, is_text_column)
    return all(map(_is_alike_in_any_batch, leaves))


def _is_alike_in_any_batch(leaf: Any) -> bool:
    """Other targets may get their type or shape from the samples that they are collated with."""
    return type(leaf) is Slot or (type(leaf) is torch.Tensor and leaf.dtype == torch.int64 and leaf.dim() == 1)


class Bundle:
    """What a job has made of several batches. It hands over copies, so that no two batches share their memory."""

    def __init__(self, batch: Batch, device: torch.device) -> None:
        self._batch, self._device, self._start = batch, device, 0
        self._stream = self._current_stream()
        self._whole = batch.assemble()
        self.waiting = collections.deque(batch.selection.parts)

    def take(self) -> tuple[Delivered, Any]:
        """The first that is waiting."""
        selection, indices, stream = self.waiting.popleft(), self._batch.work.indices, self._current_stream()
        rows = slice(self._start, self._start + len(selection.keys))
        self._start = rows.stop
        if is_elsewhere := stream != self._stream:
            stream.wait_stream(self._stream)

        def copy(column: torch.Tensor) -> torch.Tensor:
            if is_elsewhere:
                column.record_stream(stream)
            return column[rows].clone()

        batch = self._batch.conclude(map_leaves(copy, self._whole), selection.keys)
        return Delivered(None if indices is None else indices[rows], selection.keys), batch

    def _current_stream(self) -> Any:
        return torch.accelerator.current_stream(self._device.index) if self._device.type == "cuda" else None
