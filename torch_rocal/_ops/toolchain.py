"""What the native code is compiled for, and the C++ compiler that compiles and links it."""

import ctypes
import os
import re
import shlex
import shutil

import torch

ARCHITECTURE_VARIABLES = {"rocm": "PYTORCH_ROCM_ARCH", "cuda": "TORCH_CUDA_ARCH_LIST"}
_ARCHITECTURES = {"rocm": r"gfx[\w-]+(:\w+[+-])*", "cuda": r"\d+\.\d[af]?(\+PTX)?"}


class BuildError(RuntimeError):
    """The native code could not be compiled."""


def back_end() -> str:
    if torch.version.hip:
        return f"rocm{torch.version.hip}"
    return f"cuda{torch.version.cuda}" if torch.version.cuda else "cpu"


def gpu_platform() -> str:
    """Either "rocm" or "cuda"."""
    if back_end() == "cpu":
        raise BuildError("this torch has no GPU support: install a ROCm or CUDA build of torch")
    return "rocm" if torch.version.hip else "cuda"


def torch_function(name: str) -> ctypes.c_void_p | None:
    """The address of a C function in torch's libraries, or in one that they link."""
    function = getattr(ctypes.CDLL(torch._C.__file__), name, None)
    return ctypes.cast(function, ctypes.c_void_p) if function else None


def has_avx2() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def present_architectures() -> tuple[str, ...]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [torch.cuda.get_device_properties(index) for index in range(count)]
    names = {gpu.gcnArchName.split(":")[0] if torch.version.hip else f"{gpu.major}.{gpu.minor}" for gpu in gpus}
    return tuple(sorted(names))


def architectures(platform: str) -> tuple[str, ...]:
    """Those that torch's variable names. The GPUs present stand in if it is empty, and for a word such as "native"."""
    variable = ARCHITECTURE_VARIABLES[platform]
    words = set(re.findall(r"[^;,\s]+", os.environ.get(variable, "")))
    names = {word for word in words if re.fullmatch(_ARCHITECTURES[platform], word)}
    if names and names == words:
        return tuple(sorted(names))
    present = present_architectures() if back_end().startswith(platform) else ()
    if not present:
        example = "gfx942" if platform == "rocm" else "9.0"
        unknown = f", and {min(words - names)!r} is no architecture" if words else ""
        raise BuildError(f"no GPU is present to build for{unknown}: name one, as in {variable}={example}")
    return tuple(sorted(names.union(present)))


def cxx() -> list[str]:
    """As in make, CXX is a command, which may have a launcher before the compiler and flags after it."""
    setting = os.environ.get("CXX", "").strip() or "c++"
    try:
        program, *arguments = [setting] if shutil.which(setting) else shlex.split(setting)
    except ValueError as error:
        raise BuildError(f"CXX={setting!r} is not a command: {error}.") from None
    if not (path := shutil.which(program)):
        raise BuildError(
            f"torch_rocal compiles its native code on first use, but the C++ compiler {setting!r} was not found. "
            "Install one (`apt install g++`, `dnf install gcc-c++` or `conda install cxx-compiler`), or set CXX."
        )
    return [os.path.abspath(path), *arguments]
