"""Tells from a tensor's strides which pixels of which pictures it shows."""

import functools
import itertools
import math
from typing import NamedTuple

from torch_rocal._record.recorder import Unknown

Shape = tuple[int, ...]

# What a dimension runs over. One of length 1 has no role.
CHANNELS, DOWN, ACROSS, PICTURES, NO_ROLE = "cyxn-"
_BOUNDS = {int, type(None)}


class View(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int = 0


class Layout(NamedTuple):
    """Of pictures that lie one after the other in memory."""

    channels: int
    height: int
    width: int
    is_interleaved: bool

    @property
    def area(self) -> int:
        return self.channels * self.height * self.width

    @property
    def strides(self) -> dict[str, int]:
        if self.is_interleaved:
            return {DOWN: self.width * self.channels, ACROSS: self.channels, CHANNELS: 1}
        return {CHANNELS: self.height * self.width, DOWN: self.width, ACROSS: 1}


class Window(NamedTuple):
    """All channels of one box, in some pictures."""

    roles: str
    pictures: tuple[int, ...]
    box: tuple[int, int, int, int]  # The top, left, height and width.


@functools.lru_cache(maxsize=1024)
def window_of(view: View, layout: Layout) -> Window:
    sides = {CHANNELS: layout.channels, DOWN: layout.height, ACROSS: layout.width}
    free = {stride: role for role, stride in layout.strides.items() if sides[role] > 1}
    roles, lengths, steps = "", dict.fromkeys(sides, 1), []
    for length, stride in zip(view.shape, view.strides, strict=True):
        if length == 1:
            roles += NO_ROLE
        elif length and stride and stride % layout.area == 0:
            roles += PICTURES
            steps.append(range(0, length * stride // layout.area, stride // layout.area))
        elif length and stride in free:
            roles += free.pop(stride)
            lengths[roles[-1]] = length
        else:
            raise Unknown
    first, rest = divmod(view.offset, layout.area)
    starts = {role: rest // stride % sides[role] for role, stride in layout.strides.items()}
    pictures = tuple(first + sum(each) for each in itertools.product(*steps))
    is_inside = all(starts[role] + lengths[role] <= sides[role] for role in sides)
    if not is_inside or lengths[CHANNELS] != layout.channels or any(a >= b for a, b in itertools.pairwise(pictures)):
        raise Unknown
    return Window(roles, pictures, (starts[DOWN], starts[ACROSS], lengths[DOWN], lengths[ACROSS]))


@functools.lru_cache(maxsize=1024)
def view_of(shape: Shape, roles: str, layout: Layout) -> View:
    """That shows all of new memory. The layout decides its height and width."""
    sides = {DOWN: layout.height, ACROSS: layout.width}
    shape, strides, step = (
        tuple(sides.get(role, length) for role, length in zip(roles, shape, strict=True)),
        [],
        layout.area,
    )
    for role, length in zip(roles[::-1], shape[::-1], strict=True):
        strides.append(layout.strides.get(role, step))
        step *= length if role == PICTURES else 1
    return View(shape, tuple(strides[::-1]))


@functools.lru_cache(maxsize=1024)
def planes_in(shape: Shape, is_interleaved: bool) -> tuple[Layout, View]:
    """New memory for one picture, and the view of all of it as (C, H, W)."""
    channels, height, width = shape
    layout = Layout(channels, height, width, is_interleaved)
    return layout, view_of(shape, CHANNELS + DOWN + ACROSS, layout)


def sliced(view: View, index: object) -> View | None:
    """What an index shows, if it has only slices with no step, perhaps after an ellipsis, and leaves something."""
    parts = index if type(index) is tuple else (index,)
    shape, offset = list(view.shape), view.offset
    if parts and parts[0] is ...:
        parts = (slice(None),) * (len(shape) - len(parts) + 1) + parts[1:]
    if not 0 < len(parts) <= len(shape):
        return None
    for dim, part in enumerate(parts):
        if type(part) is not slice or part.step is not None or not {type(part.start), type(part.stop)} <= _BOUNDS:
            return None
        start, stop, _ = part.indices(shape[dim])
        shape[dim], offset = stop - start, offset + start * view.strides[dim]
    return View(tuple(shape), view.strides, offset) if min(shape) > 0 else None


def interleaves(roles: str) -> bool:
    """The layout in which a contiguous tensor with those roles has its pictures."""
    inner = roles.replace(NO_ROLE, "").lstrip(PICTURES)
    for order, is_interleaved in ((CHANNELS + DOWN + ACROSS, False), (DOWN + ACROSS + CHANNELS, True)):
        if inner == "".join(role for role in order if role in inner):
            return is_interleaved
    raise Unknown


def contiguous(shape: Shape) -> View:
    return View(shape, tuple(math.prod(shape[place + 1 :]) for place in range(len(shape))))
