"""What the benchmarks' command lines share."""

import argparse
from collections.abc import Callable, Collection


def rows_of(known: Collection[str]) -> Callable[[str], list[str]]:
    """The type of an argument that names some of those, separated by commas."""

    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"no row named {', '.join(unknown)}; choose from {', '.join(known)}")
        return names

    return parse
