"""Images that a text file lists, with their labels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import Inputs
from torch_rocal._io.files import is_file
from torch_rocal._io.urls import shown_all
from torch_rocal.readers._base import Stored
from torch_rocal.readers._columns import Columns
from torch_rocal.readers._list_columns import Column, Kind
from torch_rocal.readers._list_index import list_folders as list_folders
from torch_rocal.readers._list_index import open_lists, targets_at
from torch_rocal.readers._list_parser import Syntax
from torch_rocal.readers._paths import PathLike, as_list

_IMAGES = Kind("images", "jpe?g|jpe|jfif|png|p[pgbn]m|bmp|tiff?|webp|gif|avif|jp2|tga", "image|img|photo|picture")


class FileList(Stored):
    """The images that `path label` lines, a CSV file or JSON Lines name, in that order.

    Labels are whole numbers, which stay as they are, or names, which are numbered in sorted order. In a list of paths
    alone, every label is -1. The arguments after `captions` are needed only where an error asks for one.

    Args:
        path: The list, or several that are read one after the other.
        root: The folder that relative paths start from; by default, each list's own.
        transform: Applied to each batch of images.
        classes: The names in the order of their labels, such as the training list's `classes`.
        captions: Whether the targets are texts, of which a batch has a list. By default they are if a header says so.
        columns: Where the path and the label are: names in the header or numbers from 0, and None for no label.
        header: Whether the first row names the columns.
        delimiter: The character between columns. A space stands for any run of spaces and tabs.
        encoding: That of lists with no byte-order mark, if it is not UTF-8.

    Attributes:
        classes: The names of the classes; empty unless the labels are names.
        class_to_idx: The label of each name.
        targets: The label of each sample, as an array; or its caption.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        root: PathLike | None = None,
        *,
        transform: Callable[[Any], Any] | None = None,
        classes: Sequence[str] | None = None,
        captions: bool | None = None,
        columns: tuple[Column, Column | None] | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
    ) -> None:
        if callable(root):  # Most readers have their transform in this place.
            raise TypeError(f"root must be a folder, not {type(root).__name__}; a transform goes in transform=")
        self.path, self.root, self.transform = path, root, transform
        files, syntax = as_list(path, "path"), Syntax(columns, header, delimiter, encoding)
        for file in files:
            if not is_file(file):
                raise FileNotFoundError(f"{file} is not a file; FileList takes a text file that lists images")
        self._paths, self.targets, self.classes, _ = open_lists("list", _IMAGES, files, root, syntax, classes, captions)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def _count(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return f"FileList({shown_all(self.path)!r}: {len(self)} images)"

    def _read(self, indices: NDArray[np.int64]) -> tuple[Inputs, Columns]:
        return self._paths.inputs(indices), targets_at(self.targets, indices)
