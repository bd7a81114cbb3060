"""Keeps the objects that are samples in the cache. Only the fetcher imports this.

Each has a link, which leads to a file whose name ends in the object's size and ETag. The link's own time is when the
store last confirmed the object. They are too many to wait for the disk, so a file counts only if it has its size.
"""

import contextlib
import os
import threading
import time
import urllib.parse
from typing import NamedTuple

from torch_rocal._io.cache import Cache, digest, in_pages, write_all
from torch_rocal._io.urls import Info, identity

_checking = threading.Lock()  # Threads that all make short system calls spend their time passing the GIL around.


class Body(NamedTuple):
    info: Info
    data: memoryview


class Samples:
    """Those of one batch."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._linked: set[str] = set()

    def link_of(self, url: str) -> str:
        return self._cache.path(digest(identity(url) if "?" in url else url))

    def unconfirmed(self, links: list[str], since: float) -> set[str]:
        """The others count as used now."""
        with _checking:
            return {link for link in links if not self._is_confirmed(link, since)}

    def version(self, link: str) -> str:
        """It is empty unless the cache has the object."""
        if link in self._linked:
            with contextlib.suppress(OSError, ValueError):
                _, size, version = os.readlink(link).split(".", 2)
                return urllib.parse.unquote(version) if os.stat(link).st_size == int(size) else ""
        return ""

    def confirm(self, link: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(link, (now := time.time(), now), follow_symlinks=False)

    def store(self, bodies: dict[str, Body]) -> dict[str, str | bytes]:
        """For each link it gives that, or the bytes if they find no room."""
        sizes = [in_pages(body.info.size) for body in bodies.values()]
        all_fit = len(sizes) > 1 and self._cache.reserve(sum(sizes))  # All processes of the node take turns at that.
        return {
            link: link if (all_fit or self._cache.reserve(size)) and self._write(link, *body) else bytes(body.data)
            for (link, body), size in zip(bodies.items(), sizes, strict=True)
        }

    def _write(self, link: str, info: Info, data: memoryview) -> bool:
        name, draft = link.rpartition("/")[2], None
        target = f"{name}.{info.size}.{urllib.parse.quote(info.version, safe='')}"
        try:
            descriptor, draft = self._cache.new_file(name)
            try:
                write_all(descriptor, data, 0)
            finally:
                os.close(descriptor)
            os.replace(draft, self._cache.path(target))
            try:
                os.symlink(target, link)
            except FileExistsError:
                os.symlink(target, draft)
                os.replace(draft, link)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(draft or "")
            return False
        self.confirm(link)
        return True

    def _is_confirmed(self, link: str, since: float) -> bool:
        try:
            confirmed = os.lstat(link).st_mtime
            self._linked.add(link)
            return confirmed >= since and os.utime(link) is None  # type: ignore[func-returns-value]
        except OSError:
            return False
