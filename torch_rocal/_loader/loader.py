"""The public loader."""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.utils.data import BatchSampler, default_collate, default_convert

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._device import DeviceLike, resolve_device
from torch_rocal._io.client import COUNTS
from torch_rocal._keys import check_shard
from torch_rocal._lazy.collation import collate
from torch_rocal._loader import order as orders
from torch_rocal._loader import saving
from torch_rocal._loader.arguments import check_batching, make_samplers, make_schedule, settings_of
from torch_rocal._loader.explain import explain
from torch_rocal._loader.indexed import Index, NotIndexedError
from torch_rocal._loader.iterator import Epoch
from torch_rocal._loader.order import Order
from torch_rocal._loader.sampling import SamplerOrder
from torch_rocal._loader.schedule import Progress
from torch_rocal._loader.selections import Batching
from torch_rocal._loader.settings import History
from torch_rocal._loader.starting import start, worker_count
from torch_rocal._loader.workers import Workers
from torch_rocal._record.hooks import Hooks
from torch_rocal.readers._base import Reader, is_our_stream, is_stream

DEFAULT_MEMORY_LIMIT = 2 << 30

accelerate_hooks = Hooks()  # frameworks.py has them. They stay once they are installed.


class DataLoader(torch.utils.data.DataLoader[Any]):
    """A `torch.utils.data.DataLoader` that decodes and transforms images on the device, and delivers batches there.

    A batch is ordinary memory from torch's allocator. It is valid on your current stream, and is never overwritten. The
    arguments up to `in_order` are the stock loader's.

    Args:
        dataset: A reader, a torchvision dataset, or any other map-style or iterable dataset. `explain` says how the
            loader runs it.
        batch_size: The samples in a batch, or None for single samples.
        shuffle, sampler, batch_sampler: As in the stock loader. They work with readers too, although those are
            `IterableDataset`s. A sampler turns off the sharding of a reader.
        num_workers, worker_init_fn, multiprocessing_context, prefetch_factor, persistent_workers: As in the stock
            loader, but they matter only where the dataset's own code has to run. `TORCH_ROCAL_THREADS` sets the number
            of the loader's own threads.
        collate_fn: As in the stock loader. If the samples hold encoded images, as those of a reader or a translated
            dataset do, it runs in the main process, on transformed tensors that are on the device.
        pin_memory, pin_memory_device, in_order: They have no effect, since batches always arrive on the device and in
            order.
        drop_last, timeout, generator: As in the stock loader.
        device: Where batches are made and delivered. By default it is the current GPU, or the CPU if there is none.
        seed: The seed of the order and of our transforms' random values. By default a reader's is drawn once, when the
            loader is made, from `generator` or torch's global one. Any other dataset by default draws from there in
            each epoch, as in the stock loader.
        rank, world_size: Which share of a reader to take. By default they are `torch.distributed`'s. Any other dataset
            is sharded only by its sampler.
        even_shards: Whether to repeat a few samples so that all ranks get equally many. With False, each sample comes
            once, and the ranks' steps may differ by one. The default is True for a shuffled epoch. An unshuffled one by
            default has each sample once in equally many steps, of which the last two may be short. Only if a rank would
            have no sample for its last step do a few come twice, with a warning.
        fill_last: Whether to repeat samples so that the last batch is full too.
        on_error: What to do with a bad sample. "raise" raises its `DecodeError` when its batch is due, and the iterator
            can go on with the next. "skip" gives a shorter batch, or none if no sample is left. "replace" puts a good
            sample of the same batch in its place, with its own target and new random values.
        mode: "RGB", "BGR", "GRAY", or "UNCHANGED" for the channels and the depth that the files have. A dataset that
            opens its own images with Pillow takes neither this nor `apply_exif_orientation`.
        apply_exif_orientation: Whether to turn each image upright, as `PIL.ImageOps.exif_transpose` does. By default
            only the images of a reader whose format asks for it are turned, such as COCO's and Hugging Face's.
        memory_format: That of batches of images: `torch.contiguous_format` or `torch.channels_last`.
        batch_transform: A function that is called last, with each whole batch, on your stream.
        memory_limit: The bytes that batches may take while they are prepared, once on the device and once in pinned
            memory. The default is 2 GiB.
        require_fast_path: Whether to raise, and not only warn, if the dataset decodes and transforms all of the first
            batch's images itself.
        record: Whether to record what a dataset's own code does with PIL images, and do that on the device.

    **Order and random values.** With a reader or a `seed`, they are a function of the seed, the epoch and a sample's
    position in the epoch. The threads, the batch size, the device and the world size make no difference, except that
    the world size does for Parquet and for remote or compressed shards. With your own sampler, its `epoch` and the rank
    count too. Our transforms draw in the same way when they are the `batch_transform`. Any other dataset has the stock
    loader's order: each `iter` takes from `generator`, or from torch's, just what the stock loader takes, and the
    random values follow from that. Each `iter` starts the next epoch, unless `set_epoch` or `load_state_dict` has
    chosen another.

    **Ranks.** A reader, also inside a `Subset`, is shuffled as a whole, and the ranks take its samples in turn. Parquet
    and remote shards are divided by blocks instead. With no `seed`, the ranks agree on 0 for the order. Only
    `set_epoch` divides the samples anew. An epoch without it reshuffles each rank's share, so that the ranks cover all
    samples however often each has iterated over its loader. The loader issues no collective operation.

    **Bad samples.** "skip" and "replace" warn once, and list each bad sample in `errors`. With "replace", and with
    "skip" on several ranks that must keep in step, a batch with no good sample borrows one from the next batch or the
    one before. An epoch without a good sample raises under any policy, and so do a hundred bad files in a row. The
    policy also covers an `OSError`, `SyntaxError` or `DecompressionBombError` from a dataset's own `__getitem__`, but
    nothing that an iterable dataset raises. Storage that is out of reach always raises `StorageError`.

    **Memory.** One batch's share of `memory_limit` is a sixth on a GPU, and half on the CPU. A batch that needs more is
    decoded in parts. Arrays, masks and the files that Pillow decodes are then loaded in parts too, and sounds of very
    different lengths are transformed separately. The limit is exceeded only for one sample, one output batch, or one
    batch's encoded files, video frames or sounds that are larger by themselves. The batch that a step of your own is
    given counts as an output, so resize before such a step.

    **Your own steps.** Most built-in transforms run on the loader's own threads, without the GIL. A step of your own
    runs inside `next()`, on your stream. With workers, a lambda must be a step of a `Compose` that was made before they
    forked.

    **Changes during an epoch.** The loader reads ahead only where a program cannot tell. You may replace a
    `batch_sampler`, or its `sampler` or `batch_size`, at any time. With `num_workers=0`, a sampler is asked when the
    stock loader would ask it, and a change to the dataset or its transform holds from the next batch. An iterator that
    Ctrl-C has interrupted, or that a forked child has inherited, raises an error that says how to go on.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: DeviceLike | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        even_shards: bool | None = None,
        fill_last: bool = False,
        on_error: str = "raise",
        mode: str = "RGB",
        apply_exif_orientation: bool | None = None,
        memory_format: torch.memory_format = torch.contiguous_format,
        batch_transform: Callable[[Any], Any] | None = None,
        memory_limit: int = DEFAULT_MEMORY_LIMIT,
        require_fast_path: bool = False,
        record: bool = True,
    ) -> None:
        # The stock constructor checks its own arguments. It would refuse to shuffle a reader, or an empty dataset.
        super().__init__(
            dataset if is_stream(dataset) else range(1),  # type: ignore[arg-type]
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self.device = device
        self.seed = seed
        self.rank = rank
        self.world_size = world_size
        self.even_shards = even_shards
        self.fill_last = fill_last
        self.on_error = on_error
        self.mode = mode
        self.apply_exif_orientation = apply_exif_orientation
        self.memory_format = memory_format
        self.batch_transform = batch_transform
        self.memory_limit = memory_limit
        self.require_fast_path = require_fast_path
        self.record = record

        vars(self)["dataset"] = dataset  # The stock class lets nobody assign these.
        self._history = History()
        self._epochs: weakref.WeakSet[Epoch] = weakref.WeakSet()
        self._workers: Workers | None = None
        self._deferred: bool | None = None  # Whether the dataset's own code returns encoded images.
        self._schedule = make_schedule(dataset, seed, generator)
        self._sampler_order: SamplerOrder | None = None
        if not is_stream(dataset):
            make_samplers(self, bool(shuffle), sampler is not None, batch_sampler is not None)
        check_batching(self, batch_sampler is not None)
        settings_of(self)
        self._fingerprint: str | None = None  # Of the dataset, if that is known not to change.
        self._has_a_successor = False  # Which Accelerate has made of it.
        accelerate_hooks.enter()

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` asks this first, and Accelerate may have been imported after the loader was made."""
        accelerate_hooks.enter()
        return False

    @property
    def device(self) -> torch.device:
        """Where batches arrive. If none was given it follows the current GPU, which may be chosen later."""
        return resolve_device(vars(self)["device"])

    @device.setter
    def device(self, device: DeviceLike | None) -> None:
        vars(self)["device"] = device

    @property
    def errors(self) -> list[DecodeError]:
        """A `DecodeError` for each sample that was skipped or replaced, up to 1,000."""
        return self._history.log.errors

    def __len__(self) -> int:
        """The steps of a whole epoch on this rank."""
        return super().__len__() if (order := self._order()) is None else order.steps()

    def __iter__(self) -> Epoch:  # type: ignore[override]
        return self._get_iterator()

    def _get_iterator(self) -> Epoch:  # type: ignore[override]
        settings, index, order, schedule = settings_of(self), self._index(), self._order(), self._schedule
        if self.persistent_workers and not isinstance(index, Index):
            self._close_epochs()  # The workers can serve only one.
        steps: Callable[[], int] = super().__len__ if order is None else order.steps
        if schedule.draw_seed is None and schedule.resumed is None:  # The stock loader's `iter` draws, so this does.
            started = start(self, order, self._next_epoch(order), index)
            epoch = Epoch(settings, self._history, lambda: started, steps)
        elif isinstance(order, SamplerOrder):  # A script may yet set the sampler's epoch.
            epoch = Epoch(settings, self._history, lambda: start(self, order, self._next_epoch(order), index), steps)
        else:
            progress = self._next_epoch(order)
            steps = steps if order is None else functools.partial(order.steps, dataclasses.replace(progress))
            epoch = Epoch(settings, self._history, lambda: start(self, order, schedule.confirm(progress), index), steps)
        self._epochs.add(epoch)
        return epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next `iter` gives. Call it on all ranks.

        A sampler or an iterable dataset with a `set_epoch` of its own is told too.

        Args:
            epoch: The epoch's number.
        """
        order = self._order()
        (self._schedule if order is None else order).set_epoch(operator.index(epoch))
        if order is None and hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Returns the position in the latest epoch, counting only the batches that were handed over.

        The state is small, and safe for `torch.load(weights_only=True)`.
        """
        return saving.state_of(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `iter` give the rest of a saved epoch, with the state's seed.

        `len(iterator)` then counts the batches that are left, and `len(loader)` stays that of a whole epoch.

        - The loader's own order resumes at once, also with another world size or batch size. If all ranks load rank 0's
          state, pass `seed` to the loader to get the random values of an unbroken run.
        - A sampler resumes by its own `state_dict`, or else its indices are replayed. A replay is exact if the sampler
          is deterministic, has a `generator`, or draws from torch's at its start. The world size cannot change in
          mid-epoch. A state that was saved on the last batch of a `batch_sampler`, or of a sampler without a length,
          resumes with no batch left in that epoch.
        - An iterable dataset resumes only between epochs.

        Args:
            state: What `state_dict` returned.

        Raises:
            ValueError: If the state is from another kind of order, or from another dataset. A dataset is recognised by
                its length and by the names and labels of 256 samples. A state that is refused changes nothing.
        """
        saving.restore(self, state)

    def explain(self) -> str:
        """Returns a text that says what runs where, and why.

        After the first batches it also names the kinds of file that went to Pillow, the lines of a recorded dataset
        that needed pixels, and the steps that are not exact.
        """
        rank, world_size = orders.current_rank(self._given_rank())
        order = saving.order_name(self)
        if self._schedule.draw_seed is None and order == "shuffled":
            order += " by torch's generator"
        if (isinstance(self._sampling()[0], Order) or is_our_stream(self.dataset)) and world_size > 1:
            sharded = orders.is_reader(self.dataset)
            order += (
                f", rank {rank} of {world_size}" if sharded else ", and NOT sharded: that takes a DistributedSampler"
            )
        return explain(settings_of(self), self._history, order, self._index(), worker_count(self), self._deferred)

    def stats(self) -> dict[str, float]:
        """Returns counts, and the seconds spent in each stage, since the loader was made.

        - `batches`: the batches that were handed over.
        - `decoded_on_device`: the images that our own decoders took, on the CPU too, and NVDEC's clips.
        - `decoded_on_host`: the images that Pillow took, the other clips, and the sounds.
        - `raw_samples`: the samples that needed no decoder.
        - `fetched_bytes`, `requests`, `retries`, `cache_hits`: the traffic with object stores.
        - `dataset_seconds`: your loop's time in finding samples or waiting for workers.
        - `host_wait_seconds`: its wait for reading, and for decoding on the host.
        - `launch_seconds`: its time in starting batches, and in finishing them with any steps of your own.
        - `device_wait_seconds`: its wait for the device.
        - `read_seconds`: the time in reading and parsing, summed over the threads.

        Small batches are made several at a time, and the samples of them all are counted with the first.
        """
        counts = self._history.account.counts
        return dataclasses.asdict(self._history.stats) | {name: counts[name] for name in COUNTS}

    def close(self) -> None:
        """Ends all epochs, stops any workers and frees any video decoders. The loader can still be used again."""
        self._close_epochs()
        self._history.lasting.clear()
        self._workers = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy is at the same epoch, with nothing on its way."""
        return vars(self) | {"_history": None, "_epochs": None, "_workers": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _history=History(), _epochs=weakref.WeakSet())

    def _close_epochs(self) -> None:
        for epoch in list(self._epochs):
            epoch.close()

    def _given_rank(self) -> tuple[int, int] | None:
        own = self.dataset._shard if isinstance(self.dataset, Reader) else None
        if self.rank is None and self.world_size is None:
            return own
        if self.rank is None or self.world_size is None:
            raise ValueError("rank and world_size must be given together")
        if own not in (None, (self.rank, self.world_size)):
            raise ValueError(f"the reader is sharded as {own}, but rank and world_size say otherwise")
        return check_shard(self.rank, self.world_size)

    def _batching(self, batch_sampler: BatchSampler | None) -> Batching:
        return Batching(batch_sampler, self.fill_last, self.even_shards)

    def _sampling(self) -> tuple[Any, Batching | None]:
        """The sampler and its batching, or a batch sampler of another kind. A program may have replaced any of them."""
        batches = self.batch_sampler
        if type(batches) is BatchSampler:
            return batches.sampler, self._batching(batches)
        return (self.sampler, self._batching(None)) if batches is None else (batches, None)

    def _order(self) -> Order | SamplerOrder | None:
        """None for a stream."""
        if is_stream(self.dataset):
            return None
        source, batching = self._sampling()
        if isinstance(source, Order) and source.schedule is self._schedule and source.is_keyed and batching:
            source.batching = batching
            return source
        if self._sampler_order is None or self._sampler_order.source is not source:
            self._sampler_order = SamplerOrder(source, batching, self._schedule, self._given_rank())
        self._sampler_order.batching = batching
        return self._sampler_order

    def _own_collate_fn(self) -> Callable[[list[Any]], Any] | None:
        """What to call with a list of samples, unless the default will do."""
        if self.batch_sampler is None:
            return functools.partial(_convert_single, self.collate_fn)
        return None if self.collate_fn in (default_collate, collate) else self.collate_fn

    def _index(self, earlier: Index | None = None) -> Index | str:
        """The fast path, or why there is none."""
        is_single = self.batch_sampler is None and self.collate_fn is default_convert
        collates = not is_single and self._own_collate_fn() is None
        try:
            return Index(
                self.dataset,
                collates=collates,
                takes_pil=not (collates or is_single),
                takes_objects=True,
                earlier=earlier,
            )
        except NotIndexedError as reason:
            return str(reason)

    def _next_epoch(self, order: Order | SamplerOrder | None) -> Progress:
        if isinstance(order, SamplerOrder):
            order.follow_sampler()
        return self._schedule.start()


def _convert_single(convert: Callable[[Any], Any], samples: list[Any]) -> Any:
    return convert(samples[0])
