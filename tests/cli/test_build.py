from pathlib import Path
from unittest import mock

import pytest

from torch_rocal._cli import build
from torch_rocal._cli.main import main
from torch_rocal._ops.build import BuildError


def test_build_prints_libraries_that_exist(capsys):
    assert main(["build", "--no-gpu"]) == 0
    libraries = capsys.readouterr().out.splitlines()
    assert libraries
    assert all(Path(library).is_file() for library in libraries)


@pytest.mark.parametrize(
    ("flags", "gpu", "verbose"), [([], None, False), (["--gpu"], True, False), (["--no-gpu", "--verbose"], False, True)]
)
def test_flags_reach_the_builder(flags, gpu, verbose):
    with mock.patch.object(build, "build_all", autospec=True, return_value=[]) as build_all:
        assert main(["build", *flags]) == 0
    build_all.assert_called_once_with(gpu=gpu, verbose=verbose)


def test_a_failed_build_shows_its_remedy(capsys):
    with mock.patch.object(build, "build_all", side_effect=BuildError("no compiler; install g++")):
        assert main(["build"]) == 1
    assert capsys.readouterr().err == "torch-rocal build: error: no compiler; install g++\n"
