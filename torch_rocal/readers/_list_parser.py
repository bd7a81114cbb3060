"""Finds the path and the label in each row of a text file, as people and spreadsheets save such lists.

The first two rows settle the layout. Every later row must fit that, or it is an error.
"""

import codecs
import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn, TextIO

Column = int | str
Row = tuple[int, str, str | None]  # The line's number, the path and the label.

NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_LIKE_A_FILE = re.compile(r"[/\\]|\.[A-Za-z]\w{1,4}\Z")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_LABEL_HEADING = re.compile(r"(label|class|category|target)(s|es|id|idx|index|name)?")
_DELIMITERS = "\t;,|"
_SPACES = " "
# UTF-32's marks come first, since one starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_IF_A_TITLE = 'start it with "# " if it is a title or a note'


class Kind:
    """What a list names. The endings of such files, and the headings of their column, show where the paths are.

    With `has_prose`, its labels are sentences, in which numbers, `#` and stray quotes mean nothing.
    """

    def __init__(self, plural: str, endings: str, headings: str, *, has_prose: bool = False) -> None:
        self.plural, self.has_prose = plural, has_prose
        self.ending = re.compile(rf"\.(?:{endings})\Z", re.IGNORECASE)
        self.before_delimiter = re.compile(rf"""\.(?:{endings})["']?(?: *([\t;,|])|\s)""", re.IGNORECASE)
        self.before_space = re.compile(rf"\.(?:{endings})\s", re.IGNORECASE)
        self.heading = re.compile(rf"({headings}|file|relative|full)?s?(file)?(path|name|id)?s?")


IMAGES = Kind("images", "jpe?g|jpe|jfif|png|p[pgbn]m|bmp|tiff?|webp|gif|avif|jp2|tga", "image|img|photo|picture")


class Syntax(NamedTuple):
    """What the user has said. None leaves it to the file."""

    columns: tuple[Column, Column | None] | None
    header: bool | None
    delimiter: str | None
    encoding: str | None


def line_error(file: str, number: int, cause: str) -> ValueError:
    return ValueError(f"{file}, line {number}: {cause}")


def read_rows(file: str, syntax: Syntax, kind: Kind = IMAGES) -> Iterator[Row]:
    """Bytes that are not of the encoding come out as U+FFFD, since they do no harm in a column that is not used."""
    with open(file, encoding=text_encoding(file, syntax.encoding), errors="replace") as text:
        yield from _Parser(file, text, syntax, kind).rows()


def text_encoding(file: str, given: str | None) -> str:
    with open(file, "rb") as stream:
        start = stream.read(4)
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    by_nulls = {b"\1\0\1\0": "utf-16-le", b"\0\1\0\1": "utf-16-be"}.get(bytes(map(bool, start)))
    return marked or given or by_nulls or "utf-8"


class _Parser:
    def __init__(self, file: str, text: TextIO, syntax: Syntax, kind: Kind) -> None:
        self._file, self._text, self._syntax, self._kind = file, text, syntax, kind
        self._number = 0  # Of the line where the latest row starts.
        self._within_row = False
        self._declared: str | None = None

    def rows(self) -> Iterator[Row]:
        first_line = next(self._lines(), None)
        if first_line is None:
            return
        delimiter = self._syntax.delimiter or self._declared or self._find_delimiter(first_line)
        top = [(self._number, fields) for fields in itertools.islice(self._records(delimiter), 2)]
        if not top:
            return
        self._number = top[0][0]
        header = top[0][1] if self._has_header([fields for _, fields in top]) else None
        if header and len(top) == 1:
            return
        first = top[bool(header)][1]
        columns = self._syntax.columns
        if delimiter == _SPACES and not header and columns is None:
            yield from self._spaced_rows(skip=None, labelled=None)
            return
        path, label = self._choose_columns(header, first) if columns is None else self._look_up(columns, header, first)
        if delimiter == _SPACES and header and (path, label, len(header)) in ((0, 1, 2), (0, None, 1)):
            yield from self._spaced_rows(skip=header, labelled=label is not None)
        else:
            yield from self._table_rows(delimiter, header, len(header or first), path, label)

    def _fail(self, cause: str) -> NoReturn:
        raise line_error(self._file, self._number, cause) from None

    def _lines(self) -> Iterator[str]:
        """From the start, without blank lines and comments."""
        self._text.seek(0)
        self._within_row = False
        for number, line in enumerate(self._text, 1):
            if self._within_row:
                yield line
                continue
            self._number = number
            if "\0" in line:
                self._fail("this is not text; unpack the file, or save it as CSV")
            line = line.strip("\ufeff\x1a")  # Joined files keep their byte-order marks, and DOS ends one in Ctrl-Z.
            bare = line.strip()
            if bare.startswith(("#", '"# ')):
                if bare[1:2] not in "# \t" and self._kind.before_delimiter.search(bare + " "):
                    self._fail(f'{bare!r} may be a comment or a file; start it with "# " or with "./#"')
            elif number == 1 and len(bare) == 5 and bare.startswith("sep="):  # Excel's way to name the delimiter.
                self._declared = bare[4]
            elif bare and line != "sep=\t\n":
                yield line

    def _records(self, delimiter: str) -> Iterator[list[str]]:
        """The fields of each row that has any."""
        if self._kind.has_prose and delimiter in "\t|":  # Speech corpora divide so to need no quoting.
            rows = ([_unquoted(field.strip()) for field in line.split(delimiter)] for line in self._lines())
            yield from filter(any, rows)
            return
        if self._kind.has_prose and delimiter == _SPACES and self._syntax.columns is None:
            yield from (list(filter(None, self._split(line.strip()))) for line in self._lines())
            return

        def lines() -> Iterator[str]:
            for line in self._lines():
                self._within_row = True
                yield line.strip().replace("\t", " ") if delimiter == _SPACES else line

        # Strictness refuses spaces after a closing quote too, and these are common where columns are lined up.
        between = re.escape(delimiter)
        padded = re.compile(rf"((?:^|(?<={between})) *{_QUOTED.pattern})(?: +(?={between}|$))?")
        trimmed = (padded.sub(r"\1", line) if '" ' in line else line for line in lines())
        try:
            for fields in csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True):
                self._within_row = False
                fields = [field.strip() for field in fields]
                if any(fields):
                    yield fields
        except csv.Error as error:
            self._fail(f'a quote is unmatched ({error}); within a quoted field, write a quote as ""')

    def _find_delimiter(self, line: str) -> str:
        bare = _QUOTED.sub(lambda field: "x.jpg" if self._kind.ending.search(field[0][:-1]) else "x", line.rstrip("\n"))
        if after := self._kind.before_delimiter.search(bare.rstrip()):
            is_padding = after[1] == "\t" and (further := bare[after.end() :].lstrip()[:1]) and further in _DELIMITERS
            return further if is_padding else after[1] or _SPACES
        found = [each for each in _DELIMITERS if each in (bare if each != "\t" else bare.rstrip())]
        if len(found) > 1:
            self._fail(f"the columns may be divided by {' or '.join(map(repr, found))}; pass one as delimiter=")
        return found[0] if found else _SPACES

    def _has_header(self, top: list[list[str]]) -> bool:
        first, second = top[0], top[1] if len(top) > 1 else []
        if self._syntax.header is not None:
            return self._syntax.header
        if any(map(self._kind.ending.search, first)):
            return False
        if _headed(first, self._kind.heading) or _headed(first, _LABEL_HEADING):
            return True
        if any(map(_LIKE_A_FILE.search, first)):
            return False
        has_number = any(map(NUMBER.fullmatch, first))
        if has_number and not any(map(self._kind.ending.search, second)):
            return False
        if not has_number and len(first) == len(second) and any(map(NUMBER.fullmatch, second)):
            return True
        self._fail(f"{first} may be a header or a sample; pass header=True or header=False, or {_IF_A_TITLE}")

    def _choose_columns(self, header: list[str] | None, first: list[str]) -> tuple[int, int | None]:
        pairs = itertools.zip_longest(header or [], first[: len(header or first)])
        used = [place for place, pair in enumerate(pairs) if any(pair)]
        images = [place for place in used if place < len(first) and self._kind.ending.search(first[place])]
        paths = images or _headed(header or [], self._kind.heading) or used[:1]
        others = [place for place in used if place not in paths]
        named = _headed(header or [], _LABEL_HEADING)
        if len(paths) == 1:
            if len(named) == 1 and named != paths:
                return paths[0], named[0]
            if not others:
                return paths[0], None
            if len(others) == 1 and others > paths:
                return paths[0], others[0]
        self._fail(
            f"cannot tell which of {header or first} are the path and the label; pass columns=(path, label) with their "
            f"{'names' if header else 'numbers from 0'}, or with None for no label"
        )

    def _look_up(
        self, columns: tuple[Column, Column | None], header: list[str] | None, first: list[str]
    ) -> tuple[int, int | None]:
        def place(column: Column) -> int:
            if isinstance(column, int) and column < len(header or first):
                return column
            if isinstance(column, str) and header and header.count(column) == 1:
                return header.index(column)
            self._fail(f"columns= asks for {column!r}, which is not exactly one of the columns {header or first}")

        return place(columns[0]), None if columns[1] is None else place(columns[1])

    def _table_rows(
        self, delimiter: str, header: list[str] | None, width: int, path: int, label: int | None
    ) -> Iterator[Row]:
        top = self._number
        start = next(self._records(delimiter))
        least = max(path, label or 0, *(place for place, field in enumerate(start) if field)) + 1
        # An empty last column that fills up later holds labels that would be lost, or the rest of a field.
        most = least if self._syntax.columns is None and least <= 2 else width
        for fields in self._records(delimiter):
            if fields == header:  # Joined files repeat it.
                continue
            if len(fields) < least or any(fields[most:]):
                self._fail(
                    f"{fields} does not fit the {least} column(s) of line {top}; fill in what is missing, quote a "
                    f'field that contains {delimiter!r}, and start a title or a note with "# "'
                )
            yield self._number, fields[path], None if label is None else fields[label]

    def _spaced_rows(self, skip: list[str] | None, labelled: bool | None) -> Iterator[Row]:
        top = self._number
        heading = next(self._lines()).split() if skip else None
        for line in self._lines():
            words = line.split()
            if words == heading:
                continue
            if labelled and len(words) == 2 and '"' not in line and words[1][0] != "#":
                yield self._number, words[0], words[1]
                continue
            path, label = self._split(line.strip())
            labelled = bool(label) if labelled is None else labelled
            if labelled != bool(label) or (not label and self._kind.before_delimiter.search(path)):
                self._fail(
                    f"{line.strip()!r} is not {'a path, a space and a label' if labelled else 'a path alone'}, as "
                    f'line {top} is; write all rows alike, and start a title or a note with "# "'
                )
            yield self._number, path, label or None

    def _split(self, line: str) -> tuple[str, str]:
        """Both parts may have spaces, so quotes or the file's ending must show where the path stops."""
        if quoted := _QUOTED.match(line):
            path, rest = _unquoted(quoted[0]), line[quoted.end() :]
        elif ending := self._kind.before_space.search(line):
            path, rest = line[: ending.end() - 1], line[ending.end() - 1 :]
        elif self._kind.ending.search(line) or len(words := line.split()) == 1:
            return line, ""
        elif len(words) == 2:
            return words[0], _unquoted(words[1])
        else:
            self._fail(f"cannot tell where the path ends in {line!r}; put it in double quotes, or {_IF_A_TITLE}")
        if self._kind.has_prose or _QUOTED.fullmatch(rest.strip()):
            return path, _unquoted(rest.strip())
        label = re.split(r"\s#", rest)[0].strip()
        words = label.split()
        if len(words) > 1 and (NUMBER.fullmatch(words[0]) or NUMBER.fullmatch(words[-1])):
            self._fail(f"{label!r} may be one label or several columns; put it in double quotes, or pass columns=")
        return path, label


def _unquoted(field: str) -> str:
    return field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) else field


def _headed(header: list[str], heading: re.Pattern[str]) -> list[int]:
    """The columns with such a name, in any spelling."""
    names = [re.sub(r"[\s_.-]", "", name.lower()) for name in header]
    return [place for place, name in enumerate(names) if len(name) > 1 and heading.fullmatch(name)]
