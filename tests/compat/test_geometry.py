"""Resizing, cropping and warping, against Pillow and rocAL's formulas."""

import numpy as np
import pytest
from PIL import Image
from rocal import assert_near, build, coordinates, decoded, samples, through, windows

from torch_rocal.compat import fn, types

MEAN, STD = [120.0, 110.0, 100.0], [60.0, 50.0, 40.0]
TRIANGULAR = {"interpolation_type": types.TRIANGULAR_INTERPOLATION}


def pillow(image, height, width, resample=Image.BILINEAR):
    return np.array(Image.fromarray(image).resize((width, height), resample))


def weights(length, resized, kernel, reach, widens):
    """A fixed filter repeats the edge. One that widens drops what lies beyond it."""
    stretch, places = max(length / resized, 1) if widens else 1, np.arange(-8, length + 8)
    distances = (places + 0.5 - (np.arange(resized)[:, None] + 0.5) * length / resized) / stretch
    taps = np.where((distances > -reach) & (distances <= reach), kernel(abs(distances)), 0)
    matrix = taps @ ((places if widens else places.clip(0, length - 1))[:, None] == np.arange(length))
    return matrix / matrix.sum(1, keepdims=True)


def resampled(image, height, width, *filter):
    down, across = weights(image.shape[0], height, *filter), weights(image.shape[1], width, *filter)
    return np.einsum("yh,hwc,xw->yxc", down, image.astype(float), across, optimize=True)


LINEAR = (lambda x: 1 - x, 1, False)
FILTERS = {
    types.LINEAR_INTERPOLATION: LINEAR,
    types.CUBIC_INTERPOLATION: (
        lambda x: np.where(x > 1, np.polyval([-0.5, 2.5, -4, 2], x), np.polyval([1.5, -2.5, 0, 1], x)),
        2,
        False,
    ),
    types.GAUSSIAN_INTERPOLATION: (lambda x: np.exp(-4 * x * x), 1, True),
}


# With these no tap lies on the Gaussian's cut, where rounding would decide whether it counts.
@pytest.mark.parametrize("size", [(32, 96), (64, 16)])
def test_the_filters_that_pillow_lacks(size, root, photos, device):
    def define():
        images, sides = decoded(root), {"resize_height": size[0], "resize_width": size[1]}
        floats = fn.flip(images, output_dtype=types.FLOAT)
        exact = [fn.resize(floats, interpolation_type=each, output_dtype=types.FLOAT, **sides) for each in FILTERS]
        return (
            *exact,
            fn.resize(images, **sides),
            fn.resize(images, interpolation_type=types.GAUSSIAN_INTERPOLATION, **sides),
        )

    *exact, linear, gaussian = build(define, 4, device).run()
    wanted = [[resampled(photo, *size, *filter) for photo in photos] for filter in FILTERS.values()]
    for output, expected in zip(exact, wanted, strict=True):
        assert_near(samples(output), expected, 0.01)
    assert_near(samples(linear), wanted[0], 1)  # Each pass rounds.
    assert_near(samples(gaussian), wanted[2], 1)


@pytest.mark.parametrize(
    ("options", "resample"),
    [
        (TRIANGULAR, Image.BILINEAR),
        ({"interpolation_type": types.LANCZOS_INTERPOLATION}, Image.LANCZOS),
        ({"interpolation_type": types.NEAREST_NEIGHBOR_INTERPOLATION}, Image.NEAREST),
        ({"antialias": True}, Image.BILINEAR),
        ({"interpolation_type": types.CUBIC_INTERPOLATION, "antialias": True}, Image.BICUBIC),
    ],
)
def test_the_other_filters_are_pillows(options, resample, root, photos):
    results = through(root, lambda x: fn.resize(x, resize_width=45, resize_height=16, **options))
    assert_near(results, [pillow(photo, 16, 45, resample) for photo in photos])


@pytest.mark.parametrize(
    ("options", "size", "largest"),
    [
        ({"resize_width": 30}, (23, 30), (180, 30)),  # 22.5 goes up.
        ({"resize_height": 30, "max_size": [35, 100]}, (30, 35), (30, 35)),
        ({"resize_width": 30, "scaling_mode": types.SCALING_MODE_STRETCH}, (60, 30), (1000, 30)),
        (
            {"resize_width": 20, "resize_height": 30, "scaling_mode": types.SCALING_MODE_NOT_SMALLER},
            (30, 40),
            (180, 180),
        ),
        ({"resize_width": 20, "resize_height": 30, "scaling_mode": types.SCALING_MODE_NOT_LARGER}, (15, 20), (30, 20)),
        ({"resize_shorter": 20}, (20, 27), (120, 120)),
        ({"resize_shorter": 30, "max_size": [36]}, (27, 36), (36, 36)),
        ({"resize_longer": 20}, (15, 20), (20, 20)),
        ({"resize_shorter": 30, "resize_longer": 50, "scaling_mode": types.SCALING_MODE_MIN_MAX}, (30, 40), (50, 50)),
        (
            {
                "resize_shorter": 45,
                "resize_longer": 48,
                "resize_width": 64,
                "resize_height": 64,
                "scaling_mode": types.SCALING_MODE_MIN_MAX,
            },
            (36, 48),
            (64, 64),
        ),
    ],
)
def test_the_scaling_modes(options, size, largest, tmp_path):
    [output] = build(lambda: fn.resize(decoded(coordinates(tmp_path)), **options), 1).run()
    assert (output.at(0).shape[:2], output.dimensions()) == (size, [1, *largest, 3])


def test_a_derived_side_is_at_most_six_times_the_other(tmp_path):
    [image] = through(coordinates(tmp_path, 10, 200), lambda x: fn.resize(x, resize_shorter=5), batch_size=1)
    assert image.shape == (5, 30, 3)


@pytest.mark.parametrize("dtype", [types.FLOAT, types.FLOAT16])
def test_crop_mirror_normalize(dtype, root, photos, device):
    options = {"crop_pos_x": 0.3, "crop_pos_y": 1.0, "mean": MEAN, "std": STD, "output_layout": types.NCHW}
    results = through(root, lambda x: fn.crop_mirror_normalize(x, crop=(20, 24), output_dtype=dtype, **options), device)
    cut = [photo[-20:, round(0.3 * (photo.shape[1] - 24)) :][:, :24][:, ::-1] for photo in photos]
    assert_near(
        results, [((each - MEAN) / STD).transpose(2, 0, 1) for each in cut], 1e-6 if dtype is types.FLOAT else 1e-3
    )


def test_crop_mirror_normalize_by_default_mirrors_and_gives_levels(root, photos):
    assert_near(through(root, fn.crop_mirror_normalize), [photo[:, ::-1] for photo in photos])
    results = through(root, lambda x: fn.crop_mirror_normalize(x, crop_h=8, mirror=0, mean=[128] * 3, std=[0.5]))
    middles = [photo[round((len(photo) - 8) / 2) :][:8] for photo in photos]
    assert_near(results, [((each - 128.0) * 2).clip(0, 255) for each in middles])


def test_resize_mirror_normalize(root, photos):
    options = {"mean": MEAN, "std": STD, "output_dtype": types.FLOAT, **TRIANGULAR}
    results = through(root, lambda x: fn.resize_mirror_normalize(x, resize_longer=26, **options))
    sizes = [(19, 26), (26, 17), (26, 26), (14, 26)]
    assert_near(
        results, [(pillow(each, *size)[:, ::-1] - MEAN) / STD for each, size in zip(photos, sizes, strict=True)], 1e-6
    )


@pytest.mark.parametrize(
    ("step", "window"),
    [
        (lambda x: fn.center_crop(x, crop=[20, 30]), (20, 25, 20, 30)),
        (lambda x: fn.center_crop(x, crop=[100, 30]), (0, 25, 60, 30)),
        (lambda x: fn.crop(x, crop=[20, 30]), (0, 0, 20, 30)),
        (lambda x: fn.crop(x, crop=(1, 20, 30), crop_pos_x=7.9, crop_pos_y=55), (40, 7, 20, 30)),
        (
            lambda x: fn.random_crop(x, crop_area_factor=0.25, crop_aspect_ratio=3, crop_pox_x=0.5, crop_pox_y=1),
            (40, 10, 20, 60),
        ),
        (lambda x: fn.random_crop(x, crop_area_factor=1, crop_aspect_ratio=9), (0, 0, 60, 80)),
    ],
)
def test_where_the_crops_cut(step, window, tmp_path):
    assert windows(through(coordinates(tmp_path), step, batch_size=1)).tolist() == [list(window)]


def test_the_random_crops_distributions(tmp_path):
    root = coordinates(tmp_path, 100, 100)
    top, left, height, width = windows(through(root, fn.crop, batch_size=300)).T
    for sides, starts in ((height, top), (width, left)):
        np.testing.assert_allclose(np.sort(sides), np.linspace(55, 94, 300), atol=4)
        np.testing.assert_allclose(np.sort(starts / (100 - sides)), np.linspace(0, 1, 300), atol=0.12)
    options = {"crop_area_factor": [0.1, 0.5], "crop_aspect_ratio": fn.uniform(range=[1, 2])}
    top, left, height, width = windows(through(root, lambda x: fn.random_crop(x, **options), batch_size=300)).T
    np.testing.assert_allclose(np.sort(height * width), np.linspace(1000, 5000, 300), atol=450)
    np.testing.assert_allclose(np.sort(width / height), np.linspace(1, 2, 300), atol=0.12)
    np.testing.assert_allclose(np.sort(top / (100 - height)), np.linspace(0, 1, 300), atol=0.12)


def test_the_crops_that_resize(root, photos):
    size, photo = {"resize_width": 15, "resize_height": 11, **TRIANGULAR}, photos[2]  # Of 40 x 40.

    def define():
        images = decoded(root)
        return (
            fn.resize_crop(images, crop_area_factor=0.25, crop_aspect_ratio=1.0, x_drift=0.25, y_drift=0.75, **size),
            fn.roi_resize(images, roi_w=30, roi_h=20, roi_pos_x=1, roi_pos_y=15, **size),
            fn.roi_resize(images, roi_w=30, roi_h=20, roi_pos_x=15.0, roi_pos_y=40, **size),
            fn.resize_crop_mirror(images, crop_w=30, crop_h=20, **size),
        )

    wanted = (
        pillow(photo[15:35, 5:25], 11, 15),
        pillow(photo[15:35, 1:31], 11, 15),
        pillow(photo[20:, 10:], 11, 15),
        pillow(photo[:20, :30], 11, 15)[:, ::-1],
    )
    assert_near([output.at(2) for output in build(define).run()], wanted)


def test_random_resized_crop_draws_the_area_evenly_and_the_ratio_by_its_logarithm(tmp_path):
    options = {"resize_width": 100, "resize_height": 100, "interpolation_type": types.NEAREST_NEIGHBOR_INTERPOLATION}
    ranges = {"crop_area_factor": [0.1, 0.4], "crop_aspect_ratio": [0.5, 2]}
    root = coordinates(tmp_path, 100, 100)
    images = np.array(through(root, lambda x: fn.random_resized_crop(x, **options, **ranges), batch_size=300), int)
    width, height = (images[:, -1, -1, :2] - images[:, 0, 0, :2] + 1).T
    assert images.shape == (300, 100, 100, 3)
    np.testing.assert_allclose(np.sort(height * width), np.linspace(1000, 4000, 300), atol=300)
    np.testing.assert_allclose(np.sort(np.log2(width / height)), np.linspace(-1, 1, 300), atol=0.2)


def test_flip(root, photos):
    assert_near(through(root, fn.flip), photos)
    assert_near(through(root, lambda x: fn.flip(x, vertical=True)), [photo[::-1] for photo in photos])
    assert_near(through(root, lambda x: fn.flip(x, horizontal=1, vertical=1)), [photo[::-1, ::-1] for photo in photos])


def assert_shows(image, source_x, source_y, pixels):
    """For a warp of `coordinates`, whose places count from the first pixel's middle."""
    inside = (source_x >= 0) & (source_x <= 79) & (source_y >= 0) & (source_y <= 59)
    outside = (source_x < -1) | (source_x > 80) | (source_y < -1) | (source_y > 60)
    assert inside.mean() > 0.3
    assert_near([image[inside][:, :2]], [np.dstack([source_x, source_y])[inside]], pixels)
    assert not image[outside].any()


@pytest.mark.parametrize("interpolation", [types.NEAREST_NEIGHBOR_INTERPOLATION, types.CUBIC_INTERPOLATION])
def test_rotate_turns_anticlockwise_about_a_pixel(interpolation, root, photos):
    result = through(root, lambda x: fn.rotate(x, angle=90, interpolation_type=interpolation, fill_value=77))[2]
    assert_near([result[1:], result[0]], [np.rot90(photos[2])[:-1], np.full((40, 3), 77)])


def test_lens_correction(tmp_path):
    (fx, cx, fy, cy), (k1, k2, p1, p2, k3) = camera, lens = [70, 38, 65, 31], [0.3, -0.1, 0.01, 0.02, 0.05]
    [image] = through(
        coordinates(tmp_path),
        lambda x: fn.lens_correction(x, camera_matrix=camera, distortion_coeffs=lens),
        batch_size=1,
    )
    rows, columns = np.mgrid[:60, :80]
    u, v = (columns - cx) / fx, (rows - cy) / fy
    square = u * u + v * v
    radial = 1 + k1 * square + k2 * square**2 + k3 * square**3
    x, y = (
        u * radial + 2 * p1 * u * v + p2 * (square + 2 * u * u),
        v * radial + p1 * (square + 2 * v * v) + 2 * p2 * u * v,
    )
    assert_shows(image, fx * x + cx, fy * y + cy, 0.501)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (fn.resize, "give just one of"),
        (lambda x: fn.resize(x, resize_width=3, resize_shorter=3), "give just one of"),
        (
            lambda x: fn.resize(x, resize_width=3, interpolation_type=types.LANCZOS_INTERPOLATION, antialias=False),
            "always",
        ),
        (lambda x: fn.rotate(x, interpolation_type=types.GAUSSIAN_INTERPOLATION), "a warp's interpolation_type"),
        (lambda x: fn.rotate(x, dest_width=3), "together"),
        (lambda x: fn.crop_mirror_normalize(x, mean=[1, 2]), "mean has 2 values, but the images have 3"),
        (lambda x: fn.crop_mirror_normalize(x, crop=(4, 4), crop_w=5), "either crop, or"),
        (lambda x: fn.center_crop(x, crop=4), r"crop must be \(height, width\)"),
        (lambda x: fn.center_crop(x, crop=[4]), r"crop must be \(height, width\)"),
    ],
)
def test_bad_geometry_is_refused(step, message, root):
    with pytest.raises(ValueError, match=message):
        through(root, step)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: fn.crop(x, crop=(4, 4), crop_pos_x=0.3), "crop_pos_x=0.3 has no effect: .* whole pixels"),
        (
            lambda x: fn.roi_resize(x, resize_width=4, roi_w=4, roi_h=4, roi_pos_x=0.5, roi_pos_y=0),
            "roi_pos_x=0.5 has no effect: .* whole pixels",
        ),
        (lambda x: fn.center_crop(x, crop=(4, 4), crop_d=2), "crop_d=2 has no effect"),
        (lambda x: fn.random_crop(x, allow_no_crop=False), "allow_no_crop=False has no effect"),
        (lambda x: fn.flip(x, device="gpu"), "device='gpu' has no effect"),
        (lambda x: fn.jitter(x, fill_value=1.0), "fill_value=1.0 has no effect"),
        (lambda x: fn.crop_mirror_normalize(x, crop_pos_y=0.2), "crop_pos_y=0.2 has no effect: there is no crop"),
        (
            lambda x: fn.resize(x, resize_shorter=9, scaling_mode=types.SCALING_MODE_NOT_LARGER),
            "NOT_LARGER has no effect: resize_shorter means types.SCALING_MODE_NOT_SMALLER",
        ),
        (
            lambda x: fn.resize(
                x, resize_width=9, interpolation_type=types.NEAREST_NEIGHBOR_INTERPOLATION, antialias=True
            ),
            "antialias=True has no effect",
        ),
    ],
)
def test_an_argument_that_cannot_be_honoured_warns_at_the_scripts_line(step, message, root):
    with pytest.warns(UserWarning, match=message) as caught:
        through(root, step)
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("crop", [[], [0], [0, 0]])
def test_crop_h_and_crop_w_count_if_crop_names_no_size(crop, root, photos):
    results = through(root, lambda x: fn.crop(x, crop=crop, crop_h=4, crop_w=5))
    assert_near(results, [each[:4, :5] for each in photos])
