"""Tells whether the dataset's code could catch an `OSError`, if one were raised now."""

import ast
import builtins
import dis
import sys
from types import CodeType, FrameType
from typing import Any

from torch_rocal._record.escapes import parsed
from torch_rocal._record.recorder import PACKAGE

_LETTING_THROUGH = ("open", "BytesIO", "no_grad", "inference_mode", "closing")  # Context managers.

_known: dict[tuple[CodeType, int], bool] = {}


def may_be_caught() -> bool:
    """Before it reaches the loader. Where the source does not tell, it may."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not (file := frame.f_code.co_filename).startswith(PACKAGE + "_loader"):
        if (key := (frame.f_code, frame.f_lasti)) not in _known:
            _known[key] = not file.startswith(PACKAGE) and _has_handler(*key) and _catches(frame.f_code, frame.f_lineno)
        if _known[key]:
            return True
        frame = frame.f_back
    return False


def _has_handler(code: CodeType, offset: int) -> bool:
    """Of any kind. This spares most functions the parsing of their source."""
    entries = getattr(dis.Bytecode(code), "exception_entries", None)
    if entries is None:  # Python 3.10.
        return any(each.opname.startswith("SETUP_") for each in dis.get_instructions(code))
    return any(entry.start <= offset < entry.end for entry in entries)


def _catches(code: CodeType, line: int) -> bool:
    try:
        nodes: Any = parsed(code.co_filename)
    except (SyntaxError, ValueError):
        return True
    around = [
        node
        for node in nodes
        if isinstance(node, ast.stmt) and code.co_firstlineno <= node.lineno <= line <= (node.end_lineno or 0)
    ]
    return not around or any(_stops_errors(node, line) for node in around)


def _stops_errors(node: Any, line: int) -> bool:
    if isinstance(node, ast.With | ast.AsyncWith):
        functions = [getattr(item.context_expr, "func", None) for item in node.items]
        return any(getattr(each, "attr", getattr(each, "id", "")) not in _LETTING_THROUGH for each in functions)
    if not hasattr(node, "handlers"):
        return False
    leaves = any(
        isinstance(each, ast.Return | ast.Break | ast.Continue) for last in node.finalbody for each in ast.walk(last)
    )
    return leaves or (line <= node.body[-1].end_lineno and any(_may_match(each.type) for each in node.handlers))


def _may_match(kinds: ast.expr | None) -> bool:
    if isinstance(kinds, ast.Tuple):
        return any(map(_may_match, kinds.elts))
    kind = getattr(builtins, kinds.id, None) if isinstance(kinds, ast.Name) else None
    return not isinstance(kind, type) or issubclass(OSError, kind)
