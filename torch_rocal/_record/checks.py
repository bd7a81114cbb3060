"""Compares the first recordings of each kind with what the installed libraries make of them."""

import collections
from collections.abc import Callable

import numpy as np
import torch

from torch_rocal._codecs.inputs import Options, gather
from torch_rocal._codecs.raw import Raw, gather_raw
from torch_rocal._engine.groups import Column, Group
from torch_rocal._engine.job import run_now
from torch_rocal._plan.recipes import Recipes
from torch_rocal._record.pictures import Picture
from torch_rocal._record.recorder import Unknown, recording, state

TRIALS = 2
SHORTCUT = "shortcut for "  # Starts the kinds that only save time.
_ROUNDINGS = 4  # Units in the last place.

verdicts: dict[str, bool] = {}  # A loader learns its workers', and the workers of its next epoch inherit them.
_passed: collections.Counter[str] = collections.Counter()

# Gives a step on real pixels as a picture, and the library's result as (C, H, W).
Trial = Callable[[], tuple[Picture, torch.Tensor]]


def check(kind: str, trial: Trial | None, *, is_exact: bool = True) -> None:
    """Raises `Unknown` for a kind that has differed. One that is not exact may be off by a level."""
    if kind not in verdicts and trial is not None:
        with recording(None):
            picture, expected = trial()
            agrees = _agree(_made(picture), expected, is_exact)
        _passed[kind] += 1
        if not agrees or _passed[kind] >= TRIALS:
            judge(kind, agrees)
    if verdicts.get(kind) is False:
        raise Unknown


def judge(kind: str, agrees: bool) -> None:
    verdicts[kind] = agrees
    if state.recorder is not None:
        state.recorder.report.checks[kind] = agrees


def _made(picture: Picture) -> torch.Tensor:
    origin = picture.origin
    is_raw = isinstance(origin.contents, Raw)
    inputs = gather_raw([origin.contents], [""]) if is_raw else gather([np.frombuffer(origin.contents, np.uint8)])
    column = Column(0, [], recipes=Recipes.of([0], [picture.recipe]), is_by_recipe=True)
    group = Group(np.zeros(1, np.int64), inputs, [column], is_whole=True)
    return run_now(group, np.zeros(1, np.int64), Options(origin.mode, None), torch.device("cpu"))[0][0][0].to(
        picture.dtype
    )


def _agree(actual: torch.Tensor, expected: torch.Tensor, is_exact: bool) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not expected.is_floating_point():
        return torch.equal(actual, expected) if is_exact else int((actual.short() - expected).abs().max()) <= 1
    share = max(_ROUNDINGS * torch.finfo(expected.dtype).eps, 0 if is_exact else 1 / 255)
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(actual.float(), expected.float(), rtol=0, atol=share * max(largest, 1), equal_nan=True)
