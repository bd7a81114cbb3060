"""One video in a user's own dataset, whose frames are chosen there and decoded by the loader."""

import functools
import math
import os
from collections.abc import Sequence
from fractions import Fraction
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data._utils import collate as stock

from torch_rocal._codecs.errors import decode_error
from torch_rocal._codecs.inputs import checked_mode
from torch_rocal._io import files
from torch_rocal._io.urls import whole
from torch_rocal._lazy.encoded import EncodedClip, ImageLike, read_image
from torch_rocal._video.chosen import Chosen, keyframes_for
from torch_rocal._video.cursor import Track, in_memory, version_of
from torch_rocal._video.ffmpeg import new_stop_flag
from torch_rocal._video.formats import picture
from torch_rocal._video.survey import Survey, has_gaps, survey
from torch_rocal.readers._extras import require
from torch_rocal.readers._video_index import checked_fps, look, quoted, slack_of

Numbers = NDArray[np.int64]
Seconds = NDArray[np.float64]

_REMEMBERED = 256  # Videos.


class _Index(NamedTuple):
    track: Track
    keyframes: Numbers
    stamps: Numbers
    seconds: Seconds  # When each frame starts, and then when the last one ends.


class EncodedVideo:
    """A video whose frames are counted but not decoded; `read_video` makes one.

    `len(video)` is its count of frames. `video[10:42:2]` and `video[[0, 7, 7]]` are clips, and `video[5]` is a frame.
    Times are the file's own, in seconds, so the first frame need not be at zero. A frame is shown from its timestamp
    until the next one's, and a time outside the video is an error.
    """

    def __init__(self, index: _Index, mode: str | None) -> None:
        self._index, self._mode = index, mode
        self.name = index.track.path  # What messages call it.

    def __len__(self) -> int:
        return len(self._index.stamps)

    @property
    def start(self) -> float:
        """When its first frame is shown."""
        return float(self._index.seconds[0])

    @property
    def end(self) -> float:
        """When its last frame is over."""
        return float(self._index.seconds[-1])

    @property
    def fps(self) -> float:
        """The mean rate."""
        return len(self) / (self.end - self.start)

    @property
    def timestamps(self) -> torch.Tensor:
        """When each frame is first shown."""
        return torch.from_numpy(self._index.seconds[:-1].copy())

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of its frames, in Pillow's order."""
        return self._index.track.picture.size[::-1]

    def __getitem__(self, frames: int | slice | Sequence[int] | NDArray[Any] | torch.Tensor) -> EncodedClip:
        if isinstance(frames, tuple):
            raise TypeError(f"{self.name} has one axis, of frames; give several as a list, and crop with a transform")
        if isinstance(frames, slice):
            frames = range(len(self))[frames]
        numbers = self._array(frames, "iu", "frames are chosen by whole numbers, and at() takes seconds")
        if (outside := numbers[(numbers < -len(self)) | (numbers >= len(self))]).size:
            raise IndexError(f"{self.name} has {len(self)} frames, so none has the number {outside[0]}")
        return self._clip(numbers.astype(np.int64) % len(self))

    def at(self, seconds: float | Sequence[float] | NDArray[Any] | torch.Tensor) -> EncodedClip:
        """The frame that is shown at that time, or a clip of those at several. Each shows until the next does.

        Args:
            seconds: One time, or a list, array or tensor of them.
        """
        times = self._array(seconds, "iuf", "times are numbers of seconds")
        if (outside := times[~((times >= self._index.seconds[0]) & (times < self._index.seconds[-1]))]).size:
            raise IndexError(f"{self._extent()}, so it shows nothing at {outside[0]} s")
        return self._clip(self._shown_at(times))

    def between(self, start: float | None = None, end: float | None = None, *, fps: float | None = None) -> EncodedClip:
        """The frames that are shown from `start` until before `end`, which are by default the video's own.

        Args:
            start, end: In seconds.
            fps: Takes the frame that is shown at `start`, and one for each `1 / fps` seconds after that. This allows
                for timestamps that are rounded by up to a millisecond.
        """
        start, end = self.start if start is None else float(start), self.end if end is None else float(end)
        if not self.start <= start < end <= self.end:
            raise ValueError(f"{self._extent()}, so it has no part from {start} to {end} s")
        last = self._index.seconds.searchsorted(end) - 1
        if (fps := checked_fps(fps)) is None:
            return self._clip(np.arange(self._shown_at(start), last + 1))
        slack = slack_of(1 / self.fps)
        moments = start + np.arange(max(math.ceil((end - start - slack) * fps), 1)) / fps
        return self._clip(np.minimum(self._shown_at(moments + slack), last))

    def __repr__(self) -> str:
        return "EncodedVideo({}: {} frames of {} x {}, {:.4g} a second)".format(
            self.name, len(self), *self.size, self.fps
        )

    def _extent(self) -> str:
        return f"{self.name} runs from {self.start} until before {self.end} s"

    def _shown_at(self, seconds: Any) -> Any:
        return self._index.seconds.searchsorted(seconds, "right") - 1

    def _array(self, given: Any, kinds: str, rule: str) -> NDArray[Any]:
        array = given.numpy(force=True) if isinstance(given, torch.Tensor) else np.asarray(given)
        if not array.size:
            raise ValueError(f"a clip needs a frame, and none of the {len(self)} of {self.name} was chosen")
        if array.dtype.kind not in kinds or array.ndim > 1:
            raise TypeError(f"{self.name} was given a {array.ndim}-D {array.dtype}; {rule}, one or a list")
        return array

    def _clip(self, numbers: Any) -> EncodedClip:
        (track, keyframes, stamps, seconds), frames = self._index, np.atleast_1d(numbers)
        length = len(frames) if np.ndim(numbers) else 0
        starts = keyframes_for(frames, keyframes)
        chosen = Chosen(frames, seconds[frames], length, track.picture.size, track, starts, stamps[frames])
        part = f"frames {frames[0]} to {frames[-1]}" if length else f"frame {frames[0]}"
        return EncodedClip(chosen, f"{self.name} ({part})", self._mode)


def read_video(
    path_or_bytes: ImageLike | IO[bytes], *, mode: str | None = None, name: str | None = None
) -> EncodedVideo:
    """Counts a video's frames, for a dataset to choose from. The loader decodes those that it returns.

    It reads the whole file, and fetches a URL whole, so give the loader workers. Each process remembers its last 256
    videos, and nothing is stored. For files that have to be decoded whole to be counted, `readers.Video` is far faster.

    Args:
        path_or_bytes: A path, a URL, the file's bytes or a file object, as for `read_image`.
        mode: "RGB", "BGR" or "GRAY". By default, the loader's.
        name: What messages call the video. By default, its path.

    Raises:
        DecodeError: For a file that cannot be read, or is no video.
    """
    require("av", "video")
    if mode is not None and checked_mode(mode) == "UNCHANGED":
        raise ValueError("mode='UNCHANGED' is for still images; a video is converted to 'RGB', 'BGR' or 'GRAY'")
    if name is not None and isinstance(path_or_bytes, str | os.PathLike):
        raise ValueError("name is for a video given as bytes; a file is called by its path")
    file = read_image(path_or_bytes, name=name)
    if isinstance(source := file._source, str):
        [path] = files.found([source])
        return EncodedVideo(_index_of_file(path, version_of(path), whole(path), getattr(path, "info", None)), mode)
    assert isinstance(source, np.ndarray)
    copy = in_memory(source)
    found = look(survey, copy.path, 1, new_stop_flag())
    return EncodedVideo(_index(found, file.name or f"a video of {len(source)} bytes", (0, 0), source), mode)


@functools.lru_cache(_REMEMBERED)
def _index_of_file(path: str, version: tuple[int, int], *_identity: object) -> _Index:
    return _index(look(survey, path, 1, new_stop_flag()), path, version, None)


def _index(found: Survey | str, name: str, version: tuple[int, int], contents: NDArray[np.uint8] | None) -> _Index:
    if isinstance(found, str) or found.fault:
        raise decode_error(name, quoted(found if isinstance(found, str) else found.fault))
    form, is_numbered = picture(found.format, *found.form), found.packets is not None
    track = Track(
        name, form, is_numbered, found.is_regular, has_gaps(found.times), found.keyframes[:0], version, contents
    )
    tick = Fraction(found.tick).limit_denominator(1 << 31)  # So that a frame at 0.1 s is not at 0.10000000000000002.
    seconds = np.append(found.times, found.times[-1] + found.last_ticks) * float(tick.numerator) / tick.denominator
    return _Index(track, found.keyframes, found.times if found.packets is None else found.packets, seconds)


def _refuse(samples: Sequence[EncodedVideo], **_: object) -> NoReturn:
    raise TypeError(f"a sample cannot hold {samples[0]!r} itself; choose its frames, as video[:16] does")


stock.default_collate_fn_map[EncodedVideo] = _refuse  # Torch's own error would name no remedy.
