"""Looks for files near one that a user has named. On a web server they share its signature for many objects."""

from collections.abc import Callable, Sequence

from torch_rocal._io import files
from torch_rocal._io.outages import Refusal
from torch_rocal._io.urls import Url, folder_of, is_web, resolve, split


def signed_near(origin: str, path: str) -> str:
    """`path`, with the query that it would get if `origin` listed it."""
    is_beside = is_web(origin) and is_web(path) and split(origin)[0] == split(path)[0]
    return resolve(folder_of(origin), path) if is_beside else path


def exist_near(origin: str, paths: Sequence[str], test: Callable[[str], bool] = files.exists) -> list[bool]:
    """They are guesses, so one that lies beyond the reach of the signature may be refused."""

    def exists(path: str) -> bool:
        try:
            return test(url := signed_near(origin, path))
        except Refusal:
            if Url(url).query or not Url(folder_of(origin)).query:
                raise
            return False

    return list(files.in_turn(exists, paths))
