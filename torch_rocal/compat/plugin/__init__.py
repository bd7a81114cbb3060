"""rocAL's iterators: for PyTorch, NumPy, TensorFlow and JAX."""

from torch_rocal.compat.plugin import generic, jax, pytorch, tf

__all__ = ["generic", "jax", "pytorch", "tf"]
