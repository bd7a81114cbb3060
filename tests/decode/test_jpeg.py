"""Our own decoder gives Pillow's pixels, without leaving the work to Pillow."""

import itertools
import random

import pytest
from mutations import segments
from pictures import assert_same, encode, jpeg, picture, pillow_pixels, run_cjpeg, watch_pillow
from PIL import Image

import torch_rocal


@pytest.fixture
def check(device, monkeypatch):
    left_to_pillow = watch_pillow(monkeypatch)

    def check(files, labels=None, mode="RGB", turned=False):
        batch = torch_rocal.decode(files, device=device, mode=mode, apply_exif_orientation=turned)
        assert batch.device == device
        assert_same(batch, [pillow_pixels(file, mode, turned) for file in files], labels)
        assert left_to_pillow == []

    return check


def without(file, marker):
    for found, start, length in reversed(list(segments(file))):
        if found == marker:
            file = file[: start - 4] + file[start + length :]
    return file


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_random_files(check, seed, progressive):
    rng = random.Random(seed)
    settings = [
        {
            "height": rng.randint(1, rng.choice([20, 200])),
            "width": rng.randint(1, rng.choice([20, 300])),
            "seed": rng.randrange(1000),
            "mode": rng.choice(["RGB", "RGB", "RGB", "L", "CMYK"]),
            "quality": rng.choice([1, 20, 50, 75, 90, 98, 100]),
            "subsampling": rng.randrange(3),
            "restart_marker_blocks": rng.choice([0, 0, 1, 3, 40]),
            "optimize": rng.random() < 0.5,
            "progressive": progressive,
        }
        for _ in range(60)
    ]
    check([jpeg(**options) for options in settings], settings)


@pytest.mark.parametrize("subsampling", range(3))
def test_every_small_size(check, subsampling):
    sizes = list(itertools.product([1, 2, 3, 4, 5, 8, 9, 16, 17], repeat=2))
    check([jpeg(*size, subsampling=subsampling) for size in sizes], sizes)


@pytest.mark.parametrize("progressive", [False, True])
def test_files_of_many_chunks(check, progressive):
    check([jpeg(600, 900, seed, quality=97, subsampling=seed, progressive=progressive) for seed in range(3)])


def test_extreme_shapes(check):
    check([jpeg(1, 65500), jpeg(65500, 1), jpeg(9, 20000, progressive=True)])


def test_flat_files_in_which_a_wrong_guess_never_falls_into_step(check):
    flat = Image.new("RGB", (2600, 2600), (10, 200, 90))
    check([encode(flat, subsampling=2), encode(flat.crop((0, 0, 2000, 1200)), progressive=True)])


SAMPLINGS = ["1x2", "4x1", "1x4", "4x2", "3x1", "2x3", "2x2,2x1,1x2", "1x1,2x2,2x2", "2x1,2x1,2x1", "4x1,2x1,1x1"]


@pytest.mark.parametrize("flags", [[], ["-progressive"], ["-restart", "2B"]])
def test_all_sampling_factors(check, cjpeg, flags):
    cases = list(itertools.product(SAMPLINGS, [(1, 1), (5, 4), (37, 61), (64, 96)]))
    check([run_cjpeg(picture(*size), "-sample", sampling, *flags) for sampling, size in cases], cases)


SCRIPTS = [
    "0; 1; 2;",
    "0; 1 2;",
    "2; 0 1;",
    "0 1 2: 0 0 0 0; 0: 1 63 0 0; 1: 1 63 0 0; 2: 1 63 0 0;",
    "0: 0 0 0 2; 1 2: 0 0 0 0; 0: 0 0 2 1; 0: 0 0 1 0; 0: 10 63 0 0; 0: 1 9 0 0; 1: 1 20 0 0; 2: 1 9 0 0;",
    "0 1 2: 0 0 0 0; 0: 1 63 0 3; 0: 1 2 3 2; 0: 3 63 3 2; 0: 1 63 2 1; 0: 1 30 1 0; 1: 1 1 0 1; 1: 2 63 0 0;"
    "1: 1 1 1 0; 2: 1 63 0 0;",
]


@pytest.mark.parametrize("flags", [["-sample", "2x2"], ["-sample", "1x1", "-restart", "5B", "-quality", "97"]])
def test_scan_scripts(check, cjpeg, flags):
    check([run_cjpeg(picture(75, 133), *flags, scans=script) for script in SCRIPTS], SCRIPTS)


def test_extended_files_with_16_bit_quantizers(check, cjpeg):
    file = run_cjpeg(picture(50, 70), "-quality", "3")
    assert 0xC1 in [marker for marker, _, _ in segments(file)]
    check([file])


def test_colour_spaces(check):
    rgb, cmyk = jpeg(30, 41, keep_rgb=True), jpeg(30, 41, mode="CMYK")
    transform = next(start for marker, start, _ in segments(cmyk) if marker == 0xEE) + 11
    ycck = cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    check([rgb, without(rgb, 0xEE), cmyk, without(cmyk, 0xEE), ycck, without(jpeg(30, 41), 0xE0)])


def test_harmless_oddities(check):
    file = jpeg(40, 40)
    check([without(file, 0xC4), file + b"trailing bytes", file[:-2] + b"\xff\xff\xff\xd9", file[:-2] + b"\0\0\xff\xd9"])


@pytest.mark.parametrize("mode", ["BGR", "GRAY"])
def test_modes(check, mode):
    check([jpeg(35, 50, mode=source) for source in ("RGB", "L", "CMYK")], mode=mode)


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("byte_order", "<>")
def test_exif_orientation(check, turned, byte_order):
    files = []
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian, exif[0x0112] = byte_order, orientation
        files.append(jpeg(21, 38, exif=exif))
    check(files, turned=turned)
