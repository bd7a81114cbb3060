"""rocAL's list of videos: lines of `path label [start [end]]`."""

import os
import re
from typing import NamedTuple

from torch_rocal.readers._columns import NO_LABEL
from torch_rocal.readers._list_parser import line_error, text_encoding

ENDINGS = (".txt", ".csv", ".lst", ".list")

_GAP, _TIME = r"(?:\s*,\s*|\s+)", r"(-?\d+\.?\d*|\.\d+)"
_LINE = re.compile(rf"(\"[^\"]+\"|.+?)(?:{_GAP}([-+]?\d{{1,18}})(?:{_GAP}{_TIME}(?:{_GAP}{_TIME})?)?)?")
_AFTER_A_FILE = re.compile(r"\.[A-Za-z]\w{1,3}[\s,]")
_FORM = "lines must be `path label [start [end]]`, with a whole number for a label"


class Entry(NamedTuple):
    path: str
    label: int
    start: float = 0
    end: float = 0  # Zero is the video's own.


def read_list(file: str, folder: str, in_frames: bool) -> list[Entry]:
    """Relative paths start from `folder`."""
    entries = []
    kinds = set()  # Whether a line lacks its label.
    with open(file, encoding=text_encoding(file, None), errors="surrogateescape") as lines:
        for number, line in enumerate(lines, 1):
            line = line.strip("\ufeff").strip()
            if not line or line.startswith("# "):
                continue
            parts = _LINE.fullmatch(line)
            if parts is None or "\0" in line:
                raise line_error(file, number, f"this is not text; {_FORM}")
            path = os.path.join(folder, parts[1].strip('"').replace("\\", "/"))
            # A missing video is a bad sample, but these lines are more likely to be of another kind.
            if ("." not in parts[1] or _AFTER_A_FILE.search(parts[1])) and not os.path.exists(path):
                raise line_error(file, number, f'{parts[1][:80]!r} is no file; {_FORM}, and notes start with "# "')
            entry = Entry(
                path, NO_LABEL if parts[2] is None else int(parts[2]), *(float(at or 0) for at in parts.group(3, 4))
            )
            if min(entry.start, entry.end) < 0:
                raise line_error(
                    file, number, "the start and the end cannot be negative; an end of 0 is the video's own"
                )
            if 0 < entry.end <= entry.start:
                raise line_error(file, number, f"the end, {parts[4]}, is not after the start, {parts[3]}")
            if in_frames and (entry.start % 1 or entry.end % 1):
                raise line_error(file, number, 'with list_unit="frames", the start and the end must be whole numbers')
            kinds.add(parts[2] is None)
            if len(kinds) > 1:
                raise line_error(file, number, "some lines have a label and others have none")
            entries.append(entry)
    if not entries:
        raise ValueError(f"{file} lists no videos")
    return entries
