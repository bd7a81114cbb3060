"""Samples in tar files, each the members with one name and different extensions."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.errors import DecodeError
from torch_rocal._codecs.inputs import Inputs
from torch_rocal._io.files import listing_once
from torch_rocal._io.urls import is_url
from torch_rocal.readers._base import Numbering
from torch_rocal.readers._cache import Arrays
from torch_rocal.readers._columns import NO_LABEL, Columns
from torch_rocal.readers._index_files import check_members, pair, sample_starts
from torch_rocal.readers._paths import PathLike, Texts, find_files
from torch_rocal.readers._scanner import GATHERED_WEBDATASET, WEBDATASET, Scanner
from torch_rocal.readers._shard_blocks import Counts
from torch_rocal.readers._shard_counts import beside
from torch_rocal.readers._shards import COMPRESSED, Shards, scan_from

IMAGES = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "avif", "jp2"),
    *("tif", "tiff", "bmp", "gif", "ppm", "pgm", "pbm", "pnm"),
)

_TAR_HEADER_BYTES = 512
_NOT_A_LABEL = np.iinfo(np.int64).min
# For each kind of part, how it is decoded and what stands in for a missing one.
_DECODERS: dict[str, tuple[Callable[[bytes], Any], Any]] = {"json": (json.loads, None), "txt": (bytes.decode, "")}


class WebDataset(Shards):
    """The samples of tar files, such as `0001.jpg` with `0001.cls`.

    A sample is the members whose paths agree up to the first dot of the base name. They may lie anywhere in their tar.
    Hard and symbolic links give the member that they lead to, and tars that were joined with `cat` are read whole.
    A link that leads out of the tar and a sparse member are refused. So is a tar without its end marker, unless an
    index vouches for it.

    Only an index is sure to reveal zeros over a tar's last members that are no longer than its padding could be: 11
    KiB, or up to 2 MiB if the file's size fits a larger blocking factor. Without one they are found if they begin
    inside a JPEG, PNG, GIF, `cls`, `txt` or `json` member.

    Args:
        path: A tar file, a folder of them, a pattern such as `train-{000..127}.tar`, or a list of those. Each may be
            a URL, and a tar may be compressed with gzip, bzip2 or xz.
        transform: Applied to each batch of images.
        image: The image's extension, which is all that follows the first dot, such as "left.jpg"; or several, in order
            of preference. By default the usual ones.
        target: The target's extension. Several give a dict, and None gives the label -1. A part that ends in `cls` is
            an integer, in `txt` a string and in `json` what it holds. Any other is bytes.
        on_missing: For a sample that lacks one of those parts: "raise", "skip" to leave it out with a warning, or
            "empty" for the target -1, "", None or b"". With "empty", a missing image is left to the loader's
            `on_error`.
        index: DALI's or rocAL's index files, in the tars' order. They are checked against the tars, and do not speed
            up indexing. In a store, those that lie beside the tars are taken, and let a tar be fetched in parts.
        counts: How many samples each remote or compressed shard holds, as a list or by file name; or "scan", to read
            all once. By default remote counts are looked for beside the shards, and few small shards are scanned.
            Without any, the reader has no length.
        window_bytes: How much of remote or compressed shards is shuffled together; by default 1 GiB. Given for others,
            it has them read in that way too.
    """

    @listing_once()
    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        transform: Callable[[Any], Any] | None = None,
        *,
        image: str | Sequence[str] = IMAGES,
        target: str | Sequence[str] | None = "cls",
        on_missing: Literal["raise", "skip", "empty"] = "raise",
        index: PathLike | Sequence[PathLike] | None = None,
        counts: Counts = None,
        window_bytes: int | None = None,
    ) -> None:
        if on_missing not in ("raise", "skip", "empty"):
            raise ValueError(f'on_missing must be "raise", "skip" or "empty", not {on_missing!r}')
        self.transform = transform
        images, targets = _extensions(image, "image"), {} if target is None else _extensions(target, "target")
        self._targets, self._gives_dict = targets, not (target is None or isinstance(target, str))
        files = find_files(path, rf".*\.(tgz|tar{COMPRESSED})", "tar files")
        index_files = pair(index, files)
        if index is None and all(map(is_url, files)):
            index_files[:] = beside(files, (".idx", ".index")) or index_files
        demands = ["complete" if on_missing == "raise" else "", "" if index_files[0] else "ended"]
        options = [*demands, "/".join(images.values()), *targets.values()]
        self._scanner = Scanner(WEBDATASET, options, {"keys": np.uint8, "ranges": np.int64, "labels": np.int64})
        self._images, self._on_missing, self._warnings = images, on_missing, set[str]()
        self._open(files, index_files, counts, window_bytes, on_missing, may_skip=on_missing == "skip")

    def _finish(self, columns: Arrays, file: str, index_file: str | None) -> Arrays:
        is_label = np.array([False, *(_kind(each) == "cls" for each in self._targets.values())])
        in_runs = self._parts(columns)
        if (in_runs[:, :, 0] < 0).any():
            columns = scan_from(dataclasses.replace(self._scanner, format=GATHERED_WEBDATASET), file, 0)
        keys, ranges = columns["keys"], self._parts(columns)
        gathered = np.array([not np.array_equal(ranges, in_runs)])
        labels = columns["labels"].reshape(len(ranges), is_label.sum())
        if index_file is not None:
            check_members(index_file, file, ranges, self._images.values())
        skipped = (ranges[:, :, 0] < 0).any(1) & (self._on_missing == "skip")
        if skipped.any():
            keys = keys[(~skipped).repeat(np.diff(np.flatnonzero(keys == 0), prepend=-1))]
            ranges, labels = ranges[~skipped], labels[~skipped]
        samples = {"keys": keys, "ranges": ranges[:, ~is_label], "labels": labels}
        return samples | {"skipped": skipped.sum()[None], "gathered": gathered}

    def _prepare(self) -> None:
        self._keys = Texts(self._index["keys"])
        if (skipped := self._index["skipped"]).any() and not self._warnings:  # Its views share those.
            first = self._paths[skipped.nonzero()[0][0]]
            self._warnings.add(message := f"{skipped.sum()} samples lack a part and are left out, the first in {first}")
            warnings.warn(message, stacklevel=5)

    def _sample_starts(self, index_file: str) -> NDArray[np.int64]:
        return sample_starts(index_file)

    def _structure_scanner(self) -> Scanner:
        return Scanner(WEBDATASET, ["", self._scanner.options[1], ""], {"keys": np.uint8})

    def _blank_targets(self, count: int) -> Columns:
        labels = np.full(count, NO_LABEL, np.int64)
        targets: dict[str, Columns] = {
            name: labels if _kind(extension) == "cls" else [None] * count for name, extension in self._targets.items()
        }
        return targets if self._gives_dict else next(iter(targets.values()), labels)

    def _parts(self, columns: Arrays) -> NDArray[np.int64]:
        """The scanner's ranges, as (samples, parts, 2)."""
        return columns["ranges"].reshape(-1, 1 + len(self._targets), 2)

    def _upgrade(self, index: Arrays, make_again: Callable[[], Arrays]) -> Arrays | None:
        """Its samples were only runs of members, and the ends of its tars were not checked as closely."""
        if "gathered" in index:
            return None
        has_blanks = (index["ranges"] < 0).any() or (index["labels"] == NO_LABEL).any()
        if index["skipped"].any() or (self._on_missing == "empty" and has_blanks):
            return make_again()
        for file, (count, end) in enumerate(zip(index["counts"], index["counts"].cumsum(), strict=True)):
            last_header = int(index["ranges"][end - 1, 0, 0]) - _TAR_HEADER_BYTES if count else 0
            scan_from(self._scanner, self._paths[file], last_header)
        return index | {"gathered": np.zeros(len(self._paths), bool)}

    def _in_state_1(self) -> Numbering | None:
        """Each run of members was a sample. A tar whose parts lie apart was refused, unless `on_missing` allowed it."""
        if self._blocks is not None:
            return None
        earlier = {}
        for file in np.flatnonzero(self._index["gathered"] & (self._on_missing != "raise")).tolist():
            runs = self._parts(scan_from(self._scanner, self._paths[file], 0))
            earlier[file] = runs[(runs[:, :, 0] >= 0).all(1) | (self._on_missing == "empty"), 0]
        return self._numbering(earlier)

    def _name(self, index: int) -> str:
        return f"{self._file(index)} (sample {self._keys[index]})"

    def _read_here(self, indices: NDArray[np.int64]) -> tuple[Inputs, Columns]:
        inputs = self._inputs(indices)
        faults = dict.fromkeys(np.flatnonzero(self._index["ranges"][indices, 0, 0] < 0).tolist(), "it has no image")
        labels, part = iter(self._index["labels"][indices].T.copy()), 0
        targets: dict[str, Columns] = {}
        for name, extension in self._targets.items():
            if _kind(extension) == "cls":
                targets[name] = column = next(labels)
                bad = np.flatnonzero(column == _NOT_A_LABEL).tolist()
                faults |= dict.fromkeys(bad, f"its .{extension} is not an integer")
            else:
                part += 1
                targets[name] = _decoded(self._inputs(indices, part), extension, faults)
        inputs = dataclasses.replace(inputs, faults=faults)
        if not targets:
            return inputs, np.full(len(indices), NO_LABEL, np.int64)
        return inputs, targets if self._gives_dict else next(iter(targets.values()))


def _extensions(given: str | Sequence[str], argument: str) -> dict[str, str]:
    """Each as it was given, and as the scanner takes it."""
    names = [given] if isinstance(given, str) else list(given)
    if not names or not all(isinstance(name, str) and name.strip(".") and not {"/", "\0"} & {*name} for name in names):
        raise ValueError(f"{argument} must be an extension or several, not {given!r}")
    return {name: name.removeprefix(".").encode().lower().decode() for name in names}


def _kind(extension: str) -> str:
    return extension.rpartition(".")[2]


def _decoded(parts: Inputs, extension: str, faults: dict[int, str]) -> list[Any]:
    """Adds to `faults`."""
    decode, empty = _DECODERS.get(_kind(extension), (bytes, b""))
    values = [empty] * len(parts)
    assert parts.offsets is not None
    for row in np.flatnonzero(parts.offsets >= 0).tolist():
        try:
            values[row] = decode(parts._contents(row))
        except DecodeError as error:
            faults[row] = error.cause
        except (ValueError, RecursionError) as error:
            faults[row] = f"its .{extension} cannot be decoded: {error}"
    return values
