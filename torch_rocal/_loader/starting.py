"""Starts an epoch: draws what the stock loader would, and makes the source of its batches."""

import functools
import os
import warnings
from typing import TYPE_CHECKING

import torch
from PIL import ImageFile
from torch.utils.data import BatchSampler, IterDataPipe, default_collate

from torch_rocal._keys import derive_key
from torch_rocal._loader import order as orders
from torch_rocal._loader.explain import first_cause
from torch_rocal._loader.foresight import copy_of
from torch_rocal._loader.indexed import Index
from torch_rocal._loader.order import Order
from torch_rocal._loader.sampled import Batches, Packer, reader_watch
from torch_rocal._loader.sampling import SamplerOrder
from torch_rocal._loader.schedule import Progress, Schedule
from torch_rocal._loader.selections import Selection, Selections
from torch_rocal._loader.sources import InProcess, Loading, Source
from torch_rocal._loader.work import Work
from torch_rocal._loader.workers import WORKER_OPTIONS, FromStream, FromWorkers, Workers
from torch_rocal._ops.libraries import EMULATE, builds_for
from torch_rocal._record.recorder import Abilities
from torch_rocal._record.session import Session
from torch_rocal.readers._base import is_our_stream, is_stream, unsharded

if TYPE_CHECKING:
    from torch_rocal._loader.loader import DataLoader

_REPEATS_IN_KERNELS, _REPEATS_ON_CPU = 16, 3


def start(
    loader: "DataLoader", order: Order | SamplerOrder | None, progress: Progress, index: Index | str
) -> tuple[Progress, Source]:
    generator = loader.generator
    if isinstance(order, SamplerOrder):
        progress.sampler = progress.sampler or order.snapshot()
        begun = order.begin(progress)
    if loader._schedule.draw_seed is None:
        is_first = not (loader.persistent_workers and loader._schedule.latest_torch_seed is not None)
        generator = _draw_seed(loader._schedule, generator or torch.default_generator, progress, is_first)
        if isinstance(order, SamplerOrder) and loader.num_workers and is_first:
            begun = order.begin(progress)  # With new workers, the stock loader calls `iter` twice.
    if order is None:
        return progress, _stream(loader, progress, generator, str(index))
    if isinstance(order, SamplerOrder):
        selections = order.selections(progress, begun)
    elif getattr(loader.dataset, "_is_uncounted", False) and isinstance(index, Index):
        selections = order.uncounted(progress, index.blocks)
    else:
        selections = order.selections(
            progress, index.expect if isinstance(index, Index) and index.reads_ahead else None
        )
    if isinstance(index, str) and loader.num_workers:
        seen = functools.partial(_seen, loader, reason=index)
        return progress, FromWorkers(_workers_for_epoch(loader), generator, seen, selections)
    return progress, _in_process(loader, selections, index)


def _draw_seed(schedule: Schedule, generator: torch.Generator, progress: Progress, is_first: bool) -> torch.Generator:
    """Takes of torch's generator what the stock loader takes for its workers, which it does not for those that it
    has kept. Returns a generator for ours to take the same from."""
    if is_first and not progress.position:
        for_workers = copy_of(generator)
        progress.torch_seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
    else:
        if not progress.position:
            progress.torch_seed = derive_key("again", schedule.latest_torch_seed)
        for_workers = torch.Generator().manual_seed(derive_key("workers", progress.torch_seed, progress.position))
    schedule.latest_torch_seed = progress.torch_seed
    return for_workers


def _in_process(loader: "DataLoader", selections: Selections, index: Index | str) -> Source:
    is_uncounted = getattr(loader.dataset, "_is_uncounted", False)  # Asking it for a batch waits for storage.
    lead = 0 if is_uncounted else loader.num_workers * (loader.prefetch_factor or 0)
    return InProcess(selections, _loading(loader, index), lead)


def _loading(loader: "DataLoader", index: Index | str) -> Loading:
    is_ours = orders.is_reader(loader.dataset)
    if isinstance(index, str):
        batches = Batches(unsharded(loader.dataset), _packer(loader), loader.on_error)
        pins = loader.device.type == "cuda"

        def load(selection: Selection) -> Work:
            work = _seen(loader, batches.load(selection), index)
            return work.pin_memory() if pins else work

        return Loading(load, reader_watch(loader.dataset), is_ours, lambda: _loading(loader, index))
    return Loading(
        lambda each: index.work(each.indices, each.keys),
        index.watch if is_ours or not loader.num_workers else None,
        True,
        lambda: _loading(loader, loader._index(index)),
        index.takes_bundles,
    )


def _stream(loader: "DataLoader", progress: Progress, generator: torch.Generator | None, reason: str) -> Source:
    seed, is_ours = loader._schedule.draw_seed, is_our_stream(loader.dataset)
    rank = orders.current_rank(loader._given_rank() if is_ours else None)[0]
    epoch = (progress.torch_seed, None) if seed is None else (seed, progress.epoch)
    seen = functools.partial(_seen, loader, reason=reason)
    return FromStream(_workers_for_epoch(loader), generator, seen, derive_key("stream", *epoch, rank))


def _packer(loader: "DataLoader") -> Packer:
    # The stock loader treats a DataPipe in ways of its own, which it would not do to a wrapper.
    records = loader.record and not orders.is_reader(loader.dataset) and not isinstance(loader.dataset, IterDataPipe)
    has_kernels = loader.device.type == "cuda" or bool(os.environ.get(EMULATE))
    repeats = _REPEATS_IN_KERNELS if has_kernels else _REPEATS_ON_CPU
    abilities = Abilities(has_kernels, loader.on_error != "raise", ImageFile.LOAD_TRUNCATED_IMAGES, repeats)
    session = Session(is_stream(loader.dataset), abilities) if records and not is_our_stream(loader.dataset) else None
    return Packer(
        loader._own_collate_fn(), session, loader.batch_sampler is not None, loader.collate_fn is default_collate
    )


def worker_count(loader: "DataLoader") -> int:
    """A second worker could only read the same stream again."""
    return min(loader.num_workers, 1) if is_our_stream(loader.dataset) else loader.num_workers


def _workers_for_epoch(loader: "DataLoader") -> Workers:
    workers = loader._workers if loader._workers and loader._workers.parent == os.getpid() else _make_workers(loader)
    loader._workers = workers if loader.persistent_workers else None
    return workers


def _make_workers(loader: "DataLoader") -> Workers:
    options = {name: getattr(loader, name) for name in WORKER_OPTIONS}
    options |= {"timeout": loader.timeout if loader.num_workers else 0}
    options |= {"pin_memory": loader.device.type == "cuda", "num_workers": worker_count(loader)}
    packer = _packer(loader)
    if not is_stream(loader.dataset):
        return Workers.of_batches(Batches(unsharded(loader.dataset), packer, loader.on_error), options)
    batching = loader._sampling()[1] or loader._batching(BatchSampler((), loader.batch_size or 1, loader.drop_last))
    return Workers.of_stream(loader.dataset, packer, batching, orders.current_rank(loader._given_rank()), options)


def _seen(loader: "DataLoader", work: Work, reason: str) -> Work:
    """The first batch tells whether the dataset leaves its images to us."""
    loader._history.note_recording(work)
    if work.recording is not None and not builds_for(loader.device):
        work.skeleton, work.recording = work.recording.finish_on_cpu(work.skeleton), None
    if loader._deferred is not None or not work.count:
        return work
    is_fast = bool(work.groups or work.recording)
    causes = ", and ".join(filter(None, [reason, first_cause(loader._history)]))
    message = f"{causes}, so it runs the stock way, and is no faster; see loader.explain()"
    if loader.require_fast_path and not is_fast:
        raise RuntimeError(f"require_fast_path is set, but {message}")
    if not work.groups and (loader.mode != "RGB" or loader.apply_exif_orientation):
        raise ValueError(f"mode and apply_exif_orientation cannot be honoured: {reason}, which opens the images")
    loader._deferred = is_fast
    if not is_fast:
        warnings.warn(message, stacklevel=2)
    return work
