"""Makes a factory of pipelines out of a function that records a graph."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch_rocal.compat._pipeline import Pipeline

_OPTIONS = frozenset(inspect.signature(Pipeline).parameters)


def pipeline_def(fn: Callable[..., Any] | None = None, **pipeline_kwargs: Any) -> Any:
    """Turns a function that returns a graph's outputs into one that returns a `Pipeline` with that graph.

    The new function also takes `Pipeline`'s arguments by keyword, and those override the decorator's. A name that both
    the function and `Pipeline` have goes to both.

    Args:
        fn: The function to decorate.
        **pipeline_kwargs: Arguments of `Pipeline`.
    """
    if unknown := sorted(pipeline_kwargs.keys() - _OPTIONS):
        raise TypeError(f"pipeline_def takes the arguments of Pipeline, which has no {', '.join(unknown)}")
    if fn is None:
        return functools.partial(pipeline_def, **pipeline_kwargs)
    own = inspect.signature(fn).parameters

    @functools.wraps(fn)
    def make(*arguments: Any, **options: Any) -> Pipeline:
        pipeline = Pipeline(**pipeline_kwargs | {name: options[name] for name in options.keys() & _OPTIONS})
        with pipeline:
            outputs = fn(*arguments, **{name: options[name] for name in options if name in own or name not in _OPTIONS})
        if outputs is not None:
            pipeline.set_outputs(*outputs if isinstance(outputs, tuple | list) else [outputs])
        return pipeline

    return make
