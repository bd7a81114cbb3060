"""Lists of videos: rocAL's lines of `path label [start [end]]`, tables and JSON Lines."""

from collections.abc import Sequence
from typing import NamedTuple

from torch_rocal.readers import _list_index
from torch_rocal.readers._list_columns import Chosen, Kind
from torch_rocal.readers._list_parser import Syntax
from torch_rocal.readers._paths import PathLike, Texts

ENDINGS = (*_list_index.ENDINGS, ".json")

_VIDEOS = "mp4|m4v|mov|mkv|webm|avi|mpe?g|vob|m2?ts|ts|flv|wmv|asf|ogv|mxf|3gp|ivf|y4m|gif|h26[45]|hevc"


class Entry(NamedTuple):
    path: str
    label: int
    start: float = 0
    end: float = 0  # Zero is the video's own.


def read_lists(
    files: list[str],
    root: PathLike | None,
    in_frames: bool,
    *,
    classes: Sequence[str] | None = None,
    columns: Chosen | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> tuple[list[Entry], list[str]]:
    """The rows of all, and the names of their classes. The arguments are `FileList`'s."""
    unit, syntax = "frames" if in_frames else "seconds", Syntax(columns, header, delimiter, encoding)
    kind = Kind("videos", _VIDEOS, "video|clip|movie", unit, has_bounds=True)
    paths, labels, names, spans = _list_index.open_lists("videos", kind, files, root, syntax, classes, None)
    if isinstance(labels, Texts):
        raise ValueError(
            f"{files[0]} has texts and no labels, and a clip's target is a label; pass columns=(path, None) for none, "
            "or columns=(path, text) to make a class of each text"
        )
    bounds = [] if spans is None else spans.T.tolist()
    return list(map(Entry, paths, labels.tolist(), *bounds)), names
