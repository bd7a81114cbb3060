"""Finds each image's mask by the files' names.

An image's *key* is its name without the extension, and without any suffix that all images have and their masks lack. A
mask's name is a key and a suffix of its own. Subfolders count only where names repeat.
"""

import collections
import os
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence

_SEPARATOR = re.compile(r"[-_. ]")
_MOST_NAMED = 5


def pair(
    image_folder: str,
    mask_folder: str,
    images: list[str],
    masks: list[str],
    mask_suffix: str | None,
    names: Sequence[str] | None,
) -> list[tuple[str, str]]:
    """Takes and gives whole paths."""
    if mask_suffix is not None:
        masks = [mask for mask in masks if mask.endswith(mask_suffix) or _stem(mask).endswith(mask_suffix)]
    elif os.path.realpath(image_folder) == os.path.realpath(mask_folder):
        raise ValueError(f"the images and the masks are both in {image_folder}, so pass mask_suffix to tell them apart")
    images, masks = _apart(images, masks, prefers_masks=len(mask_folder) >= len(image_folder))
    for folder, found, kind in ((image_folder, images, "images"), (mask_folder, masks, "masks")):
        if not found:
            ending = f" whose names end in {mask_suffix!r}" if mask_suffix and kind == "masks" else ""
            raise FileNotFoundError(f"{folder} has no {kind}{ending}")
    are_nested = any(len({_stem(os.path.basename(file)) for file in files}) < len(files) for files in (images, masks))
    by_image, by_mask = _by_stem(images, image_folder, are_nested), _by_stem(masks, mask_folder, are_nested)

    keys, suffixes = _keys_and_suffixes(by_image, by_mask)
    suffix = _the_suffix(suffixes, mask_folder)
    keys = {key: stem for key, stem in keys.items() if key + suffix in by_mask or not _is_of_parts(key, keys)}
    chosen = list(keys) if names is None else _chosen(names, keys, by_image, image_folder)
    if lonely := [by_image[keys[key]] for key in chosen if key + suffix not in by_mask]:
        remedy = "" if names is not None else "; to take only some of the images, pass names="
        raise FileNotFoundError(f"{mask_folder} has no mask for {_some(lonely)}{remedy}")
    if names is None and (spare := by_mask.keys() - {key + suffix for key in keys}):
        raise FileNotFoundError(f"{image_folder} has no image for {_some(sorted(by_mask[stem] for stem in spare))}")
    return [(by_image[keys[key]], by_mask[key + suffix]) for key in chosen]


def _stem(path: str) -> str:
    return unicodedata.normalize("NFC", os.path.splitext(path)[0])


def _some(files: Sequence[str]) -> str:
    more = f" and {len(files) - _MOST_NAMED:,} more" if len(files) > _MOST_NAMED else ""
    return ", ".join(files[:_MOST_NAMED]) + more


def _apart(images: list[str], masks: list[str], *, prefers_masks: bool) -> tuple[list[str], list[str]]:
    """One folder may lie inside the other."""
    shared = set(images) & set(masks)
    if prefers_masks:
        return [image for image in images if image not in shared], masks
    return images, [mask for mask in masks if mask not in shared]


def _by_stem(files: list[str], folder: str, are_nested: bool) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in files:
        stem = _stem(file.removeprefix(os.path.join(folder, "")) if are_nested else os.path.basename(file))
        if found.setdefault(stem, file) != file:
            raise ValueError(f"{found[stem]} and {file} have the same name, so either could be meant; remove one")
    return found


def _cuts(stem: str) -> list[int]:
    """Where a suffix may start, from the shortest on."""
    start = stem.rfind(os.sep) + 2
    return [len(stem), *reversed([match.start() for match in _SEPARATOR.finditer(stem, start)])]


def _keys_and_suffixes(images: Iterable[str], masks: Iterable[str]) -> tuple[dict[str, str], collections.Counter[str]]:
    """The stem of each key's image, and how many masks have each suffix after a key."""
    first = next(iter(images))
    for ending in (first[cut:] for cut in _cuts(first)):
        if not all(stem.endswith(ending) for stem in images):
            break
        keys = {stem.removesuffix(ending): stem for stem in images}
        ends = (next((stem[cut:] for cut in _cuts(stem) if stem[:cut] in keys), None) for stem in masks)
        if suffixes := collections.Counter(end for end in ends if end is not None):
            return keys, suffixes
    return {stem: stem for stem in images}, collections.Counter([""])


def _is_of_parts(key: str, keys: Container[str]) -> bool:
    """ADE20K has masks such as `a_parts_1.png` beside `a.jpg` and `a_seg.png`."""
    return bool((found := re.fullmatch(r"(.+)_parts_\d+", key)) and found[1] in keys)


def _the_suffix(suffixes: collections.Counter[str], folder: str) -> str:
    """A mask with a rare one is taken for one whose image is missing."""
    most = max(suffixes.values())
    usual = sorted(suffix for suffix, count in suffixes.items() if 2 * count > most)
    if len(usual) > 1:
        raise ValueError(
            f"{folder} has several masks for an image, whose names end in {_some([*map(repr, usual)])}; "
            "choose one as mask_suffix"
        )
    return usual[0]


def _chosen(names: Sequence[str], keys: dict[str, str], by_image: dict[str, str], folder: str) -> list[str]:
    """Their keys."""
    known: dict[str, str] = {}
    for key, stem in keys.items():
        path = unicodedata.normalize("NFC", by_image[stem].removeprefix(os.path.join(folder, "")))
        known |= dict.fromkeys([path, _stem(path), stem + os.path.splitext(path)[1], stem], key)
    known |= {key: key for key in keys}
    names = [unicodedata.normalize("NFC", name) for name in names]
    if not names:
        raise ValueError("names has no sample")
    if missing := [repr(name) for name in names if name not in known]:
        raise FileNotFoundError(f"{folder} has no image for the names {_some(missing)}")
    return [known[name] for name in names]
