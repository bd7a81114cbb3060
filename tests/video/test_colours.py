"""Pixel formats, matrices, ranges, rotations and modes."""

import numpy as np
import pytest
import torch
from PIL import Image
from videos import assert_within_a_level, decode_all, write_video

from torch_rocal import DataLoader, readers
from torch_rocal import transforms as T


def frames_of(path, device, transform=None, **options):
    [(clips, _)] = DataLoader(readers.Video(path, 2, transform=transform), device=device, **options)
    return clips[0].cpu()


def check(path, expected, device):
    """Whole frames take another way than regions do."""
    whole = frames_of(path, device)
    assert_within_a_level(whole, expected)
    for top, left, height, width in ((3, 5, 9, 14), (0, 0, 1, 1), (whole.shape[2] - 4, whole.shape[3] - 7, 4, 7)):
        bottom, right = whole.shape[2] - top - height, whole.shape[3] - left - width
        crop = T.Pad([-left, -top, -right, -bottom])
        assert frames_of(path, device, crop).equal(whole[..., top : top + height, left : left + width])


@pytest.mark.parametrize("format", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("colorspace", [1, 2, 6, 9])
@pytest.mark.parametrize("color_range", [1, 2])
def test_matrices_and_ranges(tmp_path, device, format, colorspace, color_range):
    path = write_video(tmp_path / "a.mp4", 2, format=format, colorspace=colorspace, color_range=color_range)
    check(path, decode_all(path)[0], device)


@pytest.mark.parametrize(
    "format",
    ["yuv420p", "yuv422p", "yuv444p", "yuv440p", "yuv411p", "yuv410p", "yuva420p", "yuv444p12le", "gray", "bgr0"],
)
def test_formats_at_an_odd_size(tmp_path, device, format):
    path = write_video(tmp_path / "a.mkv", 2, (35, 71), "ffv1", format=format)
    check(path, decode_all(path)[0], device)


@pytest.mark.parametrize("format", ["uyvy422", "nv12"])
def test_packed_formats_keep_their_matrix(tmp_path, format):
    path = write_video(tmp_path / "a.mkv", 2, (32, 48), "rawvideo", format=format, colorspace=1)
    check(path, decode_all(path)[0], "cpu")


@pytest.mark.parametrize("turn", [90, 180, -90])
def test_a_turned_video_comes_upright(tmp_path, device, turn):
    path, stored = write_video(tmp_path / "a.mp4", 2, turn=turn), write_video(tmp_path / "b.mp4", 2)
    assert decode_all(path)[0].equal(decode_all(stored)[0].rot90(turn // 90, (2, 3)))
    check(path, decode_all(path)[0], device)


@pytest.mark.parametrize("turn", [0, 90])
def test_a_mirrored_video_comes_as_it_is_shown(tmp_path, turn):
    path, stored = write_video(tmp_path / "a.mp4", 2, turn=turn, mirror=True), write_video(tmp_path / "b.mp4", 2)
    check(path, decode_all(stored)[0].rot90(turn // 90, (2, 3)).flip(3), "cpu")


@pytest.mark.parametrize("transform", [None, T.CenterCrop(21)])
def test_modes_and_all_back_ends_agree(tmp_path, device, monkeypatch, transform):
    path = write_video(tmp_path / "a.mp4", 2, (66, 70))
    rgb, bgr, gray = (frames_of(path, device, transform, mode=mode) for mode in ("RGB", "BGR", "GRAY"))
    assert bgr.equal(rgb.flip(1))
    pillows = [np.asarray(Image.fromarray(frame.permute(1, 2, 0).numpy()).convert("L")) for frame in rgb]
    assert gray.equal(torch.from_numpy(np.stack(pillows))[:, None])
    monkeypatch.setenv("TORCH_ROCAL_EMULATE", "")
    assert rgb.equal(frames_of(path, "cpu", transform))
