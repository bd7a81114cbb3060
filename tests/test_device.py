from types import SimpleNamespace

import pytest
import torch

from torch_rocal._device import DEVICE_ID, PCI_BUS_ID, default_device


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch):
    gpus = [SimpleNamespace(pci_domain_id=0, pci_bus_id=bus, pci_device_id=0) for bus in (0x03, 0xC1)]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", gpus.__getitem__)
    monkeypatch.delenv(DEVICE_ID, raising=False)
    monkeypatch.delenv(PCI_BUS_ID, raising=False)


def test_the_default_is_the_current_gpu_or_else_the_cpu(monkeypatch):
    assert default_device() == torch.device("cuda:0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert default_device() == torch.device("cpu")


@pytest.mark.parametrize(("name", "value"), [(DEVICE_ID, "1"), (PCI_BUS_ID, "0000:C1:00.0"), (PCI_BUS_ID, "c1:00")])
def test_a_variable_picks_the_gpu(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert default_device() == torch.device("cuda:1")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({DEVICE_ID: "0", PCI_BUS_ID: "03:00.0"}, "both set"),
        ({DEVICE_ID: "2"}, "sees 2 GPUs"),
        ({DEVICE_ID: "first"}, "sees 2 GPUs"),
        ({PCI_BUS_ID: "04:00.0"}, "0000:03:00.0, 0000:c1:00.0"),
        ({PCI_BUS_ID: "3"}, "must look like"),
    ],
)
def test_bad_variables(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=message):
        default_device()
