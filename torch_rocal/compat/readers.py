"""rocAL's readers. Most only name the data: the decoder that follows opens, shards and shuffles it.

A path may be a URL, and archives may be compressed. Remote or compressed archives are all fetched or unpacked when
their decoder is called, since rocAL's order may ask for any sample next. More than 256 of them are refused.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torch_rocal import readers as native
from torch_rocal._io.files import is_file
from torch_rocal._io.urls import is_url, under
from torch_rocal.compat import _stores as stores
from torch_rocal.compat import types
from torch_rocal.compat._annotations import CocoAnnotations, YoloAnnotations
from torch_rocal.compat._checks import member, without_effect
from torch_rocal.compat._clip_readers import sequence_reader, video, video_resize
from torch_rocal.compat._enums import Color, LastBatch, Layout, MissingComponent
from torch_rocal.compat._graph import ArrayNode, Context, ImageNode, Padded, Placeholder, current_graph
from torch_rocal.compat._masks import PixelRule
from torch_rocal.compat._opening import Catalog, PathLike, as_text, file_catalog, image_source
from torch_rocal.compat._order import Sharding
from torch_rocal.compat._source import Source, Store
from torch_rocal.transforms._arguments import integer

__all__ = [
    "caffe",
    "caffe2",
    "cifar10",
    "coco",
    "coco_yolo",
    "file",
    "mxnet",
    "numpy",
    "sequence_reader",
    "tfrecord",
    "video",
    "video_resize",
    "webdataset",
]


def file(
    file_root: PathLike,
    file_filters: str | Sequence[str] | None = None,
    file_list: PathLike = "",
    stick_to_shard: bool | None = None,
    pad_last_batch: bool | None = None,
) -> tuple[Catalog, Placeholder]:
    """Reads a folder for each class, or the files of a list. Returns the samples and their labels.

    Args:
        file_root: The folder of class folders, or the one that the list's paths start from.
        file_filters: Patterns such as "*.jpg". Only the files whose names match one are read.
        file_list: A file of `path label` lines.
    """
    graph = current_graph()
    catalog = file_catalog(file_root, as_text(file_list), file_filters, stick_to_shard, pad_last_batch)
    graph.reader, graph.catalog = "labelReader", catalog
    return catalog, Placeholder()


def coco(
    annotations_file: PathLike = "",
    ltrb: bool = True,
    masks: bool = False,
    ratio: bool = False,
    avoid_class_remapping: bool = False,
    pixelwise_masks: bool = False,
    is_box_encoder: bool = False,
    is_box_iou_matcher: bool = False,
    aspect_ratio_grouping: bool = False,
    stick_to_shard: bool | None = None,
    pad_last_batch: bool | None = None,
    *,
    polygon_masks: bool = False,
    is_foreground: bool = False,
    value: int = 0,
    is_threshold: bool = True,
) -> tuple[Catalog, Placeholder, Placeholder]:
    """Reads COCO's boxes, for the images that have any. Returns the samples, their boxes and their labels.

    Args:
        annotations_file: The JSON file.
        ltrb: Whether the getters give a box as two corners, and not as a corner and its sides.
        ratio: Whether they give it as shares of the image's sides, and not in pixels.
        masks, polygon_masks: Whether to read the polygons too. The two names mean the same.
        avoid_class_remapping: Whether labels are the categories' ids. Otherwise they count from 1, in the file's order.
        pixelwise_masks: Whether `Pipeline.get_pixelwise_labels` may be called. It excludes polygons.
        is_box_encoder, is_box_iou_matcher: Say that `fn.box_encoder` or `fn.box_iou_matcher` follows. They only cause a
            warning if it does not.
        aspect_ratio_grouping: Whether to keep wide and tall images in separate batches.
        is_foreground: Whether `Pipeline.get_random_mask_pixel` draws only among the pixels that `value` selects.
        value, is_threshold: Those are the pixels whose label is above `value`, or without `is_threshold` equal to it.
    """
    has_polygons, rule = bool(masks or polygon_masks), PixelRule(is_foreground, integer(value, "value"), is_threshold)
    if has_polygons and pixelwise_masks:
        raise ValueError("choose either polygons or pixelwise_masks")
    if not pixelwise_masks:
        without_effect("it needs pixelwise_masks", is_foreground=(is_foreground, False))
    if not is_foreground:
        without_effect("it needs is_foreground", value=(value, 0), is_threshold=(is_threshold, True))

    def open(root: str) -> Store:
        file, remaps = catalog.options["annotations_file"], not avoid_class_remapping
        if not is_file(file):
            raise FileNotFoundError(f"annotations_file, {file!r}, is not a file")
        pixel_rule = rule if pixelwise_masks else None
        store = CocoAnnotations(root, file, polygons=has_polygons, pixel_rule=pixel_rule, remaps=remaps)
        store.box_format = ltrb, ratio
        if aspect_ratio_grouping:
            store.group_by_aspect_ratio()
        return store

    catalog = _name("COCOReader", "", open, stick_to_shard, pad_last_batch)
    catalog.options = {"annotations_file": as_text(annotations_file)}
    for function, is_announced in (("box_encoder", is_box_encoder), ("box_iou_matcher", is_box_iou_matcher)):
        if is_announced:
            current_graph().loose_ends[f"fn.{function}"] = f"is_{function}"
    return catalog, Placeholder(), Placeholder()


def coco_yolo(
    *,
    labels_path: PathLike,
    images_path: PathLike = "",
    ltrb: bool = True,
    masks: bool = False,
    ratio: bool = False,
    avoid_class_remapping: bool = False,
) -> tuple[Catalog, Placeholder, Placeholder]:
    """Reads a folder of images, and one of YOLO's label files. An image without a file stays, with no objects.

    Args:
        labels_path, images_path: The two folders.
        ltrb, masks, ratio: As for `coco`.
        avoid_class_remapping: Whether labels stay as they are. Otherwise the classes that occur count from 1.
    """

    def open(root: str) -> Store:
        store = YoloAnnotations(root, os.fspath(labels_path), polygons=bool(masks), remaps=not avoid_class_remapping)
        store.box_format = ltrb, ratio
        return store

    return _name("COCOYoloReader", images_path, open), Placeholder(), Placeholder()


def tfrecord(
    path: PathLike,
    user_feature_key_map: Mapping[str, str],
    features: Mapping[str, Any],
    reader_type: int = 0,
    stick_to_shard: bool | None = None,
    pad_last_batch: bool | None = None,
) -> dict[str, Any]:
    """Reads TFRecord files. Returns a dict of the `features`, with the decoder's input under "image/encoded".

    Args:
        path: Their folder.
        user_feature_key_map: For each of rocAL's keys, such as "image/encoded", the key that the records have.
        features: A dict of which only the keys count.
        reader_type: 0 for labels, or 1 for boxes.
    """
    if reader_type not in (0, 1):
        raise ValueError(f"reader_type must be 0, or 1 for detection, not {reader_type!r}")
    if unknown := [key for key in features if key not in user_feature_key_map]:
        raise ValueError(f"user_feature_key_map lacks the features {', '.join(map(repr, unknown))}")

    def open(path: str) -> Store:
        return stores.Records(path, catalog.options["user_feature_key_map"], bool(reader_type))

    name = "TFRecordReaderDetection" if reader_type else "TFRecordReaderClassification"
    catalog = _name(name, path, open, stick_to_shard, pad_last_batch)
    catalog.options = {"user_feature_key_map": dict(user_feature_key_map), "reader_type": reader_type}
    return {**features, "image/encoded": catalog, "image/class/label": Placeholder()}


def caffe(
    path: PathLike, bbox: bool = False, stick_to_shard: bool | None = None, pad_last_batch: bool | None = None
) -> tuple[Placeholder, ...]:
    """Caffe's LMDB. Returns the samples and their labels, with their boxes between those if `bbox`.

    Args:
        path: The database's folder.
        bbox: Whether to read boxes too.
    """
    return _database("Caffe", native.CaffeLMDB, path, bbox, stick_to_shard, pad_last_batch)


def caffe2(
    path: PathLike, bbox: bool = False, stick_to_shard: bool | None = None, pad_last_batch: bool | None = None
) -> tuple[Placeholder, ...]:
    """Caffe2's LMDB. Returns the samples and their labels, with their boxes between those if `bbox`.

    Args:
        path: The database's folder.
        bbox: Whether to read boxes too.
    """
    return _database("Caffe2", native.Caffe2LMDB, path, bbox, stick_to_shard, pad_last_batch)


def mxnet(path: PathLike, stick_to_shard: bool | None = None, pad_last_batch: bool | None = None) -> Catalog:
    """Reads MXNet's RecordIO files.

    Args:
        path: Their folder.
    """
    return _name(
        "MXNETReader", path, lambda path: Store(stores.at_hand(native.RecordIO(path))), stick_to_shard, pad_last_batch
    )


def webdataset(
    path: PathLike,
    index_paths: PathLike = "",
    ext: Iterable[Iterable[str]] | None = None,
    missing_components_behavior: MissingComponent = types.MISSING_COMPONENT_ERROR,
) -> Catalog:
    """Reads WebDataset's tar files.

    Args:
        path: Their folder.
        index_paths: Where their index files are, if they have any.
        ext: A list of sets of extensions: those of the images, and those that `Pipeline.get_ascii_datas` gives.
        missing_components_behavior: What to do with a sample that lacks a part: `MISSING_COMPONENT_ERROR`,
            `MISSING_COMPONENT_SKIP` or `MISSING_COMPONENT_EMPTY`.
    """
    behavior = member(missing_components_behavior, "missing_components_behavior", MissingComponent)
    catalog = _name("WebDataset", path, lambda path: stores.Tars(path, catalog.options["index_path"], ext, behavior))
    catalog.options = {"index_path": as_text(index_paths)}
    return catalog


def numpy(
    *,
    file_root: PathLike = "",
    files: Sequence[PathLike] = (),
    num_shards: int = 1,
    output_layout: Layout = types.NONE,
    random_shuffle: bool = False,
    shard_id: int = 0,
    stick_to_shard: bool = True,
    shard_size: int = -1,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch: bool = True,
    seed: int = 0,
) -> ArrayNode:
    """Reads an array from each .npy file. It needs no decoder.

    Args:
        file_root: Their folder.
        files: Their names. By default all files of the folder are read.
        output_layout: The arrays' layout. With one of images or clips, they take the image functions.
        seed: Is combined with the pipeline's seed, for the order.
    """
    graph = current_graph()
    sharding = Sharding(
        shard_id, num_shards, random_shuffle, last_batch_policy, pad_last_batch, stick_to_shard, shard_size, seed=seed
    )
    root = as_text(file_root)
    paths = [_in_root(root, as_text(each)) for each in files]
    store, graph.reader = stores.Arrays(native.Numpy(paths or root)), "NumpyReader"
    shape, dtype = store.shape(), torch.from_numpy(np.empty(0, store.reader._form.dtype)).dtype
    layout = member(output_layout, "output_layout", Layout)
    if layout is not types.NONE and len(layout.name) - 1 != len(shape):
        raise ValueError(f"{store.reader!r} has arrays of {len(shape)} axes, which cannot be laid out as {layout!r}")
    return ArrayNode(graph, (), layout, dtype, Source(store, sharding), len(shape), lambda: shape, _stacked)


def cifar10(
    *,
    file_root: PathLike = "",
    num_shards: int = 1,
    image_type: Color = types.RGB_PLANAR,
    filename_prefix: str = "data_batch_",
    random_shuffle: bool = False,
    shard_id: int = 0,
    stick_to_shard: bool = True,
    shard_size: int = -1,
    last_batch_policy: LastBatch = types.LAST_BATCH_FILL,
    pad_last_batch: bool = True,
) -> ImageNode:
    """Reads CIFAR-10's binary release. It needs no decoder.

    Args:
        file_root: Its folder.
        image_type: `RGB`, `BGR`, `GRAY` or `RGB_PLANAR`.
        filename_prefix: Only the files whose names contain this are read.
    """
    graph = current_graph()
    sharding = Sharding(
        shard_id, num_shards, random_shuffle, last_batch_policy, pad_last_batch, stick_to_shard, shard_size
    )
    root = as_text(file_root)
    files = [file for file in stores.files_in(root) if filename_prefix in os.path.basename(file)]
    if not files:
        raise FileNotFoundError(f"{root} has no file with {filename_prefix!r} in its name")
    graph.reader = "Cifar10Reader"
    return image_source(graph, Store(native.Cifar10(files)), sharding, image_type, lambda: (32, 32))


def _name(
    reader: str, path: PathLike, open: Callable[[str], Store], sticks: bool | None = None, pads: bool | None = None
) -> Catalog:
    graph, catalog = current_graph(), Catalog(path, open, sticks, pads)
    graph.reader, graph.catalog = reader, catalog
    return catalog


def _database(name: str, kind: Any, path: PathLike, has_boxes: bool, *options: bool | None) -> tuple[Placeholder, ...]:
    reader = f"{name}Reader{'Detection' if has_boxes else ''}"
    catalog = _name(reader, path, lambda path: stores.Database(kind(path), bool(has_boxes)), *options)
    return (catalog, Placeholder(), Placeholder()) if has_boxes else (catalog, Placeholder())


def _in_root(root: str, name: str) -> str:
    """A name may also be a whole path."""
    if is_url(name):
        return name
    return path if is_url(path := under(root, name)) or os.path.exists(path) else name


def _stacked(context: Context, arrays: torch.Tensor | list[torch.Tensor]) -> Padded:
    if isinstance(arrays, torch.Tensor):
        return Padded(arrays)
    shapes = np.array([array.shape for array in arrays], np.int64)
    data = arrays[0].new_zeros((len(arrays), *shapes.max(0)))
    for target, array in zip(data, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return Padded(data, shapes)
