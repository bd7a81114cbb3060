"""rocAL's readers give from a store what they give from the disk, in the same order and shards."""

import gzip
import json

import numpy as np
import pytest
from archives import write_recordio, write_tfrecord, write_webdataset
from pictures import jpeg, write_folder
from rocal import assert_near, build, samples
from sounds import wave, with_soundfile
from stores import write_caffe
from videos import write_video

from torch_rocal.compat import fn

FILES = [jpeg(18 + n, 20, n) for n in range(9)]
LABELS = list(range(9))
SHARD = {"shard_id": 1, "num_shards": 2, "random_shuffle": True}
KEYS = {name: name for name in ("image/encoded", "image/class/label")}
SAS = "sv=2024&sr=c&sig=hidden"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    top = tmp_path_factory.mktemp("rocal")
    root = top / "box"
    for name in ("cifar", "arrays", "sounds", "labels", "packed", "frames/5"):
        (root / name).mkdir(parents=True)
    write_folder(root / "photos", FILES)
    (root / "list.txt").write_text("".join(f"photos/{n:04}/image.jpg {n}\n" for n in LABELS))
    images = [{"id": n, "file_name": f"{n:04}/image.jpg"} for n in LABELS]
    objects = [{"image_id": n, "bbox": [2, 3, 9, n + 1], "category_id": n % 2} for n in LABELS]
    contents = {"images": images, "annotations": objects, "categories": [{"id": 1}, {"id": 0}]}
    (root / "coco.json").write_text(json.dumps(contents))
    for n in LABELS:
        np.save(root / f"arrays/{n}.npy", np.full((2, 3), n, np.float32))
        (root / f"sounds/{n}.flac").write_bytes(with_soundfile(wave(900 + n, seed=n), format="FLAC"))
        (root / f"frames/5/{n}.jpg").write_bytes(jpeg(16, 16, n))
        (root / f"labels/{n}.txt").write_text(f"{n} 0.5 0.5 0.2 0.2\n")
    (root / "sounds.txt").write_text("".join(f"sounds/{n}.flac {n}\n" for n in LABELS))
    (root / "cifar/data_batch_1.bin").write_bytes(
        np.random.default_rng(0).integers(1, 10, 3073 * 9, np.uint8).tobytes()
    )
    for n in range(3):
        write_video(root / f"videos/{n}.mp4", 6)
    (root / "videos.txt").write_text("videos/0.mp4 4\nvideos/2.mp4 7\n")
    for name, write in {"tars": write_webdataset, "records": write_tfrecord, "rec": write_recordio}.items():
        write(root / name, FILES, LABELS, 3)
    write_caffe(root / "lmdb", FILES, LABELS, 1)
    for path in (root / "records").iterdir():
        (root / f"packed/{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    return top


def decoded(read, **options):
    return fn.decoders.image(read[0] if isinstance(read, tuple) else read, **SHARD, **options)


def records(path):
    return decoded(fn.readers.tfrecord(path, KEYS, KEYS)["image/encoded"])


# Each takes a function that gives a path's address. Those of the first kind need no listing of a folder.
NAMED = {
    "list": lambda at: decoded(fn.readers.file("", file_list=at("list.txt"))),
    "coco": lambda at: decoded(fn.readers.coco(at("coco.json")), file_root=at("photos")),
    "tar": lambda at: decoded(fn.readers.webdataset(at("tars/shard-{0000..0002}.tar"))),
    "named arrays": lambda at: fn.readers.numpy(file_root=at("arrays"), files=[f"{n}.npy" for n in LABELS], **SHARD),
    "whole names": lambda at: fn.readers.numpy(files=[at(f"arrays/{n}.npy") for n in LABELS], **SHARD),
    "sounds": lambda at: fn.decoders.audio(fn.readers.file("", file_list=at("sounds.txt"))[0], **SHARD),
    "listed videos": lambda at: fn.readers.video(2, file_list=at("videos.txt"), **SHARD),
}
GRAPHS = NAMED | {
    "folder": lambda at: decoded(fn.readers.file(at("photos")), file_root=at("photos/")),
    "yolo": lambda at: decoded(fn.readers.coco_yolo(labels_path=at("labels"), images_path=at("frames/5"))),
    "records": lambda at: records(at("records")),
    "packed": lambda at: records(at("packed")),
    "rec": lambda at: decoded(fn.readers.mxnet(at("rec"))),
    "lmdb": lambda at: decoded(fn.readers.caffe(at("lmdb/*"))),
    "arrays": lambda at: fn.readers.numpy(file_root=at("arrays"), **SHARD),
    "cifar": lambda at: fn.readers.cifar10(file_root=at("cifar"), **SHARD),
    "videos": lambda at: fn.readers.video(2, file_root=at("videos"), **SHARD),
    "frames": lambda at: fn.readers.sequence_reader(at("frames"), 2, step=1, **SHARD),
}

pytestmark = pytest.mark.filterwarnings("error:.*no effect")


def compare(name, data, at):
    found, wanted = (
        build(lambda at=at: GRAPHS[name](at), 2, enable_checkpointing=True)
        for at in (at, lambda path: f"{data}/box/{path}")
    )
    assert found.get_remaining_images() == wanted.get_remaining_images() > 0
    while not wanted.is_empty():
        assert_near(samples(found.run()[0]), samples(wanted.run()[0]))
        assert found.get_image_labels().tolist() == wanted.get_image_labels().tolist()
        assert found.get_image_name(1000) == wanted.get_image_name(1000)
    return found


@pytest.mark.parametrize("name", GRAPHS)
def test_from_a_bucket(name, data, upload):
    url = upload(data / "box")
    compare(name, data, lambda path: f"{url}/{path}")


@pytest.mark.parametrize("name", NAMED)
def test_with_a_signature(name, data, site):
    site.folder, site.query = data, SAS
    assert b"hidden" not in compare(name, data, lambda path: f"{site.url}/box/{path}?{SAS}").checkpoint()


def test_a_decoder_may_repeat_a_url_and_no_message_shows_its_signature(data, site):
    site.folder, site.query = data, SAS
    file, root = f"{site.url}/box/coco.json", f"{site.url}/box/photos?{SAS}"
    build(lambda: decoded(fn.readers.coco(f"{file}?{SAS}"), annotations_file=file, path=root)).run()
    for message, define in {
        "but the reader's is": lambda: decoded(fn.readers.coco(f"{file}?{SAS}"), annotations_file=root),
        "is not a file": lambda: decoded(fn.readers.coco(root), path=root),
        "may not name local files": lambda: decoded(fn.readers.coco(f"{file}?{SAS}"), path=data),
        "no folders": lambda: fn.readers.cifar10(file_root=root),
    }.items():
        with pytest.raises((ValueError, FileNotFoundError), match=message) as raised:
            build(define)
        assert "hidden" not in str(raised.value)
