"""Runs the code blocks of the README, the docs and the docstrings, among the files of `workspace.py`."""

import ast
import mmap
import multiprocessing
import re
import shlex
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from workspace import write_workspace

import torch_rocal
from torch_rocal._cli.main import main, make_parser

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("torch_rocal/**/*.py"))]
# What a page may take for granted: the README's imports, and a few values whose meaning is plain.
PRELUDE = """
import torch, torch_rocal
from torch_rocal import readers, transforms as T
rank, world_size, epochs = 0, 1, 2
png_bytes = __import__("pathlib").Path("b.png").read_bytes()
"""
SLOW_COMMANDS = ("bench", "build", "doctor")  # Their arguments are only parsed.

pytestmark = [
    pytest.mark.filterwarnings("error:.*the stock way"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore::DeprecationWarning"),
]


def blocks(page, languages):
    """Each after as many empty lines as keep its lines' numbers."""
    text = page.read_text()
    for block in re.finditer(rf"^ *```(?:{languages})\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE):
        yield "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])


def commands(page):
    lines = (line for block in blocks(page, "sh|bash|shell") for line in block.replace("\\\n", " ").splitlines())
    found = (re.search(r"(?:^| )torch-rocal ([^>|]*)", line.partition("# ")[0]) for line in lines)
    return [shlex.split(command[1]) for command in found if command]


class Prepare(ast.NodeTransformer):
    """Has each function and loop mark that its body ran. Without a GPU, "cuda" becomes the CPU."""

    def __init__(self):
        self.lines = []

    def mark(self, node):
        self.lines.append(node.lineno)
        self.generic_visit(node).body.insert(0, ast.parse(f"_reached[{node.lineno}] = 1").body[0])
        return node

    visit_FunctionDef = visit_For = visit_While = mark

    def visit_Constant(self, node):
        node.value = "cpu" if node.value == "cuda" and not torch.cuda.is_available() else node.value
        return node


def run_page(page):
    """Its blocks share their names. Each loader that one leaves behind is run through an epoch."""
    reached, prepare, loaders = mmap.mmap(-1, len(page.read_bytes())), Prepare(), []  # Workers share that memory.
    names = {"__name__": "__main__", "_reached": reached}
    exec(PRELUDE, names)
    for block in blocks(page, "python|py"):
        exec(compile(prepare.visit(ast.parse(block)), str(page), "exec"), names)
        for name, value in list(names.items()):
            if isinstance(value, torch_rocal.DataLoader) and value not in loaders:
                loaders.append(value)
                assert value.stats()["batches"] or list(value), f"{page.name}: {name} gives no batch"
                value.close()
    never = [line for line in prepare.lines if not reached[line]]
    assert not never, f"{page.name}: the functions or loops at lines {never} never run"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    write_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)  # No worker could import a block's classes.
    yield
    multiprocessing.set_start_method(method, force=True)
    sys.modules.pop("train", None)


def pages_with(find):
    return [pytest.param(page, id=str(page.relative_to(ROOT))) for page in PAGES if list(find(page))]


@pytest.mark.parametrize("page", pages_with(lambda page: blocks(page, "python|py")))
def test_the_python_blocks_run(page, capsys):
    run_page(page)
    assert page.name != "migrating.md" or "Samples: fast path" in capsys.readouterr().out


@pytest.mark.parametrize("page", pages_with(commands))
def test_the_commands_run(page):
    for command in commands(page):
        if command[0] in SLOW_COMMANDS:
            assert make_parser().parse_args(command).command == command[0]
        else:
            assert main(command) == 0, command


@pytest.mark.parametrize(
    ("block", "error", "message"),
    [
        ("def unused():\n    pass", AssertionError, r"at lines \[4\] never run"),
        ("for each in []:\n    pass", AssertionError, r"at lines \[4\] never run"),
        ("loader = torch_rocal.DataLoader(readers.ImageFolder('train', T.RandomCrop(99)))", ValueError, "99"),
    ],
)
def test_a_block_that_would_only_seem_to_work_fails(tmp_path, block, error, message):
    (tmp_path / "page.md").write_text(f"# Title\n\n```python\n{block}\n```\n")
    with pytest.raises(error, match=message):
        run_page(tmp_path / "page.md")
