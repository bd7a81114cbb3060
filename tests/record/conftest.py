import pytest
import torch
from pictures import jpeg, write_folder

from torch_rocal._ops.libraries import EMULATE
from torch_rocal._record import checks


@pytest.fixture(scope="session")
def paths(tmp_path_factory):
    """12 JPEGs of many sizes, of which one is grey."""
    files = [jpeg(40 + n % 5 * 9, 44 + n % 4 * 11, n, "L" if n == 5 else "RGB") for n in range(12)]
    return write_folder(tmp_path_factory.mktemp("photos"), files)


@pytest.fixture(params=["cpu", *(["gpu"] if torch.cuda.is_available() else [])])
def hardware(request):
    """Like `device`, for what is about processes and libraries, where the emulator adds nothing."""
    return request.getfixturevalue("gpu") if request.param == "gpu" else torch.device("cpu")


@pytest.fixture(params=["emulator", *(["gpu"] if torch.cuda.is_available() else [])])
def kernels(request, monkeypatch):
    """A device on which PNGs are recorded."""
    monkeypatch.setenv(EMULATE, "32" if request.param == "emulator" else "")
    return request.getfixturevalue("gpu") if request.param == "gpu" else torch.device("cpu")


@pytest.fixture(autouse=True)
def _no_kind_is_refuted():
    """A refuted one would be left to Pillow, which would hide the fault from every comparison."""
    yield
    refuted = [kind for kind, agrees in checks.verdicts.items() if not agrees]
    for kind in refuted:
        del checks.verdicts[kind]
    assert not refuted
