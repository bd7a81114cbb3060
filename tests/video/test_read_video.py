"""`read_video` in a user's own dataset."""

import io
import os
import pickle

import pytest
import torch
from torchvision import tv_tensors
from videos import assert_within_a_level, decode_all, remux, write_video

import torch_rocal
from torch_rocal import DataLoader, DecodeError, ImageBatch, read_image, read_video, readers
from torch_rocal import transforms as T
from torch_rocal._video import cursor

TRAIN = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToDtype(torch.float16, scale=True)])


class Own(torch.utils.data.Dataset):
    def __init__(self, items, make):
        self.items, self.make = items, make

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.make(self.items[index])


def load(items, make, batch_size=3, **options):
    return DataLoader(Own(items, make), batch_size, **{"device": "cpu"} | options)


def frames_of(path):
    return torch.stack([clip[0] for clip, _ in readers.Video(path, 1)])


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """The frames of each."""
    folder = tmp_path_factory.mktemp("videos")
    paths = [
        write_video(folder / "a.mp4", 40),
        write_video(folder / "b.mkv", 31, (40, 36), options={"x264-params": "open-gop=1"}, rate=30),
        write_video(folder / "c.avi", 25, (32, 48), "mpeg4", {"g": "12", "bf": "2"}),
    ]
    return {path: frames_of(path) for path in paths}


@pytest.fixture
def path(videos):
    return next(iter(videos))


def test_what_it_knows_without_decoding(path, tmp_path):
    video = read_video(path)
    assert (len(video), video.fps, video.start, video.end, video.size) == (40, 25, 0, 1.6, (48, 32))
    assert video.timestamps.tolist() == [number / 25 for number in range(40)]
    assert repr(video).endswith("a.mp4: 40 frames of 48 x 32, 25 a second)")
    assert read_video(write_video(tmp_path / "turned.mp4", 2, turn=90))[:].size == (32, 48)
    for name in ("one.mp4", "one.avi", "one.h264"):
        assert read_video(write_video(tmp_path / name, 1)).fps == pytest.approx(25)


@pytest.mark.parametrize(
    "key", [slice(None), slice(3, 99, 7), [20, 2, 2, -1], range(5, 8), torch.tensor([13]), 14, -2, torch.tensor(3)]
)
def test_frames_by_number(videos, key):
    for path, frames in videos.items():
        clip, places = read_video(path)[key], list(key) if isinstance(key, range) else key
        assert clip.decode().equal(frames[places])
        assert clip.frames.equal(torch.arange(len(frames))[places].reshape(-1))
        assert clip.timestamps.equal(read_video(path).timestamps[clip.frames])


def test_real_files(data):
    for file in sorted((data / "video").glob("*/*.m*")):
        video, (frames, times) = read_video(file), decode_all(file)
        assert video.timestamps.tolist() == pytest.approx(times, abs=1e-9)
        assert_within_a_level(video.at(times[::-7]).decode(), frames.flip(0)[::7])


def test_false_keyframes_lead_back_to_a_true_one(tmp_path):
    def flagged(packets):
        for packet in packets:
            packet.is_keyframe = True
        return packets

    path = remux(write_video(tmp_path / "whole.mp4"), tmp_path / "a.mp4", flagged)
    assert read_video(path)[[22, 35]].decode().equal(frames_of(path)[[22, 35]])


def test_a_frame_shows_from_its_own_time_until_the_next_ones(tmp_path):
    video = read_video(write_video(tmp_path / "a.mp4", times=[5, 6, 7, 8, 13, 14, 15], rate=10, options={"bf": "0"}))
    assert (video.start, video.end) == (0.5, 1.6)
    assert video.at([0.5, 0.5999, 0.6, 0.7, 1.2999, 1.3, 1.5999]).frames.tolist() == [0, 0, 1, 2, 3, 4, 6]
    assert video.at(1).decode().equal(video[3].decode())
    assert video.between(0.65, 1.3).frames.tolist() == [1, 2, 3]
    assert video.between(1, 1.31).frames.tolist() == [3, 4]
    assert video.between().frames.tolist() == [*range(7)]
    assert video.between(fps=5).frames.tolist() == [0, 2, 3, 3, 4, 6]
    assert video.between(0.6, 0.8, fps=20).frames.tolist() == [1, 1, 2, 2]
    for time in (0.4999, 1.6, float("nan")):
        with pytest.raises(IndexError, match=r"a\.mp4 runs from 0.5 until before 1.6 s"):
            video.at([1, time])


def test_a_rate_takes_the_frames_that_the_reader_does(videos):
    for path in videos:
        for fps in (4, 30, 70):
            frames = read_video(path).between(fps=fps).frames
            assert frames.equal(
                torch.as_tensor(readers.Video(path, len(frames), fps=fps, metadata=True)[0][1]["frames"])
            )
            assert len(readers.Video(path, 1, fps=fps)) == len(frames)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_loader_decodes_and_transforms_what_a_dataset_chose(videos, device, workers):
    resize, paths = T.Resize((9, 11)), [*videos] * 2

    def make(number):
        video = read_video(paths[number])
        clip = video[torch.randint(len(video), (4,))]
        return {"video": number, "frames": clip.frames, "plain": clip, "small": resize(clip), "last": resize(video[-1])}

    loader = load(range(6), make, 4, shuffle=True, num_workers=workers, device=device)
    for batch in loader:
        assert isinstance(batch["plain"], ImageBatch) and batch["small"].shape[1:] == (4, 3, 9, 11)
        for row, number in enumerate(batch["video"].tolist()):
            frames = videos[paths[number]]
            assert batch["plain"][row].cpu().equal(expected := frames[batch["frames"][row].cpu()])
            assert batch["small"][row].cpu().equal(resize(expected))
            assert batch["last"][row].cpu().equal(resize(frames[-1]))
    assert loader.stats()["batches"] == 2


def test_a_clip_has_one_draw_wherever_it_is_decoded(videos):
    clips = [TRAIN(read_video(path)[[7, 7, 9]]) for path in videos]
    alone = torch.stack([clip.decode() for clip in clips])
    assert alone.shape == (3, 3, 3, 16, 16) and alone[:, 0].equal(alone[:, 1])
    assert torch_rocal.decode(pickle.loads(pickle.dumps(clips)), device="cpu").equal(alone)
    [batch] = torch.utils.data.DataLoader(clips, 3, num_workers=1, collate_fn=torch_rocal.collate)
    assert torch_rocal.decode(batch, device="cpu").equal(alone)
    [batch] = DataLoader(clips, 3, num_workers=1, multiprocessing_context="spawn", device="cpu")
    assert batch[:, 0].equal(batch[:, 1]) and batch.shape == alone.shape


def test_views_boxes_and_images_beside_a_clip(videos, path, tmp_path):
    image = tmp_path / "a.ppm"
    image.write_bytes(b"P6 1 1 255 abc")

    def make(_):
        boxes = tv_tensors.BoundingBoxes([[1, 2, 11, 12]], format="XYXY", canvas_size=(32, 48))
        clip = read_video(path)[:2]
        return read_image(image), *T.RandomHorizontalFlip(1)(clip, boxes), T.FiveCrop(8)(clip)[0]

    [(images, flipped, boxes, corner)] = load(range(2), make)
    assert images[1].flatten().tolist() == [*b"abc"] and boxes[1].tolist() == [[37, 2, 47, 12]]
    assert flipped[1].equal(videos[path][:2].flip(-1)) and corner[1].equal(videos[path][:2, :, :8, :8])


def test_clips_of_several_lengths_need_a_collate_fn(videos):
    def make(path):
        return T.CenterCrop(8)(read_video(path).between(fps=5))

    [clips] = load([*videos], make, collate_fn=list, num_workers=1)
    for clip, frames, step in zip(clips, videos.values(), (5, 6, 5), strict=True):
        assert clip.equal(T.CenterCrop(8)(frames[::step]))
    for make_one in (make, lambda path: read_video(path)[:]):
        with pytest.raises(ValueError, match="samples 0 and 1 and 2"):
            list(load([*videos], make_one))


def test_bytes_files_and_modes(videos, path):
    contents, expected = path.read_bytes(), videos[path][20:23]
    for given in (contents, bytearray(contents), io.BytesIO(contents), torch.tensor([*contents], dtype=torch.uint8)):
        [batch] = load([given], lambda given: read_video(given)[20:23], num_workers=1)
        assert batch[0].equal(expected)
    assert read_video(path, mode="BGR")[20:23].decode().equal(expected.flip(1))
    assert read_video(path)[20:23].convert("L").decode().shape == (3, 1, 32, 48)
    with pytest.raises(DecodeError, match=r"^mine: it cannot be opened"):
        read_video(b"no video" * 99, name="mine")


def test_neighbours_in_a_batch_are_decoded_once(videos, path, monkeypatch):
    made, make = [], cursor.Cursor.__init__
    monkeypatch.setattr(cursor.Cursor, "__init__", lambda self, *given: (made.append(self), make(self, *given))[1])
    [batch] = load(range(40)[::-1], lambda number: read_video(path)[number], 40)
    assert torch.stack([*batch]).equal(videos[path].flip(0))
    assert len(made) == 4 and sum(each.packets_decoded for each in made) == 40


def test_bad_videos_follow_the_policy(path, tmp_path):
    (tmp_path / "empty.mp4").touch()
    paths = [tmp_path / "empty.mp4", path, tmp_path / "none.mp4", write_video(tmp_path / "changing.mp4")]

    def make(path):
        clip = read_video(path)[:2]
        if path == paths[3]:
            os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))
        return clip

    with pytest.raises(DecodeError, match=r"empty\.mp4: the file is empty"):
        list(load(paths, make))
    loader = load(paths, make, 4, on_error="skip", num_workers=1)
    with pytest.warns(UserWarning):
        assert [len(batch) for batch in loader] == [1]
    assert [error.sample for error in loader.errors] == [str(paths[0]), str(paths[2]), f"{paths[3]} (frames 0 to 1)"]
    assert len(read_video(paths[3])) == 40 and len(read_video(write_video(paths[3], 7))) == 7


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda video: video[40], IndexError, "a.mp4 has 40 frames, so none has the number 40"),
        (lambda video: video[[0, -41]], IndexError, "the number -41"),
        (lambda video: video[50:], ValueError, "none of the 40 of .*a.mp4 was chosen"),
        (lambda video: video[0.5], TypeError, r"a.mp4 .* at\(\) takes seconds"),
        (lambda video: video[[True] * 40], TypeError, "whole numbers"),
        (lambda video: video[[[1, 2]]], TypeError, "2-D"),
        (lambda video: video[1, 2], TypeError, "one axis"),
        (lambda video: video.at("1"), TypeError, "numbers of seconds"),
        (lambda video: video.between(1, 1), ValueError, "a.mp4 runs from 0.0 until before 1.6 s"),
        (lambda video: video.between(1, 2), ValueError, "no part from 1.0 to 2.0 s"),
        (lambda video: video.between(fps=0), ValueError, "fps must be"),
        (lambda video: video[0].resize((4, 4)), TypeError, "Pillow's methods"),
        (lambda video: video[:2] / 255, TypeError, r"call .decode\(\) first"),
        (lambda video: list(load([video], lambda video: video)), TypeError, "choose its frames"),
        (lambda video: read_video(video.name, name="b"), ValueError, "called by its path"),
        (lambda video: read_video(video.name, mode="UNCHANGED"), ValueError, "for still images"),
        (lambda video: read_video(video.name, mode="CMYK"), ValueError, "mode"),
    ],
)
def test_misuse(path, use, error, message):
    with pytest.raises(error, match=message):
        use(read_video(path))
