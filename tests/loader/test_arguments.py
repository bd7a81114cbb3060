"""The stock loader's arguments keep their meaning, and ours are checked."""

import copy
import inspect
import multiprocessing
import os
import pickle
import threading

import pytest
import torch
from loading import STOCK_WAY, Files, Stream, assert_equal, augment, folder_loader, labels_of, order_of
from PIL import Image
from torch.utils import data

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T
from torch_rocal._codecs.tasks import Task

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}", "ignore:.*pin_memory", "ignore:.*in_order")


def seeded():
    return torch.Generator().manual_seed(5)


STOCK_OPTIONS = {
    "defaults": dict,
    "batch_size": lambda: {"batch_size": 5},
    "larger than the dataset": lambda: {"batch_size": 50},
    "drop_last": lambda: {"batch_size": 5, "drop_last": True},
    "all dropped": lambda: {"batch_size": 50, "drop_last": True},
    "no batches": lambda: {"batch_size": None},
    "list": lambda: {"batch_size": 2, "sampler": [3, 3, -1, 0, 7]},
    "sampler and drop_last": lambda: {"batch_size": 2, "sampler": [3, 3, 1], "drop_last": True},
    "random": lambda: {"batch_size": 6, "sampler": data.RandomSampler(range(23), generator=seeded())},
    "weighted": lambda: {"batch_size": 6, "sampler": data.WeightedRandomSampler(range(23), 31, generator=seeded())},
    "distributed": lambda: {"batch_size": 3, "sampler": data.DistributedSampler(range(23), 3, 1)},
    "batch_sampler": lambda: {"batch_sampler": [[4, 2], [9], [0, 1, 22]]},
    "collate_fn": lambda: {"batch_size": 5, "collate_fn": lambda samples: {"all": list(zip(*samples, strict=True))}},
    "collate_fn without batches": lambda: {"batch_size": None, "collate_fn": lambda sample: sample[::-1]},
    "no difference": lambda: {"batch_size": 5, "pin_memory": True, "in_order": False, "pin_memory_device": "cuda"},
    "workers": lambda: {"batch_size": 5, "num_workers": 1, "prefetch_factor": 1, "persistent_workers": True},
}


@pytest.mark.parametrize("kind", ["reader", "deferred", "decoded"])
@pytest.mark.parametrize("name", STOCK_OPTIONS)
def test_batches_equal_the_stock_loaders(root, paths, kind, name):
    crop = T.CenterCrop(12)
    decoded = [(crop(torch_rocal.read_image(path)).decode(), n) for n, path in enumerate(paths)]
    dataset = {
        "reader": readers.ImageFolder(root, crop),
        "deferred": Files(paths, crop, lambda image, n: (image, n % 23)),
        "decoded": decoded,
    }[kind]
    ours = torch_rocal.DataLoader(dataset, device="cpu", **STOCK_OPTIONS[name]())
    stock = data.DataLoader(decoded, **STOCK_OPTIONS[name]() | {"pin_memory": False})
    assert (len(ours), ours.batch_size, ours.drop_last) == (len(stock), stock.batch_size, stock.drop_last)
    assert ours.dataset is dataset
    for _ in range(2):
        assert_equal(list(ours), list(stock))


def test_the_signature_extends_the_stock_one_and_a_loader_can_be_rebuilt_from_its_attributes(root):
    ours, stock = (inspect.signature(kind).parameters for kind in (torch_rocal.DataLoader, data.DataLoader))
    assert [(p.name, p.kind, p.default) for p in ours.values()][: len(stock)] == [
        (p.name, p.kind, p.default) for p in stock.values()
    ]
    loader = folder_loader(root, seed=3, mode="BGR", fill_last=True)
    assert isinstance(loader, data.DataLoader)
    arguments = {name: getattr(loader, name) for name in ours if name not in ("shuffle", "sampler", "batch_sampler")}
    assert_equal(list(torch_rocal.DataLoader(**arguments)), list(loader))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"shuffle": True, "sampler": [0]}, "mutually exclusive"),
        ({"batch_sampler": [[0]]}, "mutually exclusive"),
        ({"num_workers": -1}, "num_workers"),
        ({"timeout": -1}, "timeout"),
        ({"persistent_workers": True}, "persistent_workers"),
        ({"on_error": "ignore"}, "on_error"),
        ({"mode": "L"}, "mode"),
        ({"memory_format": torch.preserve_format}, "memory_format"),
        ({"memory_limit": 2}, "in bytes"),
        ({"rank": 1}, "together"),
        ({"rank": 2, "world_size": 2}, "less than world_size"),
        ({"fill_last": True, "drop_last": True}, "fill_last"),
        ({"fill_last": True, "even_shards": False}, "fill_last"),
        ({"device": "meta"}, "meta"),
    ],
)
def test_bad_arguments_are_refused_at_once(root, options, message):
    with pytest.raises(ValueError, match=message):
        folder_loader(root, **options)


def test_what_a_dataset_cannot_do_is_refused(root, paths):
    for dataset, options, message in [
        (Stream(paths, augment()), {"shuffle": True}, "shuffle"),
        (Stream(paths, augment()), {"fill_last": True}, "indexed"),
        (Stream(paths, augment()), {"rank": 0, "world_size": 2}, "split itself"),
        (Files(paths), {"rank": 0, "world_size": 2}, "DistributedSampler"),
        (readers.ImageFolder(root).shuffle(), {"sampler": [0]}, "a sampler decides"),
        (readers.ImageFolder(root).shard(0, 2), {"rank": 1, "world_size": 2}, "say otherwise"),
    ]:
        with pytest.raises(ValueError, match=message):
            torch_rocal.DataLoader(dataset, device="cpu", **options)


def test_the_seed_comes_from_the_generator_or_else_from_torch(root):
    first = list(folder_loader(root, shuffle=True, generator=seeded()))
    assert_equal(list(folder_loader(root, shuffle=True, generator=seeded())), first)
    torch.manual_seed(1)
    first, second = (list(folder_loader(root, shuffle=True)) for _ in range(2))
    torch.manual_seed(1)
    assert_equal(list(folder_loader(root, shuffle=True)), first)
    assert order_of(first) != order_of(second)


class Probe(data.Dataset):
    mark = None

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return os.getpid(), self.mark, torch.rand(())


def mark_dataset(worker):
    data.get_worker_info().dataset.mark = worker


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_are_started_seeded_and_kept_as_by_the_stock_loader(persistent):
    options = {"num_workers": 2, "worker_init_fn": mark_dataset, "persistent_workers": persistent}
    loader = torch_rocal.DataLoader(Probe(), generator=seeded(), seed=0, device="cpu", **options)
    first, second = list(loader), list(loader)
    stock = data.DataLoader(Probe(), generator=seeded(), **options)
    assert_equal([batch[1:] for batch in first], [batch[1:] for batch in stock])
    pids = {int(batch[0]) for batch in first + second}
    assert len(pids - {os.getpid()}) == (2 if persistent else 4)


def rest_despite_timeouts(epoch):
    for _ in range(100):
        try:
            return labels_of([next(epoch)]) + labels_of(epoch)
        except RuntimeError as error:
            assert "timed out" in str(error)


def test_a_slow_worker_times_out_and_the_batch_still_comes(paths):
    go = multiprocessing.Event()
    dataset = Files(paths[:1], augment(), lambda image, n: go.wait() and (image, n))
    epoch = iter(torch_rocal.DataLoader(dataset, num_workers=1, timeout=0.2, device="cpu"))
    with pytest.raises(RuntimeError, match="timed out"):
        next(epoch)
    go.set()
    assert rest_despite_timeouts(epoch) == [[0]]


def test_slow_decoding_times_out_and_the_batch_still_comes(tmp_path, monkeypatch):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    original, go = Task.run, threading.Event()
    monkeypatch.setattr(Task, "run", lambda *arguments: go.wait(30) and original(*arguments))
    epoch = iter(folder_loader(tmp_path, timeout=0.1))
    with pytest.raises(RuntimeError, match="timed out"):
        next(epoch)
    go.set()
    assert rest_despite_timeouts(epoch) == [[0]]


def test_collate_fn_gets_device_tensors_here_and_batch_transform_runs_last(paths, device):
    def collate_fn(samples):
        assert all(image.device == device and image.shape == (3, 8, 8) for image, _ in samples)
        return {"pid": os.getpid(), "labels": torch.tensor([label for _, label in samples])}

    loader = torch_rocal.DataLoader(
        Files(paths[:3], augment()),
        2,
        num_workers=1,
        collate_fn=collate_fn,
        batch_transform=lambda batch: (batch["pid"], batch["labels"].device, batch["labels"].tolist()),
        device=device,
    )
    assert list(loader) == [(os.getpid(), device, [0, 1]), (os.getpid(), device, [2])]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_goes_on_at_the_same_epoch(root, duplicate):
    loader = folder_loader(root, shuffle=True)
    epoch = iter(loader)
    next(epoch)
    assert_equal(list(duplicate(loader)), list(loader))


def test_an_empty_dataset_has_no_batches(root):
    for dataset in ([], data.Subset(readers.ImageFolder(root), [])):
        loader = torch_rocal.DataLoader(dataset, 4, shuffle=True, device="cpu")
        assert (len(loader), list(loader)) == (0, [])
