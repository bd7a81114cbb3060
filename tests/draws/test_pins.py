"""The same seed gives the same augmentations as in every release, or a resumed run would get others."""

import inspect
import json

import numpy as np
import pins
import pytest

from torch_rocal import audio, readers, transforms
from torch_rocal.compat import fn

PINS = json.loads(pins.FILE.read_text())

# What draws nothing and has no case. Every other public name needs one.
WITHOUT_DRAWS = {
    "transforms": "AutoAugmentPolicy ImageOnly InterpolationMode Lambda LinearTransformation SanitizeKeyPoints "
    "ToPureTensor UniformTemporalSubsample functional",
    "audio": "AudioBatch",
    "fn": "box_encoder box_iou_matcher brightness_fixed center_crop copy decoders external_source fish_eye log1p "
    "mel_filter_bank nonsilent_region nop normalize one_hot preemphasis_filter random readers resample resize slice "
    "spectrogram tensor_add_tensor_float tensor_mul_scalar_float to_decibels transpose warp_affine "
    "bitwise_ops channel_permute color_to_greyscale crop_and_patch dilate erase erode grid_mask log lut magnitude "
    "median_filter phase python_function remap ricap tensor_max tensor_mean tensor_min tensor_stddev tensor_sum "
    "threshold warp_perspective",
    "fn.decoders": "audio image image_raw",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return pins.write_inputs(tmp_path_factory.mktemp("inputs"))


def tolerance(array):
    """A few pixels that round the other way, or a few last bits of every float."""
    return 6 if array.dtype == np.uint8 else 2e-6 * float(np.abs(array).sum())


@pytest.mark.parametrize("name", pins.CASES)
def test_a_seed_gives_the_pinned_results(name, inputs):
    arrays = pins.arrays_of(name, inputs)
    found, pinned = pins.pin(name, arrays), PINS[name]
    assert found["digest"] == pinned["digest"]
    for number, (own, wanted) in enumerate(zip(found["sums"], pinned["sums"], strict=True)):
        assert own == pytest.approx(wanted, abs=tolerance(arrays[number])), f"result {number}"


def test_every_case_has_a_pin_and_every_pin_a_case():
    assert PINS.keys() == pins.CASES.keys(), "python tests/pins.py adds new cases"


def test_all_that_may_draw_is_pinned():
    modules = {"transforms": transforms, "audio": audio, "fn": fn, "fn.random": fn.random, "fn.decoders": fn.decoders}
    public = {f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__}
    public |= {
        f"readers.{name}"
        for name in readers.__all__
        if isinstance(reader := getattr(readers, name), type) and "random_clip" in inspect.signature(reader).parameters
    }
    exempt = {f"{prefix}.{name}" for prefix, names in WITHOUT_DRAWS.items() for name in names.split()}
    assert public - exempt == {name.partition(" ")[0] for name in pins.CASES}
