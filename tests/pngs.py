"""Writes PNGs chunk by chunk, in all the ways that Pillow cannot, and damages them from a seed."""

import random
import struct
import zlib

import numpy as np
from pictures import picture

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGBA: 4}
FORMS = [(GRAY, depth) for depth in (1, 2, 4, 8, 16)] + [(PALETTE, depth) for depth in (1, 2, 4, 8)]
FORMS += [(kind, depth) for kind in (RGB, GRAY_ALPHA, RGBA) for depth in (8, 16)]
STRATEGIES = [zlib.Z_DEFAULT_STRATEGY, zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED]


def chunk(name, contents=b""):
    return struct.pack(">I4s", len(contents), name) + contents + struct.pack(">I", zlib.crc32(name + contents))


def chunks_of(file):
    at = len(SIGNATURE)
    while at < len(file):
        length, name = struct.unpack_from(">I4s", file, at)
        yield name, file[at + 8 : at + 8 + length]
        at += 12 + length


def joined(chunks):
    return SIGNATURE + b"".join(chunk(*each) for each in chunks)


def with_chunk(file, name, contents, *, last=False):
    chunks = list(chunks_of(file))
    chunks.insert(-1 if last else [name for name, _ in chunks].index(b"IDAT"), (name, contents))
    return joined(chunks)


def stream_of(file):
    return b"".join(contents for name, contents in chunks_of(file) if name == b"IDAT")


def with_stream(file, stream, piece=1 << 30):
    others = [each for each in chunks_of(file) if each[0] != b"IDAT"]
    pieces = [(b"IDAT", stream[start : start + piece]) for start in range(0, len(stream), piece)]
    return joined([*others[:-1], *pieces, others[-1]])


def samples(height, width, kind=RGB, depth=8, seed=0):
    """(H, W, C), like a photo."""
    colors = np.dstack([picture(height, width, seed + layer) for layer in range(2)])[..., : CHANNELS[kind]]
    if depth < 16:
        return colors >> (8 - depth)
    return colors.astype(np.uint16) << 8 | np.random.default_rng(seed).integers(256, size=colors.shape, dtype=np.uint16)


def filtered(values, depth, filters):
    """The rows as they are compressed. `filters` are taken in turn."""
    rows = values.reshape(len(values), -1)
    if depth < 8:
        rows = np.packbits(np.unpackbits(rows[..., None], axis=2)[..., -depth:].reshape(len(rows), -1), axis=1)
    rows = rows.astype(">u2").view(np.uint8) if depth == 16 else rows
    step = max(values.shape[2] * depth // 8, 1)
    padded = np.pad(rows.astype(np.int16), ((1, 0), (step, 0)))
    left, above, corner = neighbours = np.stack([padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]])
    nearest = np.take_along_axis(neighbours, abs(left + above - corner - neighbours).argmin(0)[None], 0)[0]
    chosen = np.resize(filters, len(rows))
    predicted = np.stack([0 * left, left, above, (left + above) // 2, nearest])[chosen, np.arange(len(rows))]
    return np.column_stack([chosen, rows - predicted]).astype(np.uint8).tobytes()


def deflated(data, level=6, strategy=zlib.Z_DEFAULT_STRATEGY, memory=8, window=15, flush_every=1 << 30):
    compressor = zlib.compressobj(level, zlib.DEFLATED, window, memory, strategy)
    parts = [data[start : start + flush_every] for start in range(0, len(data), flush_every)]
    flushed = [compressor.compress(part) + compressor.flush(zlib.Z_SYNC_FLUSH) for part in parts[:-1]]
    return b"".join([*flushed, compressor.compress(parts[-1]), compressor.flush()])


def png_of(values, kind=RGB, depth=8, filters=(4, 1, 3, 2, 4, 0, 4), piece=8192, **compression):
    values = np.atleast_3d(values)
    chunks = [(b"IHDR", struct.pack(">IIBB3x", values.shape[1], len(values), depth, kind))]
    chunks += [(b"PLTE", random.Random(depth).randbytes(3 << depth))] if kind == PALETTE else []
    stream = deflated(filtered(values, depth, filters), **compression)
    return with_stream(joined([*chunks, (b"IEND", b"")]), stream, piece)


def png(height, width, kind=RGB, depth=8, seed=0, **options):
    return png_of(samples(height, width, kind, depth, seed), kind, depth, **options)


def originals():
    files = [png(21, 34, *form, strategy=STRATEGIES[number % 5], memory=2) for number, form in enumerate(FORMS)]
    return [*files, png(9, 12, level=0), with_chunk(files[1], b"zTXt", b"Title\0\0" + zlib.compress(b"text"))]


def mutate(file, rng):
    """Most get new checksums, so that the damage reaches the kernels."""

    def changed(data):
        data, at = bytearray(data), rng.randrange(len(data) or 1) >> rng.choice([0, 0, 4])
        span, way = slice(at, at + rng.choice([1, 1, 1, 3, 20])), rng.randrange(4)
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in data[span])
        data[span] = (flipped, flipped, rng.randbytes(rng.randrange(4)), bytes(len(flipped)))[way]
        return bytes(data)

    chunks, stream = list(chunks_of(file)), stream_of(file)
    match rng.randrange(8):
        case 0:
            return changed(file)
        case 1:
            number = rng.randrange(len(chunks))
            chunks[number] = chunks[number][0], changed(chunks[number][1])
            return joined(chunks)
        case 2:
            return with_stream(file, stream[: rng.choice([rng.randrange(len(stream)), -rng.randint(1, 6)])])
        case 3 | 4:
            return with_stream(file, zlib.compress(changed(zlib.decompress(stream))))
        case _:
            return with_stream(file, changed(stream))


def mutations(count, seed):
    rng, files = random.Random(seed), originals()
    return [mutate(rng.choice(files), rng) for _ in range(count)]
