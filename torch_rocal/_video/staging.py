"""Gets the planes of a batch of clips into one host buffer, and from there to pixels on a device."""

import ctypes
import dataclasses
import mmap
import operator
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal._batch import ImageBatch
from torch_rocal._codecs.codec import Codec, Limits, Report, Tally, new_table
from torch_rocal._codecs.errors import decode_error
from torch_rocal._codecs.inputs import Options
from torch_rocal._ops import ops
from torch_rocal._plan.geometry import Size
from torch_rocal._plan.running import Format
from torch_rocal._threads import thread_count
from torch_rocal._video.clips import Clips
from torch_rocal._video.colours import Tags, colours_of, fault_of_matrix
from torch_rocal._video.cursor import FRAME, Cursor
from torch_rocal._video.dealing import Dealer, Offer, dealer_for
from torch_rocal._video.ffmpeg import new_stop_flag
from torch_rocal._video.hardware import SPARE_BITS, Work, objection_to
from torch_rocal._video.nvdec import is_wanted_on

Numbers = NDArray[np.int64]

_ALIGNMENT, _HUGE_PAGE = 16, 2 << 20
# A clip far from its keyframe takes many times the mean, and the other threads need work while its batch waits.
_CLIPS_A_THREAD = 5
_libc = ctypes.CDLL(None)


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
        rows, size = [], 0
        for picture in map(self.pictures.get, range(len(inputs))):
            frame_bytes = 0 if picture is None else -(-picture.bytes // _ALIGNMENT) * _ALIGNMENT
            rows.append((size, frame_bytes, *((0, 0) if picture is None else picture.size)))
            size += frame_bytes * inputs.length
        found = np.array(rows, np.int64)
        self.starts, self.frame_bytes, by_frame = found[:, 0], found[:, 1], found.repeat(inputs.length, 0)
        self.table = new_table(by_frame[:, 2:], 0 if limits.device.type == "cpu" else by_frame[:, 1])
        self.buffer = self._host_buffer(size)
        if not limits.pins(self.staged_bytes):
            _in_huge_pages(self.buffer)
        self.tags = np.zeros(inputs.frames.shape, np.int64)  # Each frame's, packed.
        self._stop = new_stop_flag()
        self._dealer: Dealer | None = None
        self._offers: list[Offer] = []
        self._objections: dict[int, str] = {}  # By row.
        # Outside a loader, making decoders would take longer than they could save.
        self._asks_hardware = limits.kept is not None and limits.total is not None and is_wanted_on(limits.device)
        self._tasks = [self._submit(each) for each in inputs.passes]
        threads = thread_count()
        if self._dealer is not None:
            self._dealer.add(self._offers)
            self.reserved_bytes, threads = self._dealer.most_bytes, threads + self._dealer.pool.most_sessions
        if not inputs.is_in_order:
            self.batches_ahead = -(-_CLIPS_A_THREAD * threads // len(inputs))

    def measure(self) -> None:
        if self._dealer is not None:
            self._dealer.see_begun(self._offers)
        super().measure()
        for tags in sorted(set(self.tags.ravel().tolist())):
            if fault := fault_of_matrix(Tags.unpack(tags).matrix):
                for row in np.flatnonzero((self.tags == tags).any(1)).tolist():
                    self.errors.setdefault(row, decode_error(self.samples.name(row), fault))

    def stop(self) -> None:
        self._stop[0] = 1
        super().stop()

    def tally(self) -> Tally:
        on_device = sum(len(offer.work.rows) for offer in self._offers if offer.frames is not None)
        return Tally(on_device, len(self.samples) - len(self.errors) - on_device, read_seconds=self.read_seconds)

    def decoders_of_clips(self) -> list[str]:
        reasons = self._objections | {row: offer.reason for offer in self._offers for row in offer.work.rows}
        on_device = {row for offer in self._offers if offer.frames is not None for row in offer.work.rows}
        return [
            "NVDEC" if row in on_device else f"FFmpeg, since {reasons[row]}" if row in reasons else "FFmpeg"
            for row in range(len(self.samples))
            if row not in self.errors
        ]

    def load(self, images: Numbers, regions: Numbers) -> ImageBatch:
        """It loops over the clips in Python, since for a few frames NumPy's many small calls would bound the rate."""
        device, length, is_bgr = self.limits.device, self.samples.length, self.options.mode == "BGR"
        rows = images[::length] // length
        (buffers, found), frame_bytes = self._buffers(rows.tolist()), self.frame_bytes[rows]
        stored, places, steps, area = [], [], [], 0
        clips = zip(rows.tolist(), frame_bytes.tolist(), regions[::length].tolist(), strict=True)
        for row, step, (top, left, height, width) in clips:  # A clip's frames have one region.
            picture, (buffer, start) = self.pictures[row], found[row]
            packing = (2, SPARE_BITS[picture.format]) if buffer else (1, 0)
            stored.append((buffer, start, *picture.planes, picture.turn, *packing))  # As in csrc/host/yuv/convert.h.
            places.append((area - top * width - left, *picture.size, width, 1))
            steps.append((step, height * width))
            area += length * height * width
        sources, targets = np.array(stored).repeat(length, 0), np.array(places).repeat(length, 0)
        offsets = (np.array(steps).T[..., None] * np.arange(length)).reshape(2, -1)
        sources[:, 1] += offsets[0]
        targets[:, 0] += offsets[1]
        tags = self.tags[rows].ravel()
        kinds = sorted(set(tags.tolist()))
        colours = np.array([colours_of(Tags.unpack(each), is_bgr) for each in kinds])[np.searchsorted(kinds, tags)]
        tables = sources, colours, regions, targets
        *arguments, layout = map(torch.from_numpy, tables)
        pixels = _in_huge_pages(torch.empty((area, self.options.form.pixel_bytes), dtype=torch.uint8, device=device))
        ops(device).convert_yuv(buffers, *arguments, pixels, layout)
        return ImageBatch(pixels[:, : self.options.form.channels], layout)

    def _buffers(self, rows: list[int]) -> tuple[list[torch.Tensor], dict[int, tuple[int, int]]]:
        """Those on the device that have these clips; and by row, each one's buffer and its start in that.

        The first has what the cores have decoded. The hardware's frames stay where they are, since each call of torch
        must take the GIL back from the many threads that decode.
        """
        device, buffers = self.limits.device, [self.buffer]
        found: dict[int, tuple[int, int]] = {}
        for offer in self._offers:
            if offer.frames is not None:
                size = offer.frames.nbytes // len(offer.work.rows)
                found |= {row: (len(buffers), number * size) for number, row in enumerate(offer.work.rows)}
                buffers.append(offer.frames)
        staged = np.array([row for row in rows if row not in found], np.int64)
        starts = self.starts[staged]
        if device.type != "cpu":
            stream = torch.accelerator.current_stream(device.index)
            for frames in buffers[1:]:
                frames.record_stream(stream)
            buffers[0], starts = _upload(self.buffer, starts, self.frame_bytes[staged] * self.samples.length, device)
        return buffers, found | {row: (0, start) for row, start in zip(staged.tolist(), starts.tolist(), strict=True)}

    def _submit(self, work: Pass) -> Future[Report]:
        """Each row of `wants` is a `Want` of csrc/host/video/cursor.h."""
        inputs, pixels, tags, wants = self.samples, self.buffer.data_ptr(), self.tags.ctypes.data, []
        for row in work.rows:
            start, step = pixels + int(self.starts[row]), int(self.frame_bytes[row])
            frames = enumerate(zip(inputs.frames[row].tolist(), inputs.stamps[row].tolist(), strict=True))
            own_tags, size = tags + row * self.tags.strides[0], self.tags.itemsize
            wants += [(frame, stamp, row, start + at * step, own_tags + at * size, 0) for at, (frame, stamp) in frames]
        if work.shared is not None:
            wants += [(frame, stamp, -1, 0, 0, 1) for frame, stamp in work.shared.tolist()]
        wants.sort(key=operator.itemgetter(FRAME))
        table, memory = np.array(wants), (self.buffer, self.tags)
        if self._asks_hardware:
            dealer = objection_to(work.cursor, work.goes_on) or dealer_for(self.limits)
            if isinstance(dealer, Dealer):
                places = self.starts, int(self.frame_bytes[work.rows[0]]), *memory
                self._dealer = dealer
                own = Work(work.cursor, table, work.rows, *places, inputs.names, self._stop)
                self._offers.append(Offer(own, self.limits.batch))
                return self._offers[-1].result
            self._objections |= dict.fromkeys(work.rows, dealer)
        return work.cursor.submit(table, work.goes_on, self._stop, memory, inputs.names)


def _in_huge_pages(memory: torch.Tensor) -> torch.Tensor:
    """A hint for new memory of the host. Faulting it in by small pages would take as long as decoding into it."""
    if memory.nbytes >= 2 * _HUGE_PAGE and memory.is_cpu:
        start = memory.data_ptr()
        first, end = -(-start // _HUGE_PAGE) * _HUGE_PAGE, (start + memory.nbytes) // _HUGE_PAGE * _HUGE_PAGE
        _libc.madvise(ctypes.c_void_p(first), ctypes.c_size_t(end - first), mmap.MADV_HUGEPAGE)
    return memory


def _upload(
    buffer: torch.Tensor, starts: Numbers, lengths: Numbers, device: torch.device
) -> tuple[torch.Tensor, Numbers]:
    """Those spans, and where each starts among them. Spans that follow each other go in one copy."""
    places, target = lengths.cumsum() - lengths, torch.empty(int(lengths.sum()), dtype=torch.uint8, device=device)
    spans: list[list[int]] = []
    for start, place, size in zip(starts.tolist(), places.tolist(), lengths.tolist(), strict=True):
        if spans and start - spans[-1][0] == spans[-1][2]:
            spans[-1][2] += size
        else:
            spans.append([start, place, size])
    for start, place, size in spans:
        target[place : place + size].copy_(buffer[start : start + size], non_blocking=True)
    return target, places
