"""Sound files in folders, or named by lists."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal.audio._base import steps_of
from torch_rocal.audio._staging import Sizes, SoundFiles
from torch_rocal.readers import _file_list as lists
from torch_rocal.readers._base import Stored
from torch_rocal.readers._cache import Arrays, cached
from torch_rocal.readers._columns import NO_LABEL, Columns, row
from torch_rocal.readers._extras import require
from torch_rocal.readers._image_folder import class_folders
from torch_rocal.readers._list_parser import Column, Kind, Syntax, line_error
from torch_rocal.readers._paths import PathLike, Paths, Texts, as_list, pack

EXTENSIONS = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".m4b", ".aac", ".mka"),
    *(".aif", ".aiff", ".aifc", ".sph", ".wma", ".au", ".rf64", ".wv"),
)
_IF_NAMED = (*EXTENSIONS, ".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".wmv", ".ogv")  # With videos.

_SOUNDS, _SPEECH = (
    Kind("sounds", "|".join(ending[1:] for ending in _IF_NAMED), "audio|sound|wav|clip", has_prose=has_prose)
    for has_prose in (False, True)
)


class Audio(Stored):
    """Sound files of any rates and channel counts. A batch is `(sounds, targets)`, the sounds as an `AudioBatch`.

    `reader[i]` decodes and transforms one on the CPU, as an `AudioBatch` of one; `default_collate` pads those together.

    Args:
        path: Folders, as for `ImageFolder`; lists, as for `FileList`; or sound files, whose label is -1.
        transform: Of `torch_rocal.audio`, applied to each batch.
        extensions: For folders: the endings of the files to take. Formats are told by content.
        transcripts: For lists: the labels are texts, which stay as they are, and a batch has a list of them.

    The other arguments are for lists, as in `FileList`.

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
        transcripts: bool = False,
        classes: Sequence[str] | None = None,
        columns: tuple[Column, Column | None] | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
    ) -> None:
        for module in ("soundfile", "av"):
            require(module, "audio")
        self.path, self.transform = path, transform
        self._translate()
        self._sizes = Sizes()
        self._paths: Paths | lists.RootedPaths
        self.targets: NDArray[np.int64] | Texts
        self.classes: list[str] = []
        paths, syntax = as_list(path, "path"), Syntax(columns, header, delimiter, encoding)
        kind, *others = sorted(set(map(_kind_of, paths)))
        if others:
            raise ValueError(f"path has both {kind} and {others[0]}; make a reader of each, and join them with +")
        for_lists = {"root": root, "transcripts": transcripts or None, "classes": classes, **syntax._asdict()}
        for name, value in {"extensions": extensions, **for_lists}.items():
            if value is not None and kind != (wanted := "lists" if name in for_lists else "folders"):
                raise ValueError(f"{name} is for {wanted}, but path names {kind}")
        if kind == "folders":
            endings = EXTENSIONS if extensions is None else extensions
            self._paths, self.targets, self.classes = class_folders(paths, endings, "sounds")
        elif kind == "lists":
            self._open_lists(paths, root, lists.checked_syntax(syntax), classes, bool(transcripts))
        else:
            self._paths, self.targets = Paths(pack(paths)), np.full(len(paths), NO_LABEL)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def __repr__(self) -> str:
        return f"Audio({self.path!r}: {len(self)} sounds)"

    def _open_lists(
        self, files: list[str], root: PathLike | None, syntax: Syntax, classes: Sequence[str] | None, transcripts: bool
    ) -> None:
        if transcripts and classes is not None:
            raise ValueError("transcripts stay texts, so they have no classes")
        folders, given = lists.list_folders(files, root), None if classes is None else lists.checked_classes(classes)
        targets = _Transcripts() if transcripts else lists.Labels(given, _SOUNDS)
        options = (tuple(syntax), given, transcripts)
        kind = _SPEECH if transcripts else _SOUNDS
        index = cached("sounds", files, options, lambda scan: lists.index_lists(files, syntax, kind, targets, scan))
        self.classes = list(Texts(index["classes"]))
        self.targets = Texts(index["targets"]) if transcripts else index["targets"]
        self._paths = lists.RootedPaths(index["paths"], folders, index["ends"])

    def _count(self) -> int:
        return len(self._paths)

    def _read(self, indices: NDArray[np.int64]) -> tuple[SoundFiles, Columns]:
        steps = [] if self.transform is None else list(steps_of(self.transform))
        sounds = SoundFiles(self._paths.inputs(indices), steps, self._sizes)
        if isinstance(self.targets, Texts):
            return sounds, [self.targets[index] for index in indices.tolist()]
        return sounds, np.asarray(self.targets)[indices]

    def _sample(self, index: int) -> Any:
        sounds, targets = self._read(np.array([index]))
        return sounds.load(), row(targets, 0)

    def _translate(self) -> tuple[Any, list[str]]:
        if self.transform is not None:
            list(steps_of(self.transform))  # Refuses what cannot take sounds.
        return self.transform, []


class _Transcripts:
    def __init__(self) -> None:
        self._text = bytearray()

    def add(self, label: str | None, file: str, line: int) -> None:
        if label is None:
            cause = "the transcript is missing; fill it in, or name its column in columns="
        elif "\ufffd" in label:
            cause = "the transcript has bytes of another encoding; pass that as encoding="
        elif "\n" in label or "\0" in label:
            cause = f"the transcript {label[:80]!r} goes on past the line's end; close its quote"
        else:
            self._text += os.fsencode(label) + b"\0"
            return
        raise line_error(file, line, cause)

    def arrays(self) -> Arrays:
        return {"targets": np.frombuffer(self._text, np.uint8), "classes": pack([])}


def _kind_of(path: str) -> str:
    if os.path.isdir(path):
        return "folders"
    if not os.path.isfile(path):
        raise FileNotFoundError(f"{path} is no folder and no file")
    return "sound files" if path.lower().endswith(_IF_NAMED) else "lists"
