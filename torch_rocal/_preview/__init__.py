"""Contact sheets of batches."""

from torch_rocal._preview.function import preview

__all__ = ["preview"]
