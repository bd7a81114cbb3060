"""Tells whether a file is still the one that was indexed. The offsets and labels of an index fit no other.

A stamp is a file's size, the time of its last write, its inode and the time of that one's last change. Either of the
last two may differ alone: `chmod` and `ln` change the time, and some network file systems number inodes anew.
`File::has_stamp` in csrc/host/stager.cpp compares in the same way.
"""

import os
from collections.abc import Sequence

from torch_rocal._io.outages import StorageError

Stamp = Sequence[int]

_WORD = 1 << 64


def stamp_of(file: str | int) -> Stamp:
    """Takes a path or a descriptor. Each number fits an int64."""
    status = os.stat(file)
    inode = (status.st_ino + _WORD // 2) % _WORD - _WORD // 2
    return status.st_size, status.st_mtime_ns, inode, status.st_ctime_ns


def check_unchanged(path: str, indexed: Stamp, found: Stamp) -> None:
    """The error is no `OSError`, since all the file's samples would then be skipped as bad ones."""
    size, modified, inode, changed = (before == after for before, after in zip(indexed, found, strict=True))
    if not (size and modified and (inode or changed)):
        raise StorageError(
            f"{path} has been replaced or written to since it was indexed, so its samples could get the wrong targets; "
            "make the reader again"
        )


def read_unchanged(path: str, stamp: Stamp, offset: int, length: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        contents = file.read(length)
        check_unchanged(path, stamp, stamp_of(file.fileno()))  # A write changes the times before the contents.
    if len(contents) < length:
        raise OSError("the file ends before the sample does")
    return contents
