"""Encoded images. Native threads read them and parse the JPEGs and PNGs, and Pillow takes whatever that leaves."""

import ctypes
import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import CancelledError, Future

import numpy as np
import torch

from torch_rocal._batch import ImageBatch
from torch_rocal._codecs import codec as columns
from torch_rocal._codecs.codec import HEIGHT, WIDTH, Codec, Limits, Numbers, Report, Samples, Tally, host_bytes
from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._codecs.helper import NO_PIXELS
from torch_rocal._codecs.inputs import IS_PATH, NO_OFFSET, Inputs, Options
from torch_rocal._codecs.levels import FLOAT32, UINT8, UINT16, Form, form_of
from torch_rocal._codecs.pillow import Style, Wish, open_image, pixel_limit
from torch_rocal._codecs.surroundings import foreign_claims, surroundings
from torch_rocal._codecs.tasks import Help, Task
from torch_rocal._ops import host_library
from torch_rocal._ops.libraries import runs_kernels
from torch_rocal._plan.running import Format
from torch_rocal._threads import is_exiting, ranked_pillow_threads, reading_threads, thread_count

DAMAGED = "damaged data"  # The reason that csrc/ops/job.cpp gives.
_PROGRESSIVE, _PNG = 1, 2  # `Coding` in csrc/host/stager.h.
_COLOR_TYPES = {0: "grey", 2: "RGB", 3: "palette", 4: "grey with alpha", 6: "RGBA"}  # In csrc/common/png/record.h.
_COLOR_SPACES = ("grey", "YCbCr", "RGB", "CMYK", "YCCK")  # In csrc/common/jpeg/record.h.
_SUBSAMPLINGS = {(1, 1): "4:4:4", (2, 1): "4:2:2", (2, 2): "4:2:0", (1, 2): "4:4:0", (4, 1): "4:1:1", (4, 2): "4:1:0"}
DTYPES = {UINT8: torch.uint8, UINT16: torch.uint16, FLOAT32: torch.float32}
_DEPTH = columns.CODING + 2  # A PNG's, by which the job chooses the type of its masks.
_PILLOWS_COPIES = 3  # Of a pixel, each of a word or more: its image, the converted one and the bytes.
_TYPICAL_FILE_BYTES, _RECORD_OVERHEAD = 128 << 10, 4096
_WORTH_HELPERS = 16  # Outside a loader, fewer images than these are done before a helper would have started.
_MOST_IMAGES_A_TASK = 16
_IMAGES_A_THREAD = 4  # On their way, to keep it busy.

_ranks = itertools.count()


def _guess_bytes(images: Inputs) -> int:
    return int(np.where(images.lengths == IS_PATH, _TYPICAL_FILE_BYTES, images.lengths + _RECORD_OVERHEAD).sum())


def _name_of(coding: int, *details: int) -> str:
    if coding == _PNG:
        return f"PNG, {details[1]}-bit {_COLOR_TYPES[details[0]]}"
    space, across, down = details
    subsampling = " " + _SUBSAMPLINGS.get((across, down), f"{across} x {down}") if space else ""
    return f"{'progressive ' * (coding == _PROGRESSIVE)}JPEG, {_COLOR_SPACES[space]}{subsampling}"


class ImageCodec(Codec):
    needs_measuring = False

    def __init__(self, samples: Samples, images: Inputs, options: Options, limits: Limits) -> None:
        """`images` are the samples, or their frames."""
        super().__init__(samples, options, limits)
        images = images.local()
        self.images, count = images, len(images)
        self.host_reasons: dict[int, str] = {}
        self.faults: dict[int, DecodeError] = {}  # By image.
        self._addresses = np.full(count, NO_PIXELS)  # Of the images that Pillow has made whole.
        self._measured: list[Task] = []  # They hold those.
        self._measuring: list[Task] = []
        self._early: Future[None] | None = None
        self._rank = next(_ranks)  # Its last regions must not wait for all the batches that have started since.
        self.table = table = np.zeros((count, columns.COLUMNS), np.int64)
        table[:, columns.ADDRESS], table[:, columns.LENGTH] = images.addresses, images.lengths
        table[:, columns.OFFSET] = NO_OFFSET if images.offsets is None else images.offsets
        if images.faults:
            table[list(images.faults), columns.LENGTH : columns.OFFSET + 1] = 0, NO_OFFSET
        if options.apply_exif_orientation or images.upright is not None:
            table[:, columns.UPRIGHT] = images.to_turn(options)
        if options.apply_exif_orientation is None and images.stated_sizes is not None:
            table[:, columns.STATED : columns.STATED + 2] = images.stated_sizes
        if images.guards is not None:
            table[:, columns.GUARD] = images.guards.ctypes.data + images.guards.strides[0] * np.arange(count)
        guess = _guess_bytes(images) if limits.record_bytes is None else count * limits.record_bytes
        self._records = self._allocate(min(guess, limits.pinned // 2))
        self._native, self._process = host_library(), os.getpid()
        self.staging = self._native.torch_rocal_stage(
            table.ctypes.data,
            count,
            self._records.data_ptr(),
            self.staged_bytes,
            pixel_limit(),
            runs_kernels(limits.device),
        )
        if not self.staging:
            raise MemoryError("no memory to read a batch")
        self._form, self._model = self._first_form() if options.mode == "UNCHANGED" else (options.form, 0)
        if len(self.faults) < count or not count:  # Otherwise no form is known, which a transform could refuse.
            self.format = Format(self._form.channels, DTYPES[self._form.type])
        if limits.pillow_bytes is not None:  # Lanes are too few to keep all cores busy with small batches.
            self.staged_bytes += min(count * limits.pillow_bytes, limits.held)
            self.batches_ahead = -(-_IMAGES_A_THREAD * thread_count() // max(count, 1))
            self._early = reading_threads().submit(self._hand_over)

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        # It waits for the reads in progress. A forked child has none of those threads.
        if self.staging and getpid() == self._process:
            self._native.torch_rocal_stage_free(self.staging)

    def measure(self) -> None:
        if self._early is not None and not self._early.cancel():
            self._result(self._early)
            self._collect()
        self._early = None
        if (size := self._native.torch_rocal_stage_finish(self.staging)) > len(self._records):
            records = self._allocate(size)
            self._native.torch_rocal_stage_move(self.staging, records.data_ptr())
            self._records = records
        self._hand_over()
        self._collect()
        self.staged_bytes = len(self._records) + self.pillow_bytes
        self.errors = {index // (self.frames or 1): self.faults[index] for index in sorted(self.faults, reverse=True)}

    def leave_to_pillow(self, reasons: dict[int, str]) -> None:
        """It finds their sizes, and keeps their pixels too while there is room for them."""
        self.host_reasons |= reasons
        self._measuring += self._start(np.array(list(reasons)), None, self.limits.held - self.pillow_bytes)

    def load(self, images: Numbers, regions: Numbers) -> ImageBatch | None:
        tops, lefts, heights, widths = regions.T
        sizes, step, device = self.table[images, HEIGHT : WIDTH + 1], self._form.pixel_bytes, self.limits.device
        sources, strides = self._addresses[images] + (tops * sizes[:, 1] + lefts) * step, sizes[:, 1] * step
        if len(missing := np.flatnonzero(self._addresses[images] == NO_PIXELS)):
            tasks = self._start(images[missing], regions[missing], 0)
            self._wait_for(tasks)
            if any(task.faults for task in tasks) or (self.table[images, HEIGHT : WIDTH + 1] != sizes).any():
                return None
            sources[missing] = np.concatenate([task.addresses for task in tasks])
            strides[missing] = widths[missing] * step
        ends = (heights * widths).cumsum()
        starts, pixels = ends - heights * widths, host_bytes(int(ends[-1]) * step, device).view(-1, step)
        rows = np.column_stack([sources, strides, widths * step, heights, pixels.data_ptr() + starts * step])
        if not self._native.torch_rocal_copy_rows(rows.ctypes.data, len(rows)):  # `Rows` in csrc/host/rows.cpp.
            raise MemoryError("no memory to gather a batch")
        layout = np.column_stack([starts - tops * widths - lefts, sizes, widths, np.ones_like(widths)])
        data = pixels.to(device, non_blocking=True).view(DTYPES[self._form.type])
        return ImageBatch(data[:, : self._form.channels], torch.from_numpy(layout))

    def tally(self) -> Tally:
        self.record_bytes, on_host = self._native.torch_rocal_stage_finish(self.staging), len(self.host_reasons)
        seconds = self._native.torch_rocal_stage_seconds(self.staging)
        on_device = len(self.table) - on_host
        for index in self.faults:
            on_host -= self.host_reasons.pop(index, None) is not None
        return Tally(on_device, on_host, 0, seconds)

    def stop(self) -> None:
        self._native.torch_rocal_stage_stop(self.staging)
        super().stop()

    def codings(self) -> dict[str, int]:
        """How many of the images that our decoders take are of each kind of JPEG or PNG."""
        ours = self.table[self.table[:, columns.RECORD] != columns.NO_RECORD]
        kinds, counts = np.unique(ours[:, columns.CODING :], axis=0, return_counts=True)
        return {_name_of(*kind): count for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True)}

    def _allocate(self, size: int) -> torch.Tensor:
        return self._host_buffer(1 << max(size - 1, 15).bit_length())

    def _first_form(self) -> tuple[Form, int]:
        """That of the first image with a good header, and its number. A transform's ops depend on it."""
        for index in range(len(self.images)):
            try:
                with open_image(self.images.source(index), self.images.name(index)) as opened:
                    return form_of(opened), index
            except DecodeError as error:
                self.faults[index] = decode_error(error.sample, error.cause)  # Without the frames, which hold this.
        return self.options.form, 0

    def _hand_over(self) -> None:
        """Leaves to Pillow whatever has been declined since the last call."""
        self._native.torch_rocal_stage_finish(self.staging)
        declined = np.flatnonzero(self.table[:, columns.REASON])
        addresses = self.table[declined, columns.REASON].tolist()
        texts = {address: ctypes.string_at(address).decode() for address in set(addresses)}
        pairs = zip(declined.tolist(), addresses, strict=True)
        if reasons := {index: texts[address] for index, address in pairs if index not in self.host_reasons}:
            self.leave_to_pillow(reasons)

    def _start(self, images: Numbers, regions: Numbers | None, room: int) -> list[Task]:
        """Shares the images and the room out among tasks, in order."""
        inputs, options, count, threads = self.images, self.options, len(images), thread_count()
        stated = inputs.stated_sizes if options.apply_exif_orientation is None else None
        wanted = inputs.to_turn(options)[images], None if stated is None else stated[images], regions
        wishes = [Wish(False, None, None)] * count  # One object is quicker to send than many.
        if regions is not None or wanted[0].any():
            wishes = list(map(Wish, *[[None] * count if each is None else each.tolist() for each in wanted]))
        style, help = Style(options.mode, options.clips_16_bits, self._form), self._help(count, threads)
        length = min(-(-count // threads), _MOST_IMAGES_A_TASK)
        parts = [slice(first, first + length) for first in range(0, count, length)]
        tasks = [Task(inputs, images[part], wishes[part], style, room * len(wishes[part]) // count) for part in parts]
        submit = ranked_pillow_threads().submit
        self._tasks += [submit(self._rank, functools.partial(self._run, task, help)) for task in tasks]
        return tasks

    def _help(self, count: int, threads: int) -> Help | None:
        """A stock loader's workers fill the cores as they are."""
        total = self.limits.total
        if total is None and (count < _WORTH_HELPERS or torch.utils.data.get_worker_info() is not None):
            return None
        return Help(surroundings(), foreign_claims(), (total or self.limits.held) // threads)

    def _run(self, task: Task, help: Help | None) -> Report:
        task.run(help, self._is_over)
        return {}, 0

    def _is_over(self) -> bool:
        return self._is_stopped or is_exiting()

    def _wait_for(self, tasks: list[Task]) -> None:
        super().measure()
        if self._is_over():  # They may have left some images out.
            raise CancelledError
        for task in tasks:
            self.table[task.images, HEIGHT : WIDTH + 1] = task.sizes
            self.faults |= {int(task.images[number]): error for number, error in task.faults.items()}
            if self.options.mode == "UNCHANGED":
                self._check_forms(task)

    def _check_forms(self, task: Task) -> None:
        if len(odd := np.flatnonzero((task.forms != self._form).any(1) & task.forms.all(1))):
            name, form = self.images.name(int(task.images[odd[0]])), Form(*task.forms[odd[0]].tolist())
            raise ValueError(
                f"{name} has {form}, but {self.images.name(self._model)} has {self._form}, and mode='UNCHANGED' cannot "
                "put both in one batch; convert the files, keep them in separate batches, or use mode='RGB' or 'GRAY'"
            )

    def _collect(self) -> None:
        tasks, self._measuring, step = self._measuring, [], self._form.pixel_bytes
        self._wait_for(tasks)
        self._measured += tasks
        for task in tasks:
            areas, is_whole = task.sizes.prod(1), task.addresses != NO_PIXELS
            self._addresses[task.images] = task.addresses
            self.table[task.images, columns.COST] = areas * _PILLOWS_COPIES * max(step, 4) * ~is_whole
            self.pillow_bytes += int(areas[is_whole].sum()) * step
            if self.options.mode == "STORED":
                self.table[task.images, _DEPTH] = np.where(task.forms[:, 1] > UINT8, 16, 8)
