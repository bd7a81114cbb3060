"""The rate of the whole pipeline on images that are not JPEGs. A few files are drawn from without end."""

import sys

from torch.utils.data import Dataset, RandomSampler

from benchmarks.throughput import MEMORY_LIMIT, measure_loader
from benchmarks.trial import BATCH_SIZE, Result, Trial, default_device
from torch_rocal import DataLoader, readers
from torch_rocal import transforms as T
from torch_rocal._cli.pipeline import CROP_SIZE, MEAN, STD, output_dtype

LARGE_CROP, LARGE_BATCH = 768, 16
MASKED_CROP, MASKED_BATCH = 512, 32
WINDOW_BATCHES = 12  # As many as can be on the device, which may arrive at nearly the same moment.


def photos(trial: Trial) -> Result:
    reader = readers.ImageFolder(trial.workload.root, _steps(T.RandomResizedCrop(CROP_SIZE)))
    return _measure(reader, BATCH_SIZE, trial)


def large(trial: Trial) -> Result:
    return _measure(readers.ImageFolder(trial.workload.root, _steps(T.RandomCrop(LARGE_CROP))), LARGE_BATCH, trial)


def with_masks(trial: Trial) -> Result:
    images, masks = trial.workload.originals[0].parent, trial.workload.masks[0].parent
    return _measure(readers.Segmentation(images, masks, _steps(T.RandomResizedCrop(MASKED_CROP))), MASKED_BATCH, trial)


def _steps(crop: object) -> T.Compose:
    to_float = T.ToDtype(output_dtype(default_device()), scale=True)
    return T.Compose([crop, T.RandomHorizontalFlip(), to_float, T.Normalize(MEAN, STD)])


def _measure(reader: Dataset[object], batch_size: int, trial: Trial) -> Result:
    sampler, device = RandomSampler(reader, replacement=True, num_samples=sys.maxsize), default_device()
    loader = DataLoader(reader, batch_size, sampler=sampler, device=device, seed=0, memory_limit=MEMORY_LIMIT)
    result = measure_loader(loader, trial.seconds, multiple_of=WINDOW_BATCHES if device.type == "cuda" else 2)
    return result | {
        "note": result["note"] + "; not counting Pillow's helpers" * (result["stats"]["decoded_on_host"] > 0)
    }
