"""Image loading for PyTorch: JPEG decoding and augmentation on the GPU, with Pillow's pixels."""

from torch_rocal import audio, detection, readers, transforms
from torch_rocal._batch import ImageBatch
from torch_rocal._decode import DecodeError, EncodedImage, collate, decode, read_image
from torch_rocal._loader import DataLoader
from torch_rocal._preview import preview

__all__ = [
    "DataLoader",
    "DecodeError",
    "EncodedImage",
    "ImageBatch",
    "audio",
    "collate",
    "decode",
    "detection",
    "preview",
    "read_image",
    "readers",
    "transforms",
]
