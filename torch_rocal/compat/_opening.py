"""Opens what a reader named, when its decoder says how."""

import dataclasses
import fnmatch
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torch_rocal._io.urls import folder_of, is_url, whole
from torch_rocal._plan.geometry import Size
from torch_rocal.compat._checks import check_is_on, member, warn, without_effect
from torch_rocal.compat._enums import Color, Layout, SizePolicy
from torch_rocal.compat._graph import Graph, ImageNode, Placeholder
from torch_rocal.compat._order import Sharding
from torch_rocal.compat._source import Source, Store
from torch_rocal.readers import FileList, ImageFolder
from torch_rocal.readers._paths import absolute
from torch_rocal.transforms._arguments import integer

PathLike = str | os.PathLike[str]

_SCANNED_AT_ONCE = 4096


def as_text(path: PathLike) -> str:
    """A URL is checked, and its text then lacks any signed query."""
    text = os.fspath(path)
    return absolute(text) if ":/" in text and not os.path.exists(text) else text


def is_same(first: str, second: str) -> bool:
    if is_url(first) or is_url(second):
        return first.rstrip("/") == second.rstrip("/")
    return os.path.realpath(first) == os.path.realpath(second)


def better_signed(first: str, second: str) -> str:
    """Of two names for one thing, since a script may sign only one."""
    return second if first.rstrip("/") == second.rstrip("/") and whole(first) == first else first


class Catalog(Placeholder):
    """What a reader returns in place of the encoded samples."""

    def __init__(
        self, path: PathLike, open: Callable[[str], Store], stick_to_shard: bool | None, pad_last_batch: bool | None
    ) -> None:
        """`open` takes the decoder's path, or else this one."""
        super().__init__()
        self.path, self._open = as_text(path), open
        self._switches = {"stick_to_shard": stick_to_shard, "pad_last_batch": pad_last_batch}
        self.options: dict[str, Any] = {}  # Those that some decoder needs to know.

    def where(self, *given: PathLike) -> str:
        """The path, which a decoder may repeat."""
        paths = [as_text(each) for each in given if each]
        path = paths[0] if paths else self.path
        if not path:
            raise ValueError("the decoder needs the data's folder, as file_root or path")
        if not all(is_same(each, path) for each in paths):
            warn(f"the decoder's path has no effect: samples come from its file_root, {path}")
        if self.path and not is_same(path, self.path):
            warn(f"the reader's path, {self.path}, has no effect: samples and labels come from the decoder's, {path}")
        return better_signed(path, self.path)

    def open(self, *given: PathLike) -> Store:
        return self._open(self.where(*given))

    def shard(self, sharding: Sharding) -> Sharding:
        """Readers take two of the decoder's options too. Each holds if either of the two turns it on."""
        changes: dict[str, Any] = {}
        for name, own in self._switches.items():
            decoders = getattr(sharding, name)
            changes[name] = bool(own or decoders)
            if changes[name]:
                check_is_on(f"the {'reader' if own else 'decoder'} turns it on", **{name: decoders if own else own})
        return dataclasses.replace(sharding, **changes)


def find_catalog(graph: Graph, inputs: Sequence[object]) -> Catalog:
    """The one that a decoder was given, or else the latest reader's. With no reader, a folder of files."""
    for each in inputs:
        if not isinstance(each, list):
            raise TypeError(f"a decoder takes what a reader returned, not {each!r}; its other arguments go by keyword")
    given = next((each for each in inputs if isinstance(each, Catalog)), graph.catalog)
    return file_catalog("", "", None) if given is None else given


def file_catalog(
    root: PathLike,
    file_list: str,
    filters: str | Sequence[str] | None,
    sticks: bool | None = None,
    pads: bool | None = None,
) -> Catalog:
    def open(root: str) -> Store:
        return filtered(Store(FileList(file_list, root) if file_list else ImageFolder(root)), filters)

    catalog = Catalog(root or (folder_of(absolute(file_list)) if file_list else ""), open, sticks, pads)
    catalog.options = {"file_list": file_list, "file_filters": filters}
    return catalog


def filtered(store: Store, filters: str | Sequence[str] | None) -> Store:
    """Keeps the files whose names match a pattern."""
    if filters:
        names, patterns = store.names(np.arange(len(store))), [filters] if isinstance(filters, str) else filters
        store._numbers = np.flatnonzero([any(fnmatch.fnmatch(name, each) for each in patterns) for name in names])
        if not len(store):
            raise ValueError(f"no file of {store.reader!r} matches {filters!r}")
    return store


def image_source(
    graph: Graph,
    store: Store,
    sharding: Sharding,
    color: Color,
    find_sides: Callable[[], Size] | None = None,
    frames: int | None = None,
) -> ImageNode:
    """Without `find_sides`, a step that has those must follow."""
    is_planar = member(color, "the colour format", Color) in (Color.RGB_PLANAR, Color.GRAY)
    layouts = (Layout.NHWC, Layout.NCHW) if frames is None else (Layout.NFHWC, Layout.NFCHW)
    source = Source(store, sharding, color.name.removesuffix("_PLANAR"))
    channels = 1 if color is Color.GRAY else 3
    sides = find_sides or (lambda: scanned_sides(store, SizePolicy.MAX_SIZE))
    return ImageNode(graph, (), layouts[is_planar], torch.uint8, source, channels, frames, sides)


def given_limits(policy: SizePolicy, **limits: tuple[int, int]) -> tuple[int, ...] | None:
    """Takes each with its default. None if the policy is to look at the files instead."""
    if member(policy, "decode_size_policy", SizePolicy) in (
        SizePolicy.USER_GIVEN_SIZE,
        SizePolicy.USER_GIVEN_SIZE_ORIG,
    ):
        return tuple(integer(value, name, 1) for name, (value, _) in limits.items())
    without_effect(f"with {policy!r} the files decide", **limits)
    return None


def largest_sides(store: Store, policy: SizePolicy, height: int, width: int) -> Callable[[], Size]:
    sides = given_limits(policy, max_decoded_height=(height, 1000), max_decoded_width=(width, 1000))
    return lambda: (sides[0], sides[1]) if sides else scanned_sides(store, policy)


def scanned_sides(store: Store, policy: SizePolicy) -> Size:
    """Reads every header."""
    parts = np.array_split(np.arange(len(store)), len(store) // _SCANNED_AT_ONCE + 1)
    sides = np.concatenate([store.sides(part) for part in parts])
    distinct, counts = np.unique(sides[sides.all(1)], axis=0, return_counts=True)
    if not len(distinct):
        raise ValueError(f"no image can be read, such as {store.paths(parts[0][:1])[0]}")
    width, height = distinct[counts.argmax()] if policy is SizePolicy.MOST_FREQUENT_SIZE else distinct.max(0)
    return int(height), int(width)
