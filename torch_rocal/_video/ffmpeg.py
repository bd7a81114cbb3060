"""Connects the host library to the FFmpeg that PyAV brings. csrc/host/video/ffmpeg.h says why."""

import ctypes
import functools
import importlib
import os
import threading

from torch_rocal._ops import host_library

_OLDEST_CODECS = 62  # FFmpeg 8, which PyAV has from version 16.
# Between them they depend on libavutil, libavcodec, libavformat and libswscale.
_MODULES = ("av._core", "av.container.core", "av.codec.context", "av.video.reformatter")
_lock = threading.Lock()


def ffmpeg() -> ctypes.CDLL:
    """The host library, with its video functions ready."""
    with _lock:
        return _load()


@functools.cache
def _load() -> ctypes.CDLL:
    av, native = importlib.import_module("av"), host_library()
    files = [os.fsencode(importlib.import_module(name).__file__ or "") for name in _MODULES]
    fault = b"it is too old"
    if av.library_versions["libavcodec"][0] >= _OLDEST_CODECS:
        fault = native.torch_rocal_load_ffmpeg((ctypes.c_char_p * len(files))(*files), len(files))
    if fault:
        raise ImportError(
            f"the FFmpeg of PyAV {av.__version__} cannot be used: {fault.decode()}; "
            "install a known one with: pip install 'av>=16,<20'"
        )
    return native


def new_stop_flag() -> "ctypes.Array[ctypes.c_int32]":
    """A native call that is given it returns soon after its one item is set."""
    return (ctypes.c_int32 * 1)()
