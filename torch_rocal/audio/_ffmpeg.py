"""Decodes, through PyAV, the sound files that libsndfile does not take."""

import io
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._io.outages import fault_in_reading, sounds_passing
from torch_rocal.audio._containers import Span, caf_sound, joined_files
from torch_rocal.audio._limits import MAX_VALUES

CUT_SHORT = "the file is cut short"
DAMAGED = "the file is cut short or damaged"
TOO_LONG = f"it has more than {MAX_VALUES:,} values, which is the limit"
CHANGES = "its sample rate or its channels change on the way"
NOT_FINITE = "some of its values are NaN or infinite"

# Formats that hold their own data. A playlist would have FFmpeg open other files, or the network.
_OPTIONS = {
    "format_whitelist": "aac,aiff,asf,au,avi,caf,flac,flv,matroska,mov,mp3,nistsphere,ogg,w64,wav,wv",
    "protocol_whitelist": "subfile,fd",
}
# By how many seconds a stated duration may exceed the sound, where it counts an encoder's delay and padding.
_SLACK_SECONDS = {"flac": 0.0, "wv": 0.0, "matroska": 0.25, "mov": 0.25}
_MAX_PADDING = 4096  # After AAC: two of its longest frames.
_COARSEST_TICK = 1 / 600  # Of an MP4 file's edit list, in seconds.
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

Sound = tuple[NDArray[np.float32], int]  # The (T, C) values, and their rate.


class _RefusedError(Exception):
    pass


def decode(path: str, parts: Sequence[bytes] = (), *, is_sure: bool = False) -> Sound | DecodeError:
    """The first audio stream of the file, or of each of its `parts` in turn."""
    import av

    try:
        if parts:
            return _join(sound for part in parts for sound in _decode(io.BytesIO(part), {}, None))
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return _join(_decode_file(file.fileno()))
    except av.FFmpegError as error:
        if not is_sure and sounds_passing(str(error.strerror)):
            return decode_error(path, fault) if (fault := fault_in_reading(path)) else decode(path, parts, is_sure=True)
        return decode_error(path, f"it is damaged, or no sound file of a known format ({error.strerror})")
    except OSError as error:
        return decode_error(path, error.strerror or str(error))
    except _RefusedError as error:
        return decode_error(path, str(error))


def _join(sounds: Iterable[Sound]) -> Sound:
    arrays, forms, count = [], set(), 0
    for values, rate in sounds:
        arrays.append(values)
        forms.add((rate, values.shape[1]))
        count += values.size
        if len(forms) > 1:
            raise _RefusedError(CHANGES)
        if count > MAX_VALUES:
            raise _RefusedError(TOO_LONG)
        if not np.isfinite(values).all():
            raise _RefusedError(NOT_FINITE)
    if not count:
        raise _RefusedError("it holds no sound")
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0], rate


def _decode_file(descriptor: int) -> Iterator[Sound]:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        raise _RefusedError("the file is empty" if stat.S_ISREG(status.st_mode) else "it is not a regular file")
    files = joined_files(Span(descriptor, 0, status.st_size))
    if files is None:
        raise _RefusedError(CUT_SHORT)
    for file in files:
        # Not a file object: PyAV would keep an error of its methods, and could raise that for the next file.
        options = {"fd": str(descriptor), "start": str(file.start), "end": str(file.end)}
        yield from _decode("subfile:fd:", options, caf_sound(file))


def _decode(source: str | io.BytesIO, options: dict[str, str], kept: slice | None) -> Iterator[Sound]:
    """One sound, or none if it is empty. `kept` stands in for FFmpeg's trimming, which cuts ALAC in CAF twice."""
    import av

    # Before version 19, PyAV refuses a file whose tags are not UTF-8.
    leniency: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    with av.open(source, "r", container_options=_OPTIONS | options, **leniency) as container:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise _RefusedError("it has no audio stream that can be decoded")
        stream = container.streams.audio[0]
        codec = stream.codec_context
        codec.thread_count = 1
        codec.options = {"flags2": "+skip_manual"} if kept else {}
        if codec.name in ("flac", "wavpack"):
            codec.options["err_detect"] = "crccheck+explode"
        queue = av.AudioFifo()  # One conversion at the end takes far less Python than one for each frame.
        latest = 0, 0  # A packet's duration, and the count of its values.
        for packet in container.demux(stream):
            if packet.is_corrupt and "pcm" not in codec.name:
                raise _RefusedError(DAMAGED)
            for frame in packet.decode():
                _append(queue, frame)
                if packet.duration:
                    latest = packet.duration, frame.samples
        whole = queue.read()
        if whole is None:
            return
        if _falls_short(container, stream, whole.samples / whole.sample_rate):
            raise _RefusedError(CUT_SHORT)
        if _format(container) == "mov":
            kept = slice(whole.samples - _mp4_padding(container, stream, whole, *latest))
    yield _as_floats(whole)[kept or slice(None)], whole.sample_rate


def _append(queue: Any, frame: Any) -> None:
    frame.pts = None
    try:
        queue.write(frame)
    except ValueError:
        raise _RefusedError(CHANGES) from None
    if queue.samples * frame.layout.nb_channels > MAX_VALUES:
        raise _RefusedError(TOO_LONG)


def _format(container: Any) -> str:
    return str(container.format.name.partition(",")[0])


def _falls_short(container: Any, stream: Any, seconds: float) -> bool:
    """Of a duration that the file states. For other formats FFmpeg may guess one from the size."""
    if (slack := _SLACK_SECONDS.get(_format(container))) is None:
        return False
    if stream.duration:
        return float(stream.duration * stream.time_base) > seconds + slack
    stated: float = ((container.duration or 0) - (container.start_time or 0)) / 1e6
    return len(container.streams) == 1 and stated > seconds + slack


def _mp4_padding(container: Any, stream: Any, whole: Any, last_duration: int, last_count: int) -> int:
    """How many values at the end only fill up the encoder's frames. Writers say so in one of three ways."""
    scale = stream.time_base * whole.sample_rate
    counts = [last_count - round(last_duration * scale)] if last_duration else []
    if gapless := re.match(r" *\w+ \w+ \w+ ([0-9A-Fa-f]{1,16})\b", container.metadata.get("iTunSMPB", "")):
        counts.insert(0, whole.samples - round(int(gapless[1], 16) * scale))
    by_edit_list = whole.samples - round((stream.duration or 0) * scale)
    if by_edit_list > _COARSEST_TICK * whole.sample_rate:
        counts.append(by_edit_list)
    return next((count for count in counts if 0 < count <= min(_MAX_PADDING, whole.samples - 1)), 0)


def _as_floats(frame: Any) -> NDArray[np.float32]:
    """Not by PyAV's resampler: its threads live until it is collected, and a forked child hangs if it does that."""
    from av.audio.plane import AudioPlane

    dtype, channels = np.dtype(_DTYPES[frame.format.packed.name]), frame.layout.nb_channels
    values = np.empty((frame.samples, channels), np.float32)
    if frame.format.is_planar:
        for channel in range(channels):  # From eight channels on, `frame.planes` may count too many.
            plane: Any = AudioPlane(frame, channel)
            values[:, channel] = np.frombuffer(plane, dtype, frame.samples)
    else:
        values[:] = np.frombuffer(frame.planes[0], dtype, values.size).reshape(values.shape)
    if dtype.kind == "u":
        values -= 128
    if dtype.kind != "f":
        values *= 2.0 ** (1 - 8 * dtype.itemsize)
    return values
