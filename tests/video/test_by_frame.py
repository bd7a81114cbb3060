import torch
from videos import write_video

from torch_rocal import readers
from torch_rocal import transforms as T


def test_a_reader_gives_all_frames_of_its_sequences_whatever_its_clips(tmp_path):
    write_video(tmp_path / "a.mp4", 12)
    (tmp_path / "list.txt").write_text("a.mp4 0 2 9\na.mp4 1 10\n")
    options = {"list_unit": "frames", "on_short": "pad", "metadata": True}
    reader = readers.Video(tmp_path / "list.txt", 2, stride=2, fps=10, transform=T.Resize(8), **options)
    count, everything = len(reader), readers.Video(tmp_path / "a.mp4", 12)[0][0]
    frames = torch.cat([clip for clip, _ in reader._by_frame()])
    assert torch.equal(frames, everything[[*range(2, 9), 10, 11]])
    assert len(reader) == count and reader[0][0].shape[:3] == (2, 3, 8)
