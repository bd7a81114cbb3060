"""The error for a sample that cannot be read or decoded."""

import contextlib
import re
from collections.abc import Callable, Iterator


class DecodeError(OSError):
    """A sample could not be read or decoded. `sample` names it, and `cause` says what is wrong.

    It is an `OSError`, as Pillow's own errors are.
    """

    sample = ""
    cause = ""


@contextlib.contextmanager
def naming_images(name: Callable[[int], str]) -> Iterator[None]:
    """Transforms know an image by its number in their batch. This puts its name in their messages."""
    try:
        yield
    except ValueError as error:
        culprit = re.match(r"image (\d+) of the batch ", str(error))
        if not culprit:
            raise
        raise ValueError(f"{name(int(culprit[1]))} {str(error)[culprit.end() :]}") from None


def decode_error(sample: str, cause: str) -> DecodeError:
    error = DecodeError(f"{sample}: {cause}")
    error.sample, error.cause = sample, cause
    return error
