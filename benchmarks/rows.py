"""The table of benchmarks: what is timed on which files, beside what, and the figure it should reach."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from benchmarks import (
    cold,
    compat,
    datasets,
    detection,
    formats,
    image_formats,
    latency,
    overheads,
    recipes,
    remote,
    throughput,
    training,
    unchanged,
)
from benchmarks.peers import nvimagecodec, nvjpeg, pyturbojpeg, stock, stock_coco, stock_formats, torchvision_gpu
from benchmarks.stores import FORMATS
from benchmarks.trial import Result, Trial

Measure = Callable[[Trial], Result]

NVJPEG = "nvJPEG hardware"
PEERS: dict[str, Measure] = {
    NVJPEG: nvjpeg.hardware_decode,
    f"{NVJPEG}, batch 64": partial(nvjpeg.hardware_decode, batch_size=64),
    f"{NVJPEG}, batch 32": partial(nvjpeg.hardware_decode, batch_size=32),
    "nvImageCodec": nvimagecodec.decode,
    "torchvision GPU decode": torchvision_gpu.decode,
    "PyTurboJPEG": pyturbojpeg.decode,
    "stock DataLoader": stock.to_default_device,
    "stock DataLoader, CPU": stock.to_cpu,
    "stock DataLoader, photos": stock_formats.photos,
    "stock DataLoader, large crops": stock_formats.large,
    "stock DataLoader, mask files": stock_formats.with_masks,
    "stock DataLoader, boxes": partial(stock_coco.load, task=detection.BOXES),
    "stock DataLoader, masks": partial(stock_coco.load, task=detection.MASKS),
}


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    ours: Measure = throughput.whole_epochs
    workload: str = "photos"
    cores: int | None = None  # Holds ours to this many; peers always get all.
    peers: tuple[str, ...] = ()
    min_ratio: float | None = None  # Of our rate to the first peer's.
    min_value: float | None = None
    max_value: float | None = None
    # Is entered once for all rows that name it, with the folder of the workloads, and left at the end of the run.
    service: Callable[[Path], AbstractContextManager[object]] | None = None


ROWS = {
    "photos": Row("Photos", peers=(NVJPEG, "torchvision GPU decode", "stock DataLoader"), min_ratio=10),
    "cores4": Row("Photos, on 4 cores", cores=4, peers=(NVJPEG,), min_ratio=3.5),
    "batch64": Row(
        "Photos, batch 64",
        partial(throughput.whole_epochs, batch_size=64),
        peers=(NVJPEG, f"{NVJPEG}, batch 64"),
        min_ratio=5,
    ),
    "validation": Row(
        "Photos, Resize and CenterCrop",
        partial(throughput.whole_epochs, make_transform=throughput.validation_transform),
        peers=(NVJPEG,),
        min_ratio=3,
    ),
    "trivial": Row("TrivialAugment, erasing and MixUp", recipes.trivial, peers=(NVJPEG,), min_ratio=6.5),
    "simclr": Row("SimCLR's two views", recipes.simclr, peers=(NVJPEG,), min_ratio=1.5),
    "q75": Row("4:2:0 at quality 75, 1 in 100 of 6 MP", workload="q75", peers=(NVJPEG,), min_ratio=2.5),
    "q95": Row("4:2:0 at quality 95, 1 in 100 of 6 MP", workload="q95", peers=(NVJPEG,), min_ratio=2.5),
    "web": Row("A quarter progressive, on 6 cores", workload="web", cores=6, peers=("nvImageCodec",), min_ratio=2),
    "12mp": Row(
        "12 MP, batch 32",
        partial(throughput.whole_epochs, batch_size=32),
        workload="12mp",
        peers=(f"{NVJPEG}, batch 32",),
        min_ratio=2,
    ),
    "png": Row("Photos as PNG", image_formats.photos, "png", peers=("stock DataLoader, photos",), min_ratio=12),
    "png_large": Row(
        "2048 x 1024 PNG, batch 16",
        image_formats.large,
        "png_large",
        peers=("stock DataLoader, large crops",),
        min_ratio=6,
    ),
    "png_masks": Row(
        "JPEG with a PNG mask, batch 32",
        image_formats.with_masks,
        "png_masks",
        peers=("stock DataLoader, mask files",),
        min_ratio=12,
    ),
    **{
        name.lower(): Row(
            f"Photos as {name}", image_formats.photos, name.lower(), peers=("stock DataLoader, photos",), min_ratio=1.2
        )
        for name in ("WebP", "AVIF", "TIFF", "BMP", "GIF")
    },
    "own_dataset": Row("A user's own Dataset", datasets.own_dataset, peers=("stock DataLoader",), min_value=10_000),
    **{
        name: Row(f"Unchanged: {title}", partial(unchanged.loading, pipeline=pipeline), "few", min_ratio=ratio)
        for name, title, pipeline, ratio in [
            ("open", "Image.open, crop, flip, normalise", unchanged.photos(unchanged.usual, 256), 15),
            ("timm", "timm's training recipe", unchanged.photos(unchanged.timm_training, 128), 8),
            ("moco", "MoCo's two views", unchanged.photos(unchanged.moco, 64), 8),
            ("dino", "DINO's ten crops", unchanged.photos(unchanged.dino, 32), 8),
            ("datasets", "Hugging Face's datasets", unchanged.hugging_face, 5),
            ("open_clip", "open_clip on WebDataset", unchanged.web_shards, 5),
            ("opencv", "OpenCV with albumentations", unchanged.opencv, 0.97),
            ("text", "text", unchanged.text, 0.97),
        ]
    },
    **{
        f"{name}_training": Row(
            f"Unchanged: training on {title}", partial(unchanged.training, pipeline=pipeline), "few", min_ratio=0.97
        )
        for name, title, pipeline in [("opencv", "OpenCV", unchanged.opencv), ("text", "text", unchanged.text)]
    },
    "torchvision": Row(
        "torchvision's ImageFolder", datasets.torchvision_folder, peers=("stock DataLoader",), min_value=10_000
    ),
    **{
        name: Row(FORMATS[name].reader, partial(formats.beside_a_folder, name=name), "few", min_ratio=0.9)
        for name in ("webdataset", "tfrecord", "recordio", "lmdb")
    },
    "parquet": Row("Parquet", partial(formats.alone, name="parquet"), "few", peers=(NVJPEG,), min_ratio=1),
    **{
        f"s3_{name}{ending}": Row(
            f"{title} in S3, {what}", partial(measure, name=name), workload, service=remote.s3_server, **target
        )
        for name, title, workload, least in [
            ("webdataset", "WebDataset", "photos", 0.85),
            ("parquet", "Parquet", "photos", 0.85),
            ("objects", "JPEGs", "few", 0.8),
        ]
        for ending, what, measure, target in [
            ("", "first epoch", remote.first_epoch, {"min_ratio": least}),
            ("_cached", "later epochs", remote.from_the_cache, {"min_ratio": 0.85}),
            ("_share", "bytes of a rank over its share", remote.bytes_of_a_rank, {"max_value": 1.15}),
        ]
    },
    "compat": Row("rocAL's ImageNet program", compat.beside_the_loader, min_ratio=0.9),
    "resnet50": Row("Training ResNet-50", partial(training.train, model_name="resnet50"), min_ratio=0.95),
    "resnet18": Row("Training ResNet-18", partial(training.train, model_name="resnet18"), min_ratio=0.85),
    **{
        f"resnet18_{size}": Row(
            f"Training ResNet-18, batch {size}",
            partial(training.train, model_name="resnet18", batch_size=size),
            min_ratio=0.97,
        )
        for size in (32, 128)
    },
    "next": Row("Time in next()", latency.time_in_next, max_value=0.1),
    "coco": Row(
        "COCO with boxes",
        partial(detection.coco, task=detection.BOXES),
        peers=("stock DataLoader, boxes",),
        min_ratio=15,
    ),
    "coco_masks": Row(
        "COCO with masks",
        partial(detection.coco, task=detection.MASKS),
        peers=("stock DataLoader, masks",),
        min_ratio=12,
    ),
    "cold": Row("Files not in the page cache", cold.beside_a_plain_read, min_ratio=0.85),
    "cpu": Row("CPU back end", throughput.cpu_back_end, peers=("stock DataLoader, CPU", "PyTurboJPEG"), min_ratio=2.2),
    "first_batch": Row("First batch", overheads.first_batch, max_value=1),
    "memory": Row(f"Memory over {overheads.EPOCHS} epochs", overheads.memory_growth),
    "indexing": Row("Indexing ten times the files", overheads.indexing, max_value=10),
}
