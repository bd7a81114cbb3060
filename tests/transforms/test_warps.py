"""The warps, against torchvision's tensor kernels; bicubic ones against Pillow."""

import math
import random

import numpy as np
import pytest
import torch
from PIL import Image
from references import DTYPES, SIZES, assert_within_a_level, at_ties, check, ragged, sample, white, widened
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as V

from torch_rocal import ImageBatch
from torch_rocal.transforms import functional as F

MODES = ["nearest", "bilinear", "bicubic"]


def theirs(function):
    def reference(image, interpolation, fill, **arguments):
        arguments["interpolation"] = InterpolationMode(interpolation)
        if interpolation == "bicubic":
            fills = [fill or 0] * 3 if not isinstance(fill, list) else fill * 3
            planes = [Image.fromarray(plane.numpy()) for plane in widened(image)]
            results = [function(plane, fill=fills[number], **arguments) for number, plane in enumerate(planes)]
            return torch.from_numpy(np.stack(results))

        def warp():
            return function(widened(image), fill=fill, **arguments)

        return at_ties(warp) if interpolation == "nearest" else warp()

    return reference


def manner(interpolation, **more):
    def draw(rng, image):
        values = [rng.randint(0, 255) * white(image.dtype) / 255 for _ in image]
        return {"interpolation": interpolation, "fill": rng.choice([None, 0, values[0], values]), **more}

    return draw


def center(rng, image):
    return {"center": [rng.uniform(0, image.shape[2]), rng.uniform(0, image.shape[1])]}


def affine_arguments(rng, image):
    return {
        "angle": rng.uniform(-180, 180),
        "translate": [rng.uniform(-0.2, 0.2) * side for side in image.shape[:0:-1]],
        "scale": rng.uniform(0.6, 1.7),
        "shear": [rng.uniform(-30, 30), rng.uniform(-30, 30)],
    }


def corners(rng, image):
    _, height, width = image.shape
    box = [(0, 0), (width, 0), (width, height), (0, height)]
    return {
        name: [[x + rng.uniform(-0.2, 0.2) * width, y + rng.uniform(-0.2, 0.2) * height] for x, y in box]
        for name in ("startpoints", "endpoints")
    }


@pytest.mark.parametrize("mode", MODES)
def test_affine(device, mode):
    check(F.affine, theirs(V.affine), affine_arguments, device, fixed=manner(mode))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("expand", [False, True])
def test_rotate(device, mode, expand):
    def draw(rng, image):
        return {"angle": rng.uniform(-400, 400)}

    check(F.rotate, theirs(V.rotate), draw, device, fixed=manner(mode, expand=expand), clips=not expand)


@pytest.mark.parametrize("mode", MODES)
def test_perspective(device, mode):
    check(F.perspective, theirs(V.perspective), corners, device, fixed=manner(mode))


def assert_each_agrees(name, images, drawn, device, **options):
    given = {key: [each[key] for each in drawn] for key in drawn[0]}
    results = getattr(F, name)(ragged(images, device), **given, **options)
    for result, image, arguments in zip(results, images, drawn, strict=True):
        expected = theirs(getattr(V, name))(image, **arguments, **options)
        assert_within_a_level(result, expected, (name, image.shape, arguments, options))


@pytest.mark.parametrize("mode", MODES)
def test_warps_about_a_center_and_by_coefficients(device, mode):
    rng, images = random.Random(mode), [sample(*size) for size in SIZES]
    options = {"interpolation": mode, "fill": [200, 0, 90]}
    drawn = [affine_arguments(rng, image) | center(rng, image) for image in images]
    assert_each_agrees("affine", images, drawn, device, **options)
    drawn = [{name: each[name] for name in ("angle", "center")} for each in drawn]
    for expand in (False, True):
        assert_each_agrees("rotate", images, drawn, device, expand=expand, **options)
    spreads = zip([1, 0, 0, 0, 1, 0, 0, 0], [0.3, 0.3, 2, 0.3, 0.3, 2, 0.01, 0.01], strict=True)
    rows = zip(*[[mean + rng.uniform(-most, most) for _ in images] for mean, most in spreads], strict=True)
    drawn = [{"coefficients": list(row)} for row in rows]
    assert_each_agrees("perspective", images, drawn, device, startpoints=None, endpoints=None, **options)


@pytest.mark.parametrize("expand", [False, True])
def test_right_angles(device, expand):
    images = [sample(*size) for size in [(1, 1), (4, 4), (4, 7), (5, 7), (6, 4)] for _ in range(6)]
    drawn = [{"angle": angle} for angle in [0, 90, 180, 270, -90, 360] * 5]
    for mode in MODES[:2]:
        assert_each_agrees("rotate", images, drawn, device, interpolation=mode, fill=7, expand=expand)
    about_a_corner = [each | {"center": [1, 2]} for each in drawn]
    assert_each_agrees("rotate", images, about_a_corner, device, interpolation="bilinear", fill=7, expand=expand)


def test_expanded_sizes_are_torchvisions():
    rng = random.Random(0)
    images = [torch.zeros(1, rng.randint(1, 70), rng.randint(1, 70), dtype=torch.uint8) for _ in range(300)]
    angles = [rng.choice([rng.uniform(-180, 180), 30, 45, -60]) for _ in images]
    expected = [
        list(V.rotate(image, angle, expand=True).shape[1:]) for image, angle in zip(images, angles, strict=True)
    ]
    assert F.rotate(ragged(images, "cpu"), angles, expand=True).sizes.tolist() == expected


def test_an_expanded_batch_is_a_tensor_if_it_has_one_angle():
    images = torch.zeros(2, 3, 8, 12)
    for angle in (30, 30.0, np.float32(30), torch.tensor(30)):
        assert F.rotate(images, angle, expand=True).shape == V.rotate(images, 30, expand=True).shape
    assert isinstance(F.rotate(images, [30, 30], expand=True), ImageBatch)


def test_a_clip_can_be_expanded_about_a_center(device):
    clips = torch.stack([sample(6, 9, seed=seed) for seed in range(4)]).unflatten(0, (2, 2))
    arguments = (20, InterpolationMode.BILINEAR, True, [2, 1])
    assert_within_a_level(F.rotate(clips.to(device), *arguments), V.rotate(clips, *arguments))


@pytest.mark.parametrize("shear", [12, 12.0, [12.0], np.float32(12)], ids=repr)
def test_each_form_of_shear(shear):
    image, mode = sample(9, 12), InterpolationMode.BILINEAR
    expected = V.affine(image, 10, [1, 2], 1.0, shear, mode)
    assert_within_a_level(F.affine(image, 10, [1, 2], 1, shear, mode), expected)


@pytest.mark.parametrize("mode", MODES[:2])
def test_elastic(device, mode):
    def reference(image, displacement, **options):
        return theirs(V.elastic)(image, displacement=displacement, **options)

    rng = random.Random(0)
    for dtype in DTYPES:
        for channels, size in [(3, (9, 33)), (1, (33, 4)), (3, (1, 1))]:
            images, fields = (
                torch.stack([sample(*size, dtype, channels, n) for n in range(2)]),
                torch.randn(2, *size, 2),
            )
            options = manner(mode)(rng, images[0])
            results = F.elastic(images.to(device), (fields / 4).to(device), **options)
            for result, image, field in zip(results, images, fields / 4, strict=True):
                assert_within_a_level(result, reference(image, field[None], **options), (dtype, size, options))
    clips = torch.stack([sample(6, 9, seed=seed) for seed in range(4)]).unflatten(0, (2, 2))
    fields, options = torch.randn(2, 6, 9, 2, dtype=torch.float64) / 4, {"interpolation": mode, "fill": None}
    for result, clip, field in zip(F.elastic(clips.to(device), fields, **options), clips, fields, strict=True):
        assert_within_a_level(result, reference(clip, field[None], **options))
    for batch in (clips, clips[0], clips[0, 0]):
        result = F.elastic(batch.to(device), fields[:1], **options)
        assert_within_a_level(result, reference(batch, fields[:1], **options))
    result = F.elastic(ragged(clips[0], device), fields[:1], **options).to_padded()
    assert_within_a_level(result, reference(clips[0], fields[:1], **options))
    assert F.elastic(clips[0, :0].to(device), fields[:1]).shape == (0, 3, 6, 9)


def test_bicubic_elastic_is_pillows_warp_by_the_same_map(device):
    image, (a, b, c, d, e, f) = sample(9, 14), (0.913, 0.21, -1.337, -0.17, 1.119, 0.771)
    y, x = torch.meshgrid(torch.arange(9) + 0.5, torch.arange(14) + 0.5, indexing="ij")
    field = torch.stack([(a * x + b * y + c - x) / 7, (d * x + e * y + f - y) / 4.5], dim=2)
    expected = V.to_pil_image(image).transform(
        (14, 9), Image.AFFINE, (a, b, c, d, e, f), Image.BICUBIC, fillcolor="red"
    )
    assert_within_a_level(F.elastic(image.to(device), field[None], "bicubic", [255, 0, 0]), V.pil_to_tensor(expected))


def test_a_flat_area_keeps_its_level(device):
    levels = torch.arange(0, 256, 17, dtype=torch.uint8, device=device).view(-1, 1, 1, 1)
    for mode in MODES:
        assert (F.affine(levels.expand(-1, 1, 16, 16), 17, [0.3, 0.1], 2.3, 0, mode) == levels).all(), mode


def test_places_stay_accurate_far_from_the_origin(device):
    image = sample(3, 2500)
    arguments = (0.03, [0.3, 0.1], 1.01, [5.0, 0.0], InterpolationMode.BILINEAR)
    expected = V.affine(image.double() / 255, *arguments)
    assert_within_a_level(F.affine(image.to(device), *arguments), expected)


IMAGES = torch.zeros(3, 3, 8, 8, dtype=torch.uint8)
SQUARE = [[0, 0], [7, 0], [7, 7], [0, 7]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.affine(IMAGES, 0, [0, 0], 0, 0), "scale"),
        (lambda: F.affine(IMAGES, math.inf, [0, 0], 1, 0), "angle"),
        (lambda: F.affine(IMAGES, 0, [0, 0, 0], 1, 0), "translate"),
        (lambda: F.affine(IMAGES, 0, [0, 0], 1, [1, 2, 3]), "shear"),
        (lambda: F.rotate(IMAGES, 10, "lanczos"), "interpolation"),
        (lambda: F.rotate(IMAGES, 10, fill=[1, 2]), "fill"),
        (lambda: F.rotate(IMAGES, 10, fill=300), "fill"),
        (lambda: F.rotate(IMAGES, torch.ones(3, requires_grad=True)), "angle requires grad"),
        (lambda: F.perspective(IMAGES, None, None), "either"),
        (lambda: F.perspective(IMAGES, SQUARE, SQUARE, coefficients=[1, 0, 0, 0, 1, 0, 0, 0]), "either"),
        (lambda: F.perspective(IMAGES, SQUARE[:3], SQUARE), "startpoints"),
        (lambda: F.perspective(IMAGES, SQUARE, [[0, 0], [1, 1], [5, 5], [0, 7]]), "endpoints.*one line"),
        (lambda: F.elastic(IMAGES, torch.zeros(2, 8, 8, 2)), "displacement"),
        (lambda: F.elastic(IMAGES, torch.zeros(1, 8, 9, 2)), "displacement"),
        (lambda: F.elastic(IMAGES, torch.zeros(1, 8, 8, 2, requires_grad=True)), "displacement requires grad"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
