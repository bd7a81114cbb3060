"""Checked argument types for argparse."""

import math
import os
from argparse import ArgumentTypeError
from pathlib import Path

import torch

from torch_rocal._io.urls import is_url


def existing_folder(text: str) -> Path:
    if is_url(text):
        raise ArgumentTypeError("expected a folder on this machine, not a URL")
    path = Path(text).expanduser()
    if not path.is_dir():
        raise ArgumentTypeError(f"{text} is not a folder")
    return path


def existing_path(text: str) -> Path:
    return Path(path) if os.path.isfile(path := os.path.expanduser(text)) else existing_folder(text)


def folder_or_url(text: str) -> str:
    return text if is_url(text) else str(existing_folder(text))


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 1 << 63:
        raise ArgumentTypeError(f"expected a whole number from 0 to 2^63 - 1, not {text!r}")
    return int(text)


def positive_float(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return value


def available_device(text: str) -> torch.device:
    gpus = torch.cuda.device_count()
    choices = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if text not in choices:
        raise ArgumentTypeError(f"this torch has no device {text!r}; choose from {', '.join(choices)}")
    return torch.device(text)
