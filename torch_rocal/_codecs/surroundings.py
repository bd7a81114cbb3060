"""What the user has changed in Pillow: the settings that a helper can adopt, and the plug-ins that it lacks."""

import os
import sys
from collections.abc import Callable
from typing import Any

from PIL import Image

from torch_rocal._codecs.helper import Surroundings

_SETTINGS = {
    "PIL.Image": ("MAX_IMAGE_PIXELS", "WARN_POSSIBLE_FORMATS"),
    "PIL.ImageFile": ("LOAD_TRUNCATED_IMAGES", "MAXBLOCK", "SAFEBLOCK"),
    "PIL.AvifImagePlugin": ("DECODE_CODEC_CHOICE",),
    "PIL.BmpImagePlugin": ("USE_RAW_ALPHA",),
    "PIL.GifImagePlugin": ("LOADING_STRATEGY",),
    "PIL.PngImagePlugin": ("MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY"),
    "PIL.TiffImagePlugin": ("READ_LIBTIFF",),
}
_ALL_LOADED = 2  # `Image._initialized` after `Image.init`.


def surroundings() -> Surroundings:
    settings = {
        (module, name): getattr(sys.modules[module], name)
        for module, names in _SETTINGS.items()
        for name in names
        if hasattr(sys.modules.get(module), name)
    }
    own = [name for name in Image.ID[:] if name in Image.OPEN and _is_pillows(Image.OPEN[name][0])]
    return Surroundings(_folder(), settings, own if Image._initialized == _ALL_LOADED else None)


def foreign_claims() -> list[Callable[[bytes], Any]]:
    """For each plug-in that is not Pillow's own: whether it may open a file that starts with those bytes."""
    return [accept or (lambda _: True) for factory, accept in list(Image.OPEN.values()) if not _is_pillows(factory)]


def _is_pillows(factory: object) -> bool:
    return str(getattr(factory, "__module__", "")).startswith("PIL.")


def _folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # It has been deleted, and no file can be found in that of a process either.
        return f"/proc/{os.getpid()}/cwd"
