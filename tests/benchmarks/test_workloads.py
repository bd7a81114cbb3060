import pytest
from PIL import Image, JpegImagePlugin

from benchmarks import workloads


@pytest.fixture
def photos(tmp_path):
    paths = [str(tmp_path / f"{index}.jpg") for index in range(3)]
    for index, path in enumerate(paths):
        Image.new("RGB", (60 + index, 40), "teal").save(path, subsampling="4:4:4")
    return paths


def read_all(workload, read, ending="jpg"):
    found = []
    for path in workload.root.rglob(f"*.{ending}"):
        with Image.open(path) as image:
            found.append(read(image))
    return found


def test_files_are_separate_copies_and_are_reused(photos, tmp_path):
    workload = workloads.prepare("photos", photos, tmp_path / "work", 150)
    written = {path: path.stat().st_mtime_ns for path in workload.root.rglob("*.jpg")}
    assert len({path.stat().st_ino for path in written}) == 150
    assert sorted(read_all(workload, lambda image: image.width)) == [60] * 50 + [61] * 50 + [62] * 50

    assert workloads.prepare("photos", photos, tmp_path / "work", 150) == workload
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert workloads.prepare("photos", photos[:2], tmp_path / "work", 150).root != workload.root


def test_one_file_in_a_hundred_has_six_megapixels(photos, tmp_path):
    workload = workloads.prepare("q75", photos, tmp_path / "work", 200)
    assert sorted(read_all(workload, lambda image: round(image.width * image.height / 1e6))) == [0] * 198 + [6] * 2
    assert set(read_all(workload, JpegImagePlugin.get_sampling)) == {2}


def test_a_quarter_of_the_web_mix_is_progressive(photos, tmp_path):
    workload = workloads.prepare("web", photos, tmp_path / "work", 40)
    assert sum(read_all(workload, lambda image: "progressive" in image.info)) == 10


def test_a_mosaic_is_covered_with_photos(photos, tmp_path):
    workloads.write_mosaic(photos, 0, tmp_path / "mosaic.jpg")
    with Image.open(tmp_path / "mosaic.jpg") as mosaic:
        assert mosaic.size == (4000, 3000)
        assert mosaic.getchannel("G").getextrema()[0] > 100


@pytest.mark.parametrize("name", ["png", "webp", "avif", "tiff", "bmp", "gif"])
def test_a_formats_files_are_of_that_format(photos, tmp_path, name):
    workload = workloads.prepare(name, photos, tmp_path / "work", 5)
    assert read_all(workload, lambda image: image.format, name) == [name.upper()] * 5


def test_each_photo_has_a_palette_mask_of_its_size(photos, tmp_path):
    workload = workloads.prepare("png_masks", photos, tmp_path / "work", 5)
    assert len(workload.masks) == 3
    for path, mask_path in zip(workload.originals, workload.masks, strict=True):
        with Image.open(path) as photo, Image.open(mask_path) as mask:
            assert (mask.mode, mask.size, mask_path.stem) == ("P", photo.size, path.stem)
            assert len(mask.getcolors()) > 2
