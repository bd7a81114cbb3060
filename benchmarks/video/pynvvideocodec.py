"""The same clips through NVIDIA's PyNvVideoCodec, decoded only."""

import importlib
import importlib.util
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.trial import REPEATS
from benchmarks.video.peers import CLIP_LENGTH

THREADS = 14  # Two for each of an H100's engines.


def is_installed() -> bool:
    return importlib.util.find_spec("PyNvVideoCodec") is not None


def clips_a_second(paths: Sequence[str], seconds: float) -> list[float]:
    """Of each window. A thread keeps one decoder throughout, and is timed until its own last clip is done."""
    library = importlib.import_module("PyNvVideoCodec")

    def work(decoder: Any) -> float:
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() - start < seconds:
            decoder.reconfigure_decoder(random.choice(paths))
            first = random.randrange(len(decoder) - CLIP_LENGTH + 1)
            decoder.get_batch_frames_by_index(list(range(first, first + CLIP_LENGTH)))
            count += 1
        return count / (time.perf_counter() - start)

    decoders = [library.SimpleDecoder(paths[0]) for _ in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as pool:
        return [sum(pool.map(work, decoders)) for _ in range(1 + REPEATS)][1:]  # The first warms them up.
