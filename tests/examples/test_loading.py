import json
import re
import shutil
from pathlib import Path

import numpy as np
from pictures import jpeg, write_folder
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_quickstart_loads_a_folder(launch, folders):
    assert "images (24, 3, 224, 224) torch.float16" in launch(EXAMPLES / "quickstart.py", folders / "train")


def test_the_custom_dataset_keeps_its_fields_together_and_skips_a_bad_file(launch, folders, tmp_path):
    shutil.copytree(folders / "val", tmp_path, dirs_exist_ok=True)
    (tmp_path / "0003/image.jpg").write_bytes(b"not an image")
    (tmp_path / "ages.csv").write_text("path,age\n" + "".join(f"{n:04}/image.jpg,{20 + n}\n" for n in range(9)))
    options = ["--size=32", "--batch-size=3", "--workers=2"]
    printed = launch(EXAMPLES / "custom_dataset.py", tmp_path / "ages.csv", *options)
    batches = re.findall(r"images \((\d), 3, 32, 32\) on \S+; (\d+)/image.jpg has age (\d+)", printed)
    assert sorted(count for count, _, _ in batches) == ["2", "3", "3"]
    assert all(int(age) == 20 + int(number) for _, number, age in batches)
    assert f"skipped {tmp_path}/0003/image.jpg" in printed
    assert "in 2 worker processes" in printed
    assert "decoded and transformed on the device" in printed


def test_the_detection_example_trains_on_images_with_and_without_objects(launch, tmp_path):
    paths = write_folder(tmp_path, [jpeg(40, 50, number) for number in range(2)])
    contents = {
        "images": [{"id": n, "file_name": str(path), "height": 40, "width": 50} for n, path in enumerate(paths)],
        "annotations": [{"image_id": 1, "bbox": [5, 8, 30, 20], "category_id": 70, "iscrowd": n} for n in (0, 1)],
        "categories": [{"id": 70}],
    }
    (tmp_path / "objects.json").write_text(json.dumps(contents))
    printed = launch(EXAMPLES / "detection.py", tmp_path, tmp_path / "objects.json", "--batch-size=2", "--workers=1")
    assert re.search(r"step 0: 1 boxes, loss \d", printed)


def test_the_segmentation_example_learns_to_tell_red_from_blue(launch, tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for number in range(8):
        mask = Image.fromarray((np.indices((48, 64))[number % 2] > 20 + number).astype(np.uint8))
        mask.putpalette([200, 0, 0, 0, 0, 200])
        mask.save(tmp_path / f"masks/{number}.png")
        mask.convert("RGB").save(tmp_path / f"images/{number}.jpg")
    options = ["--classes=2", "--size=32", "--batch-size=8", "--epochs=10"]
    printed = launch(EXAMPLES / "segmentation.py", tmp_path / "images", tmp_path / "masks", *options)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert len(losses) == 10 and min(losses[5:]) < losses[0] / 2
