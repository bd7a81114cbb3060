"""The threads that run jobs. Each has a stream of its own, and spends its life in one native call."""

import atexit
import ctypes
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable

import torch

from torch_rocal._engine.job import CPU, Job
from torch_rocal._ops import host_library
from torch_rocal._threads import may_wait_for_threads

# Four streams, which HIP can run side by side, fill a GPU. The other two lanes are planning meanwhile.
GPU_LANES = 6
CPU_LANES = 2  # One can wait for Pillow while the other uses all cores.


_ending: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # Lanes that nothing could wait for.


@atexit.register
def _wait_for_the_ending() -> None:
    for thread in list(_ending):
        thread.join()


def lane_count(device: torch.device) -> int:
    return GPU_LANES if device.type == "cuda" else CPU_LANES


@dataclasses.dataclass
class Reusable:
    """What one epoch's lanes leave to the next's.

    Torch caches freed memory for each stream by itself. With the same streams and sizes, an epoch gets the very blocks
    that the one before gave back, and in between they are not lost to a program that is short of memory.
    """

    streams: list[torch.cuda.Stream] = dataclasses.field(default_factory=list)
    block_bytes: ctypes.c_int64 = dataclasses.field(default_factory=ctypes.c_int64)


class _Queue:
    """The threads hold it, so that a job outlives its lane's work on it."""

    def __init__(self) -> None:
        self.native, self.process = host_library(), os.getpid()
        self.handle = self.native.torch_rocal_queue_new()
        self.jobs: set[Job] = set()
        self.threads: list[threading.Thread] = []

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if getpid() == self.process:
            self.native.torch_rocal_queue_free(self.handle)

    def serve(self, stream: torch.cuda.Stream | None, block_bytes: ctypes.c_int64) -> None:
        if stream is not None:
            torch.cuda.set_device(stream.device)
            torch.cuda.set_stream(stream)
        gpu = CPU if stream is None else stream.device.index
        self.native.torch_rocal_queue_serve(self.handle, gpu, ctypes.byref(block_bytes))

    def cancel(self, job: Job) -> None:
        self.native.torch_rocal_queue_cancel(self.handle, job.handle)
        job.stop()

    def close(self) -> None:
        if os.getpid() != self.process:
            return  # A forked child has none of the threads.
        for job in self.jobs:
            self.cancel(job)
        self.native.torch_rocal_queue_close(self.handle)
        threads, self.threads = self.threads, []
        if may_wait_for_threads():
            for thread in threads:
                thread.join()
            self.jobs.clear()
        else:
            _ending.update(threads)


class Lanes:
    """Those of one iterator. They take jobs in the order in which those are submitted."""

    def __init__(self, device: torch.device, reusable: Reusable) -> None:
        self._device, self._reusable, self._queue = device, reusable, _Queue()
        self._abandoned: list[Job] = []
        self.close = weakref.finalize(self, self._queue.close)  # At exit too, while threads can still run Python.

    def submit(self, job: Job) -> None:
        queue = self._queue
        queue.jobs.add(job)
        if len(queue.threads) < min(len(queue.jobs), lane_count(self._device)):
            self._start_lane()
        queue.native.torch_rocal_queue_submit(queue.handle, job.handle)

    def release(self, job: Job) -> None:
        """One that is not done is stopped, and kept until it is."""
        if job not in self._queue.jobs:
            return job.stop()
        if job.report is None:
            self._queue.cancel(job)
        self._abandoned.append(job)
        for each in [each for each in self._abandoned if each.wait(0)]:
            self._abandoned.remove(each)
            self._queue.jobs.discard(each)

    def _start_lane(self) -> None:
        streams, threads, stream = self._reusable.streams, self._queue.threads, None
        if self._device.type == "cuda":
            if len(streams) == len(threads):
                # High priority, or a long training kernel would hold up each of a batch's short ones.
                streams.append(torch.cuda.Stream(self._device, priority=-1))
            stream = streams[len(threads)]
        arguments = stream, self._reusable.block_bytes
        thread = threading.Thread(target=self._queue.serve, args=arguments, name="torch_rocal-lane", daemon=True)
        thread.start()
        threads.append(thread)
