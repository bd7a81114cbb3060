"""The page's snippet, the example and the benchmark all run."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from sounds import wave, with_soundfile, write_sounds

from benchmarks import audio as benchmark

ROOT = Path(__file__).parents[2]


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_sounds(tmp_path / "speech", [with_soundfile(wave(8000, 2), 22050), with_soundfile(wave(8000, 1, 1))])


def test_the_pages_snippet_gives_what_it_says(paths):
    [snippet] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/audio.md").read_text(), re.DOTALL)
    exec(snippet, names := {})
    assert names["inputs"].shape == (2, 1, 80, 51) and sorted(names["lengths"].tolist()) == [37, 51]


def test_the_example_learns(paths, monkeypatch, capsys):
    Path("list.csv").write_text(f"path,transcript\n{paths[0]},a cat\n{paths[1]},no\n")
    monkeypatch.setattr(sys, "argv", ["speech.py", "list.csv", "--epochs=8"])
    runpy.run_path(str(ROOT / "examples/speech.py"), run_name="__main__")
    losses = list(map(float, re.findall(r"loss (\S+)", capsys.readouterr().out)))
    assert len(losses) == 8 and 0 < losses[-1] < losses[0] / 2


def test_the_benchmark_times_two_pipelines_that_agree(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "usable_cores", lambda: 1)
    sizes = ["--files=34", "--length=0.1", "--batch-size=17", "--seconds=0"]
    benchmark.main(["--rows=flac48k", *sizes, f"--json={tmp_path / 'results.json'}"])
    row = json.loads((tmp_path / "results.json").read_text())["rows"]["flac48k"]
    assert row["ratio"] == row["ours"]["value"] / row["torchaudio"]["value"] and row["difference_db"] < 0.1
    assert row["ours"]["stats"]["decoded_on_host"] == 4 * 34 and "flac48k" in capsys.readouterr().out
