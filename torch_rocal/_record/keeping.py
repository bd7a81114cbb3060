"""Keeps what the libraries have lately made for recordings, since several results may start from the same."""

import os
import threading
import weakref
from typing import Any

_BUDGET = 256 << 20  # Bytes.
_LARGEST = 6  # It keeps so many of any size.

lock = threading.RLock()  # For giving a stand-in its pixels, which several threads may ask for at once.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class _Kept:
    """A result goes with its recording, or when too many later ones are kept. So a batch never holds all its images."""

    def __init__(self) -> None:
        self._results: weakref.WeakKeyDictionary[Any, tuple[Any, int]] = weakref.WeakKeyDictionary()
        self._room = _BUDGET  # At the least. It is not told of the results that have gone.

    def get(self, recording: object) -> Any:
        """None unless it is kept. Nothing may change it."""
        with lock:
            if (found := self._results.pop(recording, None)) is None:
                return None
            self._results[recording] = found
            return found[0]

    def put(self, recording: object, result: Any, size: int) -> None:
        with lock:
            self._results[recording] = result, size
            self._room -= size
            if self._room < 0:
                self._trim()

    def _trim(self) -> None:
        sizes = [(recording, size) for recording, (_, size) in self._results.items()]
        self._room = max(_BUDGET, _LARGEST * max(size for _, size in sizes)) - sum(size for _, size in sizes)
        for recording, size in sizes:
            if self._room >= _BUDGET // 8:
                break
            del self._results[recording]
            self._room += size
        self._room = min(self._room, _BUDGET)


kept = _Kept()
