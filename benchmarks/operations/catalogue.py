"""The operations that are timed, as each library spells them."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import torch

from torch_rocal._cli.pipeline import MEAN, STD

CHAIN = (
    "RandomHorizontalFlip",
    "ColorJitter",
    "RandomAffine",
    "RandomSolarize",
    "GaussianBlur",
    "RandomAutocontrast",
    "RandomPosterize",
    "RandomErasing",
)
DEPTHS = (1, 2, 4, 8, 16)
MEAN_CROP_AREA = 0.48  # Of RandomResizedCrop in a square image.
CLASSES = 1000


@dataclasses.dataclass(frozen=True)
class Case:
    size: int
    dtype: torch.dtype

    @property
    def half(self) -> tuple[int, int]:
        return self.size // 2, self.size // 2

    @property
    def white(self) -> float:
        return 255 if self.dtype == torch.uint8 else 1.0


Make = Callable[[Any, Case], Callable[..., Any]]  # Its first argument is the library's module of transforms.


@dataclasses.dataclass(frozen=True)
class Operation:
    ours: Make
    kornia: Make | None = None
    torchvision: Make | None = None
    dtypes: tuple[str, ...] = ("uint8", "float32")  # Ours.
    torchvision_dtype: str = "uint8"
    torchvision_on_host: bool = False
    torchvision_in_pairs: bool = False  # Of labelled samples. A call mixes two, and counts for both.
    inputs: Literal["images", "grey", "labelled", "pair"] = "images"
    reads: float = 1.0  # The share of the input that has to be read.
    uneven: bool = False  # The cost of a peer's call depends much on its draws.
    note: str = ""


def shared(make: Make, kornia: Make | None = None, **options: Any) -> Operation:
    """One that torchvision spells as we do."""
    return Operation(make, kornia, make, **options)


def similar(make: Make, kornia: Make) -> Operation:
    return Operation(make, kornia, note="Kornia's formula differs")


def policy(make: Make, kornia: Make) -> Operation:
    return shared(make, kornia, uneven=True, note="Kornia draws the operations once a batch")


def _jpeg(t: Any, c: Case) -> Callable[..., Any]:
    step = t.JPEG((50, 95))
    return step if c.dtype == torch.uint8 else t.Compose([t.ToDtype(torch.uint8, True), step, t.ToDtype(c.dtype, True)])


def _choices(t: Any) -> list[Any]:
    return [t.RandomHorizontalFlip(1), t.RandomInvert(1), t.RandomAdjustSharpness(2, 1)]


def _bilinear(t: Any) -> dict[str, Any]:
    """Kornia's default, where torchvision's is the nearest pixel."""
    return {"interpolation": t.InterpolationMode.BILINEAR}


GEOMETRY = {
    "Resize": shared(lambda t, c: t.Resize(c.half), lambda k, c: k.Resize(c.half, antialias=True)),
    "RandomResizedCrop": shared(
        lambda t, c: t.RandomResizedCrop(c.size),
        lambda k, c: k.RandomResizedCrop((c.size, c.size)),
        reads=MEAN_CROP_AREA,
    ),
    "CenterCrop": shared(lambda t, c: t.CenterCrop(c.half), lambda k, c: k.CenterCrop(c.half), reads=0.25),
    "RandomCrop": shared(lambda t, c: t.RandomCrop(c.half), lambda k, c: k.RandomCrop(c.half), reads=0.25),
    "FiveCrop": shared(lambda t, c: t.FiveCrop(c.half)),
    "TenCrop": shared(lambda t, c: t.TenCrop(c.half)),
    "Pad": shared(lambda t, c: t.Pad([0, 0, 32, 32]), lambda k, c: k.PadTo((c.size + 32, c.size + 32))),
    "RandomHorizontalFlip": shared(lambda t, c: t.RandomHorizontalFlip(1), lambda k, c: k.RandomHorizontalFlip(p=1)),
    "RandomVerticalFlip": shared(lambda t, c: t.RandomVerticalFlip(1), lambda k, c: k.RandomVerticalFlip(p=1)),
    "RandomRotation": shared(lambda t, c: t.RandomRotation(30, **_bilinear(t)), lambda k, c: k.RandomRotation(30, p=1)),
    "RandomAffine": shared(
        lambda t, c: t.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), 10, **_bilinear(t)),
        lambda k, c: k.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), 10, p=1),
    ),
    "RandomPerspective": shared(lambda t, c: t.RandomPerspective(0.5, 1), lambda k, c: k.RandomPerspective(0.5, p=1)),
    "ElasticTransform": shared(
        lambda t, c: t.ElasticTransform(50.0, 5.0),
        lambda k, c: k.RandomElasticTransform((41, 41), (5.0, 5.0), (50 / c.size, 50 / c.size), p=1),
    ),
    "ScaleJitter": shared(lambda t, c: t.ScaleJitter((c.size, c.size))),
    "RandomShortestSize": shared(lambda t, c: t.RandomShortestSize([c.size // 2, c.size * 3 // 4, c.size * 3 // 2])),
    "RandomResize": shared(lambda t, c: t.RandomResize(c.size // 2, c.size * 3 // 2)),
    "RandomZoomOut": shared(lambda t, c: t.RandomZoomOut(side_range=(1.0, 2.0), p=1)),
}

VALUES = {
    "ToDtype": shared(lambda t, c: t.ToDtype(torch.float16, scale=True)),
    "Normalize": shared(
        lambda t, c: t.Normalize(MEAN, STD),
        lambda k, c: k.Normalize(MEAN, STD),
        dtypes=("float32",),
        torchvision_dtype="float32",
    ),
    "ToDtype+Normalize": shared(lambda t, c: t.Compose([t.ToDtype(torch.float16, scale=True), t.Normalize(MEAN, STD)])),
}

COLOUR = {
    "ColorJitter": shared(
        lambda t, c: t.ColorJitter(0.4, 0.4, 0.4, 0.1),
        lambda k, c: k.ColorJitter(0.4, 0.4, 0.4, 0.1),
        note="Kornia draws the order once a batch",
    ),
    "RandomPhotometricDistort": shared(lambda t, c: t.RandomPhotometricDistort(p=1)),
    "RandomChannelPermutation": shared(
        lambda t, c: t.RandomChannelPermutation(), lambda k, c: k.RandomChannelShuffle(p=1)
    ),
    "Grayscale": shared(lambda t, c: t.Grayscale()),
    "RandomGrayscale": shared(lambda t, c: t.RandomGrayscale(1), lambda k, c: k.RandomGrayscale(p=1)),
    "RGB": shared(lambda t, c: t.RGB(), inputs="grey"),
    "RandomInvert": shared(lambda t, c: t.RandomInvert(1), lambda k, c: k.RandomInvert(p=1)),
    "RandomPosterize": shared(lambda t, c: t.RandomPosterize(4, 1), lambda k, c: k.RandomPosterize((4, 4), p=1)),
    "RandomSolarize": shared(
        lambda t, c: t.RandomSolarize(c.white / 2, 1), lambda k, c: k.RandomSolarize(0.0, 0.0, p=1)
    ),
    "RandomAdjustSharpness": shared(
        lambda t, c: t.RandomAdjustSharpness(2, 1), lambda k, c: k.RandomSharpness((2.0, 2.0), p=1)
    ),
    "RandomAutocontrast": shared(lambda t, c: t.RandomAutocontrast(1), lambda k, c: k.RandomAutoContrast(p=1)),
    "RandomEqualize": shared(lambda t, c: t.RandomEqualize(1), lambda k, c: k.RandomEqualize(p=1)),
}

CORRUPTIONS = {
    "GaussianBlur": shared(lambda t, c: t.GaussianBlur(5), lambda k, c: k.RandomGaussianBlur(5, (0.1, 2.0), p=1)),
    "GaussianBlur23": shared(lambda t, c: t.GaussianBlur(23), lambda k, c: k.RandomGaussianBlur(23, (0.1, 2.0), p=1)),
    "GaussianNoise": shared(lambda t, c: t.GaussianNoise(), lambda k, c: k.RandomGaussianNoise(0.0, 0.1, p=1)),
    "RandomErasing": shared(lambda t, c: t.RandomErasing(1), lambda k, c: k.RandomErasing(p=1)),
    "JPEG": shared(
        _jpeg,
        lambda k, c: k.RandomJPEG((50.0, 95.0)),
        torchvision_on_host=True,
        note="torchvision on the CPU, without copies; ours on float32 casts both ways",
    ),
}

COMBINATIONS = {
    "AutoAugment": policy(lambda t, c: t.AutoAugment(), lambda k, c: k.auto.AutoAugment()),
    "RandAugment": policy(lambda t, c: t.RandAugment(2, 9), lambda k, c: k.auto.RandAugment(2, 9)),
    "TrivialAugmentWide": policy(lambda t, c: t.TrivialAugmentWide(), lambda k, c: k.auto.TrivialAugment()),
    "AugMix": shared(lambda t, c: t.AugMix(), uneven=True),
    "MixUp": shared(
        lambda t, c: t.MixUp(num_classes=CLASSES),
        lambda k, c: k.RandomMixUpV2(data_keys=["input", "class"]),
        inputs="labelled",
        torchvision_dtype="float32",
        note="torchvision draws once a batch",
    ),
    "CutMix": shared(
        lambda t, c: t.CutMix(num_classes=CLASSES),
        lambda k, c: k.RandomCutMixV2(data_keys=["input", "class"], use_correct_lambda=True),
        inputs="labelled",
        note="torchvision draws once a batch",
    ),
    "CutMixEach": shared(
        lambda t, c: t.CutMix(num_classes=CLASSES),
        inputs="labelled",
        torchvision_in_pairs=True,
        note="torchvision draws for each pair of samples",
    ),
    "RandomApply": shared(lambda t, c: t.RandomApply(_choices(t), 1)),
    "RandomChoice": shared(lambda t, c: t.RandomChoice(_choices(t)), uneven=True),
    "RandomOrder": shared(lambda t, c: t.RandomOrder(_choices(t))),
}

ROCAL = {
    "Brightness": similar(lambda t, c: t.Brightness(), lambda k, c: k.RandomBrightness((0.5, 1.5))),
    "Contrast": similar(lambda t, c: t.Contrast(), lambda k, c: k.RandomContrast((0.1, 1.95))),
    "Exposure": Operation(lambda t, c: t.Exposure((-1, 1)), lambda k, c: k.RandomContrast((0.5, 2.0))),
    "Gamma": Operation(lambda t, c: t.Gamma((0.5, 2)), lambda k, c: k.RandomGamma((0.5, 2.0))),
    "Hue": Operation(lambda t, c: t.Hue((-180, 180)), lambda k, c: k.RandomHue((-0.5, 0.5))),
    "Saturation": Operation(lambda t, c: t.Saturation((0.5, 1.5)), lambda k, c: k.RandomSaturation((0.5, 1.5))),
    "ColorTwist": similar(
        lambda t, c: t.ColorTwist((0.6, 1.4), (0, 25), (-36, 36), (0.6, 1.4)),
        lambda k, c: k.ColorJiggle(0.1, 0.4, 0.4, 0.1),
    ),
    "ColorTemperature": similar(lambda t, c: t.ColorTemperature((-50, 50)), lambda k, c: k.RandomPlanckianJitter(p=1)),
    "Blend": Operation(lambda t, c: t.Blend(), inputs="pair"),
    "BoxBlur": Operation(lambda t, c: t.BoxBlur(5), lambda k, c: k.RandomBoxBlur((5, 5), "replicate", p=1)),
    "Vignette": Operation(lambda t, c: t.Vignette((0.5, 3))),
    "Pixelate": Operation(lambda t, c: t.Pixelate((50, 90))),
    "Jitter": Operation(lambda t, c: t.Jitter()),
    "SaltAndPepper": Operation(
        lambda t, c: t.SaltAndPepper((0.01, 0.06), (0.4, 0.6)), lambda k, c: k.RandomSaltAndPepperNoise(p=1)
    ),
    "Snow": similar(lambda t, c: t.Snow(), lambda k, c: k.RandomSnow()),
    "Rain": similar(
        lambda t, c: t.Rain(0.5, height=12),
        lambda k, c: k.RandomRain((math.ceil(c.size**2 / 500),) * 2, (12, 12), (0, 0), p=1),
    ),
    "Fog": Operation(lambda t, c: t.Fog()),
    "FishEye": similar(
        lambda t, c: t.FishEye("bilinear"),
        lambda k, c: k.RandomFisheye(torch.zeros(2), torch.zeros(2), torch.ones(2), p=1),
    ),
    "LensCorrection": Operation(lambda t, c: t.LensCorrection((c.size, c.size / 2) * 2, (-0.3, 0.1, 0.01, 0.01, 0))),
    "WarpAffine": Operation(lambda t, c: t.WarpAffine((1, 0.2, 0, -0.1, 1, 0))),
}

SINGLES = GEOMETRY | VALUES | COLOUR | CORRUPTIONS | COMBINATIONS | ROCAL


def chain(depth: int) -> Operation:
    steps = [SINGLES[name] for name in itertools.islice(itertools.cycle(CHAIN), depth)]
    return shared(
        lambda t, c: t.Compose([step.ours(t, c) for step in steps]),
        lambda k, c: torch.nn.Sequential(*(step.kornia(k, c) for step in steps)),
    )


OPERATIONS = SINGLES | {f"chain{depth}": chain(depth) for depth in DEPTHS}
