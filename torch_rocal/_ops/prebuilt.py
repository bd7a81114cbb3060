"""The libraries that a platform wheel carries, and whether one fits this process."""

import ctypes
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[1] / "lib"
INDEX = "index.json"


class Library(NamedTuple):
    file: str
    name: str
    platform: str  # "rocm", "cuda" or "cpu".
    architectures: list[str]
    digest: str  # Of its sources and flags.
    runtime: str = ""  # The versioned name of the GPU run-time that it links.


def choose(name: str, platform: str, architectures: tuple[str, ...], digest: str) -> tuple[Path | None, list[str]]:
    """The library that fits, or else why none does. There is no reason if the installation has no libraries at all."""
    if not (FOLDER / INDEX).is_file():
        return None, []
    reasons = []
    for library in (Library(**entry) for entry in json.loads((FOLDER / INDEX).read_bytes())):
        if (library.name, library.platform) == (name, platform):
            if not (reason := _objection(library, architectures, digest)):
                return FOLDER / library.file, []
            reasons.append(f"{library.file} {reason}")
    return None, reasons or [f"it has none for {platform}"]


def _objection(library: Library, architectures: tuple[str, ...], digest: str) -> str | None:
    if lacking := [name for name in architectures if not any(_runs_on(each, name) for each in library.architectures)]:
        return f"is for {', '.join(library.architectures)}, not {', '.join(lacking)}"
    if library.digest != digest:
        return "was built from other sources"
    if library.runtime and not _is_loaded(library.runtime):
        return f"needs {library.runtime}, which is not what this torch uses"
    try:  # Before it runs any code, the system's loader checks the machine and every version of libc and libstdc++.
        ctypes.CDLL(str(FOLDER / library.file))
    except OSError as error:
        return f"does not load: {error}"
    return None


def _runs_on(built: str, wanted: str) -> bool:
    """NVIDIA's machine code also runs on the later chips of its major version."""
    ours, theirs = (re.fullmatch(r"(\d+)\.(\d)(\+PTX)?", name) for name in (built, wanted))
    if ours and theirs:
        return ours[1] == theirs[1] and ours[2] <= theirs[2]
    return built == wanted or bool(theirs and built.startswith(wanted))  # As 9.0a does on 9.0.


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
