"""Shows what native code does: the kernels that it launches, what its lanes allocate, and what it draws."""

import ctypes
import re
import threading
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torch_rocal._ops import build, libraries, ops
from torch_rocal._plan.ops import Ops
from torch_rocal._plan.values import Op, compute

_MEMBERS = re.findall(r"\(\*(\w+)\)\(", (build.SOURCES / "common" / "kernels.h").read_text())
KERNELS = _MEMBERS[: _MEMBERS.index("copy")]
_Kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)  # Each takes only addresses, and none takes more.


class Launches:
    """A copy of the emulator's table of kernels that notes each call. `after` is called with the same."""

    def __init__(self):
        self.calls, self.after = [], lambda name, arguments: None
        own = (ctypes.c_void_p * len(_MEMBERS)).from_address(libraries._kernels_of(libraries._emulator()))
        self._hooks = [self._hook(name, _Kernel(address)) for name, address in zip(KERNELS, own, strict=False)]
        hooked = [ctypes.cast(hook, ctypes.c_void_p).value for hook in self._hooks]
        self.table = type(own)(*hooked, *own[len(KERNELS) :])

    @property
    def names(self):
        return [name for name, _ in self.calls]

    def _hook(self, name, kernel):
        def launch(*arguments):
            kernel(*arguments)
            self.calls.append((name, arguments))
            self.after(name, arguments)

        return _Kernel(launch)


def soon(condition):
    """Whether it comes true. A thread drops a task's arguments only after it has handed over the result."""
    deadline = time.monotonic() + 60
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return holds


def on_lanes(monkeypatch, context):
    """Has each lane that starts from now on run inside `context()`."""
    original = threading.Thread.run

    def run(thread):
        if thread.name != "torch_rocal-lane":
            return original(thread)
        with context():
            return original(thread)

    monkeypatch.setattr(threading.Thread, "run", run)


class Allocations(TorchDispatchMode):
    """Calls `note` with the bytes of each tensor that this thread allocates."""

    def __init__(self, note):
        super().__init__()
        self.note = note

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.ops.aten.empty.memory_format:
            self.note(result.nbytes)
        return result


def as_arguments(written, keys=None):
    """What the operators that take ops start with."""
    return " ".join(written.names), written.code, written.constants, written.tables, keys, None, written.operands


def drawn(draw, sizes, keys):
    """For each size and key, the numbers that `draw` makes of an image's height and width."""
    values, written = draw((compute("source_height"), compute("source_width"))), Ops()
    written.write(Op("report", values, 0))
    return ops().evaluate(*as_arguments(written, keys[:, None]), sizes, 3, 0, len(values))
