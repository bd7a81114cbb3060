"""Applies a column's steps: as ops on a lane as far as they go, and in Python from the first that needs pixels."""

import contextlib
import ctypes
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torch_rocal._batch import ImageBatch, Images, as_clips
from torch_rocal._batch_context import making_batch
from torch_rocal._codecs.codec import Numbers
from torch_rocal._engine.groups import Column, Followed, Group, Result
from torch_rocal._ops import failures, host_library
from torch_rocal._plan.following import Following
from torch_rocal._plan.objects import Columnar
from torch_rocal._plan.ops import Ops
from torch_rocal._plan.pending import NeedsPixels, Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.running import Format
from torch_rocal._plan.targets import TargetTable, Traits
from torch_rocal._targets.values import Sample

# `Options` in csrc/ops/job.h.
_DENSE, _DENSE_IF_ALIKE, _CHANNELS_LAST, _DELIVERS_TARGETS, _MAY_ALIAS, _DECODES_ALL = (1 << bit for bit in range(6))
_BY_RECIPE = 1 << 6


class Compiled:
    """The ops of a column's steps, for any batch of one format."""

    def __init__(self, images: Pending, *, is_complete: bool) -> None:
        self.is_complete, self.channels, self.following = is_complete, images.channels, images.following
        self.options = _DENSE if images.format.size is not None else _DENSE_IF_ALIKE * images.is_dense_if_alike
        self.handle = _load(images.ops)
        weakref.finalize(self, _free, self.handle, images.ops.tables).atexit = False


def _load(ops: Ops) -> int:
    ops.tables[:] = [table.contiguous() for table in ops.tables]
    code, constants = np.array(ops.code, np.int64), np.array(ops.constants, np.float64)
    tables = np.array([(table.data_ptr(), *table.shape) for table in ops.tables], np.int64)
    arrays = [each for array in (code, constants, tables) for each in (ctypes.c_void_p(array.ctypes.data), len(array))]
    if handle := host_library().torch_rocal_ops_new(" ".join(ops.names).encode(), *arrays):
        return handle
    raise failures.latest(host_library()) or RuntimeError("the ops of a transform could not be read")


def _free(handle: int, _tables: object) -> None:
    host_library().torch_rocal_ops_free(handle)


class Output:
    """A column of one job."""

    def __init__(
        self, group: Group, column: Column, source: Format | None, is_bgr: bool, memory_format: torch.memory_format
    ) -> None:
        """Without a `source`, a lane can do nothing for it."""
        memory_format = column.memory_format or memory_format
        self.recipes = None if column.recipes is None else column.recipes.described()
        if source is not None and column.recipes is not None:
            source = Format(column.channels or source.channels, source.dtype)
        self.column, self._source, self._is_bgr, self._memory_format = column, source, is_bgr, memory_format
        self._as_stock = group.as_stock
        self.table: TargetTable | None = None  # Of the first step that has targets, which a lane takes.
        self._traits: Traits | None = None
        self.compiled: Compiled | None = None
        if source is None:
            return
        if column.passed:
            self._describe_targets(min(column.passed))
        if (key := (source, is_bgr, self._traits)) not in column.compiled:
            column.compiled[key] = self._compile(source)
        self.compiled = compiled = column.compiled[key]
        if compiled.following is None:
            self.table = None
        self.options = compiled.options | _DECODES_ALL * group.decodes_all | (_DENSE | _BY_RECIPE) * column.is_by_recipe
        self.options |= (
            _CHANNELS_LAST * (memory_format == torch.channels_last) | _DELIVERS_TARGETS * compiled.is_complete
        )

    @property
    def is_whole_tensor(self) -> bool:
        """Whether a lane makes all of it, in a size that its ops fix."""
        compiled = self.compiled
        return compiled is not None and compiled.is_complete and bool(compiled.options & _DENSE) and self.table is None

    def may_alias(self) -> None:
        self.options |= _MAY_ALIAS

    def take(self, made: Iterator[torch.Tensor], frames: int, rows: Numbers) -> tuple[Images, Sequence[Sample]]:
        """Its share of what a lane has made."""
        assert self.compiled is not None
        images: Images = next(made)
        if isinstance(images, torch.Tensor) and images.dim() == 2:
            images = ImageBatch(images[:, : self.compiled.channels], next(made))
            images._is_bgr = self._is_bgr
        samples = () if self.table is None else self.table.results([next(made) for _ in range(4)], rows.tolist())
        return as_clips(images, frames), samples

    def finish(
        self, made: tuple[Images, Sequence[Sample]], rows: Numbers, places: Numbers, keys: Numbers, followed: Followed
    ) -> Any:
        """Does the rest, on the current stream. `rows` are the group's samples, which go to `places` in the batch."""
        compiled = self.compiled
        if compiled is not None and compiled.is_complete:
            if compiled.following is not None:
                self._store(min(self.column.passed), compiled.following.finished(made[1]), rows, places, followed)
            return made[0]
        if not self.column.steps:
            return made[0]
        followed.are_delivered = False
        with _as_in_any_thread(), making_batch(is_bgr=self._is_bgr):
            images = self._start(self._source or made[0], torch.from_numpy(keys.reshape(len(rows), -1)))
            images.made = made
            turn = self._apply(images, rows, places, followed)
            result = images.finish()
        if turn is not None and images.following is not None:
            self._store(turn, images.following, rows, places, followed)
        return result

    def _describe_targets(self, turn: int) -> None:
        passed = self.column.passed[turn]
        if isinstance(passed, Columnar):
            self.table = passed.table(len(self.column.steps[turn].transform._label_getters()))
            self._traits = Traits.of(self.table.samples[0].targets)
        elif not any(isinstance(target, Result) for each in passed for target in each.targets):
            samples = [Sample(list(each.targets), each.labels) for each in passed]  # type: ignore[arg-type]
            self.table, self._traits = TargetTable.of(samples), Following.of(samples, ()).traits

    def _start(self, source: Images | Format, keys: torch.Tensor | None = None) -> Pending:
        images = Pending(source, self._memory_format, keys)
        images.is_dense_if_alike = self._as_stock
        return images

    def _compile(self, source: Format) -> Compiled:
        with making_batch(is_bgr=self._is_bgr):
            images, nothing = self._start(source), np.zeros(0, np.int64)
            try:
                self._apply(images, nothing, nothing, Followed())
            except NeedsPixels:
                return Compiled(images, is_complete=False)
        return Compiled(images, is_complete=True)

    def _apply(self, images: Pending, rows: Numbers, places: Numbers, followed: Followed) -> int | None:
        """The one place where a loader's transforms are applied. Returns the last step that had targets."""
        latest = None
        for turn, (transform, call, view, key) in enumerate(self.column.steps):
            if turn in self.column.passed:
                getters = transform._label_getters()
                if latest is None and self._traits is not None and not images.has_pixels:
                    images.follow(Following(self._traits, getters))
                else:  # They may be the results of earlier steps.
                    images.settle()
                    if latest is not None and images.following is not None:
                        self._store(latest, images.following, rows, places, followed)
                    images.follow(Following.of(self._samples(turn, rows, places, followed), getters))
                latest = turn
            transform._apply_to(images, Random(call, view, key))
            images.stop_following()
        return latest

    def _samples(self, turn: int, rows: Numbers, places: Numbers, followed: Followed) -> list[Sample]:
        passed = self.column.passed[turn]
        assert not isinstance(passed, Columnar)  # Those come with a column's only step.
        return [
            Sample([followed.get(place, each) for each in passed[row].targets], passed[row].labels)
            for row, place in zip(rows.tolist(), places.tolist(), strict=True)
        ]

    def _store(self, turn: int, following: Following, rows: Numbers, places: Numbers, followed: Followed) -> None:
        passed = self.column.passed[turn]
        for row, place, targets in zip(rows.tolist(), places.tolist(), following.results(), strict=True):
            if isinstance(passed, Columnar):
                followed.objects[place] = passed.target_of(row, targets)
            else:  # Of images that were passed together, the first decides.
                followed.results.setdefault((place, passed[row]), targets)


@contextlib.contextmanager
def _as_in_any_thread() -> Iterator[None]:
    """Users' steps see the same modes, whichever part of the training loop asks for the batch."""
    with contextlib.ExitStack() as stack, torch.no_grad():
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield
