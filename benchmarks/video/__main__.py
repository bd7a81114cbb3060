"""Times random 16-frame clips, cropped to 224, and a long file read in order, beside PyAV and PyNvVideoCodec."""

import argparse
import json
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import av
import torch

from benchmarks.arguments import rows_of
from benchmarks.trial import default_device
from benchmarks.video import peers, pynvvideocodec
from benchmarks.video.footage import write_videos
from benchmarks.video.timing import apart, median, our_clips, our_clips_with, rate_of
from torch_rocal import DataLoader, readers
from torch_rocal._cli.timing import read_clock
from torch_rocal._threads import usable_cores
from torch_rocal._video.nvdec import is_nvidias

Rates = dict[str, float]
FEW_CORES = 4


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
IN_ORDER = {"in_order": 1, "in_order_16": 16}  # Frames to a batch. They read the same file.


def dataset(work: Path, row: str) -> Path:
    if not (work / row).exists():
        work.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=work))
        write_videos(draft, *ROWS[row])
        draft.rename(work / row)
    return work / row


def random_clips(folder: Path, batch_size: int, seconds: float, more_peers: bool) -> Rates:
    """Both have one long epoch. A window is whole rounds of the stock loader's workers, and twice that for ours."""
    device, files = default_device(), readers.Video(folder, peers.CLIP_LENGTH).files

    def stock(normalizes_on_device: bool) -> float:
        batches = peers.stock_batches(files, batch_size, device, normalizes_on_device=normalizes_on_device)
        return rate_of(batches, seconds, usable_cores())

    rates = {"torch_rocal": our_clips(folder, batch_size, seconds)}
    if is_nvidias(device):
        few, work = min(FEW_CORES, usable_cores()), (folder, batch_size, seconds)
        rates[f"torch_rocal on {few} cores"] = apart(our_clips_with, few, True, *work)
        if more_peers:
            rates["torch_rocal without NVDEC"] = apart(our_clips_with, usable_cores(), False, *work)
        if pynvvideocodec.is_installed():
            windows = apart(pynvvideocodec.clips_a_second, files, seconds)
            rates["PyNvVideoCodec, decoding only"] = statistics.median(windows)
    rates["PyAV + torchvision"] = stock(False)
    if more_peers:
        rates["the same, normalising on the device"] = stock(True)
        rates["PyAV on threads, decoding only"] = median(lambda: peers.clips_on_threads(files, seconds))
    return rates


def in_order(folder: Path, batch_size: int) -> Rates:
    """Each window is the whole file. Ours makes the reader too, and delivers RGB on the device."""
    [path] = folder.iterdir()

    def ours(device: torch.device) -> float:
        start = read_clock(device)
        loader = DataLoader(readers.Video(path, 1), batch_size, device=device)
        return sum(len(labels) for _, labels in loader) / (read_clock(device) - start)

    ours(default_device())
    return {
        "torch_rocal": median(lambda: ours(default_device())),
        "the same on the CPU": median(lambda: ours(torch.device("cpu"))),
        "PyAV, decoding only": median(lambda: peers.frames_a_second(str(path), None)),
        "the same on frame threads": median(lambda: peers.frames_a_second(str(path), "AUTO")),
        "the same, converting to RGB": median(lambda: peers.frames_a_second(str(path), "AUTO", to_rgb=True)),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ROWS | IN_ORDER
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--rows", type=rows_of(names), default=list(names), help=f"some of {','.join(names)}")
    source.add_argument("--folder", type=Path, help="time random clips of these MP4 files instead of generated ones")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=1, help="the least time in each window")
    parser.add_argument(
        "--more-peers", action="store_true", help="also time ours without NVDEC, and other ways to use PyAV"
    )
    parser.add_argument("--work", type=Path, help="keep the generated files here, for the next run")
    parser.add_argument("--json", type=Path, help="write the results here, again after each row")
    args = parser.parse_args(arguments)

    device, rows = default_device(), {}
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{name}, {usable_cores()} cores, PyAV {av.__version__}")
    for row in ["folder"] if args.folder else args.rows:
        with tempfile.TemporaryDirectory() as made:
            folder = args.folder or dataset(args.work or Path(made), "in_order" if row in IN_ORDER else row)
            if row in IN_ORDER:
                unit, rates = "frames/s", in_order(folder, IN_ORDER[row])
            else:
                unit, rates = "clips/s", random_clips(folder, args.batch_size, args.seconds, args.more_peers)
            megabytes = statistics.mean(path.stat().st_size for path in folder.rglob("*.mp4")) / 1e6
        print(f"{row}: {megabytes:.2f} MB a file")
        rows[row] = rates
        for contender, rate in rates.items():
            ratios = ", ".join(f"{own / rate:.2f} x" for name, own in rates.items() if name.startswith("torch_rocal"))
            print(f"  {contender:38}{rate:8,.0f} {unit}   ours is {ratios}", flush=True)
        if args.json:
            run = {"device": name, "cores": usable_cores(), "batch_size": args.batch_size, "av": av.__version__}
            args.json.write_text(json.dumps(run | {"torch": torch.__version__, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
