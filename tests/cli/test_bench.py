import json
import multiprocessing
import subprocess
import sys
from functools import partial

import pytest

from torch_rocal._cli import bench
from torch_rocal._cli.main import main
from torch_rocal._cli.photos import write_photos

QUICK = ["--device", "cpu", "--batch-size", "4", "--workers", "1", "--seconds", "0.2"]


@pytest.fixture
def folder(tmp_path):
    write_photos(tmp_path, 3)
    return tmp_path


def test_json_holds_both_rates_and_needs_no_torchvision(folder):
    program = "import runpy, sys; sys.modules['torchvision'] = None; runpy.run_module('torch_rocal', None, '__main__')"
    process = subprocess.run(
        [sys.executable, "-c", program, "bench", str(folder), "--json", *QUICK], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    assert (result["images"], result["device"], result["batch_size"]) == (3, "cpu", 4)
    assert result["stock"]["workers"] == 1
    assert result["stock"]["images_per_second"] > 0
    assert result["torch_rocal"]["images_per_second"] > 0
    assert result["torch_rocal"]["stats"]["batches"] > bench.WARM_UP_BATCHES


def test_a_small_folder_is_repeated_into_a_long_epoch(folder, capsys):
    assert main(["bench", str(folder), "--json", *QUICK]) == 0
    assert json.loads(capsys.readouterr().out)["torch_rocal"]["images_per_epoch"] >= 200 * 4


def test_without_a_folder_it_generates_photos_and_says_so(monkeypatch, capsys):
    monkeypatch.setattr(bench, "write_photos", partial(write_photos, count=5))
    assert main(["bench", *QUICK]) == 0
    output = capsys.readouterr()
    assert "No folder given: generating" in output.err
    assert "5 generated photos" in output.out
    assert [line.split()[0] for line in output.out.splitlines() if "images/s" in line] == ["torch_rocal", "stock"]


def test_a_folder_without_images_is_reported(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("not an image")
    assert main(["bench", str(tmp_path), *QUICK]) == 1
    assert f"no images in {tmp_path}" in capsys.readouterr().err


def test_a_bad_image_is_named(folder, capsys):
    (folder / "class0" / "broken.jpg").write_bytes(b"not a JPEG")
    assert main(["bench", str(folder), *QUICK]) == 1
    assert "broken.jpg" in capsys.readouterr().err.splitlines()[-1]


def test_a_bad_image_that_only_the_stock_loader_meets_is_named_without_a_traceback(folder, monkeypatch, capsys):
    monkeypatch.setattr(bench, "find_images", lambda root: [str(root / "vanished.jpg")])
    children = set(multiprocessing.active_children())
    assert main(["bench", str(folder), *QUICK]) == 1
    errors = capsys.readouterr().err
    assert "the stock DataLoader failed" in errors and "vanished.jpg" in errors
    assert "Traceback" not in errors
    assert set(multiprocessing.active_children()) <= children
