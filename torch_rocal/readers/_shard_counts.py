"""How many samples remote shards hold, by the files that their writers leave beside them."""

import collections
import json
import operator
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch_rocal._io import files
from torch_rocal._io.outages import Refusal
from torch_rocal._io.urls import Url, signed_like

# Those of open_clip, timm (two), wids and TensorFlow Datasets.
_LISTS = ("sizes.json", "_info.json", "info.json", "shardindex.json", "dataset_info.json")
_MOST_FOLDERS = 64


def given_counts(shards: Sequence[str], counts: Mapping[str, int] | Sequence[int]) -> list[int]:
    if isinstance(counts, Mapping):
        found = [counts.get(shard, counts.get(posixpath.basename(shard))) for shard in shards]
    else:
        found = list(counts)
    if len(found) != len(shards):
        raise ValueError(f"there are {len(shards)} shards, but {len(found)} counts")
    for shard, count in zip(shards, found, strict=True):
        if count is None or operator.index(count) < 1:
            raise ValueError(f"counts must have a positive number for {posixpath.basename(shard)}, not {count}")
    return list(map(operator.index, found))  # type: ignore[arg-type]


def listed_counts(shards: Sequence[str]) -> list[int] | None:
    """None unless all are found."""
    folders = list({posixpath.dirname(shard): shard for shard in shards}.items())[:_MOST_FOLDERS]
    lists = [signed_like(shard, f"{folder}/{name}") for folder, shard in folders for name in _LISTS]
    known: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for url, contents in zip(lists, files.in_turn(_json_of, lists), strict=True):
        folder = posixpath.dirname(url)
        names = (
            [posixpath.basename(shard) for shard in shards if posixpath.dirname(shard) == folder] if contents else []
        )
        try:
            known[folder] |= dict(_entries(contents, names))
        except (AttributeError, LookupError, TypeError, ValueError):  # It is some other tool's file of that name.
            continue
    counts = [known[posixpath.dirname(shard)].get(posixpath.basename(shard)) for shard in shards]
    if None in counts and _successes(shards[0]) is not None:
        counts = list(files.in_turn(_successes, shards, 64))
    return counts if all(type(count) is int and count > 0 for count in counts) else None  # type: ignore[return-value]


def beside(shards: Sequence[str], endings: Sequence[str]) -> list[str] | None:
    """Each shard's file with such an ending, after its own or in place of that. None unless all have one."""
    for ending in endings:
        for stem_of in (str, lambda shard: posixpath.splitext(shard)[0]):
            if _exists(signed_like(shards[0], stem_of(shards[0]) + ending)):
                found = files.found([signed_like(shard, stem_of(shard) + ending) for shard in shards])
                return found if all(Url(url).info for url in found) else None
    return None


def _exists(url: str) -> bool:
    """A login that may not list is refused what is missing, as is a request that lacks a shard's signature."""
    try:
        return files.is_file(url)
    except Refusal:
        return False


def _json_of(url: str) -> Any:
    try:
        return json.loads(files.read(url))
    except (Refusal, OSError, ValueError, RecursionError):
        return None


def _successes(shard: str) -> Any:
    """Img2dataset's count of the downloads that are in it."""
    stats = _json_of(signed_like(shard, f"{posixpath.splitext(shard)[0]}_stats.json"))
    return stats.get("successes") if isinstance(stats, dict) else None


def _entries(contents: Any, names: list[str]) -> Iterator[tuple[str, Any]]:
    if contents is None:
        return
    splits = contents.get("splits")
    if "shardlist" in contents:
        yield from ((posixpath.basename(shard["url"]), shard["nsamples"]) for shard in contents["shardlist"])
    elif isinstance(splits, dict):
        for split in splits.values():
            yield from zip(split["filenames"], split["shard_lengths"], strict=True)
    elif isinstance(splits, list):
        lengths = {split["name"]: split["shardLengths"] for split in splits}
        for name in names:
            if parts := re.fullmatch(rf".*-({'|'.join(map(re.escape, lengths))})\.tfrecord-(\d+)-of-\d+", name):
                yield name, int(lengths[parts[1]][int(parts[2])])
    else:
        yield from contents.items()
