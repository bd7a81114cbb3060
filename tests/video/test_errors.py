"""Bad videos follow the loader's policy, and are named."""

import errno
import os
import select
import socket

import av
import numpy as np
import pytest
from videos import assert_within_a_level, decode_all, write_video

from torch_rocal import DataLoader, DecodeError, readers
from torch_rocal._video.survey import BadVideoError
from torch_rocal.readers import _video_index


def load(reader, batch_size=4, **options):
    return DataLoader(reader, batch_size, device="cpu", **options)


def cut_short(**options):
    def write(path):
        contents = write_video(path, **options).read_bytes()
        path.write_bytes(contents[: len(contents) * 4 // 5])

    return write


def sound(path):
    with av.open(str(path), "w") as output:
        stream = output.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        output.mux([*stream.encode(frame), *stream.encode()])


BAD = {
    "the file is empty": lambda path: path.touch(),
    "cannot be opened as a video": lambda path: path.write_bytes(b"no video" * 99),
    "header is cut short": cut_short(),
    "cut short: it ends within frame": cut_short(container={"movflags": "faststart"}),
    "no video track": sound,
    "not a regular file": os.mkfifo,
    "No such file": lambda path: path.symlink_to("nowhere"),
    "colour matrix": lambda path: write_video(path, 2, colorspace=8),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_one_bad_sample(tmp_path, cause):
    write_video(tmp_path / "a.mp4", 6)
    BAD[cause](tmp_path / "b.mp4")
    reader = readers.Video(tmp_path, 2)
    for read in (lambda: list(load(reader)), lambda: reader[3]):
        with pytest.raises(DecodeError, match=rf"b\.mp4: .*{cause}"):
            read()
    for policy, count in (("skip", 3), ("replace", 4)):
        loader = load(reader, on_error=policy)
        with pytest.warns(UserWarning):
            [(clips, _)] = loader
        assert clips.shape == (count, 2, 3, 32, 48) and [error.sample for error in loader.errors] == [reader.files[1]]


@pytest.mark.parametrize(("threads", "shuffle"), [("1", False), ("4", False), ("1", True)])
def test_damage_spoils_only_the_rest_of_its_group_of_pictures(tmp_path, monkeypatch, device, threads, shuffle):
    monkeypatch.setenv("TORCH_ROCAL_THREADS", threads)
    path = write_video(tmp_path / "a.mp4", 36, options={"bf": "0"})
    frames = decode_all(path)[0]
    with av.open(str(path)) as container:
        position = list(container.demux(video=0))[17].pos
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * 4)
    reader = readers.Video(path, 3, metadata=True)
    loader, starts = DataLoader(reader, 5, shuffle, device=device, on_error="skip"), []
    with pytest.warns(UserWarning, match=r"a\.mp4 \(frames \d+ to \d+\): frame \d+ is damaged"):
        for clips, targets in loader:
            assert_within_a_level(clips, frames[targets["frames"].cpu()])
            starts += targets["frames"][:, 0].tolist()
    assert sorted(starts) == [0, 3, 6, 9, 12, 24, 27, 30, 33] and len(loader.errors) == 3


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {}\n",
    ],
)
def test_a_playlist_opens_nothing_else(tmp_path, name, text):
    write_video(tmp_path / "a.ts", 6)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for target in ("a.ts", f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"):
            (tmp_path / name).write_text(text.format(target))
            with pytest.raises(DecodeError, match=name):
                readers.Video(tmp_path / name, 1)[0]
        assert not select.select([server], [], [], 0)[0]


def test_a_name_is_never_taken_for_a_protocol(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2).rename(tmp_path / "concat:b%02d?.mp4")
    assert readers.Video(tmp_path, 2)[0][0].shape == (2, 3, 32, 48)
    with pytest.raises(ValueError, match="no store that can be read"):
        readers.Video(f"file://{path}", 2)


def test_random_damage_gives_clips_or_errors(tmp_path):
    random = np.random.default_rng(0)
    for name in ("a.mp4", "a.mkv", "a.ts", "a.avi"):
        whole = np.frombuffer(write_video(tmp_path / name, 26).read_bytes(), np.uint8)
        (tmp_path / name).unlink()
        for number in range(12):
            damaged = whole.copy()
            damaged[random.integers(len(whole), size=2 + number)] = random.integers(256, size=2 + number)
            (tmp_path / f"{number}{name}").write_bytes(damaged)
    reader = readers.Video(tmp_path, 4)
    loader = load(reader, 64, shuffle=True, seed=0, on_error="skip")
    with pytest.warns(UserWarning):
        count = sum(len(labels) for _, labels in loader)
    assert count > 100 and len(loader.errors) > 5 and count + len(loader.errors) == len(reader)


def test_a_failure_of_the_system_while_indexing_is_raised(tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    def survey(*arguments):
        raise BadVideoError(f"it cannot be read to its end: {os.strerror(errno.EIO)}")

    path = write_video(tmp_path / "a.mp4", 2)
    monkeypatch.setattr(_video_index, "survey", survey)
    assert len(readers.Video(path, 1)) == 1  # The file can be read, so the fault is its own.
    monkeypatch.setattr(_video_index, "open", fail, raising=False)
    with pytest.raises(OSError, match=r"while indexing.*a\.mp4"):
        readers.Video(path, 1)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libsvtav1")])
def test_damage_beyond_the_frames_that_are_tried_gives_one_index_on_any_threads(tmp_path, monkeypatch, name, codec):
    path = write_video(tmp_path / name, 30, (64, 80), codec, {"g": "12"})
    with av.open(str(path)) as container:
        position = list(container.demux(video=0))[9 if codec == "libsvtav1" else 12].pos
    with path.open("r+b") as file:
        file.seek(position + 4)
        file.write(b"\xff" * 4)
    for threads in ("1", "4"):
        monkeypatch.setenv("TORCH_ROCAL_THREADS", threads)
        assert readers.Video(path, 1)._index.track(0).is_regular
