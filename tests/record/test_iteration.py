"""Samplers, streams and workers of a recorded dataset run as they do under the stock loader."""

import itertools
import random

import pytest
import torch
from loading import STOCK_WAY, start_python
from PIL import Image
from recorded import assert_alike, opened, small
from torch.utils import data

import torch_rocal

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
CPU = torch.device("cpu")


class Restarting:
    """As Lightning wraps a batch sampler for predicting."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        self.rest = iter(self.items)
        return self

    def __next__(self):
        return next(self.rest)


class RestartingStream(Restarting, data.IterableDataset):
    pass


@pytest.mark.parametrize("workers", [0, 1])
def test_an_iterator_may_start_again_at_each_iter(workers):
    def run(dataset, *arguments, **options):
        loader = torch_rocal.DataLoader(dataset, *arguments, **options, num_workers=workers, device=CPU)
        return [batch.tolist() for batch in itertools.islice(loader, 9)]

    expected = [[0, 1], [2, 3], [4]]
    assert run(RestartingStream(range(5)), 2) == expected
    assert run(range(5), 2, sampler=Restarting(range(5))) == expected
    assert run(range(5), batch_sampler=Restarting(expected)) == expected


@pytest.mark.parametrize("workers", [1, 3])
def test_a_sampler_that_shares_the_loops_generator_is_asked_when_the_stock_loader_asks(paths, workers):
    class Drawing(data.Sampler):
        def __iter__(self):
            return (random.randrange(12) for _ in range(40))

    def run(kind, **options):
        random.seed(0)
        return [
            (batch, random.random())
            for batch in kind(opened(paths), 2, sampler=Drawing(), num_workers=workers, **options)
        ]

    assert_alike(run(torch_rocal.DataLoader, device=CPU), run(data.DataLoader), CPU)


class Failing(data.IterableDataset):
    """Its iterator goes on after an error."""

    def __init__(self, paths):
        self.paths = paths

    def __iter__(self):
        assert data.get_worker_info() is None or data.get_worker_info().dataset is self
        return map(lambda n: small(Image.open(self.paths[n])) / (1 / (n != 4)), range(11))  # noqa: C417


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_goes_on_after_an_error(paths, workers, drop_last):
    def run(kind, **options):
        batches = iter(kind(Failing(paths), 4, num_workers=workers, drop_last=drop_last, **options))
        first = next(batches)
        with pytest.raises(ZeroDivisionError):
            next(batches)
        return [first, *batches]

    assert_alike(run(torch_rocal.DataLoader, device=CPU), run(data.DataLoader), CPU)


SPAWNING = """
import sys, torch, torch_rocal
from benchmarks.unchanged import Photos, usual
from recorded import assert_on_device, compare

dataset = Photos(sys.argv[1:], usual(16))
assert_on_device(compare(dataset, torch.device("cpu"), num_workers=1, multiprocessing_context="spawn"), len(dataset))
"""


def test_spawned_workers_record_too(paths):
    assert start_python("-c", SPAWNING, *paths).wait(300) == 0
