"""A program that lists where the records of an LMDB file lie. It imports nothing of this package, so it starts fast.

The library trusts its file and crashes on a damaged one, which is why this has a process of its own. It takes the file
and the `sys.path` to use. For each record, in key order, it writes four 64-bit numbers: the offset and the length of
the key and of the value. What went wrong is the last line of its standard error.

Asking the library for a value would touch every page of that. So it is asked for keys, whose addresses give their
nodes in the file, and for only a few values, to check those against.
"""

import array
import ctypes
import importlib
import mmap
import os
import resource
import struct
import sys
from collections.abc import Iterator
from typing import Any

_NODE = struct.Struct("=IHH")  # The value's length, flags, and the key's length. The key follows.
_PAGE_NUMBER = struct.Struct("=Q")
_ON_OWN_PAGES = 1  # The flag of a node that has a page's number in place of its value.
_MAGIC = struct.pack("=I", 0xBEEFC0DE)  # It follows the first page's header.
_OLD_HEADER_BYTES, _NEW_HEADER_BYTES = 16, 24  # Of a page, before and since LMDB 1.0.
_CHUNK_RECORDS = 256
_CHECK_EVERY = 1024

_view = (ctypes.c_size_t * 16)()  # Room for a `Py_buffer`, which starts with the address.
_get_buffer, _release_buffer = ctypes.pythonapi.PyObject_GetBuffer, ctypes.pythonapi.PyBuffer_Release


class _DamageError(Exception):
    pass


def _address(buffer: memoryview) -> int:
    _get_buffer(ctypes.py_object(buffer), _view, 0)
    address = _view[0]
    _release_buffer(_view)
    return address


def _mapping(address: int) -> tuple[int, int]:
    """Where the file starts and ends in memory."""
    with open("/proc/self/maps", "rb") as maps:
        for span, _, offset, *_ in map(bytes.split, maps):
            start, end = (int(each, 16) for each in span.split(b"-"))
            if start <= address < end:
                return start - int(offset, 16), end
    raise _DamageError("its first key lies outside the file")


def _records(cursor: Any, file: int, page_bytes: int) -> Iterator[tuple[int, int, int, int]]:
    size, libc = os.fstat(file).st_size, ctypes.CDLL(None)
    is_old = os.pread(file, len(_MAGIC), _OLD_HEADER_BYTES) == _MAGIC
    header_bytes = _OLD_HEADER_BYTES if is_old else _NEW_HEADER_BYTES
    base, end, previous, checked = 0, 0, b"", set()
    leaf_start, leaf = -1, b""
    for number, buffer in enumerate(cursor.iternext(values=False)):
        if not number:
            base, end = _mapping(_address(buffer))
        key_start, key_length = _address(buffer) - base, len(buffer)
        at = key_start % page_bytes
        if key_start - at != leaf_start:
            leaf_start = key_start - at
            leaf = os.pread(file, page_bytes, leaf_start) if 0 <= leaf_start < size else b""
        if not _NODE.size <= at <= len(leaf) - key_length:
            raise _DamageError(f"the key at byte {key_start} lies outside its page or the file")
        length, flags, _ = _NODE.unpack_from(leaf, at - _NODE.size)
        key, after_key = leaf[at : at + key_length], at + key_length + (0 if is_old else key_length % 2)
        if key != buffer or key <= previous:
            raise _DamageError(f"the key at byte {key_start} is out of order")
        if flags & ~_ON_OWN_PAGES:
            raise _DamageError(f"the key at byte {key_start} has a database or several values, and not one record")
        previous, start = key, leaf_start + after_key
        if flags:
            page = leaf[after_key : after_key + _PAGE_NUMBER.size]
            start = int.from_bytes(page, sys.byteorder) * page_bytes + header_bytes
            if start + length > size or os.pread(file, _PAGE_NUMBER.size, start - header_bytes) != page:
                raise _DamageError(f"the pages of the key at byte {key_start} are not at byte {start - header_bytes}")
        elif after_key + length > len(leaf):
            raise _DamageError(f"the value at byte {start} reaches beyond its page")
        if length and (number % _CHECK_EVERY == 0 or flags not in checked):
            value = cursor.value()
            if (_address(value) - base, len(value)) != (start, length):
                raise _DamageError(f"the value of the key at byte {key_start} is not where its node says")
            checked.add(flags)
        if number % _CHUNK_RECORDS == 0:  # Or all pages that were touched would count as this process's memory.
            libc.madvise(ctypes.c_void_p(base), ctypes.c_size_t(end - base), mmap.MADV_DONTNEED)
        yield key_start, key_length, start, length


def _walk(lmdb: Any, path: str) -> None:
    options = {"subdir": False, "readonly": True, "lock": False, "readahead": False, "create": False}
    with (
        open(path, "rb") as file,
        lmdb.open(path, **options) as environment,
        environment.begin(buffers=True) as reading,
    ):
        status, count, chunk = environment.stat(), 0, array.array("q")
        size, needed = os.path.getsize(path), (environment.info()["last_pgno"] + 1) * status["psize"]
        if size < needed:  # A sound file may lack free pages at its end, so this is only a likely cause.
            print(f"note: it ends at byte {size} of {needed}, so it seems to be cut short", file=sys.stderr, flush=True)
        try:
            for record in _records(reading.cursor(), file.fileno(), status["psize"]):
                chunk.extend(record)
                count += 1
                if count % _CHUNK_RECORDS == 0:
                    sys.stdout.buffer.write(chunk.tobytes())
                    del chunk[:]
        finally:
            sys.stdout.buffer.write(chunk.tobytes())
        if count != status["entries"]:
            raise _DamageError(f"it should have {status['entries']} records")


def _main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    path, *sys.path[:] = sys.argv[1:]
    lmdb = importlib.import_module("lmdb")
    try:
        _walk(lmdb, path)
    except (_DamageError, lmdb.Error) as error:
        sys.exit(str(error).removeprefix(f"{path}: "))


if __name__ == "__main__":
    _main()
