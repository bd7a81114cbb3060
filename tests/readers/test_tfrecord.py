import gzip
import struct
import zlib

import numpy as np
import pytest
import tfrecord
import torch
from archive_checks import (
    assert_released_index_is_upgraded,
    damaged,
    loaded_targets,
    one_batch,
    photos,
    read_or_refuse,
    stored,
)
from archives import example, tf_record, write_tfrecord
from pictures import assert_same, pillow_pixels
from tfrecord.tools.tfrecord2idx import create_index

from torch_rocal import DataLoader, DecodeError
from torch_rocal import transforms as T
from torch_rocal.readers import TFRecord

IMAGE, LABEL = "image/encoded", "image/class/label"
SIDES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
RECORDS = [tf_record(example({IMAGE: [b"image %d" % n], LABEL: [300 * n], "other": [0.5]})) for n in range(1, 4)]
WHOLE, SIZE = b"".join(RECORDS), len(RECORDS[0])


@pytest.fixture
def file(tmp_path):
    def write(*records):
        framed = [each if isinstance(each, bytes) else tf_record(example(each)) for each in records]
        (tmp_path / "a.tfrecord").write_bytes(b"".join(framed))
        return tmp_path / "a.tfrecord"

    return write


def theirs(path):
    records = tfrecord.reader.tfrecord_iterator(str(path))
    return [tfrecord.example_pb2.Example.FromString(bytes(each)).features.feature for each in records]


def field(number, contents):
    return bytes([number << 3 | 2, len(contents)]) + contents


def test_reads_what_tfrecord_writes(tmp_path, monkeypatch):
    monkeypatch.setattr("torch_rocal.readers._shards.STEP_SAMPLES", 2)
    files, labels = photos(), [0, -1, 2**40, 127, 128, 5, 6]
    for shard, share in enumerate([range(5), range(5, 7)]):
        writer = tfrecord.TFRecordWriter(str(tmp_path / f"train-{shard:05}-of-00002"))
        for n in share:
            writer.write({"name": (b"x" * 999, "byte"), "jpeg": (files[n], "byte"), "y": (labels[n], "int")})
        writer.close()
    reader = TFRecord(tmp_path, features={"image": "jpeg", "label": "y"}, check_crc=True)
    assert loaded_targets(reader, files).tolist() == labels
    assert stored(TFRecord(tmp_path / "train-*", features={"image": "jpeg", "label": None})) == [(f, -1) for f in files]


@pytest.mark.parametrize("workers", [0, 1])
def test_real_boxes(data, workers):
    folder = data / "formats/tfrecord/datumaro"
    expected = [each for path in sorted(folder.iterdir()) for each in theirs(path)]
    images, targets = one_batch(
        TFRecord(folder / "*.tfrecord", T.RandomHorizontalFlip(1), boxes=True), num_workers=workers
    )
    assert_same(images, [pillow_pixels(each[IMAGE].bytes_list.value[0]).flip(-1) for each in expected])
    assert [len(target["labels"]) for target in targets] == [0, 3, 1]
    for target, each in zip(targets, expected, strict=True):
        width, height = (each[f"image/{name}"].int64_list.value[0] for name in ("width", "height"))
        left, top, right, bottom = (torch.tensor(each[side].float_list.value) for side in SIDES)
        boxes = torch.stack([(1 - right) * width, top * height, (1 - left) * width, bottom * height], 1)
        assert torch.equal(target["boxes"], boxes) and target["boxes"].canvas_size == (height, width)
        assert target["labels"].tolist() == list(each["image/object/class/label"].int64_list.value)


@pytest.mark.parametrize("name", ["example", "sequence_example"])
def test_real_files_of_other_features(data, name):
    path = data / f"formats/tfrecord/torchdata/{name}.tfrecord"
    reader = TFRecord(path, features={"image": "x_byte", "label": None}, check_crc=True)
    assert stored(reader) == [(each["x_byte"].bytes_list.value[0], -1) for each in theirs(path)]


def test_boxes_under_other_names(file):
    features = {
        IMAGE: photos(1),
        "y": [4],
        **dict(zip(["x0", *SIDES[1:]], [[0.25], [0.5], [0.75], [1.0]], strict=True)),
    }
    _, target = TFRecord(file(features), boxes=True, features={"label": "y", "xmin": "x0"})[0]
    assert (target["boxes"].tolist(), target["labels"].tolist()) == ([[6, 8, 18, 16]], [4])


def test_unpacked_numbers_and_fields_in_any_order(file):
    label = field(2, field(3, b"\x08\x07")) + field(1, LABEL.encode())
    sides = [field(1, side.encode()) + field(2, field(2, b"\x0d" + struct.pack("<f", 0.5))) for side in SIDES]
    entries = b"".join(field(1, field(1, entry)) for entry in [label, *sides])
    path = file(tf_record(example({IMAGE: photos(1), LABEL: [1]}) + b"\x18\x01" + entries))
    assert TFRecord(path)[0][1] == theirs(path)[0][LABEL].int64_list.value[0] == 7
    assert TFRecord(path, boxes=True, features={"label": None})[0][1]["boxes"].tolist() == [[12, 8, 12, 8]]


HUGE = struct.pack("<Q", 2**63 + 5)
BOX = {IMAGE: [b"i"], "image/object/class/label": [1], **{side: [0.5] for side in SIDES}}


@pytest.mark.parametrize(
    ("record", "boxes", "message"),
    [
        (RECORDS[1][:-1], False, "the file is cut short"),
        (RECORDS[1][:5], False, "the file is cut short"),
        (bytes(40), False, "the checksum of its length is wrong"),
        (HUGE + tfrecord.TFRecordWriter.masked_crc(HUGE) + bytes(9), False, f"the record has {2**63 + 5} bytes"),
        ({"jpeg": [b"i"], LABEL: [1]}, False, "no feature image/encoded; .*jpeg"),
        ({IMAGE: [b"i"]}, False, "no feature image/class/label"),
        ({IMAGE: [b"i"], LABEL: [1, 2]}, False, "label has 2 values, not one"),
        ({IMAGE: [b"i"], LABEL: [b"cat"]}, False, "label holds names, but earlier records have integers"),
        ({IMAGE: [b"i"], LABEL: [0.5]}, False, "label holds floats, not integers"),
        (RECORDS[1].replace(b"encoded", b"encodee"), False, "the record's checksum is wrong"),
        (BOX | {SIDES[2]: [0.5, 0.5]}, True, "xmax has 2 values, but .*xmin has 1"),
        (BOX | {SIDES[1]: [float("nan")]}, True, "ymin is not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_reported_with_its_place(file, record, boxes, message):
    with pytest.raises(ValueError, match=rf"a\.tfrecord, at byte {SIZE}: .*{message}"):
        TFRecord(file(RECORDS[0], record), boxes=boxes)


def test_the_checksum_is_checked_while_indexing_on_request(file):
    image = np.random.bytes(700_001)
    record = tf_record(example({IMAGE: [image], LABEL: [1]}))
    assert stored(TFRecord(file(record), check_crc=True)) == [(image, 1)]
    path = file(RECORDS[0], record.replace(image[600_000:][:8], bytes(8)))
    assert len(TFRecord(path)) == 2
    with pytest.raises(ValueError, match=f"at byte {SIZE}: the record's checksum is wrong"):
        TFRecord(path, check_crc=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": {IMAGE: "x"}}, "takes the keys 'image', 'label', not"),
        ({"features": {"xmin": "x"}}, "since boxes=False"),
        ({"features": {"image": None}}, "must be the name of a feature"),
        ({"boxes": True}, "no record in .* has boxes"),
    ],
)
def test_bad_arguments(file, arguments, message):
    with pytest.raises(ValueError, match=message):
        TFRecord(file(WHOLE), **arguments)


def test_gzip_is_unpacked_whatever_the_name_and_zlib_gets_advice(file):
    assert len(TFRecord(file(gzip.compress(WHOLE)))) == 3
    with pytest.raises(ValueError, match="unpack it: pigz -dc"):
        TFRecord(file(zlib.compress(WHOLE)))


def test_an_index_file_reveals_a_cut_between_records(file, tmp_path):
    create_index(str(file(WHOLE)), str(tmp_path / "a.idx"))
    assert len(TFRecord(tmp_path, index=tmp_path)) == 3
    with pytest.raises(ValueError, match=f"at byte {2 * SIZE}: no record starts here"):
        TFRecord(file(*RECORDS[:2]), index=tmp_path / "a.idx")


def test_dalis_index_file(data, file):
    index = data / "formats/dali-index-only/tfrecord/train.idx"
    frame = len(tf_record(example({IMAGE: [bytes(20_000)]}))) - 20_000
    path = file(*({IMAGE: [bytes(size - frame)]} for size in np.loadtxt(index, int)[:, 1]))
    assert len(TFRecord(path, features={"label": None}, index=index)) == 47


def test_a_mutated_file_is_refused_or_read_as_protobuf_reads_it(tmp_path):
    path, refused = tmp_path / "a.tfrecord", 0
    for mutant in damaged(WHOLE, range(0, len(WHOLE), SIZE), 300, seed=0):
        checked = read_or_refuse(path, mutant, lambda path: stored(TFRecord(path, check_crc=True)))
        assert checked is None or WHOLE.startswith(mutant)
    for payload in damaged(RECORDS[0][12:-4], range(SIZE - 16), 700, seed=1):
        if (found := read_or_refuse(path, tf_record(payload), lambda path: stored(TFRecord(path)))) is None:
            refused += 1
        elif b"other" in payload and payload.endswith(RECORDS[0][-14:-4]):  # Features that are not used are not parsed.
            (features,) = theirs(path)
            assert found == [(*features[IMAGE].bytes_list.value, *features[LABEL].int64_list.value)]
    assert 300 < refused < 650


def test_a_released_index_is_upgraded_and_its_records_checked(keeps_indices, tmp_path):
    folder = write_tfrecord(tmp_path / "data", [b"a", b"bb", b"ccc"], [5, 300, 7], 2)

    def check():
        assert stored(TFRecord(folder)) == [(b"a", 5), (b"bb", 300), (b"ccc", 7)]

    assert_released_index_is_upgraded(keeps_indices, "tfrecord", check)


def flipped(record, at):
    return record[:at] + bytes([record[at] ^ 1]) + record[at + 1 :]


@pytest.mark.parametrize("size", [0, 3071 - 30, 3072, 6200, 100_003])
def test_checksums_of_any_length_agree_with_another_librarys(file, size):
    images = [np.random.bytes(size + extra) for extra in range(16)]
    reader = TFRecord(file(*({IMAGE: [image], LABEL: [1]} for image in images)))
    assert stored(reader) == [(image, 1) for image in images]


@pytest.mark.parametrize(
    "image", [photos(1)[0], photos(3)[2], photos(1)[0] + bytes(600_000)], ids=["jpeg", "png", "long"]
)
@pytest.mark.parametrize("place", ["image", "label", "other", "checksum"])
def test_a_flipped_bit_makes_a_bad_sample(file, image, place):
    record = tf_record(example({IMAGE: [image], LABEL: [77], "z": [b"other"]}))
    places = {"image": record.index(image) + len(image) - 20, "label": record.index(b"\x0a\x01\x4d") + 2}
    at = (places | {"other": record.index(b"other"), "checksum": len(record) - 1})[place]
    reader = TFRecord(file(record, flipped(record, at), record, flipped(record, at)))
    with pytest.raises(DecodeError, match=rf"record at byte {len(record)}\): the record's checksum is wrong"):
        reader[1]
    loader = DataLoader(reader, 4, device="cpu", on_error="skip")
    with pytest.warns(UserWarning, match="checksum is wrong"):
        [(_, labels)] = loader
    assert labels.tolist() == [77, 77] and len(loader.errors) == 2
    assert loader.stats()["decoded_on_host"] == (2 if image.startswith(b"\x89PNG") else 0)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_flipped_bit_in_a_box_makes_a_bad_sample(file, workers):
    record = tf_record(example(BOX | {IMAGE: photos(1), SIDES[0]: [0.125]}))
    reader = TFRecord(file(record, flipped(record, record.index(struct.pack("<f", 0.125)) + 2)), boxes=True)
    with pytest.raises(DecodeError, match="checksum is wrong"):
        one_batch(reader, num_workers=workers)


TEXT, OBJECT_TEXT = "image/class/text", "image/object/class/text"


def write_named(folder, *shards, feature=TEXT):
    for number, names in enumerate(shards):
        records = [tf_record(example({IMAGE: [b"i"], feature: [name.encode()]})) for name in names]
        (folder / f"{number}.tfrecord").write_bytes(b"".join(records))
    return folder


def objects(*names):
    sides = {side: [0.5] * len(names) for side in SIDES}
    return {IMAGE: photos(1), **({OBJECT_TEXT: list(names), **sides} if names else {})}


@pytest.mark.parametrize("feature", [TEXT, LABEL])
def test_names_are_numbered_in_sorted_order_over_all_shards(tmp_path, keeps_indices, monkeypatch, feature):
    monkeypatch.setattr("torch_rocal.readers._shards.STEP_SAMPLES", 2)
    write_named(tmp_path, ["fox", "dog", "fox"], ["cafe\u0301", "dog", "caf\xe9"], feature=feature)
    for reader in (TFRecord(tmp_path), TFRecord(tmp_path)):
        assert reader.classes == ["caf\xe9", "dog", "fox"] and reader.class_to_idx["fox"] == 2
        assert [label for _, label in reader] == [2, 1, 2, 0, 1, 0]


def test_given_classes_number_the_names_whatever_numbers_are_stored(file):
    path = file(*({IMAGE: [b"i"], LABEL: [7], TEXT: [name]} for name in (b"dog", b"fox")))
    assert [label for _, label in TFRecord(path)] == [7, 7] and TFRecord(path).classes == []
    assert [label for _, label in TFRecord(path, classes=["fox", "cat", "dog"])] == [2, 0]
    with pytest.raises(ValueError, match=r"a\.tfrecord has the class 'dog', which is not among the 1 given"):
        TFRecord(path, classes=["fox"])
    with pytest.raises(ValueError, match="are not names, but `classes` is given"):
        TFRecord(path, classes=["fox"], features={"label": LABEL})


def test_the_names_of_objects_count_from_one(file):
    empty = tfrecord.example_pb2.Example.FromString(example(objects(b"cat")))
    empty.features.feature["image/object/class/label"].int64_list.SetInParent()
    path = file(objects(b"dog", b"cat", b"dog"), objects(), tf_record(empty.SerializeToString()))
    reader = TFRecord(path, boxes=True)
    assert reader.classes == ["__background__", "cat", "dog"]
    assert [target["labels"].tolist() for target in one_batch(reader)[1]] == [[2, 1, 2], [], [1]]
    assert TFRecord(path, boxes=True, classes=["dog", "cat"])[0][1]["labels"].tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match=r"class/text has 2 values, but .*xmin has 1"):
        TFRecord(file(objects(b"a") | {OBJECT_TEXT: [b"a", b"b"]}), boxes=True)


def test_names_and_numbers_cannot_be_mixed(tmp_path, file, monkeypatch):
    file(WHOLE)
    with pytest.raises(ValueError, match=r"labels in .*a\.tfrecord are not names, but .*0\.tfrecord has only names"):
        TFRecord(write_named(tmp_path, ["cat"]))
    monkeypatch.setattr("torch_rocal.readers._shards.STEP_SAMPLES", 3)
    with pytest.raises(ValueError, match="integers as labels in some records, and only names in others"):
        TFRecord(file(WHOLE, {IMAGE: [b"i"], TEXT: [b"cat"]}))


def test_a_damaged_name_does_not_become_a_class(tmp_path):
    path = write_named(tmp_path, ["cat", "cat", "dog"]) / "0.tfrecord"
    path.write_bytes(path.read_bytes().replace(b"cat", b"bat", 1))
    with pytest.raises(ValueError, match="at byte 0: the record's checksum is wrong"):
        TFRecord(path)


def test_joined_readers_merge_their_names(tmp_path):
    for name, names in {"a": [b"dog", b"cat"], "b": [b"fox", b"dog"]}.items():
        (tmp_path / name).write_bytes(tf_record(example(objects(*names))))
    both = TFRecord(tmp_path / "a", boxes=True) + TFRecord(tmp_path / "b", boxes=True)
    assert both.classes == ["__background__", "cat", "dog", "fox"]
    assert [target["labels"].tolist() for target in one_batch(both)[1]] == [[2, 1], [3, 2]]


def test_a_file_whose_tail_is_zeros_is_refused(file):
    record = tf_record(example({IMAGE: photos(1), LABEL: [1]}))
    with pytest.raises(ValueError, match=f"at byte {len(record)}: "):
        TFRecord(file(record, bytes(len(record))))
