"""One image serves many results, batches or threads, and is decoded about as often as in the stock loader."""

import collections
import concurrent.futures
import functools
import time

import numpy as np
import pytest
import torch
from loading import STOCK_WAY
from PIL import Image, ImageFilter
from recorded import Samples, assert_alike, assert_on_device, compare, epoch_of
from torch.utils import data
from torchvision.transforms import functional as F

import torch_rocal
from torch_rocal._record import files, keeping

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
CPU = torch.device("cpu")


def rgb(path):
    return Image.open(path).convert("RGB")


def patch(image, n):
    return F.crop(image, n % 20, n % 7, 9, 9)


@pytest.fixture
def decodings(monkeypatch):
    """Pillow's, of each file that was opened for recording. They are slow, so that threads meet there."""
    counts, decode = collections.Counter(), files.File.decode

    def counted(file):
        counts[file] += 1
        time.sleep(0.01)
        return decode(file)

    monkeypatch.setattr(files.File, "decode", counted)
    return counts


KEPT = {
    "images": (rgb, lambda image, n: F.to_tensor(patch(image, n))),
    "tensors": (lambda path: F.to_tensor(rgb(path)), patch),
    "results": (lambda path: F.to_tensor(patch(rgb(path), 0)), lambda tensor, _: tensor),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", KEPT)
def test_a_few_kept_images_are_not_decoded_for_each_batch(paths, hardware, name, workers):
    load, use = functools.cache(KEPT[name][0]), KEPT[name][1]
    dataset = Samples(60, lambda n: use(load(paths[n % 3]), n))
    batches = epoch_of(loader := torch_rocal.DataLoader(dataset, 4, num_workers=workers, device=hardware))
    load.cache_clear()
    assert_alike(batches, epoch_of(data.DataLoader(dataset, 4)), hardware)
    assert loader.stats()["decoded_on_device"] == 2 * 3


def test_kept_files_of_read_image_stay_on_the_device(paths, hardware):
    images = [torch_rocal.read_image(path) for path in paths[:4]]
    loader = torch_rocal.DataLoader(Samples(16, lambda n: F.to_tensor(patch(images[n % 4], n))), 4, device=hardware)
    expected = data.DataLoader(Samples(16, lambda n: F.to_tensor(patch(rgb(paths[n % 4]), n))), 4)
    assert_alike(list(loader), list(expected), hardware)
    assert_on_device(loader, 16)


def test_patches_may_be_taken_from_two_images_in_turn(paths, decodings):
    def make(n):
        pair = rgb(paths[n]), rgb(paths[n + 1])
        return np.stack([patch(image, number) for number in range(8) for image in pair])

    compare(Samples(4, make), CPU)
    assert max(decodings.values()) <= 2  # One may be for a trial.


def test_a_tensor_is_not_made_again_for_each_patch(paths, monkeypatch):
    def make(n):
        whole = F.to_tensor(rgb(paths[n]))
        return [whole.clone().add_(number).sum() for number in range(8)]

    compare(Samples(4, make), CPU)
    calls, tobytes = [], Image.Image.tobytes
    monkeypatch.setattr(Image.Image, "tobytes", lambda image: calls.append(image.size) or tobytes(image))
    epoch_of(torch_rocal.DataLoader(Samples(1, make), device=CPU))
    assert len(calls) == 2


def test_a_write_leaves_a_shared_result_as_it_is(paths):
    def make(n):
        whole = F.to_tensor(rgb(paths[n]).resize((9, 7)))
        copies = [whole * 2 for _ in range(4)]
        return [copies[0].sum(), copies[1].sum(), whole.add_(1).sum(), copies[2].sum(), copies[3].sum()]

    compare(Samples(4, make), CPU)


def test_only_the_latest_results_are_kept(monkeypatch):
    monkeypatch.setattr(keeping, "_BUDGET", 80)
    kept, recordings = keeping._Kept(), [torch.nn.Identity() for _ in range(100)]
    for number, recording in enumerate(recordings):
        kept.put(recording, number, 4)
        assert kept.get(recordings[0]) == 0
    assert 10 < len(kept._results) <= 20
    assert kept.get(recordings[-1]) == 99


@pytest.mark.parametrize("workers", [0, 1])
def test_a_step_is_not_repeated_for_each_of_many_patches(paths, hardware, workers):
    def patches_after(step):
        def make(n):
            image = step(rgb(paths[n]))
            return torch.stack([F.to_tensor(patch(image, number)) for number in range(20)])

        return compare(Samples(4, make), hardware, num_workers=workers)

    assert_on_device(patches_after(lambda image: image.filter(ImageFilter.GaussianBlur(2))), 0, "share the steps")
    assert_on_device(patches_after(lambda image: F.hflip(image.resize((50, 60)))), 4)


def test_threads_may_ask_for_the_same_pixels_at_once(paths, decodings):
    def make(n):
        image, tensor = rgb(paths[n]), F.to_tensor(rgb(paths[n]).resize((9, 7)))
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            patches = list(pool.map(lambda number: F.to_tensor(patch(image, number)), range(3)))
            list(pool.map(lambda channel: tensor[channel].mul_(channel), range(3)))
        return patches, tensor

    compare(Samples(4, make), CPU)


def test_a_dataset_may_run_a_loader_with_workers(paths):
    inner = Samples(4, lambda n: F.to_tensor(patch(rgb(paths[n]), n)))
    compare(Samples(1, lambda _: list(data.DataLoader(inner, 2, num_workers=1, timeout=60))), CPU)
