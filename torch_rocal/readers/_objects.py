"""Finds the objects that a URL names, as `_paths.py` finds files, in as few requests as that can be done."""

import contextlib
import fnmatch
import glob
import itertools
import posixpath
from collections.abc import Callable, Sequence

from torch_rocal._io import files
from torch_rocal._io.outages import Refusal
from torch_rocal._io.urls import Url, is_web, split

_WORTH_A_LISTING = 64  # Of the objects that are named in one folder.


def has_wildcards(url: str) -> bool:
    return glob.has_magic(split(url)[1]) and not is_web(url)


def look_up(urls: Sequence[str]) -> list[Url]:
    """Gives each that names an object its `info`."""
    known: dict[str, Url] = {}
    for folder, named in itertools.groupby(sorted(urls, key=posixpath.dirname), posixpath.dirname):
        if len(list(named)) >= _WORTH_A_LISTING and not is_web(folder):
            with contextlib.suppress(Refusal):  # The login may not list.
                known |= {url: url for url in files.children(folder) if url.info}
    return list(map(Url, files.found([known.get(url, url) for url in urls])))


def in_folder(folder: str) -> list[Url]:
    if is_web(folder):
        raise FileNotFoundError(f"{folder} does not exist; a web server takes braces, but no folders or wildcards")
    return [url for url in files.children(folder) if url.info]


def matching(pattern: str, is_wanted: Callable[[str], bool]) -> list[Url]:
    """As `glob` does. Of a folder that matches, and for a last `**`, it takes the objects whose names are wanted."""
    store, key = split(pattern)
    parts = key.split("/")
    fixed = list(itertools.takewhile(lambda part: not glob.has_magic(part), parts))
    folder, rest = "/".join([store, *fixed]), parts[len(fixed) :]
    found = files.children(folder) if len(rest) == 1 and rest != ["**"] else None
    if found is None or any(not url.info and _matches(rest, [posixpath.basename(url)]) for url in found):
        found = files.descendants(folder)

    def is_taken(path: list[str]) -> bool:
        if _matches(rest, path):
            return rest[-1] != "**" or is_wanted(path[-1])
        return _matches(rest, path[:-1]) and is_wanted(path[-1])

    return [url for url in found if url.info and is_taken(url[len(folder) + 1 :].split("/"))]


def _matches(pattern: list[str], path: list[str]) -> bool:
    if not pattern or not path:
        return not path and all(part == "**" for part in pattern)
    is_hidden = path[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(pattern[1:], path) or (not is_hidden and _matches(pattern, path[1:]))
    return not is_hidden and fnmatch.fnmatchcase(path[0], pattern[0]) and _matches(pattern[1:], path[1:])
