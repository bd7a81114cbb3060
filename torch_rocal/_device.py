"""Chooses the device."""

import os
import re
from typing import Any

import torch

DEVICE_ID = "TORCH_ROCAL_DEVICE_ID"
PCI_BUS_ID = "TORCH_ROCAL_PCI_BUS_ID"

DeviceLike = torch.device | str | int


def resolve_device(device: DeviceLike | None) -> torch.device:
    """The CPU, or a GPU with its index."""
    device = default_device() if device is None else torch.device(device)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError(f"torch_rocal runs on the CPU and on ROCm and CUDA devices, not on {device.type!r}")
    if (device.index or 0) >= _gpu_count():
        raise ValueError(f"there is no device {device}: torch sees {_gpu_count()} GPUs")
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def default_device() -> torch.device:
    """The GPU that the environment names, else the current GPU, else the CPU."""
    index, address = os.environ.get(DEVICE_ID), os.environ.get(PCI_BUS_ID)
    if index and address:
        raise ValueError(f"{DEVICE_ID} and {PCI_BUS_ID} are both set; unset one")
    if address:
        return torch.device("cuda", _gpu_at(address))
    if index:
        if not index.isdecimal() or int(index) >= _gpu_count():
            raise ValueError(f"{DEVICE_ID} is {index!r}, but torch sees {_gpu_count()} GPUs, numbered from 0")
        return torch.device("cuda", int(index))
    return torch.device("cuda", torch.cuda.current_device()) if _gpu_count() else torch.device("cpu")


def _gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _gpu_at(address: str) -> int:
    match = re.fullmatch(r"(?:([0-9a-f]+):)?([0-9a-f]+):([0-9a-f]+)(?:\.0)?", address.strip(), re.IGNORECASE)
    if not match:
        raise ValueError(f"{PCI_BUS_ID} must look like 0000:03:00.0, not {address!r}")
    gpus: list[Any] = [torch.cuda.get_device_properties(index) for index in range(_gpu_count())]
    present = [(gpu.pci_domain_id, gpu.pci_bus_id, gpu.pci_device_id) for gpu in gpus]
    wanted = tuple(int(part or "0", 16) for part in match.groups())
    if wanted not in present:
        listed = ", ".join("{:04x}:{:02x}:{:02x}.0".format(*gpu) for gpu in present) or "none"
        raise ValueError(f"{PCI_BUS_ID} is {address!r}, but the GPUs that torch sees are: {listed}")
    return present.index(wanted)
