"""`read_video` of objects in a store."""

import pytest
from videos import write_video

from torch_rocal import DataLoader, DecodeError, read_video


class Clips:
    def __init__(self, at):
        self.at = at

    def __len__(self):
        return 3

    def __getitem__(self, number):
        return read_video(f"{self.at}/{number}.mp4")[-3:]


@pytest.mark.parametrize("workers", [0, 1])
def test_clips_equal_those_from_the_disk(tmp_path, upload, workers):
    for number in range(2):
        write_video(tmp_path / f"{number}.mp4", 20 + number)
    url = upload(tmp_path)
    loader = DataLoader(Clips(url), 3, num_workers=workers, device="cpu", on_error="skip")
    with pytest.warns(UserWarning):
        [batch] = loader
    assert len(batch) == 2 and all(batch[number].equal(Clips(tmp_path)[number].decode()) for number in range(2))
    assert [error.sample for error in loader.errors] == [f"{url}/2.mp4"]
    with pytest.raises(DecodeError, match=r"2\.mp4: No such object"):
        Clips(url)[2]
