"""The messages of Caffe, Caffe-SSD and Caffe2."""

import math
import re
from collections.abc import Sequence

from torch_rocal._plan.limits import MAX_PIXELS
from torch_rocal.readers._wire import DELIMITED, FIXED32, VARINT, RecordError, Wire, signed, tag

# The kinds of target.
INTEGERS, FLOATS, BOXES = range(3)
ENCODED = (0, 0, 0)
# The image's offset and length; its (C, H, W) or `ENCODED`; the target's kind; the labels; and, if it has boxes, five
# numbers for each label: the corners, and whether the object is difficult.
Entry = tuple[int, int, tuple[int, int, int], int, Sequence[float], Sequence[float]]

# Datum
_CHANNELS, _HEIGHT, _WIDTH, _LABEL, _IS_ENCODED = (tag(number, VARINT) for number in (1, 2, 3, 5, 7))
_DATA, _FLOAT_PIXELS = tag(4, DELIMITED), 6
# AnnotatedDatum, AnnotationGroup, Annotation and NormalizedBBox
_DATUM, _GROUP = tag(1, DELIMITED), tag(3, DELIMITED)
_GROUP_LABEL, _ANNOTATION = tag(1, VARINT), tag(2, DELIMITED)
_BOX = tag(2, DELIMITED)
_CORNERS, _BOX_LABEL, _DIFFICULT = [tag(number, FIXED32) for number in (1, 2, 3, 4)], tag(5, VARINT), tag(6, VARINT)
# TensorProtos and TensorProto
_TENSOR = tag(1, DELIMITED)
_DIMS = (tag(1, VARINT), tag(1, DELIMITED))
_FLOAT_DATA = (tag(3, FIXED32), tag(3, DELIMITED))
_INTEGER_DATA = tuple(tag(number, wire_type) for number in (4, 10) for wire_type in (VARINT, DELIMITED))
_BYTE_DATA, _STRING_DATA = tag(5, DELIMITED), tag(6, DELIMITED)
_DATA_FIELDS = (3, 4, 5, 6, 9, 10)

# What comes before and after the image in the usual record: encoded, with one label. These only save time.
_NUMBER = rb"[\x80-\xff]{0,3}[\x00-\x7f]"
_DATUM_HEAD = re.compile(rb"(?:[\x08\x10\x18]%b){0,3}\x22(%b)" % (_NUMBER, _NUMBER))
_DATUM_TAIL = re.compile(rb"\x28(%b)\x38\x01" % _NUMBER)
_TENSORS_HEAD = re.compile(rb"\x0a(%b)(?:[\x08\x10]%b){0,2}\x32(%b)" % (_NUMBER, _NUMBER, _NUMBER))
_TENSORS_TAIL = re.compile(rb"\x0a(.)(?:\x08\x01)?\x10\x02\x22(.)(%b)" % _NUMBER, re.DOTALL)
_END_BYTES = 24

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PN")
_INT32 = range(-(1 << 31), 1 << 31)


def parse_caffe(wire: Wire, start: int, end: int, *, is_inner: bool = False) -> Entry:
    """A Datum, or an AnnotatedDatum. Their first fields have different wire types."""
    if head := _DATUM_HEAD.match(wire.read(start, _END_BYTES)):
        offset, length = start + head.end(), _number(head[1])
        if tail := _match_rest(_DATUM_TAIL, wire, offset + length, end):
            return offset, length, ENCODED, INTEGERS, (_number(tail[1]),), ()
    values, data = {}, None
    for key, value, field_end in wire.fields(start, end):
        if key == _DATA:
            data = value, field_end - value
        elif key in (_DATUM, _GROUP) and not is_inner:
            return _parse_annotated(wire, start, end)
        elif key >> 3 == _FLOAT_PIXELS:
            raise RecordError("it holds float_data, which this reader does not take")
        else:
            values[key] = value
    if data is None:
        raise RecordError("it has no image")
    shape = ENCODED
    if not values.get(_IS_ENCODED):
        shape = (values.get(_CHANNELS, 0), values.get(_HEIGHT, 0), values.get(_WIDTH, 0))
        shape = _checked(wire, shape, *data)
    return *data, shape, INTEGERS, (_label(values.get(_LABEL, 0)),), ()


def _match_rest(pattern: re.Pattern[bytes], wire: Wire, start: int, end: int) -> re.Match[bytes] | None:
    return pattern.fullmatch(wire.read(start, end - start)) if 0 < end - start <= _END_BYTES else None


def _number(varint: bytes) -> int:
    """Of up to four bytes."""
    bits = int.from_bytes(varint, "little")
    return bits & 0x7F | bits >> 1 & 0x3F80 | bits >> 2 & 0x1FC000 | bits >> 3 & 0xFE00000


def _label(value: int) -> int:
    if (label := signed(value)) not in _INT32:
        raise RecordError("a label does not fit in 32 bits")
    return label


def _checked(wire: Wire, shape: tuple[int, int, int], start: int, length: int) -> tuple[int, int, int]:
    """Some writers store a JPEG or a PNG without saying that it is encoded."""
    if 0 < length == math.prod(shape) and min(shape) > 0:
        if shape[1] * shape[2] > MAX_PIXELS or shape[0] not in _INT32:
            raise RecordError(f"it has over {MAX_PIXELS} pixels")
        return shape
    if shape != ENCODED and not (length >= 3 and wire.read(start, 3) in _SIGNATURES):
        raise RecordError("its pixels do not fill its channels, height and width")
    return ENCODED


def _parse_annotated(wire: Wire, start: int, end: int) -> Entry:
    image, labels, boxes = None, [], []
    for key, value, field_end in wire.fields(start, end):
        if key == _DATUM:
            image = parse_caffe(wire, value, field_end, is_inner=True)
        elif key == _GROUP:
            fields = list(wire.fields(value, field_end))
            group_labels = [label for inner, label, _ in fields if inner == _GROUP_LABEL]
            for inner, annotation, annotation_end in fields:
                if inner == _ANNOTATION:
                    box, own_label = _parse_box(wire, annotation, annotation_end)
                    labels.append(_label(group_labels[-1] if group_labels else own_label))
                    boxes += box
    if image is None:
        raise RecordError("it has no image")
    return *image[:3], BOXES, labels, boxes


def _parse_box(wire: Wire, start: int, end: int) -> tuple[list[float], int]:
    """Of an Annotation. The box's own label counts only in a group without one."""
    boxes = [(value, field_end) for key, value, field_end in wire.fields(start, end) if key == _BOX]
    if not boxes:
        raise RecordError("an annotation has no box")
    values = {key: value for box in boxes for key, value, _ in wire.fields(*box)}
    corners = [wire.floats(values[key], values[key] + 4)[0] if key in values else 0.0 for key in _CORNERS]
    if not all(map(math.isfinite, corners)):
        raise RecordError("a corner of a box is not finite")
    return [*corners, bool(values.get(_DIFFICULT))], values.get(_BOX_LABEL, 0)


def parse_caffe2(wire: Wire, start: int, end: int) -> Entry:
    """TensorProtos: the image, its labels, and perhaps boxes."""
    if head := _TENSORS_HEAD.match(wire.read(start, _END_BYTES)):
        offset, length = start + head.end(), _number(head[2])
        tail = _match_rest(_TENSORS_TAIL, wire, offset + length, end)
        is_image_last = head.end(1) + _number(head[1]) == head.end() + length
        if tail and is_image_last and (tail[1][0], tail[2][0]) == (tail.end() - tail.end(1), len(tail[3])):
            return offset, length, ENCODED, INTEGERS, (_number(tail[3]),), ()
    tensors = [(value, field_end) for key, value, field_end in wire.fields(start, end) if key == _TENSOR]
    if len(tensors) < 2:
        raise RecordError("it does not have both an image and a label")
    image, (kind, labels) = _parse_image(wire, *tensors[0]), _parse_labels(wire, *tensors[1])
    numbers = _parse_boxes(wire, *tensors[2]) if len(tensors) > 2 else None
    if numbers is None:
        return *image, kind, labels, ()
    if len(numbers) != 4 * len(labels) or kind != INTEGERS:
        raise RecordError("it does not have four numbers and an integer label for each box")
    boxes: list[float] = []
    for left, top, width, height in zip(*[iter(numbers)] * 4, strict=True):
        boxes += left, top, left + width, top + height, False
    return *image, BOXES, labels, boxes


def _parse_image(wire: Wire, start: int, end: int) -> tuple[int, int, tuple[int, int, int]]:
    dims, images = [], []
    for key, value, field_end in wire.fields(start, end):
        if key in _DIMS:
            dims += wire.integers(key, value, field_end)
        elif key in (_BYTE_DATA, _STRING_DATA):
            images.append((key, value, field_end - value))
        elif key in _FLOAT_DATA:
            raise RecordError("it holds float_data, which this reader does not take")
    if len(images) != 1:
        raise RecordError("its first tensor does not hold one image")
    key, offset, length = images[0]
    if key == _STRING_DATA or len(dims) not in (2, 3):
        return offset, length, ENCODED
    shape = _checked(wire, (dims[2] if len(dims) == 3 else 1, dims[0], dims[1]), offset, length)
    if shape != ENCODED and shape[0] not in (1, 3):
        raise RecordError("its pixels are not laid out as height, width and one or three channels")
    return offset, length, shape


def _parse_labels(wire: Wire, start: int, end: int) -> tuple[int, Sequence[float]]:
    integers: list[int] = []
    floats: list[float] = []
    for key, value, field_end in wire.fields(start, end):
        if key in _INTEGER_DATA:
            integers += wire.integers(key, value, field_end)
        elif key in _FLOAT_DATA:
            floats += wire.floats(value, field_end)
        elif key >> 3 in _DATA_FIELDS:
            raise RecordError("its labels are not in int32_data, int64_data or float_data")
    if integers and floats:
        raise RecordError("it has both integers and floats as labels")
    if integers and not (min(integers) in _INT32 and max(integers) in _INT32):
        raise RecordError("a label does not fit in 32 bits")
    return (FLOATS, floats) if floats else (INTEGERS, integers)


def _parse_boxes(wire: Wire, start: int, end: int) -> list[int] | None:
    """rocAL keeps them in the dims of a tensor with no data. One with data is something else."""
    numbers = []
    for key, value, field_end in wire.fields(start, end):
        if key >> 3 in _DATA_FIELDS:
            return None
        if key in _DIMS:
            numbers += wire.integers(key, value, field_end)
    return numbers
