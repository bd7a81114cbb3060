"""Compiles the native libraries against the installed torch, once, into torch's cache of extensions."""

import contextlib
import dataclasses
import fcntl
import hashlib
import itertools
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from torch_rocal._ops import toolchain
from torch_rocal._ops.toolchain import BuildError

__all__ = ["BuildError", "build", "build_all", "emulator_recipe", "gpu_recipe", "host_recipe", "one_from_each_folder"]

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the sources inside the package; a checkout has them beside it.
SOURCES = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"

# Pillow's resampling weights come out only if no multiplication is fused with an addition.
_CXX_FLAGS = ("-O3", "-fvisibility=hidden", "-ffp-contract=off")
_NVCC_FLAGS = ("-O3", "--fmad=false", "-Xcompiler=-fvisibility=hidden")
_STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
# These change no result. The first two let loops over floats use vectors; the last lets pixels move as whole words.
_LOOP_FLAGS = ("-fno-trapping-math", "-fno-math-errno", "-fno-strict-aliasing")
_AVX2_FLAGS = ("-mavx2", "-mbmi", "-mbmi2", "-mlzcnt", "-mfma")
_OPERATOR_UNITS = 3  # Fewer would save more parsing, but keep a machine with many cores waiting for the longest.

# In a process of its own, so that the user's environment is neither changed nor loaded with the build tools.
_COMPILE = "import json, sys, torch.utils.cpp_extension as e; e.load(**json.loads(sys.argv[1]), is_python_module=False)"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One shared library. Whatever differs between two recipes gives them different folders."""

    name: str
    sources: tuple[str, ...]  # Patterns under SOURCES.
    headers: tuple[str, ...]  # Folders under SOURCES.
    flags: tuple[str, ...]
    architectures: tuple[str, ...] = ()  # For a GPU library.

    def source_files(self) -> list[Path]:
        return sorted(file for pattern in self.sources for file in SOURCES.glob(pattern))

    def units(self) -> list[list[Path]]:
        """The files that are compiled as one. Most kernels and operators take less time than their headers do.

        Host code is not joined: its headers are light, and what is inlined in it should not depend on a neighbour.
        """
        files = self.source_files()
        kernels = [file for file in files if file.suffix == ".hip"]
        operators = [file for file in files if file.parent == SOURCES / "ops"]
        joined = [operators[first::_OPERATOR_UNITS] for first in range(min(_OPERATOR_UNITS, len(operators)))]
        return [*joined, *one_from_each_folder(kernels), *([file] for file in files if file not in kernels + operators)]

    def folder(self) -> Path:
        digest = hashlib.sha256(repr((self, _NVCC_FLAGS, platform.machine(), platform.libc_ver())).encode())
        headers = sorted(file for folder in self.headers for file in (SOURCES / folder).rglob("*.h"))
        for file in self.source_files() + headers:
            digest.update(file.read_bytes())
        parts = (self.name, f"torch{torch.__version__}", toolchain.back_end(), *self.architectures)
        return _cache() / re.sub(r"[^\w.-]", "_", "-".join((*parts, digest.hexdigest()[:16])))


def one_from_each_folder(files: Iterable[Path]) -> list[list[Path]]:
    """Groups files whose private names cannot clash, given that each folder has a namespace of its own."""
    folders: dict[Path, list[Path]] = {}
    for file in sorted(files):
        folders.setdefault(file.parent, []).append(file)
    return [[file for file in group if file] for group in itertools.zip_longest(*folders.values())]


def host_recipe() -> Recipe:
    vector_flags = _AVX2_FLAGS if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else ()
    flags = (*_CXX_FLAGS, *_LOOP_FLAGS, _STABLE_ABI, "-Wno-psabi", *vector_flags)
    return Recipe("host", ("host/**/*.cpp", "ops/*.cpp"), ("common", "host", "ops"), flags)


def gpu_recipe() -> Recipe:
    return Recipe("gpu", ("hip/**/*.hip", "ops/gpu/*.cpp"), ("common", "hip"), _CXX_FLAGS, toolchain.architectures())


def emulator_recipe() -> Recipe:
    flags = (*_CXX_FLAGS, "-O2", "-fno-strict-aliasing", "-DTORCH_ROCAL_EMULATOR")
    return Recipe("emulator", ("hip/**/*.hip", "emulator/*.cpp"), ("common", "hip", "emulator"), flags)


def build_all(gpu: bool | None = None, verbose: bool = False) -> list[Path]:
    """Builds what the main job needs. By default that includes the GPU library if a GPU is present."""
    recipes = [host_recipe()]
    if torch.cuda.is_available() if gpu is None else gpu:
        recipes.append(gpu_recipe())
    return [build(recipe, verbose) for recipe in recipes]


def build(recipe: Recipe, verbose: bool = False) -> Path:
    """Returns the library's path. Of several processes that ask at once, one compiles and the others wait."""
    folder = recipe.folder()
    library = folder / f"torch_rocal_{recipe.name}.so"
    if library.exists():
        return library
    environment = toolchain.environment(recipe.architectures)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder / "flock") as lock:
            if not library.exists():
                _say(f"compiling the {recipe.name} library into {folder}; this takes a minute or so, once")
                _compile(recipe, library, environment, lock, verbose)
    except OSError as error:
        raise BuildError(f"cannot build in {folder}: {error}. Set TORCH_EXTENSIONS_DIR to another folder.") from error
    return library


def _cache() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or user_cache / "torch_extensions").absolute() / "torch_rocal"


def _say(message: str) -> None:
    print(f"torch_rocal: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[int]:
    """The kernel drops this lock when its holders die, so a killed build never blocks the next."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"waiting for another process that builds {path.parent}")
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield file.fileno()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def _compile(recipe: Recipe, library: Path, environment: dict[str, str], lock: int, verbose: bool) -> None:
    work = library.parent / "work"
    shutil.rmtree(work, ignore_errors=True)  # A killed build may have left torch's own lock file there.
    work.mkdir()
    include = shlex.quote(f"-I{SOURCES}")  # Not among torch's include paths, whose headers it would hipify.
    arguments = {
        "name": library.stem,
        "sources": [str(_write_stub(unit, work, bool(recipe.architectures))) for unit in recipe.units()],
        "extra_cflags": [*recipe.flags, include],
        "extra_cuda_cflags": [] if torch.version.hip else [*_NVCC_FLAGS, include],
        "extra_ldflags": toolchain.link_flags(environment) if recipe.architectures else [],
        "build_directory": str(work),
        "verbose": verbose,
    }
    result = subprocess.run(
        [sys.executable, "-c", _COMPILE, json.dumps(arguments)],
        env=environment,
        cwd=work,
        stdin=subprocess.DEVNULL,
        stdout=2 if verbose else subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],  # If we are killed, the next build waits until the compiler has stopped too.
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        raise BuildError(f"the {recipe.name} library did not compile in {work}\n{result.stdout or ''}".rstrip())
    (work / library.name).replace(library)
    shutil.rmtree(work, ignore_errors=True)


def _write_stub(unit: list[Path], work: Path, for_gpu: bool) -> Path:
    """Torch picks the compiler by suffix, names objects by stem alone, and on ROCm rewrites the sources it is given."""
    suffix = ".cu" if for_gpu and unit[0].suffix == ".hip" else ".cpp"
    stub = work / ("_".join(unit[0].relative_to(SOURCES).with_suffix("").parts) + suffix)
    stub.write_text("".join(f'#include "{source}"\n' for source in unit))
    return stub
