"""What a job asks of the samples of any kind: their sizes, and then the pixels of regions."""

import mmap
import sys
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import Images, as_clips, as_frames, frames_in, merge
from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.inputs import Options
from torch_rocal._plan.running import Format

Result = TypeVar("Result")
Numbers = NDArray[np.int64]
# What a task on a thread gives: the errors of its rows, and the seconds that it took.
Report = tuple[dict[int, DecodeError], float]
# A column's pieces. Each comes with the places, in rising order, that its samples take in the batch.
Parts = Sequence[tuple[Numbers, Any]]

# The columns of `Sample` in csrc/host/stager.h.
ADDRESS, LENGTH, OFFSET, UPRIGHT, GUARD, STATED, _, RECORD, HEIGHT, WIDTH, COST, REASON, CODING = range(13)
COLUMNS = CODING + 4
NO_RECORD = -1
_POLL_SECONDS = 0.05
_MAPPED_BYTES = 4 << 20  # Malloc would keep many freed buffers of this size, beyond any limit.


class Limits(NamedTuple):
    device: torch.device
    pinned: int = sys.maxsize  # A host buffer is pinned, for a GPU, if it takes at most this many bytes.
    held: int = sys.maxsize  # Pixels beyond this many bytes are not made before the job asks for them.
    record_bytes: int | None = None  # What a JPEG's record has taken of late.
    pillow_bytes: int | None = None  # What Pillow's pixels have taken for each image of late, if it was asked at all.
    total: int | None = None  # For all batches on their way. None if no further batch is known to follow.
    kept: dict[Any, Any] | None = None  # What codecs share until the epoch ends, if there is one.
    lasting: dict[Any, Any] | None = None  # Likewise, until the loader is closed.
    batch: object = None  # Tells the codecs of one batch from those of others.

    def pins(self, size: int) -> bool:
        return self.device.type == "cuda" and 0 < size <= self.pinned


class Samples(Protocol):
    """Those of one store in a batch, before they are read."""

    def __len__(self) -> int: ...

    def name(self, index: int) -> str: ...

    def file(self, index: int) -> str:
        """What the sample shares with all others that one fault makes bad."""

    def stage(self, options: Options, limits: Limits) -> "Codec": ...


class Tally(NamedTuple):
    on_device: int = 0
    on_host: int = 0
    raw: int = 0
    read_seconds: float = 0


class Codec:
    """It starts reading when it is made. A lane calls `measure`, and then `load` for each part of the batch.

    One without a `format` has nothing that ops could take. A lane calls its `upload`, and the batch's taker `finish`.
    """

    format: Format | None = None
    frames = 0  # Of each sample, if those are clips. `table` and `load` then count in frames.
    table: Numbers
    staging: int | None = None  # The native one, if our own decoder takes some of the images.
    needs_measuring = True  # Otherwise only if the native staging leaves something open.
    batches_ahead = 0  # How many like it must be read at once to keep the threads busy, if the usual few will not.
    staged_bytes = 0
    reserved_bytes = 0  # Of the device, for what it and all like it hold before a lane asks.
    record_bytes = 0
    pillow_bytes = 0
    read_seconds = 0.0
    host_reasons: Mapping[int, str] = {}  # Why Pillow took some images.

    def __init__(self, samples: Samples, options: Options, limits: Limits) -> None:
        self.samples, self.options, self.limits = samples, options, limits
        self.errors: dict[int, DecodeError] = {}  # By sample.
        self._tasks: list[futures.Future[Report]] = []
        self._is_stopped = False

    def measure(self) -> None:
        """Waits until each sample has its size in `table`, or an error."""
        while self._tasks:
            errors, seconds = self._result(self._tasks[-1])
            self.errors |= errors
            self.read_seconds += seconds
            self._tasks.pop()

    def load(self, images: Numbers, regions: Numbers) -> Images | None:
        """Those images on the device, by the current stream. Only the (top, left, height, width) of each need exist.

        None if it has found that some are not what `measure` took them for.
        """
        raise NotImplementedError

    def upload(self, rows: Numbers) -> list[torch.Tensor]:
        """Starts to bring those samples to the device, by the current stream. Returns the memory that they take."""
        raise NotImplementedError

    def finish(self, keys: Numbers) -> Any:
        """The column of the samples that were uploaded."""
        raise NotImplementedError

    def join(self, parts: Parts, memory_format: torch.memory_format) -> Any:
        """One column of several. With `channels_last`, each frame of a clip is."""
        if any(isinstance(arrays, list) for _, arrays in parts):
            found = {
                place: each for places, arrays in parts for place, each in zip(places.tolist(), arrays, strict=True)
            }
            return [found[place] for place in range(len(found))]
        images = merge(parts)
        if self.frames and isinstance(frames := as_frames(images), torch.Tensor):
            return as_clips(frames.contiguous(memory_format=memory_format), frames_in(images))
        is_image = isinstance(images, torch.Tensor) and images.dim() == 4
        return images.contiguous(memory_format=memory_format) if is_image else images  # type: ignore[union-attr]

    def split(self, column: Any) -> Sequence[Any]:
        """Its samples, for a user's `collate_fn`."""
        return list(column)

    def tally(self) -> Tally:
        return Tally(on_host=len(self.samples) - len(self.errors), read_seconds=self.read_seconds)

    def decoders_of_clips(self) -> Sequence[str]:
        """For each clip of a video, what has decoded it and why."""
        return ()

    def stop(self) -> None:
        """Drops the work that has not begun, and ends any wait for the rest."""
        self._is_stopped = True
        for task in self._tasks[:]:
            task.cancel()

    def _result(self, task: futures.Future[Result]) -> Result:
        while not (task.done() or futures.wait([task], _POLL_SECONDS).done):
            if self._is_stopped:
                raise futures.CancelledError
        return task.result()

    def _host_buffer(self, size: int) -> torch.Tensor:
        """Counts it among the staged bytes. Torch rounds a pinned one up."""
        rounded = 1 << max(size - 1, 0).bit_length()
        pins = size > 0 and self.limits.pins(rounded)
        self.staged_bytes = rounded if pins else size
        return host_bytes(size, self.limits.device if pins else None)


def new_table(sizes: Numbers, costs: Numbers | int) -> Numbers:
    """For images that all have to be loaded."""
    table = np.zeros((len(sizes), COLUMNS), np.int64)
    table[:, RECORD], table[:, HEIGHT : WIDTH + 1], table[:, COST] = NO_RECORD, sizes, costs
    return table


def host_bytes(size: int, device: torch.device | None) -> torch.Tensor:
    """They are pinned if they are for a GPU."""
    if device is None or device.type != "cuda":
        if size >= _MAPPED_BYTES:
            return torch.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype=torch.uint8)
        return torch.empty(size, dtype=torch.uint8, device="cpu")
    if torch.cuda.current_device() == device.index:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
    with torch.cuda.device(device):  # A new thread starts on GPU 0, where pinning would make a context.
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
