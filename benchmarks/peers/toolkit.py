"""Finds the CUDA toolkit's libraries, which need not be on the loader's path."""

import os
import re
import shutil
import subprocess
from pathlib import Path


def library_folder() -> Path:
    """The folder that nvcc links from."""
    if not shutil.which("nvcc"):
        raise RuntimeError("nvcc is not on the path; this peer needs the CUDA toolkit with nvJPEG")
    plan = subprocess.run(["nvcc", "--dryrun", "-x", "cu", "-c", os.devnull], capture_output=True, text=True).stderr
    for folder in map(Path, re.findall(r'-L"?([^"\s]+)', plan)):
        if folder.name != "stubs":
            return folder.resolve()
    raise RuntimeError(f"nvcc names no library folder:\n{plan}")
