"""A decoder goes on from seek to seek and from video to video, and never gives other frames for it."""

from concurrent.futures import ThreadPoolExecutor

import av
import pytest
from videos import assert_within_a_level, decode_all, remux, write_video
from watching import soon

from torch_rocal import DataLoader, DecodeError, readers
from torch_rocal._video import cursor, decoders

HEVC = {"x265-params": "log-level=none:ctu=16:pools=none:frame-threads=1:keyint=12:scenecut=0"}
CODECS = {
    "H.264": ("mp4", "libx264", {}),
    "H.264 in a transport stream": ("ts", "libx264", {}),
    "HEVC": ("mp4", "libx265", HEVC),
    "VP9": ("webm", "libvpx-vp9", {"g": "12", "cpu-used": "8"}),
    "AV1": ("mkv", "libsvtav1", {"g": "12", "preset": "12"}),
}


@pytest.fixture
def cursors(monkeypatch):
    """While they live, so does their pool. One thread takes the clips in turn."""
    made, make = [], cursor.Cursor.__init__
    monkeypatch.setenv("TORCH_ROCAL_THREADS", "1")
    monkeypatch.setattr(decoders, "_shared", type(decoders._shared)())
    monkeypatch.setattr(cursor.Cursor, "__init__", lambda self, *given: (made.append(self), make(self, *given))[1])
    with ThreadPoolExecutor(1) as thread:
        monkeypatch.setattr(cursor, "reading_threads", lambda: thread)
        yield made


def count_made(cursors):
    return sum(each.decoders_made for each in cursors)


def first_clip(path, length=24):
    return readers.Video(path, length, random_clip=True, step=1000)[0][0]


@pytest.mark.parametrize("codec", CODECS)
def test_videos_of_one_form_share_a_decoder(tmp_path, cursors, codec):
    ending, *encoding = CODECS[codec]
    paths = [write_video(tmp_path / f"{count}.{ending}", count, (64, 80), *encoding) for count in (30, 41)]
    whole = [readers.Video(path, count)[0][0] for path, count in zip(paths, (30, 41), strict=True)]
    assert_within_a_level(whole[1], decode_all(paths[1])[0])
    cursors.clear()
    reader = readers.Video(paths, 3, random_clip=True, metadata=True)
    for clips, targets in DataLoader(reader, 1, sampler=[0, 1] * 15, device="cpu", seed=0):
        assert clips[0].equal(whole[targets["video"]][targets["frames"][0]])
    assert len(cursors) == 30 and count_made(cursors) == 1


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_seek_makes_no_decoder(tmp_path, cursors, monkeypatch, threads):
    monkeypatch.setenv("TORCH_ROCAL_THREADS", threads)
    path = write_video(tmp_path / "a.mp4", 100)
    assert_within_a_level(readers.Video(path, 4, stride=25)[0][0], decode_all(path)[0][::25])
    assert cursors[0].packets_decoded < 40 and count_made(cursors) == 1


def test_a_video_of_another_form_gets_its_own(tmp_path, cursors):
    forms = [{}, {"size": (32, 46)}, {"colorspace": 1}, {"options": {"crf": "40"}}, {"format": "yuv444p"}]
    for number, form in enumerate(forms):
        path = write_video(tmp_path / f"{number}.mp4", 24, **form)
        assert_within_a_level(first_clip(path), decode_all(path)[0])
        assert count_made(cursors) == number + 1


def with_units(plain, target, *units, at=12):
    """By default they come before its second group of pictures."""

    def change(packets):
        old = packets[at]
        new = packets[at] = av.Packet(b"".join(len(unit).to_bytes(4, "big") + unit for unit in units) + bytes(old))
        new.pts, new.dts, new.time_base, new.is_keyframe = old.pts, old.dts, old.time_base, old.is_keyframe
        return packets

    return remux(plain, target, change)


def test_nothing_that_one_video_tells_a_decoder_reaches_the_next(tmp_path, cursors):
    plain = write_video(tmp_path / "plain.mp4", 24, format="yuv444p", color_trc=1, colorspace=1, color_primaries=1)
    with av.open(str(write_video(tmp_path / "other.mp4", 2, options={"crf": "40"}, format="yuv444p"))) as other:
        header = other.streams.video[0].codec_context.extradata
    picture_set = header[8 + int.from_bytes(header[6:8], "big") + 1 :]
    old_encoder = b"u" * 16 + b"x264 - core 140\0"
    told = {
        "another transfer curve": b"\x06\x05\x11" + b"u" * 13 + b"\0\0\3\1u" + b"\x93\x01\x12\x80",
        "another picture set": picture_set[2:][: int.from_bytes(picture_set[:2], "big")],
        "a faulty encoder": b"\x06\x05" + bytes([len(old_encoder)]) + old_encoder + b"\x80",
    }
    reader = readers.Video(plain, 12)
    expected = reader[1][0]  # Only the first group names its encoder.
    for name, unit in told.items():
        try:
            assert not first_clip(with_units(plain, tmp_path / f"{name}.mp4", unit))[12:].equal(expected)
        except DecodeError:
            assert name != "another transfer curve"
        assert reader[1][0].equal(expected), name
    # In the last packet it does no damage that would give it away.
    first_clip(with_units(plain, tmp_path / "late.mp4", told["a faulty encoder"], at=-1))
    assert reader[1][0].equal(expected)


def test_the_pool_goes_with_the_last_cursor(tmp_path, monkeypatch):
    monkeypatch.setattr(decoders, "_shared", type(decoders._shared)())
    loader = DataLoader(readers.Video(write_video(tmp_path / "a.mp4"), 2, random_clip=True), sampler=[0] * 30)
    batches = iter(loader)
    next(batches)
    assert len(decoders._shared) == 1
    assert len(list(batches)) == 29 and soon(lambda: not decoders._shared)


@pytest.mark.parametrize("threads", ["1", "4"])
def test_a_transfer_curve_in_the_header_holds_after_each_seek(tmp_path, cursors, monkeypatch, threads):
    monkeypatch.setenv("TORCH_ROCAL_THREADS", threads)
    options = {"x265-params": HEVC["x265-params"] + ":atc-sei=18"}
    tags = {"format": "yuv420p10le", "color_trc": 14, "colorspace": 9, "color_primaries": 9}
    path = write_video(tmp_path / "a.mp4", 60, (64, 80), "libx265", options, **tags)
    whole = readers.Video(path, 60)[0][0]
    assert readers.Video(path, 3, stride=25)[0][0].equal(whole[::25])
