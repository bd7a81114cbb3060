"""Images in a folder for each class."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._decode.inputs import Inputs
from torch_rocal.readers._base import Stored
from torch_rocal.readers._paths import Paths

PathLike = str | os.PathLike[str]

EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")  # Torchvision's.
_LITTER = ("._", "__MACOSX", ".ipynb_checkpoints")


class ImageFolder(Stored):
    """The images under `root/<class>/`, with the classes, order and labels of torchvision's `ImageFolder`.

    A folder without subfolders is a single class. Several roots are read one after the other, and their classes are
    matched by name.

    Args:
        root: A folder, or a list of them.
        transform: Applied to each batch of images.
        extensions: The endings of the files to take, in any letter case. Formats are told by content.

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
        extensions: Sequence[str] = EXTENSIONS,
    ) -> None:
        self.root = root
        self.transform = transform
        roots = [root] if isinstance(root, str | os.PathLike) else list(root)
        if not roots:
            raise ValueError("root is an empty list")
        endings = tuple(ending.lower() for ending in ([extensions] if isinstance(extensions, str) else extensions))
        # Absolute, so that a later change of directory does no harm.
        folders = [os.path.join(os.getcwd(), os.path.expanduser(folder)) for folder in roots]
        groups = [group for folder in folders for group in _index(folder, endings)]

        self.classes = sorted({name for name, _, _ in groups})
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        labels = np.array([self.class_to_idx[name] for name, _, _ in groups], np.int64)
        self.targets = labels.repeat([count for _, count, _ in groups])
        self._paths = Paths([packed for _, _, packed in groups])

    def _count(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return f"ImageFolder({self.root!r}: {len(self)} images in {len(self.classes)} classes)"

    def _read(self, indices: NDArray[np.int64]) -> tuple[Inputs, NDArray[np.int64]]:
        return self._paths.inputs(indices), np.asarray(self.targets)[indices]


def _index(root: str, endings: tuple[str, ...]) -> Iterator[tuple[str, int, bytes]]:
    """For each folder with images, in order: its class, their count and their packed paths."""
    subfolders, loose = _list(root, endings)
    if not subfolders:
        if not loose:
            raise FileNotFoundError(f"{root} has no subfolders and no files that end in {', '.join(endings)}")
        yield os.path.basename(os.path.normpath(root)), len(loose), Paths.pack(root, loose)
    elif loose:
        message = f"{root} has class folders, so the {len(loose)} images beside them have no class and are left out"
        warnings.warn(message, stacklevel=2)
    for name in subfolders:
        found = sorted(_walk(os.path.join(root, name), endings, frozenset([_identity(root)])))
        if not found:
            raise FileNotFoundError(f"the class folder {os.path.join(root, name)} has no {', '.join(endings)} files")
        for folder, names in found:
            yield name, len(names), Paths.pack(folder, names)


def _walk(folder: str, endings: tuple[str, ...], above: frozenset[tuple[int, int]]) -> Iterator[tuple[str, list[str]]]:
    """Follows links, but not back to a folder that it is already inside."""
    identity = _identity(folder)
    if identity in above:
        return
    subfolders, names = _list(folder, endings)
    if names:
        yield folder, names
    for name in subfolders:
        yield from _walk(os.path.join(folder, name), endings, above | {identity})


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _list(folder: str, endings: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The names of the subfolders and of the images, sorted."""
    subfolders, images = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.startswith(_LITTER):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                subfolders.append(name)
            elif name.lower().endswith(endings):
                images.append(name)
    return sorted(subfolders), sorted(images)
