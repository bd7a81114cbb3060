import sys

import pytest


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    """Writes `mine.py` into the current folder, and forgets it afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield (tmp_path / "mine.py").write_text
    sys.modules.pop("mine", None)
