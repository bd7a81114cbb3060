"""rocAL's Python interface, on torch_rocal's loader: replace `amd.rocal` with `torch_rocal.compat` in a script."""

from torch_rocal.compat import decoders, fn, pipeline, plugin, random, readers, types

__all__ = ["decoders", "fn", "pipeline", "plugin", "random", "readers", "types"]
