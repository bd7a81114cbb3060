"""Clips whose frames are image files, which take the way of all images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.codec import HEIGHT, WIDTH, Limits
from torch_rocal._codecs.errors import decode_error
from torch_rocal._codecs.images import ImageCodec
from torch_rocal._codecs.inputs import Inputs, Options
from torch_rocal._plan.geometry import Size
from torch_rocal._video.clips import Clips

Numbers = NDArray[np.int64]


class StillClips(Clips):
    def __init__(
        self,
        names: Sequence[str],
        files: Sequence[str],
        images: Inputs,
        sizes: Numbers,
        shared: Sequence[Size | None],
    ) -> None:
        """`images` has all frames, clip by clip. `sizes` has that of each clip's sequence, and `shared` any that all
        sequences have; both as stored and then as their EXIF data turns them."""
        super().__init__(names, files, len(images) // len(names))
        self.images, self.sizes, self.shared = images, sizes, shared
        self.whole_files = images

    def stage(self, options: Options, limits: Limits) -> "StillCodec":
        return StillCodec(self, options, limits)


class StillCodec(ImageCodec):
    needs_measuring = True

    def __init__(self, clips: StillClips, options: Options, limits: Limits) -> None:
        super().__init__(clips, clips.images, options, limits)
        is_turned = bool(options.apply_exif_orientation)
        self.format, self.frames = self.format and self.format._replace(size=clips.shared[is_turned]), clips.length
        self._expected = clips.sizes[:, int(is_turned)].repeat(clips.length, 0)

    def measure(self) -> None:
        super().measure()
        found, expected, faults = self.table[:, HEIGHT : WIDTH + 1], self._expected, dict(self.faults)
        for frame in np.flatnonzero((found != expected).any(1)).tolist():
            cause = "it has {} x {} pixels, but its sequence starts with {} x {}".format(
                *found[frame], *expected[frame]
            )
            faults.setdefault(frame, decode_error(self.images.name(frame), cause))
        self.errors = {frame // self.frames: faults[frame] for frame in sorted(faults, reverse=True)}
