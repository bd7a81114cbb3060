"""The colour functions and effects, against rocAL's formulas."""

import colorsys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from rocal import assert_near, build, coordinates, decoded, samples, through

from torch_rocal.compat import fn, types
from torch_rocal.compat.pipeline import Pipeline


def twisted(image, degrees=0, saturation=1):
    def twist(pixel):
        hue, own, value = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((hue + degrees / 360) % 1, min(own * saturation, 1), value)

    return np.array(list(map(twist, image.reshape(-1, 3).tolist()))).reshape(image.shape)


def vignetted(image, strength):
    height, width, _ = image.shape
    rows, columns = np.mgrid[:height, :width]
    squares = (rows - (height >> 1)) ** 2 + (columns - (width >> 1)) ** 2
    return image * np.exp(-strength * squares / (4 * (max(height, width) >> 1) ** 2))[..., None]


def filtered(image, weights, mode):
    reach = len(weights) // 2
    padded = np.pad(image, [(reach, reach), (reach, reach), (0, 0)], mode)
    return (sliding_window_view(padded, (len(weights),) * 2, (0, 1)) * np.outer(weights, weights)).sum((3, 4)) / sum(
        weights
    ) ** 2


FORMULAS = [
    (fn.brightness, {"brightness": 1.5, "brightness_shift": -20}, lambda x: 1.5 * x - 20),
    (fn.brightness_fixed, {"brightness": 0.5, "brightness_shift": 7.0}, lambda x: 0.5 * x + 7),
    (fn.brightness_fixed, {}, lambda x: x),
    (fn.contrast, {"contrast": 1.7, "contrast_center": 80.0}, lambda x: (x - 80) * 1.7 + 80),
    (fn.exposure, {}, lambda x: x * 2**0.5),
    (fn.gamma_correction, {}, lambda x: 255 * (x / 255) ** 0.5),
    (fn.hue, {"hue": 150.0}, lambda x: twisted(x, 150)),
    (fn.saturation, {"saturation": 1.6}, lambda x: twisted(x, saturation=1.6)),
    (fn.color_twist, {}, lambda x: x + 1),
    (
        fn.color_twist,
        {"brightness": 0.8, "contrast": 10.0, "hue": -40.9, "saturation": 0.5},
        lambda x: twisted(x, -40, 0.5) * 0.8 + 10,
    ),
    (fn.color_temp, {}, lambda x: np.add(x, [50, 0, -50])),
    (fn.vignette, {"vignette": 3.0}, lambda x: vignetted(x, 3)),
    (fn.blur, {}, lambda x: filtered(x, [1] * 3, "edge")),
    (fn.blur, {"window_size": 5}, lambda x: filtered(x, [1] * 5, "edge")),
    (fn.blur, {"sigma": 1.0}, lambda x: filtered(x, np.exp(-(np.arange(-3, 4) ** 2) / 2), "reflect")),
]


@pytest.mark.parametrize("dtype", [types.UINT8, types.FLOAT])
def test_each_follows_its_formula_on_levels_to_255(dtype, root, photos, device):
    def define():
        images = fn.flip(decoded(root), output_dtype=dtype)
        return tuple(function(images, output_dtype=dtype, **options) for function, options, _ in FORMULAS)

    for output, (function, _, formula) in zip(build(define, 1, device).run(), FORMULAS, strict=True):
        # The native gamma cuts its levels short, as rocAL's table does.
        levels = 0.01 if dtype is types.FLOAT else 1 if function is fn.gamma_correction else 0.501
        assert_near(samples(output), [formula(photos[0].astype(float)).clip(0, 255)], levels)


def test_the_middle_of_a_vignette_is_a_pixel_whether_sides_are_odd_or_even(root, photos, device):
    results = through(root, lambda x: fn.vignette(x, vignette=6.0), device)
    assert_near(results, [vignetted(photo, 6) for photo in photos], 0.501)


def test_blend_mixes_two_branches_of_one_decoding(root, photos, device):
    def step(images):
        return fn.blend(fn.flip(images, horizontal=1), fn.brightness_fixed(images, brightness_shift=9), ratio=0.25)

    wanted = [0.25 * each[:, ::-1] + 0.75 * (each + 9.0).clip(0, 255) for each in photos]
    assert_near(through(root, step, device), wanted, 0.501)


def test_blend_takes_the_second_with_its_padding_if_the_dimensions_agree(root, photos, device):
    def define(height):
        images = decoded(root, max_decoded_height=48, max_decoded_width=61)
        corners = fn.crop(fn.crop(images, crop=(35, 45)), crop=(height, 61))
        return fn.blend(images, corners, ratio=0.25), fn.blend(corners, images, ratio=0.25)

    first, second = build(lambda: define(48), 4, device).run()
    wanted = [0.25 * each for each in photos]
    for result, photo in zip(wanted, photos, strict=True):
        result[:35, :45] = photo[:35, :45]
    assert_near(samples(first), wanted, 0.501)
    assert_near(samples(second), [each[:35, :45] for each in photos])
    with pytest.raises(ValueError, match="the one to combine it with has 35 x 45"):
        build(lambda: define(47), 4, device).run()


def test_pixelate_shrinks_and_enlarges(tmp_path):
    [image] = through(coordinates(tmp_path), lambda x: fn.pixelate(x, pixelate_percent=75.0), batch_size=1)
    rows, columns = np.mgrid[:60, :80] // 4 * 4 + 1.5
    assert_near([image], [np.dstack([columns, rows, 0 * rows])], 0.5)


def test_jitter_takes_each_pixel_from_its_neighbourhood(tmp_path):
    root, places = coordinates(tmp_path), np.dstack(np.mgrid[:60, :80][::-1])
    first, second = (through(root, lambda x, s=s: fn.jitter(x, kernel_size=5, seed=s), batch_size=1)[0] for s in (0, 1))
    shifts, counts = np.unique((first[..., :2] - places)[2:-2, 2:-2], return_counts=True)
    assert shifts.tolist() == [-2, -1, 0, 1, 2]
    np.testing.assert_allclose(counts / counts.sum(), 0.2, atol=0.02)
    assert (first != second).any()
    sides = {
        np.ptp(each[4:-4, 4:-4, 0] - places[4:-4, 4:-4, 0]) + 1 for each in through(root, fn.jitter, batch_size=64)
    }
    assert sides == {2, 3, 4, 5}


@pytest.fixture
def gray(tmp_path):
    Image.new("RGB", (200, 200), (100, 100, 100)).save(tmp_path / "gray.png")
    return tmp_path


def test_snp_noise_has_rocals_crossed_names(gray):
    options = {"p_noise": 0.2, "p_salt": 0.25, "noise_val": 0.8, "salt_val": 0.2}
    [image] = through(gray, lambda x: fn.snp_noise(x, **options), batch_size=1)
    levels, counts = np.unique(image, return_counts=True)
    assert levels.tolist() == [51, 100, 204]
    np.testing.assert_allclose(counts / image.size, [0.15, 0.8, 0.05], atol=0.01)


def test_snow_brightens_flakes_at_its_share_of_places(gray):
    [image] = through(gray, lambda x: fn.snow(x, snow=0.25), batch_size=1)
    inner = sliding_window_view(image[..., 0], (3, 3))
    peaks = (inner[..., 1, 1, None, None] > inner).sum((2, 3)) == 8
    assert image.min() == 100
    assert peaks.mean() == pytest.approx(0.0025, rel=0.3)


def test_rain_blends_with_a_layer_of_streaks(gray):
    [image] = through(
        gray, lambda x: fn.rain(x, rain=2, rain_width=2, rain_height=5, rain_transparency=0.25), batch_size=1
    )
    assert np.unique(image).tolist() == [75, 125]
    assert (image == 125).mean() == pytest.approx(0.004 * 2 * 2 * 5, rel=0.2)


def test_fog_blends_with_light_grey_and_drains_the_colour(tmp_path):
    Image.new("RGB", (64, 64), (200, 30, 30)).save(tmp_path / "red.png")
    images = np.array(through(tmp_path, lambda x: fn.fog(x, gray_factor=0), batch_size=32), float)
    shares = (images - [200, 30, 30]) / np.subtract(230, [200, 30, 30])
    np.testing.assert_allclose(shares[..., 0], shares[..., 1], atol=0.03)
    assert shares.mean() == pytest.approx(0.5, abs=0.05)
    assert np.ptp(through(tmp_path, lambda x: fn.fog(x, gray_factor=1), batch_size=1)[0], axis=2).max() <= 1


@pytest.mark.parametrize(
    ("step", "low", "high"),
    [
        (lambda x: fn.brightness(x, brightness_shift=0), 10, 195),
        (lambda x: fn.brightness(x, brightness=1), 100, 125),
        (lambda x: fn.contrast(x, contrast=0), 60, 90),
        (lambda x: fn.contrast(x, contrast_center=0), 10, 195),
        (lambda x: fn.blend(x, fn.brightness_fixed(x, brightness=0)), 10, 90),
        (lambda x: fn.color_temp(x, adjustment_value=fn.uniform(range=[-50, 20])), 50, 120),
    ],
)
def test_a_missing_parameter_or_a_handle_is_drawn_for_each_sample(step, low, high, tmp_path):
    Image.new("RGB", (1, 1), (100, 100, 100)).save(tmp_path / "gray.png")
    levels = np.sort([image[0, 0, 0] for image in through(tmp_path, step, batch_size=400)])
    np.testing.assert_allclose(levels, np.linspace(low, high, 400), atol=0.1 * (high - low))


def test_a_handle_has_one_value_for_each_sample_wherever_it_is_used(tmp_path):
    def define():
        images, coin = decoded(coordinates(tmp_path, 4, 4)), fn.random.coin_flip(probability=0.3)
        late = fn.color_temp(images, adjustment_value=Pipeline.create_int_param(0))
        return (
            fn.flip(images, horizontal=coin),
            fn.flip(late, vertical=coin),
            fn.color_temp(images, adjustment_value=coin),
        )

    across, down, warm = (np.array(samples(output))[:, 0, 0] for output in build(define, 400).run())
    assert across[:, 0].tolist() == down[:, 1].tolist() == (3 * warm[:, 0]).tolist()
    assert warm[:, 0].mean() == pytest.approx(0.3, abs=0.07)


def test_an_updated_parameter_holds_from_the_very_next_batch(root, photos):
    shift, factor = Pipeline.create_int_param(0), Pipeline.create_float_param(1.0)
    pipe = build(lambda: fn.brightness(decoded(root), brightness=factor, brightness_shift=shift), 1)
    for number, photo in enumerate(photos):
        pipe.update_int_param(10 * number, shift)
        pipe.update_float_param(1 / (1 + number), factor)
        assert (pipe.get_int_value(shift), pipe.get_float_value(factor)) == (10 * number, 1 / (1 + number))
        assert_near(samples(pipe.run()[0]), [photo / (1 + number) + 10 * number], 0.501)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda x: fn.exposure(x, exposure=None), TypeError, "exposure must be a number, or a handle"),
        (lambda x: fn.hue(x, hue=fn.random.uniform(x)), TypeError, "hue must be a number, or a handle"),
        (lambda x: fn.snp_noise(x, p_noise=fn.uniform(range=[0, 2])), ValueError, "p_noise must be .* at most 1"),
        (lambda x: fn.blur(x, window_size=4), ValueError, "must be odd"),
        (lambda x: fn.brightness(x, 1.5), TypeError, "other arguments go by keyword"),
        (lambda x: fn.brightness(x, alpha=1.5), TypeError, "alpha"),
        (lambda x: fn.brightness(x, output_dtype=types.NHWC), ValueError, "output_dtype must be one of types.UINT8"),
        (lambda x: fn.blend(x, fn.flip(x, output_dtype=types.FLOAT)), ValueError, "same channels, frames and dtype"),
    ],
)
def test_bad_arguments_are_refused_where_they_are_given(step, error, message, root):
    with Pipeline(1, rocal_cpu=True) as _, pytest.raises(error, match=message):
        step(decoded(root))
