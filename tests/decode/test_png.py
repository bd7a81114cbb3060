"""Our own PNG decoder gives Pillow's pixels. The CPU back end leaves that to Pillow."""

import io
import itertools
import os
import random
import struct
import zlib

import cv2
import numpy as np
import pngs
import pytest
import torch
from pictures import assert_same, encode, jpeg, picture, pillow_image, pillow_pixels, watch_pillow, write_folder
from PIL import Image
from pngs import FORMS, GRAY, PALETTE, STRATEGIES, png, png_of, stream_of, with_chunk, with_stream

import torch_rocal
from torch_rocal import transforms as T
from torch_rocal._ops.libraries import EMULATE

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")


@pytest.fixture
def has_kernels(device):
    return device.type != "cpu" or bool(os.environ[EMULATE])


@pytest.fixture
def check(device, has_kernels, monkeypatch):
    left_to_pillow = watch_pillow(monkeypatch)

    def check(files, labels=None, mode="RGB", turned=False, reasons=()):
        left_to_pillow.clear()
        batch = torch_rocal.decode(files, device=device, mode=mode, apply_exif_orientation=turned)
        assert_same(batch, [pillow_pixels(file, mode, turned) for file in files], labels)
        assert sorted(left_to_pillow) == sorted(reasons) or not has_kernels

    return check


@pytest.mark.parametrize("mode", ["RGB", "BGR", "GRAY"])
def test_every_colour_type_depth_and_filter(check, mode):
    cases = list(itertools.product(FORMS, [[0], [1], [2], [3], [4], [3, 4, 2, 1, 0]]))
    check([png(11, 29, *form, filters=filters) for form, filters in cases], cases, mode)


@pytest.mark.parametrize("seed", range(2))
def test_random_files(check, seed):
    rng = random.Random(seed)
    settings = [
        {
            "height": rng.randint(1, rng.choice([10, 150])),
            "width": rng.randint(1, rng.choice([10, 200])),
            **dict(zip(("kind", "depth"), rng.choice(FORMS), strict=True)),
            "seed": rng.randrange(1000),
            "filters": rng.choices(range(5), k=9),
            "piece": rng.choice([1, 100, 8192]),
            "level": rng.randrange(10),
            "strategy": rng.choice(STRATEGIES),
            "memory": rng.randint(4, 9),
            "window": rng.randint(9, 15),
        }
        for _ in range(40)
    ]
    check([png(**options) for options in settings], settings)


def test_several_encoders(check):
    """Pillow's wheels have zlib-ng, OpenCV's defaults are libpng's fastest, and torchvision has libpng's usual ones."""
    from torchvision.io import encode_png

    image = picture(280, 300)
    files = [encode(image, "PNG", **options) for options in ({}, {"optimize": True}, {"compress_level": 1})]
    files += [cv2.imencode(".png", np.array(image))[1].tobytes(), encode(image.quantize(200), "PNG")]
    files += [encode_png(torch.from_numpy(np.array(image)).permute(2, 0, 1)).numpy().tobytes()]
    files += [png(280, 300, level=0), png(280, 300, strategy=zlib.Z_FIXED), png(40, 300, flush_every=901)]
    check(files)


def test_long_runs_and_the_greatest_distance(check):
    noise = np.random.default_rng(0).integers(256, size=(1, 32767), dtype=np.uint8)
    stored = b"\0" + struct.pack("<HH", 32768, 32767) + b"\0" + noise.tobytes()
    # A last block of fixed codes, in which 128 matches of 256 bytes reach 32,768 back. Zlib itself never goes that far.
    bits = "110" + ("11000100" + "10111" + "11101" + "1" * 13) * 128 + "0" * 7
    rows = np.repeat(noise, 2, 0)
    stream = b"\x78\x01" + stored + np.packbits([*map(int, bits)], bitorder="little").tobytes()
    stream += struct.pack(">I", zlib.adler32(pngs.filtered(rows[..., None], 8, [0])))
    stripes = np.indices((300, 700)).sum(0) // 90 % 3
    flat = [png_of(values.astype(np.uint8), PALETTE, filters=[0], level=9) for values in (stripes, 0 * stripes)]
    check([with_stream(png_of(rows, GRAY), stream), *flat])


def test_codes_of_one_length_in_which_a_wrong_guess_never_falls_into_step(check):
    values = np.random.default_rng(0).integers(144, size=(40, 100), dtype=np.uint8)
    codes = "".join(f"{0x30 + byte:08b}" for byte in pngs.filtered(values[..., None], 8, [0]))
    stream = b"\x78\x01" + np.packbits([*map(int, "110" + codes + "0" * 7)], bitorder="little").tobytes()
    file = png_of(values, GRAY, filters=[0])
    check([with_stream(file, stream + stream_of(file)[-4:])])


def test_extreme_shapes(check):
    check([png(1, 65535, GRAY, 1), png(3000, 1), png(1, 1), png(2, 65536, GRAY, 1)], reasons=["too large"])


def test_a_batch_of_many_formats(check):
    image = picture(30, 41)
    files = [jpeg(20, 31), png(33, 20), encode(image, "WEBP"), png(9, 9, PALETTE, 2), jpeg(17, 9, mode="L")]
    check([*files, encode(image, "BMP")], reasons=["not a JPEG or a PNG"] * 2)


def test_transparency_and_metadata_change_no_colour(check):
    packed = zlib.compress(b"text" * 999)
    files = [with_chunk(png(8, 9, PALETTE), b"tRNS", alphas) for alphas in (b"\xff\0", bytes(range(99)))]
    files += [with_chunk(png(8, 9, GRAY, 4), b"tRNS", b"\0\1"), with_chunk(png(8, 9), b"tRNS", bytes(6))]
    others = {b"gAMA": b"\0\0\1\0", b"iCCP": b"p\0\0" + packed, b"zTXt": b"Title\0\0" + packed, b"prVt": b"?"}
    others |= {b"iTXt": b"Title\0\1\0en\0\0" + packed, b"tEXt": b"Title\0text"}
    files += [with_chunk(png(8, 9), *each, last=last) for each in others.items() for last in (False, True)]
    check([*files, with_chunk(png(8, 9), b"PLTE", bytes(6)), png(8, 9) + b"more"])


def test_irregular_files_go_to_pillow(check):
    file, exif, image = png(20, 30), Image.Exif(), picture(20, 30)
    exif[0x0112] = 6
    rows = zlib.decompress(stream_of(file))
    short_palette = [(name, own[:6] if name == b"PLTE" else own) for name, own in pngs.chunks_of(png(9, 9, PALETTE))]
    empty_blocks = stream_of(file)[:2] + b"\0\0\0\xff\xff" * 200 + stream_of(file)[2:]
    cases = [
        (encode(image, "PNG", save_all=True, append_images=[picture(20, 30, 1)]), "animated"),
        (encode(image, "PNG", exif=exif), "EXIF data in a PNG"),
        (file[:-16] + bytes(4) + file[-12:], "a wrong checksum"),
        (file[:-12], "cut short"),
        (with_stream(file, zlib.compress(rows + bytes(5))), "damaged data"),
        (with_stream(file, stream_of(file)[:-4]), "damaged data"),
        (with_stream(file, empty_blocks), "damaged data"),
        (pngs.joined(short_palette), "damaged data"),
    ]
    files, reasons = zip(*cases, strict=True)
    check(files, reasons, turned=True, reasons=reasons)


def test_what_pillow_refuses_is_refused(device):
    file = png(20, 30)
    rows = zlib.decompress(stream_of(file))
    header = struct.pack(">IIBB3x", 13000, 13000, 16, pngs.RGBA)
    for bad in [
        with_stream(file, stream_of(file)[:-1] + bytes([stream_of(file)[-1] ^ 1])),
        with_stream(file, zlib.compress(rows[:91] + b"\5" + rows[92:])),
        with_chunk(file, b"zTXt", b"Title\0\0" + zlib.compress(bytes(2 << 20))),
        pngs.joined([(b"IHDR", header), *list(pngs.chunks_of(file))[1:]]),
    ]:
        with pytest.raises(torch_rocal.DecodeError, match="image 1 of the batch"):
            torch_rocal.decode([file, bad], device=device)


def test_damage_below_the_region_is_found(device):
    file = bytearray(png(200, 100))
    file[-500] ^= 1
    assert pillow_image(bytes(file)) is None
    with pytest.raises(torch_rocal.DecodeError):
        torch_rocal.decode([torch_rocal.read_image(bytes(file)).crop((0, 0, 9, 9))], device=device)


@pytest.mark.parametrize("seed", range(2))
def test_mutations_give_pillows_pixels_or_its_refusal(device, tmp_path, seed):
    files = pngs.mutations(250, seed)
    write_folder(tmp_path, files)
    loader = torch_rocal.DataLoader(torch_rocal.readers.ImageFolder(tmp_path), 50, device=device, on_error="skip")
    with pytest.warns(UserWarning):
        found = {int(label): image for images, labels in loader for image, label in zip(images, labels, strict=True)}
    good = [number for number, file in enumerate(files) if pillow_image(file) is not None]
    assert sorted(found) == good and 30 < len(good) < 200
    assert_same([found[number] for number in good], [pillow_pixels(files[number]) for number in good], good)


def test_only_a_region_is_decoded(device, has_kernels, monkeypatch):
    left_to_pillow, rng = watch_pillow(monkeypatch), random.Random(0)
    images, expected = [], []
    for form, filters in itertools.product(FORMS, ([4, 3, 2], [4, 4, 1, 4, 0])):
        height = rng.choice([40, 600])
        file = png(height, 70, *form, filters=filters)
        (left, right), (top, bottom) = (sorted(rng.sample(range(side + 1), 2)) for side in (70, height))
        images.append(torch_rocal.read_image(file).crop((left, top, right, bottom)))
        expected.append(pillow_pixels(file)[:, top:bottom, left:right])
    left_to_pillow.clear()  # The first crops are tried on the CPU.
    assert_same(torch_rocal.decode(images, device=device), expected)
    assert not (left_to_pillow and has_kernels)


def test_a_small_memory_limit_gives_the_same_batches(device, tmp_path):
    write_folder(tmp_path, [(png, jpeg)[number % 3 == 0](150, 160 + number) for number in range(12)])
    dataset = torch_rocal.readers.ImageFolder(tmp_path, T.RandomResizedCrop(32))
    whole, in_parts = (
        next(iter(torch_rocal.DataLoader(dataset, 12, device=device, seed=1, **limit)))[0]
        for limit in ({}, {"memory_limit": 1 << 20})
    )
    assert torch.equal(whole, in_parts)


def test_a_torchvision_folder_gets_pillows_clipping_of_16_bit_grey(device, tmp_path):
    import torchvision

    values = np.arange(600, dtype=np.uint16).reshape(20, 30)
    write_folder(tmp_path, [png_of(values, GRAY, 16), png(20, 30, pngs.GRAY_ALPHA, 16)])
    dataset = torchvision.datasets.ImageFolder(tmp_path, torchvision.transforms.PILToTensor())
    assert_same(next(iter(torch_rocal.DataLoader(dataset, 2, device=device)))[0], [each for each, _ in dataset])


def test_pngsuite(check, data, device):
    files = [path.read_bytes() for path in sorted((data / "images" / "pngsuite").rglob("*.png"))]
    good = [file for file in files if pillow_image(file) is not None]
    interlaced = [file for file in good if Image.open(io.BytesIO(file)).info.get("interlace")]
    bad_sums = [file for file in good if pngs.joined(pngs.chunks_of(file)) != file]
    assert len(good) > 150
    for mode in ("RGB", "GRAY"):
        check(good, mode=mode, reasons=["interlaced"] * len(interlaced) + ["a wrong checksum"] * len(bad_sums))
    for file in set(files) - set(good):
        with pytest.raises(torch_rocal.DecodeError):
            torch_rocal.decode([file], device=device)
