"""Each test runs one program with the stock loader and with ours, and wants the same result."""

import functools

import numpy as np
import pytest
import torch
import torchvision
from loading import STOCK_WAY, Files, assert_equal, labels_of, order_of
from PIL import Image
from torch.utils import data
from torchvision import transforms as tv

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T
from torch_rocal._loader.indexed import Index

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}", "ignore:This DataLoader will create")
Stock = data.DataLoader


class OnCpu(torch_rocal.DataLoader):
    __init__ = functools.partialmethod(torch_rocal.DataLoader.__init__, device="cpu")


def assert_as_stock(program):
    results = []
    for kind in (OnCpu, Stock):
        torch.manual_seed(3)
        results.append([program(kind), torch.get_rng_state()])
    assert_equal(*results)


def folder(root, **options):
    return torchvision.datasets.ImageFolder(root, tv.Compose([tv.CenterCrop(12), tv.ToTensor()]), **options)


class Noisy(data.Dataset):
    def __len__(self):
        return 23

    def __getitem__(self, index):
        return torch.rand(2), index


@pytest.fixture(params=["indexed", "own code"])
def make(request, root):
    return functools.partial(folder, root) if request.param == "indexed" else Noisy


EDITS = {
    "sampler": lambda loader: setattr(loader.batch_sampler, "sampler", [7, 5, 6, 3, 1]),
    "batch_size": lambda loader: setattr(loader.batch_sampler, "batch_size", 7),
    "drop_last": lambda loader: setattr(loader.batch_sampler, "drop_last", True),
    "batch_sampler": lambda loader: object.__setattr__(loader, "batch_sampler", [[4, 2], [9]]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_batch_sampler_that_is_changed_later_is_honoured(make, edit):
    def program(kind):
        loader = kind(make(), 4, shuffle=True)
        before = list(loader)
        EDITS[edit](loader)
        return before, len(loader), list(loader)

    assert_as_stock(program)


def test_a_readers_batch_sampler_may_be_changed_too(root):
    loader = OnCpu(readers.ImageFolder(root, T.CenterCrop(8)), 4)
    EDITS["batch_size"](loader)
    assert (len(loader), [len(labels) for labels in labels_of(loader)]) == (4, [7, 7, 7, 2])
    EDITS["sampler"](loader)
    assert labels_of(loader) == [[7, 5, 6, 3, 1]]


class Forever:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        while True:
            yield from self.batches


def with_one_iterator(kind, *arguments, **options):
    class OneIterator(kind):
        def __init__(self):
            super().__init__(*arguments, **options)
            object.__setattr__(self, "batch_sampler", Forever(self.batch_sampler))
            self.iterator = super().__iter__()

        def __len__(self):
            return len(self.batch_sampler.batches)

        def __iter__(self):
            return (next(self.iterator) for _ in range(len(self)))

    return OneIterator()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_subclass_may_keep_one_iterator_for_all_epochs(make, workers):
    def program(kind):
        loader = with_one_iterator(kind, make(), 6, shuffle=True, num_workers=workers)
        return [list(loader) for _ in range(3)]

    assert_as_stock(program)


def test_one_iterator_over_a_reader_is_shuffled_anew_each_epoch(root):
    loader = with_one_iterator(OnCpu, readers.ImageFolder(root, T.CenterCrop(8)), 6, shuffle=True, seed=0)
    first, second = order_of(loader), order_of(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(23))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}], ids=str)
@pytest.mark.parametrize("own_generator", [False, True])
def test_each_epoch_comes_from_torchs_generator(make, options, own_generator):
    def program(kind):
        generator = torch.Generator().manual_seed(5) if own_generator else None
        loader = kind(make(), 8, shuffle=True, generator=generator, **options)
        epochs = [list(loader), list(loader)]
        (generator or torch.default_generator).manual_seed(9)
        return [*epochs, list(loader), (generator or torch.default_generator).get_state()]

    assert_as_stock(program)


def test_a_restart_with_a_seed_for_each_epoch_repeats_neither_order_nor_draws(root):
    def run(epochs):
        transform = tv.Compose([tv.RandomResizedCrop(8), tv.ToTensor()])
        loader = OnCpu(torchvision.datasets.ImageFolder(root, transform), 23, shuffle=True)
        return [(torch.manual_seed(epoch), list(loader))[1] for epoch in epochs]

    unbroken = run([0, 1, 2])
    assert_equal(run([2]), unbroken[2:])
    assert order_of(unbroken[0]) != order_of(unbroken[2])


def test_a_loop_that_draws_from_torchs_generator_gets_the_same_numbers(make):
    assert_as_stock(lambda kind: [[(batch, torch.rand(1)) for batch in kind(make(), 5, True)] for _ in range(2)])


class Steered:
    batch = (0, 1)

    def __iter__(self):
        for _ in range(5):
            yield self.batch


def test_a_sampler_that_the_loop_steers_is_not_asked_early(make):
    def program(kind):
        sampler, batches = Steered(), []
        for batch in kind(make(), batch_sampler=sampler):
            batches.append(batch)
            sampler.batch = [int(batch[1].sum()) % 23, 4]
        return batches

    assert_as_stock(program)


CHANGES = {
    "the list of indices": lambda dataset, indices: indices.reverse(),
    "the transform": lambda dataset, _: setattr(dataset, "transform", tv.Compose([tv.CenterCrop(6), tv.ToTensor()])),
    "a step": lambda dataset, _: dataset.transform.transforms.insert(1, tv.Pad(1)),
    "an argument": lambda dataset, _: setattr(dataset.transform.transforms[0], "size", (5, 7)),
    "the samples": lambda dataset, _: dataset.samples.reverse(),
    "target_transform": lambda dataset, _: setattr(dataset, "target_transform", lambda label: -label),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_mid_epoch_holds_from_the_next_batch(root, hardware, change):
    def program(kind):
        dataset, indices, batches = folder(root), list(range(23)), []
        for batch in kind(dataset, 2, sampler=indices, **({} if kind is Stock else {"device": hardware})):
            batches.append(batch)
            if len(batches) == 3:
                CHANGES[change](dataset, indices)
        return batches

    assert_as_stock(program)


def test_a_target_transform_runs_when_its_batch_is_due(root):
    def program(kind):
        batches = []
        for batch in kind(folder(root, target_transform=lambda label: label + 100 * len(batches)), 4):
            batches.append(batch)
        return batches

    assert_as_stock(program)


def test_a_readers_transform_may_change_in_mid_epoch(root):
    reader = readers.ImageFolder(root, T.CenterCrop(8))
    epoch = iter(OnCpu(reader, 2))
    assert next(epoch)[0].shape[-1] == 8
    reader.transform.size = 6
    assert next(epoch)[0].shape[-1] == 6
    reader.transform = T.CenterCrop(4)
    assert {images.shape[-1] for images, _ in epoch} == {4}


SAMPLERS = {
    "shuffled": lambda: {"shuffle": True},
    "with a generator": lambda: {"shuffle": True, "generator": torch.Generator()},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(23), 1, 0)},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler([1] * 23, 23)},
    "a list": lambda: {"sampler": list(range(23))},
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_batches_are_read_ahead_and_only_once_where_nobody_can_tell(root, monkeypatch, sampler):
    found, work = [], Index.work
    monkeypatch.setattr(Index, "work", lambda *arguments: found.append(work(*arguments)) or found[-1])
    epoch = iter(OnCpu(folder(root), 2, **SAMPLERS[sampler]()))
    next(epoch)
    assert len(found) > 2
    assert len(list(epoch)) == 11
    assert sum(each.count for each in found) == 23


class Unmeasured(data.Sampler):
    def __len__(self):
        raise NotImplementedError

    def __iter__(self):
        return iter([3, 1, 4, 1, 5])


def test_indices_in_a_column_and_a_sampler_without_a_length(root):
    column = (torch.arange(23) % 3 == 0).nonzero()
    assert_as_stock(lambda kind: list(kind(data.Subset(folder(root), column), 3)))
    assert_as_stock(lambda kind: list(kind(folder(root), 3, sampler=data.SubsetRandomSampler(column))))
    assert_as_stock(lambda kind: [batch for batch in kind(folder(root), 2, sampler=Unmeasured())])  # noqa: C416


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_16_bit_grey_has_the_datasets_own_pixels(tmp_path, suffix):
    (tmp_path / "a").mkdir()
    Image.fromarray(np.arange(400, dtype=np.uint16).reshape(20, 20)).save(tmp_path / "a" / f"x.{suffix}")
    assert_as_stock(lambda kind: list(kind(folder(tmp_path))))
    assert len(next(iter(OnCpu(folder(tmp_path))))[0].unique()) > 50


@pytest.mark.parametrize("workers", [0, 1])
def test_ours_may_take_the_stock_loaders_name(paths, monkeypatch, workers):
    monkeypatch.setattr(data, "DataLoader", torch_rocal.DataLoader)
    for dataset in (Files(paths, T.CenterCrop(8)), Noisy(), readers.External(lambda: iter(paths), T.CenterCrop(8))):
        assert order_of(torch.utils.data.DataLoader(dataset, 8, num_workers=workers)) == list(range(23))
