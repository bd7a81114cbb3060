"""rocAL's effects, against their formulas. Those take (C, H, W) arrays of levels, in double precision."""

import colorsys
import functools
import math

import numpy as np
import pytest
import torch
from distributions import assert_alike, assert_frequencies, assert_same_ends
from references import DTYPES, SIZES, assert_within_a_level, check, in_levels, ragged, sample, white

from torch_rocal import transforms as T
from torch_rocal.transforms import functional as F


def by_formula(formula):
    def reference(image, **arguments):
        if arguments.get("fill") is not None:
            arguments["fill"] = np.array(arguments["fill"]) * 255 / white(image.dtype)
        results = formula(in_levels(image).numpy(), **arguments)
        return [torch.from_numpy(each.clip(0, 255) / 255) for each in np.reshape(results, (-1, *results.shape[-3:]))]

    return reference


def twisted(x, brightness=1, offset=0, hue=0, saturation=1):
    def change(pixel):
        h, s, v = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((h + hue / 360) % 1, min(s * saturation, 1), v)

    if len(x) == 3:
        x = np.array([change(pixel) for pixel in x.reshape(3, -1).T.tolist()]).T.reshape(x.shape)
    return x * brightness + offset


def vignetted(x, strength):
    _, height, width = x.shape
    down, across = np.mgrid[:height, :width]
    distances, radius = np.hypot(down - (height - 1) / 2, across - (width - 1) / 2), max(height, width) / 2
    return x * np.exp(-strength * distances**2 / (4 * radius**2))


def box_blurred(x, kernel_size):
    width, height = kernel_size
    padded = np.pad(x, [(0, 0), (height // 2,) * 2, (width // 2,) * 2], "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, (height, width), (1, 2)).mean((3, 4))


def pixelated(x, percent):
    for axis in (1, 2):
        length = x.shape[axis]
        cells = max(math.floor(length * (100 - percent) / 100), 1)
        places = (np.arange(cells) + 0.5) * length / cells - 0.5
        small = np.apply_along_axis(functools.partial(np.interp, places, np.arange(length)), axis, x)
        x = small.take((2 * np.arange(length) + 1) * cells // (2 * length), axis)
    return x


def uniform(**spans):
    return lambda rng, image: {name: rng.uniform(*span) for name, span in spans.items()}


FORMULAS = {
    "brightness": (lambda x, factor, offset: x * factor + offset, uniform(factor=(0, 2), offset=(-40, 40))),
    "contrast": (lambda x, factor, center: (x - center) * factor + center, uniform(factor=(0, 2), center=(40, 200))),
    "exposure": (lambda x, stops: x * 2**stops, uniform(stops=(-3, 3))),
    "color_twist": (twisted, uniform(brightness=(0.5, 1.5), offset=(-20, 20), hue=(-800, 800), saturation=(0, 3))),
    "color_temperature": (
        lambda x, warmth: x + np.array([warmth, 0, -warmth]).reshape(3, 1, 1) if len(x) == 3 else x,
        uniform(warmth=(-90, 90)),
    ),
    "vignette": (vignetted, uniform(strength=(0, 9))),
    "pixelate": (pixelated, lambda rng, image: {"percent": rng.choice([0, 50, 100, *rng.sample(range(100), 5)])}),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_functions_follow_their_formulas(device, name):
    formula, draw = FORMULAS[name]
    check(getattr(F, name), by_formula(formula), draw, device)


def test_box_blur(device):
    def sides(rng, image):
        return {"kernel_size": [rng.choice([1, 3, 3, 5, 27]), rng.choice([1, 3, 3, 5, 27])]}

    check(F.box_blur, by_formula(box_blurred), uniform(), device, fixed=sides)


def test_blend(device):
    for dtype in DTYPES:
        for channels in (1, 3):
            first, second = ([sample(*size, dtype, channels, seed) for size in SIZES] for seed in range(2))
            ratios = torch.linspace(0, 1, len(SIZES))
            results = F.blend(ragged(first, device), ragged(second, device), ratios)
            for result, a, b, ratio in zip(results, first, second, ratios, strict=True):
                assert_within_a_level(result, (ratio * in_levels(a) + (1 - ratio) * in_levels(b)) / 255, dtype)
    first, second = torch.stack([sample(6, 9, seed=seed) for seed in range(8)]).unflatten(0, (2, 2, 2))
    for index in (slice(None), 0, (0, 0), slice(0)):
        a, b = first[index], second[index].mT.contiguous().mT
        for blend in (functools.partial(F.blend, ratio=0.3), T.Blend(0.3)):
            assert_within_a_level(blend(a.to(device), b.to(device)), (0.3 * a + 0.7 * b) / 255, index)
    for other in (second[0, :1], second[0].float(), second[0, :, :1], second[0, :, :, 1:], second):
        with pytest.raises(ValueError, match=r"same count|to combine it with"):
            F.blend(first[0].to(device), other.to(device), 0.5)


def sampled(x, across, down, interpolation, fill):
    """Places count from the first pixel's middle. It gives a result for each way in which a tie may fall."""
    _, height, width = x.shape
    outside = np.reshape(0 if fill is None else fill, (-1, 1, 1))

    def once(across, down):
        inside = (across >= -0.5) & (across < width - 0.5) & (down >= -0.5) & (down < height - 0.5)
        total = cover = 0
        for row in np.floor(down) + np.arange(-1, 3).reshape(4, 1, 1):
            for column in np.floor(across) + np.arange(-1, 3).reshape(4, 1, 1):
                weight = KERNELS[interpolation](np.abs(row - down)) * KERNELS[interpolation](np.abs(column - across))
                rows, columns = row.clip(0, height - 1).astype(int), column.clip(0, width - 1).astype(int)
                weight = weight * (inside if interpolation == "bicubic" else (rows == row) & (columns == column))
                total, cover = total + weight * x[:, rows, columns], cover + weight
        # Torchvision's bilinear edge fades twice where there is a fill.
        return total if fill is None else (total - outside) * cover + outside

    nudges = [(0, 0)] if interpolation == "bilinear" else [(u, v) for u in (-1e-4, 1e-4) for v in (-1e-4, 1e-4)]
    return np.stack([once(across + u, down + v) for u, v in nudges])


KERNELS = {
    "nearest": lambda d: d < 0.5,
    "bilinear": lambda d: np.maximum(1 - d, 0),
    "bicubic": lambda d: np.where(d < 1, d**3 - 2 * d**2 + 1, 4 - 8 * d + 5 * d**2 - d**3),  # Keys's, with a = -1.
}


def fisheye(x, **manner):
    _, height, width = x.shape
    down, across = np.mgrid[:height, :width]
    u, v = (across + 0.5) * 2 / width - 1, (down + 0.5) * 2 / height - 1
    radius, angle = np.hypot(u, v), np.arctan2(v, u)
    shown = np.where(radius <= 1, (radius + 1 - np.sqrt(np.maximum(1 - radius**2, 0))) / 2, 99)
    return sampled(
        x, (shown * np.cos(angle) + 1) * width / 2 - 0.5, (shown * np.sin(angle) + 1) * height / 2 - 0.5, **manner
    )


def lens_correction(x, camera_matrix, distortion_coeffs, **manner):
    (fx, cx, fy, cy), (k1, k2, p1, p2, k3) = camera_matrix, distortion_coeffs
    down, across = np.mgrid[: x.shape[1], : x.shape[2]]
    u, v = (across - cx) / fx, (down - cy) / fy
    r2 = u**2 + v**2
    radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    bent = u * radial + 2 * p1 * u * v + p2 * (r2 + 2 * u**2), v * radial + p1 * (r2 + 2 * v**2) + 2 * p2 * u * v
    return sampled(x, bent[0] * fx + cx, bent[1] * fy + cy, **manner)


def warp_affine(x, matrix, size=None, **manner):
    (a, b, c, d, e, f), (height, width) = matrix, size or x.shape[1:]
    down, across = np.mgrid[:height, :width]
    u, v = across - (width - 1) / 2, down - (height - 1) / 2
    return sampled(x, a * u + b * v + c + (x.shape[2] - 1) / 2, d * u + e * v + f + (x.shape[1] - 1) / 2, **manner)


def lens(rng, image):
    camera = [side * rng.uniform(*span) for side in image.shape[:0:-1] for span in [(0.6, 1.2), (0.3, 0.7)]]
    return {"camera_matrix": camera, "distortion_coeffs": [rng.uniform(-0.3, 0.3) for _ in range(5)]}


def matrix(rng, image):
    return {"matrix": [entry + rng.uniform(-0.6, 0.6) for entry in (1, 0, 1, 0, 1, -1)]}


@pytest.mark.parametrize(
    ("formula", "draw"),
    [(fisheye, uniform()), (lens_correction, lens), (warp_affine, matrix)],
    ids=["fisheye", "lens_correction", "warp_affine"],
)
def test_warps_follow_their_formulas(device, formula, draw):
    def manner(rng, image):
        interpolation = rng.choice(list(KERNELS))
        if image.is_floating_point() and interpolation == "bicubic":  # Its overshoot is clamped for uint8 alone.
            interpolation = "bilinear"
        fill = rng.choice([None, [rng.randint(0, 255) * white(image.dtype) / 255 for _ in image]])
        return {"interpolation": interpolation, "fill": fill}

    check(getattr(F, formula.__name__), by_formula(formula), draw, device, fixed=manner)


def test_warp_affine_to_a_size_gives_a_tensor(device):
    images, arguments = [sample(*size) for size in SIZES], {"matrix": [1.1, 0.2, 1.3, -0.3, 0.9, -0.4], "size": (6, 35)}
    results = F.warp_affine(ragged(images, device), **arguments)
    assert results.shape == (len(images), 3, 6, 35)
    for result, image in zip(results, images, strict=True):
        assert_within_a_level(result, by_formula(warp_affine)(image, interpolation="bilinear", fill=None, **arguments))


LENS = {"camera_matrix": [20, 9, 15, 7], "distortion_coeffs": [0.2, -0.1, 0.03, 0.05, 0.1]}
CLASSES = [
    (T.Brightness(1.3, -20), lambda x: x * 1.3 - 20),
    (T.Contrast(1.6, 70), lambda x: (x - 70) * 1.6 + 70),
    (T.Exposure(), lambda x: x * 2**0.5),
    (T.Gamma(), lambda x: 255 * (x / 255) ** 0.5),
    (T.Hue(-100), lambda x: twisted(x, hue=-100)),
    (T.Saturation(1.8), lambda x: twisted(x, saturation=1.8)),
    (T.ColorTwist(0.8, 12, 75, 0.4), lambda x: twisted(x, 0.8, 12, 75, 0.4)),
    (T.ColorTemperature(), lambda x: x + np.array([50, 0, -50]).reshape(3, 1, 1)),
    (T.BoxBlur(), lambda x: box_blurred(x, (3, 3))),
    (T.BoxBlur((7, 3)), lambda x: box_blurred(x, (7, 3))),
    (T.Vignette(), lambda x: vignetted(x, 0.5)),
    (T.Pixelate(), lambda x: pixelated(x, 50)),
    (T.FishEye(), lambda x: fisheye(x, interpolation="nearest", fill=None)),
    (T.LensCorrection(**LENS), lambda x: lens_correction(x, **LENS, interpolation="bilinear", fill=None)),
    (
        T.WarpAffine([1, 0.2, 3, -0.1, 0.9, -2], (9, 30), "nearest"),
        lambda x: warp_affine(x, [1, 0.2, 3, -0.1, 0.9, -2], (9, 30), interpolation="nearest", fill=None),
    ),
]


def test_classes_follow_the_formulas(device):
    for transform, formula in CLASSES:
        for image in (sample(14, 19), sample(14, 19, torch.float32)):
            assert_within_a_level(transform(image.to(device)), by_formula(formula)(image), transform)


def hue_in_degrees(pixels):
    return torch.tensor([colorsys.rgb_to_hsv(*pixel)[0] * 360 for pixel in pixels.tolist()])


# The transform, a pixel, how to read the parameters off what it becomes, and their ranges.
DRAWN = [
    (T.Brightness(), [0, 0.4, 0], lambda p: [(p[:, 1] - p[:, 0]) / 0.4, p[:, 0] * 255], [(0.1, 1.95), (0, 25)]),
    (T.Contrast(center=75), [0.5] * 3, lambda p: [(p[:, 0] * 255 - 75) / 52.5], [(0.1, 1.95)]),
    (T.Contrast(0), [0.5] * 3, lambda p: [p[:, 0] * 255], [(60, 90)]),
    (T.Exposure((-2, 1)), [0.25] * 3, lambda p: [(p[:, 0] * 4).log2()], [(-2, 1)]),
    (T.Gamma((0.5, 2)), [0.5] * 3, lambda p: [-p[:, 0].log2()], [(0.5, 2)]),
    (T.Hue((-100, 40)), [0, 1, 0], lambda p: [hue_in_degrees(p) - 120], [(-100, 40)]),
    (T.Saturation((0.2, 1.9)), [1, 0.5, 0.5], lambda p: [2 - 2 * p[:, 1]], [(0.2, 1.9)]),
    (
        T.ColorTwist((0.5, 1), 0, (10, 70), (0.5, 1.5)),
        [1, 0.5, 0.5],
        lambda p: [p.amax(1), hue_in_degrees(p), 2 - 2 * p.amin(1) / p.amax(1)],
        [(0.5, 1), (10, 70), (0.5, 1.5)],
    ),
    (T.ColorTemperature((-20, 60)), [0.5] * 3, lambda p: [(p[:, 0] - 0.5) * 255], [(-20, 60)]),
    (T.SaltAndPepper(1, 1, (0.2, 0.7)), [0.5] * 3, lambda p: [p[:, 0]], [(0.2, 0.7)]),
    (T.Rain(0), [1] * 3, lambda p: [1 - p[:, 0]], [(0.2, 0.3)]),
    (lambda images: T.Blend()(images, images * 0), [1] * 3, lambda p: [p[:, 0]], [(0.1, 0.9)]),
]


@pytest.mark.parametrize(("transform", "pixel", "read", "spans"), DRAWN)
def test_a_pair_is_drawn_from_evenly_for_each_image(transform, pixel, read, spans):
    images = torch.tensor(pixel, dtype=torch.float32).view(3, 1, 1).expand(4000, 3, 1, 1)
    drawn, (lows, highs) = torch.stack(read(transform(images).flatten(1)), dim=1), torch.tensor(spans).t()
    ours, expected = (drawn - lows) / (highs - lows), torch.rand(4000, len(spans))
    assert_same_ends(ours, expected)
    assert_alike(*[torch.cat([each, each.sum(1, keepdim=True)], dim=1) for each in (ours, expected)])


def places(count, height, width, device):
    down, across = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack([down, across, down + across]).to(device, torch.uint8).expand(count, -1, -1, -1)


def test_jitter_takes_whole_pixels_evenly_from_the_square(device):
    images = places(4, 40, 50, device)
    results = F.jitter(images, [1, 2, 3, 5]).cpu().int()
    assert torch.equal(results[:, 2], results[:, 0] + results[:, 1])
    for moves, side in zip(results - images.cpu(), [1, 2, 3, 5], strict=True):
        reach = range(-(side // 2), side - side // 2)
        assert moves[:2].abs().max() <= side // 2
        inner = map(tuple, moves[:2, 2:-2, 2:-2].flatten(1).t().tolist())
        assert_frequencies(list(inner), {(down, across): 1 for down in reach for across in reach})


def test_jitter_draws_its_side_with_both_ends():
    images = places(400, 16, 16, "cpu")
    moves = (T.Jitter()(images).int() - images)[:, 0].flatten(1)
    assert_frequencies((moves.amax(1) - moves.amin(1) + 1).tolist(), dict.fromkeys([2, 3, 4, 5], 1))


def test_salt_and_pepper_replaces_whole_pixels_at_its_rates(device):
    amounts, shares = [0, 0.1, 0.6, 1], [0.5, 0.25, 0.9, 0]
    for dtype in DTYPES:
        images = torch.full((4, 3, 50, 60), white(dtype) * 0.4, device=device).to(dtype)
        results = in_levels(F.salt_and_pepper(images, amounts, shares, salt=0.8, pepper=0.2)).div(51).round()
        assert (results == results[:, :1]).all()
        for result, amount, share in zip(results, amounts, shares, strict=True):
            chances = {2: 1 - amount, 4: amount * share, 1: amount * (1 - share)}
            assert_frequencies(result[0].flatten().tolist(), chances, dtype)


def test_snow_is_white_flakes_five_pixels_across_at_its_density(device):
    amounts, black = torch.tensor([0, 0.1, 0.5]), torch.zeros(3, 1, 200, 200, device=device)
    light = F.snow(black, amounts).cpu()
    middles = light == 1
    assert light.min() == 0 and not light[0].any()
    alone = torch.nn.functional.avg_pool2d((light[1] > 0).float(), 9, 1, divisor_override=1) <= 25
    flakes = [light[1, 0, y : y + 9, x : x + 9] for _, y, x in (middles[1, :, 4:-4, 4:-4] & alone).nonzero().tolist()]
    flake = torch.stack(flakes).median(0).values
    assert (flake[4] > 0).tolist() == [False] * 2 + [True] * 5 + [False] * 2
    assert torch.equal(flake, flake.t()) and torch.equal(flake, flake.flip(0))
    counts, expected = light.sum((1, 2, 3)) / flake.sum(), amounts * 400
    assert ((counts - expected).abs() <= 3.5 * expected.sqrt()).all()


def test_rain_is_streaks_of_its_shape_at_its_density(device):
    black = torch.zeros(2, 1, 200, 200, device=device)
    for width, height, slant in [(1, 12, 0), (3, 7, 0), (2, 9, 45), (1, 10, -45)]:
        layer = F.rain(black, [0, 0.6], width, height, opacity=1, slant=slant).cpu()
        assert in_levels(layer).round().unique().tolist() == [0, 200] and not layer[0].any()
        wet = layer[1, 0] > 0
        assert abs(wet.sum() / (width * height) - 96) < 3.5 * math.sqrt(96)
        upright = torch.stack([row.roll(-y * slant // 45) for y, row in enumerate(wet)])
        for lines, length in [(upright, width), (upright.t(), height)]:
            edges = torch.nn.functional.pad(lines.int(), (1, 1)).diff().flatten().nonzero().view(-1, 2)
            assert (edges.diff() == length).float().mean() > 0.8, (width, height, slant)


def test_fog_varies_smoothly_by_up_to_a_quarter(device):
    black = torch.zeros(24, 1, 40, 60, device=device)
    density = in_levels(F.fog(black, 0.5, gray=0)) / 230
    assert 0.25 <= density.min() < 0.32 and 0.68 < density.max() <= 0.75 and abs(density.mean() - 0.5) < 0.025
    assert density.flatten(1).std(1).min() > 0.03
    assert max(density.diff(dim=axis).abs().max() for axis in (2, 3)) < 0.065


def seeded(function, *arguments, **options):
    torch.manual_seed(1)
    return function(*arguments, **options)


def gray_of(x):
    return x if len(x) == 1 else (x * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(0, keepdim=True)


def test_weather_blends_with_a_layer_that_does_not_depend_on_the_image(device):
    black = ragged([torch.zeros(1, *size) for size in SIZES], device)
    snow, rain = seeded(F.snow, black, 3), seeded(F.rain, black, 5, opacity=1)
    fog = seeded(F.fog, black, 0.4, gray=0)
    for dtype in DTYPES:
        for channels in (1, 3):
            images = [sample(*size, dtype, channels) for size in SIZES]
            batch = ragged(images, device)
            results = seeded(F.snow, batch, 3), seeded(F.rain, batch, 5, opacity=0.3), seeded(F.fog, batch, 0.4, 0.6)
            for number, x in enumerate(map(in_levels, images)):
                foggy = x.lerp(torch.tensor(230.0).double(), in_levels(fog[number]) / 230)
                expected = (
                    x + (255 - x) * in_levels(snow[number]) / 255,
                    x + 0.3 * (in_levels(rain[number]) - x),
                    foggy.lerp(gray_of(foggy), 0.6),
                )
                for result, wanted in zip(results, expected, strict=True):
                    assert result.dtype == dtype
                    assert_within_a_level(result[number], wanted / 255, (dtype, x.shape))


PROCEDURAL = [
    (T.Jitter(3), lambda x: F.jitter(x, 3)),
    (T.SaltAndPepper(0.3, 0.4, 0.9, 0.1), lambda x: F.salt_and_pepper(x, 0.3, 0.4, 0.9, 0.1)),
    (T.Snow(2), lambda x: F.snow(x, 2)),
    (T.Rain(4, 2, 5, 0.6, 20), lambda x: F.rain(x, 4, 2, 5, 0.6, 20)),
    (T.Fog(0.4, 0.7), lambda x: F.fog(x, 0.4, 0.7)),
    (T.GaussianNoise(0.1, 0.2), lambda x: F.gaussian_noise(x, 0.1, 0.2)),
]
NAMES = [type(transform).__name__ for transform, _ in PROCEDURAL]


@pytest.mark.parametrize(("transform", "function"), PROCEDURAL, ids=NAMES)
def test_noise_differs_between_samples_and_calls_but_repeats_under_a_seed(device, transform, function):
    clips = sample(20, 35).to(device).expand(2, 2, -1, -1, -1)
    for call in (transform, function):
        first, second = seeded(call, clips), call(clips)
        assert torch.equal(seeded(call, clips), first)
        assert not torch.equal(first[0], second[0]) and not torch.equal(first[0], first[1])
        assert torch.equal(first[0, 0], first[0, 1]) == isinstance(transform, T.Fog)
        assert torch.equal(seeded(call, clips[0, 0]), first[0, 0])
        assert call(clips[:0]).shape == (0, *clips.shape[1:])


@pytest.mark.parametrize(("transform", "function"), PROCEDURAL, ids=NAMES)
def test_noisy_classes_pass_on_their_arguments(transform, function):
    images = sample(16, 16, torch.float32).expand(600, -1, -1, -1)

    def features(results):
        changes = results - images
        slanted = changes[..., 3:, 1:] * changes[..., :-3, :-1]
        measures = [changes, changes.abs(), changes.diff(dim=2).abs(), changes.diff(dim=3).abs(), slanted]
        return torch.stack([each.mean((1, 2, 3)) for each in measures], dim=1)

    assert_alike(features(transform(images)), features(function(images)))
