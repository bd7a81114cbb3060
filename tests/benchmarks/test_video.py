import json
import os
import re

import torch
from torchvision.transforms import v2

from benchmarks.video import __main__ as benchmark
from benchmarks.video import footage, memory, peers, timing
from torch_rocal import readers


def test_it_times_each_row_beside_its_peers(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "ROWS", {name: benchmark.Row(1, 1, 17, (32, 48)) for name in ("256p", "in_order")})
    for module in (benchmark, peers, footage, timing):
        monkeypatch.setattr(module, "usable_cores", lambda: 1)
    benchmark.main(["--seconds=0", "--batch-size=1", f"--work={tmp_path}", f"--json={tmp_path / 'rates.json'}"])
    rows = json.loads((tmp_path / "rates.json").read_text())["rows"]
    assert [sum(not re.search("NVDEC|PyNv|cores", name) for name in rates) for rates in rows.values()] == [2, 5, 5]
    assert min(min(each.values()) for each in rows.values()) > 0

    # The peer does the same work.
    reader = readers.Video(tmp_path / "256p", 16, 1)
    monkeypatch.setattr(peers.random, "randrange", lambda count: 1)
    theirs = peers.StockClips(reader.files, v2.Identity())[0].float()
    errors = [(theirs - clip).abs().mean() for clip, _ in reader]
    assert theirs.shape == torch.Size([16, 3, 32, 48]) and errors[1] < errors[0] * 0.8


def test_ours_is_timed_on_few_cores_in_a_process_of_its_own(tmp_path):
    footage.write_video(tmp_path / "a.mp4", 0, 17, (32, 48))
    cores = os.sched_getaffinity(0)
    assert timing.apart(timing.our_clips_with, 1, False, tmp_path, 1, 0) > 0
    assert os.sched_getaffinity(0) == cores and timing.SWITCH not in os.environ


def test_memory_is_noted_after_each_of_20_epochs(tmp_path, capsys):
    footage.write_video(tmp_path / "a.mp4", 0, 17, (32, 48))
    memory.main([str(tmp_path)])
    kinds = dict(line.split(", MiB after each epoch: ") for line in capsys.readouterr().out.splitlines())
    assert "host" in kinds and all(len(series.split()) == 20 for series in kinds.values())
    assert min(map(int, kinds["host"].split())) > 100
