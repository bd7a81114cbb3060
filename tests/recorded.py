"""Runs a dataset under the stock loader and under ours, and compares the batches."""

import random

import numpy as np
import torch
from PIL import Image
from torch.utils import _pytree as pytree
from torch.utils import data
from torchvision.transforms import functional as F

import torch_rocal


class Samples(data.Dataset):
    """`make` takes a sample's number."""

    def __init__(self, count, make):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


def small(image):
    return F.to_tensor(image.convert("RGB").resize((9, 7)))


def is_stand_in(value):
    return hasattr(value, "_stands_for")


def opened(paths, then=small):
    return Samples(len(paths), lambda n: then(Image.open(paths[n])))


def seed_all(seed=0):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def epoch_of(loader):
    seed_all()
    return list(loader)


def assert_alike(actual, expected, device, atol=0):
    """In structure, types, strides and values, but on the device."""
    (leaves, structure), (wanted, wanted_structure) = pytree.tree_flatten(actual), pytree.tree_flatten(expected)
    assert structure == wanted_structure
    for leaf, other in zip(leaves, wanted, strict=True):
        assert type(leaf) is type(other)
        if not isinstance(other, torch.Tensor):
            assert np.array_equal(leaf, other) if isinstance(other, np.ndarray) else leaf == other
            continue
        assert (leaf.device, vars(leaf)) == (device, vars(other))
        assert leaf.is_contiguous() == other.is_contiguous() or device.type != "cpu", (leaf.stride(), other.stride())
        torch.testing.assert_close(leaf.cpu(), other, rtol=0, atol=atol)


def compare(dataset, device, batch_size=4, atol=0, **options):
    """Returns our loader, after an epoch."""
    expected = epoch_of(data.DataLoader(dataset, batch_size, **options))
    after = torch.rand(()), random.random()
    loader = torch_rocal.DataLoader(dataset, batch_size, device=device, **options)
    assert_alike(epoch_of(loader), expected, device, atol)
    assert (torch.rand(()), random.random()) == after
    return loader


def assert_on_device(loader, count, but_for=None):
    """That so many files or arrays were the kernels', and that Pillow made no pixels but for that cause."""
    stats, explained = loader.stats(), loader.explain()
    assert stats["decoded_on_device"] + stats["raw_samples"] == count, explained
    assert "the installed library" not in explained, explained
    forced = [line for line in explained.splitlines() if line.startswith("Pillow makes")]
    assert all(but_for is not None and but_for in line for line in forced), explained
