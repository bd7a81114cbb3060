"""One job makes several small batches, and nothing but the time tells that it does."""

import itertools
import types

import pytest
import torch
import torchvision
from loading import assert_equal, augment, folder_loader, numbered_folder
from pictures import jpeg
from torch.utils import _pytree as pytree
from torchvision.transforms import v2
from videos import write_video

from torch_rocal import DataLoader, readers
from torch_rocal import transforms as T
from torch_rocal._loader import bundles

COUNT = 91


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return numbered_folder(tmp_path_factory.mktemp("many"), COUNT)[0].parents[1]


@pytest.fixture
def sizes(monkeypatch):
    """Of the bundles that are opened. However slow the machine is, they soon grow."""
    found, begin = [], bundles.Bundle.__init__
    monkeypatch.setattr(bundles, "MOST_SECONDS", 1e6)
    monkeypatch.setattr(bundles, "TAKEN_FOR_EACH", 1)
    monkeypatch.setattr(
        bundles.Bundle, "__init__", lambda self, *given: (begin(self, *given), found.append(len(self.waiting)))[0]
    )
    return found


@pytest.fixture
def both_ways(sizes, monkeypatch):
    """Gives what a function returns with bundles, which must be what it returns without."""

    def run(function):
        with monkeypatch.context() as patch:
            patch.setattr(bundles, "MOST_IMAGES", 1)
            torch.manual_seed(0)
            expected = function()
        assert not sizes
        torch.manual_seed(0)
        assert_equal(found := function(), expected)
        assert strides_in(found) == strides_in(expected)
        return found

    return run


def strides_in(batches):
    """Those of dimensions with one item mean nothing."""
    tensors = [leaf for leaf in pytree.tree_leaves(batches) if isinstance(leaf, torch.Tensor)]
    return [[step for size, step in zip(each.shape, each.stride(), strict=True) if size > 1] for each in tensors]


def outcomes(loader):
    """Each step's batch or error, and the state after it."""
    found, batches = [], iter(loader)
    while True:
        try:
            found.append(next(batches))
        except StopIteration:
            return found
        except Exception as error:
            found.append(f"{type(error).__name__}: {error}")
        found.append(loader.state_dict()["position"])


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_batches_are_the_same(many, device, both_ways, sizes, batch_size, memory_format):
    both_ways(lambda: outcomes(folder_loader(many, batch_size, device, shuffle=True, memory_format=memory_format)))
    assert max(sizes) > 2


def test_views_and_a_batch_transform(many, hardware, both_ways, sizes):
    mix, reader = T.MixUp(num_classes=COUNT), readers.ImageFolder(many, T.Views([augment(8), augment(4)]))

    def mixed(batch):
        return batch[0][0], mix(batch[0][1], batch[1])

    both_ways(lambda: list(DataLoader(reader, 3, True, device=hardware, batch_transform=mixed)))
    assert sizes


@pytest.mark.parametrize("workers", [0, 2])
def test_torchvisions_folder_with_a_sampler(many, hardware, both_ways, sizes, workers):
    dataset = torchvision.datasets.ImageFolder(many, v2.Compose([v2.RandomResizedCrop(8), v2.PILToTensor()]))
    sampler = torch.utils.data.WeightedRandomSampler([1] * COUNT, 70)
    both_ways(lambda: outcomes(DataLoader(dataset, 3, sampler=sampler, num_workers=workers, device=hardware)))
    assert sizes


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("length", "step"), [(1, 1), (3, 2)])
def test_a_video_in_order(tmp_path, hardware, both_ways, sizes, length, step, memory_format):
    write_video(path := tmp_path / "long.mp4", 80)
    reader = readers.Video(path, length, step)
    both_ways(lambda: list(DataLoader(reader, 1, device=hardware, memory_format=memory_format)))
    assert sizes


def test_a_batch_has_its_memory_to_itself(many, hardware, sizes):
    tensors = pytree.tree_leaves(list(folder_loader(many, 2, hardware))[10:])
    assert sizes
    assert all(each.untyped_storage().nbytes() == each.nbytes and each._base is None for each in tensors)


@pytest.mark.filterwarnings("ignore:.*bad samples are")
@pytest.mark.parametrize("policy", ["raise", "skip", "replace"])
@pytest.mark.parametrize(("batch_size", "bad"), [(1, [40]), (1, [COUNT - 1]), (1, [1, 60]), (2, [70, 71, 73])])
def test_bad_files_are_met_in_their_own_batches(tmp_path, hardware, both_ways, sizes, policy, batch_size, bad):
    numbered_folder(tmp_path, COUNT, bad)

    def run():
        loader = folder_loader(tmp_path, batch_size, hardware, on_error=policy, seed=0)
        return outcomes(loader), [error.sample for error in loader.errors], loader.stats()["decoded_on_device"]

    both_ways(run)
    assert sizes or bad[0] == 1


def test_a_sample_that_the_transform_refuses(tmp_path, hardware, both_ways, sizes):
    numbered_folder(tmp_path, COUNT)[50].write_bytes(jpeg(4, 4))
    reader = readers.ImageFolder(tmp_path, T.RandomCrop(8))
    found = both_ways(lambda: outcomes(DataLoader(reader, 2, device=hardware)))
    assert sizes
    assert [step for step, each in enumerate(found[::2]) if isinstance(each, str)] == [25]


@pytest.mark.parametrize("odd", [[COUNT], [], ["seven"]])
def test_a_batch_that_the_sampler_gets_wrong(many, hardware, both_ways, sizes, odd):
    batches = [odd if number == 50 else [number] for number in range(COUNT)]
    reader = readers.ImageFolder(many, augment())
    found = both_ways(lambda: outcomes(DataLoader(reader, batch_sampler=batches, device=hardware)))
    assert sizes
    assert [step for step, each in enumerate(found[::2]) if isinstance(each, str)] == [50]


@pytest.mark.parametrize("what", ["transform", "samples", "sampler"])
def test_a_change_holds_from_the_next_batch(many, hardware, both_ways, sizes, what):
    def run():
        dataset = torchvision.datasets.ImageFolder(many, v2.Compose([v2.Resize((8, 8)), v2.PILToTensor()]))
        order, found = list(range(COUNT)), []
        for batch in DataLoader(dataset, 1, sampler=order, device=hardware):
            found.append(batch)
            if len(found) == 30 and what == "transform":
                dataset.transform.transforms[0] = v2.Resize((6, 6))
            elif len(found) == 30:
                items = dataset.samples if what == "samples" else order
                items[30] = items[0]
        return found

    images, labels = both_ways(run)[30]
    assert sizes
    assert (images.shape[-1], labels.item()) == ((6, 30) if what == "transform" else (8, 0))


def test_resuming_within_a_bundle(many, hardware, sizes):
    first, second = (folder_loader(many, 1, hardware, shuffle=True, seed=3) for _ in range(2))
    batches = iter(first)
    while batches._bundle is None:
        next(batches)
    second.load_state_dict(first.state_dict())
    assert_equal(list(second), list(batches))


def test_an_error_of_the_batch_transform_costs_one_batch(many, hardware, both_ways, sizes):
    def check(batch):
        if batch[1].item() == 40:
            raise KeyError("forty")
        return batch

    found = both_ways(lambda: outcomes(folder_loader(many, 1, hardware, batch_transform=check)))
    assert sizes
    assert [step for step, each in enumerate(found[::2]) if isinstance(each, str)] == [40]


def test_targets_whose_type_depends_on_their_batch(many, hardware, both_ways):
    dataset = torchvision.datasets.ImageFolder(many, v2.Compose([v2.Resize((8, 8)), v2.PILToTensor()]))
    dataset.samples[50] = dataset.samples[50][0], 0.5
    found = both_ways(lambda: list(DataLoader(dataset, 1, device=hardware)))
    assert [step for step, (_, labels) in enumerate(found) if labels.dtype != torch.int64] == [50]


def test_parts_of_a_dataset_that_differ_in_size(many, hardware, both_ways, sizes):
    dataset = readers.ImageFolder(many, augment(8)) + readers.ImageFolder(many, augment(6))
    found = both_ways(lambda: list(DataLoader(dataset, 1, device=hardware)))
    assert sizes
    assert [images.shape[-1] for images, _ in found] == [8] * COUNT + [6] * COUNT


def test_a_users_step_sees_single_batches(many, hardware, sizes):
    seen = []
    transform = T.Compose([augment(), lambda images: seen.append(len(images)) or images])
    list(DataLoader(readers.ImageFolder(many, transform), 2, drop_last=True, device=hardware))
    assert seen == [2] * (COUNT // 2) and not sizes


@pytest.mark.parametrize("options", [{}, {"timeout": 60}, {"memory_limit": 1 << 20}, {"collate_fn": list}])
def test_what_is_left_as_single_batches(many, sizes, options):
    reader = readers.ImageFolder(many, augment(420))  # Two such images take more than 1 MiB.
    assert len(list(itertools.islice(DataLoader(reader, 1, device="cpu", **options), 20))) == 20
    assert bool(sizes) == (not options)


def test_a_slow_loop_gets_no_bundles(many, sizes, monkeypatch):
    monkeypatch.setattr(bundles, "MOST_SECONDS", 1e-6)
    assert len(list(folder_loader(many, 1))) == COUNT and not sizes


def test_a_long_first_step_is_forgotten(many, sizes, monkeypatch):
    clock = types.SimpleNamespace(now=1)
    monkeypatch.setattr(bundles, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(bundles, "MOST_SECONDS", 4)
    for step, _ in enumerate(folder_loader(many, 1)):
        clock.now += 1 if step else 1000
    assert max(sizes) == 4


def test_a_bundle_has_a_bounded_count_of_images(many, sizes, monkeypatch):
    monkeypatch.setattr(bundles, "MOST_IMAGES", 15)
    list(folder_loader(many, 2))
    assert max(sizes) == 4


def test_each_step_may_be_on_another_busy_stream(many, gpu, sizes):
    streams, load, copies = [torch.cuda.Stream(gpu) for _ in range(3)], torch.ones(4096, 4096, device=gpu), []
    batches = iter(folder_loader(many, 1, gpu, seed=0))
    torch.cuda.synchronize(gpu)
    for step in range(COUNT):
        with torch.cuda.stream(streams[step % 3]):
            load @ load  # The bundle is freed long before the stream gets to copy from it.
            copies.append(next(batches))
    torch.cuda.synchronize(gpu)
    assert sizes
    assert_equal(copies, list(folder_loader(many, 1, seed=0)))
