"""Bad files, other threads, changed libraries and whatever else could tell a recorded dataset from a plain one."""

import dataclasses
import gc
import inspect
import io
import itertools
import random
import shutil
import threading

import numpy as np
import pytest
import torch
from loading import STOCK_WAY, start_python
from pictures import encode, jpeg, picture
from PIL import Image, ImageFile, ImageOps
from recorded import Samples, assert_alike, assert_on_device, compare, epoch_of
from torch.utils import data
from torchvision import tv_tensors
from torchvision.transforms import functional as F

import torch_rocal
from torch_rocal._loader import starting
from torch_rocal._ops.toolchain import BuildError
from torch_rocal._record import checks, cores, pictures, session

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
CPU = torch.device("cpu")


def small(image):
    return F.to_tensor(image.convert("RGB").resize((9, 7)))


def is_stand_in(value):
    return hasattr(value, "_stands_for")


def opened(paths, then=small):
    return Samples(len(paths), lambda n: then(Image.open(paths[n])))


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


def test_other_threads_and_the_loop_see_plain_pillow(paths):
    seen, code, thresholds = [], F.to_tensor.__code__, gc.get_threshold()

    def look(image):
        seen.extend([is_stand_in(Image.open(paths[0])), is_stand_in(F.to_tensor(image.copy()))])

    def make(n):
        image = Image.open(paths[n]).convert("RGB")
        (thread := threading.Thread(target=look, args=[image.copy()])).start()
        thread.join()
        assert "pic" in inspect.signature(F.to_tensor).parameters
        return small(image), image

    for images, pictures_ in torch_rocal.DataLoader(
        Samples(4, make),
        2,
        device=CPU,
        collate_fn=lambda rows: (torch.stack([x for x, _ in rows]), [y for _, y in rows]),
    ):
        assert (type(images) is torch.Tensor, type(pictures_[0]) is Image.Image) == (True, True)
        assert (F.to_tensor.__code__, gc.get_threshold()) == (code, thresholds)
        look(pictures_[0])
    assert set(seen) == {False}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_may_keep_what_it_has_made(paths, hardware, workers):
    images, tensors = {}, {}

    def make(n):
        if n not in images:
            images[n] = Image.open(paths[n]).convert("RGB")
            tensors[n] = small(images[n])
        return small(images[n].rotate(random.uniform(0, 90))), tensors[n].add_(1)

    def two_epochs(kind, **options):
        images.clear()
        loader = kind(Samples(6, make), 3, num_workers=workers, persistent_workers=workers > 0, **options)
        return [epoch_of(loader) for _ in range(2)], [small(image) + tensors[n] for n, image in images.items()]

    (batches, kept), expected = two_epochs(torch_rocal.DataLoader, device=hardware), two_epochs(data.DataLoader)
    assert_alike(batches, expected[0], hardware)
    assert_alike(kept, expected[1], CPU)


def test_an_array_may_change_after_fromarray(hardware):
    colors, grays = np.zeros((8, 8, 3), np.uint8), np.zeros((8, 8), np.uint8)

    def make(n):
        colors[:] = grays[:] = n
        images = Image.fromarray(colors), Image.fromarray(grays)
        colors[:] = grays[:] = 99
        return [F.to_tensor(image) for image in images]

    assert_on_device(compare(Samples(8, make), hardware), 8)


@dataclasses.dataclass(frozen=True)
class Frozen:
    images: torch.Tensor


class Movable:
    def __init__(self, images):
        self.images = images

    def to(self, device):
        return Movable(self.images.to(device))


class Opaque:
    __slots__ = ("images",)

    def __init__(self, images):
        self.images = images


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [Frozen, Movable, Opaque])
def test_a_batch_may_be_of_any_class(paths, hardware, kind, workers):
    options = {"collate_fn": lambda images: kind(torch.stack(images)), "num_workers": workers}
    [batch] = loader = torch_rocal.DataLoader(opened(paths), 12, device=hardware, **options)
    [expected] = data.DataLoader(opened(paths), 12, **options)
    assert_alike(batch.images, expected.images, CPU if kind is Opaque else hardware)
    assert loader.stats()["decoded_on_device"] == (0 if kind is Opaque else 12)


def mix_by_hand(samples):
    images = torch.stack(samples)
    share, others = random.random(), images[torch.randperm(len(images))]
    mixed = share * images + (1 - share) * others
    mixed[:, :, 1:4, 2:5] = others.flip(0)[:, :, 1:4, 2:5]
    mixed[:, :, :2] = mixed[torch.randperm(len(images)), :, :2]
    return mixed.clamp_(0.1, 0.9), images.half()


def fill_by_hand(samples):
    batch = torch.zeros((len(samples) + 1, *samples[0].shape), dtype=torch.uint8)
    for number, image in enumerate(samples):
        batch[number] += (image * 255).byte()
    return batch


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("collate_fn", [mix_by_hand, fill_by_hand])
def test_a_collate_fn_may_work_on_whole_batches_of_which_some_samples_are_real(paths, hardware, collate_fn, workers):
    files = [encode(picture(20, 20), "BMP"), *(path.read_bytes() for path in paths)]
    dataset = Samples(13, lambda n: small(Image.open(io.BytesIO(files[n]))))
    assert_on_device(compare(dataset, hardware, 7, 1e-6, collate_fn=collate_fn, num_workers=workers), 12, "BMP")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_of_files_and_arrays_may_be_transformed_as_one(paths, hardware, workers):
    black = np.zeros((5, 5, 3), np.uint8)
    dataset = Samples(12, lambda n: small(Image.open(paths[n]) if n % 3 else Image.fromarray(black)))
    options = {"collate_fn": lambda images: F.normalize(torch.stack(images), [0.5], [0.2]), "num_workers": workers}
    assert_on_device(compare(dataset, hardware, **options), 12)


def test_clips_may_be_stacked_behind_their_channels(paths, hardware):
    dataset = Samples(4, lambda n: torch.stack([small(Image.open(path)) for path in paths[3 * n : 3 * n + 3]], 1))
    assert_on_device(compare(dataset, hardware), 12)


def test_the_tensors_of_a_batch_are_apart_for_autograd_and_keep_their_attributes(paths):
    def make(image):
        first, second = small(image), small(image.rotate(9))
        first.path = image.filename
        return first, second

    [(first, second)] = next(iter(torch_rocal.DataLoader(opened(paths, make), collate_fn=list, device=CPU)))
    loss = (first * (weight := torch.ones((), requires_grad=True))).sum()
    second.detach_().mul_(2)
    loss.backward()
    assert (weight.grad, first.path) == (first.sum(), str(paths[0]))


def test_a_batch_may_refer_to_itself(paths):
    def collate_fn(images):
        batch = Movable(torch.stack(images))
        batch.whole = batch
        return batch

    [batch] = torch_rocal.DataLoader(opened(paths), 12, collate_fn=collate_fn, device=CPU)
    assert_alike(batch.images, next(iter(data.DataLoader(opened(paths), 12))), CPU)


def test_a_dataset_that_caches_its_results_is_soon_left_alone(paths):
    cache = {}
    dataset = Samples(80, lambda n: cache.setdefault(n, small(Image.open(paths[n % 12]))))
    list(loader := torch_rocal.DataLoader(dataset, 4, device=CPU))
    assert sum(type(tensor) is not torch.Tensor for tensor in cache.values()) == 20
    assert "keeps its images" in loader.explain()


class Restarting:
    """As Lightning wraps a batch sampler for predicting."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        self.rest = iter(self.items)
        return self

    def __next__(self):
        return next(self.rest)


class RestartingStream(Restarting, data.IterableDataset):
    pass


@pytest.mark.parametrize("workers", [0, 1])
def test_an_iterator_may_start_again_at_each_iter(workers):
    def run(dataset, *arguments, **options):
        loader = torch_rocal.DataLoader(dataset, *arguments, **options, num_workers=workers, device=CPU)
        return [batch.tolist() for batch in itertools.islice(loader, 9)]

    expected = [[0, 1], [2, 3], [4]]
    assert run(RestartingStream(range(5)), 2) == expected
    assert run(range(5), 2, sampler=Restarting(range(5))) == expected
    assert run(range(5), batch_sampler=Restarting(expected)) == expected


def test_a_collate_fn_may_look_at_the_values(paths):
    compare(opened(paths), CPU, collate_fn=lambda images: (batch := torch.stack(images)) - batch.numpy().mean())


def test_boxes_of_a_decoded_image_are_collated_as_in_the_stock_loader(paths, hardware):
    def make(n):
        return small(Image.open(paths[n])), tv_tensors.BoundingBoxes(
            [[0, 0, 2, n % 5]], format="XYXY", canvas_size=(7, 9)
        )

    assert_on_device(compare(Samples(12, make), hardware), 12)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_sampler_that_shares_the_loops_generator_is_asked_when_the_stock_loader_asks(paths, workers):
    class Drawing(data.Sampler):
        def __iter__(self):
            return (random.randrange(12) for _ in range(40))

    def run(kind, **options):
        random.seed(0)
        return [
            (batch, random.random())
            for batch in kind(opened(paths), 2, sampler=Drawing(), num_workers=workers, **options)
        ]

    assert_alike(run(torch_rocal.DataLoader, device=CPU), run(data.DataLoader), CPU)


class Failing(data.IterableDataset):
    """Its iterator goes on after an error."""

    def __init__(self, paths):
        self.paths = paths

    def __iter__(self):
        assert data.get_worker_info() is None or data.get_worker_info().dataset is self
        return map(lambda n: small(Image.open(self.paths[n])) / (1 / (n != 4)), range(11))  # noqa: C417


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_goes_on_after_an_error(paths, workers, drop_last):
    def run(kind, **options):
        batches = iter(kind(Failing(paths), 4, num_workers=workers, drop_last=drop_last, **options))
        first = next(batches)
        with pytest.raises(ZeroDivisionError):
            next(batches)
        return [first, *batches]

    assert_alike(run(torch_rocal.DataLoader, device=CPU), run(data.DataLoader), CPU)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_kind_that_differs_from_the_installed_library_is_left_to_it(paths, monkeypatch, workers):
    monkeypatch.setitem(cores._FILTERS, Image.BICUBIC, "bilinear")
    monkeypatch.setattr(checks, "_passed", type(checks._passed)())
    checks.verdicts.pop("resize 3", None)
    loader = compare(opened(paths), CPU, num_workers=workers)
    assert "Not recorded, since the installed library gives other pixels: resize 3" in loader.explain()
    assert checks.verdicts.pop("resize 3") is False


def test_record_false_turns_it_off(paths):
    loader = torch_rocal.DataLoader(opened(paths, is_stand_in), 12, device=CPU, record=False)
    with pytest.warns(UserWarning, match=STOCK_WAY):
        assert not next(iter(loader)).any()


@pytest.mark.parametrize("workers", [0, 2])
def test_explain_names_the_line_that_forced_pixels_and_its_share(paths, workers):
    def make(n):
        image = Image.open(paths[n])
        if n % 4 == 3:
            image.getpixel((0, 0))
        return small(image)

    explained = compare(Samples(12, make), CPU, num_workers=workers).explain()
    line = inspect.getsourcelines(make)[1] + 3
    assert f"in 25.0% of the samples, at {__file__}:{line}\n    image.getpixel((0, 0))\n" in explained


def test_the_warning_and_require_fast_path_name_the_line(paths):
    dataset = opened(paths, lambda image: image.getpixel((0, 0)))
    with pytest.raises(RuntimeError, match=f"needs pixels at {__file__}:"):
        next(iter(torch_rocal.DataLoader(dataset, device=CPU, require_fast_path=True)))
    next(iter(torch_rocal.DataLoader(opened(paths), device=CPU, require_fast_path=True)))
    with pytest.raises(ValueError, match="cannot be honoured"):
        next(iter(torch_rocal.DataLoader(opened(paths), device=CPU, mode="GRAY")))


def test_recording_rests_where_it_gains_nothing(paths, monkeypatch):
    monkeypatch.setattr(session, "_PATIENCE", 4)
    monkeypatch.setattr(session, "_REST", 4)
    flags = torch_rocal.DataLoader(opened(paths * 2, is_stand_in), 2, device=CPU)
    assert [not batch[0] for batch in flags][:8] == [False, False, True, True, True, False, False, True]


def test_without_a_compiler_a_dataset_runs_as_before(paths, monkeypatch):
    def fail():
        raise BuildError("no compiler")

    monkeypatch.setattr(pictures, "host_library", fail)
    monkeypatch.setattr(pictures, "_library", pictures._library.__wrapped__)
    colors = np.zeros((8, 8, 3), np.uint8)
    loader = compare(Samples(4, lambda n: [small(Image.open(paths[n])), small(Image.fromarray(colors))]), CPU)
    assert_on_device(loader, 0, "cannot be built")


def test_without_the_devices_kernels_the_cpu_does_their_work(paths, hardware, monkeypatch):
    monkeypatch.setattr(starting, "builds_for", lambda _: False)
    compare(opened(paths), hardware)


def test_a_batch_leaves_nothing_to_the_garbage_collector(paths):
    loader = torch_rocal.DataLoader(opened(paths), 4, device=CPU, collate_fn=mix_by_hand)
    list(loader)
    gc.collect()
    gc.disable()
    try:
        list(loader)
        assert not [each for each in gc.get_objects() if type(each) is pictures.Origin]
    finally:
        gc.enable()


SPAWNING = """
import sys, torch, torch_rocal
from benchmarks.unchanged import Photos, usual
from recorded import assert_on_device, compare

dataset = Photos(sys.argv[1:], usual(16))
assert_on_device(compare(dataset, torch.device("cpu"), num_workers=1, multiprocessing_context="spawn"), len(dataset))
"""


def test_spawned_workers_record_too(paths):
    assert start_python("-c", SPAWNING, *paths).wait(300) == 0


def test_small_tensors_of_any_kind_come_from_workers(hardware):
    def make(n):
        whole = torch.arange(6.0) + n
        kinds = [whole.to(dtype) for dtype in (torch.bool, torch.bfloat16, torch.int64, torch.complex64)]
        return whole, whole, whole[2:], whole.view(2, 3).t(), whole[:0], torch.tensor(n), kinds, kinds[3].conj()

    compare(Samples(4, make), hardware, collate_fn=list, num_workers=1)


def test_an_image_has_its_file_until_it_is_loaded(paths, tmp_path, kernels):
    picture(20, 30).save(png := tmp_path / "0.png")

    def make(n):
        image, loaded = Image.open(path := [paths[0], png][n]), Image.open(path)
        file, tensor = image.fp, small(loaded)
        file.seek(0)
        return file.name, file.read(), small(image), tensor, image.fp, loaded.fp

    assert_on_device(compare(Samples(2, make), kernels, collate_fn=list), 2)


class Subclass(Image.Image):
    pass


def test_an_image_may_be_given_another_class(paths):
    def make(image):
        image = image.convert("RGB")
        image.__class__ = Subclass
        return small(image.rotate(4)), isinstance(image, Subclass)

    compare(opened(paths, make), CPU)


def changed_after_inference(x):
    with torch.inference_mode():
        mean = x.mean()
    return x.sub_(mean)


def around_autocast(x):
    before = F.gaussian_blur(x, 3)
    with torch.autocast("cpu"):
        return before.square(), F.gaussian_blur(x, 3)


def gradient(x):
    return torch.autograd.grad(x.requires_grad_().square().sum(), x)


def as_data(x):
    (other := torch.zeros(1)).data = x
    x.mul_(2)
    return other


@pytest.mark.parametrize("then", [changed_after_inference, around_autocast, gradient, as_data])
def test_a_tensor_gets_the_same_values_in_any_of_torchs_modes(paths, then):
    compare(opened(paths, lambda image: then(small(image))), CPU)
    assert "data" not in vars(torch.Tensor)


@pytest.mark.parametrize("opens", [False, True])
def test_a_dataset_may_call_a_compiled_function(paths, opens):
    runs = []

    def backend(graph, _):
        return lambda *inputs: runs.append(0) or graph(*inputs)

    flip = torch.compile(lambda x: F.hflip(x) * 2, backend=backend, fullgraph=True)
    compare(Samples(12, lambda n: flip(small(Image.open(paths[n])) if opens else torch.rand(3, 7, 9))), CPU)
    assert len(runs) == 12 + (8 if opens else 12)
