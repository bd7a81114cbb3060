"""Times each operation on a resident batch, beside torchvision and Kornia. Exits with 1 if a measurement failed."""

import argparse
import json
import sys
import time
from contextlib import closing
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

from benchmarks.arguments import rows_of
from benchmarks.isolation import run_in_turn
from benchmarks.operations import table
from benchmarks.operations.bench import PEER_WINDOW, Bench
from benchmarks.operations.catalogue import OPERATIONS, Operation
from benchmarks.trial import BATCH_SIZE
from torch_rocal._cli.arguments import positive_float, positive_int
from torch_rocal._cli.pipeline import CROP_SIZE

LEAST_SIZE = 24  # The widest filter reflects 20 pixels at each edge.


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operations", description=__doc__)
    add = parser.add_argument
    window = f"length of our timed windows; the peers' are {PEER_WINDOW} times as long"
    add("--only", type=rows_of(OPERATIONS), default=list(OPERATIONS), help="rows, separated by commas (default: all)")
    add("--ours-only", action="store_true", help="leave the peers out")
    add("--batch", type=positive_int, default=BATCH_SIZE, help="images in the batch (default: %(default)s)")
    add("--size", type=positive_int, default=CROP_SIZE, help="side of an image (default: %(default)s)")
    add("--seconds", type=positive_float, default=0.005, help=f"{window} (default: %(default)s)")
    add("--timeout", type=positive_float, default=60.0, help="seconds allowed a measurement (default: %(default)s)")
    add("--json", type=Path, help="write the results here, again after each row")
    add("--chart", type=Path, metavar="SVG", help="draw our times and the strongest peers' here")
    add("--saved", type=Path, metavar="JSON", help="time nothing, and draw the chart from these results")
    return parser


def contenders(operation: Operation, ours_only: bool) -> list[tuple[str, str]]:
    """Each is a library and a dtype."""
    found = [(table.OURS, dtype) for dtype in operation.dtypes]
    if operation.torchvision and not ours_only:
        found.append(("torchvision", operation.torchvision_dtype))
    if operation.kornia and not ours_only:
        found.append(("kornia", "float32"))
    return found


def draw(results: dict[str, Any], path: Path) -> None:
    from benchmarks.operations import chart  # Only this needs matplotlib.

    chart.write(results, path)


def measure(arguments: argparse.Namespace) -> int:
    start, rows = time.perf_counter(), {}
    plan = {name: contenders(OPERATIONS[name], arguments.ours_only) for name in arguments.only}
    measures = [methodcaller(library, OPERATIONS[name], dtype) for name in plan for library, dtype in plan[name]]
    set_up = partial(Bench, arguments.batch, arguments.size, arguments.seconds)
    with closing(run_in_turn(set_up, [Bench.describe, *measures], timeout=arguments.timeout)) as outcomes:
        machine = next(outcomes)
        if "error" in machine:
            sys.exit(f"cannot start: {machine['error']}")
        results = {"machine": machine, **{key: getattr(arguments, key) for key in ("batch", "size", "seconds")}}
        results["rows"] = rows
        for name in plan:
            row = rows[name] = {"note": OPERATIONS[name].note}
            for library, dtype in plan[name]:
                row.setdefault(library, {})[dtype] = next(outcomes)
            row["faster_peers"] = table.faster_peers(row)
            print(f"[{time.perf_counter() - start:5.1f} s] {name}", file=sys.stderr, flush=True)
            if arguments.json:
                arguments.json.write_text(json.dumps(results) + "\n")
    print(table.format_text(results))
    if arguments.chart:
        draw(results, arguments.chart)
    return int(bool(table.failures(rows)))


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    for name in ("json", "chart"):
        if (path := getattr(arguments, name)) and not path.parent.is_dir():
            parser.error(f"argument --{name}: {path.parent} is not a folder")
    if arguments.chart and arguments.chart.suffix != ".svg":
        parser.error(f"argument --chart: {arguments.chart} does not end in .svg")
    if arguments.saved:
        if not arguments.chart:
            parser.error("argument --saved: needs --chart")
        try:
            draw(json.loads(arguments.saved.read_text()), arguments.chart)
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot draw the results in {arguments.saved}: {error!r}")
        return 0
    if arguments.size < LEAST_SIZE:
        parser.error(f"argument --size: must be at least {LEAST_SIZE}")
    return measure(arguments)


if __name__ == "__main__":
    sys.exit(main())
