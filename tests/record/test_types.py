"""Code that asks a recorded image or tensor for its type gets the stock loader's answer."""

import functools
import sys
import textwrap

import pytest
import torch
from PIL import Image, JpegImagePlugin
from recorded import Samples, assert_alike, assert_on_device, compare, epoch_of
from torch.utils import data
from torchvision import tv_tensors
from torchvision.transforms import functional as F

import torch_rocal

CPU = torch.device("cpu")
CLASSES = (Image.Image, JpegImagePlugin.JpegImageFile, torch.Tensor, tv_tensors.Image)


@functools.singledispatch
def dispatched(_):
    return -1


for number, each in enumerate(CLASSES):
    dispatched.register(each, lambda _, number=number: number)


def answers(value):
    kind = type(value)
    return (
        [(kind is each, each is value.__class__, kind == each, each != kind) for each in CLASSES],
        (kind in CLASSES, {each: each.__name__ for each in CLASSES}.get(kind), dispatched(value)),
        (kind.__name__, str(kind), repr(value.__class__), type(kind) is type, next(map(type, [value]))),
    )


def sample(path):
    opened = Image.open(path)
    image = opened.convert("RGB").resize((9, 7))
    tensor = F.to_tensor(image)
    return tensor, [answers(each) for each in (opened, image, tensor, tv_tensors.Image(tensor))]


@pytest.mark.parametrize("workers", [0, 1])
def test_every_way_to_ask_gives_the_stock_answer(paths, workers):
    assert_on_device(compare(Samples(12, lambda n: sample(paths[n])), CPU, collate_fn=list, num_workers=workers), 12)
    assert "type" not in globals()


def test_a_stream_gets_it_in_every_batch(paths):
    class Stream(data.IterableDataset):
        def __iter__(self):
            for path in paths:
                image = Image.open(path).resize((9, 7))
                yield F.to_tensor(image.convert("RGB")), type(image) is Image.Image

    assert_on_device(compare(Stream(), CPU), 12)


@pytest.mark.parametrize("folder", ["site-packages", "own"])
def test_a_module_gets_it_that_is_imported_in_the_middle_of_a_sample(paths, tmp_path, monkeypatch, folder):
    source = """
    from PIL import Image

    class Turn:
        @staticmethod
        def apply(image):
            return image.rotate(30) if type(image) is Image.Image else image
    """
    name = f"turning_{folder[0]}"
    (tmp_path / folder).mkdir()
    (tmp_path / folder / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path / folder)

    def make(n):
        image = Image.open(paths[n]).convert("RGB").resize((9, 7))
        return F.to_tensor(__import__(name).Turn.apply(image))

    batches = epoch_of(loader := torch_rocal.DataLoader(Samples(12, make), 4, device=CPU))
    assert_alike(batches, epoch_of(data.DataLoader(Samples(12, make), 4)), CPU)
    assert_on_device(loader, 12)
    assert "type" not in vars(sys.modules[name])


def test_type_keeps_its_other_uses(paths):
    def make(n):
        class Meta(type):
            def __new__(cls, *arguments):
                return type.__new__(cls, *arguments)

        made, other = type("Made", (), {"size": n}), Meta("Other", (), {})
        facts = made.__module__, made.size, type(other) is Meta, type(made) is type, Meta.__bases__, type.__name__
        checks = isinstance(made, type), isinstance(n, (type, str)), issubclass(Meta, type), isinstance(n, type | None)
        match made:
            case type():
                checks += (issubclass(type, object), type.__call__(made).size)
        return F.to_tensor(Image.open(paths[n])), facts, checks, repr(type[int]), repr(type)

    assert_on_device(compare(Samples(12, make), CPU, collate_fn=list), 12)
