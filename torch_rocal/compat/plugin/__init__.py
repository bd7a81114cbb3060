"""rocAL's iterators: for PyTorch, for NumPy, and for TensorFlow."""

from torch_rocal.compat.plugin import generic, pytorch, tf

__all__ = ["generic", "pytorch", "tf"]
