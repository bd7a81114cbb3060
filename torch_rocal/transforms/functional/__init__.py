"""The transforms as functions, which take their parameters as arguments and do not draw them.

**Images.** `inpt` is an `ImageBatch`, or a tensor of (C, H, W), (N, C, H, W) or (N, T, C, H, W). The functions refuse
masks, boxes and keypoints, which need the classes of `torch_rocal.transforms`. The rules of that module about dtypes
and channels hold here too. The input is never changed. The result is a tensor if the input and the arguments give all
images one size, and an `ImageBatch` otherwise.

**Parameters for each image.** An argument that is marked *per image* takes one value for the whole batch, or a sequence
or tensor with one value for each image or clip. If the value is itself several numbers, give a row of them for each
image. Keep such tensors on the CPU, since one on the GPU makes the call wait for it.

```python
from torch_rocal.transforms import functional as F

batch = torch_rocal.decode(["a.jpg", "b.png"])
F.crop(batch, top=[0, 4], left=[8, 2], height=16, width=16)
F.horizontal_flip(batch, where=torch.rand(len(batch)) < 0.5)
```

**Noise.** The functions that add noise or weather take their seeds from torch's generator.
"""

from torch_rocal.transforms.functional._color import (
    adjust_brightness,
    adjust_contrast,
    adjust_gamma,
    adjust_hue,
    adjust_saturation,
    adjust_sharpness,
    autocontrast,
    equalize,
    erase,
    gaussian_blur,
    gaussian_noise,
    grayscale_to_rgb,
    invert,
    jpeg,
    normalize,
    permute_channels,
    posterize,
    rgb_to_grayscale,
    solarize,
    to_dtype,
)
from torch_rocal.transforms.functional._effects import (
    blend,
    box_blur,
    brightness,
    color_temperature,
    color_twist,
    contrast,
    exposure,
    fog,
    jitter,
    pixelate,
    rain,
    salt_and_pepper,
    snow,
    vignette,
)
from torch_rocal.transforms.functional._geometry import (
    center_crop,
    crop,
    five_crop,
    horizontal_flip,
    pad,
    resize,
    resized_crop,
    ten_crop,
    vertical_flip,
)
from torch_rocal.transforms.functional._padding import pad_to_multiple
from torch_rocal.transforms.functional._warps import (
    affine,
    elastic,
    fisheye,
    lens_correction,
    perspective,
    rotate,
    warp_affine,
)

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "adjust_sharpness",
    "affine",
    "autocontrast",
    "blend",
    "box_blur",
    "brightness",
    "center_crop",
    "color_temperature",
    "color_twist",
    "contrast",
    "crop",
    "elastic",
    "equalize",
    "erase",
    "exposure",
    "fisheye",
    "five_crop",
    "fog",
    "gaussian_blur",
    "gaussian_noise",
    "grayscale_to_rgb",
    "horizontal_flip",
    "invert",
    "jitter",
    "jpeg",
    "lens_correction",
    "normalize",
    "pad",
    "pad_to_multiple",
    "permute_channels",
    "perspective",
    "pixelate",
    "posterize",
    "rain",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "salt_and_pepper",
    "snow",
    "solarize",
    "ten_crop",
    "to_dtype",
    "vertical_flip",
    "vignette",
    "warp_affine",
]
