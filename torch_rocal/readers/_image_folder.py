"""Images in a folder for each class."""

import collections
import errno
import functools
import mimetypes
import os
import stat
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import Inputs
from torch_rocal._io.files import descendants
from torch_rocal._io.urls import is_url, shown_all, split
from torch_rocal._keys import shuffled
from torch_rocal.readers._base import Numbering, Stored
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._paths import LITTER, PathLike, Paths, Texts, as_list, pack

TORCHVISIONS_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_NOT_IN_STATE_1 = (".jpe", ".jfif", ".gif", ".avif", ".jp2", ".pbm", ".pnm", ".tga")
EXTENSIONS = (*TORCHVISIONS_EXTENSIONS, *_NOT_IN_STATE_1)


class ImageFolder(Stored):
    """The images under `root/<class>/`, with the classes, order and labels of torchvision's `ImageFolder`.

    A folder without subfolders is a single class. Several roots are read one after the other, and their classes are
    matched by name. An animation gives its first frame.

    Links are followed, but not in loops. `._*`, `.DS_Store`, `__MACOSX` and `.ipynb_checkpoints` are left out. A link
    that leads nowhere raises, since it may be a folder of samples. If it is named like an image, it is a bad sample
    instead. Images beside the class folders have no class, and are left out with a warning. If they are at least as
    many as the others, the folder is refused. The folders of `Audio`, `Video` and `FrameSequence` follow the same
    rules.

    Args:
        root: A folder, or a list of them.
        transform: Applied to each batch of images.
        extensions: The endings of the files to take, in any letter case. A file's format is told by its contents. The
            default is torchvision's .jpg, .jpeg, .png, .ppm, .bmp, .pgm, .tif, .tiff and .webp, and also .jpe, .jfif,
            .gif, .avif, .jp2, .pbm, .pnm and .tga. Pillow opens HEIC only with a plug-in, so register one and name
            ".heic" to take those. `FrameSequence` by default takes only torchvision's endings, since a GIF among frames
            is usually a preview of them.

    Attributes:
        classes: The names of the classes, sorted.
        class_to_idx: The label of each name.
        targets: The label of each sample, as an array.
    """

    def __init__(
        self,
        root: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        extensions: Sequence[str] | None = None,
    ) -> None:
        self.root = root
        self.transform = transform
        self._has_default_endings = extensions is None
        endings = EXTENSIONS if extensions is None else extensions
        self._paths, self.targets, self.classes = class_folders(as_list(root, "root"), endings, "images")
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def _count(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return f"ImageFolder({shown_all(self.root)!r}: {len(self)} images in {len(self.classes)} classes)"

    def _read(self, indices: NDArray[np.int64]) -> tuple[Inputs, NDArray[np.int64]]:
        return self._paths.inputs(indices), np.asarray(self.targets)[indices]

    def _in_state_1(self) -> Numbering | None:
        return numbering_without(_NOT_IN_STATE_1, self, self._paths) if self._has_default_endings else None


def numbering_without(endings: tuple[str, ...], reader: Stored, paths: Iterable[str]) -> Numbering | None:
    """The reader's samples, if it did not take files with those endings. None if it has no such file."""
    numbers = np.flatnonzero([not path.lower().endswith(endings) for path in paths])
    if len(numbers) == reader._count():
        return None
    return Numbering(
        numbers,
        lambda index: reader._identity(int(numbers[index])),
        lambda seed, epoch, step: shuffled(len(numbers), seed, epoch),
    )


def class_folders(roots: list[str], extensions: Sequence[str], kind: str) -> tuple[Paths, NDArray[np.int64], list[str]]:
    """The files, their labels, and the names of the classes. `kind` is what messages call the files."""
    endings = endings_of(extensions)
    index = cached("folder", roots, endings, lambda scan: index_folders(roots, endings, scan))
    classes, labels = classes_of(index, roots, kind)
    return Paths(index["paths"]), labels.repeat(index["counts"]), classes


def endings_of(extensions: Sequence[str]) -> tuple[str, ...]:
    return tuple(ending.lower() for ending in ([extensions] if isinstance(extensions, str) else extensions))


def classes_of(index: Arrays, roots: list[str], kind: str) -> tuple[list[str], NDArray[np.int64]]:
    """Their names, and the label of each folder that has files."""
    for folder, count in zip(roots, index["loose"].tolist(), strict=True):
        if count:
            message = f"{folder} has class folders, so the {count} {kind} beside them have no class and are left out"
            warnings.warn(message, stacklevel=4)
    groups = list(Texts(index["classes"]))
    labels = {name: label for label, name in enumerate(sorted(set(groups)))}
    return list(labels), np.array([labels[name] for name in groups], np.int64)


def index_folders(roots: list[str], endings: tuple[str, ...], scan: Scan) -> Arrays:
    """All paths; for each folder with images, its class and their count; and for each root, the images left out."""
    paths, classes, left_out = bytearray(), [], []
    counts: list[int] = []
    for root in roots:
        subfolders, loose = _list(root, endings, scan)
        if not subfolders and not loose:
            raise FileNotFoundError(f"{root} has no subfolders and no files that end in {', '.join(endings)}")
        left_out.append(len(loose) if subfolders else 0)
        first = len(counts)
        for name in subfolders or [os.path.basename(os.path.normpath(root))]:
            top = os.path.join(root, name)
            found = sorted(_walk(top, endings, frozenset([_identity(root)]), scan)) if subfolders else [(root, loose)]
            if not found:
                raise FileNotFoundError(f"the class folder {top} has no {', '.join(endings)} files")
            for folder, names in found:
                prefix = os.path.join(folder, "")
                paths += os.fsencode(prefix + f"\0{prefix}".join(names) + "\0")
                classes.append(name)
                counts.append(len(names))
                scan.advance(len(names))
        if left_out[-1] >= sum(counts[first:]):
            raise ValueError(
                f"{root} has {len(loose)} files of its own and only {sum(counts[first:])} in subfolders such as "
                f"{subfolders[0]}, so it may be one class or several; move the subfolders away, or the files into one"
            )
    numbers = {"counts": np.array(counts, np.int64), "loose": np.array(left_out, np.int64)}
    return {"paths": np.frombuffer(paths, np.uint8), "classes": pack(classes), **numbers}


def files_under(folder: str, endings: tuple[str, ...], scan: Scan) -> list[str]:
    """At any depth, sorted."""
    found = []
    for parent, names in sorted(_walk(folder, endings, frozenset(), scan)):
        found += [os.path.join(parent, name) for name in names]
        scan.advance(len(names))
    return found


def _walk(
    folder: str, endings: tuple[str, ...], above: frozenset[object], scan: Scan
) -> Iterator[tuple[str, list[str]]]:
    """Follows links, but not back to a folder that it is already inside."""
    identity = _identity(folder)
    if identity in above:
        return
    subfolders, names = _list(folder, endings, scan)
    if names:
        yield folder, names
    for name in subfolders:
        yield from _walk(os.path.join(folder, name), endings, above | {identity}, scan)


def _identity(folder: str) -> object:
    if is_url(folder):
        return folder.rstrip("/")
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _list(folder: str, endings: tuple[str, ...], scan: Scan) -> tuple[list[str], list[str]]:
    """The names of the subfolders and of the images, sorted."""
    if is_url(folder):
        inner, names = _listing(folder, scan)
        images = [name for name in names if name.lower().endswith(endings)]
        return tuple(sorted(name for name in each if not name.startswith(LITTER)) for each in (inner, images))  # type: ignore[return-value]
    subfolders, images = [], []
    scan.watch(folder)
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.startswith(LITTER):
                continue
            if _leads_to_a_folder(entry.path, endings, scan) if entry.is_symlink() else entry.is_dir():
                subfolders.append(name)
            elif name.lower().endswith(endings):
                images.append(name)
    return sorted(subfolders), sorted(images)


def _listing(folder: str, scan: Scan) -> tuple[set[str], list[str]]:
    """The names of a remote folder's subfolders and objects. All that lies under it is listed at once."""
    top = "/".join(split(folder)).rstrip("/")
    if top not in scan.listings:
        listings: dict[str, tuple[set[str], list[str]]] = collections.defaultdict(lambda: (set(), []))
        for url in descendants(top):
            parent, _, name = url.rpartition("/")
            listings[parent][1].append(name)
            while parent != top:
                parent, _, name = parent.rpartition("/")
                listings[parent][0].add(name)
        scan.listings |= {top: listings[top]} | listings
        scan.may_be_kept = False
    return scan.listings[top]


def _leads_to_a_folder(link: str, endings: tuple[str, ...], scan: Scan) -> bool:
    """A link to nowhere is an error, unless it is named like a file. If that is one of the samples, it is a bad one."""
    try:
        return stat.S_ISDIR(os.stat(link).st_mode)
    except OSError as error:
        is_a_file = link.lower().endswith(endings) or os.path.splitext(link)[1].lower() in _file_endings()
        if not is_a_file and error.errno != errno.ELOOP:
            raise type(error)(
                f"{link} is a link to {os.readlink(link)}, which cannot be reached ({error.strerror}) and may be a "
                "folder of samples; restore that, or remove the link"
            ) from None
    scan.watch(link)
    return False


@functools.cache
def _file_endings() -> set[str]:
    """Python's own, so that they are the same on every machine."""
    return {".md", *mimetypes.MimeTypes().types_map[True]}
