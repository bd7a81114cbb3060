"""Datasets that index stored samples, for `torch_rocal.DataLoader` to read."""

from torch_rocal.readers._image_folder import ImageFolder
from torch_rocal.readers._parquet import Parquet

__all__ = ["ImageFolder", "Parquet"]
