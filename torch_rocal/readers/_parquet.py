"""Images in Parquet files, as Hugging Face's datasets and img2dataset hold them."""

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._codecs.inputs import Inputs, Names
from torch_rocal._codecs.stamps import stamp_of
from torch_rocal._io.files import check_root, listing_once
from torch_rocal._io.urls import is_url, shown_all
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal.readers._arrow import Leaf, arrow, leaves, number_type
from torch_rocal.readers._base import Numbering, Reading, Stored
from torch_rocal.readers._blocks import Blocks, Indices, windowed_order
from torch_rocal.readers._columns import NO_LABEL, Columns
from torch_rocal.readers._parquet_annotations import Annotations, needs_targets
from torch_rocal.readers._parquet_classes import label_leaf, merged_classes, number_classes
from torch_rocal.readers._parquet_files import find_tables, open_file, partition_keys
from torch_rocal.readers._parquet_index import Index
from torch_rocal.readers._parquet_layout import Header, choose_columns, has_images
from torch_rocal.readers._parquet_rows import Rows, gather_rows
from torch_rocal.readers._paths import PathLike, absolute
from torch_rocal.readers._row_groups import RowGroup, Store, Table


class Parquet(Stored):
    """A column of images, and its targets. The keys of a partitioned table's `key=value` folders are columns too.

    A row group can only be read whole. So shuffling takes the groups in a random order, and shuffles the rows within
    each window of them. Each rank reads only its own groups. A sampler that jumps between groups reads them again and
    again, and warns.

    The rows that img2dataset writes for failed downloads are no samples. Any other row without an image is a bad
    sample, and so are one whose label is null and those of a group that cannot be read. A file without rows is refused,
    and so is a folder with partitions of several splits.

    Boxes and masks follow a transform that may move pixels. Boxes are found by names such as `bbox`, `boxes` and
    `bbox_xyxy`, or by fields such as `xmin` to `ymax`, and a column of images gives a `Mask`. For polygons and
    keypoints, with names such as `segmentation` and `keypoints`, it raises and gives the `target` that leaves them out.
    Without such a transform, `box_format` or `box_units`, the targets come as stored, except that a column of Hugging
    Face's `Image` always gives masks.

    Args:
        path: A file, a folder of .parquet files or partitions, a pattern with braces or wildcards, or a list of those.
            Each may be a URL.
        transform: Applied to each batch of images, and to their boxes and masks.
        image: The column of bytes, of paths or of Hugging Face's `Image`, or of lists of one. By default the only one.
            A URL in it is fetched only from the store of `root`.
        target: The target's column, or a field such as "objects.bbox". Several give a dict, and None the label -1.
            "label" also finds "labels". Numbers become tensors, a column of images masks, and anything else a list.
        root: Where relative paths start. By default the folder of the file, or of its partitions.
        classes: The names of the classes, in the order of their labels. A target of names then gives those labels. By
            default they are the names of Hugging Face's `ClassLabel`.
        box_format: How the target's boxes are stored: "XYXY", "XYWH", "CXCYWH" or "YXYX". It is needed if no name tells
            that. The target is then a dict of "boxes" (XYXY, in pixels), "labels" and its other fields, of which "area"
            follows the transform too. This needs torchvision.
        box_units: "pixels", or "fractions" of the image's sides. By default pixels, and a row is then a bad sample if
            its boxes lie within one pixel, or if its `width` and `height` are not its image's.
        apply_exif_orientation: Whether photos are turned upright. By default those of Hugging Face's `Image` are, as
            `datasets` shows them, unless only the stored photo fits the row's masks, or the `width` and `height` beside
            its boxes.
        window_bytes: How much is shuffled together. Each process holds twice that in ordinary memory, outside the
            loader's `memory_limit`. From a store it holds three times that while one window gives way to the next.

    Attributes:
        classes: The names of the classes, merged by name if the files differ; empty if nothing gives them.
        class_to_idx: The label of each name.
    """

    _has_own_order = True

    @listing_once()
    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        image: str | None = None,
        target: str | Sequence[str] | None = "label",
        root: PathLike | None = None,
        classes: Sequence[str] | None = None,
        box_format: str | None = None,
        box_units: str | None = None,
        apply_exif_orientation: bool | None = None,
        window_bytes: int = 512 << 20,
    ) -> None:
        if operator.index(window_bytes) < 1:
            raise ValueError(f"window_bytes must be positive, not {window_bytes}")
        self.path, self.transform, self._window_bytes = path, transform, int(window_bytes)
        files, folder = find_tables(path), None if root is None else absolute(root)
        self._is_remote = any(map(is_url, files))
        if folder is not None:
            check_root(folder)
            if self._is_remote and not is_url(folder):
                raise ValueError(f"{shown_all(path)} lies in a store, so it may not name local files under a root")
        statuses, keys = [None if is_url(file) else stamp_of(file) for file in files], partition_keys(files)
        with open_file(files[0]) as first:
            header = Header(files[0], first.schema_arrow, keys[0])
        layout = choose_columns(header, image, target)
        self._index = index = Index(files, keys, layout)
        if not len(index):
            raise ValueError(f"{shown_all(path)} has no images, only the rows of {len(index.failed)} failed downloads")

        targets = {name: leaves(name, index.kinds[name]) for name in layout.targets}
        found = {name: leaf for own in targets.values() for name, leaf in own.items()}
        self.classes, labels = number_classes(files, index.class_names, found, classes)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        masks = [name for name, leaf in found.items() if has_images(header, name, leaf, folder)]
        if folder is not None and all(map(header.has_only_bytes, [layout.image, *masks])):
            raise ValueError(f"root is for images that are given by paths, but {layout.image!r} can hold only bytes")
        label = label_leaf(found)
        self._label_name = label or self._label_name
        self._other_classes = {
            name: names for name in found if name != label and (names := merged_classes(name, files, index.class_names))
        }
        for own in targets.values():  # Names that `classes` numbers arrive as numbers.
            if label in own and self.classes:
                own[label] = Leaf(arrow().int64(), own[label].depth)
        self._annotations = Annotations(targets, masks, label, box_format, box_units)
        self._has_spatial_targets = bool(self._annotations)
        self._always_follows = bool(box_format or box_units) or any(map(header.is_hugging_faces_image, masks))
        self._is_upright = header.is_hugging_faces_image(layout.image)
        self._heeds_sizes = self._is_upright and apply_exif_orientation is None and bool(self._annotations)
        if apply_exif_orientation is not None:
            self._is_upright = bool(apply_exif_orientation)

        tables = [Table(*own, folder) for own in zip(files, statuses, keys, labels, strict=True)]
        dtypes = {name: _dtype(own.get(name)) for name, own in targets.items()}
        self._store = Store(tables, index, layout, dtypes, reads_sizes=bool(self._annotations))
        self._own_blocks: tuple[int, Blocks[RowGroup]] | None = None  # Those of a process that reads by sample.
        self._follows()  # Refuses at once what cannot.

    def __repr__(self) -> str:
        failed = f", without {len(self._index.failed)} failed downloads" if len(self._index.failed) else ""
        return (
            f"Parquet({shown_all(self.path)!r}: {len(self)} images in {len(self._index.starts) - 1} row groups{failed})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own_blocks": None}

    @property
    def _works_by_sample(self) -> str | None:  # type: ignore[override]
        return "its targets are boxes or masks" if self._follows() else None

    def _follows(self) -> bool:
        """Whether the targets go through the transform, which may have been set or changed since it was last asked."""
        if not self._annotations or not (self._always_follows or needs_targets(self._own_transform())):
            return False
        self._annotations.check(self._own_transform())
        return True

    def _count(self) -> int:
        return len(self._index)

    def _shuffled(self, seed: int | None, epoch: int, step: int, windows: int = 1) -> Indices:
        samples = self._index.samples_of_rows()[self._shuffled_rows(seed, epoch, step, windows)]
        return samples[samples >= 0]

    def _shuffled_rows(self, seed: int | None, epoch: int, step: int, windows: int = 1) -> Indices:
        return windowed_order(
            self._index.starts, self._index.groups["bytes"], windows * self._window_bytes, seed, epoch
        )

    def _identity(self, index: int) -> str:
        return self._row_identity(int(self._index.rows_of(np.array(index))))

    def _row_identity(self, row: int) -> str:
        return f"{os.path.basename(self._row_name(row))}, windows of {self._window_bytes}"

    def _in_state_1(self) -> Numbering | None:
        if not len(self._index.failed):
            return None
        return Numbering(self._index.samples_of_rows(), self._row_identity, self._shuffled_rows)

    def _row_name(self, row: int) -> str:
        starts = self._index.starts
        group = int(starts.searchsorted(row, "right")) - 1
        return f"{self._store.table_of(group).path}, row {self._index.groups['first_row'][group] + row - starts[group]}"

    def _blocks(self) -> Blocks[RowGroup]:
        sizes = self._index.groups["bytes"]
        return Blocks(
            self._index.starts, sizes, 2 * self._window_bytes, self._store.load, repr(self), fetches=self._is_remote
        )

    def _start_reading(self) -> Reading:
        blocks = self._blocks()
        return Reading(functools.partial(self._batch, blocks), lambda each: blocks.expect(self._index.rows_of(each)))

    def _read(self, indices: Indices) -> tuple[Inputs, Columns]:
        return self._batch(self._blocks_of_process(), indices)

    def _blocks_of_process(self) -> Blocks[RowGroup]:
        if self._own_blocks is None or self._own_blocks[0] != os.getpid():
            self._own_blocks = os.getpid(), self._blocks()
        return self._own_blocks[1]

    def _batch(self, blocks: Blocks[RowGroup], indices: Indices) -> tuple[Inputs, Columns]:
        inputs, targets = self._gather(blocks, indices)
        for place in range(len(inputs) if self._heeds_sizes else 0):
            if stated := inputs.stated_size(place):
                with contextlib.suppress(DecodeError):  # The decoder will say so.
                    inputs.orient(place, stated)
        if self._store.layout.as_dict:
            return inputs, targets
        return inputs, next(iter(targets.values())) if targets else np.full(len(indices), NO_LABEL, np.int64)

    def _gather(self, blocks: Blocks[RowGroup], indices: Indices) -> tuple[Rows, dict[str, Any]]:
        rows = self._index.rows_of(indices)
        return gather_rows(blocks.get(rows), self._store.dtypes, Names(rows, self._row_name), upright=self._is_upright)

    def _sample(self, index: int) -> Any:
        if not self._follows():
            return super()._sample(index)
        inputs, columns = self._gather(self._blocks_of_process(), np.array([index]))
        source, name, stated = inputs.source(0), inputs.name(0), inputs.stated_size(0)
        row = {key: column[0] if isinstance(column, list) else column.item() for key, column in columns.items()}
        try:
            masks = self._annotations.masks(row, inputs.groups[0].table.folder, name, upright=self._is_upright)
            hints = [stated, *(mask.shape[:-3:-1] for mask in masks.values() if isinstance(mask, np.ndarray))]
            size = inputs.orient(0, next(filter(None, hints), None) if self._heeds_sizes else None)
            target = self._annotations.target(row, masks, size, stated)
        except ValueError as error:
            raise decode_error(name, str(error)) from None
        image, transform = EncodedImage(source, name, upright=bool(inputs.upright[0])), self._own_transform()
        if transform is not None:
            image, target = transform(image, target)
        is_one_mask = not self._store.layout.as_dict and masks.keys() == row.keys()
        return image, next(iter(target.values())) if is_one_mask else target


def _dtype(leaf: Leaf | None) -> str | None:
    return number_type(leaf.kind) if leaf is not None and not leaf.depth else None
