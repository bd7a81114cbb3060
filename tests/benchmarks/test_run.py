import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from buckets import find_weed
from PIL import Image

from benchmarks.peers import pyturbojpeg
from torch_rocal._threads import usable_cores

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path):
    """Runs the benchmarks on a few small files, with any GPU hidden."""
    photos, results = tmp_path / "photos", tmp_path / "results.json"
    photos.mkdir()
    Image.effect_noise((64, 48), 40).convert("RGB").save(photos / "photo.jpg")
    chosen = ("TORCH_ROCAL_DEVICE_ID", "TORCH_ROCAL_PCI_BUS_ID")
    environment = {name: value for name, value in os.environ.items() if name not in chosen}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}

    def run(*arguments):
        command = [sys.executable, "-m", "benchmarks.run", photos, "--json", results, "--work", tmp_path / "work"]
        command += ["--files", "20", "--seconds", "0.02", *arguments]
        process = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True)
        assert results.exists(), process.stderr
        return process, json.loads(results.read_text())["rows"]

    return run


def test_our_rows_run_on_the_cpu(run):
    process, rows = run(
        "--rows", "cores4,validation,own_dataset,torchvision,first_batch,memory,indexing", "--ours-only"
    )
    assert process.returncode == 0, process.stderr
    assert not any(row["peers"] for row in rows.values())
    assert len(rows["validation"]["ours"]["runs"]) == 3
    assert rows["validation"]["ours"]["stats"]["batches"] >= 4
    assert rows["cores4"]["ours"]["cores"] == min(4, usable_cores())
    for name in ("own_dataset", "torchvision"):
        stats = rows[name]["ours"]["stats"]
        assert stats["decoded_on_device"] + stats["decoded_on_host"] == 20 * stats["batches"] > 0
        assert rows[name]["target_met"] is (rows[name]["ours"]["value"] >= 10_000)
    assert rows["first_batch"]["ours"]["unit"] == "s"
    assert len(rows["memory"]["ours"]["mib_after_each_epoch"]["host"]) == 20
    assert [rows["indexing"]["ours"][part]["files"] for part in ("tenth", "whole")] == [2, 20]


def test_the_s3_rows_share_one_server(run, tmp_path):
    if not find_weed():
        pytest.skip("needs SeaweedFS's weed")
    names = ["s3_objects", "s3_objects_share", "s3_webdataset_cached", "s3_parquet_share"]
    process, rows = run("--rows", ",".join(names), "--timeout", "600")
    assert process.returncode == 0, process.stderr
    first, share, cached, _ = (rows[name]["ours"] for name in names)
    assert first["stats"]["fetched_bytes"] == sum(share["fetched_bytes"]) > 0 and share["value"] == 1
    assert len(rows["s3_objects"]["peers"]["plain download"]["runs"]) == 3
    assert cached["stats"]["cache_hits"] >= 3 and not list((tmp_path / "work").glob("tmp*"))


def test_the_augmented_rows_run_on_the_cpu(run):
    process, rows = run("--rows", "trivial,simclr", "--ours-only")
    assert process.returncode == 0, process.stderr
    for row in rows.values():
        stats = row["ours"]["stats"]
        assert stats["decoded_on_device"] + stats["decoded_on_host"] == 20 * stats["batches"] > 0


def test_the_coco_rows_run_beside_their_peers(run):
    pytest.importorskip("pycocotools")
    pytest.importorskip("torchvision")
    process, rows = run("--rows", "coco,coco_masks")
    assert process.returncode == 0, process.stderr
    for row in rows.values():
        (peer,) = row["peers"].values()
        assert len(row["ours"]["runs"]) == len(peer["runs"]) == 3
        assert set(peer["sweep"]) == {"Pillow", "tensors"}


def test_the_cpu_row_runs_beside_its_peers(run):
    try:
        pyturbojpeg.open_decoder()
    except (ImportError, RuntimeError) as error:
        pytest.skip(f"needs PyTurboJPEG and its library: {error}")
    process, rows = run("--rows", "cpu")
    assert process.returncode == 0, process.stderr
    assert list(rows["cpu"]["peers"]) == ["stock DataLoader, CPU", "PyTurboJPEG"]
    assert all(len(peer["runs"]) == 3 and peer["value"] > 0 for peer in rows["cpu"]["peers"].values())


def test_other_formats_run_beside_the_stock_loader(run):
    process, rows = run("--rows", "bmp,png_large", "--files", "2")
    assert process.returncode == 0, process.stderr
    for row in rows.values():
        (peer,) = row["peers"].values()
        assert len(row["ours"]["runs"]) == len(peer["runs"]) == 3


def test_cold_files_are_timed_beside_the_best_plain_read(run):
    process, rows = run("--rows", "cold")
    assert process.returncode == 0, process.stderr
    ours, peer = rows["cold"]["ours"], rows["cold"]["peers"]["plain read"]
    assert len(ours["runs"]) == len(peer["runs"]) == 3
    assert peer["note"].endswith(f"threads: {max(peer['sweep'], key=peer['sweep'].get)}")
    assert ("NO EFFECT" in ours["note"]) is not ours["evicted"]


def test_next_is_timed_only_inside_an_epoch(run):
    _, rows = run("--rows", "next")
    assert "raise --files" in rows["next"]["ours"]["error"]
    process, rows = run("--rows", "next", "--files", "520", "--seconds", "0.004")
    assert process.returncode == 0, process.stderr
    assert rows["next"]["ours"]["unit"] == "ms"
    assert rows["next"]["ours"]["stats"]["batches"] == 3 + 3 + 2


def test_a_failing_peer_or_row_is_reported_and_the_rest_still_run(run):
    process, rows = run("--rows", "resnet18,web")
    assert process.returncode == 1
    assert "needs a GPU" in rows["resnet18"]["ours"]["error"]
    assert "needs a GPU" in rows["web"]["peers"]["nvImageCodec"]["error"]
    assert rows["web"]["ours"]["value"] > 0
    assert process.stdout.count("FAILED") == 2


def test_unchanged_pipelines_run_beside_the_stock_loader(run):
    process, rows = run("--rows", "timm,datasets,open_clip,opencv,text")
    assert process.returncode == 0, process.stderr
    for row in rows.values():
        assert len(row["ours"]["runs"]) == len(row["peers"]["stock DataLoader"]["runs"]) == 3
