"""The rate of torch_rocal's whole pipeline, from files to normalised batches."""

import time
from collections.abc import Callable
from contextlib import closing

import torch

from benchmarks.trial import BATCH_SIZE, MIB, Result, Trial, default_device, median_rate
from benchmarks.workloads import Workload
from torch_rocal import DataLoader, readers
from torch_rocal import transforms as T
from torch_rocal._cli.pipeline import CROP_SIZE, MEAN, STD, output_dtype, training_transform
from torch_rocal._cli.timing import endless_images
from torch_rocal._threads import usable_cores

MEMORY_LIMIT = 2 * 2**30  # The loader's default.
CPU_BATCHES = 4


def validation_transform(dtype: torch.dtype) -> T.Compose:
    return T.Compose([T.Resize(256), T.CenterCrop(CROP_SIZE), T.ToDtype(dtype, scale=True), T.Normalize(MEAN, STD)])


def make_loader(
    workload: Workload, transform: T.Compose, device: torch.device, batch_size: int = BATCH_SIZE, **options: object
) -> DataLoader:
    reader = readers.ImageFolder(workload.root, transform=transform)
    return DataLoader(reader, batch_size, shuffle=True, device=device, seed=0, memory_limit=MEMORY_LIMIT, **options)


def whole_epochs(
    trial: Trial,
    *,
    batch_size: int = BATCH_SIZE,
    make_transform: Callable[[torch.dtype], T.Compose] = training_transform,
) -> Result:
    """Every timed window is a number of whole epochs, each with its shuffle, start and end."""
    device = default_device()
    loader = make_loader(trial.workload, make_transform(output_dtype(device)), device, batch_size)
    return measure_loader(loader, trial.seconds, multiple_of=len(loader))


def cpu_back_end(trial: Trial) -> Result:
    """An epoch takes too long on the CPU, so the windows cut across epochs, as the stock DataLoader's do."""
    device = torch.device("cpu")
    loader = make_loader(trial.workload, training_transform(output_dtype(device)), device)
    return measure_loader(loader, trial.seconds, multiple_of=CPU_BATCHES)


def measure_loader(loader: DataLoader, seconds: float, *, multiple_of: int) -> Result:
    with closing(loader), closing(endless_images(loader)) as batches:
        start, cpu_start = time.perf_counter(), time.process_time()
        result = median_rate(batches, loader.device, seconds, multiple_of=multiple_of)
        busy_cores = (time.process_time() - cpu_start) / (time.perf_counter() - start)
        stats = loader.stats()
    result |= {"device": str(loader.device), "cores": usable_cores(), "busy_cores": busy_cores, "stats": stats}
    result["note"] = f"{busy_cores:.1f} of {usable_cores()} cores busy"
    if loader.device.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
        result["memory"] = {"peak_allocated": peak, "peak_reserved": torch.cuda.max_memory_reserved()}
        result["memory"]["limit"] = MEMORY_LIMIT
        result["note"] += f", peak {peak / MIB:,.0f} of {MEMORY_LIMIT // MIB:,} MiB"
        if stats["decoded_on_host"]:
            result["note"] += f", {stats['decoded_on_host']:,} decoded on the host"
    return result
