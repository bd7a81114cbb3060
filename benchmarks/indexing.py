"""Times the indexing of a large dataset in each format, at first and from the cache. It needs no GPU."""

import argparse
import io
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.isolation import run_isolated
from benchmarks.stores import FORMATS, WRITING
from benchmarks.trial import Result
from torch_rocal import readers
from torch_rocal._cli.arguments import positive_int
from torch_rocal._io.cache import FOLDER
from torch_rocal._ops import host_library
from torch_rocal.readers import _cache

CLASSES, SHARDS = 1000, 128
NAMES = ("folder", "list", *FORMATS)


def write(name: str, folder: Path, count: int) -> Result:
    """The images have one pixel, since an index does not read them. Folders and lists have ImageNet's names."""
    file, labels = io.BytesIO(), [number * CLASSES // count for number in range(count)]
    Image.new("L", (1, 1)).save(file, "JPEG")
    if name in FORMATS:
        path = FORMATS[name].write(
            folder, [file.getvalue()] * count, labels, min(SHARDS, count), **WRITING.get(name, {})
        )
        return {"path": path}
    paths = [f"n{label:08}/n{label:08}_{number}.JPEG" for number, label in enumerate(labels)]
    if name == "list":
        (folder / "list.txt").write_text(
            "".join(f"{path} {label}\n" for path, label in zip(paths, labels, strict=True))
        )
        return {"path": folder / "list.txt"}
    for label in set(labels):
        (folder / f"n{label:08}").mkdir()
    for path in paths:
        os.close(os.open(folder / path, os.O_CREAT))
    return {"path": folder}


def measure(name: str, path: Any) -> Result:
    opener: Callable[[Any], Any] = (
        FORMATS[name].open if name in FORMATS else readers.FileList if name == "list" else readers.ImageFolder
    )
    host_library()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = _megabytes("VmRSS"), time.perf_counter()
    count = len(opener(path))
    return {"count": count, "seconds": time.perf_counter() - start, "megabytes": _megabytes("VmHWM") - before}


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.indexing", description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--samples", type=positive_int, default=1_281_167, help="default: %(default)s, as ImageNet has")
    arguments, failed = parser.parse_args(), False
    if unknown := set(arguments.formats) - set(NAMES):
        parser.error(f"no format named {', '.join(sorted(unknown))}")
    print("| Format | At first | From the cache | Peak memory |\n|---|--:|--:|--:|")
    for name in arguments.formats or NAMES:
        with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as cache:
            os.environ[FOLDER] = cache
            results = [run_isolated(partial(write, name, Path(data), arguments.samples), timeout=None)]
            if "path" in results[0]:
                time.sleep(_cache.SETTLING_SECONDS)
                results = [run_isolated(partial(measure, name, results[0]["path"]), timeout=None) for _ in range(2)]
        if any(result.get("count") != arguments.samples for result in results):
            failed = True
            print(f"| {name} | FAILED: {results} |", flush=True)
            continue
        peak = max(result["megabytes"] for result in results)
        print(f"| {name} | {results[0]['seconds']:.2f} s | {results[1]['seconds']:.2f} s | {peak:.0f} MB |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
