import collections
import gzip
import json
import os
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
from tables import write_parquet, write_table
from torch.utils.data import Subset

from torch_rocal import DataLoader, DecodeError, StorageError
from torch_rocal.readers import Parquet, _base, _cache
from torch_rocal.readers._row_groups import Store

FILES = [jpeg(9 + seed, 12, seed) for seed in range(5)] + [encode(picture(7, 8), "PNG")]
INDICES = Path(__file__).with_name("indices")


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
    path = write_table(
        tmp_path / "a.parquet", jpg=pa.array(FILES, kind), mask=FILES[::-1], ok=[True, False] * 3, **columns
    )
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
        ({"image": "score"}, "image must name"),
        ({"image": "jpg"}, "no column of labels"),
        ({"image": "jpg", "target": []}, "or None"),
        ({"image": "jpg", "target": "nope"}, "'nope' must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            Parquet(path, **options)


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


def test_a_footer_is_not_parsed_for_each_row_group(many, monkeypatch):
    reader, footers, make = Parquet(many), [], pq.ParquetFile

    def note(source, metadata, **options):
        footers.append(metadata)
        return make(source, metadata=metadata, **options)

    monkeypatch.setattr(pq, "ParquetFile", note)
    assert [reader[index][1] for index in range(0, 400, 4)] == list(range(0, 400, 4))
    assert len(footers) == 105 and sum(footer is None for footer in footers) == 5


def test_default_columns(tmp_path):
    reader = Parquet(write_table(tmp_path / "a.parquet", image=FILES[:2], labels=[3, 4]))
    assert labels_of(reader) == [3, 4] and reader.classes == []
    with pytest.raises(ValueError, match=r"no column of encoded images, only url \(string\)"):
        Parquet(write_table(tmp_path / "b.parquet", url=["a.jpg"], label=[0]))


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
        {"bytes": None, "path": None},
        None,
        *[{"bytes": FILES[1], "path": None}] * 3,
    ]
    loader = DataLoader(
        Parquet(write_table(tmp_path / "a.parquet", image=images, label=[0, 1, 2, 3, None, 5])), 6, on_error="skip"
    )
    with pytest.warns(UserWarning):
        assert next(iter(loader))[1].tolist() == [0, 3, 5]
    assert [error.sample for error in loader.errors] == [f"{tmp_path}/a.parquet, row {row}" for row in (1, 2, 4)]
    assert "neither bytes nor a path" in loader.errors[0].cause and "'label' is null" in loader.errors[2].cause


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


@pytest.mark.parametrize("way", ["rewritten", "renamed over with its old times"])
def test_a_file_that_is_replaced_in_use_gives_no_samples(tmp_path, way):
    path = write_table(tmp_path / "a.parquet", image=FILES, label=range(6))
    reader, before = Parquet(path, window_bytes=1), path.stat()
    assert reader[0][1] == 0
    other_labels = [0, 2, 1, 3, 5, 4]
    other = write_table(path if way == "rewritten" else tmp_path / "new", image=FILES, label=other_labels)
    assert other.stat().st_size == before.st_size
    os.utime(other, ns=(before.st_atime_ns, before.st_mtime_ns + (way == "rewritten")))
    other.replace(path)
    for read in (lambda: reader[5], lambda: labels_of(reader)):
        with pytest.raises(StorageError, match=r"a\.parquet has been replaced or written to since it was indexed"):
            read()
    assert labels_of(Parquet(path)) == other_labels


def test_new_permissions_are_no_change(tmp_path):
    reader = Parquet(path := write_table(tmp_path / "a.parquet", image=FILES, label=range(6)))
    path.chmod(0o400)
    assert labels_of(reader) == list(range(6))


def test_a_file_without_rows_is_refused(tmp_path):
    full = pq.read_table(write_table(tmp_path / "a.parquet", image=FILES, label=range(6)))
    pq.write_table(full.slice(0, 0), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b\.parquet has no rows"):
        Parquet(tmp_path)


def test_a_missing_shard_is_refused(tmp_path):
    for number in (0, 1, 3):
        write_table(tmp_path / f"train-{number:05}-of-00004-5f0c1a.parquet", image=FILES, label=range(6))
    for path in (tmp_path, tmp_path / "train-*"):
        with pytest.raises(FileNotFoundError, match="number 2"):
            Parquet(path)
    assert len(Parquet(sorted(tmp_path.iterdir())[:2])) == 12


def test_a_damaged_row_group_is_no_outage(tmp_path):
    [path] = write_parquet(tmp_path, FILES[:1] * 300, range(300), 1, 150, write_page_checksum=True).iterdir()
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    with pytest.warns(UserWarning, match="row group 0"):
        assert labels_of(Parquet(path), on_error="skip") == list(range(150, 300))


def test_a_lack_of_memory_is_no_bad_sample(tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise pa.ArrowMemoryError("malloc failed")

    reader = Parquet(write_table(tmp_path / "a.parquet", image=FILES, label=range(6)))
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", fail)
    with pytest.raises(MemoryError):
        labels_of(reader, on_error="skip")


def downloads(folder, failed, **options):
    """As img2dataset writes them: two files of 12 rows, each labelled with its number."""
    for shard in range(2):
        rows = range(12 * shard, 12 * shard + 12)
        status = [["failed_to_download", "failed_to_resize"][row % 2] if row in failed else "success" for row in rows]
        images = pa.array([None if row in failed else FILES[row % 5] for row in rows], pa.binary())
        pq.write_table(
            pa.table({"label": rows, "status": status, "jpg": images}), folder / f"{shard:05}.parquet", 4, **options
        )
    return folder


FAILED = {0, 4, 5, 6, 7, 11, 12, 18, 23}


@pytest.mark.parametrize("failed", [FAILED, set(range(12))])
@pytest.mark.parametrize("write_statistics", [True, False])
def test_failed_downloads_are_no_samples(tmp_path, loads, failed, write_statistics):
    reader = Parquet(downloads(tmp_path, failed, write_statistics=write_statistics), window_bytes=5000)
    good = [row for row in range(24) if row not in failed]
    assert sorted(labels_of(reader, shuffle=True)) == good and set(loads.values()) == {1}
    [(images, labels)] = DataLoader(reader, 24, device="cpu")
    assert labels.tolist() == good == [reader[index][1] for index in range(len(reader))]
    assert_same(images, [pillow_pixels(FILES[row % 5]) for row in good])
    assert reader[-1][0].name == f"{tmp_path}/00001.parquet, row {good[-1] - 12}"
    assert f"without {len(failed)} failed downloads" in repr(reader)


def test_only_a_row_that_is_both_failed_and_empty_is_left_out(tmp_path):
    status = ["failed_to_download", "failed_to_download", "failed_to_download", "success"]
    reader = Parquet(write_table(tmp_path / "a.parquet", jpg=[None, *FILES[:2], None], status=status, label=range(4)))
    assert len(reader) == 3 and [reader[0][1], reader[1][1]] == [1, 2]
    with pytest.raises(DecodeError, match="row 3: its 'jpg' has neither bytes nor a path"):
        reader[2]
    with pytest.raises(ValueError, match="only the rows of 24 failed downloads"):
        Parquet(downloads(tmp_path, range(24)) / "0*.parquet")


def test_the_index_and_the_order_are_the_released_ones(keeps_indices):
    reader = Parquet(INDICES / "parquet_v1.parquet", window_bytes=1000)
    [entry] = keeps_indices.iterdir()
    made, released = _cache.read(entry)[0], _cache.read(INDICES / "parquet_v1.npz")[0]
    np.testing.assert_equal({name: made[name] for name in released}, released)
    assert reader._shuffled(1, 2, 1).tolist() == [13, 12, 2, 1, 0, 9, 10, 11, 5, 3, 4, 6, 7, 8]


@pytest.mark.parametrize("order", ["shuffled", "in order"])
def test_a_released_state_goes_on_with_the_samples_that_it_had_left(tmp_path, order):
    stored = json.loads((INDICES.parents[1] / "loader" / "states" / "v1_parquet.json").read_text())[order]
    loader = DataLoader(Parquet(downloads(tmp_path, FAILED)), 3, shuffle=order == "shuffled", device="cpu")
    loader.load_state_dict(stored["state"])
    assert [label for _, labels in loader for label in labels.tolist()] == stored["rest"]


def test_a_released_index_is_completed(tmp_path, keeps_indices):
    expected = labels_of(Parquet(downloads(tmp_path, FAILED)))
    [entry] = keeps_indices.glob("*.npz")
    with np.load(entry) as made, np.load(INDICES / "parquet_v1.npz") as released:
        arrays = {name: made[name] for name in released}
    np.savez(entry, **arrays)
    assert labels_of(Parquet(tmp_path)) == expected
    assert _cache.read(entry)[0]["failed"].tolist() == sorted(FAILED)
