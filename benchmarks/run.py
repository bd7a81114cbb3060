"""Times torch_rocal beside its peers, and prints a table. Exits with 1 if a measurement failed."""

import argparse
import contextlib
import json
import platform
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import PIL
import torch

from benchmarks import report, workloads
from benchmarks.arguments import rows_of
from benchmarks.isolation import run_isolated
from benchmarks.rows import PEERS, ROWS, Measure, Row
from benchmarks.trial import Result, Trial
from torch_rocal._cli.arguments import existing_folder, positive_float, positive_int
from torch_rocal._cli.stock import find_images
from torch_rocal._ops.build import build_all
from torch_rocal._threads import usable_cores


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    work = Path(tempfile.gettempdir(), "torch_rocal-benchmarks")
    add("photos", type=existing_folder, help="a folder of JPEGs to make the workloads from")
    add("--rows", type=rows_of(ROWS), default=list(ROWS), help=f"separated by commas (default: {', '.join(ROWS)})")
    add("--seconds", type=positive_float, default=1.0, help="least length of a timed window (default: %(default)s)")
    add("--json", type=Path, help="write the results here, again after each row")
    add("--ours-only", action="store_true", help="leave the peers out")
    add("--files", type=positive_int, default=40_000, help="files in a workload (default: %(default)s)")
    add("--work", type=Path, default=work, help="where workloads are kept for reuse (default: %(default)s)")
    add("--timeout", type=positive_float, default=120.0, help="seconds allowed a measurement (default: %(default)s)")
    return parser


def describe_machine() -> Result:
    return {
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "cores": usable_cores(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "pillow": PIL.__version__,
    }


def build_extension() -> Result:
    return {"libraries": [path.name for path in build_all()]}


class Runner:
    """Runs rows, making each workload and timing each peer on it only once."""

    def __init__(self, arguments: argparse.Namespace, photos: list[str]) -> None:
        self.arguments = arguments
        self.photos = photos
        self.start = time.perf_counter()
        self.workloads: dict[str, workloads.Workload] = {}
        self.peer_results: dict[tuple[str, object], Result] = {}
        self.services: set[object] = set()
        self.stack = contextlib.ExitStack()

    def log(self, message: str) -> None:
        print(f"[{time.perf_counter() - self.start:5.1f} s] {message}", file=sys.stderr, flush=True)

    def run_row(self, name: str, row: Row) -> report.RowReport:
        summary = {
            "title": row.title,
            "min_ratio": row.min_ratio,
            "min_value": row.min_value,
            "max_value": row.max_value,
        }
        try:
            workload = self.prepare(row.workload)
        except Exception as error:
            return summary | {"ours": {"error": f"cannot make the files: {error!r}"}, "peers": {}}
        try:
            if row.service is not None and row.service not in self.services:
                self.stack.enter_context(row.service(self.arguments.work))
                self.services.add(row.service)
        except Exception as error:
            return summary | {"ours": {"error": f"cannot start its server: {error!r}"}, "peers": {}}
        trial = Trial(workload, self.arguments.seconds)
        ours = self.measure(f"{name}: torch_rocal", row.ours, trial, row.cores)
        peers = ours.pop("peers", {})  # A baseline that has to share our process.
        photos = workloads.RECIPES[row.workload].write  # Peers hold the distinct files in RAM, whatever their count.
        for peer in () if self.arguments.ours_only else row.peers:
            if (peer, photos) not in self.peer_results:
                self.peer_results[peer, photos] = self.measure(f"{name}: {peer}", PEERS[peer], trial)
            peers[peer] = self.peer_results[peer, photos]
        return summary | {"workload": workload.describe(), "ours": ours, "peers": peers}

    def prepare(self, name: str) -> workloads.Workload:
        if name not in self.workloads:
            self.workloads[name] = workloads.prepare(name, self.photos, self.arguments.work, self.arguments.files)
            self.log(f"the {name} files are ready")
        return self.workloads[name]

    def measure(self, label: str, measure: Measure, trial: Trial, cores: int | None = None) -> Result:
        result = run_isolated(partial(measure, trial), timeout=self.arguments.timeout, cores=cores)
        self.log(f"{label}: {result.get('error') or report.format_value(result)}")
        return result


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    photos = [path for path in find_images(arguments.photos.resolve()) if path.lower().endswith((".jpg", ".jpeg"))]
    if not photos:
        parser.error(f"no JPEGs in {arguments.photos}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"argument --json: {arguments.json.parent} is not a folder")

    runner = Runner(arguments, photos)
    if error := run_isolated(build_extension, timeout=None).get("error"):
        sys.exit(f"torch_rocal does not build: {error}")
    machine = run_isolated(describe_machine, timeout=arguments.timeout)
    runner.log(f"built; running on {machine}")

    rows: dict[str, report.RowReport] = {}
    with runner.stack:
        for name in arguments.rows:
            rows[name] = runner.run_row(name, ROWS[name])
            rows[name]["target_met"] = report.target_met(rows[name])
            if arguments.json:
                results = {"machine": machine, "seconds": arguments.seconds, "rows": rows}
                arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    print(report.format_table(rows))
    return int(any(map(report.has_failure, rows.values())))


if __name__ == "__main__":
    sys.exit(main())
