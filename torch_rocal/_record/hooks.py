"""Diverts calls of other libraries' functions."""

import functools
import inspect
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

Replacement = TypeVar("Replacement", bound=Callable[..., Any])


def _detour(*arguments: object, **options: object) -> object:
    replacement: Any = "the replacement"
    return replacement()(*arguments, **options)


class _Hook:
    """It exchanges the function's code, and so also catches the calls through names that were bound to it earlier."""

    def __init__(self, function: types.FunctionType, replacement: Callable[..., Any]) -> None:
        self._function = function
        self._original = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        functools.update_wrapper(self._original, function).__kwdefaults__ = function.__kwdefaults__  # type: ignore[attr-defined]
        del vars(self._original)["__wrapped__"]
        self._call, code = functools.partial(replacement, self._original), _detour.__code__
        call = weakref.ref(self._call)  # The garbage collector does not look into code, and would miss a cycle.
        constants = tuple(call if constant == "the replacement" else constant for constant in code.co_consts)
        self._detour = code.replace(co_consts=constants)

    def install(self) -> None:
        self._function.__code__ = self._detour
        vars(self._function)["__wrapped__"] = self._original  # For its signature and its source.

    def remove(self) -> None:
        self._function.__code__ = self._original.__code__
        del vars(self._function)["__wrapped__"]


class _Rebinding:
    def __init__(self, module: types.ModuleType, name: str, replacement: Callable[..., Any]) -> None:
        self.place, self._original = (module, name), getattr(module, name)
        self._call = functools.update_wrapper(functools.partial(replacement, self._original), self._original)

    def install(self) -> None:
        setattr(*self.place, self._call)

    def remove(self) -> None:
        setattr(*self.place, self._original)


class Hook(Protocol):
    def install(self) -> None: ...

    def remove(self) -> None: ...


class Hooks:
    """They are installed while any thread is between `enter` and `leave`, in the modules that are loaded by then."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str], Callable[..., Any]] = {}
        self._hooks: list[Hook] = []
        self._users = 0
        self._lock = threading.RLock()

    def on(self, module: str, name: str) -> Callable[[Replacement], Replacement]:
        """The decorated function is called in the place of that one, with that one as its first argument."""

        def add(replacement: Replacement) -> Replacement:
            self._waiting[module, name] = replacement
            return replacement

        return add

    def add(self, hook: Hook) -> None:
        """Before the first `enter`."""
        self._hooks.append(hook)

    def rebind(self, module: types.ModuleType, name: str, replacement: Callable[..., Any]) -> None:
        """Like `on`, for a function that has no code. Only between `enter` and `leave`."""
        with self._lock:
            if not any(isinstance(hook, _Rebinding) and hook.place == (module, name) for hook in self._hooks):
                self._hooks.append(_Rebinding(module, name, replacement))
                self._hooks[-1].install()

    def enter(self) -> None:
        with self._lock:
            installed = len(self._hooks) if self._users else 0
            for module, name in [key for key in self._waiting if key[0] in sys.modules]:
                if (function := _find(module, name)) is not None:
                    self._hooks.append(_Hook(function, self._waiting.pop((module, name))))
            for hook in self._hooks[installed:]:
                hook.install()
            self._users += 1

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            for hook in () if self._users else self._hooks:
                hook.remove()

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # A thread that the child lacks may have held it.


def _find(module: str, name: str) -> types.FunctionType | None:
    """None if this version of the library has no such function, or the program has put its own there."""
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    found = inspect.unwrap(found)
    is_plain = isinstance(found, types.FunctionType) and found.__closure__ is None
    return found if is_plain and found.__globals__.get("__name__") == module else None
