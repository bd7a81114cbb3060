"""Damage that FFmpeg would pass over gives bad samples, and whole files give none."""

import io
import os

import av
import numpy as np
import pytest
from videos import assert_within_a_level, decode_all, remux, scene, write_video

from torch_rocal import DataLoader, DecodeError, readers

CODECS = {
    "mkv": "libx264",
    "webm": "libvpx",
    "flv": "libx264",
    "avi": "mpeg4",
    "wmv": "wmv2",
    "mxf": "mpeg2video",
    "ivf": "libvpx",
}
HEVC = {"x265-params": "log-level=none:pools=none:keyint=12:min-keyint=12:bframes=0:scenecut=0:open-gop=0"}


def write(folder, ending, **options):
    return write_video(folder / f"a.{ending}", 60, (64, 80), CODECS[ending], {"g": "12"}, **options)


def load(reader, **options):
    return DataLoader(reader, 4, device="cpu", **options)


def count_frames(path):
    return sum(len(labels) for _, labels in load(readers.Video(path, 1)))


def packets_of(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("ending", CODECS)
def test_a_file_that_is_cut_anywhere_among_its_frames_is_one_bad_sample(tmp_path, ending):
    path = write(tmp_path, ending)
    whole, packets = path.read_bytes(), packets_of(path)
    assert count_frames(path) == 60
    for end in (len(whole) // 2, len(whole) * 3 // 4, whole.index(packets[-1]) + len(packets[-1]) - 2):
        path.write_bytes(whole[:end])
        reader = readers.Video(path, 2, on_short="skip")
        assert len(reader) == 1
        with pytest.raises(DecodeError, match=rf"a\.{ending}: the file is cut short"):
            list(load(reader))


@pytest.mark.parametrize("ending", ["mkv", "webm", "flv", "avi"])
@pytest.mark.parametrize("last", [33, 59])
def test_a_download_with_a_hole_of_zeros_is_bad(tmp_path, ending, last):
    path = write(tmp_path, ending)
    contents, packets = bytearray(path.read_bytes()), packets_of(path)
    start, end = contents.index(packets[30]), contents.index(packets[last]) + len(packets[last])
    contents[start:end] = bytes(end - start)
    path.write_bytes(contents)
    with pytest.raises(DecodeError, match=r"structure breaks|cannot be read to its end"):
        count_frames(path)


# The muxer, the codec and the muxer's options.
PACKETED = {
    "a.wmv": ("asf", "wmv2", {}),
    "a.mxf": ("mxf", "mpeg2video", {}),
    "a.ivf": ("ivf", "libvpx", {}),
    "a.ogv": ("ogg", "libvpx", {}),
    "a.ts": ("mpegts", "libx264", {}),
    "a.m2ts": ("mpegts", "libx264", {"mpegts_m2ts_mode": "1"}),
    "constant rate.ts": ("mpegts", "mpeg2video", {"muxrate": "500000"}),
    "a.mpg": ("mpeg", "mpeg1video", {}),
    "a.vob": ("dvd", "mpeg2video", {}),
    "vcd.mpg": ("vcd", "mpeg1video", {"muxrate": "1411200", "packetsize": "2324"}),
    "svcd.mpg": ("svcd", "mpeg2video", {}),
}


def write_packeted(path, *, is_streamed=False, silence=None):
    """120 frames. `silence` is the codec of a sound that is all zeros."""
    (format, codec, options), target = PACKETED[path.name], Pipe() if is_streamed else io.BytesIO()
    with av.open(target, "w", format, options) as output:
        video = output.add_stream(codec, 25, options={"g": "12"}, height=64, width=80, pix_fmt="yuv420p")
        audio = output.add_stream(silence, 48000, layout="stereo") if silence else None
        for number in range(120):
            frame = av.VideoFrame.from_ndarray(scene(number, 64, 80), format="rgb24")
            frame.pts = number
            output.mux(video.encode(frame))
            if audio:
                sound = av.AudioFrame.from_ndarray(np.zeros((1, 2 * 1920), np.int16), "s16", "stereo")
                sound.sample_rate, sound.pts = 48000, number * 1920
                output.mux(audio.encode(sound))
        output.mux([*video.encode(), *(audio.encode() if audio else ())])
    path.write_bytes(target.getvalue())
    return path


@pytest.mark.parametrize("name", PACKETED)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_zeros_in_the_place_of_packets_make_one_bad_sample(tmp_path, name, is_streamed):
    path = write_packeted(tmp_path / name, is_streamed=is_streamed)
    whole = path.read_bytes()
    assert count_frames(path) == 120
    half, most = len(whole) // 2 - 500, len(whole) * 3 // 4 - 100  # Whole sectors of zeros are valid on a Video CD.
    for start, end in [(half, len(whole)), (half, most), (half // 2048 * 2048, most // 2048 * 2048)]:
        path.write_bytes(whole[:start] + bytes(end - start) + whole[end:])
        reader = readers.Video(path, 2)
        assert len(reader) == 1
        with pytest.raises(DecodeError, match=r"structure breaks|cannot be read to its end"):
            list(load(reader))


@pytest.mark.parametrize(
    ("name", "silence"),
    [
        ("a.wmv", "pcm_s16le"),
        ("a.mxf", "pcm_s16le"),
        ("a.ivf", None),
        ("a.ogv", "flac"),
        ("a.ts", "mp2"),
        ("a.m2ts", "pcm_bluray"),
        ("a.mpg", "mp2"),
        ("a.vob", "pcm_s16be"),
        ("vcd.mpg", "mp2"),
    ],
)
def test_silence_and_padding_are_no_lost_packets(tmp_path, name, silence):
    path = write_packeted(tmp_path / name, silence=silence)
    assert count_frames(path) == 120
    whole = path.read_bytes()
    for count in (5, 100, 1000):
        path.write_bytes(whole + bytes(count))
        assert count_frames(path) == 120


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize(
    ("ending", "format"), [("webm", "webm"), ("mkv", "matroska"), ("flv", "flv"), ("avi", "avi"), ("wmv", "asf")]
)
def test_a_file_that_was_streamed_promises_no_length(tmp_path, ending, format):
    path, pipe = write(tmp_path, ending), Pipe()
    with av.open(str(path)) as given, av.open(pipe, "w", format) as output:
        stream = output.add_stream_from_template(given.streams.video[0])
        for packet in list(given.demux(video=0))[:-1]:
            packet.stream = stream
            output.mux(packet)
    path.write_bytes(pipe.getvalue())
    assert count_frames(path) == 60


@pytest.mark.parametrize("ending", ["mkv", "flv", "avi"])
def test_longer_sound_uneven_times_and_trailing_bytes_are_no_damage(tmp_path, ending):
    source, path = write(tmp_path, ending, times=[*range(20), *range(50, 60)]), tmp_path / f"b.{ending}"
    with av.open(str(source)) as given, av.open(str(path), "w") as output:
        video = output.add_stream_from_template(given.streams.video[0])
        audio = output.add_stream("pcm_s16le", 11025, layout="mono")
        for packet in list(given.demux(video=0))[:-1]:
            packet.stream = video
            output.mux(packet)
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 11025 * 9), np.int16), "s16", "mono")
        sound.sample_rate, sound.pts = 11025, 0
        output.mux([*audio.encode(sound), *audio.encode()])
    assert count_frames(path) == 30
    if ending != "flv":  # Whose demuxer reads on.
        path.write_bytes(path.read_bytes() + bytes(100))
        assert count_frames(path) == 30


def halved(contents):
    """Of H.264 or HEVC in MP4, the length of the one unit is kept right."""
    return (len(contents) // 2 - 4).to_bytes(4, "big") + contents[4 : len(contents) // 2]


MENDED = {
    "H.264": ("mp4", "libx264", {}, halved),
    "H.264 in open GOPs": ("mp4", "libx264", {"x264-params": "open-gop=1"}, halved),
    "HEVC": ("mp4", "libx265", HEVC, lambda contents: contents[:6] + b"\x80\x00\x00\x7f" + contents[10:]),
    "MPEG-4": ("avi", "mpeg4", {"g": "12", "bf": "2"}, lambda contents: contents[: len(contents) // 2]),
    "MPEG-2": ("mkv", "mpeg2video", {"g": "12", "bf": "2"}, lambda contents: contents[: len(contents) // 2]),
}


@pytest.mark.parametrize("kind", MENDED)
@pytest.mark.parametrize(("threads", "shuffle"), [("1", False), ("4", False), ("1", True)])
def test_no_frame_is_given_that_concealed_damage_has_reached(tmp_path, monkeypatch, kind, threads, shuffle):
    """Its packet is a P-frame's, which B-frames that are shown before it refer to."""
    monkeypatch.setenv("TORCH_ROCAL_THREADS", threads)
    ending, codec, options, spoil = MENDED[kind]
    whole = write_video(tmp_path / f"whole.{ending}", 40, (64, 80), codec, options)

    def change(packets):
        key = [number for number, packet in enumerate(packets) if packet.is_keyframe][1]
        number = next(number for number in range(key + 1, 40) if packets[number].pts > packets[key].pts)
        old, new = packets[number], av.Packet(spoil(bytes(packets[number])))
        new.pts, new.dts, new.duration, new.time_base = old.pts, old.dts, old.duration, old.time_base
        return [new if each is old else each for each in packets]

    path, frames, given = remux(whole, tmp_path / f"a.{ending}", change), decode_all(whole)[0], []
    loader = load(readers.Video(path, 1, metadata=True), shuffle=shuffle, on_error="skip")
    with pytest.warns(UserWarning, match=r"frame \d+ is damaged"):
        for clips, targets in loader:
            assert_within_a_level(clips, frames[targets["frames"]])
            given += targets["frames"][:, 0].tolist()
    assert {*range(13), *range(24, 40)} == set(given)


def test_a_damaged_video_has_the_same_frames_on_any_number_of_threads(tmp_path, monkeypatch):
    """Or ranks on different machines would count different samples."""
    whole = write_video(tmp_path / "whole.webm", 40, (64, 80), "libvpx-vp9", {"g": "12", "cpu-used": "8"})

    def change(packets):
        old, new = packets[1], av.Packet(bytes(packets[1])[:5] + b"\xff" * 200)
        new.pts, new.dts, new.duration, new.time_base = old.pts, old.dts, old.duration, old.time_base
        return [packets[0], new, *packets[2:]]

    path, counts = remux(whole, tmp_path / "a.webm", change), []
    for threads in ("1", "4", "16"):
        monkeypatch.setenv("TORCH_ROCAL_THREADS", threads)
        counts.append(len(readers.Video(path, 1)))
    assert counts == [39] * 3


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_video_with_over_a_hundred_bad_clips_in_a_row_is_skipped(tmp_path, shuffle):
    path = write_video(tmp_path / "a.mp4", 250)
    write_video(tmp_path / "b.mp4", 1)
    loader = load(readers.Video(tmp_path, 1), shuffle=shuffle, seed=0, on_error="skip")
    path.unlink()
    with pytest.warns(UserWarning):
        assert sum(len(labels) for _, labels in loader) == 1


def test_a_video_that_is_swapped_for_its_like_gives_errors_and_not_the_others_frames(tmp_path):
    first, second = (write_video(tmp_path / name / "a.mp4", 60, options={"crf": name}) for name in ("20", "30"))
    reader = readers.Video(tmp_path, 2)
    clips = iter(reader)
    next(clips)
    os.replace(second, first)
    for read in (lambda: next(clips), lambda: reader[0], lambda: reader[30]):
        with pytest.raises(DecodeError, match="changed, replaced or removed after it was indexed"):
            read()


def test_new_modes_and_links_are_no_change(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2)
    reader = readers.Video(path, 2)
    path.chmod(0o400)
    os.link(path, tmp_path / "b.mp4")
    assert_within_a_level(reader[0][0], decode_all(path)[0])
