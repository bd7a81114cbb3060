"""rocAL's decoders, which also open, shard and shuffle what a reader named.

They share these arguments.

Args:
    *inputs: What the reader returned.
    file_root, path: Where the samples are, as either name. By default that is where the reader said.
    annotations_file, user_feature_key_map, index_path: The reader's arguments, which may be given here too.
    output_type: `RGB`, `BGR`, `GRAY` or `RGB_PLANAR`. The last two have their channels first.
    decoder_type, device: They have no effect, since there is one decoder, and it runs on the pipeline's device.
    max_decoded_width, max_decoded_height: A larger image is shrunk to fit, unless a resize follows anyway.
    decode_size_policy: With `USER_GIVEN_SIZE` or `USER_GIVEN_SIZE_ORIG`, those two limits hold. With the other
        policies, the limits come from the headers of all files.
    random_area, random_aspect_ratio: The ranges of a random crop's share of the area and of its aspect ratio.
    num_attempts: How many random crops are tried. If none fits, the middle of the image is taken.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_rocal.audio import Compose
from torch_rocal.compat import types
from torch_rocal.compat._checks import member, warn, without_effect
from torch_rocal.compat._enums import Color, DataType, Decoder, LastBatch, SizePolicy
from torch_rocal.compat._fn.sizes import fit
from torch_rocal.compat._fn.tensors import array_node
from torch_rocal.compat._fn.windows import random_box
from torch_rocal.compat._graph import ArrayNode, ImageNode, Step, current_graph
from torch_rocal.compat._opening import (
    Catalog,
    PathLike,
    as_text,
    better_signed,
    filtered,
    find_catalog,
    given_limits,
    image_source,
    is_same,
    largest_sides,
)
from torch_rocal.compat._order import Sharding
from torch_rocal.compat._sounds import Preparation
from torch_rocal.compat._source import Source, Store
from torch_rocal.compat._stores import RawRecords
from torch_rocal.readers import Audio
from torch_rocal.transforms._arguments import integer, number

__all__ = ["audio", "image", "image_random_crop", "image_raw", "image_slice"]

_IMAGE_DECODERS = (types.DECODER_TJPEG, types.DECODER_OPENCV, types.DECODER_ROCJPEG)


def image(
    *inputs: Any,
    user_feature_key_map: Mapping[str, str] | None = None,
    path: PathLike = "",
    file_root: PathLike = "",
    annotations_file: PathLike = "",
    index_path: PathLike = "",
    shard_id: int = 0,
    num_shards: int = 1,
    random_shuffle: bool = False,
    output_type: Color = types.RGB,
    decoder_type: Decoder = types.DECODER_TJPEG,
    device: str | int | None = None,
    decode_size_policy: SizePolicy = types.USER_GIVEN_SIZE_ORIG,
    max_decoded_width: int = 1000,
    max_decoded_height: int = 1000,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch: bool = True,
    stick_to_shard: bool = True,
    shard_size: int = -1,
) -> ImageNode:
    """Decodes whole images, of any format that Pillow reads."""
    return _decode(**locals())


def image_random_crop(
    *inputs: Any,
    user_feature_key_map: Mapping[str, str] | None = None,
    path: PathLike = "",
    file_root: PathLike = "",
    annotations_file: PathLike = "",
    num_shards: int = 1,
    shard_id: int = 0,
    random_shuffle: bool = False,
    num_attempts: int = 10,
    output_type: Color = types.RGB,
    random_area: Sequence[float] = (0.08, 1.0),
    random_aspect_ratio: Sequence[float] = (0.8, 1.25),
    decode_size_policy: SizePolicy = types.USER_GIVEN_SIZE_ORIG,
    max_decoded_width: int = 1000,
    max_decoded_height: int = 1000,
    decoder_type: Decoder = types.DECODER_TJPEG,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch: bool = True,
    stick_to_shard: bool = True,
    shard_size: int = -1,
) -> ImageNode:
    """Decodes only a random box, drawn as by `transforms.RandomResizedCrop`."""
    return _decode(**locals())


def image_slice(
    *inputs: Any,
    file_root: PathLike = "",
    path: PathLike = "",
    annotations_file: PathLike = "",
    shard_id: int = 0,
    num_shards: int = 1,
    random_shuffle: bool = False,
    random_aspect_ratio: Sequence[float] = (0.75, 1.33333),
    random_area: Sequence[float] = (0.08, 1.0),
    num_attempts: int = 100,
    output_type: Color = types.RGB,
    decode_size_policy: SizePolicy = types.USER_GIVEN_SIZE_ORIG,
    max_decoded_width: int = 1000,
    max_decoded_height: int = 1000,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch: bool = True,
    stick_to_shard: bool = True,
    shard_size: int = -1,
) -> ImageNode:
    """`image_random_crop` with other defaults. After `fn.random_bbox_crop` it takes that function's box instead."""
    return _decode(**locals(), search=current_graph().window)


def image_raw(
    *inputs: Any,
    user_feature_key_map: Mapping[str, str] | None = None,
    path: PathLike = "",
    random_shuffle: bool = False,
    output_type: Color = types.RGB,
    max_decoded_width: int = 1000,
    max_decoded_height: int = 1000,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch: bool = True,
    stick_to_shard: bool = True,
    shard_size: int = -1,
    shard_id: int = 0,
    num_shards: int = 1,
) -> ImageNode:
    """TFRecords that hold bare pixels: exactly `max_decoded_height` rows of `max_decoded_width`, as `output_type`."""
    graph = current_graph()
    catalog, sharding = find_catalog(graph, inputs), _sharding(locals())
    if "reader_type" not in catalog.options:
        raise ValueError("image_raw takes only the samples of readers.tfrecord")
    _repeat(catalog, user_feature_key_map=user_feature_key_map)
    sides = integer(max_decoded_height, "max_decoded_height", 1), integer(max_decoded_width, "max_decoded_width", 1)
    shape, is_planar = (1 if output_type is types.GRAY else 3, *sides), output_type is types.RGB_PLANAR
    keys, has_boxes = catalog.options["user_feature_key_map"], bool(catalog.options["reader_type"])
    store = RawRecords(catalog.where(path), keys, has_boxes, shape, is_planar)
    color = types.RGB if output_type is types.BGR else output_type  # The pixels stay as they are stored.
    return image_source(graph, store, catalog.shard(sharding), color, lambda: sides)


def audio(
    *inputs: Any,
    file_root: PathLike = "",
    file_list_path: PathLike = "",
    bytes_per_sample_hint: Sequence[int] = (0,),
    shard_id: int = 0,
    num_shards: int = 1,
    random_shuffle: bool = False,
    downmix: bool = False,
    dtype: DataType = types.FLOAT,
    quality: float = 50.0,
    sample_rate: float = 0.0,
    seed: int = 1,
    stick_to_shard: bool = True,
    shard_size: int = -1,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch_repeated: bool | None = None,
    decode_size_policy: SizePolicy = types.MAX_SIZE,
    max_decoded_samples: int = 522320,
    max_decoded_channels: int = 1,
) -> ArrayNode:
    """Decodes sounds, of any format that `torch_rocal.readers.Audio` reads, to (samples, channels).

    Args:
        file_list_path: The reader's `file_list`, which may be given here too.
        bytes_per_sample_hint: It has no effect.
        downmix: Whether to mix all channels into one.
        dtype: `FLOAT` or `FLOAT16`.
        sample_rate: The rate to resample to. With 0, each sound keeps its own.
        quality: That of the resampling, as for `fn.resample`.
        seed: Is combined with the pipeline's seed, for the order.
        max_decoded_samples, max_decoded_channels: With the policy `USER_GIVEN_SIZE`, a sound is cut to these limits.
    """
    graph = current_graph()
    catalog, sharding = find_catalog(graph, inputs), _sharding({**locals(), "pad_last_batch": pad_last_batch_repeated})
    if "file_list" not in catalog.options:
        raise ValueError("decoders.audio takes only the samples of readers.file")
    _repeat(catalog, file_list=file_list_path)
    without_effect("the loader sizes its buffers", bytes_per_sample_hint=(list(bytes_per_sample_hint), [0]))
    without_effect("nothing is resampled without a sample_rate", quality=(quality, quality if sample_rate else 50))
    if decode_size_policy is types.MOST_FREQUENT_SIZE:
        without_effect("the longest sound decides", decode_size_policy=(decode_size_policy, None))
    limits = {"max_decoded_samples": (max_decoded_samples, 522320), "max_decoded_channels": (max_decoded_channels, 1)}
    rate, sides = round(number(sample_rate, "sample_rate", 0)), given_limits(decode_size_policy, **limits)
    preparation, listed = Preparation(downmix, rate, quality, sides), catalog.options["file_list"]
    steps = list(preparation.steps())
    root, transform = catalog.where(file_root), Compose(steps) if steps else None
    reader = Audio(listed, transform, root=root) if listed else Audio(root, transform)
    store = filtered(Store(reader), catalog.options["file_filters"])
    source = Source(store, dataclasses.replace(catalog.shard(sharding), seed=seed))
    node = ArrayNode(
        graph, (), types.NHW, torch.float32, source, 2, lambda: preparation.shape(store), preparation.deliver
    )
    wanted = member(dtype, "dtype", DataType, (types.FLOAT, types.FLOAT16)).value
    return node if wanted == node.dtype else array_node([node], lambda _, value: value, wanted)


def _decode(inputs: Sequence[Any], search: Any = None, **given: Any) -> ImageNode:
    """Takes all arguments of one of the three decoders."""
    graph = current_graph()
    catalog, device = find_catalog(graph, inputs), given.get("device")
    # One decoder gives Pillow's pixels everywhere, so the choice of a library or a processor changes no result.
    kind = member(given.get("decoder_type", types.DECODER_TJPEG), "decoder_type", Decoder, _IMAGE_DECODERS)
    without_effect("there is one decoder", decoder_type=(kind, types.DECODER_TJPEG))
    graph.check_device(device)
    _repeat(catalog, **{name: given.get(name) for name in ("user_feature_key_map", "annotations_file", "index_path")})
    store = catalog.open(given["file_root"], given["path"])
    node = image_source(graph, store, catalog.shard(_sharding(given)), given["output_type"])
    if search is not None:
        del graph.loose_ends["decoders.image_slice after it"]
        graph.window, usual = None, image_slice.__kwdefaults__ or {}
        ranges = {name: (tuple(given[name]), usual[name]) for name in ("random_area", "random_aspect_ratio")}
        without_effect("random_bbox_crop draws the box", **ranges, num_attempts=(given["num_attempts"], 100))
        node = node.then(search.step(node, "random_bbox_crop"))
    elif "random_area" in given:
        spans = {name: given[name] for name in ("random_area", "random_aspect_ratio")}
        node = node.then(Step(random_box(node, spans, integer(given["num_attempts"], "num_attempts", 1, 10_000))))
    limits = given["decode_size_policy"], given["max_decoded_height"], given["max_decoded_width"]
    return fit(node, largest_sides(store, *limits))


def _sharding(given: Mapping[str, Any]) -> Sharding:
    names = "shard_id num_shards random_shuffle last_batch_policy pad_last_batch stick_to_shard shard_size"
    return Sharding(**{name: given[name] for name in names.split()})


def _repeat(catalog: Catalog, **given: Any) -> None:
    """Takes the reader's arguments that a decoder may be given again."""
    for name, value in given.items():
        if value and name not in catalog.options:
            warn(f"{name} has no effect with this reader")
        elif value and isinstance(value, Mapping):
            catalog.options[name] |= value
        elif value:
            path, readers = as_text(value), catalog.options[name]
            if readers and not is_same(path, readers):
                raise ValueError(f"the decoder's {name} is {path}, but the reader's is {readers}")
            catalog.options[name] = better_signed(path, readers)
