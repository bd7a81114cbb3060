"""Batches are the user's, memory stays flat, and nothing is left behind."""

import gc
import itertools
import multiprocessing
import os
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from loading import Files, assert_equal, augment, folder_loader, images_of, numbered_folder, order_of
from pictures import encode, jpeg, picture, write_folder
from torch.utils import data
from watching import soon

import torch_rocal
from torch_rocal import readers
from torch_rocal._codecs.images import ImageCodec
from torch_rocal._engine.job import Job


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("transform", [None, augment()], ids=["ragged", "dense"])
def test_batches_kept_in_a_list_never_change(root, device, transform):
    loader = torch_rocal.DataLoader(readers.ImageFolder(root, transform), 3, True, device=device)
    kept, copies = [], []
    for images, labels in itertools.chain(loader, loader):
        kept.append([*images, labels])
        copies.append([each.clone() for each in kept[-1]])
    loader.close()
    assert_equal(kept, copies)


def test_a_batch_can_be_changed_and_trained_on_after_an_epoch_in_inference_mode(root, hardware):
    loader = folder_loader(root, device=hardware)
    with torch.inference_mode():
        list(loader)
    weight = torch.ones((), device=hardware, requires_grad=True)
    for images, labels in loader:
        (images.zero_() * weight).sum().backward()
        labels.zero_()
    assert weight.grad == 0
    assert order_of(loader) == list(range(23))


def test_two_loaders_on_two_threads(root, hardware):
    epochs = 200 if hardware.type == "cuda" else 20

    def run(rank):
        loader = folder_loader(root, 4, hardware, shuffle=True, seed=0, rank=rank, world_size=2)
        return torch.cat([images_of(loader) for _ in range(epochs)])

    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(run, range(2)))
    assert_equal(together, [run(0), run(1)])


def test_a_stock_loader_may_fork_in_the_middle_of_our_epoch(root, hardware):
    expected = list(folder_loader(root, 2, seed=0))
    epoch = iter(folder_loader(root, 2, hardware, seed=0))
    first = next(epoch)
    dataset = Files(sorted(root.glob("*/*")), make=lambda image, n: (augment()(image).decode(), n))
    stock = data.DataLoader(dataset, 8, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert order_of(stock) == list(range(23))
    assert_equal([first, *epoch], expected)


@pytest.mark.parametrize("how", ["break", "bad file", "failing step", "close"])
@pytest.mark.usefixtures("no_collector")
def test_an_abandoned_epoch_is_freed_at_once(tmp_path, hardware, how):
    calls = itertools.count()

    def step(images):
        return 1 / 0 if how == "failing step" and next(calls) == 0 else images

    paths = numbered_folder(tmp_path, 20, {0} if how == "bad file" else ())
    dataset = Files(paths, torch_rocal.transforms.Compose([augment(), step]))
    children, batches = set(multiprocessing.active_children()), count_batches()
    loader = torch_rocal.DataLoader(dataset, 2, num_workers=1, persistent_workers=how == "close", device=hardware)
    epoch = iter(loader)
    try:
        next(epoch)
    except (torch_rocal.DecodeError, ZeroDivisionError):
        assert how in ("bad file", "failing step")
    if how == "close":
        loader.close()
        assert list(epoch) == []
    reference = weakref.ref(epoch)
    del epoch
    assert reference() is None
    assert set(multiprocessing.active_children()) <= children
    assert soon(lambda: count_batches() <= batches)


@pytest.mark.usefixtures("no_collector")
def test_the_collector_waits_for_no_lane(root, monkeypatch):
    """It may strike while a lock is held that a lane needs."""
    lock, is_wanted, measure = threading.Lock(), threading.Event(), ImageCodec.measure
    cycle = [iter(folder_loader(root, 1, "cpu"))]
    cycle.append(cycle)
    next(cycle[0])

    def measure_under_the_lock(codec):
        is_wanted.set()
        outcomes.append(lock.acquire(timeout=20))
        measure(codec)

    with lock:
        outcomes = []
        monkeypatch.setattr(ImageCodec, "needs_measuring", True)
        monkeypatch.setattr(
            ImageCodec, "measure", lambda codec: (measure if is_wanted.is_set() else measure_under_the_lock)(codec)
        )
        while not is_wanted.wait(0.2):
            next(cycle[0])
        del cycle
        gc.collect()
    assert soon(lambda: outcomes) and outcomes == [True]


@pytest.mark.parametrize("is_reader", [False, True])
@pytest.mark.usefixtures("no_collector")
def test_a_loader_that_is_dropped_is_freed_at_once(root, is_reader):
    dataset = readers.ImageFolder(root, augment()) if is_reader else Files(sorted(root.glob("*/*")), augment())
    loader = torch_rocal.DataLoader(dataset, 2, True, device="cpu")
    next(iter(loader))
    references = weakref.ref(loader), weakref.ref(loader._history)
    del loader
    assert [each() for each in references] == [None, None]


def count_batches():
    return sum(type(each) in (ImageCodec, Job) for each in gc.get_objects())


@pytest.mark.filterwarnings("ignore:.*listed in loader.errors")
def test_the_hosts_memory_and_open_files_stay_flat(tmp_path):
    write_folder(tmp_path, [jpeg(30, 30), jpeg(64, 64)[:-300], encode(picture(20, 20), "PNG")])
    loader = folder_loader(tmp_path, 100, sampler=([0] + [1] * 48 + [2]) * 10, on_error="skip")
    other = folder_loader(tmp_path, 1, sampler=[0, 2] * 10)

    def usage(rounds):
        for _ in range(rounds):
            list(loader)
            for _ in range(20):
                next(iter(other))
        time.sleep(0.1)  # For what Pillow's threads had begun.
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(os.listdir("/proc/self/fd")), count_batches()

    tracemalloc.start()
    try:
        before, after = usage(1), usage(2)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 50_000
    assert after[1] <= before[1] and after[2] <= before[2]
    assert len(loader.errors) == 1


def test_a_readers_index_is_held_in_arrays(tmp_path):
    for number in range(3000):
        (tmp_path / f"{number}.jpg").touch()
    tracemalloc.start()
    try:
        reader = readers.ImageFolder(tmp_path)
        blocks = len(tracemalloc.take_snapshot().traces)
    finally:
        tracemalloc.stop()
    assert len(reader) == 3000
    assert blocks < 300  # An object for each sample would be copied into each forked worker that touches it.
