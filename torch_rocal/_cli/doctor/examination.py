"""Goes from the machine to the build to the kernels, as far as each step allows."""

import os
import re
from typing import Any, Protocol

import torch
from tqdm import tqdm

from torch_rocal._cli.doctor import advice, facts, probes
from torch_rocal._cli.doctor.isolation import CallError
from torch_rocal._device import resolve_device
from torch_rocal._ops.libraries import EMULATE
from torch_rocal._threads import thread_count

STEP_SECONDS = 120  # A build has no limit.
MOST_HANGS = 2
MOST_LINES = 25


class Call(Protocol):
    def __call__(self, function: Any, *arguments: Any, seconds: float | None) -> Any: ...


def examine(call: Call, device: torch.device | None) -> dict[str, Any]:
    """All that touches a GPU or a native library goes through `call`."""
    with tqdm(bar_format="{desc}", leave=False, disable=None) as status:
        return _Examination(call, status).run(device)


def choose_device(device: torch.device | None) -> str:
    """Raises for a bad setting."""
    thread_count()
    if os.environ.get(EMULATE, "") not in ("", "32", "64"):
        raise ValueError(f"{EMULATE} must be 32 or 64, not {os.environ[EMULATE]!r}")
    return str(resolve_device(device))


class _Examination:
    def __init__(self, call: Call, status: Any) -> None:
        self._call, self._status = call, status
        self._result: dict[str, Any] = {
            "system": facts.system(),
            "hardware": facts.hardware(),
            "gpus": [],
            "device": None,
            "compilers": facts.compilers(),
            "packages": {"pillow": facts.pillow()},
            "builds": {},
            "kernels": {name: _skipped("there is no working build") for name in probes.PROBES},
            "problems": [],
            "notes": [],
        }

    def run(self, device: torch.device | None) -> dict[str, Any]:
        result = self._result
        if (gpus := self._try("List the GPUs", "Check the driver, and reinstall torch.", facts.gpus)) is not None:
            result["gpus"] = gpus
        chosen = self._try("Read the settings", "", choose_device, device if gpus is not None else torch.device("cpu"))
        result["device"] = chosen
        if chosen is None:
            result["kernels"] = dict.fromkeys(probes.PROBES, _skipped("a setting is wrong"))
        elif self._build():
            self._probe()
        self._import_packages()
        if chosen not in (None, "cpu"):
            self._advise(*advice.on_gpus(result))
        elif gpus == [] and device is None:
            self._advise(*advice.on_missing_gpus(result))
        return result

    def _advise(self, *findings: tuple[bool, str, str], output: str = "") -> None:
        for is_problem, what, remedy in findings:
            entry = {"what": what, "remedy": remedy, "output": output}
            self._result["problems" if is_problem else "notes"].append(entry)

    def _fail(self, step: str, error: CallError, remedy: str) -> None:
        first, _, rest = str(error).partition("\n")
        output = _telling_lines(rest if rest.strip() else error.output)
        self._advise((True, f"Could not {step[0].lower()}{step[1:]}: {first}", remedy), output=output)

    def _try(self, step: str, remedy: str, function: Any, *arguments: Any) -> Any:
        self._status.set_description_str(f"{step}...")
        try:
            return self._call(function, *arguments, seconds=STEP_SECONDS)
        except CallError as error:
            self._fail(step, error, remedy)
            return None

    def _build(self) -> bool:
        result = self._result
        others = ["gpu"] if result["device"] != "cpu" else ["emulator"] if os.environ.get(EMULATE) else []
        for name in ("host", *others):
            self._status.set_description_str(f"Build the {name} library, which takes a minute or so, once...")
            try:
                result["builds"][name] = self._call(facts.build_library, name, seconds=None)
                if name != "emulator" and (misfits := self._call(facts.wheel_misfits, name, seconds=STEP_SECONDS)):
                    what = (
                        f"The {name} library was compiled here, since the wheel's does not fit: {'; '.join(misfits)}."
                    )
                    self._advise((False, what, ""))
            except CallError as error:
                result["builds"][name] = None
                self._fail(f"Build the {name} library", error, advice.on_build(str(error)))
        return all(result["builds"].values())

    def _probe(self) -> None:
        result, hangs, outputs, reason = self._result, 0, {}, ""
        for name in probes.PROBES:
            if reason:
                result["kernels"][name] = _skipped(reason)
                continue
            self._status.set_description_str(f"Run {name}...")
            try:
                outcome = self._call(probes.run_probe, name, result["device"], seconds=STEP_SECONDS)
            except CallError as error:
                outcome = {"status": "failed", "reference": None, "detail": str(error).partition("\n")[0]}
                outputs[name], hangs = error.output, hangs + str(error).startswith("hung")
            result["kernels"][name] = outcome
            if name == probes.TORCH and outcome["status"] == "failed":
                reason = "torch itself fails"
            elif hangs >= MOST_HANGS:
                reason = "too many have hung"
        failed = [name for name, outcome in result["kernels"].items() if outcome["status"] == "failed"]
        output = "\n".join(f"{name}:\n{_telling_lines(text)}" for name, text in list(outputs.items())[:2] if text)
        if failed == [probes.TORCH]:
            remedy = advice.on_torch_failing(result["system"]["back_end"])
            self._advise((True, f"Torch's own kernels fail on {result['device']}.", remedy), output=output)
        elif failed:
            self._advise((True, f"These kernels fail: {'; '.join(failed)}.", advice.on_kernels(result)), output=output)

    def _import_packages(self) -> None:
        for name in facts.EXTRAS:
            before = len(self._result["problems"])
            remedy = "Reinstall it from the same index as torch." if name == "torchvision" else "Reinstall it."
            version = self._try(f"Use {name}", remedy, facts.package, name, bool(self._result["builds"].get("host")))
            self._result["packages"][name] = "broken" if len(self._result["problems"]) > before else version


def _skipped(reason: str) -> dict[str, Any]:
    return {"status": "skipped", "reference": None, "detail": reason}


def _telling_lines(output: str) -> str:
    """From just before a compiler's first error, or else the last ones."""
    lines = [line[:300] for line in output.strip().splitlines()]
    first = next((number for number, line in enumerate(lines) if re.search(r"(^|: )(fatal )?error\b", line)), None)
    return "\n".join(lines[-MOST_LINES:] if first is None else lines[max(first - 2, 0) :][:MOST_LINES])
