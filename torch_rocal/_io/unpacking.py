"""Archives that are compressed as a whole. Each is unpacked into the cache when it is needed."""

import bz2
import contextlib
import gzip
import lzma
import os
import zlib
from collections.abc import Callable
from typing import Any

from torch_rocal._io.cache import Cache, Draft, write_all
from torch_rocal._io.client import Copy

ENDINGS = (".gz", ".tgz", ".bz2", ".xz")

_OPENERS: dict[bytes, Callable[[str], Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}
_STEP_BYTES = 4 << 20
_MOST_RATIO, _LEAST_LIMIT = 100, 1 << 30  # Images hardly shrink, but tars of tiny ones are mostly padding.


class Damaged(ValueError):
    """An archive is cut short, or its structure is broken."""


def opener_of(copy: Copy) -> Callable[[str], Any] | None:
    """None unless it starts as a compressed file does."""
    start = os.pread(copy.descriptor, max(map(len, _OPENERS)), 0)
    return next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)


def unpacked(copy: Copy, name: str, title: str) -> Copy:
    """`name` is that of its entry, and `title` what messages call it."""
    opener, cache = opener_of(copy), Cache()
    assert opener is not None
    most = max(_MOST_RATIO * os.fstat(copy.descriptor).st_size, _LEAST_LIMIT)
    with cache.lock(name):
        if (descriptor := cache.open(name)) is not None:
            return Copy(descriptor)
        with contextlib.closing(Draft(cache, name, title)) as draft, opener(copy.path) as file:
            size = 0
            while data := _read(file, title):
                if size + len(data) > most:
                    raise ValueError(f"{title} unpacks to over {_MOST_RATIO} times its size; unpack it yourself")
                draft.grow(size + len(data))
                try:
                    write_all(draft.descriptor, memoryview(data), size)
                except OSError:
                    draft.move_to_memory()
                    write_all(draft.descriptor, memoryview(data), size)
                size += len(data)
            draft.keep()
            cache.settle(name, draft.descriptor)
            return Copy(os.dup(draft.descriptor))


def _read(file: Any, title: str) -> bytes:
    try:
        return file.read(_STEP_BYTES)
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise Damaged(f"{title} is cut short or damaged, and cannot be unpacked: {error}") from None
