"""rocAL's readers of clips, which decode too."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._plan.geometry import Size
from torch_rocal.compat import types
from torch_rocal.compat._checks import check_is_on, member, without_effect
from torch_rocal.compat._enums import Color, DecodeDevice, Decoder, Interpolation, LastBatch, Scaling
from torch_rocal.compat._fn.geometry import crop_mirror_normalize, resize
from torch_rocal.compat._graph import ImageNode, Placeholder, current_graph
from torch_rocal.compat._opening import PathLike, as_text, image_source, is_same
from torch_rocal.compat._order import Indices, Sharding
from torch_rocal.compat._source import Store
from torch_rocal.readers import FrameSequence, Video
from torch_rocal.readers._base import Reading
from torch_rocal.readers._video_list import ENDINGS
from torch_rocal.transforms._base import Transform


class Clips(Store):
    def __init__(self, reader: Video | FrameSequence, labels: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        """`labels` and `sizes` are by video. The latter are heights and widths, or zeros for a bad one."""
        super().__init__(reader)
        reader._labels, self._sizes = labels, sizes

    def use(self, transform: Transform | None) -> None:
        self.transform = self.reader.transform = transform

    def labels(self, indices: Indices) -> NDArray[Any]:
        return self.reader._labels[self._videos(indices)]

    def paths(self, indices: Indices) -> list[str]:
        return [self.reader.files[video] for video in self._videos(indices)]

    def sides(self, indices: Indices) -> NDArray[np.int64]:
        return self._sizes[self._videos(indices), ::-1]

    def largest_sides(self) -> Size:
        height, width = self._sizes.max(0).tolist()
        return height, width

    def _videos(self, indices: Indices) -> Indices:
        return self.reader._locate(indices, None)[0]

    def _identity(self, index: int) -> str:
        return str(self.reader._identity(index))

    def _start_reading(self) -> Reading:
        return self.reader._start_reading()


def video(
    sequence_length: int,
    file_list_frame_num: bool = False,
    file_root: PathLike = "",
    image_type: Color = types.RGB,
    num_shards: int = 1,
    random_shuffle: bool = False,
    step: int = 1,
    stride: int = 1,
    decoder_mode: DecodeDevice = types.SOFTWARE_DECODE,
    enable_frame_num: bool = False,
    enable_timestamps: bool = False,
    file_list: PathLike = "",
    stick_to_shard: bool = False,
    pad_last_batch: bool | None = None,
    file_list_include_preceding_frame: bool = False,
    normalized: bool = False,
    skip_vfr_check: bool | None = None,
    *,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch_repeated: bool | None = None,
    shard_size: int = -1,
    decoder_type: Decoder = types.DECODER_VIDEO_FFMPEG_SW,
    shard_id: int | None = None,
) -> ImageNode:
    """Reads the clips of videos. It needs no decoder.

    Videos may differ in size and rate, and need no constant rate. One that is shorter than a clip repeats its last
    frame. Without a list, a label is the number that a video's folder is named, or else the folder's or the video's
    place in sorted order.

    Args:
        sequence_length: The frames in a clip.
        step: The frames from the start of one clip to that of the next.
        stride: The distance between a clip's frames.
        image_type: `RGB`, `BGR`, `GRAY` or `RGB_PLANAR`.
        file_root: A video, a folder of them, or a folder of such folders. With a list, its paths start here.
        file_list: A file of `path label [start [end]]` lines.
        file_list_frame_num: Whether those bounds count frames, and not seconds.
        normalized: Whether to give floats from 0 to 1.
        shard_id, num_shards: Which share of the clips to take. rocAL has no `shard_id` here, and without one all clips
            are read.
        pad_last_batch, pad_last_batch_repeated: Whether the last clip fills the last batch, as it does by default.
            Otherwise other clips do, as for a decoder. The two names mean the same.
        skip_vfr_check: There is no such check, since any rate is read correctly. So `False` gives a warning.
        decoder_mode, decoder_type: They have no effect, since the loader chooses the decoder.
        enable_frame_num, enable_timestamps, file_list_include_preceding_frame: They have no effect.
    """
    return _normalized(_open_videos(**locals()), normalized)


def video_resize(
    sequence_length: int,
    resize_width: int,
    resize_height: int,
    file_list_frame_num: bool = False,
    file_root: PathLike = "",
    image_type: Color = types.RGB,
    num_shards: int = 1,
    random_shuffle: bool = False,
    step: int = 3,
    stride: int = 3,
    decoder_mode: DecodeDevice = types.SOFTWARE_DECODE,
    scaling_mode: Scaling = types.SCALING_MODE_DEFAULT,
    interpolation_type: Interpolation = types.LINEAR_INTERPOLATION,
    resize_longer: int = 0,
    resize_shorter: int = 0,
    max_size: int | Sequence[int] = (),
    enable_frame_num: bool = False,
    enable_timestamps: bool = False,
    file_list: PathLike = "",
    stick_to_shard: bool = False,
    pad_last_batch: bool | None = None,
    file_list_include_preceding_frame: bool = False,
    normalized: bool = False,
    skip_vfr_check: bool | None = None,
    *,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch_repeated: bool | None = None,
    shard_size: int = -1,
    decoder_type: Decoder = types.DECODER_VIDEO_FFMPEG_SW,
    shard_id: int | None = None,
) -> tuple[ImageNode, Placeholder]:
    """Does `video` and then `fn.resize`. Returns the clips and their labels.

    Args:
        sequence_length, step, stride, image_type, normalized, shard_id, num_shards: As for `video`.
        file_root, file_list, file_list_frame_num, pad_last_batch, pad_last_batch_repeated, skip_vfr_check: As for
            `video`.
        resize_width, resize_height, resize_shorter, resize_longer, max_size, scaling_mode, interpolation_type: As for
            `fn.resize`.
        decoder_mode, decoder_type: They have no effect, since the loader chooses the decoder.
        enable_frame_num, enable_timestamps, file_list_include_preceding_frame: They have no effect.
    """
    clips = _open_videos(**locals())
    clips = resize(
        clips,
        resize_width=resize_width,
        resize_height=resize_height,
        resize_shorter=resize_shorter,
        resize_longer=resize_longer,
        max_size=max_size,
        scaling_mode=scaling_mode,
        interpolation_type=interpolation_type,
        output_layout=clips.layout,
    )
    return _normalized(clips, normalized), Placeholder()


def sequence_reader(
    file_root: PathLike,
    sequence_length: int,
    image_type: Color = types.RGB,
    num_shards: int = 1,
    random_shuffle: bool = False,
    step: int = 3,
    stride: int = 1,
    stick_to_shard: bool = False,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch_repeated: bool | None = None,
    shard_size: int = -1,
    *,
    pad_last_batch: bool | None = None,
    shard_id: int | None = None,
) -> ImageNode:
    """Reads clips as `video` does, but from a folder of images for each video.

    Args:
        file_root: The folder that holds those folders.
        shard_id, num_shards, pad_last_batch, pad_last_batch_repeated: As for `video`.
        sequence_length: The frames in a clip.
        step: The frames from the start of one clip to that of the next.
        stride: The distance between a clip's frames.
        image_type: `RGB`, `BGR`, `GRAY` or `RGB_PLANAR`.
    """
    given = locals()
    reader = FrameSequence(file_root, sequence_length, step, stride)
    return _source("SequenceReader", Clips(reader, _numbered(reader), reader._sizes[:, 0]), **given)


def _open_videos(file_root: PathLike, file_list: PathLike, file_list_frame_num: bool, **given: Any) -> ImageNode:
    without_effect(
        "FFmpeg decodes on the host's threads",
        decoder_mode=(member(given["decoder_mode"], "decoder_mode", DecodeDevice), types.SOFTWARE_DECODE),
        decoder_type=(member(given["decoder_type"], "decoder_type", Decoder), types.DECODER_VIDEO_FFMPEG_SW),
    )
    asked = {name: (given[name], False) for name in ("enable_frame_num", "enable_timestamps")}
    without_effect("rocAL has no getter for that; see torch_rocal.readers.Video's metadata", **asked)
    preceding = given["file_list_include_preceding_frame"], False
    without_effect("a list takes the frames that lie whole in its span", file_list_include_preceding_frame=preceding)
    check_is_on("videos of a variable rate are read too", skip_vfr_check=given["skip_vfr_check"])
    path = as_text(file_list or file_root)
    if not path:
        raise ValueError("the reader needs a file_root or a file_list")
    is_list = path.lower().endswith(ENDINGS)
    without_effect("there is no list", file_list_frame_num=(file_list_frame_num and not is_list, False))
    options: dict[str, Any] = {"list_unit": "frames" if file_list_frame_num and is_list else "seconds"}
    options["root"] = file_root if file_list and file_root else None
    reader = Video(path, given["sequence_length"], given["step"], given["stride"], **options)
    is_flat = all(is_same(folder, path) for folder in set(map(os.path.dirname, reader.files))) or not reader.classes
    labels = reader._labels if is_list else np.arange(len(reader.files)) if is_flat else _numbered(reader)
    return _source("VideoDecoder", Clips(reader, labels, reader._index.sizes[reader._videos]), **given)


def _numbered(reader: Video | FrameSequence) -> NDArray[np.int64]:
    """Each video's label: the name of its class, if all those are numbers."""
    if not all(name.isdecimal() for name in reader.classes):
        return reader._labels
    return np.array(list(map(int, reader.classes)), np.int64)[reader._labels]


def _source(name: str, store: Clips, shard_id: int | None, num_shards: int, **given: Any) -> ImageNode:
    graph = current_graph()
    if shard_id is None:
        without_effect("as in rocAL, all clips are read; pass shard_id to take one shard", num_shards=(num_shards, 1))
    pads = {bool(given[each]) for each in ("pad_last_batch", "pad_last_batch_repeated") if given[each] is not None}
    if len(pads) > 1:
        raise ValueError("pad_last_batch and pad_last_batch_repeated mean the same, so they must not differ")
    sharding = Sharding(
        *((0, 1) if shard_id is None else (shard_id, num_shards)),
        **{each: given[each] for each in ("random_shuffle", "last_batch_policy", "stick_to_shard", "shard_size")},
        pad_last_batch=all(pads),
    )
    graph.reader = name
    return image_source(graph, store, sharding, given["image_type"], store.largest_sides, given["sequence_length"])


def _normalized(clips: ImageNode, normalized: bool) -> ImageNode:
    if not normalized:
        return clips
    return crop_mirror_normalize(clips, std=[255], mirror=0, output_layout=clips.layout, output_dtype=types.FLOAT)
