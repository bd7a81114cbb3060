"""Shards in a store, or compressed: their counts, blocks, shares and resuming."""

import bz2
import gzip
import json
import lzma
import random
import tarfile
import time

import numpy as np
import pytest
import torch
from archives import (
    example,
    face_records,
    mx_record,
    tf_record,
    write_rec,
    write_recordio,
    write_tfrecord,
    write_webdataset,
)
from loading import assert_equal, augment, order_of
from pictures import jpeg
from tables import write_parquet

import torch_rocal
from torch_rocal import DataLoader, StorageError, readers
from torch_rocal.readers import _shard_blocks
from torch_rocal.readers._blocks import Blocks

COUNT = 192
FILES = [jpeg(12, 16, n % 7) + random.Random(n).randbytes(4000) for n in range(COUNT)]
LABELS = list(range(COUNT))


@pytest.fixture
def large(monkeypatch):
    """Has the tests' shards count as too large to be scanned, and cuts them into small blocks."""
    monkeypatch.setattr(_shard_blocks, "SCANNED_BYTES", 0)
    monkeypatch.setattr(_shard_blocks, "BLOCK_BYTES", 20_000)


def load(reader, size=8, **options):
    return DataLoader(reader, size, **{"device": "cpu", "seed": 2} | options)


def shards_fetched(proxy):
    return sum(
        line.startswith("GET") and line.endswith((".tar", ".tfrecord-00000-of-00004")) for line in proxy.requests
    )


def write_tar_indices(folder):
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as tar:
            parts = [f"{each.name[-3:]} {each.offset_data} {each.size} {each.name}" for each in tar]
        lines = [f"{first} {second}" for first, second in zip(parts[::2], parts[1::2], strict=True)]
        path.with_suffix(".idx").write_text("\n".join([f"v1.2 {len(lines)}", *lines]))


NAMES = [f"shard-{n:04}.tar" for n in range(4)]
COUNTS = {
    "open_clip": {"sizes.json": dict.fromkeys(NAMES, 48)},
    "timm": {"_info.json": {"splits": {"train": {"filenames": NAMES, "shard_lengths": [48] * 4}}}},
    "wids": {"shardindex.json": {"shardlist": [{"url": name, "nsamples": 48} for name in NAMES]}},
    "img2dataset": {name.replace(".tar", "_stats.json"): {"count": 50, "successes": 48} for name in NAMES},
}


@pytest.mark.parametrize("writer", COUNTS)
def test_counts_beside_the_shards_spare_reading_them(tmp_path, upload, proxy, large, writer):
    write_webdataset(tmp_path, FILES, LABELS, 4)
    for name, contents in (COUNTS[writer] | {"info.json": ["another tool's"]}).items():
        (tmp_path / name).write_text(json.dumps(contents))
    reader = readers.WebDataset(upload(tmp_path), augment())
    assert len(reader) == COUNT and shards_fetched(proxy) == 0
    assert order_of(load(reader)) == LABELS and shards_fetched(proxy) == 4


def test_the_counts_of_tensorflow_datasets(tmp_path, upload, proxy, large):
    for number, path in enumerate(sorted(write_tfrecord(tmp_path, FILES, LABELS, 4).iterdir())):
        path.rename(tmp_path / f"my-set-train.tfrecord-{number:05}-of-00004")
    (tmp_path / "dataset_info.json").write_text(json.dumps({"splits": [{"name": "train", "shardLengths": ["48"] * 4}]}))
    assert len(readers.TFRecord(upload(tmp_path))) == COUNT and shards_fetched(proxy) == 0


def test_a_wrong_count_is_an_error_and_a_scan_is_kept_by_etag(
    tmp_path, upload, proxy, server, large, cache, monkeypatch
):
    monkeypatch.setenv("TORCH_ROCAL_DATA_CACHE_BYTES", "0")
    url = upload(write_webdataset(tmp_path, FILES, LABELS, 4))
    with pytest.raises(ValueError, match=r"shard-0001\.tar has 48 samples, but 40 are listed"):
        list(load(readers.WebDataset(url, counts=[48, 40, 48, 48])))
    with pytest.raises(ValueError, match=r"positive number for shard-0001\.tar"):
        readers.WebDataset(url, counts={NAMES[0]: 48})
    old = readers.WebDataset(url, counts="scan")
    proxy.requests.clear()
    assert len(readers.WebDataset(url, counts="scan")) == COUNT and shards_fetched(proxy) == 0
    shorter = write_webdataset(tmp_path / "shorter", FILES[:5], LABELS, 1) / NAMES[0]
    server.put(f"{url.removeprefix('s3://data/')}/{NAMES[2]}", shorter.read_bytes())
    assert len(readers.WebDataset(url, counts="scan")) == COUNT - 43
    with pytest.raises(StorageError, match=r"shard-0002\.tar has been replaced"):
        list(load(old, on_error="skip"))


def indexed(kind, folder):
    """Three shards with index files, or small row groups."""
    if kind == "Parquet":
        return write_parquet(folder, FILES * 6, list(range(6 * COUNT)), 1, 12, use_dictionary=False)
    {"WebDataset": write_webdataset, "TFRecord": write_tfrecord, "RecordIO": write_recordio}[kind](
        folder, FILES, LABELS, 3
    )
    write_tar_indices(folder)
    for path in folder.glob("*.tfrecord"):
        data, start, lines = path.read_bytes(), 0, ""
        while start < len(data):
            size = 16 + int.from_bytes(data[start : start + 8], "little")
            start, lines = start + size, f"{lines}{start} {size}\n"
        path.with_suffix(".idx").write_text(lines)
    return folder


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", ["WebDataset", "TFRecord", "RecordIO", "Parquet"])
def test_each_of_four_ranks_fetches_only_its_share(tmp_path, upload, large, monkeypatch, kind, shuffle):
    monkeypatch.setenv("TORCH_ROCAL_DATA_CACHE_BYTES", "0" if kind != "Parquet" else str(1 << 30))
    reader = getattr(readers, kind)(upload(indexed(kind, tmp_path)), augment(), window_bytes=100_000)
    total = sum(path.stat().st_size for path in tmp_path.iterdir() if path.suffix != ".idx")
    loaders = [load(reader, shuffle=shuffle, rank=rank, world_size=4) for rank in range(4)]
    orders = list(map(order_of, loaders))
    assert sorted(label for order in orders for label in order) == list(range(len(reader)))
    assert len(set(map(len, orders))) == 1 and all((order != sorted(order)) == shuffle for order in orders)
    assert all(0 < loader.stats()["fetched_bytes"] <= 1.15 * total / 4 for loader in loaders)


@pytest.mark.parametrize("epoch", [0, 1])
def test_ranks_read_only_their_row_groups_of_local_parquet(tmp_path, monkeypatch, epoch):
    reader = readers.Parquet(write_parquet(tmp_path, FILES[:190], LABELS, 2, 5), augment(), window_bytes=100_000)
    loaded, original = [], reader._store.load
    monkeypatch.setattr(reader._store, "load", lambda group: loaded.append(group) or original(group))
    for rank in range(4):
        loader = load(reader, shuffle=True, rank=rank, world_size=4)
        for _ in range(epoch + 1):
            loaded.clear()
            assert len(order_of(loader)) == 48
        assert len(loaded) == len(set(loaded)) <= 11
        stock = [label for _, label in reader.shuffle(1).shard(rank, 4)]
        assert len({label // 5 for label in stock}) <= 11


@pytest.mark.parametrize("world_size", [2, 3])
def test_a_resumed_epoch_skips_what_was_read_on_any_number_of_ranks(tmp_path, upload, large, monkeypatch, world_size):
    monkeypatch.setenv("TORCH_ROCAL_DATA_CACHE_BYTES", "0")
    reader = readers.RecordIO(upload(indexed("RecordIO", tmp_path)), augment(), window_bytes=60_000)
    whole = [list(load(reader, 4, shuffle=True, rank=rank, world_size=2)) for rank in range(2)]
    batches = iter(first := load(reader, 4, shuffle=True, rank=0, world_size=2))
    for _ in range(18):
        next(batches)
    loaders = [load(reader, 4, shuffle=True, rank=rank, world_size=world_size) for rank in range(world_size)]
    for loader in loaders:
        loader.load_state_dict(first.state_dict())
    rest = list(map(list, loaders))
    assert sorted(label for each in rest for label in order_of(each)) == sorted(order_of(whole[0][18:] + whole[1][18:]))
    if world_size == 2:
        assert_equal(rest, [each[18:] for each in whole])
        assert loaders[0].stats()["fetched_bytes"] < sum(map(len, FILES)) / 4


@pytest.fixture
def uncounted(tmp_path, upload, large, monkeypatch):
    monkeypatch.setenv("TORCH_ROCAL_DATA_CACHE_BYTES", "0")
    return readers.WebDataset(upload(write_webdataset(tmp_path, FILES, LABELS, 37)), augment(), window_bytes=125_000)


def test_uncounted_shards_are_indexed_as_they_are_read(uncounted, proxy):
    assert shards_fetched(proxy) == 0
    for whole in (uncounted, load(uncounted)):
        with pytest.raises(TypeError, match='counts="scan"'):
            len(whole)
    loader = load(uncounted, 2, shuffle=True)
    next(iter(loader))
    assert shards_fetched(proxy) < 20 and "block" in loader.explain()
    first, second = order_of(loader), order_of(loader)
    assert sorted(first) == sorted(second) == LABELS and first != second
    assert order_of(load(uncounted, 10)) == LABELS and order_of(load(uncounted, 10, drop_last=True)) == LABELS[:190]
    assert sorted(label for rank in (0, 1) for _, label in uncounted.shuffle(1).shard(rank, 2)) == LABELS


def test_uncounted_shards_resume_at_once(uncounted, proxy):
    whole, batches = list(load(uncounted, 7, shuffle=True)), iter(first := load(uncounted, 7, shuffle=True))
    for _ in range(22):
        next(batches)
    (resumed := load(uncounted, 7, shuffle=True)).load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert_equal(list(resumed), whole[22:])
    assert resumed.stats()["requests"] <= 12
    (other := load(uncounted, 7, shuffle=True, rank=0, world_size=2, even_shards=False)).load_state_dict(
        first.state_dict()
    )
    with pytest.raises(ValueError, match="middle of an epoch on 1 ranks"):
        list(other)


def test_ranks_without_a_process_group_cannot_agree_on_uncounted_shards(uncounted):
    with pytest.raises(ValueError, match="without a process group"):
        list(load(uncounted, rank=0, world_size=2))
    orders = [order_of(load(uncounted, rank=rank, world_size=2, even_shards=False)) for rank in range(2)]
    assert sorted(orders[0] + orders[1]) == LABELS


def test_labels_that_depend_on_all_shards_are_never_guessed(tmp_path, upload, large):
    for number, name in enumerate([b"dog", b"cat"]):
        record = tf_record(example({"image/encoded": [FILES[0]], "image/class/text": [name]}))
        (tmp_path / f"{number}.tfrecord").write_bytes(record)
        write_rec(tmp_path / f"{number}.rec", [mx_record(FILES[0], 1 + number / 2)])
    (tmp_path / "faces").mkdir()
    write_rec(tmp_path / "faces/train.rec", face_records(FILES[:30], [n // 3 for n in range(30)]))
    url = upload(tmp_path)
    with pytest.raises(ValueError, match="pass classes="):
        list(load(readers.TFRecord(url)))
    for options in ({"classes": ["cat", "dog"]}, {"counts": "scan"}):
        assert order_of(load(readers.TFRecord(url, window_bytes=1, **options), 1)) == [1, 0]
    for path, wanted in ((url, [1, 1.5]), (f"{url}/faces", [n // 3 for n in range(30)])):
        with pytest.raises(ValueError, match='index=False and counts="scan"'):
            list(load(readers.RecordIO(path)))
        assert order_of(load(readers.RecordIO(path, index=False, counts="scan", window_bytes=1), 1)) == wanted


@pytest.mark.parametrize(
    ("kind", "ending", "compress"),
    [
        ("WebDataset", ".tar.gz", gzip.compress),
        ("WebDataset", ".tgz", gzip.compress),
        ("WebDataset", ".tar.bz2", bz2.compress),
        ("WebDataset", ".tar.xz", lzma.compress),
        ("TFRecord", ".tfrecord.gz", gzip.compress),
        ("TFRecord", ".tfrecord", gzip.compress),
    ],
)
def test_compressed_shards_work_here_and_in_a_store(tmp_path, upload, kind, ending, compress):
    write = write_webdataset if kind == "WebDataset" else write_tfrecord
    (packed := tmp_path / "packed").mkdir()
    for path in write(tmp_path / "plain", FILES[:30], LABELS, 3).iterdir():
        (packed / f"{path.stem}{ending}").write_bytes(compress(path.read_bytes()))
    wanted = list(load(getattr(readers, kind)(tmp_path / "plain", augment())))
    for place in (packed, upload(packed)):
        reader = getattr(readers, kind)(place, augment())
        assert_equal(list(load(reader)), wanted)
        assert sorted(order_of(load(reader, shuffle=True))) == LABELS[:30] and reader[17][1] == 17
    (last := max(packed.iterdir())).write_bytes(last.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"{last} is cut short or damaged"):
        getattr(readers, kind)(packed)


def test_a_record_whose_length_spells_gzips_start_is_not_unpacked(tmp_path):
    short = len(example({"image/encoded": [bytes(500_000)], "image/class/label": [1]}))
    write_tfrecord(tmp_path, [FILES[0].ljust(500_000 + 0x088B1F - short, b"\1")], [1], 1)
    assert next(tmp_path.iterdir()).read_bytes()[:3] == b"\x1f\x8b\x08"
    for options in ({}, {"window_bytes": 1}):
        assert order_of(load(readers.TFRecord(tmp_path, **options))) == [1]


def test_damage_is_named_by_its_shard(tmp_path, upload):
    write_webdataset(tmp_path, [*FILES[:3], b"no image"], LABELS, 1)
    (tmp_path / "cut.tar").write_bytes((tmp_path / NAMES[0]).read_bytes()[:3000])
    url = upload(tmp_path)
    with pytest.raises(ValueError, match=f"^{url}/cut.tar, at byte 1024"):
        readers.WebDataset(f"{url}/cut.tar")
    with pytest.raises(torch_rocal.DecodeError, match=rf"^{url}/shard-0000.tar \(sample 0000003\)"):
        list(load(readers.WebDataset(f"{url}/{NAMES[0]}")))


WRITERS = {"WebDataset": write_webdataset, "TFRecord": write_tfrecord, "RecordIO": write_recordio}


@pytest.mark.filterwarnings("ignore:.*listed in loader.errors")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("counts", [None, [128, 32, 32]])
@pytest.mark.parametrize("kind", [*WRITERS, "gzip"])
def test_the_samples_of_a_damaged_shard_are_bad_ones(tmp_path, upload, large, kind, counts, shuffle):
    """It has more of them than would look like an outage, were they separate files."""
    (shards := tmp_path / "shards").mkdir()
    for number, rows in enumerate([LABELS[:128], LABELS[128:160], LABELS[160:]]):
        folder = WRITERS.get(kind, write_webdataset)(tmp_path / str(number), [FILES[n] for n in rows], rows, 1)
        path = max(folder.iterdir())
        name, contents = f"{number}{path.suffix}", path.read_bytes()
        name, contents = (f"{name}.gz", gzip.compress(contents)) if kind == "gzip" else (name, contents)
        (shards / name).write_bytes(contents if number else contents[: len(contents) // 2 + 7])
    url = upload(shards)
    reader = getattr(readers, kind, readers.WebDataset)(url, augment(), counts=counts, window_bytes=1 << 30)
    with pytest.raises(torch_rocal.DecodeError, match=rf"^{url}/0\.\S+ \(sample number \d+\): {url}/0\..*cut short"):
        list(load(reader, shuffle=shuffle))
    skipping = load(reader, 10, shuffle=shuffle, on_error="skip")
    assert sorted(order_of(skipping)) == LABELS[128:] and len(skipping.errors) == (128 if counts else 1)
    replaced = order_of(load(reader, 10, shuffle=shuffle, on_error="replace"))
    assert set(replaced) == set(LABELS[128:]) and len(replaced) == (COUNT if counts else 65)


def test_a_sound_shard_that_does_not_fit_the_arguments_is_no_bad_sample(tmp_path, upload, large):
    url = upload(write_tfrecord(write_webdataset(tmp_path, FILES[:4], LABELS, 2), FILES[:4], LABELS, 2))
    for reader in (readers.WebDataset(url, target="txt"), readers.TFRecord(url, features={"image": "photo"})):
        with pytest.raises(ValueError, match=r"has no (\.txt|feature photo)"):
            list(load(reader, on_error="skip"))


def test_the_next_window_but_one_starts_while_a_batch_waits_for_the_next():
    started = set()

    def fetch(number):
        started.add(number)
        deadline = time.monotonic() + 120
        while number in (2, 3) and not {4, 5} <= started and time.monotonic() < deadline:
            time.sleep(0.01)
        return set(started)

    blocks = Blocks(np.arange(0, 17, 2), np.ones(8, np.int64), 4, fetch, "", fetches=True)
    blocks.expect(order := np.arange(16).reshape(4, 2, 2).transpose(0, 2, 1).ravel())
    blocks.get(order[:2])
    assert blocks.get(order[2:6])[-1][0] == {0, 1, 2, 3, 4, 5}


def test_joined_readers_subsets_and_samplers(tmp_path, upload, large):
    reader = readers.RecordIO(upload(indexed("RecordIO", tmp_path)), augment(), window_bytes=100_000)
    for dataset, wanted in ((reader + reader, LABELS * 2), (torch.utils.data.Subset(reader, LABELS[::3]), LABELS[::3])):
        orders = [order_of(load(dataset, shuffle=True, rank=rank, world_size=2)) for rank in range(2)]
        assert sorted(orders[0] + orders[1]) == sorted(wanted)
    assert order_of(load(reader, sampler=[190, 3, 77])) == [190, 3, 77]


def test_an_outage_is_raised_once_however_far_ahead_the_loader_asks(uncounted, proxy, monkeypatch):
    monkeypatch.setenv("TORCH_ROCAL_RETRY_SECONDS", "0.3")
    batches, labels, errors = iter(DataLoader(uncounted, 8, device="cpu", num_workers=4)), [], 0
    proxy.is_down = True
    while len(labels) < len(LABELS):
        try:
            labels += next(batches)[1].tolist()
        except StorageError:
            errors, proxy.is_down = errors + 1, False
    assert labels == LABELS and errors == 1
