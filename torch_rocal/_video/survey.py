"""Finds out which frames a video has, in the order of a front-to-back decode, and how to get to each."""

import ctypes
import dataclasses
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._video.colours import fault_of_matrix
from torch_rocal._video.containers import loss_in
from torch_rocal._video.ffmpeg import ffmpeg
from torch_rocal._video.formats import picture, turn_of

Numbers = NDArray[np.int64]

NO_TIME = -(2**63)
_KEY, _CORRUPT, _DISCARDED = 1, 2, 4
_CHANGES_PARAMETERS, _HAS_ALL_PARAMETERS = 1 << 32, 1 << 33  # See csrc/host/video/parameters.h.
_MOST_REORDERING = 32  # In packets.
_PTS, _DTS, _POSITION, _FLAGS = range(4)
_PROGRESSIVE = (0, 1)  # FFmpeg's unknown and progressive field orders.
_FRAMES_TRIED, _ALL_FRAMES = 8, -1
_THREADS_FOR_A_TRY = 4  # Each further one would take a frame ahead, which has to be waited for.
_MOST_STRETCH = 8  # Far beyond any anamorphic format.
_RATE = 25  # For a video that tells none, as in FFmpeg.
_GAP = 1.5  # In the shortest steps from frame to frame.
# A packet of these codecs is one frame. VP8 has hidden ones, and MPEG-4 packs two together.
_ONE_FRAME_A_PACKET = {"h264", "hevc", "vp9", "libdav1d", "prores", "mjpeg", "ffv1", "dnxhd", "png", "rawvideo"}
_STORES_PTS = ("mov,", "matroska,", "mpegts", "flv", "ivf")  # For the others, FFmpeg guesses them as it reads.


class BadVideoError(Exception):
    """Its argument is the cause."""


@dataclasses.dataclass(frozen=True)
class Survey:
    format: str
    form: tuple[int, int, int]  # The other arguments of `picture`, for square pixels.
    is_regular: bool  # Whether its packets told its frames, without decoding them all.
    tick: float  # In seconds.
    times: Numbers  # Of each frame, in ticks, rising.
    packets: Numbers | None  # The number of each frame's, unless its time is its pts.
    keyframes: Numbers  # As in csrc/host/video/cursor.h.
    changes_form: bool = False  # Whether the frames that were decoded differ in size, format, matrix or range.
    fault: str = ""  # Why it is bad, though it has these frames.
    last_ticks: float = 0  # How long the last frame is shown.


def survey(path: str, threads: int, stop: Any) -> Survey:
    facts, packets, decoded = _read(path, _FRAMES_TRIED, min(threads, _THREADS_FOR_A_TRY), stop)
    if int(facts["listed"]) > len(packets) or (int(facts["listed"]) and (packets[-1:, _FLAGS] & _CORRUPT).any()):
        raise BadVideoError(f"the file is cut short: it ends within frame {len(packets)} of {facts['listed']}")
    shown = np.flatnonzero(packets[:, _FLAGS] & _DISCARDED == 0)
    frames = shown[packets[shown, _PTS].argsort(kind="stable")]
    is_regular = _is_regular(facts, packets, frames, decoded)
    if not is_regular:
        facts, packets, frames = _read(path, _ALL_FRAMES, threads, stop)
        if facts["error"] and threads > 1:  # Threads lose good frames around a bad one, and more the more they are.
            facts, packets, frames = _read(path, _ALL_FRAMES, 1, stop)
        frames = frames[frames >= 0]  # A decoder may end with a repeat that came of no packet.
    if not len(frames):
        raise BadVideoError(f"none of its frames can be decoded: {facts['error'] or 'it has none'}")
    if len(np.unique(frames)) < len(frames):
        raise BadVideoError(f"its {facts['codec']} packets hold several frames each; encode it again as H.264")

    form = int(facts["height"]), int(facts["width"]), turn_of(*map(int, facts["display"].split()))
    if picture(facts["format"], *form).planar_format != "gbrp" and (fault := fault_of_matrix(int(facts["colorspace"]))):
        raise BadVideoError(fault)
    goes_by_pts = facts["container"].startswith(_STORES_PTS) and _rises(packets[frames, _PTS])
    tick, times = (_ratio(facts["tick"]), packets[frames, _PTS]) if goes_by_pts else _times(facts, packets[frames])
    keys = np.flatnonzero(_are_starts(packets[:, _FLAGS])[frames])
    keys = keys[(keys > 0) | (frames[keys] > 0)]
    keyframes = np.column_stack([keys, frames[keys], packets[frames[keys], :_FLAGS]])
    start = np.zeros((1, keyframes.shape[1]), np.int64)
    numbers = None if goes_by_pts else frames
    found = Survey(facts["format"], form, is_regular, tick, times, numbers, np.concatenate([start, keyframes]))
    mean = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else 1 / (_ratio(facts["rate"]) or _RATE) / tick
    last_ticks = stated if goes_by_pts and (stated := int(facts["last_duration"])) > 0 else mean
    found = dataclasses.replace(found, changes_form=facts["changes_form"] == "1", last_ticks=last_ticks)
    return _with_header(found, path, facts)


def complete(found: Survey, path: str, threads: int, stop: Any) -> Survey:
    """Takes a survey that knows the frames as they are stored, and nothing of the header."""
    facts, _, decoded = _read(path, 1, 1, stop, reads_on=False)
    return _with_header(found, path, facts) if len(decoded) else survey(path, threads, stop)


def has_gaps(times: Numbers) -> bool:
    """Whether frames may be missing between those."""
    steps = np.diff(times)
    return bool(len(steps) and steps.max() > _GAP * steps.min())


def _with_header(found: Survey, path: str, facts: dict[str, str]) -> Survey:
    """Makes the pixels square, and holds the file to the length that it states."""
    (height, width, turn), aspect = found.form, _ratio(facts["aspect"]) or 1
    if not 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH:
        fault = f"it says that its pixels are {aspect:.4g} times as wide as high, beyond a factor of {_MOST_STRETCH}"
        return dataclasses.replace(found, fault=fault)
    fault = loss_in(path, facts["container"], has_gaps(found.times))
    if (
        abs(width * aspect - width) > 1
    ):  # Less only makes up for the rounding of a size, as 1280:1281 does at 854 x 480.
        width = max(round(width * aspect), 1)
    return dataclasses.replace(found, form=(height, width, turn), fault=fault)


def _is_regular(facts: dict[str, str], packets: Numbers, frames: Numbers, decoded: Numbers) -> bool:
    """Whether `frames`, the packets in the order of their pts, are what a decoder would give."""
    return (
        len(decoded) > 0
        and not facts["error"]
        and facts["codec"] in _ONE_FRAME_A_PACKET
        and facts["container"].startswith(_STORES_PTS)
        and int(facts["field_order"]) in _PROGRESSIVE  # Each field may have a packet.
        and bool(packets[0, _FLAGS] & _KEY)
        and _rises(packets[frames, _PTS])
        and np.array_equal(decoded, frames[:_FRAMES_TRIED])
        and not (packets[:, _FLAGS] & (_CORRUPT | _CHANGES_PARAMETERS)).any()
        and _is_one_piece(packets, frames)
    )


def _is_one_piece(packets: Numbers, frames: Numbers) -> bool:
    """Where pieces were joined, by an edit list or by copying, a decoder may drop frames or order them otherwise."""
    times, keys = packets[:, _PTS], np.flatnonzero(packets[1:, _FLAGS] & _KEY) + 1
    hidden = times[packets[:, _FLAGS] & _DISCARDED != 0]
    return bool(
        np.abs(frames - np.sort(frames)).max() <= _MOST_REORDERING
        and (times[keys] > np.maximum.accumulate(times)[keys - 1]).all()
        and not ((hidden >= times[frames[0]]) & (hidden <= times[frames[-1]])).any()
    )


def _are_starts(flags: Numbers) -> NDArray[np.bool_]:
    """Whether a new decoder can start at each packet. After a change of parameters it must bring them all."""
    is_as_header = np.cumsum(flags & _CHANGES_PARAMETERS != 0) == 0
    return (flags & _KEY != 0) & (is_as_header | (flags & _HAS_ALL_PARAMETERS != 0))


def _rises(times: Numbers) -> bool:
    return bool(times[0] != NO_TIME and (times[1:] > times[:-1]).all())


def _times(facts: dict[str, str], packets: Numbers) -> tuple[float, Numbers]:
    """For frames without a sound pts each. An AVI's dts still tell of dropped frames."""
    for times in (packets[:, _PTS], np.sort(packets[:, _DTS])):
        if _rises(times):
            return _ratio(facts["tick"]), times
    return 1 / (_ratio(facts["rate"]) or _RATE), np.arange(len(packets))


def _ratio(text: str) -> float:
    above, below = map(int, text.split("/"))
    return above / below if below else 0


def _read(
    path: str, most_frames: int, threads: int, stop: Any, *, reads_on: bool = True
) -> tuple[dict[str, str], Numbers, Numbers]:
    native = ffmpeg()
    handle = native.torch_rocal_survey(os.fsencode(path), most_frames, reads_on, threads, stop)
    if not handle:
        raise MemoryError(f"no memory to index {path}")

    def table(number: int) -> Numbers:
        size = ctypes.c_int64()
        address = native.torch_rocal_survey_table(handle, number, ctypes.byref(size))
        return np.frombuffer(ctypes.string_at(address, size.value) if size.value else b"", np.int64)

    try:
        lines = native.torch_rocal_survey_facts(handle).decode(errors="replace").splitlines()
        facts = dict(line.split("=", 1) for line in lines)
        if "fault" in facts:
            raise BadVideoError(facts["fault"])
        return facts, table(0).reshape(-1, _FLAGS + 1), table(1)
    finally:
        native.torch_rocal_survey_free(handle)
