"""The shortcuts through torchvision's transforms give the library's batches and leave its random state."""

import numpy as np
import pytest
import torch
from PIL import Image
from recorded import Samples, assert_on_device, compare
from torchvision import transforms as T
from torchvision.transforms import functional as F

from torch_rocal._record import checks, draws

pytestmark = pytest.mark.filterwarnings("ignore:.*stock way")
CPU = torch.device("cpu")
NORMALIZED = [T.ToTensor(), T.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])]


def through(paths, *steps, count=24, mode="RGB"):
    transform = T.Compose(list(steps))
    return Samples(count, lambda n: transform(Image.open(paths[n % 12]).convert(mode)))


@pytest.mark.parametrize(
    "step",
    [
        T.RandomResizedCrop(8),
        T.RandomResizedCrop((9, 7), (0.9, 1), interpolation=T.InterpolationMode.BICUBIC),
        T.RandomResizedCrop(8, (0.7, 2), (2, 3), T.InterpolationMode.NEAREST),
        T.RandomResizedCrop(8, [0.5, 0.9], [np.float64(0.2), np.float64(0.4)]),
        T.RandomHorizontalFlip(0.3),
        T.RandomHorizontalFlip(np.float64(0.7)),
        T.RandomGrayscale(0.5),
        T.ColorJitter(0.4, 0.4, 0.4, 0.1),
        T.ColorJitter(contrast=(0.1, 3)),
        T.RandomApply([T.RandomHorizontalFlip(1), T.RandomInvert()], 0.6),
        T.RandomApply(torch.nn.ModuleList([T.RandomInvert()]), 0.6),
    ],
    ids=lambda step: type(step).__name__,
)
def test_each_gives_the_stock_batches_and_draws(paths, step):
    assert_on_device(compare(through(paths, step, *NORMALIZED, count=300), CPU, 100, collate_fn=list), 300)


def test_all_are_taken_with_the_installed_library(paths):
    steps = T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.RandomApply([T.ColorJitter(0.2)]), T.RandomGrayscale()
    compare(through(paths, *steps, *NORMALIZED), CPU)
    assert [agrees for kind, agrees in checks.verdicts.items() if kind.startswith(checks.SHORTCUT)] == [True] * 7
    assert checks.verdicts["to_tensor and normalize"]


@pytest.mark.parametrize("mean", [0.5, [0.5], torch.tensor([0.25]), np.array([0.1])], ids=repr)
def test_a_grey_image_is_normalized_with_a_mean_of_any_form(paths, mean):
    compare(through(paths, T.Resize((8, 8)), T.ToTensor(), T.Normalize(mean, mean, inplace=True), mode="L"), CPU)


def test_a_probability_is_compared_in_single_precision():
    torch.manual_seed(0)
    drawn = torch.rand(1)
    torch.manual_seed(0)
    assert not drawn < (probability := drawn.item() + 1e-12)
    assert draws.excess_over(probability) == 0


def test_a_modules_hooks_are_called(paths):
    flip, normalize = T.RandomHorizontalFlip(), T.Normalize([0.5], [0.5])
    flip.register_forward_pre_hook(lambda _, given: given[0].rotate(10))
    normalize.register_forward_hook(lambda _, __, result: result * 2)
    compare(through(paths, T.Resize((8, 8)), flip, T.ToTensor(), normalize), CPU)
    with torch.nn.modules.module.register_module_forward_hook(lambda _, __, result: F.hflip(result)):
        compare(through(paths, T.Resize((8, 8)), *NORMALIZED), CPU)


@pytest.mark.parametrize(
    ("owner", "name", "own"),
    [
        (F, "to_tensor", lambda image: F.pil_to_tensor(image) / 100),
        (F, "normalize", lambda tensor, *_: tensor + 1),
        (F, "hflip", F.vflip),
        (T.Normalize, "forward", lambda _, tensor: tensor * 3),
        (T.ColorJitter, "get_params", staticmethod(lambda *_: ([3, 0], 0.5, 0.5, 0.5, None))),
    ],
)
def test_a_program_may_put_its_own_functions_into_the_library(paths, monkeypatch, owner, name, own):
    dataset = through(paths, T.Resize((8, 8)), T.RandomHorizontalFlip(), T.ColorJitter(0.3), *NORMALIZED)
    compare(dataset, CPU)
    monkeypatch.setattr(owner, name, own)
    compare(dataset, CPU)


def test_another_default_type_draws_in_the_librarys_way(paths):
    torch.set_default_dtype(torch.float64)
    try:
        compare(through(paths, T.RandomResizedCrop(8), T.RandomHorizontalFlip(), *NORMALIZED), CPU)
    finally:
        torch.set_default_dtype(torch.float32)


def test_one_that_draws_otherwise_than_the_installed_library_is_not_taken(paths, monkeypatch):
    kind = checks.SHORTCUT + "RandomResizedCrop.get_params"
    monkeypatch.setattr(draws, "below", lambda end: int(draws.uniform(0, end)))
    checks.verdicts.pop(kind, None)
    loader = compare(through(paths, T.RandomResizedCrop(8), *NORMALIZED), CPU)
    assert f"Not taken, since the installed library does otherwise: the {kind}" in loader.explain()
    assert checks.verdicts.pop(kind) is False
