"""Users' datasets, which return encoded images with their transforms still to run."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
import torchvision
from loading import STOCK_WAY, Files, Stream, assert_equal, augment, folder_loader, images_of, labels_of, order_of
from pictures import assert_same, pillow_pixels
from torch.utils import data

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T

Pair = collections.namedtuple("Pair", "image label")
pytestmark = pytest.mark.filterwarnings(f"error:.*{STOCK_WAY}")
CROP, SMALL = T.CenterCrop(12), T.Resize((5, 7))

NESTINGS = {
    "bare": lambda image, n: CROP(image),
    "dict": lambda image, n: {"image": CROP(image), "age": n / 2, "name": f"n{n}", "array": np.full(3, n)},
    "named tuple": lambda image, n: Pair(CROP(image), torch.tensor([n, n])),
    "deep": lambda image, n: (f"n{n}", {"views": [CROP(image), SMALL(CROP(image))], "more": (n, [True, "a"])}),
    "modes": lambda image, n: (CROP(image.convert("L")), CROP(image.convert("BGR")), n),
    "pipeline by sample": lambda image, n: ((CROP if n % 3 else T.Resize((12, 12)))(image), n),
    "transform of a nest": lambda image, n: CROP({"a": image, "b": image.convert("L"), "n": n}),
}


def decoded_at_once(make):
    def is_encoded(leaf):
        return isinstance(leaf, torch_rocal.EncodedImage)

    return lambda image, n: torch.utils._pytree.tree_map(
        lambda leaf: leaf.decode() if is_encoded(leaf) else leaf, make(image, n), is_leaf=is_encoded
    )


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", NESTINGS)
def test_a_batch_has_the_structure_that_default_collate_gives(paths, hardware, name, workers):
    loader = torch_rocal.DataLoader(Files(paths[:9], make=NESTINGS[name]), 4, num_workers=workers, device=hardware)
    batches = list(loader)
    assert_equal(batches, list(data.DataLoader(Files(paths[:9], make=decoded_at_once(NESTINGS[name])), 4)))
    tensors = [leaf for leaf in torch.utils._pytree.tree_leaves(batches) if isinstance(leaf, torch.Tensor)]
    assert {tensor.device for tensor in tensors} == {hardware}


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_draws_are_the_fast_paths_whatever_the_workers(root, paths, workers, context):
    options = {"shuffle": True, "seed": 4, "device": "cpu"}
    loader = torch_rocal.DataLoader(
        Files(paths, augment()), 4, num_workers=workers, multiprocessing_context=context, **options
    )
    assert_equal(list(loader), list(folder_loader(root, **options)))
    assert "returns them from torch_rocal.read_image" in loader.explain()


def test_images_share_draws_only_where_they_were_passed_together(paths, device):
    def make(image, n):
        transform = augment()
        shared = transform(image)
        return *transform(image, image), shared, T.RandomHorizontalFlip(1)(shared)

    first, second, shared, flipped = next(iter(torch_rocal.DataLoader(Files(paths[:6], make=make), 6, device=device)))
    assert torch.equal(first, second)
    assert torch.equal(shared.flip(-1), flipped)
    assert not any(map(torch.equal, first, shared))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_lambda_in_a_compose_gets_the_batch(paths, hardware, workers):
    offset = torch.tensor(0.5, device=hardware)
    dataset = Files(paths, T.Compose([CROP, lambda batch: batch + offset * batch.dim()]))
    loader = torch_rocal.DataLoader(dataset, 8, num_workers=workers, device=hardware)
    assert_equal(images_of(loader), images_of(torch_rocal.DataLoader(Files(paths, CROP), 8, device="cpu")) + 2.0)


def test_a_lambda_may_be_made_for_each_sample_without_workers(paths):
    dataset = Files(paths[:3], make=lambda image, n: T.Compose([CROP, lambda batch: batch * 0 + n])(image))
    assert next(iter(torch_rocal.DataLoader(dataset, 3, device="cpu")))[:, 0, 0, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_of_bytes(paths, hardware, workers):
    loader = torch_rocal.DataLoader(Stream(paths, CROP), 4, num_workers=workers, device=hardware)
    batches = list(loader)
    assert sorted(order_of(batches)) == list(range(23))
    assert_equal(images_of(batches), torch.stack([CROP(pillow_pixels(paths[n])) for n in order_of(batches)]))
    with pytest.raises(TypeError, match="len"):
        len(loader)


def test_a_stream_gets_new_draws_in_each_epoch_and_may_drop_its_last_batch(paths):
    def make():
        return torch_rocal.DataLoader(Stream(paths, augment()), 5, drop_last=True, seed=0, device="cpu")

    loader = make()
    first, second = images_of(loader), images_of(loader)
    assert len(first) == 20
    assert not any(map(torch.equal, first, second))
    assert torch.equal(images_of(make()), first)


def test_a_collate_fn_may_take_any_number_of_images_of_any_size(paths, device):
    dataset = Files(paths[:3], make=lambda image, n: [image] * n)
    [batch] = torch_rocal.DataLoader(dataset, 3, collate_fn=lambda samples: sum(samples, []), device=device)  # noqa: RUF017
    assert_same(batch, [pillow_pixels(paths[n]) for n in (1, 2, 2)])


def test_what_a_collate_fn_makes_arrives_on_the_device(paths, hardware):
    @dataclasses.dataclass(frozen=True)
    class Batch:
        labels: torch.Tensor

    def collate_fn(samples):
        return Batch(torch.tensor([label for _, label in samples]))

    batch = next(iter(torch_rocal.DataLoader(Files(paths), 2, collate_fn=collate_fn, device=hardware)))
    assert (batch.labels.device, batch.labels.tolist()) == (hardware, [0, 1])


def test_read_image_as_the_loader_of_a_torchvision_folder(root):
    dataset = torchvision.datasets.ImageFolder(root, augment(), loader=torch_rocal.read_image)
    assert_equal(list(torch_rocal.DataLoader(dataset, 4, seed=0, device="cpu")), list(folder_loader(root, seed=0)))


def test_keys_need_not_be_integers(paths):
    dataset = {path.parent.name: (CROP(torch_rocal.read_image(path)), n) for n, path in enumerate(paths)}
    assert labels_of(torch_rocal.DataLoader(dataset, 2, sampler=["0007", "0002"], device="cpu")) == [[7, 2]]


def test_a_readers_subclass_is_not_bypassed(root):
    class Negated(readers.ImageFolder):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, -label

    class Odd(readers.ImageFolder):
        def __iter__(self):
            return (sample for sample in super().__iter__() if sample[1] % 2)

    def order(reader):
        return order_of(torch_rocal.DataLoader(reader, 4, device="cpu"))

    assert order(Negated(root, CROP).shard(2, 23)) == [-2]
    assert order(Negated(root, CROP)) == [-n for n in range(23)]
    assert [label for _, label in Negated(root).shard(1, 11)] == [-1, -12]
    assert order(Odd(root, CROP)) == list(range(1, 23, 2))


def test_samples_that_cannot_share_a_batch_are_explained(paths):
    for make, kind, message in [
        (lambda image, n: (CROP if n else SMALL)(image), ValueError, "one batch cannot hold"),
        (lambda image, n: CROP(image).decode() if n else CROP(image), TypeError, "some samples have an EncodedImage"),
        (lambda image, n: T.RandomCrop(19)(image), ValueError, str(paths[0])),
    ]:
        with pytest.raises(kind, match=message):
            next(iter(torch_rocal.DataLoader(Files(paths, make=make), 2, device="cpu")))
