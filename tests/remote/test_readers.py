"""Every reader gives from a store what it gives from the disk."""

import json
import pickle
import threading
import time
import traceback

import numpy as np
import pytest
import torch
from archives import write_recordio, write_tfrecord, write_webdataset
from loading import Files, assert_equal, augment, order_of
from pictures import assert_same, jpeg, picture, pillow_pixels, write_folder
from sounds import wave, with_soundfile
from stores import write_caffe
from tables import write_parquet, write_table
from videos import write_video

import torch_rocal
from torch_rocal import DataLoader, DecodeError, read_image, readers
from torch_rocal._cli.main import main
from torch_rocal._io import client

COUNT = 14
FILES = [jpeg(18 + n % 7 * 3, 20 + n % 5 * 4, n) for n in range(COUNT)]
LABELS = list(range(COUNT))


def folder(root):
    write_folder(root, FILES)
    (root / "0001/deeper").mkdir()
    (root / "0001/deeper/a b%20#[é].jpg").write_bytes(FILES[0])
    (root / "0001/._litter.jpg").write_bytes(b"")
    return lambda at: readers.ImageFolder(at, augment())


def listed(root):
    write_folder(root, FILES)
    (root / "lists").mkdir()
    (root / "lists/all.csv").write_text("".join(f"../{n:04}/image.jpg,{n}\n" for n in LABELS), "utf-16")
    return lambda at: readers.FileList(f"{at}/lists/all.csv", transform=augment())


def coco(root):
    write_folder(root, FILES)
    images = [{"id": n, "file_name": f"{n:04}/image.jpg"} for n in LABELS]
    objects = [{"image_id": n, "bbox": [2, 3, 9, n + 1], "category_id": 1} for n in LABELS]
    (root / "all.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1}]}))
    return lambda at: readers.Coco(at, f"{at}/all.json", transform=augment())


def yolo(root):
    for name in ("images", "labels"):
        (root / name / "train").mkdir(parents=True)
    for n in LABELS:
        (root / f"images/train/{n}.jpg").write_bytes(FILES[n])
    for n in LABELS[1:]:
        (root / f"labels/train/{n}.txt").write_text(f"{n % 2} 0.5 0.5 0.4 {0.2 + n / 50}\n")
    (root / "data.yaml").write_text("path: /somewhere/else\ntrain: images/train\nnames: [cat, dog]\n")
    return lambda at: readers.Yolo(at, transform=augment())


def segmentation(root):
    for name in ("images", "masks"):
        (root / name).mkdir()
    for n in LABELS:
        picture(20, 30, n).save(root / f"images/{n}.jpg")
        picture(20, 30, n).quantize(9).save(root / f"masks/{n}.png")
    return lambda at: readers.Segmentation(f"{at}/images", f"{at}/masks", augment())


def paths_in_parquet(root):
    write_folder(root, FILES)
    for part in (0, 1):
        rows = LABELS[part::2]
        write_table(root / f"part={part}/0.parquet", image=[f"{n:04}/image.jpg" for n in rows], label=rows)
    return lambda at: readers.Parquet(at, augment(), image="image", target=["label", "part"])


def arrays(root):
    for n in LABELS:
        np.save(root / f"{n:02}.npy", np.array(picture(9, 11, n)))
    return lambda at: readers.Numpy(f"{at}/*.npy", augment(), layout="HWC")


def cifar(root):
    (root / "test_batch.bin").write_bytes(np.random.randint(1, 10, 3073 * COUNT, np.uint8).tobytes())
    return lambda at: readers.Cifar10(at, augment(), train=False)


def frames(root):
    for n in LABELS:
        (root / f"class/{n % 3}").mkdir(parents=True, exist_ok=True)
        (root / f"class/{n % 3}/{n}.jpg").write_bytes(jpeg(20, 24, n))
    return lambda at: readers.FrameSequence(at, 2, transform=augment())


def videos(root):
    for n in range(3):
        write_video(root / f"{n}.mp4", 9 + n)
    return lambda at: readers.Video(f"{at}/{{0..2}}.mp4", 3, transform=augment())


def sounds(root):
    for n in LABELS:
        (root / f"{n}.flac").write_bytes(with_soundfile(wave(900 + n, seed=n), format="FLAC"))
    lines = [json.dumps({"audio_filepath": f"{n}.flac", "offset": n // 9 / 100, "label": n}) for n in LABELS]
    (root / "all.jsonl").write_text("\n".join(lines))
    return lambda at: readers.Audio(f"{at}/all.jsonl")


def shards(reader, write):
    def make(root):
        found = write(root, FILES, LABELS, 3)
        names = [path.relative_to(root) for path in (found if isinstance(found, list) else [found])]
        return lambda at: reader([f"{at}/{name}".removesuffix("/.") for name in names], augment())

    return make


MAKERS = {each.__name__: each for each in (folder, listed, coco, yolo, segmentation, paths_in_parquet, arrays)}
MAKERS |= {"cifar": cifar}
MAKERS |= {"frames": frames, "videos": videos, "sounds": sounds, "lmdb": shards(readers.CaffeLMDB, write_caffe)}
MAKERS |= {"tars": shards(readers.WebDataset, write_webdataset), "records": shards(readers.TFRecord, write_tfrecord)}
MAKERS |= {"rec": shards(readers.RecordIO, write_recordio), "parquet": shards(readers.Parquet, write_parquet)}


def plain(batches):
    return [[getattr(part, "data", part) for part in batch] for batch in batches]


@pytest.mark.parametrize("name", MAKERS)
def test_batches_equal_those_from_the_disk_and_later_epochs_fetch_nothing(name, tmp_path, upload, proxy):
    make = MAKERS[name](tmp_path)
    local, remote = make(tmp_path), make(upload(tmp_path))
    wanted, loader = (DataLoader(each, 5, device="cpu", seed=1) for each in (local, remote))
    assert len(remote) == len(local) and getattr(remote, "classes", None) == getattr(local, "classes", None)
    assert_equal(plain(loader), plain(wanted))
    proxy.requests.clear()
    assert_equal(plain(loader), plain(wanted))
    assert proxy.requests == []
    twin = DataLoader(pickle.loads(pickle.dumps(remote)), 5, device="cpu", seed=1)
    twin.set_epoch(2)
    assert_equal(plain(twin), plain(wanted))


@pytest.mark.parametrize("name", ["folder", "sounds", "videos", "tars", "parquet"])
def test_they_need_no_cache(name, tmp_path, upload, cache, monkeypatch):
    monkeypatch.setenv("TORCH_ROCAL_DATA_CACHE_BYTES", "0")
    make = MAKERS[name](tmp_path)
    found, wanted = (plain(DataLoader(make(at), 5, device="cpu", seed=1)) for at in (upload(tmp_path), tmp_path))
    assert_equal(found, wanted)
    assert not (cache / "data").exists()


@pytest.mark.parametrize("name", ["folder", "tars", "parquet"])
def test_a_loader_with_many_cores_shares_its_fetching_out(name, tmp_path, upload, proxy, cache, monkeypatch):
    monkeypatch.setenv("TORCH_ROCAL_THREADS", "8")
    monkeypatch.setattr("torch_rocal._io.files._WORTH_A_FETCHER", 2)
    monkeypatch.setattr("torch_rocal.readers._shard_blocks.SCANNED_BYTES", 0)
    make = MAKERS[name](tmp_path)
    remote = make(upload(tmp_path))

    def count():
        return sum(bool(each.settings) for each in client._fetchers)

    def keep_the_first_busy(deadline):
        while count() < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        proxy.gate.set()

    assert count() == 1
    proxy.gate.clear()
    threading.Thread(target=keep_the_first_busy, args=(time.monotonic() + 120,)).start()
    assert_equal(*(plain(DataLoader(each, 5, device="cpu", seed=1)) for each in (remote, make(tmp_path))))
    assert count() == 2


SAS = "sv=2024&sr=c&sig=hidden"


def yolo_lists(root):
    yolo(root)
    for folder, ending in (("images", "jpg"), ("labels", "txt")):
        (root / f"{folder}/train/1.{ending}").rename(root / f"{folder}/train/a b%20#é.{ending}")
    (root / "lists").mkdir()
    (root / "lists/train.txt").write_text("".join(f"{path.relative_to(root)}\n" for path in root.glob("images/*/*")))
    (root / "classes.txt").write_text("cat\ndog\n")
    (root / "data.yaml").write_text("path: ../elsewhere\ntrain: lists/train.txt\nnames: classes.txt\n")


def listed_videos(root):
    videos(root)
    (root / "all.txt").write_text("0.mp4 4\n2.mp4 5\n")


# What writes the files, and what makes a reader from a function that gives each one's address.
SIGNED = {
    "yolo": (yolo_lists, lambda at: readers.Yolo(at("data.yaml"), transform=augment())),
    "yolo's list": (yolo_lists, lambda at: readers.Yolo(at("lists/train.txt"), transform=augment())),
    "yolo's labels": (
        yolo_lists,
        lambda at: readers.Yolo(at("data.yaml"), labels=at("labels/train"), transform=augment()),
    ),
    "arrays": (arrays, lambda at: readers.Numpy(at("{00..13}.npy"), augment(), layout="HWC")),
    "cifar": (cifar, lambda at: readers.Cifar10(at("test_batch.bin"), augment())),
    "videos": (videos, lambda at: readers.Video(at("{0..2}.mp4"), 3, transform=augment())),
    "listed videos": (listed_videos, lambda at: readers.Video(at("all.txt"), 3, transform=augment())),
    "sounds": (sounds, lambda at: readers.Audio([at(f"{n}.flac") for n in LABELS])),
    "a pattern of sounds": (sounds, lambda at: readers.Audio(at("{0..3}.flac"))),
    "listed sounds": (sounds, lambda at: readers.Audio(at("all.jsonl"))),
    "external": (folder, lambda at: readers.External([(at(f"{n:04}/image.jpg"), n) for n in LABELS], augment())),
}


def one_archive(kind, write, pattern):
    found = []

    def prepare(root):
        write(root, FILES, LABELS, 1)
        found[:] = [str(path.relative_to(root)) for path in root.rglob(pattern)]

    return prepare, lambda at: kind(at(*found), augment())


SIGNED |= {
    "lmdb": one_archive(readers.CaffeLMDB, write_caffe, "data.mdb"),
    "records": one_archive(readers.TFRecord, write_tfrecord, "*"),
    "rec": one_archive(readers.RecordIO, write_recordio, "*.rec"),
    "parquet": one_archive(readers.Parquet, write_parquet, "*.parquet"),
}


@pytest.mark.parametrize("name", SIGNED)
def test_a_signature_reaches_every_file_and_is_shown_and_kept_nowhere(name, tmp_path, site, cache):
    (prepare, make), site.query = SIGNED[name], SAS
    (tmp_path / "box").mkdir()
    prepare(tmp_path / "box")
    local, remote = make(lambda path: f"{tmp_path}/box/{path}"), make(lambda path: f"{site.url}/box/{path}?{SAS}")
    wanted, loader = (DataLoader(each, 5, device="cpu", seed=1) for each in (local, pickle.loads(pickle.dumps(remote))))
    assert_equal(plain(loader), plain(wanted))
    assert getattr(remote, "categories", None) == getattr(local, "categories", None)
    texts = [repr(remote), json.dumps(loader.state_dict()), loader.explain(), *getattr(remote, "files", ())]
    texts += [f"{path} {path.read_bytes() if path.is_file() else ''}" for path in cache.rglob("*")]
    assert "hidden" not in "".join(texts)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/train/2.txt", "0 9 9 9 9", "2.txt, line 1"),
        ("lists/train.txt", f"http://127.0.0.1/2.jpg?{SAS}", "2.jpg with a query"),
        ("lists/train.txt", "images/train/0.jpg", "no image has a label file"),
        ("lists/train.txt", "images/train/0.jpg\nimages/train/a.jpg\nimages/train/2.jpg", "2 of 3 images have no"),
        ("data.yaml", "train: images/train", "a web server has no folders"),
        ("data.yaml", f"train: [a?{SAS}", "not valid YAML: .* line 1"),
    ],
)
@pytest.mark.filterwarnings("error:.*no label file")
def test_yolos_messages_show_no_signature(name, text, message, tmp_path, site):
    (tmp_path / "box").mkdir()
    yolo_lists(tmp_path / "box")
    (tmp_path / "box" / name).write_text(text)
    site.query = SAS
    with pytest.raises((ValueError, FileNotFoundError, UserWarning), match=message) as raised:
        readers.Yolo(f"{site.url}/box/data.yaml?{SAS}")
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize("name", [name for name in readers.__all__ if name != "External"])
@pytest.mark.parametrize("contents", [None, b"", b"{}"])
def test_no_reader_shows_a_signature_when_it_refuses_a_file(name, contents, tmp_path, site):
    url, site.query = f"{site.url}/box?{SAS}", SAS
    more = {"Coco": [url], "Segmentation": [url], "Video": [2], "FrameSequence": [2]}.get(name, [])
    if contents is not None:
        (tmp_path / "box").write_bytes(contents)
    with pytest.raises((ValueError, OSError, DecodeError)) as raised:
        list(DataLoader(getattr(readers, name)(url, *more), device="cpu"))
    assert "hidden" not in "".join(traceback.format_exception(raised.value))


def test_patterns_braces_and_folders(tmp_path, upload):
    for split, labels in (("a", LABELS), ("b/deep", LABELS[::-1])):
        write_webdataset(tmp_path / split, FILES, labels, 3)
    (tmp_path / "a/notes.txt").write_text("no shard")
    url = upload(tmp_path)
    for pattern in ["a", "a/", "a/shard-{0000..0001}.tar", "{a,b/deep}", "a/*[02].tar", "**", "*/d?ep", "**/*1.tar"]:
        found, wanted = (readers.WebDataset(f"{at}/{pattern}") for at in (url, tmp_path))
        assert [label for _, label in found] == [label for _, label in wanted], pattern
    for pattern, message in [("c", "does not exist"), ("a/*.tgz", "matches no"), ("a/shard-{0002..0003}.tar", "0003")]:
        with pytest.raises(FileNotFoundError, match=message):
            readers.WebDataset(f"{url}/{pattern}")


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_fetch_after_their_parent_has(tmp_path, upload, context):
    make = coco(tmp_path)
    found, wanted = (
        DataLoader(make(at), 5, device="cpu", seed=1, num_workers=2, multiprocessing_context=context, timeout=600)
        for at in (upload(tmp_path), tmp_path)
    )
    assert_equal(plain(found), plain(wanted))


@pytest.mark.parametrize("workers", [0, 2])
def test_read_image_takes_urls(tmp_path, upload, workers):
    paths, url, crop = write_folder(tmp_path, FILES), upload(tmp_path), augment()
    urls = [f"{url}/{n:04}/image.jpg" for n in LABELS]
    assert read_image(urls[1]).size == (24, 21)
    assert_same(torch_rocal.decode([urls[0], read_image(urls[1])], device="cpu"), list(map(pillow_pixels, FILES[:2])))
    datasets = [Files(each, make=lambda image, n: (crop(image), n)) for each in (urls, paths)]
    assert_equal(*(list(DataLoader(each, 5, device="cpu", seed=1, num_workers=workers)) for each in datasets))


def test_the_stock_loader_takes_remote_readers(tmp_path, upload):
    for name in ("folder", "tars"):
        (tmp_path / name).mkdir()
        reader = MAKERS[name](tmp_path / name)(upload(tmp_path / name))
        loader = torch.utils.data.DataLoader(reader, 4, num_workers=2, collate_fn=torch_rocal.collate)
        batches = [(torch_rocal.decode(images, device="cpu"), labels) for images, labels in loader]
        assert sorted(order_of(batches)) == sorted(label for _, label in reader)


@pytest.mark.filterwarnings("ignore:.*listed in loader.errors")
def test_a_missing_object_is_a_bad_sample(tmp_path, upload):
    make = listed(tmp_path)
    (tmp_path / "0003/image.jpg").unlink()
    url = upload(tmp_path)
    with pytest.raises(DecodeError, match=f"^{url}/0003/image.jpg: No such object"):
        list(DataLoader(make(url), 5, device="cpu"))
    assert order_of(DataLoader(make(url), 5, device="cpu", on_error="skip")) == [n for n in LABELS if n != 3]


def test_a_remote_list_stays_within_its_store(tmp_path, upload, server):
    [local] = write_folder(tmp_path, FILES[:1])
    server.put(str(local).lstrip("/"), FILES[1])
    lists = {"absolute": local, "climbing": f"{'../' * 20}{local}", "whole": f"s3://data{local}"}
    for name, path in (lists | {"other": "s3://public/ready.jpg", "file": f"file://{local}"}).items():
        (tmp_path / f"{name}.txt").write_text(f"{path} 0\n")
    write_table(tmp_path / "table.parquet", image=[str(local), f"file://{local}"], label=[0, 1])
    url = upload(tmp_path)
    table = readers.Parquet(f"{url}/table.parquet", image="image")
    for reader in [*(readers.FileList(f"{url}/{name}.txt") for name in lists), table]:
        assert_same([reader[0][0].decode()], [pillow_pixels(FILES[1])])
    with pytest.raises(DecodeError):
        table[1]
    for name in ("other", "file"):
        with pytest.raises(ValueError, match=r"lies outside s3://data|names no bucket"):
            readers.FileList(f"{url}/{name}.txt")
    with pytest.raises(ValueError, match="may not name local files"):
        readers.FileList(f"{url}/absolute.txt", tmp_path)


def test_a_local_list_fetches_only_from_the_store_that_its_root_names(tmp_path, upload, proxy):
    write_folder(tmp_path, FILES[:2])
    url = upload(tmp_path)
    (tmp_path / "list.txt").write_text(f"{url}/0000/image.jpg 0\n0001/image.jpg 1\n")
    with pytest.raises(ValueError, match="fetched only if root="):
        readers.FileList(tmp_path / "list.txt")
    assert proxy.requests == []
    images = [image.decode() for image, _ in readers.FileList(tmp_path / "list.txt", url)]
    assert_same(images, list(map(pillow_pixels, FILES[:2])))


def test_a_remote_yolo_list_stays_within_its_store_and_changed_labels_are_seen(tmp_path, upload, server):
    yolo(tmp_path)
    (tmp_path / "train.txt").write_text(f"{tmp_path}/images/train/1.jpg\n")
    url = upload(tmp_path)
    (tmp_path / "images/train/1.jpg").write_bytes(FILES[2])
    for label in (1, 0):
        image, target = readers.Yolo(f"{url}/train.txt")[0]
        assert_same([image.decode()], [pillow_pixels(FILES[1])])
        assert target["labels"].tolist() == [label]
        server.put(f"{url.removeprefix('s3://data/')}/labels/train/1.txt", b"0 0.5 0.5 0.1 0.1")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("folder", ""),
        ("yolo", ""),
        ("listed", "/lists/all.csv"),
        ("coco", "/all.json"),
        ("tars", "/*.tar"),
        ("records", ""),
    ],
)
def test_the_command_line_takes_urls(name, path, tmp_path, upload, capsys):
    count = len(MAKERS[name](tmp_path)(tmp_path))
    assert main(["check", upload(tmp_path) + path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == count


@pytest.mark.parametrize("path", ["data.yaml", "lists/train.txt", "annotations/coco.json"])
def test_the_command_line_passes_a_signature_on_and_does_not_show_it(path, tmp_path, site, capsys):
    (tmp_path / "box/annotations").mkdir(parents=True)
    yolo_lists(tmp_path / "box")
    contents = {"images": [{"id": 0, "file_name": "train/2.jpg"}], "annotations": [], "categories": [{"id": 1}]}
    (tmp_path / "box/annotations/coco.json").write_text(json.dumps(contents))
    site.query, url = SAS, f"{site.url}/box/{path}?{SAS}"
    assert main(["check", url]) == 0
    with pytest.raises(SystemExit):
        main(["bench", url])
    text = "".join(capsys.readouterr())
    assert text.startswith("Coco(" if "coco" in path else "Yolo(") and "hidden" not in text


@pytest.mark.parametrize("name", ["folder", "tars", "parquet", "partitions"])
def test_the_command_line_lists_each_folder_once(name, tmp_path, upload, proxy):
    for part in ("a=0/b=0", "a=0/b=1", "a=1/b=0") if name == "partitions" else [""]:
        MAKERS.get(name, MAKERS["parquet"])(tmp_path / part)
    assert main(["check", upload(tmp_path), "--json"]) == 0
    listings = [line for line in proxy.requests if "list-type" in line]
    assert 0 < len(listings) == len(set(listings)) <= 1 + sum(path.is_dir() for path in tmp_path.iterdir())
