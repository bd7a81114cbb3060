"""The readers of clips, against a front-to-back decode."""

import shutil

import numpy as np
import pytest
from pictures import jpeg, pillow_image
from PIL import Image
from rocal import assert_near, build, samples

from torch_rocal.compat import fn, types
from torch_rocal.compat.plugin.pytorch import ROCALClassificationIterator


def test_videos_of_two_sizes_share_a_batch_whose_last_clip_fills_it(videos, device):
    folder, (first, second) = videos
    pipe = build(lambda: fn.readers.video(3, file_root=folder, step=4, stride=2), 4, device)
    [output], sizes = pipe.run(), np.zeros(8, np.int32)
    assert (output.layout(), output.dimensions(), pipe.is_empty()) == ("NFHWC", [4, 3, 40, 48, 3], True)
    assert_near(samples(output), [first[0:5:2], first[4:9:2], second[0:5:2], second[0:5:2]], 1)
    assert pipe.get_image_labels().tolist() == [12, 12, 3, 3]
    pipe.get_roi_img_sizes(sizes)
    assert sizes.tolist() == [48, 32, 48, 32, 32, 40, 32, 40]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["pad_last_batch", "pad_last_batch_repeated"])
@pytest.mark.parametrize(("pads", "last"), [(True, 3), (False, 12)])
def test_pad_last_batch_chooses_the_clips_that_fill_a_batch(videos, name, pads, last):
    pipe = build(lambda: fn.readers.video(3, file_root=videos[0], step=4, stride=2, **{name: pads}))
    pipe.run()
    assert pipe.get_image_labels().tolist() == [12, 12, 3, last]


def test_the_two_names_for_padding_must_agree(videos):
    with pytest.raises(ValueError, match="must not differ"):
        build(lambda: fn.readers.video(3, file_root=videos[0], pad_last_batch=True, pad_last_batch_repeated=False))


def test_a_video_that_is_shorter_than_a_clip_is_padded(videos):
    folder, clips = videos
    [output] = build(lambda: fn.readers.video(20, file_root=folder), 2).run()
    assert_near(samples(output), [each[np.minimum(np.arange(20), len(each) - 1)] for each in clips], 1)


def test_the_labels_of_a_flat_folder_a_file_and_a_list(videos, tmp_path):
    def read(**options):
        [([clips], labels)] = ROCALClassificationIterator(build(lambda: fn.readers.video(5, step=5, **options), 2))
        return clips, labels.tolist()

    for path in videos[0].glob("*/*"):
        shutil.copy(path, tmp_path)
    (tmp_path / "list.txt").write_text("a.mp4 4 2 8\nb.mp4 6\n")
    assert read(file_root=tmp_path)[1] == [0, 1]
    assert read(file_root=tmp_path / "b.mp4")[1] == [0, 0]
    assert read(file_root=tmp_path, num_shards=2, shard_id=1)[1] == [1, 1]
    for name in ("file_root", "file_list"):
        clips, labels = read(**{name: tmp_path / "list.txt"}, file_list_frame_num=True, normalized=True)
        assert labels == [4, 6]
        assert_near([clips[0, :, :32] * 255], [videos[1][0][2:7]], 1.001)
    with pytest.warns(UserWarning, match="num_shards=2 has no effect"):
        assert read(file_root=tmp_path, num_shards=2)[1] == [0, 1]


def test_a_clips_frames_share_their_draws_in_the_loader_and_after_it(videos):
    def define():
        clips, coin = fn.readers.video(2, file_root=videos[0]), fn.random.coin_flip()
        return (
            clips,
            fn.flip(clips, horizontal=coin, output_layout=types.NCHW),
            fn.flip(fn.blend(clips, fn.copy(fn.flip(1 * clips))), horizontal=coin),
        )

    plain, early, late = map(samples, build(define, 13).run())
    assert_near([clip.transpose(0, 2, 3, 1) for clip in early], late)
    assert {
        [each.tolist(), each[:, :, ::-1].tolist()].index(clip.tolist()) for each, clip in zip(plain, late, strict=True)
    } == {0, 1}


def test_a_checkpoint_goes_on_with_the_next_clips(videos):
    first, second = (
        build(lambda: fn.readers.video(2, file_root=videos[0], random_shuffle=True), enable_checkpointing=True)
        for _ in range(2)
    )
    first.run()
    second.restore_checkpoint(first.checkpoint())
    assert_near(samples(second.run()[0]), samples(first.run()[0]))


def test_video_resize(videos):
    options = {"file_root": videos[0], "interpolation_type": types.TRIANGULAR_INTERPOLATION}
    [output] = build(lambda: fn.readers.video_resize(2, 20, 10, **options), 3).run()
    clips = [videos[1][0][[0, 3]], videos[1][0][[3, 6]], videos[1][1][[0, 3]]]
    wanted = [
        [Image.fromarray(frame.astype(np.uint8)).resize((20, 10), Image.BILINEAR) for frame in clip] for clip in clips
    ]
    assert_near(samples(output), np.array(wanted), 1)


def test_sequence_reader(tmp_path):
    files = [jpeg(16, 24, seed) for seed in range(6)]
    (tmp_path / "7").mkdir()
    for number, file in enumerate(files):
        (tmp_path / "7" / f"{number}.jpg").write_bytes(file)
    [([clips], labels)] = ROCALClassificationIterator(
        build(lambda: fn.readers.sequence_reader(tmp_path, 2, stride=2), 2)
    )
    assert_near(clips, np.array([pillow_image(file) for file in files])[[[0, 2], [3, 5]]])
    assert labels.tolist() == [7, 7]
