"""Times a speech pipeline (decode, resample to 16 kHz, 80 log-mels) beside torchaudio in the stock DataLoader."""

import argparse
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
import torchaudio

from benchmarks.arguments import rows_of
from benchmarks.trial import REPEATS, default_device
from torch_rocal import DataLoader, audio, readers
from torch_rocal._cli.timing import endless_images, images_per_second
from torch_rocal._threads import usable_cores

RATE, N_FFT, HOP, MELS, TOP_DB = 16000, 400, 160, 80, 80.0
TARGET = 2.0
ORIGINALS = 32
MOST_DIFFERENCE = 0.1  # In decibels. Beyond it, the two would not be doing the same work.


class Row(NamedTuple):
    rates: tuple[int, ...]
    ending: str


ROWS = {
    "flac16k": Row((16000,), ".flac"),  # As LibriSpeech.
    "flac48k": Row((48000, 44100), ".flac"),
    "wav48k": Row((48000, 44100), ".wav"),
    "mp3": Row((48000, 44100), ".mp3"),  # As Common Voice.
}
DEFAULT_ROWS = ["flac16k", "flac48k"]


def utterance(seed: int, rate: int, mean_seconds: float) -> np.ndarray:
    """Syllables of a gliding voice, over breath and room noise."""
    generator = np.random.default_rng(seed)
    times = np.arange(int(rate * mean_seconds * generator.uniform(2 / 3, 4 / 3)), dtype=np.float32) / rate
    phase = 2 * np.pi * generator.uniform(90, 240) * times + 30 * np.sin(3 * times)
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 7))
    noise = generator.standard_normal(len(times), np.float32)
    return np.sin(7 * times) ** 2 * (0.1 * voice + 0.004 * noise) + 0.0007 * noise


def write_dataset(folder: Path, row: Row, files: int, mean_seconds: float) -> None:
    """A few distinct files, and links to them."""

    def write(number: int) -> None:
        rate = row.rates[number % len(row.rates)]
        soundfile.write(paths[number], utterance(number, rate, mean_seconds), rate)

    paths = [folder / f"{number:06}{row.ending}" for number in range(files)]
    with ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(write, range(min(files, ORIGINALS))))
    for number in range(ORIGINALS, files):
        paths[number].hardlink_to(paths[number % ORIGINALS])


class StockSpeech(torch.utils.data.Dataset):
    """Each worker makes a resampler once for each rate."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self.resamplers: dict[int, torch.nn.Module] = {}
        mels = torchaudio.transforms.MelSpectrogram(RATE, N_FFT, hop_length=HOP, n_mels=MELS)
        self.features = torch.nn.Sequential(mels, torchaudio.transforms.AmplitudeToDB(top_db=TOP_DB))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        values, rate = soundfile.read(self.paths[index], dtype="float32")
        wave = torch.from_numpy(values)
        if rate not in self.resamplers:
            self.resamplers[rate] = torchaudio.transforms.Resample(rate, RATE)
        return self.features(self.resamplers[rate](wave if wave.dim() == 1 else wave.mean(1))).T


def pad(features: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.nn.utils.rnn.pad_sequence(features, batch_first=True), torch.tensor([len(each) for each in features])


def stock_batches(dataset: StockSpeech, batch_size: int, device: torch.device) -> Iterator[torch.Tensor]:
    """One endless epoch, so that the workers never pause."""
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=2**40)
    options = {"num_workers": usable_cores(), "pin_memory": device.type == "cuda", "collate_fn": pad}
    for features, _ in torch.utils.data.DataLoader(dataset, batch_size, sampler=sampler, **options):
        yield features.to(device, non_blocking=True)


def our_reader(folder: Path) -> readers.Audio:
    steps = [audio.Downmix(), audio.Resample(RATE), audio.Spectrogram(N_FFT, hop_length=HOP)]
    return readers.Audio(folder, audio.Compose([*steps, audio.MelFilterBank(MELS), audio.ToDecibels(top_db=TOP_DB)]))


def difference(reader: readers.Audio, stock: StockSpeech, device: torch.device) -> float:
    """The greatest between the two pipelines' results for the first files."""
    count = min(len(reader), 4)
    [(sounds, _)] = DataLoader(reader, count, sampler=range(count), device=device)
    return max(float((sound[0].T.cpu() - stock[number]).abs().max()) for number, sound in enumerate(sounds))


def timed(window: Callable[[float], float], seconds: float) -> dict[str, Any]:
    window(0)
    start, cpu_start = time.perf_counter(), time.process_time()
    runs = [window(seconds) for _ in range(REPEATS)]
    busy_cores = (time.process_time() - cpu_start) / (time.perf_counter() - start)
    return {"value": statistics.median(runs), "runs": runs, "busy_cores_in_this_process": busy_cores}


def measure(folder: Path, batch_size: int, seconds: float) -> dict[str, Any]:
    """Our windows are whole epochs, and the peer's are whole rounds of its workers."""
    device, reader = default_device(), our_reader(folder)
    stock = StockSpeech([reader._paths[index] for index in range(len(reader))])
    loader = DataLoader(reader, batch_size, shuffle=True, device=device, seed=0)
    with closing(loader), closing(endless_images(loader)) as batches:
        ours = timed(functools.partial(images_per_second, batches, device, multiple_of=len(loader)), seconds)
    with closing(stock_batches(stock, batch_size, device)) as batches:
        theirs = timed(functools.partial(images_per_second, batches, device, multiple_of=usable_cores()), seconds)
    if (found := difference(reader, stock, device)) > MOST_DIFFERENCE:
        raise RuntimeError(f"the two pipelines differ by {found:.3f} dB on {folder}")
    return {
        "ours": ours | {"stats": loader.stats()},
        "torchaudio": theirs,
        "ratio": ours["value"] / theirs["value"],
        "difference_db": found,
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--rows", type=rows_of(ROWS), default=DEFAULT_ROWS, help=f"some of {','.join(ROWS)}")
    source.add_argument("--folder", type=Path, help="time these sound files instead of generated ones")
    parser.add_argument("--files", type=int, default=4096, help="in each generated dataset")
    parser.add_argument("--length", type=float, default=12, help="the mean seconds of a generated file")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=1, help="the least time in each window")
    parser.add_argument("--json", type=Path, help="write the results here")
    args = parser.parse_args(arguments)

    device, rows = default_device(), {}
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{name}, {usable_cores()} cores, batches of {args.batch_size}; files/s, and the target is {TARGET:g} x")
    print(f"{'row':10}{'ours':>10}{'torchaudio':>12}{'ratio':>8}{'differ, dB':>12}")
    for row in ["folder"] if args.folder else args.rows:
        with tempfile.TemporaryDirectory() as folder:
            if not args.folder:
                write_dataset(Path(folder), ROWS[row], args.files, args.length)
            result = rows[row] = measure(args.folder or Path(folder), args.batch_size, args.seconds)
        rates = f"{result['ours']['value']:10,.0f}{result['torchaudio']['value']:12,.0f}"
        print(f"{row:10}{rates}{result['ratio']:8.2f}{result['difference_db']:12.4f}", flush=True)
    if args.json:
        versions = {"torch": torch.__version__, "torchaudio": torchaudio.__version__}
        run = {"device": name, "cores": usable_cores(), "batch_size": args.batch_size, **versions}
        args.json.write_text(json.dumps(run | {"rows": rows}, indent=1))


if __name__ == "__main__":
    main()
