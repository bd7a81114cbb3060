"""The disk cache keeps to its limit, is shared, and survives being killed and a full disk."""

import contextlib
import errno
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from archives import write_webdataset
from loading import augment, order_of, start_python
from pictures import assert_same, jpeg, pillow_pixels, write_folder

from torch_rocal import DataLoader, StorageError, read_image, readers
from torch_rocal._io import cache as caching
from torch_rocal._io import fetcher, files
from torch_rocal._io.cache import LIMIT, Cache, Draft
from torch_rocal._io.urls import Url

FILES, LABELS = [jpeg(18, 20, n) + bytes(9000) for n in range(24)], list(range(24))
PAGE = 4096


def held(cache):
    return {path.name: path.stat().st_size for path in cache.glob("data/*/*") if not path.is_symlink()}


def put(name, size):
    with contextlib.closing(Draft(Cache(), name, name)) as draft:
        draft.grow(size)
        draft.keep()
        Cache().settle(name, draft.descriptor)


def test_those_used_longest_ago_go_first_but_none_that_is_in_use(cache, monkeypatch):
    monkeypatch.setenv(LIMIT, str(10 * PAGE))
    monkeypatch.setattr(caching, "FRESH_SECONDS", 0)
    for number, name in enumerate("abcde"):
        put(name * 3, 2 * PAGE)
        os.utime(Cache().path(name * 3), (number, number))
    os.close(Cache().open("aaa"))
    reading = Cache().open("bbb")
    os.utime(reading, (1, 1))
    put("fff", 2 * PAGE)
    os.close(reading)
    assert sorted(held(cache)) == ["aaa", "bbb", "eee", "fff"]


@pytest.mark.parametrize("kind", ["tars", "folder"])
def test_a_dataset_over_the_limit_is_read_and_the_limit_holds(tmp_path, upload, cache, monkeypatch, kind):
    monkeypatch.setenv(LIMIT, "100000")
    write_webdataset(tmp_path, FILES, LABELS, 8) if kind == "tars" else write_folder(tmp_path, FILES)
    reader = (readers.WebDataset if kind == "tars" else readers.ImageFolder)(upload(tmp_path), augment())
    loader = DataLoader(reader, 5, device="cpu")
    assert order_of(loader) == order_of(loader) == LABELS
    assert 50_000 < sum(held(cache).values()) <= 100_000 and loader.stats()["cache_hits"] > 0
    assert (cache / "data").stat().st_mode & 0o077 == 0


FETCH = """
import sys
from torch_rocal._io import files
[url] = files.found(sys.argv[1:])
print(flush=True)
input()
print(len(files.open(url, "rb").read()))
"""


def test_processes_fetch_an_object_once_between_them(server, proxy, cache, monkeypatch):
    server.put("shared.bin", os.urandom(25 << 20))
    monkeypatch.setattr(proxy, "delay", 1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [start_python("-c", FETCH, "s3://data/shared.bin", **pipes) for _ in range(2)]
    for each in processes:  # So that they ask together, however long each takes to start.
        each.stdout.readline()
    for each in processes:
        print(file=each.stdin, flush=True)
    assert [int(each.communicate()[0]) for each in processes] == [25 << 20] * 2
    assert proxy.bytes == 25 << 20 and proxy.requests.count("GET /data/shared.bin") == 3


def test_a_killed_download_leaves_no_entry_and_its_room_is_reclaimed(server, proxy, cache, monkeypatch):
    contents = os.urandom(1 << 20)
    server.put("killed.bin", contents)
    monkeypatch.setenv(LIMIT, str(3 << 19))
    url = files.found(["s3://data/killed.bin"])[0]
    proxy.gate.clear()
    with ThreadPoolExecutor() as pool:
        copy = pool.submit(files.copy_of, url)
        while "GET /data/killed.bin" not in proxy.requests:
            time.sleep(0.01)
        files.client._fetchers[-1].process.kill()
        assert isinstance(copy.exception(), StorageError)
    assert all(name.endswith((".draft", ".lock")) for name in held(cache))
    for path in cache.glob("data/*/*"):
        os.utime(path, (0, 0))
    proxy.gate.set()
    with files.open("s3://data/killed.bin", "rb") as file:
        assert file.read() == contents
    assert sum(held(cache).values()) == len(contents)


def test_an_entry_outlasts_a_boot_only_once_it_is_on_the_disk(cache, monkeypatch):
    def has(name):
        return (descriptor := Cache().open(name)) is not None and os.close(descriptor) is None

    def failing(descriptor):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    put("settled", PAGE)
    with contextlib.closing(Draft(Cache(), "unsettled", "")) as draft:
        draft.keep()
    monkeypatch.setattr(os, "fdatasync", failing)
    put("unwritten", PAGE)
    assert [has("settled"), has("unsettled"), has("unwritten")] == [True, True, False]
    monkeypatch.setattr(caching, "_boot", lambda: "another")
    assert [has("settled"), has("unsettled")] == [True, False]


def test_what_a_program_has_fetched_is_on_the_disk_when_it_has_ended(tmp_path, site, cache, monkeypatch):
    (tmp_path / "object").write_bytes(contents := os.urandom(50_000))
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)  # The fetcher holds the last too.
    start_python("-c", FETCH, f"{site.url}/object", **pipes).communicate("\n")
    monkeypatch.setattr(caching, "_boot", lambda: "another")
    [name] = held(cache)
    with open(Cache().open(name.partition(".")[0]), "rb") as file:
        assert file.read() == contents


def test_small_and_large_objects_are_all_kept_and_counted(tmp_path, upload, cache):
    write_folder(tmp_path, [FILES[0] + bytes(2_000_000 * (n % 2)) for n in range(12)])
    list(DataLoader(readers.ImageFolder(upload(tmp_path)), 12, device="cpu"))
    used, _ = caching._USAGE.unpack((cache / "data/usage").read_bytes())
    assert used == sum(map(caching.in_pages, held(cache).values())) and len(held(cache)) == 12


@pytest.mark.parametrize("call", ["posix_fallocate", "pwrite"])
def test_on_a_full_disk_it_goes_on_in_memory(tmp_path, site, cache, monkeypatch, call):
    (tmp_path / "object").write_bytes(contents := os.urandom(50_000))
    url, original, sent = Url(files.found([f"{site.url}/object"])[0]), getattr(os, call), []

    def failing(descriptor, *arguments):
        if os.readlink(f"/proc/self/fd/{descriptor}").endswith(".draft"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(descriptor, *arguments)

    monkeypatch.setattr(os, call, failing)
    # The fetcher's code runs here, to meet the patch. No worker of a later test uses obstore itself.
    own = fetcher.Call(Cache(), lambda *answer: sent.append(os.pread(answer[2], 1 << 20, 0)), fetcher.Settler(1))
    own.part(url, url.info, 0, len(contents), True)
    assert sent == [contents] and held(cache) == {}
    assert files.contents_of(own.objects([url], 0)[0]) == contents


def test_what_fits_neither_the_cache_nor_memory_is_refused(cache, monkeypatch):
    monkeypatch.setenv(LIMIT, "1000")
    with pytest.raises(StorageError, match=f"huge is read whole.*raise {LIMIT}"):
        put("huge", caching.MOST_MEMORY_BYTES + 1)


def test_a_new_loader_asks_whether_an_object_is_still_the_same(tmp_path, upload, server, cache):
    write_folder(tmp_path, FILES[:4])
    reader = readers.ImageFolder(url := upload(tmp_path))
    list(DataLoader(reader, 4, device="cpu"))
    server.put(f"{url.removeprefix('s3://data/')}/0002/image.jpg", FILES[9])
    [(images, _)] = loader = DataLoader(reader, 4, device="cpu")
    assert_same(images, [pillow_pixels(FILES[n]) for n in (0, 1, 9, 3)])
    assert (loader.stats()["cache_hits"], loader.stats()["fetched_bytes"]) == (3, len(FILES[9]))
    for path in cache.glob("data/*/*.*.*"):  # As a loss of power may leave them.
        path.write_bytes(b"")
    assert_same([read_image(f"{url}/0001/image.jpg").decode()], [pillow_pixels(FILES[1])])
