"""Runs a script unchanged, and notes each batch that torch_rocal's loaders hand to it.

    record.py NOTES OUTPUT STEP SCRIPT ARGUMENTS...

Before training step number STEP, the folder OUTPUT is copied to NOTES/killed: that is what a kill would have left.
"""

import gc
import hashlib
import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import torch

from torch_rocal._loader.iterator import Epoch

notes, output, killed_at, rank = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), os.environ.get("RANK", "0")
batches = {"train": [], "val": []}
hand_over = Epoch.__next__


def record(epoch):
    images, labels = batch = hand_over(epoch)
    phase = "train" if torch.is_grad_enabled() else "val"
    if (phase, len(batches["train"]), rank) == ("train", killed_at, "0"):
        shutil.copytree(output, notes / "killed")
    pixels = hashlib.sha256(images.cpu().numpy().tobytes()).hexdigest()
    batches[phase].append({"labels": labels.tolist(), "pixels": pixels, "device": images.device.type})
    return batch


Epoch.__next__ = record
gc.set_threshold(100_000)  # The script's imports take most of its time, and collecting garbage slows them.
sys.argv = sys.argv[4:]
runpy.run_path(sys.argv[0], run_name="__main__")
(notes / f"{rank}.json").write_text(json.dumps(batches))
