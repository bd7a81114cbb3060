"""Datasets that index stored samples, for `torch_rocal.DataLoader` to read."""

from torch_rocal.readers._image_folder import ImageFolder

__all__ = ["ImageFolder"]
