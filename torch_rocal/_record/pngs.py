"""Opens a PNG for recording.

Pillow opens and loads a miniature of the file, which has one pixel and all the other chunks. That gives the image its
`info`, its palette and its text, each when Pillow would.
"""

import functools
import io
import os
import struct
import zlib
from typing import Any

from PIL import Image, PngImagePlugin

from torch_rocal._record.catching import may_be_caught
from torch_rocal._record.cores import MODES, Core, FileCore, start_of
from torch_rocal._record.files import File, RecordedFile
from torch_rocal._record.images import RecordedImage, copy_of
from torch_rocal._record.pictures import Origin, objection_to
from torch_rocal._record.recorder import state

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CHUNK, _HEADER = struct.Struct(">I4s"), struct.Struct(">IIBB3x")
_FRAMING, _AFTER_HEADER = 12, 33  # Bytes.
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # By colour type.
_LAST_FILTER = 4
_OPENED_MODES = ("RGB", "L", "P", "RGBA", "LA", "1")
_SET_BY_LOADING = ("_text", "png", "readonly", "_readonly")


class _PngFile(File):
    """It must be regular."""

    __slots__ = ("color_type", "depth", "pieces", "size")
    pillows = PngImagePlugin.PngImageFile

    def __init__(self, contents: Any, name: str | None) -> None:
        super().__init__(contents, name, may_be_damaged=True)
        width, height, self.depth, self.color_type = _HEADER.unpack_from(contents, len(SIGNATURE) + _CHUNK.size)
        self.pieces: list[tuple[int, int]] = []  # Where each IDAT chunk starts and ends.
        self.size, at = (width, height), _AFTER_HEADER
        while (chunk := _CHUNK.unpack_from(contents, at))[1] == b"IDAT" or not self.pieces:
            start, at = at, at + _FRAMING + chunk[0]
            self.pieces += [(start, at)] if chunk[1] == b"IDAT" else []

    def _pitch(self, width: int) -> int:
        return 1 + (width * _CHANNELS[self.color_type] * self.depth + 7) // 8

    def miniature(self) -> bytes:
        header, pixel = _chunk(b"IHDR", _HEADER.pack(1, 1, self.depth, self.color_type)), _blank_rows(self._pitch(1))
        before, after = self.contents[_AFTER_HEADER : self.pieces[0][0]], self.contents[self.pieces[-1][1] :]
        return b"".join((SIGNATURE, header, before, pixel, after))

    def as_gray(self) -> Origin:
        """Of a grey or a palette file: one whose grey levels are the values that Pillow keeps."""
        palette = _gray_palette(self.depth) if self.color_type == 3 else b""
        rows = self.contents[self.pieces[0][0] : self.pieces[-1][1]]
        contents = b"".join((self.contents[:_AFTER_HEADER], palette, rows, _chunk(b"IEND", b"")))
        return Origin(contents, self.name, "GRAY", may_be_damaged=True)

    def is_sound(self) -> bool:
        """It takes two fifths of the time of Pillow's decoding."""
        stream = b"".join(self.contents[start + _CHUNK.size : end - 4] for start, end in self.pieces)
        inflater, pitch = zlib.decompressobj(), self._pitch(self.size[0])
        try:
            rows = inflater.decompress(stream, pitch * self.size[1] + 1)
        except zlib.error:
            return False
        return inflater.eof and len(rows) == pitch * self.size[1] and max(rows[::pitch]) <= _LAST_FILTER


def _chunk(name: bytes, contents: bytes) -> bytes:
    return _CHUNK.pack(len(contents), name) + contents + zlib.crc32(name + contents).to_bytes(4, "big")


@functools.cache
def _blank_rows(length: int) -> bytes:
    return _chunk(b"IDAT", zlib.compress(bytes(length)))


@functools.cache
def _gray_palette(depth: int) -> bytes:
    return _chunk(b"PLTE", bytes(level for level in range(1 << depth) for _ in "RGB"))


class RecordedPng(RecordedFile, PngImagePlugin.PngImageFile):
    """Its compressed data may be wrong although its checksums are right, which only inflating it shows.

    The job finds that, and raises the error in the batch's place. But where code could catch the error, the data is
    inflated here when Pillow would load it, and a file that is not sound is left to Pillow.
    """

    _stands_for = PngImagePlugin.PngImageFile

    draft = Image.Image.draft
    rotate = Image.Image.rotate
    thumbnail = RecordedImage.thumbnail

    def transform(self, *arguments: Any, **options: Any) -> Image.Image:
        """Pillow's takes the `info` before it loads the image."""
        if self.mode not in MODES:
            return Image.Image.transform(self, *arguments, **options)
        info, result = copy_of(self.info), RecordedImage.transform(self, *arguments, **options)
        result.info = info
        return result

    def _core(self) -> Core | None:
        if "_miniature" in vars(self) and (recorder := state.recorder) is not None:
            is_watched = recorder.watches_for_damage() or may_be_caught()
            if is_watched and not vars(self)["_header"].is_sound():
                recorder.blame("a PNG's compressed data is irregular")
                self._unless_loaded()
                return None
        self._parse()
        return RecordedImage._core(self)

    def _parse(self) -> None:
        own = vars(self)
        if (miniature := own.pop("_miniature", None)) is not None:
            miniature.load()
            own.update(
                {name: value for name, value in vars(miniature).items() if name in _SET_BY_LOADING}, tile=[], fp=None
            )

    def _unless_loaded(self) -> Any:
        own = super()._unless_loaded()
        if not isinstance(own, RecordedPng):
            own.png.im_info = own.info  # Loading adds what comes after the pixels to that.
        return own


def open_png(contents: Any, address: Any, name: str | bytes) -> RecordedPng | None:
    """Unless it is irregular or has 16-bit grey, or Pillow would warn of its size."""
    if objection_to(address, len(contents)) or Image.OPEN.get("PNG", (None,))[0] is not _PngFile.pillows:
        return None
    file = _PngFile(contents, os.fsdecode(name) or None)
    if Image.MAX_IMAGE_PIXELS is not None and file.size[0] * file.size[1] > Image.MAX_IMAGE_PIXELS:
        return None
    try:
        miniature = file.pillows(io.BytesIO(file.miniature()))
    except Exception:
        return None  # Its limits on text may have been lowered.
    if (mode := miniature.mode) not in _OPENED_MODES:
        return None
    start = start_of(file.as_gray(), file.size, 1) if mode in ("L", "P") else start_of(file, file.size, 3)
    core = Core(start, mode, file.decode) if mode == "RGB" else FileCore(start, mode, file.decode, file)
    image, tile = RecordedPng._of(file, core, name), miniature.tile[0]._replace(extents=(0, 0, *file.size))
    own = {key: value for key, value in vars(image).items() if key not in ("palette", "readonly", "_readonly")}
    image.__dict__ = dict(vars(miniature) | own, tile=[tile], _fp=None, _miniature=miniature)
    del image.fp
    return image
