"""The loader's rate on an S3 server on this machine, each request to which is delayed by 30 ms."""

import contextlib
import dataclasses
import json
import math
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.isolation import run_isolated
from benchmarks.peers import downloads
from benchmarks.stores import FORMATS, WRITING, from_tests
from benchmarks.throughput import MEMORY_LIMIT
from benchmarks.trial import BATCH_SIZE, REPEATS, Result, Trial, default_device, in_turns, median_of
from benchmarks.workloads import CLASSES
from torch_rocal import DataLoader, readers
from torch_rocal._cli.pipeline import output_dtype, training_transform
from torch_rocal._cli.timing import endless_images, read_clock
from torch_rocal._io.cache import FOLDER

SHARD_SAMPLES = 1000
RANKS = 4
AT_ONCE = {"objects": (64, 128, 256), "webdataset": (16, 48), "parquet": (16, 48)}
STREAMING = {"webdataset": downloads.webdataset, "parquet": downloads.datasets}


@dataclasses.dataclass(frozen=True)
class Bucket:
    """Its shards are copies of one."""

    open: Callable[..., Any]
    url: str
    samples: int
    sizes: dict[str, int]  # By key.
    local: list[Path]
    cache: Path
    on_the_web: list[str]  # The same objects, for the peers that would need other libraries for s3://.

    def loader(self, path: Any = None, **options: Any) -> DataLoader:
        device = default_device()
        reader = self.open(path or self.url, training_transform(output_dtype(device)))
        return DataLoader(reader, BATCH_SIZE, True, device=device, seed=0, memory_limit=MEMORY_LIMIT, **options)

    def first_epoch(self, **options: Any) -> tuple[float, dict[str, Any]]:
        """Its rate, from before the reader is made, and the loader's statistics."""
        shutil.rmtree(self.cache, ignore_errors=True)
        start = read_clock(device := default_device())
        with contextlib.closing(self.loader(**options)) as loader:
            return sum(len(images) for images, _ in loader) / (read_clock(device) - start), loader.stats()


def first_epoch(trial: Trial, *, name: str) -> Result:
    """It takes turns with the download, and both share the cores with the server."""
    with _bucket(trial, name) as bucket:

        def download(at_once: int) -> float:
            return bucket.samples / _apart(partial(downloads.download, bucket.sizes, at_once))["seconds"]

        peers = {}
        if name in STREAMING:  # Before this process has touched the GPU.
            peers["streaming"] = run_isolated(partial(STREAMING[name], bucket.on_the_web, trial.seconds), timeout=None)
        sweep = {at_once: download(at_once) for at_once in AT_ONCE[name]}
        best = max(sweep, key=sweep.__getitem__)
        with contextlib.closing(bucket.loader()) as loader:  # Starts the GPU and the fetcher.
            next(iter(loader))
        turns = [(*bucket.first_epoch(), download(best)) for _ in range(REPEATS)]
    ours, stats, plain = zip(*turns, strict=True)
    peers = {"plain download": median_of(plain) | {"note": f"{best} at once", "sweep": sweep}} | peers
    note = f"{sum(bucket.sizes.values()) / 1e9:.1f} GB in {len(bucket.sizes):,} objects"
    return median_of(ours) | {"note": note, "stats": stats[-1], "peers": peers}


def from_the_cache(trial: Trial, *, name: str) -> Result:
    with _bucket(trial, name) as bucket, contextlib.ExitStack() as stack:
        path = trial.workload.root if name == "objects" else bucket.local
        loaders = [stack.enter_context(contextlib.closing(each)) for each in (bucket.loader(), bucket.loader(path))]
        streams = [stack.enter_context(contextlib.closing(endless_images(each))) for each in loaders]
        own, peer = in_turns(streams, default_device(), trial.seconds, len(loaders[0]))
        return own | {"stats": loaders[0].stats(), "peers": {"local files": peer}}


def bytes_of_a_rank(trial: Trial, *, name: str) -> Result:
    """The most that one fetches in an epoch, over its share. Each has an empty cache."""
    with _bucket(trial, name) as bucket:
        fetched = [bucket.first_epoch(rank=rank, world_size=RANKS)[1]["fetched_bytes"] for rank in range(RANKS)]
    return {"value": max(fetched) * RANKS / sum(bucket.sizes.values()), "unit": "x", "fetched_bytes": fetched}


def _apart(measure: Callable[[], Result]) -> Result:
    if "error" in (result := run_isolated(measure, timeout=None)):
        raise RuntimeError(result["error"])
    return result


def _serve(port: int, ports: Any) -> None:
    ports.put(from_tests("buckets").Proxy(port).port)
    time.sleep(3600)


@contextlib.contextmanager
def _bucket(trial: Trial, name: str) -> Iterator[Bucket]:
    workload, buckets, context = trial.workload, from_tests("buckets"), multiprocessing.get_context("fork")
    if not buckets.find_weed():
        raise RuntimeError("this measurement needs SeaweedFS's weed, on the path or in WEED")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=workload.root.parent)))
        server = stack.enter_context(contextlib.closing(buckets.Server(folder)))
        proxy = context.Process(target=_serve, args=(server.port, ports := context.SimpleQueue()))
        proxy.start()
        stack.callback(proxy.kill)
        os.environ |= buckets.settings(port := ports.get()) | {FOLDER: str(folder / "cache")}
        if name == "objects":
            files, samples = sorted(workload.root.glob("*/*")), workload.files
            keys = [f"{name}/{file.relative_to(workload.root)}" for file in files]
        else:
            count = min(SHARD_SAMPLES, workload.files)
            files = _shards(trial, name, folder / "local", count)
            keys, samples = [f"{name}/{file.name}" for file in files], count * len(files)
            server.put(f"{name}/sizes.json", json.dumps({file.name: count for file in files}).encode(), "public")
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda key, file: server.put(key, file.read_bytes(), "public"), keys, files))
        public = [] if name == "objects" else [f"http://127.0.0.1:{port}/public/{key}" for key in keys]
        sizes = {key: file.stat().st_size for key, file in zip(keys, files, strict=True)}
        reader = readers.ImageFolder if name == "objects" else FORMATS[name].open
        yield Bucket(reader, f"s3://public/{name}", samples, sizes, files, folder / "cache", public)


def _shards(trial: Trial, name: str, folder: Path, count: int) -> list[Path]:
    photos = [path.read_bytes() for path in trial.workload.originals]
    files, labels = [photos[n % len(photos)] for n in range(count)], [n % CLASSES for n in range(count)]
    FORMATS[name].write(folder / "one", files, labels, 1, **WRITING.get(name, {}))
    [shard] = (folder / "one").iterdir()
    copies = [folder / f"{number:04}{shard.suffix}" for number in range(math.ceil(trial.workload.files / count))]
    for copy in copies:
        copy.write_bytes(shard.read_bytes())
    return copies
