import gzip
import io
import json
import random
import subprocess
import tarfile

import numpy as np
import pytest
import webdataset
from archive_checks import (
    assert_released_index_is_upgraded,
    damaged,
    loaded_targets,
    one_batch,
    photos,
    read_or_refuse,
    replace_arrays,
    restamp,
    stored,
)
from archives import tar_bytes, write_webdataset
from pictures import encode, jpeg, picture

import torch_rocal
from torch_rocal.readers import WebDataset

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")  # webdataset leaves its files open.


@pytest.fixture
def tar(tmp_path):
    def write(members, format=tarfile.USTAR_FORMAT):
        (tmp_path / "a.tar").write_bytes(members if isinstance(members, bytes) else tar_bytes(members, format))
        return tmp_path / "a.tar"

    return write


def samples(count, prefix=""):
    return [part for n in range(count) for part in [(f"{prefix}{n}.cls", b"%d" % n), (f"{prefix}{n}.jpg", b"i%d" % n)]]


def special(name, type, link=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = type, link
    return info


def theirs(*paths):
    return list(webdataset.WebDataset(list(map(str, paths)), shardshuffle=False))


def test_reads_what_webdataset_writes(tmp_path):
    files = photos()
    with webdataset.ShardWriter(str(tmp_path / "s-%02d.tar"), maxcount=3, verbose=0) as writer:
        for n, file in enumerate(files):
            parts = {"cls": n - 2, "json": {"n": [n] * n}, "txt": f"café {n}", "seg.bin": b"\xff" * n}
            writer.write({"__key__": f"v1.0/{n}", "png" if n == 2 else "jpg": file, **parts})
    assert loaded_targets(WebDataset(tmp_path), files).tolist() == list(range(-2, 5))
    targets = loaded_targets(WebDataset(tmp_path / "s-{00..02}.tar", target=["txt", "cls", "json", "seg.bin"]), files)
    expected = theirs(*sorted(tmp_path.iterdir()))
    assert targets.pop("cls").tolist() == [int(each["cls"]) for each in expected]
    decoders = {"txt": bytes.decode, "json": json.loads, "seg.bin": bytes}
    assert targets == {name: [decode(each[name]) for each in expected] for name, decode in decoders.items()}
    assert WebDataset(tmp_path, target="txt")[-1][1] == "café 6"


def test_real_files(data):
    folder = data / "formats/webdataset"
    files = [each["jpg"] for each in theirs(*sorted((folder / "clip-retrieval").iterdir()))]
    assert loaded_targets(WebDataset(folder / "clip-retrieval", target=None), files).tolist() == [-1] * 6
    expected = theirs(folder / "webdataset/sample.tgz")
    labels = loaded_targets(WebDataset(folder / "webdataset"), [each["png"] for each in expected])
    assert labels.tolist() == [int(each["cls"]) for each in expected]


@pytest.mark.parametrize(
    ("format", "prefix"),
    [(tarfile.USTAR_FORMAT, "d" * 140 + "/"), (tarfile.GNU_FORMAT, "é" * 400), (tarfile.PAX_FORMAT, "é =\n" * 200)],
    ids=["ustar", "gnu", "pax"],
)
def test_long_names(tar, format, prefix, monkeypatch):
    monkeypatch.setattr("torch_rocal.readers._shards.STEP_SAMPLES", 2)
    reader = WebDataset(path := tar(samples(5, prefix), format))
    assert stored(reader) == [(b"i%d" % n, n) for n in range(5)]
    assert [image.name for image, _ in reader] == [f"{path} (sample {prefix}{n})" for n in range(5)]


@pytest.mark.parametrize(
    "options", ["--format=v7", "--format=oldgnu -b1", "--format=posix -b126", "-b64", "-b512", "-b2048"]
)
def test_reads_what_gnu_tar_writes(tmp_path, options):
    (tmp_path / "in").mkdir()
    for name, contents in samples(3):
        (tmp_path / "in" / name).write_bytes(contents)
    subprocess.run(["tar", "--sort=name", *options.split(), "-cf", "a.tar", "-C", "in", "."], cwd=tmp_path, check=True)
    assert stored(WebDataset(tmp_path)) == [(b"i0", 0), (b"i1", 1), (b"i2", 2)]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_past_8_gib(tmp_path, format):
    info = tarfile.TarInfo("0.bin")
    info.size = 9 << 30
    with (tmp_path / "a.tar").open("wb") as file:
        file.write(info.tobuf(format))
        file.seek(info.size, io.SEEK_CUR)
        file.write(tar_bytes([("0.jpg", photos(1)[0]), ("0.cls", b"5")]))
    assert loaded_targets(WebDataset(tmp_path), photos(1)).tolist() == [5]


def test_what_is_not_a_sample_is_passed_over(tar):
    litter = [special("d.d", tarfile.DIRTYPE), ("._0.jpg", b"x"), ("README", b"x"), ("__meta__/a.jpg", b"x")]
    assert stored(WebDataset(tar([("0.cls", b" 3\r\n"), *litter, ("0.JPEG", b"i")]))) == [(b"i", 3)]


def test_the_image_is_chosen_by_its_extension(tar):
    path = tar([("0.png", b"png"), ("0.jpg", b"jpg"), ("0.left.img", b"left")])
    assert stored(WebDataset(path, target=None)) == [(b"jpg", -1)]
    assert stored(WebDataset(path, image=["gif", "png", "jpg"], target="jpg")) == [(b"png", b"jpg")]
    assert stored(WebDataset(path, image=".LEFT.img", target=None)) == [(b"left", -1)]


def test_missing_parts(tar):
    a, b = photos(2)
    path = tar([("a.jpg", a), ("b.cls", b"1"), ("c.jpg", b), ("c.cls", b"2"), ("c.txt", b"t"), ("c.json", b"7")])
    with pytest.raises(ValueError, match=r"a\.tar, at byte 0: the sample a has no \.cls, only \.jpg"):
        WebDataset(path)
    with pytest.raises(ValueError, match=r"the sample b has no image, only \.cls"):
        WebDataset(path, target=None)
    with pytest.warns(UserWarning, match="2 samples lack a part"):
        reader = WebDataset(path, on_missing="skip")
    assert stored(reader) == [(b, 2)] and reader[0][0].name.endswith("(sample c)")
    reader = WebDataset(path, target=["cls", "txt", "json", "npy"], on_missing="empty")
    with pytest.raises(torch_rocal.DecodeError, match=r"a\.tar \(sample b\): it has no image"):
        one_batch(reader)
    with pytest.warns(UserWarning, match="no image"):
        targets = loaded_targets(reader, [a, b], on_error="skip")
    assert targets.pop("cls").tolist() == [-1, 2]
    assert targets == {"txt": ["", "t"], "json": [None, 7], "npy": [b"", b""]}


@pytest.mark.parametrize(
    ("part", "bad"),
    [("cls", b"cat"), ("cls", b""), ("cls", b"1.5"), ("cls", b"9" * 20), ("json", b"{"), ("txt", b"\xff")],
)
def test_a_bad_target_is_a_bad_sample(tar, part, bad):
    a, b = photos(2)
    reader = WebDataset(tar([("a.jpg", a), (f"a.{part}", bad), ("b.jpg", b), (f"b.{part}", b"1")]), target=part)
    with pytest.raises(torch_rocal.DecodeError, match=rf"\(sample a\): its \.{part} "):
        reader[0]
    with pytest.warns(UserWarning, match="sample a"):
        assert len(loaded_targets(reader, [b], on_error="skip")) == 1


WHOLE = tar_bytes(samples(3))


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (WHOLE[:4096], "4096: the file is cut short: it has no end marker"),
        (b"", "0: the file is cut short"),
        (WHOLE[:3585], "3072: the file is cut short: the member 1.jpg"),
        (WHOLE[:2048] + bytes(2048) + WHOLE[4096:], "2048: data follows a block of zeros"),
        (WHOLE + bytes(512) + WHOLE, "6144: data follows a block of zeros"),
        (WHOLE[:2048] + bytes(38912), "2048: 38912 bytes follow the last member"),
        (WHOLE[:2048] + bytes(3 << 20), r"2048: \d+ bytes follow the last member"),
        (WHOLE.replace(b"1.jpg", b"7.jpg"), "3072: this is not a tar header"),
        ([*samples(1), ("0.jpg", b"")], "2048: 0.jpg is in its sample twice"),
        ([*samples(1), special("1.jpg", tarfile.LNKTYPE, "9.jpg")], "2048: 1.jpg is a link to 9.jpg, which is no file"),
        ([*samples(1), special("1.jpg", tarfile.SYMTYPE, "/0.jpg")], "2048: 1.jpg is a link to /0.jpg"),
        ([*samples(1), special("1.jpg", tarfile.SYMTYPE, "1.jpg")], "2048: 1.jpg is a link to 1.jpg"),
        ([special("1.jpg", tarfile.GNUTYPE_SPARSE)], "0: 1.jpg is stored sparse"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_reported_with_its_place(tar, file, message):
    with pytest.raises(ValueError, match=rf"a\.tar, at byte {message}"):
        WebDataset(tar(file))


@pytest.mark.parametrize("arguments", [{"image": []}, {"target": "a/b"}, {"target": [1]}, {"on_missing": "ignore"}])
def test_bad_arguments(tar, arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        WebDataset(tar(WHOLE), **arguments)


@pytest.mark.parametrize("version", ["v1.1", "v1.2"])
def test_dalis_index_files(data, tar, version):
    """The tar that they describe is rebuilt from the one that has names, with zeros for contents."""
    folder = data / "formats/dali-index-only/webdataset/legacy_index_formats"
    words = (folder / "v1.2.idx").read_text().split()[2:]
    members = [(name, b"0" * int(size)) for size, name in zip(words[2::4], words[3::4], strict=True)]
    assert len(WebDataset(tar(members), index=folder / f"{version}.idx")) == 47
    with pytest.raises(ValueError, match=r"a\.tar, at byte \d+: the sample on line 48 of .* is not here"):
        WebDataset(tar(members[:-2]), index=folder / f"{version}.idx")


def test_an_index_file_must_agree_with_its_tar(tar, tmp_path):
    lines = [f"cls {2048 * n + 512} 1 a b {n}.cls jpg {2048 * n + 1536} 2 a b {n}.jpg" for n in range(3)]

    def read(*lines, file=WHOLE):
        (tmp_path / "a.idx").write_text("\r\n".join(lines))
        return len(WebDataset(tar(file), index=tmp_path))

    assert read("v1.0 3", *lines) == read("v1.0 3", *lines, file=WHOLE[:6144]) == 3
    for wrong, message in [
        (["v1.0 2", *lines[:2]], "at byte 5632: this image is not in"),
        (["v1.0 4", *lines], "announces 4 samples, but 3 follow"),
        (["v1.0 3", lines[0].replace("1536 2", "1536 3"), *lines[1:]], "the sample on line 2 "),
        (["v1.0 3", "jpg x"], "line 2: expected"),
        (lines, "line 1: expected a version"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(*wrong)
    with pytest.raises(ValueError, match="2 archives but 1 index files"):
        WebDataset([tar(WHOLE)] * 2, index=tmp_path)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_mutated_tar_is_refused_or_has_all_its_samples(tmp_path, format):
    def read(path):
        return stored(WebDataset(path, target=None))

    file, refused = tar_bytes(samples(3, "d" * 110 + "/"), format), 0
    for mutant in damaged(file, range(0, len(file.rstrip(b"\0")), 512), 300, seed=format):
        if (found := read_or_refuse(tmp_path / "a.tar", mutant, read)) is None:
            refused += 1
            continue
        with tarfile.open(tmp_path / "a.tar") as other:
            assert found == [(other.extractfile(each).read(), -1) for each in other if each.name.endswith(".jpg")]
        assert len(found) == 3
    assert 100 < refused < 290


def test_compressed_shards_are_not_overlooked(tmp_path):
    write_webdataset(tmp_path, [b"a"], [0], 1)
    (tmp_path / "x.tar.gz").write_bytes(gzip.compress(WHOLE))
    plain = tmp_path / "plain.bin"
    plain.write_bytes(WHOLE)
    assert len(WebDataset(tmp_path)) == 1 + len(WebDataset(plain))


def test_a_released_index_is_upgraded(keeps_indices, tar):
    path = tar([*samples(2), ("1.txt", b"one"), ("2.png", b"two")])

    def check():
        assert WebDataset(path, target=["cls", "txt"], on_missing="empty")[1][1] == {"cls": 1, "txt": "one"}

    assert_released_index_is_upgraded(keeps_indices, "webdataset", check)


def as_released(index):
    return {key: index[key] for key in index.keys() - {"gathered"}}


def test_a_released_index_of_whole_samples_is_kept_but_its_tars_end_is_checked(keeps_indices, tar):
    path = tar([*samples(2), ("2.cls", b"2"), ("2.jpg", photos(1)[0])])
    WebDataset(path)
    replace_arrays(keeps_indices, lambda index: as_released(index) | {"labels": index["labels"] + 10})
    assert [label for _, label in WebDataset(path)] == [10, 11, 12]
    replace_arrays(keeps_indices, as_released)
    tar(zeroed(path.read_bytes(), 30))
    restamp(keeps_indices)
    with pytest.raises(ValueError, match=r"zeros have replaced the end of 2\.jpg"):
        WebDataset(path)


def test_a_released_index_that_lacks_parts_is_made_again(keeps_indices, tar):
    path = tar([("a.jpg", b"a"), ("b.jpg", b"b"), ("b.cls", b"2"), ("a.cls", b"1")])
    WebDataset(path, on_missing="empty")
    replace_arrays(keeps_indices, lambda index: as_released(index) | {"labels": np.array([[-1], [2]])})
    assert stored(WebDataset(path, on_missing="empty")) == [(b"a", 1), (b"b", 2)]


def zeroed(file, count):
    """With zeros over that many more of its last bytes."""
    return file[: len(file.rstrip(b"\0")) - count].ljust(len(file), b"\0")


def with_thumbnail(file):
    return file[:2] + b"\xff\xe1" + (len(file) + 2).to_bytes(2, "big") + file + file[2:]


LAST_MEMBERS = {
    "jpg": jpeg(40, 40),
    "jpeg": with_thumbnail(jpeg(40, 40)),
    "png": encode(picture(9, 9), "PNG"),
    "gif": encode(picture(9, 9), "GIF"),
    "txt": b"a caption of some length",
    "json": b'{"a caption": "of some length"}',
}


@pytest.mark.parametrize("ending", LAST_MEMBERS)
@pytest.mark.parametrize("after", [b"", tar_bytes(samples(4)[2:])], ids=["alone", "joined"])
def test_zeros_that_begin_inside_the_last_member_are_found(tar, ending, after):
    file = tar_bytes([*samples(1), (f"0.extra.{ending}", LAST_MEMBERS[ending])])
    assert len(WebDataset(tar(file + after))) == (4 if after else 1)
    with pytest.raises(ValueError, match=rf"at byte 2048: zeros have replaced the end of 0\.extra\.{ending}"):
        WebDataset(tar(zeroed(file, 20) + after))


@pytest.mark.parametrize(
    ("ending", "contents"),
    [
        *((ending, LAST_MEMBERS[ending] + bytes(700)) for ending in ("jpg", "jpeg", "png", "gif")),
        ("npy", bytes(2000)),
        ("txt", "caption".encode("utf-16")),
        ("txt", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_last_member_may_end_in_zeros_of_its_own(tar, ending, contents):
    assert len(WebDataset(tar([*samples(1), (f"0.extra.{ending}", contents)]))) == 1


def test_zeros_over_any_tail_longer_than_a_record_are_found(tar):
    file = tar_bytes(part for n in range(14) for part in [(f"{n}.cls", b"1"), (f"{n}.jpg", jpeg(40, 40, n))])
    for start in range(0, len(file) - 11264, 256):
        with pytest.raises(ValueError, match=r"a\.tar"):
            WebDataset(tar(file[:start].ljust(len(file), b"\0")))


@pytest.mark.parametrize("padding", [20 * 512, 512])
def test_tars_joined_with_cat_give_all_their_samples(tar, padding, monkeypatch):
    monkeypatch.setattr("torch_rocal.readers._shards.STEP_SAMPLES", 2)
    monkeypatch.setattr(tarfile, "RECORDSIZE", padding)
    path = tar(b"".join(tar_bytes(samples(count)) for count in (2, 5, 3)))
    assert stored(WebDataset(path)) == [(b"i%d" % n, n) for count in (2, 5, 3) for n in range(count)]


@pytest.mark.parametrize("format", ["gnu", "posix"])
def test_links_give_what_they_lead_to(tmp_path, format):
    folder, files = tmp_path / "in" / ("d" * 120), photos(2)
    (folder / "sub").mkdir(parents=True)
    for name, contents in {"1.jpg": files[0], "1.cls": b"1", "2.cls": b"2", "sub/4.jpg": files[1]}.items():
        (folder / name).write_bytes(contents)
    for name, target in {"2.jpg": "1.jpg", "3.cls": "2.cls"}.items():
        (folder / name).hardlink_to(folder / target)
    for name, target in {"3.jpg": "sub/4.jpg", "sub/4.cls": "../3.cls", "0.jpg": "./3.jpg", "0.cls": "1.cls"}.items():
        (folder / name).symlink_to(target)
    subprocess.run(["tar", "--sort=name", "-H", format, "-cf", "a.tar", "-C", "in", "."], cwd=tmp_path, check=True)
    assert loaded_targets(WebDataset(tmp_path), [files[n] for n in (1, 0, 0, 1, 1)]).tolist() == [1, 1, 2, 2, 2]


def test_a_hard_link_leads_to_the_member_before_it(tar):
    link = special("b.jpg", tarfile.LNKTYPE, "a.jpg")
    path = tar([("a.jpg", b"first"), link, ("a.jpg", b"second")])
    assert stored(WebDataset(path, target=None)) == [(b"first", -1), (b"first", -1), (b"second", -1)]


@pytest.mark.parametrize("on_missing", ["raise", "skip", "empty"])
def test_the_parts_of_a_sample_may_lie_apart(tar, on_missing):
    members = [*samples(30), *((f"{n}.png", b"a mask") for n in range(30))]
    random.shuffle(members)
    assert sorted(stored(WebDataset(tar(members), on_missing=on_missing))) == sorted((b"i%d" % n, n) for n in range(30))


def test_a_key_that_is_used_again_lends_no_parts(tar):
    path = tar([("0.jpg", b"unlabelled"), ("1.cls", b"1"), ("1.jpg", b"i1"), *samples(1)])
    assert stored(WebDataset(path, on_missing="empty")) == [(b"unlabelled", -1), (b"i1", 1), (b"i0", 0)]
