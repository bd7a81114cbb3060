"""Where an epoch gets its batches before they are decoded, and how far ahead it may ask for them."""

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch_rocal._loader.selections import Selection, Selections, are_same, bundle_of
from torch_rocal._loader.watch import Watch
from torch_rocal._loader.work import Work, or_outage

Fetched = tuple[Selection, Work]


class Source:
    """For each batch an epoch calls `confirm`, then `fetch` for it and any later ones, and then `advance`."""

    may_time_out = False  # Whether the batch is still to come if `fetch` gives up a wait for storage.

    @property
    def gives_bundles(self) -> bool:
        return False

    def confirm(self) -> bool:
        """Tells whether what was fetched ahead still holds. If not, `fetch` starts again with the batch that is due."""
        return True

    def fetch(self, *, is_needed: bool, most: int = 1) -> Fetched | None:
        """The next batch, or its error. None at the end, and for a batch that is not needed and must wait its turn.

        One that `gives_bundles` gives up to `most` batches as one, and then expects an `advance` for each.
        """
        raise NotImplementedError

    def advance(self) -> None:
        """The batch that was due has been handed over, or its error raised."""

    def rewind(self) -> None:
        """Has `fetch` start again with the batch that is due. Only a source of bundles is asked to."""
        raise NotImplementedError

    def reload(self, selection: Selection) -> Work | None:
        """Makes the batch that is due again, after an outage. None if that cannot be done."""
        return None


class Loading(NamedTuple):
    """How to get the batches of a dataset as it is now."""

    load: Callable[[Selection], Work]
    watch: Watch | None  # None if changes in mid-epoch do not count, as with the stock loader's workers.
    may_run_early: bool  # It may not if it runs the user's code, which could tell.
    anew: Callable[[], "Loading"]  # After a change.
    takes_bundles: bool = False


class InProcess(Source):
    """Asks the sampler exactly when the stock loader would. Beyond that it works on what the sampler is expected to
    give, and throws that work away if the sampler gives something else or the dataset has changed."""

    may_time_out = True

    def __init__(self, selections: Selections, loading: Loading, lead: int) -> None:
        """`lead` is how many batches the stock loader's workers would be asked for in advance."""
        self._selections, self._loading, self._lead = selections, loading, lead
        # Both start at the batch that is due. None stands for the end, and an error for the sampler's.
        self._asked: collections.deque[Selection | Exception | None] = collections.deque()
        self._fetched: collections.deque[tuple[Selection | None, Work | None]] = collections.deque()
        self._expected: Iterator[Selection] | None = None  # Goes on from the last of `_fetched`.
        self._holds = True
        self._is_calm = True  # A program that changes something at each step would waste all that is done ahead.
        self._ask(lead)

    @property
    def gives_bundles(self) -> bool:
        return self._loading.takes_bundles

    def confirm(self) -> bool:
        self._ask(self._lead + 1)
        if (watch := self._loading.watch) is not None:
            work = self._fetched[0][1] if self._fetched else None
            if watch.saw_a_change() or (work is not None and not all(check() for check in work.checks)):
                self._loading, self._holds = self._loading.anew(), False
        self._is_calm, self._holds = self._holds, True
        if not self._is_calm:
            self.rewind()
        return self._is_calm

    def rewind(self) -> None:
        self._fetched.clear()
        self._expected = None

    def fetch(self, *, is_needed: bool, most: int = 1) -> Fetched | None:
        if not is_needed and not (self._loading.may_run_early and self._is_calm):
            return None
        if (selection := self._upcoming(is_needed)) is None:
            return None
        if isinstance(selection, Exception):
            self._fetched.append((None, None))
            raise selection
        parts = [selection]
        self._fetched.append((selection, None))
        while len(parts) < most and isinstance(part := self._upcoming(), Selection):
            parts.append(part)
            self._fetched.append((part, None))
        selection = bundle_of(parts) if len(parts) > 1 else selection
        work = or_outage(self._loading.load, selection)
        for place, part in enumerate(parts, -len(parts)):
            self._fetched[place] = part, work
        return selection, work

    def advance(self) -> None:
        self._asked.popleft()
        self._fetched.popleft()

    def reload(self, selection: Selection) -> Work:
        return or_outage(self._loading.load, selection)

    def _upcoming(self, is_needed: bool = False) -> Selection | Exception | None:
        """What comes after all that has been fetched, as far as that is known."""
        number = len(self._fetched)
        if number == len(self._asked) and self._expected is None:
            self._expected = self._selections.foresee()
        if is_needed and self._expected is None:
            self._ask(number + 1)
        return self._asked[number] if number < len(self._asked) else next(self._expected or iter(()), None)

    def _ask(self, count: int) -> None:
        while (number := len(self._asked)) < count:
            try:
                self._asked.append(next(self._selections.actual, None))
            except Exception as error:
                self._asked.append(error)
            if number >= len(self._fetched):
                self._expected = None
            elif not _agree(self._asked[-1], self._fetched[number][0]):
                self._holds = False


def _agree(actual: Selection | Exception | None, expected: Selection | None) -> bool:
    return isinstance(actual, Selection) and expected is not None and are_same(actual.indices, expected.indices)
