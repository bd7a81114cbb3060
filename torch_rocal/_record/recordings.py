"""Takes the recorded tensors out of a batch, and puts the real ones into it when a job has made their pictures."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from torch_rocal._codecs.codec import Limits, Samples
from torch_rocal._codecs.inputs import Inputs, Names, Options
from torch_rocal._codecs.raw import Form, Raw, RawInputs, gather_raw
from torch_rocal._engine.groups import Column, Followed, Group
from torch_rocal._engine.job import Job, all_or_none
from torch_rocal._plan.recipes import Recipes
from torch_rocal._record.batching import by_codec
from torch_rocal._record.contents import map_contents
from torch_rocal._record.images import force
from torch_rocal._record.parcels import Parcel
from torch_rocal._record.pictures import Origin, Picture
from torch_rocal._record.recorder import Unknown, state
from torch_rocal._record.tape import Program, Value, evaluate
from torch_rocal._record.tensors import RecordedTensor, is_waiting
from torch_rocal._record.views import Layout
from torch_rocal._targets.transfer import Together

_FORM = Form(np.dtype(np.uint8), None, is_interleaved=True)
_COMPILED: dict[object, Any] = {}  # Recipes leave no ops to a column, so all share theirs.


class Awaited:
    """Stands for a tensor in a batch."""

    def __init__(self, number: int, like: RecordedTensor) -> None:
        self.number, self.view, self.cls, self.attributes = number, like._view, like._stands_for, vars(like)

    def tensor(self, memory: torch.Tensor) -> torch.Tensor:
        """To autograd it is no view, so a change to one tensor of a batch does not count as one to the others."""
        shape, strides, offset = self.view
        data = memory.new_empty(0).set_(memory.untyped_storage(), memory.storage_offset() + offset, shape, strides)
        tensor = data if self.cls is torch.Tensor else data.as_subclass(self.cls)
        vars(tensor).update(self.attributes)
        return tensor


class _Part(NamedTuple):
    """What becomes a `Group`. Its arrays are rows of the parcel."""

    mode: str
    contents: int
    shapes: list[tuple[int, ...]] | None  # Of arrays. Otherwise it has files.
    names: list[str | None]
    upright: list[bool]
    decodes_all: bool  # So that any damage is found.
    columns: list[tuple[int, bool, list[int]]]  # The position, whether it is interleaved, and its `Recipes`.


class Recording:
    """It can be sent to another process."""

    def __init__(self, wanted: Sequence[Value], parcel: Parcel, repeats: int) -> None:
        """Raises `Unknown` if the job would do the same steps more often than that."""
        self.program, self.parcel = Program(wanted, by_codec), parcel
        # Values that are alike are parts of one column, and so take the same launches.
        columns: dict[tuple[Any, ...], list[Picture]] = {}
        positions: dict[tuple[Any, ...], int] = {}
        self._spans: dict[int, tuple[int, int, int]] = {}  # Each one's column, and its start and length there.
        for number, value in self.program.take_given().items():
            layout, pictures = cast(tuple[Layout, list[Picture]], (value.layout, value.pictures))
            key = pictures[0].origin.kind, layout, pictures[0].dtype
            column, position = columns.setdefault(key, []), positions.setdefault(key, len(positions))
            self._spans[number] = position, len(column) * layout.area, len(pictures) * layout.area
            column += pictures
        _refuse_repeats(list(columns.values()), repeats)
        self._dtypes = {position: key[2] for key, position in positions.items()}
        self._parts = [
            self._part({(positions[key], key[1].is_interleaved): own for key, own in columns.items() if key[0] == kind})
            for kind in dict.fromkeys(key[0] for key in columns)
        ]
        self.parcel.seal()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"program": Together(self.program)} if self.program.calls else {})

    def _part(self, columns: dict[tuple[int, bool], list[Picture]]) -> _Part:
        rows: dict[Origin, int] = {}
        packed = []
        for (position, is_interleaved), pictures in columns.items():
            own = [rows.setdefault(picture.origin, len(rows)) for picture in pictures]
            recipes = Recipes.of(own, [picture.recipe for picture in pictures])
            arrays = recipes.entries, recipes.numbers, recipes.data
            packed.append((position, is_interleaved, [self.parcel.put([array.view(np.uint8)]) for array in arrays]))
        for origin in rows:
            origin.sendings += 1
        (mode, is_raw), contents = next(iter(rows)).kind, [origin.contents for origin in rows]
        shapes = [raw.array.shape for raw in contents] if is_raw else None
        row = self.parcel.put([Raw(raw.array, _FORM).to_bytes() for raw in contents] if is_raw else contents)
        names, upright = [each.name for each in rows], [each.upright for each in rows]
        return _Part(mode, row, shapes, names, upright, any(each.may_be_damaged for each in rows), packed)

    def start(self, limits: Limits, budget: int | None = None) -> Job:
        """The job that makes its pictures, for a lane to run."""
        groups = self._groups()
        keys = np.zeros(max(len(group.owners) for group in groups), np.int64)
        return Job(groups, len(keys), all_or_none(keys), Options("RGB", None), limits, budget=budget)

    def finish_on_cpu(self, batch: Any) -> Any:
        (job := self.start(Limits(torch.device("cpu")))).run()
        return self.finish(job, batch)

    def _groups(self) -> list[Group]:
        groups = []
        for part in self._parts:
            columns = []
            for position, is_interleaved, rows in part.columns:
                entries, numbers, data = map(self.parcel.piece, rows)
                recipes = Recipes(entries.view(np.int64), numbers.view(np.float64), data.view(np.float32))
                layout = torch.channels_last if is_interleaved else torch.contiguous_format
                columns.append(Column(position, [], {}, _COMPILED, recipes, is_by_recipe=True, memory_format=layout))
            owners, inputs = np.arange(len(part.names)), self._inputs(part)
            groups.append(Group(owners, inputs, columns, part.mode, is_whole=True, decodes_all=part.decodes_all))
        return groups

    def _inputs(self, part: _Part) -> Samples:
        memory, (starts, lengths), shapes = self.parcel.memory, self.parcel.spans[part.contents], part.shapes
        names = Names(part.names, lambda name: name or "an image that the dataset has opened")
        if shapes is None:
            upright = np.array(part.upright) if any(part.upright) else None
            return Inputs(starts + memory.ctypes.data, lengths, memory, names, upright=upright)
        if len(set(shapes)) > 1:
            pieces = zip(np.split(self.parcel.piece(part.contents), starts[1:] - starts[0]), shapes, strict=True)
            return gather_raw([Raw.from_bytes(piece, shape, _FORM) for piece, shape in pieces], names)
        channels, *size = shapes[0]
        stacked = self.parcel.piece(part.contents).reshape(-1, *size, channels).transpose(0, 3, 1, 2)
        return RawInputs(stacked, shapes, dataclasses.replace(_FORM, size=tuple(size)), names)

    def finish(self, job: Job, batch: Any) -> Any:
        """The batch with real tensors, once the job is done."""
        if job.errors:  # A file that may be bad is recorded only where its error would end the batch.
            raise job.errors.pop(min(job.errors))
        made = job.finish(Followed())[0]
        columns = {position: made[position][0][1].to(dtype) for position, dtype in self._dtypes.items()}
        device = next(iter(columns.values())).device
        given = {
            number: columns[position].as_strided((length,), (1,), start)
            for number, (position, start, length) in self._spans.items()
        }
        return _filled(batch, self.program.run(given, device))


def _filled(batch: Any, memories: list[torch.Tensor]) -> Any:
    return map_contents(lambda leaf: leaf.tensor(memories[leaf.number]) if type(leaf) is Awaited else leaf, batch)


def _refuse_repeats(columns: list[list[Picture]], most: int) -> None:
    """Each picture has a whole recipe, so a job blurs an image anew for each patch that is cut from the result."""
    origins = {picture.origin for column in columns for picture in column}
    if sum(map(len, columns)) <= most * len(origins):
        return
    starts = [(each.origin, start) for column in columns for each in column if (start := each.recipe.costly_start())]
    if len(starts) <= most * len(set(starts)):
        return
    for origin in origins:
        if state.recorder is not None and not origin.is_blamed:
            state.recorder.blame("many results share the steps of one image, which the device would repeat for each")
        origin.is_blamed = True
    raise Unknown


def forced(batch: Any) -> Any:
    """With real pixels in the place of all that was recorded."""
    return map_contents(_real, batch, _real)


def _real(leaf: Any) -> Any:
    force(leaf)
    if not isinstance(leaf, RecordedTensor):
        return leaf
    vars(leaf._forced()).update(vars(leaf))
    return leaf._forced()


def take_recording(batch: Any, parcel: Parcel, repeats: int) -> tuple[Any, Recording | None]:
    """Whatever else in the batch was recorded gets its pixels now."""
    wanted: dict[Value, int] = {}

    def take(leaf: Any) -> Any:
        if not is_waiting(leaf) or not (value := leaf._memory.value).has_pixels:
            return _real(leaf)
        return Awaited(wanted.setdefault(value, len(wanted)), leaf)

    batch = map_contents(take, batch, _real)
    try:
        return batch, Recording(list(wanted), parcel, repeats) if wanted else None
    except Unknown:
        return _filled(batch, [evaluate(value) for value in wanted]), None
