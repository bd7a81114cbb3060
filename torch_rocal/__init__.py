"""Image, video and audio loading for PyTorch, with decoding and augmentation on the GPU."""

import importlib
from types import ModuleType

from torch_rocal import audio, detection, readers, transforms
from torch_rocal._batch import ImageBatch
from torch_rocal._codecs.errors import DecodeError
from torch_rocal._io.outages import StorageError
from torch_rocal._lazy import EncodedClip, EncodedImage, EncodedMask, collate, decode, read_image, read_mask
from torch_rocal._loader import DataLoader, adopt
from torch_rocal._preview import preview
from torch_rocal.readers._video_file import EncodedVideo, read_video

__all__ = [
    "DataLoader",
    "DecodeError",
    "EncodedClip",
    "EncodedImage",
    "EncodedMask",
    "EncodedVideo",
    "ImageBatch",
    "StorageError",
    "adopt",
    "audio",
    "collate",
    "compat",
    "decode",
    "detection",
    "preview",
    "read_image",
    "read_mask",
    "read_video",
    "readers",
    "transforms",
]


def __getattr__(name: str) -> ModuleType:
    """`compat` is imported only by the programs that use it."""
    if name != "compat":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("torch_rocal.compat")
