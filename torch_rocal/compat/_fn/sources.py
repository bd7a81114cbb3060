"""Parameter handles, and samples that a script supplies."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch_rocal.compat._checks import member, without_effect
from torch_rocal.compat._enums import Color, ExternalMode, LastBatch
from torch_rocal.compat._external import Feed
from torch_rocal.compat._fn.sizes import fit
from torch_rocal.compat._graph import ImageNode, Placeholder, current_graph
from torch_rocal.compat._opening import image_source
from torch_rocal.compat._order import Sharding
from torch_rocal.compat._parameters import Handle, Uniform
from torch_rocal.transforms._arguments import integer, ordered_pair


def uniform(*inputs: Any, range: Sequence[float] = (-1, 1), device: str | None = None) -> Handle:
    """A parameter that is drawn for each sample. All steps that are given it see the same value.

    Args:
        range: The least and the greatest value.
    """
    without_effect("parameters are drawn on the host", device=(device or "cpu", "cpu"))
    return Uniform(*ordered_pair(range, "range"))


def external_source(
    source: Iterable[Any],
    device: str | None = None,
    color_format: Color = Color.RGB,
    random_shuffle: bool = False,
    mode: ExternalMode = ExternalMode.EXTSOURCE_FNAME,
    max_width: int = 2000,
    max_height: int = 2000,
    last_batch_policy: LastBatch = LastBatch.LAST_BATCH_FILL,
    pad_last_batch_repeated: bool = False,
    stick_to_shard: bool = True,
    shard_size: int = -1,
) -> tuple[ImageNode, Placeholder]:
    """Takes batches from an iterable of your own, and returns their images and labels.

    Args:
        source: It gives `(images, labels)` for each batch, and its attribute `n` counts an epoch's samples. Each epoch
            calls `iter` on it. After arrays, the heights and the widths of the pixels that count may follow.
        color_format: `RGB`, `BGR`, `GRAY` or `RGB_PLANAR`.
        mode: What the images are: paths for `EXTSOURCE_FNAME`, the bytes of files for `EXTSOURCE_RAW_COMPRESSED`, or
            (H, W, 3) arrays for `EXTSOURCE_RAW_UNCOMPRESSED`.
        max_width, max_height: A larger image is shrunk to fit.
        random_shuffle, stick_to_shard, shard_size: They have no effect, since the source decides its samples and their
            order.
    """
    graph = current_graph()
    graph.check_device(device)
    without_effect(
        "the source decides its samples and their order",
        random_shuffle=(random_shuffle, False),
        stick_to_shard=(stick_to_shard, True),
        shard_size=(shard_size, -1),
    )
    sides = integer(max_height, "max_height", 1), integer(max_width, "max_width", 1)
    store = Feed(source, member(mode, "mode", ExternalMode), graph.batch_size, sides)
    sharding = Sharding(last_batch_policy=last_batch_policy, pad_last_batch=pad_last_batch_repeated, has_filling=True)
    graph.reader = "ExternalSource"
    return fit(image_source(graph, store, sharding, color_format), lambda: sides), Placeholder()
