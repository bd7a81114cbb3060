"""Image transforms with the names, arguments, defaults and parameter distributions of `torchvision.transforms.v2`.

rocAL's effects are here too, in the same style. The rules below hold for all of them.

**Inputs.** A transform takes an `ImageBatch`, an `EncodedImage`, or a tensor of (C, H, W), (N, C, H, W) or (N, T, C, H,
W), alone or nested with labels and targets. It refuses PIL images and tensors that require grad, and never changes its
input. Given an `EncodedImage`, it only notes the call, and the loader later runs it on a whole batch.

**Results.** The result is a tensor if the steps fix its size. Otherwise it is an `ImageBatch`, even when the sizes
happen to agree.

**Dtypes.** Images are uint8, uint16, float16, bfloat16 or float32. White is 255 in uint8, 65535 in uint16 and 1 in
floating point, also for a `fill` or a threshold. A `fill` of None is 0. In uint16, results are clamped where
torchvision's would wrap around, and a resize rounds where torchvision's truncates.

**Channels.** Images have one or three channels. Crops, flips, padding, resizes, warps, blurs, `Pixelate`, erasing with
a value, casts and `Normalize` take any number. Alpha is then a channel like the others, and does not weight the
colours. Images that were decoded with `mode="BGR"` give the RGB result with its channels swapped, but values that you
give for each channel, such as a `mean` or a `fill`, apply in the order of the image's own channels. A plain tensor
outside a loader counts as RGB.

**Random draws.** Parameters are drawn for each image, where torchvision draws once for a batch. The frames of a clip
share their draws, except for noise, `Jitter`, `Snow` and `Rain`. In a loader the draws follow from its `seed`, and
elsewhere they come from torch's generator.

**Attributes** may be assigned later, as in `augment.magnitude = 12`, and are checked as the arguments are.

**Boxes, masks and keypoints** of `torchvision.tv_tensors` follow every geometric transform:

- With one image, `EncodedImage` or (T, C, H, W) `Video`, they may be nested in any way. With a batch, give a list with
  a dict for each sample, a list for each key, or one `Mask` of (N, ..., H, W). The steps that convert, clamp, sanitize
  or unwrap targets also take one sample or a list of dicts without images.
- Masks of any dtype keep their exact values, and come back on the images' device. To give them a fill of their own,
  pass a dict such as `fill={tv_tensors.Image: (124, 116, 104), tv_tensors.Mask: 255}`.
- Boxes and keypoints are computed on the CPU and return to their own device. If that is a GPU, the transform waits for
  it. Rotated boxes go through torchvision's functions, one sample at a time.
- Boxes are clamped even by a crop or a padding that changes nothing, which torchvision skips.

**`torch.compile`.** Transforms compile with `fullgraph=True`, alone or in one graph with a model, and draw new
parameters at each call. An `ImageBatch` needs no recompiling when the sizes of its images change. For a tensor, mark
the height and width with `torch._dynamo.mark_dynamic`, or torch recompiles once. Decoding happens outside the graph.
Boxes, masks and keypoints break the graph, and so does a step of your own inside a random container.
"""

from torch_rocal.transforms import functional
from torch_rocal.transforms._annotations import (
    ClampBoundingBoxes,
    ClampKeyPoints,
    ConvertBoundingBoxFormat,
    SanitizeBoundingBoxes,
    SanitizeKeyPoints,
    SetClampingMode,
    ToPureTensor,
)
from torch_rocal.transforms._arguments import InterpolationMode
from torch_rocal.transforms._color import (
    RGB,
    ColorJitter,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomChannelPermutation,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
)
from torch_rocal.transforms._containers import Compose, ImageOnly, RandomApply, RandomChoice, RandomOrder
from torch_rocal.transforms._corruptions import JPEG, GaussianBlur, GaussianNoise, RandomErasing
from torch_rocal.transforms._effects import (
    Blend,
    BoxBlur,
    FishEye,
    Fog,
    Jitter,
    LensCorrection,
    Pixelate,
    Rain,
    SaltAndPepper,
    Snow,
    Vignette,
    WarpAffine,
)
from torch_rocal.transforms._foreign import Lambda, LinearTransformation, UniformTemporalSubsample
from torch_rocal.transforms._geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from torch_rocal.transforms._iou_crop import RandomIoUCrop
from torch_rocal.transforms._learned import AutoAugmentPolicy
from torch_rocal.transforms._mixing import CutMix, MixUp
from torch_rocal.transforms._policies import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
from torch_rocal.transforms._scales import RandomResize, RandomShortestSize, RandomZoomOut, ScaleJitter
from torch_rocal.transforms._tones import (
    Brightness,
    ColorTemperature,
    ColorTwist,
    Contrast,
    Exposure,
    Gamma,
    Hue,
    Saturation,
)
from torch_rocal.transforms._torchvision import from_torchvision
from torch_rocal.transforms._values import (
    ConvertImageDtype,
    Identity,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToTensor,
)
from torch_rocal.transforms._views import FiveCrop, TenCrop, Views
from torch_rocal.transforms._warps import ElasticTransform, RandomAffine, RandomPerspective, RandomRotation

__all__ = [
    "JPEG",
    "RGB",
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "Blend",
    "BoxBlur",
    "Brightness",
    "CenterCrop",
    "ClampBoundingBoxes",
    "ClampKeyPoints",
    "ColorJitter",
    "ColorTemperature",
    "ColorTwist",
    "Compose",
    "Contrast",
    "ConvertBoundingBoxFormat",
    "ConvertImageDtype",
    "CutMix",
    "ElasticTransform",
    "Exposure",
    "FishEye",
    "FiveCrop",
    "Fog",
    "Gamma",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Hue",
    "Identity",
    "ImageOnly",
    "InterpolationMode",
    "Jitter",
    "Lambda",
    "LensCorrection",
    "LinearTransformation",
    "MixUp",
    "Normalize",
    "PILToTensor",
    "Pad",
    "Pixelate",
    "Rain",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomOrder",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SaltAndPepper",
    "SanitizeBoundingBoxes",
    "SanitizeKeyPoints",
    "Saturation",
    "ScaleJitter",
    "SetClampingMode",
    "Snow",
    "TenCrop",
    "ToDtype",
    "ToImage",
    "ToPureTensor",
    "ToTensor",
    "TrivialAugmentWide",
    "UniformTemporalSubsample",
    "Views",
    "Vignette",
    "WarpAffine",
    "from_torchvision",
    "functional",
]
