"""Finds a file whose name looks like the listed one. An accent may be a character of its own, as macOS writes it."""

import unicodedata

from torch_rocal._io.files import is_file
from torch_rocal._io.urls import resolve


def spellings(path: str) -> list[str]:
    """Itself first."""
    if path.isascii():
        return [path]
    return list(dict.fromkeys([path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]))


def as_stored(folder: str, path: str) -> str:
    """The first spelling that has a file, or else the given one."""
    if len(found := spellings(path)) == 1:
        return path
    return next((each for each in found if is_file(resolve(folder, each))), path)
