"""A recorded PNG has Pillow's header and errors, also where only its compressed data is wrong."""

import contextlib
import io
import random
import zlib

import pngs
import pytest
import torch
from PIL import Image, ImageFile
from recorded import Samples, assert_alike, assert_on_device, compare, epoch_of
from torch.utils import data
from torchvision.transforms import functional as F

import torch_rocal
from torch_rocal._ops.libraries import EMULATE
from torch_rocal._record import pngs as recorded_pngs

pytestmark = pytest.mark.filterwarnings("ignore:.*stock way")
GOOD = pngs.png(40, 30)
# Its last row has a filter that does not exist, far below the corner that the tests show.
BROKEN = pngs.with_stream(GOOD, zlib.compress(zlib.decompress(pngs.stream_of(GOOD))[:-91] + b"\7" * 91))


def corner(file):
    return F.pil_to_tensor(Image.open(io.BytesIO(file)).convert("RGB").crop((0, 0, 5, 4)))


def test_the_header_and_what_follows_the_pixels_are_pillows(kernels, tmp_path):
    file = pngs.with_chunk(pngs.png(9, 12, pngs.PALETTE), b"pHYs", bytes([0, 0, 9, 9] * 2 + [1]))
    file = pngs.with_chunk(pngs.with_chunk(file, b"tEXt", b"Late\0cat", last=True), b"prVt", b"dog", last=True)
    (path := tmp_path / "mask.png").write_bytes(file)

    def facts(image):
        names = "format filename size mode info tile readonly private_chunks n_frames is_animated"
        return repr([getattr(image, name) for name in names.split()] + [image.palette.getdata(), image.tell()])

    def make(n):
        image, verified = Image.open(path), Image.open(path)
        verified.verify()
        before = facts(image)
        tensor = F.pil_to_tensor(image)
        return tensor, before, facts(image), image.text, dict(image.getexif()), Image.open(path).text

    assert_on_device(compare(Samples(8, make), kernels, 2, collate_fn=list, num_workers=1), 8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("takes_truncated", [False, True])
def test_a_bad_file_raises_inside_the_datasets_own_try(kernels, monkeypatch, takes_truncated):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", takes_truncated)
    files = [BROKEN, *pngs.mutations(400, 0), *[GOOD] * 20]
    random.Random(0).shuffle(files)

    def make(n):
        stage = "open"
        try:
            image = Image.open(io.BytesIO(files[n]))
            stage = "convert"
            return F.pil_to_tensor(image.convert("RGB")), random.random()
        except Exception as error:
            return f"{stage}: {type(error).__name__} {str(error).partition(' <')[0]}"

    assert compare(Samples(len(files), make), kernels, 100, collate_fn=list).stats()["decoded_on_device"] > 30


def suppressing(file):
    with contextlib.suppress(OSError):
        return corner(file)
    return corner(GOOD) + 1


def leaving_by_finally(file):
    result = corner(GOOD) + 1
    try:
        result = corner(file)
    finally:
        return result  # noqa: B012


WITHOUT_SOURCE = {"corner": corner, "GOOD": GOOD}
exec("def read(file):\n try: return corner(file)\n except OSError: return corner(GOOD) + 1", WITHOUT_SOURCE)


@pytest.mark.parametrize("read", [suppressing, leaving_by_finally, WITHOUT_SOURCE["read"]])
def test_any_way_to_catch_the_error_sees_it(kernels, read):
    compare(Samples(8, lambda n: read(BROKEN if n == 6 else GOOD)), kernels)


def letting_through(file):
    with io.BytesIO(file) as own, Image.open(own) as image:
        try:
            return F.pil_to_tensor(image.crop((0, 0, 5, 4)))
        except (KeyError, StopIteration):
            return None


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("read", [corner, letting_through])
def test_where_nothing_catches_it_the_job_raises_it_in_its_batchs_place(kernels, monkeypatch, read, workers):
    monkeypatch.delattr(recorded_pngs._PngFile, "is_sound")  # No file is inflated on the host.
    dataset = Samples(12, lambda n: read(BROKEN if n == 6 else GOOD))

    def run(kind, **options):
        batches = iter(kind(dataset, 4, num_workers=workers, **options))
        first = next(batches)
        with pytest.raises(OSError, match="unrecognized data stream contents"):
            next(batches)
        return [first, *batches]

    assert_alike(run(torch_rocal.DataLoader, device=kernels), run(data.DataLoader), kernels)


@pytest.mark.filterwarnings("ignore:sample 2")
def test_the_policy_skips_it(kernels):
    dataset = Samples(5, lambda n: corner(BROKEN if n == 2 else GOOD))
    loader = torch_rocal.DataLoader(dataset, 5, device=kernels, on_error="skip")
    assert_alike(epoch_of(loader), [torch.stack([corner(GOOD)] * 4)], kernels)
    assert ([error.sample for error in loader.errors], loader.stats()["decoded_on_device"]) == (["sample 2"], 4)


def test_a_worker_may_take_truncated_files_although_the_loop_does_not(kernels):
    def start(_):
        ImageFile.LOAD_TRUNCATED_IMAGES = True

    compare(Samples(8, lambda n: corner(BROKEN if n == 6 else GOOD)), kernels, num_workers=1, worker_init_fn=start)


def test_on_the_cpu_they_are_left_to_pillow(monkeypatch):
    monkeypatch.setenv(EMULATE, "")
    assert_on_device(compare(Samples(4, lambda _: corner(GOOD)), torch.device("cpu")), 0, "it opens PNG files")
