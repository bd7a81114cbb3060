"""The three training examples, each run whole on two ranks, and again from a checkpoint in the middle of an epoch."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"
RECORD = Path(__file__).with_name("record.py")
EPOCHS, STEPS, SAVE_EVERY = 3, 3, 2  # An epoch is 24 files, in batches of 4 on 2 ranks.
TINY = ["--model=shufflenet_v2_x0_5", "--size=32", "--batch-size=4", "--lr=0.001", f"--save-every={SAVE_EVERY}"]
# Accelerate and Lightning count steps from the start of the run, and train_imagenet from that of the epoch.
SAVED_IN_SECOND_EPOCH = {"train_imagenet": 5, "train_lightning": 4, "train_accelerate": 4}
FRAMEWORKS = {"train_imagenet": [], "train_lightning": ["lightning"], "train_accelerate": ["accelerate"]}
WEIGHTS = {
    "train_imagenet": lambda output: torch.load(output / "checkpoint.pt", weights_only=True)["model"],
    "train_lightning": lambda output: torch.load(output / "last.ckpt", weights_only=True)["state_dict"],
    "train_accelerate": lambda output: safetensors.torch.load_file(output / "model.safetensors"),
}


@dataclasses.dataclass
class Run:
    ranks: list  # For each, the batches of "train" and of "val".
    weights: dict
    printed: str


def run_example(launch, name, folders, notes, output, *, ranks, killed_at=-1, share=()):
    options = [*TINY, f"--epochs={EPOCHS}", f"--output={output}"]
    if name == "train_lightning":
        options.append(f"--devices={ranks or 1}")
    script = EXAMPLES / f"{name}.py"
    printed = launch(RECORD, notes, output, killed_at, script, folders, *options, ranks=ranks, share=share)
    batches = [json.loads((notes / f"{rank}.json").read_text()) for rank in range(ranks or 1)]
    return Run(batches, WEIGHTS[name](output), printed)


@pytest.fixture(scope="module", params=WEIGHTS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def notes(name, tmp_path_factory):
    return tmp_path_factory.mktemp(name)


@pytest.fixture(scope="module")
def unbroken(launch, name, folders, notes):
    return run_example(launch, name, folders, notes, notes / "whole", ranks=2, killed_at=SAVED_IN_SECOND_EPOCH[name])


def labels_of(batches):
    return [label for batch in batches for label in batch["labels"]]


def test_each_epoch_is_dealt_to_the_ranks_in_a_new_order(unbroken):
    assert [len(rank["train"]) for rank in unbroken.ranks] == [EPOCHS * STEPS] * 2
    orders = {
        tuple(labels_of(batch for rank in unbroken.ranks for batch in rank["train"][start : start + STEPS]))
        for start in range(0, EPOCHS * STEPS, STEPS)
    }
    assert [sorted(order) for order in orders] == [list(range(24))] * EPOCHS


def test_validation_sees_each_image_once_though_the_ranks_take_unequal_steps(name, unbroken):
    first, second = (rank["val"] for rank in unbroken.ranks)
    passes = EPOCHS + (name == "train_lightning")  # Its sanity check comes first.
    assert (len(first), len(second)) == (2 * passes, passes)
    assert sorted(labels_of(first + second)) == sorted(list(range(9)) * passes)
    assert name == "train_lightning" or unbroken.printed.count("on 9 images") == EPOCHS


def test_a_run_resumed_in_mid_epoch_equals_an_unbroken_one(launch, name, folders, notes, unbroken, tmp_path):
    output = shutil.copytree(notes / "killed", tmp_path / "output")
    resumed = run_example(launch, name, folders, tmp_path, output, ranks=2, share=["torchvision", *FRAMEWORKS[name]])
    for rank, whole in zip(resumed.ranks, unbroken.ranks, strict=True):
        assert rank["train"] == whole["train"][SAVED_IN_SECOND_EPOCH[name] :]
    torch.testing.assert_close(resumed.weights, unbroken.weights, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["train_imagenet"], indirect=True)
def test_one_process_finishes_the_epoch_that_two_ranks_began(launch, name, folders, notes, unbroken, tmp_path):
    output = shutil.copytree(notes / "killed", tmp_path / "output")
    (alone,) = run_example(launch, name, folders, tmp_path, output, ranks=None).ranks
    left = [batch for rank in unbroken.ranks for batch in rank["train"][SAVED_IN_SECOND_EPOCH[name] : 2 * STEPS]]
    assert sorted(labels_of(alone["train"][: len(left)])) == sorted(labels_of(left))
    assert len(alone["train"]) == len(left) + 2 * STEPS


def test_it_trains_on_a_gpu(gpu, launch, name, folders, tmp_path):
    run = run_example(launch, name, folders, tmp_path, tmp_path / "output", ranks=None)
    assert [batch["device"] for batch in run.ranks[0]["train"]] == ["cuda"] * (EPOCHS * 2 * STEPS)
    assert all(weight.isfinite().all() for weight in run.weights.values())
