"""Clips of folders that hold a video's frames as images."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.inputs import Names
from torch_rocal._codecs.pillow import is_turned_sideways, open_image
from torch_rocal._io.files import in_turn
from torch_rocal._io.urls import shown_all
from torch_rocal._plan.geometry import Size
from torch_rocal._video.stills import StillClips
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._clips import ClipReader, common_size
from torch_rocal.readers._columns import Columns
from torch_rocal.readers._image_folder import TORCHVISIONS_EXTENSIONS, classes_of, endings_of, index_folders
from torch_rocal.readers._paths import PathLike, Paths, Texts, as_list, pack

Numbers = NDArray[np.int64]


class FrameSequence(ClipReader):
    """Clips of images, as `(clip, label)`. Each folder that has images is a video, in the natural order of their names.

    So `2.jpg` comes before `10.jpg`. The label is that of the folder directly under `root`, as in `ImageFolder`. Frames
    are decoded as other images are. One that is bad, or whose size is not that of its folder's first, makes its clips
    bad samples. The attributes are those of `Video`, but `files` are the folders.

    Args:
        root: The folder that holds the videos' folders, or a list of such.
        clip_length, step, stride, transform, random_clip, on_short: As in `Video`.
        metadata: As in `Video`, but without "timestamps".
        extensions: The endings of the frames, in any letter case.
    """

    def __init__(
        self,
        root: PathLike | Sequence[PathLike],
        clip_length: int,
        step: int | None = None,
        stride: int = 1,
        *,
        transform: Callable[[Any], Any] | None = None,
        random_clip: bool = False,
        on_short: str | None = None,
        metadata: bool = False,
        extensions: Sequence[str] = TORCHVISIONS_EXTENSIONS,  # A GIF among frames is rather a preview of them.
    ) -> None:
        super().__init__(clip_length, step, stride, transform, random_clip, on_short, metadata)
        self.root = root
        roots, endings = as_list(root, "root"), endings_of(extensions)
        index = cached("frames", roots, endings, lambda scan: _index(roots, endings, scan))
        self.classes, labels = classes_of(index, roots, "images")
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        counts, self._sizes, self._paths = index["counts"], index["sizes"], Paths(index["paths"])
        self._first_frames = counts.cumsum() - counts
        self.files = [os.path.dirname(self._paths[first]) for first in self._first_frames.tolist()]
        self._shared_sizes = [common_size(sizes) for sizes in self._sizes[self._sizes.all((1, 2))].swapaxes(0, 1)]
        self._common_size = self._shared_sizes[0] if len(set(self._shared_sizes)) == 1 else tuple(self._shared_sizes)
        self._cut(counts, labels, np.zeros(len(counts), bool))

    def __repr__(self) -> str:
        clips = f"{len(self)} clips of {self._length} frames from {len(self.files)} folders"
        return f"FrameSequence({shown_all(self.root)!r}: {clips})"

    def _new_reading(self) -> Callable[[Numbers, Numbers], tuple[StillClips, Columns]]:
        return self._read_clips

    def _read_clips(self, indices: Numbers, keys: Numbers) -> tuple[StillClips, Columns]:
        sequences, numbers = self._locate(indices, keys)
        frames = self._positions(sequences, numbers)
        images = self._paths.inputs((self._first_frames[sequences, None] + frames).ravel())
        names = Names(range(len(indices)), lambda row: f"the clip from {images.name(row * self._length)}")
        folders = Names(sequences, self.files.__getitem__)
        clips = StillClips(names, folders, images, self._sizes[sequences], self._shared_sizes)
        return clips, self._targets(sequences, frames=frames)


def _index(roots: list[str], endings: tuple[str, ...], scan: Scan) -> Arrays:
    """That of an `ImageFolder` in natural order, with the sizes of each folder's frames."""
    index = index_folders(roots, endings, scan)
    paths, ends = Texts(index["paths"]), index["counts"].cumsum().tolist()
    texts, by_first = [], {}
    for first, end in itertools.pairwise([0, *ends]):
        texts.append(pack(frames := sorted(map(paths.__getitem__, range(first, end)), key=_natural)))
        by_first[frames[0]] = texts[-1]
    firsts = [Texts(text)[0] for text in texts]
    sizes = list(in_turn(lambda first: _sizes(Texts(by_first[first]), scan), firsts))
    return {**index, "paths": np.concatenate(texts), "sizes": np.array(sizes, np.int64)}


def _natural(path: str) -> list[Any]:
    """Puts 2.jpg before 10.jpg."""
    parts: list[Any] = re.split(r"([0-9]+)", os.path.basename(path))
    parts[1::2] = map(int, parts[1::2])
    return parts


def _sizes(frames: Iterable[str], scan: Scan) -> tuple[Size, Size]:
    """Of the first frame that can be opened: as it is stored, and as its EXIF data turns it."""
    for frame in frames:
        scan.watch(frame)
        with contextlib.suppress(DecodeError), open_image(frame, frame) as image:
            size = image.height, image.width
            return size, (size[::-1] if is_turned_sideways(image) else size)
    return (0, 0), (0, 0)
