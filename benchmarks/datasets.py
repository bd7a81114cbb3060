"""The rate of torch_rocal's loader on datasets that are not its readers."""

import operator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from benchmarks.throughput import MEMORY_LIMIT, measure_loader
from benchmarks.trial import BATCH_SIZE, Result, Trial, default_device
from torch_rocal import DataLoader, read_image
from torch_rocal._cli.pipeline import CROP_SIZE, MEAN, STD, output_dtype, training_transform
from torch_rocal._cli.stock import find_images

WORKERS = 8


class OwnDataset(Dataset[dict[str, Any]]):
    """What a user would write: its `__getitem__` runs for each sample, in the workers."""

    def __init__(self, root: Path, transform: torch.nn.Module) -> None:
        self.paths = find_images(root)
        self.labels = [int(Path(path).parent.name) for path in self.paths]
        self.transform = transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"image": self.transform(read_image(self.paths[index])), "label": self.labels[index]}


def own_dataset(trial: Trial) -> Result:
    dataset = OwnDataset(trial.workload.root, training_transform(output_dtype(default_device())))
    result = _whole_epochs(dataset, trial, batch_transform=operator.itemgetter("image", "label"))
    return result | {"note": f"{result['note']}; not counting the {WORKERS} workers"}


def torchvision_folder(trial: Trial) -> Result:
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(CROP_SIZE), v2.RandomHorizontalFlip(), v2.ToImage()]
    steps += [v2.ToDtype(output_dtype(default_device()), scale=True), v2.Normalize(MEAN, STD)]
    return _whole_epochs(ImageFolder(trial.workload.root, v2.Compose(steps)), trial)


def _whole_epochs(dataset: Dataset[Any], trial: Trial, **options: Any) -> Result:
    loader = DataLoader(
        dataset,
        BATCH_SIZE,
        shuffle=True,
        num_workers=WORKERS,
        persistent_workers=True,
        device=default_device(),
        seed=0,
        memory_limit=MEMORY_LIMIT,
        require_fast_path=True,
        **options,
    )
    return measure_loader(loader, trial.seconds, multiple_of=len(loader))
