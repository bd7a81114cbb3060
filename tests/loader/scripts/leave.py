"""Leaves in the middle of two epochs, and prints when. `leave.py FOLDER DEVICE exit|late|interrupt`"""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

from loading import Files, augment, folder_loader

import torch_rocal

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit that it is ignored.
root, device, how = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
paths = sorted(root.glob("*/*"))
own = iter(torch_rocal.DataLoader(Files(paths * 100, augment()), 8, num_workers=1, device=device))
epoch = iter(folder_loader(root, 64, device, sampler=itertools.cycle(range(len(paths)))))
next(own), next(epoch), next(epoch)
if how == "late":  # The epoch is then freed after the names of our modules, as in programs with many libraries.
    os.kept = epoch, list(sys.modules.values())
print(time.time(), flush=True)
if how == "interrupt":
    for _ in epoch:
        pass
