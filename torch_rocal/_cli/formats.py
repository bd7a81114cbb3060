"""Tells a dataset's format from its path, and makes the reader for it."""

import collections
import contextlib
import mmap
import os
import re
import tarfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any

from torch_rocal import readers
from torch_rocal._cli.errors import CommandError
from torch_rocal._io import files, unpacking
from torch_rocal._io.urls import folder_of, is_url, parent_of, under
from torch_rocal.readers import _audio, _list_index, _tfrecord, _video, _yolo_layout
from torch_rocal.readers._coco_images import locate
from torch_rocal.readers._image_folder import EXTENSIONS
from torch_rocal.readers._nearby import exist_near, signed_near
from torch_rocal.readers._npy import NpyError, read_header
from torch_rocal.readers._paths import LITTER, absolute, find_files
from torch_rocal.readers._shards import COMPRESSED

VOTERS = 1000  # A folder's format is that of most of its first files.
CLIP_LENGTH, CLIP_STRIDE = 8, 4  # For `preview`; `check` reads every frame.
_MOST_RECORD_BYTES = 256 << 20
KNOWN = "images, videos, sounds, a list, COCO's JSON, YOLO, tars, TFRecords, .rec, LMDB, Parquet, CIFAR-10 or .npy"


@files.listing_once()
def open_path(path: str, root: str | None, split: str | None = None) -> Any:
    """`root` is the folder of the images that a list or COCO's file names, and `split` is a YOLO dataset's."""
    path = absolute(path) if is_url(path) else path
    if split is not None and root is not None:
        raise CommandError("--split is for a YOLO dataset, and --root is not")
    if split is not None or (root is None and is_yolo(path)):
        return _yolo(path, split)
    if path.lower().endswith((".json", *_list_index.ENDINGS)) and not _is_folder(path):
        lists = find_files(path, ".*", "files", are_shards=False)
        if not path.lower().endswith(".json") or _is_nemos(lists[0]):
            return _listed_reader(lists[0])(lists, root=root)
        if len(lists) > 1:
            raise CommandError(f"{path} matches {len(lists)} files; name one")
        return _coco(lists[0], root)
    if root is not None:
        raise CommandError(f"--root is for a list or COCO's JSON file, and {path} is neither")
    names, found = _vote(path)
    if not found:
        raise CommandError(f"cannot tell the format of {path}; pass {KNOWN}, or your own reader as module:attribute")
    return FORMATS[names](path, found[0])


def _vote(path: str) -> tuple[str, list[str]]:
    """The key in `FORMATS` that most of the first files have, and those files."""
    found: dict[str, list[str]] = collections.defaultdict(list)
    for file in islice(_files(path), VOTERS):
        if names := next((each for each in FORMATS if re.fullmatch(each, os.path.basename(file), re.I | re.S)), None):
            found[names].append(file)
    return max(found.items(), key=lambda each: len(each[1]), default=("", []))


def is_yolo(path: str) -> bool:
    names, found = _vote(path) if _is_folder(path) else ("", [])
    return names in ("", _endings(EXTENSIONS)) and _yolo_layout.is_dataset(absolute(path), found)


@contextlib.contextmanager
def naming_split() -> Iterator[None]:
    """The reader's advice names its argument."""
    try:
        yield
    except ValueError as error:
        raise CommandError(str(error).replace("with split=", "with --split")) from error


def _is_folder(path: str) -> bool:
    return files.is_folder(absolute(path))


def _files(path: str) -> Iterator[str]:
    """Those nearest the top come first."""
    if not _is_folder(path):
        yield from find_files(path, ".*", "files", are_shards=False)
        return
    if is_url(path):
        objects = [url for url in files.descendants(path) if not os.path.basename(url).startswith(LITTER)]
        yield from sorted(objects, key=lambda url: url.count("/"))
        return
    folders, seen = collections.deque([absolute(path)]), set()
    while folders:
        if (folder := os.path.realpath(folders.popleft())) in seen:
            continue
        seen.add(folder)
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(LITTER):
                    continue
                if os.path.isdir(entry):
                    folders.append(entry.path)
                elif os.path.isfile(entry):
                    yield entry.path


def _is_nemos(file: str) -> bool:
    """Its manifests are JSON Lines, but are named .json."""
    with files.open(file, "rb") as opened:
        return b'"audio_filepath"' in opened.readline(1 << 16)


def _listed_reader(file: str) -> Any:
    """By the endings that come up most near the list's start."""
    with files.open(file, "rb") as opened:
        start = opened.read(1 << 16).replace(b"\0", b"").decode("latin1")  # Endings are ASCII, also in UTF-16.
    endings = collections.Counter(re.findall(r"\.\w+", start.lower()))
    kinds: dict[Any, tuple[str, ...]] = {
        readers.FileList: EXTENSIONS,
        _sounds: _audio.EXTENSIONS,
        _videos: _video.EXTENSIONS,
    }
    return max(kinds, key=lambda reader: sum(endings[each] for each in kinds[reader]))


def _folder_or_files(path: str, endings: tuple[str, ...]) -> str | list[str]:
    return path if _is_folder(path) else find_files(path, _endings(endings), "files", are_shards=False)


def _images(path: str, first: str) -> Any:
    found = _folder_or_files(path, EXTENSIONS)
    return readers.ImageFolder(found) if isinstance(found, str) else readers.External(found)


def _videos(path: str | list[str], root: str | None = None) -> Any:
    return readers.Video(path, CLIP_LENGTH, stride=CLIP_STRIDE, root=root)


def _sounds(lists: list[str], root: str | None) -> Any:
    """What cannot be labels may be transcripts."""
    try:
        return readers.Audio(lists, root=root)
    except ValueError:
        return readers.Audio(lists, root=root, transcripts=True)


def _counted(kind: Callable[..., Any], path: str, **options: Any) -> Any:
    reader = kind(path, **options)
    return kind(path, counts="scan", **options) if reader._is_uncounted else reader


def _webdataset(path: str, first: str) -> Any:
    """A sample that lacks its image is then a bad sample, rather than the end."""
    try:
        with files.open(first, "rb") as file, tarfile.open(fileobj=file) as tar:
            parts = {os.path.basename(member.name).partition(".")[2].lower() for member in islice(tar, VOTERS)}
    except (tarfile.TarError, EOFError, zlib.error):
        parts = set()  # The reader will say what is wrong.
    target = next((part for part in ("cls", "txt", "json") if part in parts), None)
    return _counted(readers.WebDataset, path, target=target, on_missing="empty")


def _tfrecords(path: str, first: str) -> Any:
    copy, record = files.copy_of(first), b""
    opener: Callable[[str], Any] = unpacking.opener_of(copy) or partial(open, mode="rb")
    with contextlib.suppress(OSError, EOFError, zlib.error), opener(copy.path) as file:
        record = file.read(min(int.from_bytes(file.read(12)[:8], "little"), _MOST_RECORD_BYTES))

    def has_labels(features: dict[str, str]) -> bool:
        return any(name.encode() in record for name in (features["label"], _tfrecord._text_feature(features)))

    if has_labels(_tfrecord._CLASSIFICATION):
        return _counted(readers.TFRecord, path)
    labels = {} if has_labels(_tfrecord._DETECTION) else {"label": None}
    if _tfrecord._DETECTION["xmin"].encode() in record:
        return _counted(readers.TFRecord, path, boxes=True, features=labels)
    return _counted(readers.TFRecord, path, features={"label": None})


def _lmdb(path: str, first: str) -> Any:
    try:
        return readers.CaffeLMDB(path)
    except ValueError as error:
        if "Caffe2LMDB" not in str(error):
            raise
    return readers.Caffe2LMDB(path)


def _parquet(path: str, first: str) -> Any:
    from torch_rocal.readers._parquet_files import open_file, partition_keys

    has_labels = {"label", "labels"} & {*open_file(first).schema_arrow.names, *partition_keys([first])[0]}
    return readers.Parquet(path, target="label" if has_labels else None)


def _arrays(path: str, first: str) -> Any:
    """They are taken for images if the first has three dimensions, and one of the outer ones could count channels."""
    try:
        with files.open(first, "rb") as file:
            shape = read_header(file).shape
    except NpyError:
        shape = ()
    layouts = {"HWC": shape[-1], "CHW": shape[0]} if len(shape) == 3 else {}
    return readers.Numpy(path, layout=next((name for name, side in layouts.items() if side in (1, 3, 4)), None))


def _can_draw_masks() -> bool:
    if not (found := find_spec("pycocotools")):
        warnings.warn("the masks are left out, since pycocotools is not installed", stacklevel=1)
    return bool(found)


@naming_split()
def _yolo(path: str, split: str | None) -> Any:
    """With any masks and keypoints. A mirror exchanges no keypoints if nothing tells their sides."""
    layout = _yolo_layout.describe(absolute(path), split, None)
    options: dict[str, Any] = {"keypoints": bool(layout.point_shape)}
    if layout.point_shape and layout.flip_pairs is None and not layout.point_names:
        options["flip_pairs"] = []
    reader = readers.Yolo(path, split, **options)
    if reader._index["has_polygons"] and _can_draw_masks():
        return readers.Yolo(path, split, masks=True, **options)
    return reader


def _coco(file: str, root: str | None) -> Any:
    if not files.size_of(file):
        raise CommandError(f"{file} is empty")
    with files.open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as text:
        masks = bool(re.search(rb'"segmentation"\s*:\s*(\{|\[\s*\[)', text))
        keypoints = bool(re.search(rb'"keypoints"\s*:\s*\[\s*[-\d]', text))
    masks = masks and _can_draw_masks()
    folder, name = folder_of(file), os.path.basename(file)
    reader = readers.Coco(root or folder, file, masks, keypoints)
    if root is not None:
        return reader
    split = os.path.splitext(name)[0].rpartition("_")[2]
    below = (split, f"images/{split}", "images", "data")
    places = [place for top in (folder, parent_of(folder)) for place in (top, *(under(top, each) for each in below))]
    names = [reader._names[number] for number in range(min(len(reader), 100))]
    counts = [sum(exist_near(file, [locate(place, name) for name in names], files.is_file)) for place in places]
    if not max(counts):
        raise CommandError(f"the images of {file}, such as {names[0]}, are not near it; name their folder with --root")
    root = signed_near(file, places[counts.index(max(counts))])
    return reader if root == folder else readers.Coco(root, file, masks, keypoints)


def _endings(endings: tuple[str, ...]) -> str:
    return f".*({'|'.join(map(re.escape, endings))})"


# By the names of their files. Each takes the path and the first such file.
FORMATS: dict[str, Callable[[str, str], Any]] = {
    _endings(EXTENSIONS): _images,
    _endings(_video.EXTENSIONS): lambda path, first: _videos(_folder_or_files(path, _video.EXTENSIONS)),
    _endings(_audio.EXTENSIONS): lambda path, first: readers.Audio(_folder_or_files(path, _audio.EXTENSIONS)),
    rf".*\.(tgz|tar{COMPRESSED})": _webdataset,
    rf".*\.rec{COMPRESSED}": lambda path, first: _counted(readers.RecordIO, path),
    r".*\.(parquet|parq|pq)": _parquet,
    _tfrecord._NAMES: _tfrecords,
    r"data\.mdb|.*(?<!lock)\.l?mdb": _lmdb,
    r"(data_batch_\d|test_batch)\.bin": lambda path, first: readers.Cifar10(path),
    r".*\.npy": _arrays,
}
