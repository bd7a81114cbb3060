"""What there is to know of the machine. Only `gpus`, `package` and those on libraries may raise or crash."""

import contextlib
import ctypes
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import PIL
import torch
from PIL import features

import torch_rocal
from torch_rocal._ops import build, toolchain, toolkits
from torch_rocal._video.ffmpeg import ffmpeg

KFD = Path("/dev/kfd")  # ROCm's way to the driver.
PCI_DEVICES = Path("/sys/bus/pci/devices")
VENDORS = {"0x1002": "AMD", "0x10de": "NVIDIA"}
GPU_CLASSES = ("0x03", "0x12")  # Displays and accelerators.
VERSION_SECONDS = 60
# Only these are shown, since the report is meant to be passed on.
VARIABLES = re.compile(
    r"TORCH_ROCAL_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION|HSA_XNACK|PYTORCH_ROCM_ARCH"
    r"|TORCH_CUDA_ARCH_LIST|TORCH_EXTENSIONS_DIR|(CUDA|ROCM)_(HOME|PATH)|HIP_(CLANG_)?PATH|CC|CXX"
)
# Each optional module, with the extra that installs it.
EXTRAS = {
    "torchvision": "coco",
    "pycocotools": "coco",
    "lmdb": "lmdb",
    "pyarrow": "parquet",
    "obstore": "stores",
    "av": "video",
    "soundfile": "audio",
}
RECIPES: dict[str, Callable[[], build.Recipe]] = {
    "host": build.host_recipe,
    "gpu": build.gpu_recipe,
    "emulator": build.emulator_recipe,
}


def system() -> dict[str, Any]:
    return {
        "torch_rocal": _installed_version("torch_rocal"),
        "location": str(Path(torch_rocal.__file__).parent),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cores": len(os.sched_getaffinity(0)),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "torch": str(torch.__version__),
        "back_end": toolchain.back_end(),
        "gpu_runtime": gpu_runtime(),
        "environment": {name: value for name, value in sorted(os.environ.items()) if VARIABLES.fullmatch(name)},
    }


def hardware() -> dict[str, Any]:
    """What Linux sees, whatever torch does."""
    cards = []
    for device in sorted(PCI_DEVICES.glob("*")):
        try:
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
        except OSError:
            continue
        if vendor in VENDORS and kind.startswith(GPU_CLASSES):
            driver = (device / "driver").resolve().name if (device / "driver").exists() else None
            cards.append({"vendor": VENDORS[vendor], "pci_bus_id": device.name, "driver": driver})
    kfd = "usable" if os.access(KFD, os.R_OK | os.W_OK) else "forbidden" if KFD.exists() else "missing"
    return {"cards": cards, "kfd": kfd}


def gpus() -> list[dict[str, Any]]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    found: list[Any] = [torch.cuda.get_device_properties(index) for index in range(count)]
    return [
        {
            "device": f"cuda:{index}",
            "name": gpu.name,
            "architecture": gpu.gcnArchName if torch.version.hip else f"{gpu.major}.{gpu.minor}",
            "pci_bus_id": f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0",
            "memory_bytes": gpu.total_memory,
            "compute_units": gpu.multi_processor_count,
            "wave_size": gpu.warp_size,
        }
        for index, gpu in enumerate(found)
    ]


def compilers() -> dict[str, dict[str, str | None]]:
    """Those that a build would use. Each has a path and a version, or None for what could not be found."""
    found: dict[str, dict[str, str | None]] = {"c++": {"path": None, "version": None}}
    with contextlib.suppress(toolchain.BuildError):
        command = toolchain.cxx()
        found["c++"] = {"path": command[0], "version": _version(command)}
    if toolchain.back_end() != "cpu":
        name = "HIP" if torch.version.hip else "CUDA"
        found[name] = {"path": None, "version": None}
        with contextlib.suppress(toolchain.BuildError, OSError):
            toolkit = toolkits.find(toolchain.gpu_platform())
            found[name] = {"path": str(toolkit.compiler), "version": toolkit.version or None}
    return found


def gpu_runtime() -> str | None:
    """The one that torch has loaded."""
    path = (toolkits.Rocm if torch.version.hip else toolkits.Cuda).loaded_runtime()
    return str(path.resolve()) if path else None


def _version(command: list[str]) -> str | None:
    try:
        result = subprocess.run(
            [*command, "--version"], capture_output=True, text=True, errors="replace", timeout=VERSION_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    lines = result.stdout.strip().splitlines() if result.returncode == 0 else []
    return lines[0] if lines else None


def pillow() -> str:
    turbo = features.version("libjpeg_turbo")
    parts = [f"libjpeg-turbo {turbo}" if turbo else f"libjpeg {features.version('jpg')}"]
    supported = features.get_supported()
    parts += [f"{name} {features.version(name)}" for name in ("zlib", "webp", "avif", "libtiff") if name in supported]
    return f"{PIL.__version__} ({', '.join(parts)})"


def package(name: str, is_built: bool) -> str | None:
    """Its version and that of the library inside it, or None if it is not installed."""
    if importlib.util.find_spec(name) is None:
        return None
    module, version = importlib.import_module(name), _installed_version(name)
    if name == "av":
        if is_built:
            ffmpeg()  # Raises if the host library cannot use this one.
        return f"{version} (FFmpeg {module.ffmpeg_version_info})"
    return f"{version} (libsndfile {module.__libsndfile_version__})" if name == "soundfile" else version


def _installed_version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "of unknown version"


def build_library(name: str) -> str:
    path = str(build.build(RECIPES[name]()))
    ctypes.CDLL(path)
    return path


def wheel_misfits(name: str) -> list[str]:
    return build.from_wheel(RECIPES[name]())[1]
