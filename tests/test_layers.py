"""Imports point down the table of folders in docs/architecture.md, and to the right within a row."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "torch_rocal"

# The modules that lie in no folder, by the folder that they come just before or after.
BEFORE = {"_cli": ["__main__"], "_preview": ["__init__"], "_ops": ["_batch", "_batch_context", "_keys", "_device"]}
AFTER = {"_io": ["_threads", "_errors"]}


def layers():
    """From the top."""
    cells = re.findall(r"^\| (`torch_rocal/[^|]+)\|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    folders = [name for cell in cells for name in re.findall(r"`(?:torch_rocal/)?(\w+)`", cell)]
    return [name for folder in folders for name in (*BEFORE.get(folder, ()), folder, *AFTER.get(folder, ()))]


def layer_of(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_names(file):
    """Also inside functions, and for type checking only."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(file.relative_to(ROOT).parent.parts)
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_every_folder_and_module_has_one_place():
    assert sorted(layers()) == sorted({layer_of(file) for file in PACKAGE.rglob("*.py")})


def test_imports_point_down():
    order, upward = layers(), set()
    for file in PACKAGE.rglob("*.py"):
        for package, *rest in (name.split(".") for name in imported_names(file)):
            layer = rest[0] if rest and rest[0] in order else "__init__"
            if package == PACKAGE.name and order.index(layer) < order.index(layer_of(file)):
                upward.add((layer_of(file), ".".join(rest[:2])))
    assert not upward
