"""The DATASET argument: a path, or the user's own object."""

import argparse
from typing import Any

from torch.utils.data import DataLoader, Dataset

from torch_rocal._cli import formats, user_code
from torch_rocal._cli.arguments import available_device, folder_or_url
from torch_rocal._cli.errors import CommandError
from torch_rocal._io.urls import shown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    kinds = f"a path or pattern of {formats.KNOWN}; or your own, as module:attribute"
    add("dataset", type=shown, metavar="DATASET", help=kinds)  # So that no message has a URL's query.
    add("--root", type=folder_or_url, metavar="DIR", help="the images' folder, for a list or COCO's JSON file")
    add("--split", metavar="NAME", help="the split of a YOLO dataset that has several, such as train")
    add("--device", type=available_device, help="cpu, cuda or cuda:N (default: the GPU, if there is one)")


def open_dataset(arguments: argparse.Namespace) -> Any:
    """The user's own may be a dataset or a loader, or a function or class that makes one without arguments."""
    if not user_code.is_reference(arguments.dataset):
        return formats.open_path(arguments.dataset, arguments.root, arguments.split)
    if arguments.root is not None:
        raise CommandError(f"--root is for a list or COCO's JSON file, and {arguments.dataset} is neither")
    if arguments.split is not None:
        raise CommandError(f"--split is for a YOLO dataset's path, and {arguments.dataset} is none")
    found = user_code.load(arguments.dataset)
    if not _is_dataset(found):
        kinds = "a dataset, a loader, or a function that makes one without arguments"
        raise CommandError(f"{arguments.dataset} must be {kinds}, but gives a {type(found).__name__}")
    return found


def _is_dataset(value: object) -> bool:
    is_indexed = hasattr(type(value), "__getitem__") and hasattr(type(value), "__len__")
    return isinstance(value, Dataset | DataLoader) or (is_indexed and not isinstance(value, str | bytes | dict))
