"""Brings a batch's files from a worker to the loader, in shared memory that is used again and again.

Fresh memory would cost both processes a page fault for every 4 KiB, more than the rest of their work on a file. And
each handing over of shared memory is a conversation with the worker, for which the loader has to wait.
"""

import ctypes
import itertools
import os
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._targets.transfer import INLINE_BYTES

_ALIGNMENT = 64  # The first byte of a buffer says whether it is in use.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # In malloc.h.

_posts: weakref.WeakValueDictionary[int, "Post"] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Tenant(Protocol):
    contents: Any


class _Buffer:
    def __init__(self, size: int) -> None:
        # As `default_collate` gets its memory. `share_memory_` would first copy what it is given.
        self.tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(torch.UntypedStorage._new_shared(size))
        self.view, self.address = self.tensor.numpy().data, self.tensor.data_ptr()
        self.tenants: list[weakref.ref[Tenant]] = []
        self.was_sent = False

    def vacate(self) -> None:
        for reference in self.tenants:
            if (tenant := reference()) is not None:
                tenant.contents = bytes(tenant.contents)
        self.tenants.clear()


class Post:
    """The loader makes it, and each of its workers has a copy."""

    def __init__(self) -> None:
        self.receiver, self.number = os.getpid(), next(_numbers)
        self.buffers: list[_Buffer] = []  # In a worker.
        self.received: dict[tuple[int, int], torch.Tensor] = {}  # In the loader, by process and place.
        _posts[self.number] = self

    def vacant_place(self) -> int:
        """Of a buffer that the loader has done with, or else of one that is still to be made."""
        for place, buffer in enumerate(self.buffers):
            if not buffer.view[0]:
                buffer.vacate()
                return place
        return len(self.buffers)


class Parcel:
    """`put` takes rows of pieces, and `seal` gives each piece its place. A file may be read straight into it."""

    def __init__(self, post: Post | None = None) -> None:
        self.memory: NDArray[np.uint8] = np.zeros(0, np.uint8)
        self.spans: list[NDArray[np.int64]] = []  # For each row, its pieces' starts and their lengths.
        self._post = post if post is not None and post.receiver != os.getpid() else None
        self._place = 0 if self._post is None else self._post.vacant_place()
        self._buffer = next(iter(self._post.buffers[self._place :]), None) if self._post else None
        self._rows: list[Sequence[Any]] = []
        self._lodged: dict[int, tuple[int, memoryview]] = {}  # By their identity, with their starts.
        self._size = _ALIGNMENT

    def room(self, size: int) -> tuple[memoryview, int] | None:
        """For a file, with its address. Whoever keeps that as its `contents` must `lodge`."""
        buffer, start = self._buffer, self._size
        if buffer is None or start + size > len(buffer.view) or self.spans:
            return None
        view, self._size = buffer.view[start : start + size], start + size
        self._lodged[id(view)] = start, view
        return view, buffer.address + start

    def lodge(self, tenant: Tenant) -> None:
        """It gets a copy of its contents, if it is still alive when their room is needed."""
        if self._buffer is not None and id(tenant.contents) in self._lodged:
            self._buffer.tenants.append(weakref.ref(tenant))

    def put(self, pieces: Sequence[Any]) -> int:
        """Takes flat bytes, and gives their row. Unless they are in their room, they will lie end to end."""
        self._rows.append(pieces)
        return len(self._rows) - 1

    def piece(self, row: int) -> NDArray[np.uint8]:
        """All of a row that lies end to end."""
        starts, lengths = self.spans[row]
        return self.memory[starts[0] : starts[-1] + lengths[-1]]

    def seal(self) -> None:
        size, copies = self._arrange()
        if self._buffer is not None and size > len(self._buffer.view):  # Some room may hold files that are not wanted.
            self._rows = [[bytes(each) if id(each) in self._lodged else each for each in row] for row in self._rows]
            self._buffer.vacate()
            self._lodged, self._size = {}, _ALIGNMENT
            size, copies = self._arrange()
        if self._post is None or (size <= INLINE_BYTES and not self._lodged):
            self._buffer = None
        elif self._buffer is None or size > len(self._buffer.view):
            if not self._post.buffers:
                _keep_freed_memory()
            self._buffer = _Buffer(size + size // 4)
            self._post.buffers[self._place : self._place + 1] = [self._buffer]
        self.memory = np.empty(size, np.uint8) if self._buffer is None else np.asarray(self._buffer.view)
        target = self.memory.data
        target[0] = 1
        for start, piece in copies:
            target[start : start + len(piece)] = piece
        self._rows, self._lodged = [], {}

    def _arrange(self) -> tuple[int, list[tuple[int, Any]]]:
        """Gives the size, and the pieces that are still to be copied with their starts."""
        size, copies, self.spans = self._size, [], []
        for row in self._rows:
            size, starts = size + -size % _ALIGNMENT, []
            for piece in row:
                if (lodged := self._lodged.get(id(piece))) is None:
                    copies.append(lodged := (size, piece))
                    size += len(piece)
                starts.append(lodged[0])
            self.spans.append(np.array([starts, [*map(len, row)]], np.int64))
        return size, copies

    def __getstate__(self) -> Any:
        if self._post is None or (buffer := self._buffer) is None:
            return self.spans, self.memory
        tensor, buffer.was_sent = None if buffer.was_sent else buffer.tensor, True
        return self.spans, (self._post.number, (os.getpid(), self._place), tensor)

    def __setstate__(self, state: Any) -> None:
        self.spans, self.memory = state
        if isinstance(state[1], tuple) and (post := _posts.get(state[1][0])) is not None:  # Or the epoch is over.
            _, key, tensor = state[1]
            tensor = post.received[key] = post.received[key] if tensor is None else tensor
            self.memory = tensor.numpy()
            weakref.finalize(self.memory, _release, tensor, os.getpid()).atexit = False  # Its views keep it alive.


def _keep_freed_memory() -> None:
    """Glibc would give the files of each batch back to the system, and fault the next one's in again."""
    if (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)) is not None:
        mallopt(_TRIM_THRESHOLD, 128 << 20)
        mallopt(_MMAP_THRESHOLD, 16 << 20)


def _release(buffer: torch.Tensor, process: int) -> None:
    if os.getpid() == process:
        buffer.numpy()[0] = 0
