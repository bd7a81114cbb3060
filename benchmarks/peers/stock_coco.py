"""Torchvision's CocoDetection and v2 transforms in the stock DataLoader, one worker a core."""

import contextlib
import io
import sys
import time
from collections.abc import Callable, Generator
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler, default_collate

from benchmarks.annotations import annotation_file
from benchmarks.detection import Task
from benchmarks.trial import Result, Trial, default_device, median_rate
from torch_rocal._cli.pipeline import output_dtype
from torch_rocal._cli.stock import Normalizer
from torch_rocal._threads import usable_cores

Sample = tuple[torch.Tensor, dict[str, torch.Tensor]]


def load(trial: Trial, *, task: Task) -> Result:
    """Sends uint8 and normalises on the device. The steps run on Pillow's images or on tensors, whichever is faster."""
    from torchvision import datasets
    from torchvision.transforms import v2

    torch.set_num_threads(1)  # As in a worker.
    with contextlib.redirect_stdout(io.StringIO()):
        plain = datasets.CocoDetection(trial.workload.root, str(annotation_file(trial.workload)))
    keys = ["boxes", "labels", "masks"] if task.masks else ["boxes", "labels"]
    dataset = datasets.wrap_dataset_for_transforms_v2(plain, target_keys=keys)
    transforms = {
        "Pillow": v2.Compose([*task.steps(v2), v2.ToImage(), v2.ToPureTensor()]),
        "tensors": v2.Compose([v2.ToImage(), *task.steps(v2), v2.ToPureTensor()]),
    }
    samples = [dataset[index] for index in range(min(task.batch_size // 2, len(dataset)))]
    sweep = {name: _samples_per_second(transform, samples) for name, transform in transforms.items()}
    best = max(sweep, key=sweep.__getitem__)
    dataset.transforms = transforms[best]

    device, workers = default_device(), usable_cores()
    with contextlib.closing(_images(dataset, task.batch_size, workers, device)) as batches:
        result = median_rate(batches, device, trial.seconds, multiple_of=workers)
    return result | {"note": f"{workers} workers, steps on {best}", "sweep": sweep}


def _samples_per_second(transform: Callable[..., Sample], samples: list[Any]) -> float:
    transform(*samples[0])
    torch.manual_seed(0)  # The same draws for each.
    start = time.perf_counter()
    for sample in samples:
        transform(*sample)
    return len(samples) / (time.perf_counter() - start)


def _collate(samples: list[Sample]) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Each tensor that leaves a worker costs a file descriptor, so the small ones are joined."""
    images, targets = zip(*samples, strict=True)
    counts = torch.tensor([len(target["labels"]) for target in targets])
    joined = [torch.cat([target[key] for target in targets]) for key in ("boxes", "labels")]
    masks = [target["masks"] for target in targets if "masks" in target]
    return default_collate(list(images)), [counts, *joined, *masks]


def _images(dataset: Any, batch_size: int, workers: int, device: torch.device) -> Generator[torch.Tensor, None, None]:
    """From one epoch that never ends. The targets go to the device too."""
    normalize = Normalizer(output_dtype(device), device)
    loader = DataLoader(
        dataset,
        batch_size,
        sampler=RandomSampler(dataset, replacement=True, num_samples=sys.maxsize),
        num_workers=workers,
        collate_fn=_collate,
        pin_memory=device.type != "cpu",
    )
    for images, targets in loader:
        for tensor in targets:
            tensor.to(device, non_blocking=True)
        yield normalize(images.to(device, non_blocking=True))
