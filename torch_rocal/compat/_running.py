"""A built pipeline: a native loader for each of its sources, and where their epoch stands."""

import time

import torch

from torch_rocal._keys import derive_key
from torch_rocal._loader import DataLoader
from torch_rocal._loader.iterator import Epoch
from torch_rocal.compat._checks import warn
from torch_rocal.compat._order import Order
from torch_rocal.compat._plan import Batch, Chains, Plan


class Running:
    def __init__(self, plan: Plan, batch_size: int, seed: int, device: torch.device) -> None:
        self.plan, self.batch_size, self.seed = plan, batch_size, seed
        self.batch: Batch | None = None
        self.epoch = 0
        self.step = 0  # How many batches of this epoch have been asked for.
        self.late_seconds = 0.0
        self.loaders: list[DataLoader] = []
        self._orders: list[Order] = []
        self._epochs: list[Epoch] = []
        if len(plan.views) > 1 and any(source.store.has_boxes for source in plan.views):
            raise ValueError("a pipeline with boxes can have only one decoder; give its images to several steps")
        for source, views in plan.views.items():
            store = source.store
            store.use(Chains(views) if views else None)
            self._orders.append(Order(store.length(), batch_size, source.sharding, seed, store.groups))
            loader = DataLoader(
                store,
                batch_sampler=self._orders[-1],
                device=device,
                seed=derive_key("rocAL draws", seed, plan.source.sharding.shard_id),
                rank=0,
                world_size=1,
                # Two sources would each choose their own replacement, and so part an image from its annotation.
                on_error="replace" if len(plan.views) == 1 else "raise",
                mode=source.mode,
                memory_format=plan.memory_format(source),
            )
            self.loaders.append(loader)
        self.steps = len(self._orders[0])
        if not self.steps:
            warn(f"an epoch has no batch: LAST_BATCH_DROP leaves none of a shard with fewer than {batch_size} samples")
        if len(counts := {source.store.length() for source in plan.views}) > 1:
            raise ValueError(f"the readers of one pipeline must have equally many samples, not {sorted(counts)}")
        if any(len(order) != self.steps for order in self._orders):
            raise ValueError("the readers of one pipeline must agree on their shards and their last batch")

    @property
    def padding(self) -> int:
        return self._orders[0].padding

    def advance(self) -> bool:
        """Makes the next batch the current one, if the epoch has another."""
        if self.step == self.steps:
            return False
        if not self._epochs:
            for source in self.plan.views:
                source.store.start_epoch()
            self._epochs = [iter(loader) for loader in self.loaders]
        self.step, self.batch = self.step + 1, None
        batches = self._next_of_each()
        for source, epoch in zip(self.plan.views, self._epochs, strict=True):
            assert epoch._latest is not None and epoch._latest.indices is not None
            source.store.release(self.step - 1, epoch._latest.indices)
        start, latest = time.perf_counter(), self._epochs[0]._latest
        assert latest is not None and latest.indices is not None
        columns = {source: batch[0] for source, batch in zip(self.plan.views, batches, strict=True)}
        self.batch = Batch(self.plan, columns, batches[0][1], latest.indices, torch.from_numpy(latest.keys))
        self.late_seconds += time.perf_counter() - start
        return True

    def reset(self) -> None:
        """Goes on to the next epoch, unless this one has not begun."""
        if self.step:
            self.start_epoch(self.epoch + 1)

    def start_epoch(self, epoch: int) -> None:
        self.epoch, self.step, self._epochs = epoch, 0, []
        for loader in self.loaders:
            loader.close()
            loader.set_epoch(epoch)

    def _next_of_each(self) -> list[list[torch.Tensor]]:
        """If one raises, the others still take their step."""
        batches, errors = [], []
        for epoch in self._epochs:
            try:
                batches.append(next(epoch))
            except Exception as error:
                errors.append(error)
        if errors:
            del errors[1:]
            raise errors.pop()
        return batches
