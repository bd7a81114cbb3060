"""Where a pipeline stands, as bytes: its seed, epoch and step, and within an epoch the states of its loaders."""

import dataclasses
import io
from typing import Any

import torch

from torch_rocal._loader.fingerprint import fingerprint
from torch_rocal.compat._external import Feed
from torch_rocal.compat._running import Running

_FORMAT = "torch_rocal.compat checkpoint 1"


def save(running: Running) -> bytes:
    state = {"format": _FORMAT, "seed": running.seed, "epoch": running.epoch, "step": running.step}
    state["settings"] = _settings(running)
    state["loaders"] = [loader.state_dict() for loader in running.loaders if running.step]
    torch.save(state, file := io.BytesIO())
    return file.getvalue()


def restore(contents: bytes, running: Running, device: torch.device) -> Running:
    """Another like `running`, which stands where the checkpoint says."""
    try:
        state = torch.load(io.BytesIO(contents), weights_only=True)
    except Exception:  # Damaged, in any of the ways that zipfile and pickle report.
        state = None
    if not isinstance(state, dict) or state.get("format") != _FORMAT:
        raise ValueError("this is no whole checkpoint of torch_rocal.compat; rocAL's own cannot be read")
    for name, own in _settings(running).items():
        if (saved := state["settings"][name]) != own:
            raise ValueError(f"this checkpoint is from a pipeline with {saved} as its {name}, not {own}")
    restored = Running(running.plan, running.batch_size, state["seed"], device)
    restored.start_epoch(state["epoch"])
    restored.step = state["step"]
    for loader, saved in zip(restored.loaders, state["loaders"], strict=False):
        loader.load_state_dict(saved)
    return restored


def _settings(running: Running) -> dict[str, Any]:
    """All that decides the order, beside the seed."""
    sources = list(running.plan.views)
    if any(isinstance(source.store, Feed) for source in sources):
        raise TypeError("a pipeline with an external_source has no checkpoint, since that source decides the order")
    settings = {"batch_size": str(running.batch_size), "data": ", ".join(fingerprint(each.store) for each in sources)}
    for field in dataclasses.fields(sources[0].sharding):
        settings[field.name] = ", ".join(str(getattr(source.sharding, field.name)) for source in sources)
    return settings | {"aspect_ratio_grouping": str(sources[0].store.groups is not None)}
