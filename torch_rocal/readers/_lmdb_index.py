"""Indexes the images and targets in LMDB files, as ranges of bytes."""

import array
import collections
import os
import re
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import numpy as np

from torch_rocal.readers._cache import Arrays, Scan
from torch_rocal.readers._caffe_records import BOXES, ENCODED, Entry
from torch_rocal.readers._paths import Archives, pack
from torch_rocal.readers._wire import RecordError, Wire

Parse = Callable[[Wire, int, int], Entry]
Walk = Generator[tuple[int, int, int, int], None, None]

_WALKER = os.path.join(os.path.dirname(__file__), "_lmdb_walk.py")
_PLACES = struct.Struct("=4q")
_CHUNK_RECORDS = 1024
_HOPELESS = 100  # Bad records at a file's start.
_OTHER_KIND = "its target is of another kind than those of most records"


def make_index(files: Archives, parse: Parse, what: str, scan: Scan) -> Arrays:
    """A bad record keeps its place, with the number of its cause as its fault, and its whole value as its range."""
    try:
        with closing(_walks(list(files.local), scan)) as walks:
            return _index_walks(walks, parse, what)
    except ValueError as error:
        names = {files.local[number]: files[number] for number in range(len(files))}
        message = re.sub(r"/proc/\d+/fd/\d+", lambda path: names.get(path[0], path[0]), str(error))
        raise error if message == str(error) else ValueError(message) from None


def _index_walks(walks: Iterator[tuple[str, Walk]], parse: Parse, what: str) -> Arrays:
    places, shapes, labels, label_counts = array.array("q"), array.array("i"), array.array("d"), array.array("i")
    boxes, kinds, faults, counts = array.array("f"), array.array("b"), array.array("B"), []
    causes = {"": 0, _OTHER_KIND: 1}
    for path, walk in walks:
        count, has_good, first_fault = 0, False, ""
        with open(path, "rb") as file, closing(walk) as records:
            wire = Wire(file.fileno())
            for key_start, key_length, start, length in records:
                try:
                    start, length, shape, kind, own_labels, own_boxes = parse(wire, start, start + length)
                    fault, has_good = 0, True
                except RecordError as error:
                    shape, kind, own_labels, own_boxes = ENCODED, -1, (), ()
                    fault = causes.setdefault(str(error), len(causes))
                    first_fault = first_fault or f"the first, at byte {start}: {error}"
                places.extend((key_start, key_length, start, length))
                shapes.extend(shape)
                labels.extend(own_labels)
                label_counts.append(len(own_labels))
                boxes.extend(own_boxes)
                kinds.append(kind)
                faults.append(fault)
                count += 1
                if count == _HOPELESS and not has_good:
                    break
        if not has_good:
            raise ValueError(f"{path} has no {what}; {first_fault}" if count else f"{path} has no records")
        counts.append(count)
    kind_of, fault_of = np.frombuffer(kinds, np.int8), np.frombuffer(faults, np.uint8)
    kind = int(np.bincount(kind_of[kind_of >= 0]).argmax())
    fault_of[(kind_of != kind) & (fault_of == 0)] = causes[_OTHER_KIND]
    return {
        "counts": np.array(counts, np.int64),
        "places": np.frombuffer(places, np.int64).reshape(-1, 4),
        "shapes": np.frombuffer(shapes, np.int32).reshape(-1, 3),
        "kind": np.array(kind),
        "labels": np.frombuffer(labels, np.float64),
        "label_counts": np.frombuffer(label_counts, np.int32),
        "has_boxes": kind_of == BOXES,
        "boxes": np.frombuffer(boxes, np.float32).reshape(-1, 5),
        "faults": fault_of,
        "causes": pack(causes),
    }


def _walks(files: list[str], scan: Scan) -> Generator[tuple[str, Walk], None, None]:
    """Each file's process starts while the file before it is read."""
    started: collections.deque[tuple[str, Walk]] = collections.deque()
    for path in files:
        scan.watch(path)
        started.append((path, _walk(path, scan)))
        next(started[-1][1])
        if len(started) > 1:
            yield started.popleft()
    yield from started


def _walk(path: str, scan: Scan) -> Walk:
    """A row of zeros once it has started, and then the offset and the length of each key and its value."""
    if not os.path.getsize(path):
        raise ValueError(f"{path} is empty")
    command, count, last = [sys.executable, "-I", _WALKER, path, *map(os.fspath, sys.path)], 0, b""
    with (
        tempfile.TemporaryFile() as messages,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=messages) as walker,
    ):
        assert walker.stdout is not None
        try:
            yield 0, 0, 0, 0
            while chunk := walker.stdout.read(_CHUNK_RECORDS * _PLACES.size):
                chunk = chunk[: len(chunk) - len(chunk) % _PLACES.size]
                yield from _PLACES.iter_unpack(chunk)
                count, last = count + len(chunk) // _PLACES.size, chunk[-_PLACES.size :] or last
                scan.advance(len(chunk) // _PLACES.size)
            status = walker.wait()
        finally:
            walker.kill()
        messages.seek(0)
        lines = messages.read().decode(errors="replace").splitlines()
    if status:
        crash = f"the LMDB library crashed on it ({signal.strsignal(abs(status))})"
        causes = [crash] if status < 0 else lines[-1:]
        causes += [line.removeprefix("note: ") for line in lines if line.startswith("note: ")]
        place = f"after {count} records, the last at byte {_PLACES.unpack(last)[0]}" if count else "at its start"
        raise ValueError(f"{path} cannot be read as an LMDB database, {place}: {'; '.join(causes)}")
