"""The way of a batch's files from a worker to the loader."""

import os
import pickle
import random
from multiprocessing.reduction import ForkingPickler

import pytest
from pictures import jpeg, write_folder
from PIL import Image
from recorded import Samples, assert_alike, assert_on_device, compare, epoch_of
from torch.utils import data
from torchvision.transforms import functional as F

import torch_rocal
from torch_rocal._record.parcels import Parcel, Post
from torch_rocal._record.recorder import state


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """11 JPEGs of 30 to 400 KB."""
    files = [jpeg(130 + 35 * seed, 130 + 35 * seed, seed, quality=100, subsampling=0) for seed in range(11)]
    return write_folder(tmp_path_factory.mktemp("large"), files)


def small(image):
    return F.to_tensor(image.resize((9, 7), box=(0, 0, 50, 50)))


def test_workers_use_their_shared_memory_again_but_not_too_soon(large, hardware):
    def make(n):
        image = small(Image.open(large[n * n % 11]))
        return image, len(state.recorder.parcel._post.buffers) if state.recorder else 0

    batches = list(torch_rocal.DataLoader(Samples(300, make), 6, num_workers=2, device=hardware))
    expected = [images for images, _ in data.DataLoader(Samples(300, make), 6)]
    assert_alike([images for images, _ in batches], expected, hardware)
    assert 1 < batches[-1][1].max() < 16


def test_an_image_may_be_held_back_while_its_memory_goes_to_other_batches(large, hardware):
    class Shuffled(data.IterableDataset):
        def __iter__(self):
            held = []
            for n in range(200):
                held.append(Image.open(large[n % 11]))
                Image.open(random.choice(large))  # It takes room, and is not wanted.
                if len(held) > 40:
                    image = held.pop(random.randrange(len(held)))
                    yield small(image), image.layers

    assert_on_device(compare(Shuffled(), hardware, num_workers=1), 160)


def test_persistent_workers_go_on_after_an_epoch_that_was_cut_short(large, hardware):
    dataset = Samples(60, lambda n: small(Image.open(large[n % 11])))
    loader = torch_rocal.DataLoader(dataset, 4, num_workers=2, persistent_workers=True, device=hardware)
    next(iter(loader))
    assert_alike(epoch_of(loader), epoch_of(data.DataLoader(dataset, 4)), hardware)


def test_a_buffer_is_handed_over_only_once():
    post, sizes = Post(), []
    post.receiver = os.getpid() + 1
    for level in range(3):
        parcel = Parcel(post)
        row = parcel.put([bytes([level]) * 200_000])
        parcel.seal()
        message = bytes(ForkingPickler.dumps(parcel))
        assert set(pickle.loads(message).piece(row).tolist()) == {level}
        sizes.append(len(message))
    assert sizes[0] > sizes[1] == sizes[2]
    assert len(post.buffers) == len(post.received) == 1
