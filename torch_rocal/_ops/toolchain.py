"""Finds the compilers and the GPU architectures, and says what to do when one is missing."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch


class BuildError(RuntimeError):
    """The native code could not be compiled."""


def back_end() -> str:
    if torch.version.hip:
        return f"rocm{torch.version.hip}"
    return f"cuda{torch.version.cuda}" if torch.version.cuda else "cpu"


def _architecture_variable() -> str:
    return "PYTORCH_ROCM_ARCH" if torch.version.hip else "TORCH_CUDA_ARCH_LIST"


def architectures() -> tuple[str, ...]:
    """Those that torch's variable names, or else those of the GPUs present."""
    if back_end() == "cpu":
        raise BuildError("this torch has no GPU support: install a ROCm or CUDA build of torch")
    names = os.environ.get(_architecture_variable(), "").replace(";", " ").split()
    if not names and not torch.cuda.is_available():
        example = "gfx942" if torch.version.hip else "9.0"
        raise BuildError(f"no GPU is present to build for: name one, as in {_architecture_variable()}={example}")
    if not names:
        gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
        names = [gpu.gcnArchName.split(":")[0] if torch.version.hip else f"{gpu.major}.{gpu.minor}" for gpu in gpus]
    return tuple(sorted(set(names)))


def environment(gpu_architectures: tuple[str, ...]) -> dict[str, str]:
    """The environment in which torch's builder finds this torch, ninja and the compilers."""
    result = dict(os.environ)
    result["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # A virtual environment that was not activated has its ninja off the path.
    result["PATH"] = os.pathsep.join([result.get("PATH", os.defpath), *_ninja_folders()])
    compiler = result.get("CXX") or "c++"
    if not shutil.which(shlex.split(compiler)[0], path=result["PATH"]):
        raise BuildError(
            f"torch_rocal compiles its native code on first use, but the C++ compiler {compiler!r} was not found. "
            "Install one (`apt install g++`, `dnf install gcc-c++` or `conda install cxx-compiler`), or set CXX."
        )
    if not shutil.which("ninja", path=result["PATH"]):
        raise BuildError("torch_rocal compiles its native code with ninja, which was not found: `pip install ninja`.")
    if gpu_architectures:
        result[_architecture_variable()] = ";".join(gpu_architectures)
        result |= {"ROCM_HOME": str(_rocm_home())} if torch.version.hip else {"CUDA_HOME": str(_cuda_home())}
    return result


def link_flags(build_environment: dict[str, str]) -> list[str]:
    """Lets the GPU library find the toolkit's run-time if that is not the one which torch has loaded."""
    home = Path(build_environment["ROCM_HOME" if torch.version.hip else "CUDA_HOME"])
    return [shlex.quote(f"-Wl,-rpath,{home / folder}") for folder in ("lib64", "lib") if (home / folder).is_dir()]


def _ninja_folders() -> list[str]:
    try:
        import ninja
    except ImportError:
        return [sysconfig.get_path("scripts")]
    return [sysconfig.get_path("scripts"), ninja.BIN_DIR]


def _named_home(*variables: str) -> Path | None:
    return next((Path(os.environ[variable]) for variable in variables if os.environ.get(variable)), None)


def _rocm_home() -> Path:
    hipcc = shutil.which("hipcc")
    home = _named_home("ROCM_HOME", "ROCM_PATH") or (Path(hipcc).resolve().parents[1] if hipcc else Path("/opt/rocm"))
    if not (home / "bin" / "hipcc").exists():
        raise BuildError(
            f"torch_rocal compiles its GPU kernels on first use, but {home} has no bin/hipcc. Install the HIP SDK of "
            f'ROCm {torch.version.hip} (`apt install rocm-hip-sdk`) or set ROCM_HOME; or pass device="cpu".'
        )
    return home


def _cuda_home() -> Path:
    home = _named_home("CUDA_HOME", "CUDA_PATH") or _home_of_nvcc() or Path("/usr/local/cuda")
    if not (home / "bin" / "nvcc").exists():
        raise BuildError(
            f"torch_rocal compiles its GPU kernels on first use, but {home} has no bin/nvcc. Install the CUDA "
            f'{torch.version.cuda} toolkit or set CUDA_HOME; or pass device="cpu".'
        )
    return home


def _home_of_nvcc() -> Path | None:
    """The nvcc on the path is often a link or a script, so it is asked where it lives."""
    nvcc = shutil.which("nvcc")
    if not nvcc:
        return None
    steps = subprocess.run([nvcc, "--dryrun", "-x", "cu", "-c", os.devnull], capture_output=True, text=True).stderr
    here = re.search(r"^#\$ _HERE_=(.+)$", steps, re.MULTILINE)
    return Path(here[1]).resolve().parent if here else Path(nvcc).resolve().parents[1]
