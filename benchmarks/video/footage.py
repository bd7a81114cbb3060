"""Makes H.264 files with x264's defaults: a camera pans and zooms over a painting, with a moving figure and grain."""

import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np

from torch_rocal._cli.photos import paint
from torch_rocal._threads import usable_cores

RATE = 30
GRAIN = 2  # Levels of luma.


def write_video(path: Path, seed: int, frames: int, size: tuple[int, int]) -> None:
    (height, width), random = size, np.random.default_rng(seed)
    tall, wide = height * 3 // 2, width * 3 // 2
    canvas = np.asarray(paint(wide, tall, random).convert("YCbCr")).transpose(2, 0, 1) // 8 * 7 + 16
    figure, grain = (
        canvas[:, : height // 2, : width // 4][:, ::-1],
        random.integers(0, 2 * GRAIN + 1, (2 * height, width)),
    )
    grain = grain.astype(np.uint8)
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", RATE)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt, codec.thread_type = height, width, "yuv420p", "FRAME"
        for number in range(frames):
            zoom, down, across, step = (0.5 + 0.5 * math.sin(seed + number / period) for period in (83, 61, 47, 19))
            high, broad = int(height * (1.1 + 0.2 * zoom)), int(width * (1.1 + 0.2 * zoom))
            top, left = int((tall - high) * down), int((wide - broad) * across)
            view = canvas[:, top : top + high, left : left + broad].copy()
            at = int((broad - width // 4) * step)
            view[:, height // 3 : height // 3 + height // 2, at : at + width // 4] = figure
            planes = av.VideoFrame.from_ndarray(view, format="yuv444p").to_ndarray(
                width=width, height=height, format="yuv420p"
            )
            planes = planes.copy()
            planes[:height] += grain[random.integers(height) :][:height]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        output.mux(stream.encode())


def write_videos(folder: Path, distinct: int, files: int, frames: int, size: tuple[int, int]) -> None:
    """A few distinct files, and links to them. Other processes make them, so that this one can fork safely."""
    paths = [folder / f"{number:05}.mp4" for number in range(files)]
    with ProcessPoolExecutor(min(distinct, usable_cores()), multiprocessing.get_context("fork")) as pool:
        list(pool.map(write_video, paths[:distinct], range(distinct), [frames] * distinct, [size] * distinct))
    for number in range(distinct, files):
        paths[number].hardlink_to(paths[number % distinct])
