"""Checks a loader's arguments, and makes its schedule, samplers and settings from them."""

import operator
from typing import TYPE_CHECKING, Any

import torch

from torch_rocal._codecs.inputs import Options, checked_mode
from torch_rocal._loader import order as orders
from torch_rocal._loader.policy import POLICIES
from torch_rocal._loader.schedule import Schedule
from torch_rocal._loader.settings import Settings
from torch_rocal.readers._base import Reader, is_our_stream, is_stream

if TYPE_CHECKING:
    from torch_rocal._loader.loader import DataLoader


def make_schedule(dataset: object, seed: int | None, generator: torch.Generator | None) -> Schedule:
    reader_seed = dataset._seed if isinstance(dataset, Reader) else None
    if seed is None and not orders.is_reader(dataset):
        return Schedule(None, None)
    if seed is None and reader_seed is None:
        return Schedule(int(torch.randint(2**62, (), generator=generator, device="cpu")), None)
    draw_seed = operator.index(seed if seed is not None else reader_seed or 0)
    return Schedule(draw_seed, draw_seed if reader_seed is None else reader_seed)


def make_samplers(loader: "DataLoader", shuffle: bool, has_sampler: bool, has_batch_sampler: bool) -> None:
    dataset: Any = loader.dataset
    rank = loader._given_rank()
    reader_shuffles = isinstance(dataset, Reader) and dataset._seed is not None
    if has_sampler or has_batch_sampler:
        if reader_shuffles or (isinstance(dataset, Reader) and dataset._shard is not None):
            raise ValueError("a sampler decides the order, so the reader must not be shuffled or sharded itself")
        if has_batch_sampler:
            vars(loader)["sampler"] = torch.utils.data.SequentialSampler(dataset)
        return
    if rank is not None and rank[1] > 1 and not orders.is_reader(dataset):
        raise ValueError("rank and world_size shard only readers; give a map-style dataset a DistributedSampler")
    orders.order_depends_on_step(dataset)  # Refuses what it cannot honour.
    batches: Any = loader.batch_sampler
    kind = orders.ShuffledOrder if shuffle or reader_shuffles else orders.StoredOrder
    order = vars(loader)["sampler"] = kind(dataset, loader._schedule, loader._batching(batches), rank)
    if isinstance(order, orders.ShuffledOrder):
        order.generator = loader.generator
    if batches is not None:
        batches.sampler = order


def check_batching(loader: "DataLoader", has_batch_sampler: bool) -> None:
    streams = is_stream(loader.dataset)
    if loader.fill_last and (loader.drop_last or loader.even_shards is False):
        raise ValueError("fill_last repeats samples, so it goes with neither drop_last nor even_shards=False")
    if loader.fill_last and (has_batch_sampler or streams):
        raise ValueError("fill_last needs a batch_size and a dataset that can be indexed")
    if is_our_stream(loader.dataset):
        loader._given_rank()
    if streams and loader.world_size not in (None, 1) and not is_our_stream(loader.dataset):
        raise ValueError("rank and world_size shard only readers; an iterable dataset has to split itself")


def settings_of(loader: "DataLoader") -> Settings:
    if loader.on_error not in POLICIES:
        raise ValueError(f"on_error must be one of {', '.join(map(repr, POLICIES))}, not {loader.on_error!r}")
    if loader.memory_format not in (torch.contiguous_format, torch.channels_last):
        raise ValueError(f"memory_format must be contiguous_format or channels_last, not {loader.memory_format!r}")
    if not isinstance(loader.memory_limit, int | float) or not loader.memory_limit >= 1 << 20:
        raise ValueError(f"memory_limit is in bytes, and must be 1 MiB or more, not {loader.memory_limit!r}")
    if loader.batch_transform is not None and not callable(loader.batch_transform):
        raise TypeError(f"batch_transform must be callable, not {loader.batch_transform!r}")
    return Settings(
        loader.device,
        Options(checked_mode(loader.mode), loader.apply_exif_orientation),
        loader.memory_format,
        int(min(loader.memory_limit, 1 << 62)),
        loader.on_error,
        loader.timeout,
        loader._own_collate_fn(),
        loader.batch_transform,
        keeps_steps=loader.even_shards is not False and orders.current_rank(loader._given_rank())[1] > 1,
    )
