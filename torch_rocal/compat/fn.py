"""rocAL's functions. Each records a step in the current pipeline.

Most numeric arguments of the image functions also take a parameter from `uniform`, `random.coin_flip`,
`Pipeline.create_int_param` or `Pipeline.create_float_param`. Levels run from 0 to 255 in every dtype.

The functions share these arguments.

Args:
    *inputs: What a decoder or another function returned. A function of two images, such as `blend`, takes two.
    device: It has no effect, since all steps run on the pipeline's device. Naming another one gives a warning.
    output_layout: The order of the result's axes. For images it is by default `NHWC`.
    output_dtype, output_datatype: The type of the result. For images it is `UINT8` by default, or `FLOAT` or `FLOAT16`.
    seed: Is combined with the pipeline's seed, to give this step other random values.
    resize_width, resize_height: The size of the result. If one is 0, `scaling_mode` decides that side.
    resize_shorter, resize_longer: The length of the shorter or of the longer side, in the place of a width and a
        height.
    max_size: One limit for both sides of the result, or those of the width and the height.
    scaling_mode: With `SCALING_MODE_DEFAULT`, a side that is 0 follows from the aspect ratio. With
        `SCALING_MODE_STRETCH` it keeps its length. `SCALING_MODE_NOT_SMALLER` and `SCALING_MODE_NOT_LARGER` keep the
        aspect ratio, and cover the given size or fit into it. `SCALING_MODE_MIN_MAX` scales to `resize_shorter`, but no
        further than `resize_longer`.
    interpolation_type: The filter, which is by default `LINEAR_INTERPOLATION`.
    dest_width, dest_height: The size of a warp's result. Give both, or neither to keep the image's size.
    crop_w, crop_h: The size of a crop, where a side of 0 stays whole.
    mirror: Whether to flip left and right. Any value but 0 flips, and so does the default.
"""

from torch_rocal.compat import decoders, random, readers
from torch_rocal.compat._fn.audio import (
    mel_filter_bank,
    nonsilent_region,
    preemphasis_filter,
    resample,
    spectrogram,
    to_decibels,
)
from torch_rocal.compat._fn.box_crops import random_bbox_crop, ssd_random_crop
from torch_rocal.compat._fn.color import (
    brightness,
    brightness_fixed,
    channel_permute,
    color_cast,
    color_jitter,
    color_temp,
    color_to_greyscale,
    color_twist,
    contrast,
    exposure,
    gamma_correction,
    hue,
    lut,
    posterize,
    saturation,
    solarize,
    threshold,
)
from torch_rocal.compat._fn.compression import jpeg_compression_distortion
from torch_rocal.compat._fn.effects import blur, fog, jitter, pixelate, rain, snow, snp_noise, vignette
from torch_rocal.compat._fn.filters import dilate, erode, gaussian_filter, median_filter
from torch_rocal.compat._fn.geometry import (
    center_crop,
    crop,
    crop_mirror_normalize,
    random_crop,
    random_resized_crop,
    resize,
    resize_crop,
    resize_crop_mirror,
    resize_mirror_normalize,
    roi_resize,
)
from torch_rocal.compat._fn.labels import box_encoder, box_iou_matcher, one_hot
from torch_rocal.compat._fn.noise import gaussian_noise, shot_noise, spatter
from torch_rocal.compat._fn.pairs import bitwise_ops, blend, magnitude, non_linear_blend, phase
from torch_rocal.compat._fn.patches import crop_and_patch, erase, grid_mask, ricap
from torch_rocal.compat._fn.slicing import slice
from torch_rocal.compat._fn.sources import external_source, uniform
from torch_rocal.compat._fn.statistics import tensor_max, tensor_mean, tensor_min, tensor_stddev, tensor_sum
from torch_rocal.compat._fn.tensors import (
    copy,
    log,
    log1p,
    nop,
    normalize,
    python_function,
    tensor_add_tensor_float,
    tensor_mul_scalar_float,
    transpose,
)
from torch_rocal.compat._fn.warps import (
    fish_eye,
    flip,
    lens_correction,
    remap,
    rotate,
    warp_affine,
    warp_perspective,
    water,
)

__all__ = [
    "bitwise_ops",
    "blend",
    "blur",
    "box_encoder",
    "box_iou_matcher",
    "brightness",
    "brightness_fixed",
    "center_crop",
    "channel_permute",
    "color_cast",
    "color_jitter",
    "color_temp",
    "color_to_greyscale",
    "color_twist",
    "contrast",
    "copy",
    "crop",
    "crop_and_patch",
    "crop_mirror_normalize",
    "decoders",
    "dilate",
    "erase",
    "erode",
    "exposure",
    "external_source",
    "fish_eye",
    "flip",
    "fog",
    "gamma_correction",
    "gaussian_filter",
    "gaussian_noise",
    "grid_mask",
    "hue",
    "jitter",
    "jpeg_compression_distortion",
    "lens_correction",
    "log",
    "log1p",
    "lut",
    "magnitude",
    "median_filter",
    "mel_filter_bank",
    "non_linear_blend",
    "nonsilent_region",
    "nop",
    "normalize",
    "one_hot",
    "phase",
    "pixelate",
    "posterize",
    "preemphasis_filter",
    "python_function",
    "rain",
    "random",
    "random_bbox_crop",
    "random_crop",
    "random_resized_crop",
    "readers",
    "remap",
    "resample",
    "resize",
    "resize_crop",
    "resize_crop_mirror",
    "resize_mirror_normalize",
    "ricap",
    "roi_resize",
    "rotate",
    "saturation",
    "shot_noise",
    "slice",
    "snow",
    "snp_noise",
    "solarize",
    "spatter",
    "spectrogram",
    "ssd_random_crop",
    "tensor_add_tensor_float",
    "tensor_max",
    "tensor_mean",
    "tensor_min",
    "tensor_mul_scalar_float",
    "tensor_stddev",
    "tensor_sum",
    "threshold",
    "to_decibels",
    "transpose",
    "uniform",
    "vignette",
    "warp_affine",
    "warp_perspective",
    "water",
]
