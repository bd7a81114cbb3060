"""Opens a JPEG for recording."""

import os
from typing import Any

from PIL import Image, JpegImagePlugin

from torch_rocal._record.checks import check, verdicts
from torch_rocal._record.cores import Core, FileCore, planes_of, start_of
from torch_rocal._record.files import File, RecordedFile
from torch_rocal._record.pictures import outline_of
from torch_rocal._record.recorder import Unknown

SIGNATURE = b"\xff\xd8\xff"

_FACTORY = JpegImagePlugin.jpeg_factory


class _JpegFile(File):
    __slots__ = ("may_have_exif",)
    pillows = JpegImagePlugin.JpegImageFile
    may_have_exif: bool


class RecordedJpeg(RecordedFile, JpegImagePlugin.JpegImageFile):
    _stands_for = JpegImagePlugin.JpegImageFile

    def getexif(self) -> Image.Exif:
        """Hugging Face's `datasets` asks each image."""
        return Image.Image.getexif(self if vars(self)["_header"].may_have_exif else self._shell())


def open_jpeg(contents: Any, address: Any, name: str | bytes) -> RecordedJpeg | None:
    """Unless it is irregular, or Pillow would warn of its size or take it for an MPO."""
    width, height, components, may_have_exif = outline_of(address, len(contents))
    is_small = Image.MAX_IMAGE_PIXELS is None or height * width <= Image.MAX_IMAGE_PIXELS
    if components not in (1, 3) or not is_small or Image.OPEN.get("JPEG", (None,))[0] is not _FACTORY:
        return None
    file = _JpegFile(contents, os.fsdecode(name) or None)
    start, file.may_have_exif = start_of(file, (width, height), 3), bool(may_have_exif)
    core = Core(start, "RGB", file.decode) if components == 3 else FileCore(start.gray(1), "L", file.decode, file)
    try:
        if not verdicts.get("decode"):
            check("decode", lambda: (core.picture, planes_of(file.decode())))
    except Unknown:
        return None
    return RecordedJpeg._of(file, core, name)
