import json
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from archives import example, tar_bytes, tf_record, write_recordio, write_tfrecord, write_webdataset
from pictures import encode, jpeg, picture, write_folder
from sounds import wave, with_ffmpeg, with_soundfile
from stores import write_caffe, write_caffe2
from tables import write_parquet
from videos import remux, write_video

from torch_rocal._cli import samples, survey
from torch_rocal._cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

FILES = [jpeg(16, 24), jpeg(16, 24, 1), b"no image", jpeg(32, 8)]


@pytest.fixture
def check(capsys):
    def check(*arguments):
        status = main(["check", *map(str, arguments), "--json"])
        result = json.loads(capsys.readouterr().out)
        assert status == bool(result["bad"])
        return result

    return check


@pytest.fixture
def mixed(tmp_path):
    whole = jpeg(48, 64, quality=95)
    scan = whole.index(b"\xff\xda") + 14
    files = [
        jpeg(16, 24),
        jpeg(16, 24, subsampling="4:4:4", progressive=True),
        jpeg(40, 8, mode="L"),
        encode(picture(16, 24, mode="RGBA"), "TIFF"),
        whole[: scan + 400] + whole[scan + 900 :],
        whole[:-500],
        b"",
    ]
    return write_folder(tmp_path, files)


def test_it_reports_formats_sizes_damage_and_bad_files(check, mixed, tmp_path, device):
    result = check(tmp_path, "--device", device)
    assert (result["samples"], result["device"]) == (7, str(device))
    assert result["formats"] == dict.fromkeys(
        ["JPEG, YCbCr 4:2:0", "progressive JPEG, YCbCr 4:4:4", "JPEG, grey", "TIFF, RGBA", "JPEG, RGB"], 1
    )
    assert result["sizes"]["height"] == {"min": 16, "median": 16, "max": 48}
    assert result["sizes"]["width"] == {"min": 8, "median": 24, "max": 64}
    assert result["sizes"]["common"][0] == {"height": 16, "width": 24, "count": 3}
    assert (result["decoded_on_device"], result["decoded_on_host"], result["host_share"]) == (3, 2, 0.4)
    assert result["host_reasons"] == {"not a JPEG or a PNG": 1, "damaged data": 1}
    assert result["damaged"] == [str(mixed[4])]
    assert [each["sample"] for each in result["bad"]] == [str(mixed[5]), str(mixed[6])]
    assert "truncated" in result["bad"][0]["cause"] and result["bad"][1]["cause"] == "the file is empty"


def test_the_text_has_the_same_findings(mixed, tmp_path, capsys):
    assert main(["check", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert "3   60.0%  16 x 24" in printed.out and "Need the host's decoder: 2 of 5 (40.0%)" in printed.out
    assert f"takes them\n  {mixed[4]}\n" in printed.out and f"  {mixed[6]}: the file is empty\n" in printed.out
    assert printed.err == "torch-rocal check: error: bad samples: 2 of 7\n"


def test_no_bad_file_goes_unlisted_however_many_come_in_a_row(check, tmp_path):
    (tmp_path / "good.jpg").write_bytes(FILES[0])
    names = [f"{number}.jpg" for number in range(1100)]
    (tmp_path / "list.txt").write_text("\n".join([*names, "good.jpg"]))
    result = check(tmp_path / "list.txt")
    assert result["bad"] == [{"sample": str(tmp_path / name), "cause": "No such file or directory"} for name in names]
    assert result["decoded_on_device"] == 1


def test_large_images_are_decoded_a_few_at_a_time(check, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "FIRST_BATCH", 1)
    monkeypatch.setattr(survey, "BATCH_PIXELS", 3 * 16 * 24 + 3)
    monkeypatch.setattr(survey, "DEVICE_BYTES", 1)
    counts, start = [], survey.Survey._start
    monkeypatch.setattr(survey.Survey, "_start", lambda self, inputs: counts.append(len(inputs)) or start(self, inputs))
    write_folder(tmp_path, FILES[:1] * 20)
    assert check(tmp_path)["decoded_on_device"] == sum(counts) == 20
    assert max(counts) == 3


def write_list(folder, files, labels, shards):
    paths = write_folder(folder, files)
    (folder / "list.csv").write_text("".join(f"{path},{label}\n" for path, label in zip(paths, labels, strict=True)))
    return folder / "list.csv"


@pytest.mark.parametrize(
    ("write", "reader"),
    [
        (write_list, "FileList"),
        (write_webdataset, "WebDataset"),
        (write_tfrecord, "TFRecord"),
        (write_recordio, "RecordIO"),
        (write_parquet, "Parquet"),
        (write_caffe, "CaffeLMDB"),
        (write_caffe2, "Caffe2LMDB"),
    ],
)
def test_the_format_is_told_from_the_path(check, tmp_path, write, reader):
    path = write(tmp_path / "data", FILES, [0, 1, 2, 3], 1 if "LMDB" in reader else 2)
    result = check(path[0] if isinstance(path, list) else path)
    assert result["dataset"].startswith(f"{reader}(")
    assert (result["samples"], result["decoded_on_device"], len(result["bad"]), result["unlabelled"]) == (4, 3, 1, 0)


def test_patterns_and_single_files_are_taken(check, tmp_path):
    write_webdataset(tmp_path, FILES, [0, 1, 2, 3], 4)
    (tmp_path / "cover.jpg").write_bytes(FILES[0])
    assert check(tmp_path)["samples"] == 4
    assert check(tmp_path / "shard-{0000..0001}.tar")["samples"] == 2
    assert check(tmp_path / "cover.jpg")["formats"] == {"JPEG, YCbCr 4:2:0": 1}


def test_a_tars_incomplete_samples_are_listed_and_counted(check, tmp_path):
    members = [("a.cls", b"1"), ("a.jpg", FILES[0]), ("b.cls", b"2"), ("c.jpg", FILES[0])]
    (tmp_path / "x.tar").write_bytes(tar_bytes(members))
    result = check(tmp_path / "x.tar")
    assert result["bad"] == [{"sample": f"{tmp_path / 'x.tar'} (sample b)", "cause": "it has no image"}]
    assert result["unlabelled"] == 1


def test_records_with_boxes_or_without_labels_are_taken(check, tmp_path):
    boxes = {f"image/object/bbox/{side}": [0.5] for side in ("xmin", "ymin", "xmax", "ymax")}
    (tmp_path / "boxes.tfrecord").write_bytes(tf_record(example({"image/encoded": FILES[:1], **boxes})))
    (tmp_path / "bare.tfrecord").write_bytes(tf_record(example({"image/encoded": FILES[:1]})))
    assert check(tmp_path / "boxes.tfrecord")["decoded_on_device"] == 1
    assert check(tmp_path / "bare.tfrecord")["unlabelled"] == 1
    (tmp_path / "named.tfrecord").write_bytes(
        tf_record(example({"image/encoded": FILES[:1], "image/class/text": [b"a"]}))
    )
    assert check(tmp_path / "named.tfrecord")["unlabelled"] == 0


def test_raw_pixels_and_arrays_are_read(check, tmp_path):
    records = np.ones((3, 3073), np.uint8)
    records[1, 0] = 10
    records.tofile(tmp_path / "test_batch.bin")
    result = check(tmp_path / "test_batch.bin")
    assert result["formats"] == {"raw pixels, 3-channel uint8": 2} and "record 1" in result["bad"][0]["sample"]
    for name, shape in {"image0": (5, 7, 3), "image1": (5, 7, 3), "plain": (9,)}.items():
        np.save(tmp_path / name, np.zeros(shape, np.float32))
    (tmp_path / "image1.npy").write_bytes((tmp_path / "image1.npy").read_bytes()[:-1])
    result = check(tmp_path / "image*.npy")
    assert result["sizes"]["common"] == [{"height": 5, "width": 7, "count": 1}]
    assert [each["sample"] for each in result["bad"]] == [str(tmp_path / "image1.npy")]
    assert check(tmp_path / "plain.npy")["formats"] == {"1-D array of float32": 1}


def test_cocos_images_are_found_and_compared_with_their_annotations(check, tmp_path, capsys):
    for folder in ("annotations", "val2017"):
        (tmp_path / folder).mkdir()
    for number, file in enumerate([jpeg(16, 24), jpeg(24, 16)]):
        (tmp_path / "val2017" / f"{number}.jpg").write_bytes(file)
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 16, "width": 24} for n in range(3)]
    objects = [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5], "segmentation": [[1, 1, 6, 1, 6, 6]]}]
    file = tmp_path / "annotations" / "instances_val2017.json"
    file.write_text(json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1, "name": "cat"}]}))
    turned, missing = check(file)["bad"]
    assert turned["sample"].endswith("val2017/1.jpg") and "its annotations are for (16, 24)" in turned["cause"]
    assert missing["cause"] == "No such file or directory"
    (tmp_path / "val2017").rename(tmp_path / "elsewhere")
    assert main(["check", str(file)]) == 1
    assert "name their folder with --root" in capsys.readouterr().err
    assert len(check(file, "--root", tmp_path / "elsewhere")["bad"]) == 2


def test_sounds_are_decoded_from_folders_and_lists(check, tmp_path, capsys):
    (tmp_path / "a.wav").write_bytes(with_soundfile(wave(8000), 8000))
    (tmp_path / "b.flac").write_bytes(with_soundfile(wave(4000, 2), 16000, "FLAC"))
    (tmp_path / "c.wav").write_bytes(with_soundfile(wave(8000), 8000)[:-999])
    with_ffmpeg(tmp_path / "d.m4a", wave(8192))
    result = check(tmp_path)
    assert list(result["formats"]) == [
        ".wav, 8000 Hz, 1-channel",
        ".flac, 16000 Hz, 2-channel",
        ".m4a, 16000 Hz, 1-channel",
    ]
    assert result["host_reasons"] == {"sound": 2, "sound, by FFmpeg, which is slower": 1}
    assert result["bad"] == [{"sample": str(tmp_path / "c.wav"), "cause": "the file is cut short"}]
    (tmp_path / "list.csv").write_text("a.wav,yes\nb.flac,no\nb.flac,no\n")
    assert check(tmp_path / "list.csv")["durations"] == {"min": 0.25, "median": 0.25, "max": 1, "total": 1.5}
    (tmp_path / "list.txt").write_text("a.wav gate number 9\nb.flac 12\n")
    assert check(tmp_path / "list.txt")["samples"] == 2
    for name in ("manifest.json", "manifest.jsonl"):
        (tmp_path / name).write_text('{"audio_filepath": "a.wav", "offset": 0.25, "duration": 0.5, "text": "yes"}\n')
        assert check(tmp_path / name)["durations"]["total"] == 0.5
    assert main(["check", str(tmp_path / "a.wav")]) == 0
    assert "Durations: 1 to 1 s" in capsys.readouterr().out
    assert main(["preview", str(tmp_path), "-o", str(tmp_path / "grid.png")]) == 1
    assert "has sounds" in capsys.readouterr().err


def test_every_frame_of_every_video_is_decoded(check, own_module, tmp_path):
    def spoil_last(packets):
        spoilt = av.Packet(bytes(packets[-1])[:5] + b"\xff" * (packets[-1].size - 5))
        spoilt.pts, spoilt.dts, spoilt.time_base = packets[-1].pts, packets[-1].dts, packets[-1].time_base
        return [*packets[:-1], spoilt]

    good = write_video(tmp_path / "videos" / "good.mp4", 50, options={"bf": "0"})
    write_video(tmp_path / "videos" / "short.mkv", 5, (16, 32), format="yuv444p")
    spoilt, empty = remux(good, good.with_name("spoilt.mp4"), spoil_last), good.with_name("empty.mp4")
    empty.touch()
    own_module(
        "from torch_rocal import readers\n"
        "clips = readers.Video('videos', 2, 1, fps=5, random_clip=True, on_short='pad').shard(0, 2)"
    )
    for name in ("videos", "mine:clips"):
        result = check(name)
        assert (result["samples"], result["formats"]) == (4, {".mp4, yuv420p": 2, ".mkv, yuv444p": 1})
        assert result["durations"] == {"min": 0.2, "median": 2, "max": 2, "total": 4.2}
        assert result["sizes"]["height"] == {"min": 16, "median": 32, "max": 32}
        assert [each["sample"] for each in result["bad"]] == [str(empty), str(spoilt)]
        assert result["bad"][1]["cause"].count("frame 49") == 1
    assert check("videos/*.mp4")["dataset"].startswith(f"Video(['{empty}', ...]: ")
    Path("list.txt").write_text("spoilt.mp4 0 0 1\nabsent.mp4 1\n")
    result = check("list.txt", "--root", "videos")
    assert result["durations"]["total"] == 1 and [Path(each["sample"]).name for each in result["bad"]] == ["absent.mp4"]
    code = "clips = [torch_rocal.read_video(f'videos/{name}.mp4')[48:] for name in ('good', 'spoilt')]"
    del sys.modules["mine"]
    own_module(f"import torch_rocal\n{code}")
    result = check("mine:clips")
    assert result["samples"] == 2 and [Path(each["sample"]).name for each in result["bad"]] == ["spoilt.mp4"]


def test_each_bad_frame_of_a_sequence_is_listed_once(check, own_module):
    Path("frames").mkdir()
    for number, file in enumerate([*FILES, FILES[0]]):
        Path(f"frames/{number}.jpg").write_bytes(file)
    own_module("from torch_rocal import readers\nclips = readers.FrameSequence('frames', 3, step=1)")
    result = check("mine:clips")
    assert result["samples"] == 5 and [Path(each["sample"]).name for each in result["bad"]] == ["2.jpg", "3.jpg"]
    assert "(32, 8), but its sequence starts with (16, 24)" in result["bad"][1]["cause"]


OWN = """
import glob, torch, torch_rocal
from PIL import Image
from torch_rocal import readers, transforms as T

PATHS = sorted(glob.glob("data/*/*.jpg"))
print("loading")

class Deferred(torch.utils.data.Dataset):
    def __len__(self):
        return len(PATHS)

    def __getitem__(self, index):
        views = T.Views([T.RandomCrop(4), T.RandomCrop(6)])
        return {"views": views(torch_rocal.read_image(PATHS[index])), "age": {0: 1, 2: 3, 3: 4}[index]}

class Stock(Deferred):
    def __getitem__(self, index):
        return Image.open(PATHS[index]).convert("RGB")

stream = readers.External(lambda: iter(PATHS))
empty = readers.External([])
number = 3

def make_loader():
    return torch_rocal.DataLoader(torch.utils.data.Subset(readers.ImageFolder("data"), [0, 2]))

def broken():
    return 1 / 0
"""


@pytest.fixture
def own(own_module):
    own_module(OWN)
    return write_folder(Path("data").absolute(), FILES)


@pytest.mark.parametrize("in_workers", [False, True])
def test_a_datasets_own_failures_are_listed_too(check, own, monkeypatch, in_workers):
    monkeypatch.setattr(samples, "SAMPLES_A_TASK", 3)
    monkeypatch.setattr(samples, "WORTH_WORKERS", 1 if in_workers else 100)
    monkeypatch.setattr(samples, "thread_count", lambda: 2)
    result = check("mine:Deferred")
    assert (result["samples"], result["decoded_on_device"]) == (4, 2)
    assert result["bad"][0] == {"sample": "sample 1", "cause": f"KeyError at {Path('mine.py').absolute()}:15: 1"}
    assert result["bad"][1]["sample"] == str(own[2])


def test_stock_datasets_streams_and_loaders_are_taken(check, own):
    result = check("mine.py:Stock")
    assert result["formats"] == {"decoded by the dataset's own code": 3} and len(result["bad"]) == 1
    for name, count in [("stream", 4), ("make_loader", 2)]:
        result = check(f"mine:{name}")
        assert (result["samples"], [each["sample"] for each in result["bad"]]) == (count, [str(own[2])])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent does not exist"),
        (["mine.py"], "cannot tell the format of mine.py"),
        (["data", "--root", "."], "--root is for a list"),
        (["mine:stream", "--root", "."], "--root is for a list"),
        (["absent:dataset"], "No module named 'absent'"),
        (["absent.py:dataset"], "absent.py does not exist"),
        (["mine:absent"], "mine has no attribute 'absent'"),
        (["mine:number"], "but gives a int"),
        (["mine:broken"], "mine.py:29: division by zero"),
        (["mine:empty"], "has no samples"),
        (["cut.json"], "cut.json"),
        (["cut.tar"], "cut.tar"),
        (["cut.tfrecord"], "cut.tfrecord"),
        (["cut.parquet"], "cut.parquet"),
        (["json.py:dataset"], "another module is already called json"),
    ],
)
def test_bad_input_gets_a_message(own, arguments, message, capsys):
    for name in ("cut.json", "cut.tar", "cut.tfrecord", "cut.parquet", "json.py"):
        Path(name).write_text('{"images": [{"id')
    assert main(["check", *arguments]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_an_interrupted_check_prints_what_it_has(tmp_path, monkeypatch, capsys):
    paths = write_folder(tmp_path, FILES * 2)

    def interrupted(dataset, size, turned):
        found = samples.batches(dataset, lambda: 3, turned=turned)
        yield from [next(found), next(found)]
        raise KeyboardInterrupt

    monkeypatch.setattr(survey, "batches", interrupted)
    assert main(["check", str(tmp_path)]) == 130
    lines = capsys.readouterr().err.splitlines()
    assert lines[-2].startswith(f"{paths[2]}: ") and lines[-1] == "Interrupted after 3 samples, with 1 bad."


def test_a_factory_sees_no_arguments_and_cannot_end_the_check_as_passed(own_module, capsys):
    own_module("import sys\ndef make():\n    sys.exit(len(sys.argv) - 1)\n")
    assert main(["check", "mine:make"]) == 1
    assert capsys.readouterr().err.endswith("mine.py:3: 0\n")
