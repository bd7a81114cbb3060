"""The index of lists of images, videos or sounds: their paths, their labels or texts, and their times."""

import array
import codecs
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import IS_PATH, Inputs
from torch_rocal._io.files import check_root, is_file
from torch_rocal._io.urls import folder_of, is_url, resolve, shown
from torch_rocal.readers._accents import as_stored, spellings
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._class_names import checked_classes, class_name, plainly
from torch_rocal.readers._columns import NO_LABEL, Columns
from torch_rocal.readers._list_columns import NUMBER, Chosen, Kind, RowError
from torch_rocal.readers._list_parser import Syntax, parsing
from torch_rocal.readers._paths import PathLike, Paths, Texts, absolute, pack

ENDINGS = (".txt", ".csv", ".tsv", ".lst", ".list", ".jsonl", ".ndjson")

_LONGEST_PATH = 4096  # Linux's PATH_MAX.
_ROWS_A_REPORT = 4096
_MOST_DIGITS = 18  # Of any int64.
_WHOLE = re.compile(rf"([-+]?\d{{1,{_MOST_DIGITS}}})(?:[.,](?!000\Z)0+)?")  # Three zeros may be thousands.
_SCIENTIFIC = re.compile(r"[-+]?\d(?:\.\d+)?[eE]\+0\d")  # As `numpy.savetxt` writes whole numbers too.
# A number as a spreadsheet or a program prints it, or several. As names, these would be numbered in another order.
_DRESSED_NUMBERS = re.compile(r"""=?['"]-?\d+['"]?|\d+;|\d+(?:[ ;|]+\d+)+|\[[-\d.,\s]*\]|tensor\(.*\)""")
_NO_VALUE = re.compile(r"#N/A|#NAME\?|#(?:DIV/0|NULL|NUM|REF|VALUE)!|NaN|<NA>|\\N")  # But "NA" and "nan" name things.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_DRIVE = re.compile(r"[A-Za-z]:/")
_TIME = re.compile(r"(?:(\d{1,9}):([0-5]\d):)?(\d{1,15}(?:[.,]\d*)?|[.,]\d+)([eE][-+]?0?\d)?")
_LIKE_THOUSANDS = {"seconds": re.compile(r"[1-9]\d{0,2},\d{3}"), "frames": re.compile(r"[1-9]\d{0,2}[.,]\d{3}")}
_NOT_DECODED = re.compile("[\ufffd\ud800-\udfff]")  # JSON can spell half a character.
_UNREADABLE = (
    '{!r} has bytes of another encoding; pass that as encoding= ("cp1252" for Excel in Western Europe and the '
    "Americas), or save the list as UTF-8"
)


class RootedPaths(Texts):
    """Paths that get their folder when they are read, so that the index neither repeats it nor depends on it."""

    def __init__(self, packed: NDArray[np.uint8], folders: list[str], ends: NDArray[np.int64]) -> None:
        """`packed` goes on for as long as its longest path after the last. Each folder serves up to its `ends`."""
        super().__init__(packed)
        self._folders = folders
        prefixes = [os.fsencode(os.path.join(folder, "")) for folder in folders]
        self._lengths, self._ends = np.array([len(prefix) for prefix in prefixes]), ends
        self._prefixes = np.array([list(prefix.rjust(self._lengths.max())) for prefix in prefixes], np.uint8)

    def __iter__(self) -> Iterator[str]:
        """Each with its folder."""
        lists = self._ends.searchsorted(np.arange(len(self)), "right").tolist()
        return map(resolve, map(self._folders.__getitem__, lists), super().__iter__())

    def inputs(self, indices: NDArray[np.int64]) -> Inputs:
        """A row of bytes for each: the folder, the path, and after its null whatever follows in the index."""
        starts, lists = self._starts[indices], self._ends.searchsorted(indices, "right")
        longest = (self._starts[1:][indices] - starts).max(initial=1)
        rows = np.hstack([self._prefixes[lists], sliding_window_view(self._text, longest)[starts]])
        skipped = self._prefixes.shape[1] - np.where(self._text[starts] == ord("/"), 0, self._lengths[lists])
        addresses = rows.ctypes.data + np.arange(len(rows)) * rows.shape[1] + skipped
        return Inputs(addresses, np.full(len(rows), IS_PATH), rows)


class Listing(NamedTuple):
    paths: RootedPaths | Paths
    targets: NDArray[np.int64] | Texts
    classes: list[str]
    spans: NDArray[np.float64] | None  # Each row's start and end, if any has one. An end of 0 is the file's own.


def open_lists(
    name: str,
    kind: Kind,
    files: list[str],
    root: PathLike | None,
    syntax: Syntax,
    classes: Sequence[str] | None,
    texts: bool | None,
) -> Listing:
    """`name` is the cache's for such indices. `texts` says whether the labels are texts; None leaves it to a header."""
    syntax, given = _checked_syntax(syntax, kind), None if classes is None else checked_classes(classes)
    if texts and classes is not None:
        raise ValueError("the texts stay as they are, so they have no classes")
    folders = list_folders(files, root)
    if texts is None and given is None and syntax.columns is None:
        with parsing(files[0], syntax, kind) as parser:
            texts = parser.has_only_texts()
    kind = dataclasses.replace(kind, has_prose=bool(texts))
    options = (tuple(syntax), given, kind.has_prose, kind.unit)
    index = cached(name, files, options, lambda scan: _index(files, syntax, kind, given, scan))
    paths: RootedPaths | Paths = RootedPaths(_respelled(index, folders), folders, index["ends"])
    if any(map(is_url, folders)) or "has_urls" in index:
        paths = Paths(pack(paths))
    targets = index["targets"]
    return Listing(paths, Texts(targets) if texts else targets, list(Texts(index["classes"])), index.get("spans"))


def targets_at(targets: NDArray[np.int64] | Texts, indices: NDArray[np.int64]) -> Columns:
    if isinstance(targets, Texts):
        return [targets[index] for index in indices.tolist()]
    return np.asarray(targets)[indices]


def list_folders(files: list[str], root: PathLike | None) -> list[str]:
    """Where each list's relative paths start from."""
    if root is not None:
        check_root(absolute(root))
        if not is_url(absolute(root)) and (remote := next(filter(is_url, files), None)):
            raise ValueError(f"{remote} lies in a store, so it may not name local files; download it to use this root")
    return [folder_of(file) if root is None else absolute(root) for file in files]


def _respelled(index: Arrays, folders: list[str]) -> NDArray[np.uint8]:
    """The paths, with their accents as the files have them. Each list's first tells whether to look for the others."""
    packed: NDArray[np.uint8] = index["paths"]
    if packed.max() < 128 or len(spellings(text := os.fsdecode(packed.tobytes()))) == 1:
        return packed
    paths, ends = text.split("\0"), index["ends"].tolist()
    for folder, start, end in zip(folders, [0, *ends[:-1]], ends, strict=True):
        first = next((path for path in paths[start:end] if len(spellings(path)) > 1), None)
        if first and not is_file(resolve(folder, first)):
            paths[start:end] = [as_stored(folder, path) for path in paths[start:end]]
    return np.frombuffer(os.fsencode("\0".join(paths)), np.uint8)


def _checked_syntax(syntax: Syntax, kind: Kind) -> Syntax:
    columns, header, delimiter, encoding = syntax
    if header not in (None, True, False) or type(header) is int:  # In pandas, 0 would mean that there is one.
        raise ValueError(f"header must be True, False or None, not {header!r}")
    if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, and no quote or line break, not {delimiter!r}")
    if encoding is not None:
        encoding = codecs.lookup(encoding).name
    if columns is None:
        return Syntax(None, header, delimiter, encoding)
    named = [each for each in columns if each is not None] if isinstance(columns, tuple | list) else []
    is_valid = all(isinstance(each, str) or (isinstance(each, int) and each >= 0) for each in named)
    counts = (2, 4) if kind.unit else (2,)
    if not (named and is_valid and len(set(named)) == len(named) and len(columns) in counts) or columns[0] is None:
        times = ", and then perhaps the start's and the end's" if kind.unit else ""
        raise ValueError(f"columns must be the path's and the label's name or number from 0{times}, not {columns!r}")
    if any(isinstance(each, str) for each in named):
        if header is False:
            raise ValueError(f"columns={columns!r} has names, which needs a header")
        header = True
    return Syntax(cast(Chosen, tuple(columns)), header, delimiter, encoding)


class _Labels:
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
            kind, value = "a name", self._add_name(label or "")
        if kind != self._kind:
            own = kind if label is None else f"{kind} for a label ({label!r})"
            if self._kind is not None:
                fix = "correct one of them" + ("" if "no label" in (kind, self._kind) else ", or pass all as classes=")
                raise RowError(f"it has {own}, but {self._first}; {fix}")
            self._kind, self._first = kind, f"line {line} of {os.path.basename(file)} has {own}"
        self._values.append(value)

    def _add_name(self, label: str) -> int:
        name = class_name(label)
        if name in self._names:
            return self._names[name]
        if not name:
            cause = "the label is missing; fill it in, or remove the row"
        elif _NOT_DECODED.search(name):
            cause = _UNREADABLE.format(name)
        elif "\n" in name or "\0" in name:
            cause = f"the label {name[:80]!r} has a line break or a null character"
        elif self._is_closed:
            cause = f"the label {name!r} is not among the {len(self._names)} classes that were given"
        elif _NO_VALUE.fullmatch(name):
            cause = f"the label {name!r} stands for a missing value; fill it in, or pass all labels as classes="
        elif NUMBER.fullmatch(name) or _DRESSED_NUMBERS.fullmatch(name):
            cause = f"the label {name!r} is not a plain whole number; write it as one, or pass all labels as classes="
        elif self._listed.ending.search(name):
            cause = f"the label {name!r} is a file's name; add the label, or choose other columns="
        elif (other := self._spellings.setdefault(plainly(_INVISIBLE.sub("", name)), name)) != name:
            cause = f"{name!r} and {other!r} may be one class or two; spell them alike, or pass all labels as classes="
        else:
            return self._names.setdefault(name, len(self._names))
        raise RowError(cause)

    def arrays(self) -> Arrays:
        targets, names = np.frombuffer(self._values, np.int64), list(self._names)
        if names and not self._is_closed:
            names.sort()
            targets = np.argsort([self._names[name] for name in names])[targets]
        return {"targets": targets, "classes": pack(names)}


class _Texts:
    """Collects transcripts or captions."""

    def __init__(self) -> None:
        self._text = bytearray()

    def add(self, label: str | None, file: str, line: int) -> None:
        if label is None:
            raise RowError("the transcript or caption is missing; fill it in, or name its column in columns=")
        if _NOT_DECODED.search(label):
            raise RowError(_UNREADABLE.format(label[:80]))
        if "\0" in label:
            raise RowError(f"the text {label[:80]!r} has a null character")
        self._text += os.fsencode(label) + b"\0"

    def arrays(self) -> Arrays:
        return {"targets": np.frombuffer(self._text, np.uint8), "classes": pack([])}


def _index(files: list[str], syntax: Syntax, kind: Kind, classes: tuple[str, ...] | None, scan: Scan) -> Arrays:
    """All paths as listed, their labels and spans, the classes, and the count of samples up to each list's end."""
    labels = _Texts() if kind.has_prose else _Labels(classes, kind)
    paths, ends, count, spans = bytearray(), [0], 0, array.array("d")
    for file in files:
        scan.watch(file)
        has_endings, marks = False, set[str]()
        with parsing(file, syntax, kind) as parser:
            for path, label, times in parser.rows():
                paths += _encoded_path(path)
                labels.add(label, file, parser.line)
                if count == ends[-1]:
                    has_endings = bool(kind.ending.search(path))
                elif has_endings and "." not in path and "/" not in path and "\\" not in path:
                    raise RowError(f'{path[:80]!r} may be a file, a total or a note; start it with "./" or with "# "')
                if kind.unit:
                    spans.extend(_span(times, kind.unit, marks) if times else (0, 0))
                count += 1
                if not count % _ROWS_A_REPORT:
                    scan.advance(_ROWS_A_REPORT)
        if count == ends[-1]:
            raise ValueError(f"{file} lists no {kind.plural}")
        ends.append(count)
    paths += b" " * _LONGEST_PATH
    index: Arrays = {"paths": np.frombuffer(paths, np.uint8), "ends": np.array(ends[1:], np.int64), **labels.arrays()}
    index |= {"has_urls": np.array(True)} if b"://" in paths else {}
    return index | ({"spans": np.frombuffer(spans, np.float64).reshape(-1, 2)} if any(spans) else {})


def _span(times: tuple[str, ...], unit: str, marks: set[str]) -> tuple[float, float]:
    """`marks` collects the decimal marks of one list."""
    start, end, duration = (_time(each, unit, marks) if each else 0 for each in times)
    marks.update(mark for mark in ".," if mark in "".join(times))
    if len(marks) > 1:
        raise RowError("the times have both points and commas, so one may mark thousands; use only a decimal mark")
    if 0 < end <= start:
        raise RowError(f"the end, {times[1]}, is not after the start, {times[0]}")
    return start, start + duration if duration else end


def _time(text: str, unit: str, marks: set[str]) -> float:
    """Of a number with a decimal point or comma, or of hours:minutes:seconds."""
    if text[0] in "-\u2212" and NUMBER.fullmatch(text):
        raise RowError("the start and the end cannot be negative; an end of 0 is the file's own")
    if not (parts := _TIME.fullmatch(text.removeprefix("+"))):
        raise RowError(f"{text[:80]!r} is no time; write a number or hours:minutes:seconds, or choose other columns=")
    if _LIKE_THOUSANDS[unit].fullmatch(text) and (unit == "frames" or "," not in marks):
        fix = "a whole number" if unit == "frames" else "a number with a decimal point"
        raise RowError(f"{text!r} may have decimals or thousands; write it as {fix} and no other mark")
    value = int(parts[1] or 0) * 3600 + int(parts[2] or 0) * 60 + float(parts[3].replace(",", ".") + (parts[4] or ""))
    if unit == "frames" and (parts[1] or value % 1):
        raise RowError('with list_unit="frames", the start and the end must be whole numbers')
    return value


def _encoded_path(path: str) -> bytes:
    path = path.replace("\\", "/")
    if not path:
        cause = "the path is missing; fill it in, or remove the row"
    elif not path.isascii() and _NOT_DECODED.search(path):
        cause = _UNREADABLE.format(path)
    elif "\n" in path or "\0" in path:
        cause = f"the path {path[:80]!r} goes on past the line's end; close its quote"
    elif is_url(path) and shown(path) != path:
        cause = f"{shown(path)} has a query, which may be a secret that the index would keep; list it without that"
    elif ":" in path and _DRIVE.match(path):
        cause = f"{path!r} is on a Windows drive; list the paths from a folder here, and pass that as root="
    elif len(encoded := os.fsencode(path)) >= _LONGEST_PATH:
        cause = f"{path[:80]!r}... is too long for a path"
    else:
        return encoded + b"\0"
    raise RowError(cause)
