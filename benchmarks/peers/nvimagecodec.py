"""nvImageCodec, the decoder in DALI: decode only, from bytes in RAM, at the best of a few settings."""

import ctypes
import dataclasses
import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from benchmarks.peers.toolkit import library_folder
from benchmarks.trial import BATCH_SIZE, REPEATS, SWEEP_SHARE, Result, Trial, median_of, require_gpu
from torch_rocal._threads import usable_cores

WARM_UP_BATCHES = 3


@dataclasses.dataclass(frozen=True)
class Setting:
    decoders: int  # Each is called from its own thread, and they share the cores equally.
    backends: tuple[str, ...] = ()  # Names in BackendKind; none allows all.
    options: str = ""


# The hardware engines cannot take progressive files, so the settings differ mostly in where those go.
SETTINGS = {
    "defaults": Setting(1),
    "2 decoders": Setting(2),
    "4 decoders": Setting(4),
    "2 decoders, plain upsampling": Setting(2, options=":fancy_upsampling=0"),
    "2 decoders, hardware and CPU": Setting(2, ("HW_GPU_ONLY", "CPU_ONLY")),
    "2 decoders, no hardware": Setting(2, ("GPU_ONLY", "HYBRID_CPU_GPU")),
}


class Caller:
    """One decoder with its own stream, going round the files."""

    def __init__(self, setting: Setting, files: Sequence[bytes]) -> None:
        from nvidia import nvimgcodec

        backends = [nvimgcodec.Backend(getattr(nvimgcodec.BackendKind, name)) for name in setting.backends]
        self.decoder = nvimgcodec.Decoder(
            max_num_cpu_threads=max(1, usable_cores() // setting.decoders),
            backends=backends or None,
            options=setting.options,
        )
        self.stream = torch.cuda.Stream()
        self.files = itertools.cycle(files)
        for _ in range(WARM_UP_BATCHES):
            self.decode_until(0)

    def decode_until(self, deadline: float) -> int:
        """Decodes one batch or more, and returns the number of images."""
        count = 0
        while not count or time.perf_counter() < deadline:
            batch = list(itertools.islice(self.files, BATCH_SIZE))
            images = self.decoder.decode(batch, cuda_stream=self.stream.cuda_stream)
            decoded = sum(image is not None for image in images)
            if decoded != len(batch):
                raise RuntimeError(f"nvImageCodec decoded only {decoded} of {len(batch)} files")
            count += decoded
        self.stream.synchronize()
        return count


def decode(trial: Trial) -> Result:
    require_gpu()
    # Without nvJPEG, nvImageCodec would quietly decode on the CPU. Once loaded, it is found by name.
    ctypes.CDLL(str(next(library_folder().glob("libnvjpeg.so*"), "libnvjpeg.so")), ctypes.RTLD_GLOBAL)
    files = [path.read_bytes() for path in trial.workload.shuffled_originals()]

    sweep: dict[str, float] = {}
    failures: dict[str, str] = {}
    best: list[Caller] = []
    for name, setting in SETTINGS.items():
        try:
            callers = [Caller(setting, files) for _ in range(setting.decoders)]
            sweep[name] = _images_per_second(callers, trial.seconds * SWEEP_SHARE)
        except RuntimeError as error:
            failures[name] = str(error)
            continue
        if sweep[name] == max(sweep.values()):
            best = callers
    if not best:
        raise RuntimeError(f"every setting failed: {failures}")

    start, cpu_start = time.perf_counter(), time.process_time()
    result = median_of([_images_per_second(best, trial.seconds) for _ in range(REPEATS)])
    busy_cores = (time.process_time() - cpu_start) / (time.perf_counter() - start)
    note = f"decode only, {max(sweep, key=sweep.__getitem__)}, {busy_cores:.1f} cores busy"
    if failures:
        note += f"; {len(failures)} of {len(SETTINGS)} settings failed"
    return result | {"note": note, "busy_cores": busy_cores, "sweep": sweep, "failed_settings": failures}


def _images_per_second(callers: Sequence[Caller], seconds: float) -> float:
    with ThreadPoolExecutor(len(callers)) as pool:
        start = time.perf_counter()
        images = sum(pool.map(lambda caller: caller.decode_until(start + seconds), callers))
        return images / (time.perf_counter() - start)
