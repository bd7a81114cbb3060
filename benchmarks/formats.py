"""The rate of each storage format, beside that of a folder with the same photos."""

import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.stores import FORMATS, WRITING
from benchmarks.throughput import MEMORY_LIMIT, make_loader
from benchmarks.trial import BATCH_SIZE, REPEATS, Result, Trial, default_device, median_of
from benchmarks.workloads import CLASSES
from torch_rocal import DataLoader
from torch_rocal._cli.pipeline import output_dtype, training_transform
from torch_rocal._cli.timing import endless_images, images_per_second

SHARDS = 8


def beside_a_folder(trial: Trial, *, name: str) -> Result:
    """The two take turns, a window each, so that both meet the same load on the machine."""
    workload, device = trial.workload, default_device()
    transform, photos = training_transform(output_dtype(device)), [path.read_bytes() for path in workload.originals]
    files = [photos[number % len(photos)] for number in range(workload.files)]
    labels = [number % CLASSES for number in range(workload.files)]
    with tempfile.TemporaryDirectory(dir=workload.root.parent) as folder:
        path = FORMATS[name].write(Path(folder), files, labels, min(SHARDS, len(files)), **WRITING.get(name, {}))
        reader = FORMATS[name].open(path, transform)
        ours = DataLoader(reader, BATCH_SIZE, shuffle=True, device=device, seed=0, memory_limit=MEMORY_LIMIT)
        with closing(ours), closing(make_loader(workload, transform, device)) as plain:
            streams = [endless_images(ours), endless_images(plain)]
            windows = [
                [images_per_second(stream, device, seconds, multiple_of=len(ours)) for stream in streams]
                for seconds in (0, *[trial.seconds] * REPEATS)
            ]
            own_runs, plain_runs = zip(*windows[1:], strict=True)
            return median_of(own_runs) | {"stats": ours.stats(), "peers": {"ImageFolder": median_of(plain_runs)}}


def alone(trial: Trial, *, name: str) -> Result:
    """For a row that is judged by another peer."""
    result = beside_a_folder(trial, name=name)
    folder = result.pop("peers")["ImageFolder"]
    return result | {"note": f"ImageFolder: {folder['value']:,.0f}"}
