from pathlib import Path

import pytest
from rocm_layouts import CLANG, HIPCC, empty_machine, install

from torch_rocal._ops.toolchain import BuildError
from torch_rocal._ops.toolkits import Cuda, Rocm


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return empty_machine(tmp_path, monkeypatch)


def test_pips_rocm_comes_before_its_wrapper_and_the_systems_but_after_one_that_is_named(machine, monkeypatch):
    install(machine.opt, "7.2", CLANG)
    compiler = machine.install_with_pip("7.1")
    assert Rocm.find() == Rocm(machine.pip, compiler, "7.1")
    assert Rocm.find().own_runtime() == machine.pip / "lib/libamdhip64.so.7"
    monkeypatch.setenv("ROCM_PATH", str(machine.opt))
    assert Rocm.find().home == machine.opt


def test_the_rocm_of_torchs_version_comes_before_an_older_one_on_the_path(machine):
    machine.path = install(machine.usr, "5.7", HIPCC).parent
    assert Rocm.find().home == machine.usr
    install(machine.opt, "6.4", CLANG)
    install(wanted := machine.opt.with_name("rocm-7.1.0"), "7.1", CLANG)
    assert Rocm.find().home == wanted


def test_a_link_that_is_moved_to_another_rocm_is_another_toolkit(machine):
    found = []
    for name in ("first", "second"):
        install(machine.opt.with_name(name), "7.1", CLANG)
        machine.opt.unlink(missing_ok=True)
        machine.opt.symlink_to(name)
        found.append(Rocm.find())
    assert found[0] != found[1]


def test_a_named_home_without_a_compiler_is_not_passed_over(machine, monkeypatch, tmp_path):
    install(machine.opt, "7.1", CLANG)
    monkeypatch.setenv("ROCM_HOME", str(tmp_path))
    with pytest.raises(BuildError, match=r"ROCM_HOME names .*, which has no HIP compiler.*unset ROCM_HOME"):
        Rocm.find()


def test_hipcc_is_told_no_folders_and_led_to_no_other_rocm(machine, monkeypatch):
    install(machine.usr, "7.1", HIPCC)
    monkeypatch.setenv("HIP_PATH", str(machine.opt))
    monkeypatch.setenv("ROCM_PATH", str(machine.usr))
    toolkit = Rocm.find()
    assert toolkit.command(["gfx942"], ["-O3"])[1:] == ["--offload-arch=gfx942", "-O3", "-x", "hip"]
    assert "HIP_PATH" not in toolkit.environment() and toolkit.environment()["ROCM_PATH"] == str(machine.usr)


def test_torchs_own_copy_of_hip_is_the_one_that_is_linked(machine):
    install(machine.opt, "7.1", CLANG)
    machine.runtime = Path("/site-packages/torch/lib/libamdhip64.so")
    assert Rocm.find().runtime() == machine.runtime


def test_nvcc_makes_ptx_only_where_it_is_asked_for():
    command = Cuda(Path(), Path("nvcc"), "13.0").command(["8.0", "9.0a+PTX"], [])
    assert [flag.removeprefix("-gencode=arch=") for flag in command if "gencode" in flag] == [
        "compute_80,code=sm_80",
        "compute_90a,code=sm_90a",
        "compute_90a,code=compute_90a",
    ]
