"""The indices and loader states of folders, frames, videos and sounds stay as they were in version 1."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from pictures import jpeg

from torch_rocal import DataLoader, readers
from torch_rocal.readers import _cache

INDICES = Path(__file__).with_name("indices")
STATES = Path(__file__).parents[1] / "loader" / "states"


def write_frames(root):
    for folder in ("a", "b/1", "b/2"):
        (root / folder).mkdir(parents=True)
        for number in range(6, 12):
            (root / folder / f"{number}.jpg").write_bytes(jpeg(16, 24, number))
    return root


def sounds(root):
    root.mkdir()
    for number in range(3):
        soundfile.write(root / f"{number}.wav", np.zeros(10 + number), 8000)
    (root / "list.txt").write_text("2.wav a word\n0.wav two words\n1.wav more\n")
    return readers.Audio(root / "list.txt", transcripts=True)


def videos(root):
    return readers.Video([INDICES / "video_v1.mp4", INDICES / "video_v1.avi"] * 2, 2, random_clip=True, metadata=True)


READERS = {
    "folder": lambda root: readers.ImageFolder(write_frames(root)),
    "frames": lambda root: readers.FrameSequence(write_frames(root), 2, random_clip=True, metadata=True),
    "sounds": sounds,
    "video": videos,
}


def index_of(kind, root, cache):
    READERS[kind](root)
    [file] = cache.glob(f"{kind}-*.npz")
    index = _cache.read(file)[0]
    return index | {"paths": np.frombuffer(index["paths"].tobytes().replace(os.fsencode(root), b""), np.uint8)}


def targets_of(batches):
    """Of clips, the frames."""
    return [each["frames"].tolist() if isinstance(each, dict) else each for _, each in batches]


@pytest.mark.parametrize("kind", ["folder", "frames", "sounds"])
def test_an_index_is_made_as_it_was(tmp_path, keeps_indices, kind):
    made = index_of(kind, tmp_path / "data", keeps_indices)
    np.testing.assert_equal(made, _cache.read(INDICES / f"{kind}_v1.npz")[0])


@pytest.mark.parametrize("kind", ["frames", "sounds", "video"])
def test_a_state_goes_on_with_the_same_samples(tmp_path, kind):
    stored = json.loads((STATES / "v1_media.json").read_text())[kind]
    loader = DataLoader(READERS[kind](tmp_path / "data"), shuffle=True, device="cpu")
    loader.load_state_dict(stored["state"])
    assert targets_of(loader) == stored["rest"] != []
