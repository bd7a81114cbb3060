"""Which thread records, and what it has found out on the way."""

import collections
import contextlib
import dataclasses
import os
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from PIL import ImageFile

from torch_rocal._record.parcels import Parcel, Tenant

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


class Unknown(Exception):
    """A call cannot be recorded, and is left to its library."""


class Site(NamedTuple):
    """Where a dataset's code needed pixels."""

    file: str
    line: int
    cause: str


@dataclasses.dataclass
class Report:
    samples: int = 0  # That ran while recording.
    forced: collections.Counter[Site] = dataclasses.field(default_factory=collections.Counter)  # Counts images.
    inexact: set[str] = dataclasses.field(default_factory=set)
    checks: dict[str, bool] = dataclasses.field(default_factory=dict)  # The kinds of recording that were judged.

    def add(self, other: "Report") -> None:
        self.samples += other.samples
        self.forced.update(other.forced)
        self.inexact |= other.inexact
        self.checks |= other.checks


class Abilities(NamedTuple):
    """The loader's."""

    decodes_png: bool  # Faster than Pillow in the workers would.
    outlives_errors: bool  # Then it must know of a bad sample before the batch is collated.
    takes_truncated: bool  # As `ImageFile.LOAD_TRUNCATED_IMAGES` is in its own process.
    repeats: int  # How often it can do one step of one image, before Pillow would be faster by doing that once.


class Recorder:
    """That of one batch."""

    has_recorded = False  # Whether this process ever has. Until then, no batch can hold anything that waits.

    def __init__(self, parcel: Parcel, abilities: Abilities) -> None:
        self.parcel, self.abilities, self.report = parcel, abilities, Report()
        self.origins: list[weakref.ref[Any]] = []  # Of the images that it has read.
        self.is_collating = False  # Then calls on whole batches may be left to torch on the device.
        self.hooked = contextlib.ExitStack()  # Closing it removes the hooks.
        self.has_met_compiler = False

    def blame(self, cause: str = "") -> None:
        """Notes that the code that is running costs an image its recording."""
        self.report.forced[_site(cause)] += 1

    def watches_for_damage(self) -> bool:
        """Whether it would be too late for a job to find that a file is bad."""
        return self.abilities.outlives_errors or self.abilities.takes_truncated != ImageFile.LOAD_TRUNCATED_IMAGES

    def note(self, origin: Tenant) -> None:
        Recorder.has_recorded = True
        self.parcel.lodge(origin)
        self.origins.append(weakref.ref(origin))


class _State(threading.local):
    recorder: Recorder | None = None


state = _State()
os.register_at_fork(after_in_child=lambda: setattr(state, "recorder", None))  # A dataset may start processes.


@contextlib.contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    """With no recorder, all libraries behave as they do anywhere else."""
    before, state.recorder = state.recorder, recorder
    try:
        yield
    finally:
        state.recorder = before


def _site(cause: str) -> Site:
    """The innermost line of the user's own, or else of any library that the loader has called."""
    frame: FrameType | None = sys._getframe()
    caller = None
    while frame is not None and not frame.f_code.co_filename.startswith(PACKAGE + "_loader"):
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__") or ""
        if not file.startswith((PACKAGE, "<frozen")) and module.partition(".")[0] not in ("PIL", "numpy", "torch"):
            if not file.startswith(_STANDARD) and "-packages" + os.sep not in file:
                inside = caller and f"in {caller.f_globals.get('__name__')}.{caller.f_code.co_name}"
                return Site(file, frame.f_lineno, cause or inside or "")
            caller = caller or frame
        frame = frame.f_back
    if caller is None:
        return Site("", 0, cause or "the batch holds PIL images, or tensors in an object without a `to` method")
    return Site(caller.f_code.co_filename, caller.f_lineno, cause)
