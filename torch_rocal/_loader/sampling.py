"""The order of a user's sampler, and how it is brought back to where a saved state left it."""

import contextlib
import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from torch_rocal._keys import derive_key
from torch_rocal._loader.order import Batching, Selection, current_rank
from torch_rocal._loader.schedule import Progress, Schedule

_END: Any = object()


class _RestoredEpoch(int):
    """An object of its own, so that it shows when a script sets the sampler to the same epoch again."""


class SamplerOrder:
    """A position here counts this rank's samples alone."""

    def __init__(
        self, source: Iterable[Any], batching: Batching | None, schedule: Schedule, rank: tuple[int, int] | None
    ) -> None:
        """`source` is a sampler, or with no `batching` a batch sampler."""
        self._source: Any = source
        self._batching, self._schedule, self._rank = batching, schedule, rank
        # The one that knows the epoch and does the drawing.
        self._sampler: Any = source if batching or hasattr(source, "set_epoch") else getattr(source, "sampler", source)
        self._seen_epoch: int | None = None
        self._restored_epoch: object = None
        self._has_state = all(hasattr(source, name) for name in ("state_dict", "load_state_dict"))

    def set_epoch(self, epoch: int) -> None:
        self._schedule.set_epoch(epoch)
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        self._seen_epoch, self._restored_epoch = self._sampler_epoch(), None

    def steps(self, position: int = 0) -> int:
        count, batching = len(self._source), self._batching
        if batching is None:
            return count
        return (count - position) // batching.size if batching.drop_last else -((position - count) // batching.size)

    def follow_sampler(self) -> None:
        """Scripts set the sampler's epoch, not the loader's. One that never does must still get new draws."""
        epoch = self._sampler_epoch()
        set_again = self._restored_epoch is not None and self._sampler.epoch is not self._restored_epoch
        if epoch is not None and (epoch != self._seen_epoch or set_again):
            self._schedule.set_epoch(epoch)
        self._seen_epoch, self._restored_epoch = epoch, None

    def snapshot(self) -> dict[str, Any]:
        """What `restore` needs between epochs."""
        if self._has_state:
            return {"epoch": self._seen_epoch, "state": copy.deepcopy(self._source.state_dict())}
        return {"epoch": self._seen_epoch, "generator": self._generator().get_state()}

    def restore(self, progress: Progress) -> None:
        saved = progress.sampler
        self._seen_epoch, self._restored_epoch = saved.get("epoch"), None
        if self._seen_epoch is not None and hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(_RestoredEpoch(self._seen_epoch))
            if self._seen_epoch == progress.epoch:
                self._restored_epoch = getattr(self._sampler, "epoch", None)
        if progress.position > 0 and not progress.finished:
            return  # The epoch's start does the rest.
        if "state" in saved and self._has_state:
            self._source.load_state_dict(saved["state"])
        elif "generator" in saved and self._generator() is not torch.default_generator:
            self._generator().set_state(saved["generator"].cpu())
            for _ in self._source if progress.finished else ():  # Leaves its generator where the epoch left it.
                pass

    def check(self, saved: dict[str, Any], in_mid_epoch: bool) -> None:
        world_size = current_rank(self._rank)[1]
        if in_mid_epoch and saved.get("world_size", world_size) != world_size:
            raise ValueError(
                f"this state is from the middle of an epoch on {saved['world_size']} ranks; with a sampler it cannot "
                f"be resumed on {world_size}. A reader without a sampler can."
            )

    def selections(self, progress: Progress) -> Iterator[Selection]:
        if progress.finished:
            return
        rank, world_size = current_rank(self._rank)
        first_key = derive_key("sampler", self._schedule.draw_seed, progress.epoch, self._sampler_epoch(), rank)
        position, saved = progress.position, progress.sampler
        details: dict[str, Any] = {"epoch": self._sampler_epoch(), "world_size": world_size}
        if not self._has_state:
            details["generator"] = saved["generator"].cpu() if position else self._generator().get_state()
        progress.sampler = saved or details
        items = self._items_from(position, saved)
        total = len(self._source) if self._batching and hasattr(self._source, "__len__") else None
        for indices in self._batches(items):
            end = position + len(indices)
            state = {"state": copy.deepcopy(self._source.state_dict())} if self._has_state else {}
            yield Selection(
                indices,
                first_key + np.arange(position, end),
                end,
                total is not None and self.steps(end) <= 0,
                details | state,
            )
            position = end

    def _items_from(self, position: int, saved: dict[str, Any]) -> Iterator[Any]:
        if position == 0:
            return iter(self._source)
        if self._has_state:
            self._source.load_state_dict(saved["state"])
            return iter(self._source)
        is_global = self._generator() is torch.default_generator
        with torch.random.fork_rng(devices=[]) if is_global else contextlib.nullcontext():
            self._generator().set_state(saved["generator"].cpu())
            items = iter(self._source)
            while position > 0 and (item := next(items, _END)) is not _END:
                position -= 1 if self._batching else len(item)
        return items

    def _batches(self, items: Iterator[Any]) -> Iterator[list[Any]]:
        batching = self._batching
        if batching is None:
            yield from map(list, items)
            return
        while indices := list(itertools.islice(items, batching.size)):
            if len(indices) == batching.size or not (batching.drop_last or batching.fill_last):
                yield indices
            elif batching.fill_last:
                yield list(itertools.islice(itertools.cycle(indices), batching.size))

    def _sampler_epoch(self) -> int | None:
        epoch = getattr(self._sampler, "epoch", None)
        return int(epoch) if isinstance(epoch, int | np.integer) else None

    def _generator(self) -> torch.Generator:
        generator = getattr(self._sampler, "generator", None)
        return generator if isinstance(generator, torch.Generator) else torch.default_generator
