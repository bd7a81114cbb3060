"""Finds ROCm or CUDA, however it was installed, and knows how each compiles kernels and which run-time they call."""

import abc
import ctypes
import dataclasses
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

import torch

from torch_rocal._ops import toolchain
from torch_rocal._ops.toolchain import BuildError

OPT = Path("/opt")  # AMD's packages make rocm-VERSION here, and the link rocm.
USR = Path("/usr")
_PIP_PACKAGE = "_rocm_sdk_core"
_LIBRARY_FOLDERS = ("lib64", "lib", "lib/*-linux-gnu", "targets/*/lib")


@dataclasses.dataclass(frozen=True)
class Toolkit(abc.ABC):
    home: Path
    compiler: Path
    version: str  # Such as "7.1", or empty if it is not known.

    RUNTIME: ClassVar[str]
    RUNTIME_FUNCTION: ClassVar[str]
    VARIABLES: ClassVar[tuple[str, ...]]  # That name a home; the first that is set counts.

    @abc.abstractmethod
    def command(self, architectures: Iterable[str], flags: Iterable[str]) -> list[str]:
        """What compiles a kernel file, given flags for g++ or clang."""

    @abc.abstractmethod
    def runtime(self) -> Path:
        """The library to link for this process's torch."""

    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def own_runtime(self) -> Path:
        """By its versioned name, since ROCm's and CUDA's pip packages have no other."""
        found = [file for folder in _LIBRARY_FOLDERS for file in self.home.glob(f"{folder}/{self.RUNTIME}.so.*")]
        if not found:
            raise BuildError(f"{self.home} has no {self.RUNTIME}.so.*: install it, or set {self.VARIABLES[0]}.")
        return min(found, key=lambda file: len(file.name))

    @classmethod
    def loaded_runtime(cls) -> Path | None:
        """The copy that torch calls, which may be one of its own, and need not be the only one in the process."""
        if not (function := toolchain.torch_function(cls.RUNTIME_FUNCTION)):
            return None
        found = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's name.
        ctypes.CDLL(None).dladdr(function, found)
        path = Path(os.fsdecode(found[0] or b"")).absolute()
        return path if path.name.startswith(cls.RUNTIME) else None

    @classmethod
    def variable(cls) -> str | None:
        return next((name for name in cls.VARIABLES if os.environ.get(name)), None)


class Rocm(Toolkit):
    RUNTIME, RUNTIME_FUNCTION = "libamdhip64", "hipGetLastError"
    VARIABLES = ("ROCM_HOME", "ROCM_PATH")

    @classmethod
    def find(cls) -> "Rocm":
        """The one that is named, or else the first of torch's major version, or else the first."""
        if variable := cls.variable():
            homes = [Path(os.environ[variable])]
        else:
            first = _pip_home() or _home_of_hipcc()
            homes = [*filter(None, [first]), OPT / "rocm", *sorted(OPT.glob("rocm-*"), reverse=True), USR]
        found = [toolkit for home in homes if (toolkit := cls._at(home.resolve()))]
        if not found:
            lack = f"{variable} names {homes[0]}, which has no HIP compiler" if variable else "found no HIP compiler"
            raise BuildError(_missing(lack, rocm_remedy()))
        return next((each for each in found if major(each.version) == major(torch.version.hip)), found[0])

    @classmethod
    def _at(cls, home: Path) -> "Rocm | None":
        """AMD's own layouts have a clang, for which hipcc is a deprecated wrapper that splits paths at spaces.

        A distribution spreads the parts over /usr, and only its hipcc knows where they are.
        """
        header = home / "include/hip/hip_version.h"
        text = header.read_text(errors="replace") if header.is_file() else ""
        version = ".".join(re.findall(r"#define HIP_VERSION_M(?:AJ|IN)OR (\d+)", text))
        compilers = [home / "lib/llvm/bin/clang++"] * bool(version and home != USR) + [home / "bin/hipcc"]
        return next((cls(home, compiler, version) for compiler in compilers if os.path.isfile(compiler)), None)

    def command(self, architectures: Iterable[str], flags: Iterable[str]) -> list[str]:
        places = []
        if self.compiler.name != "hipcc":
            # Without -isystem, a distribution's headers in /usr/include would come before these.
            places = [f"--rocm-path={self.home}", f"--hip-path={self.home}", "-isystem", str(self.home / "include")]
            bitcode = [self.home / folder / "amdgcn/bitcode" for folder in ("", "lib/llvm")]
            places += [f"--hip-device-lib-path={folder}" for folder in bitcode if (folder / "ockl.bc").is_file()][:1]
        return [str(self.compiler), *places, *(f"--offload-arch={name}" for name in architectures), *flags, "-x", "hip"]

    def runtime(self) -> Path:
        """Torch's streams and memory mean nothing to a second copy of HIP."""
        return self.loaded_runtime() or self.own_runtime()

    def environment(self) -> dict[str, str]:
        """Left alone, hipcc follows these variables to another ROCm, and turns to nvcc if it sees one."""
        stale = [name for name in ("ROCM_PATH", "HIP_PATH") if Path(os.environ.get(name, "")).resolve() != self.home]
        return {name: value for name, value in os.environ.items() if name not in stale} | {"HIP_PLATFORM": "amd"}


class Cuda(Toolkit):
    RUNTIME, RUNTIME_FUNCTION = "libcudart", "cudaGetLastError"
    VARIABLES = ("CUDA_HOME", "CUDA_PATH")

    @classmethod
    def find(cls) -> "Cuda":
        variable = cls.variable()
        home = (Path(os.environ[variable]) if variable else _home_of_nvcc() or USR / "local/cuda").resolve()
        if not os.path.isfile(nvcc := home / "bin/nvcc"):
            lack = f"{variable} names {home}, which has no bin/nvcc" if variable else "found no nvcc"
            raise BuildError(_missing(lack, cuda_remedy()))
        release = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version"))
        return cls(home, nvcc, release[1] if release else "")

    def command(self, architectures: Iterable[str], flags: Iterable[str]) -> list[str]:
        command = [str(self.compiler), "--fmad=false", "--expt-relaxed-constexpr"]
        command += ["-ccbin", os.environ["CC"]] if os.environ.get("CC") else []
        for name in architectures:
            number = name.removesuffix("+PTX").replace(".", "")
            kinds = ("sm", "compute") if name.endswith("+PTX") else ("sm",)
            command += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
        return [*command, *(f"-Xcompiler={flag}" if flag.startswith("-f") else flag for flag in flags), "-x", "cu"]

    def runtime(self) -> Path:
        """Streams and memory are the driver's, so a toolkit of another version than torch's can bring its own."""
        loaded = self.loaded_runtime()
        return (
            loaded if loaded and major(loaded.name.partition(".so.")[2]) == major(self.version) else self.own_runtime()
        )


def find(platform: str) -> Toolkit:
    return Rocm.find() if platform == "rocm" else Cuda.find()


def major(version: str | None) -> str:
    return (version or "").partition(".")[0]


def rocm_remedy() -> str:
    """How to get a compiler that goes with this torch, by where torch's own ROCm comes from."""
    variable, runtime = Rocm.variable(), Rocm.loaded_runtime()
    unset = f", and unset {variable}" if variable else ""
    if (home := _pip_home()) and variable:
        return f"Unset {variable}, so that the ROCm that pip installed with torch is used, in {home}."
    if home:
        return "Reinstall rocm-sdk-core, which has the compiler, from the same index as torch."
    if runtime and runtime.parent.resolve().parent in (USR, USR / "lib"):
        packages = "`apt install hipcc libamdhip64-dev` or `dnf install hipcc rocm-hip-devel`"
        return f"Install your distribution's compiler ({packages}){unset}."
    version = ".".join(str(torch.version.rocm or torch.version.hip).split(".")[:2])
    return (
        f"Install AMD's rocm-hip-runtime-dev (rocm-hip-runtime-devel with dnf) of ROCm {version}{unset}. "
        f"If it is not under {OPT}, point ROCM_HOME at it."
    )


def cuda_remedy() -> str:
    return f"Install the CUDA {torch.version.cuda} toolkit, and point CUDA_HOME at it."


def _missing(lack: str, remedy: str) -> str:
    return f'torch_rocal compiles its GPU kernels on first use, but {lack}. {remedy} Or pass device="cpu".'


def _pip_home() -> Path | None:
    """The hipcc that pip puts on the path is a script, whose folder says nothing about ROCm's."""
    spec = importlib.util.find_spec(_PIP_PACKAGE)
    return Path(spec.origin).parent if spec and spec.origin else None


def _home_of_hipcc() -> Path | None:
    hipcc = shutil.which("hipcc")
    return Path(hipcc).resolve().parent.parent if hipcc else None


def _home_of_nvcc() -> Path | None:
    """The nvcc on the path is often a link or a script, so it is asked where it lives."""
    if not (nvcc := shutil.which("nvcc")):
        return None
    here = re.search(r"^#\$ _HERE_=(.+)$", _output(nvcc, "--dryrun", "-x", "cu", "-c", os.devnull), re.MULTILINE)
    return (Path(here[1]) / "nvcc" if here else Path(nvcc)).resolve().parents[1]


def _output(*command: str | Path) -> str:
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}.") from error
    return os.fsdecode(result.stdout + result.stderr)
