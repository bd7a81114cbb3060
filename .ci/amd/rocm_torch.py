"""Makes the installed torch pass for a ROCm build that has loaded a real HIP run-time, which needs no GPU.

As a program, it builds one kernel file, or with `--all` the whole GPU library, loads that, and prints its path.
"""

import argparse
import ctypes
import dataclasses
import os

import torch

from torch_rocal._ops import build


def pretend() -> None:
    """HIP_VERSION and HIP_LIBRARY say which."""
    torch.version.hip, torch.version.cuda = os.environ["HIP_VERSION"], None
    ctypes.CDLL(os.environ["HIP_LIBRARY"])
    torch._C.__file__ = os.environ["HIP_LIBRARY"]  # Where torch's C functions, and those that it links, are looked up.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    pretend()
    recipe = build.gpu_recipe()
    if not parser.parse_args().all:
        recipe = dataclasses.replace(recipe, sources=("hip/jpeg/dc.hip",))
    ctypes.CDLL(library := str(build.build(recipe)))
    print(library)
