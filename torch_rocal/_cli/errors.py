"""The failure that a command reports as a message instead of a traceback."""

import contextlib
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path

_LIBRARIES = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<")


class CommandError(Exception):
    """Something the user can put right. The message says what."""


def explain(error: BaseException) -> str:
    """With its type and place, if it came through the user's own code."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    if own:
        return f"{type(error).__name__} at {own[-1].filename}:{own[-1].lineno}: {error}"
    is_message = isinstance(error, ValueError | TypeError | OSError | ImportError | RuntimeError) and str(error)
    return str(error) if is_message else f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """For the user's data and code, which may raise anything."""
    try:
        yield
    except CommandError:
        raise
    except (Exception, SystemExit) as error:
        raise CommandError(explain(error)) from error
