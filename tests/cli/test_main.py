import pytest

from torch_rocal._cli.main import main


@pytest.mark.parametrize("command", [[], ["bench"], ["build"]])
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
