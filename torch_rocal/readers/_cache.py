"""Keeps indices that were slow to make, in the user's cache folder.

An entry is an uncompressed .npz file, whose checksums reveal damage. Beside the index's own arrays it has the format's
version, the paths that the index was made from, and their sizes and times. The entry's own time is that of its
last use.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from torch_rocal._io.cache import FOLDER, bytes_from, locked, root
from torch_rocal._io.files import QUIET_SECONDS, found
from torch_rocal._io.urls import Url, identity, is_url

Arrays = dict[str, NDArray[Any]]

VERSION = 1
# Of the kinds whose earlier entries may be wrong in ways that only indexing again can reveal. Those are never used.
REVISIONS = {"folder": 2, "frames": 2, "list": 2, "sounds": 2}
LIMIT = "TORCH_ROCAL_CACHE_BYTES"
WORTH_KEEPING_SECONDS = 0.2
# A file system's clock may be this coarse, so that a change soon after another would not show.
SETTLING_SECONDS = 2.0
_DEFAULT_LIMIT = 8 << 30
_ABANDONED_SECONDS = 3600
_OWN_FILE = re.compile(r"[\w-]+-[0-9a-f]{32}\.(npz|lock|[0-9a-f]+\.draft)")


class Scan:
    """What an index's maker reports to."""

    def __init__(self, title: str) -> None:
        self.paths: list[str] = []
        self.stamps: list[tuple[int, int, int]] = []
        self.listings: dict[str, tuple[set[str], list[str]]] = {}  # What the folders of stores hold.
        self.may_be_kept = True  # Not if confirming it would take as many requests as making it.
        self.bar = tqdm(desc=f"Indexing {title}", unit=" samples", unit_scale=True, delay=QUIET_SECONDS, leave=False)

    def watch(self, path: str) -> None:
        """Call it before reading a file or listing a folder. The index is made again if that changes."""
        if not is_url(path) and not path.startswith("/proc/"):  # An object's version is in the entry's name.
            self.stamps.append(_stamp(path))
            self.paths.append(path)

    def advance(self, samples: int) -> None:
        self.bar.update(samples)


def cached(
    kind: str,
    paths: Sequence[str],
    options: tuple[object, ...],
    make: Callable[[Scan], Arrays],
    upgrade: Callable[[Arrays, Scan], Arrays | None] | None = None,
) -> Arrays:
    """The index of the absolute `paths`. Of several processes that ask at once, one makes it and the others wait.

    The `repr` of `options` must tell apart all that would give another index. The arrays may hold no objects.
    `upgrade` completes an index that an earlier release stored, and returns None for one that lacks nothing.
    """
    version = (VERSION, REVISIONS[kind]) if kind in REVISIONS else VERSION
    sources = [(identity(path), Url(path).info) if is_url(path) else path for path in found(paths)]
    name = hashlib.sha256(os.fsencode(repr((version, sources, options)))).hexdigest()[:32]
    file, limit = Path(root(), "indices", f"{kind}-{name}.npz"), bytes_from(LIMIT, _DEFAULT_LIMIT)
    start, settled = time.monotonic(), (time.time() - SETTLING_SECONDS) * 1e9
    scan = Scan(paths[0] if len(paths) == 1 else f"{len(paths)} paths")
    with scan.bar, contextlib.ExitStack() as stack:
        if (stored := _load(file, scan)) is None:
            stack.enter_context(locked(file.with_suffix(".lock")))
            stored, start = _load(file, scan), time.monotonic()
        if stored is None:
            index = make(scan)
        elif upgrade is None or (upgraded := upgrade(stored, scan)) is None:
            return stored
        else:
            index = upgraded
        is_remote = any(map(is_url, paths))
        is_worth_keeping = is_remote or stored is not None or time.monotonic() - start >= WORTH_KEEPING_SECONDS
        if limit and is_worth_keeping and scan.may_be_kept and all(stamp[2] <= settled for stamp in scan.stamps):
            _save(file, index, scan, limit)
            _trim(file.parent, limit)
    return index


def read(file: Path) -> tuple[Arrays, list[str], list[list[int]]]:
    """The index, its paths and their stamps."""
    with np.load(file, allow_pickle=False) as stored:
        if stored["_version"] != VERSION:
            raise ValueError(f"{file} has another version")
        paths = os.fsdecode(stored["_paths"].tobytes()).split("\0")[:-1]
        return {name: stored[name] for name in stored if not name.startswith("_")}, paths, stored["_stamps"].tolist()


def _stamp(path: str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)
    except OSError as error:
        return -1, error.errno or 0, 0  # An index may record that a file is missing.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _load(file: Path, scan: Scan) -> Arrays | None:
    """An entry that is up to date. `scan` then watches what that did."""
    try:
        index, paths, stored = read(file)
    except Exception:  # Missing or damaged, in any of the ways that zipfile and NumPy report.
        return None
    stamps = [_stamp(path) for path in paths]
    if list(map(list, stamps)) != stored:
        return None
    scan.paths, scan.stamps = paths, stamps
    with contextlib.suppress(OSError):  # The folder may be another user's.
        os.utime(file)
    return index


def _save(file: Path, index: Arrays, scan: Scan, limit: int) -> None:
    draft = file.with_suffix(f".{os.urandom(8).hex()}.draft")
    paths = np.frombuffer(os.fsencode("".join(f"{path}\0" for path in scan.paths)), np.uint8)
    own: dict[str, Any] = {**index, "_version": VERSION, "_paths": paths, "_stamps": np.array(scan.stamps, np.int64)}
    try:
        with draft.open("wb") as output:
            np.savez(output, **own)
        if (size := draft.stat().st_size) <= limit:
            draft.replace(file)
        else:
            warnings.warn(f"the index has {size:,} bytes, so it is not kept; raise {LIMIT}", stacklevel=4)
    except OSError as error:
        message = f"the index cannot be kept in {file.parent} ({error.strerror}); set {FOLDER} to another folder"
        warnings.warn(message, stacklevel=4)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _trim(folder: Path, limit: int) -> None:
    """Deletes the entries that were used longest ago, and what killed processes left.

    Others may do so at the same time. One that is reading an entry keeps its open file, or else makes the index again.
    """
    entries = []
    for file in folder.glob("*"):
        with contextlib.suppress(OSError):
            if not _OWN_FILE.fullmatch(file.name):
                continue
            status = file.stat()
            if file.suffix == ".npz":
                entries.append((status.st_mtime_ns, status.st_size, file))
            elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                with file.open("r+") as opened:
                    fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Fails for the lock of a slow maker.
                    file.unlink()
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, file in sorted(entries):
        if excess <= 0:
            break
        excess -= size
        with contextlib.suppress(OSError):
            file.unlink()


def joined(parts: Iterable[Arrays]) -> Arrays:
    """Grows each column in place, where `np.concatenate` would hold it twice."""
    buffers: dict[str, bytearray] = {}
    counts: dict[str, int] = {}
    for part in parts:
        for name, array in part.items():
            buffers.setdefault(name, bytearray()).extend(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            counts[name] = counts.get(name, 0) + len(array)
    return {
        name: np.frombuffer(buffers[name], last.dtype).reshape(counts[name], *last.shape[1:])
        for name, last in part.items()
    }
