import json
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from pictures import jpeg, pillow_image, write_folder
from videos import decode_all, write_video

SIZES = [(37, 52), (48, 31), (40, 40), (33, 61)]
# By image: x, y, width, height and category. The last image has none.
OBJECTS = [[(4, 6, 20, 12, 7), (30, 10, 18, 24, 3)], [(2, 3, 25, 40, 9)], [(10, 10, 20, 20, 3), (0, 0, 6, 6, 7)], []]


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """Four photos, each with its number as its label. No test may change them."""
    folder = tmp_path_factory.mktemp("photos")
    write_folder(folder, [jpeg(*size, seed) for seed, size in enumerate(SIZES)])
    return folder


@pytest.fixture(scope="session")
def files(root):
    return [path.read_bytes() for path in sorted(root.glob("*/*"))]


@pytest.fixture(scope="session")
def photos(files):
    """Pillow's pixels, as (H, W, C)."""
    return [np.array(pillow_image(file)) for file in files]


@pytest.fixture(scope="session")
def boxes():
    """The corners in the three photos that have objects."""
    return [np.array([[x, y, x + w, y + h] for x, y, w, h, _ in own], float) for own in OBJECTS[:3]]


@pytest.fixture(scope="session")
def coco(tmp_path_factory, files):
    """The folder and the annotations. Ids fall as names rise, and each object is a triangle in its box."""
    folder = tmp_path_factory.mktemp("coco")
    images, annotations = [], []
    for number, ((height, width), file) in enumerate(zip(SIZES, files, strict=True)):
        (folder / f"{number}.jpg").write_bytes(file)
        images.append({"id": 90 - number, "file_name": f"{number}.jpg", "height": height, "width": width})
        for x, y, w, h, category in OBJECTS[number]:
            record = {"id": len(annotations), "image_id": 90 - number, "category_id": category, "bbox": [x, y, w, h]}
            annotations.append(record | {"iscrowd": int(w == 6), "segmentation": [[x, y, x + w, y, x, y + h]]})
    contents = {"images": images, "annotations": annotations, "categories": [{"id": each} for each in (9, 3, 7)]}
    (folder / "instances.json").write_text(json.dumps(contents))
    return folder, folder / "instances.json"


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """A folder with a list.txt, and its sounds as (samples, channels). Each is noise that is quiet at both ends."""
    folder, random, sounds = tmp_path_factory.mktemp("speech"), np.random.default_rng(0), []
    for number, (length, channels, rate) in enumerate([(3000, 1, 16000), (2400, 2, 16000), (1001, 1, 8000)]):
        loudness = np.pad(np.full(length - 400, 0.3), 200, constant_values=1e-3)[:, None]
        sounds.append((random.uniform(-1, 1, (length, channels)) * loudness).astype(np.float32).astype(float))
        soundfile.write(folder / f"{number}.wav", sounds[-1], rate, "FLOAT")
    (folder / "list.txt").write_text("0.wav 7\n1.wav 8\n2.wav 9\n")
    return folder, sounds


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """A folder with two videos of different sizes, in the classes 12 and 3, and their frames as (T, H, W, C)."""
    folder = tmp_path_factory.mktemp("videos")
    paths = [write_video(folder / "12" / "a.mp4", 9, (32, 48)), write_video(folder / "3" / "b.mp4", 6, (40, 32))]
    return folder, [decode_all(path)[0].permute(0, 2, 3, 1).numpy().astype(float) for path in paths]


class Consumed(torch.Tensor):
    """What the stand-in for TensorFlow makes."""


@pytest.fixture
def tensorflow(monkeypatch):
    """Stands in for it, with a consumer of DLPack that is as strict. Gives the type of its tensors."""

    def from_dlpack(capsule):
        assert '"dltensor"' in repr(capsule)
        tensor = torch.from_dlpack(capsule)
        assert tensor.is_contiguous() and tensor.data_ptr() % 64 == 0
        return tensor.as_subclass(Consumed)

    experimental = SimpleNamespace(dlpack=SimpleNamespace(from_dlpack=from_dlpack))
    config = SimpleNamespace(get_visible_devices=lambda kind: [])
    module = SimpleNamespace(experimental=experimental, config=config, __spec__=ModuleSpec("tensorflow", None))
    monkeypatch.setitem(sys.modules, "tensorflow", module)  # Torch's compiler asks for its spec when it is imported.
    return Consumed
