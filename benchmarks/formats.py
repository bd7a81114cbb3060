"""The rate of each storage format, beside that of a folder with the same photos."""

import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.stores import FORMATS, WRITING
from benchmarks.throughput import MEMORY_LIMIT, make_loader
from benchmarks.trial import BATCH_SIZE, Result, Trial, default_device, in_turns
from benchmarks.workloads import CLASSES
from torch_rocal import DataLoader
from torch_rocal._cli.pipeline import output_dtype, training_transform
from torch_rocal._cli.timing import endless_images

SHARDS = 8


def beside_a_folder(trial: Trial, *, name: str) -> Result:
    workload, device = trial.workload, default_device()
    transform, photos = training_transform(output_dtype(device)), [path.read_bytes() for path in workload.originals]
    files = [photos[number % len(photos)] for number in range(workload.files)]
    labels = [number % CLASSES for number in range(workload.files)]
    with tempfile.TemporaryDirectory(dir=workload.root.parent) as folder:
        path = FORMATS[name].write(Path(folder), files, labels, min(SHARDS, len(files)), **WRITING.get(name, {}))
        reader = FORMATS[name].open(path, transform)
        ours = DataLoader(reader, BATCH_SIZE, shuffle=True, device=device, seed=0, memory_limit=MEMORY_LIMIT)
        with closing(ours), closing(make_loader(workload, transform, device)) as plain:
            own, peer = in_turns([endless_images(ours), endless_images(plain)], device, trial.seconds, len(ours))
            return own | {"stats": ours.stats(), "peers": {"ImageFolder": peer}}


def alone(trial: Trial, *, name: str) -> Result:
    """For a row that is judged by another peer."""
    result = beside_a_folder(trial, name=name)
    folder = result.pop("peers")["ImageFolder"]
    return result | {"note": f"ImageFolder: {folder['value']:,.0f}"}
