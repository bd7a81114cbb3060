"""`mode="UNCHANGED"` gives what a file stores, as `torchvision.io.decode_image` does."""

import io
import pickle
import struct
import zlib

import numpy as np
import pngs
import pytest
import torch
from pictures import assert_same, encode, jpeg, picture, pillow_pixels, to_tensor, watch_pillow, write_folder
from PIL import Image
from torchvision.io import decode_image

from torch_rocal import DataLoader, DecodeError, decode, read_image, read_mask, readers
from torch_rocal import transforms as T
from torch_rocal._ops.libraries import EMULATE

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding:DeprecationWarning")


def torchvisions(file, **options):
    return decode_image(torch.frombuffer(bytearray(file), dtype=torch.uint8), **options)


def planar(values):
    return torch.from_numpy(np.atleast_3d(values).copy()).permute(2, 0, 1)


def unchanged(files, device="cpu", **options):
    return decode(files, device=device, mode="UNCHANGED", **options)


def tiff(values, order="<", *, deflates=False, is_planar=False):
    """Of any type, and with one, three or four channels."""
    height, width, channels = np.atleast_3d(values).shape
    data = values.astype(values.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflates else data
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflates else 1, 262: 1 + (channels > 1)}
    tags |= {273: 8, 277: channels, 278: height, 279: len(data), 284: 1 + is_planar}
    tags |= {338: 2} if channels == 4 else {}
    tags |= {339: "uif".index(values.dtype.kind) + 1}
    entries = [struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in tags.items()]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize(("kind", "depth"), pngs.FORMS)
def test_every_kind_of_png(device, kind, depth):
    values = [pngs.samples(21, 34 - seed, kind, depth, seed) for seed in range(2)]
    files = [pngs.png_of(each, kind, depth) for each in values]
    is_packed = kind == pngs.PALETTE and depth < 8  # Torchvision leaves those so.
    assert_same(unchanged(files, device), list(map(planar, values) if is_packed else map(torchvisions, files)))


def test_the_kernels_take_16_bits_and_alpha(monkeypatch):
    monkeypatch.setenv(EMULATE, "32")
    left_to_pillow, values = watch_pillow(monkeypatch), pngs.samples(9, 12, pngs.RGBA, 16)
    assert_same(unchanged([pngs.png_of(values, pngs.RGBA, 16)]), [planar(values)])
    assert left_to_pillow == []


def test_pngsuite(data, device):
    paths = [path for path in sorted((data / "images" / "pngsuite").glob("*.png")) if path.name[0] != "x"]
    for path in paths:
        file = path.read_bytes()
        is_packed = file[25] == pngs.PALETTE and file[24] < 8
        assert_same(
            unchanged([path], device), [to_tensor(Image.open(path)) if is_packed else torchvisions(file)], [path]
        )
    assert len(paths) > 100


@pytest.mark.parametrize(
    "file",
    [
        jpeg(20, 30),
        jpeg(20, 30, mode="L"),
        jpeg(20, 30, mode="CMYK"),
        encode(picture(20, 30, mode="P"), "GIF", transparency=3),
        encode(picture(20, 30, mode="P"), "PNG", transparency=3),
        encode(picture(20, 30), "PNG", transparency=(0, 90, 255)),
        encode(picture(20, 30), "WEBP"),
        encode(Image.fromarray(pngs.samples(20, 30, pngs.RGBA)), "WEBP", lossless=True),
    ],
    ids=["JPEG", "grey", "CMYK", "GIF", "palette with tRNS", "RGB with tRNS", "WebP", "WebP with alpha"],
)
def test_other_files_are_as_in_torchvision(device, file):
    assert_same(unchanged([file], device), [torchvisions(file)])


@pytest.mark.parametrize("kind", [pngs.GRAY, pngs.RGB, pngs.RGBA])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflates", [False, True])
def test_16_bit_tiff(kind, order, deflates):
    values = pngs.samples(9, 14, kind, 16)
    assert_same(unchanged([tiff(values, order, deflates=deflates)]), [planar(values)])


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.int32])
def test_floats_and_signed_values_come_as_float32(device, dtype):
    values = np.random.default_rng(0).uniform(-3e4, 3e4, (9, 14)).astype(dtype)
    assert_same(unchanged([tiff(values)], device), [planar(values).float()])


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (b"P5 2 1 20 \x03\x14", torch.tensor([3, 20], dtype=torch.uint8)),
        (b"P5 2 1 4095 \x01\x02\x0f\xff", torch.tensor([258, 4095], dtype=torch.uint16)),
        (b"P2 2 1 1000 7 1000 ", torch.tensor([7, 1000], dtype=torch.uint16)),
    ],
)
def test_a_pgm_is_not_stretched(file, expected):
    assert_same(unchanged([file]), [expected.view(1, 1, 2)])
    assert read_mask(file).decode().flatten().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (tiff(np.full((2, 2), (1 << 24) + 1, np.int32)), "do not all fit float32"),
        (tiff(np.full((2, 2), (1 << 32) - 1, np.uint32)), "unsigned values of 32 bits"),
        (tiff(pngs.samples(4, 4, pngs.RGB, 16), is_planar=True), "separate planes"),
    ],
    ids=["int32", "uint32", "planar"],
)
def test_levels_that_cannot_be_kept_are_refused(file, cause):
    with pytest.raises(DecodeError, match=f"^image 0 of the batch: .*{cause}"):
        unchanged([file])


@pytest.mark.parametrize("orientation", [3, 6])
def test_16_bit_colours_are_turned_upright(device, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    file = pngs.with_chunk(pngs.png(9, 14, pngs.RGB, 16), b"eXIf", exif.tobytes()[6:])
    expected = torchvisions(file).int().rot90({3: 2, 6: -1}[orientation], (1, 2)).to(torch.uint16)
    assert_same(unchanged([file], device, apply_exif_orientation=True), [expected])


@pytest.mark.parametrize("kind", [pngs.GRAY, pngs.GRAY_ALPHA, pngs.RGB, pngs.RGBA])
@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize("memory_limit", [1 << 20, 1 << 30])
def test_a_loader_keeps_the_levels(tmp_path, device, kind, depth, memory_limit):
    values = [pngs.samples(120, 150, kind, depth, seed) for seed in range(6)]
    files = [pngs.png_of(each, kind, depth) for each in values]
    files[2] = files[2] if kind == pngs.GRAY_ALPHA else tiff(values[2])
    write_folder(tmp_path, files)
    reader = readers.ImageFolder(tmp_path, T.Compose([T.CenterCrop((20, 30)), T.RandomHorizontalFlip(1)]))
    [(images, _)] = DataLoader(reader, 6, mode="UNCHANGED", device=device, memory_limit=memory_limit)
    assert_same(images, [planar(each[50:70, 89:59:-1]) for each in values])


@pytest.mark.parametrize(
    "other", [pngs.png(8, 8, pngs.RGB, 16), pngs.png(8, 8, pngs.RGBA), jpeg(8, 8, mode="L")], ids=range(3)
)
def test_a_mixed_batch_names_two_samples_and_the_remedy(tmp_path, device, other):
    write_folder(tmp_path, [jpeg(8, 8), pngs.png(8, 8), other])
    message = r"0002/image\.jpg has \d channels? of uint\d+, but .*0000/image\.jpg has 3 channels of uint8.*mode='RGB'"
    with pytest.raises(ValueError, match=message):
        list(DataLoader(readers.ImageFolder(tmp_path), 3, mode="UNCHANGED", device=device, on_error="skip"))
    batches = DataLoader(readers.ImageFolder(tmp_path), 2, mode="UNCHANGED", device=device)
    assert_same(list(batches)[1][0], [torchvisions(other)])


def test_stores_that_differ_are_told_by_their_places():
    images = [read_image(jpeg(8, 8)), read_image(pngs.png(8, 8, pngs.RGBA), mode="UNCHANGED")]
    with pytest.raises(ValueError, match=r"samples 0 and 1 .* mode"):
        decode(images, device="cpu")


@pytest.mark.filterwarnings("ignore:.*listed in loader.errors")
@pytest.mark.parametrize("batch_size", [1, 3])
def test_bad_files_do_not_decide_the_form(tmp_path, device, batch_size):
    file = pngs.png(8, 8, pngs.RGBA, 16)
    write_folder(tmp_path, [b"junk", file[:-40], file])
    reader = readers.ImageFolder(tmp_path, T.Compose([T.ToDtype(torch.float32), T.Normalize([1, 2, 3, 4], [2] * 4)]))
    loader = DataLoader(reader, batch_size, mode="UNCHANGED", device=device, on_error="skip")
    [(images, _)] = loader
    assert_same(images, [(torchvisions(file).float() - torch.arange(1, 5).view(4, 1, 1)) / 2])
    assert len(loader.errors) == 2
    with pytest.raises(DecodeError, match=r"0000/image\.jpg: not an image"):
        list(DataLoader(reader, batch_size, mode="UNCHANGED", device=device))


class Depths(torch.utils.data.Dataset):
    transform = T.CenterCrop(6)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        depth = read_image(io.BytesIO(pngs.png(8, 10, pngs.GRAY, 16, index)), mode="UNCHANGED")
        return self.transform(read_image(jpeg(8, 10, index))), self.transform(depth)


@pytest.mark.parametrize("workers", [0, 1])
def test_read_image_takes_a_mode_of_its_own(device, workers):
    [(photos, depths)] = DataLoader(Depths(), 4, num_workers=workers, device=device)
    assert_same(photos, [pillow_pixels(jpeg(8, 10, index))[:, 1:7, 2:8] for index in range(4)])
    assert_same(depths, [planar(pngs.samples(8, 10, pngs.GRAY, 16, index)[1:7, 2:8]) for index in range(4)])


def test_an_unchanged_image_has_a_size_but_not_pillows_methods():
    image = pickle.loads(pickle.dumps(read_image(file := pngs.png(8, 10, pngs.RGBA), mode="UNCHANGED")))
    steps = T.Compose([T.Resize(4), T.ToTensor(), T.Normalize([0] * 4, [1] * 4)])
    assert (image.size, steps(image).size) == ((10, 8), (5, 4))
    assert_same([image.decode(), image.convert("RGB").decode()], [torchvisions(file), pillow_pixels(file)])
    with pytest.raises(TypeError, match="Pillow's methods with mode='UNCHANGED'"):
        image.crop((0, 0, 2, 2))


@pytest.mark.parametrize("mode", ["GRAY", "BGR"])
def test_read_image_takes_the_other_modes_too(mode):
    assert_same([read_image(jpeg(8, 8), mode=mode).decode()], [pillow_pixels(jpeg(8, 8), mode)])


def test_the_mode_of_masks_is_private():
    for call in (decode, read_image, DataLoader):
        with pytest.raises(ValueError, match="'GRAY', 'UNCHANGED', not 'STORED'"):
            call(b"x" if call is read_image else [], mode="STORED")


def test_clips_of_stills_and_arrays_keep_their_form(tmp_path, device):
    values = [pngs.samples(8, 10, pngs.GRAY, 16, seed) for seed in range(3)]
    (tmp_path / "clips" / "a").mkdir(parents=True)
    for number, each in enumerate(values):
        (tmp_path / "clips" / "a" / f"{number}.png").write_bytes(pngs.png_of(each, pngs.GRAY, 16))
    [(clips, _)] = DataLoader(readers.FrameSequence(tmp_path / "clips", 3), mode="UNCHANGED", device=device)
    assert_same(clips[0], list(map(planar, values)))
    np.save(tmp_path / "grey.npy", grey := pngs.samples(8, 10, pngs.GRAY))
    [(images, _)] = DataLoader(readers.Numpy(tmp_path / "grey.npy", layout="HWC"), mode="UNCHANGED", device=device)
    assert_same(images, [planar(grey)])
