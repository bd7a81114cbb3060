"""Which epoch comes next, how far the current one has come, and the saved form of both."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

STATE_VERSION = 1


@dataclasses.dataclass
class Progress:
    epoch: int
    position: int = 0  # In the epoch's order: the samples before it have been handed over, on all ranks.
    finished: bool = False
    sampler: dict[str, Any] = dataclasses.field(default_factory=dict)  # What brings a user's sampler back here.


@dataclasses.dataclass
class Schedule:
    draw_seed: int
    order_seed: int | None  # None leaves it to each epoch, which knows whether ranks must agree on it.
    latest_order_seed: int | None = None
    next_epoch: int = 0
    was_set: bool = False  # Since the last epoch started.
    current: Progress | None = None
    resumed: Progress | None = None

    def set_epoch(self, epoch: int) -> None:
        self.next_epoch, self.was_set = epoch, True

    def start(self) -> Progress:
        resumes = self.resumed is not None and self.resumed.epoch == self.next_epoch
        self.current = self.resumed if resumes and self.resumed is not None else Progress(self.next_epoch)
        self.next_epoch, self.was_set, self.resumed = self.next_epoch + 1, False, None
        return self.current

    def confirm(self, progress: Progress) -> Progress:
        """At an epoch's first batch. A `set_epoch` since `start` was meant for it; Lightning resumes that way."""
        if self.current is not progress or not self.was_set:
            return progress
        self.resumed = progress
        return self.start()

    def abandons_an_epoch(self) -> bool:
        return self.current is not None and not self.current.finished and not self.was_set

    def save(self, dataset: str, order: str) -> dict[str, Any]:
        progress = self.resumed or self.current
        if progress is None or (self.was_set and self.next_epoch != progress.epoch):
            progress = Progress(self.next_epoch)
        identity = {"version": STATE_VERSION, "dataset": dataset, "order": order}
        order_seed = self.latest_order_seed if self.order_seed is None else self.order_seed
        return identity | {"draw_seed": self.draw_seed, "order_seed": order_seed} | dataclasses.asdict(progress)

    def load(self, state: Mapping[str, Any], dataset: str, order: str) -> Progress:
        version = state.get("version") if isinstance(state, Mapping) else None
        if isinstance(version, int) and version > STATE_VERSION:
            raise ValueError(f"this state has version {version}, and needs a newer torch_rocal")
        if version != STATE_VERSION or not self.save(dataset, order).keys() <= state.keys():
            raise ValueError("this is not the state of a torch_rocal.DataLoader")
        if state["dataset"] != dataset:
            raise ValueError(f"this state is from a different dataset: {state['dataset']}, not {dataset}")
        if state["order"] != order:
            raise ValueError(f"this state is from a loader whose order was {state['order']}, not {order}")
        self.draw_seed, self.order_seed, self.latest_order_seed = state["draw_seed"], state["order_seed"], None
        self.resumed = Progress(state["epoch"], state["position"], state["finished"], copy.deepcopy(state["sampler"]))
        self.next_epoch, self.was_set, self.current = self.resumed.epoch + self.resumed.finished, False, None
        return self.resumed
