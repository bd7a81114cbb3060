"""Training targets for detectors that have anchors, made for a whole batch on the anchors' device."""

from torch_rocal.detection._encoder import BoxEncoder
from torch_rocal.detection._matcher import AnchorMatcher

__all__ = ["AnchorMatcher", "BoxEncoder"]
