"""Gives each native library's path: from the wheel if one there fits, or else compiled once into a cache."""

import contextlib
import dataclasses
import fcntl
import hashlib
import itertools
import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from torch_rocal._ops import compiling, prebuilt, toolchain, toolkits
from torch_rocal._ops.toolchain import BuildError

__all__ = ["BuildError", "build", "build_all", "emulator_recipe", "gpu_recipe", "host_recipe", "one_from_each_folder"]

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the sources inside the package; a checkout has them beside it.
SOURCES = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"
_TORCH = Path(torch.__file__).absolute().parent

# Pillow's resampling weights come out only if no multiplication is fused with an addition.
_FLAGS = ("-O3", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off")
_STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
# These change no result. The first two let loops over floats use vectors; the last lets pixels move as whole words.
_LOOP_FLAGS = ("-fno-trapping-math", "-fno-math-errno", "-fno-strict-aliasing")
_AVX2_FLAGS = ("-mavx2", "-mbmi", "-mbmi2", "-mlzcnt", "-mfma")
_OPERATOR_UNITS = 3  # Fewer would save more parsing, but keep a machine with many cores waiting for the longest.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One shared library. Whatever differs between two recipes gives them different folders."""

    name: str
    sources: tuple[str, ...]  # Patterns under SOURCES.
    headers: tuple[str, ...]  # Folders under SOURCES.
    flags: tuple[str, ...]
    architectures: tuple[str, ...] = ()
    platform: str = "cpu"  # Or "rocm" or "cuda", whose compiler then takes the sources.
    calls_torch: bool = False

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

    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.flags).encode())
        headers = sorted(file for folder in self.headers for file in (SOURCES / folder).rglob("*.h"))
        for file in self.source_files() + headers:
            digest.update(file.read_bytes())
        return digest.hexdigest()

    def folder(self) -> Path:
        key = _short_hash(self, self.digest(), platform.machine(), platform.libc_ver())
        parts = (self.name, f"torch{torch.__version__}", toolchain.back_end(), *self.architectures[:4], key)
        return _cache() / re.sub(r"[^\w.-]", "_", "-".join(parts))


def one_from_each_folder(files: Iterable[Path]) -> list[list[Path]]:
    """Groups files whose private names cannot clash, given that each folder has a namespace of its own."""
    folders: dict[Path, list[Path]] = {}
    for file in sorted(files):
        folders.setdefault(file.parent, []).append(file)
    return [[file for file in group if file] for group in itertools.zip_longest(*folders.values())]


def host_recipe(avx2: bool | None = None) -> Recipe:
    """By default for this processor."""
    avx2 = toolchain.has_avx2() if avx2 is None else avx2
    flags = ("-std=c++20", *_FLAGS, *_LOOP_FLAGS, _STABLE_ABI, "-Wno-psabi", *(_AVX2_FLAGS if avx2 else ()))
    sources, processor = ("host/**/*.cpp", "ops/*.cpp"), "avx2" if avx2 else platform.machine()
    return Recipe("host", sources, ("common", "host", "ops"), flags, (processor,), calls_torch=True)


def gpu_recipe(gpu_platform: str | None = None, architectures: tuple[str, ...] = ()) -> Recipe:
    """By default for this torch, and for the GPUs that are named or present."""
    gpu_platform = gpu_platform or toolchain.gpu_platform()
    architectures = architectures or toolchain.architectures(gpu_platform)
    return Recipe("gpu", ("hip/**/*.hip",), ("common", "hip"), ("-std=c++17", *_FLAGS), architectures, gpu_platform)


def emulator_recipe() -> Recipe:
    flags = ("-std=c++17", *_FLAGS, "-O2", "-fno-strict-aliasing", "-DTORCH_ROCAL_EMULATOR")
    return Recipe("emulator", ("hip/**/*.hip", "emulator/*.cpp"), ("common", "hip", "emulator"), flags)


def build_all(gpu: bool | None = None, verbose: bool = False) -> list[Path]:
    """Builds what the main job needs. By default that includes the GPU library if a GPU is present."""
    recipes = [host_recipe()]
    if torch.cuda.is_available() if gpu is None else gpu:
        recipes.append(gpu_recipe())
    return [build(recipe, verbose) for recipe in recipes]


def build(recipe: Recipe, verbose: bool = False) -> Path:
    """Returns the path of a library that this process can use."""
    library, misfits = from_wheel(recipe)
    try:
        return library or _on_first_use(recipe, verbose)
    except BuildError as error:
        if not misfits:
            raise
        first, line_break, rest = str(error).partition("\n")
        raise BuildError(f"{first} The wheel's library does not fit: {'; '.join(misfits)}.{line_break}{rest}") from None


def from_wheel(recipe: Recipe) -> tuple[Path | None, list[str]]:
    """It need only run on the GPUs that are present: containers often name a dozen more."""
    present = toolchain.present_architectures() if recipe.platform != "cpu" else ()
    return prebuilt.choose(recipe.name, recipe.platform, present or recipe.architectures, recipe.digest())


def _on_first_use(recipe: Recipe, verbose: bool) -> Path:
    if recipe.platform == "cpu":
        return compiled(recipe, verbose=verbose)
    try:
        toolkit = toolkits.find(recipe.platform)
        runtime = toolkit.runtime()
    except BuildError:
        # A cluster's nodes and a container's last stage often have the cache, but not the compiler that filled it.
        if earlier := list(recipe.folder().glob("*.so")):
            return max(earlier, key=os.path.getmtime)
        raise
    return compiled(recipe, toolkit, runtime, run_path=runtime != toolkit.loaded_runtime(), verbose=verbose)


def compiled(
    recipe: Recipe,
    toolkit: toolkits.Toolkit | None = None,
    runtime: Path | None = None,
    *,
    run_path: bool = False,
    verbose: bool = False,
) -> Path:
    """Of several processes that ask at once, one compiles and the others wait. Each toolkit has a build of its own.

    With `run_path`, the library remembers the folder of the GPU's run-time.
    """
    folder = recipe.folder()
    variant = f"-{_short_hash(toolkit, runtime.name, run_path)}" if runtime else ""
    library = folder / f"torch_rocal_{recipe.name}{variant}.so"
    if os.path.exists(library):
        return library
    cxx = toolchain.cxx()
    compiler = toolkit.command(recipe.architectures, recipe.flags) if toolkit else [*cxx, *recipe.flags]
    # Torch's libraries export parts of the C++ library too, but other ones from version to version.
    libraries = ["-pthread", "-ldl", "-lstdc++"]
    if recipe.calls_torch:
        compiler += ["-isystem", str(_TORCH / "include")]
        libraries += [f"-L{_TORCH / 'lib'}", "-ltorch_cpu"]
    if runtime:
        libraries += [f"-L{runtime.parent}", f"-l:{runtime.name}"]
        libraries += ["-Xlinker", f"-rpath={runtime.parent}"] if run_path else []
    commands = compiling.Commands(compiler, cxx, libraries, toolkit.environment() if toolkit else None, verbose)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder / "flock"):
            if not library.exists():
                _say(f"compiling the {recipe.name} library into {folder}; this takes a minute or so, once")
                compiling.make_library(SOURCES, recipe.units(), commands, library)
    except compiling.CommandFailed as error:
        raise BuildError(f"the {recipe.name} library did not compile.\n{error}") from None
    except OSError as error:
        raise BuildError(f"cannot build in {folder}: {error}. Set TORCH_EXTENSIONS_DIR to another folder.") from error
    return library


def _short_hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _cache() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or user_cache / "torch_extensions").absolute() / "torch_rocal"


def _say(message: str) -> None:
    print(f"torch_rocal: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The kernel drops this lock when its holders die, so a killed build never blocks the next."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"waiting for another process that builds {path.parent}")
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
