"""What readers ask of a path, whether that names a file here or an object in a store."""

import bisect
import builtins
import contextlib
import contextvars
import dataclasses
import errno
import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from tqdm import tqdm

from torch_rocal._io import client
from torch_rocal._io.cache import Cache, name_of_part
from torch_rocal._io.client import Copy
from torch_rocal._io.outages import wait_for
from torch_rocal._io.urls import Info, Url, is_url, is_web, split, whole
from torch_rocal._threads import fetching_threads

QUIET_SECONDS = 2.0  # Before a progress bar is shown.

Fetched = str | bytes | OSError  # A path in the cache, an object's bytes, or why it has none.

_WORTH_A_FETCHER = 32  # Objects of one batch.
_WORTH_A_CALL = 256  # Of those that are in the cache, since each call takes time of the training thread.


@dataclasses.dataclass
class _Listings:
    """By the folders' names, which end in no slash."""

    children: dict[str, list[Url]] = dataclasses.field(default_factory=dict)
    trees: dict[str, list[Url]] = dataclasses.field(default_factory=dict)  # The objects at any depth.

    def under(self, folder: str) -> list[Url] | None:
        top = folder
        while top and top not in self.trees:
            top = top.rpartition("/")[0]
        if not top:
            return None
        tree = self.trees[top]
        return tree[bisect.bisect_left(tree, f"{folder}/") : bisect.bisect_left(tree, f"{folder}0")]  # "0" follows "/".

    def look_up(self, url: str) -> Url | None:
        """With its info, if it names an object. None if no listing tells."""
        name = _name_of(url)
        if (siblings := self.children.get(name.rpartition("/")[0])) is None:
            return Url(url) if self.children.get(name) else None
        alike = siblings[bisect.bisect_left(siblings, name) : bisect.bisect_right(siblings, name)]
        return Url(url, next((each.info for each in alike if each.info), None))


_listings: contextvars.ContextVar[_Listings | None] = contextvars.ContextVar("listings", default=None)


@contextlib.contextmanager
def listing_once() -> Iterator[None]:
    """Meanwhile no folder of a store is listed twice, and its listing tells which objects it has."""
    token = _listings.set(_listings.get() or _Listings())
    try:
        yield
    finally:
        _listings.reset(token)


def _name_of(url: str) -> str:
    return "/".join(split(url)).rstrip("/")


def found(paths: Sequence[str]) -> list[str]:
    """Each URL gets its `info`, unless it has that or names no object."""
    unknown = {row: path for row, path in enumerate(paths) if is_url(path) and getattr(path, "info", None) is None}
    listed = _listings.get()
    known = {row: url for row, path in unknown.items() if listed and (url := listed.look_up(path))}
    if asked := {row: path for row, path in unknown.items() if row not in known}:
        infos = client.ask("infos", next(iter(asked.values())), list(map(whole, asked.values())))
        known |= {row: Url(path, info) for (row, path), info in zip(asked.items(), infos, strict=True)}
    return [known.get(row, path) for row, path in enumerate(paths)]


def info_of(url: str) -> Info:
    if (info := getattr(url, "info", None) or Url(found([url])[0]).info) is None:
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
    listed, name = _listings.get() or _Listings(), _name_of(folder)
    if name not in listed.children:
        if (tree := listed.under(name)) is None:
            with _progress(folder) as bar:
                own = _urls(folder, client.ask("children", folder, whole(folder), progress=bar.update))
        else:
            folders = {url[:end] for url in tree if (end := url.find("/", len(name) + 1)) > 0}
            own = sorted([*map(Url, folders), *(url for url in tree if "/" not in url[len(name) + 1 :])])
        listed.children[name] = own
    return listed.children[name]


def descendants(folder: str) -> list[Url]:
    """The objects at any depth, sorted."""
    listed, top = _listings.get() or _Listings(), children(folder)
    folders = [url for url in top if url.info is None]
    if unknown := [url for url in folders if listed.under(url) is None]:
        with _progress(folder) as bar:
            trees = client.ask("trees", folder, unknown, progress=bar.update)
        listed.trees |= {url: _urls(url, tree) for url, tree in zip(unknown, trees, strict=True)}
    return sorted([*(url for url in top if url.info), *(url for each in folders for url in listed.under(each) or ())])


def _progress(folder: str) -> "tqdm[Any]":
    return tqdm(desc=f"Listing {folder}", unit=" objects", unit_scale=True, delay=QUIET_SECONDS, leave=False)


def _urls(folder: str, listed: list[tuple[str, Info | None]]) -> list[Url]:
    """Some tools mark a folder with an empty object of its name."""
    store, own = split(folder)
    folders = {own, *(key.rpartition("/")[0] for key, _ in listed), *(key for key, info in listed if info is None)}
    kept = [(key, info) for key, info in listed if info is None or info.size or key not in folders]
    return sorted(Url(f"{store}/{key}", info) for key, info in kept)


def fetch(urls: list[str]) -> list[Future[list[Fetched]]]:
    """For objects that are samples, of which nothing is known. Each future gives a run of them, in order.

    The text of each URL has its query.
    """
    own = client.account.get()
    since = time.time() if own is None else own.since
    fewest = _WORTH_A_CALL if own is not None and own.is_cached else _WORTH_A_FETCHER
    length = max(-(-len(urls) // client.fetcher_count(urls[0])), fewest)
    return [client.call("objects", urls[at], urls[at : at + length], since) for at in range(0, len(urls), length)]


def contents_of(fetched: Fetched) -> bytes:
    if isinstance(fetched, OSError):
        raise fetched
    if isinstance(fetched, bytes):
        return fetched
    with builtins.open(fetched, "rb") as file:
        return file.read()


def read(path: str) -> bytes:
    if not is_url(path):
        return contents_of(path)
    wait_for(future := fetch([whole(path)])[0])
    return contents_of(future.result()[0])


def copy_of(path: str, start: int = 0, end: int | None = None, *, is_kept: bool = True) -> Copy:
    """Of an object or a part of one, through the cache; or of a whole file. It raises if the object has changed."""
    if not is_url(path):
        return Copy(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    info = info_of(path)
    part = whole(path), info, start, info.size if end is None else end
    if (descriptor := Cache().open(name_of_part(*part))) is None:
        return client.ask("part", path, *part, is_kept)
    client.count(client.account.get(), {"cache_hits": 1})
    return Copy(descriptor)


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
        self._url, self._position = Url(url, info := info_of(url)), 0
        self._size = info.size
        self._held: tuple[int, int, Copy] | None = None

    def hold(self, start: int, end: int) -> None:
        """Fetches that range for the reads to come."""
        self._held = start, end, copy_of(self._url, start, min(end, self._size))

    def take(self, count: int) -> tuple[Copy, int, int]:
        """Goes on as `read` does. Gives a file that has the bytes, with their offset in it and their count."""
        start = min(self._position, self._size)
        end = self._position = self._size if count < 0 else min(start + count, self._size)
        held = self._held if self._held and self._held[0] <= start and end <= self._held[1] else None
        first, _, copy = held or (start, end, copy_of(self._url, start, end))
        return copy, start - first, end - start

    def read(self, count: int = -1) -> bytes:
        copy, offset, length = self.take(count)
        with builtins.open(copy.path, "rb") as file:
            file.seek(offset)
            return file.read(length)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    seekable = readable
