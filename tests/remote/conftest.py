import contextlib
import itertools
import re

import pytest
from buckets import Proxy, Server, find_weed, settings
from sites import Site

from torch_rocal._io.cache import FOLDER

_numbers = itertools.count()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if not find_weed():
        pytest.skip("needs SeaweedFS's weed")
    with contextlib.closing(Server(tmp_path_factory.mktemp("s3"))) as server:
        yield server


@pytest.fixture(scope="session")
def _proxy(server):
    with contextlib.closing(Proxy(server.port)) as proxy:
        yield proxy


@pytest.fixture
def proxy(_proxy, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", settings(_proxy.port)["AWS_ENDPOINT_URL"])
    first = next(_numbers)  # The loaders of earlier tests may still be fetching ahead.
    _proxy.is_watched = lambda line: not (found := re.search(r"[/=]set(\d+)", line)) or int(found[1]) > first
    _proxy.fault_share, _proxy.is_down, _proxy.bytes = 0, False, 0
    _proxy.requests.clear()
    _proxy.faults.clear()
    yield _proxy
    _proxy.fault_share, _proxy.is_down = 0, False
    _proxy.gate.set()


@pytest.fixture
def upload(server, proxy):
    """Copies a folder to a new place in the bucket, and gives its URL."""
    return lambda folder, bucket="data": server.upload(folder, f"set{next(_numbers)}", bucket)


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty one."""
    monkeypatch.setenv(FOLDER, str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture
def site(tmp_path):
    with contextlib.closing(Site(tmp_path)) as site:
        yield site
