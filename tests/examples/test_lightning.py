"""What Lightning does to our loader, beyond what its example shows."""

import json
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def ranks(launch, folders, tmp_path_factory):
    notes = tmp_path_factory.mktemp("fits")
    launch(
        Path(__file__).with_name("lightning_fits.py"),
        folders / "train",
        notes,
        ranks=2,
        share=["torchvision", "lightning"],
    )
    return [json.loads((notes / f"{rank}.json").read_text()) for rank in range(2)]


def test_a_torchvision_folder_gets_a_distributed_sampler_and_stays_on_the_fast_path(ranks):
    for fits in ranks:
        fit = fits["torchvision"]["whole"]
        assert (fit["rebuilt"], fit["sampler"], fit["kept_options"]) == (True, "DistributedSampler", True)
        assert "Samples: fast path" in fit["explained"]


def test_the_loader_of_a_reader_is_left_alone(ranks):
    assert not any(fits["reader"]["whole"]["rebuilt"] for fits in ranks)


@pytest.mark.parametrize("kind", ["torchvision", "reader"])
def test_each_epoch_is_dealt_to_the_ranks_in_a_new_order(ranks, kind):
    orders = [[], [], []]
    for fits in ranks:
        for batch in fits[kind]["whole"]["batches"]:
            orders[batch["epoch"]] += batch["labels"]
    assert [sorted(order) for order in set(map(tuple, orders))] == [list(range(24))] * 3


@pytest.mark.parametrize("kind", ["torchvision", "reader"])
@pytest.mark.parametrize(("checkpoint", "steps"), [("step=1", 1), ("step=4", 4), ("step=6", 6)])
def test_a_resumed_fit_gets_the_batches_of_an_unbroken_one(ranks, kind, checkpoint, steps):
    for fits in ranks:
        assert fits[kind][checkpoint]["batches"] == fits[kind]["whole"]["batches"][steps:]


@pytest.mark.parametrize("kind", ["torchvision", "reader"])
def test_a_fit_resumed_between_epochs_goes_on_with_the_next_order(ranks, kind):
    """Here Lightning loads no state into the loader, and calls `set_epoch` only after `iter`."""
    for fits in ranks:
        assert fits[kind]["epoch=0"]["batches"] == fits[kind]["whole"]["batches"][3:]
