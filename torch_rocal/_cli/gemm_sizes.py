"""Collects the matrix products of a ROCm run from its logs, for Tensile's tuner and rocblas-bench.

It reads MIOpenDriver conv lines, which it lowers to products, rocblas-bench lines and rocBLAS's profile lines.
For each function, pair of transposes and set of types it writes the sizes, a script, rocBLAS's YAML and a CSV file.
"""

import argparse
import csv
import dataclasses
import gzip
import json
import math
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

SUMMARY = "collect the matrix products in MIOpen's and rocBLAS's logs, for tuning"

EXAMPLES = """\
to log a run:
  MIOPEN_ENABLE_LOGGING_CMD=1 ROCBLAS_LAYER=4 python train.py 2> train.log

examples:
  torch-rocal gemm-sizes train.log -o sizes
  torch-rocal gemm-sizes logs/ --name 'rank*.log' -o sizes --json
"""

SMALL_SIDE = 14  # Below this, a pointwise forward pass takes all images in one product.
FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS = 1, 2, 4  # The bits of MIOpenDriver's -F.
SHOWN_FAULTS = 10

LETTERS = {"h": "f16_r", "s": "f32_r", "d": "f64_r", "c": "f32_c", "z": "f64_c"}
TYPES = (*LETTERS.values(), "bf16_r", "i8_r", "i32_r")
TYPE_FIELDS = ("a_type", "b_type", "c_type", "d_type", "compute_type")
CONVOLUTION_TYPES = {
    "conv": ("f32_r",) * 5,
    "convfp16": ("f16_r",) * 4 + ("f32_r",),
    "convbfp16": ("bf16_r",) * 4 + ("f32_r",),
    "convint8": ("i8_r",) * 2 + ("i32_r",) * 3,
}
# The names by which we know the flags that have two.
DRIVER_FLAGS = (
    {"n": "batchsize", "c": "in_channels", "k": "out_channels", "g": "group_count", "F": "forw", "m": "mode"}
    | {"!": "in_d", "H": "in_h", "W": "in_w", "@": "fil_d", "y": "fil_h", "x": "fil_w", "_": "spatial_dim"}
    | {"$": "pad_d", "p": "pad_h", "q": "pad_w", "^": "dilation_d", "l": "dilation_h", "j": "dilation_w"}
    | {"#": "conv_stride_d", "u": "conv_stride_h", "v": "conv_stride_w", "z": "pad_mode", "I": "in_layout"}
)
BENCH_FLAGS = {"f": "function", "r": "precision", "transposeA": "transA", "transposeB": "transB"}
BENCH_FLAGS |= {"m": "M", "n": "N", "k": "K", "sizem": "M", "sizen": "N", "sizek": "K", "batch": "batch_count"}
FUNCTION = re.compile(r"(?:rocblas_)?([hsdcz]?)gemm(_batched|_strided_batched|)(_ex|)(?:_64)?")
START = re.compile(
    r"(?:\[LogCmd\w+\] +\S*?)?MIOpenDriver(?=\s+conv\w*\s+-)"
    r"|rocblas-bench(?=\s+-)|\{\s*[\"']?rocblas_function\b"
)
COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


class LogError(Exception):
    """A line, or the logs as a whole, cannot be used. The message says why."""


class Group(NamedTuple):
    function: str  # As rocblas-bench names it.
    transposes: str
    types: tuple[str, ...]  # Those of `TYPE_FIELDS`.

    @property
    def name(self) -> str:
        return "-".join((self.function, self.transposes, *(self.types if "_ex" in self.function else self.types[:1])))


class Gemm(NamedTuple):
    """Holds only numbers and words from fixed lists, so that no text of a log can reach a script."""

    group: Group
    m: int
    n: int
    k: int
    batch: int
    alpha: float
    beta: float
    leading: tuple[int, ...]  # Of A, B, C and D, as are the strides.
    strides: tuple[int, ...]

    @property
    def flops(self) -> int:
        return (8 if self.group.types[0].endswith("_c") else 2) * self.m * self.n * self.k * self.batch

    def fields(self) -> dict[str, Any]:
        """Those that its function has, by their names in rocBLAS's YAML."""
        function, transposes, types = self.group
        matrices = "abcd" if "_ex" in function else "abc"
        fields: dict[str, Any] = dict(zip(TYPE_FIELDS, types, strict=True)) if "_ex" in function else {}
        fields |= {"transA": transposes[0], "transB": transposes[1], "M": self.m, "N": self.n, "K": self.k}
        fields |= {"alpha": self.alpha, "beta": self.beta}
        fields |= {f"ld{matrix}": value for matrix, value in zip(matrices, self.leading, strict=False)}
        if "strided" in function:
            fields |= {f"stride_{matrix}": value for matrix, value in zip(matrices, self.strides, strict=False)}
        return fields | ({"batch_count": self.batch} if "batched" in function else {})


class Fields(dict[str, Any]):
    """What a line says, with checked access. A default of None makes a field required."""

    def text(self, name: str, default: object = None) -> str:
        if name not in self and default is None:
            raise LogError(f"it has no {name}")
        return str(self.get(name, default))

    def whole(self, name: str, default: int | None = None, least: int = 1) -> int:
        text = self.text(name, default)
        if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < least:
            raise LogError(f"{name} is {text[:40]!r}, not a whole number of {least} or more")
        return int(text)

    def real(self, name: str, default: float) -> float:
        text = self.text(name, default)
        if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) or math.isinf(float(text)):
            raise LogError(f"{name} is {text[:40]!r}, not a finite number")
        return float(text)

    def word(self, name: str, choices: tuple[str, ...], default: str) -> str:
        text = self.text(name, default)
        if text not in choices:
            raise LogError(f"{name} is {text[:40]!r}, not one of {', '.join(choices)}")
        return text

    def type(self, name: str, default: str) -> str:
        word = self.word(name, (*TYPES, *LETTERS), default)
        return LETTERS.get(word, word)


def read_flags(command: str, names: dict[str, str]) -> Fields:
    """Up to any comment or redirection."""
    command = re.split(r"\s(?:#|\d?[<>]|[|&;])", command)[0]
    pairs = re.findall(r"\s--?([^\s=\d][^\s=]*)(?:=|\s+|$)((?!--?[^\d.])\S*)", command)
    return Fields({names.get(flag, flag): value for flag, value in pairs})


def make_gemm(fields: Fields) -> Gemm | None:
    """None for another function, or an empty product. Missing leading dimensions and strides get packed values."""
    named = FUNCTION.fullmatch(fields.text("function"))
    m, n, k = (fields.whole(side, least=0) if named else 0 for side in "MNK")
    if not named or not m * n * k * (batch := fields.whole("batch_count", 1, least=0)):
        return None
    letter, batching, extended = named.groups()
    precision = LETTERS[letter] if letter else fields.type("precision", "f32_r")
    types = tuple(fields.type(name, precision) if extended else precision for name in TYPE_FIELDS)
    if not extended and precision not in LETTERS.values():
        raise LogError(f"only gemm_ex and its batched forms take {precision}")
    batching = batching or ("_strided_batched" if batch > 1 else "")
    a, b = (fields.word(name, (*"NTC", *"ntc"), "N").upper() for name in ("transA", "transB"))
    shapes = {"a": (m, k) if a == "N" else (k, m), "b": (k, n) if b == "N" else (n, k), "c": (m, n)}
    leading, strides = [], []
    for matrix in "abcd" if extended else "abcc":
        rows, columns = shapes.get(matrix, (m, n))
        leading.append(fields.whole(f"ld{matrix}", rows, least=rows))
        strides.append(fields.whole(f"stride_{matrix}", leading[-1] * columns, least=0) if "strided" in batching else 0)
    group = Group(f"gemm{batching}{extended}", a + b, types)
    return Gemm(group, m, n, k, batch, fields.real("alpha", 1), fields.real("beta", 0), tuple(leading), tuple(strides))


def lower(kind: str, flags: Fields, *, is_logged: bool = False) -> Iterator[tuple[Gemm | None, int]]:
    """The products of one convolution, each with how often it is called. `is_logged` says that MIOpen wrote it."""
    types = CONVOLUTION_TYPES.get(kind)
    if types is None:
        raise LogError(f"{kind[:40]!r} is none of {', '.join(CONVOLUTION_TYPES)}")
    images, channels, filters = map(flags.whole, ("batchsize", "in_channels", "out_channels"))
    groups = max(flags.whole("group_count", 1, least=0), 1)
    passes = flags.whole("forw", None if is_logged else 0, least=0) or 7  # It comes last, so it tells a whole line.
    if passes > 7:
        raise LogError(f"forw is {passes}, not a sum of 1, 2 and 4")
    is_transposed = flags.word("mode", ("conv", "trans"), "conv") == "trans"
    if is_transposed and is_logged:  # The library logs the filters of one group, though its driver takes them all.
        filters *= groups
    if channels % groups or filters % groups:
        raise LogError(f"{groups} groups do not divide {channels} channels and {filters} filters")

    padding = flags.word("pad_mode", ("default", "same", "valid"), "default")
    positions, taps, is_pointwise = 1, 1, True
    for axis in "dhw"[-int(flags.word("spatial_dim", ("2", "3"), "2")) :]:
        side, width = flags.whole(f"in_{axis}"), flags.whole(f"fil_{axis}")
        stride = flags.whole(f"conv_stride_{axis}", 1)
        pad = flags.whole(f"pad_{axis}", 0, least=0) if padding == "default" else 0
        reach = 1 if padding == "same" else flags.whole(f"dilation_{axis}", 1) * (width - 1) + 1
        if not is_transposed and reach > side + 2 * pad:
            raise LogError(f"the filter spans {reach} pixels, but the padded input has {side + 2 * pad}")
        positions *= side if is_transposed else (side + 2 * pad - reach) // stride + 1
        taps, is_pointwise = taps * width, is_pointwise and (width, stride, pad) == (1, 1, 0)
    if is_transposed:  # Its forward pass is the backward pass of its mirror image, and the other way round.
        channels, filters = filters, channels
        passes = passes & BACKWARD_WEIGHTS | (passes & FORWARD) << 1 | (passes & BACKWARD_DATA) >> 1
    patch, filters = channels // groups * taps, filters // groups

    def product(transposes: str, m: int, n: int, k: int, **more: int) -> Gemm | None:
        function = "gemm" if kind == "conv" else "gemm_ex"
        fields = Fields(zip(TYPE_FIELDS, types, strict=True), function=function, M=m, N=n, K=k, batch_count=groups)
        fields.update(more, transA=transposes[0], transB=transposes[1])
        return make_gemm(fields)

    # The groups make the batch. Without any, the images of a pointwise one do, and share their weights.
    shared = {"batch_count": images, "stride_b": 0} if is_pointwise and groups == 1 else {}
    if passes & FORWARD and is_pointwise and max(flags.whole("in_h"), flags.whole("in_w")) < SMALL_SIDE:
        yield product("NN", images * positions, filters, patch), 1
    elif passes & FORWARD:
        yield product("NN", positions, filters, patch, **shared), 1 if shared else images
    if passes & BACKWARD_DATA:
        yield product("NT", positions, patch, filters, **shared), 1 if shared else images
    if passes & BACKWARD_WEIGHTS:
        yield product("TN", patch, filters, positions, beta=1), images


def parse(command: str) -> tuple[str, list[tuple[Gemm, int]]]:
    """What kind of line it is, and its products with their counts of calls."""
    if command.startswith("{"):
        if "}" not in command:
            raise LogError("it is cut short")
        pairs = re.findall(r"(\w+)[\"']?\s*:\s*([^,]*)", command.partition("}")[0])
        fields = Fields({key.removeprefix("rocblas_"): value.strip("\"' ") for key, value in pairs})
        kind, found = "profile", [(make_gemm(fields), fields.whole("call_count", 1))]
    elif command.startswith("rocblas-bench"):
        fields = read_flags(command, BENCH_FLAGS)
        kind, found = "bench", [] if "yaml" in fields or "version" in fields else [(make_gemm(fields), 1)]
    elif command.startswith("[LogCmdFind"):  # A search for an algorithm. The call follows.
        kind, found = "", []
    else:
        flags, driver = read_flags(command, DRIVER_FLAGS), command.partition("MIOpenDriver")[2].split()[0]
        kind = "convolution" if flags.text("in_layout", "NC").startswith("NC") else "convolution_in_other_layout"
        found = list(lower(driver, flags, is_logged=command.startswith("[")))
    products = [(gemm, calls) for gemm, calls in found if gemm]
    return kind if products else "passed_over", products


def read_lines(log: Path) -> Iterator[str]:
    if log.suffix in (".bz2", ".xz", ".zst", ".zip"):
        raise LogError(f"{log} is compressed, and only .gz files are read so; unpack it, or leave it out with --name")
    opener: Any = gzip.open if log.suffix == ".gz" else open
    try:
        with opener(log, "rt", encoding="utf-8", errors="replace", newline="\n") as file:
            yield from tqdm(file, log.name, unit=" lines", leave=False, disable=None)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise LogError(f"{log} is damaged: {error}") from None


@dataclasses.dataclass
class Collection:
    calls: Counter[Gemm] = dataclasses.field(default_factory=Counter)
    lines: Counter[str] = dataclasses.field(default_factory=Counter)  # By their kind.
    faults: list[str] = dataclasses.field(default_factory=list)

    def read(self, log: Path) -> None:
        counts: Counter[str] = Counter()  # A log repeats a few lines very often, so each is parsed once.
        first: dict[str, int] = {}
        for number, line in enumerate(read_lines(log), 1):
            if ("MIOpenDriver" not in line and "rocblas" not in line) or line.lstrip().startswith("#"):
                continue
            line = COLOURS.sub("", line)
            starts = [match.start() for match in START.finditer(line)]  # Ranks may write into each other's lines.
            for start, end in zip(starts, [*starts[1:], None], strict=False):
                command = line[start:end].partition("\r")[0].strip()
                counts[command] += 1
                first.setdefault(command, number)
        for command, count in counts.items():
            try:
                kind, products = parse(command)
            except LogError as error:
                kind, products = "unreadable", []
                self.faults.append(f"{log}:{first[command]}: {error}")
            self.lines[kind] += count
            for gemm, calls in products:
                self.calls[gemm] += calls * count

    def groups(self) -> dict[Group, dict[Gemm, int]]:
        """The products that do the most work come first."""
        groups: dict[Group, dict[Gemm, int]] = {}
        for gemm, calls in sorted(self.calls.items(), key=lambda item: (-item[0].flops * item[1], item[0])):
            groups.setdefault(gemm.group, {})[gemm] = calls
        return groups


def write(folder: Path, group: Group, calls: dict[Gemm, int]) -> dict[str, Any]:
    """Returns the group's figures."""
    letter = "" if "_ex" in group.function else next(key for key, name in LETTERS.items() if name == group.types[0])
    rows = [gemm.fields() | {"call_count": count} for gemm, count in calls.items()]
    flags = {"transA": "--transposeA", "transB": "--transposeB", "M": "-m", "N": "-n", "K": "-k"}
    flags["call_count"] = "# calls:"
    start = f"rocblas-bench -f {group.function}" + (f" -r {group.types[0]}" if letter else "")
    script = [" ".join([start, *(f"{flags.get(key, '--' + key)} {row[key]}" for key in row)]) for row in rows]
    named = [{"rocblas_function": f"rocblas_{letter}{group.function}", **row} for row in rows]
    sizes = dict.fromkeys(f"- Exact: [{gemm.m}, {gemm.n}, {gemm.batch}, {gemm.k}]" for gemm in calls)
    files = {
        "sizes.yaml": list(sizes),
        "sh": ["#!/bin/sh", "set -e", *script],
        "rocblas.yaml": ["- { " + ", ".join(f"{key}: {as_yaml(row[key])}" for key in row) + " }" for row in named],
    }
    for ending, lines in files.items():
        (folder / f"{group.name}.{ending}").write_text("\n".join(lines) + "\n")
    (folder / f"{group.name}.sh").chmod(0o755)
    with (folder / f"{group.name}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([list(named[0]), *(row.values() for row in named)])
    flops = sum(gemm.flops * count for gemm, count in calls.items())
    return {"name": group.name, "sizes": len(sizes), "calls": sum(calls.values()), "flops": flops}


def as_yaml(value: object) -> str:
    """A bare N would be false, and 1e-05 a string."""
    return re.sub(r"^(-?\d)e", r"\1.0e", json.dumps(value))


def find_logs(paths: list[Path], name: str | None, output: Path) -> list[Path]:
    if name is not None and not any(path.is_dir() for path in paths):
        raise LogError("--name chooses among the files of a folder, and no folder was given")
    if name is not None and not Path(name).parts:
        raise LogError(f"--name takes a pattern such as '*.log', not {name!r}")
    logs: dict[Path, Path] = {}
    for path in paths:
        if path.resolve() == output.resolve():
            raise LogError(f"{path} cannot hold both the logs and the results, which a second run would read")
        inside = (file for file in sorted(path.rglob("*")) if file.is_file() and file.match(name or "*"))
        found = [file for file in inside if file.parent.resolve() != output.resolve()] if path.is_dir() else [path]
        if not found:
            raise LogError(f"{path} has no files" + (f" named like {name!r}" if name else ""))
        logs |= {log.resolve(): log for log in found}
    return list(logs.values())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="+", type=Path, metavar="LOG", help="a file, or a folder of them at any depth")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write into")
    add("--name", metavar="PATTERN", help="of a folder, take only the files whose names match this")
    add("--json", action="store_true", help="print the summary as JSON")


def run(arguments: argparse.Namespace) -> None:
    found, logs = Collection(), find_logs(arguments.logs, arguments.name, arguments.output)
    for log in logs:
        found.read(log)
    for fault in found.faults[:SHOWN_FAULTS]:
        print(fault, file=sys.stderr)
    if not found.calls:
        raise LogError("no matrix products were found; log a run with MIOPEN_ENABLE_LOGGING_CMD=1 or ROCBLAS_LAYER=4")
    arguments.output.mkdir(parents=True, exist_ok=True)
    groups = [write(arguments.output, group, calls) for group, calls in found.groups().items()]
    groups.sort(key=lambda group: -group["flops"])
    result = {"logs": list(map(str, logs)), "lines": dict(found.lines), "groups": groups, "unreadable": found.faults}
    print(json.dumps(result, indent=2) if arguments.json else describe(result, arguments.output))
    if found.faults:
        raise LogError(f"the results lack {found.lines['unreadable']:,} of the lines, which could not be read")


def describe(result: dict[str, Any], folder: Path) -> str:
    groups, kinds = result["groups"], result["lines"]
    width, total = max(len(group["name"]) for group in groups), sum(group["flops"] for group in groups)
    lines = ["Lines: " + ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in kinds.items())]
    if "convolution_in_other_layout" in kinds:
        lines.append("Convolutions in other layouts were lowered as if they were NCHW.")
    lines += ["", f"{'Group':<{width}}  {'Sizes':>6}  {'Calls':>12}  {'Work':>6}"]
    for name, sizes, calls, flops in (group.values() for group in groups):
        lines.append(f"{name:<{width}}  {sizes:>6,}  {calls:>12,}  {flops / total:>6.1%}")
    return "\n".join([*lines, "", f"Wrote {folder / 'GROUP'}.sizes.yaml, .sh, .rocblas.yaml and .csv for each."])
