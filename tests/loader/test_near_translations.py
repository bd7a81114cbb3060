"""A translated `ImageFolder` is within a level of torchvision's, once that is given the same random values."""

import random

import pytest
import torch
from loading import STOCK_WAY
from pictures import jpeg, write_folder
from recorded import compare
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

import torch_rocal
from torch_rocal import transforms as T
from torch_rocal._plan.random import Random
from torch_rocal.transforms._policies import _MIX

pytestmark = pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
NAMES, SEVERITY = [name for name, _, _ in _MIX], 9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_folder(root := tmp_path_factory.mktemp("near"), [jpeg(40, 56, n) for n in range(3)])
    return root


def translated(folder, device, *steps):
    loader = torch_rocal.DataLoader(datasets.ImageFolder(folder, v2.Compose(steps)), 3, seed=0, device=device)
    [(images, _)] = loader
    assert "fast path" in loader.explain()
    return images.cpu()


def stock(folder, *steps):
    [(images, _)] = data.DataLoader(datasets.ImageFolder(folder, v2.Compose(steps)), 3)
    return images


def levels_apart(first, second):
    assert (first.shape, first.dtype) == (second.shape, torch.uint8)
    return (first.int() - second).abs().max()


def give_ours(patch, chains, shares):
    indices = {len(NAMES): [NAMES.index(name) for name, _, _ in chains]}
    indices |= {SEVERITY: [strength for _, strength, _ in chains], 2: [sign for _, _, sign in chains]}

    def index(self, count):
        self.asked = getattr(self, "asked", -1) + 1
        return self.share() * 0 + indices[count][self.asked // 3]

    patch.setattr(Random, "index", index)
    patch.setattr(Random, "shares", lambda self, count, _: [self.share() * 0 + each for each in shares[count]])


def give_theirs(patch, step, chains, shares):
    names = list(step._AUGMENTATION_SPACE if isinstance(step, v2.AugMix) else step._augmentation_space(10, (1, 1)))
    started = []

    def randint(count, _, **__):
        started.extend([chains[len(started) % 3]] * (count == len(names)))
        name, strength, sign = started[-1]
        return torch.tensor({len(names): names.index(name), SEVERITY: strength, 2: sign}[count])

    patch.setattr(torch, "randint", randint)
    patch.setattr(torch, "rand", lambda _: torch.tensor(1.0 - started[-1][2]))
    patch.setitem(vars(step), "_sample_dirichlet", lambda alphas: torch.tensor([shares[alphas.shape[1]]]))


@pytest.mark.parametrize("name", NAMES)
def test_aug_mix(folder, device, monkeypatch, version, name):
    """Each chain has one operation, since a further one may enlarge an error. That of `name` has most of the weight."""
    r = random.Random(name)
    step = version.AugMix(SEVERITY, chain_depth=1, fill=[9, 80, 200])
    for sign in (0, 1):
        chains = [(name, r.randrange(1, SEVERITY), sign)]
        chains += [(r.choice(NAMES), r.randrange(SEVERITY), r.randrange(2)) for _ in range(2)]
        shares = {2: [0.125, 0.875], 3: [0.75, 0.1875, 0.0625]}
        with monkeypatch.context() as patch:
            give_ours(patch, chains, shares)
            images = translated(folder, device, step, version.PILToTensor())
        with monkeypatch.context() as patch:
            give_theirs(patch, step, chains, shares)
            assert levels_apart(images, stock(folder, step, version.PILToTensor())) <= 1, chains


class Field(T.ElasticTransform):
    """Gives the displacement that it draws."""

    def _warp(self, images, warp):
        images.do("go_back", warp.field)
        images.channels, images.dtype, images._moves_pixels = 2, torch.float32, True


@pytest.mark.parametrize(("alpha", "sigma", "fill"), [(50.0, 4.0, 0), ([90.0, 20.0], [1.5, 3.0], [9, 80, 200])])
def test_elastic_transform(folder, device, monkeypatch, version, alpha, sigma, fill):
    step = version.ElasticTransform(alpha, sigma, fill=fill)
    images = translated(folder, device, step, version.PILToTensor())
    fields = iter(translated(folder, device, Field(alpha, sigma)).permute(0, 2, 3, 1).split(1))
    if version is v1:
        monkeypatch.setattr(step, "get_params", lambda *_: next(fields))
    else:
        monkeypatch.setattr(step, "make_params", lambda _: {"displacement": next(fields)})
    assert levels_apart(images, stock(folder, version.PILToTensor())) > 20
    assert levels_apart(images, stock(folder, step, version.PILToTensor())) <= 1


@pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
def test_a_bicubic_elastic_transform_is_left_to_torchvision(folder, version):
    steps = v2.Compose([version.ElasticTransform(50.0, 4.0, InterpolationMode.BICUBIC), version.PILToTensor()])
    assert "bicubic" in compare(datasets.ImageFolder(folder, steps), torch.device("cpu")).explain()
    [line] = T.from_torchvision(steps)._inexact_steps()
    assert "Pillow's bicubic filter" in line
