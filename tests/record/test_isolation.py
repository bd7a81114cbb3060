"""Other threads, kept objects and torch's modes cannot tell a recorded dataset from a plain one."""

import gc
import inspect
import random
import threading

import numpy as np
import pytest
import torch
from loading import STOCK_WAY
from PIL import Image
from recorded import Samples, assert_alike, assert_on_device, compare, epoch_of, is_stand_in, opened, small
from torch.utils import data
from torchvision.transforms import functional as F

import torch_rocal

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
CPU = torch.device("cpu")


def test_other_threads_and_the_loop_see_plain_pillow(paths):
    seen, code, thresholds = [], F.to_tensor.__code__, gc.get_threshold()

    def look(image):
        seen.extend([is_stand_in(Image.open(paths[0])), is_stand_in(F.to_tensor(image.copy()))])

    def make(n):
        image = Image.open(paths[n]).convert("RGB")
        (thread := threading.Thread(target=look, args=[image.copy()])).start()
        thread.join()
        assert "pic" in inspect.signature(F.to_tensor).parameters
        return small(image), image

    for images, pictures_ in torch_rocal.DataLoader(
        Samples(4, make),
        2,
        device=CPU,
        collate_fn=lambda rows: (torch.stack([x for x, _ in rows]), [y for _, y in rows]),
    ):
        assert (type(images) is torch.Tensor, type(pictures_[0]) is Image.Image) == (True, True)
        assert (F.to_tensor.__code__, gc.get_threshold()) == (code, thresholds)
        look(pictures_[0])
    assert set(seen) == {False}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_may_keep_what_it_has_made(paths, hardware, workers):
    images, tensors = {}, {}

    def make(n):
        if n not in images:
            images[n] = Image.open(paths[n]).convert("RGB")
            tensors[n] = small(images[n])
        return small(images[n].rotate(random.uniform(0, 90))), tensors[n].add_(1)

    def two_epochs(kind, **options):
        images.clear()
        loader = kind(Samples(6, make), 3, num_workers=workers, persistent_workers=workers > 0, **options)
        return [epoch_of(loader) for _ in range(2)], [small(image) + tensors[n] for n, image in images.items()]

    (batches, kept), expected = two_epochs(torch_rocal.DataLoader, device=hardware), two_epochs(data.DataLoader)
    assert_alike(batches, expected[0], hardware)
    assert_alike(kept, expected[1], CPU)


def test_an_array_may_change_after_fromarray(hardware):
    colors, grays = np.zeros((8, 8, 3), np.uint8), np.zeros((8, 8), np.uint8)

    def make(n):
        colors[:] = grays[:] = n
        images = Image.fromarray(colors), Image.fromarray(grays)
        colors[:] = grays[:] = 99
        return [F.to_tensor(image) for image in images]

    assert_on_device(compare(Samples(8, make), hardware), 8)


class Subclass(Image.Image):
    pass


def test_an_image_may_be_given_another_class(paths):
    def make(image):
        image = image.convert("RGB")
        image.__class__ = Subclass
        return small(image.rotate(4)), isinstance(image, Subclass)

    compare(opened(paths, make), CPU)


def changed_after_inference(x):
    with torch.inference_mode():
        mean = x.mean()
    return x.sub_(mean)


def around_autocast(x):
    before = F.gaussian_blur(x, 3)
    with torch.autocast("cpu"):
        return before.square(), F.gaussian_blur(x, 3)


def gradient(x):
    return torch.autograd.grad(x.requires_grad_().square().sum(), x)


def as_data(x):
    (other := torch.zeros(1)).data = x
    x.mul_(2)
    return other


@pytest.mark.parametrize("then", [changed_after_inference, around_autocast, gradient, as_data])
def test_a_tensor_gets_the_same_values_in_any_of_torchs_modes(paths, then):
    compare(opened(paths, lambda image: then(small(image))), CPU)
    assert "data" not in vars(torch.Tensor)


@pytest.mark.parametrize("opens", [False, True])
def test_a_dataset_may_call_a_compiled_function(paths, opens):
    runs = []

    def backend(graph, _):
        return lambda *inputs: runs.append(0) or graph(*inputs)

    flip = torch.compile(lambda x: F.hflip(x) * 2, backend=backend, fullgraph=True)
    compare(Samples(12, lambda n: flip(small(Image.open(paths[n])) if opens else torch.rand(3, 7, 9))), CPU)
    assert len(runs) == 12 + (8 if opens else 12)
