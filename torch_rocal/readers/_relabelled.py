"""A reader with other numbers for its classes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_rocal.readers._base import Numbering, Reader, Reading, Stored
from torch_rocal.readers._columns import NO_LABEL, Columns


class Relabelled(Stored):
    """A view: the reader itself keeps its labels, and setting the transform of either sets that of both.

    A transform that takes targets sees the reader's own labels, as it would without the view.
    """

    def __init__(self, reader: Stored, labels: dict[int, int], classes: list[str], categories: dict[int, Any]) -> None:
        """`labels` has the new one for each old one."""
        self.reader = reader
        self._old, self._new = np.array(sorted(({NO_LABEL: NO_LABEL} | labels).items()), np.int64).T.copy()
        self.classes, self.categories = classes, categories
        self.class_to_idx = {name: label for label, name in enumerate(classes)}
        self._kind, self._way, self._common_size = reader._kind, reader._way, reader._common_size
        self._has_own_order, self._order_depends_on_step = reader._has_own_order, reader._order_depends_on_step

    def __repr__(self) -> str:
        return f"{self.reader!r}, relabelled"

    def __getattr__(self, name: str) -> Any:
        """Such as `files`."""
        if name.startswith("_") or name == "reader":
            raise AttributeError(name)
        value = getattr(self.reader, name)
        return self._renumber(value) if name == "targets" else value

    @property
    def transform(self) -> Callable[..., Any] | None:
        return self.reader.transform

    @transform.setter
    def transform(self, transform: Callable[..., Any] | None) -> None:
        self.reader.transform = transform

    @property
    def _works_by_sample(self) -> str | None:  # type: ignore[override]
        """It may depend on the transform."""
        return self.reader._works_by_sample

    def _count(self) -> int:
        return self.reader._count()

    def _shuffled(self, seed: int | None, epoch: int, step: int, windows: int = 1) -> NDArray[np.int64]:
        return self.reader._shuffled(seed, epoch, step, windows)

    def _identity(self, index: int) -> str:
        return self.reader._identity(index)

    def _in_state_1(self) -> Numbering | None:
        return self.reader._in_state_1()

    def _translate(self) -> Any:
        return self.reader._translate()

    def _read(self, indices: NDArray[np.int64]) -> tuple[Any, Columns]:
        return self._with_labels(self.reader._read(indices))

    def _start_reading(self) -> Reading:
        reading = self.reader._start_reading()
        return reading._replace(read=lambda *arguments: self._with_labels(reading.read(*arguments)))

    def _sample(self, index: int) -> Any:
        return self._with_labels(self.reader._sample(index))

    def _samples(self, indices: NDArray[np.int64]) -> Iterator[Any]:
        return map(self._with_labels, self.reader._samples(indices))

    def _with_labels(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return pair[0], self._relabel(pair[1], self.reader._label_name)

    def _relabel(self, target: Any, name: str) -> Any:
        """Of one sample, or the columns of several. `name` is as `_label_name` has it."""
        if isinstance(target, list):
            return [self._relabel(each, name) for each in target]
        if isinstance(target, dict):
            # A column may have been taken apart, and then the labels of its boxes are "labels".
            holders = [key for key in target if f"{name}.".startswith(f"{key}.")]
            parts = [key for key in target if name.endswith(f".{key}") or f".{key}." in name]
            for key in (*holders, "labels", *parts, "label"):
                if key in target:
                    return target | {key: self._relabel(target[key], name.partition(f"{key}.")[2])}
        return None if target is None else self._renumber(target)

    def _renumber(self, target: Any) -> Any:
        old = np.asarray(target)
        places = self._old.searchsorted(old).clip(max=len(self._old) - 1) if old.dtype.kind in "iu" else None
        if places is None or (self._old[places] != old).any():
            raise ValueError(f"{self.reader!r} gave {target!r} for labels, so they cannot be merged by their names")
        new = self._new[places]
        if isinstance(target, torch.Tensor):
            return torch.as_tensor(new, device=target.device)
        return new if isinstance(target, np.ndarray) else int(new)


def original(reader: Reader) -> Reader:
    return reader.reader if isinstance(reader, Relabelled) else reader
