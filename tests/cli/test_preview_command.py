import json
from pathlib import Path

import numpy as np
import pytest
from pictures import jpeg, write_folder
from PIL import Image
from videos import write_video

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T
from torch_rocal._cli.main import main
from torch_rocal._cli.recipes import RECIPES
from torch_rocal._preview.sheet import GAP, color_of

OWN = """
import torch, torch_rocal, torchvision
from torch_rocal import readers, transforms as T

crop = T.RandomCrop(16)
stock = torch.utils.data.DataLoader(torchvision.datasets.ImageFolder("data"))
pairs = [(torch.zeros(3, 4, 4), 0)]
number = 3

def make_crop():
    return crop

def make_loader():
    return torch_rocal.DataLoader(torch.utils.data.Subset(readers.ImageFolder("data", crop), range(5)))
"""


@pytest.fixture(autouse=True)
def folder(own_module):
    own_module(OWN)
    write_folder(Path("data"), [jpeg(40, 56, number) for number in range(5)])


def sheet(*arguments):
    assert main(["preview", *arguments, "-o", "grid.png", "--size", "32"]) == 0
    with Image.open("grid.png") as image:
        return np.array(image)


def test_each_recipe_gives_another_sheet():
    sheets = {name: sheet("data", "--recipe", name).tobytes() for name in RECIPES if name != "ssd"}
    assert len(set(sheets.values())) == len(sheets)
    assert sheet("data").tobytes() == sheets["imagenet"] != sheet("data", "--seed", "1").tobytes()


@pytest.mark.parametrize(
    "arguments", [["data", "--recipe", "mine:crop"], ["data", "--recipe", "mine.py:make_crop"], ["mine:make_loader"]]
)
def test_the_users_own_pipeline_is_shown(arguments):
    expected = torch_rocal.preview(readers.ImageFolder("data", T.RandomCrop(16)), count=3, seed=2, size=32)
    assert np.array_equal(sheet(*arguments, "--count", "3", "--seed", "2", "--device", "cpu"), expected)


def test_a_recipe_replaces_the_transform_of_the_users_dataset():
    expected = sheet("data", "--recipe", "none")
    assert np.array_equal(sheet("mine:make_loader", "--recipe", "none"), expected)
    assert np.array_equal(sheet("mine:stock"), expected)


def test_boxes_choose_the_detection_recipe():
    images = [{"id": 0, "file_name": "0000/image.jpg", "height": 40, "width": 56}]
    objects = [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [10, 10, 30, 20]}]
    contents = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "cat"}]}
    Path("objects.json").write_text(json.dumps(contents))
    pixels = sheet("objects.json")
    assert np.array_equal(pixels, sheet("objects.json", "--recipe", "ssd", "--root", "data"))
    assert (pixels == color_of(0)).all(2).sum() > 20


def test_a_clip_takes_a_row_of_frames():
    path = write_video(Path("videos/a.mp4"), 30, (32, 32))
    clip, _ = readers.Video(path, 8, stride=4)[0]
    pixels = sheet("videos", "--recipe", "none")
    frames = [pixels[GAP : GAP + 32, GAP + number * (32 + GAP) :][:, :32] for number in range(8)]
    assert np.array_equal(frames, clip.permute(0, 2, 3, 1))
    assert sheet("videos").shape == pixels.shape


def test_a_bad_file_is_left_out_with_a_warning(capsys):
    Path("data/0000/image.jpg").write_bytes(b"")
    assert sheet("data").shape[1] < 3 * 32
    assert "preview: warning: " in (printed := capsys.readouterr().err) and "0000/image.jpg" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data", "-o", "grid.txt"], "does not end like an image"),
        (["data", "-o", "absent/grid.png"], "absent is not a folder"),
        (["data", "--recipe", "best"], "choose from none, imagenet"),
        (["data", "--recipe", "mine:number"], "not a transform"),
        (["data", "--size", "8"], "size at least 32"),
        (["data", "--recipe", "ssd"], "BoundingBoxes"),
        (["mine:pairs", "--recipe", "none"], "this list has none"),
        (["mine:stock", "--device", "cpu"], "a stock loader"),
    ],
)
def test_bad_input_gets_a_message(arguments, message, capsys):
    assert main(["preview", "-o", "grid.png", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("grid.png").exists()
