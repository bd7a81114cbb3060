"""Clips of video files."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import Names
from torch_rocal._io.files import is_folder
from torch_rocal._io.urls import shown_all
from torch_rocal._plan.geometry import Size
from torch_rocal._video.cursor import Cursor, threads_for_each
from torch_rocal._video.staging import Pass, VideoClips
from torch_rocal.readers import _video_list
from torch_rocal.readers._clips import ClipReader, common_size
from torch_rocal.readers._columns import NO_LABEL, Columns
from torch_rocal.readers._image_folder import class_folders
from torch_rocal.readers._list_columns import Chosen
from torch_rocal.readers._paths import PathLike, as_list, find_files
from torch_rocal.readers._video_index import VideoIndex, checked_fps
from torch_rocal.readers._video_list import Entry

Numbers = NDArray[np.int64]

EXTENSIONS = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".ogv", ".mxf", ".3gp", ".ivf", ".y4m"),
)
_EMPTY = "no frame of it lies whole between the start and the end that its list gives"
_BEYOND_ANY_VIDEO = 1 << 61  # In frames.


class Video(ClipReader):
    """Clips of videos, as `(clip, label)`. A batch of clips is (N, T, C, H, W).

    The clips of a video start at frames 0, `step`, 2 `step` and so on, for as long as they fit. A batch is a tensor if
    the transform fixes the size, or if all videos have one size. Otherwise it is an `ImageBatch` of (T, C, H, W) items.

    Args:
        path: A video, a pattern, a folder, a folder of class folders, or a text file of `path label [start [end]]`
            lines; or a list of one of those kinds. The text file may also be a table or JSON Lines, and ends in .txt,
            .csv, .tsv, .lst, .list, .json, .jsonl or .ndjson. Its labels are numbers or names. A video that is in
            neither such a file nor a class folder has the label -1.
        clip_length: Frames in a clip.
        step: Frames from one clip's start to the next. By default clips are back to back.
        stride: Frames from one of a clip's to the next.
        transform: Applied to each batch, with one draw for each clip. Only noise and `Jitter` are new in each frame.
        fps: Takes each video as if it had this rate, by the frame that shows at each moment. `step` and `stride` then
            count such frames.
        spread: Each video is one sample, whose frames lie evenly from its first to its last, rounded down. With `fps`,
            that gives the video at that rate, thinned out to `clip_length` frames if it has more. It takes no `step`,
            `stride` or `random_clip`.
        random_clip: Each video is one sample, whose start is drawn anew each epoch: any frame, or any multiple of a
            given `step`.
        on_short: For a video that is shorter than a clip: "pad" it by repeating its last frame, which is the default;
            "skip" it with a warning; or "raise".
        metadata: Makes each target a dict of "label", "video" (its number in `files`), "frames" and "timestamps"
            (the file's own, in seconds). With `spread` it has "length" too: how many of the frames are no padding.
        root: The folder that a text file's relative paths start from; by default, its own.
        list_unit: That of a text file's starts and ends. "seconds" count from the first frame, and choose the frames
            that lie whole between them. With "frames" the end is left out. An end of 0 is the video's own.
        classes, columns, header, delimiter, encoding: How to read a text file, as in `FileList`. `columns` may go on
            with those of the start and the end.
        extensions: The endings of the files to take from a folder, in any letter case. Formats are told by content.
            By default they are .mp4, .m4v, .mov, .mkv, .webm, .avi, .mpg, .mpeg, .vob, .ts, .mts, .m2ts, .flv, .wmv,
            .ogv, .mxf, .3gp, .ivf and .y4m.

    Attributes:
        files: The path of each video, or of each line of a list.
        too_short: Those that `on_short="skip"` left out.
        classes: The names of the class folders or of a list's labels, in the order of their numbers.
        class_to_idx: The label of each name.
        targets: The label of each clip, as an array.
    """

    _way = "{threads} threads decode the videos with FFmpeg, and the device converts their colours"

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        clip_length: int,
        step: int | None = None,
        stride: int = 1,
        *,
        transform: Callable[[Any], Any] | None = None,
        fps: float | None = None,
        spread: bool = False,
        random_clip: bool = False,
        on_short: str | None = None,
        metadata: bool = False,
        root: PathLike | None = None,
        list_unit: str = "seconds",
        classes: Sequence[str] | None = None,
        columns: Chosen | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        extensions: Sequence[str] | None = None,
    ) -> None:
        super().__init__(clip_length, step, stride, transform, random_clip, on_short, metadata)
        self._fps, self._is_spread = checked_fps(fps), bool(spread)
        if spread:
            given = {"step": step is not None, "stride": self._stride != 1, "random_clip": random_clip}
            if any(given.values()):
                name = next(filter(given.__getitem__, given))
                raise ValueError(f"spread=True makes one clip of the whole of each video, so it takes no {name}")
            self._step = _BEYOND_ANY_VIDEO
        if list_unit not in ("seconds", "frames"):
            raise ValueError(f'list_unit must be "seconds" or "frames", not {list_unit!r}')
        self.path = path
        syntax = {
            "classes": classes,
            "columns": columns,
            "header": header,
            "delimiter": delimiter,
            "encoding": encoding,
        }
        entries, self.classes = _find(as_list(path, "path"), root, list_unit, syntax, extensions)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        paths, labels, starts, ends = zip(*entries, strict=True)
        self.files = list(paths)
        numbers = {file: number for number, file in enumerate(dict.fromkeys(paths))}
        index = self._index = VideoIndex(list(numbers))
        videos = self._videos = np.array([numbers[file] for file in paths])

        bounds = np.array(starts, float), np.where(ends, ends, math.inf)
        if list_unit == "frames":
            first, end = (np.minimum(index.firsts[videos] + at, index.firsts[videos + 1]).astype(int) for at in bounds)
        else:
            first, end = index.between(videos, *bounds)
        lengths = np.maximum(end - first, 0)
        self._first_frames, self._last_frames = np.minimum(first, index.firsts[videos + 1] - 1), end - 1
        if self._fps is not None:
            moments = np.ceil(
                (index.seconds(videos, end) - index.seconds(videos, first) - index.slacks[videos]) * self._fps
            )
            lengths = np.where(lengths, np.maximum(moments, 1), 0).astype(np.int64)
        self._common_size: Size | None = common_size(index.sizes[~index.is_bad])
        self._cut(lengths, np.array(labels, np.int64), index.is_bad[videos], index.was_bad[videos])

    def __repr__(self) -> str:
        return (
            f"Video({shown_all(self.path)!r}: {len(self)} clips of {self._length} frames from {len(self.files)} videos)"
        )

    def _clip_identity(self, sequence: int, number: int) -> str:
        return f"{super()._clip_identity(sequence, number)} {self._fps}{' spread' * self._is_spread}"

    def _by_frame(self) -> "Video":
        """A copy whose clips are all the single frames of its sequences, with no transform."""
        twin = copy.copy(self)
        ClipReader.__init__(twin, 1, 1, 1, None, False, "pad", False)
        twin._fps, twin._is_spread = None, False
        lengths = np.maximum(self._last_frames + 1 - self._first_frames, 0) * (self._lengths > 0)
        twin._cut(lengths, self._labels, self._index.is_bad[self._videos])
        return twin

    def _positions(self, sequences: Numbers, numbers: Numbers) -> Numbers:
        if not self._is_spread:
            return super()._positions(sequences, numbers)
        last, gaps = np.maximum(self._lengths[sequences, None] - 1, 0), max(self._length - 1, 1)
        return np.minimum(np.arange(self._length) * np.maximum(last, gaps) // gaps, last)

    def _frames(self, sequences: Numbers, numbers: Numbers) -> Numbers:
        """A row for each clip, as the index numbers them."""
        positions, first = self._positions(sequences, numbers), self._first_frames[sequences, None]
        if self._fps is None:
            return first + positions
        videos = self._videos[sequences, None]
        frames = self._index.shown_at(videos, self._index.seconds(videos, first) + positions / self._fps)
        return np.maximum(np.minimum(frames, self._last_frames[sequences, None]), first)

    def _new_reading(self) -> Callable[[Numbers, Numbers], tuple[VideoClips, Columns]]:
        return _Reading(self).read


class _Reading:
    """Gives each clip a decoder of its own. But a clip that follows an earlier one of its video shares that one's."""

    def __init__(self, reader: Video) -> None:
        self._reader = reader
        self._is_scattered = reader._is_random or reader._is_spread  # Then no clip follows another.
        self._is_in_order = not self._is_scattered
        self._latest = -1
        self._open: tuple[int, Cursor] | None = None  # With its video.

    def read(self, indices: Numbers, keys: Numbers) -> tuple[VideoClips, Columns]:
        reader, index = self._reader, self._reader._index
        sequences, numbers = reader._locate(indices, keys)
        videos, frames = reader._videos[sequences, None], reader._frames(sequences, numbers)
        own_frames = frames - index.firsts[videos]
        passes, faults = self._plan(indices.tolist(), sequences)
        if passes and passes[-1].goes_on:
            last = passes[-1].rows[-1]
            passes[-1].shared = self._shared(sequences[last], numbers[last], frames[last, -1])

        def name(row: int) -> str:
            part = "" if row in faults else f" (frames {own_frames[row, 0]} to {own_frames[row, -1]})"
            return reader.files[sequences[row]] + part

        names, stamps = Names(range(len(indices)), name), index.stamps(videos, frames)
        files = Names(sequences, reader.files.__getitem__)
        clips = VideoClips(names, files, own_frames, stamps, passes, faults, reader._common_size)
        clips.is_in_order = self._is_in_order
        metadata = {"frames": own_frames, "timestamps": index.seconds(videos, frames)} if reader._has_metadata else {}
        if reader._is_spread and reader._has_metadata:
            metadata["length"] = np.minimum(reader._lengths[sequences], reader._length)
        return clips, reader._targets(sequences, **metadata)

    def _plan(self, indices: list[int], sequences: Numbers) -> tuple[list[Pass], dict[int, str]]:
        index, videos = self._reader._index, self._reader._videos[sequences].tolist()
        is_empty = (self._reader._lengths[sequences] == 0).tolist()
        passes: list[Pass] = []
        faults = {}
        for row, (sample, video) in enumerate(zip(indices, videos, strict=True)):
            follows, self._latest = sample > self._latest and not self._is_scattered, sample
            self._is_in_order &= follows
            if index.is_bad[video] or is_empty[row]:
                faults[row] = index.fault(video) if index.is_bad[video] else _EMPTY
                continue
            if not follows or self._open is None or self._open[0] != video:
                if passes:
                    passes[-1].goes_on = False
                elif self._open is not None:
                    self._open[1].close()
                threads = threads_for_each(len(set(videos))) if self._is_in_order else 1
                self._open = video, Cursor(index.track(video), threads)
            if not passes or passes[-1].cursor is not self._open[1]:
                passes.append(Pass(self._open[1], [], goes_on=not self._is_scattered))
            passes[-1].rows.append(row)
        return passes, faults

    def _shared(self, sequence: int, number: int, last_frame: int) -> Numbers | None:
        """What the clips after this one need of the frames up to its last."""
        reader, index = self._reader, self._reader._index
        if reader._step >= reader._span and reader._fps is None:
            return None
        reach = reader._span
        if reader._fps is not None:  # A frame that lasts long is in many clips, but one of them is enough to keep it.
            reach += reader._step
        later = np.arange(number + 1, min(number + 1 + reach // reader._step, reader._choices[sequence]))
        frames = np.unique(reader._frames(np.full(len(later), sequence), later))
        frames, video = frames[frames <= last_frame], reader._videos[[sequence]]
        return np.column_stack([frames - index.firsts[video], index.stamps(video, frames)])


def _find(
    paths: list[str], root: PathLike | None, list_unit: str, syntax: dict[str, Any], extensions: Sequence[str] | None
) -> tuple[list[Entry], list[str]]:
    """The videos, and the names of their classes."""
    kinds = {
        "folders" if is_folder(path) else "lists" if path.lower().endswith(_video_list.ENDINGS) else "videos"
        for path in paths
    }
    if len(kinds) > 1:
        raise ValueError(f"path has both {' and '.join(sorted(kinds))}; make a reader of each, and join them with +")
    for_lists = {"root": root, "list_unit": None if list_unit == "seconds" else list_unit, **syntax}
    if kinds != {"lists"} and (given := [name for name, value in for_lists.items() if value is not None]):
        raise ValueError(f"{given[0]} is for a text file that lists videos, and {paths[0]} is none")
    if kinds != {"folders"} and extensions is not None:
        raise ValueError(f"extensions is for a folder, and {paths[0]} is none")
    if kinds == {"folders"}:
        found, labels, classes = class_folders(paths, EXTENSIONS if extensions is None else extensions, "videos")
        return list(map(Entry, found, labels.tolist())), classes
    files = find_files(paths, "|".join(rf".*\{ending}" for ending in EXTENSIONS), "videos", are_shards=False)
    if kinds == {"videos"}:
        return [Entry(file, NO_LABEL) for file in files], []
    return _video_list.read_lists(files, root, list_unit == "frames", **syntax)
