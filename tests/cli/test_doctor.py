import contextlib
import ctypes
import json
import os
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from rocm_layouts import CLANG, HIPCC, empty_machine, install
from watching import KERNELS

from torch_rocal._cli import doctor
from torch_rocal._cli.doctor import examination, facts, probes
from torch_rocal._cli.doctor.isolation import CallError, Child
from torch_rocal._cli.main import main
from torch_rocal._ops import build, ops, prebuilt
from torch_rocal._ops.libraries import EMULATE
from torch_rocal._video import ffmpeg

OK = {"status": "ok", "reference": "the CPU", "detail": "equal to the CPU"}


def test_it_finds_nothing_wrong_with_this_installation(capsys, monkeypatch):
    monkeypatch.setattr(facts, "EXTRAS", {"av": "video", "soundfile": "audio", "not_there": "none"})
    monkeypatch.setenv("A_SECRET", "hidden")
    assert main(["doctor", "--json", *([] if torch.cuda.is_available() else ["--device", "cpu"])]) == 0
    result = json.loads(printed := capsys.readouterr().out)
    assert result["problems"] == [] and "A_SECRET" not in printed
    assert len(result["gpus"]) == torch.cuda.device_count()
    assert all(Path(library).is_file() for library in result["builds"].values())
    assert result["kernels"]["JPEG, sequential"] == {"status": "ok", "reference": "Pillow", "detail": "equal to Pillow"}
    assert result["kernels"]["warps"]["status"] == ("ok" if result["gpus"] else "ran")
    assert "FFmpeg" in result["packages"]["av"] and "libsndfile" in result["packages"]["soundfile"]
    assert result["packages"]["not_there"] is None
    assert result["compilers"]["c++"]["version"]


def test_the_probes_pass(device):
    outcomes = {name: probes.run_probe(name, str(device)) for name in probes.PROBES}
    allowed = ("ok", "ran") if device.type == "cpu" and not os.environ[EMULATE] else ("ok",)
    assert {name: each for name, each in outcomes.items() if each["status"] not in allowed} == {}


def test_the_probes_reach_every_kernel(launches):
    for probe in probes.PROBES.values():
        probe.run(torch.device("cpu"))
    assert "decode_jpeg" in KERNELS and set(launches.names) == set(KERNELS)


def test_a_kernel_with_wrong_results_is_caught(monkeypatch):
    monkeypatch.setenv(EMULATE, "32")
    original = ops().transform

    def faulty(*arguments):
        original(*arguments)
        if os.environ.get(EMULATE):
            arguments[-2][0, 0] ^= 0x80

    monkeypatch.setattr(ops(), "transform", faulty)
    outcome = probes.run_probe("warps", "cpu")
    assert outcome["status"] == "failed"
    assert re.fullmatch(r"1 of [\d,]+ values differ, by up to 128, from the CPU", outcome["detail"])


def test_pillow_cannot_hide_a_decoder_that_gives_up(launches):
    def first_is_damaged(name, arguments):
        if launches.names == ["decode_jpeg"]:
            ctypes.c_int32.from_address(arguments[3]).value = 1

    launches.after = first_is_damaged
    with pytest.raises(RuntimeError, match="gave up on 1 of 5"):
        probes.run_probe("JPEG, sequential", "cpu")


def test_an_ffmpeg_that_the_reader_cannot_use_is_found(monkeypatch):
    monkeypatch.setattr(ffmpeg, "_load", ffmpeg._load.__wrapped__)
    monkeypatch.setattr(ffmpeg, "_OLDEST_CODECS", 1000)
    assert "FFmpeg" in facts.package("av", False)
    with pytest.raises(ImportError, match="too old"):
        facts.package("av", True)


def test_nan_is_no_match():
    assert not probes.compare([torch.tensor([torch.nan, 1])], [torch.ones(2)], 0.1)[0]
    assert probes.compare([torch.tensor([1.05, 1])], [torch.ones(2)], 0.1) == (True, "within 0.05 of")


@pytest.mark.parametrize(
    ("call", "seconds", "message", "output"),
    [
        ((os.abort,), None, "crashed: Aborted", "Fatal Python error"),
        ((os._exit, 3), None, "exited with status 3", ""),
        ((time.sleep, 600), 0.01, "hung for 0.01 s", ""),
        ((int, "x"), None, "ValueError: invalid literal", ""),
    ],
)
def test_the_child_is_replaced_after_any_failure(call, seconds, message, output):
    with contextlib.closing(Child()) as child:
        first = child.call(os.getpid, seconds=None)
        assert child.call(os.getpid, seconds=None) == first != os.getpid()
        with pytest.raises(CallError, match=message) as failure:
            child.call(*call, seconds=seconds)
        assert output in failure.value.output
        assert child.call(os.getpid, seconds=None) != first
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


class InProcess:
    def call(self, function, *arguments, seconds):
        try:
            return function(*arguments)
        except CallError:
            raise
        except Exception as error:
            raise CallError(f"{type(error).__name__}: {error}") from error

    def close(self):
        pass


@pytest.fixture
def amd(monkeypatch, tmp_path, capsys):
    """A made-up machine on which all is well: torch for ROCm, one GPU, its compiler, builds and kernels that work."""
    gpu = SimpleNamespace(name="Instinct", gcnArchName="gfx942:sramecc+:xnack-", total_memory=192 << 30, warp_size=64)
    vars(gpu).update(pci_domain_id=0, pci_bus_id=0xC1, pci_device_id=0, multi_processor_count=304)
    machine = empty_machine(tmp_path, monkeypatch)
    vars(machine).update(gpus=[gpu], failures={}, really_builds=(), compiler=install(machine.opt, "6.4", CLANG))
    card = tmp_path / "pci" / "0000:c1:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x1002\n")
    (card / "class").write_text("0x120000\n")
    (tmp_path / "kfd").touch()
    for name in filter(facts.VARIABLES.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
    real_build = facts.build_library

    def unless_failing(name, result):
        if name in machine.failures:
            raise machine.failures[name]
        return result

    def build_library(name):
        return real_build(name) if name in machine.really_builds else unless_failing(name, f"/{name}.so")

    for owner, name, value in [
        (torch.version, "hip", "6.4.43482"),
        (torch.version, "cuda", None),
        (torch.cuda, "is_available", lambda: bool(machine.gpus)),
        (torch.cuda, "device_count", lambda: len(machine.gpus)),
        (torch.cuda, "current_device", lambda: 0),
        (torch.cuda, "get_device_properties", lambda index: unless_failing("properties", machine.gpus[index])),
        (facts, "PCI_DEVICES", card.parent),
        (facts, "KFD", tmp_path / "kfd"),
        (facts, "build_library", build_library),
        (facts, "package", lambda name, is_built: unless_failing(name, "1.0")),
        (probes, "run_probe", lambda name, device: unless_failing(name, OK)),
        (doctor, "Child", InProcess),
    ]:
        monkeypatch.setattr(owner, name, value)

    def report(status, *flags):
        assert main(["doctor", *flags]) == status
        return capsys.readouterr().out

    machine.report = report
    return machine


def test_a_sound_amd_machine_is_described(amd):
    report = amd.report(0)
    assert "Instinct, gfx942:sramecc+:xnack-, at 0000:c1:00.0; 192 GiB, 304 compute units, wave size 64" in report
    assert "for rocm6.4.43482" in report and f"{amd.compiler}: 6.4" in report
    assert "Kernels on cuda:0" in report and "/gpu.so" in report
    assert "Note" not in report and report.endswith("No problems found.\n")


def test_missing_compilers_are_named_with_their_remedy(amd, monkeypatch):
    amd.really_builds = ("gpu",)
    amd.compiler.unlink()
    report = amd.report(1)
    assert re.search(r"HIP +not found", report) and "rocm-hip-runtime-dev" in report
    assert report.count("skipped: there is no working build") == len(probes.PROBES)
    amd.really_builds = ("host",)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "apt install g++" in amd.report(1)


def test_a_failed_build_shows_the_compilers_first_error_and_a_mismatch(amd):
    install(amd.opt, "5.7", CLANG)
    assert f"Note: {amd.compiler} is of version 5.7, but torch was built with 6.4" in amd.report(0)
    noise = "\n".join(f"[{number}/99] compiling" for number in range(99))
    amd.failures["gpu"] = build.BuildError(
        f"the gpu library did not compile\n{noise}\na.hip:3: error: no such\n{noise}"
    )
    report = amd.report(1)
    assert "  | a.hip:3: error: no such" in report and report.count("compiling") < examination.MOST_LINES
    assert "build --verbose" in report and f"PROBLEM: {amd.compiler} is of version 5.7" in report


def test_with_rocm_from_pip_a_variable_that_names_another_is_to_be_unset(amd, monkeypatch):
    compiler = amd.install_with_pip("6.4")
    assert f"{compiler}: 6.4" in amd.report(0)
    install(amd.opt, "5.7", CLANG)
    monkeypatch.setenv("ROCM_PATH", str(amd.opt))
    assert f"Unset ROCM_PATH, so that the ROCm that pip installed with torch is used, in {amd.pip}" in amd.report(0)


def test_with_rocm_from_pip_a_missing_compiler_is_to_come_from_pip(amd):
    amd.really_builds = ("gpu",)
    amd.install_with_pip("6.4").unlink()
    amd.compiler.unlink()
    report = amd.report(1)
    assert "Reinstall rocm-sdk-core" in report and "apt install" not in report


@pytest.mark.parametrize("folder", ["lib64", "lib/x86_64-linux-gnu"])
def test_with_a_distributions_rocm_its_own_packages_are_named(amd, folder):
    amd.really_builds, amd.runtime = ("gpu",), amd.usr / folder / "libamdhip64.so.6"
    amd.compiler.unlink()
    report = amd.report(1)
    assert "apt install hipcc libamdhip64-dev" in report and f"with {amd.runtime}" in report
    amd.really_builds, hipcc = (), install(amd.usr, "6.4", HIPCC)
    assert f"{hipcc}: 6.4" in amd.report(0)


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("fatal error: 'cmath' file not found", "libstdc++-14-dev"),
        ("fatal error: 'hip/hip_runtime.h' file not found", "not complete. Install AMD's rocm-hip-runtime-dev"),
        ("clang++: error: cannot find ROCm device library; provide its path", "This ROCm is not complete"),
        ("clang: error: invalid target ID 'gfx942'; format is a processor name", "does not know gfx942"),
    ],
)
def test_a_compilers_usual_complaints_get_their_remedies(amd, error, remedy):
    amd.failures["gpu"] = build.BuildError(f"the gpu library did not compile.\n{error}")
    assert remedy in amd.report(1)


def test_a_wheels_library_makes_the_compiler_no_concern_and_a_misfit_is_noted(amd, monkeypatch, tmp_path):
    install(amd.opt, "5.7", CLANG)
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx90a")
    with monkeypatch.context() as patch:
        patch.setattr(facts, "build_library", lambda name: str(prebuilt.FOLDER / f"{name}.so"))
        assert "Note" not in amd.report(0)
    monkeypatch.delenv("PYTORCH_ROCM_ARCH")
    monkeypatch.setattr(prebuilt, "FOLDER", tmp_path)
    library = prebuilt.Library("gpu.so", "gpu", "rocm", ["gfx90a"], "")
    (tmp_path / prebuilt.INDEX).write_text(json.dumps([library._asdict()]))
    assert "the wheel's does not fit: gpu.so is for gfx90a, not gfx942." in amd.report(0)


def test_a_crashing_kernel_spares_the_others(amd):
    amd.failures["warps"] = CallError("crashed: Aborted", "Memory access fault by GPU node-2")
    kernels = json.loads(amd.report(1, "--json"))["kernels"]
    assert kernels.pop("warps") == {"status": "failed", "reference": None, "detail": "crashed: Aborted"}
    assert all(outcome == OK for outcome in kernels.values())
    assert "These kernels fail: warps.\n  | warps:\n  | Memory access fault by GPU node-2\n" in amd.report(1)


def test_it_stops_after_two_hangs(amd):
    amd.failures = dict.fromkeys(list(probes.PROBES)[1:], CallError("hung for 120 s"))
    report = amd.report(1)
    assert report.count("FAILED: hung") == 2 and "skipped: too many have hung" in report


def test_torchs_own_faults_are_not_taken_for_ours(amd):
    amd.failures[probes.TORCH] = RuntimeError("HIP error: invalid device function")
    report = amd.report(1)
    assert "Torch's own kernels fail" in report and "HSA_OVERRIDE_GFX_VERSION" in report
    assert "please report" not in report


@pytest.mark.parametrize(
    ("kfd", "remedy"),
    [("missing", "--device=/dev/kfd"), ("forbidden", "render,video"), ("usable", "HIP_VISIBLE_DEVICES='7'")],
)
def test_an_unseen_gpu_is_explained(amd, monkeypatch, kfd, remedy):
    amd.gpus = []
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "7")
    if kfd == "missing":
        facts.KFD.unlink()
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and (path, kfd) != (facts.KFD, "forbidden"))
    report = amd.report(1)
    assert remedy in report and "AMD, driver none; torch does not see it" in report and "Kernels on cpu" in report


def test_the_wrong_torch_is_a_problem_unless_the_cpu_was_asked_for(amd, monkeypatch):
    amd.gpus = []
    monkeypatch.setattr(torch.version, "hip", None)
    assert "Install a ROCm build of torch" in amd.report(1)
    assert "PROBLEM" not in amd.report(0, "--device", "cpu")


@pytest.mark.parametrize(
    ("name", "value", "status", "message"),
    [
        ("PYTORCH_ROCM_ARCH", "gfx90a", 1, "lacks this GPU's gfx942"),
        ("PYTORCH_ROCM_ARCH", "gfx90a;gfx942", 0, "names 2 architectures"),
        ("TORCH_ROCAL_PCI_BUS_ID", "0000:03:00.0", 1, "the GPUs that torch sees are: 0000:c1:00.0"),
        ("TORCH_ROCAL_THREADS", "many", 1, "must be a positive integer"),
        (EMULATE, "16", 1, "must be 32 or 64"),
    ],
)
def test_settings_are_judged(amd, monkeypatch, name, value, status, message):
    monkeypatch.setenv(name, value)
    assert message in amd.report(status)


def test_a_broken_driver_or_package_leaves_the_rest_of_the_report(amd):
    amd.failures = {"properties": CallError("crashed: Segmentation fault"), "torchvision": RuntimeError("no nms")}
    report = amd.report(1)
    assert "Could not list the GPUs: crashed" in report and "Kernels on cpu" in report
    assert re.search("torchvision +broken", report) and "same index as torch" in report
