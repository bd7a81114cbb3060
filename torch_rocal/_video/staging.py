"""Gets the planes of a batch of clips into one host buffer, and from there to pixels on a device."""

import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import ImageBatch
from torch_rocal._codecs.codec import HEIGHT, WIDTH, Codec, Limits, Report, new_table
from torch_rocal._codecs.errors import decode_error
from torch_rocal._codecs.inputs import Options
from torch_rocal._ops import ops
from torch_rocal._plan.geometry import Size
from torch_rocal._plan.running import Format
from torch_rocal._threads import thread_count
from torch_rocal._video.clips import Clips
from torch_rocal._video.colours import Tags, colours_of, fault_of_matrix
from torch_rocal._video.cursor import CLIP, DESTINATION, FRAME, IS_KEPT, STAMP, TAGS, Cursor
from torch_rocal._video.ffmpeg import new_stop_flag
from torch_rocal._video.formats import Picture

Numbers = NDArray[np.int64]

_ALIGNMENT = 16
# A clip far from its keyframe takes many times the mean, and the other threads need work while its batch waits.
_CLIPS_A_THREAD = 5


@dataclasses.dataclass
class Pass:
    """Clips of one video that one cursor decodes together."""

    cursor: Cursor
    rows: list[int]
    goes_on: bool  # Whether the cursor may be asked for later frames next.
    # The numbers and stamps of the frames that later clips share with these, or lie between theirs.
    shared: Numbers | None = None


class VideoClips(Clips):
    is_in_order = False  # Then the decoders have threads of their own.
    are_images = False  # Then each has one frame, and no axis for time.

    def __init__(
        self,
        names: Sequence[str],
        files: Sequence[str],
        frames: Numbers,
        stamps: Numbers,
        passes: list[Pass],
        faults: Mapping[int, str],
        size: Size | None,
    ) -> None:
        """`frames` and `stamps` have a row for each clip. A clip is in one of the `passes`, or has a fault."""
        super().__init__(names, files, frames.shape[1])
        self.frames, self.stamps, self.passes, self.faults, self.size = frames, stamps, passes, faults, size

    def stage(self, options: Options, limits: Limits) -> "VideoCodec":
        if options.apply_exif_orientation:
            raise ValueError("apply_exif_orientation is for still images; a video is always turned upright")
        if options.mode == "UNCHANGED":
            raise ValueError("mode='UNCHANGED' is for still images; a video is converted to 'RGB', 'BGR' or 'GRAY'")
        return VideoCodec(self, options, limits)


class VideoCodec(Codec):
    samples: VideoClips

    def __init__(self, inputs: VideoClips, options: Options, limits: Limits) -> None:
        super().__init__(inputs, options, limits)
        self.format = Format(options.form.channels, torch.uint8, inputs.size)
        self.frames = 0 if inputs.are_images else inputs.length
        self.errors = {row: decode_error(inputs.name(row), cause) for row, cause in inputs.faults.items()}
        self.pictures = {row: each.cursor.track.picture for each in inputs.passes for row in each.rows}
        self.frame_bytes = np.zeros(len(inputs), np.int64)
        sizes = np.zeros((len(inputs), 2), np.int64)
        for row, picture in self.pictures.items():
            sizes[row] = picture.size
            self.frame_bytes[row] = -(-picture.bytes // _ALIGNMENT) * _ALIGNMENT
        costs = self.frame_bytes * (limits.device.type != "cpu")
        self.table = new_table(sizes.repeat(inputs.length, 0), costs.repeat(inputs.length))
        self.starts = (self.frame_bytes.cumsum() - self.frame_bytes) * inputs.length
        size = int(self.frame_bytes.sum()) * inputs.length
        self.buffer = self._host_buffer(size)
        self.tags = np.zeros(inputs.frames.shape, np.int64)  # Each frame's, packed.
        if not inputs.is_in_order:
            self.batches_ahead = -(-_CLIPS_A_THREAD * thread_count() // len(inputs))
        self._stop = new_stop_flag()
        self._tasks = [self._submit(each) for each in inputs.passes]

    def measure(self) -> None:
        super().measure()
        for tags in np.unique(self.tags).tolist():
            if fault := fault_of_matrix(Tags.unpack(tags).matrix):
                for row in np.flatnonzero((self.tags == tags).any(1)).tolist():
                    self.errors.setdefault(row, decode_error(self.samples.name(row), fault))

    def stop(self) -> None:
        self._stop[0] = 1
        super().stop()

    def load(self, images: Numbers, regions: Numbers) -> ImageBatch:
        device, step, length = self.limits.device, self.options.form.pixel_bytes, self.samples.length
        rows = images[::length] // length
        planes, starts = self.buffer, self.starts[rows]
        if device.type != "cpu":
            lengths = self.frame_bytes[rows] * length
            planes = torch.empty(int(lengths.sum()), dtype=torch.uint8, device=device)
            starts = _upload(self.buffer, starts, lengths, planes)
        pictures: list[Picture] = [self.pictures[row] for row in rows.tolist()]
        stored = np.array([(0, *picture.planes, picture.turn) for picture in pictures]).repeat(length, 0)
        stored[:, 0] = (starts[:, None] + self.frame_bytes[rows, None] * np.arange(length)).ravel()
        distinct, kinds = np.unique(self.tags[rows].ravel(), return_inverse=True)
        colours = np.stack([colours_of(Tags.unpack(tags), self.options.mode == "BGR") for tags in distinct.tolist()])
        tops, lefts, heights, widths = regions.T
        areas = heights * widths
        offsets, sizes = areas.cumsum() - areas - tops * widths - lefts, self.table[images, HEIGHT : WIDTH + 1]
        layout = torch.from_numpy(np.column_stack([offsets, sizes, widths, np.ones_like(widths)]))
        pixels = torch.empty((int(areas.sum()), step), dtype=torch.uint8, device=device)
        ops(device).convert_yuv(planes, *map(torch.from_numpy, (stored, colours[kinds], regions)), pixels, layout)
        return ImageBatch(pixels[:, : self.options.form.channels], layout)

    def _submit(self, work: Pass) -> Future[Report]:
        inputs, rows, shared = self.samples, work.rows, work.shared
        wants: Numbers = np.zeros((len(rows), inputs.length, IS_KEPT + 1), np.int64)
        wants[..., FRAME], wants[..., STAMP], wants[..., CLIP] = inputs.frames[rows], inputs.stamps[rows], np.c_[rows]
        places = np.arange(inputs.length)
        wants[..., DESTINATION] = self.buffer.data_ptr() + self.starts[rows, None] + self.frame_bytes[rows[0]] * places
        wants[..., TAGS] = self.tags.ctypes.data + self.tags.itemsize * (wants[..., CLIP] * inputs.length + places)
        wants = wants.reshape(-1, IS_KEPT + 1)
        if shared is not None:
            wants = np.concatenate([wants, np.column_stack([shared, np.tile([-1, 0, 0, 1], (len(shared), 1))])])
        wants = wants[wants[:, FRAME].argsort(kind="stable")]
        return work.cursor.submit(wants, work.goes_on, self._stop, (self.buffer, self.tags), inputs.names)


def _upload(buffer: torch.Tensor, starts: Numbers, lengths: Numbers, target: torch.Tensor) -> Numbers:
    """Spans that follow each other go in one copy. Returns where each is then."""
    places = lengths.cumsum() - lengths
    firsts = [0, *(np.flatnonzero(np.diff(starts - places)) + 1).tolist()]
    for first, end in zip(firsts, [*firsts[1:], len(starts)], strict=True):
        size = int(lengths[first:end].sum())
        target.narrow(0, int(places[first]), size).copy_(buffer.narrow(0, int(starts[first]), size), non_blocking=True)
    return places
