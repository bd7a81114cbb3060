"""Runs a compiler over sources, on all cores, and links the objects. No command goes through a shell."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from torch_rocal._threads import usable_cores


class CommandFailed(Exception):
    """Its text is the command and what that printed."""


class Commands(NamedTuple):
    compiler: list[str]
    linker: list[str]
    libraries: list[str]
    environment: dict[str, str] | None
    verbose: bool


def make_library(sources: Path, units: list[list[Path]], commands: Commands, library: Path) -> None:
    """Each unit is files under `sources` that are compiled as one. The library appears whole, or not at all.

    The compiler sees only short, relative names in a temporary folder: nvcc and hipcc hand paths on to a shell, and
    ccache can then share objects between checkouts.
    """
    with tempfile.TemporaryDirectory(prefix="torch_rocal-", ignore_cleanup_errors=True) as folder:
        work, stop = Path(folder), threading.Event()
        (work / "csrc").symlink_to(sources)

        def compile_unit(unit: list[Path]) -> str:
            files = [file.relative_to(sources) for file in unit]
            stem = "_".join(files[0].with_suffix("").parts)
            (work / f"{stem}.cpp").write_text("".join(f'#include "csrc/{file}"\n' for file in files))
            try:
                if not stop.is_set():
                    _run([*commands.compiler, "-Icsrc", "-c", f"{stem}.cpp", "-o", f"{stem}.o"], commands, work)
            except CommandFailed:
                stop.set()
                raise
            return f"{stem}.o"

        with ThreadPoolExecutor(_job_count()) as pool:
            objects = list(pool.map(compile_unit, units))
        _run([*commands.linker, "-shared", *objects, *commands.libraries, "-o", library.name], commands, work)
        Path(shutil.copy(work / library.name, library.with_suffix(".part"))).replace(library)


def _job_count() -> int:
    limit = os.environ.get("MAX_JOBS", "")  # As for torch's own extensions.
    return max(int(limit), 1) if limit.isdecimal() else usable_cores()


def _run(command: list[str], commands: Commands, work: Path) -> None:
    try:
        result = subprocess.run(
            command,
            cwd=work,
            env=commands.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise CommandFailed(f"cannot run {command[0]}: {error.strerror}") from error
    report = f"{shlex.join(command)}\n{result.stdout.decode(errors='replace')}".rstrip()
    if result.returncode != 0:
        raise CommandFailed(f"{report}\n{Path(command[0]).name} ended with status {result.returncode}")
    if commands.verbose:
        sys.stderr.write(f"{report}\n")
