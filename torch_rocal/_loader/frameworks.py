"""Keeps our loader at work inside the libraries that build a stock one in its place."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader as StockLoader  # A program may put ours in its place later.
from torch.utils.data import IterableDataset

from torch_rocal._loader.fingerprint import fingerprint
from torch_rocal._loader.loader import DataLoader, accelerate_hooks
from torch_rocal._loader.order import Order, current_rank
from torch_rocal._loader.selections import sample_count
from torch_rocal._loader.workers import WORKER_OPTIONS
from torch_rocal.readers._base import Reader, is_our_stream, is_stream

_STOCK_OPTIONS = (*WORKER_OPTIONS, "collate_fn", "pin_memory", "timeout", "generator", "pin_memory_device", "in_order")
_OWN_OPTIONS = (
    "device",
    "on_error",
    "mode",
    "apply_exif_orientation",
    "memory_format",
    "batch_transform",
    "memory_limit",
    "require_fast_path",
    "record",
)


def adopt(owner: Any, **options: Any) -> Any:
    """Puts torch_rocal's loader in the place of a stock one that a library builds.

    With timm, use `persistent_workers` in the place of `use_multi_epochs_loader`.

    Args:
        owner: A stock `DataLoader`, or what timm's `create_loader` returns. It may also be Hugging Face's `Trainer` or
            an `Accelerator`, and then all loaders that it prepares from now on are replaced.
        **options: The arguments that our `DataLoader` adds to the stock one's, such as `device` or `on_error`. The
            library does the sharding, so `rank`, `world_size`, `even_shards` and `fill_last` are refused.

    Returns:
        What to use in the place of `owner`. For all but a stock loader, that is `owner` itself.
    """
    if unknown := sorted(set(options) - {*_OWN_OPTIONS, "seed"}):
        raise TypeError(f"adopt takes no {', '.join(unknown)}")
    accelerator = getattr(owner, "accelerator", owner)
    if type(owner) is StockLoader:
        return DataLoader(owner.dataset, **_arguments_of(owner), **options)
    if type(owner).__name__ == "PrefetchLoader" and hasattr(owner, "is_cuda"):
        owner.loader = adopt(owner.loader, **{"device": owner.device} | options)
        owner.is_cuda = False  # Its stream is for a copy that is now needless, and would outlive its right to a batch.
    elif hasattr(accelerator, "prepare_data_loader"):
        prepare = functools.partial(type(accelerator).prepare_data_loader, accelerator)
        accelerator.prepare_data_loader = functools.partial(_prepare_as_ours, prepare, options)
        _shuffle_a_reader_of(owner)
    else:
        raise TypeError(
            f"adopt takes a stock DataLoader, timm's PrefetchLoader, a Trainer or an Accelerator, not a "
            f"{type(owner).__name__}; a subclass of the stock loader can inherit from torch_rocal.DataLoader instead"
        )
    return owner


def _shuffle_a_reader_of(trainer: Any) -> None:
    """A `Trainer` takes it for a stream and gives it no sampler, so it would train on one class after the other."""
    reader = getattr(trainer, "train_dataset", None)
    if isinstance(reader, Reader) and not is_stream(reader) and reader._seed is None:
        arguments = trainer.args
        if getattr(arguments, "train_sampling_strategy", None) != "sequential":
            trainer.train_dataset = reader.shuffle(
                arguments.seed if arguments.data_seed is None else arguments.data_seed
            )


def _prepare_as_ours(
    prepare: Callable[..., Any], options: dict[str, Any], data_loader: Any, *rest: Any, **more: Any
) -> Any:
    return prepare(adopt(data_loader, **options) if type(data_loader) is StockLoader else data_loader, *rest, **more)


def _arguments_of(loader: StockLoader[Any]) -> dict[str, Any]:
    """Those that make a loader of the same batches."""
    arguments = {name: getattr(loader, name) for name in _STOCK_OPTIONS}
    batches = loader.batch_sampler
    # A stock loader takes a reader for a stream, whose order is the reader's own.
    if isinstance(loader.dataset, IterableDataset) if type(loader) is StockLoader else is_stream(loader.dataset):
        return arguments | {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    if batches is None or loader.batch_size is not None:
        sampler = getattr(batches, "sampler", loader.sampler)
        return arguments | {"sampler": sampler, "batch_size": loader.batch_size, "drop_last": loader.drop_last}
    return arguments | {"batch_sampler": batches}


# Accelerate gets a stock loader, and shards or skips its samplers. Ours then takes those over from what it has built.


@accelerate_hooks.on("accelerate.data_loader", "prepare_data_loader")
def _prepare(original: Callable[..., Any], dataloader: Any, *arguments: Any, **options: Any) -> Any:
    if not issubclass(type(dataloader), DataLoader):
        return original(dataloader, *arguments, **options)
    if dataloader._given_rank() or dataloader.even_shards is not None or dataloader.fill_last:
        raise ValueError(
            "Accelerate shards a loader that it prepares, so that takes no rank, world_size, even_shards, fill_last "
            "or sharded reader; leave those out, or keep the loader out of accelerator.prepare"
        )
    stock, dataloader._has_a_successor = _as_stock(dataloader, for_all_ranks=True), True
    return _with_ours(original(stock, *arguments, **options), dataloader)


@accelerate_hooks.on("accelerate.data_loader", "skip_first_batches")
def _skip(original: Callable[..., Any], dataloader: Any, *arguments: Any, **options: Any) -> Any:
    ours = getattr(dataloader, "base_dataloader", dataloader)
    if not issubclass(type(ours), DataLoader):
        return original(dataloader, *arguments, **options)
    stock = _as_stock(ours, for_all_ranks=False)
    if ours is not dataloader:
        stock, base = object.__new__(type(dataloader)), stock
        vars(stock).update(vars(dataloader), base_dataloader=base)
    return _with_ours(original(stock, *arguments, **options), ours)


@accelerate_hooks.on("accelerate.data_loader", "DataLoaderAdapter.load_state_dict")
def _load_state(original: Callable[..., Any], self: Any, state_dict: Any) -> None:
    """Accelerate counts the epochs itself, and sets its count at the start of each."""
    original(self, state_dict)
    if issubclass(type(ours := self.base_dataloader), DataLoader):
        self.iteration, self.dl_state_dict = ours._schedule.next_epoch, ours.state_dict()


def _as_stock(loader: DataLoader, *, for_all_ranks: bool) -> StockLoader[Any]:
    arguments, dataset = _arguments_of(loader), loader.dataset
    if isinstance(order := arguments.get("sampler"), Order) and for_all_ranks:
        order = arguments["sampler"] = copy.copy(order)
        order._rank, order.schedule = (0, 1), copy.deepcopy(order.schedule)
        if order.is_keyed and order.schedule.order_seed is None and current_rank(None)[1] > 1:
            order.schedule.order_seed = 0  # All ranks must have one order, and each has drawn its own seed.
    # To torch a reader is a stream, though it can be indexed.
    is_indexed_reader = isinstance(dataset, Reader) and not is_stream(dataset)
    return StockLoader(range(sample_count(dataset)) if is_indexed_reader else dataset, **arguments)  # type: ignore[arg-type]


def _with_ours(built: Any, like: DataLoader) -> Any:
    stock, dataset = getattr(built, "base_dataloader", built), like.dataset
    if isinstance(dataset, Reader) and dataset._seed is not None:
        dataset = copy.copy(dataset)
        dataset._seed = None  # Its order is in the sampler.
    options = {name: vars(like)[name] for name in _OWN_OPTIONS}
    state = vars(built).get("state")
    options["device"] = options["device"] or vars(built).get("device") or getattr(state, "device", None)
    if is_our_stream(stock.dataset) and stock is not built:
        options |= {"rank": like.rank, "world_size": like.world_size} if state is None else {"rank": 0, "world_size": 1}
    ours = DataLoader(
        stock.dataset if is_stream(dataset) else dataset,
        **_arguments_of(stock),
        **options,
        seed=like._schedule.draw_seed,
    )
    if stock is built:
        return ours
    ours._fingerprint = fingerprint(ours.dataset)  # Accelerate asks for the state at each step.
    built.base_dataloader, built.dl_state_dict = ours, ours.state_dict()
    return built
