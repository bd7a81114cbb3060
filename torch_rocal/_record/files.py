"""Reads the file that `Image.open` is given, and stands for the image that Pillow would make of it."""

import abc
import io
import os
from typing import Any

from torch_rocal._record.aliases import Alias
from torch_rocal._record.cores import Core, Pixels
from torch_rocal._record.images import BLANK, RecordedImage
from torch_rocal._record.parcels import Parcel
from torch_rocal._record.pictures import Origin

_LONGEST = 64 << 20  # Of a file. It may have much else after its first image.
_SHORT = 256 << 10  # Reading that much in vain costs little beside decoding it.
_SIGNATURE = 8  # Bytes.
_WHEN_OPEN = BLANK | {"_exclusive_fp": False}


def read(file: Any, signatures: tuple[bytes, ...], parcel: Parcel) -> tuple[Any, Any, str | bytes] | None:
    """All of it, what C takes for its address, and its name. None unless it starts with one of those."""
    try:
        if isinstance(file, str | bytes | os.PathLike):
            return _read_path(os.fspath(file), signatures, parcel)
        file.seek(0)  # A pipe raises here, before anything is taken from it.
        if not file.read(_SIGNATURE).startswith(signatures) or (length := file.seek(0, io.SEEK_END)) > _LONGEST:
            return None
        file.seek(0)
        return (data := bytes(file.read(length))), data, ""
    except Exception:
        return None


def _read_path(path: str | bytes, signatures: tuple[bytes, ...], parcel: Parcel) -> tuple[Any, Any, str | bytes] | None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        length = os.lseek(descriptor, 0, os.SEEK_END)
        if length > _SHORT and (length > _LONGEST or not os.pread(descriptor, _SIGNATURE, 0).startswith(signatures)):
            return None
        room: Any = parcel.room(length)
        if room is None:
            room = (data := os.pread(descriptor, length, 0)), data
        elif os.preadv(descriptor, room[:1], 0) != length:
            return None
        contents, address = room
        return (contents, address, path) if bytes(contents[:_SIGNATURE]).startswith(signatures) else None
    finally:
        os.close(descriptor)


class File(Origin):
    """Pillow takes long to parse a header, so that waits until it is asked for."""

    __slots__ = ("_opened",)
    pillows: Any  # The class that reads its format.

    @property
    def opened(self) -> Any:
        """It is shared, so nothing may change it."""
        if not hasattr(self, "_opened"):
            self._opened = self.open()
        return self._opened

    def open(self) -> Any:
        return self.pillows(io.BytesIO(self.contents))

    def decode(self) -> Pixels:
        image = self.open()
        image.load()
        return image.im


class _FileAlias(Alias, abc.ABCMeta):
    pass


class RecordedFile(RecordedImage, metaclass=_FileAlias):
    """Its `tile` is empty once Pillow would have loaded it. Until then, or until it is closed, it has no `fp`."""

    fp: Any

    @classmethod
    def _of(cls, file: File, core: Core, name: str | bytes) -> Any:
        image = object.__new__(cls)
        image.__dict__ = dict(_WHEN_OPEN, filename=name, _im=core, _mode=core.mode, _size=core.size, _header=file)
        return image

    def draft(self, *arguments: Any, **options: Any) -> Any:
        return self._stands_for.draft(self._unless_loaded(), *arguments, **options)

    def putpalette(self, *arguments: Any, **options: Any) -> None:
        self._stands_for.putpalette(self._unless_loaded(), *arguments, **options)

    def verify(self) -> None:
        self._stands_for.verify(self._unless_loaded())

    def thumbnail(self, *arguments: Any, **options: Any) -> None:
        plain = self._stands_for
        kind = RecordedImage if isinstance(self._unless_loaded(), RecordedFile) else plain
        kind.thumbnail(self, *arguments, **options)

    def __exit__(self, *arguments: object) -> None:
        self.fp = None

    def close(self) -> None:
        self.fp = None
        self._stands_for.close(self)

    def __getattr__(self, name: str) -> Any:
        if name == "fp":
            own = self._unless_loaded()
            if "fp" in vars(own) and own.filename:
                own.fp.name = own.filename
            return vars(own).get("fp")
        if name != "info" and not name.startswith("__") and "decoderconfig" not in vars(self):
            self._parse()
        return vars(self)[name] if name in vars(self) else super().__getattr__(name)

    def _parse(self) -> None:
        own = vars(self)
        parsed = vars(own["_header"].opened)
        own.update({name: value for name, value in parsed.items() if name not in own and name not in ("info", "fp")})

    def _core(self) -> Core | None:
        self.tile: list[Any] = []
        self.fp = None
        return RecordedImage._core(self)

    def _force(self) -> None:
        self._parse()
        self.tile, self.fp = [], None
        super()._force()

    def _unless_loaded(self) -> Any:
        """Becomes Pillow's, which may yet be decoded at a smaller size."""
        if vars(self).get("tile", True) and isinstance(self._im, Core):
            kept = {name: vars(self)[name] for name in ("info", "filename") if name in vars(self)}
            self.__dict__, self.__class__ = vars(vars(self)["_header"].open()) | kept, self._stands_for
        return self
