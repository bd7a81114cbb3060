"""Where the images that an annotation file names lie, and which way up they were annotated."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from torch_rocal._codecs.pillow import is_turned_sideways, open_image
from torch_rocal._io.files import is_file
from torch_rocal._io.urls import under
from torch_rocal.readers._accents import spellings

_ADDRESS = re.compile(r"https?://[^/]*/([^?#]*)")
_OBJECTS365 = re.compile(r"images/v\d/(patch\d+/[^/]+)")  # Its archives hold only the last folder.
_LABEL_STUDIO = re.compile(r".*/(?:data|media)/upload/\d+/([^/]+)")  # Its server's path, under a name that is unique.


def locate(root: str, name: str) -> str:
    """Of the places that a name may stand for, the first that has a file. An address is never fetched."""
    readings = _readings(name, os.path.basename(root.rstrip("/")))
    places = [under(root, each) for reading in readings for each in spellings(reading)]
    return places[0] if len(places) == 1 else next(filter(is_file, places), places[0])


def _readings(name: str, root_name: str) -> Iterator[str]:
    if address := _ADDRESS.match(name):  # LVIS has one file for the images in COCO's train2017 and val2017.
        parts = unquote(address[1]).split("/")[-2:]
        yield from ("/".join(parts), "/".join(["..", *parts]), parts[-1])
        return
    yield name
    if name.startswith(f"{root_name}/"):
        yield name.removeprefix(f"{root_name}/")
    if found := _OBJECTS365.fullmatch(name):
        yield found[1]
    if found := _LABEL_STUDIO.fullmatch(name):
        yield from (found[1], f"images/{found[1]}")


def read_header(path: str) -> tuple[tuple[int, int], bool]:
    """The height and width as stored, and whether its EXIF orientation swaps those. Raises `DecodeError`."""
    with open_image(path, path) as image:
        # Pillow would decode a PNG to look for more behind its pixels, and it gives every TIFF upright.
        may_turn = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        return (image.height, image.width), may_turn and is_turned_sideways(image)
