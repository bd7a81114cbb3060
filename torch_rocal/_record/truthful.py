"""Makes `type(image) is Image.Image` true of a stand-in, in all code but that of Python, Pillow, NumPy and torch.

No object can answer for `type` itself. So while a batch is made, the modules that may ask have a global of that name.
"""

import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch_rocal._record.aliases import Alias

# They must tell a subclass from its base, or never meet a stand-in.
_EXEMPT = {"torch_rocal", "torch", "PIL", "numpy", *sys.stdlib_module_names} - {"__main__"}
_SIGNS = frozenset(("torch", "Tensor", "PIL", "Image"))  # Among the globals of a library that handles images.


class _LikeType(type):
    """In all other uses, its one class does what the built-in does."""

    def __new__(cls, name: str, bases: tuple[type, ...], *arguments: Any, **options: Any) -> Any:
        return type(name, tuple(type if base is _TYPE else base for base in bases), *arguments, **options)

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if len(arguments) == 3 and isinstance(arguments[2], dict):  # A new class belongs to its maker's module.
            arguments = (*arguments[:2], {"__module__": sys._getframe(1).f_globals.get("__name__"), **arguments[2]})
        kind = type(*arguments, **options)
        return kind._shown if isinstance(kind, Alias) else cls if kind is type else kind

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, kind: Any) -> bool:
        return issubclass(kind, type)

    def __getitem__(cls, parameter: Any) -> Any:
        return type[parameter]

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is type

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(type)


_TYPE: Any = type.__new__(_LikeType, "type", (type,), {"__module__": "builtins"})


class TruthfulTypes:
    """A hook. It covers all of the program's own modules, and those of image libraries that mention `type`."""

    def __init__(self) -> None:
        self._covered: list[dict[str, Any]] = []  # Modules' globals.
        self._seen: dict[str, int] = {}  # Ids. A module that is held has its globals cleared at exit, before `__del__`.
        self._idle: dict[str, list[dict[str, Any]]] = {}  # The modules of libraries that have shown no sign so far.
        self._libraries: set[str] = set()
        self._count = 0

    def survey(self) -> None:
        """Of the modules that have been imported since the last."""
        if self._count == len(modules := sys.modules):
            return
        self._count = len(modules)
        for name, module in [each for each in modules.copy().items() if self._seen.get(each[0]) != id(each[1])]:
            names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
            if getattr(names.get("__spec__"), "_initializing", False):
                self._count = 0
                continue
            self._seen[name] = id(module)
            if names and (package := name.partition(".")[0]) not in _EXEMPT:
                self._take(package, names)

    def _take(self, package: str, names: dict[str, Any]) -> None:
        if package == "__main__" or "-packages" not in str(names.get("__file__") or "-packages"):
            return self._covered.append(names)
        self._idle.setdefault(package, []).append(names)
        if package in self._libraries or not names.keys().isdisjoint(_SIGNS):
            self._libraries.add(package)
            self._covered += [each for each in self._idle.pop(package) if any(map(_mentions_type, _codes_in(each)))]

    def install(self) -> None:
        self.survey()
        for names in self._covered:
            names.setdefault("type", _TYPE)

    def remove(self) -> None:
        for names in self._covered:
            if names.get("type") is _TYPE:
                del names["type"]


def _codes_in(names: dict[str, Any]) -> Iterator[CodeType]:
    """Of a module's functions and methods. It runs none of the module's code."""
    waiting, seen = [*names.values()], set()
    while waiting:
        kind = type(value := waiting.pop())
        if id(value) in seen:
            continue
        seen.add(id(value))
        if kind is FunctionType:
            yield from [value.__code__] if value.__globals__ is names else []
            waiting.append(getattr(value, "__wrapped__", None))
        elif kind is staticmethod or kind is classmethod or kind is property:
            waiting.append(value.fget if kind is property else value.__func__)
        elif issubclass(kind, type) and (own := vars(type)["__dict__"].__get__(value)).get("__module__") == names.get(
            "__name__"
        ):
            waiting += own.values()


def _mentions_type(code: CodeType) -> bool:
    return "type" in code.co_names or any(_mentions_type(each) for each in code.co_consts if type(each) is CodeType)
