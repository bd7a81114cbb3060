"""Fetches those of a batch's whole files that are objects in a store."""

import dataclasses
import itertools
import os
import time
from typing import Any

import numpy as np

from torch_rocal._codecs.inputs import IS_PATH, Inputs, from_paths
from torch_rocal._io import files
from torch_rocal._io.cache import FRESH_SECONDS, memory_file, write_all
from torch_rocal._io.client import Copy
from torch_rocal._io.outages import wait_for
from torch_rocal._io.urls import are_urls


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Fetched(Inputs):
    original: Inputs

    def name(self, index: int) -> str:
        return self.original.name(index)

    def file(self, index: int) -> str:
        return self.original.file(index)

    def path(self, index: int) -> str:
        """Pillow may come to it so late that its entry has been evicted."""
        path = super().path(index)
        return path if os.path.exists(path) else self.original.path(index)


class Fetching:
    def __init__(self, inputs: Inputs) -> None:
        are_wanted = inputs.lengths == IS_PATH
        are_wanted[list(inputs.faults)] = False
        paths = inputs.paths(rows := np.flatnonzero(are_wanted))
        found = are_urls(paths)
        self._rows, self._urls = rows[found], list(itertools.compress(paths, found))
        self._start()

    def _start(self) -> None:
        self._futures, self._time = files.fetch(self._urls) if self._urls else [], time.monotonic()

    def is_done(self) -> bool:
        return all(future.done() for future in self._futures)

    def result(self, inputs: Inputs, *, as_files: bool) -> Inputs:
        """It waits. After an error, the next call tries again."""
        if not self._urls:
            return inputs
        if not self._futures or (self.is_done() and time.monotonic() > self._time + FRESH_SECONDS):
            self._start()
        for future in self._futures:
            wait_for(future)
        futures, self._futures = self._futures, []
        addresses, lengths, faults = inputs.addresses.copy(), inputs.lengths.copy(), dict(inputs.faults)
        paths: list[Any] = list(itertools.chain.from_iterable(future.result() for future in futures))
        others = {place: found for place, found in enumerate(paths) if type(found) is not str}
        owners: list[object] = [inputs]
        for place, found in others.items():
            paths[place], row = "", int(self._rows[place])
            if isinstance(found, OSError):
                faults[row] = found.strerror or str(found)
            elif as_files:
                owners.append(copy := Copy(memory_file()))
                write_all(copy.descriptor, memoryview(found), 0)
                paths[place] = copy.path
            else:
                owners.append(array := np.frombuffer(found, np.uint8))
                addresses[row], lengths[row] = array.ctypes.data, len(array)
        owners.append(local := from_paths(paths))
        are_files = lengths[self._rows] == IS_PATH
        addresses[self._rows[are_files]] = local.addresses[are_files]
        kept = inputs.offsets, faults, inputs.upright, inputs.guards, inputs.stated_sizes
        return _Fetched(addresses, lengths, owners, None, *kept, original=inputs)
