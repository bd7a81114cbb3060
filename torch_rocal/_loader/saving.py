"""Saves a loader's state, and restores one that fits it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch_rocal._loader import order as orders
from torch_rocal._loader.fingerprint import fingerprint
from torch_rocal._loader.migration import migrated
from torch_rocal._loader.order import Order
from torch_rocal._loader.sampling import SamplerOrder
from torch_rocal._loader.schedule import progress_of
from torch_rocal.readers._base import is_stream

if TYPE_CHECKING:
    from torch_rocal._loader.loader import DataLoader

_GROUPED = "shuffled in steps of"


def state_of(loader: "DataLoader") -> dict[str, Any]:
    if loader._has_a_successor and loader._schedule.current is None and loader._schedule.resumed is None:
        raise RuntimeError("only the loader that accelerator.prepare has returned knows the progress; save that one")
    state = loader._schedule.save(loader._fingerprint or fingerprint(loader.dataset), order_name(loader))
    if isinstance(order := loader._order(), SamplerOrder):
        state["sampler"] = order.to_save(state)
    if loader._schedule.draw_seed is None and loader.generator is not None:
        state["generator"] = loader.generator.get_state()
    return state


def restore(loader: "DataLoader", state: Mapping[str, Any]) -> None:
    state = migrated(state, loader.dataset)
    loader._schedule.check(state)
    progress, dataset, name = progress_of(state), fingerprint(loader.dataset), order_name(loader)
    if state["dataset"] != dataset:
        raise ValueError(f"this state is from a different dataset: {state['dataset']}, not {dataset}")
    is_grouped = all(str(each).startswith(_GROUPED) for each in (name, state["order"]))
    if state["order"] != name and (progress.is_under_way or not is_grouped):  # Between epochs the step may change.
        raise ValueError(f"this state is from a loader whose order was {state['order']}, not {name}")
    if state["draw_seed"] is None and orders.is_reader(loader.dataset):
        raise ValueError("this state is from a loader that took its order from torch's generator, as no reader does")
    if is_stream(loader.dataset) and progress.is_under_way:
        raise TypeError(f"{type(loader.dataset).__name__} is a stream, which cannot be resumed in mid-epoch")
    if isinstance(order := loader._order(), SamplerOrder):
        order.check(progress)
    loader._schedule.load(state)
    if "generator" in state and loader.generator is not None:
        loader.generator.set_state(state["generator"].cpu())
    if isinstance(order := loader._order(), SamplerOrder):  # The state's seed may have made it another.
        order.restore(progress)


def order_name(loader: "DataLoader") -> str:
    source = loader._sampling()[0]
    if is_stream(loader.dataset) or not isinstance(source, Order):
        return "a stream's" if is_stream(loader.dataset) else "a sampler's"
    if isinstance(source, orders.ShuffledOrder) and orders.order_depends_on_step(loader.dataset):
        return f"{_GROUPED} {source.step} samples"
    return "shuffled" if isinstance(source, orders.ShuffledOrder) else "as stored"
