"""What the GPU's decoders may take, and the comparison that earns them that.

The first clips of each form of video go to a core too. Only if their bytes are the same may the hardware take more of
that form, and their colour tags, which only FFmpeg reads in full, then stand for those too.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._codecs.codec import Report
from torch_rocal._video.colours import Tags
from torch_rocal._video.cursor import CLIP, DESTINATION, FRAME, Cursor
from torch_rocal._video.formats import Picture
from torch_rocal._video.nvdec import Verdict

SPARE_BITS = {"yuv420p": 0, "yuvj420p": 0, "yuv420p10le": 6, "yuv420p12le": 4}  # The low ones of NVDEC's samples.
_MOST_FAILURES = 16  # With a form that has never succeeded. One alone may be due to its clip, or to the moment.


def objection_to(cursor: Cursor, goes_on: bool) -> str:
    """Why the hardware is not asked, as far as that is known without opening the file."""
    track = cursor.track
    if goes_on or not cursor.is_new:
        return "it may go on to the next clip of the video"
    if track.picture.format not in SPARE_BITS:
        return "it is not progressive 4:2:0"
    if not track.is_regular or track.is_numbered:
        return "its packets do not tell its frames"
    return "its times have gaps, and each decoder makes up a lost frame in its own way" if track.has_gaps else ""


def _are_equal(picture: Picture, paired: torch.Tensor, planar: torch.Tensor) -> bool:
    """Takes the bytes of one frame, in NV12 or P010 and as FFmpeg has them."""
    sample_bytes, height, width, _, _ = picture.planes
    own, wanted = (frame.cpu().numpy()[: picture.bytes].view(f"u{sample_bytes}") for frame in (paired, planar))
    luma, chroma = np.split(own >> SPARE_BITS[picture.format], [height * width])
    return np.array_equal(np.concatenate([luma, chroma[::2], chroma[1::2]]), wanted)


@dataclasses.dataclass
class Work:
    """The frames of some clips of one video, and where a core would put them."""

    cursor: Cursor
    wants: NDArray[np.int64]
    rows: list[int]
    starts: NDArray[np.int64]  # Of each clip of the batch, in `buffer`.
    frame_bytes: int
    buffer: torch.Tensor
    tags: NDArray[np.int64]
    names: Sequence[str]
    stop: Any

    @property
    def bytes(self) -> int:
        return len(self.wants) * self.frame_bytes

    def cost(self) -> int:
        """The bytes of all frames from their keyframes up to those that are wanted."""
        frames, keyframes = self.wants[:, FRAME], self.cursor.track.keyframes[:, 0]
        before = keyframes[keyframes.searchsorted(frames, "right") - 1] - 1
        before[1:] = np.maximum(before[1:], frames[:-1])
        return int((frames - before).sum()) * self.frame_bytes

    def read_on_a_core(self) -> Report:
        return self.cursor.read(self.wants, self.stop, self.names)

    def wants_in(self, frames: torch.Tensor) -> NDArray[np.int64]:
        """There the clips follow each other, in the order of `rows`."""
        shifts, wants = np.zeros(len(self.starts), np.int64), self.wants.copy()
        places = frames.data_ptr() + np.arange(len(self.rows)) * (frames.nbytes // len(self.rows))
        shifts[self.rows] = places - (self.buffer.data_ptr() + self.starts[self.rows])
        wants[:, DESTINATION] += shifts[wants[:, CLIP]]
        return wants

    def staged(self) -> Iterator[torch.Tensor]:
        """The frames that a core has made, in the same order."""
        size = self.tags.shape[1] * self.frame_bytes
        for row in self.rows:
            yield from self.buffer.narrow(0, int(self.starts[row]), size).split(self.frame_bytes)


def compare(work: Work, frames: torch.Tensor, failure: str, verdict: Verdict) -> None:
    """Takes what the hardware has made of clips in which a core has found no fault."""
    if failure:
        verdict.failures += 1
        if verdict.tags is None and verdict.failures >= _MOST_FAILURES:
            verdict.refusal = failure
        return
    picture = work.cursor.track.picture  # A frame at a time, since each thread's heap keeps what it has once needed.
    tags, *others = np.unique(work.tags[work.rows]).tolist()
    if others or Tags.unpack(tags).is_interlaced:
        verdict.refusal = "it is not progressive 4:2:0 with one set of colour tags"
    elif not all(map(functools.partial(_are_equal, picture), frames, work.staged())):
        verdict.refusal = "NVDEC has given other pixels for such a video"
    else:
        verdict.tags = tags
