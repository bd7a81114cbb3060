"""Decodes every sample of a dataset. Lists each bad one with its cause, the mix of formats and sizes,
and the share that needs the host's decoder. The exit status is 1 if any sample is bad.
"""

import argparse
import contextlib
import json
import re
import sys
import time
from collections import Counter
from typing import Any

import numpy as np
from torch.utils.data import DataLoader
from tqdm import tqdm

from torch_rocal._cli import datasets
from torch_rocal._cli.errors import CommandError, reported
from torch_rocal._cli.samples import count_samples
from torch_rocal._cli.survey import Findings, Survey
from torch_rocal._codecs.inputs import Options
from torch_rocal._device import resolve_device
from torch_rocal.readers._base import Stored

SUMMARY = "decode a whole dataset, and list its bad files, formats and sizes"

EXAMPLES = """\
examples:
  torch-rocal check ~/imagenet/train
  torch-rocal check 'shards/train-{0000..0127}.tar' --json > report.json
  torch-rocal check lists/train.txt --root images/
  torch-rocal check pets/data.yaml --split val
  torch-rocal check train.py:make_dataset
"""

COMMON_SIZES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    datasets.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(arguments: argparse.Namespace) -> None:
    with reported(), contextlib.redirect_stdout(sys.stderr):  # The user's code may print.
        given = datasets.open_dataset(arguments)
        dataset, loader = (given.dataset, given) if isinstance(given, DataLoader) else (given, None)
        device = resolve_device(arguments.device or getattr(loader, "device", None))
        survey = Survey(device, Options("RGB", getattr(loader, "apply_exif_orientation", None)))
        total, start = count_samples(dataset), time.perf_counter()
        with tqdm(total=total, unit=" samples", leave=False, disable=None) as bar:
            try:
                survey.run(dataset, bar.update)
            except KeyboardInterrupt:
                for sample, cause in survey.found.bad:
                    bar.write(f"{sample}: {cause}")
                bar.write(f"Interrupted after {survey.found.samples:,} samples, with {len(survey.found.bad):,} bad.")
                raise
    name = repr(dataset) if isinstance(dataset, Stored) else type(dataset).__name__
    name = re.sub(r"(\['[^']*'), .*'\]", r"\1, ...]", name)  # A pattern may have matched thousands of files.
    result = {"dataset": name, "device": str(device), "seconds": time.perf_counter() - start, **figures(survey.found)}
    print(json.dumps(result, indent=2) if arguments.json else describe(result))
    if not result["samples"]:
        raise CommandError(f"{arguments.dataset} has no samples")
    if result["bad"]:
        raise CommandError(f"bad samples: {len(result['bad']):,} of {result['samples']:,}")


def figures(found: Findings) -> dict[str, Any]:
    on_host = found.host_reasons.total()
    sizes = None
    if found.sizes:
        heights, widths = Counter[int](), Counter[int]()
        for (height, width), count in found.sizes.items():
            heights[height] += count
            widths[width] += count
        common = found.sizes.most_common(COMMON_SIZES)
        sizes = {
            "height": spread(heights),
            "width": spread(widths),
            "distinct": len(found.sizes),
            "common": [{"height": height, "width": width, "count": count} for (height, width), count in common],
        }
    total_seconds = sum(seconds * count for seconds, count in found.seconds.items())
    return {
        "samples": found.samples,
        "unlabelled": found.unlabelled,
        "formats": dict(found.formats.most_common()),
        "sizes": sizes,
        "durations": spread(found.seconds) | {"total": total_seconds} if found.seconds else None,
        "decoded_on_device": found.decoded_on_device,
        "decoded_on_host": on_host,
        "host_share": on_host / max(on_host + found.decoded_on_device, 1),
        "host_reasons": dict(found.host_reasons.most_common()),
        "damaged": found.damaged,
        "bad": [{"sample": sample, "cause": cause} for sample, cause in found.bad],
    }


def spread(counts: Counter[Any]) -> dict[str, Any]:
    values = sorted(counts)
    middle = np.cumsum([counts[value] for value in values]).searchsorted(counts.total() / 2)
    return {"min": values[0], "median": values[middle], "max": values[-1]}


def describe(result: dict[str, Any]) -> str:
    def section(title: str, rows: list[str]) -> list[str]:
        return ["", title, *(f"  {row}" for row in rows)] if rows else []

    def shares(counts: dict[str, int], total: int) -> list[str]:
        return [f"{count:>9,}  {count / total:>6.1%}  {name}" for name, count in counts.items()]

    total, bad, on_host = sum(result["formats"].values()), result["bad"], result["decoded_on_host"]
    lines = [result["dataset"], *section("Formats", shares(result["formats"], total))]
    if sizes := result["sizes"]:
        common = {f"{each['height']} x {each['width']}": each["count"] for each in sizes["common"]}
        ranges = ["{} {min} to {max}, median {median}".format(side, **sizes[side]) for side in ("height", "width")]
        title = f"Sizes, height x width: {sizes['distinct']:,} distinct; {'; '.join(ranges)}"
        lines += section(title, shares(common, total))
    if durations := result["durations"]:
        text = "Durations: {min:g} to {max:g} s, median {median:g} s; {hours:,.2f} hours in all"
        lines += ["", text.format(**durations, hours=durations["total"] / 3600)]
    if decoded := on_host + result["decoded_on_device"]:
        lines += ["", f"Need the host's decoder: {on_host:,} of {decoded:,} ({result['host_share']:.1%})"]
        lines += [f"  {row}" for row in shares(result["host_reasons"], decoded)]
    if result["unlabelled"]:
        lines += ["", f"Without a label: {result['unlabelled']:,}"]
    lines += section("Damaged, though Pillow takes them", result["damaged"])
    lines += section("Bad", [f"{each['sample']}: {each['cause']}" for each in bad])
    ending = f"Checked {result['samples']:,} samples in {result['seconds']:.1f} s on {result['device']}"
    return "\n".join([*lines, "", f"{ending}: {f'{len(bad):,}' if bad else 'none'} bad."])
