"""The advice for a library that is missing."""

import sys
from pathlib import Path

import pytest

from torch_rocal import readers
from torch_rocal._cli.doctor.facts import EXTRAS
from torch_rocal.readers._extras import REQUIREMENTS


def test_the_advice_has_the_extras_of_the_package():
    project = pytest.importorskip("tomllib").loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    for_developers = {"test", "lint", "docs", "oldest", "wheel", "newest"}
    assert {name: extras[name] for name in extras.keys() - for_developers} == REQUIREMENTS
    assert set(EXTRAS.values()) == set(REQUIREMENTS)


def test_one_command_installs_all_that_a_reader_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[audio\] extra: pip install 'soundfile>=[\d.]+' 'av>=\d+'$"):
        readers.Audio(tmp_path)
