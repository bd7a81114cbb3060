"""Later rocAL's functions and RPP's warps, each against its formula, for every size in a batch."""

import colorsys
import io

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from rocal import assert_near, build, decoded, samples, through
from scipy import fft, ndimage

from torch_rocal.compat import fn, types
from torch_rocal.compat._fn import canvas

pytestmark = pytest.mark.filterwarnings("error:.*no effect")

NEAREST = {"interpolation_type": types.NEAREST_NEIGHBOR_INTERPOLATION}
TILT = [0.93, 0.21, 1.37, -0.13, 1.07, -2.29, 0.004, -0.003, 1]


def places(image):
    return np.mgrid[: image.shape[0], : image.shape[1]][::-1]


def shown(image, x, y, order=1, fill=0):
    """RPP's two ways to look between pixels."""
    height, width, _ = image.shape
    x, y = (x, y) if order else (x.round(), y.round())
    at = [y.clip(0, height - 1 - order), x.clip(0, width - 1 - order)]
    found = np.dstack([ndimage.map_coordinates(plane, at, order=order) for plane in image.transpose(2, 0, 1)])
    return np.where(((x >= 0) & (y >= 0) & (x < width) & (y < height))[..., None], found, fill)


def projected(image, matrix, size=None, **options):
    middle = np.array([image.shape[1] >> 1, image.shape[0] >> 1])[:, None, None]
    x, y = places(np.empty(size) if size else image) - middle
    *found, depth = np.tensordot(np.reshape(matrix, (3, 3)), [x, y, np.ones_like(x)], 1)
    return shown(image, *(found / depth + middle), **options)


def turn(degrees):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return [cosine, -sine, 0, sine, cosine, 0, 0, 0, 1]


def watered(image):
    x, y = places(image)
    return shown(image, x + 2.1 * np.sin(0.7 * y + 1), y + 5.2 * np.cos(0.3 * x + 2), 0)


def gridded(image):
    x, y = places(image)
    along = np.array([x * np.cos(0.4) - y * np.sin(0.4) - 2, x * np.sin(0.4) + y * np.cos(0.4) - 5]) / 11
    return image * (along - np.floor(along) >= 0.6).any(0)[..., None]


def squares(image, side):
    return sliding_window_view(np.pad(image, [[side // 2] * 2] * 2 + [[0, 0]], "edge"), (side, side), (0, 1))


def erased(image):
    image = image.copy()
    image[6:99, 8:20], image[3:10, 2:12] = (4, 5, 6), (1, 2, 3)
    return image


def snowed(image, amount, gain, is_dark):
    def snow(pixel):
        hue, light, depth = colorsys.rgb_to_hls(*np.resize(pixel, 3) / 255)
        light *= 2.5 - 1.5 * light / 0.39215686 if is_dark and light <= 0.39215686 else 1
        is_sky = 0.514 <= hue <= 0.63 and depth >= 0.196 and light >= 0.196
        light *= gain if light <= (amount * 127.5 + 85) / 255 and not is_sky else 1
        return colorsys.hls_to_rgb(hue, light, depth)[: len(pixel)]

    return 255 * np.apply_along_axis(snow, 2, image)


def jittered(image, contrast, degrees, saturation):
    cosine, sine = saturation * np.cos(np.radians(degrees)), saturation * np.sin(np.radians(degrees))
    yiq = [
        [
            0.299 + 0.701 * cosine + 0.168 * sine,
            0.587 - 0.587 * cosine + 0.33 * sine,
            0.114 - 0.114 * cosine - 0.497 * sine,
        ],
        [
            0.299 - 0.299 * cosine - 0.328 * sine,
            0.587 + 0.413 * cosine + 0.035 * sine,
            0.114 - 0.114 * cosine + 0.292 * sine,
        ],
        [
            0.299 - 0.3 * cosine + 1.25 * sine,
            0.587 - 0.588 * cosine - 1.05 * sine,
            0.114 + 0.886 * cosine - 0.203 * sine,
        ],
    ]
    return (1 + contrast) * image @ yiq


FOR_GREY_TOO = [
    (fn.rotate, {"angle": 33.0}, lambda x: projected(x, turn(33))),
    (fn.rotate, {"angle": 33.0, **NEAREST}, lambda x: projected(x, turn(33), order=0)),
    (
        fn.rotate,
        {"angle": -71, "dest_width": 70, "dest_height": 30, "fill_value": 77},
        lambda x: projected(x, turn(-71), (30, 70), fill=77),
    ),
    (
        fn.warp_affine,
        {"matrix": [0.93, 1.375, 0.21, -0.13, 1.07, -2.295]},
        lambda x: projected(x, [0.93, 0.21, 1.375, -0.13, 1.07, -2.295, 0, 0, 1]),
    ),
    (fn.warp_perspective, {"perspective": TILT}, lambda x: projected(x, TILT)),
    (
        fn.warp_perspective,
        {"perspective": np.add(TILT, 1e-3 / 7), "dest_width": 20, "dest_height": 50, **NEAREST},
        lambda x: projected(x, np.add(TILT, 1e-3 / 7), (50, 20), order=0),
    ),
    (
        fn.water,
        {"amplitude_x": 2.1, "amplitude_y": 5.2, "frequency_x": 0.7, "frequency_y": 0.3, "phase_x": 1, "phase_y": 2},
        watered,
    ),
    (
        fn.grid_mask,
        {"tile_width": 11, "grid_ratio": 0.6, "grid_angle": 0.4, "translate_x": 2, "translate_y": 5},
        gridded,
    ),
    (fn.grid_mask, {}, lambda x: x * (places(x) % 16 >= 8).any(0)[..., None]),
    (
        fn.gaussian_filter,
        {"stddev": 1.5, "kernel_size": 7},
        lambda x: ndimage.gaussian_filter(x, 1.5, radius=3, axes=(0, 1), mode="nearest"),
    ),
    (fn.median_filter, {"kernel_size": 5, "border_type": types.REPLICATE}, lambda x: np.median(squares(x, 5), (3, 4))),
    (fn.dilate, {}, lambda x: squares(x, 3).max((3, 4))),
    (fn.erode, {"kernel_size": 7}, lambda x: squares(x, 7).min((3, 4))),
    (fn.lut, {}, lambda x: 255 - x),
    (fn.posterize, {"num_bits": 3}, lambda x: x // 32 * 32),
    (fn.solarize, {}, lambda x: np.where(x >= 128, 255 - x, x)),
    (fn.bitwise_ops, {"op": types.BITWISE_NOT}, lambda x: 255 - x),
    (fn.snow, {"snow": 0.31, "brightness_coefficient": 2.5}, lambda x: snowed(x, 0.31, 2.5, False)),
    (fn.snow, {"snow": 0.11, "dark_mode": 1}, lambda x: snowed(x, 0.11, 2, True)),
]
FOR_COLORS = [
    (fn.color_cast, {"alpha": 0.25, "rgb": [10, 20, 200]}, lambda x: x / 4 + np.array([200, 20, 10]) * 0.75),
    (fn.color_jitter, {"contrast": -0.2, "hue": 25, "saturation": 0.7}, lambda x: jittered(x, -0.2, 25, 0.7)),
    (fn.channel_permute, {"permutation": [2, 0, 1]}, lambda x: x[..., [2, 0, 1]]),
    (fn.color_to_greyscale, {}, lambda x: x @ [[0.299], [0.587], [0.114]]),
    (fn.color_to_greyscale, {"subpixel_layout": 1}, lambda x: x @ [[0.114], [0.587], [0.299]]),
    (
        fn.threshold,
        {"min": [60, 0, 50], "max": [200, 140, 255]},
        lambda x: np.dstack([255 * ((x >= [60, 0, 50]) & (x <= [200, 140, 255])).all(2)] * 3),
    ),
    (fn.erase, {"anchor": [2, 3, 8, 6], "shape": [10, 7, 12, 99], "num_boxes": [2], "fill_value": range(1, 7)}, erased),
]


def check(cases, source, images, device, dtype=types.UINT8, layout=types.NHWC):
    def define():
        cast = fn.flip(source(), output_dtype=dtype, output_layout=layout)
        return tuple(function(cast, output_dtype=dtype, output_layout=layout, **given) for function, given, _ in cases)

    for output, (function, given, formula) in zip(build(define, len(images), device).run(), cases, strict=True):
        for result, image in zip(samples(output), images, strict=True):
            frames = image.reshape(-1, *image.shape[-3:]).astype(float)
            wanted = np.array([formula(frame).clip(0, 255) for frame in frames])
            result = (result if layout is types.NHWC else np.moveaxis(result, -3, -1)).reshape(wanted.shape)
            levels = 0.01 if dtype is types.FLOAT else 0.505
            np.testing.assert_allclose(result, wanted, rtol=0, atol=levels, err_msg=f"{function.__name__} {given}")


@pytest.mark.parametrize(("dtype", "layout"), [(types.UINT8, types.NHWC), (types.FLOAT, types.NCHW)])
def test_each_follows_its_formula(dtype, layout, root, photos, device):
    check(FOR_GREY_TOO + FOR_COLORS, lambda: decoded(root), photos, device, dtype, layout)


def test_grey_images_follow_the_same_formulas(root, device):
    greys = samples(build(lambda: fn.color_to_greyscale(decoded(root), output_layout=types.NHWC), 4, device).run()[0])
    check(FOR_GREY_TOO, lambda: fn.color_to_greyscale(decoded(root)), greys, device)
    [output] = build(lambda: fn.color_to_greyscale(decoded(root))).run()
    assert (output.layout(), output.dimensions()) == ("NCHW", [4, 1, 1000, 1000])


def test_each_frame_of_a_clip_follows_them(videos, device):
    def source():
        return fn.readers.video(2, file_root=videos[0], step=9)

    check(FOR_GREY_TOO[:-2] + FOR_COLORS, source, samples(build(source, 2, device).run()[0]), device)


def test_a_batch_that_is_painted_in_parts_is_the_same(root, monkeypatch):
    def define():
        images, colors = decoded(root), np.arange(12) * 9
        noisy = fn.gaussian_noise(fn.rotate(images), stddev=fn.uniform(range=[0, 0.2]))
        return fn.magnitude(noisy, images), fn.spatter(images), fn.threshold(images, min=colors, max=colors + 140)

    whole = list(map(samples, build(define).run()))
    monkeypatch.setattr(canvas, "_ON_THE_CPU", 1)
    for output, wanted, levels in zip(build(define).run(), whole, (2, 0, 0), strict=True):
        assert_near(samples(output), wanted, levels)  # A bilinear filter may round a half the other way.
        assert np.mean([(a != b).mean() for a, b in zip(samples(output), wanted, strict=True)]) < 1e-3


def test_fish_eye_counts_from_the_corners_of_pixels(root, photos, device):
    for result, photo in zip(through(root, lambda x: fn.fish_eye(x, fill_value=9), device), photos, strict=True):
        sides = np.array(photo.shape[1::-1])[:, None, None]
        x, y = 2 * places(photo) / sides - 1
        radii, angles = np.hypot(x, y), np.arctan2(y, x)
        new = (radii + 1 - np.sqrt(1 - radii.clip(max=1) ** 2)) / 2
        source = (new * np.array([np.cos(angles), np.sin(angles)]) + 1) * sides / 2
        is_clear = (abs(source - source.round()) > 1e-4).all(0) & (abs(radii - 1) > 1e-6)  # Of ties.
        wanted = np.where(radii[..., None] <= 1, photo[tuple(source.astype(int).clip(0, sides - 1)[::-1])], 9)
        assert is_clear.mean() > 0.9
        assert_near([result[is_clear]], [wanted[is_clear]])


def test_lists_may_have_a_value_for_each_place_in_the_batch(root, photos, device):
    orders, colors = [[0, 1, 2], [2, 1, 0], [1, 1, 0], [2, 0, 1]], np.arange(12).reshape(4, 3) * 20
    matrices = [turn(degrees) for degrees in (7, 33, 101, 200)]

    def define():
        images = decoded(root)
        return (
            fn.channel_permute(images, permutation=orders),
            fn.color_cast(images, alpha=0.5, rgb=colors),
            fn.warp_perspective(images, perspective=matrices),
            fn.warp_perspective(images, perspective=matrices, **NEAREST),
        )

    for place, results in enumerate(zip(*map(samples, build(define, 4, device).run()), strict=True)):
        photo, matrix = photos[place].astype(float), matrices[place]
        wanted = [photo[..., orders[place]], (photo + colors[place, ::-1]) / 2]
        assert_near(results, [*wanted, projected(photo, matrix), projected(photo, matrix, order=0)], 0.505)


@pytest.mark.parametrize(
    ("fill", "colors"),
    [
        ([300], [255] * 5),
        ([1, 2, 3], [[1, 2, 3]] * 5),
        ([1, 2, 3, 4], [1, 1, 3, 4, 4]),
        (range(12), np.arange(12).reshape(4, 3)[[0, 0, 2, 3, 3]]),
        (range(15), np.arange(15).reshape(5, 3)),
    ],
)
def test_erase_takes_other_boxes_for_each_sample(fill, colors, root, photos):
    anchors, wanted = [[0, 1], [9, 9], [-2, 5], [7, 2], [59, 30]], [photo.copy() for photo in photos]
    for place, (x, y), color in zip([0, 0, 2, 3, 3], anchors, colors, strict=True):
        wanted[place][y : y + 6, max(x, 0) : x + 4] = color
    options = {"anchor": anchors, "shape": [4, 6] * 5, "num_boxes": [2, 0, 1, 2], "fill_value": fill}
    assert_near(through(root, lambda x: fn.erase(x, **options)), wanted)


def test_remap_takes_one_pair_of_tables_or_one_for_each_sample(root, photos, device):
    x, y = np.random.uniform(-3, 50, (2, 4, 48, 61))

    def define():
        images, corner = decoded(root, max_decoded_height=48, max_decoded_width=61), np.s_[0, :9, :7]
        small = {"col_remap": x[corner].ravel().tolist(), "row_remap": y[corner], "dest_width": 7, "dest_height": 9}
        return fn.remap(images, col_remap=x, row_remap=y), fn.remap(images, **small, **NEAREST)

    each, shared = map(samples, build(define, 4, device).run())
    wanted = [
        shown(photo / 1, *tables)[: len(photo), : photo.shape[1]] for photo, *tables in zip(photos, x, y, strict=True)
    ]
    assert_near(each, wanted, 0.505)
    assert_near(shared, [shown(photo, x[0, :9, :7], y[0, :9, :7], 0) for photo in photos])


def faded(first, second):
    x, y = places(first)
    weights = np.exp(-((x - first.shape[1] // 2) ** 2 + (y - first.shape[0] // 2) ** 2) / (2 * 9**2))[..., None]
    return weights * first + (1 - weights) * second


def patched(first, second):
    second = second.copy()
    second[25:34, 20:32] = first[3:12, 2:14][: len(second) - 25, : second.shape[1] - 20]
    return second


@pytest.mark.parametrize(
    ("function", "options", "formula", "levels"),
    [
        (fn.non_linear_blend, {"stddev": 9.0}, faded, 0.501),
        (fn.magnitude, {}, lambda a, b: np.hypot(a, b).clip(0, 255), 0.5),
        (fn.phase, {}, lambda a, b: np.arctan2(a, b) * 255 / 1.570796 - 0.5, 0.501),
        (fn.bitwise_ops, {"op": types.BITWISE_AND}, np.bitwise_and, 0),
        (fn.bitwise_ops, {"op": types.BITWISE_OR}, np.bitwise_or, 0),
        (fn.bitwise_ops, {"op": types.BITWISE_XOR}, np.bitwise_xor, 0),
        (fn.crop_and_patch, {"crop_roi": [2, 3, 12, 9], "patch_roi": [20, 25, 12, 9]}, patched, 0),
    ],
)
def test_the_functions_of_two_images(function, options, formula, levels, root, photos, device):
    results = through(root, lambda x: function(x, fn.flip(x, horizontal=1), **options), device)
    assert_near(results, [formula(photo.astype(int), photo[:, ::-1].astype(int)) for photo in photos], levels)


def test_crop_and_patch_gives_the_sizes_of_the_second(root, photos):
    results = through(root, lambda x: fn.crop_and_patch(x, fn.crop(x, crop=(6, 7)), crop_roi=[20, 21, 9, 9]))
    assert_near(results, [photo[21:27, 20:27] for photo in photos])


def test_ricap_joins_four_samples(root, photos, device):
    partners, regions = (
        [[1, 2, 3, 0], [0, 0, 2, 2], [3, 2, 1, 0], [2, 3, 0, 1]],
        [1, 2, 10, 8, 5, 6, 20, 8, 0, 3, 10, 12, 9, 4, 20, 12],
    )
    results = through(
        root, lambda x: fn.ricap(fn.crop(x, crop=(20, 30)), permutation=partners, crop_rois=regions), device
    )
    for result, (a, b, c, d) in zip(results, [[photos[place] for place in own] for own in partners], strict=True):
        rows = np.hstack([a[2:10, 1:11], b[6:14, 5:25]]), np.hstack([c[3:15, :10], d[4:16, 9:29]])
        assert_near([result], [np.vstack(rows)])


def compressed(image, factor):
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG", quality=50)
    luma_table, chroma_table = (np.reshape(each, (8, 8)) for each in Image.open(file).quantization.values())

    def rounded(plane, table):
        steps, result = (table * factor).clip(1, 255), np.empty_like(plane)
        for row, column in np.ndindex(len(plane) // 8, plane.shape[1] // 8):
            block = np.s_[8 * row : 8 * row + 8, 8 * column : 8 * column + 8]
            result[block] = fft.idctn((fft.dctn(plane[block], norm="ortho") / steps).round() * steps, norm="ortho")
        return result

    height, width, channels = image.shape
    planes = np.pad(image, [(0, -height % 16), (0, -width % 16), (0, 0)], "edge").transpose(2, 0, 1) - 128.0
    if channels == 1:
        return (rounded(planes[0], luma_table)[:height, :width, None] + 128).clip(0, 255)
    red, green, blue = planes
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    halved = (
        each.reshape(len(luma) // 2, 2, -1, 2).mean((1, 3)) for each in ((blue - luma) / 1.772, (red - luma) / 1.402)
    )
    (cb, cr), y = (np.kron(rounded(each, chroma_table), np.ones((2, 2))) for each in halved), rounded(luma, luma_table)
    return (np.dstack([y + 1.402 * cr, y - 0.344136 * cb - 0.714136 * cr, y + 1.772 * cb])[:height, :width] + 128).clip(
        0, 255
    )


@pytest.mark.parametrize(
    ("quality", "factor", "color"), [(23, 50 / 23, types.RGB), (77, 0.46, types.RGB), (23, 50 / 23, types.GRAY)]
)
def test_jpeg_compression_distortion_rounds_the_coefficients_and_cuts_the_levels(quality, factor, color, root, device):
    def define():
        images = fn.flip(decoded(root, output_type=color))
        return images, fn.jpeg_compression_distortion(images, quality=quality)

    images, results = map(samples, build(define, 4, device).run())
    assert_near(results, [compressed(image, factor) - 0.5 for image in images], 0.501)


def test_statistics_are_of_each_channel_and_of_all_without_the_padding(root, photos, device):
    def define(**options):
        images = decoded(root, **options)
        means = fn.tensor_mean(images)
        spreads = fn.tensor_stddev(images, mean_tensor=means)
        return fn.tensor_sum(images), fn.tensor_min(images), fn.tensor_max(images), means, spreads

    outputs = build(define, 4, device).run()
    assert [output.dtype() for output in outputs] == ["float32", "uint8", "uint8", "float32", "float32"]
    for output, measure in zip(outputs, (np.sum, np.min, np.max, np.mean, np.std), strict=True):
        assert_near(samples(output), [[*measure(photo, (0, 1)), measure(photo)] for photo in photos], 1e-4)
    greys = samples(build(lambda: decoded(root, output_type=types.GRAY)).run()[0])
    *_, spreads = build(lambda: define(output_type=types.GRAY), 4, device).run()
    assert spreads.dimensions() == [4, 1]
    assert_near(samples(spreads), [[grey.std()] for grey in greys], 1e-4)


def test_log_takes_magnitudes_and_keeps_zero_finite(tmp_path, device):
    np.save(tmp_path / "a.npy", np.array([0, -2, 0.5], np.float32))
    np.save(tmp_path / "b.npy", np.array([7], np.float32))
    [output] = build(lambda: fn.log(fn.readers.numpy(file_root=tmp_path)), 2, device).run()
    output.copy_data(found := np.empty((2, 3), np.float32))
    assert_near(found, np.log([[2.0**-149, 2, 0.5], [7, 1, 1]]), 1e-5)


def test_python_function_gets_the_padded_batch_and_keeps_the_samples_sizes(root, photos, device):
    def halve(batch):
        assert (batch.shape, batch.dtype, batch[0, 37:].any()) == ((4, 50, 64, 3), np.uint8, False)
        batch //= 2
        return batch + 1

    def define():
        images = decoded(root, max_decoded_height=50, max_decoded_width=64)
        halved = fn.python_function(images, function=halve, dtype=types.UINT8, layout=types.NHWC)
        corners = fn.python_function(images, function=lambda x: x[:, 4::-1, :6, 0] / 4, output_dims=(5, 6))
        return fn.flip(halved, vertical=1), corners, images

    halved, corners, images = build(define, 4, device).run()
    assert_near(samples(halved), [photo[::-1] // 2 + 1 for photo in photos])
    assert (corners.dimensions(), corners.dtype()) == ([4, 5, 6], "float32")
    assert_near(samples(corners), [photo[4::-1, :6, 0] / 4 for photo in photos])
    assert_near(samples(images), photos)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: fn.dilate(x, kernel_size=4), "kernel_size must be odd"),
        (lambda x: fn.gaussian_filter(x, border_type=types.ZERO), "border_type must be one of types.REPLICATE"),
        (lambda x: fn.color_cast(x, rgb=[1, 2]), "rgb must have 3 numbers, or 3 for each of 4 samples, not 2"),
        (lambda x: fn.color_cast(x, rgb=[1, 2, 256]), "each of rgb must be .* not 256"),
        (lambda x: fn.threshold(x, min=None, max="high"), "min must be a list of finite numbers, not None"),
        (lambda x: fn.channel_permute(x, permutation=[0, 1, 1.5]), "whole numbers, not 1.5"),
        (lambda x: fn.color_jitter(fn.color_to_greyscale(x)), "color_jitter takes images of three channels, not 1"),
        (lambda x: fn.phase(x, fn.color_to_greyscale(x)), "phase needs the same channels"),
        (lambda x: fn.magnitude(x, fn.crop(x, crop=(9, 9))), "0000/image.jpg has 37 x 52 pixels, but the one"),
        (lambda x: fn.bitwise_ops(x, x), "op must be one of types.BITWISE_AND"),
        (lambda x: fn.bitwise_ops(x, op=types.BITWISE_OR), "takes two tensors for types.BITWISE_OR"),
        (lambda x: fn.crop_and_patch(x, x, crop_roi=[30, 0, 9, 9]), r"0001/image.jpg .* \[30, 0, 9, 9\] of crop_roi"),
        (lambda x: fn.ricap(x, permutation=[0, 1, 2, 4], crop_rois=[1] * 16), "each of permutation must be"),
        (lambda x: fn.ricap(x, permutation=range(4), crop_rois=range(16)), "crop_rois must fit together"),
        (lambda x: fn.ricap(x, permutation=range(4), crop_rois=[9] * 16), "0000/image.jpg is larger than the 18 x 18"),
        (lambda x: fn.ricap(x, permutation=range(4), crop_rois=[0, 0, 32, 32] * 4), "0001/image.jpg .* of crop_rois"),
        (lambda x: fn.erase(x, anchor=[1], shape=[1, 1], num_boxes=[1], fill_value=[0]), "anchor must have two"),
        (lambda x: fn.erase(x, anchor=[1, 1], shape=[1, 1], num_boxes=[1], fill_value=[0, 1]), "fill_value has 2"),
        (lambda x: fn.remap(x, dest_width=2, dest_height=2, col_remap=[0] * 4), "row_remap must have 4 numbers"),
        (lambda x: fn.tensor_stddev(x, mean_tensor=x), r"mean_tensor must have \(4,\) values"),
        (lambda x: fn.python_function(x, function=len), "starts with .*0000/image.jpg, .* must return an array of"),
        (lambda x: fn.python_function(x, function=np.ravel, output_dims=[3]), r"array of \(4, 3\), not one of"),
        (lambda x: fn.snow(x, snow=2.0, dark_mode=0), "snow must be"),
    ],
)
def test_a_mistake_is_named(step, message, root):
    with pytest.raises((ValueError, TypeError), match=message):
        through(root, step)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: fn.color_jitter(x, brightness=1.2), "brightness=1.2 has no effect"),
        (
            lambda x: fn.crop_and_patch(x, x, crop_roi=[0, 0, 4, 4], patch_roi=[0, 0, 8, 8]),
            "size in patch_roi has no effect",
        ),
        (lambda x: fn.bitwise_ops(x, fn.flip(x), op=types.BITWISE_NOT), "second input has no effect"),
        (lambda x: fn.tensor_sum(x, output_layout=types.NCHW), "output_layout=types.NCHW has no effect"),
    ],
)
def test_what_cannot_be_honoured_warns(step, message, root):
    with pytest.warns(UserWarning, match=message):
        through(root, step)
