"""Sound files in folders, or named by lists."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._io.files import is_file, is_folder
from torch_rocal._io.urls import shown_all
from torch_rocal.audio._base import steps_of
from torch_rocal.audio._segments import SoundSegments
from torch_rocal.audio._staging import Sizes, SoundFiles
from torch_rocal.readers._base import Numbering, Stored
from torch_rocal.readers._columns import NO_LABEL, Columns, row
from torch_rocal.readers._extras import require
from torch_rocal.readers._image_folder import class_folders, numbering_without
from torch_rocal.readers._list_columns import Chosen, Kind
from torch_rocal.readers._list_index import RootedPaths, open_lists, targets_at
from torch_rocal.readers._list_parser import Syntax
from torch_rocal.readers._paths import PathLike, Paths, Texts, as_list, pack

EXTENSIONS = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".m4b", ".aac", ".mka"),
    *(".aif", ".aiff", ".aifc", ".sph", ".wma", ".au", ".rf64", ".wv", ".caf", ".w64"),
)
_NOT_IN_STATE_1 = (".caf", ".w64")
_IF_NAMED = (
    *EXTENSIONS,
    ".mp4",
    ".m4v",
    ".mov",
    ".3gp",
    ".mkv",
    ".webm",
    ".wmv",
    ".ogv",
    ".avi",
    ".flv",
)  # With videos.

_SOUNDS = Kind("sounds", "|".join(ending[1:] for ending in _IF_NAMED), "audio|sound|wav|clip", "seconds")


class Audio(Stored):
    """Sound files of any rates and channel counts. A batch is `(sounds, targets)`, the sounds as an `AudioBatch`.

    `reader[i]` decodes and transforms one on the CPU, as an `AudioBatch` of one; `default_collate` pads those together.

    Args:
        path: Folders, as for `ImageFolder`; lists, as for `FileList`; or sound files, whose label is -1.
        transform: Of `torch_rocal.audio`, applied to each batch.
        extensions: For folders: the endings of the files to take. Formats are told by content.
        transcripts: For lists: whether the targets are texts, which stay as they are; a batch has a list of them. By
            default they are if a header names a text and no label.

    The other arguments are for lists, as in `FileList`. A row with an `offset` is that part of its file.

    Attributes:
        classes: The names of the classes, if they have any.
        class_to_idx: The label of each name.
        targets: The label of each sample, as an array; or its transcript.
    """

    _kind = "sounds"
    _way = "{threads} native threads decode the sounds, and leave M4A and rarer formats to FFmpeg"

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        extensions: Sequence[str] | None = None,
        root: PathLike | None = None,
        transcripts: bool | None = None,
        classes: Sequence[str] | None = None,
        columns: Chosen | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
    ) -> None:
        for module in ("soundfile", "av"):
            require(module, "audio")
        self.path, self.transform = path, transform
        self._translate()
        self._sizes = Sizes()
        self._paths: Paths | RootedPaths
        self.targets: NDArray[np.int64] | Texts
        self.classes: list[str] = []
        self._spans: NDArray[np.float64] | None = None
        paths, syntax = as_list(path, "path"), Syntax(columns, header, delimiter, encoding)
        kind, *others = sorted(set(map(_kind_of, paths)))
        if others:
            raise ValueError(f"path has both {kind} and {others[0]}; make a reader of each, and join them with +")
        for_lists = {"root": root, "transcripts": transcripts or None, "classes": classes, **syntax._asdict()}
        for name, value in {"extensions": extensions, **for_lists}.items():
            if value is not None and kind != (wanted := "lists" if name in for_lists else "folders"):
                raise ValueError(f"{name} is for {wanted}, but path names {kind}")
        self._has_default_endings = kind == "folders" and extensions is None
        if kind == "folders":
            endings = EXTENSIONS if extensions is None else extensions
            self._paths, self.targets, self.classes = class_folders(paths, endings, "sounds")
        elif kind == "lists":
            listing = open_lists("sounds", _SOUNDS, paths, root, syntax, classes, transcripts)
            self._paths, self.targets, self.classes, self._spans = listing
        else:
            self._paths, self.targets = Paths(pack(paths)), np.full(len(paths), NO_LABEL)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def __repr__(self) -> str:
        return f"Audio({shown_all(self.path)!r}: {len(self)} sounds)"

    def _count(self) -> int:
        return len(self._paths)

    def _read(self, indices: NDArray[np.int64]) -> tuple[SoundFiles, Columns]:
        steps = [] if self.transform is None else list(steps_of(self.transform))
        files = self._paths.inputs(indices), steps, self._sizes
        sounds = SoundFiles(*files) if self._spans is None else SoundSegments(*files, self._spans[indices])
        return sounds, targets_at(self.targets, indices)

    def _sample(self, index: int) -> Any:
        sounds, targets = self._read(np.array([index]))
        return sounds.load(), row(targets, 0)

    def _in_state_1(self) -> Numbering | None:
        return numbering_without(_NOT_IN_STATE_1, self, self._paths) if self._has_default_endings else None

    def _translate(self) -> Any:
        if self.transform is not None:
            list(steps_of(self.transform))  # Refuses what cannot take sounds.
        return self.transform


def _kind_of(path: str) -> str:
    if is_folder(path):
        return "folders"
    if not is_file(path):
        raise FileNotFoundError(f"{path} is no folder and no file")
    return "sound files" if path.lower().endswith(_IF_NAMED) else "lists"
