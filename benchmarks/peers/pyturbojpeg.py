"""PyTurboJPEG on one thread a core: decode only, from bytes in RAM."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.trial import REPEATS, SWEEP_SHARE, Result, Trial, median_of
from torch_rocal._threads import usable_cores

# PyTurboJPEG brings no library, and refuses the libjpeg-turbo 2 that many systems have.
LIBRARY = "TURBOJPEG_LIBRARY"

Decode = Callable[[bytes], object]


def open_decoder() -> Decode:
    from turbojpeg import TJPF_RGB, TurboJPEG

    try:
        return partial(TurboJPEG(os.environ.get(LIBRARY) or None).decode, pixel_format=TJPF_RGB)
    except (OSError, RuntimeError) as error:
        raise RuntimeError(f"set {LIBRARY} to the libturbojpeg.so.0 of libjpeg-turbo 3: {error}") from error


def decode(trial: Trial) -> Result:
    decoder, threads = open_decoder(), usable_cores()
    files = [path.read_bytes() for path in trial.workload.shuffled_originals()]
    _images_per_second(decoder, files, threads, trial.seconds * SWEEP_SHARE)
    runs = [_images_per_second(decoder, files, threads, trial.seconds) for _ in range(REPEATS)]
    return median_of(runs) | {"note": f"decode only, {threads} threads"}


def _images_per_second(decoder: Decode, files: Sequence[bytes], threads: int, seconds: float) -> float:
    numbers = itertools.count()  # Shared, so that the threads go round the files together.

    def work(deadline: float) -> None:
        for number in numbers:
            decoder(files[number % len(files)])
            if time.perf_counter() >= deadline:
                return

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(work, [start + seconds] * threads))
        return next(numbers) / (time.perf_counter() - start)
