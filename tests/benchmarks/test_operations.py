import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from benchmarks.operations import chart, table, timing
from benchmarks.operations.catalogue import OPERATIONS

CHECKOUT = Path(__file__).parents[2]


def run(*arguments, first_on_path=None):
    """With any GPU hidden."""
    chosen = ("TORCH_ROCAL_DEVICE_ID", "TORCH_ROCAL_PCI_BUS_ID")
    environment = {name: value for name, value in os.environ.items() if name not in chosen}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    if first_on_path:
        environment["PYTHONPATH"] = os.pathsep.join([str(first_on_path), environment.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "benchmarks.operations", "--batch=4", "--size=32", "--seconds=0.0001", *arguments]
    return subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True)


def texts_in(svg):
    return {text.text for text in ElementTree.parse(svg).iterfind(".//{*}text")}


def test_every_row_runs_on_the_cpu_and_is_drawn(tmp_path):
    saved, drawn, again = (tmp_path / name for name in ("results.json", "drawn.svg", "again.svg"))
    process = run("--json", saved, "--chart", drawn)
    assert process.returncode == 0, process.stdout + process.stderr
    rows = json.loads(saved.read_text())["rows"]
    assert list(rows) == list(OPERATIONS)
    assert [list(rows["chain8"][peer]) for peer in table.PEERS] == [["uint8"], ["float32"]]

    values = 4 * 3 * 32 * 32
    moved = {name: row["ours"]["float32"]["bytes"] / values for name, row in rows.items()}
    assert [moved[name] for name in ("chain8", "ToDtype", "CenterCrop", "Blend", "FiveCrop")] == [8, 6, 2, 12, 9]

    assert texts_in(drawn) >= set(OPERATIONS)
    assert run("--saved", saved, "--chart", again).returncode == 0
    assert again.read_text() == drawn.read_text()


def test_a_missing_peer_is_reported_and_the_rest_still_run(tmp_path):
    (tmp_path / "kornia.py").write_text("raise ImportError('no Kornia here')")
    process = run("--only=Hue,Fog", "--json", tmp_path / "results.json", first_on_path=tmp_path)
    assert process.returncode == 1
    assert "Hue, kornia, float32: ImportError: no Kornia here" in process.stdout
    assert json.loads((tmp_path / "results.json").read_text())["rows"]["Fog"]["ours"]["uint8"]["value"] > 0
    assert run("--only=Hue", "--ours-only", first_on_path=tmp_path).returncode == 0


@pytest.mark.parametrize(("kornia", "faster"), [(5, []), (3, ["kornia"])])
def test_a_peer_is_judged_against_ours_at_its_dtype(kornia, faster):
    ours = {"uint8": {"value": 1, "bandwidth_share": 0.5}, "float32": {"value": 4, "bandwidth_share": 0.5}}
    row = {"note": "", "ours": ours, "torchvision": {"uint8": {"value": 2}}, "kornia": {"float32": {"value": kornia}}}
    assert table.faster_peers(row) == faster
    results = {"machine": {"gpu": None, "copy_bytes_per_second": 1}, "batch": 1, "size": 1, "rows": {"Flip": row}}
    assert ("SLOWER than kornia" in table.format_text(results)) == bool(faster)


def test_the_chart_shows_the_peer_that_we_lead_by_the_least(tmp_path):
    def row(torchvision, kornia, note=""):
        ours = {"uint8": {"value": 1}, "float32": {"value": 4}}
        return {"note": note, "ours": ours, "torchvision": {"uint8": torchvision}, "kornia": {"float32": kornia}}

    failed = {"error": "no memory"}
    rows = {
        "Blur": row({"value": 3}, {"value": 6}, "torchvision draws once a batch"),
        "Mix": row({"value": 0.5}, failed, "torchvision draws once a batch"),
        "Alone": row(failed, failed),
        "Broken": {"note": "", "ours": {"uint8": failed}, "torchvision": {"uint8": {"value": 1}}},
    }
    shown = [{"ours": 4000, "kornia": 6000}, {"ours": 1000, "torchvision": 500}, {"ours": 1000}, {}]
    assert list(map(chart.milliseconds, rows.values())) == shown
    chart.write({"machine": {"gpu": None}, "batch": 1, "size": 1, "rows": rows}, tmp_path / "chart.svg")
    assert texts_in(tmp_path / "chart.svg") >= {*rows, "1.50 x", "0.50 x *"}


@pytest.mark.parametrize(
    ("costs", "runs", "calls"),
    [([1] * 9, [256], 1), ([1, *[2**-4] * 9], [16] * 3, 3), ([2**-10] * 99, [0.25] * 3, 3 * 16)],
    ids=["slow", "slow only at first", "fast"],
)
def test_the_cost_of_a_call_sets_how_often_it_is_timed(monkeypatch, costs, runs, calls):
    spent, costs = [], iter(costs)
    monkeypatch.setattr(timing, "read_clock", lambda device: sum(spent))
    result = timing.wall_time(lambda: spent.append(next(costs)), torch.device("cpu"), 2**-6, scale=256)
    assert (result["runs"], result["calls"]) == (runs, calls)
