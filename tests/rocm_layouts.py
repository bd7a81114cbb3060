"""Made-up installations of ROCm, with just the files by which they are found. `.ci/compile-amd` builds in real ones."""

import os
import shutil
from types import SimpleNamespace

import torch

from torch_rocal._ops import toolkits

CLANG, HIPCC = "lib/llvm/bin/clang++", "bin/hipcc"


def install(home, version, compiler):
    major, minor = version.split(".")
    header = f"#define HIP_VERSION_MAJOR {major}\n#define HIP_VERSION_MINOR {minor}\n"
    for name, text in (("include/hip/hip_version.h", header), (compiler, ""), (f"lib/libamdhip64.so.{major}", "")):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / compiler).chmod(0o755)
    return home / compiler


def empty_machine(root, monkeypatch):
    """Hides any real ROCm. `runtime` is what torch has loaded, and `path` is the only folder searched for hipcc."""
    machine = SimpleNamespace(opt=root / "opt/rocm", usr=root / "usr", path=root / "venv/bin", runtime=None)
    machine.pip = root / "venv/site-packages/_rocm_sdk_core"

    def install_with_pip(version):
        compiler = install(machine.pip, version, CLANG)
        (machine.pip / "__init__.py").touch()
        machine.path.mkdir()
        (machine.path / "hipcc").touch(0o755)
        monkeypatch.syspath_prepend(machine.pip.parent)
        monkeypatch.setattr(toolkits, "_PIP_PACKAGE", package)
        return compiler

    which, package = shutil.which, toolkits._PIP_PACKAGE
    monkeypatch.setattr(shutil, "which", lambda name: which(name, path=machine.path if name == "hipcc" else None))
    monkeypatch.setattr(toolkits, "_PIP_PACKAGE", "not_installed")
    monkeypatch.setattr(toolkits, "OPT", machine.opt.parent)
    monkeypatch.setattr(toolkits, "USR", machine.usr)
    monkeypatch.setattr(toolkits.Rocm, "loaded_runtime", staticmethod(lambda: machine.runtime))
    monkeypatch.setattr(torch.version, "hip", "7.1.25424")
    for name in {*toolkits.Rocm.VARIABLES, "HIP_PATH"} & os.environ.keys():
        monkeypatch.delenv(name)
    machine.install_with_pip = install_with_pip
    return machine
