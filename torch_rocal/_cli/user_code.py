"""Finds what `module:attribute` or `file.py:attribute` names."""

import contextlib
import functools
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from torch_rocal._cli.errors import CommandError

_REFERENCE = re.compile(r"(.+\.py|\w+(?:\.\w+)*):([^\W\d]\w*(?:\.\w+)*)")


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text)) and not os.path.exists(text)


def load(reference: str) -> Any:
    """The attribute, or what it makes if it is a function or a class that needs no arguments.

    A module is looked for in the current folder first, and a file's neighbours in its own.
    """
    name, _, attribute = reference.rpartition(":")
    folder, file = os.getcwd(), None
    if name.endswith(".py"):
        file = os.path.abspath(os.path.expanduser(name))
        if not os.path.isfile(file):
            raise CommandError(f"{name} does not exist")
        folder, name = os.path.split(file.removesuffix(".py"))
    sys.path.insert(0, folder)  # It stays, for workers and late imports.
    try:
        with _without_arguments(name):
            module = importlib.import_module(name)
    except SystemExit as stop:
        raise CommandError(f"{name} exits when it is imported; guard its work with __name__ == '__main__'") from stop
    if file and os.path.realpath(getattr(module, "__file__", None) or "") != os.path.realpath(file):
        raise CommandError(f"another module is already called {name}; rename {file}")
    try:
        found: Any = functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise CommandError(f"{name} has no attribute {attribute!r}") from None
    with _without_arguments(name):
        return found() if _is_factory(found) else found


@contextlib.contextmanager
def _without_arguments(name: str) -> Iterator[None]:
    """A script may parse the command line, which is ours."""
    arguments, sys.argv = sys.argv, [name]
    try:
        yield
    finally:
        sys.argv = arguments


def _is_factory(value: object) -> bool:
    if not (inspect.isroutine(value) or isinstance(value, type | functools.partial)):
        return False
    try:
        inspect.signature(value).bind()
    except (TypeError, ValueError):
        return False
    return True
