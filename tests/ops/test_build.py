import os
import subprocess
import sys

import pytest
import torch

from torch_rocal._ops import build, toolchain

TINY = build.Recipe("tiny", ("*.cpp",), (".",), ())
BUILD_TINY_EIGHT_TIMES = """
import ctypes, os, pathlib, sys
from torch_rocal._ops import build
build.SOURCES = pathlib.Path(sys.argv[1])
for _ in range(3):
    os.fork()
os.write(1, b"%d\\n" % ctypes.CDLL(build.build(build.Recipe("tiny", ("*.cpp",), (".",), ()))).answer())
"""


@pytest.fixture
def sources(tmp_path, monkeypatch):
    folder = tmp_path / "some sources"
    folder.mkdir()
    (folder / "answer.h").write_text("#define ANSWER 42\n")
    (folder / "answer.cpp").write_text('#include "answer.h"\nextern "C" int answer() { return ANSWER; }\n')
    monkeypatch.setattr(build, "SOURCES", folder)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "a cache"))
    return folder


def test_importing_builds_nothing_and_touches_no_gpu(tmp_path):
    script = "import torch; torch.cuda.is_available = torch.cuda._lazy_init = None; import torch_rocal._cli.main"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TORCH_EXTENSIONS_DIR": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []


def test_eight_processes_build_once_even_after_a_killed_build(sources):
    (TINY.folder() / "work").mkdir(parents=True)
    (TINY.folder() / "work" / "lock").touch()
    command = [sys.executable, "-c", BUILD_TINY_EIGHT_TIMES, sources]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)  # Until all have closed the pipes.
    assert result.stdout == "42\n" * 8, result.stderr
    assert result.stderr.count("torch_rocal: compiling the tiny library") == 1


def test_a_changed_header_or_torch_or_gpu_gets_its_own_build(sources, monkeypatch):
    folders = {TINY.folder()}
    (sources / "answer.h").write_text("#define ANSWER 43\n")
    folders.add(TINY.folder())
    monkeypatch.setattr(torch, "__version__", "9.9")
    folders |= {TINY.folder(), build.Recipe("tiny", TINY.sources, TINY.headers, (), ("gfx942",)).folder()}
    assert len(folders) == 4


def test_each_source_is_in_one_unit_and_kernels_of_one_folder_are_apart():
    for recipe in (build.host_recipe(), build.emulator_recipe()):
        units = recipe.units()
        assert sorted(file for unit in units for file in unit) == recipe.source_files()
        assert len(units) < len(recipe.source_files())
        assert all(len({file.suffix for file in unit}) == 1 for unit in units)
        assert all(len({file.parent for file in unit}) == len(unit) for unit in units if unit[0].suffix == ".hip")


def test_a_compiler_error_is_shown(sources):
    (sources / "answer.h").write_text("#error out of coffee\n")
    with pytest.raises(build.BuildError, match="out of coffee"):
        build.build(TINY)


def test_a_missing_compiler_gets_a_remedy(sources, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(build.BuildError, match=r"'no-such-compiler' was not found.*apt install g\+\+"):
        build.build(TINY)


def test_a_cache_that_cannot_be_made_gets_a_remedy(sources, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(sources / "answer.h"))
    with pytest.raises(build.BuildError, match="Set TORCH_EXTENSIONS_DIR"):
        build.build(TINY)


@pytest.mark.parametrize(("hip", "variable", "compiler"), [("7.1", "ROCM_HOME", "hipcc"), (None, "CUDA_HOME", "nvcc")])
def test_a_missing_gpu_compiler_gets_a_remedy(tmp_path, monkeypatch, hip, variable, compiler):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(build.BuildError, match=f"no bin/{compiler}.*set {variable}"):
        toolchain.environment(("any",))


def test_without_a_gpu_the_architecture_must_be_named(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("PYTORCH_ROCM_ARCH", raising=False)
    with pytest.raises(build.BuildError, match="PYTORCH_ROCM_ARCH=gfx942"):
        toolchain.architectures()
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx942;gfx90a")
    assert toolchain.architectures() == ("gfx90a", "gfx942")
