"""The ImageNet training pipeline that `bench` times."""

import torch

from torch_rocal import transforms as T

CROP_SIZE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def output_dtype(device: torch.device) -> torch.dtype:
    """What a model on `device` is usually fed."""
    return torch.float32 if device.type == "cpu" else torch.float16


def training_transform(dtype: torch.dtype) -> T.Compose:
    return T.Compose(
        [T.RandomResizedCrop(CROP_SIZE), T.RandomHorizontalFlip(), T.ToDtype(dtype, scale=True), T.Normalize(MEAN, STD)]
    )
