"""A bad argument fails in the constructor, with a message that names it."""

import math

import numpy as np
import pytest
import torch
from torchvision.transforms import v2
from torchvision.tv_tensors import Image, Mask, Video

from torch_rocal import transforms as T

LENS = {"camera_matrix": (9, 4, 9, 4), "distortion_coeffs": (0, 0, 0, 0, 0)}
# For each class: the arguments that it needs, and bad values.
BAD = {
    "ColorJitter": (
        {},
        {"brightness": [-0.1, (2, 1), (1, 2, 3), "1", [0.3]], "contrast": [(-1, 1)], "hue": [0.6, (-1, 0)]},
    ),
    "RandomPhotometricDistort": ({}, {"saturation": [(-1, 1), 0.2], "hue": [(0, 0.7)], "p": [1.5]}),
    "Grayscale": ({}, {"num_output_channels": [2]}),
    "RandomGrayscale": ({}, {"p": [-0.1, math.nan, None, "1"]}),
    "RandomPosterize": ({}, {"bits": [9, -1, 2.5, True]}),
    "RandomSolarize": ({}, {"threshold": [math.nan, None]}),
    "RandomAdjustSharpness": ({}, {"sharpness_factor": [-1]}),
    "GaussianBlur": ({"kernel_size": 3}, {"kernel_size": [4, 0, (3, 2), 3.0, 9999], "sigma": [0, (2, 1), (1, 2, 3)]}),
    "GaussianNoise": ({}, {"sigma": [-1], "mean": [math.inf]}),
    "RandomErasing": (
        {},
        {"scale": [(0.5, 0.1), (0, 2), 0.3], "ratio": [(0, 1), (3, 1)], "value": ["noise", None, ()]},
    ),
    "JPEG": ({}, {"quality": [0, 101, (50, 20), 50.5, (1, 2, 3), ()]}),
    "RandomRotation": (
        {"degrees": 1},
        {"degrees": [-1, (1, 2, 3), (5, 1), [30]], "center": [1, (1, 2, 3)], "interpolation": ["lanczos", "cubic"]},
    ),
    "RandomAffine": (
        {"degrees": 1},
        {"translate": [0.1, (0, 2)], "scale": [(0, 1), (2, 1)], "shear": [-1, (1, 2, 3), [5]], "fill": ["red"]},
    ),
    "RandomPerspective": ({}, {"distortion_scale": [1.5], "p": [2]}),
    "ElasticTransform": ({}, {"alpha": [(1, 2, 3)], "sigma": [-1, 1e6]}),
    "ScaleJitter": ({"target_size": (9, 9)}, {"target_size": [(0, 9), (1, 2, 3)], "scale_range": [(0, 1), (2, 1)]}),
    "RandomShortestSize": ({"min_size": 9}, {"min_size": [0, [], [9, 2.5]], "max_size": [0]}),
    "RandomResize": ({"min_size": 5, "max_size": 9}, {"min_size": [0], "max_size": [5]}),
    "RandomZoomOut": ({}, {"side_range": [(0.5, 2), (3, 2), 2], "fill": [{"image": 1}, {Image: 1, Video: 2}]}),
    "FiveCrop": ({}, {"size": [0, (1, 2, 3)]}),
    "AutoAugment": ({}, {"policy": ["coco"], "interpolation": ["box"]}),
    "RandAugment": ({}, {"num_ops": [-1, 1.5], "magnitude": [31, -1], "num_magnitude_bins": [1]}),
    "TrivialAugmentWide": ({}, {"num_magnitude_bins": [0]}),
    "AugMix": ({}, {"severity": [0, 11], "mixture_width": [0], "chain_depth": [1.5], "alpha": [0]}),
    "Brightness": ({}, {"factor": [-1], "offset": [(5, 1)]}),
    "Contrast": ({}, {"factor": [-1], "center": [math.nan]}),
    "Exposure": ({}, {"stops": [2000]}),
    "Gamma": ({}, {"gamma": [-1]}),
    "Hue": ({}, {"degrees": [(1, 2, 3)]}),
    "Saturation": ({}, {"factor": [-1]}),
    "ColorTwist": ({}, {"brightness": [-1], "saturation": [-1]}),
    "ColorTemperature": ({}, {"warmth": [None]}),
    "Blend": ({}, {"ratio": [1.1]}),
    "BoxBlur": ({}, {"kernel_size": [2]}),
    "Vignette": ({}, {"strength": [-1]}),
    "Pixelate": ({}, {"percent": [101]}),
    "Jitter": ({}, {"kernel_size": [0, (5, 2), 2.5]}),
    "SaltAndPepper": ({}, {"amount": [2], "salt_share": [-1], "salt": [255], "pepper": [-1]}),
    "Snow": ({}, {"amount": [7]}),
    "Rain": ({}, {"amount": [30], "width": [0], "height": [0], "opacity": [2], "slant": [90]}),
    "Fog": ({}, {"intensity": [2], "gray": [-1]}),
    "LensCorrection": (LENS, {"camera_matrix": [(0, 4, 9, 4), (9, 4)], "distortion_coeffs": [(0, 0)]}),
    "WarpAffine": ({"matrix": (1, 0, 0, 0, 1, 0)}, {"matrix": [(1, 0, 0, 1)], "size": [0]}),
}


@pytest.mark.parametrize("name", BAD)
def test_a_constructor_names_its_bad_argument(name):
    needed, bad = BAD[name]
    for argument, values in bad.items():
        for value in values:
            with pytest.raises(ValueError, match=rf"\b{argument} must"):
                getattr(T, name)(**needed | {argument: value})


def test_narrow_integers_do_not_overflow_the_limits():
    with pytest.raises(ValueError, match="max_size must"):
        T.RandomResize(np.uint8(255), 200)
    with pytest.raises(ValueError, match="amount must"):
        T.Rain(2, np.uint8(16), np.uint8(17))


def test_a_fill_for_videos_is_used():
    clip, fill = Video(torch.ones(2, 3, 4, 4)), {Video: 9, "others": 3}
    assert T.Pad(1, fill)(clip).equal(v2.Pad(1, fill)(clip))


def test_normalize_takes_statistics_that_broadcast():
    images, mean, std = torch.rand(2, 3, 4, 4), torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 1
    torch.testing.assert_close(T.Normalize(mean, std)(images), (images - mean) / std)
    torch.testing.assert_close(T.functional.normalize(images, mean, std), (images - mean) / std)


@pytest.mark.parametrize("value", [-1, 256])
def test_erasing_does_not_wrap_around(value):
    with pytest.raises(ValueError, match="between 0 and 255"):
        T.RandomErasing(value=value)(torch.zeros(3, 9, 9, dtype=torch.uint8))


@pytest.mark.parametrize(("name", "argument"), [("resize", 3), ("rotate", 9), ("adjust_hue", 0.1), ("box_blur", 3)])
def test_functions_do_not_take_a_mask_for_an_image(name, argument):
    with pytest.raises(TypeError, match="not Mask"):
        getattr(T.functional, name)(Mask(torch.zeros(1, 9, 9, dtype=torch.uint8)), argument)
