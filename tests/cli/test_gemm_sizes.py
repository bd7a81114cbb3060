import ast
import csv
import gzip
import json
import math
import os
import subprocess
from pathlib import Path

import pytest
import torch
import yaml
from torch.nn import functional as F

from torch_rocal._cli import gemm_sizes
from torch_rocal._cli.gemm_sizes import parse
from torch_rocal._cli.main import main

LOGGED = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/"
STEM = (
    "MIOpenDriver convfp16 -n 8 -c 3 -H 224 -W 224 -k 64 -y 7 -x 7 -p 3 -q 3 -u 2 -v 2 -l 1 -j 1 -m conv -g 1 -F 1 -t 1"
)
BENCH = "./rocblas-bench -f gemm -r f32_r --transposeA N --transposeB T -m 30 -n 20 -k 10 --alpha 1 --beta 0"
PROFILE = (
    "- { rocblas_function: \"rocblas_sgemm\", atomics_mode: atomics_allowed, transA: 'N', transB: 'T', M: 30, N: 20, "
    "K: 10, alpha: 1.0, lda: 30, ldb: 20, beta: 0.0, ldc: 30, call_count: 40 }"
)


def driver_line(images, channels, sides, filters, taps, pad=0, stride=1, dilation=1, groups=1, mode="conv", passes=0):
    flags = {"batchsize": images, "in_channels": channels, "out_channels": filters, "group_count": groups}
    flags |= {"spatial_dim": len(sides), "mode": mode, "forw": passes}
    for name, value in {"in": sides, "fil": taps, "pad": pad, "conv_stride": stride, "dilation": dilation}.items():
        values = value if isinstance(value, tuple) else (value,) * len(sides)
        flags |= {f"{name}_{axis}": each for axis, each in zip("dhw"[-len(sides) :], values, strict=True)}
    return "MIOpenDriver conv " + " ".join(f"--{name} {value}" for name, value in flags.items())


def call(gemm, a, b, c):
    """What rocBLAS does with those flat buffers, by nothing but the fields that are written out."""
    fields = gemm.fields()
    batch, (m, n, k) = fields.get("batch_count", 1), (fields[side] for side in "MNK")

    def matrix(buffer, name, rows, columns, transpose="N"):
        stored = (rows, columns) if transpose == "N" else (columns, rows)
        strides = (fields.get(f"stride_{name}", 0), 1, fields[f"ld{name}"])
        assert 1 + sum((side - 1) * step for side, step in zip((batch, *stored), strides, strict=True)) == len(buffer)
        view = buffer.as_strided((batch, *stored), strides)
        return view if transpose == "N" else view.mT

    product = matrix(a, "a", m, k, fields["transA"]) @ matrix(b, "b", k, n, fields["transB"])
    matrix(c, "c", m, n).mul_(fields["beta"]).add_(fields["alpha"] * product)


def run_pass(line, a, b, c):
    """A and C are cut into one part a call, unless C is summed into. B is the weights, or else cut too."""
    [(gemm, calls)] = parse(line)[1]
    sums = gemm.beta == 1
    parts = zip(
        a.reshape(calls, -1),
        b.reshape(calls, -1) if sums else [b.flatten()] * calls,
        [c.view(-1)] * calls if sums else c.view(calls, -1),
        strict=True,
    )
    for each in parts:
        call(gemm, *each)
    return c


def unfold(images, taps, pad, stride, dilation):
    """(N, C x taps, positions), in any number of dimensions."""
    rank = images.dim() - 2
    taps, pad, stride, dilation = (v if isinstance(v, tuple) else (v,) * rank for v in (taps, pad, stride, dilation))
    windows = F.pad(images, [each for each in reversed(pad) for _ in range(2)])
    for axis in range(rank):
        windows = windows.unfold(2 + axis, dilation[axis] * (taps[axis] - 1) + 1, stride[axis])[..., :: dilation[axis]]
    return windows.flatten(2, 1 + rank).flatten(3).mT.flatten(1, 2)


CONVOLUTIONS = {
    "plain": ((9, 8), 3, {"pad": 1}),
    "uneven": ((11, 14), (2, 3), {"pad": (0, 2), "stride": (3, 2), "dilation": (2, 1)}),
    "pointwise": ((14, 5), 1, {}),
    "small pointwise": ((13, 5), 1, {}),
    "strided 1 x 1": ((7, 7), 1, {"stride": 2}),
    "padded 1 x 1": ((7, 7), 1, {"pad": 1}),
    "grouped": ((8, 9), 3, {"groups": 2, "dilation": 2}),
    "grouped pointwise": ((15, 4), 1, {"groups": 2}),
    "grouped small pointwise": ((4, 5), 1, {"groups": 2}),
    "3-D": ((5, 6, 7), (2, 3, 1), {"pad": (1, 0, 1), "stride": (2, 1, 2), "dilation": (2, 1, 1)}),
}


@pytest.mark.parametrize("mode", ["conv", "trans"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_products_compute_torchs_convolution_and_its_gradients(name, mode):
    sides, taps, options = CONVOLUTIONS[name]
    count, channels, filters, groups = 3, 4, 6, options.get("groups", 1)
    pad, stride, dilation = options.get("pad", 0), options.get("stride", 1), options.get("dilation", 1)
    kind = getattr(torch.nn, f"Conv{'Transpose' if mode == 'trans' else ''}{len(sides)}d")
    layer = kind(channels, filters, taps, stride, pad, dilation=dilation, groups=groups, bias=False).double()
    given = torch.randn(count, channels, *sides, dtype=torch.float64, requires_grad=True)
    result = layer(given)
    gradient = torch.randn_like(result)
    result.backward(gradient)
    lines = {
        each: driver_line(count, channels, sides, filters, taps, **options, mode=mode, passes=each)
        for each in (1, 2, 4)
    }
    weights = layer.weight.detach()

    # One pass unfolds `wide` and multiplies, one multiplies `narrow` and folds, and a transposed layer swaps them.
    unfolding, folding = (lines[1], lines[2]) if mode == "conv" else (lines[2], lines[1])
    wide, narrow = (given.detach(), gradient) if mode == "conv" else (gradient, given.detach())
    from_wide, from_narrow = (result, given.grad) if mode == "conv" else (given.grad, result)
    columns, fold = torch.func.vjp(lambda images: unfold(images, taps, pad, stride, dilation), wide)

    if "small" in name:  # The images lie within the channels.
        product = run_pass(unfolding, columns.transpose(0, 1), weights, narrow.transpose(0, 1).contiguous())
        torch.testing.assert_close(product.transpose(0, 1), from_wide)
    else:
        torch.testing.assert_close(run_pass(unfolding, columns, weights, narrow.clone()), from_wide)
    torch.testing.assert_close(fold(run_pass(folding, narrow, weights, columns.contiguous().clone()))[0], from_narrow)
    torch.testing.assert_close(run_pass(lines[4], columns, narrow, torch.zeros_like(weights)), layer.weight.grad)


def sizes_of(line):
    return [
        (g.group.function, g.group.transposes, g.m, g.n, g.k, g.batch, g.beta, calls) for g, calls in parse(line)[1]
    ]


def test_each_pass_has_its_shape():
    assert sizes_of(driver_line(8, 3, (10, 12), 16, 3)) == [
        ("gemm", "NN", 80, 16, 27, 1, 0, 8),
        ("gemm", "NT", 80, 27, 16, 1, 0, 8),
        ("gemm", "TN", 27, 16, 80, 1, 1, 8),
    ]
    assert sizes_of(driver_line(8, 3, (14, 13), 16, 1)) == [
        ("gemm_strided_batched", "NN", 182, 16, 3, 8, 0, 1),
        ("gemm_strided_batched", "NT", 182, 3, 16, 8, 0, 1),
        ("gemm", "TN", 3, 16, 182, 1, 1, 8),
    ]
    assert sizes_of(driver_line(8, 3, (13, 13), 16, 1, passes=1)) == [("gemm", "NN", 8 * 169, 16, 3, 1, 0, 1)]


@pytest.mark.parametrize(("mask", "expected"), [(1, "NN"), (2, "NT"), (3, "NN NT"), (5, "NN TN"), (6, "NT TN")])
def test_the_mask_chooses_the_passes(mask, expected):
    assert [size[1] for size in sizes_of(driver_line(2, 3, (8, 8), 4, 3, passes=mask))] == expected.split()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("conv", "gemm-NN-f32_r"),
        ("convfp16", "gemm_ex-NN-f16_r-f16_r-f16_r-f16_r-f32_r"),
        ("convbfp16", "gemm_ex-NN-bf16_r-bf16_r-bf16_r-bf16_r-f32_r"),
        ("convint8", "gemm_ex-NN-i8_r-i8_r-i32_r-i32_r-i32_r"),
    ],
)
def test_the_data_type_is_kept(kind, name):
    assert parse(STEM.replace("convfp16", kind))[1][0][0].group.name == name


def test_short_flags_mean_the_long_ones():
    short = (
        "MIOpenDriver conv -n 2 -c 4 -! 9 -H 10 -W 11 -k 6 -@ 1 -y 2 -x 3 -$ 3 -p 2 -q 1 -# 4 -u 3 -v 2 -^ 1 -l 2 -j 3"
    )
    long = driver_line(2, 4, (9, 10, 11), 6, (1, 2, 3), (3, 2, 1), (4, 3, 2), (1, 2, 3), groups=2)
    assert parse(f"{short} -_ 3 -g 2 -F 0") == parse(long)


@pytest.mark.parametrize(("padding", "side"), [("same", 112), ("valid", 109)])
def test_a_padding_mode_overrides_the_pads(padding, side):
    assert parse(f"{STEM} -z {padding}")[1][0][0].m == side * side


def test_the_library_logs_a_transposed_layers_filters_for_one_group():
    line = driver_line(2, 8, (5, 5), 12, 3, groups=4, mode="trans")
    assert parse("[LogCmdConvolution] ./bin/" + line.replace("out_channels 12", "out_channels 3")) == parse(line)


def test_missing_leading_dimensions_and_strides_are_packed():
    line = (
        "rocblas-bench -f gemm_strided_batched_ex -r h --compute_type s --transposeA T -m 5 -n 6 -k 7 --batch_count 9"
    )
    [(gemm, _)] = parse(line)[1]
    assert (gemm.leading, gemm.strides) == ((7, 7, 5, 5), (35, 42, 30, 30))
    assert gemm.group.types == ("f16_r",) * 4 + ("f32_r",)
    [(gemm, _)] = parse(f"{line} --lda=16 --stride_b 0 --ldd 8 --alpha -1.5 --atomics_not_allowed --beta 1")[1]
    assert (gemm.leading, gemm.strides, gemm.alpha, gemm.beta) == ((16, 7, 5, 8), (80, 0, 30, 48), -1.5, 1)


@pytest.fixture
def collect(tmp_path, capsys):
    def collect(*lines, status=0):
        (tmp_path / "run.log").write_bytes("\n".join(lines).encode() + b"\n\xff\xfe no text\n")
        assert main(["gemm-sizes", str(tmp_path / "run.log"), "-o", str(tmp_path / "out"), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return collect


def test_a_noisy_log_is_merged_and_counted(collect):
    result = collect(
        "MIOpen(HIP): Command [LogCmdFindConvolution] ./bin/" + STEM,
        f"[rank0]: {LOGGED}{STEM}\r",
        f"\r 12%|##   | 3/25\r\x1b[32m{LOGGED}{STEM}\x1b[0m{LOGGED}{STEM} --in_layout NHWC",
        f"{LOGGED}MIOpenDriver bnormfp16 -n 8 -c 64 -H 56 -W 56 -m 1 --forw 1",
        f"{BENCH} 2>&1 | head -n 1",
        f"# {BENCH}",
        "rocblas-bench INFO: lda < min_lda",
        "./rocblas-bench -f axpy -r f32_r -n 5 --alpha 2",
        BENCH.replace("-m 30", "-m 0"),
        PROFILE,
        PROFILE.replace("sgemm", "sgemm_64"),
    )
    kinds = {"convolution": 2, "convolution_in_other_layout": 1, "bench": 1, "profile": 2, "passed_over": 3}
    assert result["lines"] == kinds
    assert [(group["name"], group["sizes"], group["calls"]) for group in result["groups"]] == [
        ("gemm_ex-NN-f16_r-f16_r-f16_r-f16_r-f32_r", 1, 24),
        ("gemm-NT-f32_r", 1, 81),
    ]
    assert result["groups"][1]["flops"] == 81 * 2 * math.prod((30, 20, 10))


def test_the_four_files_of_a_group_agree(collect, tmp_path):
    collect(BENCH, BENCH, BENCH.replace("--alpha 1", "--alpha 1e-05 --lda 32"), BENCH.replace("-k 10", "-k 99"))
    stem = tmp_path / "out" / "gemm-NT-f32_r"
    sizes = yaml.safe_load(Path(f"{stem}.sizes.yaml").read_text())
    assert sizes == [{"Exact": [30, 20, 1, 99]}, {"Exact": [30, 20, 1, 10]}]
    rows = yaml.safe_load(Path(f"{stem}.rocblas.yaml").read_text())
    common = {"rocblas_function": "rocblas_sgemm", "transA": "N", "transB": "T", "M": 30, "N": 20, "beta": 0}
    assert rows == [
        common | {"K": k, "alpha": alpha, "lda": lda, "ldb": 20, "ldc": 30, "call_count": calls}
        for k, alpha, lda, calls in [(99, 1, 30, 1), (10, 1, 30, 2), (10, 1e-5, 32, 1)]
    ]
    table = list(csv.DictReader(Path(f"{stem}.csv").read_text().splitlines()))
    assert table == [{key: str(value) for key, value in row.items()} for row in rows]

    (tmp_path / "rocblas-bench").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "rocblas-bench").chmod(0o755)
    printed = subprocess.check_output([f"{stem}.sh"], env=os.environ | {"PATH": str(tmp_path)}, text=True).splitlines()
    assert len(printed) == 3
    assert printed[0] == (
        "-f gemm -r f32_r --transposeA N --transposeB T -m 30 -n 20 -k 99 --alpha 1.0 --beta 0.0 "
        "--lda 30 --ldb 20 --ldc 30"
    )


@pytest.mark.parametrize("ending", ["sh", "rocblas.yaml"])
def test_what_it_writes_reads_back_as_the_same_products(collect, tmp_path, ending):
    pointwise = driver_line(8, 4, (20, 20), 6, 1)
    collect(STEM, pointwise, pointwise.replace(" conv ", " convbfp16 ", 1), f"{BENCH} -f gemm_batched -r z --batch 3")
    first, second = gemm_sizes.Collection(), gemm_sizes.Collection()
    first.read(tmp_path / "run.log")
    for file in (tmp_path / "out").glob(f"*.{ending}"):
        second.read(file)
    assert len(first.calls) == 8
    assert first.calls.keys() == second.calls.keys()
    assert ending == "sh" or first.calls == second.calls


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (BENCH.replace("-m 30", "-m 30;MARK"), "M is '30;MARK', not a whole number"),
        (BENCH.replace("f32_r", "$(MARK)"), "precision is '$(MARK)', not one of"),
        (BENCH.replace("--transposeB T", "--transposeB ../MARK"), "transB is '../MARK'"),
        (BENCH.replace("--alpha 1", "--alpha `MARK`"), "alpha is '`MARK`', not a finite number"),
        (BENCH.replace("--alpha 1", "--alpha 1e999"), "not a finite number"),
        (BENCH.replace("f32_r", "bf16_r"), "only gemm_ex"),
        (f"{BENCH} --lda 29", "lda is '29', not a whole number of 30 or more"),
        (f"{BENCH} --lda", "lda is ''"),
        (BENCH.partition(" -k")[0], "it has no K"),
        (PROFILE[:-3], "it is cut short"),
        (PROFILE.replace("40", "-4"), "call_count is '-4'"),
        (LOGGED + STEM.partition(" -u")[0], "it has no forw"),
        (STEM.replace("-F 1", "-F 8"), "forw is 8"),
        (STEM.replace("-g 1", "-g 2"), "2 groups do not divide 3 channels"),
        (STEM.replace("-u 2", "-u 0"), "conv_stride_h is '0'"),
        (STEM.replace("-l 1", "-l 40"), "the filter spans 241 pixels, but the padded input has 230"),
        (STEM.replace("fp16", "fp8"), "'convfp8' is none of"),
    ],
)
def test_a_bad_line_is_named_and_left_out(collect, tmp_path, line, cause):
    result = collect(f"{BENCH} --flags MARK ; MARK", line, status=1)
    [fault] = result["unreadable"]
    assert fault.startswith(f"{tmp_path / 'run.log'}:2: ") and cause in fault
    assert [group["calls"] for group in result["groups"]] == [1]
    assert not any("MARK" in file.name + file.read_text() for file in (tmp_path / "out").iterdir())


def test_a_folder_is_filtered_and_its_results_are_not_read_again(tmp_path, capsys):
    (tmp_path / "node").mkdir()
    for name in ("rank0.log", "node/rank1.log", "old.txt"):
        (tmp_path / name).write_text(BENCH)
    command = ["gemm-sizes", str(tmp_path), str(tmp_path / "rank0.log"), "-o", str(tmp_path / "out")]
    for extra, count in [(["--name", "rank*"], 2), ([], 3)]:
        assert main([*command, *extra]) == 0
        assert f"Lines: {count} bench\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.log", "-o", "out"], "absent.log"),
        (["logs/quiet.log", "-o", "out"], "no matrix products were found"),
        (["logs", "--name", "*.txt", "-o", "out"], "logs has no files named like '*.txt'"),
        (["logs/run.log", "--name", "*.txt", "-o", "out"], "no folder was given"),
        (["logs", "-o", "logs"], "cannot hold both"),
        (["logs", "-o", "logs/run.log"], "File exists"),
    ],
)
def test_bad_input_gets_a_message(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    Path("logs/quiet.log").write_text("epoch 1\n")
    Path("logs/run.log").write_text(BENCH)
    assert main(["gemm-sizes", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_the_module_stands_alone():
    nodes = list(ast.walk(ast.parse(Path(gemm_sizes.__file__).read_text())))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    assert "re" in imported and not any(name.startswith("torch") for name in imported)


def test_a_compressed_log_is_read_or_refused(tmp_path, capsys):
    whole, logs = gzip.compress(PROFILE.encode()), tmp_path / "logs"
    arguments = ["gemm-sizes", str(logs), "-o", str(tmp_path / "sizes")]
    logs.mkdir()
    (logs / "a.gz").write_bytes(whole)
    assert main(arguments) == 0 and "1 profile" in capsys.readouterr().out
    assert main([*arguments, "--name", "."]) == 1 and "takes a pattern" in capsys.readouterr().err
    for name, cause in (("c.xz", "is compressed"), ("b.gz", "is damaged")):
        (logs / name).write_bytes(whole[:-9])
        assert main(arguments) == 1 and f"{name} {cause}" in capsys.readouterr().err
