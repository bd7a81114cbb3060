"""The pipelines that `preview` knows by name. They leave out casts and normalisation, which it would only undo."""

from collections.abc import Callable
from typing import Any

from torch_rocal import transforms as T
from torch_rocal._cli.pipeline import CROP_SIZE


def _imagenet() -> list[Any]:
    return [T.RandomResizedCrop(CROP_SIZE), T.RandomHorizontalFlip()]


def _simclr() -> list[Any]:
    colors = [T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8), T.RandomGrayscale(0.2)]
    view = T.Compose([*_imagenet(), *colors, T.RandomApply([T.GaussianBlur(23)])])
    return [T.Views([view, view])]


def _ssd() -> list[Any]:
    crops = [T.RandomZoomOut(), T.RandomIoUCrop(), T.RandomHorizontalFlip(), T.Resize((300, 300))]
    return [T.RandomPhotometricDistort(), *crops, T.SanitizeBoundingBoxes()]


RECIPES: dict[str, Callable[[], list[Any]]] = {
    "none": lambda: [T.Identity()],
    "imagenet": _imagenet,
    "imagenet-val": lambda: [T.Resize(256), T.CenterCrop(CROP_SIZE)],
    "randaugment": lambda: [*_imagenet(), T.RandAugment()],
    "trivialaugment": lambda: [*_imagenet(), T.TrivialAugmentWide(), T.RandomErasing(0.1)],
    "simclr": _simclr,
    "ssd": _ssd,
}
