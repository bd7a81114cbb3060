"""Records torch's functions as steps of the pictures that a tensor holds. Importing a module adds its handlers."""

from torch_rocal._record.functions import arithmetic, copying, geometry, indexing, writing  # noqa: F401
