"""Training targets for detectors that have anchors, made for a whole batch on the anchors' device.

**Anchors and boxes** are (left, top, right, bottom) in one unit, and are compared in float32.
`tv_tensors.BoundingBoxes` in a format other than XYXY are refused. Each sample has an (n, 4) tensor of boxes on the
anchors' device, and n may be 0.

**The anchors** are a float32 buffer of the module. They follow it to another device but not to another dtype, and are
not in its `state_dict()`.

**Matching** takes at most two kernels, never waits for the GPU, and makes no table of boxes by anchors.

**`torch.compile`.** Both modules compile with `fullgraph=True` for plain tensors, so unwrap `BoundingBoxes` with
`.as_subclass(torch.Tensor)` first. Torch compiles again for each pattern of samples with no box, one box or more, and
soon reaches its limit. To prevent that, call `torch._dynamo.decorators.mark_unbacked(tensor, 0)` on each sample's boxes
and labels, or call the module outside the compiled function.
"""

from torch_rocal.detection._encoder import BoxEncoder
from torch_rocal.detection._matcher import AnchorMatcher

__all__ = ["AnchorMatcher", "BoxEncoder"]
