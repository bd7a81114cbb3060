"""Loads a folder of WebPs where helpers could go astray, and prints their ids. `helpers.py FOLDER daemon|killed`"""

import multiprocessing
import os
import signal
import sys
import time

import psutil

from torch_rocal import DataLoader, readers


def load():
    count = sum(len(images) for images, _ in DataLoader(readers.ImageFolder(sys.argv[1]), 4, device="cpu"))
    print(count, *[child.pid for child in psutil.Process().children()], flush=True)


# There is no guard, so a helper that imported this script would run it.
if sys.argv[2] == "daemon":
    (process := multiprocessing.get_context("fork").Process(target=load, daemon=True)).start()
    process.join()
else:
    load()
    if os.fork() == 0:  # It outlives its parent, and must not keep the helpers alive.
        os.closerange(0, 3)
        time.sleep(600)
    os.kill(os.getpid(), signal.SIGKILL)
