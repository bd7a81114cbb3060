"""Datasets and checks for the tests of loaders. Worker processes and scripts can import it too."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from pictures import jpeg, write_folder
from torch.utils import _pytree as pytree

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STOCK_WAY = "runs the stock way"


def numbered_folder(root, count, bad=()):
    """Small JPEGs of many sizes, each with its number as its label."""
    files = [b"not an image" if n in bad else jpeg(18 + n % 7 * 3, 20 + n % 5 * 4, n) for n in range(count)]
    return write_folder(root, files)


def augment(size=8):
    return T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip()])


def folder_loader(root, batch_size=4, device="cpu", **options):
    return torch_rocal.DataLoader(readers.ImageFolder(root, augment()), batch_size, device=device, **options)


def labels_of(batches):
    return [labels.tolist() for _, labels in batches]


def order_of(batches):
    return [label for labels in labels_of(batches) for label in labels]


def images_of(batches):
    return torch.cat([images.cpu() for images, _ in batches])


def assert_equal(actual, expected):
    """For any nesting, on any device."""
    (leaves, structure), (wanted, wanted_structure) = pytree.tree_flatten(actual), pytree.tree_flatten(expected)
    assert structure == wanted_structure
    for leaf, other in zip(leaves, wanted, strict=True):
        if isinstance(other, torch.Tensor):
            torch.testing.assert_close(leaf.cpu(), other.cpu(), rtol=0, atol=0)
        else:
            assert leaf == other


class Files(torch.utils.data.Dataset):
    """A user's dataset that leaves its images to the loader. `make` takes an image and its number."""

    def __init__(self, paths, transform=None, make=None):
        self.paths, self.transform, self.make = paths, transform, make

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = torch_rocal.read_image(self.paths[index])
        image = self.transform(image) if self.transform else image
        return self.make(image, index) if self.make else (image, index)


class Stream(torch.utils.data.IterableDataset):
    """Gives the files' bytes, and splits itself among workers."""

    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        for index in range(worker.id if worker else 0, len(self.paths), worker.num_workers if worker else 1):
            yield self.transform(torch_rocal.read_image(self.paths[index].read_bytes())), index


def start_python(*arguments, **options):
    """In a session of its own, so that its children can be found."""
    folders = [Path(__file__).parent, Path(torch_rocal.__file__).parents[1]]
    path = os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path},
        text=True,
        start_new_session=True,
        **options,
    )
