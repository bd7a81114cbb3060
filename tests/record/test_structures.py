"""Batches and samples of unusual classes arrive as they do from the stock loader."""

import collections
import dataclasses
import io
import pickle
import sys
import types
from collections.abc import Mapping
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from loading import STOCK_WAY
from PIL import Image
from recorded import Samples, assert_alike, assert_on_device, compare
from torch.utils import data
from torchvision.transforms import functional as F

import torch_rocal
from torch_rocal._loader.work import Work

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
CPU = torch.device("cpu")


def small(path):
    return F.to_tensor(Image.open(path).convert("RGB").resize((9, 7)))


class Views(list):
    def __init__(self, first, second):
        super().__init__([first, second])
        self.anchor = first * 2


class Pair(tuple):
    __slots__ = ()

    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))

    def __getnewargs__(self):
        return tuple(self)


class ReadOnly(Mapping):
    def __init__(self, entries):
        self.entries = entries

    def __getitem__(self, key):
        return self.entries[key]

    def __iter__(self):
        return iter(self.entries)

    def __len__(self):
        return len(self.entries)


class Dotted(dict):
    def __getattr__(self, name):
        return super().__getattribute__(name) if name.startswith("__") else self[name]


class Mirrored(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        vars(self).update(entries)


@dataclasses.dataclass
class Unfinished:
    images: torch.Tensor
    logits: torch.Tensor = dataclasses.field(init=False)


@dataclasses.dataclass
class Length:
    metres: float

    def to(self, unit):
        return {"cm": 100}[unit + ""] * self.metres


# How to make each of a tensor, and what to look at in it.
KINDS = {
    "list": (lambda x: Views(x, 1), lambda own: [*own, own.anchor]),
    "tuple": (lambda x: Pair(x, 1), list),
    "deque": (lambda x: collections.deque([x], 3), lambda own: [*own, own.maxlen]),
    "read-only": (lambda x: ReadOnly({"x": x}), dict),
    "dotted": (lambda x: Dotted(x=x), lambda own: own.x),
    "mirrored": (lambda x: Mirrored(x=x), lambda own: [own.x, own["x"]]),
    "counter": (lambda x: [x, collections.Counter("aab")], lambda own: [own[0], dict(own[1])]),
    "dataclass": (Unfinished, lambda own: own.images),
    "another to": (lambda x: [x, Length(2.0)], list),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", KINDS)
def test_a_container_keeps_its_class_and_its_attributes(paths, hardware, name, workers):
    make, look = KINDS[name]
    dataset = Samples(2, lambda n: make(small(paths[n])))
    expected = next(iter(data.DataLoader(dataset, 2, collate_fn=list)))
    [batch] = loader = torch_rocal.DataLoader(dataset, 2, collate_fn=list, num_workers=workers, device=hardware)
    assert [*map(type, batch)] == [*map(type, expected)]
    assert_alike([*map(look, batch)], [*map(look, expected)], hardware)
    assert_on_device(loader, 2)


@pytest.mark.parametrize("name", KINDS)
def test_pinning_a_batch_that_is_not_recorded_keeps_its_containers(name, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: -tensor)
    make, look = KINDS[name]
    batch = Work(make(torch.ones(2)), 1, []).pin_memory().skeleton
    expected = make(-torch.ones(2))
    assert type(batch) is type(expected)
    assert_alike(look(batch), look(expected), CPU)


def test_a_batch_with_a_way_of_its_own_to_pin_is_asked():
    class Custom:
        def pin_memory(self):
            return "pinned"

    assert Work({"own": Custom(), "kind": Custom}, 1, []).pin_memory().skeleton == {"own": "pinned", "kind": Custom}


def test_a_tensor_deep_inside_other_objects_comes_from_a_worker(paths):
    def collate_fn(images):
        return types.SimpleNamespace(inner=types.SimpleNamespace(images=torch.stack(images)))

    dataset, options = Samples(2, lambda n: small(paths[n])), {"collate_fn": collate_fn, "num_workers": 1}
    [batch] = torch_rocal.DataLoader(dataset, 2, timeout=60, device=CPU, **options)
    assert_alike(batch.inner.images, next(iter(data.DataLoader(dataset, 2))), CPU)


def test_a_dataset_may_send_a_tensor_to_another_process(paths):
    def make(n):
        ForkingPickler(message := io.BytesIO()).dump(small(paths[n]))
        return pickle.loads(message.getvalue())

    compare(Samples(2, make), CPU)


class AtOnce(Samples):
    def __getitems__(self, indices):
        return self.make([small(path) for path in map(self.paths.__getitem__, indices)])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("make", "collate_fn"), [(iter, list), (lambda rows: Unfinished(torch.stack(rows)), lambda own: own.images)]
)
def test_getitems_may_give_whatever_the_collate_fn_takes(paths, hardware, make, collate_fn, workers):
    (dataset := AtOnce(6, make)).paths = paths
    assert_on_device(compare(dataset, hardware, collate_fn=collate_fn, num_workers=workers), 6)


@pytest.mark.parametrize("is_encoded", [False, True])
def test_a_list_of_tokens_takes_no_call_for_each(paths, is_encoded):
    tokens, calls = list(range(50_000)), collections.Counter()
    dataset = Samples(2, lambda n: ((torch_rocal.read_image if is_encoded else small)(paths[n]), tokens))
    list(loader := torch_rocal.DataLoader(dataset, 2, collate_fn=list, device=CPU))
    sys.setprofile(lambda _, event, __: calls.update([event]))
    try:
        [batch] = loader
    finally:
        sys.setprofile(None)
    assert [own for _, own in batch] == [tokens, tokens]
    assert calls["call"] < len(tokens)
