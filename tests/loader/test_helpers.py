"""What Pillow decodes in helper processes is what it would decode in this one."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import tarfile
import warnings
from pathlib import Path

import psutil
import pytest
import torch
from loading import assert_equal, start_python
from pictures import assert_same, encode, jpeg, picture, pillow_pixels, write_folder
from PIL import Image, ImageFile, PngImagePlugin

from torch_rocal import DataLoader, DecodeError, decode, readers
from torch_rocal import transforms as T
from torch_rocal._codecs import arena, processes, tasks
from torch_rocal._io.processes import _PROGRAM

# Pillow has no known crash, so a helper is made to end when it opens a file of that name.
FAULTY = """
import os, sys
def end(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".fatal.webp"):
        os.kill(os.getpid(), {})
sys.addaudithook(end)
"""


@pytest.fixture
def pool(monkeypatch):
    """One without helpers yet."""
    monkeypatch.setattr(tasks, "pool", lambda: fresh)
    yield (fresh := processes.Pool())
    for helper in list(fresh._all):
        fresh.drop(helper)


@pytest.fixture
def decoded_here(monkeypatch):
    """The names of the images that Pillow decodes in this process."""
    names, original = [], tasks.decode
    monkeypatch.setattr(tasks, "decode", lambda file, *rest: names.append(file.name) or original(file, *rest))
    return names


def webps(count):
    return [encode(picture(20 + number, 30, number), "WEBP") for number in range(count)]


def load(root, batch_size=4, **options):
    loader = DataLoader(readers.ImageFolder(root), batch_size, **{"device": "cpu"} | options)
    return [image for images, _ in loader for image in images]


def all_formats():
    exif = Image.Exif()
    exif[0x0112] = 6
    files = [encode(picture(31, 20), format, exif=exif) for format in ("WEBP", "AVIF")]
    files += [encode(picture(20, 33), format) for format in ("TIFF", "BMP", "GIF", "PPM")]
    files += [encode(picture(9, 14, mode=mode), "TIFF") for mode in ("1", "L", "P", "RGBA", "CMYK", "I;16")]
    return [*files, jpeg(25, 18), encode(picture(1, 1), "BMP"), encode(picture(17, 9, mode="RGBA"), "WEBP")]


@pytest.mark.parametrize("mode", ["RGB", "BGR", "GRAY"])
@pytest.mark.parametrize("turned", [False, True])
def test_helpers_give_pillows_pixels(tmp_path, hardware, decoded_here, mode, turned):
    write_folder(tmp_path, files := all_formats())
    images = load(tmp_path, mode=mode, apply_exif_orientation=turned, device=hardware)
    assert_same(images, [pillow_pixels(file, mode, turned) for file in files])
    assert decoded_here == []


@pytest.mark.parametrize("memory_limit", [1 << 20, 1 << 22, 1 << 30])
def test_regions_are_the_same_whether_or_not_whole_images_fit(tmp_path, hardware, memory_limit):
    files = [encode(picture(120 + 4 * number, 200, number), "BMP") for number in range(24)]
    write_folder(tmp_path, files)
    reader = readers.ImageFolder(tmp_path, T.CenterCrop((20, 30)))
    found = torch.cat([images for images, _ in DataLoader(reader, 8, device=hardware, memory_limit=memory_limit)])
    assert_same(found, [T.CenterCrop((20, 30))(pillow_pixels(file)) for file in files])


def test_bytes_and_parts_of_archives_go_to_helpers_too(tmp_path, decoded_here):
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        for number, file in enumerate(files := webps(20)):
            for ending, contents in (("webp", file), ("cls", b"1")):
                member = tarfile.TarInfo(f"{number:02}.{ending}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
    expected = [pillow_pixels(file) for file in files]
    [(images, _)] = DataLoader(readers.WebDataset(tmp_path / "shard.tar"), 20, device="cpu")
    assert_same(images, expected)
    assert_same(decode(files, device="cpu"), expected)
    assert decoded_here == []


def test_a_small_call_starts_no_helper(pool):
    assert_same(decode(files := webps(3), device="cpu"), [pillow_pixels(file) for file in files])
    assert not pool._all


def test_a_helper_imports_no_large_library(tmp_path, pool):
    write_folder(tmp_path, all_formats())
    load(tmp_path)
    mapped = {Path(each.path).name for helper in pool._all for each in psutil.Process(helper.process.pid).memory_maps()}
    assert any("_imaging" in name for name in mapped)
    assert not any("torch_cpu" in name or "multiarray" in name for name in mapped)


def test_relative_paths_follow_the_working_folder(tmp_path, monkeypatch, decoded_here):
    for folder, file in zip("ab", webps(2), strict=True):
        write_folder(tmp_path / folder, [file])
        monkeypatch.chdir(tmp_path / folder)
        assert_same(decode(["0000/image.jpg"] * 16, device="cpu"), [pillow_pixels(file)] * 16)
    assert decoded_here == []


def test_pillows_settings_hold_and_may_change(tmp_path, monkeypatch, decoded_here):
    write_folder(tmp_path, [cut := encode(picture(40, 40), "BMP")[:-500]])
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert_same(load(tmp_path), [pillow_pixels(cut)])
        assert decoded_here == []
        patch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
        with pytest.raises(DecodeError, match=r"image\.jpg: .*exceeds limit"):
            load(tmp_path)
    with pytest.raises(DecodeError, match=r"image\.jpg: .*truncated"):
        load(tmp_path)


def test_a_plug_ins_setting_holds(tmp_path, monkeypatch):
    (text := PngImagePlugin.PngInfo()).add_text("note", "a" * 5000, zip=True)
    write_folder(tmp_path, [encode(picture(8, 8), "PNG", pnginfo=text)])
    assert len(load(tmp_path)) == 1
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 100)
    with pytest.raises(DecodeError, match="too large"):
        load(tmp_path)


def test_warnings_arrive_and_obey_the_filters(tmp_path, monkeypatch):
    write_folder(tmp_path, webps(1))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    with pytest.warns(Image.DecompressionBombWarning, match="600 pixels"):
        assert len(load(tmp_path)) == 1
    with warnings.catch_warnings(), pytest.raises(DecodeError, match="600 pixels"):
        warnings.filterwarnings("error", module="PIL.Image")
        load(tmp_path)


class Flat(ImageFile.ImageFile):
    format = "FLAT"

    def _open(self):
        self._size, self._mode = (2, 1), "L"
        self.tile = [ImageFile._Tile("raw", (0, 0, 2, 1), 0, "L")]


@pytest.mark.parametrize(
    ("name", "file"), [("FLAT", b"FLAT"), ("BMP", encode(picture(5, 5), "BMP"))], ids=["new", "BMP"]
)
def test_a_users_plug_in_decodes_the_files_that_it_claims(tmp_path, monkeypatch, decoded_here, name, file):
    Image.init()
    monkeypatch.setattr(Image, "ID", list(Image.ID))
    monkeypatch.setattr(Image, "OPEN", dict(Image.OPEN))
    Image.register_open(name, Flat, lambda prefix: prefix[:2] == file[:2])
    write_folder(tmp_path, [file, *(others := webps(2))])
    first, *rest = load(tmp_path)
    assert first.tolist() == [[list(file[:2])]] * 3
    assert_same(rest, [pillow_pixels(each) for each in others])
    assert decoded_here == [str(tmp_path / "0000" / "image.jpg")]


def test_a_format_that_the_user_has_removed_stays_closed(tmp_path, monkeypatch):
    write_folder(tmp_path, webps(1))
    Image.init()
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name != "WEBP"])
    with pytest.raises(DecodeError, match="not an image"):
        load(tmp_path)


def folder_with_a_fatal_file(root, monkeypatch, number):
    monkeypatch.setattr("torch_rocal._io.processes._PROGRAM", FAULTY.format(int(number)) + _PROGRAM)
    paths = write_folder(root, files := webps(12))
    paths[5].rename(paths[5].with_name("image.fatal.webp"))
    return [pillow_pixels(file) for file in files[:5] + files[6:]]


@pytest.mark.filterwarnings("ignore:.*listed in loader.errors")
def test_a_crash_makes_only_its_file_bad(tmp_path, monkeypatch, pool):
    expected = folder_with_a_fatal_file(tmp_path, monkeypatch, signal.SIGSEGV)
    with pytest.raises(DecodeError, match=r"0005/image\.fatal\.webp: Pillow's decoder crashed on it \(SIGSEGV\)"):
        load(tmp_path, 12)
    assert_same(load(tmp_path, 12, on_error="skip"), expected)


def test_a_killed_helper_is_no_bad_sample(tmp_path, monkeypatch, pool):
    folder_with_a_fatal_file(tmp_path, monkeypatch, signal.SIGKILL)
    with pytest.raises(RuntimeError, match=r"0005/image\.fatal\.webp: .* was killed"):
        load(tmp_path, 12, on_error="skip")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_loading_goes_on_after_a_signal_to_the_helpers(tmp_path, pool, decoded_here, number):
    write_folder(tmp_path, webps(12))
    expected, before = load(tmp_path), set(pool._all)
    for helper in before:
        helper.process.send_signal(number)
    assert_equal(load(tmp_path), expected)
    assert (before <= pool._all) == (number == signal.SIGINT)
    assert decoded_here == []


@pytest.mark.parametrize("program", ["/bin/false", "/no/such/python"])
def test_threads_take_over_if_no_helper_starts(tmp_path, monkeypatch, pool, program):
    monkeypatch.setattr(sys, "executable", program)
    write_folder(tmp_path, files := webps(6))
    with pytest.warns(UserWarning, match=f"decodes on threads.*{program}"):
        assert_same(load(tmp_path), [pillow_pixels(file) for file in files])


@pytest.mark.parametrize("how", ["daemon", "killed"])
def test_helpers_end_with_their_parent(tmp_path, how):
    write_folder(tmp_path, webps(12))
    process = start_python(Path(__file__).with_name("scripts") / "helpers.py", tmp_path, how, stdout=subprocess.PIPE)
    try:
        count, *ids = map(int, process.communicate(timeout=300)[0].split())
        assert count == 12 and ids
        for each in ids:
            with contextlib.suppress(psutil.NoSuchProcess):
                helper = psutil.Process(each)
                assert any(psutil.wait_procs([helper], 0.1)[0] or helper.status() == "zombie" for _ in range(600))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_a_fork_in_mid_epoch_leaves_the_pixels_on_their_way_alone(tmp_path):
    write_folder(tmp_path, files := webps(40))
    epoch, expected = iter(DataLoader(readers.ImageFolder(tmp_path), 2, device="cpu")), list(map(pillow_pixels, files))
    found = [*next(epoch)[0], *next(epoch)[0]]

    def in_a_worker(_):
        """It frees its copy of the epoch, and needs helpers of its own."""
        nonlocal epoch
        epoch = None
        return [each.clone() for each in load(tmp_path)], len(psutil.Process().children())

    options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": in_a_worker, "timeout": 120}
    [(theirs, helpers)] = torch.utils.data.DataLoader([0], **options)
    assert_same(theirs, expected)
    assert helpers > 0
    assert_same([*found, *(image for images, _ in epoch for image in images)], expected)


def test_an_arena_reuses_free_blocks_spares_the_others_and_gives_pages_back(tmp_path, monkeypatch):
    monkeypatch.setattr(arena, "_FIRST_BYTES", 1 << 20)
    with os.fdopen(os.memfd_create("test"), "rb") as file:
        memory, offsets, size = arena.Arena(file.fileno()), [], 600_000
        memory.sweep(1 << 30)
        for value in (1, 2, 3):
            offset, block = memory.allocate(size)
            block[:] = bytes([value]) * size
            offsets.append(offset)
        memory.free(offsets[1])
        memory.sweep(1 << 30)
        assert memory.allocate(size)[0] == offsets[1]
        memory.free(offsets[1])
        memory.sweep(0)
        assert [set(os.pread(file.fileno(), size, offset)) for offset in offsets] == [{1}, {0}, {3}]
        for offset in offsets[::2]:
            memory.free(offset)
        memory.sweep(0)
        assert memory.is_empty and os.fstat(file.fileno()).st_blocks == 0


def test_a_finished_loader_holds_no_block(tmp_path, pool):
    write_folder(tmp_path, webps(8))
    for _ in range(30):
        load(tmp_path)
    # Each of these images takes a page, and 240 have passed.
    assert 0 < sum(os.fstat(helper._memory).st_blocks * 512 for helper in pool._all) <= 100 * 4096
