"""Shards, shuffling and the last batch."""

import pytest
from pictures import jpeg, write_folder
from rocal import build, decoded

from torch_rocal.compat import fn, types
from torch_rocal.compat.plugin.pytorch import ROCALClassificationIterator

DROP, PARTIAL = ({"last_batch_policy": each} for each in (types.LAST_BATCH_DROP, types.LAST_BATCH_PARTIAL))


@pytest.fixture(scope="module")
def epochs(tmp_path_factory):
    """The labels of eleven samples, by epoch and batch."""
    root = tmp_path_factory.mktemp("eleven")
    write_folder(root, [jpeg(8, 8)] * 11)

    def run(batch_size, count=1, seed=1, **options):
        iterator = ROCALClassificationIterator(
            build(lambda: fn.crop(decoded(root, **options), crop=(2, 2)), batch_size, seed=seed)
        )
        results = [[labels.tolist() for _, labels in iterator] for _ in range(count)]
        assert {len(each) for each in results} == {len(iterator)}
        return results

    return run


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ({}, [[0, 1, 2, 3], [4, 4, 4, 4]], [[5, 6, 7, 8], [9, 10, 10, 10]]),
        ({"pad_last_batch": False}, [[0, 1, 2, 3], [4, 0, 1, 2]], [[5, 6, 7, 8], [9, 10, 5, 6]]),
        (
            {"pad_last_batch": False, "stick_to_shard": False},
            [[0, 1, 2, 3], [4, 5, 6, 7]],
            [[5, 6, 7, 8], [9, 10, 0, 1]],
        ),
        (DROP, [[0, 1, 2, 3]], [[5, 6, 7, 8]]),
        (PARTIAL, [[0, 1, 2, 3], [4]], [[5, 6, 7, 8], [9, 10]]),
        ({"shard_size": 4}, [[0, 1, 2, 3]], [[5, 6, 7, 8]]),
        ({"shard_size": 7, **PARTIAL}, [[0, 1, 2, 3], [4, 0, 1]], [[5, 6, 7, 8], [9, 10, 5]]),
    ],
)
def test_two_shards(options, first, second, epochs):
    assert [epochs(4, shard_id=shard, num_shards=2, **options)[0] for shard in (0, 1)] == [first, second]


def test_a_shorter_shard_repeats_one_sample_rather_than_take_a_step_less(epochs):
    assert epochs(5, num_shards=2, **PARTIAL) == [[[0, 1, 2, 3, 4], [4]]]


def test_an_epoch_with_no_batch_warns(epochs):
    with pytest.warns(UserWarning, match="an epoch has no batch"):
        assert epochs(12, **DROP) == [[]]


def test_a_shard_moves_on_with_each_epoch_unless_it_sticks(epochs):
    assert [each[0][0] for each in epochs(4, 4, shard_id=1, num_shards=3, stick_to_shard=False)] == [3, 7, 0, 3]
    assert [each[0][0] for each in epochs(4, 2, shard_id=1, num_shards=3)] == [3, 3]


def test_shuffled_shards_are_disjoint_and_mixed_though_each_rank_has_its_own_seed(epochs):
    shards = [
        epochs(6, 2, 10 + shard, shard_id=shard, num_shards=2, random_shuffle=True, **PARTIAL) for shard in (0, 1)
    ]
    for [first], [second] in zip(*shards, strict=True):
        assert sorted(first + second) == list(range(11))
        assert max(first) > min(second) and max(second) > min(first)
    [before], [after] = shards[1]
    assert before != after and sorted(before) == sorted(after)


@pytest.mark.parametrize(("options", "message"), [({"shard_id": 1}, "shard_id"), ({"num_shards": 12}, "too few")])
def test_impossible_shards_are_refused(options, message, epochs):
    with pytest.raises(ValueError, match=message):
        epochs(1, **options)
