"""Builds a platform wheel: the host library, and the GPU library of each platform whose compiler is at hand.

PYTORCH_ROCM_ARCH and TORCH_CUDA_ARCH_LIST choose the GPUs. Set one to nothing to leave its platform out.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torch_rocal._ops import build, prebuilt, toolchain, toolkits

CHECKOUT = Path(__file__).resolve().parent.parent
# As far as the compiler knows them. NVIDIA's code also runs on the later chips of its major version.
USUAL_ARCHITECTURES = {
    "rocm": "gfx908 gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201",
    "cuda": "7.5 8.0 9.0 10.0 12.0",
}


def knows(toolkit: toolkits.Toolkit, architecture: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.cpp").touch()
        command = [*toolkit.command([architecture], []), "-c", "empty.cpp"]
        return subprocess.run(command, cwd=folder, env=toolkit.environment(), capture_output=True).returncode == 0


def gpu_libraries() -> Iterator[tuple[build.Recipe, Path, str]]:
    """Each links its own toolkit's run-time by name alone, which is then found as the one that torch has loaded."""
    for name, variable in toolchain.ARCHITECTURE_VARIABLES.items():
        if (setting := os.environ.get(variable)) == "":
            continue
        try:
            toolkit = toolkits.find(name)
        except build.BuildError:
            if setting:
                raise
            print(f"No compiler for {name} was found, so the wheel has no GPU library for it.")
            continue
        usual = (each for each in USUAL_ARCHITECTURES[name].split() if knows(toolkit, each))
        if not (architectures := toolchain.architectures(name) if setting else tuple(usual)):
            raise build.BuildError(f"{toolkit.compiler} compiles for none of the usual GPUs: set {variable}.")
        recipe, runtime = build.gpu_recipe(name, architectures), toolkit.own_runtime()
        yield recipe, build.compiled(recipe, toolkit, runtime), runtime.name


def collect_libraries(folder: Path) -> None:
    hosts = [build.host_recipe(avx2) for avx2 in ((True, False) if platform.machine() == "x86_64" else (False,))]
    index = []
    for recipe, path, runtime in [*gpu_libraries(), *((host, build.compiled(host), "") for host in hosts)]:
        file = f"torch_rocal_{recipe.name}_{recipe.platform if runtime else recipe.architectures[0]}.so"
        shutil.copy(path, folder / file)
        architectures = list(recipe.architectures)
        index.append(prebuilt.Library(file, recipe.name, recipe.platform, architectures, recipe.digest(), runtime))
        print(f"{file}: for {', '.join(architectures)}{runtime and f', with {runtime}'}")
    (folder / prebuilt.INDEX).write_text(json.dumps([library._asdict() for library in index], indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the wheel and the source archive go")
    destination = parser.parse_args().folder.absolute()
    if build.SOURCES != CHECKOUT / "csrc":
        sys.exit(f"torch_rocal is imported from another place than {CHECKOUT}: run `make wheel` there.")
    with tempfile.TemporaryDirectory() as libraries:
        try:
            collect_libraries(Path(libraries))
        except build.BuildError as error:
            sys.exit(f"error: {error}")
        command = [sys.executable, "-m", "build", "--outdir", destination, CHECKOUT]
        environment = os.environ | {"TORCH_ROCAL_WHEEL_LIBRARIES": libraries}
        result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        sys.exit(result.stdout)
    print(f"{result.stdout.splitlines()[-1]}, in {destination}")


if __name__ == "__main__":
    main()
