"""A restored pipeline goes on as the one that was saved."""

from pathlib import Path

import pytest
from rocal import build, decoded, samples

from torch_rocal.compat import fn
from torch_rocal.compat.plugin.pytorch import ROCALClassificationIterator


def make(root, seed=5, batch_size=1, enable_checkpointing=True, **options):
    def define():
        images = decoded(root, fn.decoders.image_random_crop, random_shuffle=True, **options)
        return fn.shot_noise(fn.resize(fn.blend(images, images), resize_width=4, resize_height=4), noise_factor=9.0)

    return build(define, batch_size, seed=seed, enable_checkpointing=enable_checkpointing)


def take(pipe, count):
    """Batches, with None for the end of an epoch."""
    iterator = ROCALClassificationIterator(pipe)
    batches = (next(iterator, None) for _ in range(count))
    return [batch and (batch[0][0].tolist(), batch[1].tolist()) for batch in batches]


@pytest.mark.parametrize("options", [{}, {"num_shards": 2, "shard_id": 1, "stick_to_shard": False}])
@pytest.mark.parametrize("taken", [0, 1, 4, 5, 7])
def test_it_gives_the_same_batches_from_any_place_whatever_its_own_seed_and_place(taken, options, root):
    first, second, third = (make(root, seed, **options) for seed in (5, 6, 7))
    take(first, taken), take(second, 6)
    second.restore_checkpoint(first.checkpoint())
    third.restore_checkpoint(second.checkpoint())
    assert second.get_remaining_images() == first.get_remaining_images()
    wanted = take(first, 11)
    assert take(second, 11) == wanted == take(third, 11)


def test_a_stored_checkpoint_of_version_1_resumes(root):
    """It was saved after seven steps, with the seed 5."""
    first, second = make(root), make(root, seed=6)
    take(first, 7)
    second.restore_checkpoint(filename=Path(__file__).with_name("checkpoint_v1.bin"))
    batches = take(second, 7)
    assert batches == take(first, 7) and [batch and batch[1][0] for batch in batches] == [3, 0, None, 0, 2, 3, 1]


def test_a_reset_after_restoring_goes_to_the_next_epoch(root, tmp_path):
    first, second = make(root), make(root)
    take(first, 2)
    assert first.checkpoint(tmp_path / "saved") == (tmp_path / "saved").read_bytes()
    second.restore_checkpoint(filename=tmp_path / "saved")
    first.rocal_reset_loaders(), second.rocal_reset_loaders()
    assert take(second, 6) == take(first, 6)


def test_two_decoders_stay_in_step(root):
    first, second = (
        build(lambda: tuple(decoded(root, random_shuffle=True) for _ in "ab"), 1, enable_checkpointing=True)
        for _ in "ab"
    )
    first.run()
    second.restore_checkpoint(first.checkpoint())
    for _ in range(3):
        assert len({samples(output)[0].tobytes() for pipe in (first, second) for output in pipe.run()}) == 1


def test_a_checkpoint_that_is_refused_changes_nothing(root):
    pipe, saved = make(root), make(root).checkpoint()
    wanted = take(make(root), 3)[1:]
    take(pipe, 1)
    for contents, message in [
        (saved[:-30], "no whole checkpoint"),
        (b"", "no whole checkpoint"),
        (make(root, batch_size=2).checkpoint(), "with 2 as its batch_size, not 1"),
        (make(root, num_shards=2).checkpoint(), "with 2 as its num_shards, not 1"),
        (make(root / "0001").checkpoint(), "with 1 samples .* as its data, not 4 samples"),
        (None, "either serialized_ckpt or filename"),
    ]:
        with pytest.raises(ValueError, match=message):
            pipe.restore_checkpoint(contents)
    assert take(pipe, 2) == wanted


def test_checkpoints_must_be_enabled_and_need_an_order_of_ours(root):
    class Source(list):
        n = 1

    with pytest.raises(RuntimeError, match="enable_checkpointing=True"):
        make(root, enable_checkpointing=False).checkpoint()
    with pytest.raises(TypeError, match="external_source has no checkpoint"):
        build(lambda: fn.external_source(Source())[0], 1, enable_checkpointing=True).checkpoint()
