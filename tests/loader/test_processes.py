"""Real processes: ranks under torchrun, and leaving in the middle of an epoch."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import torch
from loading import assert_equal, images_of, numbered_folder, order_of, start_python
from pictures import encode, jpeg, picture, write_folder

import torch_rocal

SCRIPTS = Path(__file__).parent / "scripts"
COUNT = 23
HARDWARE = ["cpu", *(["gpu"] if torch.cuda.is_available() else [])]


@contextlib.contextmanager
def running(*arguments):
    with start_python(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()  # Torchrun passes this on to its ranks.


def torchrun(world_size, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--nproc-per-node", world_size, "--master-addr", "127.0.0.1", "--master-port", port]
    with running("-m", "torch.distributed.run", *options, SCRIPTS / "ranks.py", *arguments) as process:
        return process.communicate(timeout=180)[1], process.returncode


@pytest.fixture(scope="module", params=HARDWARE)
def runs(request, tmp_path_factory):
    """Two ranks are killed in mid-epoch, and two and three go on from there. For each run, each rank's results."""
    folder = tmp_path_factory.mktemp("ranks")
    numbered_folder(folder / "good", COUNT)
    numbered_folder(folder / "damaged", COUNT, bad=range(8))
    device = torch_rocal.DataLoader([], device="cpu" if request.param == "cpu" else None).device
    torch_rocal.decode([jpeg(8, 8)], device=device)  # Builds the extension, if no other test has.
    results = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        for phase, size in [("first", 2), ("resume", 2), ("resume", 3)]:
            log, status = torchrun(size, folder / "good", folder, device, phase)
            assert "SIGKILL" in log if phase == "first" else status == 0, log
            results[phase, size] = [torch.load(folder / f"{phase}-{size}-{rank}.pt", "cpu") for rank in range(size)]
    return results


@pytest.mark.parametrize("size", [2, 3])
def test_shards_are_disjoint_and_complete_and_steps_equal(runs, size):
    ranks = runs["resume", size]
    for epoch in (1, 2):
        seen = [label for rank in ranks for label in order_of(rank["early"][epoch])]
        assert (set(seen), len(seen)) == (set(range(COUNT)), COUNT + -COUNT % size)
        assert {len(rank["early"][epoch]) for rank in ranks} == {rank["early"][0] for rank in ranks} == {6 // size}
    assert sorted(label for rank in ranks for label in order_of(rank["uneven"])) == list(range(COUNT))
    assert all(rank["sampled"][0] == order_of(rank["sampled"][1]) for rank in ranks)


@pytest.mark.parametrize("size", [2, 3])
def test_bad_files_on_one_rank_leave_the_steps_equal(runs, size):
    for number, rank in enumerate(runs["resume", size]):
        length, batches, errors = rank["damaged"]
        assert length == len(batches) == 12 // size
        assert errors >= 3 if number == 1 else errors == 0


def test_killed_and_resumed_equals_the_unbroken_run(runs):
    for unbroken, resumed in zip(runs["first", 2], runs["resume", 2], strict=True):
        assert_equal(resumed["run"], [unbroken["run"][0][2:], unbroken["run"][1]])


def test_resumed_on_more_ranks_nothing_is_lost_or_repeated(runs):
    def in_global_order(ranks, epoch):
        images = torch.stack([images_of(rank["run"][epoch]) for rank in ranks], 1).flatten(0, 1)
        return images, torch.tensor([order_of(rank["run"][epoch]) for rank in ranks]).t().flatten()

    for epoch, done in enumerate([8, 0]):
        resumed, unbroken = in_global_order(runs["resume", 3], epoch), in_global_order(runs["first", 2], epoch)
        assert_equal(list(resumed), [each[done : done + len(resumed[0])] for each in unbroken])
        assert 0 <= done + len(resumed[0]) - COUNT < 3


@pytest.mark.parametrize("how", ["exit", "late", "interrupt"])
def test_leaving_in_mid_epoch_is_prompt_and_clean(tmp_path, hardware, how):
    write_folder(tmp_path, [jpeg(300, 400), encode(picture(200, 200), "PNG"), jpeg(200, 300, progressive=True)])
    torch_rocal.decode([jpeg(8, 8)], device=hardware)
    with running(SCRIPTS / "leave.py", tmp_path, hardware, how) as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        if how == "interrupt":
            os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        errors = process.communicate(timeout=60)[1]  # Returns when the workers have closed the pipes too.
        seconds = time.time() - float(line)
    if how != "interrupt":
        assert (process.returncode, "Traceback" in errors) == (0, False), errors
    else:
        assert (process.returncode, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt"), errors
    # On the CPU this may share a few cores with other tests. A worker that has to be killed takes five seconds.
    assert seconds < (1 if hardware.type == "cuda" and how == "exit" else 4.5)
