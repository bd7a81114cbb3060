import os
import pickle
import time

import numpy as np
import pytest
import torchvision

from torch_rocal.readers import ImageFolder


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def samples(reader):
    inputs, labels = reader._read(np.arange(len(reader)))
    return [(inputs.name(index), label) for index, label in enumerate(labels.tolist())]


def test_classes_order_and_labels_are_torchvisions(tmp_path):
    root = tmp_path / "train"
    touch(root, "dog/1.jpg", "dog/10.JPEG", "dog/2.png", "dog/notes.txt", "cat/1.jpg", "Zebra/a b.webp", "émeu/é.bmp")
    touch(root, "cat/z.jpg", "cat/a/deep/1.jpg", "cat/a-b/1.jpg", "cat/a/1.jpg", "dog/folder.jpg/1.tif", "README")
    touch(tmp_path, "elsewhere/1.jpg", os.fsdecode(b"train/cat/\xff.jpg"))
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "dog" / "link.jpg").symlink_to(tmp_path / "elsewhere" / "1.jpg")
    ours, theirs = ImageFolder(root), torchvision.datasets.ImageFolder(root)
    assert (ours.classes, ours.class_to_idx, ours.targets.tolist()) == (
        theirs.classes,
        theirs.class_to_idx,
        theirs.targets,
    )
    assert samples(ours) == samples(pickle.loads(pickle.dumps(ours))) == theirs.samples


def test_a_flat_folder_is_one_class(tmp_path):
    touch(tmp_path, "photos/b.jpg", "photos/a.jpg")
    reader = ImageFolder(f"{tmp_path}/photos/")
    assert reader.classes == ["photos"]
    assert samples(reader) == [(f"{tmp_path}/photos/{name}.jpg", 0) for name in "ab"]


def test_several_roots_share_their_classes(tmp_path):
    touch(tmp_path, "one/dog/1.jpg", "two/cat/1.jpg", "two/dog/1.jpg")
    assert ImageFolder([tmp_path / "one", tmp_path / "two"]).targets.tolist() == [1, 0, 1]


def test_litter_and_loops_are_left_out(tmp_path):
    touch(tmp_path, "cat/1.jpg", "cat/._1.jpg", "__MACOSX/cat/1.jpg", "cat/.ipynb_checkpoints/1.jpg", ".DS_Store")
    (tmp_path / "cat" / "up").symlink_to(tmp_path)
    (tmp_path / "cat" / "here").symlink_to(tmp_path / "cat")
    (tmp_path / "cat" / "itself").symlink_to(tmp_path / "cat" / "itself")
    assert samples(ImageFolder(tmp_path)) == [(f"{tmp_path}/cat/1.jpg", 0)]


def test_other_extensions(tmp_path):
    touch(tmp_path, "a.avif", "b.jpg")
    assert samples(ImageFolder(tmp_path, extensions=[".AVIF"])) == [(f"{tmp_path}/a.avif", 0)]


def test_a_relative_root_survives_a_change_of_directory(tmp_path, monkeypatch):
    touch(tmp_path, "train/cat/1.jpg")
    monkeypatch.chdir(tmp_path)
    assert samples(ImageFolder("train")) == [(f"{tmp_path}/train/cat/1.jpg", 0)]


def test_images_without_a_class_are_not_dropped_in_silence(tmp_path):
    touch(tmp_path, "cat/1.jpg", "stray.jpg")
    with pytest.warns(UserWarning, match="1 images beside them"):
        assert len(ImageFolder(tmp_path)) == 1


def test_empty_and_missing_folders_are_named(tmp_path):
    touch(tmp_path, "cat/1.jpg", "dog/notes.txt")
    for root, culprit in [(tmp_path, "dog"), (tmp_path / "dog", "dog"), (tmp_path / "missing", "missing")]:
        with pytest.raises(FileNotFoundError, match=str(tmp_path / culprit)):
            ImageFolder(root)


def test_an_index_of_many_long_names_keeps_each_whole(tmp_path):
    names = [f"{number:0200}.jpg" for number in range(700)]
    touch(tmp_path, *names)
    assert samples(ImageFolder(tmp_path)) == [(f"{tmp_path}/{name}", 0) for name in names]


def test_the_cached_index_follows_changes_in_any_folder(tmp_path, keeps_indices, monkeypatch):
    root = tmp_path / "root"
    (root / "a" / "deep").mkdir(parents=True)
    (root / "a" / "1.jpg").touch()
    (root / "loose.jpg").touch()
    with pytest.warns(UserWarning, match="1 images beside"):
        ImageFolder(root)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="1 images beside"):
        patch.delattr(os, "scandir")
        assert len(ImageFolder(root)) == 1
    time.sleep(0.02)
    (root / "a" / "deep" / "2.jpg").touch()
    with pytest.warns(UserWarning):
        assert len(ImageFolder(root)) == 2
