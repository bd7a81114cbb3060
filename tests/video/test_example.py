import re
import runpy
from pathlib import Path

from videos import write_video


def test_the_example_trains_and_scores_each_video(tmp_path, monkeypatch, capsys):
    for name, count in {"train/a/1": 9, "train/b/1": 12, "val/a/1": 14, "val/b/1": 2, "val/b/2": 7}.items():
        write_video(tmp_path / f"{name}.mp4", count)
    monkeypatch.setattr("sys.argv", ["video.py", str(tmp_path), "--frames=4", "--size=16", "--epochs=1"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "video.py"), run_name="__main__")
    assert re.fullmatch(r"epoch 0: loss \d+\.\d+, [0-3] of 3 videos right\n", capsys.readouterr().out)
