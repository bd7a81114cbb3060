"""What becomes of bad samples."""

import warnings
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from torch_rocal._decode.errors import DecodeError, decode_error

POLICIES = ("raise", "skip", "replace")
MAX_LOGGED = 1000
OUTAGE = 100  # Failures in a row.


def survivors(
    policy: str, keys: NDArray[np.int64], bad: Collection[int]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The places of a batch that stay, and the sample that fills each. A replacement comes from the same batch."""
    places = np.arange(len(keys))
    good = np.delete(places, list(bad))
    if policy == "skip" or not len(good):
        return good, good
    samples = places.copy()
    samples[list(bad)] = good[keys[list(bad)] % len(good)]
    return places, samples


def with_advice(error: DecodeError) -> DecodeError:
    twin = decode_error(error.sample, error.cause)
    twin.args = (f'{error}; pass on_error="skip" or "replace" to go on without it',)
    return twin


class ErrorLog:
    def __init__(self) -> None:
        self.errors: list[DecodeError] = []
        self._names: set[str] = set()

    def add(self, error: DecodeError, policy: str) -> None:
        if not self._names:
            action = "skipped" if policy == "skip" else "replaced"
            warnings.warn(
                f"{error}; this and any other bad samples are {action}, and listed in loader.errors", stacklevel=2
            )
        if error.sample not in self._names and len(self._names) < MAX_LOGGED:
            self._names.add(error.sample)
            self.errors.append(error)


class Streak:
    """Counts failures in a row, across batches."""

    def __init__(self, length: int = 0) -> None:
        self.length = length

    def follow(self, count: int, errors: dict[int, DecodeError]) -> None:
        """Takes a batch of `count` samples. Raises if it makes an outage."""
        for place in range(count if errors else 0):
            self.length = self.length + 1 if place in errors else 0
            if self.length >= OUTAGE:
                cause = f"{errors[place].cause}; that makes {OUTAGE} bad samples in a row, which looks like an outage"
                raise decode_error(errors[place].sample, cause)
        if not errors:
            self.length = 0
