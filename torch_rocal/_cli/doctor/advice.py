"""What to do about what was found."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_rocal._ops import prebuilt, toolkits

REPORT = "This is a fault in torch_rocal or in the GPU's software: please report it, with all of this output."


def on_missing_gpus(result: dict[str, Any]) -> Iterator[tuple[bool, str, str]]:
    """Whether each is a problem rather than a note, what it is, and its remedy."""
    back_end, kfd = result["system"]["back_end"], result["hardware"]["kfd"]
    vendors = {card["vendor"] for card in result["hardware"]["cards"]} | ({"AMD"} if kfd != "missing" else set())
    hiding = [f"{name}={value!r}" for name, value in result["system"]["environment"].items() if "_VISIBLE_" in name]
    unhide = f"Check {', '.join(hiding)}, which may hide it. " if hiding else ""
    if back_end.startswith("rocm"):
        remedy = {
            "missing": "/dev/kfd is missing: load the amdgpu driver, or start the container with "
            "--device=/dev/kfd --device=/dev/dri.",
            "forbidden": "You may not open /dev/kfd: run `sudo usermod -aG render,video $USER` and log in again, or "
            "give the container those groups with --group-add.",
            "usable": f"{unhide}Check that `rocminfo` lists the GPU, and that {back_end} supports it.",
        }
        yield True, "This torch is for ROCm, but sees no GPU.", remedy[kfd]
    elif "NVIDIA" in vendors and back_end.startswith("cuda"):
        remedy_text = f"{unhide}Check that `nvidia-smi` works, and that its driver is new enough for {back_end}."
        yield True, "This machine has an NVIDIA GPU, but torch does not see it.", remedy_text
    elif vendors:
        vendor, kind = ("NVIDIA", "CUDA") if "NVIDIA" in vendors else ("AMD", "ROCm")
        what = f"This machine has an {vendor} GPU, but this torch is for {back_end}."
        yield True, what, f"Install a {kind} build of torch, or pass --device cpu if you mean to use the CPU."
    else:
        yield False, "There is no GPU, so the CPU back end is used.", ""


def on_gpus(result: dict[str, Any]) -> Iterator[tuple[bool, str, str]]:
    present = sorted({gpu["architecture"].partition(":")[0] for gpu in result["gpus"]})
    if Path(result["builds"].get("gpu") or "").parent != prebuilt.FOLDER:
        yield from _on_compiling(result, present)
    if len(present) > 1:
        what = f"The GPUs are of several kinds ({', '.join(present)}), and only {result['device']} was tried."
        yield False, what, "Try another with --device; choose the default with TORCH_ROCAL_PCI_BUS_ID."


def _on_compiling(result: dict[str, Any], present: list[str]) -> Iterator[tuple[bool, str, str]]:
    system = result["system"]
    is_rocm, wanted = system["back_end"].startswith("rocm"), re.search(r"(\d+)\.\d+", system["back_end"])
    compiler = result["compilers"]["HIP" if is_rocm else "CUDA"]
    if compiler["version"] and wanted and toolkits.major(compiler["version"]) != wanted[1]:
        works = all(each["status"] == "ok" for each in result["kernels"].values())
        what = f"{compiler['path']} is of version {compiler['version']}, but torch was built with {wanted[0]}."
        yield not works, what, toolkits.rocm_remedy() if is_rocm else toolkits.cuda_remedy()
    named = re.findall(r"gfx[\w-]+", system["environment"].get("PYTORCH_ROCM_ARCH", "")) if is_rocm else []
    used = next(gpu["architecture"] for gpu in result["gpus"] if gpu["device"] == result["device"]).partition(":")[0]
    if named and used not in named:
        yield True, f"PYTORCH_ROCM_ARCH lacks this GPU's {used}.", "Unset it, to build for the GPUs that are present."
    elif len(named) > len(present):
        what = f"PYTORCH_ROCM_ARCH names {len(named)} architectures, and the kernels are compiled for each."
        yield False, what, "Unset it for a shorter build."


def on_build(message: str) -> str:
    """The builder's own messages say what to do about a missing tool."""
    if re.search(r"'(cmath|cstdlib|stdexcept)' file not found", message):
        return (
            "Clang takes the C++ headers of the newest GCC in /usr/lib/gcc, and that one has none. Install its "
            "libstdc++, as with `apt install libstdc++-14-dev` for GCC 14."
        )
    if re.search(r"'hip/\w+\.h' file not found|cannot find (ROCm device library|HIP runtime)", message):
        return f"This ROCm is not complete. {toolkits.rocm_remedy()}"
    if unknown := re.search(r"(?:invalid target ID|[Uu]nsupported (?:HIP )?gpu architecture:?) '?(\w+)", message):
        return f"This compiler does not know {unknown[1]}. Install a toolkit that supports it, and a torch to match."
    if "did not compile" in message:
        return (
            "See the compilers above; `torch-rocal build --verbose` shows all their output. If they are those that "
            "this torch was built for, please report it, with all of this output."
        )
    if not message.startswith("BuildError"):
        return "Delete the build's folder and try again. If it cannot be loaded then, check LD_LIBRARY_PATH and CXX."
    return ""


def on_torch_failing(back_end: str) -> str:
    override = " For a Radeon that ROCm does not list, HSA_OVERRIDE_GFX_VERSION may help." * back_end.startswith("rocm")
    return f"Check that the GPU has free memory, and that this build of torch and the driver support it.{override}"


def on_kernels(result: dict[str, Any]) -> str:
    return REPORT + ' Meanwhile, pass device="cpu".' * (result["device"] != "cpu")
