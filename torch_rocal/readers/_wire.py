"""Walks through protocol buffers that lie in a file, without reading their long fields."""

import os
import struct
from collections.abc import Iterator

# The wire types, which are a tag's low three bits.
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

_WINDOW_BYTES = 256
_VARINT_BYTES = 10
_MAX_NUMBERS = 1 << 16  # In one field.


class RecordError(Exception):
    """Says what is wrong with a record. There are only a few texts, so that an index can number them."""


def tag(number: int, wire_type: int) -> int:
    return number << 3 | wire_type


def signed(value: int) -> int:
    return value - (value >> 63 << 64)


class Wire:
    def __init__(self, file: int) -> None:
        self._file, self._start, self._window = file, 0, b""

    def read(self, start: int, length: int) -> bytes:
        at = start - self._start
        if 0 <= at <= len(self._window) - length:
            return self._window[at : at + length]
        return os.pread(self._file, length, start).ljust(length, b"\0")

    def fields(self, at: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each one's tag, value and end. The value of any but a varint is the offset of its contents."""
        while at < end:
            start, window = self._start, self._window
            if not 0 <= at - start <= len(window) - 2 * _VARINT_BYTES:
                start = self._start = at
                window = self._window = os.pread(self._file, _WINDOW_BYTES, at).ljust(_WINDOW_BYTES, b"\0")
            place = at - start + 1
            key = window[place - 1]
            if key > 127:
                key, place = _varint(window, place - 1)
            wire_type = key & 7
            if key < 8:
                raise RecordError("it is no protocol buffer: a field has the number 0")
            if wire_type in (VARINT, DELIMITED):
                value = window[place]
                place += 1
                if value > 127:
                    value, place = _varint(window, place - 1)
                at = start + place
                if wire_type:
                    value, at = at, at + value
            elif wire_type in (FIXED32, FIXED64):
                value = start + place
                at = value + (4 if wire_type == FIXED32 else 8)
            else:
                raise RecordError("it is no protocol buffer: a field has an unknown wire type")
            if at > end:
                raise RecordError("a field reaches beyond the end of its message")
            yield key, value, at

    def integers(self, key: int, value: int, end: int) -> list[int]:
        """Those of a repeated field, packed or not."""
        if key & 7 == VARINT:
            return [signed(value)]
        data, at, numbers = self._packed(value, end) + b"\0", 0, []
        while at < end - value:
            number, at = _varint(data, at)
            numbers.append(signed(number))
        if at > end - value:
            raise RecordError("a field of integers ends inside one")
        return numbers

    def floats(self, start: int, end: int) -> tuple[float, ...]:
        if (end - start) % 4:
            raise RecordError("a field of floats ends inside one")
        return struct.unpack(f"<{(end - start) // 4}f", self._packed(start, end))

    def _packed(self, start: int, end: int) -> bytes:
        if end - start > _MAX_NUMBERS * 4:
            raise RecordError("a field has too many numbers to be labels or boxes")
        return self.read(start, end - start)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while shift < 7 * _VARINT_BYTES:
        byte = data[at]
        value |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if byte < 128:
            return value & 0xFFFF_FFFF_FFFF_FFFF, at
    raise RecordError("it is no protocol buffer: an integer has over ten bytes")
