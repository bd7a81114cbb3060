"""rocAL's `Pipeline` and `pipeline_def`."""

from torch_rocal.compat._decorator import pipeline_def
from torch_rocal.compat._pipeline import Pipeline

__all__ = ["Pipeline", "pipeline_def"]
