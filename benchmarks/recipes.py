"""The rate of two training recipes with heavy augmentation, from files, and the kernels that they launch."""

import operator
import random
from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.throughput import MEMORY_LIMIT, make_loader, measure_loader
from benchmarks.trial import BATCH_SIZE, Result, Trial, default_device
from torch_rocal import DataLoader
from torch_rocal import transforms as T
from torch_rocal._cli.pipeline import CROP_SIZE, MEAN, STD, output_dtype

COUNTED_SIZES = (32, BATCH_SIZE)
COUNTED_BATCHES = 8


def trivial(trial: Trial) -> Result:
    steps = [*_crop_and_flip(), T.TrivialAugmentWide(interpolation="bilinear"), *_to_floats(), T.RandomErasing(p=0.25)]
    return _measure(trial, T.Compose(steps), T.MixUp(num_classes=1000))


def simclr(trial: Trial) -> Result:
    view = T.Compose(
        [
            *_crop_and_flip(),
            T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
            T.RandomGrayscale(0.2),
            T.RandomApply([T.GaussianBlur(23)], 0.5),
            *_to_floats(),
        ]
    )
    # Both views are made. The second then stands where the labels would, so that the rate counts files.
    return _measure(trial, T.Compose([T.Views([view, view])]), operator.itemgetter(0))


def _crop_and_flip() -> list[torch.nn.Module]:
    return [T.RandomResizedCrop(CROP_SIZE), T.RandomHorizontalFlip()]


def _to_floats() -> list[torch.nn.Module]:
    return [T.ToDtype(output_dtype(default_device()), scale=True), T.Normalize(MEAN, STD)]


def _measure(trial: Trial, transform: T.Compose, batch_transform: Callable[[Any], Any]) -> Result:
    loader = make_loader(trial.workload, transform, default_device(), batch_transform=batch_transform)
    result = measure_loader(loader, trial.seconds, multiple_of=len(loader))
    if loader.device.type == "cuda":
        try:  # Last, since the profiler slows all later launches.
            result["launches"] = {size: launches(loader, size) for size in COUNTED_SIZES}
        except Exception as error:
            result["note"] += f"; launches not counted: {error!r}"
        else:
            counts = ", ".join(f"{count:g} at batch {size}" for size, count in result["launches"].items())
            result["note"] += f"; launches: {counts}"
    return result


def launches(model: DataLoader, batch_size: int) -> float:
    """Kernels a batch, ours and torch's, in a whole short epoch of a loader like `model`."""
    loader = DataLoader(
        model.dataset,
        batch_size,
        sampler=random.Random(0).choices(range(len(model.dataset)), k=COUNTED_BATCHES * batch_size),
        device=model.device,
        seed=0,
        batch_transform=model.batch_transform,
        memory_limit=MEMORY_LIMIT,
        require_fast_path=True,
    )
    with closing(loader), profile(activities=[ProfilerActivity.CUDA]) as profiler:
        batches = sum(1 for _ in loader)
        torch.cuda.synchronize()
    on_gpu = [event.name for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    kernels = [name for name in on_gpu if not name.startswith(("Memcpy", "Memset"))]
    if not kernels:
        raise RuntimeError("the profiler saw no kernels")
    return len(kernels) / batches
