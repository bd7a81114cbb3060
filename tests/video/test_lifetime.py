"""Nothing builds up from epoch to epoch, and a program may end in the middle of one."""

import json
import os
import subprocess
import sys

import pytest
import torch
from videos import write_video

SETUP = """
import ctypes, json, os, sys, psutil, torch, torch_rocal
from torch_rocal import readers, transforms as T

device, way, files, crop = *sys.argv[1:3], sys.argv[3:], T.RandomCrop(32)

class Own:
    def __len__(self):
        return 12
    def __getitem__(self, number):
        with open(files[number % 2], "rb") as file:
            video = torch_rocal.read_video(file if number % 3 else file.name)
        return crop(video[torch.randint(len(video), (3,))])

dataset = {
    "in order": lambda: readers.Video(files, 4, transform=crop),
    "random": lambda: readers.Video(files * 6, 3, random_clip=True, transform=crop),
}.get(way, Own)()
loader = torch_rocal.DataLoader(dataset, 2, device=device, num_workers=int(way == "workers"))
"""

EPOCHS = """
def held():
    ctypes.CDLL(None).malloc_trim(0)
    own = psutil.Process()
    return own.memory_info().rss, own.num_fds(), own.num_threads()

found = []
for epoch in range(25):
    for number, _ in enumerate(loader):
        if epoch % 4 == 1 and number == 1:
            break
    found.append(held())
print(json.dumps(found[4:]))
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return [write_video(folder / f"{width}.mp4", 24, (240, width)) for width in (320, 424)]


def run(script, way, files, device="cpu"):
    command = [sys.executable, "-W", "ignore", "-c", SETUP + script, str(device), way, *files]
    environment = os.environ | {"TORCH_ROCAL_THREADS": "2"}
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)


@pytest.mark.parametrize("way", ["in order", "random", "read_video"])
def test_memory_files_and_threads_stay_flat_over_20_epochs(files, way):
    """A decoder holds over 1 MB, so to lose one an epoch would show."""
    result = run(EPOCHS, way, files)
    assert result.returncode == 0, result.stderr
    epochs = json.loads(result.stdout)
    early, late = ([min(column) for column in zip(*part, strict=True)] for part in (epochs[:3], epochs[-3:]))
    assert len(epochs) == 21 and late[0] - early[0] < 6 << 20 and late[1] <= early[1] and late[2] <= early[2]


@pytest.mark.parametrize("way", ["in order", "random", "workers"])
def test_an_exit_in_mid_epoch_is_clean(files, way):
    result = run("batches = iter(loader); next(batches); sys.exit(7)", way, files)
    assert (result.returncode, result.stderr) == (7, "")


def test_an_exit_while_the_gpu_decodes_is_clean(files, gpu):
    script = (
        "[list(loader) for _ in range(20)]; batches = iter(loader); next(batches); print(loader.explain()); sys.exit(7)"
    )
    result = run(script, "random", files, gpu)
    assert (result.returncode, result.stderr) == (7, "")
    assert torch.version.hip or "by NVDEC" in result.stdout
