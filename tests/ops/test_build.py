import ctypes
import dataclasses
import json
import os
import subprocess
import sys

import pytest
import torch

from torch_rocal._ops import build, libraries, prebuilt, toolchain, toolkits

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
    folder = tmp_path / 'someone\'s "$(sources)"'
    folder.mkdir()
    (folder / "answer.h").write_text("#define ANSWER 42\n")
    (folder / "answer.cpp").write_text('#include "answer.h"\nextern "C" int answer() { return ANSWER; }\n')
    monkeypatch.setattr(build, "SOURCES", folder)
    (tmp_path / "far" / "away").mkdir(parents=True)
    (tmp_path / "a $cache").symlink_to("far/away")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "a $cache"))
    return folder


def test_importing_builds_nothing_and_touches_no_gpu(tmp_path):
    script = "import torch; torch.cuda.is_available = torch.cuda._lazy_init = None; import torch_rocal._cli.main"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TORCH_EXTENSIONS_DIR": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []


def test_eight_processes_build_once_even_after_a_killed_build(sources):
    TINY.folder().mkdir(parents=True)
    (TINY.folder() / "flock").touch()
    (TINY.folder() / "torch_rocal_tiny.part").write_text("half a library")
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


def test_cxx_may_be_a_command_or_a_path_with_spaces(sources, monkeypatch, tmp_path):
    (tmp_path / "my c++").touch(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "my c++"))
    assert toolchain.cxx() == [str(tmp_path / "my c++")]
    (sources / "answer.h").write_text("")
    monkeypatch.setenv("CXX", "env c++ -DANSWER=7")
    assert ctypes.CDLL(build.build(TINY)).answer() == 7


def test_without_a_gpu_the_architecture_must_be_named(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("PYTORCH_ROCM_ARCH", raising=False)
    with pytest.raises(build.BuildError, match="PYTORCH_ROCM_ARCH=gfx942"):
        toolchain.architectures("rocm")
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx942;gfx90a")
    assert toolchain.architectures("rocm") == ("gfx90a", "gfx942")


def test_the_gpus_present_stand_in_for_a_word(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0+PTX Hopper")
    monkeypatch.setattr(toolchain, "present_architectures", lambda: ("9.0",))
    assert toolchain.architectures("cuda") == ("8.0+PTX", "9.0")
    monkeypatch.setattr(toolchain, "present_architectures", tuple)
    with pytest.raises(build.BuildError, match="'Hopper' is no architecture"):
        toolchain.architectures("cuda")


def test_torchs_runtime_and_the_function_that_gives_its_stream_are_found():
    if toolchain.back_end() == "cpu":
        pytest.skip("needs a ROCm or CUDA build of torch")
    assert libraries._stream_getter().value
    ours, other = (toolkits.Rocm, toolkits.Cuda) if torch.version.hip else (toolkits.Cuda, toolkits.Rocm)
    assert ours.loaded_runtime().is_file() and other.loaded_runtime() is None


@pytest.fixture
def cuda_home(sources, tmp_path, monkeypatch):
    """Names a made-up toolkit of a version that torch has not loaded, whose nvcc has the C++ compiler give `answer`."""

    def name(answer):
        home = tmp_path / f"cuda, {answer}"
        (home / "lib64").mkdir(parents=True)
        (home / "bin").mkdir()
        runtime = ["-shared", "-fPIC", "-xc++", "-", f"-Wl,-soname,libcudart.so.{answer}"]
        text = f'extern "C" int version() {{ return {answer}; }}'.encode()
        subprocess.run(["c++", *runtime, "-o", home / "lib64" / f"libcudart.so.{answer}"], input=text, check=True)
        (home / "bin" / "nvcc").write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && exec echo release {answer}.0\n'
            'while [ "$1" != -c ]; do shift; done\nexec c++ -fPIC "$@"\n'
        )
        (home / "bin" / "nvcc").chmod(0o755)
        monkeypatch.setenv("CUDA_HOME", str(home))

    (sources / "answer.h").write_text('extern "C" int version();\n#define ANSWER version()\n')
    return name


def test_a_corrected_home_gets_its_own_build_which_outlives_the_compiler(cuda_home, monkeypatch, tmp_path):
    recipe = dataclasses.replace(TINY, architectures=("9.0",), platform="cuda")
    for version in (98, 99):
        cuda_home(version)
        assert ctypes.CDLL(library := build.build(recipe)).answer() == version
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert build.build(recipe) == library
    with pytest.raises(build.BuildError, match=r"no bin/nvcc.*point CUDA_HOME"):
        build.build(dataclasses.replace(recipe, architectures=("8.0",)))


@pytest.fixture
def wheel(sources, tmp_path, monkeypatch):
    """Gives the installation one library, and takes the compilers away."""
    (folder := tmp_path / "lib").mkdir()
    build.build(TINY).rename(folder / "tiny.so")
    monkeypatch.setattr(prebuilt, "FOLDER", folder)
    monkeypatch.setattr(toolchain, "present_architectures", tuple)
    for variable in ("CXX", "CUDA_HOME", "ROCM_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "nothing"))

    def carry(platform="cpu", architectures=(), runtime=""):
        library = prebuilt.Library("tiny.so", "tiny", platform, architectures, TINY.digest(), runtime)
        (folder / prebuilt.INDEX).write_text(json.dumps([library._asdict()]))
        return folder / "tiny.so"

    return carry


def test_a_wheels_library_needs_no_compiler_until_a_source_changes(wheel, sources, monkeypatch):
    assert wheel() == build.build(TINY)
    (sources / "answer.h").write_text("#define ANSWER 43\n")
    with pytest.raises(build.BuildError, match=r"was not found.*tiny.so was built from other sources"):
        build.build(TINY)
    monkeypatch.delenv("CXX")
    assert ctypes.CDLL(build.build(TINY)).answer() == 43


@pytest.mark.parametrize(
    ("platform", "built", "present", "fits"),
    [
        ("cuda", ["8.0", "9.0"], ("8.6", "9.0"), True),
        ("cuda", ["9.0a"], ("9.0",), True),
        ("cuda", ["10.0a"], ("10.3",), False),
        ("cuda", ["8.6"], ("8.0",), False),
        ("cuda", ["9.0+PTX"], ("10.0",), False),
        ("rocm", ["gfx90a", "gfx942"], ("gfx942",), True),
        ("rocm", ["gfx1100"], ("gfx1036", "gfx1100"), False),
        ("rocm", ["gfx90a:xnack+"], ("gfx90a",), False),
    ],
)
def test_a_wheels_library_must_run_on_each_gpu_present(wheel, monkeypatch, platform, built, present, fits):
    library = wheel(platform, built, "libc.so.6")
    monkeypatch.setattr(toolchain, "present_architectures", lambda: present)
    chosen, misfits = build.from_wheel(dataclasses.replace(TINY, architectures=("any named",), platform=platform))
    assert (chosen, len(misfits)) == ((library, 0) if fits else (None, 1))


def test_a_wheels_library_must_be_for_this_processor_back_end_and_runtime(wheel):
    wheel("cpu", ["avx2"])
    assert build.from_wheel(dataclasses.replace(TINY, architectures=("x86_64",)))[1] == [
        "tiny.so is for avx2, not x86_64"
    ]
    wheel("cuda", ["9.0"], "libcudart.so.1")
    with pytest.raises(build.BuildError, match=r"needs libcudart\.so\.1, which is not what this torch uses"):
        build.build(dataclasses.replace(TINY, architectures=("9.0",), platform="cuda"))
    with pytest.raises(build.BuildError, match="it has none for rocm"):
        build.build(dataclasses.replace(TINY, architectures=("gfx942",), platform="rocm"))


def test_a_wheels_library_that_needs_a_newer_cxx_library_is_compiled_anew(wheel, tmp_path, monkeypatch):
    (tmp_path / "versions").write_text("GLIBCXX_99 { global: *; };")
    newer = ["-Wl,-soname,libstdc++.so.6,--version-script=versions", "-o", "newer.so"]
    for text, flags in (
        ("int f() { return 1; }", newer),
        ("int f(); int g() { return f(); }", ["./newer.so", "-o", wheel()]),
    ):
        command = ["c++", "-shared", "-fPIC", "-nostdlib", "-xc", "-", "-xnone", *flags]
        subprocess.run(command, input=text.encode(), cwd=tmp_path, check=True)
    assert "GLIBCXX_99" in build.from_wheel(TINY)[1][0]
    monkeypatch.delenv("CXX")
    assert ctypes.CDLL(build.build(TINY)).answer() == 42
