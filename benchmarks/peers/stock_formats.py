"""The stock DataLoader on the rows of `image_formats.py`, with the Pillow calls that torchvision would make."""

import random
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmarks.image_formats import LARGE_BATCH, LARGE_CROP, MASKED_BATCH, MASKED_CROP
from benchmarks.trial import BATCH_SIZE, Result, Trial, default_device, median_rate
from torch_rocal._cli.pipeline import output_dtype
from torch_rocal._cli.stock import Normalizer, PillowDataset, draw_crop, find_images
from torch_rocal._threads import usable_cores

# Their workers end with the measurement's process. Stopping them before would take as long as a window.
_running: list[object] = []


class Crops(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with Image.open(self.paths[index]) as file:
            left, top = (random.randint(0, side - LARGE_CROP) for side in file.size)
            image = file.convert("RGB").crop((left, top, left + LARGE_CROP, top + LARGE_CROP))
        return _as_tensor(image, random.random() < 0.5), index


class Pairs(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __init__(self, images: Sequence[Path], masks: Sequence[Path]) -> None:
        self.images, self.masks = images, masks

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        with Image.open(self.images[index]) as photo, Image.open(self.masks[index]) as classes:
            box, size, flips = draw_crop(*photo.size), (MASKED_CROP, MASKED_CROP), random.random() < 0.5
            image = photo.convert("RGB").crop(box).resize(size, Image.Resampling.BILINEAR)
            mask = classes.crop(box).resize(size, Image.Resampling.NEAREST)
        return _as_tensor(image, flips), _as_tensor(mask, flips)


def photos(trial: Trial) -> Result:
    return _measure(PillowDataset(find_images(trial.workload.root), None), BATCH_SIZE, trial)


def large(trial: Trial) -> Result:
    return _measure(Crops(find_images(trial.workload.root)), LARGE_BATCH, trial)


def with_masks(trial: Trial) -> Result:
    return _measure(Pairs(trial.workload.originals, trial.workload.masks), MASKED_BATCH, trial)


def _as_tensor(image: Image.Image, flips: bool) -> torch.Tensor:
    pixels = np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flips else image)
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1).contiguous()


def _measure(dataset: Dataset[tuple[torch.Tensor, object]], batch_size: int, trial: Trial) -> Result:
    device, workers = default_device(), usable_cores()
    sampler = RandomSampler(dataset, replacement=True, num_samples=sys.maxsize)
    loader = DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers, pin_memory=device.type != "cpu")
    normalize = Normalizer(output_dtype(device), device)

    def delivered() -> Iterator[torch.Tensor]:
        for images, targets in loader:
            targets.to(device, non_blocking=True)
            yield normalize(images.to(device, non_blocking=True))

    _running.append(batches := delivered())
    return median_rate(batches, device, trial.seconds, multiple_of=workers) | {"note": f"{workers} workers"}
