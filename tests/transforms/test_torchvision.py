import warnings

import pytest
import torch
from loading import MEAN, STD
from pictures import assert_same, jpeg, pillow_image
from PIL import Image
from torchvision import models
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

import torch_rocal
from torch_rocal import transforms as T
from torch_rocal._plan import pending

FILES = [jpeg(41, 67, 1), jpeg(58, 30, 2), jpeg(19, 23, 3)]
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore:.*[Aa]nti-?alias")


def both(transform, device="cpu"):
    ours = T.from_torchvision(transform)(torch_rocal.decode(FILES, device=device))
    return list(ours), [transform(pillow_image(file)).as_subclass(torch.Tensor) for file in FILES]


ON_PIL = {
    "Resize": lambda t: t.Resize(25),
    "Resize with max_size": lambda t: t.Resize([25], InterpolationMode.BICUBIC, max_size=31),
    "Resize by Pillow's constant": lambda t: t.Resize((12, 40), 1),
    "nearest": lambda t: t.Resize((13, 17), InterpolationMode.NEAREST),
    "antialias is Pillow's choice": lambda t: t.Resize(10, antialias=False),
    "CenterCrop": lambda t: t.CenterCrop((24, 33)),
    "Pad": lambda t: t.Pad([1, 2, 3, 4], fill=(9, 8, 7)),
    "Pad by reflection": lambda t: t.Pad([3, 1], padding_mode="reflect"),
    "RandomCrop": lambda t: t.Compose([t.CenterCrop(10), t.RandomCrop((16, 14), [1, 2, 3, 4], fill=50)]),
    "RandomResizedCrop": lambda t: t.Compose([t.CenterCrop(18), t.RandomResizedCrop(7, (1, 1), (1, 1))]),
    "flips": lambda t: t.Compose([t.RandomHorizontalFlip(1), t.RandomVerticalFlip(0)]),
    "Sequential": lambda t: torch.nn.Sequential(t.RandomVerticalFlip(1), torch.nn.Identity()),
}


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", ON_PIL)
def test_steps_on_pil_images_are_exact(version, name):
    assert_same(*both(version.Compose([ON_PIL[name](version), version.PILToTensor()])))


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # It is deprecated.
    V2_TO_TENSOR = v2.ToTensor()

ENDINGS = {
    "v1 ToTensor": [v1.ToTensor(), v1.Normalize(MEAN, STD)],
    "v1 ConvertImageDtype": [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)],
    "statistics as tensors": [v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), torch.tensor(STD))],
    "v2 ToDtype": [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor()],
    "v2 ConvertImageDtype": [v2.PILToTensor(), v2.ConvertImageDtype()],
    "v2 ToTensor": [v2.Identity(), V2_TO_TENSOR],
    "v2 leaves a PIL image's dtype": [v2.ToDtype(torch.float32), v2.ConvertImageDtype(), v2.ToImage()],
    "v2 ToTensor leaves a tensor": [v2.ToImage(), V2_TO_TENSOR],
    "dtypes by kind": [v2.ToImage(), v2.ToDtype({"others": None})],
}


@pytest.mark.parametrize("name", ENDINGS)
def test_conversions_are_exact(name, device):
    assert_same(*both(v2.Compose([v2.CenterCrop(16), *ENDINGS[name]]), device))


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(
    "options",
    [{}, {"antialias": False}, {"antialias": None}, {"interpolation": InterpolationMode.NEAREST}],
    ids=str,
)
def test_after_the_conversion_a_resize_follows_the_tensor_rules(version, options):
    for convert, level in [(version.PILToTensor(), 1), (version.ToTensor(), 1 / 255)]:
        for ours, theirs in zip(*both(version.Compose([convert, version.Resize((9, 13), **options)])), strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0 if "interpolation" in options else level)


@pytest.mark.parametrize("weights", [models.ResNet50_Weights.IMAGENET1K_V2, models.EfficientNet_B0_Weights.DEFAULT])
def test_a_models_preset_is_exact(weights):
    assert_same(*both(weights.transforms()))


@pytest.mark.parametrize("manner", ["installed", "Pillow 12.2", "across first"])
def test_resizes_take_their_passes_in_the_installed_pillows_order(manner, device, monkeypatch):
    """An older Pillow is played by the installed one, with a call for each pass."""
    resize = Image.Image.resize

    def in_two_passes(image, size, resample):
        is_down_first = manner == "Pillow 12.2" and image.height > max(100 * image.width, size[1])
        between = (image.width, size[1]) if is_down_first else (size[0], image.height)
        return resize(resize(image, between, resample), size, resample)

    if manner != "installed":
        monkeypatch.setattr(pending, "PILLOWS_MANNER", manner)
        monkeypatch.setattr(Image.Image, "resize", in_two_passes)
    preset = models.ResNet18_Weights.DEFAULT.transforms(resize_size=5, crop_size=5)
    files = [jpeg(90, 20), jpeg(700, 7), jpeg(701, 7), jpeg(20, 90)]
    for transform in (preset, v2.Compose([v2.Resize((40, 3), InterpolationMode.BICUBIC), v2.PILToTensor()])):
        ours = T.from_torchvision(transform)(torch_rocal.decode(files, device=device))
        assert_same(list(ours.cpu()), [transform(pillow_image(file)) for file in files])


def test_random_parameters_carry_over():
    for version in (v1, v2):
        theirs = [version.RandomResizedCrop(9, (0.3, 0.6), (0.5, 3)), version.RandomHorizontalFlip(0.2)]
        ours = [T.RandomResizedCrop(9, (0.3, 0.6), (0.5, 3)), T.RandomHorizontalFlip(0.2)]
        results = []
        for transform in (T.from_torchvision(version.Compose(theirs)), T.Compose(ours)):
            torch.manual_seed(0)
            results.append(transform(torch_rocal.decode(FILES * 10, device="cpu")))
        assert torch.equal(*results)


class Resize(v2.Resize):
    pass


class Compose(v1.Compose):
    pass


def patched():
    step = v1.Resize(8)
    step.forward = lambda image: image
    return step


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (Resize(8), "Resize is not one of torchvision's own"),
        (Compose([v1.ToTensor()]), "Compose is not one of torchvision's own"),
        (v1.Compose([v1.ToTensor(), abs]), "abs is not one of"),
        (v2.Compose([v2.ToImage(), v2.ToPILImage()]), "has no ToPILImage"),
        (v1.Normalize([0], [0]), "Normalize: std"),
        (patched(), "a forward of its own"),
        (v1.Compose([v1.ToTensor(), models.ResNet18_Weights.DEFAULT.transforms()]), "given PIL images"),
    ],
)
def test_only_exact_types_are_translated(transform, message):
    with pytest.raises(TypeError, match=message):
        T.from_torchvision(transform)
