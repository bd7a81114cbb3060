"""A bad argument fails in the constructor, with a message that names it."""

import math

import pytest

from torch_rocal import transforms as T

LENS = {"camera_matrix": (9, 4, 9, 4), "distortion_coeffs": (0, 0, 0, 0, 0)}
# For each class: the arguments that it needs, and bad values.
BAD = {
    "ColorJitter": ({}, {"brightness": [-0.1, (2, 1), (1, 2, 3), "1"], "contrast": [(-1, 1)], "hue": [0.6, (-1, 0)]}),
    "RandomPhotometricDistort": ({}, {"saturation": [(-1, 1)], "hue": [(0, 0.7)], "p": [1.5]}),
    "Grayscale": ({}, {"num_output_channels": [2]}),
    "RandomGrayscale": ({}, {"p": [-0.1, math.nan]}),
    "RandomPosterize": ({}, {"bits": [9, -1, 2.5, True]}),
    "RandomSolarize": ({}, {"threshold": [math.nan, None]}),
    "RandomAdjustSharpness": ({}, {"sharpness_factor": [-1]}),
    "GaussianBlur": ({"kernel_size": 3}, {"kernel_size": [4, 0, (3, 2), 3.0, 9999], "sigma": [0, (2, 1), (1, 2, 3)]}),
    "GaussianNoise": ({}, {"sigma": [-1], "mean": [math.inf]}),
    "RandomErasing": ({}, {"scale": [(0.5, 0.1), (0, 2)], "ratio": [(0, 1), (3, 1)], "value": ["noise", None, ()]}),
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
    "RandomZoomOut": ({}, {"side_range": [(0.5, 2), (3, 2)]}),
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
