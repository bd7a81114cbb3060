import os
import sys

import pytest

from torch_rocal._cli.main import COMMANDS, main


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_has_examples(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([*command, "--help"])
    assert stop.value.code == 0
    assert "examples:\n  torch-rocal " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: COMMAND"),
        (["bench", "no/such/folder"], "no/such/folder is not a folder"),
        (["bench", "--batch-size", "0"], "a whole number above 0"),
        (["bench", "--workers", "1.5"], "a whole number above 0"),
        (["bench", "--seconds", "nan"], "a number above 0"),
        (["bench", "--seconds", "soon"], "a number above 0"),
        (["bench", "--device", "cuda:99"], "no device 'cuda:99'; choose from cpu"),
    ],
)
def test_bad_arguments_are_explained(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


def test_a_closed_pipe_ends_it_quietly(tmp_path, monkeypatch, capsys):
    (tmp_path / "run.log").write_text("rocblas-bench -f gemm -m 1 -n 2 -k 3")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(["gemm-sizes", str(tmp_path / "run.log"), "-o", str(tmp_path / "out")]) == 141
    assert capsys.readouterr().err == ""
