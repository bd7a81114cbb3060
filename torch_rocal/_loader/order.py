"""Which samples a rank gets, in which order, and with which keys for their random draws."""

import dataclasses
import hashlib
import warnings
from collections.abc import Iterator, Sized

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Sampler

from torch_rocal._ops import ops


@dataclasses.dataclass(frozen=True)
class Selection:
    """The samples of one batch."""

    indices: NDArray[np.int64]
    keys: NDArray[np.int64]


def derive_key(*parts: object) -> int:
    """62 bits, which leaves room to add a position."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 2


@dataclasses.dataclass(eq=False)
class Order(Sampler[int]):
    """An epoch has one order for all ranks, whose positions are dealt to them in turn.

    A sample's key depends on the seed, the epoch and its position in that order, and on nothing else.
    """

    dataset: Sized
    batch_size: int
    shuffle: bool
    drop_last: bool
    order_seed: int
    draw_seed: int
    rank: int
    world_size: int
    even_shards: bool
    epoch: int = 0  # The one that starts next.
    _warned: bool = False

    def set_epoch(self, epoch: int) -> None:
        self.epoch = int(epoch)

    def __len__(self) -> int:
        return len(self._positions())

    def __iter__(self) -> Iterator[int]:
        return (index for selection in self.batches(self.epoch) for index in selection.indices.tolist())

    def steps(self) -> int:
        return -(-len(self) // self.batch_size)

    def start_epoch(self) -> Iterator[Selection]:
        padding = -len(self.dataset) % self.world_size
        if padding and self.even_shards and not (self.shuffle or self.drop_last or self._warned):
            self._warned = True
            warnings.warn(
                f"{padding} samples are delivered twice so that all {self.world_size} ranks get equally many, which "
                "biases metrics; pass even_shards=False to deliver each once",
                stacklevel=3,
            )
        self.epoch += 1
        return self.batches(self.epoch - 1)

    def batches(self, epoch: int) -> Iterator[Selection]:
        count, mine = len(self.dataset), self._positions()
        order = ops().draw_order(derive_key("order", self.order_seed, epoch), count).numpy() if self.shuffle else None
        first_key = derive_key("draws", self.draw_seed, epoch)
        for start in range(0, len(mine), self.batch_size):
            part = mine[start : start + self.batch_size]
            positions = np.arange(part.start, part.stop, part.step)
            wrapped = positions % count  # Padding starts over.
            yield Selection(wrapped if order is None else order[wrapped], first_key + positions)

    def _positions(self) -> range:
        count = len(self.dataset)
        if self.drop_last and self.even_shards:
            count -= count % (self.world_size * self.batch_size)
        elif self.even_shards:
            count += -count % self.world_size
        mine = range(self.rank, count, self.world_size)
        return mine[: len(mine) - len(mine) % self.batch_size] if self.drop_last else mine
