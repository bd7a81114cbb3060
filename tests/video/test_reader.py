"""Which clips `Video` has, and how the loader delivers them."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from torchvision.models.video import R3D_18_Weights
from videos import assert_within_a_level, decode_all, write_video

from torch_rocal import DataLoader, DecodeError, ImageBatch, readers
from torch_rocal import transforms as T
from torch_rocal.readers import _video_index

SHAPES = {"run/a.mp4": (30, (32, 48), 25), "run/b c.MKV": (20, (40, 36), 30), "sit/a.mp4": (13, (32, 48), 10)}
TRAIN = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToDtype(torch.float16, scale=True)])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name, (count, size, rate) in SHAPES.items():
        write_video(folder / name.lower(), count, size, rate=rate).rename(folder / name)
    return folder


def load(reader, batch_size=4, **options):
    return DataLoader(reader, batch_size, **{"device": "cpu", "seed": 3} | options)


def clips_of(reader, **options):
    """The video and the frames of each."""
    found = [targets for _, targets in load(reader, **options)]
    return [pair for each in found for pair in zip(each["video"].tolist(), each["frames"].tolist(), strict=True)]


def test_clips_are_back_to_back_unless_a_step_is_given(root):
    def frames(*arguments):
        return [frames for _, frames in clips_of(readers.Video(root / "sit/a.mp4", *arguments, metadata=True))]

    assert frames(4) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]
    assert frames(3, None, 2) == [[0, 2, 4], [6, 8, 10]]
    assert frames(3, 1, 5) == [[0, 5, 10], [1, 6, 11], [2, 7, 12]]
    assert frames(13, 100) == [[*range(13)]]


def test_labels_of_folders_and_files(root):
    reader = readers.Video(root, 10)
    assert reader.classes == ["run", "sit"] and reader.files == [str(root / name) for name in SHAPES]
    assert torch.cat([labels for _, labels in load(reader)]).tolist() == [*reader.targets] == [0, 0, 0, 0, 0, 1]
    assert [*readers.Video(root / "run", 20).targets] == [0, 0]
    assert [*readers.Video(root / "*/a.mp4", 13).targets] == [-1, -1, -1]
    assert len(readers.Video(root / "run", 20, extensions=".mkv")) == 1


def test_mixed_sizes_stay_ragged_until_a_step_fixes_them(root, device):
    reader, frames = readers.Video(root, 5, 9, metadata=True), [decode_all(root / name)[0] for name in SHAPES]
    for clips, targets in load(reader, 2, shuffle=True, device=device):
        assert isinstance(clips, ImageBatch) and len(clips) == 2
        for clip, video, numbers in zip(clips, targets["video"].tolist(), targets["frames"].cpu(), strict=True):
            assert_within_a_level(clip, frames[video][numbers])
    [(ragged, _)] = load(reader, 6, device=device)
    reader.transform = T.Resize((9, 11))
    [(clips, _)] = load(reader, 6, device=device)
    assert clips.equal(torch.stack([reader.transform(clip) for clip in ragged]))
    assert clips.equal(reader.transform(ragged))


def test_memory_limit_and_format_change_no_pixel(tmp_path, device):
    path = write_video(tmp_path / "a.mp4", 24, (96, 128))
    for transform in (None, T.Compose([T.RandomCrop(90), T.GaussianNoise(), T.GaussianBlur(3)])):
        reader = readers.Video(path, 4, transform=transform)
        [(whole, _)] = load(reader, 6, device=device)
        [(parts, _)] = load(reader, 6, device=device, memory_limit=1 << 20, memory_format=torch.channels_last)
        assert parts.equal(whole) and parts.stride(2) == 1


def test_views_a_collate_fn_and_joined_readers(root):
    views = T.Views([T.CenterCrop(8), T.Resize((4, 4))])
    [((crops, small), _)] = load(readers.Video(root, 10, transform=views), 6)
    assert crops.shape == (6, 10, 3, 8, 8) and small.shape == (6, 10, 3, 4, 4)
    parts = [readers.Video(root / name / "*", 10, transform=T.CenterCrop(8)) for name in ("run", "sit")]
    assert next(iter(load(parts[0] + parts[1], 6, sampler=[5, 0, 3])))[0].equal(crops[[5, 0, 3]])
    [samples] = load(parts[1], collate_fn=list)
    assert samples[0][0].equal(crops[5]) and samples[0][1] == -1
    stock = torch.utils.data.DataLoader(pickle.loads(pickle.dumps(parts[0])), 5, num_workers=1)
    assert next(iter(stock))[0].equal(crops[:5]) and parts[0][-1][0].equal(crops[4])


def test_ranks_resuming_and_batch_sizes_give_the_same_random_clips(root, tmp_path):
    def make(folder=root, batch_size=1, **options):
        reader = readers.Video(folder, 4, stride=2, transform=TRAIN, random_clip=True)
        return load(reader, batch_size, shuffle=True, **options)

    [(whole, _)] = make(batch_size=3)
    for rank in range(3):
        assert next(iter(make(rank=rank, world_size=3)))[0].equal(whole[rank : rank + 1])
    loader = make()
    next(iter(loader))
    resumed = make(shutil.copytree(root, tmp_path / "moved"), 2, seed=8)
    resumed.load_state_dict(loader.state_dict())
    assert next(iter(resumed))[0].equal(whole[1:])
    with pytest.raises(ValueError, match="different dataset"):
        make(root / "run").load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="different dataset"):
        load(readers.Video(root, 5, random_clip=True), shuffle=True).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(("step", "starts"), [(None, range(7)), (3, (0, 3, 6))])
def test_a_random_clip_starts_anywhere_that_it_fits(root, step, starts):
    reader = readers.Video(root / "sit", 4, step, 2, random_clip=True, metadata=True)
    clips = [frames for _, frames in clips_of(reader, batch_size=35, sampler=[0] * 70)]
    assert len(reader) == 1 and {tuple(frames) for frames in clips} == {(*range(at, at + 7, 2),) for at in starts}


def test_fps_takes_the_frame_that_shows_at_each_moment(root, tmp_path):
    assert clips_of(readers.Video(root, 4, 3, fps=5, metadata=True)) == [
        (0, [0, 5, 10, 15]),
        (1, [0, 6, 12, 18]),
        (2, [0, 2, 4, 6]),
        (2, [6, 8, 10, 12]),
    ]
    assert clips_of(readers.Video(root / "run/b c.MKV", 20, fps=30, metadata=True)) == [(0, [*range(20)])]
    path = write_video(tmp_path / "a.mp4", times=[0, 1, 2, 3, 8, 9, 10], rate=10)
    assert clips_of(readers.Video(path, 6, fps=5, metadata=True)) == [(0, [0, 2, 3, 3, 4, 6])]


def test_spread_frames_are_those_of_uniform_subsampling(root):
    reader = readers.Video(root, 6, spread=True, metadata=True)
    assert clips_of(reader) == [(0, [0, 5, 11, 17, 23, 29]), (1, [0, 3, 7, 11, 15, 19]), (2, [0, 2, 4, 7, 9, 12])]
    for (clip, _), name in zip(reader, SHAPES, strict=True):
        assert_within_a_level(clip, T.UniformTemporalSubsample(6)(decode_all(root / name)[0][None])[0])
    assert clips_of(readers.Video(root, 1, spread=True, metadata=True)) == [(0, [0]), (1, [0]), (2, [0])]
    with pytest.raises(ValueError, match="different dataset"):
        load(readers.Video(root, 6, 1000)).load_state_dict(load(reader).state_dict())


def test_spread_at_a_rate_thins_out_long_videos_and_pads_short_ones(root, tmp_path):
    [(_, targets)] = load(readers.Video(root, 5, fps=5, spread=True, metadata=True))
    assert targets["frames"].tolist() == [[0, 5, 10, 15, 25], [0, 6, 12, 18, 18], [0, 2, 6, 8, 12]]
    assert targets["length"].tolist() == [5, 4, 5]
    with pytest.raises(ValueError, match=r"c\.MKV has 4"):
        readers.Video(root, 5, fps=5, spread=True, on_short="raise")
    (tmp_path / "a.txt").write_text("run/a.mp4 1 10 21\nrun/a.mp4 1 27\n")
    reader = readers.Video(tmp_path / "a.txt", 3, root=root, list_unit="frames", spread=True, metadata=True)
    assert clips_of(reader) == [(0, [10, 15, 20]), (1, [27, 28, 29])]


def test_a_list_names_parts_of_videos(root, tmp_path):
    (tmp_path / "a.txt").write_text("\ufeff# a note\nrun/a.mp4 7 0.1 0.3\r\n\nrun/b c.MKV 2 0.5\nsit/a.mp4 5 1 99\n")
    reader = readers.Video(tmp_path / "a.txt", 1, root=root, metadata=True)
    assert [frame for _, [frame] in clips_of(reader)] == [*range(3, 7), *range(15, 20), *range(10, 13)]
    assert [*reader.targets] == [7] * 4 + [2] * 5 + [5] * 3
    (tmp_path / "b.txt").write_text(f"{root}/run/a.mp4 1 4 8\n{root}/run/a.mp4 0 26 0\n")
    reader = readers.Video(tmp_path / "b.txt", 2, list_unit="frames", metadata=True)
    assert clips_of(reader) == [(0, [4, 5]), (0, [6, 7]), (1, [26, 27]), (1, [28, 29])]


def test_a_short_video_repeats_its_last_frame(root):
    reader = readers.Video(root, 8, stride=2, metadata=True)
    assert [*reader.targets] == [0, 0, 1] and reader.too_short == []
    assert clips_of(reader)[2] == (2, [0, 2, 4, 6, 8, 10, 12, 12])
    assert_within_a_level(reader[2][0], decode_all(root / "sit/a.mp4")[0][[0, 2, 4, 6, 8, 10, 12, 12]])
    assert clips_of(readers.Video(root / "sit", 4, fps=2, random_clip=True, metadata=True)) == [(0, [0, 5, 10, 10])]


def test_a_short_video_is_left_out_or_refused_if_asked(root):
    with pytest.warns(UserWarning, match="spans 15 frames.*sit/a.mp4 has 13"):
        reader = readers.Video(root, 8, stride=2, on_short="skip")
    assert reader.too_short == [str(root / "sit/a.mp4")] and len(reader) == 2
    for path, on_short in ((root, "raise"), (root / "sit", "skip")):
        with pytest.raises(ValueError, match=r"sit/a\.mp4 has 13"):
            readers.Video(path, 15, on_short=on_short)


def test_a_listed_part_with_no_frame_is_a_bad_sample(root, tmp_path):
    (tmp_path / "a.txt").write_text("sit/a.mp4 0 50 60\nsit/a.mp4 1\n")
    reader = readers.Video(tmp_path / "a.txt", 13, root=root)
    with pytest.raises(DecodeError, match="no frame of it lies whole between"):
        list(load(reader))
    assert [*reader.targets] == [0, 1] and reader[1][0].shape == (13, 3, 32, 48)


@pytest.mark.parametrize(
    ("name", "contents", "options"),
    [
        ("a.csv", "video;action;start\nsit/a.mp4;assis;1,1\nrun/a.mp4;déjà;1,12\n".encode(), {}),
        (
            "a.txt",
            "1|2|3\nassis|1.1|sit/a.mp4\ndéjà|1.12|run/a.mp4\n".encode("cp1252"),
            {"columns": (2, 0, 1, None), "header": True, "delimiter": "|", "encoding": "cp1252"},
        ),
        (
            "metadata.jsonl",
            '{"file_name": "sit/a.mp4", "label": "assis", "start": 1.1}\n'
            '{"file_name": "run/a.mp4", "label": "déjà", "start": 1.12}\n'.encode(),
            {},
        ),
    ],
)
def test_tables_and_json_lines_with_class_names(root, tmp_path, name, contents, options):
    (tmp_path / name).write_bytes(contents)
    reader = readers.Video(tmp_path / name, 2, root=root, metadata=True, **options)
    assert clips_of(reader) == [(0, [11, 12]), (1, [28, 29])]
    assert reader.class_to_idx == {"assis": 0, "déjà": 1} and [*reader.targets] == [0, 1]
    reader = readers.Video(tmp_path / name, 2, root=root, classes=["déjà", "other", "assis"], **options)
    assert [*reader.targets] == [2, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip_length": 0}, "clip_length must be at least 1"),
        ({"step": TRAIN}, "a transform goes in transform="),
        ({"stride": 1.5}, "stride must be a whole number"),
        ({"fps": 0}, "fps must be"),
        ({"fps": "3"}, "fps must be"),
        ({"spread": True, "step": 2}, "takes no step"),
        ({"spread": True, "stride": 2}, "takes no stride"),
        ({"spread": True, "random_clip": True}, "takes no random_clip"),
        ({"on_short": "drop"}, "on_short must be"),
        ({"list_unit": "frames"}, "for a text file"),
        ({"root": "."}, "for a text file"),
        ({"header": False}, "header is for a text file"),
        ({"classes": ["sit", "run"]}, "classes is for a text file"),
    ],
)
def test_bad_arguments(root, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        readers.Video(root, **{"clip_length": 2} | options)


def test_what_cannot_be_honoured_is_refused(root, tmp_path):
    with pytest.raises(ValueError, match="always turned upright"):
        next(iter(load(readers.Video(root, 2), apply_exif_orientation=True)))
    with pytest.raises(ValueError, match="'UNCHANGED' is for still images"):
        next(iter(load(readers.Video(root, 2), mode="UNCHANGED")))
    with pytest.raises(ValueError, match=r"a\.mp4 \(frames 0 to 1\) "):
        next(iter(load(readers.Video(root, 2, transform=T.RandomCrop(33)))))
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "a.jpg").touch()
    with pytest.raises(ValueError, match="cannot hold clips and images"):
        iter(load(readers.Video(root / "run", 2) + readers.ImageFolder(tmp_path / "run")))


def test_the_index_is_kept_until_a_video_changes(tmp_path, keeps_indices, monkeypatch):
    path = write_video(tmp_path / "a.mp4", 5)
    (tmp_path / "list.txt").write_text("a.mp4 0\nlate.mp4 1\n")
    assert len(readers.Video(tmp_path / "list.txt", 1)) == 5 + 1
    with monkeypatch.context() as patch:
        patch.delattr(_video_index, "survey")
        assert len(list(load(readers.Video(tmp_path / "list.txt", 2), 1, sampler=[0, 1]))) == 2
    for changed, count in ((tmp_path / "late.mp4", 5 + 7), (path, 7 + 7)):
        write_video(changed, 7)
        assert len(readers.Video(tmp_path / "list.txt", 1)) == count


def test_leaving_in_mid_epoch_and_forking_end_cleanly(root):
    script = """
import os, sys, torch, torch_rocal
reader = torch_rocal.readers.Video(sys.argv[1], 1)
batches = iter(torch_rocal.DataLoader(reader, device="cpu"))
next(batches)
print(sum(1 for _ in torch.utils.data.DataLoader(reader, num_workers=2)))
if os.fork():
    print(os.wait()[1], next(batches)[0].shape[1])
"""
    command = [sys.executable, "-W", "ignore", "-uc", script, root / "run/a.mp4"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout.split(), result.stderr) == (0, ["30", "0", "1"], "")


def test_explain_and_stats(root):
    loader = load(readers.Video(root, 10))
    assert sum(len(labels) for _, labels in loader) == loader.stats()["decoded_on_host"] == 6
    assert "fast path" in loader.explain() and "FFmpeg" in loader.explain()


def test_small_batches_of_random_clips_are_read_far_enough_ahead_for_all_threads(root, monkeypatch):
    monkeypatch.setenv("TORCH_ROCAL_THREADS", "4")
    batches = iter(load(readers.Video(root, 2, random_clip=True), 2, sampler=[0] * 60))
    next(batches)
    assert len(batches._reading) == 10


def test_joined_readers_of_two_sizes_give_ragged_batches_throughout(root):
    parts = [readers.Video(root / name, 10) for name in ("run/a.mp4", "run/b c.MKV")]
    assert [type(clips) for clips, _ in load(parts[0] + parts[1], 2)] == [ImageBatch] * 3
    assert [type(clips) for clips, _ in load(parts[0] + parts[0], 4)] == [torch.Tensor] * 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_clip_that_is_done_holds_no_file(root, shuffle):
    before = len(os.listdir("/proc/self/fd"))
    batches = iter(load(readers.Video([root / name for name in SHAPES] * 5, 10), 10, shuffle=shuffle))
    next(batches)
    for batch in batches._running:
        assert batch.job.wait(60)
    for batch in batches._reading:
        batch.job.codecs[0].measure()
    assert len(batches._batches()) == 2 and len(os.listdir("/proc/self/fd")) <= before + 1


def test_a_batch_that_fills_the_memory_is_still_read_during_the_step(tmp_path):
    batches = iter(load(readers.Video(write_video(tmp_path / "a.mp4", 80, (96, 128)), 40), 1, memory_limit=1 << 20))
    next(batches)
    assert len(batches._batches()) == 1 and len(list(batches)) == 1


def test_a_pretrained_models_own_transform(root):
    preset = R3D_18_Weights.DEFAULT.transforms()
    [(plain, _)], [(clips, _)] = (load(readers.Video(root / "sit", 6, transform=each)) for each in (None, preset))
    assert clips.shape == (2, 3, 6, 112, 112)
    torch.testing.assert_close(clips, preset(plain), atol=1.01 / 255 / min(preset.std), rtol=0)
