"""Has a GPU's video decoders take part: those of a mock of NVIDIA's driver, or the real ones."""

import collections
import ctypes
import functools
import subprocess
import threading
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_void_p
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from torch_rocal._ops import build
from torch_rocal._video import dealing, nvdec, staging

FLAWLESS, CONCEALED = 2, 9
DRIVERS = []  # Their callbacks must last, since a decoder may be freed after its test.


class Driver:
    """The half of nvcuvid.cpp that decodes. `fails`, `pictures_in` and `spoil` give it faults."""

    def __init__(self, library):
        self.calls, self.fails = collections.Counter(), set()
        self.pictures_in, self.spoil = lambda number: 1, lambda luma: None
        self._streams, self._lock = {}, threading.Lock()
        self._callbacks = (
            CFUNCTYPE(c_int, c_void_p, c_bool, c_void_p, c_int, POINTER(c_int))(self._parse),
            CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_int, c_int)(self._render),
            CFUNCTYPE(c_bool, c_char_p)(self._note),
        )
        ctypes.CDLL(library).connect_mock(*self._callbacks)

    def _note(self, call):
        with self._lock:
            self.calls[call.decode()] += 1
        return call.decode() in self.fails

    def _parse(self, parser, is_hevc, data, size, format):
        if not data:
            self._streams.pop(parser, None)
            return 0
        _, packets, _ = self._streams.setdefault(parser, ("hevc" if is_hevc else "h264", [], {}))
        packets.append(ctypes.string_at(data, size))
        if (first := self._frame(parser, 0)) is None:
            return 0
        format[0], format[1], format[2] = first.width, first.height, first.format.components[0].bits
        return self.pictures_in(len(packets) - 1)

    def _frame(self, parser, number):
        """A new decoder takes all packets so far, since it gives the last frames only when it is told that they end."""
        codec, packets, frames = self._streams[parser]
        if number not in frames:
            context = av.CodecContext.create(codec, "r")
            context.thread_count, context.options = 1, {"err_detect": "explode"}
            for pts, contents in enumerate([*packets, None]):
                if (packet := contents and av.Packet(contents)) is not None:
                    packet.pts = pts
                try:
                    frames |= {frame.pts: frame for frame in context.decode(packet)}
                except av.FFmpegError:
                    continue
        return frames.get(number)

    def _render(self, parser, number, out, pitch, height):
        if (frame := self._frame(parser, number)) is None:
            return CONCEALED
        if out is None:
            return CONCEALED if frame.is_corrupt else FLAWLESS
        bits = frame.format.components[0].bits
        kind, shift = (np.uint8, 0) if bits == 8 else (np.uint16, 16 - bits)
        rows = np.frombuffer((ctypes.c_char * (pitch * height * 3 // 2)).from_address(out), kind)
        rows = rows.reshape(height * 3 // 2, -1)
        places = rows[:height], rows[height:, ::2], rows[height:, 1::2]
        for place, plane in zip(places, frame.planes, strict=True):
            samples = np.frombuffer(plane, kind).reshape(plane.height, -1)[:, : plane.width]
            place[: plane.height, : plane.width] = samples << shift
        self.spoil(rows[: frame.height, : frame.width])
        return FLAWLESS


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory):
    if not Path("/usr/include/ffnvcodec").is_dir():
        pytest.skip("needs NVIDIA's headers, which Debian has as libffmpeg-nvenc-dev")
    library, source = tmp_path_factory.mktemp("driver") / "nvcuvid.so", Path(__file__).with_name("nvcuvid.cpp")
    subprocess.check_call(["g++", "-std=c++17", "-shared", "-fPIC", f"-I{build.SOURCES}", source, "-o", library])
    return str(library)


@pytest.fixture
def _new_verdicts(monkeypatch):
    made = []

    def remember(*given, make=nvdec.driver_for.__wrapped__):
        made.append(make(*given))
        return made[-1]

    monkeypatch.setattr(dealing, "driver_for", functools.cache(remember))
    monkeypatch.delenv(nvdec.SWITCH, raising=False)
    yield
    for each in (each for each in made if isinstance(each, nvdec.Driver)):
        each.threads.shutdown(cancel_futures=True)


@pytest.fixture
def driver(mock_library, monkeypatch, _new_verdicts):
    """The mock, which serves `device="cpu"`."""
    monkeypatch.setattr(nvdec, "LIBRARIES", (mock_library,) * 2)
    monkeypatch.setattr(nvdec, "is_nvidias", lambda device: True)
    DRIVERS.append(Driver(mock_library))
    return DRIVERS[-1]


@pytest.fixture(params=["mock", *["gpu"] * (torch.cuda.is_available() and not torch.version.hip)])
def hardware(request, _new_verdicts):
    """The device whose decoders are used."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    request.getfixturevalue("driver")
    return torch.device("cpu")


@pytest.fixture
def busy_cores(monkeypatch):
    """A core takes only what the hardware leaves to it, and a batch waits for the comparisons of its clips."""
    comparisons, compare, measure = {}, dealing.Dealer._read_beside_a_core, staging.VideoCodec.measure

    def compare_and_tell(dealer, offer, *given):
        comparisons[id(offer)] = is_done = threading.Event()
        try:
            compare(dealer, offer, *given)
        finally:
            is_done.set()

    def measure_and_wait(codec):
        measure(codec)
        assert all(comparisons.pop(key).wait(60) for key in map(id, codec._offers) if key in comparisons)

    monkeypatch.setattr(dealing, "first_for_a_core", lambda costs, lead: None)
    monkeypatch.setattr(nvdec.Session, "is_new", False)
    monkeypatch.setattr(dealing.Dealer, "_read_beside_a_core", compare_and_tell)
    monkeypatch.setattr(staging.VideoCodec, "measure", measure_and_wait)
