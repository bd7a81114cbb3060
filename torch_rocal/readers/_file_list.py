"""Images that a text file lists, with their labels."""

import array
import codecs
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from torch_rocal._decode.inputs import IS_PATH, Inputs
from torch_rocal.readers._base import Stored
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._columns import NO_LABEL
from torch_rocal.readers._list_parser import IMAGES, NUMBER, Column, Kind, Syntax, line_error, read_rows
from torch_rocal.readers._paths import PathLike, Texts, absolute, as_list, pack

_LONGEST_PATH = 4096  # Linux's PATH_MAX.
_ROWS_A_REPORT = 4096
_MOST_DIGITS = 18  # Of any int64.
_WHOLE = re.compile(rf"([-+]?\d{{1,{_MOST_DIGITS}}})(?:[.,](?!000\Z)0+)?")  # Three zeros may be thousands.
_SCIENTIFIC = re.compile(r"[-+]?\d(?:\.\d+)?[eE]\+0\d")  # As `numpy.savetxt` writes whole numbers too.
_ELSEWHERE = re.compile(r"[A-Za-z]:/|[A-Za-z][\w+]+://")
_UNREADABLE = (
    '{!r} has bytes of another encoding; pass that as encoding= ("cp1252" for Excel in Western Europe and the '
    "Americas), or save the list as UTF-8"
)


class FileList(Stored):
    """The images that `path label` lines or a CSV file name, in that order.

    Labels are whole numbers, which stay as they are, or names, which are numbered in sorted order. In a list of paths
    alone, every label is -1. The arguments after `classes` are needed only where an error asks for one.

    Args:
        path: The list, or several that are read one after the other.
        root: The folder that relative paths start from; by default, each list's own.
        transform: Applied to each batch of images.
        classes: The names in the order of their labels, such as the training list's `classes`.
        columns: Where the path and the label are: names in the header or numbers from 0, and None for no label.
        header: Whether the first row names the columns.
        delimiter: The character between columns. A space stands for any run of spaces and tabs.
        encoding: That of lists with no byte-order mark, if it is not UTF-8.

    Attributes:
        classes: The names of the classes; empty unless the labels are names.
        class_to_idx: The label of each name.
        targets: The label of each sample, as an array.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        root: PathLike | None = None,
        *,
        transform: Callable[[Any], Any] | None = None,
        classes: Sequence[str] | None = None,
        columns: tuple[Column, Column | None] | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
    ) -> None:
        if callable(root):  # Most readers have their transform in this place.
            raise TypeError(f"root must be a folder, not {type(root).__name__}; a transform goes in transform=")
        self.path, self.root, self.transform = path, root, transform
        files, syntax = as_list(path, "path"), checked_syntax(Syntax(columns, header, delimiter, encoding))
        given = None if classes is None else checked_classes(classes)
        for file in files:
            if not os.path.isfile(file):
                raise FileNotFoundError(f"{file} is not a file; FileList takes a text file that lists images")
        folders, labels = list_folders(files, root), Labels(given, IMAGES)
        options = (tuple(syntax), given)
        index = cached("list", files, options, lambda scan: index_lists(files, syntax, IMAGES, labels, scan))
        names = Texts(index["classes"])
        self.classes = [names[number] for number in range(len(names))]
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.targets = index["targets"]
        self._paths = RootedPaths(index["paths"], folders, index["ends"])

    def _count(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return f"FileList({self.path!r}: {len(self)} images)"

    def _read(self, indices: NDArray[np.int64]) -> tuple[Inputs, NDArray[np.int64]]:
        return self._paths.inputs(indices), np.asarray(self.targets)[indices]


class RootedPaths(Texts):
    """Paths that get their folder when they are read, so that the index neither repeats it nor depends on it."""

    def __init__(self, packed: NDArray[np.uint8], folders: list[str], ends: NDArray[np.int64]) -> None:
        """`packed` goes on for as long as its longest path after the last. Each folder serves up to its `ends`."""
        super().__init__(packed)
        prefixes = [os.fsencode(os.path.join(folder, "")) for folder in folders]
        self._lengths, self._ends = np.array([len(prefix) for prefix in prefixes]), ends
        self._prefixes = np.array([list(prefix.rjust(self._lengths.max())) for prefix in prefixes], np.uint8)

    def inputs(self, indices: NDArray[np.int64]) -> Inputs:
        """A row of bytes for each: the folder, the path, and after its null whatever follows in the index."""
        starts, lists = self._starts[indices], self._ends.searchsorted(indices, "right")
        longest = (self._starts[1:][indices] - starts).max(initial=1)
        rows = np.hstack([self._prefixes[lists], sliding_window_view(self._text, longest)[starts]])
        skipped = self._prefixes.shape[1] - np.where(self._text[starts] == ord("/"), 0, self._lengths[lists])
        addresses = rows.ctypes.data + np.arange(len(rows)) * rows.shape[1] + skipped
        return Inputs(addresses, np.full(len(rows), IS_PATH), rows)


def list_folders(files: list[str], root: PathLike | None) -> list[str]:
    """Where each list's relative paths start from."""
    if root is not None and not os.path.isdir(absolute(root)):
        raise FileNotFoundError(f"the root {absolute(root)} is not a folder")
    return [os.path.dirname(file) if root is None else absolute(root) for file in files]


def checked_syntax(syntax: Syntax) -> Syntax:
    columns, header, delimiter, encoding = syntax
    if header not in (None, True, False) or type(header) is int:  # In pandas, 0 would mean that there is one.
        raise ValueError(f"header must be True, False or None, not {header!r}")
    if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, and no quote or line break, not {delimiter!r}")
    if encoding is not None:
        encoding = codecs.lookup(encoding).name
    match columns:
        case None:
            pass
        case (int() | str() as path, int() | str() | None as label) if path != label and not any(
            isinstance(each, int) and each < 0 for each in columns
        ):
            columns = path, label
            if isinstance(path, str) or isinstance(label, str):
                if header is False:
                    raise ValueError(f"columns={columns!r} has names, which needs a header")
                header = True
        case _:
            raise ValueError(f"columns must be the path's and the label's name or number from 0, not {columns!r}")
    return Syntax(columns, header, delimiter, encoding)


def checked_classes(classes: Sequence[str]) -> tuple[str, ...] | None:
    if isinstance(classes, str | set) or not all(isinstance(name, str) for name in classes):
        raise TypeError(f"classes must be a list of names, not {classes!r}")
    names = tuple(unicodedata.normalize("NFC", str(name)) for name in classes)
    if len(set(names)) < len(names):
        raise ValueError(f"classes has {next(name for name in names if names.count(name) > 1)!r} twice")
    return names or None  # As the `classes` of a list with numbers are.


class Targets(Protocol):
    """Collects what the lists have beside their paths."""

    def add(self, label: str | None, file: str, line: int) -> None: ...

    def arrays(self) -> Arrays: ...


class Labels:
    """Collects the labels of all lists, which must be of one kind."""

    def __init__(self, classes: tuple[str, ...] | None, listed: Kind) -> None:
        self._listed = listed
        self._values = array.array("q")
        self._is_closed = classes is not None
        self._names = {name: number for number, name in enumerate(classes or ())}
        self._spellings: dict[str, str] = {}
        self._kind: str | None = None
        self._first = ""

    def add(self, label: str | None, file: str, line: int) -> None:
        if label is None and not self._is_closed:
            kind, value = "no label", NO_LABEL
        elif label in self._names:
            kind, value = "a name", self._names[label]
        elif label and not self._is_closed and (whole := _WHOLE.fullmatch(label)):
            kind, value = "a number", int(whole[1])
        elif label and not self._is_closed and _SCIENTIFIC.fullmatch(label) and float(label).is_integer():
            kind, value = "a number", int(float(label))
        else:
            kind, value = "a name", self._add_name(label or "", file, line)
        if kind != self._kind:
            own = kind if label is None else f"{kind} for a label ({label!r})"
            if self._kind is not None:
                fix = "correct one of them" + ("" if "no label" in (kind, self._kind) else ", or pass all as classes=")
                raise line_error(file, line, f"it has {own}, but {self._first}; {fix}")
            self._kind, self._first = kind, f"line {line} of {os.path.basename(file)} has {own}"
        self._values.append(value)

    def _add_name(self, label: str, file: str, line: int) -> int:
        name = unicodedata.normalize("NFC", label)  # An accent may be a character of its own.
        if name in self._names:
            return self._names[name]
        if not name:
            cause = "the label is missing; fill it in, or remove the row"
        elif "\ufffd" in name:
            cause = _UNREADABLE.format(name)
        elif "\n" in name or "\0" in name:
            cause = f"the label {name[:80]!r} goes on past the line's end; close its quote"
        elif self._is_closed:
            cause = f"the label {name!r} is not among the {len(self._names)} classes that were given"
        elif NUMBER.fullmatch(name):
            cause = f"the label {name!r} is not a plain whole number; write it as one, or pass all labels as classes="
        elif self._listed.ending.search(name):
            cause = f"the label {name!r} is a file's name; add the label, or choose other columns="
        elif (other := self._spellings.setdefault(_plainly(name), name)) != name:
            cause = f"{name!r} and {other!r} may be one class or two; spell them alike, or pass all labels as classes="
        else:
            return self._names.setdefault(name, len(self._names))
        raise line_error(file, line, cause)

    def arrays(self) -> Arrays:
        targets, names = np.frombuffer(self._values, np.int64), list(self._names)
        if names and not self._is_closed:
            names.sort()
            targets = np.argsort([self._names[name] for name in names])[targets]
        return {"targets": targets, "classes": pack(names)}


def _plainly(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def index_lists(files: list[str], syntax: Syntax, kind: Kind, labels: Targets, scan: Scan) -> Arrays:
    """All paths as listed, their labels, the classes' names, and the count of samples up to each list's end."""
    paths, ends, count = bytearray(), [0], 0
    for file in files:
        scan.watch(file)
        has_endings = False
        for line, path, label in read_rows(file, syntax, kind):
            paths += _encoded_path(path, file, line)
            labels.add(label, file, line)
            if count == ends[-1]:
                has_endings = bool(kind.ending.search(path))
            elif has_endings and "." not in path and "/" not in path and "\\" not in path:
                cause = f'{path[:80]!r} may be a file, a total or a note; start it with "./" or with "# "'
                raise line_error(file, line, cause)
            count += 1
            if not count % _ROWS_A_REPORT:
                scan.advance(_ROWS_A_REPORT)
        if count == ends[-1]:
            raise ValueError(f"{file} lists no {kind.plural}")
        ends.append(count)
    paths += b" " * _LONGEST_PATH
    return {"paths": np.frombuffer(paths, np.uint8), "ends": np.array(ends[1:], np.int64), **labels.arrays()}


def _encoded_path(path: str, file: str, line: int) -> bytes:
    path = path.replace("\\", "/")
    if not path:
        cause = "the path is missing; fill it in, or remove the row"
    elif "\ufffd" in path:
        cause = _UNREADABLE.format(path)
    elif "\n" in path or "\0" in path:
        cause = f"the path {path[:80]!r} goes on past the line's end; close its quote"
    elif ":" in path and _ELSEWHERE.match(path):
        cause = f"{path!r} is a URL or on a Windows drive; list the paths from a folder here, and pass that as root="
    elif len(encoded := os.fsencode(path)) >= _LONGEST_PATH:
        cause = f"{path[:80]!r}... is too long for a path"
    else:
        return encoded + b"\0"
    raise line_error(file, line, cause)
