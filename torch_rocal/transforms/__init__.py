"""Transforms with the names, arguments and defaults of `torchvision.transforms.v2`, and rocAL's effects in their style.

They take whole batches and draw their parameters for each sample.
"""

from torch_rocal.transforms import functional
from torch_rocal.transforms._arguments import InterpolationMode
from torch_rocal.transforms._color import (
    RGB,
    ColorJitter,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomChannelPermutation,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
)
from torch_rocal.transforms._containers import Compose, RandomApply, RandomChoice, RandomOrder
from torch_rocal.transforms._corruptions import JPEG, GaussianBlur, GaussianNoise, RandomErasing
from torch_rocal.transforms._effects import (
    Blend,
    BoxBlur,
    FishEye,
    Fog,
    Jitter,
    LensCorrection,
    Pixelate,
    Rain,
    SaltAndPepper,
    Snow,
    Vignette,
    WarpAffine,
)
from torch_rocal.transforms._foreign import Lambda, LinearTransformation, UniformTemporalSubsample
from torch_rocal.transforms._geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from torch_rocal.transforms._learned import AutoAugmentPolicy
from torch_rocal.transforms._mixing import CutMix, MixUp
from torch_rocal.transforms._policies import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
from torch_rocal.transforms._scales import RandomResize, RandomShortestSize, RandomZoomOut, ScaleJitter
from torch_rocal.transforms._tones import (
    Brightness,
    ColorTemperature,
    ColorTwist,
    Contrast,
    Exposure,
    Gamma,
    Hue,
    Saturation,
)
from torch_rocal.transforms._torchvision import from_torchvision
from torch_rocal.transforms._values import (
    ConvertImageDtype,
    Identity,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToTensor,
)
from torch_rocal.transforms._views import FiveCrop, TenCrop, Views
from torch_rocal.transforms._warps import ElasticTransform, RandomAffine, RandomPerspective, RandomRotation

__all__ = [
    "JPEG",
    "RGB",
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "Blend",
    "BoxBlur",
    "Brightness",
    "CenterCrop",
    "ColorJitter",
    "ColorTemperature",
    "ColorTwist",
    "Compose",
    "Contrast",
    "ConvertImageDtype",
    "CutMix",
    "ElasticTransform",
    "Exposure",
    "FishEye",
    "FiveCrop",
    "Fog",
    "Gamma",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Hue",
    "Identity",
    "InterpolationMode",
    "Jitter",
    "Lambda",
    "LensCorrection",
    "LinearTransformation",
    "MixUp",
    "Normalize",
    "PILToTensor",
    "Pad",
    "Pixelate",
    "Rain",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomOrder",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SaltAndPepper",
    "Saturation",
    "ScaleJitter",
    "Snow",
    "TenCrop",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "TrivialAugmentWide",
    "UniformTemporalSubsample",
    "Views",
    "Vignette",
    "WarpAffine",
    "from_torchvision",
    "functional",
]
