"""The same clips through PyAV."""

import random
import time
from collections.abc import Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import av
import numpy as np
import torch
from torchvision.transforms import v2

from torch_rocal._cli.pipeline import CROP_SIZE, MEAN, STD
from torch_rocal._threads import usable_cores

CLIP_LENGTH = 16


def random_clip(path: str) -> list[av.VideoFrame]:
    """Seeks to the keyframe before a random frame, and decodes on one thread. It takes the rate to be constant."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        first = random.randrange(stream.frames - CLIP_LENGTH + 1)
        start = stream.start_time + int(first / stream.average_rate / stream.time_base)
        container.seek(start, stream=stream)
        frames = []
        for frame in container.decode(stream):
            frames += [frame] if frame.pts >= start else []
            if len(frames) == CLIP_LENGTH:
                return frames
    raise RuntimeError(f"{path} has no {CLIP_LENGTH} frames from frame {first} on")


class StockClips(torch.utils.data.Dataset):
    def __init__(self, paths: Sequence[str], transform: v2.Compose) -> None:
        self.paths, self.transform = paths, transform
        self.reformatter = av.video.reformatter.VideoReformatter()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        frames = [
            self.reformatter.reformat(frame, format="rgb24", threads=1) for frame in random_clip(self.paths[index])
        ]
        return self.transform(torch.from_numpy(np.stack([frame.to_ndarray() for frame in frames])).permute(0, 3, 1, 2))


def endless(dataset: Sized) -> torch.utils.data.Sampler:
    """An epoch of a few hundred files would be mostly its start and its end."""
    return torch.utils.data.RandomSampler(dataset, num_samples=2**40)


def stock_batches(
    paths: Sequence[str], batch_size: int, device: torch.device, *, normalizes_on_device: bool
) -> Iterator[torch.Tensor]:
    steps = [v2.RandomResizedCrop(CROP_SIZE), v2.RandomHorizontalFlip()]
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    dataset = StockClips(paths, v2.Compose(steps if normalizes_on_device else steps + floats))
    options: dict[str, Any] = {"num_workers": usable_cores(), "pin_memory": device.type == "cuda"}
    for clips in torch.utils.data.DataLoader(dataset, batch_size, sampler=endless(dataset), **options):
        clips = clips.to(device, non_blocking=True)
        yield v2.Compose(floats)(clips) if normalizes_on_device else clips


def clips_on_threads(paths: Sequence[str], seconds: float) -> float:
    """Clips a second, decoded only."""

    def work(_: int) -> int:
        count = 0
        while not count or time.perf_counter() - start < seconds:
            random_clip(random.choice(paths))
            count += 1
        return count

    start = time.perf_counter()
    with ThreadPoolExecutor(usable_cores()) as pool:
        return sum(pool.map(work, range(usable_cores()))) / (time.perf_counter() - start)


def frames_a_second(path: str, thread_type: str | None, *, to_rgb: bool = False) -> float:
    """From front to back. None is PyAV's default."""
    start, reformatter = time.perf_counter(), av.video.reformatter.VideoReformatter()
    with av.open(path) as container:
        if thread_type:
            container.streams.video[0].codec_context.thread_type = thread_type
        frames = container.decode(video=0)
        if to_rgb:
            frames = (reformatter.reformat(frame, format="rgb24") for frame in frames)
        return sum(1 for _ in frames) / (time.perf_counter() - start)
