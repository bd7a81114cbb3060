"""Has Pillow decode some images of a batch: in a helper as far as that gives the same, and else on this thread."""

import dataclasses
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torch_rocal._codecs.codec import Numbers
from torch_rocal._codecs.errors import DecodeError, decode_error
from torch_rocal._codecs.helper import DECLINED, NO_PIXELS, Place, Remark, Request, Surroundings
from torch_rocal._codecs.inputs import Inputs
from torch_rocal._codecs.pillow import File, Style, Wish, decode
from torch_rocal._codecs.processes import Helper, HelperDied, pool

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)
_PREFIX_BYTES = 16  # What `Image.open` shows a plug-in.


@dataclasses.dataclass(frozen=True)
class Help:
    surroundings: Surroundings
    claims: list[Callable[[bytes], Any]]  # Of the plug-ins that only this process has.
    kept: int  # As in `Request`.


class Task:
    """Its results are by place among its `images`. The pixels live as long as it does."""

    def __init__(self, inputs: Inputs, images: Numbers, wishes: Sequence[Wish], style: Style, room: int) -> None:
        self.images, self.room = images, room
        self.addresses = np.full(len(images), NO_PIXELS)
        self._found = np.zeros((len(images), 4), np.int64)
        self.sizes, self.forms = self._found[:, :2], self._found[:, 2:]  # Zeros for a fault.
        self.faults: dict[int, DecodeError] = {}
        self._inputs, self._wishes, self._style = inputs, wishes, style
        self._owners: list[object] = []
        self._open = set(range(len(images)))

    def run(self, help: Help | None, is_stopped: Callable[[], bool]) -> None:
        if help is not None and not is_stopped():
            self._use_helpers(help, is_stopped)
        for number in sorted(self._open):
            if not is_stopped():
                self._decode_here(number)

    def _use_helpers(self, help: Help, is_stopped: Callable[[], bool]) -> None:
        found, helpers = enumerate(self._inputs.places(self.images)), pool()
        places = {number: place for number, place in found if place is not None}
        if help.claims:
            places = {number: place for number, place in places.items() if not self._is_claimed(number, help)}
        # After a helper's death the images go one by one, so that the next death names its cause.
        rounds, is_alone, helper = [places] * bool(places), False, None
        while rounds and not is_stopped() and (helper := helper or helpers.borrow(is_new=is_alone)):
            try:
                self._ask(helper, asked := rounds.pop(), help)
            except HelperDied as death:
                helpers.drop(helper)
                if is_alone and not is_stopped():
                    self._blame(next(iter(asked)), death.args[0])
                elif not is_alone:
                    rounds = [{number: place} for number, place in places.items()]
                helper, is_alone = None, True
            except BaseException:
                helpers.drop(helper)
                raise
        if helper is not None:
            helpers.give_back(helper)

    def _is_claimed(self, number: int, help: Help) -> bool:
        try:
            prefix = self._inputs.prefix(int(self.images[number]), _PREFIX_BYTES)
            return any(claim(prefix) for claim in help.claims)
        except Exception:  # Pillow decides what comes of that.
            return True

    def _ask(self, helper: Helper, places: dict[int, Place], help: Help) -> None:
        images = [(place, self._wishes[number]) for number, place in places.items()]
        reply = helper.ask(Request(images, self._style, self.room, help.kept, help.surroundings))
        numbers, found = np.array(list(places)), np.array(reply.images)
        offsets, has_pixels = found[:, 0], found[:, 0] > NO_PIXELS
        self._owners.append(lease := helper.lease(offsets[has_pixels]))
        self.addresses[numbers], self._found[numbers] = (offsets + lease.address) * has_pixels, found[:, 1:]
        self.room -= int(found[has_pixels, 1:3].prod(1).sum()) * self._style.form.pixel_bytes
        self._open -= set(numbers[offsets != DECLINED].tolist())
        for turn, remarks in reply.remarks.items():
            if not all(map(_repeat, remarks)):
                self._open.add(int(numbers[turn]))

    def _blame(self, number: int, status: int) -> None:
        name = self._inputs.name(int(self.images[number]))
        if -status not in _CRASHES:  # No fault of the file's.
            how = "was killed, perhaps for lack of memory" if status == -signal.SIGKILL else f"ended with {status}"
            raise RuntimeError(f"{name}: the helper process that was decoding it {how}")
        self.faults[number] = decode_error(name, f"Pillow's decoder crashed on it ({signal.Signals(-status).name})")
        self._open.remove(number)

    def _decode_here(self, number: int) -> None:
        def allocate(size: int) -> memoryview:
            self._owners.append(pixels := np.empty(size, np.uint8))
            self.addresses[number] = pixels.ctypes.data
            self.room -= size
            return pixels.data

        index, self.addresses[number], self._found[number] = int(self.images[number]), NO_PIXELS, 0
        try:
            file = File(self._inputs.source(index), self._inputs.name(index))
            self._found[number] = decode(file, self._wishes[number], self._style, self.room, allocate)
        except DecodeError as error:
            self.faults[number] = decode_error(error.sample, error.cause)  # The frames of the first hold its pixels.


def _repeat(remark: Remark) -> bool:
    """Gives a helper's warning here. False if the user's filters make an error of it."""
    module = sys.modules.get(remark[-1])
    registry = _registry if module is None else vars(module).setdefault("__warningregistry__", {})
    try:
        warnings.warn_explicit(*remark, registry)
    except Warning:
        return False
    return True


_registry: dict[Any, Any] = {}  # The warnings that have been shown for modules which only helpers have loaded.
