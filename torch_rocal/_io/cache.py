"""Keeps fetched and unpacked bytes on disk, for all processes of a node.

An entry is a file whose name is a hash. It is written under another name and then renamed, so it is whole or absent.
Whoever reads one holds a shared lock on it. The file `usage` counts the bytes; a process that was killed leaves that
too high, and the next eviction counts anew. What the cache has no room for is held in memory while it is in use.

Until an entry is known to be on the disk, its name ends in the id of this boot. So none is found after a loss of power.
"""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import shutil
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from torch_rocal._io.outages import StorageError
from torch_rocal._io.urls import Info, identity

FOLDER = "TORCH_ROCAL_CACHE_DIR"
LIMIT = "TORCH_ROCAL_DATA_CACHE_BYTES"
FRESH_SECONDS = 60  # An entry that was used so lately is not evicted, since a batch on its way may point to it.
MOST_MEMORY_BYTES = 4 << 30  # Of one entry.

_DEFAULT_LIMIT = 256 << 30
_FREE_SHARE, _MOST_FREE_BYTES = 0.1, 32 << 30  # Of the disk, which it leaves to others.
_PAGE = 4096
_USAGE = struct.Struct("=qd")  # The bytes, and the time before which another eviction would be in vain.
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC.


def root() -> str:
    if not (folder := os.environ.get(FOLDER)):
        folder = f"{os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')}/torch_rocal"
    return folder if os.path.isabs(folder) else os.path.join(os.getcwd(), folder)


def bytes_from(variable: str, default: int) -> int:
    given = os.environ.get(variable) or str(default)
    if not given.isdecimal():
        raise ValueError(f"{variable} must be a whole number of bytes, not {given!r}")
    return int(given)


def digest(*parts: object) -> str:
    return hashlib.blake2b(os.fsencode(repr(parts)), digest_size=16).hexdigest()


def name_of_part(url: str, info: Info, start: int, end: int) -> str:
    return digest(identity(url), tuple(info), start, end)


def in_pages(size: int) -> int:
    return size + -size % _PAGE


@functools.cache
def _boot() -> str:
    """Where the system tells none, only this process finds its entries before they are on the disk."""
    try:
        return digest(Path("/proc/sys/kernel/random/boot_id").read_text())
    except OSError:
        return os.urandom(16).hex()


def memory_file() -> int:
    """Unlike /dev/shm, it has no size of its own and leaves nothing behind. Some builds of Python lack the call."""
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"torch_rocal", _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


def write_all(descriptor: int, data: memoryview, offset: int) -> None:
    while len(data):
        count = os.pwrite(descriptor, data, offset)
        data, offset = data[count:], offset + count


@contextlib.contextmanager
def locked(path: str | Path) -> Iterator[None]:
    """The lock only saves work, so it is done without where the file system cannot give one."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(open(path, "a"))
            fcntl.flock(file, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # Closing would not do, had the process forked.
            stack.callback(Path(path).unlink, missing_ok=True)
        yield


class Cache:
    def __init__(self) -> None:
        self.folder, self.limit = f"{root()}/data", bytes_from(LIMIT, _DEFAULT_LIMIT)
        try:
            if self.limit and not os.path.isdir(self.folder):
                os.makedirs(self.folder, 0o700, exist_ok=True)  # The data may be private.
        except OSError:
            self.limit = 0

    def path(self, name: str) -> str:
        return f"{self.folder}/{name[:2]}/{name}"

    def unsettled_path(self, name: str) -> str:
        return f"{self.path(name)}.{_boot()}"

    def lock(self, name: str) -> contextlib.AbstractContextManager[None]:
        """So that of several processes which want an entry, one makes it."""
        return locked(f"{self.path(name)}.lock") if self.limit else contextlib.nullcontext()

    def open(self, name: str) -> int | None:
        """A descriptor, which keeps the entry."""
        for path in (self.unsettled_path(name), self.path(name)):  # In the order in which it has those names.
            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                break
        else:
            return None
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            # Its readers compare the time of the last write.
            os.utime(descriptor, ns=(time.time_ns(), os.fstat(descriptor).st_mtime_ns))
        return descriptor

    def settle(self, name: str, descriptor: int) -> None:
        """Waits until an entry is on the disk, and then gives it its lasting name. It deletes one that is not."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(path := self.unsettled_path(name)), os.fstat(descriptor)):
                try:
                    os.fdatasync(descriptor)
                except OSError:
                    return os.unlink(path)
                os.replace(path, self.path(name))

    def new_file(self, name: str) -> tuple[int, str]:
        """A descriptor and its path, to be renamed."""
        draft = f"{self.path(name)}.{os.urandom(6).hex()}.draft"
        try:
            return os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), draft
        except FileNotFoundError:
            os.makedirs(os.path.dirname(draft), 0o700, exist_ok=True)
            return os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), draft

    def reserve(self, size: int) -> bool:
        """Whether so many more bytes may be written."""
        size = in_pages(size)
        if size > self.limit:
            return False
        try:
            with open(os.open(f"{self.folder}/usage", os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    return self._reserve(file.fileno(), size)
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)
        except OSError:
            return False

    def _reserve(self, usage: int, size: int) -> bool:
        stored, disk = os.pread(usage, _USAGE.size, 0), shutil.disk_usage(self.folder)
        used, next_try = _USAGE.unpack(stored) if len(stored) == _USAGE.size else (self.limit, 0)
        spare = disk.free - int(min(disk.total * _FREE_SHARE, _MOST_FREE_BYTES))
        if size > min(self.limit - used, spare) and time.time() >= next_try:
            start = time.time()
            used, freed = self._evict(size, spare)
            spare += freed
            # Walking a large cache takes long, so it is done only so often.
            next_try = 0 if size <= min(self.limit - used, spare) else time.time() + 1 + 10 * (time.time() - start)
        fits = size <= min(self.limit - used, spare)
        os.pwrite(usage, _USAGE.pack(used + size * fits, next_try), 0)
        return fits

    def _evict(self, size: int, spare: int) -> tuple[int, int]:
        """Frees a tenth more than is needed, of what was used longest ago. Gives the bytes left and those freed."""
        entries = []
        for parent, _, names in os.walk(self.folder):
            for path in (f"{parent}/{name}" for name in names if parent != self.folder):
                with contextlib.suppress(OSError):
                    if not os.path.islink(path):
                        status = os.stat(path)
                        length = in_pages(status.st_size)
                        entries.append((max(status.st_atime, status.st_mtime), length, path))
                    elif not os.path.exists(path):
                        os.unlink(path)
        used, freed = sum(length for _, length, _ in entries), 0
        excess = size - min(self.limit - used, spare)
        for time_used, length, path in sorted(entries):
            if time_used > time.time() - FRESH_SECONDS:
                break
            if (excess > 0 and freed < excess + used // 10) or path.endswith((".draft", ".lock")):
                with contextlib.suppress(OSError), open(path, "r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(path)
                    freed += length
        return used - freed, freed


class Draft:
    """An entry that is being written. Without a cache it lies in memory."""

    def __init__(self, cache: Cache | None, name: str, title: str) -> None:
        """`title` is what messages call it."""
        self._cache, self._name, self._title, self._path, self._size = cache, name, title, "", 0
        with contextlib.suppress(OSError):
            if cache is not None and cache.limit:
                self.descriptor, self._path = cache.new_file(name)
                fcntl.flock(self.descriptor, fcntl.LOCK_SH)
        if not self._path:
            self.descriptor = memory_file()

    def grow(self, size: int) -> None:
        """Makes room for that many bytes in all. No write may be under way."""
        if size <= self._size:
            return
        if self._path:
            with contextlib.suppress(OSError):
                if self._cache is not None and self._cache.reserve(size - self._size):
                    os.posix_fallocate(self.descriptor, self._size, size - self._size)
                    self._size = size
                    return
        if size > MOST_MEMORY_BYTES:
            raise StorageError(
                f"{self._title} is read whole, but the cache in {root()} has no room for {size:,} bytes; "
                f"raise {LIMIT}, or set {FOLDER} to a folder on a larger disk"
            )
        self.move_to_memory()
        self._size = size

    def move_to_memory(self) -> None:
        if self._path:
            with open(memory_file(), "wb") as memory, open(self.descriptor, "rb", closefd=False) as stored:
                shutil.copyfileobj(stored, memory)
                memory.flush()
                os.dup2(memory.fileno(), self.descriptor, inheritable=False)
            self._unlink()

    def keep(self) -> None:
        """Makes it the entry until the next boot. `Cache.settle` makes that last."""
        if self._path and self._cache is not None:
            with contextlib.suppress(OSError):
                os.replace(self._path, self._cache.unsettled_path(self._name))
                self._path = ""

    def close(self) -> None:
        self._unlink()
        os.close(self.descriptor)

    def _unlink(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)
        self._path = ""
