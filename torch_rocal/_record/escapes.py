"""Reads a function's source to tell whether an array goes straight on to torch, unseen by any other code.

NumPy's arrays cannot wait for their values, so a stand-in is safe only there.
"""

import ast
import functools
import linecache
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

ENDS = ("from_numpy", "as_tensor", "tensor")  # Of torch's functions.
_FACTS = ("shape", "ndim", "dtype")
_METHODS = ("astype", "transpose", "copy")
_FUNCTIONS = ("transpose", "moveaxis", "ascontiguousarray")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div)
_DETOURS = (ast.Yield, ast.YieldFrom, ast.Await, ast.Break, ast.Continue)
_REARRANGING = ("permute", "contiguous", "unsqueeze")


class Way(NamedTuple):
    """Of an array that ends in one of `ENDS`."""

    ends_as_float: bool  # Whether the tensor is cast to float32 before anything is computed with it.


_ways: dict[tuple[CodeType, int], Way | None] = {}


def way_from(frame: FrameType) -> Way | None:
    """For the call of `np.array` or `np.asarray` that the frame is making."""
    key = frame.f_code, frame.f_lineno
    if key not in _ways:
        try:
            _ways[key] = _Reader(frame).way()
        except (SyntaxError, ValueError):  # No source, or not just one such call on its line.
            _ways[key] = None
    return _ways[key]


@functools.lru_cache(maxsize=8)
def parsed(file: str) -> dict[ast.AST, ast.AST]:
    """Each node's parent."""
    tree = ast.parse("".join(linecache.getlines(file)))
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


class _Reader:
    def __init__(self, frame: FrameType) -> None:
        self._code, self._line, self._globals = frame.f_code, frame.f_lineno, frame.f_globals
        self._parents = parsed(self._code.co_filename)

    def way(self) -> Way | None:
        calls = (node for node in self._parents if self._calls(node, np, "array", "asarray"))
        [call] = [node for node in calls if node.lineno <= self._line <= node.end_lineno]  # type: ignore[attr-defined]
        node: Any = call
        while node is not None:
            parent: Any = self._parents[node]
            if self._calls(parent, torch, *ENDS) and parent.args == [node]:
                return Way(not parent.keywords and self._is_cast_to_float(parent))
            node = self._result_of(node, parent)
        return None

    def _calls(self, node: Any, module: object, *names: str) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=function)) if function in names:
                return self._globals.get(name) is module and name not in self._code.co_varnames + self._code.co_freevars
        return False

    def _method_call(self, node: ast.AST, *names: str) -> Any:
        """The call of one of those methods on it."""
        method: Any = self._parents[node]
        call: Any = self._parents.get(method)
        is_called = isinstance(method, ast.Attribute) and isinstance(call, ast.Call) and call.func is method
        return call if is_called and method.attr in names else None

    def _result_of(self, node: Any, parent: Any) -> ast.AST | None:
        """The one expression or statement that takes the array next."""
        if isinstance(parent, ast.BinOp) and isinstance(parent.op, _ARITHMETIC):
            return parent
        if self._calls(parent, np, *_FUNCTIONS) and parent.args[:1] == [node]:
            return parent
        if isinstance(parent, ast.Assign) and len(parent.targets) == 1:
            return self._only_use(parent.targets[0], parent)
        if isinstance(parent, ast.AugAssign) and parent.target is node and isinstance(parent.op, _ARITHMETIC):
            return self._only_use(node, parent)
        return self._method_call(node, *_METHODS)

    def _only_use(self, target: ast.AST, statement: ast.stmt) -> ast.AST | None:
        """Of a local variable, further down the same block."""
        if not isinstance(target, ast.Name) or target.id not in set(self._code.co_varnames) - set(
            self._code.co_cellvars
        ):
            return None
        block = next(
            own for _, own in ast.iter_fields(self._parents[statement]) if isinstance(own, list) and statement in own
        )
        for later in block[block.index(statement) + 1 :]:
            if not (mentions := list(self._mentions(target.id, later))):
                if any(isinstance(node, _DETOURS) for node in ast.walk(later)):
                    return None
                continue
            uses = [node for node in mentions if isinstance(node.ctx, ast.Load) or isinstance(later, ast.AugAssign)]
            if len(uses) != 1 or not isinstance(later, ast.Assign | ast.AugAssign | ast.Return):
                return None
            is_gone = (len(mentions) > 1 or not isinstance(uses[0].ctx, ast.Load)) and not self._is_in_a_try(later)
            return uses[0] if is_gone or not self._is_mentioned_after(target.id, later) else None
        return None

    def _mentions(self, name: str, within: ast.AST) -> Iterator[ast.Name]:
        for node in ast.walk(within):
            if (
                isinstance(node, ast.Name)
                and node.id == name
                and getattr(self._parents[node], "attr", "") not in _FACTS
            ):
                yield node

    def _is_mentioned_after(self, name: str, statement: Any) -> bool:
        function = statement
        while not isinstance(function, ast.FunctionDef | ast.Module):
            function = self._parents[function]
        return any(node.lineno > statement.end_lineno for node in self._mentions(name, function))

    def _is_in_a_try(self, node: ast.AST) -> bool:
        """Then an error may leave a variable as it was."""
        return isinstance(node, ast.Try) or (node in self._parents and self._is_in_a_try(self._parents[node]))

    def _is_cast_to_float(self, node: ast.AST) -> bool:
        while (call := self._method_call(node, *_REARRANGING)) is not None:
            node = call
        return self._method_call(node, "float") is not None
