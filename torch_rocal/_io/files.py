"""What readers ask of a path, whether that names a file here or an object in a store."""

import builtins
import errno
import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from tqdm import tqdm

from torch_rocal._io import client
from torch_rocal._io.client import Copy
from torch_rocal._io.urls import Info, Url, is_url, is_web, split, whole
from torch_rocal._threads import fetching_threads

QUIET_SECONDS = 2.0  # Before a progress bar is shown.

Fetched = str | bytes | OSError  # A path in the cache, an object's bytes, or why it has none.


def found(paths: Sequence[str]) -> list[str]:
    """Each URL gets its `info`, unless it has that or names no object."""
    unknown = [path for path in paths if is_url(path) and getattr(path, "info", None) is None]
    infos = iter(client.call("infos", unknown[0], list(map(whole, unknown))).result() if unknown else ())
    return [Url(path, getattr(path, "info", None) or next(infos)) if is_url(path) else path for path in paths]


def info_of(url: str) -> Info:
    if (info := Url(found([url])[0]).info) is None:
        raise FileNotFoundError(errno.ENOENT, "No such object", str(Url(url)))
    return info


def is_file(path: str) -> bool:
    return Url(found([path])[0]).info is not None if is_url(path) else os.path.isfile(path)


def is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    return not is_web(path) and getattr(path, "info", None) is None and bool(children(path))


def exists(path: str) -> bool:
    return is_file(path) or is_folder(path) if is_url(path) else os.path.exists(path)


def check_root(folder: str) -> None:
    """A store is not asked, since a login may be allowed to read and not to list."""
    if not is_url(folder) and not os.path.isdir(folder):
        raise FileNotFoundError(f"the root {folder} is not a folder")


def size_of(path: str) -> int:
    return info_of(path).size if is_url(path) else os.path.getsize(path)


def children(folder: str) -> list[Url]:
    """Sorted. Those without `info` are folders."""
    return _urls(folder, client.call("children", folder, whole(folder)).result())


def descendants(folder: str) -> list[Url]:
    """The objects at any depth, sorted."""
    with tqdm(desc=f"Listing {folder}", unit=" objects", unit_scale=True, delay=QUIET_SECONDS, leave=False) as bar:
        listed = client.call("descendants", folder, whole(folder), progress=bar.update).result()
    return [url for url in _urls(folder, listed) if url.info is not None]


def _urls(folder: str, listed: list[tuple[str, Info | None]]) -> list[Url]:
    """Some tools mark a folder with an empty object of its name."""
    store, own = split(folder)
    folders = {own, *(key.rpartition("/")[0] for key, _ in listed), *(key for key, info in listed if info is None)}
    kept = [(key, info) for key, info in listed if info is None or info.size or key not in folders]
    return sorted(Url(f"{store}/{key}", info) for key, info in kept)


def fetch(urls: Sequence[str]) -> Future[list[Fetched]]:
    """For objects that are samples, of which nothing is known."""
    own = client.account.get()
    return client.call("objects", urls[0], list(map(whole, urls)), time.time() if own is None else own.since)


def contents_of(fetched: Fetched) -> bytes:
    if isinstance(fetched, OSError):
        raise fetched
    if isinstance(fetched, bytes):
        return fetched
    with builtins.open(fetched, "rb") as file:
        return file.read()


def read(path: str) -> bytes:
    return contents_of(fetch([path]).result()[0] if is_url(path) else path)


def copy_of(path: str, start: int = 0, end: int | None = None, *, is_kept: bool = True) -> Copy:
    """Of an object or a part of one, through the cache; or of a whole file. It raises if the object has changed."""
    if not is_url(path):
        return Copy(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    info = info_of(path)
    return client.call("part", path, whole(path), info, start, info.size if end is None else end, is_kept).result()


def open(path: str, mode: str = "r", **options: Any) -> Any:
    """As the built-in, for reading. An object is fetched whole."""
    if not is_url(path):
        return builtins.open(path, mode, **options)
    copy = copy_of(path)
    file = builtins.open(copy.path, mode, **options)  # noqa: SIM115
    vars(file)["copy"] = copy
    return file


def in_turn(function: Callable[[str], Any], paths: Sequence[str], at_once: int = 32) -> Iterator[Any]:
    """As `map`. Where they are objects, it works ahead on several."""
    if not any(map(is_url, paths)):
        yield from map(function, paths)
        return
    waiting: list[Future[Any]] = []
    try:
        for path in paths:
            waiting.append(fetching_threads().submit(function, path))
            if len(waiting) >= at_once:
                yield waiting.pop(0).result()
        while waiting:
            yield waiting.pop(0).result()
    finally:
        for future in waiting:
            future.cancel()


class Ranges(io.RawIOBase):
    """An object as a file, each read of which is one request or one entry of the cache."""

    def __init__(self, url: str) -> None:
        self._url, self._position = Url(url, info_of(url)), 0
        self._size = size_of(self._url)
        self._held: tuple[int, int, Copy] | None = None

    def hold(self, start: int, end: int) -> None:
        """Fetches that range for the reads to come."""
        self._held = start, end, copy_of(self._url, start, min(end, self._size))

    def read(self, count: int = -1) -> bytes:
        start = min(self._position, self._size)
        end = self._position = self._size if count < 0 else min(start + count, self._size)
        held = self._held if self._held and self._held[0] <= start and end <= self._held[1] else None
        first, _, copy = held or (start, end, copy_of(self._url, start, end))
        with builtins.open(copy.path, "rb") as file:
            file.seek(start - first)
            return file.read(end - start)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    seekable = readable
