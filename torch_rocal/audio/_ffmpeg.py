"""Decodes, through PyAV, the sound files that libsndfile does not take."""

import os
import stat
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from torch_rocal._decode.errors import DecodeError, decode_error
from torch_rocal.audio._limits import MAX_VALUES

CUT_SHORT = "the file is cut short"
TOO_LONG = f"it has more than {MAX_VALUES:,} values, which is the limit"

# Formats that hold their own data. A playlist would have FFmpeg open other files, or the network.
_OPTIONS = {
    "format_whitelist": "aac,aiff,asf,au,flac,matroska,mov,mp3,nistsphere,ogg,wav,wv",
    "protocol_whitelist": "fd",
}
# For the others FFmpeg may guess it from the size.
_STATING_LENGTH = {"aiff", "au", "flac", "matroska", "mov", "nistsphere", "wv"}
_SLACK_SECONDS = 0.25  # A stated length may count the encoder's delay and padding.
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")  # Between joined MP3 files, or after one.


class _RefusedError(Exception):
    pass


def decode(path: str) -> tuple[NDArray[np.float32], int] | DecodeError:
    """The (T, C) values of the first audio stream, and their rate."""
    import av

    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return _decode(file)
    except av.FFmpegError as error:
        return decode_error(path, f"it is damaged, or no sound file of a known format ({error.strerror})")
    except OSError as error:
        return decode_error(path, error.strerror or str(error))
    except _RefusedError as error:
        return decode_error(path, str(error))


def _decode(file: BinaryIO) -> tuple[NDArray[np.float32], int]:
    import av

    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        raise _RefusedError("the file is empty" if stat.S_ISREG(status.st_mode) else "it is not a regular file")
    # Not the file object: PyAV would keep an error of its methods, and could raise that for the next file.
    options = _OPTIONS | {"fd": str(file.fileno())}
    # Before version 19, PyAV refuses a file whose tags are not UTF-8.
    leniency: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    with av.open("fd:", "r", container_options=options, **leniency) as container:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise _RefusedError("it has no audio stream that can be decoded")
        stream = container.streams.audio[0]
        stream.codec_context.thread_count = 1
        queue = av.AudioFifo()  # One conversion at the end takes far less Python than one for each frame.
        for packet in container.demux(stream):
            if packet.is_corrupt and "pcm" not in stream.codec_context.name:
                raise _RefusedError("the file is cut short or damaged")
            for frame in _frames(packet):
                _append(queue, frame)
        whole = queue.read()
        if whole is None:
            raise _RefusedError("it holds no sound")
        if _stated_seconds(container, stream) > whole.samples / whole.sample_rate + _SLACK_SECONDS:
            raise _RefusedError(CUT_SHORT)
    return _as_floats(whole), whole.sample_rate


def _frames(packet: Any) -> list[Any]:
    import av

    try:
        return packet.decode()
    except av.InvalidDataError:
        if packet.stream.container.format.name == "mp3" and bytes(packet).startswith(_TAGS):
            return []
        raise


def _append(queue: Any, frame: Any) -> None:
    frame.pts = None
    try:
        queue.write(frame)
    except ValueError:
        raise _RefusedError("its sample rate or its channels change on the way") from None
    if queue.samples * frame.layout.nb_channels > MAX_VALUES:
        raise _RefusedError(TOO_LONG)


def _stated_seconds(container: Any, stream: Any) -> float:
    """Zero if the file does not say."""
    if container.format.name.partition(",")[0] not in _STATING_LENGTH:
        return 0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return ((container.duration or 0) - (container.start_time or 0)) / 1e6 if len(container.streams) == 1 else 0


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
