"""All of rocAL's names are there, and nothing else is public."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import torch_rocal
from torch_rocal.compat import fn, types

FUNCTIONS = """
blend blur box_encoder box_iou_matcher brightness brightness_fixed center_crop color_temp color_twist contrast copy crop
crop_mirror_normalize exposure external_source fish_eye flip fog gamma_correction hue jitter lens_correction log1p
mel_filter_bank nonsilent_region nop normalize one_hot pixelate preemphasis_filter rain random_bbox_crop random_crop
resample resize resize_crop resize_crop_mirror resize_mirror_normalize roi_resize rotate saturation slice snow snp_noise
spectrogram ssd_random_crop tensor_add_tensor_float tensor_mul_scalar_float to_decibels transpose uniform vignette
warp_affine
bitwise_ops channel_permute color_cast color_jitter color_to_greyscale crop_and_patch dilate erase erode gaussian_filter
gaussian_noise grid_mask jpeg_compression_distortion log lut magnitude median_filter non_linear_blend phase posterize
python_function random_resized_crop remap ricap shot_noise solarize spatter tensor_max tensor_mean tensor_min
tensor_stddev tensor_sum threshold warp_perspective water
"""
READERS = "caffe caffe2 cifar10 coco coco_yolo file mxnet numpy sequence_reader tfrecord video video_resize webdataset"
DECODERS = "audio image image_random_crop image_raw image_slice"
CONSTANTS = """
OK CONTEXT_INVALID RUNTIME_ERROR UPDATE_PARAMETER_FAILED INVALID_PARAMETER_TYPE CPU GPU UINT8 INT16 FLOAT FLOAT16
HOST_MEMORY DEVICE_MEMORY PINNED_MEMORY MAX_SIZE USER_GIVEN_SIZE MOST_FREQUENT_SIZE MAX_SIZE_ORIG USER_GIVEN_SIZE_ORIG
RGB BGR GRAY RGB_PLANAR NONE NHWC NCHW NFHWC NFCHW NHW NDHWC NCDHW NFT NTF HARDWARE_DECODE SOFTWARE_DECODE DECODER_TJPEG
DECODER_OPENCV DECODER_ROCJPEG DECODER_VIDEO_FFMPEG_SW DECODER_VIDEO_ROCDECODE DECODER_AUDIO_GENERIC
SCALING_MODE_DEFAULT SCALING_MODE_STRETCH SCALING_MODE_NOT_SMALLER SCALING_MODE_NOT_LARGER SCALING_MODE_MIN_MAX
NEAREST_NEIGHBOR_INTERPOLATION LINEAR_INTERPOLATION CUBIC_INTERPOLATION LANCZOS_INTERPOLATION GAUSSIAN_INTERPOLATION
TRIANGULAR_INTERPOLATION EXTSOURCE_FNAME EXTSOURCE_RAW_COMPRESSED EXTSOURCE_RAW_UNCOMPRESSED ZERO CLAMP REFLECT PAD
TRIMTOSHAPE ERROR MELSCALE_SLANEY MELSCALE_HTK LAST_BATCH_FILL LAST_BATCH_DROP LAST_BATCH_PARTIAL
MISSING_COMPONENT_ERROR MISSING_COMPONENT_SKIP MISSING_COMPONENT_EMPTY REPLICATE BITWISE_AND BITWISE_OR BITWISE_XOR
BITWISE_NOT OUT_BOX OUT_ANCHORSHAPE OUT_STARTEND
"""
ITERATORS = "ROCALGenericIterator ROCALClassificationIterator ROCALNumpyIterator draw_patches"
MODULES = {
    "fn": f"{FUNCTIONS} readers decoders random",
    "readers": READERS,
    "decoders": DECODERS,
    "random": "coin_flip normal uniform",
    "types": f"{CONSTANTS} data_type_function",
    "pipeline": "Pipeline pipeline_def",
    "plugin.pytorch": f"{ITERATORS} ROCALAudioIterator",
    "plugin.generic": ITERATORS,
    "plugin.jax": "ROCALJaxIterator ROCALPeekableIterator",
    "plugin.tf": "ROCALGenericImageIterator ROCALGenericIteratorDetection ROCALIterator ROCAL_iterator",
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_has_rocals_names(name):
    module = importlib.import_module(f"torch_rocal.compat.{name}")
    assert sorted(module.__all__) == sorted(MODULES[name].split())
    assert all(getattr(module, each).__doc__ for each in module.__all__ if not each.isupper())


def test_each_function_reader_and_decoder_is_used_by_some_other_test():
    text = "".join(path.read_text() for path in Path(__file__).parent.glob("*.py") if path != Path(__file__))
    groups = {"": FUNCTIONS.split(), "readers.": READERS.split(), "decoders.": DECODERS.split()}
    assert list(map(len, groups.values())) == [88, 13, 5]
    assert not [
        name for prefix, names in groups.items() for name in names if not re.search(rf"fn\.{prefix}{name}\b", text)
    ]


def test_a_constant_tells_its_name_and_a_function_its_arguments():
    assert [types.data_type_function(getattr(types, name)) for name in CONSTANTS.split()] == CONSTANTS.split()
    assert list(inspect.signature(fn.hue).parameters) == [
        "inputs",
        "hue",
        "seed",
        "device",
        "output_layout",
        "output_dtype",
    ]


def test_the_package_finds_compat_without_having_imported_it(monkeypatch):
    monkeypatch.delattr(torch_rocal, "compat")
    assert torch_rocal.compat.fn is fn
    assert not hasattr(torch_rocal, "compatibility")
