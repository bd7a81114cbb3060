"""Where a YOLO dataset has its images, labels and names, as Ultralytics, Darknet and annotation tools save them."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

from torch_rocal._io import files
from torch_rocal._io.outages import Refusal
from torch_rocal._io.urls import Url, is_url, is_web, parent_of, under
from torch_rocal.readers._accents import spellings
from torch_rocal.readers._cache import Scan
from torch_rocal.readers._extras import require
from torch_rocal.readers._image_folder import EXTENSIONS, files_under
from torch_rocal.readers._nearby import exist_near, signed_near
from torch_rocal.readers._paths import SPLIT, absolute

Item = TypeVar("Item")

_SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_DESCRIPTIONS = ("data.yaml", "dataset.yaml", "data.yml", "obj.data")
_NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels", *_DESCRIPTIONS[:3])
_IMAGE_FOLDER = re.compile(r"(.*/)(?:images|JPEGImages)(/.*)", re.DOTALL)
_PATHS_TRIED = 32
_DESCRIPTION_ENDINGS = (".yaml", ".yml", ".data")
_NAMES_KEY = re.compile(r"^\s*(names|nc)\s*[:=]", re.MULTILINE)
_LABEL_LINE = re.compile(r'^[ \t"]*[\d.e+]+([ \t,;"]+[\d.e+-]+){4}', re.MULTILINE)


@dataclasses.dataclass
class Layout:
    sources: list[str]  # Folders of images, and lists of them.
    labels: str | None = None  # Their folder, if the user names it.
    origin: str = ""  # The path that the user names, which may be signed.
    names: list[str] = dataclasses.field(default_factory=list)  # Of the classes, if those are known.
    point_shape: tuple[int, int] | None = None
    point_names: dict[int, list[str]] = dataclasses.field(default_factory=dict)  # By class.
    flip_pairs: list[tuple[int, int]] | None = None

    def images(self, scan: Scan) -> dict[str, list[str]]:
        """For each, in order, the places where its label file may be."""
        found: dict[str, list[str]] = {}
        for source in self.sources:
            is_folder = files.is_folder(source)
            paths = files_under(source, EXTENSIONS, scan) if is_folder else _listed(source, self.origin, scan)
            if not paths:
                raise FileNotFoundError(f"{source} has no images")
            if is_folder:
                _check_one_split(source, paths)
            top = os.path.join(source, "") if is_folder else shared_folder(paths)
            found |= {path: self._label_places(path, top) for path in paths}
        return dict(sorted(found.items()))

    def _label_places(self, image: str, top: str) -> list[str]:
        beside = os.path.splitext(image)[0] + ".txt"
        if self.labels is not None:
            return [under(self.labels, name_below(top, beside))]
        parts = _IMAGE_FOLDER.fullmatch(beside)
        places = [f"{parts[1]}labels{parts[2]}", beside] if parts else [beside]
        return [signed_near(self.origin, place) for place in places]


def read_text(path: str) -> str:
    contents = files.read(path)
    try:
        return contents.decode(json.detect_encoding(contents))
    except UnicodeDecodeError as error:
        line = contents[: error.start].count(b"\n") + 1
        raise ValueError(f"{path}, line {line}: not {error.encoding} text; save it as UTF-8") from None


def shared_folder(paths: Sequence[str]) -> str:
    """With a slash at its end."""
    folders = zip(min(paths).split("/")[:-1], max(paths).split("/")[:-1], strict=False)
    return "".join(f"{name}/" for name, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], folders))


def name_below(folder: str, path: str) -> str:
    """As `under` takes it."""
    return unquote(path.removeprefix(folder)) if is_web(path) else path.removeprefix(folder)


def describe(path: str, split: str | None, labels: str | None) -> Layout:
    if not files.exists(path):
        raise FileNotFoundError(f"{path} does not exist")
    if labels is not None and not is_web(labels) and not files.is_folder(labels):
        raise FileNotFoundError(f"the labels {labels} are not a folder")
    if files.is_folder(path):
        path = _first_of([os.path.join(path, name) for name in _DESCRIPTIONS], path) or path
    if path.lower().endswith(_DESCRIPTION_ENDINGS) and files.is_file(path):
        entries = _entries(path)
        layout = _classes(path, entries)
        return dataclasses.replace(layout, sources=_sources(path, entries, split), labels=labels, origin=path)
    source = path if split is None else _split_folder(path, split)
    return dataclasses.replace(_classes_near(source, labels), sources=[source], labels=labels, origin=path)


def is_dataset(path: str, images: Sequence[str] = ()) -> bool:
    """Whether it is a description, or a folder with one, or has images with label files. A folder needs some `images`.

    Text files beside the images may be captions, so only those with a class and coordinates count.
    """
    with contextlib.suppress(
        FileNotFoundError, ValueError, Refusal
    ):  # A login that may not list is refused what is missing.
        if files.is_folder(path):
            if any(_NAMES_KEY.search(text) for text in _texts([under(path, name) for name in _DESCRIPTIONS], path)):
                return True
        elif path.lower().endswith(_DESCRIPTION_ENDINGS):
            return True
        elif path.lower().endswith(".txt"):
            listed = _spread(_paths_in(path))
            is_bare = listed and all(line.lower().endswith(EXTENSIONS) for line in listed)
            images = _found(listed, _bases(path), path) if is_bare else ()
        else:
            return False
        places = [place for image in _spread(images) for place in Layout([])._label_places(image, "")]
        return any(map(_LABEL_LINE.search, _texts(places, path)))
    return False


def _texts(paths: list[str], origin: str) -> Iterator[str]:
    """Of those that are files."""
    for path in itertools.compress(paths, exist_near(origin, paths, files.is_file)):
        yield read_text(signed_near(origin, path))


def _spread(items: Sequence[Item]) -> list[Item]:
    return list(items[:: -(-len(items) // _PATHS_TRIED) or 1])


def checked_shape(shape: Any, name: str) -> tuple[int, int]:
    sides = [str(each) for each in shape] if isinstance(shape, list | tuple) else []
    if len(sides) != 2 or not sides[0].isdecimal() or not int(sides[0]) or sides[1] not in ("2", "3"):
        raise ValueError(f"{name} must be the count of keypoints, and then 2 or 3, not {shape!r}")
    return int(sides[0]), int(sides[1])


def _entries(file: str) -> dict[str, Any]:
    """Every value stays text, so that a class may be named "no" or "007"."""
    text = read_text(file)
    if file.lower().endswith(".data"):
        return dict(re.findall(r"^\s*(\w+)\s*=[^\S\n]*(.*?)\s*$", "\n".join(text.splitlines()), re.MULTILINE))
    yaml = require("yaml", "coco")
    try:
        entries = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)  # The whole message would quote the line, with any signed URL.
        cause = f"{error.problem}, on line {mark.line + 1}" if mark else error
        raise ValueError(f"{file} is not valid YAML: {cause}") from None
    if not isinstance(entries, dict):
        raise ValueError(f'{file} must have keys such as "train" and "names"')
    return {key: value for key, value in entries.items() if value not in ("", "null", "~")}


def _spellings(split: str) -> Sequence[str]:
    return [split, *next((names for names in _SPLITS.values() if split in names), ())]


def _sources(file: str, entries: dict[str, Any], split: str | None) -> list[str]:
    present = [key for key in entries if SPLIT.fullmatch(key.lower()) and entries[key]]
    keys = present if split is None else [key for key in entries if key.lower() in _spellings(split.lower())]
    if len(keys) != 1:
        raise ValueError(f"{file} has the splits {present}; choose one with split=" + f", not {split!r}" * bool(split))
    given, root = entries[keys[0]], str(entries.get("path", "")).replace("\\", "/")
    folder, *others = _bases(file)
    bases = [under(base, root) for base in (folder, *others)] * bool(root)
    bases += [folder, *[under(folder, os.path.basename(root.rstrip("/")))] * bool(root), *others]
    return [_found([str(each)], bases, file)[0] for each in (given if isinstance(given, list) else [given])]


def _split_folder(folder: str, split: str) -> str:
    forms = ("images/{}", "{}/images", "{}", "{}.txt")
    places = [os.path.join(folder, form.format(name)) for form in forms for name in _spellings(split)]
    if found := _first_of(places, folder):
        return found
    raise FileNotFoundError(f"{folder} has no split {split!r}, as {', '.join(form.format(split) for form in forms)}")


def _check_one_split(folder: str, images: list[str]) -> None:
    inner = {os.path.dirname(image) for image in images}
    splits = {word for each in inner for word in SPLIT.findall(each.removeprefix(folder.rstrip("/")).lower())}
    if len(splits) > 1:
        raise ValueError(f"{folder} has the splits {sorted(splits)}; choose one with split=")


def _classes(file: str, entries: dict[str, Any]) -> Layout:
    """All that a YAML or a .data file says of them."""
    names, count = entries.get("names") or [], str(entries.get("nc", entries.get("classes", "")))
    if isinstance(names, str):
        names = _names_in(_found([names], _bases(file), file)[0])
    elif isinstance(names, dict):
        if names.keys() != set(map(str, range(len(names)))):
            raise ValueError(f'{file}: the keys of "names" must count from 0 to {len(names) - 1}')
        names = [names[str(number)] for number in range(len(names))]
    if count and (not count.isdecimal() or len(names) not in (0, int(count))):
        raise ValueError(f"{file} counts {count} classes, but names {len(names)}")
    layout = Layout([], names=list(map(str, names or range(int(count or 0)))))
    if "kpt_shape" in entries:
        layout.point_shape = checked_shape(entries["kpt_shape"], f'{file}: "kpt_shape"')
        places, order = list(map(str, range(layout.point_shape[0]))), entries.get("flip_idx")
        if order and (sorted(map(str, order)) != sorted(places) or [order[int(each)] for each in order] != places):
            raise ValueError(f'{file}: "flip_idx" must exchange pairs among the keypoints 0 to {places[-1]}')
        layout.flip_pairs = (
            [(place, int(twin)) for place, twin in enumerate(order) if place < int(twin)] if order else None
        )
        given = entries.get("kpt_names")
        for key, points in given.items() if isinstance(given, dict) else ():
            if not key.isdecimal() or not isinstance(points, list) or len(points) != len(places):
                raise ValueError(f'{file}: "kpt_names" must have {len(places)} names for each number of a class')
            layout.point_names[int(key)] = points
    return layout


def _classes_near(source: str, labels: str | None) -> Layout:
    """Annotation tools put the names among the label files, or up to two folders above the images."""
    folder = source.rstrip("/") if files.is_folder(source) else os.path.dirname(source)
    inner = labels or os.path.dirname(Layout([])._label_places(f"{folder}/image", "")[0])
    above = [folder, parent_of(folder), parent_of(parent_of(folder))]
    file = _first_of(
        [under(each, name) for each in (inner, f"{folder}/labels", *above) for name in _NAME_FILES], source
    )
    if file is not None and file.endswith(_DESCRIPTIONS):
        return _classes(file, _entries(file))
    return Layout([], names=_names_in(file) if file else [])


def _listed(file: str, origin: str, scan: Scan) -> list[str]:
    scan.watch(file)
    paths = _paths_in(file)
    return paths and _found(paths, _bases(file), file, origin)


def _paths_in(file: str) -> list[str]:
    return [line for line in _lines(file) if line and not line.startswith("#")]


def _names_in(file: str) -> list[str]:
    names = [line for line in _lines(file) if not line.startswith("# ")]
    if "" in names:
        message = f"{file} has an empty line, which is taken for class {names.index('')}, as Darknet takes it"
        warnings.warn(f"{message}; remove the line, or give that class a name", stacklevel=1)
    return names


def _lines(file: str) -> list[str]:
    """Without what a spreadsheet or Windows' Explorer adds: quotes around a line, or a separator after each."""
    lines = [line.strip() for line in read_text(file).rstrip().splitlines()]
    if all(line.endswith((",", ";")) for line in lines if line):
        lines = [line.rstrip(",;") for line in lines]
    return [line[1:-1] if len(line) > 2 and line[0] == line[-1] == '"' else line for line in lines]


def _bases(file: str) -> list[str]:
    """What the paths in a file may count from. Darknet's do from the folder that it runs in."""
    folder = os.path.dirname(file)
    return [folder, parent_of(folder), *[absolute("")] * (not is_url(file))]


def _found(paths: list[str], bases: list[str], file: str, origin: str = "") -> list[str]:
    """Reads all paths in the one way that finds the most, since a dataset has often moved since they were written.

    That may leave out their first folders, but never the only ones that name a split. `origin` signs them, if
    that is not the file itself.
    """
    if signed := next((Url(path) for path in paths if is_web(path) and Url(path).query), None):
        raise ValueError(f"{file} names {signed} with a query; give the reader a signature for many objects instead")
    parts = [path.replace("\\", "/").removeprefix("./").split("/") for path in paths]

    def read(own: list[str], skipped: int, base: str) -> str:
        has_split = [any(SPLIT.search(name.lower()) for name in each) for each in (own[:skipped], own[skipped:])]
        is_there = not own[0] and not is_url(base) and os.path.exists("/".join(own))
        keeps_all = skipped >= len(own) or has_split == [True, False] or is_there
        return under(base, "/".join(own if keeps_all else own[skipped:]))

    def places(own: list[str], way: tuple[int, str]) -> list[str]:
        return [read(each.split("/"), *way) for each in spellings("/".join(own))]

    tried, origin = _spread(parts), origin or file
    ways = [(skipped, base) for base in bases for skipped in range(max(map(len, tried)))]
    counts = [sum(exist_near(origin, [place for own in tried for place in places(own, way)])) for way in ways]
    if not max(counts):
        hint = "; a web server has no folders, so each split must be a list of images" * (
            is_web(file) and not os.path.splitext(paths[0])[1]
        )
        raise FileNotFoundError(f"{file} names {paths[0]}, which is neither there nor near that file{hint}")
    best = ways[counts.index(max(counts))]
    choices = [places(own, best) for own in parts]
    unsure = [place for own in choices if len(own) > 1 for place in own]
    there = set(itertools.compress(unsure, exist_near(origin, unsure)))
    return [signed_near(origin, next(filter(there.__contains__, own), own[0])) for own in choices]


def _first_of(paths: list[str], origin: str) -> str | None:
    return next((signed_near(origin, path) for path in itertools.compress(paths, exist_near(origin, paths))), None)
