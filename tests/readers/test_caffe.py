import os
import pickle
import random
import shutil
import sys
from pathlib import Path

import lmdb
import numpy as np
import pytest
import torch
from caffe import (
    BYTE,
    FLOAT,
    INT32,
    AnnotatedDatum,
    Datum,
    TensorProtos,
    encoded_datum,
    encoded_tensors,
    write_lmdb,
)
from google.protobuf.message import DecodeError as ProtobufError
from loading import assert_equal, order_of
from pictures import assert_same, encode, jpeg, picture, pillow_pixels, to_tensor
from stores import write_caffe, write_caffe2

from torch_rocal import DataLoader, DecodeError
from torch_rocal import transforms as T
from torch_rocal.readers import Caffe2LMDB, CaffeLMDB, _cache
from torch_rocal.readers._caffe_records import parse_caffe, parse_caffe2
from torch_rocal.readers._wire import RecordError, Wire

INDICES = Path(__file__).with_name("indices")
# Some fit in a leaf of the tree, and some take pages of their own.
FILES = [jpeg(10, 12), jpeg(90, 120, quality=98), encode(picture(9, 7), "BMP"), jpeg(20, 8, mode="L")]
LABELS = [0, 300, -1, 2**31 - 1]


def raw_datum(image, label):
    planes = np.atleast_3d(np.array(image))[..., ::-1].transpose(2, 0, 1)
    return Datum(channels=len(planes), height=image.height, width=image.width, data=planes.tobytes(), label=label)


def raw_tensors(image, label):
    pixels = np.array(image)[..., ::-1] if image.mode == "RGB" else np.array(image)
    first = {"dims": pixels.shape, "data_type": BYTE, "byte_data": pixels.tobytes()}
    return TensorProtos(protos=[first, {"data_type": INT32, "int32_data": [label]}])


def annotated(datum, groups):
    """For each label its boxes."""
    names = ("xmin", "ymin", "xmax", "ymax", "difficult")
    return AnnotatedDatum(
        datum=datum,
        type=0,
        annotation_group=[
            {"group_label": label, "annotation": [{"bbox": dict(zip(names, box, strict=False))} for box in boxes]}
            for label, boxes in groups.items()
        ],
    )


def tensors(*others):
    return TensorProtos(protos=[{"byte_data": FILES[0]}, *others])


def everything(reader, **options):
    [batch] = DataLoader(reader, len(reader), **({"device": "cpu"} | options))
    return batch


@pytest.mark.parametrize(("kind", "write"), [(CaffeLMDB, write_caffe), (Caffe2LMDB, write_caffe2)])
def test_encoded_images_take_the_fast_path(tmp_path, device, kind, write):
    reader = pickle.loads(pickle.dumps(kind(write(tmp_path, FILES, LABELS, 2))))
    loader = DataLoader(reader, 4, device=device)
    [(images, labels)] = loader
    assert_same(images, list(map(pillow_pixels, FILES)))
    assert labels.tolist() == LABELS and loader.stats()["decoded_on_device"] == 3 and "fast path" in loader.explain()
    assert reader[-1][0].name == f"{tmp_path}/0001_lmdb/data.mdb, key '00000003_x'"


@pytest.mark.parametrize("version", [0, 1])
def test_a_deep_tree_that_was_edited_gives_what_lmdb_reads(tmp_path, version):
    rng, file = random.Random(version), tmp_path / "single.lmdb"
    with lmdb.open(str(file), 1 << 28, subdir=False, lock=False, sync=False, lib_version=version) as database:
        for _ in range(3):
            with database.begin(write=True) as txn:
                for _ in range(700):
                    datum = encoded_datum(rng.randbytes(rng.choice([5, 1900, 2100, 9000])), rng.randrange(1000))
                    txn.put(str(rng.randrange(2000)).encode() * 40, datum.SerializeToString())
                    txn.delete(str(rng.randrange(6000)).encode() * 40)
        with database.begin() as txn:
            wanted = [(datum.data, datum.label) for datum in map(Datum.FromString, txn.cursor().iternext(keys=False))]
        assert database.stat()["depth"] > 2 and len(wanted) > 1024
        found = [(image._source.tobytes(), label) for image, label in CaffeLMDB(file)]
    assert found == wanted


def test_nothing_is_written_or_left_open(tmp_path):
    [folder] = write_caffe(tmp_path, FILES, LABELS, 1)
    (folder / "lock.mdb").unlink()
    (folder / "data.mdb").chmod(0o444)
    folder.chmod(0o555)
    reader = CaffeLMDB(folder)
    assert everything(reader)[1].tolist() == LABELS and os.listdir(folder) == ["data.mdb"]
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert str(folder) not in "".join(opened) + Path("/proc/self/maps").read_text()
    folder.chmod(0o755)


@pytest.mark.parametrize(("kind", "make"), [(CaffeLMDB, raw_datum), (Caffe2LMDB, raw_tensors)])
@pytest.mark.parametrize("dense", [False, True])
def test_raw_pixels_are_bgr(tmp_path, kind, make, dense):
    pictures = [picture(6 if dense else 5 + 20 * n, 40, n, mode) for n, mode in enumerate(["RGB", "L", "RGB"])]
    images, labels = everything(kind(write_lmdb(tmp_path, map(make, pictures, LABELS))))
    assert_same(images, [to_tensor(image.convert("RGB")) for image in pictures])
    assert labels.tolist() == LABELS[:3] and isinstance(images, torch.Tensor) == dense


def test_one_database_may_hold_raw_encoded_and_unmarked_images(tmp_path):
    unmarked = Datum(channels=3, height=10, width=12, data=FILES[0], label=2)
    reader = CaffeLMDB(write_lmdb(tmp_path, [raw_datum(picture(5, 6), 0), encoded_datum(FILES[1], 1), unmarked]))
    images, labels = everything(reader, require_fast_path=True)
    assert_same(images, [to_tensor(picture(5, 6)), pillow_pixels(FILES[1]), pillow_pixels(FILES[0])])
    assert labels.tolist() == [0, 1, 2]


def test_annotations_are_corners_with_their_groups_labels(tmp_path, device):
    groups = {3: [(0.25, 0.5, 0.5, 1.0), (0, 0, 1, 0.5, True)], 7: [(0.5, 0.1, 0.75, 0.2)]}
    records = [annotated(encoded_datum(FILES[0], -1), groups), annotated(raw_datum(picture(4, 8), 0), {})]
    records.append(annotated(raw_datum(picture(4, 8), 0), {1: [(0, 0.25, 0.25, 1)]}))
    images, targets = everything(CaffeLMDB(write_lmdb(tmp_path, records), T.RandomHorizontalFlip(1)), device=device)
    assert_same(images, [pillow_pixels(FILES[0]).flip(2), *[to_tensor(picture(4, 8)).flip(2)] * 2])
    assert [{key: value.tolist() for key, value in target.items()} for target in targets] == [
        {"boxes": [[6, 5, 9, 10], [0, 0, 12, 5], [3, 1, 6, 2]], "labels": [3, 3, 7], "difficult": [False, True, False]},
        {"boxes": [], "labels": [], "difficult": []},
        {"boxes": [[6, 1, 8, 4]], "labels": [1], "difficult": [False]},
    ]
    assert [target["boxes"].canvas_size for target in targets] == [(10, 12), (4, 8), (4, 8)]


def test_a_dropped_box_takes_its_label_and_difficulty_along(tmp_path):
    record = annotated(encoded_datum(FILES[0], 0), {1: [(0.5, 0.5, 0.5, 0.5)], 2: [(0, 0, 1, 1, True)]})
    [target] = everything(CaffeLMDB(write_lmdb(tmp_path, [record]), T.SanitizeBoundingBoxes()))[1]
    assert (target["labels"].tolist(), target["difficult"].tolist()) == ([2], [True])


def test_caffe2s_labels_may_be_several_or_floats_or_those_of_boxes(tmp_path):
    def targets(name, *records):
        return everything(Caffe2LMDB(write_lmdb(tmp_path / name, [tensors(*record) for record in records])))[1]

    floats = targets("floats", *([{"data_type": FLOAT, "float_data": [n, 0.5]}, {"int32_data": [9]}] for n in (1, 2)))
    assert_equal(floats, torch.tensor([[1, 0.5], [2, 0.5]]))
    assert_equal(
        targets("ragged", [{"int32_data": [1, 2]}], [{"int64_data": [3]}]), [torch.tensor([1, 2]), torch.tensor([3])]
    )
    first, second = targets("boxes", [{"int32_data": [4, 5]}, {"dims": [1, 2, 3, 4, 0, 0, 12, 10]}], [{}, {}])
    assert (first["boxes"].tolist(), first["labels"].tolist()) == ([[1, 2, 4, 6], [0, 0, 12, 10]], [4, 5])
    assert second["boxes"].shape == (0, 4)


def test_bad_records_keep_their_places_and_follow_the_policy(tmp_path):
    good, short = encoded_datum(FILES[0], 5), Datum(channels=3, height=99, width=99, data=b"few")
    bad = [good.SerializeToString()[:-30], short, Datum(float_data=[1]), b"", annotated(good, {1: [(0, 0, 1, 1)]})]
    reader = CaffeLMDB(write_lmdb(tmp_path, [good, *bad, encoded_datum(FILES[1], 6)]))
    with pytest.raises(DecodeError, match=r"data\.mdb, key '00000001_x': a field reaches beyond .*near byte \d+"):
        everything(reader)
    loader = DataLoader(reader, 7, device="cpu", on_error="skip")
    with pytest.warns(UserWarning, match="skipped"):
        assert order_of(loader) == [5, 6]
    for error, cause in zip(loader.errors[1:], ["do not fill", "float_data", "no image", "another kind"], strict=True):
        assert cause in error.cause


def test_other_files_and_a_missing_library_are_named(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"data\.mdb has no images in Caffe's .*Caffe2LMDB"):
        CaffeLMDB(write_caffe2(tmp_path / "two", FILES, LABELS, 1))
    with pytest.raises(ValueError, match=r"data\.mdb has no images in Caffe2's .*CaffeLMDB"):
        Caffe2LMDB(write_caffe(tmp_path / "one", FILES, LABELS, 1))
    with pytest.raises(ValueError, match=r"data\.mdb has no records"):
        CaffeLMDB(write_lmdb(tmp_path / "none", []))
    (tmp_path / "photo").write_bytes(FILES[1])
    with pytest.raises(ValueError, match=r"photo cannot be read as an LMDB database, at its start: .*not an LMDB file"):
        CaffeLMDB(tmp_path / "photo")
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(ImportError, match=r"pip install 'lmdb>="):
        CaffeLMDB(tmp_path / "two")


def test_a_damaged_tree_is_reported_and_never_shorter(tmp_path):
    records = [encoded_datum(bytes([n]) * (900 if n % 4 else 5000), n) for n in range(24)]
    file, rng, reported = write_lmdb(tmp_path, records) / "data.mdb", random.Random(0), 0
    original, page = file.read_bytes(), os.sysconf("SC_PAGE_SIZE")
    for size in (page, 3 * page, len(original) - page - 1):
        file.write_bytes(original[:size])
        with pytest.raises(ValueError, match=r"data\.mdb cannot be read" + (".*cut short" if size > page else "")):
            CaffeLMDB(file)
    keys = [at for at in range(len(original)) if original.startswith(b"000000", at)]
    for _ in range(24):
        contents = bytearray(original)
        at = rng.choice([rng.choice(keys) // page * page + rng.randrange(10, 24), rng.choice(keys) - rng.randrange(9)])
        contents[at] ^= 1 << rng.randrange(8)
        file.write_bytes(contents)
        try:
            assert len(CaffeLMDB(file)) == len(records)
        except ValueError as error:
            assert str(error).startswith(f"{file} cannot be read")
            reported += 1
    assert reported > 8


@pytest.mark.parametrize(
    "sound",
    [
        raw_datum(picture(10, 10), 1000),
        encoded_datum(bytes(300), 2**27 + 12345),
        annotated(encoded_datum(bytes(300), 0), {2: [(0.1, 0.2, 0.3, 0.4, True)], 300: [(0, 0, 1, 1)]}),
        raw_tensors(picture(10, 10), 1000),
        encoded_tensors(bytes(300), 1000),
    ],
)
def test_a_mutated_record_is_reported_or_read_as_protobuf_does(tmp_path, sound):
    kind, original = type(sound), sound.SerializeToString()
    rng, compared = random.Random(0), 0
    with open(tmp_path / "record", "w+b", buffering=0) as file:
        for _ in range(3000):
            record, at = bytearray(original), rng.randrange(-min(len(original) - 298, 60), 12)
            record[at : at + rng.choice([0, 1, 1, 1]) or None] = rng.choice(
                [rng.randbytes(1)] * 5 + [b"", b"\xff" * 11]
            )
            os.pwrite(file.fileno(), record, 0)
            try:
                parse = parse_caffe2 if kind is TensorProtos else parse_caffe
                start, length, _, _, labels, boxes = parse(Wire(file.fileno()), 0, len(record))
                message = kind.FromString(bytes(record))
            except (RecordError, ProtobufError):
                continue
            if kind is TensorProtos:
                image, label = message.protos[:2]
                wanted = b"".join(image.string_data) or image.byte_data
                wanted_labels, labels = (
                    sorted([*label.int32_data, *label.int64_data, *label.float_data]),
                    sorted(labels),
                )
            elif kind is Datum:
                wanted, wanted_labels = message.data, [message.label]
            else:
                found = [(group, each.bbox) for group in message.annotation_group for each in group.annotation]
                wanted, wanted_labels = message.datum.data, [group.group_label or box.label for group, box in found]
                assert list(boxes) == [n for _, b in found for n in (b.xmin, b.ymin, b.xmax, b.ymax, b.difficult)]
            assert (record[start : start + length], list(labels)) == (wanted, wanted_labels)
            compared += 1
    assert 100 < compared < 2500


@pytest.mark.parametrize(("kind", "name"), [(CaffeLMDB, "caffe"), (Caffe2LMDB, "caffe2")])
def test_the_index_is_the_released_one(tmp_path, keeps_indices, kind, name):
    file = shutil.copy(INDICES / f"{name}_v1.mdb", tmp_path)
    fresh, again = kind(file), kind(file)
    [made] = keeps_indices.iterdir()
    np.testing.assert_equal(_cache.read(made)[0], _cache.read(INDICES / f"{name}_v1.npz")[0])
    assert_equal(*((reader[0][0].decode(), reader[0][1]) for reader in (fresh, again)))
