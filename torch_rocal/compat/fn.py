"""rocAL's functions. Each records a step in the current pipeline."""

from torch_rocal.compat import decoders, random, readers
from torch_rocal.compat._fn.box_crops import random_bbox_crop, ssd_random_crop
from torch_rocal.compat._fn.color import (
    brightness,
    brightness_fixed,
    color_temp,
    color_twist,
    contrast,
    exposure,
    gamma_correction,
    hue,
    saturation,
)
from torch_rocal.compat._fn.effects import blend, blur, fog, jitter, pixelate, rain, snow, snp_noise, vignette
from torch_rocal.compat._fn.geometry import (
    center_crop,
    crop,
    crop_mirror_normalize,
    random_crop,
    resize,
    resize_crop,
    resize_crop_mirror,
    resize_mirror_normalize,
    roi_resize,
)
from torch_rocal.compat._fn.labels import box_encoder, box_iou_matcher, one_hot
from torch_rocal.compat._fn.slicing import slice
from torch_rocal.compat._fn.sources import external_source, uniform
from torch_rocal.compat._fn.tensors import (
    copy,
    log1p,
    nop,
    normalize,
    tensor_add_tensor_float,
    tensor_mul_scalar_float,
    transpose,
)
from torch_rocal.compat._fn.warps import fish_eye, flip, lens_correction, rotate, warp_affine

__all__ = [
    "blend",
    "blur",
    "box_encoder",
    "box_iou_matcher",
    "brightness",
    "brightness_fixed",
    "center_crop",
    "color_temp",
    "color_twist",
    "contrast",
    "copy",
    "crop",
    "crop_mirror_normalize",
    "decoders",
    "exposure",
    "external_source",
    "fish_eye",
    "flip",
    "fog",
    "gamma_correction",
    "hue",
    "jitter",
    "lens_correction",
    "log1p",
    "nop",
    "normalize",
    "one_hot",
    "pixelate",
    "rain",
    "random",
    "random_bbox_crop",
    "random_crop",
    "readers",
    "resize",
    "resize_crop",
    "resize_crop_mirror",
    "resize_mirror_normalize",
    "roi_resize",
    "rotate",
    "saturation",
    "slice",
    "snow",
    "snp_noise",
    "ssd_random_crop",
    "tensor_add_tensor_float",
    "tensor_mul_scalar_float",
    "transpose",
    "uniform",
    "vignette",
    "warp_affine",
]
