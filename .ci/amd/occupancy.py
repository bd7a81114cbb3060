"""Builds the GPU library for PYTORCH_ROCM_ARCH, fails if a kernel uses scratch memory, and reports occupancy.

The arguments are launches.cpp as a library, and an empty folder to build in. The doctor's probes make the launches, so
their sizes are those of ordinary files. Nothing runs on a GPU.
"""

import contextlib
import ctypes
import dataclasses
import io
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import rocm_torch
import torch

from torch_rocal._cli.doctor import probes
from torch_rocal._ops import build, libraries

SIMDS = 4  # In a compute unit of CDNA, and in a workgroup processor of RDNA.
Usage = dict[str, int]


def lds_and_wave_size(chip: str) -> tuple[int, int]:
    """The bytes that those SIMDs share."""
    if re.fullmatch(r"gfx1\d{3}", chip):
        return 128 << 10, 32
    return (160 if chip == "gfx950" else 64) << 10, 64


def compile_kernels(recipe: build.Recipe) -> tuple[Path, dict[str, dict[str, Usage]]]:
    """The library, and for each kernel and chip the compiler's remarks. It takes the chips in alphabetical order."""
    flags = (*recipe.flags, "-Rpass-analysis=kernel-resource-usage", "-fno-caret-diagnostics")
    with contextlib.redirect_stderr(io.StringIO()) as log:
        library = build.build(dataclasses.replace(recipe, flags=flags), verbose=True)
    builds = defaultdict(list)
    for remarks in log.getvalue().split("remark: Function Name: ")[1:]:
        numbers = re.findall(r"remark: +(\w+)(?: \[.+?\])?: (\d+)", remarks)
        builds[remarks.split()[0]].append({name: int(value) for name, value in numbers})
    return library, {name: dict(zip(sorted(recipe.architectures), each, strict=True)) for name, each in builds.items()}


def launch_kernels(library: Path, recorder: str) -> dict[str, tuple[int, int]]:
    """Each launched kernel's threads and its most bytes of LDS. The library takes the emulator's place."""
    noted = ctypes.CDLL(recorder, ctypes.RTLD_GLOBAL).noted_launches
    noted.restype = ctypes.c_char_p
    kernels = mock.Mock(torch_rocal_kernels=ctypes.CDLL(str(library)).torch_rocal_kernels)
    os.environ[libraries.EMULATE] = "64"
    with mock.patch.object(libraries, "_emulator", return_value=kernels):
        for name, probe in probes.PROBES.items():
            if name != "loader":
                probe.run(torch.device("cpu"))
    launches = [line.split() for line in noted().decode().splitlines()]
    return dict(sorted((name, (int(threads), int(size))) for name, threads, size in launches))


def blocks_at_once(chip: str, usage: Usage, threads: int, shared_bytes: int) -> int:
    lds, wave_size = lds_and_wave_size(chip)
    by_registers = usage["Occupancy"] * SIMDS // -(-threads // wave_size)
    return min(by_registers, lds // shared_bytes) if shared_bytes else by_registers


def short_name(symbol: str) -> str:
    name = subprocess.check_output(["c++filt", "--no-params", symbol], text=True).strip()
    return re.sub(r"(torch_rocal|\(anonymous namespace\))::|_kernel", "", name)


def main() -> None:
    libraries.host_library()  # While torch is still itself, so that the other steps' build serves.
    rocm_torch.pretend()
    os.environ["TORCH_EXTENSIONS_DIR"] = sys.argv[2]
    recipe = build.gpu_recipe()
    library, kernels = compile_kernels(recipe)
    launches = launch_kernels(library, sys.argv[1])
    if not launches or not launches.keys() <= kernels.keys():
        sys.exit("error: the compiler did not report on every kernel that was launched")

    print("Blocks at once on a compute unit (CDNA) or workgroup processor (RDNA), with registers a thread in brackets:")
    print(f"{'':44}{'threads':>8}{'LDS':>7}", *(f"{chip:>9}" for chip in recipe.architectures))
    for name, (threads, shared_bytes) in launches.items():
        cells = (
            f"{blocks_at_once(chip, usage, threads, shared_bytes)} ({usage['VGPRs']})".rjust(9)
            for chip, usage in kernels[name].items()
        )
        print(f"{short_name(name):44.44}{threads:8}{shared_bytes:7}", *cells)

    spills = [
        f"error: {short_name(name)} uses {usage['ScratchSize']} bytes of scratch memory a lane on {chip}"
        for name, chips in kernels.items()
        for chip, usage in chips.items()
        if usage["ScratchSize"]
    ]
    if spills:
        sys.exit("\n".join(spills))
    print(f"None of the {len(kernels)} kernels uses scratch memory on any of the {len(recipe.architectures)} chips.")


if __name__ == "__main__":
    main()
