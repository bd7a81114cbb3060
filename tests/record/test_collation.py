"""A `collate_fn` may do with recorded samples whatever it does with real ones."""

import dataclasses
import gc
import io
import random

import numpy as np
import pytest
import torch
from loading import STOCK_WAY
from pictures import encode, picture
from PIL import Image
from recorded import Samples, assert_alike, assert_on_device, compare, opened, small
from torch.utils import data
from torchvision import tv_tensors
from torchvision.transforms import functional as F

import torch_rocal
from torch_rocal._record import pictures

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
CPU = torch.device("cpu")


@dataclasses.dataclass(frozen=True)
class Frozen:
    images: torch.Tensor


class Movable:
    def __init__(self, images):
        self.images = images

    def to(self, device):
        return Movable(self.images.to(device))


class Opaque:
    __slots__ = ("images",)

    def __init__(self, images):
        self.images = images


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [Frozen, Movable, Opaque])
def test_a_batch_may_be_of_any_class(paths, hardware, kind, workers):
    options = {"collate_fn": lambda images: kind(torch.stack(images)), "num_workers": workers}
    [batch] = loader = torch_rocal.DataLoader(opened(paths), 12, device=hardware, **options)
    [expected] = data.DataLoader(opened(paths), 12, **options)
    assert_alike(batch.images, expected.images, CPU if kind is Opaque else hardware)
    assert loader.stats()["decoded_on_device"] == (0 if kind is Opaque else 12)


def mix_by_hand(samples):
    images = torch.stack(samples)
    share, others = random.random(), images[torch.randperm(len(images))]
    mixed = share * images + (1 - share) * others
    mixed[:, :, 1:4, 2:5] = others.flip(0)[:, :, 1:4, 2:5]
    mixed[:, :, :2] = mixed[torch.randperm(len(images)), :, :2]
    return mixed.clamp_(0.1, 0.9), images.half()


def fill_by_hand(samples):
    batch = torch.zeros((len(samples) + 1, *samples[0].shape), dtype=torch.uint8)
    for number, image in enumerate(samples):
        batch[number] += (image * 255).byte()
    return batch


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("collate_fn", [mix_by_hand, fill_by_hand])
def test_a_collate_fn_may_work_on_whole_batches_of_which_some_samples_are_real(paths, hardware, collate_fn, workers):
    files = [encode(picture(20, 20), "BMP"), *(path.read_bytes() for path in paths)]
    dataset = Samples(13, lambda n: small(Image.open(io.BytesIO(files[n]))))
    assert_on_device(compare(dataset, hardware, 7, 1e-6, collate_fn=collate_fn, num_workers=workers), 12, "BMP")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_of_files_and_arrays_may_be_transformed_as_one(paths, hardware, workers):
    black = np.zeros((5, 5, 3), np.uint8)
    dataset = Samples(12, lambda n: small(Image.open(paths[n]) if n % 3 else Image.fromarray(black)))
    options = {"collate_fn": lambda images: F.normalize(torch.stack(images), [0.5], [0.2]), "num_workers": workers}
    assert_on_device(compare(dataset, hardware, **options), 12)


def test_clips_may_be_stacked_behind_their_channels(paths, hardware):
    dataset = Samples(4, lambda n: torch.stack([small(Image.open(path)) for path in paths[3 * n : 3 * n + 3]], 1))
    assert_on_device(compare(dataset, hardware), 12)


def test_the_tensors_of_a_batch_are_apart_for_autograd_and_keep_their_attributes(paths):
    def make(image):
        first, second = small(image), small(image.rotate(9))
        first.path = image.filename
        return first, second

    [(first, second)] = next(iter(torch_rocal.DataLoader(opened(paths, make), collate_fn=list, device=CPU)))
    loss = (first * (weight := torch.ones((), requires_grad=True))).sum()
    second.detach_().mul_(2)
    loss.backward()
    assert (weight.grad, first.path) == (first.sum(), str(paths[0]))


def test_a_batch_may_refer_to_itself(paths):
    def collate_fn(images):
        batch = Movable(torch.stack(images))
        batch.whole = batch
        return batch

    [batch] = torch_rocal.DataLoader(opened(paths), 12, collate_fn=collate_fn, device=CPU)
    assert_alike(batch.images, next(iter(data.DataLoader(opened(paths), 12))), CPU)


def test_a_collate_fn_may_look_at_the_values(paths):
    compare(opened(paths), CPU, collate_fn=lambda images: (batch := torch.stack(images)) - batch.numpy().mean())


def test_boxes_of_a_decoded_image_are_collated_as_in_the_stock_loader(paths, hardware):
    def make(n):
        return small(Image.open(paths[n])), tv_tensors.BoundingBoxes(
            [[0, 0, 2, n % 5]], format="XYXY", canvas_size=(7, 9)
        )

    assert_on_device(compare(Samples(12, make), hardware), 12)


def test_a_batch_leaves_nothing_to_the_garbage_collector(paths):
    loader = torch_rocal.DataLoader(opened(paths), 4, device=CPU, collate_fn=mix_by_hand)
    list(loader)
    gc.collect()
    gc.disable()
    try:
        list(loader)
        assert not [each for each in gc.get_objects() if type(each) is pictures.Origin]
    finally:
        gc.enable()


def test_small_tensors_of_any_kind_come_from_workers(hardware):
    def make(n):
        whole = torch.arange(6.0) + n
        kinds = [whole.to(dtype) for dtype in (torch.bool, torch.bfloat16, torch.int64, torch.complex64)]
        return whole, whole, whole[2:], whole.view(2, 3).t(), whole[:0], torch.tensor(n), kinds, kinds[3].conj()

    compare(Samples(4, make), hardware, collate_fn=list, num_workers=1)
