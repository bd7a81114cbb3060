"""Frames that a dataset's own code has chosen. They travel from its workers to the loader with all that finds them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.codec import Codec, Limits
from torch_rocal._codecs.inputs import Options
from torch_rocal._lazy.frames import Frames
from torch_rocal._video.clips import Clips
from torch_rocal._video.cursor import Cursor, Track, threads_for_each
from torch_rocal._video.staging import Pass, VideoClips

Numbers = NDArray[np.int64]

_STEPS_BACK = 2 ** np.arange(32) - 1  # From a keyframe that proves false, as a cursor takes them.


@dataclasses.dataclass(frozen=True, eq=False)
class Chosen(Frames):
    track: Track  # Without its keyframes, of which a long video has very many.
    keyframes: Numbers  # Those that a cursor may start from.
    stamps: Numbers

    @staticmethod
    def gather(sources: Sequence["Chosen"], names: Sequence[str]) -> "ChosenClips":
        return ChosenClips(sources, names)


def keyframes_for(frames: Numbers, keyframes: Numbers) -> Numbers:
    own = np.unique(keyframes[:, 0].searchsorted(frames, "right") - 1)
    return keyframes[np.unique(np.maximum(own[:, None] - _STEPS_BACK, 0))]


class ChosenClips(Clips):
    def __init__(self, chosen: Sequence[Chosen], names: Sequence[str]) -> None:
        super().__init__(names, [each.track.path for each in chosen], chosen[0].length)
        self._chosen = chosen

    def stage(self, options: Options, limits: Limits) -> Codec:
        runs = self._runs()
        threads = threads_for_each(len(runs)) if limits.total is None else 1
        passes = [Pass(Cursor(self._track(rows), threads), rows, goes_on=False) for rows in runs]
        frames, stamps = (np.stack([getattr(each, name) for each in self._chosen]) for name in ("frames", "stamps"))
        clips = VideoClips(self.names, self.files, frames, stamps, passes, {}, None)
        clips.are_images = not self.length
        return clips.stage(options, limits)

    def _runs(self) -> list[list[int]]:
        """Clips share a cursor if one is decoded from frames that another needs anyway."""
        runs: list[list[int]] = []
        track, last = None, 0
        for row, clip in sorted(enumerate(self._chosen), key=lambda pair: (id(pair[1].track), pair[1].frames.min())):
            starts = clip.keyframes[:, 0]
            if clip.track is not track or starts[starts <= clip.frames.min()][-1] > last:
                runs.append([])
                track, last = clip.track, 0
            runs[-1].append(row)
            last = max(last, int(clip.frames.max()))
        return runs

    def _track(self, rows: list[int]) -> Track:
        keyframes = np.concatenate([self._chosen[row].keyframes for row in rows])
        return dataclasses.replace(
            self._chosen[rows[0]].track, keyframes=np.unique(keyframes, axis=0) if len(rows) > 1 else keyframes
        )
