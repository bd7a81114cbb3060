"""Transforms with the names, arguments and defaults of `torchvision.transforms.v2`.

They take whole batches and draw their parameters for each sample. On uint8 images they give Pillow's pixels.
"""

from torch_rocal.transforms import functional
from torch_rocal.transforms._arguments import InterpolationMode
from torch_rocal.transforms._containers import Compose
from torch_rocal.transforms._geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from torch_rocal.transforms._torchvision import from_torchvision
from torch_rocal.transforms._values import Normalize, PILToTensor, ToDtype, ToImage, ToTensor

__all__ = [
    "CenterCrop",
    "Compose",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "from_torchvision",
    "functional",
]
