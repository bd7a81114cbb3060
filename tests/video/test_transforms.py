"""Every transform takes clips, with one draw for each."""

import pytest
import torch
from torch.utils import _pytree as pytree
from videos import write_video

from benchmarks.operations.catalogue import OPERATIONS, Case
from torch_rocal import DataLoader, ImageBatch, readers
from torch_rocal import transforms as T
from torch_rocal._batch import from_list

PER_FRAME = {"GaussianNoise", "SaltAndPepper", "Jitter", "Snow", "Rain"}  # Their noise is new in each frame.
STEPS = {name: each.ours for name, each in OPERATIONS.items() if each.inputs not in ("pair", "labelled", "grey")}
STEPS |= {
    "Lambda": lambda t, c: t.Compose([t.Lambda(lambda image: image[..., 1:, ::2]), t.RandomVerticalFlip()]),
    "some Lambda": lambda t, c: t.RandomApply([t.Lambda(lambda image: image[..., 3:, :])]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for number, size in enumerate([(48, 64), (56, 48), (48, 48)]):
        write_video(folder / f"{number}.mp4", 2, size)
    return folder


def as_lists(batch):
    return [list(view) for view in (batch if isinstance(batch, tuple | list) else [batch])]


@pytest.mark.parametrize("name", STEPS)
def test_each_frame_gets_what_a_still_image_would(folder, name):
    transform = STEPS[name](T, Case(48, torch.uint8))
    if name == "Normalize":
        transform = T.Compose([T.ToDtype(torch.float32, scale=True), transform])
    [(clips, _)] = DataLoader(readers.Video(folder, 2), 3, device="cpu")

    def seeded(batch):
        torch.manual_seed(4)
        return as_lists(transform(batch))

    results = seeded(clips)
    for frame in range(1 if name in PER_FRAME else 2):
        for ours, stills in zip(results, seeded(from_list([clip[frame] for clip in clips])), strict=True):
            assert all(clip[frame].equal(still) for clip, still in zip(ours, stills, strict=True))

    fused, plain = (
        readers.Video(folder, 2, transform=each) for each in (transform, T.Compose([T.Lambda(torch.clone), transform]))
    )
    for ours, apart in zip(
        *(as_lists(next(iter(DataLoader(each, 3, device="cpu", seed=1)))[0]) for each in (fused, plain)), strict=True
    ):
        assert all(map(torch.equal, ours, apart))


def test_a_dense_batch_of_clips_may_come_out_ragged(device):
    clips = torch.randint(256, (6, 4, 3, 20, 30), dtype=torch.uint8, device=device)
    ragged = T.RandomResize(8, 19)(clips)
    assert isinstance(ragged, ImageBatch) and "6 clips of 4 frames" in repr(ragged) and len(ragged.sizes.unique()) > 2
    padded = ragged.to_padded()
    for number, (height, width) in enumerate(ragged.sizes.tolist()):
        assert ragged[number].equal(T.Resize((height, width))(clips[number]))
        assert padded[number, ..., :height, :width].equal(ragged[number])
    assert T.UniformTemporalSubsample(2)(ragged)[-1].equal(ragged[5][[0, 3]])
    assert pytree.tree_map(torch.clone, ragged)[1].equal(ragged[1])
    assert T.functional.blend(ragged, ragged, 0.5)[2].equal(ragged[2])
