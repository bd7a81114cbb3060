import io
import os
import pickle

import numpy as np
import pytest
import torch
from mutations import mutations, with_size
from pictures import assert_same, encode, jpeg, picture, pillow_image, pillow_pixels, watch_pillow
from PIL import Image, ImageFile

from torch_rocal import DecodeError, decode


def check_against_pillow(files, device, **options):
    """Returns how many files Pillow takes and refuses."""
    turned = options.get("apply_exif_orientation", False)
    verdicts = [pillow_image(file, turned=turned) is not None for file in files]
    good = [file for file, verdict in zip(files, verdicts, strict=True) if verdict]
    expected = [pillow_pixels(file, options.get("mode", "RGB"), turned) for file in good]
    labels = [number if isinstance(file, bytes) else file for number, file in enumerate(good)]
    assert_same(decode(good, device=device, **options), expected, labels)
    for file, verdict in zip(files, verdicts, strict=True):
        if not verdict:
            with pytest.raises(DecodeError):
                decode([file], device=device, **options)
    return len(good), len(files) - len(good)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", [{}, {"mode": "GRAY", "apply_exif_orientation": True}])
@pytest.mark.parametrize("folder", ["jpeg", "images"])
def test_real_files(data, device, folder, options):
    taken, refused = check_against_pillow(sorted((data / folder).rglob("*.*")), device, **options)
    assert taken > 100 > refused


def test_real_photos_are_all_decoded_on_the_device(data, device, monkeypatch):
    left_to_pillow = watch_pillow(monkeypatch)
    assert check_against_pillow(sorted((data / "photos").rglob("*.jp*g")), device) == (200, 0)
    assert left_to_pillow == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(2))
def test_mutated_files_get_pillows_pixels_or_its_refusal(device, seed, monkeypatch):
    left_to_pillow = watch_pillow(monkeypatch)
    taken, refused = check_against_pillow(mutations(500, seed), device)
    assert refused > 30 and left_to_pillow.count("damaged data") > 30
    assert taken + refused - len(left_to_pillow) > 30


@pytest.mark.parametrize("mode", ["RGB", "BGR", "GRAY"])
def test_other_formats_join_the_same_batch(device, mode):
    files = [
        encode(picture(20, 31), "PNG"),
        jpeg(25, 18),
        encode(picture(9, 14, mode="RGBA"), "WEBP"),
        encode(picture(12, 7, mode="P"), "GIF"),
        jpeg(8, 8, mode="L"),
        encode(picture(5, 5, mode="1"), "BMP"),
    ]
    assert check_against_pillow(files, device, mode=mode) == (6, 0)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bit_images_are_scaled_not_clipped(format):
    levels = np.array([[0, 255, 256, 32768, 65535]], np.uint16)
    [image] = decode([encode(Image.fromarray(levels), format)], device="cpu")
    assert image.tolist() == [[[0, 0, 1, 128, 255]]] * 3


def test_all_kinds_of_input(device, tmp_path):
    file = jpeg(20, 30)
    path = tmp_path / os.fsdecode(b"caf\xe9 1.png")
    path.write_bytes(file)
    tensor = torch.frombuffer(bytearray(file), dtype=torch.uint8)
    inputs = [file, bytearray(file), memoryview(file), path, str(path), tensor, tensor.repeat_interleave(2)[::2]]
    assert_same(decode(inputs, device=device), [pillow_pixels(file)] * len(inputs))


def test_files_much_larger_than_expected(tmp_path, monkeypatch):
    left_to_pillow = watch_pillow(monkeypatch)
    paths = [tmp_path / f"{number}.jpg" for number in range(4)]
    for number, path in enumerate(paths):
        noise = np.random.default_rng(number).integers(0, 256, (20 + 300 * number, 600, 3), np.uint8)
        path.write_bytes(encode(Image.fromarray(noise), quality=100, subsampling=0))
    assert paths[-1].stat().st_size > 2**20
    assert check_against_pillow(paths, "cpu") == (4, 0)
    assert left_to_pillow == []


def test_no_images(device):
    batch = decode([], device=device)
    assert (len(batch), batch.sizes.shape, batch.to_padded().shape) == (0, (0, 2), (0, 3, 0, 0))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "the file is empty"),
        (b"<html>", "not an image"),
        (jpeg(64, 64)[:900], "truncated"),
        (with_size(jpeg(16, 16), 65500, 65500), "exceeds limit"),
        (None, "No such file"),
    ],
    ids=["empty", "text", "cut short", "65500 x 65500", "missing"],
)
def test_an_error_names_the_file_and_the_cause(device, tmp_path, contents, cause):
    path = tmp_path / "bad.jpg"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(DecodeError, match=cause) as raised:
        decode([jpeg(8, 8), path], device=device)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.sample, str(copy)) == (str(path), f"{path}: {raised.value.cause}")


def test_an_error_in_bytes_names_their_place():
    with pytest.raises(DecodeError, match=r"^image 1 of the batch: "):
        decode([jpeg(8, 8), b"junk"], device="cpu")


def test_a_pipe_is_refused_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(DecodeError, match="not a regular file"):
        decode([tmp_path / "pipe.jpg"], device="cpu")


def test_a_huge_header_is_refused_even_with_pillows_limit_lifted(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    with pytest.raises(DecodeError, match="over the limit of 178956970"):
        decode([with_size(jpeg(16, 16), 65500, 65500)], device="cpu")


def test_a_lower_limit_in_pillow_holds_for_jpegs_too(monkeypatch):
    file = jpeg(16, 16)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(DecodeError, match="exceeds limit"):
        decode([file], device="cpu")


def test_cut_files_load_when_pillow_is_told_to_load_them(device, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    file = jpeg(64, 64, quality=95)
    assert check_against_pillow([file, file[: len(file) // 2]], device) == (2, 0)


def test_orientation_from_xmp_and_in_other_formats(device):
    exif = Image.Exif()
    exif[0x0112] = 8
    files = [jpeg(10, 20, xmp=b'<x tiff:Orientation="6"/>'), encode(picture(10, 20), "PNG", exif=exif)]
    assert check_against_pillow(files, device, apply_exif_orientation=True) == (2, 0)
    assert decode(files, device=device, apply_exif_orientation=True).sizes.tolist() == [[20, 10]] * 2


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        (b"bytes", {}, TypeError, "a list of images"),
        ([io.BytesIO()], {}, TypeError, "image 0 of the batch must be bytes, a path"),
        ([torch.zeros(3, 4, 4, dtype=torch.uint8)], {}, TypeError, "not a 3-D"),
        (["a\0b"], {}, ValueError, "null character"),
        ([], {"mode": "L"}, ValueError, "mode must be one of"),
        ([], {"device": "meta"}, ValueError, "not on 'meta'"),
        ([], {"device": "cuda:99"}, ValueError, "no device cuda:99"),
    ],
)
def test_bad_arguments(images, options, error, message):
    with pytest.raises(error, match=message):
        decode(images, **options)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_fault_in_another_exif_tag_does_not_stop_the_turn(orientation):
    exif = Image.Exif()
    exif[0x0112], exif[0x0128] = orientation, 0x4100
    sound = exif.tobytes()
    faulty = sound.replace(b"\x01\x28\x00\x03", b"\x01\x28\x00\x02")  # The resolution's unit, as text.
    assert faulty != sound
    files = [encode(picture(10, 20), "PNG", exif=data) for data in (sound, faulty)]
    expected = pillow_pixels(files[0], turned=True)
    assert_same(decode(files, device="cpu", apply_exif_orientation=True), [expected] * 2)


def test_pillows_limit_may_be_infinite(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", float("inf"))
    assert check_against_pillow([jpeg(8, 8)], "cpu") == (1, 0)
