"""The pool of idle decoders, csrc/host/video/decoders.h. It lives for as long as some cursor does."""

import os
import weakref
from typing import Any

from torch_rocal._threads import thread_count
from torch_rocal._video.ffmpeg import ffmpeg


class Decoders:
    def __init__(self) -> None:
        native = ffmpeg()
        self.handle = native.torch_rocal_decoders_new(thread_count())
        if not self.handle:
            raise MemoryError("no memory to decode videos")
        weakref.finalize(self, _free, native, self.handle, os.getpid()).atexit = False  # A thread may be in it.


# By process, since a fork may come while a pool is locked.
_shared: weakref.WeakValueDictionary[int, Decoders] = weakref.WeakValueDictionary()


def shared_decoders() -> Decoders:
    return _shared.get(os.getpid()) or _shared.setdefault(os.getpid(), Decoders())


def _free(native: Any, handle: int, process: int) -> None:
    if os.getpid() == process:
        native.torch_rocal_decoders_free(handle)
