"""The loader decodes only what a crop needs, so its pixels are checked apart from those of `decode`."""

import pytest
import torch
import torchvision
from annotations import spy
from loading import MEAN, STD, assert_equal
from mutations import mutations
from pictures import assert_same, encode, jpeg, picture, pillow_image, pillow_pixels, run_cjpeg, to_tensor, write_folder
from PIL import Image, ImageFile
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference
from watching import drawn

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T
from torch_rocal._codecs.images import ImageCodec
from torch_rocal._plan.random import Random

SIZE, SCALE = [20, 24], (0.02, 1)


def turned(orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(picture(37, 58, orientation), format, exif=exif)


def without_huffman_tables(file):
    while (at := file.find(b"\xff\xc4", 0, file.find(b"\xff\xda"))) >= 0:
        file = file[:at] + file[at + 2 + int.from_bytes(file[at + 2 : at + 4], "big") :]
    return file


def all_kinds():
    return [
        *(jpeg(67, 83, 1, subsampling=kind, progressive=scans) for kind in range(3) for scans in (False, True)),
        *(jpeg(70, 49, 2, subsampling=kind, restart_marker_blocks=3) for kind in range(3)),
        jpeg(50, 66, 3, progressive=True, restart_marker_rows=1),
        jpeg(45, 52, 4, "L"),
        jpeg(33, 40, 5, "CMYK"),
        jpeg(1, 1),
        jpeg(90, 3),
        without_huffman_tables(jpeg(40, 41, 6)),
        *(encode(picture(39, 47, 7, mode), "PNG") for mode in ("RGB", "RGBA", "P", "L")),
        encode(picture(30, 35, 8), "WEBP"),
        *(turned(orientation) for orientation in range(1, 9)),
        turned(6, "PNG"),
    ]


def box_and_flip(sides):
    random = Random()
    return [*random.crop_box(sides, SCALE, (3 / 4, 4 / 3)), random.bernoulli(0.5)]


def check_epoch(loader, files, finish=lambda pixels: pixels):
    """Returns the labels."""
    batches, keys = [], []
    for batch in (epoch := iter(loader)):
        batches.append(batch)
        keys += epoch._latest.keys.tolist()
    labels = torch.cat([labels for _, labels in batches]).tolist()
    expected = []
    for label, key in zip(labels, keys, strict=True):
        image = pillow_image(files[label], "L" if loader.mode == "GRAY" else "RGB", loader.apply_exif_orientation)
        [[*box, flips]] = drawn(box_and_flip, torch.tensor([image.size[::-1]]), torch.tensor([key])).long().tolist()
        image = reference.resized_crop(image, *box, SIZE)
        pixels = to_tensor(reference.horizontal_flip(image) if flips else image)
        expected.append(finish(pixels.flip(0) if loader.mode == "BGR" else pixels))
    for images, targets in batches:
        assert images.device == targets.device == loader.device
        assert targets.dtype == torch.int64
        assert images.is_contiguous(memory_format=loader.memory_format)
    assert_same([image for images, _ in batches for image in images], expected, labels)
    return labels


def crop_loader(root, files, *steps, **options):
    write_folder(root, files)
    transform = T.Compose([T.RandomResizedCrop(SIZE, SCALE), T.RandomHorizontalFlip(), *steps])
    return torch_rocal.DataLoader(readers.ImageFolder(root, transform), 12, seed=0, **options)


@pytest.mark.parametrize(("mode", "turn"), [("RGB", False), ("RGB", True), ("BGR", True), ("GRAY", True)])
def test_random_crops_of_all_kinds_of_file(tmp_path, device, mode, turn):
    files = all_kinds()
    loader = crop_loader(tmp_path, files, shuffle=True, device=device, mode=mode, apply_exif_orientation=turn)
    for _ in range(2):
        assert sorted(check_epoch(loader, files)) == list(range(len(files)))
    assert loader.stats()["decoded_on_device"] >= 2 * 21


@pytest.mark.usefixtures("cjpeg")
def test_random_crops_of_rare_subsamplings(tmp_path, device):
    files = [
        run_cjpeg(picture(61, 75), "-sample", factors, *flags)
        for factors in ("1x2", "4x1", "2x2,2x1,1x2")
        for flags in ([], ["-progressive"], ["-restart", "2B"], ["-arithmetic"])
    ]
    loader = crop_loader(tmp_path, files, device=device)
    for _ in range(3):
        assert len(check_epoch(loader, files)) == len(files)


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pillow_decides_about_damaged_files_whatever_the_crop(tmp_path, device, monkeypatch, truncated):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", truncated)
    whole = jpeg(80, 80)
    files = [whole, whole[: len(whole) // 2], b"", encode(picture(20, 20), "PNG"), *mutations(32, seed=3)]
    good = [label for label, file in enumerate(files) if pillow_image(file) is not None]
    loader = crop_loader(tmp_path, files, device=device, on_error="skip")
    for _ in range(2):
        assert check_epoch(loader, files) == good
    assert len(loader.errors) == len(files) - len(good)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_dtypes_and_layouts(tmp_path, device, dtype, memory_format):
    files = [jpeg(40, 50), encode(picture(30, 30), "PNG"), jpeg(33, 21, mode="L")]
    steps = T.ToDtype(dtype, scale=True), T.Normalize(MEAN, STD)
    loader = crop_loader(tmp_path, files, *steps, device=device, memory_format=memory_format)
    finish = v2.Compose([v2.ToDtype(dtype, scale=True), v2.Normalize(MEAN, STD)])
    assert check_epoch(loader, files, finish) == [0, 1, 2]


def test_a_batch_over_the_memory_limit_is_decoded_in_parts(tmp_path, device, monkeypatch):
    parts = spy(monkeypatch, ImageCodec, "load")  # Once for each part that has a BMP.
    files = [jpeg(300, 320, n, progressive=n == 1) for n in range(3)] + [encode(picture(300, 300), "BMP")]
    loader = crop_loader(tmp_path, files * 3, device=device, memory_limit=1 << 20)
    assert len(check_epoch(loader, files * 3)) == 12
    assert len(parts) > 1


def test_validation_equals_the_stock_loader(tmp_path, device):
    write_folder(tmp_path, all_kinds())
    dataset = torchvision.datasets.ImageFolder(
        tmp_path, v2.Compose([v2.Resize(28), v2.CenterCrop(25), v2.PILToTensor()])
    )
    reader = readers.ImageFolder(tmp_path, T.Compose([T.Resize(28), T.CenterCrop(25)]))
    assert_equal(
        list(torch_rocal.DataLoader(reader, 16, device=device)), list(torch.utils.data.DataLoader(dataset, 16))
    )


def test_without_a_fixed_size_batches_are_ragged(tmp_path, device):
    files = all_kinds()[-12:]
    write_folder(tmp_path, files)
    batches = list(torch_rocal.DataLoader(readers.ImageFolder(tmp_path), 3, device=device, apply_exif_orientation=True))
    assert all(isinstance(images, torch_rocal.ImageBatch) for images, _ in batches)
    expected = [pillow_pixels(file, turned=True) for file in files]
    assert_same([image for images, _ in batches for image in images], expected)


def test_equal_names_links_and_spaces_keep_their_labels(tmp_path):
    files = [jpeg(16, 16, n) for n in range(3)]
    for name, file in zip(["cat/1.jpg", "dog/1.jpg", "sea lion/a b.JPEG"], files, strict=True):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(file)
    (tmp_path / "sea lion" / "link.jpg").symlink_to(tmp_path / "cat" / "1.jpg")
    [(images, labels)] = torch_rocal.DataLoader(readers.ImageFolder(tmp_path), 4, device="cpu")
    assert labels.tolist() == [0, 1, 2, 2]
    assert_same(images, [pillow_pixels(file) for file in [*files, files[0]]])
