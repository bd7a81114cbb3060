"""One batch on its way: staged when it is made, run by a lane, and finished by whoever takes it."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_rocal._batch import NATIVE_DTYPES, parts_of
from torch_rocal._codecs.codec import Codec, Limits, Numbers
from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.inputs import MODES, Inputs, Options
from torch_rocal._engine.columns import Output
from torch_rocal._engine.groups import Followed, Group
from torch_rocal._engine.masks import MaskFiles
from torch_rocal._errors import SampleError
from torch_rocal._ops import host_library, ops

CPU = -1  # In place of a GPU's index.
_PREPARE, _DONE, _AGAIN, _FAILED = 0, 0, 1, 2  # `Question` and `Answer` in csrc/ops/job.h.
_UNLIMITED = 1 << 62
_NO_TARGETS = np.zeros(1, np.int64)


class Choice(NamedTuple):
    """The samples to deliver."""

    samples: Numbers | None  # For each place in the batch, unless that is all in order.
    keys: Numbers  # For each place: a key, or a row of them.


class Report(ctypes.Structure):
    """As in csrc/ops/job.h."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("group", "output_bytes", "working_bytes")),
        *((name, ctypes.c_double) for name in ("host_seconds", "launch_seconds", "device_seconds")),
    )


class Job:
    """It must live until it is done, if it was submitted."""

    _handle = None

    def __init__(
        self,
        groups: Sequence[Group],
        count: int,
        choose: Callable[[dict[int, DecodeError]], Choice],
        options: Options,
        limits: Limits,
        memory_format: torch.memory_format = torch.contiguous_format,
        budget: int | None = None,
        uploads: Sequence[torch.Tensor] = (),
    ) -> None:
        """`count` is the batch's samples. `choose` takes their errors, on any thread.

        `budget` is the bytes of the device that it should stay within. `uploads` are plain tensors to copy there.
        """
        self.groups, self._choose, self._device = list(groups), choose, limits.device
        self.codecs: list[Codec] = []
        self.errors: dict[int, DecodeError] = {}
        self.report: Report | None = None
        self.uploaded_bytes = 0
        self._outputs: list[list[Output]] = []
        self._memory: list[torch.Tensor] = []  # That codecs have filled on a lane's stream.
        self._masks = MaskFiles()
        self.raised: BaseException | None = None
        self._upload_count = len(uploads)
        self._operators, self._native, self._process = ops(limits.device), host_library(), os.getpid()
        gpu = limits.device.index if limits.device.type == "cuda" else CPU
        self._handle = self._native.torch_rocal_job_new(gpu, budget or _UNLIMITED, _answer, id(self))
        try:
            for group in groups:
                limits = self._stage(group, options, limits, memory_format, may_alias=budget is None)
            for group in self._masks.groups():
                self.groups.append(group)
                self._stage(group, options, limits, memory_format, may_alias=False)
        except BaseException:
            self.stop()
            raise
        self._count = count
        self._select(choose({}))
        if uploads:
            self._operators.give(self._handle, uploads, False)

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if self._handle and getpid() == self._process:
            self._native.torch_rocal_job_free(self._handle)

    @property
    def handle(self) -> int:
        assert self._handle is not None
        return self._handle

    @property
    def staged_bytes(self) -> int:
        return sum([codec.staged_bytes for codec in self.codecs])

    @property
    def makes_whole_tensors(self) -> bool:
        return all(output.is_whole_tensor for outputs in self._outputs for output in outputs)

    def run(self) -> None:
        """On this thread and its current stream, in place of a lane."""
        self._native.torch_rocal_job_run(self._handle)
        self.wait(0)

    def wait(self, seconds: float) -> bool:
        """Whether it is done by then."""
        if self.report is None and (address := self._native.torch_rocal_job_wait(self._handle, seconds)):
            self.report = Report.from_address(address)
        return self.report is not None

    def stop(self) -> None:
        for codec in self.codecs:
            codec.stop()

    def check(self) -> None:
        """Raises what a codec has raised on the lane."""
        if self.raised is not None:
            try:
                raise self.raised
            finally:
                self.raised = None  # With its traceback it would be a cycle.

    def finish(self, followed: Followed) -> tuple[dict[int, list[tuple[Numbers, Any]]], list[torch.Tensor]]:
        """Gives the parts of each column, by its position, and the uploads. All are safe on the current stream."""
        self.check()
        assert self.report is not None
        number = self.report.group
        columns: dict[int, list[tuple[Numbers, Any]]] = {}
        try:
            tensors = self._operators.take(self._handle)
            if self._device.type == "cuda":
                stream = torch.accelerator.current_stream(self._device.index)
                for tensor in (*tensors, *self._memory):
                    if tensor.is_cuda:
                        tensor.record_stream(stream)
            made = iter(tensors[self._upload_count :])
            for number, (places, rows, keys) in enumerate(self._members):
                codec, whole = self.codecs[number], None
                for output in self._outputs[number] if len(places) else ():
                    if codec.format is not None:
                        taken = output.take(made, codec.frames, rows)
                    else:  # No two columns may share their memory.
                        taken = (whole := codec.finish(keys) if whole is None else _copy_of(whole)), ()
                    result = output.finish(taken, rows, places, keys, followed)
                    if output.column.position is not None:
                        columns.setdefault(output.column.position, []).append((places, result))
        except SampleError as error:
            name = self.groups[number].inputs.name(int(self._members[number][1][error.number]))
            raise ValueError(f"{name} {error.cause}") from None
        return columns, tensors[: self._upload_count]

    def _stage(
        self, group: Group, options: Options, limits: Limits, memory_format: torch.memory_format, *, may_alias: bool
    ) -> Limits:
        """Returns what is left for the next group."""
        if group.mode or group.as_stock:
            options = Options(group.mode or options.mode, options.apply_exif_orientation, group.as_stock)
        _check_assumptions(group, options)
        self.codecs.append(codec := group.inputs.stage(options, limits))
        self._add(group, codec, memory_format, may_alias=may_alias)
        return limits._replace(pinned=limits.pinned - codec.staged_bytes, held=limits.held // 2)

    def _add(self, group: Group, codec: Codec, memory_format: torch.memory_format, *, may_alias: bool) -> None:
        source, native, mode = codec.format, self._native, codec.options.mode
        if source is not None and group.is_ragged:
            source = source._replace(size=None)
        try:
            outputs = [Output(group, column, source, mode == "BGR", memory_format) for column in group.columns]
        except SampleError as error:
            raise ValueError(f"{group.inputs.name(error.number)} {error.cause}") from None
        self._outputs.append(outputs)
        for output in outputs:
            if output.column.passed:
                self._masks.add(group, output.column, output.table)
        if source is None:
            return native.torch_rocal_job_add_group(self._handle, None, None, 1, 0, 0, 0, False, True)
        form = codec.frames or 1, source.channels, NATIVE_DTYPES.index(source.dtype), MODES.index(mode)
        native.torch_rocal_job_add_group(
            self._handle,
            codec.table.ctypes.data,
            codec.staging,
            *form,
            codec.options.clips_16_bits,
            codec.needs_measuring,
        )
        for output in outputs:
            assert output.compiled is not None
            if may_alias and len(outputs) == 1 and not (output.column.steps or output.column.recipes or codec.frames):
                output.may_alias()
            rows = None if output.table is None else output.table.rows
            targets = (None, 0) if rows is None else ((rows if len(rows) else _NO_TARGETS).ctypes.data, len(rows))
            recipes = None if output.recipes is None else output.recipes.ctypes.data
            native.torch_rocal_job_add_output(self._handle, output.compiled.handle, output.options, *targets, recipes)

    def _select(self, choice: Choice) -> None:
        """Finds the places in the batch that each group fills, in order, and which of its samples goes to each."""
        self.choice, self._members = choice, []
        for number, group in enumerate(self.groups):
            if group.is_whole and choice.samples is None:
                places = rows = group.owners
                keys, address = np.ascontiguousarray(choice.keys), None
            else:
                rows = np.full(self._count, -1)
                rows[group.owners] = np.arange(len(group.owners))
                rows = rows if choice.samples is None else rows[choice.samples]
                places = np.flatnonzero(rows >= 0)
                rows, keys = rows[places], choice.keys[places]
                address = rows.ctypes.data
            self._members.append((places, rows, keys))
            width = keys.shape[1] if keys.ndim > 1 else 1
            self._native.torch_rocal_job_select(self._handle, number, address, len(rows), keys.ctypes.data, width)

    def _prepare(self) -> None:
        errors: dict[int, DecodeError] = {}
        for group, codec in zip(self.groups, self.codecs, strict=True):
            codec.measure()
            errors |= {int(group.owners[row]): error for row, error in codec.errors.items()}
        if errors:
            self.errors = errors
            self._select(self._choose(errors))
        self._memory = []
        for codec, (_, rows, _) in zip(self.codecs, self._members, strict=True):
            self._memory += codec.upload(rows) if codec.format is None and len(rows) else []
        self.uploaded_bytes = sum(tensor.nbytes for tensor in self._memory)

    def _load(self, codec: Codec, images: int, regions: int, count: int) -> bool:
        numbers = np.frombuffer(ctypes.string_at(images, 8 * count), np.int64).copy()  # Torch wants it writable.
        boxes = np.frombuffer(ctypes.string_at(regions, 16 * count), np.int32).reshape(-1, 4).astype(np.int64)
        if (loaded := codec.load(numbers, boxes)) is None:
            return False
        self._operators.give(self._handle, [each for each in parts_of(loaded) if each is not None], True)
        return True


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_int, ctypes.c_int64, *[ctypes.c_void_p] * 2, ctypes.c_int64)
def _answer(job: Job, question: int, group: int, images: int, regions: int, count: int) -> int:
    """The only Python that runs on a lane."""
    try:
        if question == _PREPARE:
            job._prepare()
            return _DONE
        return _DONE if job._load(job.codecs[group], images, regions, count) else _AGAIN
    except BaseException as error:
        job.raised = error.with_traceback(None)  # Its frames would hold the job, and with it the job's memory.
        return _FAILED


def _check_assumptions(group: Group, options: Options) -> None:
    if group.assumed_mode is None:
        return
    turned = isinstance(group.inputs, Inputs) and group.inputs.to_turn(options) != group.inputs.to_turn(
        Options("RGB", None)
    )
    if options.mode != group.assumed_mode or np.any(turned):
        raise ValueError(
            f"mode and apply_exif_orientation come too late for {group.inputs.name(0)}, since Pillow's methods were "
            "called on it; call its convert, or PIL.ImageOps.exif_transpose, before those"
        )


def _copy_of(images: Any) -> Any:
    return torch.utils._pytree.tree_map(torch.clone, images)


def all_or_none(keys: Numbers) -> Callable[[dict[int, DecodeError]], Choice]:
    """Chooses no sample if any is bad."""
    nothing = np.zeros(0, np.int64)
    return lambda bad: Choice(nothing, nothing) if bad else Choice(None, keys)


def run_now(group: Group, keys: Numbers, options: Options, device: torch.device) -> tuple[list[Any], Followed]:
    """Gives each of the group's columns. Raises the first bad sample's error."""
    job = Job([group], len(keys), all_or_none(keys), options, Limits(device))
    try:
        job.run()
        if job.errors:
            job.check()
            raise job.errors.pop(min(job.errors))
        followed = Followed()
        return [parts[0][1] for parts in job.finish(followed)[0].values()], followed
    finally:
        job.stop()
        for codec in job.codecs:  # With its traceback, an error that they keep would be a cycle.
            codec.errors.clear()
