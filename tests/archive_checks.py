"""What the tests of the readers of archives share."""

import random
import re
from pathlib import Path

import numpy as np
from pictures import assert_same, encode, jpeg, picture, pillow_pixels

import torch_rocal
from torch_rocal.readers import _cache

INDICES = Path(__file__).parent / "readers" / "indices"


def photos(count=7):
    return [encode(picture(9, 11, n), "PNG") if n == 2 else jpeg(16 + n, 24 - n, n) for n in range(count)]


def stored(reader):
    """Each sample's encoded bytes and target."""
    return [(image._source.tobytes(), target) for image, target in reader]


def one_batch(reader, **options):
    (batch,) = torch_rocal.DataLoader(reader, len(reader), device="cpu", **options)
    return batch


def loaded_targets(reader, files, **options):
    """Checks the pixels on the way."""
    images, targets = one_batch(reader, **options)
    assert_same(images, [pillow_pixels(file) for file in files])
    return targets


def damaged(file, places, count, seed):
    """Copies of an archive, most of them changed soon after one of the `places`."""
    rng = random.Random(seed)
    for _ in range(count):
        changed = bytearray(file)
        at = min(rng.choice(places) + rng.randrange(rng.choice([1, 8, 40, 160])), len(file) - 1)
        match rng.randrange(7):
            case 0:
                del changed[rng.choice([at, rng.randrange(len(file))]) :]
            case 1:
                del changed[at : at + rng.choice([1, 4, 13])]
            case 2:
                changed[at:at] = rng.randbytes(rng.choice([1, 4, 512]))
            case 3:
                changed[at : at + 8] = rng.choice([b"\0", b"\xff", b"\x80", b"7"]) * 8
            case 4:
                changed[at] = rng.randrange(256)
            case _:
                changed[at] ^= 1 << rng.randrange(8)
        yield bytes(changed)


def read_or_refuse(path, file, read):
    """None for a refusal, which must name the file and the place."""
    path.write_bytes(file)
    try:
        return read(path)
    except ValueError as error:
        name = re.escape(str(path))
        assert re.match(rf"{name}, at byte \d+: \w|\w+ finds no samples in {name}", str(error)), error
        return None


def assert_index_is_as_committed(cache, name):
    """If this fails, indices that users have cached would be misread: raise `_cache.VERSION`, and replace the file."""
    (made,) = cache.glob("*.npz")
    now, before = _cache.read(made)[0], _cache.read(INDICES / f"{name}.npz")[0]
    assert now.keys() == before.keys()
    for key, array in now.items():
        np.testing.assert_array_equal(array, before[key], strict=True)
