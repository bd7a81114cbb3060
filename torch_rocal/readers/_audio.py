"""Sound files in folders, or named by lists."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._io.files import exists, is_file, is_folder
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
from torch_rocal.readers._paths import PathLike, Paths, Texts, as_list, find_files, pack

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
    """Reads sound files of any sample rates and numbers of channels. It needs the `audio` extra.

    A loader's batch is `(sounds, targets)`, where `sounds` is an `AudioBatch`. A batch is decoded and transformed
    whole, so the loader's `memory_limit` decides only how many batches are under way. The loader's `mode`,
    `apply_exif_orientation` and `memory_format` raise an error.

    `reader[i]` decodes and transforms one file on the CPU, and gives an `AudioBatch` of one sound. A `collate_fn` gets
    the same for each sample. `default_collate` pads such batches together, so the reader works in the stock DataLoader,
    and a dataset of your own may return them too.

    Args:
        path: One or several folders, lists or sound files, all of one kind. Folders are read as by `ImageFolder`. Lists
            are read as by `FileList`, and may be manifests of NeMo or Hugging Face. A row with an `offset` gives that
            part of its file. A sound file, or a video with sound, has the label -1. A pattern with braces or wildcards
            stands for the files that it matches, and for those directly in the folders that it matches.
        transform: A transform of `torch_rocal.audio`, which is applied to each batch.
        extensions: For folders, the endings of the files to take. The default is .wav, .flac, .ogg, .oga, .opus, .mp3,
            .m4a, .m4b, .aac, .mka, .aif, .aiff, .aifc, .sph, .wma, .au, .rf64, .w64, .caf and .wv. Others, such as .mp4
            or .webm, must be named.
        root: For lists, the folder that relative paths start from. The default is each list's own folder.
        transcripts: For lists, whether the targets are texts, of which a batch then has a list. By default they are if
            the header has a `text`, `transcript`, `transcription` or `sentence` column and no label column. True takes
            that column, the only column beside the path, or the rest of the line after a space. Between tabs or `|` a
            transcript needs no quoting, and quotes around a whole transcript are removed.
        classes: For lists, the names of the classes in the order of their labels.
        columns: For lists, the columns of (path, label) or (path, label, start, end), as names in the header or numbers
            from 0. None leaves one out.
        header: For lists, whether the first row names the columns.
        delimiter: For lists, the character between the columns.
        encoding: For lists, the text encoding, if it is not UTF-8 and there is no byte-order mark.

    Attributes:
        classes: The names of the classes, if they have any.
        class_to_idx: The label of each name.
        targets: The label of each sample, as an array, or else its transcript.

    **Formats** are recognised by a file's content, not by its name.

    - libsndfile decodes WAV (also big-endian), RF64, BW64, Wave64, Ogg Vorbis, Opus and MP3, on native threads.
    - torch_rocal decodes FLAC itself, on those threads. It checks each frame's checksum, and leaves any irregular file
      to libsndfile.
    - FFmpeg, through PyAV, decodes M4A, AAC, AIFF, CAF, SPHERE, WMA, AU, WavPack, and the first audio stream of MP4,
      Matroska, WebM, AVI and FLV. It also takes MP3 without a Xing header, and FLAC that does not state its length.
      This runs Python for each packet, so it gains little from more cores. Playlists are refused, so a file never makes
      FFmpeg open another.
    - Files of one format that were joined with `cat` give all their sound, each part as it would by itself.
    - ID3 tags may come before any format. Filler and tags between the frames of an MP3 are skipped.
    - An encoder's padding is dropped if the file says how much there is, as MP4, CAF, Ogg and LAME's MP3 do. Raw AAC
      does not say.

    **Bad files** are handled as the loader's `on_error` says. A file is bad in these cases:

    - It is empty, holds no sound, or changes its rate or channels on the way.
    - It has more than 178,956,970 values, or one that is NaN or infinite.
    - It fails a FLAC, WavPack or Ogg checksum, or has other damage that its decoder notices. libsndfile's MP3 decoder
      also prints notes on damage to stderr.
    - It has less sound than its header states, or its packets break off in zeros, as those of an unfinished download
      do. Among uncompressed samples, zeros are just silence.

    Some files state no length: raw AAC, Ogg, MP3 without a Xing or VBRI header, and whatever was written to a pipe or
    recorded live. If such a file is cut after a whole frame or page, it is read as a shorter sound.

    `on_error` covers only decoding. If a transform cannot take a sound, such as one that resampling would make too
    long, it raises a `ValueError` with the file's name under any policy.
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
        paths = [match for given in as_list(path, "path") for match in _matches(given)]
        syntax = Syntax(columns, header, delimiter, encoding)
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


def _matches(path: str) -> list[str]:
    if set(path).isdisjoint("*?[{") or exists(path):
        return [path]
    return find_files(path, "|".join(rf".*\{ending}" for ending in EXTENSIONS), "sounds", are_shards=False)


def _kind_of(path: str) -> str:
    if is_folder(path):
        return "folders"
    if not is_file(path):
        raise FileNotFoundError(f"{path} is no folder and no file")
    return "sound files" if path.lower().endswith(_IF_NAMED) else "lists"
