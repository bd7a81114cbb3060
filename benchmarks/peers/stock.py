"""The stock DataLoader with Pillow, one worker a core: the same work as ours, from the same files."""

from contextlib import closing

import torch

from benchmarks.trial import BATCH_SIZE, Result, Trial, default_device, median_rate
from torch_rocal._cli.stock import find_images, stock_batches
from torch_rocal._threads import usable_cores


def to_default_device(trial: Trial) -> Result:
    """Sends uint8 and normalises on the device, the faster way to feed a GPU."""
    return _measure(trial, default_device(), normalize_in_workers=False)


def to_cpu(trial: Trial) -> Result:
    """Where best to normalise depends on the machine, so this is the faster of both ways."""
    results = [_measure(trial, torch.device("cpu"), normalize_in_workers=choice) for choice in (True, False)]
    sweep = {result["note"]: result["value"] for result in results}
    return max(results, key=lambda result: result["value"]) | {"sweep": sweep}


def _measure(trial: Trial, device: torch.device, *, normalize_in_workers: bool) -> Result:
    workers = usable_cores()
    batches = stock_batches(
        find_images(trial.workload.root),
        batch_size=BATCH_SIZE,
        workers=workers,
        device=device,
        normalize_in_workers=normalize_in_workers,
    )
    note = f"{workers} workers, normalised in {'them' if normalize_in_workers else 'the main process'}"
    with closing(batches):
        return median_rate(batches, device, trial.seconds, multiple_of=workers) | {"note": note}
