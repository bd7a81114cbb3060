import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def _no_resamplers_are_left():
    """The tests' own use of PyAV leaves some as garbage, and a forked child hangs if it collects one."""
    yield
    gc.collect()
