"""Follows the memory of a loader of random clips over 20 shuffled epochs."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.overheads import growth_of
from benchmarks.trial import default_device
from benchmarks.video.timing import random_reader
from torch_rocal import DataLoader


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.video.memory", description=__doc__)
    parser.add_argument("folder", type=Path, help="of videos, such as one that benchmarks.video has made under --work")
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args(arguments)
    loader = DataLoader(random_reader(args.folder), args.batch_size, shuffle=True, device=default_device(), seed=0)
    for kind, series in growth_of(loader)["mib_after_each_epoch"].items():
        print(f"{kind}, MiB after each epoch:", *(f"{each:.0f}" for each in series))


if __name__ == "__main__":
    main()
