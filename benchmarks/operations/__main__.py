"""Times each operation on a resident batch, beside torchvision and Kornia. Exits with 1 if a measurement failed."""

import argparse
import json
import sys
import time
from contextlib import closing
from functools import partial
from operator import methodcaller
from pathlib import Path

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
    add("--markdown", type=Path, metavar="JSON", help="time nothing, and print these saved results as Markdown")
    return parser


def contenders(operation: Operation, ours_only: bool) -> list[tuple[str, str]]:
    """Each is a library and a dtype."""
    found = [(table.OURS, dtype) for dtype in operation.dtypes]
    if operation.torchvision and not ours_only:
        found.append(("torchvision", operation.torchvision_dtype))
    if operation.kornia and not ours_only:
        found.append(("kornia", "float32"))
    return found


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
    return int(bool(table.failures(rows)))


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.markdown:
        try:
            print(table.format_markdown(json.loads(arguments.markdown.read_text())))
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read results from {arguments.markdown}: {error!r}")
        return 0
    if arguments.size < LEAST_SIZE:
        parser.error(f"argument --size: must be at least {LEAST_SIZE}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"argument --json: {arguments.json.parent} is not a folder")
    return measure(arguments)


if __name__ == "__main__":
    sys.exit(main())
