"""The result as text."""

from typing import Any

from torch_rocal._cli.doctor.facts import EXTRAS
from torch_rocal._ops.libraries import EMULATE
from torch_rocal.readers._extras import install_command


def describe(result: dict[str, Any]) -> str:
    system, device = result["system"], result["device"]
    wave_size = system["environment"].get(EMULATE) if device == "cpu" else None
    runtime = f", with {system['gpu_runtime']}" if system["gpu_runtime"] else ""
    sections = {
        "System": {
            "torch_rocal": f"{system['torch_rocal']}, in {system['location']}",
            "torch": f"{system['torch']}, for {system['back_end']}{runtime}",
            "Python": f"{system['python']} on {system['platform']}",
            "CPU": f"{system['cores']} cores, {system['cpu_capability']}",
        },
        "Environment": system["environment"],
        "GPUs": _gpus(result) or {"none": ""},
        "Compilers": {
            name: f"{each['path']}: {each['version'] or 'does not tell its version'}" if each["path"] else "not found"
            for name, each in result["compilers"].items()
        },
        "Codecs and extras": {
            name: version or f"not installed; if you need it: {install_command(EXTRAS[name])}"
            for name, version in result["packages"].items()
        },
        "Builds": {name: path or "FAILED" for name, path in result["builds"].items()},
        "Kernels" + (f", emulated at wave size {wave_size}" if wave_size else f" on {device}" if device else ""): {
            name: f"{each['status'].replace('failed', 'FAILED')}: {each['detail']}"
            for name, each in result["kernels"].items()
        },
    }
    lines = []
    for title, rows in sections.items():
        width = max([17, *map(len, rows)])
        lines += [title, *(f"  {name:<{width}}  {value}".rstrip() for name, value in rows.items()), ""] if rows else []
    for kind, entries in (("Note", result["notes"]), ("PROBLEM", result["problems"])):
        for entry in entries:
            lines += [f"{kind}: {entry['what']}", *(f"  | {line}" for line in entry["output"].splitlines())]
            lines += [f"  {entry['remedy']}", ""] if entry["remedy"] else [""]
    return "\n".join(lines).rstrip() if result["problems"] else "\n".join([*lines, "No problems found."])


def _gpus(result: dict[str, Any]) -> dict[str, str]:
    rows = {
        gpu["device"]: "{name}, {architecture}, at {pci_bus_id}; {:.0f} GiB, {compute_units} compute units, "
        "wave size {wave_size}".format(gpu["memory_bytes"] / 2**30, **gpu)
        for gpu in result["gpus"]
    }
    seen = {gpu["pci_bus_id"] for gpu in result["gpus"]}
    for card in result["hardware"]["cards"]:
        if card["pci_bus_id"] not in seen:
            rows[card["pci_bus_id"]] = f"{card['vendor']}, driver {card['driver'] or 'none'}; torch does not see it"
    return rows
