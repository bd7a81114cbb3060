"""Finds the path, the label and the times in each row of a list, as people, spreadsheets and programs save lists.

The first two rows settle the layout. Every later row must fit that, or it is an error.
"""

import codecs
import contextlib
import csv
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from torch_rocal._io import files
from torch_rocal.readers._list_columns import (
    IF_A_TITLE,
    NO_TIMES,
    NUMBER,
    Chosen,
    Kind,
    Layout,
    RowError,
    Times,
    find_layout,
    find_times,
    is_header,
    names_a_label,
    names_a_text,
    refuse_span,
    span_columns,
)

# The path; the label; and the start, the end and the duration, of which any may be empty, or else none of them.
Row = tuple[str, str | None, tuple[str, ...]]

_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TIME = re.compile(rf"{NUMBER.pattern}|\d+:[\d:.,]+")
_ANY_ENDING = re.compile(r"\.[A-Za-z]\w{1,4}\s")
_JSON = re.compile(r"""\s*(?:\[\s*)?\{\s*(?:["'}]|\Z)|\s*\[\s*\Z""")
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str)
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
# By their count, the columns that need no quotes between spaces.
_IN_ORDER = {1: Layout(0, None), 2: Layout(0, 1), 4: Layout(0, 1, Times(2, 3))}


class Syntax(NamedTuple):
    """What the user has said. None leaves it to the file."""

    columns: Chosen | None
    header: bool | None
    delimiter: str | None
    encoding: str | None


@contextlib.contextmanager
def parsing(file: str, syntax: Syntax, kind: Kind) -> Iterator["Parser"]:
    """A `RowError` becomes a `ValueError` that names the file and the latest row's line.

    Bytes that are not of the encoding come out as U+FFFD, since they do no harm in a column that is not used.
    """
    with files.open(file, encoding=text_encoding(file, syntax.encoding), errors="replace") as text:
        parser = Parser(text, syntax, kind)
        try:
            yield parser
        except RowError as error:
            raise ValueError(f"{file}, line {parser.line}: {error}") from None


def text_encoding(file: str, given: str | None) -> str:
    with files.open(file, "rb") as stream:
        start = stream.read(4)
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    by_nulls = {b"\1\0\1\0": "utf-16-le", b"\0\1\0\1": "utf-16-be"}.get(bytes(map(bool, start)))
    return marked or given or by_nulls or "utf-8"


class Parser:
    def __init__(self, text: TextIO, syntax: Syntax, kind: Kind) -> None:
        self._text, self._syntax, self._kind = text, syntax, kind
        self.line = 0  # Where the latest row starts.
        self._within_row = False
        self._declared: str | None = None

    def has_only_texts(self) -> bool:
        """Whether a header names a column of texts, and none of labels."""
        line, is_json = self._first_line()
        if not line or self._syntax.header is False:
            return False
        if is_json:
            names = list(_object(line))
        else:
            names = next(self._records(self._delimiter(line)), [])
            if not names_a_text(names) or not (self._syntax.header or is_header(names, [], self._kind)):
                return False
        return names_a_text(names) and not names_a_label(names)

    def rows(self) -> Iterator[Row]:
        first_line, is_json = self._first_line()
        if not first_line:
            return iter(())
        if is_json:
            return self._json_rows(_object(first_line))
        delimiter = self._delimiter(first_line)
        top = [(self.line, fields) for fields in itertools.islice(self._records(delimiter), 2)]
        if not top:
            return iter(())
        (self.line, first), second = top[0], top[1][1] if len(top) > 1 else []
        header, chosen = None, self._syntax.columns
        if is_header(first, second, self._kind) if self._syntax.header is None else self._syntax.header:
            header, first = first, second
        if not first:
            return iter(())
        if delimiter == _SPACES and not header and chosen is None:
            return self._spaced_rows(has_header=False, labelled=None, timed=self._kind.has_bounds)
        layout = find_layout(header, first, self._kind, chosen)
        if delimiter == _SPACES and header and layout == _IN_ORDER.get(len(header)):
            return self._spaced_rows(has_header=True, labelled=len(header) > 1, timed=len(header) > 2)
        return self._table_rows(delimiter, header, len(header or first), layout)

    def _first_line(self) -> tuple[str, bool]:
        """And whether the list is of JSON, which a title does not hide."""
        is_json = any(map(_JSON.match, itertools.islice(self._lines(), 2)))
        return next(self._lines(), ""), is_json

    def _lines(self) -> Iterator[str]:
        """From the start, without blank lines and comments."""
        self._text.seek(0)
        self._within_row = False
        for number, line in enumerate(self._text, 1):
            if self._within_row:
                yield line
                continue
            self.line = number
            if "\0" in line:
                raise RowError("this is not text; unpack the file, or save it as CSV")
            line = line.strip("\ufeff\x1a")  # Joined files keep their byte-order marks, and DOS ends one in Ctrl-Z.
            bare = line.strip()
            if bare.startswith(("#", '"# ')):
                if bare[1:2] not in "# \t" and self._kind.before_delimiter.search(bare + " "):
                    raise RowError(f'{bare!r} may be a comment or a file; start it with "# " or with "./#"')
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
            yield from ([path, *filter(None, [_unquoted(rest)])] for path, rest in map(self._split, self._lines()))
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
            raise RowError(f'a quote is unmatched ({error}); within a quoted field, write a quote as ""') from None

    def _delimiter(self, line: str) -> str:
        if given := self._syntax.delimiter or self._declared:
            return given
        bare = _QUOTED.sub(lambda field: "x.jpg" if self._kind.ending.search(field[0][:-1]) else "x", line.rstrip("\n"))
        if after := self._kind.before_delimiter.search(bare.rstrip()):
            is_padding = after[1] == "\t" and (further := bare[after.end() :].lstrip()[:1]) and further in _DELIMITERS
            return further if is_padding else after[1] or _SPACES
        found = [each for each in _DELIMITERS if each in (bare if each != "\t" else bare.rstrip())]
        if len(found) > 1:
            raise RowError(f"the columns may be divided by {' or '.join(map(repr, found))}; pass one as delimiter=")
        return found[0] if found else _SPACES

    def _table_rows(self, delimiter: str, header: list[str] | None, width: int, layout: Layout) -> Iterator[Row]:
        top, (path, label, times, numbers) = self.line, layout
        optional = times if self._kind.has_bounds else ()
        filled = [place for place, field in enumerate(next(self._records(delimiter))) if field]
        least = max(path, label or 0, *(place for place in filled if place not in optional)) + 1
        # An empty last column that fills up later holds labels that would be lost, or the rest of a field.
        most = least if self._syntax.columns is None and least <= 2 else width
        most = max([most, *(place + 1 for place in times if place is not None)])
        is_timed = times != NO_TIMES
        spans = (
            {place: header[place] for place in span_columns(header, self._kind, self._syntax.columns)} if header else {}
        )
        for fields in self._records(delimiter):
            if fields == header:  # Joined files repeat it.
                continue
            if len(fields) < least or any(fields[most:]):
                raise RowError(
                    f"{fields} does not fit the {least} column(s) of line {top}; fill in what is missing, quote a "
                    f'field that contains {delimiter!r}, and start a title or a note with "# "'
                )
            if numbers and not all(NUMBER.fullmatch(fields[place]) for place in numbers):
                raise RowError(f"cannot tell which of {fields} is the text; pass columns=(path, text)")
            for place, heading in spans.items():
                refuse_span(heading, fields[place] if place < len(fields) else "")
            target = None if label is None else fields[label]
            # A text may have several lines, but if it names a file then a stray quote has swallowed a row.
            if (
                target
                and "\n" in target
                and (not self._kind.has_prose or self._kind.before_delimiter.search(target + " "))
            ):
                raise RowError(f"{target[:80]!r} goes on past the line's end; close its quote")
            yield fields[path], target, _pick(fields, times) if is_timed else ()

    def _json_rows(self, first: dict[str, Any]) -> Iterator[Row]:
        """The first object settles the keys of the path and the label. Any object may have times."""
        chosen, kind, names = self._syntax.columns, self._kind, list(first)
        if self._syntax.delimiter or self._syntax.header is False or int in map(type, chosen or ()):
            raise RowError("these are JSON Lines, which take no delimiter= or header=, and only keys as columns=")
        top = self.line
        layout = find_layout(names, [each if isinstance(each, str) else "" for each in first.values()], kind, chosen)
        path, label = names[layout.path], None if layout.label is None else names[layout.label]
        known, times, spans = names, layout.times, span_columns(names, kind, chosen)
        for record in map(_object, self._lines()):
            if (keys := list(record)) != known:
                if chosen is None and label is None and (names_a_label(keys) or names_a_text(keys)):
                    raise RowError(f"it has a label or a text, but line {top} has none; correct one of them")
                known, times, spans = keys, find_times(keys, [], kind, chosen), span_columns(keys, kind, chosen)
            for place in spans:
                refuse_span(keys[place], str(record[keys[place]]))
            target = None if label is None else _field(record, label)
            yield (
                _field(record, path).strip(),
                target.strip() if target and not kind.has_prose else target,
                () if times == NO_TIMES else tuple(_time(record, keys, place) for place in times),
            )

    def _spaced_rows(self, *, has_header: bool, labelled: bool | None, timed: bool) -> Iterator[Row]:
        top = self.line
        heading = next(self._lines()).split() if has_header else None
        for line in self._lines():
            words = line.split()
            if words == heading:
                continue
            if labelled and len(words) == 2 and '"' not in line and words[1][0] != "#":
                yield words[0], words[1], ()
                continue
            path, rest = self._split(line)
            label, times = (_unquoted(rest), ()) if self._kind.has_prose else _label_and_times(rest, timed)
            labelled = bool(label) if labelled is None else labelled
            if labelled != bool(label) or (not label and self._kind.before_delimiter.search(path)):
                raise RowError(
                    f"{line.strip()!r} is not {'a path, a space and a label' if labelled else 'a path alone'}, as "
                    f'line {top} is; write all rows alike, and start a title or a note with "# "'
                )
            yield path, label or None, times

    def _split(self, line: str) -> tuple[str, str]:
        """The path and the rest. Both may have spaces, so quotes or an ending must show where the path stops."""
        line = line.strip()
        if quoted := _QUOTED.match(line):
            return _unquoted(quoted[0]), line[quoted.end() :].lstrip()
        ending = self._kind.before_space.search(line)
        if not ending and (self._kind.ending.search(line) or len(line.split()) == 1):
            return line, ""
        if not ending and len(words := line.split()) == 2:
            return words[0], words[1]
        if ending := ending or (_ANY_ENDING.search(line) if self._kind.has_bounds else None):
            return line[: ending.end() - 1], line[ending.end() :].lstrip()
        raise RowError(
            f"cannot tell where the path ends in {line!r}; put it in double quotes, pass columns=, or {IF_A_TITLE}"
        )


def _label_and_times(rest: str, timed: bool) -> tuple[str, tuple[str, ...]]:
    """Of what follows the path in a row that is divided by spaces."""
    quoted = _QUOTED.match(rest)
    bare = re.split(r"(?:^|\s)#", rest[quoted.end() :] if quoted else rest)[0].strip()
    words = list(map(_unquoted, bare.split()))
    if quoted:
        label, times = _unquoted(quoted[0]), words
    elif timed and words and NUMBER.fullmatch(words[0]):
        label, times = words[0], words[1:]
    else:
        times = words[-2:] if timed and len(words) > 2 and all(map(_TIME.fullmatch, words[-2:])) else []
        label, words = (bare.rsplit(maxsplit=2)[0], words[:-2]) if times else (bare, words)
        if len(words) > 1 and (NUMBER.fullmatch(words[0]) or _TIME.fullmatch(words[-1])):
            raise RowError(f"{label!r} may be one label or several columns; put it in double quotes, or pass columns=")
    if len(times) > (2 if timed else 0):
        raise RowError(f"{rest!r} is more than a label{', a start and an end' if timed else ''}; pass columns=")
    return label, (*times, "", "")[:3] if times else ()


def _unquoted(field: str) -> str:
    return field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) else field


def _pick(fields: list[str], times: Times) -> tuple[str, ...]:
    return tuple("" if place is None or place >= len(fields) else fields[place] for place in times)


def _object(line: str) -> dict[str, Any]:
    try:
        record = _NUMBERS_AS_TEXT.decode(line)
    except (ValueError, RecursionError) as error:
        raise RowError(
            f"this is no JSON ({getattr(error, 'msg', error)}); write one whole object on each line"
        ) from None
    if not isinstance(record, dict):
        raise RowError("this is no JSON object; write one whole object on each line")
    return record


def _field(record: dict[str, Any], key: str) -> str:
    value = record.get(key)
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value)
    if value is None:
        raise RowError(f"{key!r} is missing; fill it in, or remove the row")
    raise RowError(
        f"{key!r} is {json.dumps(value)[:80]}, not one name, number or text; pass columns=(path, label) with other "
        "keys, or with None for no label"
    )


def _time(record: dict[str, Any], keys: list[str], place: int | None) -> str:
    return "" if place is None or record[keys[place]] is None else _field(record, keys[place])
