"""What the loader costs besides its rate: the wait for the first batch, memory over time, and indexing."""

import ctypes
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sized
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from benchmarks.isolation import run_isolated
from benchmarks.throughput import make_loader
from benchmarks.trial import MIB, REPEATS, Result, Trial, default_device, median_of
from torch_rocal import DataLoader, readers
from torch_rocal._cli.pipeline import output_dtype, training_transform
from torch_rocal._cli.timing import read_clock

EPOCHS = 20
SETTLING_EPOCHS = 2  # In which the allocators' pools grow to their working size.
FIRST_BATCH_TIMEOUT = 30


def first_batch(trial: Trial) -> Result:
    """Seconds from nothing but a GPU context to the first batch, each time in a new process."""
    results = [run_isolated(partial(_first_batch_once, trial), timeout=FIRST_BATCH_TIMEOUT) for _ in range(REPEATS)]
    for result in results:
        if "error" in result:
            return result
    note = f"with loading the extension and indexing {trial.workload.files:,} files"
    return median_of([result["value"] for result in results], "s") | {"note": note}


def _first_batch_once(trial: Trial) -> Result:
    device = default_device()
    torch.zeros(1, device=device)  # Any program that uses the GPU pays for its context.
    start = read_clock(device)
    with closing(make_loader(trial.workload, training_transform(output_dtype(device)), device)) as loader:
        batches = iter(loader)  # Held, so that its shutdown is not timed.
        next(batches)
        return {"value": read_clock(device) - start}


def memory_growth(trial: Trial) -> Result:
    device = default_device()
    return growth_of(make_loader(trial.workload, training_transform(output_dtype(device)), device))


def growth_of(loader: DataLoader) -> Result:
    """The largest growth of any kind of memory, from when the pools have settled to the last epoch."""
    usage: dict[str, list[float]] = {}
    with closing(loader):
        for _ in range(EPOCHS):
            for _ in loader:
                pass
            for kind, used in _bytes_in_use(loader.device).items():
                usage.setdefault(kind, []).append(used / MIB)
    spans = {kind: (series[SETTLING_EPOCHS - 1], series[-1]) for kind, series in usage.items()}
    changes = ", ".join(f"{kind} {first:,.0f} -> {last:,.0f}" for kind, (first, last) in spans.items())
    return {
        "value": max(last - first for first, last in spans.values()),
        "unit": "MiB",
        "note": f"growth from epoch {SETTLING_EPOCHS} to {EPOCHS}: {changes}",
        "mib_after_each_epoch": usage,
    }


class _Heap(ctypes.Structure):
    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in _NAMES.split())


def _bytes_in_use(device: torch.device) -> dict[str, int]:
    """What is allocated leaves out the allocators' free blocks, which grow until the worst moment has been met."""
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    usage = {"host": resident_pages * os.sysconf("SC_PAGE_SIZE")}
    if hasattr(libc := ctypes.CDLL(None), "mallinfo2"):  # From glibc 2.33 on.
        libc.mallinfo2.restype = _Heap
        usage["allocated by malloc"] = (heap := libc.mallinfo2()).uordblks + heap.hblkhd
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info()  # The driver's view: also what bypasses torch's allocator.
        usage["device"] = total - free
        usage["allocated on the device"] = total - free - torch.cuda.memory_reserved() + torch.cuda.memory_allocated()
    return usage


def indexing(trial: Trial) -> Result:
    """How many times longer the whole workload takes to index than a tenth of it."""
    root = trial.workload.root
    with tempfile.TemporaryDirectory(dir=root.parent) as tenth:
        for folder in sorted(root.iterdir())[::10]:
            shutil.copytree(folder, Path(tenth, folder.name), copy_function=os.link)
        small, large = _time_indexing(Path(tenth), readers.ImageFolder), _time_indexing(root, readers.ImageFolder)
        floor = _time_indexing(root, _list_names)["value"] / _time_indexing(Path(tenth), _list_names)["value"]
    note = ", ".join(f"{part['files']:,} files in {1000 * part['value']:.1f} ms" for part in (small, large))
    note += f"; os.listdir alone: {floor:.1f} x"
    return {"value": large["value"] / small["value"], "unit": "x", "note": note, "tenth": small, "whole": large}


def _list_names(root: Path) -> list[str]:
    return [name for folder in os.listdir(root) for name in os.listdir(root / folder)]


def _time_indexing(root: Path, index: Callable[[Path], Sized]) -> Result:
    files = len(index(root))  # Also the warm-up.
    runs = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        len(index(root))
        runs.append(time.perf_counter() - start)
    return median_of(runs, "s") | {"files": files}
