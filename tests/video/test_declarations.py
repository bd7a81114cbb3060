"""The check on loading finds what we declare otherwise than FFmpeg does."""

import ctypes
import importlib
import shutil
import subprocess

import av
import pytest

from torch_rocal._ops import build, toolchain
from torch_rocal._video import ffmpeg
from torch_rocal.readers._extras import REQUIREMENTS

FALSE = [
    ("  const char* header;", "  int64_t more;\n  const char* header;", b"codec parameters"),
    ("  const uint8_t* data;\n  size_t size;", "  size_t size;\n  const uint8_t* data;", b"side data"),
    ("kDisplayMatrix = 6", "kDisplayMatrix = 7", b"constants"),
    ("kDiscardUnreferenced = 8", "kDiscardUnreferenced = 16", b"constants"),
    ("kFullRange = 2", "kFullRange = 1", b"colour tags"),
    ("kCorruptPacket = 2", "kCorruptPacket = 8", b"packets"),
    ("kInterlacedPicture = 1 << 3", "kInterlacedPicture = 1 << 5", b"frames"),
    ("int width, height,", "int height, width,", b"frames"),
]


@pytest.mark.parametrize(("true", "false", "fault"), FALSE)
def test_a_false_declaration_is_found(tmp_path, true, false, fault):
    folder = shutil.copytree(build.SOURCES / "host/video", tmp_path / "host/video")
    header = (folder / "ffmpeg.h").read_text()
    assert header.count(true) == 1
    (folder / "ffmpeg.h").write_text(header.replace(true, false))
    (tmp_path / "both.cpp").write_text('#include "host/video/ffmpeg.cpp"\n#include "host/video/declarations.cpp"\n')
    flags = ["-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-I.", f"-I{build.SOURCES}"]
    subprocess.run([*toolchain.cxx(), *flags, "both.cpp", "-o", "both.so", "-ldl"], cwd=tmp_path, check=True)
    load = ctypes.CDLL(str(tmp_path / "both.so")).torch_rocal_load_ffmpeg
    load.restype = ctypes.c_char_p
    files = [importlib.import_module(name).__file__.encode() for name in ffmpeg._MODULES]
    assert fault in load((ctypes.c_char_p * len(files))(*files), len(files))


def test_a_refusal_advises_the_versions_of_the_extra(monkeypatch):
    monkeypatch.setitem(av.library_versions, "libavcodec", (61, 0, 0))
    with pytest.raises(ImportError, match=f"too old.*pip install '{REQUIREMENTS['video'][0]}'"):
        ffmpeg._load.__wrapped__()
