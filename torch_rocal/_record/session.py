"""Turns recording on for a batch, and off for a while where it gains nothing."""

import contextlib
import dataclasses
import gc
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_rocal._record import arrays, libraries, shortcuts  # noqa: F401  They add their hooks.
from torch_rocal._record.batching import BlankBatches
from torch_rocal._record.parcels import Parcel, Post
from torch_rocal._record.pillow import hooks
from torch_rocal._record.recorder import Abilities, Recorder, Site, recording, state
from torch_rocal._record.tensors import RecordedTensor
from torch_rocal._record.truthful import TruthfulTypes

# In samples. A recording that ends in Pillow after all costs a few percent.
_PATIENCE, _REST = 64, 4096
_EVIDENCE = 16  # Images.
_OBJECTS = 100_000  # That may be made between two collections.
_DATA = vars(torch._C.TensorBase)["data"]
_KEEPS = Site("", 0, "the dataset keeps its images, so recording has stopped")


class _RareCollections:
    """A batch's recordings are many small objects, none of them garbage, which each collection would walk."""

    def install(self) -> None:
        self._before = gc.get_threshold()[0]
        gc.set_threshold(self._before and max(self._before, _OBJECTS))

    def remove(self) -> None:
        if gc.get_threshold()[0] == _OBJECTS:  # Or the dataset has chosen another meanwhile.
            gc.set_threshold(self._before)


class _RealData:
    """`real.data = recorded` asks only the real tensor, which would be left without memory."""

    @staticmethod
    def _set(tensor: torch.Tensor, data: Any) -> None:
        _DATA.__set__(tensor, data._forced() if isinstance(data, RecordedTensor) else data)

    def install(self) -> None:
        type.__setattr__(torch.Tensor, "data", property(_DATA.__get__, self._set))

    def remove(self) -> None:
        type.__delattr__(torch.Tensor, "data")


hooks.add(_RareCollections())
hooks.add(_RealData())
hooks.add(_types := TruthfulTypes())


@hooks.on("importlib._bootstrap", "_load_unlocked")
def _import(original: Callable[[Any], Any], spec: Any) -> Any:
    """A dataset may import a module only when it needs it."""
    module = original(spec)
    if state.recorder is not None:
        _types.install()
    return module


@hooks.on("torch._dynamo.eval_frame", "_is_eager_on_nested_compile")
def _is_eager(original: Callable[[], bool]) -> bool:
    """A compiled function asks this first, in the versions of torch that have it."""
    return _stays_eager() or original()


@hooks.on("torch._dynamo.eval_frame", "_callback_from_stance")
def _compiler(original: Callable[[Any], Any], callback: Any) -> Any:
    return None if callback is not None and _stays_eager() else original(callback)


def _stays_eager() -> bool:
    """`torch.compile` can trace neither a stand-in nor a hook. So recording ends, at once if no image is open yet."""
    if (recorder := state.recorder) is None:
        return False
    if not recorder.has_met_compiler:
        recorder.has_met_compiler = True
        recorder.blame("it calls a compiled function, so recording has stopped")
    if not recorder.origins:
        recorder.hooked.close()
        state.recorder = None
    return bool(recorder.origins)


@dataclasses.dataclass
class Session:
    """That of one process in one epoch."""

    is_stream: bool  # Which may hold images back for a while, to shuffle them.
    abilities: Abilities
    post: Post = dataclasses.field(default_factory=Post)
    _in_vain: int = 0
    _is_over: bool = False
    _earlier: list[weakref.ref[Any]] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        _types.survey()  # Here once, and not in each forked worker.

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        if self._is_over or self._in_vain >= _PATIENCE:
            with recording(None):
                yield
            return
        recorder = Recorder(Parcel(self.post), self.abilities)
        if self._is_caching():
            self._is_over, recorder.report.forced[_KEEPS] = True, len(self._earlier)
        hooks.enter()
        recorder.hooked.callback(hooks.leave)
        try:
            with recorder.hooked, recording(recorder):
                yield
        finally:
            self._is_over |= recorder.has_met_compiler
            self._earlier += () if self.is_stream else recorder.origins

    def collate(self, collate_fn: Callable[[list[Any]], Any], samples: list[Any]) -> Any:
        if (recorder := state.recorder) is None:
            return collate_fn(samples)
        recorder.is_collating = True
        with BlankBatches() if recorder.has_recorded else contextlib.nullcontext():
            return collate_fn(samples)

    def note(self, samples: int, *, has_gained: bool) -> None:
        is_rested = self._in_vain >= _PATIENCE + _REST
        self._in_vain = 0 if has_gained or is_rested else self._in_vain + samples

    def _is_caching(self) -> bool:
        """A cache of recordings would hold whole files in the place of small results, and decode them at each use."""

        def are_kept() -> bool:
            return 2 * sum(origin() is not None for origin in self._earlier) > len(self._earlier)

        if len(self._earlier) < _EVIDENCE:
            return False
        if are_kept():
            gc.collect()
            if are_kept():
                return True
        self._earlier.clear()
        return False
