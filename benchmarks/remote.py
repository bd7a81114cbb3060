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
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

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
from torch_rocal._threads import usable_cores
from torch_rocal.readers._parquet_files import _footer_of

SHARD_SAMPLES = 1000
RANKS = 4
# The download's processes, and its requests at once.
DOWNLOADS = dict.fromkeys(["webdataset", "parquet"], ((4, 32), (8, 32), (8, 64))) | {"objects": ((4, 256), (8, 512))}
STREAMING = {"webdataset": downloads.webdataset, "parquet": downloads.datasets}


class Server(NamedTuple):
    folder: Path
    port: int
    proxy_port: int


_servers: list[Server] = []  # The measurements' processes are forked from the one that has started it.


@dataclasses.dataclass(frozen=True)
class Bucket:
    """Its shards are copies of one."""

    open: Callable[..., Any]
    url: str
    samples: int
    files: dict[str, Path]  # By key.
    folder: Path  # For its cache, and for copies.
    on_the_web: list[str]  # The same objects, for the peers that would need other libraries for s3://.

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {key: file.stat().st_size for key, file in self.files.items()}

    def copy_shards(self) -> list[Path]:
        copies = [self.folder / Path(key).name for key in self.files]
        for copy, file in zip(copies, self.files.values(), strict=True):
            copy.write_bytes(file.read_bytes())
        return copies

    def loader(self, path: Any = None, **options: Any) -> DataLoader:
        device = default_device()
        reader = self.open(path or self.url, training_transform(output_dtype(device)))
        return DataLoader(reader, BATCH_SIZE, True, device=device, seed=0, memory_limit=MEMORY_LIMIT, **options)

    def first_epoch(self, **options: Any) -> tuple[float, dict[str, Any]]:
        """Its rate, from before the reader is made, and the loader's statistics."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        _footer_of.cache_clear()
        start = read_clock(device := default_device())
        with contextlib.closing(self.loader(**options)) as loader:
            return sum(len(images) for images, _ in loader) / (read_clock(device) - start), loader.stats()


def first_epoch(trial: Trial, *, name: str) -> Result:
    """It takes turns with the download, and both share the cores with the server."""
    with _bucket(trial, name) as bucket:

        def download(setting: tuple[int, int]) -> float:
            return bucket.samples / _apart(partial(downloads.download, bucket.sizes, *setting))["seconds"]

        peers = {}
        if name in STREAMING:  # Before this process has touched the GPU.
            peers["streaming"] = run_isolated(partial(STREAMING[name], bucket.on_the_web, trial.seconds), timeout=None)
        settings = [(min(processes, usable_cores()), at_once) for processes, at_once in DOWNLOADS[name]]
        sweep = {setting: download(setting) for setting in dict.fromkeys(settings)}
        best = max(sweep, key=sweep.__getitem__)
        with contextlib.closing(bucket.loader()) as loader:  # Starts the GPU and the fetchers.
            next(iter(loader))
        download(best)  # That loader's last requests end meanwhile.
        turns = [(*bucket.first_epoch(), download(best)) for _ in range(REPEATS)]
    ours, stats, plain = zip(*turns, strict=True)
    tried = {"note": f"{best[1]} at once in {best[0]} processes", "sweep": list(sweep.items())}
    peers = {"plain download": median_of(plain) | tried} | peers
    note = f"{sum(bucket.sizes.values()) / 1e9:.1f} GB in {len(bucket.sizes):,} objects"
    return median_of(ours) | {"note": note, "stats": stats[-1], "peers": peers}


def from_the_cache(trial: Trial, *, name: str) -> Result:
    with _bucket(trial, name) as bucket, contextlib.ExitStack() as stack:
        path = trial.workload.root if name == "objects" else bucket.copy_shards()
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
def s3_server(work: Path) -> Iterator[None]:
    """It takes long to start and to fill, so all rows share it."""
    buckets, context = from_tests("buckets"), multiprocessing.get_context("fork")
    if not buckets.find_weed():
        raise RuntimeError("this measurement needs SeaweedFS's weed, on the path or in WEED")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work)))
        server = stack.enter_context(contextlib.closing(buckets.Server(folder)))
        proxy = context.Process(target=_serve, args=(server.port, ports := context.SimpleQueue()))
        proxy.start()
        stack.callback(proxy.kill)
        _servers.append(Server(folder, server.port, ports.get()))
        stack.callback(_servers.pop)
        yield


@contextlib.contextmanager
def _bucket(trial: Trial, name: str) -> Iterator[Bucket]:
    """The first row that needs the objects uploads them."""
    workload, server, others = trial.workload, _servers[-1], {}
    os.environ |= from_tests("buckets").settings(server.proxy_port)
    (own := server.folder / f"sources-{name}").mkdir(exist_ok=True)
    if name == "objects":
        samples = workload.files
        files = {f"{name}/{file.relative_to(workload.root)}": file for file in sorted(workload.root.glob("*/*"))}
    else:
        count = min(SHARD_SAMPLES, workload.files)
        shard = _shard(trial, name, own / "shard", count)
        files = {f"{name}/{number:04}{shard.suffix}": shard for number in range(math.ceil(workload.files / count))}
        (own / "sizes.json").write_text(json.dumps({Path(key).name: count for key in files}))
        samples, others = count * len(files), {f"{name}/sizes.json": own / "sizes.json"}
    if not (own / "uploaded").exists():
        _apart(partial(_upload, files | others, server.port))
        (own / "uploaded").touch()
    os.sync()  # Or the disk would still be busy with earlier files while this is timed.
    public = [] if name == "objects" else [f"http://127.0.0.1:{server.proxy_port}/public/{key}" for key in files]
    reader = readers.ImageFolder if name == "objects" else FORMATS[name].open
    with tempfile.TemporaryDirectory(dir=server.folder) as folder:
        os.environ[FOLDER] = f"{folder}/cache"
        yield Bucket(reader, f"s3://public/{name}", samples, files, Path(folder), public)


def _shard(trial: Trial, name: str, folder: Path, count: int) -> Path:
    if not folder.exists():
        photos = [path.read_bytes() for path in trial.workload.originals]
        files, labels = [photos[n % len(photos)] for n in range(count)], [n % CLASSES for n in range(count)]
        FORMATS[name].write(folder, files, labels, 1, **WRITING.get(name, {}))
    [shard] = folder.iterdir()
    return shard


def _upload(files: Mapping[str, Path], port: int) -> Result:
    """Call it in a process of its own, since obstore does not survive a fork."""
    from obstore.store import S3Store

    options: Any = {"endpoint": f"http://127.0.0.1:{port}", "client_options": {"allow_http": True, "timeout": "10m"}}
    store = S3Store("public", unsigned_payload=True, **options)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda key: store.put(key, files[key].read_bytes(), use_multipart=False), files))
    return {}
