import ctypes
import gc
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from buckets import settings
from watching import Launches

from torch_rocal._device import default_device
from torch_rocal._io.cache import FOLDER
from torch_rocal._io.outages import DEADLINE
from torch_rocal._ops import libraries, ops
from torch_rocal._ops.libraries import EMULATE
from torch_rocal.readers import _cache

DATA = "TORCH_ROCAL_TEST_DATA"
BACK_ENDS = ["cpu", "emulator32", "emulator64", *(["gpu"] if torch.cuda.is_available() else [])]
# The only reasons for which a test may be skipped in CI.
NO_DATA, NO_GPU = f"{DATA} is not set", "needs a GPU"


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ[FOLDER] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def _no_real_store():
    """A URL in any test leads to a closed port on this machine, and no login of the user's is found."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "HF_", "AZURE_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ |= settings(9) | {"HF_ENDPOINT": "http://127.0.0.1:9", DEADLINE: "30"}


@pytest.fixture
def keeps_indices(monkeypatch, tmp_path):
    """Has every index cached, however quick or fresh, and gives the folder."""
    monkeypatch.setenv(FOLDER, str(tmp_path / "cache"))
    monkeypatch.setattr(_cache, "WORTH_KEEPING_SECONDS", 0)
    monkeypatch.setattr(_cache, "SETTLING_SECONDS", -1)
    return tmp_path / "cache" / "indices"


@pytest.fixture(params=BACK_ENDS)
def device(request, monkeypatch):
    """Runs the test on each back end. TORCH_ROCAL_DEVICE_ID or TORCH_ROCAL_PCI_BUS_ID picks the GPU."""
    monkeypatch.setenv(EMULATE, request.param.removeprefix("emulator") if "emulator" in request.param else "")
    return default_device() if request.param == "gpu" else torch.device("cpu")


@pytest.fixture
def launches(monkeypatch):
    """Runs the test in the emulator, and gives the kernels that it launches."""
    watched, cpu = Launches(), torch.device("cpu")
    monkeypatch.setenv(EMULATE, "")
    ops(cpu)  # The table is handed over whenever the setting changes.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(EMULATE, "32")
        patch.setattr(libraries, "_kernels_of", lambda _: ctypes.addressof(watched.table))
        yield watched
    ops(cpu)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip(NO_GPU)
    return default_device()


@pytest.fixture(scope="session")
def data():
    if not os.environ.get(DATA):
        pytest.skip(NO_DATA)
    return Path(os.environ[DATA])


@pytest.fixture(scope="session")
def cjpeg():
    if not shutil.which("cjpeg"):
        pytest.skip("needs libjpeg-turbo's cjpeg")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports leave many objects for good, which every full garbage collection would otherwise walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    if "gpu" in item.fixturenames:
        item.extra_keyword_matches.add("gpu")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and not str(report.longrepr[-1]).endswith((NO_DATA, NO_GPU)):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report
