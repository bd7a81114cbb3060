"""YOLO's label files, in the layouts that Ultralytics, Darknet and annotation tools save."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from annotations import assert_targets
from pictures import jpeg, picture
from PIL import Image

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T
from torch_rocal.readers import _cache

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools", "error:.*no label file")

PHOTO = jpeg(40, 80)
BOXES = "1 0.5 0.25 0.25 0.5\n0 0.125 0.75 0.25 0.25\n"
CORNERS = [[30, 0, 50, 20], [0, 25, 20, 35]]
NAMES = "names: [cat, dog]\n"


def write(root, files):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return root


def pair(images, labels=None, text=BOXES):
    return {f"{images}/a.jpg": PHOTO, f"{labels or images}/a.txt": text}


def one(root, text, **options):
    return readers.Yolo(write(root, pair("images", "labels", text)), **options)[0][1]


ULTRALYTICS = pair("images/train", "labels/train", "") | pair("images/val", "labels/val")
ROBOFLOW = pair("train/images", "train/labels", "") | pair("valid/images", "valid/labels")
DARKNET = pair("data/obj") | {"data/obj.names": "cat\r\ndog\r\n\r\n", "data/test.txt": "data/obj/a.jpg\n"}
LAYOUTS = {
    "ultralytics": (
        ULTRALYTICS | {"d.yaml": "train: images/train\nval: images/val  # 1\ntest:\nnames:\n  1: dog\n  0: cat\n"},
        "d.yaml",
        {"split": "val"},
    ),
    "with a path": (
        {f"sets/pets/{name}": each for name, each in ULTRALYTICS.items()}
        | {"configs/d.yml": f"path: ../sets/pets\nval: [images/val]\nnc: 2\n{NAMES}"},
        "configs/d.yml",
        {},
    ),
    "moved from another machine": (
        ULTRALYTICS | {"data.yaml": f"path: /content/pets\ntrain: x\nval: C:\\pets\\images\\val\n{NAMES}"},
        "",
        {"split": "val"},
    ),
    "with lists": (
        ULTRALYTICS | {"d.yaml": f"path: coco\nval: val.txt\n{NAMES}", "val.txt": "./images/val/a.jpg\n\n"},
        "d.yaml",
        {},
    ),
    "roboflow": (
        ROBOFLOW
        | {"data.yaml": f"train: ../train/images\nval: ../valid/images\nnc: 2\n{NAMES}roboflow:\n  version: 3"},
        "data.yaml",
        {"split": "valid"},
    ),
    "a split's folder": (ROBOFLOW | {"data.yaml": NAMES}, "valid/images", {}),
    "folders alone": (ROBOFLOW, "", {"split": "val", "classes": ["cat", "dog"]}),
    "darknet": (
        DARKNET
        | {"data/obj.data": "classes = 2\ntrain = x\nvalid  = data/test.txt\r\n#valid = y\nnames = data/obj.names"},
        "data/obj.data",
        {"split": "val"},
    ),
    "darknet's list": (DARKNET, "data/test.txt", {}),
    "darknet's voc": (
        pair("VOC/JPEGImages", "VOC/labels") | {"l.txt": "/home/me/VOC/JPEGImages/a.jpg", "obj.names": "cat\ndog"},
        "l.txt",
        {},
    ),
    "cvat": (
        pair("obj_train_data")
        | {"obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n", "obj.names": "cat\ndog\n"}
        | {"train.txt": "data/obj_train_data/a.jpg\n"},
        "",
        {},
    ),
    "label studio": (pair("images", "labels") | {"classes.txt": "cat\ndog\n"}, "", {}),
    "labelimg": (pair("photos/x", "saved/x") | {"saved/classes.txt": "cat\ndog\n"}, "photos", {"labels": "saved"}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_same_sample(name, tmp_path):
    files, path, options = LAYOUTS[name]
    root = write(tmp_path / "deep" / "down", files)
    reader = readers.Yolo(root / path, **options | ({"labels": root / "saved"} if "labels" in options else {}))
    [(image, target)] = list(reader)
    assert (image.size, target["image_id"], target["boxes"].canvas_size) == ((80, 40), "a", (40, 80))
    assert (target["boxes"].tolist(), target["labels"].tolist()) == (CORNERS, [1, 0])
    assert reader.categories == {0: {"id": 0, "name": "cat"}, 1: {"id": 1, "name": "dog"}}


def test_a_datasets_own_folder_comes_before_the_working_directory(tmp_path, monkeypatch):
    write(tmp_path / "mine", ROBOFLOW | {"data.yaml": "val: ../valid/images"})
    monkeypatch.chdir(write(tmp_path / "other", pair("valid/images", "valid/labels", "")) / "valid")
    assert len(readers.Yolo(tmp_path / "mine")[0][1]["boxes"]) == 2


@pytest.mark.parametrize(
    "text",
    [
        BOXES.replace("\n", "\r\n").encode("utf-8-sig"),
        BOXES.encode("utf-16"),
        "\n" + BOXES.replace(" ", "\t").replace("\n", "  \n\n"),
        BOXES.replace(" ", ","),
        BOXES.replace(" ", ", "),
        BOXES.replace(".", ","),
        BOXES.replace(".", ",").replace(" ", ";"),
        "# class x y w h\n1.000e+00 5e-1 .25 0.25 0.5 # a dog\n0.0 0.125 0.75 0.25 0.25",
    ],
)
def test_numbers_may_be_written_as_scripts_and_editors_do(text, tmp_path):
    target = one(tmp_path, text)
    assert (target["boxes"].tolist(), target["labels"].tolist()) == (CORNERS, [1, 0])


def test_a_box_is_clipped_and_a_polygon_has_its_own_area(tmp_path):
    target = one(tmp_path, "3 0.875 0.5 0.5 1.02\n0 0 0 0.5 0 0.5 0.5\n", remap_labels=True)
    assert target["boxes"].tolist() == [[50, 0, 80, 40], [0, 0, 40, 20]]
    assert [target[key].tolist() for key in ("labels", "area", "iscrowd")] == [[4, 1], [1200, 400], [0, 0]]


@pytest.mark.parametrize("form", ["{}\n", '"{}"\r\n', "{},\r", '# A note;\n"{}";\n'])
@pytest.mark.parametrize("name", ["caf\u00e9", "cafe\u0301"])
def test_lists_and_names_may_be_saved_as_spreadsheets_and_other_systems_do(form, name, tmp_path):
    write(tmp_path, {"images/caf\u00e9.jpg": PHOTO, "labels/caf\u00e9.txt": BOXES})
    write(tmp_path, {"all.txt": form.format(f"images/{name}.jpg"), "obj.names": form.format("cat") + form.format("#")})
    write(tmp_path, {"obj.data": "train = all.txt\rnames =\u00a0obj.names\r"})
    reader = readers.Yolo(tmp_path)
    assert reader[0][1]["boxes"].tolist() == CORNERS
    assert [each["name"] for each in reader.categories.values()] == ["cat", "#"]


def test_an_empty_line_among_the_names_is_a_class_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="classes.txt has an empty line, which is taken for class 1"):
        reader = readers.Yolo(write(tmp_path, pair("images", "labels") | {"classes.txt": "cat\n\ndog\n\n"}))
    assert [each["name"] for each in reader.categories.values()] == ["cat", "", "dog"]


def test_names_stay_text(tmp_path):
    reader = readers.Yolo(write(tmp_path, ULTRALYTICS | {"data.yaml": "val: images/val\nnames: [no, 007]"}))
    assert [each["name"] for each in reader.categories.values()] == ["no", "007"]


def twins(root):
    """The same polygons and boxes in both formats. The last two images have none, and the last no file."""
    rng, files, images, objects = np.random.default_rng(0), {}, [], []
    for number, (height, width) in enumerate([(32, 64), (64, 32), (16, 128), (64, 64), (32, 32), (16, 64)]):
        files[f"images/{number:03}.jpg"], lines = jpeg(height, width, number), []
        images.append({"id": number, "file_name": f"{number:03}.jpg", "height": height, "width": width})
        for label in range(3 * (number < 4)):
            shares = rng.integers(0, 129, (3, 2)) / 128
            (low, high), points = (shares.min(0), shares.max(0)), shares * (width, height)
            lines.append(" ".join(map(str, [label, *(shares.flat if label else [*(low + high) / 2, *high - low])])))
            objects.append({"image_id": number, "category_id": label, "bbox": [*points.min(0), *np.ptp(points, 0)]})
            if label:
                area = abs(np.linalg.det(points[1:] - points[0])) / 2
                objects[-1] |= {"segmentation": [points.ravel().tolist()], "area": area}
        files |= {f"labels/{number:03}.txt": "\n".join(lines)} if number < 5 else {}
    coco = {"images": images, "annotations": objects, "categories": [{"id": label} for label in range(3)]}
    return write(root, files | {"coco.json": json.dumps(coco)})


@pytest.mark.parametrize("options", [{}, {"keep_empty": False, "remap_labels": True, "group_by_aspect_ratio": True}])
def test_the_loader_gives_the_batches_of_the_same_objects_in_cocos_format(options, tmp_path, device, monkeypatch):
    transform = T.Compose([T.RandomIoUCrop(), T.RandomHorizontalFlip(), T.Resize((24, 24)), T.SanitizeBoundingBoxes()])
    root, options = twins(tmp_path), options | {"masks": True, "transform": transform}
    both = readers.Yolo(root, **options), readers.Coco(root / "images", root / "coco.json", **options)
    assert len(both[0]) == (6 if len(options) == 2 else 4)
    monkeypatch.setattr(readers.Coco, "_target", None)  # Which only the way by samples calls.
    loaders = [torch_rocal.DataLoader(each, 2, shuffle=True, seed=3, device=device) for each in both]
    for (images, targets), (coco_images, coco_targets) in zip(*loaders, strict=True):
        assert torch.equal(images, coco_images)
        assert_targets(targets, coco_targets)


POSE = "val: images\nnames: [person]\nkpt_shape: [3, 3]\n"
POINTS = "0 0.5 0.5 1 1 0.5 0.25 2 0.25 0.5 1 0.9 0.9 0"


@pytest.mark.parametrize("sides", ["flip_idx: [1, 0, 2]", "kpt_names:\n  0: [left_eye, right_eye, nose]"])
def test_a_mirror_exchanges_the_keypoints_that_the_file_pairs(sides, tmp_path):
    root = write(tmp_path, pair("images", "labels", POINTS) | {"data.yaml": POSE + sides})
    reader = readers.Yolo(root, keypoints=True, transform=T.RandomHorizontalFlip(1))
    [(_, [target])] = torch_rocal.DataLoader(reader, 1, device="cpu")
    assert target["visibility"].tolist() == [[1, 2, 0]]
    assert target["keypoints"].tolist() == [[[59, 20], [39, 10], [0, 0]]]
    assert readers.Yolo(root)[0][1].keys() == {"image_id", "boxes", "labels", "area", "iscrowd"}


def test_keypoints_without_a_visibility_are_unlabelled_at_zero_or_below(tmp_path):
    target = one(tmp_path, "0 0.5 0.5 1 1 0 0.25 0 0 -1 -1\n0 0.5 0.5 1 1", keypoints=True, keypoint_shape=(3, 2))
    assert target["visibility"].tolist() == [[2, 0, 0], [0, 0, 0]]
    assert target["keypoints"][0].tolist() == [[0, 10], [0, 0], [0, 0]]


def test_shares_are_of_the_upright_photo(tmp_path):
    write(tmp_path, pair("."))
    (exif := Image.Exif())[0x112] = 6
    Image.fromarray(np.array(picture(80, 40))).save(tmp_path / "a.jpg", exif=exif)
    [(images, [target])] = torch_rocal.DataLoader(readers.Yolo(tmp_path), 1, device="cpu")
    assert (images[0].shape, target["boxes"].tolist()) == ((3, 40, 80), CORNERS)


@pytest.mark.filterwarnings("ignore:.*listed in loader.errors")
def test_a_broken_or_missing_image_is_a_bad_sample(tmp_path):
    files = {"b.jpg": "not a photo", "b.txt": BOXES, "c.txt": BOXES, "all.txt": "a.jpg\nb.jpg\nc.jpg"}
    reader = readers.Yolo(write(tmp_path, pair(".") | files) / "all.txt")
    [(_, targets)] = loader = torch_rocal.DataLoader(reader, 3, device="cpu", on_error="skip")
    assert ([each["image_id"] for each in targets], len(loader.errors)) == (["a"], 2)


def test_ids_are_whole_names_if_two_files_share_one(tmp_path):
    assert [each["image_id"] for _, each in readers.Yolo(write(tmp_path, pair("x") | pair("y")))] == [
        "x/a.jpg",
        "y/a.jpg",
    ]


def test_the_index_is_kept_until_a_label_file_changes_or_appears(tmp_path, keeps_indices):
    def counts():
        return [len(target["labels"]) for _, target in readers.Yolo(root / "images")]

    root = write(tmp_path / "data", pair("images", "labels") | {"images/b.jpg": PHOTO})
    assert counts() == [2, 0]
    [entry] = keeps_indices.glob("yolo-*.npz")
    made = os.stat(entry).st_ino
    assert (counts(), os.stat(entry).st_ino) == ([2, 0], made)
    write(root, {"labels/b.txt": BOXES})
    assert counts() == [2, 2]
    write(root, {"labels/a.txt": "0 0.5 0.5 1 1"})
    assert counts() == [1, 2]


def index_of(root, cache):
    readers.Yolo(write(root, pair("images", "labels", BOXES + "1 0 0 0.5 0 0.5 0.5")), masks=True)
    [entry] = cache.glob("yolo-*.npz")
    return {name: array for name, array in _cache.read(entry)[0].items() if name != "folder"}


def test_the_index_is_made_as_it_is_stored_in_caches(tmp_path, keeps_indices):
    with np.load(Path(__file__).with_name("indices") / "yolo_v1.npz") as stored:
        np.testing.assert_equal(index_of(tmp_path / "data", keeps_indices), dict(stored))


def test_joined_readers_match_their_classes_by_name(tmp_path):
    first, second = (readers.Yolo(write(tmp_path, pair(".")), classes=names) for names in (["a", "b"], ["b", "a"]))
    assert [target["labels"].tolist() for _, target in first + second] == [[1, 0], [0, 1]]


def test_it_warns_if_most_images_have_no_label_file(tmp_path):
    with pytest.warns(UserWarning, match=r"2 of 3 images have no label file, such as .*b\.txt") as caught:
        readers.Yolo(write(tmp_path, pair(".") | {"b.jpg": PHOTO, "c.jpg": PHOTO}))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("dog 0.5 0.5 1 1", {}, "it must have a class's number and then coordinates, not 'dog"),
        ("0.5 0.5 0.5 1 1", {}, "its class must be a whole number"),
        ("-1 0.5 0.5 1 1", {}, "its class must be"),
        ("2 0.5 0.5 1 1", {"classes": ["cat", "dog"]}, "its class must be a whole number from 0 to 1, not 2"),
        ("0 40 20 10 10", {}, "its coordinates must be shares of the image's sides, from 0 to 1, not 40"),
        ("0 0.5 nan 1 1", {}, "its coordinates must be .* not nan"),
        ("0 0.5 0.5 -0.1 1", {}, "its box has a negative side"),
        ("0 0.5 0.5 1", {}, "4 numbers are not a class with a box or a polygon$"),
        ("0 0.5 0.5 1 1 0.93", {}, "6 numbers .* remove any confidence"),
        (POINTS, {}, "14 numbers .* keypoints need keypoint_shape"),
        (POINTS, {"keypoint_shape": (4, 3)}, r"14 numbers are not a class, a box, and keypoints of \(4, 3\)"),
        (POINTS + ".7", {"keypoints": True, "keypoint_shape": (3, 3)}, "a keypoint's visibility must be 0, 1 or 2"),
        ("# \xe9".encode("latin-1"), {}, "not utf-8 text"),
    ],
)
def test_a_bad_line_is_named(line, options, message, tmp_path):
    with pytest.raises(ValueError, match=rf"labels/a\.txt, line 3: {message}"):
        one(tmp_path, BOXES.encode() + (line if isinstance(line, bytes) else line.encode()), **options)


@pytest.mark.parametrize(
    ("description", "options", "message"),
    [
        (None, {}, r"has the splits \['train', 'val'\]; choose one with split="),
        (None, {"split": "test"}, "has no split 'test'"),
        (None, {"split": "val", "labels": "nowhere"}, "nowhere are not a folder"),
        (None, {"split": "val", "masks": True}, "has a polygon"),
        (None, {"split": "val", "keypoints": True}, 'no "kpt_shape"; for keypoints, pass keypoint_shape'),
        (None, {"split": "val", "keypoints": True, "keypoint_shape": (3, 3)}, "no label file of .* has keypoints"),
        (None, {"split": "train", "keep_empty": False}, "leaves nothing"),
        (None, {"split": T.ToTensor()}, "a transform goes in transform="),
        ("train: images/train\nval: images/val", {}, r"has the splits \['train', 'val'\]; choose one with split=$"),
        ("val: images/val\ntest:", {"split": "test"}, r"has the splits \['val'\]; .* not 'test'"),
        ("test: /gone/test/images", {}, "names /gone/test/images, which is neither there nor near"),
        ("val: labels/val", {}, "labels/val has no images"),
        ("val: [", {}, "is not valid YAML"),
        (f"nc: 3\n{NAMES}", {}, "counts 3 classes, but names 2"),
        ("names: {1: cat, 2: dog}", {}, "must count from 0 to 1"),
        ("kpt_shape: [17]", {}, '"kpt_shape" must be the count of keypoints'),
        ("kpt_shape: [3, 2]\nflip_idx: [1, 2, 0]", {}, '"flip_idx" must exchange pairs'),
    ],
)
def test_a_mistake_in_a_dataset_is_named(description, options, message, tmp_path):
    write(tmp_path, ULTRALYTICS | ({"data.yaml": description} if description else {}))
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        readers.Yolo(tmp_path, **options)


def test_images_without_any_label_file_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no image has a label file, such as .*labels/a\.txt; .* labels="):
        readers.Yolo(write(tmp_path, pair("images", "annotations")))
