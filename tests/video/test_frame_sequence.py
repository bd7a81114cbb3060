import numpy as np
import pytest
import torch
from pictures import encode, jpeg, picture
from PIL import Image

from torch_rocal import DataLoader, DecodeError, ImageBatch, readers
from torch_rocal import transforms as T


def write_frames(folder, count, size=(24, 30)):
    """Returns Pillow's pixels."""
    folder.mkdir(parents=True)
    paths = [folder / f"frame{number + 7}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(encode(picture(*size, number), "BMP") if number == 2 else jpeg(*size, number))
    return torch.from_numpy(np.stack([Image.open(path).convert("RGB") for path in paths])).permute(0, 3, 1, 2)


def test_clips_are_pillows_frames_in_natural_order(tmp_path, device):
    frames = [write_frames(tmp_path / name, count) for name, count in (("run/a", 9), ("run/b", 5), ("sit/a", 6))]
    reader = readers.FrameSequence(tmp_path, 3, 2, 2, metadata=True)
    loader = DataLoader(reader, 9, device=device)
    [(clips, targets)] = loader
    expected = [frames[0][0:5:2], frames[0][2:7:2], frames[0][4:9:2], frames[1][0:5:2], frames[2][0:5:2]]
    assert clips.cpu().equal(torch.stack(expected)) and reader[1][0].equal(expected[1])
    assert reader.classes == ["run", "sit"] and targets["label"].tolist() == [0, 0, 0, 0, 1]
    assert targets["video"].tolist() == [0, 0, 0, 1, 2] and targets["frames"][1].tolist() == [2, 4, 6]
    assert (loader.stats()["decoded_on_device"], loader.stats()["decoded_on_host"]) == (11, 4)


def test_a_clip_has_one_draw_also_when_it_is_decoded_in_parts(tmp_path, device):
    frames = [write_frames(tmp_path / "a", 10, (150, 200)), write_frames(tmp_path / "b", 5, (170, 120))]
    reader = readers.FrameSequence(tmp_path, 5, transform=T.Compose([T.RandomCrop(100), T.GaussianNoise()]))
    [(whole, _)], [(parts, _)] = (DataLoader(reader, 3, seed=1, device=device, memory_limit=2**n) for n in (30, 20))
    assert parts.equal(whole)
    reader.transform = T.RandomHorizontalFlip()
    [(clips, _)] = DataLoader(reader, 3, seed=1, device=device)
    assert isinstance(clips, ImageBatch)
    for clip, stored in zip(clips, [*frames[0].split(5), frames[1]], strict=True):
        assert clip.cpu().equal(stored) or clip.cpu().equal(stored.flip(3))


@pytest.mark.parametrize(("contents", "cause"), [(jpeg(24, 30)[:300], ""), (jpeg(24, 31), "starts with 24 x 30")])
def test_a_bad_frame_spoils_its_clip(tmp_path, device, contents, cause):
    frames = write_frames(tmp_path / "a", 6)
    (tmp_path / "a" / "frame10.jpg").write_bytes(contents)
    reader = readers.FrameSequence(tmp_path / "a", 2)
    with pytest.raises(DecodeError, match=rf"frame10\.jpg: .*{cause}"):
        list(DataLoader(reader, 3, device=device))
    with pytest.warns(UserWarning):
        [(clips, _)] = DataLoader(reader, 3, device=device, on_error="skip")
    assert clips.cpu().equal(torch.stack([frames[:2], frames[4:]]))


def test_damage_that_the_kernels_find_goes_to_pillow(tmp_path, device):
    write_frames(tmp_path / "a", 2)
    path = tmp_path / "a" / "frame8.jpg"
    path.write_bytes(path.read_bytes()[:-60] + b"\xff\xd9")
    reader, expected = readers.FrameSequence(tmp_path, 2), torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)
    [(clips, _)] = DataLoader(reader, device=device)
    assert clips[0, 1].cpu().equal(expected) and reader[0][0][1].equal(expected)


def test_exif_orientation_short_folders_and_random_clips(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name, count in (("a", 4), ("b", 1)):
        (tmp_path / name).mkdir()
        for number in range(count):
            Image.new("RGB", (20, 10)).save(tmp_path / name / f"{number}.jpg", exif=exif)
    reader = readers.FrameSequence(tmp_path, 2, random_clip=True, metadata=True)
    assert len(reader) == 2 and reader[1][1]["frames"].tolist() == [0, 0]
    [(clips, targets)] = DataLoader(reader, 40, sampler=[0] * 40, device="cpu", seed=0, apply_exif_orientation=True)
    assert clips.shape == (40, 2, 3, 20, 10) and set(targets["frames"][:, 0].tolist()) == {0, 1, 2}
