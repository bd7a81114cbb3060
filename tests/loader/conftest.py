import pytest
import torch
from loading import numbered_folder


@pytest.fixture(scope="session")
def paths(tmp_path_factory):
    """23 good files, which no test may change."""
    return numbered_folder(tmp_path_factory.mktemp("numbered"), 23)


@pytest.fixture(scope="session")
def root(paths):
    return paths[0].parents[1]


@pytest.fixture(params=["cpu", *(["gpu"] if torch.cuda.is_available() else [])])
def hardware(request):
    """Like `device`, for what is about processes, threads and memory, where the emulator adds nothing."""
    return request.getfixturevalue("gpu") if request.param == "gpu" else torch.device("cpu")
