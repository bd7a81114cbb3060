"""Peers that read from a bucket: a plain parallel download, and the streaming of `webdataset` and `datasets`."""

import asyncio
import importlib
import multiprocessing
import os
import time
from collections.abc import Mapping, Sequence
from multiprocessing.synchronize import Barrier
from typing import Any

from torch.utils import data

from benchmarks.trial import Result, default_device, median_rate
from benchmarks.unchanged import usual
from torch_rocal._threads import usable_cores

PART_BYTES = 8 << 20
STREAMED_BATCH = 64


def download(sizes: Mapping[str, int], processes: int, at_once: int) -> Result:
    """Keeps none of the bytes. The processes share out the requests that are made at once. Their start is not timed."""
    parts = [(key, at, min(at + PART_BYTES, size)) for key, size in sizes.items() for at in range(0, size, PART_BYTES)]
    context = multiprocessing.get_context("fork")
    with context.Pool(processes, _start_together, (context.Barrier(processes),)) as pool:
        shares = [(parts[first::processes], at_once // processes) for first in range(processes)]
        starts, ends, totals = zip(*pool.starmap(_download_parts, shares, 1), strict=True)
    if sum(totals) != sum(sizes.values()):
        raise RuntimeError(f"only {sum(totals):,} bytes came")
    return {"seconds": max(ends) - min(starts)}


def _start_together(barrier: Barrier) -> None:
    importlib.import_module("obstore.store")
    barrier.wait()


def _download_parts(parts: Sequence[tuple[str, int, int]], at_once: int) -> tuple[float, float, int]:
    """When it began and ended, and the bytes."""
    import obstore
    from obstore.store import S3Store

    store = S3Store("public", endpoint=os.environ["AWS_ENDPOINT_URL"], client_options={"allow_http": True})
    left = iter(parts)

    async def work() -> int:
        total = 0
        for key, start, end in left:
            async for piece in (await obstore.get_async(store, key, options={"range": (start, end)})).stream(1 << 20):
                total += len(piece)
        return total

    async def together() -> int:
        return sum(await asyncio.gather(*(work() for _ in range(at_once))))

    began, total = time.monotonic(), asyncio.run(together())
    return began, time.monotonic(), total


def webdataset(urls: Sequence[str], seconds: float) -> Result:
    import webdataset as wds

    shards = wds.WebDataset(list(urls), resampled=True, shardshuffle=False).shuffle(200)
    return _streamed(shards.decode("pil").to_tuple("jpg", "cls").map_tuple(usual(), int), seconds)


def datasets(urls: Sequence[str], seconds: float) -> Result:
    import datasets

    transform = usual()
    table = datasets.load_dataset("parquet", data_files=list(urls), split="train", streaming=True)
    table = table.cast_column("image", datasets.Image()).repeat(None)
    return _streamed(table.map(lambda row: {"image": transform(row["image"].convert("RGB"))}), seconds)


def _streamed(dataset: Any, seconds: float) -> Result:
    """Its start is not timed."""
    device, workers = default_device(), usable_cores()
    loader = data.DataLoader(dataset, STREAMED_BATCH, num_workers=workers, pin_memory=device.type == "cuda")
    images = (batch["image" if isinstance(batch, dict) else 0].to(device, non_blocking=True) for batch in loader)
    return median_rate(images, device, seconds, multiple_of=2 * workers) | {"note": f"{workers} workers"}
