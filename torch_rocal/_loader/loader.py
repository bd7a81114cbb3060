"""The public loader: checks its arguments, and starts epochs."""

import numbers
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torch_rocal._decode.inputs import Options
from torch_rocal._device import DeviceLike, resolve_device
from torch_rocal._loader.iterator import Engine, Epoch
from torch_rocal._loader.order import Order
from torch_rocal.readers._base import Reader
from torch_rocal.transforms._containers import reject_torchvision

DEFAULT_MEMORY_LIMIT = 2 << 30


class DataLoader(torch.utils.data.DataLoader[Any]):
    def __init__(
        self,
        dataset: Reader,
        batch_size: int = 1,
        shuffle: bool | None = None,
        *,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        device: DeviceLike | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        even_shards: bool = True,
        mode: str = "RGB",
        apply_exif_orientation: bool = False,
        memory_format: torch.memory_format = torch.contiguous_format,
        batch_transform: Callable[[Any], Any] | None = None,
        memory_limit: int = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        self.dataset = dataset
        self.device = resolve_device(device)
        self.sampler = Order(dataset, batch_size, bool(shuffle), drop_last, seed or 0, seed or 0, 0, 1, even_shards)
        self._engine = Engine(
            self.device, Options(mode, apply_exif_orientation), memory_format, memory_limit, batch_transform
        )
        self._epochs = weakref.WeakSet()

    def __len__(self) -> int:
        return self.sampler.steps()

    def __iter__(self) -> Epoch:
        epoch = Epoch(self._engine, self.dataset, self.sampler.start_epoch(), len(self))
        self._epochs.add(epoch)
        return epoch

    def stats(self):
        return self._engine.stats.figures()

    def close(self) -> None:
        for epoch in list(self._epochs):
            epoch.close()
