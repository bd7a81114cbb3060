from PIL import Image, JpegImagePlugin

from torch_rocal._cli.photos import write_photos


def contents(paths):
    return [path.read_bytes() for path in paths]


def test_the_seed_decides_the_photos(tmp_path):
    first = contents(write_photos(tmp_path / "a", 3, seed=1))
    assert len(set(first)) == 3
    assert contents(write_photos(tmp_path / "b", 3, seed=1)) == first
    assert not set(contents(write_photos(tmp_path / "c", 3, seed=2))) & set(first)


def test_photos_have_imagenets_sizes_and_bit_rate(tmp_path):
    paths = write_photos(tmp_path, 40)
    pixels, samplings = 0, set()
    for path in paths:
        with Image.open(path) as photo:
            pixels += photo.width * photo.height
            samplings.add(JpegImagePlugin.get_sampling(photo))
    assert 150_000 < pixels / len(paths) < 260_000
    assert 3.5 < 8 * sum(path.stat().st_size for path in paths) / pixels < 5.5
    assert samplings == {0, 2}  # 4:4:4 and 4:2:0
