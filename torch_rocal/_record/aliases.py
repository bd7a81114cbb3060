"""Lets a stand-in's class pass for the one that it names as its own `_stands_for`."""

import copyreg
import operator
from typing import Any


class Alias(type):
    """Such a class has the other's name, and equals it, also as the key of a dict. Only `is` tells them apart."""

    def __init_subclass__(cls) -> None:
        """Its classes are pickled as the ones that they stand for. Torch sends a tensor's class along with it."""
        copyreg.pickle(
            cls, lambda kind: (operator.getitem, ((kind._shown,), 0)) if kind._shown is not kind else kind.__qualname__
        )

    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        cls._shown: Any = vars(cls).get("_stands_for", cls)
        cls.__name__, cls.__qualname__ = cls._shown.__name__, cls._shown.__qualname__
        cls.__module__ = cls._shown.__module__

    def __hash__(cls) -> int:
        return type.__hash__(vars(cls).get("_stands_for", cls))

    def __eq__(cls, other: Any) -> bool:
        return other is cls or other is vars(cls).get("_stands_for", cls)

    def __ne__(cls, other: Any) -> bool:
        return not cls == other


# A stand-in's `__class__`. It runs no Python, since every `isinstance` that fails asks for it.
SHOWN_CLASS: Any = property(operator.attrgetter("_shown"), vars(object)["__class__"].__set__)
