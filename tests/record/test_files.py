"""A recorded dataset opens its files as Pillow does, with the same headers and the same errors."""

import io
import random
import shutil

import pytest
import torch
from loading import STOCK_WAY
from pictures import jpeg, picture
from PIL import Image, ImageFile, ImageOps
from recorded import Samples, assert_alike, assert_on_device, compare, opened, small
from torch.utils import data
from torchvision.transforms import functional as F

import torch_rocal

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
CPU = torch.device("cpu")


def mutated(number):
    r = random.Random(number)
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x011A: 300.0, 0x0128: 2})
    metadata = {"exif": exif, "icc_profile": bytes(40), "comment": "a cat"} if number % 2 else {}
    file = bytearray(jpeg(33, 47, number % 3, r.choice(["RGB", "L"]), progressive=r.random() < 0.3, **metadata))
    for _ in range(r.randint(1, 3)):
        place = r.randrange(len(file) if r.random() < 0.6 else min(len(file), 650))
        file[place : place + r.choice([0, 1, 1, 1, 40])] = r.choice([b"", b"\xff", b"\xff\xd9", r.randbytes(1), b"\0"])
    return bytes(file)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("takes_truncated", [False, True])
def test_a_bad_file_raises_where_pillow_raises(hardware, monkeypatch, takes_truncated):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", takes_truncated)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1 << 18)
    good = jpeg(33, 47)
    files = [*map(mutated, range(1200)), b"", good[:300], good[:-200], good[:-2]]

    def make(n):
        stage = "open"
        try:
            image = Image.open(io.BytesIO(files[n]))
            stage = "convert"
            image = image.convert("RGB")
        except Exception as error:
            return f"{stage}: {type(error).__name__} {str(error).partition(' <')[0]}"
        return small(image), repr(image.info)

    stats = compare(Samples(len(files), make), hardware, 200, collate_fn=list).stats()
    assert min(stats["decoded_on_device"], stats["decoded_on_host"]) > 100


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_file_outside_a_try_follows_the_policy(paths, tmp_path, workers):
    (cut := tmp_path / "cut.jpg").write_bytes(paths[0].read_bytes()[:-200])
    dataset = opened([*paths[:3], cut, *paths[3:5]])
    with pytest.raises(OSError, match="truncated"):
        list(torch_rocal.DataLoader(dataset, 3, num_workers=workers, device=CPU))
    loader = torch_rocal.DataLoader(dataset, 3, num_workers=workers, device=CPU, on_error="skip")
    assert_alike(torch.cat(list(loader)), next(iter(data.DataLoader(opened(paths[:5]), 5))), CPU)
    assert [error.sample for error in loader.errors] == ["sample 3"]


def test_a_file_may_go_once_it_is_open(paths, tmp_path, hardware):
    def make(n):
        image = Image.open(own := shutil.copy(paths[n], tmp_path / "temporary.jpg"))
        own.unlink()
        return small(image)

    assert_on_device(compare(Samples(12, make), hardware), 12)


def test_a_buffer_may_be_used_again_and_a_closed_image_is_refused(paths, hardware):
    buffer = io.BytesIO()

    def make(n):
        buffer.seek(0)
        buffer.truncate(buffer.write(paths[n].read_bytes()))
        with Image.open(paths[n]) as loaded:
            loaded.load()
        result = small(Image.open(buffer)), small(loaded), loaded.fp is None, loaded.filename
        loaded.close()
        with pytest.raises(ValueError, match="closed image"):
            loaded.crop((0, 0, 2, 2))
        return result

    assert_on_device(compare(Samples(12, make), hardware), 24)


def test_drafts_and_thumbnails_are_decoded_at_pillows_sizes(paths):
    def make(n):
        draft, thumbnail = Image.open(paths[n]), Image.open(paths[n])
        draft.draft("L", (10, 10))
        thumbnail.thumbnail((9, 9))
        return [(F.to_tensor(image), image.format, image.info, image.layers) for image in (draft, thumbnail)]

    compare(Samples(12, make), CPU, collate_fn=list)


def test_the_header_is_pillows(tmp_path):
    picture(20, 30).save(tmp_path / "0", "JPEG", dpi=(300, 300), comment="a cat", progressive=True)
    picture(20, 30).save(tmp_path / "1", "MPO", save_all=True, append_images=[picture(20, 30, 1)])

    def make(n):
        image = Image.open(tmp_path / str(n))
        before, tiles = image.crop((0, 0, 9, 9)), len(Image.open(tmp_path / str(n)).tile)
        image.info["note"] = n
        facts = (
            image.format,
            image.filename,
            image.quantization,
            image.bits,
            image.applist,
            getattr(image, "n_frames", 0),
        )
        infos = [repr(sorted(each.info.items())) for each in (before, image, image.rotate(5))]
        return small(image), repr(facts), infos, tiles, image.tile, hasattr(image, "shape")

    assert_on_device(compare(Samples(2, make), CPU, collate_fn=list), 1, "MPO files")


def test_exif_orientations(hardware):
    files, exif = [], Image.Exif()
    for exif[0x0112] in range(1, 9):
        files.append(jpeg(20, 31, exif=exif))

    def make(n):
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(files[n])))
        return F.to_tensor(image), dict(image.getexif())

    assert_on_device(compare(Samples(8, make), hardware, collate_fn=list), 8)


def test_an_image_has_its_file_until_it_is_loaded(paths, tmp_path, kernels):
    picture(20, 30).save(png := tmp_path / "0.png")

    def make(n):
        image, loaded = Image.open(path := [paths[0], png][n]), Image.open(path)
        file, tensor = image.fp, small(loaded)
        file.seek(0)
        return file.name, file.read(), small(image), tensor, image.fp, loaded.fp

    assert_on_device(compare(Samples(2, make), kernels, collate_fn=list), 2)
