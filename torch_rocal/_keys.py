"""From seeds to orders and keys. Seeded runs and saved states depend on every detail here."""

import hashlib
import operator

import numpy as np
from numpy.typing import NDArray

from torch_rocal._ops import ops


def derive_key(purpose: str, *numbers: int | None) -> int:
    """62 bits, which leaves room to add a position."""
    text = " ".join([purpose, *map(str, numbers)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 2


def shuffled(count: int, seed: int | None, epoch: int) -> NDArray[np.int64]:
    return ops().draw_order(derive_key("order", seed, epoch), count).numpy()


def check_shard(rank: int, world_size: int) -> tuple[int, int]:
    if not 0 <= operator.index(rank) < operator.index(world_size):
        raise ValueError(f"rank must be at least 0 and less than world_size, but is {rank} of {world_size}")
    return int(rank), int(world_size)
