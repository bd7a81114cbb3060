"""The program of a helper: a process that decodes with Pillow, and imports neither torch nor the user's code.

It only ever succeeds or declines. Its parent tries again what it declines, and so gives Pillow's own errors.
"""

import contextlib
import importlib
import os
import sys
import time
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from torch_rocal._codecs.arena import Arena
from torch_rocal._codecs.pillow import File, Style, Wish, decode
from torch_rocal._codecs.stamps import read_unchanged

NO_PIXELS, DECLINED = 0, -1  # In place of an offset.
_SWEEP_SECONDS = 0.2
_IDLE_SECONDS = 5  # After that it keeps no pages for later.

# A path, the contents of a file, or the arguments of `read_unchanged`.
Place = str | bytes | tuple[str, Sequence[int], int, int]
# A warning's message, category, file, line and module.
Remark = tuple[str, type[Warning], str, int, str]


class Surroundings(NamedTuple):
    """All in the parent that bears on how a file is decoded."""

    folder: str
    settings: dict[tuple[str, str], Any]  # By Pillow's module and the name there.
    formats: list[str] | None  # None if the parent has not loaded all of Pillow's.


class Request(NamedTuple):
    images: list[tuple[Place, Wish]]
    style: Style
    room: int  # For the images that are made whole.
    kept: int  # The bytes of the arena that are worth keeping for later requests.
    surroundings: Surroundings


class Reply(NamedTuple):
    images: list[tuple[int, int, int, int, int]]  # The offset in the arena, and what `decode` has returned.
    remarks: dict[int, list[Remark]]  # By image.
    arena_bytes: int


def serve(socket: int, memory: int) -> None:
    """Until the parent has gone."""
    connection, arena, kept, surroundings = Connection(socket), Arena(memory), 0, None
    with contextlib.suppress(ImportError):  # It would start a thread a core for each image, and each core has a helper.
        importlib.import_module("PIL.AvifImagePlugin").DEFAULT_MAX_THREADS = 1  # type: ignore[attr-defined]
    with contextlib.suppress(EOFError, ConnectionError):
        connection.send(None)
        while True:
            since = time.monotonic()
            while not (arena.is_empty or connection.poll(_SWEEP_SECONDS)):
                arena.sweep(kept if time.monotonic() - since < _IDLE_SECONDS else 0)
            request: Request = connection.recv()
            if request.surroundings != surroundings:
                _adopt(surroundings := request.surroundings)
            arena.sweep(kept := request.kept)
            connection.send(_answer(request, arena))


def _adopt(surroundings: Surroundings) -> None:
    os.chdir(surroundings.folder)
    for (module, name), value in surroundings.settings.items():
        setattr(importlib.import_module(module), name, value)


def _answer(request: Request, arena: Arena) -> Reply:
    images, remarks, room, offset = [], {}, request.room, NO_PIXELS

    def allocate(size: int) -> memoryview:
        nonlocal offset, room
        offset, target = arena.allocate(size)
        room -= size
        return target

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number, (place, wish) in enumerate(request.images):
            offset = NO_PIXELS
            try:
                source = read_unchanged(*place) if isinstance(place, tuple) else place
                found = decode(File(source, "", request.surroundings.formats), wish, request.style, room, allocate)
                images.append((offset, *found))
                if caught:
                    remarks[number] = [_remark(each) for each in caught]
            except Exception:
                if offset != NO_PIXELS:
                    arena.free(offset)
                images.append((DECLINED, 0, 0, 0, 0))
            caught.clear()
    return Reply(images, remarks, arena.size)


def _remark(warning: warnings.WarningMessage) -> Remark:
    modules = (name for name, module in sys.modules.items() if getattr(module, "__file__", "") == warning.filename)
    return str(warning.message), warning.category, warning.filename, warning.lineno, next(modules, __name__)
