import collections
import gzip
import json
import pickle
import random
import types
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from pictures import assert_same, encode, jpeg, picture, pillow_pixels
from tables import write_parquet
from torch.utils.data import Subset

from torch_rocal import DataLoader, DecodeError
from torch_rocal.readers import Parquet, _base, _cache
from torch_rocal.readers._row_groups import Store

FILES = [jpeg(9 + seed, 12, seed) for seed in range(5)] + [encode(picture(7, 8), "PNG")]


def write(path, **columns):
    pq.write_table(pa.table(columns), path, 4)
    return path


def labels_of(dataset, **options):
    return [label for _, labels in DataLoader(dataset, 8, device="cpu", seed=1, **options) for label in labels.tolist()]


@pytest.fixture
def loads(monkeypatch):
    counts, load = collections.Counter(), Store.load
    monkeypatch.setattr(Store, "load", lambda self, group: counts.update([group]) or load(self, group))
    return counts


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """100 row groups of 4, sorted by label."""
    return write_parquet(tmp_path_factory.mktemp("many"), FILES[:1] * 400, range(400), 5, use_dictionary=False)


@pytest.mark.parametrize("options", [{}, {"compression": "zstd", "use_dictionary": False}, {"compression": None}])
def test_samples_are_pyarrows(device, tmp_path, options):
    write_parquet(tmp_path, FILES * 3, range(100, 118), 2, **options)
    rows = pq.read_table(tmp_path).to_pylist()
    [(images, labels)] = DataLoader(Parquet(tmp_path), 18, device=device)
    assert_same(images, [pillow_pixels(row["image"]["bytes"]) for row in rows])
    assert labels.tolist() == [row["label"] for row in rows]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
def test_columns_of_any_kind(tmp_path, kind):
    columns = {"text": list("abcdef"), "score": pa.array(range(6), pa.float32()), "tags": [[n] * n for n in range(6)]}
    path = write(tmp_path / "a.parquet", jpg=pa.array(FILES, kind), mask=FILES[::-1], ok=[True, False] * 3, **columns)
    reader = Parquet(path, image="jpg", target=["text", "score", "tags", "ok"])
    [(images, targets)] = DataLoader(reader, 6, device="cpu")
    assert_same(images, [pillow_pixels(file) for file in FILES])
    assert targets["text"] == columns["text"] and targets["tags"] == columns["tags"]
    assert targets["score"].equal(torch.arange(6.0)) and targets["ok"].tolist() == [True, False] * 3
    image, target = pickle.loads(pickle.dumps(reader))[4]
    assert image.decode().equal(images[4]) and (target["text"], target["score"]) == ("e", 4)
    assert labels_of(Parquet(path, image="mask", target=None)) == [-1] * 6
    for options, message in [
        ({}, "image must name"),
        ({"image": "text"}, "image must name"),
        ({"image": "jpg"}, "no column of labels"),
        ({"image": "jpg", "target": []}, "or None"),
        ({"image": "jpg", "target": "nope"}, "'nope' must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            Parquet(path, **options)


def test_class_names_are_hugging_faces_and_must_agree(tmp_path):
    def write_named(name, classes):
        features = {"info": {"features": {"label": {"names": classes, "_type": "ClassLabel"}}}}
        table = pa.table({"image": FILES[:1], "label": [1]}, metadata={"huggingface": json.dumps(features)})
        pq.write_table(table, tmp_path / name)

    write_named("a.parquet", ["cat", "dog"])
    assert Parquet(tmp_path).classes == ["cat", "dog"] and Parquet(tmp_path).class_to_idx == {"cat": 0, "dog": 1}
    write_named("b.parquet", ["dog", "cat"])
    with pytest.raises(ValueError, match=r"b\.parquet numbers its classes"):
        Parquet(tmp_path)


@pytest.mark.parametrize(
    "wrap", [lambda r: r, lambda r: r + r.__class__(r.path), lambda r: Subset(r, np.arange(400)[::-3])]
)
def test_a_shuffled_epoch_reads_each_row_group_once(many, loads, wrap):
    reader = Parquet(many, window_bytes=40_000)
    dataset = wrap(reader)
    labels = labels_of(dataset, shuffle=True)
    assert max(loads.values()) == (2 if len(dataset) == 800 else 1)
    assert sorted(labels) == sorted(labels_of(dataset))
    assert len({label // 80 for label in labels[:16]}) >= 3  # The first batches already mix the files.


def test_default_columns(tmp_path):
    reader = Parquet(write(tmp_path / "a.parquet", image=FILES[:2], labels=[3, 4]))
    assert labels_of(reader) == [3, 4] and reader.classes == []
    with pytest.raises(ValueError, match=r"no column of encoded images, only image \(string\)"):
        Parquet(write(tmp_path / "b.parquet", image=["a.jpg"], label=[0]))


def test_stock_workers_share_the_reading(many, loads, monkeypatch):
    labels = []
    for worker in range(4):
        monkeypatch.setattr(_base, "get_worker_info", lambda n=worker: types.SimpleNamespace(id=n, num_workers=4))
        labels += [label for _, label in Parquet(many, window_bytes=10_000).shuffle(0)]
    assert sorted(labels) == list(range(400)) and loads.total() < 125


def test_many_epochs_are_not_taken_for_jumping(many):
    reader = Parquet(many, window_bytes=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [len(list(reader)) for _ in range(6)] == [400] * 6


@pytest.mark.parametrize("index", [400, -401])
def test_an_index_out_of_range_is_refused(many, index):
    reader = Parquet(many)
    assert labels_of(reader, sampler=[399, -400]) == [399, 0]
    for read in (
        lambda: labels_of(reader, sampler=[index]),
        lambda: labels_of(Subset(reader, [index])),
        lambda: reader[index],
    ):
        with pytest.raises(IndexError, match=f"index {index} is out of range"):
            read()


def test_memory_stays_within_two_windows(many):
    reader = Parquet(many, window_bytes=40_000)
    blocks, order, most = reader._blocks(), reader._shuffled(0, 0, 8), 0
    blocks.expect(order)
    for batch in order.reshape(-1, 8):
        blocks.get(batch)
        most = max(most, blocks._held_bytes)
    assert 40_000 < most <= 80_000 and blocks._held_bytes == 0


def test_an_order_that_jumps_about_works_and_warns(many):
    order = random.Random(0).choices(range(400), k=800)
    with pytest.warns(UserWarning, match="read again and again"):
        assert labels_of(Parquet(many, window_bytes=1), sampler=order) == order


def test_a_state_holds_only_for_its_windows(many):
    state = DataLoader(Parquet(many, window_bytes=40_000), 8, shuffle=True).state_dict()
    with pytest.raises(ValueError, match="different dataset"):
        DataLoader(Parquet(many), 8, shuffle=True).load_state_dict(state)


def test_rows_without_bytes_or_label_are_bad_samples(tmp_path):
    images = [
        {"bytes": FILES[0], "path": "a"},
        {"bytes": None, "path": "b"},
        None,
        *[{"bytes": FILES[1], "path": None}] * 3,
    ]
    loader = DataLoader(
        Parquet(write(tmp_path / "a.parquet", image=images, label=[0, 1, 2, 3, None, 5])), 6, on_error="skip"
    )
    with pytest.warns(UserWarning):
        assert next(iter(loader))[1].tolist() == [0, 3, 5]
    assert [error.sample for error in loader.errors] == [f"{tmp_path}/a.parquet, row {row}" for row in (1, 2, 4)]
    assert "no bytes" in loader.errors[0].cause and "'label' is null" in loader.errors[2].cause


def test_damage_is_reported_and_never_shortens_the_dataset(tmp_path):
    [path] = write_parquet(tmp_path, FILES * 2, range(12), 1, write_page_checksum=True).iterdir()
    good, rng, outcomes = path.read_bytes(), random.Random(0), collections.Counter()
    for trial in range(300):
        data, at = bytearray(good), rng.randrange(len(good))
        data[at:] = b"" if trial % 10 == 0 else bytes([data[at] ^ rng.randrange(1, 256)]) + data[at + 1 :]
        path.write_bytes(data)
        try:
            [(images, labels)] = DataLoader(Parquet(path), 12, device="cpu")
        except (ValueError, DecodeError) as error:
            assert str(path) in str(error)
            outcomes[type(error)] += 1
        else:
            assert labels.tolist() == list(range(12)) and len(images) == 12
    assert outcomes[ValueError] > 20 and outcomes[DecodeError] > 50
    path.write_bytes(gzip.compress(good))
    with pytest.raises(ValueError, match="gunzip"):
        Parquet(path)


def test_the_index_and_the_order_are_the_released_ones(keeps_indices):
    fixtures = Path(__file__).with_name("indices")
    reader = Parquet(fixtures / "parquet_v1.parquet", window_bytes=1000)
    [made] = keeps_indices.iterdir()
    np.testing.assert_equal(_cache.read(made)[0], _cache.read(fixtures / "parquet_v1.npz")[0])
    assert reader._shuffled(1, 2, 1).tolist() == [13, 12, 2, 1, 0, 9, 10, 11, 5, 3, 4, 6, 7, 8]
