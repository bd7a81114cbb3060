"""The commands tell a YOLO dataset from its path."""

import json
from pathlib import Path

import numpy as np
import pytest
from pictures import jpeg
from PIL import Image

from torch_rocal._cli import formats
from torch_rocal._cli.main import main
from torch_rocal._preview.sheet import color_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

BOX = "0 0.5 0.5 0.5 0.5\n"
QUICK = ["--device", "cpu", "--batch-size", "4", "--workers", "1", "--seconds", "0.05"]


def write(files):
    for name, contents in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train/a", "val/b", "val/c"):
        write({f"pets/images/{name}.jpg": jpeg(40, 56), f"pets/labels/{name}.txt": BOX})
    write({"pets/data.yaml": "train: images/train\nval: images/val\nnames: [cat]\n"})
    write({"pets/val.txt": "./images/val/b.jpg\n./images/val/c.jpg\n"})
    write({"darknet/obj.data": "classes = 1\nvalid = ../pets/val.txt\nnames = obj.names\n", "darknet/obj.names": "cat"})
    write({"flat/a.jpg": jpeg(40, 56), "flat/a.txt": "", "flat/b.jpg": jpeg(40, 56), "flat/b.txt": BOX})


@pytest.mark.parametrize(
    "arguments",
    [
        "pets --split val",
        "pets/data.yaml --split val",
        "pets/images/val",
        "pets/val.txt",
        "darknet",
        "darknet/obj.data",
        "flat",
    ],
)
def test_check_reads_each_layout(arguments, capsys):
    assert main(["check", *arguments.split(), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["dataset"][:5], result["samples"]) == ("Yolo(", 2)


def test_captions_labelled_lists_and_other_descriptions_are_not_taken_for_it():
    write({"flat/b.txt": "2 cats, 1 dog", "flat/dataset.yaml": "licence: none", "flat/all.txt": "a.jpg\nb.jpg\n"})
    write({"pets/classes.txt": "images/val/b.jpg 0\n"})
    found = [formats.open_path(path, None) for path in ("flat", "flat/all.txt", "pets/classes.txt")]
    assert [type(each).__name__ for each in found] == ["ImageFolder", "FileList", "FileList"]


@pytest.mark.parametrize(
    ("line", "description", "key"),
    [
        ("0 0.1 0.1 0.9 0.1 0.5 0.9", "", "masks"),
        ("0 0.5 0.5 0.5 0.5 0.4 0.4 0.6 0.6", "kpt_shape: [2, 2]", "keypoints"),
    ],
)
def test_preview_draws_the_objects_with_their_masks_or_keypoints(line, description, key):
    write({"flat/a.txt": line, "flat/data.yaml": f"train: .\nnames: [cat]\n{description}"})
    assert key in formats.open_path("flat", None)[0][1]
    assert main(["preview", "flat", "-o", "grid.png", "--size", "64"]) == 0
    with Image.open("grid.png") as image:
        assert (np.array(image) == color_of(0)).all(2).sum() > 20


@pytest.mark.parametrize("path", ["pets", "pets/data.yaml"])
def test_bench_times_the_images_of_one_split(path, capsys):
    assert main(["bench", path, "--split", "val", "--json", *QUICK]) == 0
    assert json.loads(capsys.readouterr().out)["images"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check pets", "has the splits ['train', 'val']; choose one with --split"),
        ("bench pets", "choose one with --split"),
        ("check pets --split val --root flat", "--split is for a YOLO dataset"),
        ("check mine:data --split val", "--split is for a YOLO dataset"),
        ("bench --split val", "--split is for a YOLO dataset"),
        ("bench flat/a.jpg", "is not a folder of images"),
        ("check pets --split train", "a.txt, line 1: its coordinates must be shares"),
    ],
)
def test_bad_input_gets_a_message(arguments, message, capsys):
    write({"pets/labels/train/a.txt": "0 20 20 10 10"})
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err
