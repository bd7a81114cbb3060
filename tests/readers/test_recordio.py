import gzip
import struct

import numpy as np
import pytest
import torch
from archive_checks import (
    assert_released_index_is_upgraded,
    damaged,
    loaded_targets,
    photos,
    read_or_refuse,
    replace_arrays,
    restamp,
    stored,
)
from archives import MAGIC, face_records, mx_record, write_rec, write_recordio

from torch_rocal import DecodeError
from torch_rocal.readers import RecordIO
from torch_rocal.readers._insightface import find_images

MAGIC_LABEL = struct.unpack("<f", MAGIC)[0]
PLAIN, SPLIT = mx_record(b"plain", 1), mx_record(b"abcd" + MAGIC * 2 + b"e", 2)


def with_comment(file, comment):
    """It starts at a whole word."""
    return file[:2] + b"\xff\xfe" + struct.pack(">H", len(comment) + 4) + b"  " + comment + file[2:]


def test_a_record_written_out_from_the_format(tmp_path):
    header = "00000000 00004040" + "00" * 16
    (tmp_path / "a.rec").write_bytes(bytes.fromhex(f"0a23d7ce 1c000020 {header} 61626364 0a23d7ce 01000060 65000000"))
    assert stored(RecordIO(tmp_path)) == [(b"abcd\x0a\x23\xd7\xcee", 3)]


@pytest.mark.parametrize("index", [True, False])
def test_whole_and_continued_records(tmp_path, index, monkeypatch):
    monkeypatch.setattr("torch_rocal.readers._shards.STEP_SAMPLES", 2)
    files = photos()
    files[1], files[5] = with_comment(files[1], MAGIC), with_comment(files[5], MAGIC * 2 + b"four" + MAGIC)
    reader = RecordIO(write_recordio(tmp_path, files, range(7), 2), index=index)
    assert stored(reader) == list(zip(files, range(7), strict=True))
    labels = loaded_targets(reader, files)
    assert (labels.dtype, labels.tolist()) == (torch.int64, list(range(7)))


@pytest.mark.parametrize(
    "labels", [[0.5, 2], [float("inf"), 1], [MAGIC_LABEL, 0.25], [[1, 2, 3], [4, MAGIC_LABEL, 6]], [[1, 2], [3, 4, 5]]]
)
def test_other_labels_are_floats(tmp_path, labels):
    files = photos(2)
    targets = loaded_targets(RecordIO(write_recordio(tmp_path, files, labels, 2)), files)
    assert [each.tolist() for each in targets] == labels and targets[0].dtype == torch.float32
    assert isinstance(targets, list) == (labels[0] == [1, 2])


def test_records_past_4_gib(tmp_path):
    length, starts = (1 << 29) - 4, []
    with (tmp_path / "a.rec").open("wb") as file:
        for _ in range(9):
            starts.append(file.tell())
            file.write(MAGIC + struct.pack("<I", length))
            file.seek(length, 1)
        starts.append(file.tell())
        file.write(mx_record(photos(1)[0], 8))
    (tmp_path / "a.idx").write_text("".join(f"{n}\t{start}\n" for n, start in enumerate(starts)))
    assert loaded_targets(torch.utils.data.Subset(RecordIO(tmp_path), [9]), photos(1)).tolist() == [8]


def test_dalis_index_file(data, tmp_path):
    index = data / "formats/dali-index-only/recordio/train.idx"
    keys, starts = np.loadtxt(index, int).T
    sizes = np.diff(starts, append=starts[-1] + 40)
    path = write_rec(
        tmp_path / "a.rec", [mx_record(bytes(size - 32), key) for size, key in zip(sizes, keys, strict=True)]
    )
    assert [label for _, label in RecordIO(path, index=index)] == keys.tolist()


def test_the_index_file_must_agree(tmp_path):
    path = write_rec(tmp_path / "a.rec", [PLAIN, SPLIT])
    path.write_bytes(PLAIN)
    with pytest.raises(ValueError, match=r"a\.rec, at byte 40: no record starts here, as .*a\.idx says"):
        RecordIO(path)
    assert len(RecordIO(path, index=False)) == 1
    path.write_bytes(PLAIN + SPLIT + PLAIN)
    with pytest.raises(ValueError, match=f"at byte {40 + len(SPLIT)}: this record is not in"):
        RecordIO(path)
    (tmp_path / "a.idx").write_text("0\t0\n\n1\tx\n")
    with pytest.raises(ValueError, match=r"a\.idx, line 3: expected `key offset`"):
        RecordIO(path)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (PLAIN[:-1], "40: the file is cut short"),
        (SPLIT[:36], "76: the file is cut short"),
        (SPLIT[:36] + PLAIN, "76: the continuation flag 0 is out of place"),
        (SPLIT[36:], "40: the continuation flag 2 is out of place"),
        (bytes(40), "40: .* the magic number is wrong"),
        (MAGIC + bytes(4), "40: the record has 0 bytes, too few for a header"),
        (PLAIN[:8] + b"\xff" * 4 + PLAIN[12:], "40: a record of 29 bytes claims 4294967295 labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_reported_with_its_place(tmp_path, rest, message):
    (tmp_path / "a.rec").write_bytes(PLAIN + rest)
    with pytest.raises(ValueError, match=rf"a\.rec, at byte {message}"):
        RecordIO(tmp_path)


def test_a_compressed_file_is_unpacked(tmp_path):
    path = write_rec(tmp_path / "a.rec", [PLAIN, SPLIT])
    (tmp_path / "b.rec.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert [label for _, label in RecordIO(tmp_path / "b.rec.gz")] == [label for _, label in RecordIO(path)]


def test_a_mutated_file_is_refused_or_has_all_its_samples(tmp_path):
    """The format has no checksum, so that one record may differ."""
    path, refused = write_rec(tmp_path / "a.rec", [PLAIN, SPLIT, PLAIN]), 0
    images = [image for image, _ in stored(RecordIO(path))]
    for mutant in damaged(path.read_bytes(), [0, 40, 76, 84, 96], 600, seed=0):
        if (found := read_or_refuse(path, mutant, lambda path: stored(RecordIO(path)))) is None:
            refused += 1
        else:
            assert sum(image != wanted for (image, _), wanted in zip(found, images, strict=True)) <= 1
    assert 200 < refused < 550


def test_a_released_index_is_upgraded(keeps_indices, tmp_path):
    folder = write_recordio(tmp_path / "data", [b"a", MAGIC + b"b", b"ccc"], [5, [1, 2], 7], 2)

    def check():
        assert [image for image, _ in stored(RecordIO(folder))] == [b"a", MAGIC + b"b", b"ccc"]

    assert_released_index_is_upgraded(keeps_indices, "recordio", check)


def test_zeros_in_the_last_image_are_found_also_behind_a_released_index(keeps_indices, tmp_path):
    path = write_rec(tmp_path / "a.rec", [PLAIN, mx_record(photos(1)[0], 1)])
    RecordIO(path)
    path.write_bytes(path.read_bytes()[:-30] + bytes(30))
    replace_arrays(keeps_indices, lambda index: {key: index[key] for key in index.keys() - {"is_end_checked"}})
    for prepare in (lambda _: None, restamp):
        prepare(keeps_indices)
        with pytest.raises(ValueError, match="at byte 40: zeros have replaced the end of the last record's image"):
            RecordIO(path)


@pytest.mark.parametrize("is_header_last", [True, False])
def test_insightfaces_header_and_identities_are_no_samples(tmp_path, is_header_last):
    files, identities = photos(), [0, 0, 0, 1, 2, 2, 9]
    write_rec(tmp_path / "a.rec", face_records(files[:6], identities[:6], is_header_last))
    write_rec(tmp_path / "b.rec", [mx_record(files[6], 9)])
    labels = loaded_targets(RecordIO(tmp_path), files)
    assert (labels.dtype, labels.tolist()) == (torch.int64, identities)


def test_a_header_may_come_first_and_without_identities(tmp_path):
    path = write_rec(tmp_path / "a.rec", [mx_record(b"", [3, 3]), mx_record(b"a", 4), mx_record(b"b", 5)])
    assert stored(RecordIO(path)) == [(b"a", 4), (b"b", 5)]


@pytest.mark.parametrize(
    "records",
    [face_records([*photos(1), b""], [0, 1], False), [mx_record(photos(1)[0], [0, 1]), mx_record(b"", [1, 1])]],
)
def test_any_other_record_without_an_image_is_a_bad_sample(tmp_path, records):
    reader = RecordIO(write_rec(tmp_path / "a.rec", records))
    assert len(reader) == 2
    with pytest.raises(DecodeError, match="empty"):
        reader[1][0].decode()


def test_keys_too_large_for_a_float_still_tell_images_from_identities():
    images, identities = 2**24 + 2, 3
    lengths, widths = np.ones(images + identities + 1, np.int8), np.ones(images + identities + 1, np.int8)
    lengths[images:], widths[images:] = 0, 2
    labels = np.zeros(images + 2 * (identities + 1), np.float32)
    labels[-2:] = images + 1, len(lengths)
    assert np.array_equal(find_images(lengths, widths, labels), lengths > 0)
