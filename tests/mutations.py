"""Damaged JPEGs, made from a seed."""

import random

from pictures import jpeg
from PIL import Image

FRAMES = (0xC0, 0xC2)
SCAN = 0xDA


def originals():
    exif = Image.Exif()
    exif[0x0112] = 6
    return [
        jpeg(40, 56, quality=90, subsampling=2, exif=exif),
        jpeg(33, 17, quality=100, subsampling=0, optimize=True),
        jpeg(48, 48, subsampling=1, restart_marker_blocks=2),
        jpeg(24, 70, mode="L"),
        jpeg(24, 24, mode="CMYK"),
        jpeg(56, 40, quality=92, progressive=True),
        jpeg(40, 40, progressive=True, subsampling=0, restart_marker_rows=1),
        jpeg(64, 72, mode="L", quality=30, progressive=True),
    ]


def segments(file):
    """The marker, start and length of each segment's contents."""
    at = 2
    while at < len(file) - 4:
        marker = file[at + 1]
        if file[at] != 0xFF or marker in (0, 0xFF) or 0xD0 <= marker <= 0xD9:
            at += 1
            continue
        length = int.from_bytes(file[at + 2 : at + 4], "big")
        yield marker, at + 4, length - 2
        at += 2 + length


def with_size(file, height, width):
    start = next(start for marker, start, _ in segments(file) if marker in FRAMES)
    return file[: start + 1] + height.to_bytes(2, "big") + width.to_bytes(2, "big") + file[start + 5 :]


def mutate(file, rng):
    changed = bytearray(file)
    data_start = next(start + length for marker, start, length in segments(file) if marker == SCAN)
    at = rng.randrange(data_start, len(file) - 2)
    match rng.randrange(9):
        case 0:
            del changed[rng.randrange(len(file)) :]
        case 1:
            del changed[at:-2]
        case 2 | 3:
            for _ in range(rng.choice([1, 1, 2, 8])):
                changed[rng.randrange(data_start, len(file) - 2)] ^= 1 << rng.randrange(8)
        case 4:
            changed[at : at + rng.randrange(20)] = rng.randbytes(rng.randrange(300)).replace(b"\xff", b"\xff\0")
        case 5:
            changed[at:at] = rng.choice([b"\0", b"\xff\0", b"\xfe"]) * rng.choice([3, 200, 40_000])
        case 6:
            return with_size(file, rng.choice([1, 9, 39, 100, 700]), rng.choice([1, 8, 41, 100, 900]))
        case _:
            _, start, length = rng.choice(list(segments(file)))
            place = start + rng.randrange(-3, min(length, rng.choice([8, 20, 200])))
            changed[place] = rng.choice([rng.randrange(256), rng.randrange(5), changed[place] ^ 1 << rng.randrange(8)])
    return bytes(changed)


def mutations(count, seed):
    rng, files = random.Random(seed), originals()
    return [mutate(rng.choice(files), rng) for _ in range(count)]
