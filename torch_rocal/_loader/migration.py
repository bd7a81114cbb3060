"""Brings a state of version 1 to today's.

That version dealt each epoch to the ranks anew, and always had a seed. Some readers had other samples: it left short
videos out, and took rows and records without an image for bad samples.
"""

import copy
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._loader.fingerprint import fingerprint
from torch_rocal.readers._base import Numbering, Reader, Stored
from torch_rocal.readers._joined import Joined

Numbers = NDArray[np.int64]

_KEYS = {"dataset", "order", "draw_seed", "order_seed", "epoch", "position", "finished", "sampler"}


class _Former(Stored):
    """A reader with the samples that it had in version 1, which can only be counted, named and shuffled."""

    def __init__(self, reader: Reader, numbering: Numbering) -> None:
        self._numbering, self._has_own_order = numbering, reader._has_own_order

    def _count(self) -> int:
        return len(self._numbering.numbers)

    def _identity(self, index: int) -> str:
        return self._numbering.identity(index)

    def _shuffled(self, seed: int | None, epoch: int, step: int, windows: int = 1) -> Numbers:
        return self._numbering.shuffled(seed, epoch, step)


def _former(dataset: object) -> tuple[Reader, Numbers] | None:
    """The reader as it was, and the number that each of its samples has today, or -1. None if nothing differs."""
    if isinstance(dataset, Stored):
        numbering = dataset._in_state_1()
        return None if numbering is None else (_Former(dataset, numbering), numbering.numbers)
    if not isinstance(dataset, Joined) or not any(found := [_former(part) for part in dataset.datasets]):
        return None
    parts = [each or (part, np.arange(len(part))) for each, part in zip(found, dataset.datasets, strict=True)]
    twin = copy.copy(dataset)
    twin.datasets = [reader for reader, _ in parts]
    twin.cumulative_sizes = np.cumsum([len(numbers) for _, numbers in parts])
    starts = itertools.chain([0], dataset.cumulative_sizes)
    return twin, np.concatenate([np.where(own < 0, -1, own + next(starts)) for _, own in parts])


def former_order(dataset: object, seed: int | None, epoch: int) -> Numbers:
    """An epoch of version 1 in today's numbers, with -1 for what is no sample. With no `seed` it is not shuffled."""
    former = _former(dataset)
    assert former is not None
    return former[1] if seed is None else former[1][former[0]._shuffled(seed, epoch, 1)]


def migrated(state: Any, dataset: object) -> Any:
    """Anything but a state of version 1 stays as it is."""
    if not isinstance(state, Mapping) or state.get("version") != 1 or not state.keys() >= _KEYS:
        return state
    new = {**state, "version": 2, "dealt": state["epoch"], "dealt_to": None, "is_renumbered": False}
    new |= {"torch_seed": None, "latest_torch_seed": None}
    former = _former(dataset)
    if former is None or state["dataset"] != fingerprint(former[0]):
        return new
    if state["position"] and not state["finished"]:
        if state["order"] not in ("shuffled", "as stored"):
            raise ValueError(
                "this state is from the middle of a sampler's epoch under torch_rocal 0.1, whose reader counted other "
                "samples, so the sampler cannot repeat its indices; resume from the end of an epoch"
            )
        order = former_order(dataset, state["order_seed"] if state["order"] == "shuffled" else None, state["epoch"])
        new |= {"is_renumbered": True, "position": int((order[: state["position"]] >= 0).sum())}
    return new | {"dataset": fingerprint(dataset)}
