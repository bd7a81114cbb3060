"""Times random 16-frame clips, cropped to 224, and a long file read a frame at a time, beside PyAV."""

import argparse
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import av
import torch

from benchmarks.arguments import rows_of
from benchmarks.trial import REPEATS, default_device
from benchmarks.video import peers
from benchmarks.video.footage import write_videos
from torch_rocal import DataLoader, readers
from torch_rocal._cli.pipeline import training_transform
from torch_rocal._cli.timing import endless_images, images_per_second, read_clock, usable_cores

Rates = dict[str, float]


class Row(NamedTuple):
    distinct: int
    files: int
    frames: int
    size: tuple[int, int]


ROWS = {
    "256p": Row(16, 512, 300, (256, 340)),  # As Kinetics is usually stored.
    "720p": Row(4, 128, 300, (720, 1280)),
    "in_order": Row(1, 1, 601, (1024, 2048)),
}


def median(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(REPEATS))


def rate_of(batches: Iterator[torch.Tensor], seconds: float, multiple_of: int) -> float:
    with closing(batches):
        window = functools.partial(images_per_second, batches, default_device(), multiple_of=multiple_of)
        window(0)
        return median(lambda: window(seconds))


def random_clips(folder: Path, batch_size: int, seconds: float, on_threads: bool) -> Rates:
    """Our windows are whole epochs, and the stock loader's are whole rounds of its workers."""
    device, transform = default_device(), training_transform(torch.float32)
    reader = readers.Video(folder, peers.CLIP_LENGTH, transform=transform, random_clip=True)
    with closing(DataLoader(reader, batch_size, shuffle=True, device=device, seed=0)) as loader:
        rates = {"torch_rocal": rate_of(endless_images(loader), seconds, len(loader))}
    for name, on_device in (("PyAV + torchvision", False), ("the same, normalising on the device", True)):
        batches = peers.stock_batches(reader.files, batch_size, device, normalizes_on_device=on_device)
        rates[name] = rate_of(batches, seconds, usable_cores())
    for name, on_hardware in (("PyAV on threads, decoding only", False), ("PyAV with NVDEC, decoding only", True)):
        if on_threads and (device.type == "cuda" or not on_hardware):
            rates[name] = median(
                functools.partial(peers.clips_on_threads, reader.files, seconds, on_hardware=on_hardware)
            )
    return rates


def in_order(path: Path) -> Rates:
    """Each window is the whole file. Ours makes the reader too, and delivers RGB on the device."""
    device = default_device()

    def ours() -> float:
        start = read_clock(device)
        return sum(1 for _ in DataLoader(readers.Video(path, 1), device=device)) / (read_clock(device) - start)

    ours()
    return {
        "torch_rocal": median(ours),
        "PyAV, decoding only": median(lambda: peers.frames_a_second(str(path), None)),
        "the same on frame threads": median(lambda: peers.frames_a_second(str(path), "AUTO")),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--rows", type=rows_of(ROWS), default=list(ROWS), help=f"some of {','.join(ROWS)}")
    source.add_argument("--folder", type=Path, help="time random clips of these MP4 files instead of generated ones")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=1, help="the least time in each window")
    parser.add_argument("--threads", action="store_true", help="also time PyAV on threads, and on NVIDIA's decoders")
    parser.add_argument("--json", type=Path, help="write the results here")
    args = parser.parse_args(arguments)

    device, rows = default_device(), {}
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{name}, {usable_cores()} cores, PyAV {av.__version__}")
    for row in ["folder"] if args.folder else args.rows:
        with tempfile.TemporaryDirectory() as made:
            folder, start = args.folder or Path(made), time.perf_counter()
            paths = [] if args.folder else write_videos(folder, *ROWS[row])
            if paths:
                megabytes = statistics.mean(path.stat().st_size for path in paths) / 1e6
                print(f"{row}: {megabytes:.2f} MB a file, made in {time.perf_counter() - start:.0f} s")
            unit = "frames/s" if row == "in_order" else "clips/s"
            rates = (
                in_order(paths[0])
                if row == "in_order"
                else random_clips(folder, args.batch_size, args.seconds, args.threads)
            )
        rows[row] = rates
        for contender, rate in rates.items():
            print(f"  {contender:38}{rate:8,.0f} {unit}   ours is {rates['torch_rocal'] / rate:.2f} x", flush=True)
    if args.json:
        run = {"device": name, "cores": usable_cores(), "batch_size": args.batch_size, "av": av.__version__}
        args.json.write_text(json.dumps(run | {"torch": torch.__version__, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
