"""The program of the fetcher: the one process beside a loader's that talks to stores.

Obstore hangs in a forked child once the parent has used it, and its requests would compete with the training thread for
the GIL. So it lives here, and its bytes reach the parent as files.
"""

import collections
import contextlib
import itertools
import os
import socket
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterable, Sized
from concurrent.futures import ThreadPoolExecutor, wait
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from torch_rocal._io.cache import Cache, Draft, digest, write_all
from torch_rocal._io.outages import Patience, StorageError
from torch_rocal._io.stores import NO_VERSION, Bucket, Listed, NoRanges, Passing, Unchanged, open_store, translated
from torch_rocal._io.urls import Info, Url, identity

Result = TypeVar("Result")

PART_BYTES = 8 << 20
MOST_OBJECT_BYTES = 1 << 30  # Of one that is a sample.
_REQUESTS, _PARTS, _CALLS = 256, 48, 256  # At once.
_QUIET_SECONDS = 10  # Of an outage, before the user is told.

_requests, _parts = ThreadPoolExecutor(_REQUESTS), ThreadPoolExecutor(_PARTS)
_unkept: set[Draft] = set()  # Those that are whole, and wait for the disk.


class Call:
    """One of the parent's. Its public methods are what the parent can ask for."""

    def __init__(self, cache: Cache, send: Callable[..., None]) -> None:
        self._cache, self._send = cache, send
        self.counts: collections.Counter[str] = collections.Counter()
        self._counting, self._has_failed = threading.Lock(), False

    def infos(self, urls: list[str]) -> list[Info | None]:
        """None for one that is missing. One without a version gets a new one, so that no earlier copy is trusted."""

        def info(url: str) -> Info | None:
            with contextlib.suppress(FileNotFoundError):
                found = self._ask(url, lambda store, key: store.info(key) if key else None)
                return Info(found.size, f"@{os.urandom(8).hex()}") if found and found.version == NO_VERSION else found
            return None

        return self._each(_requests, info, urls)

    def children(self, url: str) -> list[Listed]:
        """Only a listing of all depths can go on after a fault, so that is used until a subfolder shows."""
        found: dict[str, Info | None] = {}

        def go_on(store: Bucket, key: str) -> list[Listed]:
            if type(store) is not Bucket:
                return store.children(key)
            for page in store.pages(key, next(reversed(found), None)):
                if any("/" in name[len(key) + 1 :] for name, _ in page):
                    return store.children(key)
                found.update(page)
                self._send("progress", len(page))
            return list(found.items())

        return self._ask(url, go_on, found)

    def descendants(self, url: str) -> list[Listed]:
        """A listing's pages come one after the other, so each folder gets its own."""

        def under(folder: str) -> list[Listed]:
            found: dict[str, Info | None] = {}

            def go_on(store: Bucket, _: str) -> None:
                for page in store.pages(folder, next(reversed(found), None)):
                    found.update(page)
                    self._send("progress", len(page))

            self._ask(url, go_on, found)
            return list(found.items())

        top = self.children(url)
        folders = [key for key, info in top if info is None]
        return [*top, *itertools.chain(*self._each(_requests, under, folders))]

    def objects(self, urls: list[str], since: float) -> list[str | bytes | OSError]:
        """For each a path in the cache, or else its bytes. It trusts what the store has confirmed `since`."""
        links = [self._cache.path(digest(url)) for url in urls]
        found: list[Any] = [link if _is_confirmed(link, since) else None for link in links]
        missing = {urls[row]: links[row] for row, each in enumerate(found) if each is None}
        self._count(cache_hits=len(urls) - found.count(None))
        fetched = dict(zip(missing, self._each(_requests, self._object, missing, missing.values()), strict=True))
        return [fetched[url] if each is None else each for url, each in zip(urls, found, strict=True)]

    def part(self, url: str, info: Info, start: int, end: int, is_kept: bool) -> None:
        """Answers with a descriptor, and only then waits for the disk."""
        name = digest(identity(url), tuple(info), start, end)
        with contextlib.ExitStack() as stack:
            if (descriptor := self._cache.open(name)) is None and is_kept:
                stack.enter_context(self._cache.lock(name))
                descriptor = self._cache.open(name)
            if descriptor is not None:
                stack.callback(os.close, descriptor)
                self._count(cache_hits=1)
                return self._send("descriptor", self.counts, descriptor)
            draft = stack.enter_context(contextlib.closing(Draft(self._cache if is_kept else None, name, Url(url))))
            draft.grow(end - start)
            try:
                self._fill(draft, url, info, start, end)
            except OSError:  # Some file systems promise room that they do not have.
                draft.move_to_memory()
                self._has_failed = False
                self._fill(draft, url, info, start, end)
            _unkept.add(draft)
            stack.callback(_unkept.remove, draft)
            self._send("descriptor", self.counts, draft.descriptor)
            draft.keep()

    def _fill(self, draft: Draft, url: str, info: Info, start: int, end: int) -> None:
        def fetch(first: int, last: int) -> None:
            def copy(store: Bucket, key: str) -> None:
                found, response = store.get(
                    key, info, **({} if last - first == info.size else {"range": (first, last)})
                )
                if found not in (info, (info.size, NO_VERSION)):
                    raise _changed(url)
                at = first
                for piece in response.stream(1 << 20):
                    data = memoryview(piece)
                    self._count(fetched_bytes=len(data))
                    try:
                        write_all(draft.descriptor, data, at - start)
                    except OSError as error:
                        raise _DiskFault from error
                    at += len(data)

            try:
                self._ask(url, copy)
            except FileNotFoundError:
                raise _changed(url) from None

        firsts = range(start, end, PART_BYTES)
        try:
            self._each(_parts, fetch, firsts, [*firsts[1:], end])
        except NoRanges:
            if end - start != info.size:
                raise
            self._has_failed = False
            fetch(start, end)

    def _object(self, url: str, link: str) -> str | bytes | OSError:
        """The link leads to a file whose name ends in the object's size and ETag. Its own time is of the last check."""
        held = ""
        with contextlib.suppress(OSError, ValueError):
            _, size, version = os.readlink(link).split(".", 2)
            held = urllib.parse.unquote(version) if os.stat(link).st_size == int(size) else ""

        def get(store: Bucket, key: str) -> tuple[Info, Any]:
            info, response = store.get(key, if_none_match=f'"{held}"') if held[:1] not in "@" else store.get(key)
            return info, response.bytes() if info.size <= MOST_OBJECT_BYTES else None

        try:
            info, data = self._ask(url, get)
        except Unchanged:
            with contextlib.suppress(OSError):
                os.utime(link, (now := time.time(), now), follow_symlinks=False)
            self._count(cache_hits=1)
            return link
        except FileNotFoundError as error:
            return error
        except ValueError:
            return OSError("no object can have that name")
        if data is None:
            return OSError(f"its {info.size:,} bytes are over the limit of {MOST_OBJECT_BYTES:,}")
        self._count(fetched_bytes=info.size)
        return link if self._cache.reserve(info.size) and self._store(link, info, data) else bytes(data)

    def _store(self, link: str, info: Info, data: Any) -> bool:
        name, draft = os.path.basename(link), None
        target = f"{name}.{info.size}.{urllib.parse.quote(info.version, safe='')}"
        try:
            descriptor, draft = self._cache.new_file(name)
            try:
                write_all(descriptor, memoryview(data), 0)
            finally:
                os.close(descriptor)
            os.replace(draft, self._cache.path(target))
            os.symlink(target, draft)
            os.utime(draft, (now := time.time(), now), follow_symlinks=False)
            os.replace(draft, link)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(draft or "")
            return False
        return True

    def _ask(self, url: str, request: Callable[[Bucket, str], Result], got: Sized = ()) -> Result:
        """The deadline starts anew after a try that has added to `got`."""
        patience, is_told = Patience(), False
        while True:
            before = len(got)
            self._count(requests=1)
            try:
                return request(*open_store(url))
            except _DiskFault as fault:
                raise OSError from fault
            except Exception as error:
                own = translated(error, url)
            if not isinstance(own, Passing):
                raise own
            if self._has_failed:
                raise StorageError(str(own))
            patience = Patience() if len(got) > before else patience
            if patience.seconds > _QUIET_SECONDS and not is_told:
                is_told = True
                self._send("outage", str(own))
            patience.wait(str(own))
            self._count(retries=1)

    def _each(self, pool: ThreadPoolExecutor, function: Callable[..., Result], *columns: Iterable[Any]) -> list[Result]:
        """After a failure it starts no more, and raises that once the others have ended."""
        failures: list[Exception] = []

        def call(*arguments: Any) -> Any:
            try:
                return None if self._has_failed else function(*arguments)
            except Exception as error:
                failures.append(error)
                self._has_failed = True

        futures = [pool.submit(call, *arguments) for arguments in zip(*columns, strict=False)]
        wait(futures)
        if failures:
            raise failures[0]
        return [future.result() for future in futures]

    def _count(self, **counts: int) -> None:
        with self._counting:
            self.counts.update(counts)


class _DiskFault(Exception):
    pass


def _changed(url: str) -> StorageError:
    return StorageError(
        f"{Url(url)} has been replaced or removed since it was indexed, so its samples could get the wrong targets; "
        "make the reader again"
    )


def _is_confirmed(link: str, since: float) -> bool:
    try:
        return os.lstat(link).st_mtime >= since and os.utime(link) is None  # type: ignore[func-returns-value]
    except OSError:
        return False


def serve(descriptor: int) -> None:
    """Until the parent has gone."""
    channel, connection = socket.socket(fileno=os.dup(descriptor)), Connection(descriptor)
    sending, calls = threading.Lock(), ThreadPoolExecutor(_CALLS)

    def answer(number: int, method: str, arguments: tuple[Any, ...]) -> None:
        def send(kind: str, value: Any, passed: int | None = None) -> None:
            with sending:
                connection.send((number, kind, value))
                if passed is not None:
                    reduction.sendfds(channel, [passed])

        try:
            call = Call(Cache(), send)
        except ValueError as error:
            return send("error", (error, {}))
        try:
            if (result := getattr(call, method)(*arguments)) is not None:
                send("result", (result, call.counts))
        except Exception as error:
            send("error", (error, call.counts))

    with contextlib.suppress(EOFError, OSError):
        while True:
            calls.submit(answer, *connection.recv())
    while _unkept:
        time.sleep(0.01)
    os._exit(0)
