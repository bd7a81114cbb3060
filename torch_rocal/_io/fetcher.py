"""The program of a fetcher: a process beside a loader's that talks to stores.

Obstore hangs in a forked child once the parent has used it, and its requests would compete with the training thread for
the GIL. So it lives here, and its bytes reach the parent as files.
"""

import collections
import contextlib
import functools
import os
import queue
import resource
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sized
from concurrent.futures import ThreadPoolExecutor, wait
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from torch_rocal._io.cache import Cache, Draft, name_of_part, write_all
from torch_rocal._io.listing import Children, Listing
from torch_rocal._io.outages import Patience, StorageError
from torch_rocal._io.samples import Body, Samples
from torch_rocal._io.stores import NO_VERSION, Bucket, Listed, NoRanges, Passing, Unchanged, open_store, translated
from torch_rocal._io.urls import Info, Url, split

Result = TypeVar("Result")

PART_BYTES = 8 << 20  # A request takes from this to twice as much.
MOST_OBJECT_BYTES = 1 << 30  # Of one that is a sample.
_REQUESTS, _PARTS, _CALLS = 256, 64, 256  # At once. The fetchers of one loader share the first two out.
_PIECE_BYTES = 256 << 10  # Obstore copies each under the GIL, and larger ones into memory that it must first fault in.
_SMALL_BYTES = 1 << 20
_QUIET_SECONDS = 10  # Of an outage, before the user is told.
_SETTLING_SECONDS, _MOST_UNSETTLED = 30, 1024  # Linux starts to write a file back after that long by itself.


@functools.cache
def _pool(purpose: str, threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, purpose)


class Settler:
    """Settles entries one at a time, and late. While the disk is being waited for, making other files is slow too."""

    def __init__(self, most: int) -> None:
        """It keeps up to `most` files open, so that no fault in writing one back is missed."""
        self._waiting: queue.Queue[tuple[float, Cache, str, int]] = queue.Queue(most)
        self._is_ending = False
        threading.Thread(target=self._work, daemon=True).start()

    def add(self, cache: Cache, name: str, descriptor: int) -> None:
        if os.path.exists(cache.unsettled_path(name)):
            self._waiting.put((time.monotonic() + _SETTLING_SECONDS, cache, name, os.dup(descriptor)))

    def finish(self) -> None:
        self._is_ending = True
        self._waiting.join()

    def _is_pressed(self) -> bool:
        return self._is_ending or self._waiting.qsize() >= self._waiting.maxsize / 2

    def _work(self) -> None:
        while True:
            due, cache, name, descriptor = self._waiting.get()
            while time.monotonic() < due and not self._is_pressed() and os.path.exists(cache.unsettled_path(name)):
                time.sleep(0.05)
            cache.settle(name, descriptor)
            with contextlib.suppress(OSError):
                os.close(descriptor)
            self._waiting.task_done()


class Call:
    """One of the parent's. Its public methods are what the parent can ask for."""

    def __init__(self, cache: Cache, send: Callable[..., None], settler: Settler, fetchers: int = 1) -> None:
        """`fetchers` is how many processes take calls like this one."""
        self._cache, self._send, self._settler, self._fetchers = cache, send, settler, fetchers
        self.counts: collections.Counter[str] = collections.Counter()
        self._counting, self._has_failed = threading.Lock(), False

    def infos(self, urls: list[str]) -> list[Info | None]:
        """None for one that is missing. One without a version gets a new one, so that no earlier copy is trusted."""

        def info(url: str) -> Info | None:
            with contextlib.suppress(FileNotFoundError):
                found = self._ask(url, lambda store, key: store.info(key) if key else None)
                return Info(found.size, f"@{os.urandom(8).hex()}") if found and found.version == NO_VERSION else found
            return None

        return self._each(_pool("names", _REQUESTS), info, urls)

    def children(self, url: str) -> list[Listed]:
        return self._list(Children, url)

    def trees(self, urls: list[str]) -> list[list[Listed]]:
        """The objects at any depth of each folder. A listing's pages come one after the other, so each has its own."""
        return self._each(_pool("names", _REQUESTS), functools.partial(self._list, Listing), urls)

    def objects(self, urls: list[str], since: float) -> list[str | bytes | OSError]:
        """For each a path in the cache, or else its bytes. It trusts what the store has confirmed `since`."""
        samples = Samples(self._cache)
        links = list(map(samples.link_of, urls))
        unconfirmed = samples.unconfirmed(links, since)
        missing = {link: url for link, url in zip(links, urls, strict=True) if link in unconfirmed}
        self._count(cache_hits=len(urls) - len(missing))
        pool, fetch = _pool("objects", _REQUESTS // self._fetchers), functools.partial(self._object, samples)
        fetched: dict[str, Any] = dict(zip(missing, self._each(pool, fetch, missing.values(), missing), strict=True))
        fetched |= samples.store({link: each for link, each in fetched.items() if isinstance(each, Body)})
        return [fetched.get(link, link) for link in links]

    def part(self, url: str, info: Info, start: int, end: int, is_kept: bool) -> None:
        """Answers with a descriptor. The parent has not found it in the cache, but another process may be making it."""
        name = name_of_part(url, info, start, end)
        with self._cache.lock(name) if is_kept else contextlib.nullcontext():
            descriptor, hits = self._cache.open(name), 1
            if descriptor is None:
                descriptor, hits = self._download(name, url, info, start, end, is_kept), 0
        try:
            self._count(cache_hits=hits)
            self._send("descriptor", self.counts, descriptor)
        finally:
            os.close(descriptor)

    def _download(self, name: str, url: str, info: Info, start: int, end: int, is_kept: bool) -> int:
        with contextlib.closing(Draft(self._cache if is_kept else None, name, Url(url))) as draft:
            draft.grow(end - start)
            try:
                self._fill(draft, url, info, start, end)
            except OSError:  # Some file systems promise room that they do not have.
                draft.move_to_memory()
                self._has_failed = False
                self._fill(draft, url, info, start, end)
            draft.keep()
            self._settler.add(self._cache, name, draft.descriptor)
            return os.dup(draft.descriptor)

    def _list(self, kind: type[Listing], url: str) -> list[Listed]:
        listing = kind(split(url)[1], functools.partial(self._send, "progress"))
        return self._ask(url, lambda store, _: listing.go_on(store), listing)

    def _fill(self, draft: Draft, url: str, info: Info, start: int, end: int) -> None:
        def fetch(first: int, last: int) -> None:
            def copy(store: Bucket, key: str) -> None:
                found, response = store.get(
                    key, info, **({} if last - first == info.size else {"range": (first, last)})
                )
                if found not in (info, (info.size, NO_VERSION)):
                    raise _changed(url)
                at = first
                for piece in response.stream(_PIECE_BYTES):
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

        count = max((end - start) // PART_BYTES, min(end - start, 1))
        bounds = [start + (end - start) * number // count for number in range(count)] + [end]
        try:
            self._each(_pool("parts", _PARTS // self._fetchers), fetch, bounds, bounds[1:])
        except NoRanges:
            if end - start != info.size:
                raise
            self._has_failed = False
            fetch(start, end)

    def _object(self, samples: Samples, url: str, link: str) -> Body | str | bytes | OSError:
        """A small one is left to be stored with the rest of its batch, which one thread does at less cost."""
        held = samples.version(link)

        def get(store: Bucket, key: str) -> tuple[Info, Any]:
            info, response = store.get(key, if_none_match=f'"{held}"') if held[:1] not in "@" else store.get(key)
            return info, response.bytes() if info.size <= MOST_OBJECT_BYTES else None

        try:
            info, data = self._ask(url, get)
        except Unchanged:
            samples.confirm(link)
            self._count(cache_hits=1)
            return link
        except FileNotFoundError as error:
            return error
        except ValueError:
            return OSError("no object can have that name")
        if data is None:
            return OSError(f"its {info.size:,} bytes are over the limit of {MOST_OBJECT_BYTES:,}")
        self._count(fetched_bytes=info.size)
        body = Body(info, memoryview(data))
        return body if info.size <= _SMALL_BYTES else samples.store({link: body})[link]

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
            for name, count in counts.items():
                self.counts[name] += count


class _DiskFault(Exception):
    pass


def _changed(url: str) -> StorageError:
    return StorageError(
        f"{Url(url)} has been replaced or removed since it was indexed, so its samples could get the wrong targets; "
        "make the reader again"
    )


def serve(descriptor: int) -> None:
    """Until the parent has gone."""
    channel, connection = socket.socket(fileno=os.dup(descriptor)), Connection(descriptor)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    sending, settler = threading.Lock(), Settler(min(_MOST_UNSETTLED, most_files // 8))

    def answer(number: int, method: str, arguments: tuple[Any, ...], fetchers: int) -> None:
        def send(kind: str, value: Any, passed: int | None = None) -> None:
            with sending:
                connection.send((number, kind, value))
                if passed is not None:
                    reduction.sendfds(channel, [passed])

        try:
            call = Call(Cache(), send, settler, fetchers)
        except ValueError as error:
            return send("error", (error, {}))
        try:
            if (result := getattr(call, method)(*arguments)) is not None:
                send("result", (result, call.counts))
        except Exception as error:
            send("error", (error, call.counts))

    with contextlib.suppress(EOFError, OSError):
        while True:
            _pool("calls", _CALLS).submit(answer, *connection.recv())
    settler.finish()
    os._exit(0)
