"""Takes the rows of a batch out of their row groups."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import IS_PATH, Inputs
from torch_rocal._codecs.pillow import is_turned_sideways, open_image
from torch_rocal._io.urls import is_url
from torch_rocal.readers._blocks import Indices
from torch_rocal.readers._parquet_annotations import Size
from torch_rocal.readers._parquet_classes import relabelled
from torch_rocal.readers._row_groups import RowGroup


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rows(Inputs):
    upright: NDArray[np.bool_]
    groups: NDArray[np.object_]  # Each sample's `RowGroup`.
    rows: Indices  # Its place in that.

    def file(self, index: int) -> str:
        return self.groups[index].unreadable or self.name(index)

    def stated_size(self, index: int) -> Size | None:
        sizes = self.groups[index].sizes
        return sizes[self.rows[index]] if sizes and all(sizes[self.rows[index]]) else None

    def orient(self, index: int, expected: Size | None) -> Size:
        """The size that the image will be decoded at. It is left as stored if only so it has the `expected` one."""
        with open_image(self.source(index), self.name(index)) as image:
            stored, is_sideways = image.size, self.upright[index] and is_turned_sideways(image)
        if is_sideways and expected == stored != stored[::-1]:
            self.upright[index] = is_sideways = False
        return stored[::-1] if is_sideways else stored


def gather_rows(
    found: Sequence[tuple[RowGroup, Indices, Indices]],
    dtypes: Mapping[str, str | None],
    names: Sequence[str],
    *,
    upright: bool,
) -> tuple[Rows, dict[str, Any]]:
    """The images, and a column for each target. `found` is what `Blocks.get` gives."""
    count = len(names)
    (addresses, lengths, own_rows), groups = np.empty((3, count), np.int64), np.empty(count, object)
    faults: dict[int, str] = {}
    targets: dict[str, Any] = {
        name: [None] * count if dtype is None else np.zeros(count, dtype) for name, dtype in dtypes.items()
    }
    for group, places, rows in found:
        # NumPy lets go of the GIL to pick rows of a table, and getting it back from the reading threads takes long.
        addresses[places], lengths[places] = group.spans[:, 0][rows], group.spans[:, 1][rows]
        groups[places], own_rows[places] = group, rows
        labels = group.table.labels
        for name, values in group.targets.items():
            if isinstance(values, np.ndarray):
                targets[name][places] = values[rows]
                continue
            for place, row in zip(places.tolist(), rows.tolist(), strict=True):
                try:
                    value = values[row].as_py()
                    targets[name][place] = relabelled(name, value, labels) if labels else value
                except ValueError as error:
                    faults[place] = str(error)
        if group.faults:
            pairs = zip(places.tolist(), rows.tolist(), strict=True)
            faults |= {place: group.faults[row] for place, row in pairs if row in group.faults}
    addresses[list(faults)] = lengths[list(faults)] = 0  # So they are named for their rows, not for files of those.
    turned = np.full(count, upright)
    has_urls = IS_PATH in lengths and any(is_url(group.table.folder) for group, _, _ in found)
    own = {"faults": faults, "upright": turned, "has_urls": has_urls, "groups": groups, "rows": own_rows}
    return Rows(addresses, lengths, groups, names, **own), targets  # type: ignore[arg-type]
